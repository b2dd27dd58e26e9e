"""The local models of a batch of neighborhoods: one function for each LLE variant.

Standard LLE's model is a vector of k weights. The other variants' model is a (k + 1) × (k + 1)
matrix over the center and then its k neighbors, and the alignment matrix is the sum of these.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.rows import Matrix
from scalable_isomap.neighbors.indexes.sparse import (
    CsrArrays,
    compute_sparse_squared_distance,
    to_csr_arrays,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import as_unsigned, kernel, vector_kernel

#: scikit-learn's default `reg`.
DEFAULT_REG = 1e-3
#: Relative rounding error: the minimum `reg`, and the fraction of the largest variance below which
#: a principal direction is ignored.
EPSILON = 1e-12
#: Hessian LLE adds this multiple of LTSA's matrix, which has the same null space on a flat
#: neighborhood. Its own few constraints leave spurious null vectors, above all on curves.
HESSIAN_LTSA_WEIGHT = 1e-2
#: Offsets are multiplied this many columns at a time, so that they stay in the L1 cache.
COLUMN_TILE_SIZE = 256
#: From this many neighbors, the covariance gives the weights faster than the Gram matrix does,
#: if there are fewer columns than neighbors.
MIN_WOODBURY_NEIGHBOR_COUNT = 16


class Neighborhoods:
    """Equal-sized neighborhoods, in which `centers[i]` has the neighbors `points[indices[i]]`."""

    def __init__(self, centers: Matrix, points: Matrix, indices: Array) -> None:
        self.centers = centers
        self.points = points
        self.indices = indices
        self.neighbor_count = indices.shape[1]

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def gram_matrices(self) -> Array:
        """Each neighborhood's k × k Gram matrix of the neighbors' offsets from the center."""
        # Writable, contiguous arguments keep each kernel to one compiled signature.
        indices = self.indices.copy()
        grams = np.empty((len(self), self.neighbor_count, self.neighbor_count))
        if issparse(self.points):
            _fill_sparse_grams(
                to_csr_arrays(self.centers), to_csr_arrays(self.points), indices, grams
            )
        else:
            centers = np.require(self.centers, requirements=["C", "W"])
            _fill_dense_grams(centers, self.points, indices, grams)
        return grams

    @cached_property
    def offsets(self) -> Array | None:
        """Each neighbor minus its center, or None if the Gram matrices should be used instead.

        The offsets serve dense rows with under k columns, whose covariance is the smaller matrix.
        """
        if issparse(self.points) or self.centers.shape[1] >= self.neighbor_count:
            return None
        return np.subtract(
            self.points.take(self.indices, axis=0), self.centers[:, None], dtype=float
        )

    def compute_principal_components(self, subtract_mean: bool) -> tuple[Array, Array]:
        """Return each neighborhood's variances in descending order, and its left singular vectors.

        The offsets are taken from the neighbors' mean if `subtract_mean`, and otherwise from the
        center. A direction without variance, as among collinear neighbors, has a zero vector.
        """
        if self.offsets is None:
            grams = self.gram_matrices
            if subtract_mean:
                grams = grams - grams.mean(axis=1, keepdims=True)
                grams -= grams.mean(axis=2, keepdims=True)
            variances, vectors = np.linalg.eigh(grams)
        else:
            offsets = self.offsets - subtract_mean * self.offsets.mean(axis=1, keepdims=True)
            variances, axes = np.linalg.eigh(offsets.mT @ offsets)
            vectors = offsets @ (axes / np.sqrt(np.maximum(variances, 1e-300))[:, None])
        is_nonzero = variances > EPSILON * variances[:, -1:]
        return (variances * is_nonzero)[:, ::-1], (vectors * is_nonzero[:, None])[..., ::-1]


def compute_barycentric_weights(
    neighborhoods: Neighborhoods, reg: float, is_used: Array | None = None
) -> Array:
    """Compute standard LLE's weights, which best reconstruct each center from its neighbors.

    With G the Gram matrix of the neighbors' offsets from the center::

        (G + reg · trace(G) · I) v = 1,    w = v / sum(v)

    The embedding minimizes ‖(I - W) Y‖², where each row of W holds one node's weights.

    Parameters
    ----------
    neighborhoods : Neighborhoods
        A batch of n neighborhoods with k neighbors each.
    reg : float
        The ridge, relative to the trace of G.
    is_used : ndarray of shape (n, k), optional
        A mask of the neighbors to use. The others get the weight 0.

    Returns
    -------
    ndarray of shape (n, k)

    References
    ----------
    Roweis and Saul, "Nonlinear dimensionality reduction by locally linear embedding",
    Science 290(5500), 2000.
    """
    k = neighborhoods.neighbor_count
    weights = np.ones((len(neighborhoods), k)) if is_used is None else is_used.astype(np.float64)
    reg = max(reg, EPSILON)
    if k < MIN_WOODBURY_NEIGHBOR_COUNT or neighborhoods.offsets is None:
        _solve_weights(neighborhoods.gram_matrices, reg, weights)
        return weights
    # The Woodbury identity replaces the k × k system by one with an unknown for each column.
    offsets = neighborhoods.offsets * weights[..., None]
    covariances = offsets.mT @ offsets
    ridges = reg * np.trace(covariances, axis1=1, axis2=2) + 1e-300
    covariances += ridges[:, None, None] * np.eye(offsets.shape[2])
    weights -= (offsets @ np.linalg.solve(covariances, offsets.mT @ weights[..., None]))[..., 0]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def compute_modified_matrices(
    neighborhoods: Neighborhoods, median_residual_ratio: float, reg: float
) -> Array:
    """Compute modified LLE's local matrices, from several nearly optimal weight vectors each.

    Let w be the barycentric weights, and V the eigenvectors of the s smallest eigenvalues of the
    Gram matrix. s is the largest number for which those eigenvalues' sum, over that of the others,
    is below `median_residual_ratio`, within 1 ≤ s < k as in scikit-learn. The local matrix is ŴŴᵀ,
    where::

        α = ‖Vᵀ1‖ / √s,    W = VH + (1 - α) w 1ᵀ,    Ŵ = [-1ᵀ; W]

    The Householder reflection H makes each column of W sum to 1. ŴŴᵀ needs only W1 and WWᵀ, which
    depend on V and H only through the projector VVᵀ.

    Returns
    -------
    ndarray of shape (n, k + 1, k + 1)

    References
    ----------
    Zhang and Wang, "MLLE: Modified locally linear embedding using multiple weights", NIPS, 2006.
    """
    k = neighborhoods.neighbor_count
    variances, vectors = neighborhoods.compute_principal_components(subtract_mean=False)
    preceding_variances = np.cumsum(variances, axis=1) - variances
    remaining_variances = variances.sum(axis=1, keepdims=True) - preceding_variances
    is_leading = remaining_variances >= median_residual_ratio * preceding_variances
    is_leading[:, k - 1 :] = False
    leading_vectors = vectors * is_leading[:, None]
    projectors = np.eye(k) - leading_vectors @ leading_vectors.mT
    s = np.trace(projectors, axis1=1, axis2=2).round()[:, None]

    projected_ones = projectors.sum(axis=2)
    alpha = np.linalg.norm(projected_ones, axis=1, keepdims=True) / np.sqrt(s)
    reflected_sums = projected_ones / np.maximum(alpha, EPSILON**0.5)  # VH1
    scaled_weights = (1 - alpha) * compute_barycentric_weights(neighborhoods, reg)
    cross_terms = (reflected_sums + s * scaled_weights / 2)[:, :, None] * scaled_weights[:, None]
    matrices = _pad_for_center(projectors + cross_terms + cross_terms.mT)
    matrices[:, 0, 1:] = matrices[:, 1:, 0] = -matrices[:, 1:, 1:].sum(axis=2)
    matrices[:, 0, 0] = -matrices[:, 0, 1:].sum(axis=1)
    return matrices


def compute_ltsa_matrices(neighborhoods: Neighborhoods, dimension_count: int) -> Array:
    """Compute the local matrices of local tangent space alignment (LTSA).

    Let U hold the d leading left singular vectors of the centered neighbors, which are their
    tangent coordinates. The local matrix projects out the affine functions of those coordinates::

        I - GGᵀ,    G = [1 / √k, U]

    As in scikit-learn, the center is not in its own neighborhood, so its row and column are zero.

    Returns
    -------
    ndarray of shape (n, k + 1, k + 1)

    References
    ----------
    Zhang and Zha, "Principal manifolds and nonlinear dimensionality reduction via tangent space
    alignment", SIAM Journal on Scientific Computing 26(1), 2004.
    """
    return _make_nonaffine_projectors(_compute_tangent_coordinates(neighborhoods, dimension_count))


def compute_hessian_matrices(
    neighborhoods: Neighborhoods, dimension_count: int, ltsa_weight: float = HESSIAN_LTSA_WEIGHT
) -> Array:
    """Compute the local matrices of Hessian LLE.

    Let U hold the neighbors' d tangent coordinates. Orthonormalize the columns [1, U, Uᵢ ∘ Uⱼ for
    i ≤ j], and let H be the last d(d + 1) / 2 of them, which estimate a function's Hessian. The
    local matrix is::

        HHᵀ + ltsa_weight · (I - GGᵀ),    G = [1 / √k, U]

    The paper has the first term only.

    Returns
    -------
    ndarray of shape (n, k + 1, k + 1)

    References
    ----------
    Donoho and Grimes, "Hessian eigenmaps: Locally linear embedding techniques for high-dimensional
    data", PNAS 100(10), 2003.
    """
    tangents = _compute_tangent_coordinates(neighborhoods, dimension_count)
    first_axes, second_axes = np.triu_indices(tangents.shape[2])
    monomials = [
        np.ones_like(tangents[..., :1]),
        tangents,
        tangents[..., first_axes] * tangents[..., second_axes],
    ]
    basis, triangle = np.linalg.qr(np.concatenate(monomials, axis=2))
    is_independent = np.abs(np.diagonal(triangle, axis1=1, axis2=2)) > EPSILON**0.5
    quadratic_basis = (basis * is_independent[:, None])[..., 1 + tangents.shape[2] :]
    hessian_matrices = _pad_for_center(quadratic_basis @ quadratic_basis.mT)
    return hessian_matrices + ltsa_weight * _make_nonaffine_projectors(tangents)


def compute_residual_ratios(neighborhoods: Neighborhoods, dimension_count: int) -> Array:
    """Return each neighborhood's variance outside its tangent space, over that within it."""
    if dimension_count >= neighborhoods.neighbor_count:
        return np.zeros(len(neighborhoods))
    variances = neighborhoods.compute_principal_components(subtract_mean=False)[0]
    tangent_variances = variances[:, :dimension_count].sum(axis=1)
    return np.asarray(variances[:, dimension_count:].sum(axis=1) / tangent_variances)


