"""The rows of an array that supports NumPy's slicing, read and copied along its chunks."""

import math
from itertools import pairwise, product
from typing import Any

import numpy as np

from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.data.rows import Rows, get_working_dtype
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: Zarr decodes the chunks of a region concurrently, so larger ones are requested one at a time.
MAX_CONCURRENT_CHUNK_BYTES = 2**22


class ArrayRows(Rows):
    """The rows of an array that supports NumPy's slicing. Axes after the first are flattened.

    Pass `is_in_memory=True` for an array that only this process can read, such as one in a
    temporary file. An ndarray always counts as in memory. `read_bytes` is for a reader that knows
    more than the array's `chunks` imply.
    """

    def __init__(self, array: Any, *, is_in_memory: bool = False, read_bytes: float = 0) -> None:
        self.array = array
        self.shape = array.shape[0], math.prod(array.shape[1:])
        self.dtype = get_working_dtype(array.dtype)
        self.is_in_memory = is_in_memory or isinstance(array, np.ndarray)
        chunks = getattr(array, "chunks", None)
        self.read_bytes = read_bytes or ReadCost.from_chunks(chunks, array.dtype).read_bytes
        self.chunks = chunks or (1, *array.shape[1:])
        self.chunk_bytes = math.prod(chunks) * array.dtype.itemsize if chunks else 0
        # Reading blocks from chunks of many more rows would decode each chunk many times.
        self.is_lazy = min(self.chunks[0], len(self)) > 2 * self.get_blocks().size

    def read(self, block: slice) -> Array:
        return self._flatten_samples(self._read_region((block,)))

    def take(self, indices: Array) -> Array:
        if isinstance(self.array, np.ndarray):
            return self._flatten_samples(self.array[indices])
        return super().take(indices)

    def needs_copy(self, on_cluster: bool) -> bool:
        is_single_read = len(self.get_blocks()) == 1 and not (self.is_in_memory or on_cluster)
        return is_single_read or super().needs_copy(on_cluster)

    def estimate_copy(self) -> ResourceEstimate:
        if not self.is_lazy:
            return super().estimate_copy()
        height, width = self._choose_tile_shape()
        band_bytes = min(height, self.chunks[0], len(self)) * width * self.array.dtype.itemsize
        # `read_bytes` includes one decoded chunk. Its buffers are freed before a block is encoded.
        decoding_bytes = self.read_bytes + max(band_bytes - self.chunk_bytes, 0)
        return ResourceEstimate(
            "reading",
            thread_bytes=max(decoding_bytes, band_bytes + 2 * blocks.BLOCK_BYTES),
            hint="save the input with smaller chunks",
        )

    def _write_copy(self, context: ExecutionContext) -> BlockArray:
        """Copy tiles of whole source chunks into target chunks that have one block's rows."""
        if not self.is_lazy:
            return super()._write_copy(context)
        height, width = self._choose_tile_shape()
        target_chunks = (self.get_blocks().size, width)
        target = context.create_array("input", self.shape, self.dtype, target_chunks)
        tiles = product(Blocks(len(self), height), Blocks(self.shape[1], width))
        context = context.create_local_context() if self.is_in_memory else context
        context.map("reading", _copy_tile, tiles, self, target)
        return target

    @property
    def inner_size(self) -> int:
        """The columns for each index of the array's second axis."""
        return math.prod(self.array.shape[2:])

    def _choose_tile_shape(self) -> tuple[int, int]:
        """Return the rows and the flattened columns that one task of the copy writes."""
        block_size = self.get_blocks().size
        chunk_width = min(math.prod(self.chunks[1:2]) * self.inner_size, self.shape[1])
        row_bytes = chunk_width * self.array.dtype.itemsize
        # A tile spans every axis after the second. If that is too much, chunks are decoded again.
        max_height = max(4 * blocks.BLOCK_BYTES, self.chunk_bytes) // row_bytes
        height = -(-min(self.chunks[0], len(self), max_height or 1) // block_size) * block_size
        chunk_count = max(2 * blocks.BLOCK_BYTES // (height * row_bytes), 1)
        return height, min(chunk_count * chunk_width, self.shape[1])

    def _read_region(self, region: tuple[slice, ...]) -> Any:
        """Read slices of the leading axes, which have explicit bounds."""
        if self.chunk_bytes <= MAX_CONCURRENT_CHUNK_BYTES:
            return self.array[region if region[1:] else region[0]]
        region += tuple(slice(0, size) for size in self.array.shape[len(region) :])
        parts = list(product(*map(_split_at_multiples, region, self.chunks, strict=True)))
        if len(parts) == 1:
            return self.array[region]
        values = np.empty([axis.stop - axis.start for axis in region], self.array.dtype)
        for part in parts:
            starts = (axis.start for axis in region)
            values[tuple(map(_shift_slice, part, starts, strict=True))] = self.array[part]
        return values

    def _flatten_samples(self, values: Any) -> Array:
        return np.require(np.asarray(values), self.dtype, ["C", "A"]).reshape(-1, self.shape[1])


def _copy_tile(rows: ArrayRows, target: BlockArray, tile: tuple[slice, slice]) -> None:
    """Copy a tile, holding the rows of one source chunk at a time."""
    tile_rows, columns = tile
    second_axis = slice(columns.start // rows.inner_size, columns.stop // rows.inner_size)
    for band in _split_at_multiples(tile_rows, rows.chunks[0]):
        values = np.asarray(rows._read_region((band, second_axis)[: len(rows.array.shape)]))
        # As many target chunks as make one block, since each write has an overhead.
        size = Blocks.from_chunks(0, target.chunks[0], target.chunks[1] * rows.dtype.itemsize).size
        for block in _split_at_multiples(band, size):
            part = np.ascontiguousarray(values[_shift_slice(block, band.start)], rows.dtype)
            target[block, columns] = part.reshape(len(part), -1)
        del values, part


def _split_at_multiples(indices: slice, size: int) -> list[slice]:
    first_boundary = (indices.start // size + 1) * size
    boundaries = [indices.start, *range(first_boundary, indices.stop, size), indices.stop]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def _shift_slice(indices: slice, origin: int) -> slice:
    return slice(indices.start - origin, indices.stop - origin)
