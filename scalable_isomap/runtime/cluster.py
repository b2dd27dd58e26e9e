"""Running tasks on dask.distributed workers, which share the store with the client."""

import math
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from types import NoneType
from typing import Any

import cloudpickle

from scalable_isomap import __version__
from scalable_isomap.config.interface import get_interface, use_interface
from scalable_isomap.errors import ClusterError
from scalable_isomap.runtime.arrays import pickle_arrays_as_paths
from scalable_isomap.runtime.budget import OVERHEAD_BYTES, ResourceEstimate, make_budget_error
from scalable_isomap.runtime.executor import (
    ProgressCallback,
    Task,
    prepare_blas,
    serial_blas,
    write_dask_array,
    write_rows,
)

#: Dask pauses a worker at 80% of its memory limit.
USABLE_MEMORY_FRACTION = 0.75
#: The memory of a worker that has imported the libraries and runs no task.
WORKER_BASELINE_BYTES = 200_000_000 + OVERHEAD_BYTES
#: Batch systems start workers some time after the scheduler.
WORKER_TIMEOUT_SECONDS = 120
#: The most spare memory in which a worker keeps arrays, each of which it reads whole for one step.
MAX_WORKER_CACHE_BYTES = 2**28
#: A pickled function up to this size travels with each task, which costs less than a dependency.
MAX_INLINE_PAYLOAD_BYTES = 2**13
#: Nor does any function travel with each task if its copies would together exceed this size.
MAX_TOTAL_PAYLOAD_BYTES = 2**26
#: Dask queues a step with more tasks than this for each thread, and spreads them over all workers.
#: It would run the tasks of a smaller step on the one worker that holds their dependency.
MIN_QUEUED_TASKS_PER_THREAD = 2
#: Tasks that are submitted ahead of the caller for each thread, so that no worker waits for it.
PENDING_TASKS_PER_THREAD = 4

_deserialization_lock = threading.Lock()


