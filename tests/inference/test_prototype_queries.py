"""Queries on a model of prototypes take and return input rows."""

import pickle

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from scalable_isomap import Isomap, LocallyLinearEmbedding, load
from scalable_isomap.cli import main
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import EmbeddingWarning, InputError
from tests.helpers import limit_sample_size

pytestmark = pytest.mark.filterwarnings("ignore:.*removed as short circuits")
X, TRUTH = swiss_roll(4000)
NEW_X = swiss_roll(4000, seed=1)[0]
GRAPH_SIZE = 600
SAMPLE_SIZE = 3000


@pytest.fixture(scope="module", params=["complete", "sampled"])
def isomap(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        if request.param == "sampled":
            limit_sample_size(monkeypatch, SAMPLE_SIZE)
        estimator = Isomap(graph_size=GRAPH_SIZE).fit(X)
    assert (estimator.model_.sample_rows is None) == (request.param == "complete")
    return estimator


def test_geodesic_distances_are_symmetric_with_zero_diagonal(isomap):
    rows = np.arange(0, len(X), 40)
    distances = isomap.geodesic_distances(rows)[:, rows]
    np.testing.assert_allclose(distances, distances.T, atol=1e-4)
    np.testing.assert_array_equal(distances.diagonal(), 0)


def test_geodesic_distances_match_true_distances_of_near_and_far_rows(isomap):
    expected = cdist(TRUTH[:100], TRUTH)
    distances = isomap.geodesic_distances(np.arange(100))
    is_near = (expected > 0) & (expected < 0.5)  # prototypes are about 1.8 apart
    is_far = expected > 20
    assert np.median(np.abs(distances[is_near] / expected[is_near] - 1)) < 0.1
    assert np.median(np.abs(distances[is_far] / expected[is_far] - 1)) < 0.04


def test_geodesic_distances_accept_numpy_indices(isomap):
    expected = isomap.geodesic_distances([len(X) - 1])
    np.testing.assert_array_equal(isomap.geodesic_distances(-1), expected[0])
    mask = np.arange(len(X)) == len(X) - 1
    np.testing.assert_array_equal(isomap.geodesic_distances(mask), expected)
    with pytest.raises(InputError, match="from 0 to 3,999"):
        isomap.geodesic_distances([len(X)])


def test_geodesic_path_joins_the_requested_rows_along_the_roll(isomap):
    first, last = TRUTH[:, 0].argmin(), TRUTH[:, 0].argmax()
    path = isomap.geodesic_path(first, last)
    assert (path[0], path[-1]) == (first, last)
    assert len(set(path)) == len(path)
    length = np.linalg.norm(np.diff(TRUTH[path], axis=0), axis=1).sum()
    assert length < 1.15 * np.linalg.norm(TRUTH[first] - TRUTH[last])


def test_neighbor_graph_has_the_nearest_rows_of_every_row(isomap):
    graph = isomap.neighbor_graph()
    expected_distances, expected_rows = KDTree(X).query(X, 13)
    np.testing.assert_array_equal(
        np.sort(graph.indices.reshape(-1, 12)), np.sort(expected_rows[:, 1:])
    )
    np.testing.assert_allclose(np.sort(graph.data.reshape(-1, 12)), expected_distances[:, 1:], 1e-5)


def test_landmarks_are_distinct_rows_and_every_row_has_a_component(isomap):
    assert len(set(isomap.landmarks_)) == len(isomap.landmarks_)
    assert np.ptp(TRUTH[isomap.landmarks_, 0]) > 0.8 * np.ptp(TRUTH[:, 0])
    np.testing.assert_array_equal(isomap.component_labels_, np.zeros(len(X)))


def test_novelty_has_the_requested_false_alarm_rate(isomap):
    assert 0.03 < np.mean(isomap.novelty(NEW_X, false_alarm_rate=0.05) > 1) < 0.07
    assert (isomap.novelty(NEW_X[:100] + np.array([0, 30, 0])) > 1).all()


def test_inverse_transform_is_as_accurate_as_on_the_graph_of_all_rows(isomap):
    def measure_error(estimator):
        rows = estimator.inverse_transform(estimator.transform(NEW_X))
        return np.median(np.linalg.norm(rows - NEW_X, axis=1))

    assert measure_error(isomap) <= measure_error(Isomap(graph_size="all").fit(X))
    with pytest.warns(EmbeddingWarning, match="1 point"):
        isomap.inverse_transform([[0, 0], [500, 500]])


@pytest.mark.filterwarnings("error")
def test_inverse_transform_interpolates_between_scan_lines():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.random(4000), np.arange(4000) % 10 / 10, np.zeros(4000)])
    isomap = Isomap(graph_size=200).fit(rows)
    expected = np.array([[0.5, 0.45, 0], [0.3, 0.25, 0]])
    reconstructed = isomap.inverse_transform(isomap.transform(expected))
    np.testing.assert_allclose(reconstructed, expected, atol=0.02)


@pytest.mark.parametrize("column_count", [3, 40])
def test_weights_of_sampled_model_reconstruct_every_row(monkeypatch, column_count):
    limit_sample_size(monkeypatch, SAMPLE_SIZE)
    rows = turn_into(X, column_count)
    weights = LocallyLinearEmbedding(graph_size=GRAPH_SIZE).fit(rows).weights_
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    assert np.median(np.linalg.norm(weights @ rows - rows, axis=1)) < 0.02


def test_query_on_all_rows_without_the_input_names_graph_size(monkeypatch, tmp_path):
    limit_sample_size(monkeypatch, SAMPLE_SIZE)
    rows = X.copy()
    isomap = Isomap(graph_size=GRAPH_SIZE, store=tmp_path / "run.zarr").fit(rows)
    rows += 1
    for estimator in (isomap, load(tmp_path / "run.zarr"), pickle.loads(pickle.dumps(isomap))):
        with pytest.raises(InputError, match=r"graph_size=.all."):
            estimator.neighbor_graph()
        assert estimator.geodesic_distances(0)[0] == 0


def test_query_on_all_rows_of_a_loaded_run_reads_its_files_again(monkeypatch, tmp_path):
    limit_sample_size(monkeypatch, SAMPLE_SIZE)
    path = tmp_path / "roll.npy"
    np.save(path, X)
    run = tmp_path / "run.zarr"
    assert main(["embed", str(path), "-o", str(run), "-q", "--graph-size", "600"]) == 0
    expected = KDTree(X).query(X, 13)[0][:, 1:]
    distances = load(run).neighbor_graph().data.reshape(expected.shape)
    np.testing.assert_allclose(np.sort(distances), expected, rtol=1e-6)
    for change_input in (lambda: np.save(path, NEW_X), path.unlink):
        change_input()
        with pytest.raises(InputError, match=r"graph_size=.all."):
            load(run).neighbor_graph()
