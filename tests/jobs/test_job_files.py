import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat
from scipy.spatial import procrustes
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from scalable_isomap.cli import main
from scalable_isomap.config.job import read_job
from scalable_isomap.config.settings import Settings
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import InputError

PIPELINES = Path(__file__).parents[2] / "pipelines"


@pytest.fixture
def data_directory(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def run_pipeline(name, data_directory):
    """Run pipelines/NAME.toml beside `data_directory`, and return its embedding and export."""
    assert (
        main(["run", str(shutil.copy(PIPELINES / f"{name}.toml", data_directory.parent)), "-q"])
        == 0
    )
    export = read_job(data_directory.parent / f"{name}.toml", {}).output.export
    table = pd.read_csv(export) if export.endswith(".csv") else pd.read_parquet(export)
    return table[["dim_1", "dim_2"]].to_numpy(), table


def test_the_swiss_roll_job_unrolls_it(data_directory):
    X, truth = swiss_roll(1500)
    savemat(data_directory / "swiss_roll_data.mat", {"X_data": X.T, "Y_data": truth.T})
    assert procrustes(run_pipeline("swiss_roll", data_directory)[0], truth)[2] < 0.01


def test_the_point_cloud_job_flattens_a_sheet(data_directory):
    X, truth = bent_sheet()
    np.savetxt(data_directory / "scan.xyz", np.column_stack([X, np.arange(len(X)) % 255]))
    assert procrustes(run_pipeline("point_cloud", data_directory)[0], truth)[2] < 0.01


def test_the_bearings_job_separates_tones_and_times_each_window(data_directory):
    (data_directory / "bearings").mkdir()
    for frequency in (3, 20):
        signal = np.sin(frequency * np.arange(20_000) / 10) + np.random.default_rng(
            frequency
        ).random(20_000)
        savemat(
            data_directory / "bearings" / f"tone{frequency}.mat",
            {f"X{frequency}_DE_time": signal, "RPM": 1},
        )
    embedding, table = run_pipeline("bearings", data_directory)
    assert list(table["label"]) == ["tone3"] * 38 + ["tone20"] * 38
    assert list(table["first_sample"]) == list(range(0, 38 * 512, 512)) * 2
    assert np.allclose(table["time"], table["first_sample"] / 12000)
    assert cross_val_score(KNeighborsClassifier(), embedding, table["label"]).mean() > 0.9
    assert table.groupby("component")["label"].nunique().tolist() == [1, 1]


def test_the_images_job_orders_a_moving_blob_and_labels_by_directory(data_directory):
    y, x = np.mgrid[:40, :40]
    for frame in range(80):
        label_directory = data_directory / "images" / ("early" if frame < 40 else "late")
        label_directory.mkdir(parents=True, exist_ok=True)
        blob = 255 * np.exp(-((x - 5 - frame / 3) ** 2 + (y - 20) ** 2) / 60)
        Image.fromarray(blob.astype(np.uint8)).save(label_directory / f"{frame}.png")
    embedding, table = run_pipeline("images", data_directory)
    assert list(table["label"]) == ["early"] * 40 + ["late"] * 40
    assert abs(np.corrcoef(embedding[:, 0], np.arange(80))[0, 1]) > 0.9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('input = "a.csv"\nn_neighbours = 5', 'did you mean "n_neighbors"'),
        ('input = "a.csv"\nk = 5\nn_neighbors = 6', "are one option"),
        ('input = "a.csv"\npca = "many"', "pca must be a positive integer"),
        ('input = "a.csv"\nstep = 4', "add window"),
        ("k = 5", "names no input"),
        ("input = a.csv", "not valid TOML"),
        ('input = "a.csv"\nk =\xa05', r"line 2.*'k =\\xa05'"),
        ('input = "a.csv"\nk = "5"', 'not "5"; remove the quotes'),
        ('input = "a.csv"\nstore = "results\\new.zarr"', "put the path in single quotes"),
        ('input = "data\\table.csv"', "put the path in single quotes"),
    ],
)
def test_an_invalid_job_file_is_refused_with_the_correction(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_job(tmp_path / "job.toml", {})


def test_a_key_is_a_name_or_any_flag_and_flags_override_it(tmp_path):
    lines = ['input = "a.csv"', "k = 5", "seed = 3", "memory-limit = 2e9", "scheduler = 'host:1'"]
    (tmp_path / "job.toml").write_text("\n".join([*lines, "tmp_dir = 'tmp'", "drop = ['id', 2]"]))
    job = read_job(tmp_path / "job.toml", {"n_neighbors": 7})
    assert job.inputs == (str(tmp_path / "a.csv"),)
    assert job.reading.drop == ["id", 2]
    assert job.settings == Settings(
        n_neighbors=7,
        random_state=3,
        memory_limit=2e9,
        client="host:1",
        tmp_dir=str(tmp_path / "tmp"),
        verbose=True,
    )
