"""Storing, resuming and distributing fits that interpolate their rows between prototypes."""

import errno
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr

from scalable_isomap import EnsembleIsomap, Isomap, KManifolds, load
from scalable_isomap.data.zarr_input import ZarrArray
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import StoreError
from scalable_isomap.inference import row_arrays
from scalable_isomap.methods.multiscale import fitting, streaming
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.budget import Budget
from tests.helpers import ESTIMATORS, assert_close

X = bent_sheet(3000)[0]
NEW_ROWS = bent_sheet(20, seed=1)[0]
GRAPH_SIZE = 250
pytestmark = pytest.mark.usefixtures("indexed_or_sampled")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.zarr"


def create_isomap(**parameters):
    return Isomap(**{"graph_size": GRAPH_SIZE, "n_landmarks": 32} | parameters)


def forbid_resident_arrays(monkeypatch):
    monkeypatch.setattr(Budget, "try_cache_array", lambda self, array: None)


def forbid_recomputation(monkeypatch):
    monkeypatch.setattr(fitting, "_select_graph", lambda *_: pytest.fail("the graph was rebuilt"))
    monkeypatch.setattr(streaming, "_fill_block", lambda *_: pytest.fail("a block was recomputed"))


def assert_same_model(actual, expected):
    assert actual.graph_size_ == expected.graph_size_
    assert_close(np.asarray(actual.embedding_), expected.embedding_, 1e-8)
    np.testing.assert_array_equal(actual.component_labels_, expected.component_labels_)
    assert_close(actual.transform(NEW_ROWS), expected.transform(NEW_ROWS), 1e-8)


@pytest.mark.parametrize(
    "estimator",
    [
        Isomap,
        ESTIMATORS["lle"],
        *(
            pytest.param(estimator, marks=pytest.mark.slow)
            for estimator in (ESTIMATORS["ltsa"], ESTIMATORS["heat"], EnsembleIsomap, KManifolds)
        ),
    ],
)
def test_a_moved_store_and_its_pickle_give_the_fitted_model(estimator, store, tmp_path):
    model = estimator(graph_size=GRAPH_SIZE, store=store).fit(X)
    loaded = load(store.rename(tmp_path / "moved"))
    assert loaded.get_params() == model.get_params() | {"store": None}
    assert_same_model(loaded, model)
    assert_same_model(pickle.loads(pickle.dumps(loaded)), model)
    assert_close(loaded.transform(X), model.embedding_, 1e-8)
    np.testing.assert_allclose(loaded.novelty(NEW_ROWS), model.novelty(NEW_ROWS))


@pytest.mark.parametrize("location", ["store", pytest.param("tmp_dir", marks=pytest.mark.slow)])
def test_threads_and_arrays_on_disk_do_not_change_the_model(location, tmp_path, monkeypatch):
    expected = create_isomap(n_jobs=1).fit(X)
    forbid_resident_arrays(monkeypatch)
    model = create_isomap(n_jobs=3, memory_limit="8GB", **{location: tmp_path}).fit(X)
    assert_same_model(model, expected)
    assert_same_model(pickle.loads(pickle.dumps(model)), expected)


def test_a_rerun_reuses_the_finished_run_and_keeps_a_loaded_model_valid(store, monkeypatch):
    expected = create_isomap(store=store).fit(X)
    loaded = load(store)
    forbid_recomputation(monkeypatch)
    assert_same_model(create_isomap(store=store).fit(X), expected)
    assert_same_model(loaded, expected)


def test_other_parameters_replace_the_result_and_other_input_needs_overwrite(store):
    create_isomap(store=store).fit(X)
    expected = create_isomap(n_neighbors=9).fit(X)
    create_isomap(store=store, n_neighbors=9).fit(X)
    changed = X.copy()
    changed[1234, 1] += 1e-9
    with pytest.raises(StoreError, match="overwrite"):
        create_isomap(store=store).fit(changed)
    assert_same_model(load(store), expected)


def test_a_failed_run_preserves_the_finished_one_and_resumes_by_block(store, monkeypatch):
    finished = create_isomap(store=store).fit(X[:2500])
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**17)
    expected = create_isomap().fit(X)
    fill_block = streaming._fill_block
    block_indices = []

    def raise_on_second_block(*arguments):
        block_indices.append(arguments[-1][0])
        if len(block_indices) == 2:
            raise OSError(errno.ENOSPC, "disk full")
        fill_block(*arguments)

    monkeypatch.setattr(streaming, "_fill_block", raise_on_second_block)
    model = create_isomap(store=store, overwrite=True, n_jobs=1)
    with pytest.raises(OSError, match="disk full"):
        model.fit(X)
    assert_same_model(load(store), finished)
    assert_same_model(model.fit(X), expected)
    assert len(block_indices) == len(set(block_indices)) + 1


