from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap import cli
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from tests.io.reading import read_column, read_values

VALUES = np.random.default_rng(0).normal(size=(40, 3)).round(6)
TIMES = [datetime(2024, 1, 2) + timedelta(hours=hours) for hours in range(40)]


def make_workbook():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet["B2"] = "Test rig, spring"
    rows = (
        [time, *values, 'a "b",\nc'] for time, values in zip(TIMES, VALUES.tolist(), strict=True)
    )
    for row_number, row in enumerate([["when", "u", "v", "w", "note"], *rows], 4):
        for column_number, value in enumerate(row, 2):
            sheet.cell(row_number, column_number, value)
    book.create_sheet("empty")
    return book


def test_a_sheet_is_read_below_its_title_with_dates_and_text(tmp_path):
    make_workbook().save(tmp_path / "a.xlsx")
    (tmp_path / "~$a.xlsx").write_bytes(b"lock")
    assert read_files(tmp_path).layout.columns == ("u", "v", "w")
    assert_array_equal(read_values(tmp_path), VALUES)
    assert read_column(tmp_path, "time") == list(map(str, TIMES))


def test_text_among_numbers_is_reported_with_the_row_of_the_sheet(tmp_path):
    book = make_workbook()
    book.active["D20"] = "broken"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r'a\.xlsx has text in column "v".*line 20'):
        read_files(tmp_path)


def test_one_of_several_sheets_must_be_named(tmp_path):
    book = make_workbook()
    other = book.create_sheet("doubled")
    for row in (2 * VALUES).tolist():
        other.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="pick one with sheet: Sheet, doubled"):
        read_files(tmp_path)
    assert_array_equal(read_values(tmp_path, sheet="doubled"), 2 * VALUES)


def test_a_workbook_beside_its_csv_export_is_not_stacked_with_it(tmp_path):
    make_workbook().save(tmp_path / "a.xlsx")
    np.savetxt(tmp_path / "a.csv", VALUES, delimiter=",")
    assert_array_equal(read_values(tmp_path), VALUES)


def test_format_reads_a_file_of_any_extension(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("a.log", VALUES, delimiter=";")
    assert cli.main(["embed", "a.log", "-o", "run.zarr", "-q"]) == 1
    assert "pass --format text" in capsys.readouterr().err
    for command in (
        "embed a.log -o run.zarr --format text --export fitted.npy -q",
        "transform run.zarr *.log --format csv -o new.npy -q",
    ):
        assert cli.main(command.split()) == 0
    assert_allclose(np.load("new.npy"), np.load("fitted.npy"))
    with open("a.bin", "wb") as file:
        np.save(file, VALUES)
    assert_array_equal(read_values("a.bin", format="npy"), VALUES)
    with pytest.raises(InputError, match="is unknown; give text"):
        read_files("a.bin", format="binary")
