import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from scalable_isomap.io.readers.tables import delimited

VALUES = np.random.default_rng(0).normal(size=(30, 3)).round(4)
BODY = "".join(",".join(map(str, row)) + "\n" for row in VALUES)
CLEAN = "x,y,z\n" + BODY


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        dataset = read_files(tmp_path / name, **options)
        return dataset.rows.read(slice(0, len(dataset.rows))), dataset

    return write_and_read


DIALECTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "runs of spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles": "Rig 4, second run\n\nExported 2020\n" + CLEAN,
    "padded title": "Rig 4,,\n,,\n" + CLEAN,
    "units": "x,y,z\n[m],[s],[V]\n" + BODY,
    "dimensionless units": "x,y,z\n-,-,-\n" + BODY,
    "bare units": "x,y,z\ndegC,%,hPa\n" + BODY,
    "savetxt": "# x y z\n" + BODY.replace(",", " "),
    "blank lines": CLEAN.replace("\n", "\n\n") + "  \n,,\n,,\n",
    "legend": CLEAN + "\nx: east (m)\ny: north, 0 = none (m)\n\nSurvey (c) 2001-2025\n",
    "legend without a blank line": CLEAN + "End of data\n",
    "padded legend": CLEAN + ",,\nx: east,,\ny: north,,\n",
    "table in the preamble": "Site: A\nmonth,year\n1,2018\n2,2007\n3,2009\n" + CLEAN,
    "comments": CLEAN.replace("\n", "\n# paused\n", 5) + "# end\n",
    "line break in a heading": 'x,y,z\n"(m)","(m\nper s)",(V)\n' + BODY,
    "quoted names after spaces": '"x", "y", "z"\n' + BODY.replace(",", ", "),
    "underlined header": "x y z\n--- --- ---\n" + BODY.replace(",", " "),
    "comment with a number": CLEAN.replace(",", " ") + "#part 3\n",
    "prose with line breaks": "x,y,z,note\n"
    + BODY.replace("\n", ',"Sir,\n\nin May, 2020, we, too\n"\n'),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator under the header": "x,y,z\n" + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_reads_as_the_clean_table(read_table, dialect):
    values, dataset = read_table(DIALECTS[dialect])
    assert_array_equal(values, VALUES)
    assert dataset.layout.columns == ("x", "y", "z")


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "0,1,2\n" + BODY,
        "Point cloud\n" + BODY.replace(",", " "),
        BODY.replace(",", ";").replace(".", ","),
    ],
)
def test_a_table_without_names_loses_and_gains_no_row(read_table, text):
    assert_array_equal(read_table(text)[0], VALUES)


def test_gzip_parquet_and_other_encodings_are_read(read_table):
    assert_array_equal(read_table(gzip.compress(CLEAN.encode()), "t.csv.gz")[0], VALUES)
    frame = pd.DataFrame(VALUES, columns=list("xyz")).assign(code="007")
    assert_array_equal(read_table(frame.to_parquet(), "t.parquet")[0], VALUES)
    windows_text = CLEAN.replace("x", "°C").encode("cp1252")
    assert read_table(windows_text, encoding="cp1252")[1].layout.columns[0] == "°C"
    with pytest.raises(InputError, match='encoding="cp1252"'):
        read_table(windows_text)


def test_text_dates_and_counters_are_metadata_and_empty_columns_dropped(read_table):
    lines = [f"{n},2024-01-{n + 1:02},kind {n % 2},,{row}" for n, row in enumerate(BODY.split())]
    values, dataset = read_table("n,day,kind,spare,x,y,z\n" + "\n".join(lines))
    assert_array_equal(values, VALUES)
    metadata = dataset.metadata.take(np.array([3])).to_pylist()
    assert metadata == [{"time": "2024-01-04", "n": "3", "kind": "kind 1"}]


@pytest.mark.parametrize("cell", ["", "NA", "NaN", "?", " "])
def test_a_row_with_a_missing_value_keeps_its_index(read_table, cell):
    values = read_table(f"x,y,z\n1.5,{cell},2\n" + BODY)[0]
    assert_array_equal(values, [[1.5, np.nan, 2], *VALUES])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,oops,3\n", r'row 31 of table.csv has text in column "y" \("oops"\)'),
        ("1.5,oops,3\n" + BODY, "row 1 of table.csv has text in column 2"),
        (CLEAN + "1,2\n" + BODY, 'the line "1,2" of table.csv has 2 cells'),
        ("x,y,z\n1,2\n" + BODY, 'the line "1,2" of table.csv has 2 cells'),
        ("x\ty\n" + "1,234\t0\n2,345\t1\n" * 3, 'decimal="comma"'),
        ("x,cost\n" + "0.5,$3\n0.7,$4\n" * 3, 'text in column "cost"'),
        (CLEAN + "1,,3\n" * 40, r'40 of 70 rows .* "y" \(40 missing\)'),
        ("id,x\n" + "1007,0.5\n9001,0.1\n5003,0.2\n", 'column "id" .* an id or a clock'),
        ("t,x\n" + "10.5,0.5\n20.5,0.1\n30.5,0.2\n", 'column "t" .* an id or a clock'),
        ("2019,2020,2021\n" + BODY, 'header="yes"'),
        ("1.5,oops\n" + "0.5,0.25\n0.75,0.5\n" * 3, "row 1 of table.csv has text in column 2"),
        ("0,1\n" + "0.5,0.25\n0.3,0.5\n" * 5, 'header="yes" or header="no"'),
        ("0,1,2\n" + "4,7,1\n3,3,9\n" * 5, 'header="yes" or header="no"'),
        ("country,2019,2020,2021\n" + "A,15,7,31\nB,3,12,40\n" * 9, 'header="yes"'),
        ("x,y,z\n1.5,oops,oops\n" + BODY, 'row 1 of table.csv has text in column "y"'),
        ("id,x,y\na,None,None\n" + "b,0.5,0.25\n" * 9, 'row 1 of table.csv has text in column "x"'),
        (CLEAN + "\n1.5,2", "remove line 33"),
        (CLEAN + "\nx: east\n" + BODY, "remove line 33"),
        (CLEAN + '"1.5,2.5,3.5\n' + BODY, "on line 32"),
        ("a,b,c\n1,2,3\n" + CLEAN, "skip_rows=2"),
        ("", "is empty"),
        ("x,y\n", "a header and no rows"),
        (CLEAN + ",".join(map(str, VALUES.sum(0).round(4))), "totals"),
    ],
)
def test_an_invalid_or_ambiguous_table_raises_with_the_cause(read_table, text, message):
    with pytest.raises(InputError, match=message):
        read_table(text)


