"""The equations of parallel field embedding (Lin, He, Zhang and Ji, 2013).

1. Local PCA gives node i an orthonormal tangent basis Tᵢ.
2. Edge ij gets the orthogonal matrix Rᵢⱼ nearest to TᵢᵀTⱼ, which transports j's vectors to i.
3. The orthonormal frames Fᵢ minimize Σ wᵢⱼ ‖Fᵢ - Rᵢⱼ Fⱼ‖², the connection Laplacian's form.
4. The coordinates minimize Σ wᵢⱼ ‖yⱼ - yᵢ - vᵢⱼ‖², where vᵢⱼ is the edge in its ends' frames.

On a flat manifold both minima are zero, whatever the shape of its boundary.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array, issparse

from scalable_isomap.data.rows import Matrix
from scalable_isomap.runtime.arrays import Array

#: No edge has a lower weight, so that the Laplacians stay connected and well conditioned.
MIN_EDGE_WEIGHT = 1e-6
#: The rounds of inverse iteration for the frames. The first is exact on a flat manifold, and the
#: second removes the influence of the grounded nodes.
FRAME_ITERATION_COUNT = 2

#: Takes a positive definite matrix, and returns a function that solves for right-hand columns.
type Factorizer = Callable[[csr_array], Callable[[Array], Array]]


@dataclass(frozen=True)
class Connection:
    """The undirected edges of a graph, with their geometry in the nodes' tangent bases."""

    #: Each edge's source and target node.
    ends: Array
    #: Each edge's d × d matrix Rᵢⱼ.
    rotations: Array
    #: Each edge's vector from source to target, in the source's basis and in the target's.
    vectors: Array
    #: Near 1 if both tangent spaces are parallel and contain the edge, and otherwise less.
    weights: Array


def fit_tangent_coefficients(variances: Array, vectors: Array, dimension_count: int) -> Array:
    """Return the d × k coefficients that combine each neighborhood's rows into its basis Tᵢᵀ.

    `variances` and the left singular `vectors` are those of the centered neighborhoods. Unlike a
    basis, the result does not grow with the columns. A direction without variance gets zeros.
    """
    rank = min(dimension_count, variances.shape[1])
    deviations = np.sqrt(variances[:, :rank, None])
    coefficients = np.zeros((len(vectors), dimension_count, vectors.shape[1]))
    coefficients[:, :rank] = vectors.mT[:, :rank] / np.where(deviations > 0, deviations, np.inf)
    return coefficients - coefficients.mean(axis=2, keepdims=True)


def compute_tangent_bases(points: Matrix, lists: Array, coefficients: Array) -> Matrix:
    """Return the basis vectors as rows, d for each neighborhood `points[lists[i]]`."""
    node_count, dimension_count, k = coefficients.shape
    indices = np.repeat(lists, dimension_count, axis=0).ravel()
    indptr = np.arange(0, len(indices) + 1, k)
    shape = node_count * dimension_count, points.shape[0]
    return csr_array((coefficients.ravel(), indices, indptr), shape) @ points


def compute_connection(centers: Matrix, bases: Matrix, ends: Array) -> Connection:
    """Measure the edges `ends` between the rows `centers`, whose tangent bases are `bases`."""
    dimension_count = bases.shape[0] // centers.shape[0]
    source_bases, target_bases = (
        bases[(dimension_count * nodes[:, None] + np.arange(dimension_count)).ravel()]
        for nodes in ends.T
    )
    chords = centers[ends[:, 1]] - centers[ends[:, 0]]
    left, cosines, right = np.linalg.svd(_multiply_groups(source_bases, target_bases, len(ends)))
    cosines = np.minimum(cosines, 1)
    # Along a principal direction that turns by θ, an arc is θ / sin θ times its projection.
    stretches = 1 / np.sinc(np.arccos(cosines) / np.pi)[:, None]
    source_vectors = _multiply_groups(chords, source_bases, len(ends))
    target_vectors = _multiply_groups(chords, target_bases, len(ends))
    vectors = [
        (source_vectors @ left * stretches) @ left.mT,
        (target_vectors @ right.mT * stretches) @ right,
    ]
    squared_lengths = np.maximum((chords * chords).sum(axis=1), 1e-300)
    tangent_fractions = (source_vectors**2 + target_vectors**2).sum(axis=(1, 2)) / squared_lengths
    weights = (tangent_fractions / 2 * cosines[:, -1] ** 2) ** 2
    return Connection(
        ends, left @ right, np.concatenate(vectors, axis=1), np.maximum(weights, MIN_EDGE_WEIGHT)
    )


