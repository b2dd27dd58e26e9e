"""The largest eigenpairs of a symmetric matrix whose products are expensive."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.linalg.options import append_hint
from scalable_isomap.runtime.arrays import Array

#: Each iteration is one pass over the matrix.
MAX_ITERATION_COUNT = 80
#: The rounding error of a float32 matrix, below which a residual norm has no meaning.
FLOAT32_TOLERANCE = 1e-7
#: Vectors beyond those requested, which keep the last requested one from converging slowly.
GUARD_VECTOR_COUNT = 4
#: A dense decomposition is faster for a matrix with up to this many rows.
MAX_DENSE_SIZE = 160
#: It is also faster if this many Lanczos blocks would span the whole space.
MAX_DENSE_BLOCK_COUNT = 12


def is_dense_faster(size: int, count: int) -> bool:
    """Return whether a dense decomposition finds `count` eigenpairs faster than block Lanczos."""
    return size <= max(MAX_DENSE_SIZE, MAX_DENSE_BLOCK_COUNT * (count + GUARD_VECTOR_COUNT))


def compute_largest_eigenpairs(
    multiply: Callable[[Array], Array],
    size: int,
    count: int,
    accurate_count: int,
    *,
    tolerance: float = FLOAT32_TOLERANCE,
    loose_tolerance: float = 1e-4,
    max_iteration_count: int | None = None,
    convergence_hint: str = "",
) -> tuple[Array, Array]:
    """Compute the algebraically largest eigenpairs by block Lanczos.

    Block Lanczos needs about eight passes over the matrix, where ARPACK would need sixty.

    Parameters
    ----------
    multiply : callable
        Returns the product of the matrix and a block of column vectors.
    size : int
        The number of rows of the matrix.
    count : int
        The number of eigenpairs.
    accurate_count : int
        The first `accurate_count` eigenpairs meet `tolerance`, and the rest `loose_tolerance`.
    tolerance, loose_tolerance : float
        Maximum residual norms, as fractions of the largest eigenvalue.
    max_iteration_count : int, optional
        The limit on the number of products. The default is `MAX_ITERATION_COUNT`.
    convergence_hint : str
        What the user can do about a ConvergenceError. It is appended to the message.

    Returns
    -------
    values : ndarray of shape (count,)
        The eigenvalues, in descending order.
    vectors : ndarray of shape (size, count)
        The unit eigenvectors.
    """
    block_size = count + GUARD_VECTOR_COUNT
    block = np.random.default_rng(0).standard_normal((size, min(block_size, size)))
    block = np.linalg.qr(block)[0]
    basis = np.empty((size, 0))
    products = np.empty((size, 0))
    loose_tolerance = max(loose_tolerance, tolerance)
    tolerances = np.where(np.arange(count) < accurate_count, tolerance, loose_tolerance)
    max_iteration_count = max_iteration_count or MAX_ITERATION_COUNT
    for iteration in range(max_iteration_count):
        if basis.shape[1] + block_size >= size:
            return compute_largest_eigenpairs_dense(multiply(np.eye(size)), count)
        basis = np.hstack([basis, block])
        products = np.hstack([products, multiply(block)])
        last_products = products[:, -block_size:]
        remainder = last_products - basis @ (basis.T @ last_products)
        # On a small matrix, the convergence test soon costs more than several passes.
        if iteration % 3 == 0 or 10 * basis.shape[1] < size or iteration == max_iteration_count - 1:
            values, coefficients = compute_largest_eigenpairs_dense(basis.T @ products, count)
            residual_norms = np.linalg.norm(remainder @ coefficients[-block_size:], axis=0)
            if (residual_norms <= tolerances * abs(values[0])).all():
                return values, basis @ coefficients
        block = np.linalg.qr(remainder)[0]
        block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
    message = (
        f"the {count} largest eigenvalues of a {size:,} × {size:,} matrix did not converge "
        f"in {max_iteration_count} block Lanczos iterations"
    )
    raise ConvergenceError(append_hint(message, convergence_hint))


def compute_largest_eigenpairs_dense(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest eigenpairs of a dense matrix's symmetric part, largest first."""
    index_range = (max(len(matrix) - count, 0), len(matrix) - 1)
    doubled = np.add(matrix, matrix.T, order="F")
    values, vectors = scipy.linalg.eigh(doubled, subset_by_index=index_range, overwrite_a=True)
    return values[::-1] / 2, vectors[:, ::-1]
