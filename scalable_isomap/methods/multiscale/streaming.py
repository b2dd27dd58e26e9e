"""The pass that interpolates every input row, and notes the rows that no prototype covers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.chunk_rows import ChunkRows
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import split_slice
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.methods.device_interpolation import DeviceInterpolator
from scalable_isomap.methods.extension import interpolate_values, split_interpolated_rows
from scalable_isomap.methods.interpolation import InterpolatedRows, Interpolator
from scalable_isomap.runtime import arrays
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import BLOCK_BYTES, Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import InputReference

#: A row is uncovered if it is this many k-NN distances from its nearest prototype.
UNCOVERED_DISTANCE_RATIO = 3
#: Each block reports up to this many of its uncovered rows.
MAX_UNCOVERED_ROWS_PER_BLOCK = 256
#: Beyond this many blocks, a task takes several, so that wide rows do not leave tiny chunks.
MIN_TASK_COUNT = 64
#: A task holds several copies of its results, which must fit its share of the memory.
MAX_TASK_ROW_COUNT = 2**18


@dataclass(frozen=True)
class InterpolationTask(InputReference):
    """The input rows, with a function of them that a stage's key need not describe."""

    rows: Rows
    interpolator: Interpolator
    #: For each node, the distance beyond which a row is uncovered.
    coverage_radii: Array

    @classmethod
    def from_interpolator(cls, rows: Rows, interpolator: Interpolator) -> InterpolationTask:
        kth_distances = read_kth_distances(interpolator.graph.neighbors).astype(float)
        return cls(rows, interpolator, UNCOVERED_DISTANCE_RATIO * kth_distances)


@stage
def interpolate_input(
    context: ExecutionContext, task: InterpolationTask, fingerprint: str, read_size: int
) -> tuple[BlockArray, BlockArray, Array, Array]:
    """Return each row's coordinates and nearest node, and uncovered rows with their distances.

    `fingerprint` identifies the prototypes' embedding, so that a rerun resumes only the same one.
    The input is read `read_size` rows at a time.
    """
    row_count = len(task.rows)
    shape = row_count, task.interpolator.coordinates.shape[1]
    max_rows = min(row_count / MIN_TASK_COUNT, MAX_TASK_ROW_COUNT)
    max_size = Blocks.from_row_bytes(row_count, 32 * shape[1], max_rows).size
    blocks = Blocks(row_count, max(max_size // read_size, 1) * read_size)
    chunks = _choose_chunk_height(blocks, 8 * shape[1]), shape[1]
    embedding = context.create_array("embedding", shape, np.float64, chunks)
    row_to_node = context.create_array(
        "row_to_node",
        (row_count,),
        np.int32,
        (_choose_chunk_height(blocks, 4),),
        is_compressed=True,
    )
    width = MAX_UNCOVERED_ROWS_PER_BLOCK
    uncovered = context.create_array("uncovered", (len(blocks), width, 2), float, (1, width, 2))
    arguments = (row_to_node, uncovered, task, read_size)
    context.fill_array("interpolation", embedding, _fill_block, enumerate(blocks), *arguments)
    rows, distances = uncovered[:].reshape(-1, 2).T
    return embedding, row_to_node, rows[rows >= 0].astype(int), distances[rows >= 0]


def choose_read_size(task: InterpolationTask) -> int:
    """Return the rows that are read at a time: whole chunks, or one block of queries."""
    if isinstance(task.rows, ChunkRows):
        return task.rows.get_blocks().size
    return _choose_query_size(task)


def _choose_query_size(task: InterpolationTask) -> int:
    """Return the rows that are interpolated at a time."""
    size = split_interpolated_rows(task.interpolator.graph, len(task.rows)).size
    if isinstance(task.interpolator, DeviceInterpolator):
        # Launching a batch's kernels takes longer than running them, so it has two blocks of rows.
        return max(size, Blocks.from_row_bytes(0, task.rows.row_bytes / 2).size)
    return size


def _choose_chunk_height(blocks: Blocks, row_bytes: int) -> int:
    """Return the divisor of the block size that is nearest to the usual chunk, from above."""
    max_count = max(blocks.size * row_bytes // arrays.CHUNK_BYTES, 1)
    count = max(count for count in range(1, max_count + 1) if blocks.size % count == 0)
    return min(blocks.size // count, blocks.total)


def estimate_interpolation(
    row_count: int, dimension_count: int, prototype_bytes: float
) -> ResourceEstimate:
    """Estimate the resources of `interpolate_input`, whose prototypes have `prototype_bytes`."""
    return ResourceEstimate(
        "interpolation",
        serial_bytes=(dimension_count + 1) * prototype_bytes,
        shared_bytes=prototype_bytes,
        thread_bytes=(dimension_count + 4) * BLOCK_BYTES,
        disk_bytes=row_count * (8 * dimension_count + 4),
        pass_count=1,
    )


def _fill_block(
    embedding: BlockArray,
    row_to_node: BlockArray,
    uncovered: BlockArray,
    task: InterpolationTask,
    read_size: int,
    indexed_block: tuple[int, slice],
) -> None:
    block_index, block = indexed_block
    result = InterpolatedRows.concatenate(
        [
            result
            for rows in split_slice(block, read_size)
            for result in _interpolate_slice(task, rows)
        ]
    )
    embedding[block] = result.coordinates
    row_to_node[block] = result.nodes
    rows = np.flatnonzero(result.distances > task.coverage_radii[result.nodes])
    rows = rows[:: len(rows) // (MAX_UNCOVERED_ROWS_PER_BLOCK + 1) + 1][
        :MAX_UNCOVERED_ROWS_PER_BLOCK
    ]
    reported = np.full((1, MAX_UNCOVERED_ROWS_PER_BLOCK, 2), -1.0)
    reported[0, : len(rows)] = np.column_stack([block.start + rows, result.distances[rows]])
    uncovered[block_index : block_index + 1] = reported


def _interpolate_slice(task: InterpolationTask, rows: slice) -> Iterator[InterpolatedRows]:
    """Read `rows` at once, and interpolate them in blocks of queries."""
    values = task.rows.read(rows)
    for block in Blocks(rows.stop - rows.start, _choose_query_size(task)):
        yield interpolate_values(
            task.interpolator, task.rows, values[block], rows.start + block.start
        )
