"""Narrowing sparse rows, for operations whose memory grows with the column count."""

import numpy as np
from scipy.sparse import csr_array, issparse

from scalable_isomap.data.rows import Matrix
from scalable_isomap.runtime.arrays import Array

#: Hashing into 2 to this power of columns changes a distance by about 0.4%.
HASHED_COLUMN_BITS = 15
#: The multiplier of Fibonacci hashing: 2⁶⁴ over the golden ratio.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def drop_empty_columns(rows: csr_array) -> tuple[csr_array, Array]:
    """Return `rows` without the columns that have no entry, and the indices of the others."""
    used_columns, positions = np.unique(rows.indices, return_inverse=True)
    shape = rows.shape[0], len(used_columns)
    return csr_array((rows.data, positions, rows.indptr), shape), used_columns


def take_columns(rows: Matrix, column_indices: Array) -> Matrix:
    """Return `rows[:, column_indices]`, for which SciPy would allocate an entry for each column."""
    if not issparse(rows):
        return rows[:, column_indices]
    compact, used_columns = drop_empty_columns(rows)
    positions = np.searchsorted(used_columns, column_indices)
    is_used = np.r_[used_columns, -1][positions] == column_indices
    compact.resize(rows.shape[0], len(used_columns) + 1)  # an empty column, for all unused ones
    return compact[:, np.where(is_used, positions, len(used_columns))]


def hash_columns(rows: Matrix, bit_count: int = HASHED_COLUMN_BITS) -> Matrix:
    """Sum the columns of wide sparse rows into 2 ** `bit_count`, with random signs.

    That nearly preserves Euclidean distances (Weinberger et al., 2009). Dense and narrow rows are
    returned unchanged.
    """
    if not issparse(rows) or rows.shape[1] <= 2**bit_count:
        return rows
    hashes = rows.indices.astype(np.uint64) * _HASH_MULTIPLIER
    hashes = (hashes ^ (hashes >> np.uint64(32))) * _HASH_MULTIPLIER
    signed_columns = (hashes >> np.uint64(63 - bit_count)).astype(np.int32)
    values = rows.data * np.where(signed_columns & 1, -1.0, 1.0)
    shape = rows.shape[0], 2**bit_count
    hashed = csr_array((values, signed_columns >> 1, rows.indptr.copy()), shape)
    hashed.sum_duplicates()
    return hashed
