"""The two forms of the eigenproblem, and the pseudoinverse of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.runtime.arrays import Array

#: This fraction of the mean diagonal is added to a symmetric matrix, so that it is positive
#: definite despite rounding.
RELATIVE_SHIFT = 1e-13
#: The left null vector's entry at the grounded index must be at least this fraction of its
#: largest entry. Otherwise the grounded matrix is nearly singular.
MIN_GROUNDED_FRACTION = 1e-5

type Operator = Callable[[Array], Array]


class LinearSolver(Protocol):
    def solve(self, vector: Array, transposed: bool = False) -> Array:
        """Return x with Ax = `vector`, or with Aᵀx = `vector` if `transposed`."""


#: Takes a diagonal, and returns a solver for the problem's `matrix` plus that diagonal.
type SolverFactory = Callable[[Array], LinearSolver]


def compute_shift(matrix: csr_array) -> float:
    """Return the multiple of the identity that is added to `matrix` before it is factorized."""
    return float(RELATIVE_SHIFT * matrix.diagonal().mean())


def project_out(direction: Array, vectors: Array) -> Array:
    """Remove the component along the unit vector `direction` from a vector, or from each column."""
    return np.asarray(vectors - np.multiply.outer(direction, direction @ vectors))


def _make_constant_unit_vector(size: int) -> Array:
    return np.full(size, size**-0.5)


@dataclass(frozen=True)
class SymmetricProblem:
    """The eigenproblem of a positive semidefinite matrix with a known unit null vector."""

    matrix: csr_array
    null_vector: Array
    #: Labels of weakly coupled groups of rows. The restriction of `null_vector` to any one group
    #: is nearly a null vector too.
    component_labels: Array | None = None
    is_symmetric: ClassVar[bool] = True

    @classmethod
    def from_zero_row_sums(
        cls, matrix: csr_array, component_labels: Array | None = None
    ) -> SymmetricProblem:
        """Return the problem of a matrix whose null vector is constant."""
        return cls(matrix, _make_constant_unit_vector(matrix.shape[0]), component_labels)

    @property
    def has_multiple_components(self) -> bool:
        return self.component_labels is not None and bool(np.ptp(self.component_labels))

    @property
    def has_unit_diagonal(self) -> bool:
        """Whether the diagonal is all ones, as that of a normalized Laplacian is."""
        return bool((self.matrix.diagonal() == 1).all())

    def to_csr(self) -> csr_array:
        return self.matrix

    def get_symmetric_pattern(self) -> csr_array:
        """Return a matrix with the sparsity pattern that the factorization is ordered by."""
        return self.matrix

    def multiply(self, vectors: Array) -> Array:
        return np.asarray(self.matrix @ vectors)

    def make_pseudoinverse(self, make_solver: SolverFactory) -> Operator:
        """Return the inverse of the shifted matrix on the complement of the null vector."""
        null_vector = self.null_vector
        solver = make_solver(np.full(len(null_vector), compute_shift(self.matrix)))

        def apply_pseudoinverse(vector: Array) -> Array:
            return project_out(null_vector, solver.solve(project_out(null_vector, vector)))

        return apply_pseudoinverse


@dataclass(frozen=True)
class NormalEquations:
    """The eigenproblem of AᵀA, where A = `matrix` is square and its rows sum to zero.

    The directed graph of A must have one closed class, which contains `grounded_index`. Solving
    with Aᵀ and then A causes far less fill-in than solving with AᵀA, and the condition number is
    the square root of that of AᵀA.
    """

    matrix: csr_array
    grounded_index: int
    #: Describes `matrix`, which is what is factorized.
    is_symmetric: ClassVar[bool] = False

    @property
    def null_vector(self) -> Array:
        return _make_constant_unit_vector(self.matrix.shape[0])

    def to_csr(self) -> csr_array:
        """Return AᵀA."""
        return (self.matrix.T @ self.matrix).tocsr()

    def get_symmetric_pattern(self) -> csr_array:
        """Return a boolean matrix with the sparsity pattern of A + Aᵀ."""
        pattern = csr_array(
            (np.ones(self.matrix.nnz, bool), self.matrix.indices, self.matrix.indptr),
            self.matrix.shape,
        )
        return pattern + pattern.T

    def multiply(self, vectors: Array) -> Array:
        return np.asarray(self.matrix.T @ (self.matrix @ vectors))

    def make_pseudoinverse(self, make_solver: SolverFactory) -> Operator:
        """Return the pseudoinverse of AᵀA.

        Adding 1 to the diagonal at `grounded_index` makes A nonsingular, and a solution with that
        matrix still solves every consistent system in A.
        """
        null_vector = self.null_vector
        grounded_index = self.grounded_index
        for _ in range(2):
            solver = None  # Free the previous factor before the next one is allocated.
            unit_vector = np.zeros(len(null_vector))
            unit_vector[grounded_index] = 1
            solver = make_solver(unit_vector)
            left_null_vector = solver.solve(unit_vector, transposed=True)
            magnitudes = np.abs(left_null_vector)
            if magnitudes[grounded_index] >= MIN_GROUNDED_FRACTION * magnitudes.max():
                break
            grounded_index = int(magnitudes.argmax())
        assert solver
        left_null_vector /= np.linalg.norm(left_null_vector)

        def apply_pseudoinverse(vector: Array) -> Array:
            intermediate = solver.solve(project_out(null_vector, vector), transposed=True)
            intermediate = project_out(left_null_vector, intermediate)
            return project_out(null_vector, solver.solve(intermediate))

        return apply_pseudoinverse


type Problem = SymmetricProblem | NormalEquations
