"""An iterative linear solver, for graphs of small diameter, whose factors are nearly dense."""

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import bicgstab

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.runtime.arrays import Array

#: A solve that needs more iterations raises ConvergenceError.
MAX_ITERATION_COUNT = 5000
#: BiCGSTAB can break down, and is then restarted from its last iterate.
MAX_ATTEMPT_COUNT = 3


class BiCGStabSolver:
    """Solves linear systems in `matrix` plus `diagonal`, to a relative residual of `tolerance`."""

    def __init__(
        self,
        matrix: csr_array,
        diagonal: Array,
        tolerance: float,
        iteration_limit: int | None = None,
    ) -> None:
        self.matrix = matrix + diags_array(diagonal)
        self.transpose = self.matrix.T.tocsr()
        self.tolerance = tolerance
        self.iteration_limit = min(iteration_limit or MAX_ITERATION_COUNT, MAX_ITERATION_COUNT)

    def solve(self, vector: Array, transposed: bool = False) -> Array:
        """Return x with Ax = `vector`, or with Aᵀx = `vector` if `transposed`."""
        matrix = self.transpose if transposed else self.matrix
        norm = np.linalg.norm(vector)
        solution = np.zeros(len(vector))
        for _ in range(MAX_ATTEMPT_COUNT):
            solution, status = bicgstab(
                matrix, vector / norm, solution, rtol=self.tolerance, maxiter=self.iteration_limit
            )
            if status >= 0:
                break
        if status != 0:
            raise ConvergenceError(
                f"BiCGSTAB did not converge to a relative residual of {self.tolerance:g} "
                f"in {self.iteration_limit:,} iterations"
            )
        return np.asarray(solution * norm)
