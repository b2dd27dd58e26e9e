"""The range of input values that a fit accepts, given that it stores distances as float32."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array

#: The largest value, row norm or distance that is accepted.
MAX_FLOAT32 = float(np.finfo(np.float32).max)
#: Values above this are extreme: a path of many edges that long could overflow float32.
MAX_ORDINARY_MAGNITUDE = 1e30
#: Extreme values are accepted as outliers, in at most this fraction of the rows.
MAX_EXTREME_ROW_FRACTION = 0.1
#: The largest magnitude must reach this, so that distances do not underflow float32.
MIN_LARGEST_MAGNITUDE = 1e-25


@dataclass(frozen=True)
class MatrixEntries:
    """Entries of a block of rows in coordinate format, in row-major order."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def from_mask(cls, matrix: Matrix, mask: Array) -> MatrixEntries:
        """Select the entries of `matrix` where `mask`, over `get_stored_values`, is true."""
        offsets = np.flatnonzero(mask)
        if isinstance(matrix, np.ndarray):
            rows, columns = np.divmod(offsets, matrix.shape[1])
        else:
            rows = np.searchsorted(matrix.indptr, offsets, "right") - 1
            columns = matrix.indices[offsets]
        return cls(rows, columns, get_stored_values(matrix)[offsets].astype(np.float64))

    def describe_entry(self, index: int, first_row: int) -> str:
        """Return an entry's row, value and column. The block starts at row `first_row`."""
        value = self.values[index]
        text = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.3g}"
        return (
            f"row {first_row + self.rows[index]:,} holds {text} in column "
            f"{self.columns[index]:,} (both counted from 0)"
        )


def get_stored_values(matrix: Matrix) -> Array:
    """Return all values of a dense block, or the stored values of a sparse one, as a vector."""
    return matrix.ravel() if isinstance(matrix, np.ndarray) else matrix.data


def find_extreme_entries(values: Matrix) -> MatrixEntries:
    """Return the entries that are NaN or exceed MAX_ORDINARY_MAGNITUDE."""
    is_ordinary = np.abs(get_stored_values(values)) <= MAX_ORDINARY_MAGNITUDE
    return MatrixEntries.from_mask(values, ~is_ordinary)


def mask_missing_rows(
    entries: MatrixEntries, row_count: int, first_row: int, allows_missing: bool
) -> Array:
    """Return a mask of the rows with NaN, given the block's `find_extreme_entries`.

    Raise InputError for a row whose norm exceeds float32, and for NaN unless `allows_missing`.
    """
    is_nan = np.isnan(entries.values)
    with np.errstate(over="ignore"):
        squares = np.where(is_nan, 0, entries.values) ** 2
    overflows = np.bincount(entries.rows, squares, row_count) > MAX_FLOAT32**2
    invalid = np.flatnonzero(np.where(is_nan, not allows_missing, overflows[entries.rows]))
    if len(invalid):
        in_first_row = invalid[entries.rows[invalid] == entries.rows[invalid[0]]]
        largest = in_first_row[squares[in_first_row].argmax()]
        description = entries.describe_entry(largest, first_row)
        if np.isfinite(entries.values[largest]):
            raise InputError(
                f"{description}, which takes its distances beyond the range of float32; "
                "rescale the data, or drop the row"
            )
        raise InputError(f"{description}; fill that value, or drop the row")
    return np.bincount(entries.rows[is_nan], minlength=row_count) > 0
