import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat

from scalable_isomap import load
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.runtime.storage.store import Store
from tests.signals import make_vibration, run_command


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_columns(store):
    model = load(store).model_
    columns = model.provenance.read_columns(np.arange(model.row_count))
    return pd.DataFrame({name: values.to_pylist() for name, values in columns.items()})


def test_a_novel_fault_is_known_and_labeled_after_its_update():
    for week in ("week1", "week2"):
        Path(week).mkdir()
    np.save("week1/healthy.npy", make_vibration(0, 0.3, 12_800))
    np.save("week2/healthy.npy", make_vibration(1, 0.3, 640))
    np.save("week2/fault.npy", make_vibration(2, 0.9, 6400))
    np.save("later.npy", make_vibration(3, 0.9, 6400))
    flags = "--window 64 --features spectrum --pca 8 --label-from file --landmarks 16"
    run_command(f"embed week1 -o run.zarr {flags}")
    assert (load("run.zarr").novelty(np.load("later.npy")) > 1).all()
    shutil.rmtree("week1")
    run_command("update run.zarr week2")
    run_command("transform run.zarr later.npy -o later.csv")
    later = pd.read_csv("later.csv")
    assert set(later.nearest_label) == {"fault"}
    assert later.is_novel.mean() < 0.1
    columns = read_columns("run.zarr")
    assert columns.label.tolist() == ["healthy"] * 200 + ["fault"] * 100 + ["healthy"] * 10
    assert columns.iloc[201].tolist() == ["fault", "week2/fault.npy", 64]


def test_a_file_is_added_once_under_any_name(capsys, indexed_or_sampled):
    table = pd.DataFrame(bent_sheet(2400)[0], columns=list("xyz")).assign(kind="a")
    table.loc[[3, 1300], "x"] = np.nan
    table[:1200].to_csv("first.csv", index=False)
    table[1200:].drop(columns="kind").to_csv("second.csv", index=False)
    run_command("embed first.csv -o run.zarr --label kind --landmarks 16")
    shutil.copy("first.csv", "first-copy.csv")
    shutil.copy("second.csv", "third.csv")
    run_command("update run.zarr second.csv third.csv")
    run_command("update run.zarr first-copy.csv")
    assert "skipped first-copy.csv, whose rows are those of first.csv" in capsys.readouterr().out
    run_command("update run.zarr second.csv")
    assert "nothing to add" in capsys.readouterr().out
    assert np.flatnonzero(np.isnan(load("run.zarr").embedding_[:, 0])).tolist() == [3, 1300]
    assert read_columns("run.zarr").label.fillna("").tolist() == ["a"] * 1200 + [""] * 1200


@pytest.mark.parametrize("method_name", ["create_array", "copy_chunks"])
@pytest.mark.slow
def test_an_interrupted_update_leaves_the_earlier_map(monkeypatch, method_name):
    X = bent_sheet(400)[0]
    np.save("first.npy", X[:300])
    np.save("second.npy", X[300:])
    run_command("embed first.npy -o run.zarr --landmarks 16")
    before = load("run.zarr").transform(X)
    original = getattr(Store, method_name)

    def interrupt_after_call(*arguments, **options):
        original(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, method_name, interrupt_after_call)
        assert main(["update", "run.zarr", "second.npy", "-q"]) == 130
    assert_array_equal(load("run.zarr").transform(X), before)
    assert len(load("run.zarr").embedding_) == 300
    run_command("update run.zarr second.npy")
    assert len(load("run.zarr").embedding_) == 400


def test_a_loaded_run_takes_a_signal_and_a_missing_run_is_not_created():
    np.save("healthy.npy", make_vibration(0, 0.3, 3200))
    assert main(["update", "run.zarr", "healthy.npy"]) == 1 and not Path("run.zarr").exists()
    run_command("embed healthy.npy -o run.zarr --window 32 --label-from file --landmarks 16")
    model = load("run.zarr").partial_fit(make_vibration(1, 0.3, 320))
    labels = model.model_.provenance.read_labels(np.array([99, 109])).to_pylist()
    assert (len(model.embedding_), labels) == (110, ["healthy", "partial_fit"])


@pytest.mark.slow
def test_a_bearing_fault_is_known_after_its_update(public_data, capsys):
    Path("known").mkdir()
    for path in (public_data / "bearings").glob("*.mat"):
        signal = next(v for name, v in loadmat(path).items() if name.endswith("DE_time"))
        is_new = path.stem == "B007_0"
        np.save(f"{'.' if is_new else 'known'}/{path.stem}.npy", signal[:85_000])
        if is_new:
            np.save("later.npy", signal[85_000:])
    flags = "--window 1024 --step 512 --features wavelet-energy -k 8 --label-from file"
    run_command(f"embed known -o run.zarr {flags}")
    assert (load("run.zarr").novelty(np.load("later.npy")) > 1).all()
    run_command("update run.zarr B007_0.npy")
    assert "moved by 0.0%" in capsys.readouterr().out
    run_command("transform run.zarr later.npy -o later.csv")
    later = pd.read_csv("later.csv")
    assert set(later.nearest_label) == {"B007_0"} and later.is_novel.mean() < 0.05