def solve_frames(connection: Connection, is_grounded: Array, factorize: Factorizer) -> Array:
    """Return each node's d × d frame Fᵢ. `is_grounded` marks one node of each component.

    Inverse iteration is orthonormalized at each node, and not over the graph. So the frames
    cannot localize on a weakly connected group of nodes, as eigenvectors can.
    """
    dimension_count = connection.rotations.shape[1]
    solve = factorize(_assemble_laplacian(connection, connection.rotations, is_grounded))
    frames = is_grounded[:, None, None] * np.eye(dimension_count)
    for _ in range(FRAME_ITERATION_COUNT):
        solution = solve(frames.reshape(-1, dimension_count)).reshape(frames.shape)
        left, _, right = np.linalg.svd(solution)
        frames = left @ right
    return frames


def integrate_frames(
    connection: Connection, frames: Array, is_grounded: Array, factorize: Factorizer
) -> Array:
    """Return the coordinates whose differences best match the edges, as seen in `frames`."""
    sources, targets = connection.ends.T
    vectors = connection.vectors
    differences = (vectors[:, :1] @ frames[sources] + vectors[:, 1:] @ frames[targets])[:, 0] / 2
    node_count = len(frames)
    divergence = [
        np.bincount(targets, flows, node_count) - np.bincount(sources, flows, node_count)
        for flows in differences.T * connection.weights
    ]
    laplacian = _assemble_laplacian(connection, np.ones((len(sources), 1, 1)), is_grounded)
    return factorize(laplacian)(np.column_stack(divergence))


def compute_edge_length_error(coordinates: Array, ends: Array, lengths: Array) -> float:
    """Return the edges' mean absolute error of length in `coordinates`, over their mean length."""
    embedded_lengths = np.linalg.norm(coordinates[ends[:, 1]] - coordinates[ends[:, 0]], axis=1)
    return float(np.abs(embedded_lengths - lengths).sum() / (lengths.sum(dtype=float) or 1))


def _multiply_groups(first: Matrix, second: Matrix, group_count: int) -> Array:
    """Split both matrices into `group_count` groups of rows, and return each pair's A Bᵀ."""
    first_size = first.shape[0] // group_count
    second_size = second.shape[0] // group_count
    if not issparse(first):
        first_groups = first.reshape(group_count, first_size, -1)
        return np.asarray(first_groups @ second.reshape(group_count, second_size, -1).mT)
    products = np.empty((group_count, first_size, second_size))
    for i, j in np.ndindex(first_size, second_size):
        products[:, i, j] = (first[i::first_size] * second[j::second_size]).sum(axis=1)
    return products


def _assemble_laplacian(connection: Connection, blocks: Array, is_grounded: Array) -> csr_array:
    """Return the Laplacian with `blocks` on the edges, plus the identity at the grounded nodes.

    The edges must be sorted by source.
    """
    sources, targets = connection.ends.T
    weights = connection.weights
    node_count = len(is_grounded)
    size = node_count * blocks.shape[1]
    indptr = np.searchsorted(sources, np.arange(node_count + 1)).astype(targets.dtype)
    upper = bsr_array((blocks * weights[:, None, None], targets, indptr), (size, size)).tocsr()
    degrees = np.bincount(sources, weights, node_count) + np.bincount(targets, weights, node_count)
    diagonal = diags_array(np.repeat(degrees + is_grounded, blocks.shape[1]), format="csr")
    return csr_array(diagonal - upper - upper.T)
