"""Temporary files, which give random access to input that can only be read sequentially."""

import math
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from scalable_isomap.data.lazy_arrays import MappedArray
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext


def create_temporary_path(context: ExecutionContext) -> Path:
    """Return a new local path, which is removed with the temporary arrays of `context`."""
    from scalable_isomap.runtime.storage.temporary import TemporaryStore

    resources = context.resources
    store = resources.temporary_store or TemporaryStore(resources.settings.tmp_dir)
    resources.temporary_store = store
    if not (store.directory / "zarr.json").exists():
        store.write_group("", {})  # lets a later run delete a killed run's files
    return Path(store.directory, f"spool-{uuid.uuid4().hex}")


def map_file(path: Any, shape: tuple[int, ...], dtype: Any, offset: int = 0) -> MappedArray:
    """Return the C-ordered array that starts `offset` bytes into the file at `path`."""
    itemsize = np.dtype(dtype).itemsize
    strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return MappedArray(str(path), shape, dtype, offset, strides)


class Spool:
    """An array on disk that grows along its first axis."""

    def __init__(
        self, context: ExecutionContext, dtype: Any, row_shape: tuple[int, ...] = ()
    ) -> None:
        self.path = create_temporary_path(context)
        self.dtype = dtype
        self.row_shape = row_shape
        self.row_count = 0

    def append(self, values: Array) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)
        self.row_count += len(values)

    def map_array(self) -> MappedArray:
        """Return the rows that have been appended."""
        return map_file(self.path, (self.row_count, *self.row_shape), self.dtype)
