"""Squared Euclidean distances among sparse rows, in time that follows their stored values."""

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.data.rows import Rows
from scalable_isomap.data.sparse_columns import drop_empty_columns, take_columns
from scalable_isomap.runtime.arrays import Array

#: With more stored bytes for each column, about 4% of the values, dense products are faster.
MAX_BYTES_PER_COLUMN = 0.5
#: The memory for a pair of rows: their sparse product, its dense copy, and a sort.
PAIR_BYTES = 32
OFFSET_SAMPLE_SIZE = 65


def is_very_sparse(rows: Rows) -> bool:
    return rows.is_sparse and rows.row_bytes <= MAX_BYTES_PER_COLUMN * rows.shape[1]


def find_offset(rows: Rows) -> csr_array:
    """Return a row of the mostly non-zero columns' medians, which would cost precision."""
    indices = np.unique(np.linspace(0, len(rows) - 1, OFFSET_SAMPLE_SIZE).astype(int))
    sample, used_columns = drop_empty_columns(rows.take(indices))
    common = np.flatnonzero(2 * np.bincount(sample.indices) > len(indices))
    medians = np.median(np.nan_to_num(sample[:, common].toarray().astype(np.float64)), axis=0)
    return csr_array((medians, used_columns[common], [0, len(common)]), (1, rows.shape[1]))


def compute_squared_norms(rows: csr_array) -> Array:
    return np.asarray(rows.multiply(rows).sum(axis=1))


def multiply_rows(points: csr_array, rows: csr_array) -> Array:
    """Return `points @ rows.T` as a dense array, without an allocation for each column."""
    compact_points, used_columns = drop_empty_columns(points)
    return np.asarray((compact_points @ take_columns(rows, used_columns).T).toarray())


def compute_partial_distances(points: csr_array, rows: csr_array) -> Array:
    """Return the squared distances less each point's squared norm, which keeps their order."""
    return compute_squared_norms(rows) - 2 * multiply_rows(points, rows)
