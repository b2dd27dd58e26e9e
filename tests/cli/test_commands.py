import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose
from PIL import Image
from scipy import sparse

from scalable_isomap import Isomap, load
from scalable_isomap.cli import demo, main
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.io import export

SHEET = pd.DataFrame(bent_sheet(300)[0], columns=list("xyz"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SHEET.to_csv("sheet.csv", index=False)


def run_command(command_line):
    """Run a command quietly in this process, and return its exit status."""
    return main([*command_line.split(), "-q"])


def list_files():
    return sorted(path.name for path in Path().iterdir())


def test_transform_matches_columns_by_name_and_reuses_the_features():
    assert run_command("embed sheet.csv -o run.zarr --standardize --pca 3 --export fit.npy") == 0
    new = SHEET[:20][["z", "x", "y"]].assign(extra=np.arange(20) ** 4)
    new.loc[3, "x"] = np.nan
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run_command("transform run.zarr new.csv -o new.npy") == 0
    expected = np.load("fit.npy")[:20]
    expected[3] = np.nan
    assert_allclose(np.load("new.npy"), expected, atol=1e-6)
    assert_allclose(
        load("run.zarr").transform(new),
        expected,
        atol=1e-6,
    )


def test_a_run_fitted_on_a_data_frame_takes_files_by_name():
    fitted = Isomap(store="run.zarr").fit_transform(SHEET[["z", "x", "y"]])
    assert run_command("transform run.zarr sheet.csv -o new.npy") == 0
    assert_allclose(np.load("new.npy"), fitted)


def test_sparse_rows_pass_through_every_feature():
    sparse.save_npz("sheet.npz", sparse.csr_array(SHEET.to_numpy() + 2))
    for index, pca in enumerate(["", "--pca 2"]):
        options = f"--log1p --normalize-rows --standardize {pca} --export fit{index}.npy"
        assert run_command(f"embed sheet.npz -o {index}.zarr {options}") == 0
        assert run_command(f"transform {index}.zarr sheet.npz -o new{index}.npy") == 0
        assert_allclose(np.load(f"new{index}.npy"), np.load(f"fit{index}.npy"), atol=1e-6)


def test_transform_reuses_the_fitted_sample_axis():
    np.save("all.npy", SHEET.to_numpy())
    np.save("two.npy", SHEET.to_numpy()[:2])
    assert run_command("embed all.npy -o run.zarr --export fit.npy") == 0
    assert run_command("transform run.zarr two.npy -o new.npy") == 0
    assert_allclose(np.load("new.npy"), np.load("fit.npy")[:2])


def test_a_command_reruns_when_its_outputs_are_in_its_input_directory():
    assert run_command("embed . -o run.zarr --pca 2 --export out.csv") == 0
    first_export = Path("out.csv").read_bytes()
    assert run_command("embed . -o run.zarr --pca 2 --export out.csv") == 0
    assert Path("out.csv").read_bytes() == first_export


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o run.zarr --export sheet.csv --overwrite", "is an input"),
        ("-o run.zarr --export mine.csv", "--overwrite"),
        ("-o run.zarr --export out.xlsx", ".parquet"),
        ("-o run.zarr --export nowhere/out.csv", "nowhere"),
        ("-o mine.csv", "left alone"),
        ("-o run.zarr --columns w", 'no column "w"'),
        ("-o run.zarr --pca 9", "at most 3"),
        ("-o run.zarr --resize 9", "--resize has no meaning"),
        ("-o run.zarr --window 999", "shorten --window"),
        ("", "--store RUN.zarr"),
    ],
)
def test_invalid_options_print_one_line_and_create_no_file(capsys, options, message):
    Path("mine.csv").write_text("mine")
    assert run_command(f"embed sheet.csv {options}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (list_files(), Path("mine.csv").read_text()) == (["mine.csv", "sheet.csv"], "mine")


@pytest.mark.parametrize(
    ("error", "exit_status"),
    [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt(), 130)],
)
def test_an_interrupted_export_leaves_no_file_and_can_be_rerun(error, exit_status, monkeypatch):
    def raise_error(batch):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(export, "_build_table", raise_error)
        assert run_command("embed sheet.csv -o run.zarr --export out.csv") == exit_status
    assert list_files() == ["run.zarr", "sheet.csv"]
    assert run_command("embed sheet.csv -o run.zarr --export out.csv") == 0


def test_signals_with_different_sample_rates_are_refused(capsys):
    for rate in (8000, 16000):
        soundfile.write(f"{rate}.wav", np.random.default_rng(0).random(4000) / 2, rate)
    assert run_command("embed *.wav -o run.zarr --window 64") == 1
    assert run_command("embed 8000.wav -o run.zarr --window 64 --features spectrum") == 0
    assert run_command("transform run.zarr 16000.wav -o new.csv") == 1
    assert capsys.readouterr().err.count("resample the signals") == 2


def test_a_window_has_the_timestamp_of_its_first_sample():
    SHEET.assign(at=pd.date_range("2024-01-01", periods=300, freq="s")).to_csv("sheet.csv")
    assert run_command("embed sheet.csv -o run.zarr --window 10 --step 5 --export out.csv") == 0
    assert pd.read_csv("out.csv")["time"][13] == "2024-01-01 00:01:05"


