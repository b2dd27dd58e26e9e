"""The execution context of a stage: it allocates arrays, and runs tasks over blocks."""

import copy
import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.runtime.arrays import Array, BlockArray, choose_chunk_shape
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import Budget, ResourceEstimate
from scalable_isomap.runtime.device import open_device
from scalable_isomap.runtime.executor import ThreadExecutor, resolve_thread_count
from scalable_isomap.runtime.memory import resolve_memory_limit
from scalable_isomap.runtime.progress import Progress

if TYPE_CHECKING:
    from scalable_isomap.runtime.cluster import Cluster
    from scalable_isomap.runtime.storage.run import Run
    from scalable_isomap.runtime.storage.store import Store
    from scalable_isomap.runtime.storage.temporary import TemporaryStore

#: Resident arrays of this total size are never evicted, since that would free too little.
MIN_CACHE_BYTES = 2**22
#: Outside a fit, work under this size is not checked, since that would take longer than the work.
MIN_CHECKED_BYTES = 2**23
#: `map_grouped` gives each of a cluster's threads this many groups, of up to so many items.
GROUPS_PER_THREAD = 4
MAX_GROUP_SIZE = 64
#: Appended to an array's path, it names the array that has a chunk for each completed task.
_COMPLETION_SUFFIX = "-done"


