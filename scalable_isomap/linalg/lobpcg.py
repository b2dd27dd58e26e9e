"""The smallest eigenvectors of a symmetric matrix by LOBPCG (Knyazev, 2001), with no factorization.

SciPy's implementation waits for the guard vectors to converge too, which takes up to nine times
as long. Vectors are stored as rows in this module.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import splu

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.linalg.options import SolverOptions
from scalable_isomap.linalg.problems import RELATIVE_SHIFT, Operator, SymmetricProblem
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.executor import ThreadExecutor
from scalable_isomap.runtime.jit import as_unsigned, kernel

#: A value below this fraction of the matrix's mean diagonal is rounding error.
ROUNDING_FRACTION = 1e-11
#: A problem that needs more iterations raises ConvergenceError.
MAX_ITERATION_COUNT = 5000
#: A search direction is dropped if a smaller fraction of its squared norm is independent of the
#: other directions.
MIN_INDEPENDENT_FRACTION = 1e-10
#: A sparse product is split into tasks of about this many matrix entries.
ENTRIES_PER_TASK = 2**20


def get_block_size(count: int) -> int:
    """Return the number of vectors that are iterated to find `count`: a multiple of four.

    At least two are guard vectors, so that a nearly repeated eigenvalue does not slow the last
    requested vector.
    """
    return (count + 5) // 4 * 4


def estimate_lobpcg_bytes(size: int, count: int) -> int:
    """Return the memory of the basis, its products and the temporaries of one iteration."""
    return 8 * size * 13 * get_block_size(count)


def run_lobpcg(
    problem: SymmetricProblem, count: int, threads: ThreadExecutor, options: SolverOptions
) -> Array:
    """Return, as columns, the `count` smallest eigenvectors orthogonal to the null vector.

    Each iteration takes the Ritz vectors in the span of the current vectors, their last steps and
    their preconditioned residuals.
    """
    matrix = problem.matrix
    size = len(problem.null_vector)
    block_size = get_block_size(count)
    apply_preconditioner = _make_preconditioner(problem)
    absolute_tolerance = ROUNDING_FRACTION * matrix.diagonal().mean()
    # The rows are the null vector, the current vectors, their last steps, and the new directions.
    basis, products = np.zeros((2, 3 * block_size + 1, size))
    basis[0] = problem.null_vector
    retained_count = 1
    tolerance = None
    residuals = np.random.default_rng(0).standard_normal((block_size, size))
    max_iteration_count = options.max_iteration_count or MAX_ITERATION_COUNT
    for _ in range(max_iteration_count):
        directions = _orthonormalize_against(
            basis[:retained_count], apply_preconditioner(residuals)
        )
        basis_size = retained_count + len(directions)
        basis[retained_count:basis_size] = directions
        products[retained_count:basis_size] = _multiply_rows(matrix, directions, threads)

        values, coefficients = np.linalg.eigh(basis[1:basis_size] @ products[1:basis_size].T)
        ritz_coefficients = coefficients[:, :block_size].T
        steps = ritz_coefficients * (np.arange(basis_size - 1) >= block_size)
        retained = np.vstack([ritz_coefficients, _orthonormalize_against(ritz_coefficients, steps)])
        retained_count = len(retained) + 1
        basis[1:retained_count] = retained @ basis[1:basis_size]
        products[1:retained_count] = retained @ products[1:basis_size]

        current = slice(1, block_size + 1)
        residuals = products[current] - values[:block_size, None] * basis[current]
        max_residual = np.vecdot(residuals[:count], residuals[:count]).max() ** 0.5
        vectors = basis[1 : count + 1].T
        if tolerance is None and max_residual <= options.rejected_tolerance * values[count - 1]:
            is_rejected = options.is_rejected(vectors)
            tolerance = options.rejected_tolerance if is_rejected else options.lobpcg_tolerance
        if max_residual <= (tolerance or 0) * values[count - 1] + absolute_tolerance:
            return vectors.copy()
    raise ConvergenceError(f"LOBPCG did not converge in {max_iteration_count:,} iterations")


def _make_preconditioner(problem: SymmetricProblem) -> Operator:
    """Return the Jacobi preconditioner, plus a coarse solve with one unknown for each component.

    The Jacobi preconditioner barely reduces the error in the weak coupling between components.
    """
    diagonal = problem.matrix.diagonal()
    diagonal = np.maximum(diagonal, ROUNDING_FRACTION * diagonal.mean())
    if not problem.has_multiple_components:
        return lambda rows: rows / diagonal
    assert problem.component_labels is not None
    labels = np.unique(problem.component_labels, return_inverse=True)[1]
    prolongation = csr_array((problem.null_vector, labels, np.arange(len(labels) + 1)))
    shift = diags_array(RELATIVE_SHIFT * np.bincount(labels, diagonal * problem.null_vector**2))
    coarse_factor = splu((prolongation.T @ (problem.matrix @ prolongation) + shift).tocsc())

    def apply_preconditioner(rows: Array) -> Array:
        correction = prolongation @ coarse_factor.solve((rows @ prolongation).T)
        return np.asarray(rows / diagonal + correction.T)

    return apply_preconditioner


def _orthonormalize_against(basis: Array, rows: Array) -> Array:
    """Return an orthonormal basis of `rows` after projecting out the orthonormal `basis`."""
    for _ in range(2):  # The second pass removes the rounding error of the first.
        rows = rows - (rows @ basis.T) @ basis
        gram = rows @ rows.T
        scales = np.maximum(gram.diagonal(), 1e-300) ** -0.5
        values, axes = np.linalg.eigh(gram * scales * scales[:, None])
        is_independent = values > MIN_INDEPENDENT_FRACTION
        rows = (axes[:, is_independent] / np.sqrt(values[is_independent])).T * scales @ rows
    return rows


def _multiply_rows(matrix: csr_array, rows: Array, threads: ThreadExecutor) -> Array:
    """Return `(matrix @ rows.T).T`, computed four vectors at a time on all threads."""
    size = matrix.shape[0]
    products = np.empty((-(-len(rows) // 4) * 4, size))
    task_count = matrix.nnz // ENTRIES_PER_TASK + 1
    blocks = list(Blocks(size, -(-size // task_count)))
    vectors = np.zeros((size, 4))

    def multiply_block(output: Array, block: slice) -> None:
        _multiply_four_vectors(
            indptr=matrix.indptr,
            indices=matrix.indices,
            data=matrix.data,
            vectors=vectors,
            products=output,
            start=block.start,
            stop=block.stop,
        )

    for batch in Blocks(len(rows), 4):
        vectors[:, : batch.stop - batch.start] = rows[batch].T
        threads.map(partial(multiply_block, products[batch.start :]), blocks)
    return products[: len(rows)]


@kernel
def _multiply_four_vectors(
    indptr: Array,
    indices: Array,
    data: Array,
    vectors: Array,
    products: Array,
    start: int,
    stop: int,
) -> None:
    """Multiply rows `start` to `stop` of a CSR matrix by the four columns of `vectors`.

    Four vectors cost about as much as one, since the time is spent on cache misses.
    """
    for row in range(start, stop):
        sum0 = sum1 = sum2 = sum3 = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            column = as_unsigned(indices[as_unsigned(entry)])
            value = data[as_unsigned(entry)]
            sum0 += value * vectors[column, 0]
            sum1 += value * vectors[column, 1]
            sum2 += value * vectors[column, 2]
            sum3 += value * vectors[column, 3]
        products[0, row] = sum0
        products[1, row] = sum1
        products[2, row] = sum2
        products[3, row] = sum3
