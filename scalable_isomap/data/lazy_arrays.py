"""Arrays in files, wrapped so that any thread can slice them as it would slice an ndarray."""

import mmap
import os
import threading
from typing import Any

import numpy as np

from scalable_isomap.data.decoding import fill_masked
from scalable_isomap.data.locations import is_url, read_byte_range
from scalable_isomap.runtime.arrays import Array

#: A region is read in parts that span at most this much of the file. The kernel maps whole runs
#: of cached pages, so a block of a column-major array would otherwise make the file resident.
MAX_SPAN_BYTES = 2**23
#: The shortest run of consecutive bytes that is read efficiently, from a disk and from a URL.
MIN_LOCAL_RUN_BYTES = 2**12
MIN_REMOTE_RUN_BYTES = 2**20
#: The netCDF C library is not thread-safe, even across files.
_NETCDF_LOCK = threading.Lock()


class MappedArray:
    """An array in a file, mapped anew for each read, since mapped pages count as memory in use.

    An array at a URL is read by range requests. A region indexes the leading axes.
    """

    def __init__(
        self, path: str, shape: tuple[int, ...], dtype: Any, offset: int, strides: tuple[int, ...]
    ) -> None:
        self.path = path if is_url(path) else os.path.abspath(path)
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.offset = offset
        self.strides = strides

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of a short run of consecutive elements, which are best read together."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        if len(axes) < 2:
            return None
        run_axis = min(axes, key=lambda axis: abs(self.strides[axis]))
        run_bytes = MIN_REMOTE_RUN_BYTES if is_url(self.path) else MIN_LOCAL_RUN_BYTES
        length = min(run_bytes // self.dtype.itemsize or 1, self.shape[run_axis])
        return tuple(length if axis == run_axis else 1 for axis in range(len(self.shape)))

    @classmethod
    def from_memmap(cls, array: np.memmap[Any, Any]) -> MappedArray | Array:
        """Wrap a memory map or a view of one. Return an ndarray if its file lacks its values."""
        root: Any = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        if not (isinstance(root.base, mmap.mmap) and array.filename and array.size):
            return np.asarray(array)
        offset = root.offset + array.ctypes.data - root.ctypes.data
        remapped = cls(str(array.filename), array.shape, array.dtype, offset, array.strides)
        try:  # the file may have been removed or replaced since it was mapped
            is_same = all(remapped[row].tobytes() == array[row].tobytes() for row in (0, -1))
        except OSError, TypeError, ValueError:
            is_same = False
        return remapped if is_same and root.mode != "c" else np.asarray(array)

    def __getitem__(self, region: Any) -> Array:
        index = [entry for entry in np.index_exp[region] if entry is not Ellipsis]
        index += [slice(None)] * (len(self.shape) - len(index))
        offset = self.offset
        shape = []
        strides = []
        for entry, size, stride in zip(index, self.shape, self.strides, strict=True):
            selected = range(size)[entry]
            if isinstance(selected, range):
                shape.append(len(selected))
                strides.append(selected.step * stride)
                selected = selected.start
            offset += selected * stride
        values = np.empty(shape, self.dtype)
        if values.size:
            self._read_into(values, offset, tuple(strides))
        return values

    def _read_into(self, values: Array, offset: int, strides: tuple[int, ...]) -> None:
        """Fill `values` with the elements that start at `offset` and have these `strides`."""
        extents = [stride * (size - 1) for stride, size in zip(strides, values.shape, strict=True)]
        start = offset + sum(extent for extent in extents if extent < 0)
        stop = offset + sum(extent for extent in extents if extent > 0) + values.itemsize
        if stop - start > MAX_SPAN_BYTES and values.size > 1:
            axis = max(range(values.ndim), key=lambda axis: abs(extents[axis]))
            step = max(min(MAX_SPAN_BYTES // abs(strides[axis]), values.shape[axis] - 1), 1)
            for first in range(0, values.shape[axis], step):
                part = values[(slice(None),) * axis + (slice(first, first + step),)]
                self._read_into(part, offset + first * strides[axis], strides)
            return
        if is_url(self.path):
            buffer: Any = read_byte_range(self.path, start, stop)
        else:
            start -= start % mmap.ALLOCATIONGRANULARITY
            with open(self.path, "rb") as file:
                buffer = mmap.mmap(
                    file.fileno(), stop - start, access=mmap.ACCESS_READ, offset=start
                )
        values[...] = np.ndarray(values.shape, self.dtype, buffer, offset - start, strides)


def open_hdf5(path: str) -> Any:
    """Open an HDF5 file for reading, whether or not this or another process has it open."""
    import h5py

    try:  # a lock fails beside another process's writer, and on some network file systems
        return h5py.File(path, "r", locking=False)
    except OSError:  # all handles of a file in one process must have the same `locking`
        return h5py.File(path, "r")


class Hdf5Array:
    """An open h5py dataset that can be pickled: a worker reopens it by its path and name."""

    def __init__(self, dataset: Any) -> None:
        self.path = os.path.abspath(dataset.file.filename)
        self.name = dataset.name
        self.shape = dataset.shape
        self.dtype = dataset.dtype
        self.chunks = dataset.chunks
        self.dataset = dataset

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"dataset": None}

    def __getitem__(self, region: Any) -> Array:
        if self.dataset is None:
            self.dataset = open_hdf5(self.path)[self.name]
        return np.asarray(self.dataset[region])


class NetCdfArray:
    """A netCDF4 variable, which applies its own attributes, with NaN for its masked elements."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self.shape = variable.shape
        # `variable.dtype` is that of the packed values, so read one element, or none if empty.
        with _NETCDF_LOCK:
            dtype = np.asarray(variable[(slice(0, 1),) * variable.ndim]).dtype
        self.dtype = np.result_type(dtype, np.float32) if dtype.kind in "iuf" else dtype

    def __getitem__(self, region: Any) -> Array:
        with _NETCDF_LOCK:
            values = self.variable[region]
        return fill_masked(values, self.dtype)


class TransposedArray:
    """A lazy array with its axes permuted, as `array.transpose(axes)` would be."""

    def __init__(self, array: Any, axes: tuple[int, ...]) -> None:
        self.array = array
        self.axes = axes
        self.dtype = array.dtype
        self.shape = tuple(array.shape[axis] for axis in axes)
        chunks = getattr(array, "chunks", None)
        self.chunks = chunks and tuple(chunks[axis] for axis in axes)

    def __getitem__(self, region: Any) -> Array:
        slice_by_axis = dict(zip(self.axes, np.index_exp[region], strict=False))
        slices = tuple(slice_by_axis.get(axis, slice(None)) for axis in range(len(self.axes)))
        return np.asarray(self.array[slices]).transpose(self.axes)
