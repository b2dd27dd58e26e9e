"""Stores and pickles that earlier releases wrote give the results that those releases computed."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy.sparse import csr_array
from sklearn.base import clone

from scalable_isomap import Isomap, load, migrate_pickle
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import StoreError
from scalable_isomap.runtime.storage import run as run_module
from scalable_isomap.runtime.storage.store import Store
from tests.helpers import assert_close

ARCHIVES = Path(__file__).parent / "archives"
pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


def unpack_archive(name, directory):
    shutil.unpack_archive(ARCHIVES / f"{name}.tar.xz", directory, filter="data")
    return json.loads((directory / "expected.json").read_text())


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_results(model, expected):
    rows = np.array(expected["rows"])
    rows = csr_array(rows) if expected.get("is_sparse") else rows
    assert_close(model.transform(rows), np.array(expected["coordinates"]))
    if "novelty" in expected:
        np.testing.assert_allclose(model.novelty(rows), expected["novelty"], rtol=1e-6)


def test_format_1_stores_give_the_same_results_and_are_not_modified(tmp_path):
    stores = unpack_archive("format-1-runs", tmp_path)
    stores |= unpack_archive("format-1-models", tmp_path)["stores"]
    files = read_all_files(tmp_path)
    assert len(stores) >= 10
    for name, expected in stores.items():
        model = load(tmp_path / name)
        stored_embedding = zarr.open_group(tmp_path / name, mode="r")["embedding"]
        np.testing.assert_array_equal(model.embedding_, stored_embedding)
        assert_same_results(model, expected)
    assert read_all_files(tmp_path) == files


def test_commands_read_a_format_1_store_without_writing_to_it(tmp_path, monkeypatch):
    expected = unpack_archive("format-1-models", tmp_path)["stores"]["spectrum"]
    monkeypatch.chdir(tmp_path)
    np.save("signal.npy", np.ravel(expected["rows"]))
    files = read_all_files(tmp_path / "spectrum")
    assert main(["transform", "spectrum", "signal.npy", "-o", "new.npy", "-q"]) == 0
    assert_close(np.load("new.npy"), np.array(expected["coordinates"]))
    assert main(["report", "spectrum", "-o", "report.html", "-q"]) == 0
    assert read_all_files(tmp_path / "spectrum") == files


def test_a_fit_keeps_a_format_1_result_until_the_new_one_is_whole(tmp_path, monkeypatch):
    expected = unpack_archive("format-1-models", tmp_path)["stores"]["wavelet"]
    store = tmp_path / "wavelet"
    X = bent_sheet(100)[0]

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(run_module, "choose_chunk_shape", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            Isomap(store=store, overwrite=True).fit(X)
    assert Store(store).read_attributes()["scalable_isomap_format"] == 1
    assert_same_results(load(store), expected)

    embedding = Isomap(store=store, overwrite=True).fit_transform(X)
    assert Store(store).read_attributes()["scalable_isomap_format"] == 2
    assert_close(load(store).transform(X), embedding)


def test_a_refit_on_the_same_input_deletes_the_stages_of_format_1(tmp_path):
    unpack_archive("format-1-models", tmp_path)
    store = tmp_path / "distances"
    X = bent_sheet(80)[0]
    old_stages = set(store.glob("work/*/*-*"))
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    model = Isomap(metric="precomputed", store=store, overwrite=True).fit(distances)
    assert old_stages
    assert not old_stages & set(store.glob("work/*/*-*"))
    assert_close(load(store).transform(distances), model.embedding_)


def test_format_1_pickles_give_the_same_results_after_migration(tmp_path):
    pickles = unpack_archive("format-1-models", tmp_path)["pickles"]
    assert len(pickles) == 8
    for name, expected in pickles.items():
        model = migrate_pickle(tmp_path / name)
        assert_same_results(model, expected)
        assert_same_results(pickle.loads(pickle.dumps(model)), expected)


def test_a_migrated_pickle_has_the_defaults_of_later_parameters(tmp_path):
    unpack_archive("format-1-models", tmp_path)
    parameters = clone(migrate_pickle(tmp_path / "pipeline.joblib")).get_params()
    assert parameters["isomap__n_landmarks"] == 10
    assert parameters["isomap__graph_size"] == "auto"
    assert parameters["standardize__exclude_outliers"] is True


def test_format_1_eigenvector_models_with_landmarks_give_the_same_results(tmp_path):
    models = unpack_archive("format-1-landmarks", tmp_path)
    assert len(models) == 3
    for name, expected in models.items():
        assert_same_results(load(tmp_path / name), expected)
        assert_same_results(migrate_pickle(tmp_path / f"{name}.pickle"), expected)


def test_migrate_pickle_names_a_truncated_file(tmp_path):
    unpack_archive("format-1-models", tmp_path)
    path = tmp_path / "isomap.pickle"
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(StoreError, match=r"isomap\.pickle is not a complete pickle"):
        migrate_pickle(path)
