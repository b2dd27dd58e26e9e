"""A finished run survives failed writes, other stores, lost leases and corrupt metadata."""

import itertools
import json
import time
import uuid

import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import FsspecStore, LocalStore

from scalable_isomap import Isomap, load
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import InputError, StoreError
from scalable_isomap.runtime import arrays
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.storage import lock
from scalable_isomap.runtime.storage.backends import LocalBackend, UrlBackend
from scalable_isomap.runtime.storage.run import Run

X = bent_sheet(600)[0]


@pytest.fixture(autouse=True)
def no_settling_delay(monkeypatch):
    monkeypatch.setattr(lock, "SETTLE_SECONDS", 0)


@pytest.fixture
def bucket():
    url = f"memory://{uuid.uuid4().hex}"
    yield url
    file_system, root = fsspec.url_to_fs(url)
    for file in file_system.find(root):
        file_system.rm_file(file)


@pytest.fixture(params=["disk", "url"])
def location(request, tmp_path, bucket):
    return str(tmp_path / "run.zarr") if request.param == "disk" else f"{bucket}/run.zarr"


def read_with_zarr(location):
    return zarr.open_group(location, mode="r")["embedding"]


def inject_outage(patch, first_failing_step):
    """Make every write and deletion fail from this step on. Returns the list of failed calls."""
    steps = itertools.count()
    failures = []

    def patch_method(owner, name):
        original = getattr(owner, name)

        def call_or_raise(*args, **kwargs):
            if next(steps) >= first_failing_step:
                failures.append(name)
                raise StoreError("simulated outage")
            return original(*args, **kwargs)

        patch.setattr(owner, name, call_or_raise)

    for backend in (LocalBackend, UrlBackend):
        for name in ("write", "delete_key", "delete_tree"):
            patch_method(backend, name)
    for zarr_store in (LocalStore, FsspecStore):
        patch_method(zarr_store, "set")
    return failures


def publish_values(location, digest, values):
    """Publish `values` as the embedding of a model that consists of one stage array."""
    run = Run(location)
    with run.open_for_writing():
        run.start_input(digest, overwrite=True)
        model_path = run.open_stage(f"model-{uuid.uuid4().hex}")
        array = arrays.write_array(values, run.store, f"{model_path}/values")
        run.publish_embedding(model_path, BlockArray.from_array(values), {"model": array.path})


@pytest.mark.parametrize("earlier_count", [1, 2])
@pytest.mark.slow
def test_outage_at_any_step_leaves_the_old_run_on_error_and_the_new_one_on_success(
    earlier_count, location, monkeypatch
):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 64)
    old = X[:7, :2]
    new = X[7:12]
    outcomes = set()
    for step in itertools.count():
        step_location = f"{location}-{step}"
        for _ in range(earlier_count):  # successive embeddings use different chunk keys
            publish_values(step_location, "old", old)
        with monkeypatch.context() as patch:
            failures = inject_outage(patch, step)
            try:
                publish_values(step_location, "new", new)
                expected = new
            except StoreError:
                expected = old
        outcomes.add(len(expected))
        run = Run(step_location)
        assert_array_equal(read_with_zarr(step_location)[:], expected)
        assert_array_equal(run.store.open_array(run.read_result()["model"])[:], expected)
        publish_values(step_location, "last", X[:3])
        assert_array_equal(read_with_zarr(step_location)[:], X[:3])
        assert len(run.store.list_children("embedding")) <= 3  # the metadata and two chunks
        if not failures:
            break
    assert outcomes == {len(old), len(new)}


@pytest.mark.slow
def test_outage_while_a_fit_publishes_leaves_a_model_that_loads(location, monkeypatch):
    old = Isomap(store=location).fit(X)
    original = Run.publish_embedding
    for step in itertools.count():
        with monkeypatch.context() as patch:

            def publish_with_outage(*args, step=step, patch=patch):
                inject_outage(patch, step)
                original(*args)

            patch.setattr(Run, "publish_embedding", publish_with_outage)
            try:
                new = Isomap(store=location, n_components=3).fit(X)
                break
            except StoreError:
                assert_array_equal(
                    load(location).transform(X[:5] + 0.1), old.transform(X[:5] + 0.1)
                )
    assert step >= 3
    assert_array_equal(load(location).embedding_, new.embedding_)
    assert_array_equal(read_with_zarr(location)[:], new.embedding_)
    assert read_with_zarr(location).attrs["parameters"]["n_components"] == 3


