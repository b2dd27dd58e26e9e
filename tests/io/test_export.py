import os
import stat
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat

from scalable_isomap.errors import InputError
from scalable_isomap.io.export import ExportBatch, ExportTarget, open_atomic_file, write_export

POINTS = np.array([[0.1, -2.0], [np.nan, np.nan], [1 / 3, 4.0], [5.0, 6.0]])
LABELS = ["=1+1", "-2", 'a,"b"', "é"]


def iter_batches(points=POINTS):
    yield ExportBatch(points[:2], lambda: {"label": pa.array(LABELS[:2])})
    yield ExportBatch(points[2:], lambda: {"label": pa.array(LABELS[2:])})


def test_every_format_holds_the_exact_coordinates_and_labels(tmp_path):
    for extension in ("npy", "mat", "parquet", "csv"):
        write_export(ExportTarget(tmp_path / f"a.{extension}"), 4, iter_batches())
    matlab = loadmat(tmp_path / "a.mat")
    table = pd.read_parquet(tmp_path / "a.parquet")
    text = pd.read_csv(tmp_path / "a.csv")
    for points in (
        np.load(tmp_path / "a.npy"),
        matlab["embedding"],
        table.iloc[:, :2],
        text.iloc[:, :2],
    ):
        assert_array_equal(points, POINTS)
    assert list(table["label"]) == [label.strip() for label in matlab["label"]] == LABELS
    assert list(text["label"]) == ["'=1+1", *LABELS[1:]]


@pytest.mark.parametrize("name", ["a.npy", "a.mat", "a.parquet", "a.csv"])
def test_a_file_is_replaced_only_by_the_same_bytes(tmp_path, name):
    write_export(ExportTarget(tmp_path / name), 4, iter_batches())
    before = (tmp_path / name).read_bytes()
    write_export(ExportTarget(tmp_path / name), 4, iter_batches())
    with pytest.raises(InputError, match="overwrite=True"):
        write_export(ExportTarget(tmp_path / name), 4, iter_batches(POINTS + 1))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400], ids=oct)
def test_overwriting_keeps_the_mode_and_the_temporary_file_never_exceeds_it(mode, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    os.utime(path, (0, 0))
    path.chmod(mode)
    with open_atomic_file(path, overwrite=True) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~mode == 0
        file.write(b"new")
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_default_mode(tmp_path):
    (tmp_path / "reference").touch()
    write_export(ExportTarget(tmp_path / "a.csv"), 4, iter_batches())
    assert (tmp_path / "a.csv").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_parquet_joined_from_many_batches_has_their_rows_and_statistics(tmp_path):
    points = np.arange(400.0).reshape(200, 2)
    batches = [
        ExportBatch(part, lambda part=part: {"label": pa.array(part[:, 0]).cast(pa.string())})
        for part in np.split(points, 20)
    ]
    write_export(ExportTarget(tmp_path / "a.parquet"), 200, batches)
    table = pd.read_parquet(tmp_path / "a.parquet", filters=[("dim_1", ">=", 390)])
    assert_array_equal(table.iloc[:, :2], points[195:])
    assert list(table["label"]) == ["390", "392", "394", "396", "398"]
    assert_array_equal(pd.read_parquet(tmp_path / "a.parquet").iloc[:, :2], points)
