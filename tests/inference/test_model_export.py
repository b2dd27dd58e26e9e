import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.io import loadmat
from scipy.spatial.distance import cdist

from scalable_isomap import Isomap, export_model, load
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import InputError
from scalable_isomap.inference.export import fitting
from tests.exports import COMPILER, measure_relative_error, run_export
from tests.signals import make_vibration, run_command

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
#: Without a C compiler, as on Windows, only ONNX is tested.
FILE_NAMES = ["model.onnx", "model.c"] if COMPILER else ["model.onnx"]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def few_points(monkeypatch):
    monkeypatch.setattr(fitting, "MIN_FITTED_POINT_COUNT", 1000)


@pytest.fixture(scope="module")
def sheet_model():
    return Isomap(n_landmarks=32).fit(bent_sheet(1000)[0])


def iter_results(model, X, **options):
    """Yield the coordinates and novelty of `X` from an export in each format."""
    for name in FILE_NAMES:
        export_model(model, name, **options)
        yield run_export(Path(name).absolute(), X)


def test_new_rows_are_within_the_tolerance_and_have_the_models_novelty(sheet_model, few_points):
    X = np.r_[bent_sheet(1300)[0][1000:], [[9, 9, 9], [np.nan, 0, 0], [np.inf, 0, 0], [1e30, 0, 0]]]
    for embedding, novelty in iter_results(sheet_model, X, tolerance=0.02):
        assert measure_relative_error(embedding[:300], sheet_model.transform(X[:300])) < 0.025
        assert_allclose(novelty[:301], sheet_model.novelty(X[:301]), rtol=1e-3)
        assert np.isnan(embedding[301:303]).all() and np.isnan(novelty[301:303]).all()
        assert novelty[303] > 1


@slow
def test_a_model_of_many_rows_is_small_and_flags_rows_between_layers():
    X = swiss_roll(32_000)[0]
    model = Isomap(n_landmarks=32, graph_size=3000).fit(X[:30_000])
    new = X[30_000:]
    between_layers = new * (1 + np.outer(2 / np.hypot(new[:, 0], new[:, 2]), [1, 0, 1]))
    for embedding, novelty in iter_results(model, np.r_[new, between_layers], max_size="300KB"):
        assert measure_relative_error(embedding[:2000], model.transform(new)) < 0.01
        assert np.mean(novelty[:2000] > 1) < 0.02 and np.mean(novelty[2000:] > 1) > 0.99


@pytest.mark.parametrize(
    ("length", "flags"),
    [
        (45, "--features wavelet-energy --level 3 --standardize --pca 5"),
        pytest.param(60, "--features spectrum --log1p --normalize-rows", marks=slow),
        pytest.param(64, "--features wavelet-entropy --wavelet coif3 --level 4", marks=slow),
        pytest.param(37, "--features spectrum --pca 6", marks=slow),
    ],
)
def test_raw_windows_pass_through_the_runs_features(length, flags, few_points):
    np.save("signal.npy", make_vibration(0, 0.4, 200 * length, 2))
    run_command(f"embed signal.npy -o run.zarr --window {length} {flags} --landmarks 16")
    model = load("run.zarr")
    signal = np.r_[make_vibration(1, 0.4, 20 * length, 2), make_vibration(2, 1.3, 5 * length, 2)]
    windows = sliding_window_view(signal, length, axis=0)[::length].reshape(25, -1)
    for _, novelty in iter_results(model, windows, tolerance=1):
        assert_allclose(novelty, model.novelty(signal), rtol=1e-3)


@slow
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_an_angular_metric_ignores_the_length_of_a_row(metric, few_points):
    X = np.c_[bent_sheet(900)[0], np.full((900, 2), [8, -8])]
    model = Isomap(metric=metric, n_landmarks=32).fit(X[:800])
    for embedding, novelty in iter_results(model, 7 * X[800:], tolerance=0.1):
        assert measure_relative_error(embedding, model.transform(X[800:])) < 0.15
        assert np.mean(novelty > 1) < 0.1


def test_the_command_reports_its_error_and_keeps_names_inert(capsys, few_points):
    names = ["*/ #error x /*", "??/\\", 'é"\n#error y']
    table = pd.DataFrame(bent_sheet(400)[0], columns=names).assign(kind="*/ #error z")
    table.to_parquet("rows.parquet")
    run_command("embed rows.parquet -o run.zarr --label kind --missing-values 9999 --landmarks 16")
    for name in FILE_NAMES:
        run_command(f"export-model run.zarr -o {name} --tolerance 0.1")
        assert re.search(r"error +\d\.\d\d% .*\n.*\nsize +[\d.]+ KB", capsys.readouterr().out)
        novelty = run_export(Path(name).absolute(), [table.iloc[0, :3], [0, 9999, 0]])[1]
        assert novelty[0] < 1 and np.isnan(novelty[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": "9KB", "tolerance": 0.001}, "within max_size.*least error"),
        ({"max_size": "100B"}, "smallest export"),
        ({"tolerance": 1e-6}, "of any size"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_limits_that_cannot_be_met_write_nothing(sheet_model, few_points, options, message):
    with pytest.raises(InputError, match=message):
        export_model(sheet_model, "model.c", **options)
    assert not list(Path().iterdir())


def test_an_existing_header_is_kept_and_no_source_is_written(sheet_model, few_points):
    Path("model.h").write_text("mine")
    with pytest.raises(InputError, match=r"model\.h exists"):
        export_model(sheet_model, "model.c", tolerance=0.5)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"model.h": "mine"}


def test_precomputed_distances_and_unknown_formats_are_refused(sheet_model):
    X = bent_sheet(100)[0]
    with pytest.raises(InputError, match="precomputed"):
        export_model(Isomap(metric="precomputed").fit(cdist(X, X)), "model.c")
    with pytest.raises(InputError, match=r"\.onnx or \.c"):
        export_model(sheet_model, "model.txt")
    assert main(["export-model", "absent.zarr", "-o", "model.c"]) == 1


@slow
def test_flags_of_raw_bearing_windows_agree_with_pythons(public_data):
    windows = []
    for path in sorted((public_data / "bearings").glob("*.mat")):
        signal = next(v for name, v in loadmat(path).items() if name.endswith("DE_time")).ravel()
        windows.append(sliding_window_view(signal[80_000:], 1024)[::512])
        if path.stem != "B007_0":
            np.save(f"{path.stem}.npy", signal[:80_000])
    run_command("embed *.npy -o run.zarr --window 1024 --step 512 --features wavelet-energy -k 8")
    model = load("run.zarr")
    windows = np.vstack(windows)
    for _, novelty in iter_results(model, windows, tolerance=0.1):
        assert np.mean((novelty > 1) == (model.novelty(windows) > 1)) >= 0.99
