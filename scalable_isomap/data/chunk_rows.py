"""Reading a chunked array in whole chunks, so that a fit can stream it without a copy."""

import math
from typing import Any

import numpy as np

from scalable_isomap.data.adapters import DaskRows
from scalable_isomap.data.array_rows import ArrayRows
from scalable_isomap.data.decoding import fill_masked
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import RowView
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: Each thread holds a few copies of a row of chunks, so an array with larger ones is copied.
MAX_CHUNK_ROW_BYTES = 2**27


class ChunkRows(RowView):
    """The rows of `inner`, whose blocks are multiples of `chunk_height` rows."""

    def __init__(self, inner: Rows, chunk_height: int) -> None:
        super().__init__(inner, inner.shape)
        chunks_per_block = max(inner.get_blocks().size // chunk_height, 1)
        self.blocks = Blocks(len(inner), chunks_per_block * chunk_height)

    def get_blocks(self) -> Blocks:
        return self.blocks

    def needs_copy(self, on_cluster: bool) -> bool:
        return self.is_in_memory and on_cluster

    def read(self, block: slice) -> Array:
        if not isinstance(self.inner, DaskRows):
            return np.asarray(self.inner.read(block))
        values = self.inner.array[block].compute(scheduler="synchronous")  # already in a task
        return np.require(fill_masked(values, self.dtype), requirements=["C", "A"])


def align_blocks_with_chunks(rows: Rows, on_cluster: bool) -> Rows:
    """Return lazy `rows` as `ChunkRows` if each block can then be read at the cost of its size."""
    if isinstance(rows, ArrayRows) and rows.is_lazy:
        chunk_height = rows.chunks[0]
    elif isinstance(rows, DaskRows) and not rows.client:
        chunk_height = _find_independent_chunk_height(rows.array, on_cluster)
    else:
        return rows
    if chunk_height * rows.row_bytes > MAX_CHUNK_ROW_BYTES:
        return rows
    return ChunkRows(rows, int(chunk_height))


def _find_independent_chunk_height(array: Any, on_cluster: bool) -> float:
    """Return the height of a Dask array's chunks, or infinity if they differ or share tasks."""
    from dask.core import flatten, istask
    from dask.optimization import cull

    heights = array.chunks[0]
    if set(heights[:-1]) - {heights[0]} or heights[-1] > heights[0]:
        return math.inf
    graph = dict(array.__dask_graph__())
    seen_tasks: set[Any] = set()
    for keys in array.__dask_keys__():
        subgraph = cull(graph, list(flatten(keys)))[0]
        tasks = {key for key, node in subgraph.items() if istask(node)}
        # Every worker would receive all the data that the graph holds.
        holds_data = on_cluster and any(isinstance(node, np.ndarray) for node in subgraph.values())
        if holds_data or not seen_tasks.isdisjoint(tasks):
            return math.inf
        seen_tasks |= tasks
    return int(heights[0])
