"""Solving the grounded Laplacian systems within the memory budget."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import cg

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import ConvergenceError
from scalable_isomap.linalg.eigensolver import (
    CHOLESKY_BREAK_EVEN_FLOPS,
    MAX_DENSE_SIZE,
    Eigensolver,
)
from scalable_isomap.linalg.options import SolverOptions
from scalable_isomap.linalg.problems import SymmetricProblem
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import serial_blas

#: The relative residual at which conjugate gradients stop. The frames decay with the distance
#: from the grounded node, and must be resolved where they are smallest.
ITERATION_TOLERANCE = 1e-10
#: A graph whose factorization is too costly has a small diameter, and needs far fewer steps.
MAX_ITERATION_COUNT = 20_000
#: Conjugate gradients break even at this fraction of the flops at which an iterative eigensolver
#: does, since they need fewer steps.
BREAK_EVEN_FRACTION = 0.2


def factorize_laplacian(
    context: ExecutionContext, pilot_coordinates: Array, matrix: csr_array
) -> Callable[[Array], Array]:
    """Return a solver of the positive definite `matrix`, which has equally many rows a node."""
    size = matrix.shape[0]
    if size <= MAX_DENSE_SIZE:
        return partial(scipy.linalg.cho_solve, scipy.linalg.cho_factor(matrix.toarray()))
    coordinates = np.repeat(pilot_coordinates, size // len(pilot_coordinates), axis=0)
    problem = SymmetricProblem(matrix, null_vector=np.zeros(size))
    options = SolverOptions(memory_hint=f"lower {format_option('graph_size')}")
    solve = _LinearSolver(context, problem, coordinates, options).make_inverse()
    return lambda columns: np.column_stack([solve(column) for column in columns.T])


class _LinearSolver(Eigensolver):
    """Solves linear systems with the eigensolver's ordering, factorization and budget."""

    def make_inverse(self) -> Callable[[Array], Array]:
        """Return the inverse by a factorization, or by iteration if that costs less."""
        break_even_flops = BREAK_EVEN_FRACTION * CHOLESKY_BREAK_EVEN_FLOPS * self.problem.matrix.nnz
        if self._symbolic.flops > break_even_flops:
            return self._solve_by_conjugate_gradients
        self._is_factor_in_memory = self._reserve_factor_memory(count=1)
        return self._make_factor_factory()(np.zeros(self.size)).solve

    def _solve_by_conjugate_gradients(self, vector: Array) -> Array:
        matrix = self.problem.matrix
        with serial_blas:
            solution, status = cg(
                matrix,
                vector,
                rtol=ITERATION_TOLERANCE,
                maxiter=MAX_ITERATION_COUNT,
                M=diags_array(1 / matrix.diagonal()),
            )
        if status:
            raise ConvergenceError(
                f"conjugate gradients did not converge in {MAX_ITERATION_COUNT:,} iterations; "
                f"lower {format_option('graph_size')}, or raise {format_option('n_neighbors')}"
            )
        return np.asarray(solution)
