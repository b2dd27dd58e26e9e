"""Fits on a Dask cluster of real worker processes on the loopback interface."""

import itertools
import os
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone

from scalable_isomap import TSNE, EnsembleIsomap, Isomap, KManifolds, ParallelFieldEmbedding, load
from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.config.interface import Interface, use_interface
from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import BudgetError, ClusterError, StoreError
from scalable_isomap.features.pipeline import fit_features
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.cluster import Cluster
from scalable_isomap.runtime.context import open_context
from scalable_isomap.runtime.storage.run import Run
from tests.helpers import ESTIMATORS, assert_close

pytestmark = pytest.mark.xdist_group("cluster")
X = swiss_roll(5000)[0]


@pytest.fixture(scope="module")
def shared_client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "2GB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client):
    restore_workers(shared_client)  # an earlier test may have killed one
    return shared_client


@pytest.mark.parametrize(
    ("method", "column_count"), [("isomap", 3), ("isomap", 40), ("ltsa", 3), ("spectral", 3)]
)
@pytest.mark.slow
def test_a_cluster_gives_the_single_process_result(method, column_count, client, tmp_path):
    rows = turn_into(X, column_count)
    options = {"neighbors_algorithm": "partition" if column_count > 3 else "auto"}
    model = clone(ESTIMATORS[method](client=client, store=tmp_path / "run", **options))
    assert_close(model.fit_transform(rows), ESTIMATORS[method](**options).fit_transform(rows))


