import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from scalable_isomap.datasets import turn_into
from scalable_isomap.errors import InputError
from tests.cases import make_two_sheets
from tests.helpers import build_test_graph


def make_clusters(count, size=6, seed=0):
    rng = np.random.default_rng(seed)
    return np.repeat(rng.random((count, 3)), size, axis=0) + 1e-4 * rng.random((count * size, 3))


@given(st.integers(10, 200), st.integers(1, 8))
def test_graph_and_components_equal_scipy_reference(row_count, k):
    X = np.random.default_rng(row_count).random((row_count, 2))
    neighbor_graph = build_test_graph(X, n_neighbors=k, disconnected="separate")
    directed = kneighbors_graph(
        X[neighbor_graph.index.node_mapping.node_to_row[:]], k, mode="distance"
    )
    expected = directed.maximum(directed.T)
    np.testing.assert_allclose(
        neighbor_graph.adjacency.to_csr().toarray(), expected.toarray(), rtol=1e-6
    )
    count, labels = connected_components(expected)
    assert len(set(zip(labels, neighbor_graph.components.labels[:], strict=True))) == count
    assert neighbor_graph.components.count == count


@pytest.mark.parametrize(
    ("column_count", "metric"), [(3, "euclidean"), (40, "euclidean"), (3, "cityblock")]
)
def test_bridges_form_minimum_spanning_tree_of_small_components(column_count, metric):
    X = turn_into(make_clusters(40), column_count)
    components = build_test_graph(X, n_neighbors=3, metric=metric).components
    cluster_distances = cdist(X, X, metric).reshape(40, 6, 40, 6).min(axis=(1, 3))
    assert (components.count, components.merged_component_count) == (40, 1)
    assert components.bridges.distances.sum() == pytest.approx(
        minimum_spanning_tree(cluster_distances).sum()
    )


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_bridges_from_a_sample_are_nearly_the_shortest(metric, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.random((12, 30)), 100, axis=0) + 0.05 * rng.standard_normal((1200, 30))
    monkeypatch.setattr("scalable_isomap.graph.components.MAX_BRIDGING_PAIR_COUNT", 1e5)
    components = build_test_graph(X, metric=metric).components
    cluster_distances = cdist(X, X, metric).reshape(12, 100, 12, 100).min(axis=(1, 3))
    assert (components.count, components.merged_component_count) == (12, 1)
    assert (
        components.bridges.distances.sum() <= 1.02 * minimum_spanning_tree(cluster_distances).sum()
    )


def test_ten_thousand_components_are_bridged_into_connected_graph():
    neighbor_graph = build_test_graph(make_clusters(10_000, size=4), n_neighbors=3)
    assert neighbor_graph.components.count > 9990
    assert connected_components(neighbor_graph.adjacency.to_csr())[0] == 1


def test_major_components_are_bridged_only_on_request():
    X = make_two_sheets()[0]
    assert build_test_graph(X).components.merged_component_count == 2
    assert build_test_graph(X, disconnected="bridge").components.merged_component_count == 1
    with pytest.raises(InputError, match="2 components"):
        build_test_graph(X, disconnected="raise")