def test_columns_are_chosen_by_name_or_number(read_table):
    assert_array_equal(read_table(CLEAN, columns="z,1")[0], VALUES[:, [2, 0]])
    assert_array_equal(read_table(CLEAN, drop=2, label="z")[0], VALUES[:, :1])
    assert read_table("id,x\n1007,0.5\n9001,0.1\n5003,0.2\n", columns="id,x")[0].shape == (3, 2)


def test_a_column_that_starts_late_is_still_a_feature(read_table, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 1024)
    values = read_table("x,late\n" + "0.5,\n" * 2000 + "0.25,1.5\n0.75,0.5\n" * 2000)[0]
    assert_array_equal(values[1999:2001], [[0.5, np.nan], [0.25, 1.5]])


def test_integers_in_files_of_one_row_are_not_a_counter(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.csv").write_text(f"count,x\n{number % 3},{number}.5\n")
    assert read_files(tmp_path).layout.columns == ("count", "x")


def test_files_stack_in_natural_order_with_columns_matched_by_name(tmp_path):
    (tmp_path / "run10.csv").write_text("y,x\n4.5,3.5\n")
    (tmp_path / "run2.csv").write_text("x,y\n1.5,2.5\n")
    assert_array_equal(read_files(tmp_path).rows.read(slice(0, 2)), [[1.5, 2.5], [3.5, 4.5]])
    (tmp_path / "run11.csv").write_text("x,w\n1.5,2.5\n")
    with pytest.raises(InputError, match='differ in the column "w", "y"'):
        read_files(tmp_path / "run*.csv")


def test_a_line_longer_than_131072_characters_is_read(read_table):
    expected = np.random.default_rng(0).random((2, 5300))
    text = "".join(",".join(f"{value:.18e}" for value in row) + "\n" for row in expected)
    assert_array_equal(read_table(text)[0], expected)


@pytest.mark.parametrize("header", ["", "time,x,y,z\n"])
@pytest.mark.parametrize(
    ("row", "count"), [("NaT,1.5,0.5,3", 1), ("09:00,,,", 2), ("09:00,,,", 450)]
)
def test_leading_rows_without_a_time_or_readings_are_kept(read_table, header, row, count):
    text = header + f"{row}\n" * count + "".join(f"09:30,{row}\n" for row in BODY.split() * 20)
    values = read_table(text)[0]
    assert_array_equal(values[count:], np.tile(VALUES, (20, 1)))


def test_a_headerless_series_that_starts_with_0_1_keeps_that_row(read_table):
    times = np.arange(30) / 10
    text = "".join(f"{time:g},{np.cos(9 * time):g}\n" for time in times)
    assert_array_equal(read_table(text, columns="1,2")[0][:, 0], times)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        (CLEAN.replace(",", "\t"), {"delimiter": "tab"}),
        ("a,b,c\n1,2,3\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN + "1,2,3\n4,5\n\n", {"skip_footer": 2}),
        ("1,2,3\n" + BODY + "7,8,9", {"skip_rows": 1, "skip_footer": 1}),
        ("2019,2020,2021\n" + BODY, {"header": "yes"}),
    ],
)
def test_options_override_detection(read_table, monkeypatch, text, options):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 16)
    assert_array_equal(read_table(text, **options)[0], VALUES)


def test_a_number_that_is_another_columns_name_is_ambiguous(read_table):
    text = "0,1,2\n" + BODY
    for drop in (1, "0,1"):
        with pytest.raises(InputError, match="write number:1 or name:1"):
            read_table(text, drop=drop)
    assert_array_equal(read_table(text, drop="number:1")[0], VALUES[:, 1:])
    assert_array_equal(read_table(text, drop="name:1")[0], VALUES[:, [0, 2]])


@pytest.mark.parametrize("name", ["table.csv.gz", "table.parquet"])
def test_a_truncated_file_is_named(read_table, name):
    content = gzip.compress(CLEAN.encode()) if "csv" in name else pd.DataFrame(VALUES).to_parquet()
    with pytest.raises(InputError, match=f"cannot read {name}"):
        read_table(content[:200], name)


def test_an_internal_error_is_not_attributed_to_the_file(read_table, monkeypatch):
    monkeypatch.setattr(delimited, "detect_dialect", lambda *arguments: [][0])
    with pytest.raises(IndexError):
        read_table(CLEAN)
