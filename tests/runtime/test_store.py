import errno
import gc
import pickle
import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr

from scalable_isomap import Isomap, LocallyLinearEmbedding, load
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from scalable_isomap.errors import InputError, StoreError
from scalable_isomap.graph import shortest_paths as paths
from scalable_isomap.neighbors import search
from scalable_isomap.runtime.budget import Budget
from scalable_isomap.runtime.storage.run import Run
from tests.helpers import ESTIMATORS, assert_close

X = swiss_roll(2500)[0]
NEW_ROWS = swiss_roll(20, seed=1)[0]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run [1].zarr"


@pytest.fixture
def no_resident_arrays(monkeypatch):
    monkeypatch.setattr(Budget, "try_cache_array", lambda self, array: None)


def forbid_call(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_: pytest.fail(f"{name} ran again"))


def find_chunk(store, stage, array):
    return min(path for path in store.glob(f"work/*/{stage}-*/{array}/c/**/*") if path.is_file())


@pytest.mark.parametrize("method", ESTIMATORS)
def test_a_moved_store_loads_as_the_model_that_wrote_it(method, store, tmp_path):
    model = ESTIMATORS[method](store=store).fit(X)
    loaded = load(store.rename(tmp_path / "moved"))
    assert loaded.get_params() == model.get_params() | {"store": None}
    np.testing.assert_array_equal(loaded.embedding_, model.embedding_)
    np.testing.assert_array_equal(loaded.transform(NEW_ROWS), model.transform(NEW_ROWS))


@pytest.mark.filterwarnings("error")
def test_zarr_and_dask_open_a_run_and_every_array_in_it_is_checksummed(store):
    embedding = Isomap(store=store).fit_transform(X)
    group = zarr.open_group(store, mode="r")
    np.testing.assert_array_equal(group["embedding"][:], embedding)
    np.testing.assert_array_equal(da.from_zarr(store, component="embedding"), embedding)
    assert group["embedding"].attrs["parameters"]["n_neighbors"] == 12
    arrays = [node for _, node in group.members(max_depth=None) if isinstance(node, zarr.Array)]
    assert len(arrays) > 10
    assert all(array.metadata.codecs[-1].to_dict()["name"] == "crc32c" for array in arrays)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("method", ["isomap", "lle", "ltsa", "spectral"])
@pytest.mark.parametrize(("column_count", "algorithm"), [(3, "auto"), (20, "partition")])
@pytest.mark.slow
def test_blocks_threads_and_zarr_do_not_change_the_embedding(
    method, column_count, algorithm, tmp_path, monkeypatch
):
    rows = turn_into(X[:700], column_count)
    new_rows = turn_into(NEW_ROWS, column_count)
    options = {"neighbors_algorithm": algorithm} | (
        {"n_landmarks": 40} if method == "isomap" else {}
    )
    monkeypatch.setattr(Budget, "try_cache_array", lambda self, array: None)
    spilled = ESTIMATORS[method](n_jobs=3, tmp_dir=tmp_path, **options).fit(rows)
    assert any(tmp_path.iterdir())
    monkeypatch.undo()
    in_memory = ESTIMATORS[method](n_jobs=1, **options).fit(rows)
    assert_close(spilled.embedding_, in_memory.embedding_)
    assert_close(spilled.transform(new_rows), in_memory.transform(new_rows))


@pytest.mark.usefixtures("no_resident_arrays")
def test_a_temporary_store_lasts_as_long_as_its_model_and_a_pickle_outlives_it(tmp_path):
    model = Isomap(tmp_dir=tmp_path).fit(X)
    expected = model.transform(NEW_ROWS)
    pickled = pickle.dumps(model)
    assert any(tmp_path.iterdir())
    del model
    gc.collect()
    assert not any(tmp_path.iterdir())
    np.testing.assert_array_equal(pickle.loads(pickled).transform(NEW_ROWS), expected)


@pytest.mark.usefixtures("no_resident_arrays")
def test_a_temporary_store_is_removed_on_an_error(tmp_path):
    with pytest.raises(InputError):
        Isomap(tmp_dir=tmp_path, n_neighbors=1, disconnected="raise").fit(X)
    assert not any(tmp_path.iterdir())


def test_other_dimensions_reuse_the_geodesics_and_other_methods_the_neighbors(store, monkeypatch):
    models = [Isomap(n_components=3, n_landmarks=64), LocallyLinearEmbedding(graph_size="all")]
    expected = [model.fit_transform(X) for model in models]
    Isomap(store=store, n_landmarks=64).fit(X)
    forbid_call(monkeypatch, search, "_search_block")
    forbid_call(monkeypatch, paths, "_search_landmark_block")
    for model, embedding in zip(models, expected, strict=True):
        assert_close(model.set_params(store=store).fit_transform(X), embedding)


