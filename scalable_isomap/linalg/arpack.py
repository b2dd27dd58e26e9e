"""The eigenvectors of a symmetric operator's largest eigenvalues, computed by ARPACK."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from scalable_isomap.linalg.problems import Operator
from scalable_isomap.runtime.arrays import Array

#: An eigenvalue replaces the smallest one found only if it is larger by this fraction.
MIN_REPLACEMENT_MARGIN = 1e-6


@dataclass(frozen=True)
class ArpackOptions:
    """ARPACK's settings for one kind of spectrum."""

    #: The Lanczos basis has this many vectors in addition to two for each eigenvector.
    guard_vector_count: int
    max_restart_count: int
    #: The `ncv` of the low-accuracy probe for a missed eigenvalue.
    probe_basis_size: int
    #: The `tol` of that probe.
    probe_tolerance: float

    def get_basis_size(self, eigenvector_count: int) -> int:
        return 2 * eigenvector_count + self.guard_vector_count


#: Inversion separates the requested eigenvalues, and each product with the inverse is expensive.
SHIFT_INVERT_OPTIONS = ArpackOptions(
    guard_vector_count=6, max_restart_count=60, probe_basis_size=3, probe_tolerance=0.2
)
#: Without inversion the requested eigenvalues are clustered, and each product is cheap.
LANCZOS_OPTIONS = ArpackOptions(
    guard_vector_count=20, max_restart_count=1000, probe_basis_size=20, probe_tolerance=1e-4
)


def compute_largest_eigenvectors(
    operator: Operator, size: int, count: int, options: ArpackOptions, tolerance: float
) -> Array:
    """Return the eigenvectors of the `count` largest eigenvalues, as columns in no set order.

    ARPACK can miss one eigenvector of a repeated eigenvalue. So the operator is deflated by the
    vectors found, and probed for an eigenvalue that exceeds the smallest of theirs.
    """
    rng = np.random.default_rng(0)

    def run_arpack(multiply: Operator, k: int, is_probe: bool = False) -> tuple[Array, Array]:
        values, vectors = eigsh(
            LinearOperator((size, size), multiply, dtype=np.float64),
            k,
            which="LA",
            v0=rng.standard_normal(size),
            ncv=options.probe_basis_size if is_probe else options.get_basis_size(k),
            tol=options.probe_tolerance if is_probe else tolerance,
            maxiter=options.max_restart_count,
            rng=rng,
        )
        return values, vectors

    def multiply_deflated(vector: Array) -> Array:
        product = operator(vector - vectors @ (vectors.T @ vector))
        return np.asarray(product - vectors @ (vectors.T @ product))

    values, vectors = run_arpack(operator, count)
    for _ in range(count - 1):
        smallest = int(values.argmin())
        next_value = run_arpack(multiply_deflated, 1, is_probe=True)[0][0]
        if next_value <= values[smallest] * (1 + MIN_REPLACEMENT_MARGIN):
            break
        replaced = slice(smallest, smallest + 1)
        values[replaced], vectors[:, replaced] = run_arpack(multiply_deflated, 1)
    return vectors
