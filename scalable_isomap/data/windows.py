"""Sliding windows over signals. Windows are materialized only for the block that is read."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scalable_isomap.config.options import format_option
from scalable_isomap.data.passes import map_row_blocks
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import (
    RowView,
    compute_offsets,
    concatenate_blocks,
    intersect_segments,
    split_slice,
)
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("windows")
@dataclass(frozen=True)
class Windows:
    """Evenly spaced windows within each segment, which is a range of samples without a gap."""

    length: int
    step: int
    #: The index of each segment's first sample, counted over all files.
    segment_starts: Array
    #: The index of each segment's first window, followed by the number of windows.
    segment_indptr: Array

    def __len__(self) -> int:
        return int(self.segment_indptr[-1])

    def get_start_samples(self, window_indices: Array) -> Array:
        """Return the index of the first sample of each of these windows."""
        segments = np.searchsorted(self.segment_indptr, window_indices, side="right") - 1
        offsets = (window_indices - self.segment_indptr[segments]) * self.step
        return self.segment_starts[segments] + offsets


def locate_windows(
    signal: Rows,
    file_starts: Array,
    length: int,
    step: int,
    context: ExecutionContext | None,
) -> Windows:
    """Return the windows of `length` samples, every `step`, that cross no file boundary.

    `file_starts` holds each file's first sample, followed by the number of samples. With a
    `context`, a pass finds the samples that contain NaN, and no window includes one.
    """
    if signal.is_sparse:
        raise InputError(
            f"{format_option('window')} needs a dense signal; convert the sparse input"
        )
    gap_starts, gap_stops = _find_gaps(context, signal) if context else np.empty((2, 0), int)
    # A file boundary is an empty gap. One inside another gap gives a segment of negative length.
    segment_starts = np.sort(np.concatenate([file_starts[:-1], gap_stops]))
    segment_lengths = np.sort(np.concatenate([file_starts[1:], gap_starts])) - segment_starts
    if segment_lengths.max() < length:
        raise InputError(
            f"a window is {length:,} samples, and the longest segment of the signal without a gap "
            f"is {segment_lengths.max():,}; shorten {format_option('window')}, or check that the "
            f"signal has one sample in each row ({format_option('sample_axis')})"
        )
    has_window = segment_lengths >= length
    window_counts = (segment_lengths[has_window] - length) // step + 1
    return Windows(length, step, segment_starts[has_window], compute_offsets(window_counts))


def estimate_gap_search(signal: Rows) -> ResourceEstimate:
    """Estimate the memory of the pass that finds missing samples: a block and its mask."""
    block_bytes = min(_split_signal(signal).size, len(signal)) * signal.row_bytes
    return ResourceEstimate("search for gaps", thread_bytes=signal.read_bytes + 2 * block_bytes)


def _split_signal(signal: Rows) -> Blocks:
    return Blocks.from_row_bytes(len(signal), signal.row_bytes, 2**22)


def _find_gaps(context: ExecutionContext, signal: Rows) -> tuple[Array, Array]:
    """Return the start and stop indices of the ranges of samples that contain NaN."""
    boundaries = np.empty(0, int)
    if signal.dtype.kind == "f":
        blocks = list(_split_signal(signal))
        results = map_row_blocks(
            context, "finding gaps", _find_gap_boundaries, signal, blocks, has_small_results=True
        )
        boundaries = np.concatenate([boundaries, *results])
    return boundaries[::2], boundaries[1::2]


def _find_gap_boundaries(signal: Rows, block: slice) -> Array:
    is_missing = np.isnan(signal.read(block))
    if not is_missing.any():
        return np.empty(0, int)
    is_boundary = np.diff(is_missing.any(axis=1), prepend=False, append=False)
    return np.asarray(block.start + np.flatnonzero(is_boundary))


class WindowRows(RowView):
    """One row for each window, with the samples of its channels concatenated."""

    def __init__(self, signal: Rows, windows: Windows) -> None:
        super().__init__(signal, (len(windows), signal.shape[1] * windows.length))
        self.windows = windows

    def read(self, block: slice) -> Array:
        batch_size = Blocks.from_row_bytes(len(self), self.windows.step * self.inner.row_bytes).size
        return concatenate_blocks(
            [
                self._read_windows(int(self.windows.segment_starts[segment]), batch)
                for segment, segment_windows in intersect_segments(
                    self.windows.segment_indptr, block
                )
                for batch in split_slice(segment_windows, batch_size)
            ]
        )

    def _read_windows(self, segment_start: int, batch: slice) -> Array:
        """Read consecutive windows, where `batch` counts from the first one of their segment."""
        length = self.windows.length
        step = self.windows.step
        start = segment_start + batch.start * step
        stop = segment_start + (batch.stop - 1) * step + length
        samples = self.inner.read(slice(start, stop))
        return sliding_window_view(samples, length, axis=0)[::step].reshape(-1, self.shape[1])
