"""Neighbors by SciPy's `cdist`, with which the indexes are compared."""

import numpy as np
from scipy.spatial.distance import cdist


def compute_node_distances(X, graph, metric="euclidean", **params):
    """Return the distances between all nodes of `graph`, with infinity on the diagonal."""
    points = X[graph.index.node_mapping.node_to_row[:]].astype(float)
    distances = cdist(points, points, metric, **params)
    np.fill_diagonal(distances, np.inf)
    return distances


def compute_recall(X, graph):
    """Return the fraction of listed neighbors that are no farther than the true k-th."""
    distances = compute_node_distances(X, graph)
    listed = np.take_along_axis(distances, graph.neighbors.indices[:], axis=1)
    return np.mean(listed <= np.sort(distances, axis=1)[:, graph.neighbor_count - 1, None])


def assert_exact_neighbors(X, graph, metric="euclidean", **params):
    """Assert that the lists hold the true k smallest distances."""
    expected = np.sort(compute_node_distances(X, graph, metric, **params), axis=1)[
        :, : graph.neighbor_count
    ]
    np.testing.assert_allclose(graph.neighbors.distances[:], expected, rtol=1e-6)


def get_neighbor_rows(graph):
    """Return each input row's neighbors as row indices."""
    mapping = graph.index.node_mapping
    return mapping.node_to_row[:][graph.neighbors.indices[:]][mapping.row_to_node[:]]
