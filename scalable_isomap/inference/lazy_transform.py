"""Embedding the rows of a Dask array lazily, one chunk in each task."""

import copy
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import DaskRows, as_rows
from scalable_isomap.data.decoding import fill_masked
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import RowView
from scalable_isomap.data.windows import WindowRows
from scalable_isomap.errors import InputError
from scalable_isomap.inference.transform import RowMap
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import serial_blas


@dataclass(frozen=True)
class _ChunkTransform:
    """What each worker receives once: the model, and the views from input rows to features."""

    row_map: RowMap
    #: From the innermost to the outermost, each without its `inner` rows.
    views: tuple[RowView, ...]
    dtype: np.dtype[Any]
    allows_missing: bool

    def transform_chunk(self, chunk: Array) -> Array:
        rows = as_rows(fill_masked(chunk, self.dtype)).with_missing_allowed(self.allows_missing)
        for template in self.views:
            view = copy.copy(template)
            view.inner = rows
            view.shape = len(rows), template.shape[1]
            view.is_lazy = False  # each block is read once, so a copy would not pay
            rows = view
        # Dask decides how many chunks run at once, and bounds the memory of its workers.
        context = ExecutionContext(Settings(n_jobs=1))
        with serial_blas:
            return self.row_map.map_rows(context, rows, checks_memory=False)


def transform_dask_rows(context: ExecutionContext, model: Model, rows: Rows) -> Any:
    """Return the coordinates of `rows`, which are views of a Dask array, as a Dask array."""
    import dask
    import dask.array

    row_map = RowMap.from_model(model)
    row_map.check_rows(rows)
    source, views = _unwrap_views(rows)
    if not isinstance(source, DaskRows):  # a window may span chunks
        return dask.array.from_array(row_map.map_rows(context, rows))
    transform = _ChunkTransform(row_map, views, source.dtype, source.allows_missing)
    # One key that all tasks depend on. It is named explicitly, or Dask would hash the whole model.
    token = uuid.uuid4().hex
    shared_transform = dask.delayed(transform, name=f"model-{token}", traverse=False)
    chunks = source.array.rechunk({1: -1})
    return chunks.map_blocks(
        _transform_chunk,
        shared_transform,
        name=f"transform-{token}",
        chunks=(chunks.chunks[0], (row_map.output_column_count,)),
        meta=np.empty((0, 0)),
    )


def _unwrap_views(rows: Rows) -> tuple[Rows, tuple[RowView, ...]]:
    """Return the rows below the views that map each row by itself, and detached copies of those."""
    views: tuple[RowView, ...] = ()
    while isinstance(rows, RowView) and not isinstance(rows, WindowRows):
        view = copy.copy(rows)
        del view.inner
        views = (view, *views)
        rows = rows.inner
    return rows, views


def _transform_chunk(
    chunk: Array, transform: _ChunkTransform, block_id: tuple[int, int] = (0, 0)
) -> Array:
    if len(chunk) == 0:
        return np.empty((0, transform.row_map.output_column_count))
    try:
        return transform.transform_chunk(chunk)
    except InputError as error:
        raise InputError(f"in chunk {block_id[0]:,} of the rows of X: {error}") from error
