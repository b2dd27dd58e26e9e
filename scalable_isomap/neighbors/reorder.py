"""Copying rows into node order, when they may not fit in memory."""

import math

import numpy as np

from scalable_isomap.data.rows import Rows, StoredRows
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes

#: The sorted runs merged in one pass. A task reads a partly used chunk of each, which limits this.
MERGE_FAN_IN = 128
#: Beyond this many blocks their size is doubled, as a merge reads the square of that many chunks.
MAX_SMALL_BLOCK_COUNT = 16


def reorder_rows(
    context: ExecutionContext, name: str, rows: Rows, node_to_row: Array
) -> BlockArray:
    """Return the array `name`, with the values of `rows[node_to_row]`.

    Reading scattered rows from disk costs as much as reading the whole array, so rows on disk go
    through an external merge sort: each block is sorted, and runs are merged until one is left.
    """
    blocks = _make_blocks(len(node_to_row), rows)
    shape = len(node_to_row), rows.shape[1]
    input_row_count = len(rows)
    source_indices = node_to_row
    run_length = blocks.size
    while run_length < input_row_count and not rows.is_in_memory:
        nodes = np.argsort(node_to_row // run_length, kind="stable")
        runs = context.create_array(f"{name}-runs-{run_length}", shape, rows.dtype, blocks)
        indices = context.persist_array(f"{name}-indices-{run_length}", source_indices[nodes])
        context.fill_array("sorting rows", runs, _copy_block, blocks, rows, indices)
        source_indices = np.empty_like(node_to_row)
        source_indices[nodes] = np.arange(len(nodes))
        rows = StoredRows(runs)
        run_length *= MERGE_FAN_IN
    target = context.create_array(name, shape, rows.dtype, blocks)
    indices = context.persist_array(f"{name}-indices", source_indices)
    context.fill_array("sorting rows", target, _copy_block, blocks, rows, indices)
    return target


def estimate_reordering(
    rows: Rows, stage_name: str = "copy of the rows", extra_bytes: float = 0, pass_count: int = 1
) -> ResourceEstimate:
    """Estimate numbering the nodes and reordering dense `rows` plus `extra_bytes` of others."""
    row_count = len(rows)
    total_bytes = row_count * rows.row_bytes + extra_bytes
    return ResourceEstimate(
        stage_name,
        serial_bytes=48 * row_count,
        shared_bytes=40 * row_count,
        thread_bytes=2 * estimate_block_bytes(total_bytes, row_count, _choose_block_multiple(rows))
        + 2 * estimate_block_bytes(total_bytes, row_count),
        disk_bytes=total_bytes * count_passes(rows) + 24 * row_count,
        pass_count=pass_count,
    )


def count_passes(rows: Rows) -> int:
    """Return how many times `reorder_rows` writes the rows."""
    run_count = 1 if rows.is_in_memory else len(_make_blocks(len(rows), rows))
    return 1 + math.ceil(math.log(run_count, MERGE_FAN_IN))


def _make_blocks(row_count: int, rows: Rows) -> Blocks:
    return Blocks.from_row_bytes(row_count, rows.row_bytes / _choose_block_multiple(rows), 2**20)


def _choose_block_multiple(rows: Rows) -> int:
    return (
        1 if len(Blocks.from_row_bytes(len(rows), rows.row_bytes)) <= MAX_SMALL_BLOCK_COUNT else 2
    )


def _copy_block(target: BlockArray, rows: Rows, indices: BlockArray, block: slice) -> None:
    target[block] = rows.take(indices[block])
