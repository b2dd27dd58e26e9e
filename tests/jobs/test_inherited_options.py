"""New input is read with a run's options, and loses no data by them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap import load
from scalable_isomap.cli import main

VALUES = np.random.default_rng(0).random((80, 3)).round(4)
ROWS = [",".join(map(str, row)) for row in VALUES]
PREAMBLE = ["Exported by the logger", "Site: A"]
FOOTER = ["Total,40.5,39.25", "End of export"]
EMBED = "embed table.csv -o run.zarr"
TRANSFORM = "transform run.zarr table.csv -o new.npy"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command, lines=()):
    if lines:
        Path("table.csv").write_text("\n".join(lines) + "\n")
    return main([*command.split(), "-q", "--overwrite"])


@pytest.mark.parametrize(
    ("header", "preamble", "footer", "location", "remedy"),
    [
        ([], [], FOOTER, "line 1 ", "--skip-rows 0"),
        ([], PREAMBLE[:1], FOOTER, "line 2 ", "--skip-rows 1"),
        (["x,y,z"], [], FOOTER, "line 1 ", "--skip-rows 0"),
        (["x,y,z"], PREAMBLE[:1], FOOTER, "line 2 ", "--skip-rows 1"),
        (["x,y,z"], PREAMBLE, [], "line 83 ", "--skip-footer 0"),
        (["x,y,z"], PREAMBLE, FOOTER[1:], "line 83 ", "--skip-footer 1"),
    ],
)
def test_an_inherited_skip_drops_no_row(header, preamble, footer, location, remedy, capsys):
    lines = [*PREAMBLE, *header, *ROWS, *FOOTER]
    assert run_command(f"{EMBED} --skip-rows 2 --skip-footer 2", lines) == 0
    assert run_command(TRANSFORM) == 0
    expected = np.load("new.npy")
    assert len(expected) == 80
    assert run_command(TRANSFORM, [*preamble, *header, *ROWS, *footer]) == 1
    message = capsys.readouterr().err
    assert location in message and f"pass {remedy} " in message
    assert run_command(f"{TRANSFORM} {remedy}") == 0
    assert_array_equal(np.load("new.npy"), expected)


def test_an_explicit_skip_may_drop_rows():
    assert run_command(f"{EMBED} --skip-rows 2 --skip-footer 1", ROWS) == 0
    assert run_command(f"{TRANSFORM} --skip-rows 2 --skip-footer 1") == 0
    assert len(np.load("new.npy")) == 77


@pytest.mark.parametrize("declared", ["-1", "y=-1", "3=-1"])
def test_a_runs_codes_apply_to_arrays_frames_and_reordered_files(declared):
    frame = pd.DataFrame(VALUES, columns=list("xyz"))
    frame.insert(0, "site", "a")
    frame.to_csv("table.csv", index=False)
    assert run_command(f"{EMBED} --missing-values={declared}") == 0
    model = load("run.zarr")
    frame.loc[1, "y"] = -1
    expected = model.embedding_[:3].copy()
    expected[1] = np.nan
    reordered = frame[["y", "z", "x"]][:3]
    assert_allclose(model.transform(reordered), expected, atol=1e-9)
    assert_allclose(model.transform(frame[["x", "y", "z"]][:3].to_numpy()), expected, atol=1e-9)
    reordered.to_csv("table.csv", index=False)
    assert run_command(TRANSFORM) == 0
    assert_allclose(np.load("new.npy"), expected, atol=1e-9)


def test_a_runs_codes_apply_to_a_signal_and_to_its_windows():
    signal = np.random.default_rng(0).random((400, 3))
    np.save("signal.npy", signal)
    assert run_command("embed signal.npy -o run.zarr --window 4 --drop 1 --missing-values 3=7") == 0
    model = load("run.zarr")
    signal[7, 2] = 7
    assert_allclose(model.transform(signal[:12]), model.embedding_[[0, 2]], atol=1e-9)
    is_missing = np.isnan(model.transform(signal[:12].reshape(3, 4, 3))).any(axis=1)
    assert is_missing.tolist() == [False, True, False]


def test_a_dropped_nested_column_does_not_stop_transform():
    frame = pd.DataFrame(VALUES, columns=list("xyz")).assign(tags=[[1, 2]] * 80)
    frame.to_parquet("table.parquet")
    assert run_command("embed table.parquet -o run.zarr --drop tags") == 0
    assert run_command("transform run.zarr table.parquet -o new.npy") == 0
    assert_allclose(np.load("new.npy"), load("run.zarr").embedding_, atol=1e-9)


def test_a_flag_includes_extreme_rows_in_standardization():
    X = VALUES.copy()
    X[5, 0] = 12345.5
    np.save("array.npy", X)
    for flag, fitted in (("", np.delete(X, 5, axis=0)), ("--no-exclude-outliers", X)):
        assert run_command(f"embed array.npy -o run.zarr --standardize {flag}") == 0
        assert_allclose(load("run.zarr").model_.features.steps[0].scale, fitted.std(axis=0))