@pytest.mark.parametrize("kind", ["timestamps", "numbers", "jitter"])
@pytest.mark.slow
def test_no_window_spans_a_gap_in_the_timestamps(kind):
    seconds = np.arange(300.0) + (np.arange(300) >= 105)
    if kind == "jitter":
        seconds = np.cumsum(np.random.default_rng(0).uniform(0.3, 1.7, 300))
    timestamps = pd.Timestamp("2024-01-01 23:59") + pd.to_timedelta(seconds, unit="s")
    SHEET.assign(at=seconds if kind == "numbers" else timestamps).to_csv("sheet.csv")
    assert run_command("embed sheet.csv -o run.zarr --time at --window 10 --export out.csv") == 0
    expected_starts = (
        range(0, 300, 10) if kind == "jitter" else [*range(0, 100, 10), *range(105, 291, 10)]
    )
    assert pd.read_csv("out.csv")["first_sample"].tolist() == list(expected_starts)


def test_plan_reports_the_shape_of_the_features_and_creates_no_file(capsys):
    assert run_command("plan sheet.csv -o run.zarr --pca 2") == 0
    shape = re.search(r"(\d+) rows × (\d+) columns", capsys.readouterr().out)
    assert int(shape[1]) == pytest.approx(300, rel=0.01)  # estimated from the file's size
    assert int(shape[2]) == 2
    assert list_files() == ["sheet.csv"]


@pytest.mark.parametrize(
    ("row_count", "neighbor_count", "landmark_count"), [(1_000_000, 12, 50), (500_000, 30, 200)]
)
def test_plan_estimates_disk_space_from_the_input_shape(
    capsys, row_count, neighbor_count, landmark_count
):
    np.lib.format.open_memmap("rows.npy", "w+", np.float32, (row_count, 3))
    options = f"-k {neighbor_count} --landmarks {landmark_count} --graph-size all"
    assert run_command(f"plan rows.npy {options}") == 0
    output = capsys.readouterr().out

    def get_disk_bytes(stage_pattern):
        return 10**6 * int(re.search(rf"^{stage_pattern} .* (\d+) MB$", output, re.MULTILINE)[1])

    # A neighbor is an int32 index and a float32 distance, and a geodesic distance is a float32.
    assert get_disk_bytes("neighbou?rs") == row_count * neighbor_count * (4 + 4)
    assert get_disk_bytes("shortest paths") == row_count * landmark_count * 4


def test_plan_of_large_input_builds_the_graph_on_a_sample(capsys):
    np.lib.format.open_memmap("rows.npy", "w+", np.float32, (1_000_000, 3))
    assert run_command("plan rows.npy") == 0
    assert "Graph size: prototypes of a sample of 250,000 rows" in capsys.readouterr().out


@pytest.mark.parametrize(("worker_memory", "fits"), [("1GB", False), ("100GB", True)])
def test_plan_checks_that_a_worker_can_hold_the_graph(capsys, worker_memory, fits):
    # 1,000,000 rows with 200 neighbors of 8 bytes are a graph of at least 1.6 GB.
    np.lib.format.open_memmap("rows.npy", "w+", np.float32, (1_000_000, 3))
    cluster = f"--workers 4 --worker-memory {worker_memory}"
    assert run_command(f"plan rows.npy -k 200 --memory-limit 100GB {cluster}") == 0
    output = capsys.readouterr().out
    assert "4 worker(s)" in output
    assert output.splitlines()[-1].startswith("It fits" if fits else "It does not fit")


def test_the_demo_saves_a_wide_plot_and_can_be_rerun(monkeypatch):
    monkeypatch.setattr(demo, "ROW_COUNT", 1000)
    assert run_command("demo -o out") == run_command("demo -o out") == 0
    with Image.open("out/swiss_roll.png") as picture:
        assert picture.width > 3 * picture.height


def test_a_command_on_a_table_imports_neither_pandas_nor_dask(tmp_path):
    X = swiss_roll(300)[0]
    np.savetxt(tmp_path / "X.csv", X, delimiter=",", header="x,y,z", comments="")
    script = """
import sys
from scalable_isomap.cli import main

assert main(["embed", "X.csv", "-o", "run.zarr", "-q"]) == 0
assert main(["transform", "run.zarr", "X.csv", "-o", "new.csv", "-q"]) == 0
assert not {"pandas", "dask", "sklearn"} & sys.modules.keys()
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert len((tmp_path / "new.csv").read_text().splitlines()) == len(X) + 1


@pytest.mark.slow
def test_after_compile_ordinary_commands_load_no_further_kernel(tmp_path):
    np.save(tmp_path / "narrow.npy", swiss_roll(900)[0])
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).random((700, 90), np.float32))
    script = """
import gc
from numba.core.dispatcher import Dispatcher
from scalable_isomap.cli import main

def list_signatures():
    gc.unfreeze()  # frozen objects are not listed
    kernels = [each for each in gc.get_objects() if type(each).__base__ is Dispatcher]
    return {(each.__name__, signature) for each in kernels for signature in each.signatures}

assert main(["compile", "-q"]) == 0
compiled = list_signatures()
assert len(compiled) > 30
for name in ("narrow", "wide"):
    for method in ("isomap", "lle", "ltsa", "spectral"):
        assert main(["embed", f"{name}.npy", "-o", f"{name}.zarr", "--method", method, "-q"]) == 0
        assert main(["transform", f"{name}.zarr", f"{name}.npy", "-o", f"{name}-{method}.csv"]) == 0
assert list_signatures() == compiled, list_signatures() - compiled
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