def _compute_tangent_coordinates(neighborhoods: Neighborhoods, dimension_count: int) -> Array:
    """Return the neighbors' coordinates on the leading principal axes, with unit column norms."""
    return neighborhoods.compute_principal_components(subtract_mean=True)[1][..., :dimension_count]


def _make_nonaffine_projectors(tangents: Array) -> Array:
    """Return the local matrices that project out the constant vector and `tangents`."""
    batch_size, k, dimension_count = tangents.shape
    basis = np.zeros((batch_size, k + 1, dimension_count + 1))
    basis[:, 1:, 0] = k**-0.5
    # Center again: rounding can mix the constant vector into a direction of little variance.
    basis[:, 1:, 1:] = tangents - tangents.mean(axis=1, keepdims=True)
    matrices = basis @ np.ascontiguousarray(-basis.mT)
    matrices.reshape(batch_size, -1)[:, k + 2 :: k + 2] += 1  # the neighbors' diagonal entries
    return np.asarray(matrices)


def _pad_for_center(matrices: Array) -> Array:
    """Prepend a zero row and column, for the center, to each k × k matrix."""
    return np.pad(matrices, ((0, 0), (1, 0), (1, 0)))


@vector_kernel
def _fill_dense_grams(centers: Array, points: Array, indices: Array, grams: Array) -> None:
    """Fill `grams` with the dot products of the neighbors' float64 offsets from their center."""
    offsets = np.empty((indices.shape[1], COLUMN_TILE_SIZE))
    for row in range(len(centers)):
        for tile_start in range(0, centers.shape[1], COLUMN_TILE_SIZE):
            tile_size = min(COLUMN_TILE_SIZE, centers.shape[1] - tile_start)
            for i in range(len(offsets)):
                point = as_unsigned(indices[row, i])
                for step in range(tile_size):
                    column = as_unsigned(tile_start + step)
                    offsets[i, step] = np.float64(points[point, column]) - centers[row, column]
                for j in range(i + 1):
                    total = grams[row, i, j] if tile_start else 0.0
                    for step in range(tile_size):
                        total += offsets[i, step] * offsets[j, step]
                    grams[row, i, j] = grams[row, j, i] = total