class Cluster:
    """Runs each block's task on a worker. Tasks carry paths, and arrays go through the store."""

    def __init__(self, client: Any) -> None:
        self.owns_client = isinstance(client, str)
        self.client = _connect_client(client) if self.owns_client else client
        try:
            self.client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            self.close()
            raise ClusterError("the Dask cluster has no workers; start some first") from error
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        #: The largest thread count of a worker.
        self.thread_count = max(worker["nthreads"] for worker in workers)
        self.total_thread_count = sum(worker["nthreads"] for worker in workers)
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        self.worker_memory_limit = min(limits, default=None)
        #: The memory that the reserved stages leave free in every worker.
        self.cache_bytes: float = 0

    def close(self) -> None:
        """Free what the workers hold for the last step, and close a client that this opened."""
        with suppress(OSError, RuntimeError):  # the connection is lost, and so is the cache
            self.client.run(_clear_task_cache, on_error="ignore")
        if self.owns_client:
            self.client.close()

    def check_package_version(self) -> None:
        """Raise ClusterError unless every worker has the client's version of this package."""
        # A string, since a worker without the package could not unpickle one of its functions.
        versions = self.client.run(
            eval, "__import__('scalable_isomap').__version__", on_error="return"
        )
        for worker, version in versions.items():
            if version != __version__:
                raise ClusterError(
                    f"worker {worker} does not have scalable-isomap {__version__} ({version}); "
                    "install the same version on every worker"
                )

    def check_data_access(self, probe: Callable[[], object], description: str) -> None:
        """Raise ClusterError unless `probe()` returns the same on every worker as it does here.

        `description` names the data that `probe` reads.
        """
        hint = "put it on storage that the client and every worker reach by the same path or URL"
        try:
            payload = _serialize_task(probe)
        except (TypeError, pickle.PicklingError) as error:
            raise ClusterError(
                f"{description} cannot be sent to workers ({error}); {hint}"
            ) from error
        expected = probe()
        for worker, actual in self.client.run(_run_task, payload, on_error="return").items():
            if actual != expected:
                cause = actual if isinstance(actual, Exception) else "it reads other values there"
                raise ClusterError(f"worker {worker} cannot see {description} ({cause}); {hint}")

    def check_memory(self, estimates: Sequence[ResourceEstimate]) -> None:
        """Raise BudgetError unless every stage's tasks fit in every worker."""
        spare_bytes = check_worker_memory(estimates, self.worker_memory_limit, self.thread_count)
        self.cache_bytes = min(USABLE_MEMORY_FRACTION * spare_bytes, MAX_WORKER_CACHE_BYTES)

    def map(
        self, task: Task, items: Sequence[Any], advance: ProgressCallback = lambda: None
    ) -> list[Any]:
        """Return `task(item)` for each item, and call `advance()` as each one completes."""
        from distributed import as_completed

        submit_items = self._create_submitter(task, len(items))
        futures = submit_items(items, 0)
        index_by_key = {future.key: index for index, future in enumerate(futures)}
        results = [None] * len(items)
        with self._watch_futures(futures):
            for batch in as_completed(futures, loop=self.client.loop).batches():
                # A task that writes to the store returns None, which needs no request.
                fetched = [future for future in batch if future.type is not NoneType]
                for future, result in zip(fetched, self.client.gather(fetched), strict=True):
                    results[index_by_key[future.key]] = result
                for future in batch:
                    future.release()
                    advance()
        return results

    def iterate_results(self, task: Task, items: Iterable[Any], count: int) -> Iterator[Any]:
        """Yield `task(item)` for `count` items in order, a few tasks ahead of the caller."""
        submit_items = self._create_submitter(task, count)
        futures: deque[Any] = deque()
        with self._watch_futures(futures):
            for index, item in enumerate(items):
                futures.extend(submit_items([item], index))
                if len(futures) >= PENDING_TASKS_PER_THREAD * self.total_thread_count:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()

    def store_dask_array(self, source: Any, target: Any) -> None:
        """Compute the Dask array `source` into `target`, whose chunks it matches."""
        payload = _serialize_task(partial(write_rows, target))
        write_dask_array(source, partial(_run_task, payload), self.client)

    def _create_submitter(
        self, task: Task, count: int
    ) -> Callable[[Sequence[Any], int], list[Any]]:
        """Return a function that submits some of `count` items, given the index of the first."""
        import dask

        # A model, or a block that only the client holds, has no other way to the workers.
        allow_large_graph = partial(
            dask.config.set, {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        )
        name = f"{_get_task_name(task)}-{uuid.uuid4().hex}"
        payload = _serialize_task(task, self.cache_bytes, self.thread_count)
        is_queued = count > MIN_QUEUED_TASKS_PER_THREAD * self.total_thread_count
        max_bytes = (
            MAX_INLINE_PAYLOAD_BYTES if is_queued else MAX_TOTAL_PAYLOAD_BYTES / max(count, 1)
        )
        if len(payload) > max_bytes:
            # A task rather than scattered data, so that Dask can recompute it if its worker dies.
            with allow_large_graph():
                payload = self.client.submit(bytes, payload, pure=False)

        def submit_items(items: Sequence[Any], first_index: int) -> list[Any]:
            keys = [(name, first_index + offset) for offset in range(len(items))]
            with allow_large_graph():
                return list(self.client.map(_run_task, [payload] * len(items), items, key=keys))

        return submit_items

    @contextmanager
    def _watch_futures(self, futures: Iterable[Any]) -> Iterator[None]:
        """Cancel `futures` if the block fails, and explain a task that killed its workers."""
        from distributed import KilledWorker

        try:
            yield
        except BaseException as error:
            self.client.cancel(list(futures))
            if isinstance(error, KilledWorker):
                raise ClusterError(
                    "a task killed several workers in turn; give them more memory or fewer threads"
                ) from error
            raise


def estimate_worker_memory(estimate: ResourceEstimate, thread_count: int) -> float:
    """Estimate the memory limit that a worker needs for `thread_count` tasks of a stage."""
    return (
        WORKER_BASELINE_BYTES + estimate.estimate_task_bytes(thread_count)
    ) / USABLE_MEMORY_FRACTION


def check_worker_memory(
    estimates: Sequence[ResourceEstimate], limit: int | None, thread_count: int
) -> float:
    """Return what `thread_count` tasks of any stage leave of a worker's `limit`, or raise."""
    largest = max(estimates, key=lambda estimate: estimate.estimate_task_bytes(thread_count))
    required_bytes = estimate_worker_memory(largest, thread_count)
    if limit and required_bytes > limit:
        limit_name = f"the memory of a worker with {thread_count} thread(s)"
        raise make_budget_error(limit_name, limit, required_bytes, largest)
    return limit - required_bytes if limit else math.inf


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, set_as_default=False)
    except ImportError as error:
        raise ClusterError("a cluster needs `pip install distributed`") from error
    except (OSError, ValueError) as error:
        raise ClusterError(f"no Dask scheduler answers at {address} ({error})") from error


def _get_task_name(task: Task) -> str:
    """Return the name under which Dask's dashboard shows `task`."""
    return str(getattr(task, "func", task).__name__).strip("_")


def _serialize_task(
    task: Callable[..., Any], cache_bytes: float = 0, thread_count: int = 1
) -> bytes:
    """Pickle `task` with the active interface, in which its errors must spell options."""
    with pickle_arrays_as_paths(cache_bytes):
        # The last entry keeps a worker from reusing arrays that it loaded for an earlier step.
        return bytes(cloudpickle.dumps((task, get_interface(), thread_count, uuid.uuid4().bytes)))


@lru_cache(maxsize=1)
def _deserialize_task(payload: bytes) -> Any:
    """Unpickle a task once for all of a worker's threads, so that they share what it loads."""
    return pickle.loads(payload)


def _run_task(payload: bytes, *args: Any) -> Any:
    with _deserialization_lock:
        task, interface, thread_count, _ = _deserialize_task(payload)
    prepare_blas(thread_count)
    with serial_blas, use_interface(interface):
        return task(*args)


def _clear_task_cache() -> None:
    _deserialize_task.cache_clear()