@pytest.mark.usefixtures("no_resident_arrays")
def test_changed_input_needs_overwrite_and_invalidates_the_earlier_model(store):
    first = Isomap(store=store).fit(X)
    changed = X.copy()
    changed[1234, 1] += 1e-9
    with pytest.raises(StoreError, match="overwrite"):
        Isomap(store=store).fit(changed)
    np.testing.assert_array_equal(load(store).embedding_, first.embedding_)
    second = Isomap(store=store, overwrite=True).fit(2 * X)
    assert_close(second.embedding_, 2 * first.embedding_)
    with pytest.raises(StoreError, match="a later run removed it"):
        first.transform(NEW_ROWS)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "disk full")])
@pytest.mark.slow
def test_a_failed_run_preserves_the_finished_one_and_resumes_from_its_last_block(
    failure, store, monkeypatch
):
    rows = bent_sheet(2100)[0]
    original = search._search_block
    blocks = []
    expected = Isomap().fit_transform(rows)
    finished = Isomap(store=store).fit_transform(X)

    def raise_on_fifth_block(*args):
        blocks.append(args[-1].start)
        if len(blocks) == 5:
            raise failure
        original(*args)

    monkeypatch.setattr(search, "_search_block", raise_on_fifth_block)
    model = Isomap(store=store, overwrite=True, n_jobs=1)
    with pytest.raises(type(failure)):
        model.fit(rows)
    np.testing.assert_array_equal(load(store).embedding_, finished)
    assert_close(model.fit_transform(rows), expected)
    assert len(blocks) == len(set(blocks)) + 1


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_with_the_same_result(store, tmp_path):
    rows = turn_into(swiss_roll(6000)[0], 40)
    np.save(tmp_path / "X.npy", rows)
    expected = Isomap(neighbors_algorithm="partition").fit_transform(rows)
    code = (
        "import sys; from scalable_isomap.runtime import blocks; blocks.BLOCK_BYTES = 2**17;"
        "from scalable_isomap.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", code, "embed", tmp_path / "X.npy", "-o", store]
    command += ["--neighbors-algorithm", "partition"]
    rng = np.random.default_rng(0)
    unfinished_count = 0
    for _ in range(5):
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
        ) as process:
            process.stderr.readline()  # the first stage has ended
            time.sleep(rng.uniform(0, 0.8))
            process.kill()
        if "embedding" in zarr.open_group(store, mode="r"):
            assert_close(zarr.open_group(store, mode="r")["embedding"][:], expected)
        else:
            unfinished_count += 1
            with pytest.raises(StoreError, match="not finished"):
                load(store)
    subprocess.run(command, check=True, capture_output=True)
    assert unfinished_count
    assert_close(load(store).embedding_, expected)


@pytest.mark.parametrize(
    "corrupt_chunk", [Path.unlink, lambda chunk: chunk.write_bytes(bytes(chunk.stat().st_size))]
)
def test_a_corrupt_chunk_is_reported_by_a_model_and_recomputed_by_a_fit(corrupt_chunk, store):
    expected = Isomap(store=store).fit(X).transform(NEW_ROWS)
    corrupt_chunk(find_chunk(store, "compute_shortest_paths", "distances"))
    with pytest.raises(StoreError, match="damaged"):
        load(store).transform(NEW_ROWS)
    Isomap(store=store).fit(X)
    np.testing.assert_array_equal(load(store).transform(NEW_ROWS), expected)


def test_a_second_run_on_one_store_is_refused(store):
    with Run(store).open_for_writing(), pytest.raises(StoreError, match="another run"):
        Isomap(store=store).fit(X)
    assert Isomap(store=store).fit_transform(X).shape == (2500, 2)


@pytest.mark.parametrize("kind", ["file", "directory", "zarr array", "zarr group"])
def test_a_path_that_is_not_a_run_is_not_modified(kind, store):
    if kind == "file":
        store.write_text("thesis")
    elif kind == "directory":
        (store / "work").mkdir(parents=True)
    else:
        zarr.create_array(store, data=X) if kind == "zarr array" else zarr.open_group(store)
    before = sorted(store.parent.rglob("*"))
    with pytest.raises(StoreError, match="not a scalable-isomap run"):
        Isomap(store=store, overwrite=True).fit(X)
    assert sorted(store.parent.rglob("*")) == before


def test_bad_input_and_a_mistyped_path_leave_no_store(store):
    with pytest.raises(InputError):
        Isomap(store=store).fit(X * np.nan)
    with pytest.raises(StoreError, match="no stored run"):
        load(store)
    assert not store.exists()


def test_a_newer_format_is_refused_with_its_number(store):
    zarr.open_group(store, attributes={"scalable_isomap_format": 99})
    for open_store in (lambda: load(store), lambda: Isomap(store=store).fit(X)):
        with pytest.raises(StoreError, match="format 99"):
            open_store()
