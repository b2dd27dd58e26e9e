"""The eigensolver for a symmetric problem whose matrix is a dense array."""

import numpy as np
import scipy.linalg

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.linalg.eigensolver import Eigenpairs, Eigensolver, solve_dense
from scalable_isomap.linalg.problems import SolverFactory
from scalable_isomap.runtime.arrays import Array


class DenseCholesky:
    """The Cholesky factorization of a dense matrix plus a diagonal."""

    def __init__(self, matrix: Array, diagonal: Array) -> None:
        shifted = matrix.T.copy(order="F")
        shifted[np.diag_indices_from(shifted)] += diagonal
        self._factor = scipy.linalg.cho_factor(shifted, overwrite_a=True, check_finite=False)

    def solve(self, vector: Array, transposed: bool = False) -> Array:
        return np.asarray(scipy.linalg.cho_solve(self._factor, vector, check_finite=False))


class DenseEigensolver(Eigensolver):
    """Shift-invert Lanczos on a Cholesky factor, which costs a fraction of a decomposition.

    It does not use `coordinates`. The caller reserves the memory that `solve_dense` needs.
    """

    def _solve_sparse(self, count: int) -> Eigenpairs:
        try:
            return self.solve_direct(count)
        except ConvergenceError:  # the graph is disconnected to within rounding
            self._pseudoinverse = None
            return solve_dense(self.problem, count)

    def _reserve_factor_memory(self, count: int) -> bool:
        return True

    def _make_factor_factory(self) -> SolverFactory:
        return lambda diagonal: DenseCholesky(self.problem.matrix, diagonal)