@kernel
def _fill_sparse_grams(centers: CsrArrays, points: CsrArrays, indices: Array, grams: Array) -> None:
    """Fill `grams` from squared distances by the law of cosines, which needs no dense offsets."""
    for row in range(len(indices)):
        for i in range(indices.shape[1]):
            point = np.int64(indices[row, i])
            grams[row, i, i] = compute_sparse_squared_distance(centers, row, points, point)
            for j in range(i):
                other_point = np.int64(indices[row, j])
                squared_distance = compute_sparse_squared_distance(
                    points, point, points, other_point
                )
                product = (grams[row, i, i] + grams[row, j, j] - squared_distance) / 2
                grams[row, i, j] = grams[row, j, i] = product


@kernel
def _solve_weights(grams: Array, reg: float, weights: Array) -> None:
    """Solve (G + reg · trace(G) · I) w = 1 by Cholesky for each G, and normalize w to sum to 1.

    On entry, `weights` is 1 for the neighbors to use and 0 for the others. On exit it holds w.
    """
    k = weights.shape[1]
    # The factor's diagonal holds reciprocals, since division is slow.
    lower = np.empty((k, k))
    mask = np.empty(k)
    for row in range(len(grams)):
        trace = 1e-300
        for i in range(k):
            mask[i] = weights[row, i]
            trace += mask[i] * grams[row, i, i]
        scale = 1 / trace
        for i in range(k):
            for j in range(i + 1):
                entry = grams[row, i, j] * scale * mask[i] * mask[j]
                for column in range(j):
                    entry -= lower[i, column] * lower[j, column]
                if j < i:
                    lower[i, j] = entry * lower[j, j]
                    weights[row, i] -= lower[i, j] * weights[row, j]
                else:
                    lower[i, i] = 1 / np.sqrt(max(entry, -reg / 2) + reg)
            weights[row, i] *= lower[i, i]
        total = 0.0
        for i in range(k - 1, -1, -1):
            for j in range(i + 1, k):
                weights[row, i] -= lower[j, i] * weights[row, j]
            weights[row, i] *= lower[i, i]
            total += weights[row, i]
        for i in range(k):
            weights[row, i] /= total
