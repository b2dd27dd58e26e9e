"""Sparse matrices for the solver tests."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from sklearn.neighbors import kneighbors_graph


def make_random_walk_laplacian(row_count, neighbor_count, column_count=2, seed=0):
    """Return random points, and I - P for a random transition matrix P on their k-NN graph."""
    rng = np.random.default_rng(seed)
    points = rng.random((row_count, column_count))
    weights = csr_array(kneighbors_graph(points, neighbor_count))
    weights.data = rng.uniform(0.5, 1.5, weights.nnz)
    transitions = diags_array(1 / weights.sum(axis=1)) @ weights
    return points, eye_array(row_count, format="csr") - transitions


def make_affinities(row_count, column_count, seed=0):
    """Return random points, and symmetric positive weights on their 10-NN graph."""
    points, laplacian = make_random_walk_laplacian(row_count, 10, column_count, seed)
    return points, abs(laplacian + laplacian.T) - 2 * eye_array(row_count)
