"""Spectral clustering of a graph with a few thousand nodes and many edges for each."""

from functools import partial

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, polar, qr
from scipy.sparse import csr_array, tril

from scalable_isomap.linalg.arpack import SHIFT_INVERT_OPTIONS, compute_largest_eigenvectors
from scalable_isomap.linalg.banded import find_band_ordering
from scalable_isomap.runtime.arrays import Array

#: Makes the Laplacian definite, and is below the eigenvalue of any cut between manifolds.
SHIFT = 1e-10
#: Only the largest coordinate of each node matters.
TOLERANCE = 1e-6


def cluster_graph(affinity: csr_array, cluster_count: int) -> Array:
    """Return each node's cluster in the symmetric `affinity` matrix.

    A pivoted QR factorization of the eigenvectors picks one node for each cluster, and the others
    join the one that they align with best (Damle, Minden and Ying, 2019).
    """
    ordering = find_band_ordering(affinity)
    affinity = affinity[ordering.permutation][:, ordering.permutation]
    scales = affinity.sum(axis=1) ** -0.5
    # LAPACK's layout of the normalized Laplacian has the diagonals as rows.
    band = np.zeros((ordering.bandwidth + 1, len(scales)), order="F")
    lower = tril(affinity, format="coo")
    band[lower.row - lower.col, lower.col] = -lower.data * scales[lower.row] * scales[lower.col]
    band[0] += 1 + SHIFT
    factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    solve = partial(cho_solve_banded, (factor, True), check_finite=False)
    vectors = scales[:, None] * compute_largest_eigenvectors(
        solve, len(scales), cluster_count, SHIFT_INVERT_OPTIONS, TOLERANCE
    )
    representatives = qr(vectors.T, mode="r", pivoting=True)[1][:cluster_count]
    rotation = polar(vectors[representatives].T)[0]
    return np.asarray(np.abs(vectors @ rotation).argmax(axis=1)[ordering.positions])
