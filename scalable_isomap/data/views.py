"""Rows that are derived from other rows without copying them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from scalable_isomap.data.rows import Matrix, Rows, SparseRows
from scalable_isomap.runtime.arrays import Array


class RowView(Rows):
    """Rows that are read from `inner`, and inherit its dtype and flags."""

    def __init__(self, inner: Rows, shape: tuple[int, int]) -> None:
        self.inner = inner
        self.shape = shape
        self.dtype = inner.dtype
        self.is_sparse = inner.is_sparse
        self.allows_missing = inner.allows_missing
        self.is_lazy = inner.is_lazy
        self.is_in_memory = inner.is_in_memory
        self.read_bytes = inner.read_bytes

    @property
    def row_bytes(self) -> float:
        return self.inner.row_bytes if self.is_sparse else super().row_bytes


class SelectedColumns(RowView):
    """The columns of `inner` at `column_indices`. `select_columns` also handles sparse rows."""

    def __init__(self, inner: Rows, column_indices: Sequence[int] | Array) -> None:
        super().__init__(inner, (len(inner), len(column_indices)))
        self.column_indices = np.array(column_indices)

    def read(self, block: slice) -> Matrix:
        slices = split_slice(block, self.inner.get_blocks().size)
        return concatenate_blocks(
            [self.inner.read(rows)[:, self.column_indices] for rows in slices]
        )


class SlicedRows(RowView):
    """The rows of `inner` within `block`."""

    def __init__(self, inner: Rows, block: slice) -> None:
        super().__init__(inner, (block.stop - block.start, inner.shape[1]))
        self.start = block.start

    def read(self, block: slice) -> Matrix:
        return self.inner.read(slice(self.start + block.start, self.start + block.stop))


class RepeatedRows(RowView):
    """`sample`, repeated to `row_count` rows, from which a plan estimates a larger input."""

    def __init__(self, sample: Rows, row_count: int) -> None:
        super().__init__(sample, (row_count, sample.shape[1]))
        self.values = sample.read(slice(0, len(sample)))

    def read(self, block: slice) -> Matrix:
        return self.values[np.arange(block.start, block.stop) % len(self.inner)]


class PlaceholderRows(Rows):
    """Rows of ones that stand for an input which has not been opened, in an estimate."""

    is_lazy = True

    def __init__(self, shape: tuple[int, int], dtype: Any, nonzero_count: int = 0) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.is_sparse = nonzero_count > 0
        self.row_nonzero_count = nonzero_count / max(shape[0], 1)

    @property
    def row_bytes(self) -> float:
        return 8 + 12 * self.row_nonzero_count if self.is_sparse else super().row_bytes

    def read(self, block: slice) -> Matrix:
        shape = (block.stop - block.start, self.shape[1])
        if not self.is_sparse:
            return np.ones(shape, self.dtype)
        width = min(math.ceil(self.row_nonzero_count), shape[1])
        indices = np.tile(np.arange(width), shape[0])
        indptr = np.arange(shape[0] + 1) * width
        return csr_array((np.ones(len(indices), self.dtype), indices, indptr), shape)


class ConcatenatedRows(RowView):
    """Dense `segments` of equal width, concatenated along the rows."""

    def __init__(self, segments: Sequence[Rows]) -> None:
        self.segments = segments
        self.offsets = compute_offsets([len(segment) for segment in segments])
        super().__init__(segments[0], (int(self.offsets[-1]), segments[0].shape[1]))
        self.dtype = np.result_type(*{segment.dtype for segment in segments})
        self.is_lazy = any(segment.is_lazy for segment in segments)
        self.is_in_memory = any(segment.is_in_memory for segment in segments)
        self.read_bytes = max(segment.read_bytes for segment in segments)

    def read(self, block: slice) -> Array:
        blocks = [
            self.segments[index].read(rows)
            for index, rows in intersect_segments(self.offsets, block)
        ]
        return concatenate_blocks(blocks).astype(self.dtype, copy=False)


def select_columns(rows: Rows, column_indices: Sequence[int] | Array) -> Rows:
    """Return the columns of `rows` at `column_indices`: a view if dense, a copy if sparse."""
    if np.array_equal(column_indices, np.arange(rows.shape[1])):
        return rows
    view = SelectedColumns(rows, column_indices)
    if not rows.is_sparse:
        return view
    return SparseRows(view.read(slice(0, len(rows))), allows_missing=rows.allows_missing)


def concatenate_rows(segments: Sequence[Rows]) -> Rows:
    """Concatenate rows of equal width. The result is sparse if any segment is."""
    if len(segments) == 1:
        return segments[0]
    if any(segment.is_sparse for segment in segments):
        matrices = [SparseRows(rows.read(slice(0, len(rows)))).matrix for rows in segments]
        return SparseRows(vstack(matrices))
    return ConcatenatedRows(segments)


def compute_offsets(counts: Any) -> Array:
    """Return the first row of each consecutive segment of `counts` rows, and then the total."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def intersect_segments(offsets: Array, block: slice) -> list[tuple[int, slice]]:
    """Return the index of each segment that intersects `block`, and the intersection within it.

    Segment `i` has the rows from `offsets[i]` to `offsets[i + 1]`.
    """
    first, last = np.searchsorted(offsets, [block.start, block.stop - 1], side="right") - 1
    intersections = []
    for index in range(first, last + 1):
        start = int(offsets[index])
        stop = int(offsets[index + 1])
        if start < stop:
            rows = slice(max(block.start - start, 0), min(block.stop, stop) - start)
            intersections.append((index, rows))
    return intersections


def split_slice(block: slice, size: int) -> list[slice]:
    """Split `block` into consecutive slices of at most `size` rows."""
    starts = range(block.start, block.stop, size)
    return [slice(start, min(start + size, block.stop)) for start in starts]


def concatenate_blocks(blocks: Sequence[Matrix]) -> Matrix:
    """Concatenate blocks of rows into one C-ordered array or one CSR array."""
    if isinstance(blocks[0], np.ndarray):
        return np.ascontiguousarray(blocks[0] if len(blocks) == 1 else np.concatenate(blocks))
    return vstack(blocks, format="csr").sorted_indices()
