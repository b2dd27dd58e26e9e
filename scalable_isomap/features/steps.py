"""Applying a feature step, which maps each row independently, to blocks of rows."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.data.views import RowView, concatenate_blocks, split_slice
from scalable_isomap.features.overflow import handle_overflow
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.executor import serial_blas

#: A sample consists of this many evenly spaced slices, since scattered rows cost a full pass.
SAMPLE_SLICE_COUNT = 128
#: The number of consecutive rows in each of those slices.
SAMPLE_SLICE_LENGTH = 16


class Step(Protocol):
    """A map from rows to features."""

    def __call__(self, block: Matrix) -> Matrix:
        """Return the features of each row. Those of a row that contains NaN contain NaN."""


class TransformedRows(RowView):
    """The output of `step` for the rows of `inner`, computed when it is read."""

    def __init__(self, inner: Rows, step: Step) -> None:
        first_row = _transform_block(inner, step, slice(0, 1))
        super().__init__(inner, (len(inner), first_row.shape[1]))
        self.step = step
        self.dtype = first_row.dtype
        self.is_sparse = issparse(first_row)
        self.is_lazy = True

    def get_blocks(self) -> Blocks:
        # Narrow rows computed from wide ones would otherwise be one block, on one thread.
        return Blocks(
            len(self), min(super().get_blocks().size, 4 * get_float_blocks(self.inner).size)
        )

    def read(self, block: slice) -> Matrix:
        input_blocks = split_slice(block, get_float_blocks(self.inner).size)
        with serial_blas:  # rounding must not depend on the thread count, or no rerun could resume
            return concatenate_blocks(
                [_transform_block(self.inner, self.step, each) for each in input_blocks]
            )


def _transform_block(rows: Rows, step: Step, block: slice) -> Matrix:
    """Apply `step` to a block of `rows`, and clip or report the features that overflow."""
    values = rows.read(block)
    with np.errstate(over="ignore", invalid="ignore"):
        features = step(values)
    handle_overflow(values, features, block.start, getattr(step, "clip_magnitude", None))
    return features


def get_float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 if it represents every value of `dtype`, and float64 otherwise."""
    return np.result_type(dtype, np.float32)


def get_float_blocks(rows: Rows) -> Blocks:
    """Return blocks of `rows` that have the standard size after conversion to floating point."""
    size_ratio = get_float_dtype(rows.dtype).itemsize / rows.dtype.itemsize
    return Blocks.from_row_bytes(len(rows), rows.row_bytes * (1 if rows.is_sparse else size_ratio))


def select_sample_blocks(rows: Rows) -> list[slice]:
    """Return blocks that form an evenly spaced sample of `rows`, or cover a small input."""
    slices = [slice(0, len(rows))]
    if len(rows) > SAMPLE_SLICE_COUNT * SAMPLE_SLICE_LENGTH:
        starts = np.linspace(0, len(rows) - SAMPLE_SLICE_LENGTH, SAMPLE_SLICE_COUNT).astype(int)
        slices = [slice(start, start + SAMPLE_SLICE_LENGTH) for start in starts.tolist()]
    block_size = get_float_blocks(rows).size
    return [block for row_slice in slices for block in split_slice(row_slice, block_size)]


def select_complete_rows(block: Matrix) -> Matrix:
    """Return the rows of `block` that contain neither NaN nor infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        if block.dtype.kind != "f" or np.isfinite(block.sum()):
            return block
        return block[np.flatnonzero(np.isfinite(block.sum(axis=1, dtype=np.float64)))]
