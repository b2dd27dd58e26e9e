"""Running tasks on this machine's cores."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

from scalable_isomap.runtime.blas import SerialBlas
from scalable_isomap.runtime.blas_buffers import map_blas_buffers
from scalable_isomap.runtime.cgroups import get_cpu_count

type Task = Callable[[Any], Any]
type ProgressCallback = Callable[[], object]

#: Tasks run inside this, so that their rounding does not depend on the thread count.
serial_blas = SerialBlas()


@cache
@serial_blas
def prepare_blas(thread_count: int) -> None:
    """Map the BLAS buffers of `thread_count` tasks, once in each process."""
    map_blas_buffers(thread_count)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs` to a thread count, by scikit-learn's convention."""
    if n_jobs is None:
        return 1
    return n_jobs if n_jobs > 0 else max(get_cpu_count() + 1 + n_jobs, 1)


class ThreadExecutor:
    """Runs each block's task on one of `thread_count` threads."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count

    def map(
        self, task: Task, items: Sequence[Any], advance: ProgressCallback = lambda: None
    ) -> list[Any]:
        """Return `task(item)` for each item, and call `advance()` as each one completes."""

        def run_task(index: int) -> Any:
            result = task(items[index])
            advance()
            return result

        if len(items) == 1 and self.thread_count > 1:  # a lone task may use BLAS's threads
            return [run_task(0)]
        prepare_blas(self.thread_count)
        with serial_blas:
            if self.thread_count == 1:
                return [run_task(index) for index in range(len(items))]
            run_on_thread = serial_blas(run_task)  # some libraries' limits are thread-local
            with ThreadPoolExecutor(self.thread_count) as pool:
                try:
                    return list(pool.map(run_on_thread, range(len(items))))
                finally:  # after a failure, only the tasks that have started are awaited
                    pool.shutdown(cancel_futures=True)

    def iterate_results(self, task: Task, items: Iterable[Any]) -> Iterator[Any]:
        """Yield `task(item)` for each item in order, one task for each thread ahead of the caller.

        The tasks must not write, since they may still run after the caller has stopped.
        """
        prepare_blas(self.thread_count)
        run_task = serial_blas(task)
        if self.thread_count == 1:
            yield from map(run_task, items)
            return
        with ThreadPoolExecutor(self.thread_count) as pool:
            yield from pool.map(run_task, items, buffersize=self.thread_count)

    def store_dask_array(self, source: Any, target: Any) -> None:
        """Compute the Dask array `source` into `target`, whose chunks it matches."""
        write_dask_array(source, partial(write_rows, target), self._compute_graph)

    def _compute_graph(self, graph: Any, keys: Any, **_: Any) -> Any:
        """Run a Dask graph. If a task fails, the others have stopped before this raises."""
        from dask.threaded import get

        with ThreadPoolExecutor(self.thread_count) as pool:
            return get(graph, keys, pool=pool)


def write_dask_array(source: Any, write_block: Callable[[Any], None], scheduler: Any) -> None:
    """Call `write_block((rows, values))` for each block of rows of the Dask array `source`."""
    import dask

    starts = accumulate(source.chunks[0], initial=0)
    blocks = zip(pairwise(starts), source.to_delayed().ravel(), strict=True)
    # With an explicit name, Dask does not hash everything that `write_block` refers to.
    writer = dask.delayed(write_block, name=f"write-{uuid.uuid4().hex}", pure=False)
    dask.compute(*(writer((slice(*rows), block)) for rows, block in blocks), scheduler=scheduler)


def write_rows(target: Any, block: tuple[slice, Any]) -> None:
    rows, values = block
    target[rows] = values
