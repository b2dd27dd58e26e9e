"""Tables that are divided among tasks, and parsed tables that a run keeps."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from scalable_isomap import load
from scalable_isomap.cli import main
from scalable_isomap.datasets import swiss_roll
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from scalable_isomap.io.readers.tables import delimited, reading, tasks
from scalable_isomap.io.readers.tables import parquet as parquet_reader

X = np.random.default_rng(0).normal(size=(120, 2)).round(4)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "TASK_BYTES", 700)
    monkeypatch.setattr(delimited, "BATCH_BYTES", 400)


def format_lines(notes=("a",)):
    rows = (f"{i + 1},{x},{y},{notes[i % len(notes)]}" for i, (x, y) in enumerate(X))
    return ["number,x,y,note", *rows]


def read_all(dataset):
    row_count = len(dataset.rows)
    return dataset.rows.read(slice(0, row_count)), dataset.metadata.take(np.arange(row_count))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=repr)
def test_segments_that_start_inside_quoted_cells_give_every_row(line_end, tmp_path, small_tasks):
    notes = ['"first line\nsecond, line\nthird é\nlast"', "plain"]
    text = "\n".join(format_lines(notes)) + "\n"
    (tmp_path / "a.csv").write_text(text, encoding="utf-8-sig", newline=line_end)
    values, metadata = read_all(read_files(tmp_path / "a.csv"))
    assert_array_equal(values, X)  # without the counter, which spans the segments
    assert metadata["note"].to_pylist() == [note.strip('"') for note in notes] * 60


def test_a_preamble_and_a_legend_may_span_segments(tmp_path, small_tasks):
    lines = format_lines()
    lines.insert(100, "# recalibrated")
    preamble = ["1,2,3,an earlier table"] * 80
    legend = ["", *["The values are in the units of the instrument"] * 30]
    (tmp_path / "a.csv").write_text("\n".join(preamble + lines + legend))
    dataset = read_files(tmp_path / "a.csv", skip_rows=80)
    assert_array_equal(read_all(dataset)[0], X)
    assert "skipped 1 comment line(s) in a.csv" in dataset.notes
    assert "skipped the text from line 204 of a.csv" in dataset.notes


@pytest.mark.parametrize(
    ("line", "message"),
    [("100,1.5", "remove line 101"), ("100,1.5,oops,a", r"row 100 of a\.csv .* on line 101")],
)
def test_an_error_in_a_later_segment_names_its_line(line, message, tmp_path, small_tasks):
    lines = format_lines()
    lines[100] = line
    (tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        read_files(tmp_path / "a.csv")


def test_parquet_read_by_row_groups_and_groups_of_columns_is_exact(
    tmp_path, small_tasks, monkeypatch
):
    monkeypatch.setattr(parquet_reader, "MAX_OPEN_COLUMN_BYTES", 1)
    monkeypatch.setattr(parquet_reader, "MAX_TEXT_ROW_COUNT", 16)
    monkeypatch.setattr(parquet_reader, "MIN_MEASURED_CHUNK_BYTES", 0)
    monkeypatch.setattr(parquet_reader, "FOOTER_EXPANSION", 0)
    kinds = ["a", "b", "c"] * 40
    table = pa.table({"x": X[:, 0], "kind": pa.array(kinds).dictionary_encode(), "y": X[:, 1]})
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=50)
    values, metadata = read_all(read_files(tmp_path / "a.parquet"))
    assert_array_equal(values, X)
    assert metadata["kind"].to_pylist() == kinds


@pytest.fixture
def embedded_table(tmp_path, monkeypatch):
    """Embed a.csv in the working directory, and return a list that grows with each parsing."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(swiss_roll(300)[0], columns=list("xyz")).assign(note="a").to_csv("a.csv")
    assert embed_table() == 0
    calls = []
    scan = reading.scan_in_parallel
    monkeypatch.setattr(reading, "scan_in_parallel", lambda *a: calls.append(1) or scan(*a))
    return calls


def embed_table(*flags):
    return main(["embed", "a.csv", "-o", "run.zarr", "-q", *flags])


def list_parsed(tmp_path):
    return sorted((tmp_path / "run.zarr/work/parsed").glob("*/*/c/0/0"))


def test_a_rerun_parses_only_after_damage(embedded_table, tmp_path):
    expected = load("run.zarr").embedding_
    assert embed_table("--export", "out.csv") == 0
    assert not embedded_table
    assert set(pd.read_csv("out.csv")["note"]) == {"a"}
    list_parsed(tmp_path)[0].write_bytes(b"damaged")
    assert embed_table() == 0
    assert embedded_table
    assert_array_equal(load("run.zarr").embedding_, expected)


def test_a_file_changed_under_its_size_and_time_is_parsed_again(embedded_table, tmp_path, capsys):
    path = tmp_path / "a.csv"
    earlier_parts = list_parsed(tmp_path)
    status = path.stat()
    path.write_text(path.read_text().replace("7", "8"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert embed_table() != 0
    assert "other input" in capsys.readouterr().err
    assert list_parsed(tmp_path) == earlier_parts
    assert embed_table("--overwrite") == 0
    assert len(list_parsed(tmp_path)) == 1
    assert list_parsed(tmp_path) != earlier_parts
