"""LAPACK's band LU, for a matrix so small that compiling the multifrontal kernels would not pay."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgbtrf, dgbtrs
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from scalable_isomap.runtime.arrays import Array

#: No larger matrix is reordered to find its bandwidth.
MAX_BANDED_SIZE = 2048
#: Up to this many rows times bandwidth, a solve takes about as long as a multifrontal one.
MAX_BAND_ENTRY_COUNT = 150_000


@dataclass(frozen=True)
class BandOrdering:
    """A symmetric permutation, after which no entry is over `bandwidth` from the diagonal."""

    permutation: Array
    positions: Array
    bandwidth: int


def find_band_ordering(pattern: csr_array) -> BandOrdering:
    """Return the reverse Cuthill-McKee order of a symmetric `pattern`."""
    permutation = reverse_cuthill_mckee(pattern, symmetric_mode=True)
    positions = np.argsort(permutation)
    rows, columns = pattern.tocoo().coords
    bandwidth = int(np.abs(positions[rows] - positions[columns]).max(initial=0))
    return BandOrdering(permutation, positions, bandwidth)


def find_narrow_ordering(pattern: csr_array) -> BandOrdering | None:
    """Return `find_band_ordering(pattern)`, if its band is small."""
    ordering = find_band_ordering(pattern)
    return ordering if pattern.shape[0] * ordering.bandwidth <= MAX_BAND_ENTRY_COUNT else None


class BandFactor:
    """The factorization of `matrix` plus `diagonal`. A singular one raises LinAlgError."""

    def __init__(self, matrix: csr_array, ordering: BandOrdering, diagonal: Array) -> None:
        self.ordering = ordering
        width = ordering.bandwidth
        entries = matrix.tocoo()
        rows, columns = (ordering.positions[indices] for indices in entries.coords)
        # LAPACK's layout has the diagonals as rows, below `width` rows for the fill of pivoting.
        band = np.zeros((3 * width + 1, len(diagonal)), order="F")
        band[2 * width] = diagonal[ordering.permutation]
        np.add.at(band, (2 * width + rows - columns, columns), entries.data)
        self.band, self.row_swaps, status = dgbtrf(band, width, width, overwrite_ab=True)
        if status:
            raise np.linalg.LinAlgError("the matrix is singular")

    def solve(self, vector: Array, transposed: bool = False) -> Array:
        """Return x with Ax = `vector`, or with Aᵀx = `vector` if `transposed`."""
        width = self.ordering.bandwidth
        permuted = vector[self.ordering.permutation]
        solution, _ = dgbtrs(self.band, width, width, permuted, self.row_swaps, int(transposed))
        return np.asarray(solution[self.ordering.positions])
