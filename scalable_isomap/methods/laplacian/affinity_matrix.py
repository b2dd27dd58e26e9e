"""The Laplacian eigenmap of a given affinity matrix, dense or sparse, without a neighbor search."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.linalg.dense import DenseEigensolver
from scalable_isomap.linalg.eigensolver import (
    BYTES_PER_DENSE_ENTRY,
    Eigenpairs,
    Eigensolver,
    estimate_solver_bytes,
)
from scalable_isomap.linalg.options import SolverControls, SolverOptions
from scalable_isomap.linalg.problems import SymmetricProblem
from scalable_isomap.methods.eigenproblem import PILOT_DIMENSION_COUNT
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: A dense matrix exists as given, symmetrized, and as one component's block, beside the solver's.
BYTES_PER_DENSE_AFFINITY = 24 + BYTES_PER_DENSE_ENTRY
#: A smaller asymmetry, as a fraction of the largest affinity, is rounding error.
MAX_ROUNDING_ASYMMETRY = 1e-6


def reserve_dense_affinities(context: ExecutionContext, row_count: int) -> None:
    """Raise BudgetError unless a dense affinity matrix can be built and embedded."""
    hint = f"use {format_option('affinity', 'nearest_neighbors')}, or a sparse matrix"
    byte_count = BYTES_PER_DENSE_AFFINITY * row_count**2
    context.reserve_memory([ResourceEstimate("dense affinity matrix", byte_count, hint=hint)])


def read_affinity_matrix(context: ExecutionContext, rows: Rows) -> Matrix:
    """Load a square matrix of affinities, after checking that it fits in the memory limit."""
    row_count, column_count = rows.shape
    if row_count != column_count or row_count < 2:
        raise InputError(
            f"an affinity matrix must be square with at least 2 rows, not {row_count:,} × "
            f"{column_count:,}; pass the affinities between all rows"
        )
    if not rows.is_sparse:
        reserve_dense_affinities(context, row_count)
    matrix = rows.read(slice(0, row_count))
    values = matrix.data if rows.is_sparse else matrix
    if values.size and not (values.min() >= 0 and np.isfinite(values.max())):
        raise InputError(
            f"affinities must be finite and non-negative, and these range from {values.min():g} "
            f"to {values.max():g}; replace NaN, infinite and negative values"
        )
    return matrix


def embed_affinity_matrix(
    context: ExecutionContext,
    affinities: Matrix,
    dimension_count: int,
    controls: SolverControls,
    is_normalized: bool = True,
    drops_first: bool = True,
) -> Eigenpairs:
    """Return the smallest solutions of (D - W) y = λ M y, where W is `affinities`.

    M is the matrix of degrees D if `is_normalized`, and otherwise the identity. The first solution
    is constant, and `drops_first` omits it. Each vector's largest entry is positive. With
    `is_normalized`, a row without affinities has no mass, and gets the coordinates 0.
    """
    weights = _symmetrize_affinities(affinities)
    degrees = weights.sum(axis=1)
    masses = degrees if is_normalized else np.ones(len(degrees))
    count = dimension_count + drops_first
    if count > np.count_nonzero(masses):
        raise InputError(
            f"{format_option('n_components', dimension_count)} needs {count} rows with a positive "
            f"affinity to another row, and there are {np.count_nonzero(masses)}; lower it, or "
            "raise the affinities, as a smaller gamma does"
        )
    labels = _label_components(weights)
    if labels.any():
        warnings.warn(
            f"the graph is not fully connected: it has {labels.max() + 1:,} components, and the "
            "first axes only tell them apart",
            EmbeddingWarning,
            stacklevel=2,
        )
    null_vectors = _compute_null_vectors(labels, masses, count)
    values = [np.zeros(null_vectors.shape[1])]
    vectors = [null_vectors]
    # Any further solution is zero outside one component, so each is solved separately.
    if remaining_count := count - null_vectors.shape[1]:
        for label in np.unique(labels[degrees > 0]):
            nodes = np.flatnonzero(labels == label)
            block = weights[np.ix_(nodes, nodes)] if labels.any() else weights
            solved_count = min(remaining_count, len(nodes) - 1)
            eigenpairs = _solve_component(context, block, masses[nodes], solved_count, controls)
            values.append(eigenpairs.values)
            vectors.append(np.zeros((len(labels), solved_count)))
            vectors[-1][nodes] = eigenpairs.vectors
    all_values = np.concatenate(values)
    order = np.argsort(all_values, kind="stable")[int(drops_first) : count]
    coordinates = np.hstack(vectors)[:, order]
    coordinates *= np.sign(coordinates[np.abs(coordinates).argmax(axis=0), range(len(order))])
    return Eigenpairs(all_values[order], coordinates)


def _symmetrize_affinities(affinities: Matrix) -> Matrix:
    """Return (W + Wᵀ) / 2 in float64, without the diagonal, which is no edge."""
    weights = affinities.astype(np.float64)
    if abs(weights - affinities.T).max() > MAX_ROUNDING_ASYMMETRY * weights.max():
        message = "the affinity matrix is not symmetric, so it was averaged with its transpose"
        warnings.warn(message, EmbeddingWarning, stacklevel=3)
    weights += affinities.T
    weights /= 2
    if sparse.issparse(weights):
        return sparse.csr_array(weights - sparse.diags_array(weights.diagonal()))
    np.fill_diagonal(weights, 0)
    return weights


def _label_components(weights: Matrix) -> Array:
    """Return each row's connected component."""
    if not sparse.issparse(weights):
        if weights[0, 1:].all():
            return np.zeros(len(weights), np.int32)
        # SciPy would take a dense value under 1e-8 for a missing edge.
        blocks = Blocks.from_row_bytes(len(weights), 8 * len(weights))
        weights = sparse.vstack([sparse.csr_array(weights[block] > 0) for block in blocks])
    return np.asarray(connected_components(weights, directed=False)[1])


