"""Validating a precomputed distance matrix, and mirroring one that is given as a triangle."""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix, Rows, SparseRows
from scalable_isomap.data.views import RowView
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.value_range import MatrixEntries, get_stored_values
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.context import ExecutionContext

type Triangle = Literal["lower", "upper"]

#: A negative entry is rounding error up to this fraction of its row's scale. That covers
#: `1 - cosine` in float32 on rows that are nearly parallel.
MAX_NEGATIVE_FRACTION = 1e-3
#: The same for a diagonal entry, which may be the square root of a float32 rounding error.
MAX_DIAGONAL_FRACTION = 1e-2
#: A dense row's scale is this quantile of its magnitudes, which one extreme distance cannot move.
ROW_SCALE_QUANTILE = 0.9
#: The fewest entries in a chunk of a transposed matrix, since Zarr has a cost for each chunk.
MIN_CHUNK_ENTRY_COUNT = 2**13


class ValidatedDistances(RowView):
    """A view that raises InputError when it reads entries that cannot be distances."""

    def __init__(self, inner: Rows, checks_diagonal: bool) -> None:
        super().__init__(inner, inner.shape)
        self.checks_diagonal = checks_diagonal

    def read(self, block: slice) -> Matrix:
        distances = self.inner.read(block)
        _check_nonnegative(distances, block.start)
        if self.checks_diagonal:
            _check_diagonal(distances, block.start)
        return distances


class MirroredTriangle(RowView):
    """The symmetric matrix that has the `triangle` of the dense matrix `inner`."""

    def __init__(self, inner: Rows, triangle: Triangle, transposed: BlockArray) -> None:
        super().__init__(inner, inner.shape)
        self.triangle = triangle
        self.transposed = transposed

    def read(self, block: slice) -> Array:
        is_empty = _mask_opposite_triangle(self.triangle, block, len(self))
        return np.where(is_empty, self.transposed[block], self.inner.read(block))


def mirror_triangle(context: ExecutionContext, rows: Rows) -> Rows:
    """Return the symmetric matrix if square `rows` hold only one triangle, and otherwise `rows`.

    The other triangle of a dense matrix may hold zeros or NaN. That of a sparse one stores nothing.
    """
    if rows.is_sparse:
        return _mirror_sparse_triangle(rows)
    triangle = _detect_triangle(context, rows)
    if triangle is None:
        return rows
    # A block of the result needs columns from all rows, so they are transposed once, in tiles.
    blocks = rows.get_blocks()
    chunk_height = max(blocks.size, MIN_CHUNK_ENTRY_COUNT // blocks.size)
    chunks = min(chunk_height, len(rows)), min(blocks.size, len(rows))
    context.check_disk(len(rows) * rows.row_bytes)
    transposed = context.create_array("transposed", rows.shape, rows.dtype, chunks)
    context.map("mirroring", _transpose_block, blocks, rows, transposed)
    return MirroredTriangle(rows, triangle, transposed)


def _check_nonnegative(distances: Matrix, first_row: int) -> None:
    """Raise InputError if an entry of a block is negative by more than rounding error."""
    is_negative = get_stored_values(distances) < 0
    if not is_negative.any():
        return
    entries = MatrixEntries.from_mask(distances, is_negative)
    tolerances = MAX_NEGATIVE_FRACTION * _compute_row_scales(distances)
    invalid = np.flatnonzero(-entries.values > tolerances[entries.rows])
    if len(invalid):
        # scikit-learn's checks look for the first four words.
        raise InputError(
            f"Negative values in data: {entries.describe_entry(invalid[0], first_row)}, and "
            f"{format_option('metric', 'precomputed')} needs distances of at least 0; correct that "
            "entry, or convert similarities to distances"
        )


def _check_diagonal(distances: Matrix, first_row: int) -> None:
    """Raise InputError if a block's diagonal differs from 0 by more than rounding error."""
    diagonal = distances.diagonal(first_row)
    if not diagonal.any():
        return
    invalid = np.flatnonzero(diagonal > MAX_DIAGONAL_FRACTION * _compute_row_scales(distances))
    if len(invalid):
        entries = MatrixEntries(invalid, first_row + invalid, diagonal[invalid])
        raise InputError(
            f"{entries.describe_entry(0, first_row)}, and {format_option('metric', 'precomputed')} "
            "needs a diagonal of 0; convert similarities to distances, or set the diagonal to 0"
        )


def _compute_row_scales(distances: Matrix) -> Array:
    """Return the magnitude of each row's large entries, against which rounding is judged."""
    if isinstance(distances, np.ndarray):
        return np.quantile(np.abs(distances), ROW_SCALE_QUANTILE, axis=1, method="higher")
    return abs(distances).max(axis=1).toarray()


def _mask_opposite_triangle(triangle: Triangle, block: slice, column_count: int) -> Array:
    """Return a mask of a block's entries that are neither in `triangle` nor on the diagonal."""
    rows = np.arange(block.start, block.stop)[:, None]
    columns = np.arange(column_count)
    return columns > rows if triangle == "lower" else columns < rows


def _is_within_triangle(rows: Rows, triangle: Triangle, block: slice) -> bool:
    """Return whether all of a block's entries outside `triangle` are zero or NaN."""
    outside = rows.read(block)[_mask_opposite_triangle(triangle, block, len(rows))]
    return not (np.abs(outside) > 0).any()


def _detect_triangle(context: ExecutionContext, rows: Rows) -> Triangle | None:
    """Return the triangle that holds all of a dense matrix's off-diagonal values, if one does."""
    emptiest_rows: dict[Triangle, int] = {"lower": 0, "upper": len(rows) - 1}
    for triangle, row in emptiest_rows.items():
        # One row shows that a full matrix is no triangle, which saves a pass over it.
        if _is_within_triangle(rows, triangle, slice(row, row + 1)) and all(
            context.map("mirroring", _is_within_triangle, rows.get_blocks(), rows, triangle)
        ):
            return triangle
    return None


def _transpose_block(rows: Rows, transposed: BlockArray, block: slice) -> None:
    transposed[:, block] = rows.read(block).T


def _mirror_sparse_triangle(rows: Rows) -> Rows:
    graph = rows.read(slice(0, len(rows))).tocoo(copy=False)
    if (graph.row < graph.col).any() == (graph.row > graph.col).any():
        return rows
    # Concatenation keeps stored zeros, which are edges. `graph + graph.T` would drop them.
    is_edge = graph.row != graph.col
    # A stored diagonal lets `transform` recognize each row as its own training row.
    diagonal = np.arange(len(rows), dtype=graph.row.dtype)
    values = np.r_[graph.data, graph.data[is_edge], np.zeros(len(rows), graph.dtype)]
    sources = np.r_[graph.row, graph.col[is_edge], diagonal]
    targets = np.r_[graph.col, graph.row[is_edge], diagonal]
    mirrored = SparseRows(csr_array((values, (sources, targets)), rows.shape))
    return mirrored.with_missing_allowed(rows.allows_missing)
