"""The pass that fits a feature step: a summary of each block, merged in the order of the rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scalable_isomap.data.passes import check_worker_access
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.data.views import RowView
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: A summary may be as large as a block, so with more blocks than this each task merges several.
MAX_TASK_COUNT = 256


class ObservedRows(RowView):
    """The rows of `inner`, of which `reduce_blocks` records a statistic without another pass."""

    def __init__(self, inner: Rows) -> None:
        super().__init__(inner, inner.shape)

    def read(self, block: slice) -> Matrix:
        return self.inner.read(block)

    @staticmethod
    @abstractmethod
    def observe_block(statistic: Any, values: Matrix, block: slice) -> Any:
        """Return a task's `statistic`, which is None at first, updated with a block."""

    @abstractmethod
    def record_statistic(self, statistic: Any, blocks: Sequence[slice]) -> None:
        """Record the `statistic` of the `blocks` of one task."""


def reduce_blocks[S](
    context: ExecutionContext,
    title: str,
    rows: Rows,
    blocks: Sequence[slice],
    summarize: Callable[[Matrix], S],
    merge: Callable[[S, S], S],
) -> S:
    """Return the merged `summarize(rows.read(block))` of `blocks`, computed in parallel.

    `merge` may modify its first argument. The order of merging depends only on `blocks`.
    """
    if rows.is_in_memory and context.resources.cluster:
        context = context.create_local_context()
    observer = rows if isinstance(rows, ObservedRows) else None
    source = observer.inner if observer is not None else rows
    check_worker_access(context, source)
    observe_block = observer.observe_block if observer is not None else None
    group_size = -(-len(blocks) // MAX_TASK_COUNT)
    groups = [blocks[group] for group in Blocks(len(blocks), group_size)]
    task = partial(_summarize_blocks, source, summarize, merge, observe_block)
    total = None
    results = context.iterate_results(title, task, groups, len(groups))
    for (summary, statistic), group in zip(results, groups, strict=True):
        total = summary if total is None else merge(total, summary)
        if observer is not None:
            observer.record_statistic(statistic, group)
    assert total is not None
    return total


def _summarize_blocks[S](
    rows: Rows,
    summarize: Callable[[Matrix], S],
    merge: Callable[[S, S], S],
    observe_block: Callable[[Any, Matrix, slice], Any] | None,
    blocks: Sequence[slice],
) -> tuple[S, Any]:
    total = None
    statistic = None
    for block in blocks:
        values = rows.read(block)
        total = summarize(values) if total is None else merge(total, summarize(values))
        if observe_block:
            statistic = observe_block(statistic, values, block)
    assert total is not None
    return total, statistic
