"""One interface to arrays that are held in memory, in Zarr or in both."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from scalable_isomap.runtime.blocks import Blocks, floor_power_of_two

if TYPE_CHECKING:
    from scalable_isomap.runtime.storage.store import Store

type Array = NDArray[Any]

#: Zarr spends about a millisecond on each chunk, and a scattered read fetches whole chunks.
CHUNK_BYTES = 2**20

#: Set while arrays are pickled as paths.
_pickled_lookup_cache: ContextVar[LookupCache | None] = ContextVar("lookup_cache", default=None)
_load_lock = threading.RLock()
_temporarily_loaded: weakref.WeakSet[BlockArray] = weakref.WeakSet()


@dataclass
class LookupCache:
    """The memory in which a worker keeps the arrays that a step's tasks look values up in."""

    free_bytes: float


class BlockArray:
    """An array that tasks write in whole chunks, and read once it is complete.

    A resident array counts against the memory budget and stays in memory. Any other is read from
    its store chunk by chunk, and is in memory only from `load_all` to `release_loaded_arrays`.
    """

    #: Set on a worker, which has no budget and no resident arrays.
    lookup_cache: LookupCache | None = None

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        chunks: tuple[int, ...],
        *,
        cached_values: Array | None = None,
        store: Store | None = None,
        path: str = "",
        is_resident: bool = False,
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.chunks = chunks
        self.cached_values = cached_values
        self.store = store
        self.path = path
        self.is_resident = is_resident
        self.is_compressed = False
        self._zarr_array: Any = None

    @classmethod
    def from_array(cls, values: Array) -> BlockArray:
        """Wrap a NumPy array, without a copy."""
        return cls(values.shape, values.dtype, values.shape, cached_values=values, is_resident=True)

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def is_pending(self) -> bool:
        """Whether the array is resident, and will be loaded when it is first read."""
        return self.is_resident and self.cached_values is None

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, region: Any, values: Any) -> None:
        if self.cached_values is not None:
            self.cached_values[region] = values
        if self.store:
            self.store.open_array(self.path)[region] = values

    def __getitem__(self, region: Any) -> Array:
        """Read a region of slices. The result may be a view, so do not write to it."""
        is_whole = isinstance(region, slice) and region == slice(None)
        cached = self._get_cached_values(is_lookup=is_whole)
        return self._read(region) if cached is None else cached[region]

    def load_all(self) -> Array:
        """Load the whole array, once for all threads. The stage's estimate must include it."""
        with _load_lock:
            if self.cached_values is None:
                self.cached_values = self._read(...)
                if not self.is_resident:
                    _temporarily_loaded.add(self)
            return self.cached_values

    def iter_chunks(self, indices: Array, axis: int = 0) -> Iterator[tuple[int, Array]]:
        """Yield `(start, values)` for each chunk along `axis` that contains any of `indices`.

        Negative indices are ignored. An array in memory is yielded as one chunk.
        """
        cached = self._get_cached_values()
        if cached is not None:
            yield 0, cached
            return
        size = self.chunks[axis]
        for start in (np.flatnonzero(np.bincount(indices[indices >= 0] // size)) * size).tolist():
            yield start, self._read((slice(None),) * axis + (slice(start, start + size),))

    def take(self, indices: Array, axis: int = 0) -> Array:
        """Copy the entries at `indices` along `axis`, as NumPy does. Reads each chunk once."""
        cached = self._get_cached_values()
        if cached is not None:
            return cached.take(indices, axis)
        result = np.empty((*self.shape[:axis], len(indices), *self.shape[axis + 1 :]), self.dtype)
        order = np.argsort(indices, kind="stable")
        sorted_indices = indices[order]
        for start, chunk in self.iter_chunks(indices, axis):
            first, stop = np.searchsorted(sorted_indices, [start, start + chunk.shape[axis]])
            destination = (slice(None),) * axis + (order[first:stop],)
            result[destination] = chunk.take(sorted_indices[first:stop] - start, axis)
        return result

    def gather(self, indices: Array, axis: int = 0) -> tuple[Array, Array]:
        """Return an array that contains the entries at `indices`, and their indices within it.

        An array in memory is returned without a copy.
        """
        cached = self._get_cached_values()
        if cached is not None:
            return cached, indices
        unique_indices, inverse = np.unique(indices, return_inverse=True)
        return self.take(unique_indices, axis), inverse.reshape(indices.shape).astype(indices.dtype)

    def list_row_blocks(self) -> list[slice]:
        """List row slices that cover the array, each of whole chunks and about one block."""
        return list(Blocks.from_chunks(len(self), self.chunks[0], self.row_bytes))

    def verify_chunks(self, rows: slice) -> None:
        """Raise CorruptChunkError if a chunk of these `rows` is missing or fails its checksum."""
        self._read(rows)

    def relocate(self, store: Store, path: str) -> None:
        """Copy the array to `path` in `store`, and read it from there from now on."""
        # The chunks of a stored array suit the way that it is read.
        self.chunks = write_array(self, store, path, self.chunks if self.store else None).chunks
        self.store = store
        self.path = path
        self.close()

    def create_in_store(self) -> None:
        """Create the array, without chunks, at its path in its store."""
        assert self.store
        self.store.create_array(
            self.path, self.shape, self.dtype, self.chunks, is_compressed=self.is_compressed
        )

    def close(self) -> None:
        """Make the next read open the stored array again."""
        self._zarr_array = None

    def _get_cached_values(self, is_lookup: bool = True) -> Array | None:
        """Return the array's values if they are in memory. A resident array is loaded first.

        So is one that fits in `lookup_cache`, unless only a slice is read, as one task's input is.
        """
        cached = self.cached_values
        if cached is None and is_lookup and self.lookup_cache:
            with _load_lock:
                if not self.is_resident and self.nbytes <= self.lookup_cache.free_bytes:
                    self.lookup_cache.free_bytes -= self.nbytes
                    self.is_resident = True
        return self.load_all() if cached is None and self.is_resident else cached

    def _read(self, region: Any) -> Array:
        assert self.store
        array = self._zarr_array
        if array is None:
            array = self.store.open_array(self.path)
            # The published array is opened for each read, since a later run may replace it.
            self._zarr_array = array if array.path == self.path else None
        with self.store.wrap_chunk_errors(self.path):
            return np.ascontiguousarray(array[region])

    def __reduce__(self) -> tuple[Any, ...]:
        if (lookup_cache := _pickled_lookup_cache.get()) and self.store:
            state = {"store": self.store, "path": self.path, "lookup_cache": lookup_cache}
            return BlockArray, (self.shape, self.dtype, self.chunks), state
        # A pickled model must outlive its store, which may be temporary.
        return unpickle_array, (self[...],)


def choose_chunk_shape(
    shape: tuple[int, ...], dtype: Any, max_rows: float = math.inf
) -> tuple[int, ...]:
    """Choose a chunk shape of whole rows, whose row count divides a block of `max_rows`."""
    row_bytes = max(math.prod(shape[1:]), 1) * np.dtype(dtype).itemsize
    row_count = floor_power_of_two(min(CHUNK_BYTES / row_bytes, max_rows))
    return tuple(max(size, 1) for size in (min(row_count, shape[0]), *shape[1:]))


def write_array(
    source: Array | BlockArray, store: Store, path: str, chunks: tuple[int, ...] | None = None
) -> BlockArray:
    """Copy `source` to a new array at `path` in `store`."""
    chunks = chunks or choose_chunk_shape(source.shape, source.dtype)
    array = BlockArray(source.shape, source.dtype, chunks, store=store, path=path)
    store.create_array(path, source.shape, source.dtype, chunks)
    for block in array.list_row_blocks():
        array[block] = source[block]
    return array


def unpickle_array(values: Array) -> BlockArray:
    """Rebuild a pickled array. Pickles name this function, so its name is part of the format."""
    return BlockArray.from_array(np.require(values, requirements=["C", "W"]))


@contextmanager
def pickle_arrays_as_paths(cache_bytes: float) -> Iterator[None]:
    """Within this block, pickle a stored array as its path, for a task on a cluster.

    The unpickled arrays keep up to `cache_bytes` in memory together.
    """
    token = _pickled_lookup_cache.set(LookupCache(cache_bytes))
    try:
        yield
    finally:
        _pickled_lookup_cache.reset(token)


def release_loaded_arrays() -> None:
    """Free the values that `load_all` has loaded for arrays that are not resident."""
    with _load_lock:
        for array in list(_temporarily_loaded):
            array.cached_values = None
        _temporarily_loaded.clear()