def zero_file(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize(
    ("stage", "corrupt_chunk"), [("interpolate_input", zero_file), ("fit_prototypes", Path.unlink)]
)
def test_corrupt_chunks_are_reported_by_a_model_and_recomputed(stage, corrupt_chunk, store):
    expected = create_isomap(store=store).fit(X)
    for chunk in list(store.glob(f"work/*/{stage}-*/*/c/**/*")):
        if chunk.is_file():
            corrupt_chunk(chunk)
    with pytest.raises(StoreError, match="damaged"):
        load(store).transform(NEW_ROWS)
    create_isomap(store=store).fit(X)
    assert_same_model(load(store), expected)
    assert len(list(store.glob("work/*/interpolate_input-*"))) == 1


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
def test_a_rare_region_that_the_sample_misses_is_embedded_apart(store, monkeypatch):
    monkeypatch.setattr(fitting, "MIN_UNCOVERED_ROW_COUNT", 4)
    rare_rows = 50 + 20 * np.random.default_rng(0).normal(size=(12, 3))
    rows = np.r_[X, rare_rows]
    model = create_isomap(store=store).fit(rows)
    distances = np.linalg.norm(model.embedding_ - np.median(model.embedding_, axis=0), axis=1)
    assert distances[3000:].min() > distances[:3000].max()
    assert len(list(store.glob("work/*/interpolate_input-*"))) == 1
    forbid_recomputation(monkeypatch)
    assert_same_model(create_isomap(store=store).fit(rows), model)


def test_a_zarr_input_is_read_at_most_three_times(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**15)
    array = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(256, 3))
    read_counts = np.zeros(len(X))
    read_region = ZarrArray.__getitem__

    def count_reads(self, region):
        read_counts[region[0] if isinstance(region, tuple) else region] += 1
        return read_region(self, region)

    monkeypatch.setattr(ZarrArray, "__getitem__", count_reads)
    assert_same_model(create_isomap().fit(array), create_isomap().fit(X))
    assert 1 <= read_counts.mean() <= 3


def create_recording_array(chunks, computed_blocks):
    def record_block(block, block_id=None):
        computed_blocks.append(block_id[0])
        return block

    return da.from_array(X, chunks=(chunks, 3)).map_blocks(record_block, meta=X[:0])


@pytest.mark.parametrize("height", [1000, 701])
def test_a_dask_input_is_copied_once_or_streamed_twice(height, indexed_or_sampled, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)
    computed_blocks = []
    rows = create_recording_array(height, computed_blocks)
    assert_same_model(create_isomap().fit(rows), create_isomap().fit(X))
    pass_count = {"indexed": 1, "sampled": 2}[indexed_or_sampled]
    assert np.bincount(computed_blocks).tolist() == [pass_count] * rows.numblocks[0]


def test_a_dask_input_whose_chunks_share_tasks_is_computed_once():
    computed_blocks = []
    rows = create_recording_array(1000, computed_blocks)
    assert_same_model(create_isomap().fit(rows - rows.min()), create_isomap().fit(X - X.min()))
    assert sorted(computed_blocks) == [0, 1, 2]


def test_a_store_holds_one_embedding_whatever_was_fitted_before(store):
    for neighbor_count in (9, 10, 10):
        model = create_isomap(store=store, n_neighbors=neighbor_count).fit(X)
    assert list(store.glob("work/*/*/embedding")) == []
    assert len(list(store.glob("work/*/interpolate_input-*"))) == 1
    np.testing.assert_array_equal(zarr.open(store)["embedding"][:], model.embedding_)


@pytest.mark.slow
def test_a_lazy_embedding_never_returns_the_coordinates_of_a_later_run(store, monkeypatch):
    forbid_resident_arrays(monkeypatch)
    monkeypatch.setattr(row_arrays, "MAX_MEMORY_FRACTION", 1e-9)
    embedding = create_isomap(store=store).fit(X).embedding_
    assert embedding.compute().shape == (3000, 2)
    for neighbor_count in (9, 10):
        create_isomap(store=store, n_neighbors=neighbor_count).fit(X)
        with pytest.raises(StoreError, match="a later run removed it"):
            embedding.compute()


def test_an_embedding_that_exceeds_the_memory_limit_is_a_dask_array(store, monkeypatch):
    expected = create_isomap().fit(X)
    assert isinstance(expected.embedding_, np.ndarray)
    forbid_resident_arrays(monkeypatch)
    monkeypatch.setattr(row_arrays, "MAX_MEMORY_FRACTION", 1e-9)
    for model in (create_isomap(store=store).fit(X), load(store)):
        assert isinstance(model.embedding_, da.Array)
        assert isinstance(model.component_labels_, da.Array)
        assert_same_model(model, expected)


@pytest.mark.parametrize("graph_sizes", [("all", GRAPH_SIZE), (GRAPH_SIZE, "all")])
def test_a_store_recognizes_its_input_with_and_without_sampling(graph_sizes, store):
    create_isomap(store=store, graph_size=graph_sizes[0]).fit(X)
    swapped = X.copy()
    swapped[[5, 2900]] = X[[2900, 5]]
    for graph_size in graph_sizes:
        with pytest.raises(StoreError, match="other input"):
            create_isomap(store=store, graph_size=graph_size).fit(swapped)
    model = create_isomap(store=store, graph_size=graph_sizes[1]).fit(X)
    assert_same_model(load(store), model)


def test_a_store_recognizes_its_input_in_other_chunks(store):
    expected = create_isomap(store=store).fit(X)
    assert_same_model(create_isomap(store=store).fit(da.from_array(X, (700, 3))), expected)
