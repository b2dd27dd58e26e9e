"""Features that exceed the supported range: clipping them, or naming the input cell at fault."""

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array

#: About 6e29: the largest power of two within the neighbor search's limit of 1e30.
MAX_FEATURE_MAGNITUDE = 2.0**99
#: Fitted steps clip their output at this many standard deviations. A row that far out is still an
#: outlier to every later stage, and the square of the value does not overflow float32.
MAX_STANDARD_SCORE = 1e15


def handle_overflow(
    values: Matrix, features: Matrix, first_row: int, clip_magnitude: float | None
) -> None:
    """Clip `features` in place at `clip_magnitude` or, if that is None, check their range.

    `values` is the block of input that the features were computed from, and starts at row
    `first_row`. Raises InputError for infinite input, and for unclipped features beyond
    MAX_FEATURE_MAGNITUDE. Rows whose input contains NaN are not modified.
    """
    limit = clip_magnitude or MAX_FEATURE_MAGNITUDE
    entries = get_entries(features)
    if max(entries.max(initial=0), -entries.min(initial=0)) <= limit:
        return
    # The comparison is false for NaN, which is also the result of subtracting two overflows.
    is_invalid = ~(np.abs(entries) <= limit)
    is_missing = _mark_rows(values, np.isnan(get_entries(values)))
    is_infinite = _mark_rows(values, np.isinf(get_entries(values)))
    has_overflow = _mark_rows(features, is_invalid) & ~is_missing
    is_fatal = is_infinite if clip_magnitude else is_infinite | has_overflow
    if is_fatal.any():
        row = int(is_fatal.argmax())
        _, column, value = _find_largest_cell(values[row : row + 1])
        raise _make_cell_error(first_row + row, column, value)
    indices = np.flatnonzero(is_invalid)
    indices = indices[has_overflow[locate_entries(features, indices)[0]]]
    entries[indices] = np.copysign(limit, entries[indices])


def make_overflow_error(rows: Rows) -> InputError:
    """Return the error that names the cell of `rows` with the largest magnitude."""
    cells = []
    for block in rows.get_blocks():
        row, column, value = _find_largest_cell(rows.read(block))
        cells.append((block.start + row, column, value))
    return _make_cell_error(*max(cells, key=lambda cell: abs(cell[2])))


def format_cell(row: int, column: int, value: float) -> str:
    """Return the phrase by which errors and warnings identify a cell."""
    text = "infinity" if np.isinf(value) else f"{value:.6g}"
    return f"row {row:,} holds {text} in column {column:,} (both counted from 0)"


def get_entries(block: Matrix) -> Array:
    """Return the stored values of a dense or CSR block as a flat view."""
    return np.asarray(block.data if issparse(block) else block.reshape(-1))


def locate_entries(block: Matrix, indices: Array) -> tuple[Array, Array]:
    """Return the rows and the columns of `indices` into `get_entries(block)`."""
    if issparse(block):
        return np.searchsorted(block.indptr, indices, "right") - 1, block.indices[indices]
    return np.divmod(indices, block.shape[1])


def _mark_rows(block: Matrix, is_marked: Array) -> Array:
    """Return, for each row, whether `is_marked` is true for any of its entries."""
    if not issparse(block):
        return np.asarray(is_marked.reshape(block.shape).any(axis=1))
    rows = locate_entries(block, np.flatnonzero(is_marked))[0]
    return np.bincount(rows, minlength=block.shape[0]) > 0


def _find_largest_cell(block: Matrix) -> tuple[int, int, float]:
    """Return the row, column and value of the first cell of largest magnitude, ignoring NaN."""
    entries = get_entries(block)
    if len(entries) == 0:
        return 0, 0, 0.0
    index = np.fmax(np.abs(entries), 0).argmax(keepdims=True)
    rows, columns = locate_entries(block, index)
    value = float(entries[index[0]])
    return int(rows[0]), int(columns[0]), 0.0 if np.isnan(value) else value


def _make_cell_error(row: int, column: int, value: float) -> InputError:
    if np.isinf(value):
        return InputError(f"{format_cell(row, column, value)}; fill that value, or drop the row")
    return InputError(
        f"{format_cell(row, column, value)}, which makes its features overflow; "
        "rescale the data, or drop the row"
    )
