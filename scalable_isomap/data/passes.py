"""A pass over rows whose results return to the caller, from threads or from workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.runtime.context import ExecutionContext


class LoadedBlock(Rows):
    """One block of `rows`, which keeps its row indices. No other rows can be read."""

    is_in_memory = True

    def __init__(self, rows: Rows, block: slice) -> None:
        self.values = rows.read(block)
        self.block = block
        self.shape = rows.shape
        self.dtype = rows.dtype
        self.is_sparse = rows.is_sparse
        self.allows_missing = rows.allows_missing

    def read(self, block: slice) -> Matrix:
        return self.values[block.start - self.block.start : block.stop - self.block.start]


def map_row_blocks[R](
    context: ExecutionContext,
    title: str,
    task: Callable[[Rows, slice], R],
    rows: Rows,
    blocks: Sequence[slice],
    has_small_results: bool = False,
) -> Iterator[R]:
    """Yield `task(rows, block)` for each block in order. The task must read only that block.

    Workers read their own blocks, unless only this process holds the rows. They return
    several results at once if `has_small_results`.
    """
    cluster = context.resources.cluster
    if len(blocks) == 1:  # a few rows take less time than a task's bookkeeping
        return iter([task(rows, blocks[0])])
    if cluster and rows.is_in_memory:
        loaded_blocks = (LoadedBlock(rows, block) for block in blocks)
        block_task = partial(_process_loaded_block, task)
        return context.iterate_results(title, block_task, loaded_blocks, len(blocks))
    check_worker_access(context, rows)
    if cluster and has_small_results:
        return iter(context.map_grouped(title, partial(task, rows), blocks))
    return context.iterate_results(title, partial(task, rows), blocks, len(blocks))


def check_worker_access(context: ExecutionContext, rows: Rows) -> None:
    """Raise ClusterError if the context has workers that do not read the same `rows`."""
    if cluster := context.resources.cluster:
        cluster.check_data_access(rows.compute_sample_digest, "the input")


def _process_loaded_block[R](task: Callable[[Rows, slice], R], rows: LoadedBlock) -> R:
    return task(rows, rows.block)