def _compute_null_vectors(labels: Array, masses: Array, max_count: int) -> Array:
    """Return M-orthonormal vectors that are constant on each component. The first is constant."""
    component_masses = np.bincount(labels, masses)
    count = min(max_count, int(np.count_nonzero(component_masses)))
    # Generic values give every component its own point, however few vectors are requested.
    values = np.random.default_rng(0).standard_normal((len(component_masses), count))
    values[:, 0] = 1
    values[component_masses == 0] = 0
    triangle = np.linalg.qr(values * np.sqrt(component_masses)[:, None], mode="r")
    return np.asarray(np.linalg.solve(triangle.T, values.T).T[labels])


def _solve_component(
    context: ExecutionContext, weights: Matrix, masses: Array, count: int, controls: SolverControls
) -> Eigenpairs:
    """Solve a connected graph for its `count` smallest nonconstant solutions.

    A dense `weights` is overwritten.
    """
    if controls.algorithm == "lobpcg":
        weights = sparse.csr_array(weights)
    diagonal = weights.sum(axis=1) / masses
    scales = masses**-0.5
    solver_class = Eigensolver if sparse.issparse(weights) else DenseEigensolver
    if sparse.issparse(weights):
        solver_bytes = estimate_solver_bytes(len(masses), 2 * weights.nnz, count)
        context.reserve_memory([ResourceEstimate("eigenvectors", solver_bytes)], in_addition=True)
        coordinates = _compute_hop_distances(weights)
        scaling = sparse.diags_array(scales)
        matrix = sparse.csr_array(sparse.diags_array(diagonal) - scaling @ weights @ scaling)
    else:
        coordinates = np.empty((len(masses), 0))
        matrix = weights
        matrix *= -scales
        matrix *= scales[:, None]
        np.fill_diagonal(matrix, diagonal)
    problem = SymmetricProblem(matrix, np.sqrt(masses / masses.sum()))
    options = SolverOptions(convergence_hint=f"set {format_option('eigen_solver', 'dense')}")
    solver = solver_class(context, problem, coordinates, options.apply_controls(controls))
    eigenpairs = solver.compute_smallest_eigenpairs(count)
    return Eigenpairs(eigenpairs.values, eigenpairs.vectors * scales[:, None])


def _compute_hop_distances(weights: sparse.csr_array) -> Array:
    """Return each node's edge counts from a few mutually distant nodes, for nested dissection."""
    nearest = dijkstra(weights, indices=0, unweighted=True)
    columns: list[Array] = []
    for _ in range(PILOT_DIMENSION_COUNT):
        columns.append(dijkstra(weights, indices=nearest.argmax(), unweighted=True))
        nearest = np.min(columns, axis=0)
    return np.column_stack(columns).astype(np.float32)