class Resources:
    """What all stages of one fit share: the budget, the executors and the stores."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.progress = Progress(bool(settings.verbose))
        self.thread_executor = ThreadExecutor(resolve_thread_count(settings.n_jobs))
        self.cluster: Cluster | None = None
        self.run: Run | None = None
        self.temporary_store: TemporaryStore | None = None

    @cached_property
    def budget(self) -> Budget:
        """Created on first use, since transforming a few rows needs none."""
        return Budget(resolve_memory_limit(self.settings.memory_limit))

    @property
    def has_budget(self) -> bool:
        return "budget" in vars(self)

    @property
    def executor(self) -> ThreadExecutor | Cluster:
        return self.cluster or self.thread_executor

    def allocate_scratch_path(self, name: str) -> tuple[Store, str]:
        """Return a store, and an unused path in it, for an array that no later run needs."""
        from scalable_isomap.runtime.storage.run import SCRATCH
        from scalable_isomap.runtime.storage.temporary import TemporaryStore

        path = f"{SCRATCH}/{name}-{uuid.uuid4().hex[:8]}"
        if self.run:
            return self.run.store, path
        if self.temporary_store is None:
            self.temporary_store = TemporaryStore(self.settings.tmp_dir)
            self.check_store_access(self.temporary_store, f"{path}-probe")
        return self.temporary_store, path

    def check_store_access(self, store: Store, path: str) -> None:
        """Raise ClusterError unless any workers see a group that this writes at `path`."""
        if self.cluster:
            store.write_group(path, {"probe": path})
            probe = partial(store.read_attributes, path)
            self.cluster.check_data_access(probe, f"the store {store.url}")


class ExecutionContext:
    """Allocates one stage's arrays and runs its tasks. By default in memory, on every core."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.resources = Resources(settings or Settings())
        #: The stage's group in the run's store. If empty, its arrays are not persisted.
        self.stage_path = ""
        #: Whether the run stores the results of stages that are called with this context.
        self.persists_stages = True

    @property
    def progress(self) -> Progress:
        return self.resources.progress

    @property
    def budget(self) -> Budget:
        return self.resources.budget

    @property
    def thread_executor(self) -> ThreadExecutor:
        """This machine's threads, for tasks on arrays that only this process holds."""
        return self.resources.thread_executor

    def create_array(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        tiling: Blocks | tuple[int, ...],
        is_compressed: bool = False,
    ) -> BlockArray:
        """Create an uninitialized array, of which each task writes one tile.

        `tiling` is either row blocks or a chunk shape. In a resumed stage, the array keeps the
        chunks of the earlier attempt. `is_compressed` suits integers that leave high bits unused.
        """
        chunks = (
            choose_chunk_shape(shape, dtype, tiling.size) if isinstance(tiling, Blocks) else tiling
        )
        array = BlockArray(shape, dtype, chunks)
        array.is_compressed = is_compressed
        if not self.resources.cluster:
            self.budget.try_cache_array(array)
        is_new = self._assign_storage(array, name, resume=True)
        if array.is_resident and is_new:
            array.cached_values = np.empty(shape, dtype)
        return array

    def persist_array(self, name: str, values: Array) -> BlockArray:
        """Turn `values`, which this process has computed, into an array that tasks can read."""
        array = BlockArray(
            values.shape, values.dtype, choose_chunk_shape(values.shape, values.dtype)
        )
        self.budget.try_cache_array(array)
        self._assign_storage(array, name, resume=False)
        array[...] = values
        array.cached_values = values if array.is_resident else None
        return array

    def map[R](
        self, title: str, task: Callable[..., R], items: Iterable[Any], *args: Any
    ) -> list[R]:
        """Call `task(*args, item)` for each item, in parallel. The results must be small."""
        items = list(items)
        with self.progress.track_step(title, len(items)) as advance:
            return self.resources.executor.map(partial(task, *args), items, advance)

    def map_grouped[R](self, title: str, task: Callable[[Any], R], items: Sequence[Any]) -> list[R]:
        """Like `map`, for tasks so short that a worker should take several items at once."""
        cluster = self.resources.cluster
        if not cluster:
            return self.map(title, task, items)
        group_size = len(items) // (GROUPS_PER_THREAD * cluster.total_thread_count)
        groups = Blocks(len(items), min(max(group_size, 1), MAX_GROUP_SIZE))
        results = self.map(title, _map_group, (items[group] for group in groups), task)
        return list(chain.from_iterable(results))

    def iterate_results[R](
        self, title: str, task: Callable[[Any], R], items: Iterable[Any], count: int
    ) -> Iterator[R]:
        """Yield `task(item)` for each of `count` items in order, in parallel.

        Only a few items and results exist at a time, so either may be as large as a block.
        """
        if cluster := self.resources.cluster:
            results = cluster.iterate_results(task, items, count)
        else:
            results = self.thread_executor.iterate_results(task, items)
        with self.progress.track_step(title, count) as advance:
            for result in results:
                advance()
                yield result

    def fill_array(
        self,
        title: str,
        target: BlockArray,
        task: Callable[..., None],
        items: Iterable[Any],
        *args: Any,
    ) -> None:
        """Call `task(target, *args, item)` for each item that no earlier attempt completed."""
        items = list(items)
        if not (self.stage_path and target.store):
            self.map(title, task, items, target, *args)
            return
        # Completion is recorded after the data, since a task may write several chunks.
        store = target.store
        path = target.path + _COMPLETION_SUFFIX
        if store.read_attributes(path) is None:
            store.create_array(path, (len(items),), bool, (1,))
        completed = {int(name) for name in store.list_children(f"{path}/c") if name.isdigit()}
        is_completed = BlockArray((len(items),), bool, (1,), store=store, path=path)
        pending = [(index, item) for index, item in enumerate(items) if index not in completed]
        if completed:
            self.progress.log_message(
                f"{title}: {len(completed)} of {len(items)} blocks are already done"
            )
        self.map(title, _run_and_mark_task, pending, partial(task, target, *args), is_completed)

    def reserve_memory(
        self, estimates: Sequence[ResourceEstimate], in_addition: bool = False
    ) -> None:
        """Reserve memory for stages with these `estimates`, or raise BudgetError.

        This lowers the thread count and evicts resident arrays as needed. The estimates replace
        the earlier ones, unless `in_addition` is set.
        """
        resources = self.resources
        if not (resources.has_budget or resources.cluster) and all(
            estimate.estimate_peak_bytes(1) < MIN_CHECKED_BYTES for estimate in estimates
        ):
            return
        budget = self.budget
        estimates = list(dict.fromkeys([*(budget.estimates if in_addition else ()), *estimates]))
        requested_count = resolve_thread_count(resources.settings.n_jobs)
        if resources.cluster:
            resources.cluster.check_memory(estimates)
            # The workers run the tasks, except for those on arrays that only the client holds.
            thread_count = requested_count if budget.can_fit(estimates, requested_count) else 0
            budget.choose_thread_count(estimates, thread_count)
        else:
            thread_count = budget.choose_thread_count(estimates, requested_count)
        self.thread_executor.thread_count = max(thread_count, 1)
        budget.estimates = estimates
        peak_bytes = max(budget.estimate_peak_bytes(stage, thread_count) for stage in estimates)
        budget.cache_capacity = budget.limit - peak_bytes
        self._evict_excess_arrays()

    @contextmanager
    def connect_cluster(self) -> Iterator[None]:
        """Within this block, run tasks on the cluster of the `client` setting, if there is one."""
        resources = self.resources
        if resources.settings.client is None or resources.cluster:
            yield
            return
        from scalable_isomap.runtime.cluster import Cluster

        resources.cluster = cluster = Cluster(resources.settings.client)
        try:
            cluster.check_package_version()
            yield
        finally:
            resources.cluster = None
            cluster.close()

    def check_disk(self, required_bytes: float, is_whole_job: bool = False) -> None:
        """Raise BudgetError unless the disk has space for `required_bytes` more of arrays.

        With `is_whole_job`, what the run's store already holds counts toward `required_bytes`.
        """
        run = self.resources.run
        if run is None and not self.resources.cluster:
            required_bytes -= self.budget.cache_capacity - self.budget.cached_bytes
        if required_bytes <= 0 or (run and not run.store.directory):
            return
        from scalable_isomap.runtime.storage import temporary

        if run:
            required_bytes -= run.measure_size() if is_whole_job else 0
            hint = f"choose another {format_option('store')}"
            temporary.check_disk_space(Path(run.store.url), required_bytes, hint)
        else:
            directory = temporary.resolve_temporary_directory(self.resources.settings.tmp_dir)
            temporary.check_disk_space(directory, required_bytes, f"set {format_option('tmp_dir')}")

    def create_scratch_context(self) -> ExecutionContext:
        """Return a context whose stages and arrays are not persisted, so names may repeat."""
        scratch_context = copy.copy(self)
        scratch_context.stage_path = ""
        scratch_context.persists_stages = False
        return scratch_context

    def create_local_context(self) -> ExecutionContext:
        """Return a scratch context that shares the budget, and runs silently on this machine."""
        local_context = self.create_scratch_context()
        local_context.resources = copy.copy(self.resources)
        local_context.resources.budget = self.budget
        local_context.resources.settings = replace(self.resources.settings, client=None)
        local_context.resources.cluster = None
        local_context.resources.progress = Progress()
        return local_context

    def _evict_excess_arrays(self) -> None:
        """Move resident arrays to Zarr, largest first, until the rest fit `cache_capacity`."""
        budget = self.budget
        for array in sorted(budget.resident_arrays, key=lambda array: -array.nbytes):
            if budget.cached_bytes <= max(budget.cache_capacity, MIN_CACHE_BYTES):
                break
            if array.store is None:
                values = array.load_all()
                array.cached_values = None
                array.is_resident = False
                self._assign_scratch_storage(array, "evicted")
                array[...] = values
            budget.evict_array(array)

    def _assign_storage(self, array: BlockArray, name: str, resume: bool) -> bool:
        """Create `array` in Zarr if it needs to be. False if an earlier attempt created it."""
        if self.stage_path and self.resources.run:
            array.store = self.resources.run.store
            array.path = f"{self.stage_path}/{name}"
            if resume and array.store.read_attributes(array.path) is not None:
                return False
            # An interrupted deletion may have left completion marks without their array.
            array.store.delete_node(array.path + _COMPLETION_SUFFIX)
            array.create_in_store()
        elif self.resources.cluster or not array.is_resident:
            self._assign_scratch_storage(array, name)
        return True

    def _assign_scratch_storage(self, array: BlockArray, name: str) -> None:
        array.store, array.path = self.resources.allocate_scratch_path(name)
        array.create_in_store()
        if array.store.directory:
            weakref.finalize(
                array, _delete_directory, array.store.directory / array.path, os.getpid()
            )