@pytest.mark.parametrize("name", ["run[1].zarr", "run*.zarr", "run?.zarr"])
def test_wildcards_in_a_url_never_match_another_store(name, bucket):
    file_system, root = fsspec.url_to_fs(f"{bucket}/run1.zarr")
    publish_values(f"{bucket}/run1.zarr", "first", X[:5])
    before = file_system.cat(file_system.find(root))
    publish_values(f"{bucket}/{name}", "first", X[:6])
    publish_values(f"{bucket}/{name}", "second", X[:7])
    assert file_system.cat(file_system.find(root)) == before
    store = Run(f"{bucket}/{name}").store
    assert_array_equal(store.open_array("embedding")[:], X[:7])
    assert "first" not in store.list_children("work")


class ClientLibraryError(Exception):
    """Like botocore's connection errors, it is not an OSError."""


def disconnect_file_system(patch, url):
    def raise_connection_error(*args, **kwargs):
        raise ClientLibraryError("could not connect")

    file_system, _ = fsspec.url_to_fs(url)
    patch.setattr(type(file_system), "store", property(raise_connection_error))


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_connection_errors_become_store_errors_and_are_not_taken_for_corruption(
    bucket, monkeypatch
):
    publish_values(bucket, "first", X[:5])
    store = Run(bucket).store
    array = BlockArray((5, 3), float, (5, 3), store=store, path="embedding")
    assert_array_equal(array[:], X[:5])
    with monkeypatch.context() as patch:
        disconnect_file_system(patch, bucket)
        for request in (lambda: load(bucket), lambda: array[:], store.list_children):
            with pytest.raises(StoreError, match="could not connect") as caught:
                request()
            assert caught.type is StoreError


def test_lease_is_renewed_after_an_outage(bucket, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.01)
    run = Run(bucket)
    with run.open_for_writing():
        with monkeypatch.context() as patch:
            disconnect_file_system(patch, bucket)
            time.sleep(0.1)
        outage_end = time.time()
        wait_until(lambda: json.loads(run.store.read(lock.OWNER_KEY))["renewed"] > outage_end)
        with pytest.raises(StoreError, match="another run"), Run(bucket).open_for_writing():
            pass


def test_run_that_lost_its_lease_neither_publishes_nor_disturbs_the_new_owner(bucket, monkeypatch):
    publish_values(bucket, "first", X[:5])
    first = Run(bucket)
    second = Run(bucket)
    first_writing = first.open_for_writing()
    first_writing.__enter__()
    first.start_input("second", overwrite=True)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0)
    with second.open_for_writing():
        second.store.write_group("work/scratch/array", {})
        lease = second.store.read(lock.OWNER_KEY)
        with pytest.raises(StoreError, match="lost its lease"):
            first.publish_embedding("work/second/model-0", BlockArray.from_array(X[:9]), {})
        first_writing.__exit__(None, None, None)
        assert second.store.read(lock.OWNER_KEY) == lease
        assert second.store.read_attributes("work/scratch/array") == {}
    assert_array_equal(read_with_zarr(bucket)[:], X[:5])


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
def test_missing_chunk_is_an_error_under_every_codec_pipeline(pipeline, tmp_path):
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        publish_values(tmp_path, "first", X[:5])
        (tmp_path / "embedding/c/0/0").unlink()
        array = BlockArray((5, 3), float, (5, 3), store=Run(tmp_path).store, path="embedding")
        with pytest.raises(StoreError, match="a chunk is missing"):
            array[:]


@pytest.mark.filterwarnings("error::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("content", [b"", b"[]", b"{}", None])
@pytest.mark.slow
def test_refitting_repairs_every_metadata_document(content, tmp_path):
    expected = Isomap(store=tmp_path).fit(X).embedding_
    # One document at each depth, from the root group's to a stage array's.
    for pattern in ("", "embedding/", "work/", "work/claim/", "work/?????*?/*/", "work/*/*/*/"):
        document = min(tmp_path.glob(f"{pattern}zarr.json"))
        if content is None:
            document.unlink()
        else:
            document.write_bytes(content)
        Isomap(store=tmp_path).fit(X)
        assert_array_equal(load(tmp_path).embedding_, expected)
        group = zarr.open_group(tmp_path, mode="r")
        assert_array_equal(dict(group.members(max_depth=None))["embedding"][:], expected)


def test_corrupt_metadata_of_another_program_is_not_replaced(tmp_path):
    (tmp_path / "zarr.json").touch()
    with pytest.raises(StoreError, match="not a scalable-isomap run"):
        Isomap(store=tmp_path, overwrite=True).fit(X)
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [0]


def test_input_error_keeps_the_finished_stages_of_a_new_store(tmp_path, capsys):
    two_rolls = np.vstack([X, X + 1000])
    with pytest.raises(InputError):
        Isomap(store=tmp_path / "run", disconnected="raise").fit(two_rolls)
    with pytest.warns(UserWarning):
        Isomap(store=tmp_path / "run", verbose=True).fit(two_rolls)
    assert "neighbors: reused" in capsys.readouterr().err