@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.parametrize(
    ("method", "location"),
    [("isomap", "store"), pytest.param("ltsa", "tmp_dir", marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_a_cluster_interpolates_rows_as_a_single_process_does(method, location, client, tmp_path):
    expected = ESTIMATORS[method](graph_size=400).fit_transform(X)
    model = ESTIMATORS[method](graph_size=400, client=client, **{location: tmp_path}).fit(X)
    assert_close(model.embedding_, expected)
    assert_close(model.transform(X), expected)


def restore_workers(client):
    """Wait until a nanny has replaced a killed worker, or add one, since a nanny may fail to."""
    try:
        client.wait_for_workers(2, timeout=45)
    except TimeoutError:
        client.cluster.scale(len(client.cluster.worker_spec) + 1)
        client.wait_for_workers(2, timeout=120)


def install_fatal_task(client, marker_path):
    """Make one worker exit in its second task, and create `marker_path` when it does."""

    def patch_worker():
        from scalable_isomap.runtime import cluster

        deserialize_task = cluster._deserialize_task
        task_counter = itertools.count(1)

        def exit_once_or_deserialize(payload):
            is_task = threading.current_thread() is not threading.main_thread()
            if is_task and next(task_counter) == 2:
                with suppress(FileExistsError):
                    marker_path.touch(exist_ok=False)
                    os._exit(1)
            return deserialize_task(payload)

        exit_once_or_deserialize.cache_clear = deserialize_task.cache_clear
        cluster._deserialize_task = exit_once_or_deserialize

    client.run(patch_worker)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("estimator", "convert"),
    [
        (TSNE(max_iter=250), np.asarray),
        (ESTIMATORS["spectral"](), np.asarray),
        (ParallelFieldEmbedding(), np.asarray),
        (EnsembleIsomap(n_landmarks=16), np.asarray),
        (KManifolds(n_landmarks=16), np.asarray),
        (ESTIMATORS["lle"](), np.asarray),
        (Isomap(radius=3.5, n_landmarks=16), np.asarray),
        (Isomap(metric="manhattan", n_landmarks=16), np.asarray),
        (
            Isomap(metric="cosine", n_landmarks=16),
            lambda rows: csr_array(np.pad(rows + 9, ((0, 0), (0, 200)))),
        ),
        (Isomap(metric="precomputed", n_landmarks=16), lambda rows: cdist(rows, rows)),
    ],
    ids=[
        "tsne",
        "spectral",
        "field",
        "ensemble",
        "kmanifolds",
        "lle",
        "radius",
        "manhattan",
        "sparse",
        "precomputed",
    ],
)
def test_every_estimator_and_metric_gives_the_same_on_a_cluster_that_loses_a_worker(
    estimator, convert, client, tmp_path
):
    rows = convert(X[:1100])
    expected = clone(estimator).fit(rows)
    install_fatal_task(client, tmp_path / "died")
    model = clone(estimator).set_params(client=client, tmp_dir=tmp_path).fit(rows)
    assert (tmp_path / "died").exists()
    assert_close(model.embedding_, expected.embedding_)
    assert_close(model.transform(rows), expected.transform(rows))


@pytest.mark.slow
@pytest.mark.parametrize("graph_size", ["all", 400])
def test_workers_transform_and_score_rows_and_survive_a_death(graph_size, client, tmp_path):
    def install_failing_reader(directory=tmp_path):
        from scalable_isomap.data.passes import LoadedBlock

        original = LoadedBlock.read

        def exit_once(rows, block):
            if graph_size == 400 and block.start == 0 and not (directory / "died").exists():
                (directory / "died").touch()
                os._exit(1)
            (directory / "read").touch()
            return original(rows, block)

        LoadedBlock.read = exit_once

    model = Isomap(graph_size=graph_size, prune_shortcuts=False).fit(X)
    rows = swiss_roll(3000, seed=1)[0]
    expected = model.transform(rows), model.novelty(rows)
    client.run(install_failing_reader)
    model.set_params(client=client)
    np.testing.assert_array_equal(model.transform(rows), expected[0])
    np.testing.assert_array_equal(model.novelty(rows), expected[1])
    assert (tmp_path / "read").exists()
    assert (tmp_path / "died").exists() == (graph_size == 400)


def test_a_lazy_transform_sends_the_model_to_each_worker_once(client, tmp_path):
    def count_models(directory=tmp_path):
        from scalable_isomap.inference.transform import RowMap

        def record_model(row_map, state):
            (directory / f"model-{os.getpid()}-{uuid.uuid4()}").touch()
            vars(row_map).update(state)

        RowMap.__setstate__ = record_model

    model = Isomap(n_landmarks=16).fit(X)
    client.run(count_models)
    embedding = model.transform(da.from_array(X + 0.01, chunks=(200, 3)))
    assert_close(embedding.compute(scheduler=client), model.transform(X + 0.01))
    process_ids = [path.name.split("-")[1] for path in tmp_path.glob("model-*")]
    assert 0 < len(process_ids) == len(set(process_ids))


@pytest.mark.usefixtures("small_blocks")
def test_workers_fit_the_same_features(client, tmp_path):
    rows = turn_into(X[:2000], 20)
    rows[700, 3] = 1e9
    np.save(tmp_path / "X.npy", rows)
    options = FeatureOptions(standardize=True, pca=3)
    pipelines = []
    for settings in (Settings(), Settings(client=client, tmp_dir=tmp_path)):
        task_count = client.cluster.scheduler.n_tasks
        with open_context(settings) as context, pytest.warns(UserWarning, match="row 700"):
            mapped_rows = as_rows(np.load(tmp_path / "X.npy", mmap_mode="r"))
            pipelines.append(fit_features(context, mapped_rows, options)[0])
    assert client.cluster.scheduler.n_tasks > task_count + 10
    assert pipelines[1].outlier_rows == (700,)
    assert_close(pipelines[1].steps[1].axes, pipelines[0].steps[1].axes)


def test_workers_compute_a_dask_input_once_and_need_no_store(client, tmp_path):
    def record_block(block, block_id=None):
        (tmp_path / f"computed-{block_id[0]}-by-{os.getpid()}-{uuid.uuid4()}").touch()
        return block

    rows = da.from_array(X, chunks=(1000, 3)).map_blocks(record_block, meta=X[:0])
    assert_close(
        Isomap(client=client, tmp_dir=tmp_path).fit_transform(rows), Isomap().fit_transform(X)
    )
    computed = [path.name for path in tmp_path.glob("computed-*")]
    assert len(computed) == 5
    assert not any(f"by-{os.getpid()}-" in name for name in computed)


def test_no_bulk_data_passes_through_the_scheduler(client, tmp_path, monkeypatch):
    from scalable_isomap.runtime import cluster

    np.save(tmp_path / "X.npy", swiss_roll(100_000)[0])
    serialize_task = cluster._serialize_task
    sizes = []

    def record_size(*arguments):
        payload = serialize_task(*arguments)
        sizes.append(len(payload))
        return payload

    monkeypatch.setattr(cluster, "_serialize_task", record_size)
    Isomap(client=client, store=tmp_path / "run").fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert 0 < max(sizes) < 50_000


def test_the_client_does_not_read_the_geodesics(client, tmp_path, monkeypatch):
    read_region = BlockArray._read
    paths = []

    def record_path(array, region):
        paths.append(array.path)
        return read_region(array, region)

    monkeypatch.setattr(BlockArray, "_read", record_path)
    Isomap(client=client, store=tmp_path / "run").fit(X)
    assert paths
    assert not [path for path in paths if "shortest_paths" in path]


@pytest.mark.slow
def test_only_the_running_block_is_recomputed_after_a_worker_dies(client, tmp_path):
    def install_failing_search(directory=tmp_path):
        from scalable_isomap.graph import shortest_paths as paths

        original = paths.compute_distances

        def exit_once_or_record_search(graph, sources, unreached):
            if sources[0][0] % 2 and not (directory / "died").exists():
                (directory / "died").touch()
                os._exit(1)
            (directory / f"landmark-{sources[0][0]}-{uuid.uuid4()}").touch()
            return original(graph, sources, unreached)

        exit_once_or_record_search.__wrapped__ = original
        paths.compute_distances = exit_once_or_record_search

    def restore_search():
        from scalable_isomap.graph import shortest_paths as paths

        if paths.compute_distances.__name__ == "exit_once_or_record_search":
            paths.compute_distances = paths.compute_distances.__wrapped__

    rows = swiss_roll(40_000)[0]
    client.run(install_failing_search)
    try:
        embedding = Isomap(client=client, store=tmp_path / "run", n_landmarks=64).fit_transform(
            rows
        )
    finally:
        restore_workers(client)
        client.run(restore_search)
    assert (tmp_path / "died").exists()
    landmarks = [path.name.split("-")[1] for path in tmp_path.glob("landmark-*")]
    assert len(landmarks) <= len(set(landmarks)) + 1
    assert_close(embedding, Isomap(n_landmarks=64).fit_transform(rows))


def test_a_workers_error_spells_options_in_the_clients_interface(client):
    with use_interface(Interface.COMMAND_LINE):
        assert Cluster(client).map(format_option, ["n_jobs"]) == ["--n-jobs"]
    assert Cluster(client).map(format_option, ["n_jobs"]) == ["n_jobs"]


def test_workers_that_cannot_see_the_store_are_reported(client):
    with pytest.raises(ClusterError, match="cannot see the store"):
        Isomap(client=client, store="memory://run").fit(X)


def test_workers_that_read_other_input_are_reported(client, tmp_path):
    import zarr
    from zarr.storage import FsspecStore

    rows = zarr.create_array(FsspecStore.from_url("memory://rows"), data=X, overwrite=True)
    with pytest.raises(ClusterError, match="cannot see the input"):
        Isomap(client=client, store=tmp_path / "run").fit(rows)


def test_workers_without_this_version_are_reported(client, monkeypatch):
    monkeypatch.setattr("scalable_isomap.runtime.cluster.__version__", "99")
    with pytest.raises(ClusterError, match="does not have scalable-isomap 99"):
        Isomap(client=client).fit(X)


def test_worker_memory_limits_bound_the_job(client):
    with pytest.raises(BudgetError, match="memory of a worker"):
        Isomap(client=client, memory_limit="100GB", graph_size="all").fit(da.zeros((50_000_000, 3)))


@pytest.mark.slow
def test_the_store_can_be_on_s3(client, monkeypatch):
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "test",
        "secret": "test",
    }

    def configure_s3():
        import fsspec.config

        fsspec.config.conf["s3"] = options

    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    try:
        client.run(configure_s3)
        fsspec.filesystem("s3").mkdir("bucket")
        expected = Isomap().fit(X[:2500])
        url = "s3://bucket/run.zarr"
        with Run(url).open_for_writing(), pytest.raises(StoreError, match="another run"):
            Isomap(store=url).fit(X[:2500])
        Isomap(client=client, store=url).fit(X[:2500])
        assert_close(load(url).transform(X[2490:2510]), expected.transform(X[2490:2510]))
    finally:
        server.stop()


@pytest.mark.slow
def test_the_recipe_for_a_local_cluster_runs(tmp_path):
    np.save(tmp_path / "X.npy", X)
    recipe = Path(__file__).parents[2] / "pipelines" / "clusters" / "local.py"
    subprocess.run([sys.executable, recipe, tmp_path / "X.npy", tmp_path / "run", "1"], check=True)
    assert_close(load(tmp_path / "run").embedding_, Isomap().fit_transform(X))