@contextmanager
def open_context(settings: Settings) -> Iterator[ExecutionContext]:
    """Yield the context of a whole fit, with its store locked and its cluster connected."""
    context = ExecutionContext(settings)
    resources = context.resources
    if settings.device and settings.client is None:
        open_device(settings.device)
    _ = resources.budget  # before any input is read, so that its baseline excludes the data
    with ExitStack() as stack:
        if settings.store is not None:
            from scalable_isomap.runtime.storage.run import Run

            resources.run = Run(settings.store)
            stack.enter_context(resources.run.open_for_writing())
        try:
            stack.enter_context(context.connect_cluster())
            if resources.cluster:
                _check_workers(resources.cluster, resources)
            yield context
        except BaseException:
            if resources.temporary_store:
                resources.temporary_store.remove()
            raise


def _check_workers(cluster: Cluster, resources: Resources) -> None:
    """Raise unless the workers have the device and access to the store."""
    if resources.settings.device:
        cluster.map(open_device, [resources.settings.device])
    store, path = resources.allocate_scratch_path("probe")
    if resources.run:  # a temporary store is checked when it is created
        resources.check_store_access(store, path)


def _map_group[R](task: Callable[[Any], R], items: Sequence[Any]) -> list[R]:
    return [task(item) for item in items]


def _run_and_mark_task(
    task: Callable[[Any], None], is_completed: BlockArray, indexed_item: tuple[int, Any]
) -> None:
    index, item = indexed_item
    task(item)
    is_completed[index : index + 1] = True


def _delete_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not delete its parent's arrays
        shutil.rmtree(directory, ignore_errors=True)
