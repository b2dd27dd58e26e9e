"""Dividing the memory limit between the stages' working sets and the resident arrays."""

import math
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import BudgetError
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.jit import has_loaded_kernels
from scalable_isomap.runtime.memory import (
    format_size,
    get_resident_memory,
    release_free_memory,
    trim_heap,
)

#: What a job adds to any process: further kernels, and freed memory that the allocator retains.
MARGIN_BYTES = 65_000_000
#: What only the first job of a process adds: by loading or compiling kernels, and by Zarr.
KERNEL_BYTES = 70_000_000
ZARR_BYTES = 15_000_000
#: The most that a job adds to a new process, beyond its stages and arrays.
OVERHEAD_BYTES = MARGIN_BYTES + KERNEL_BYTES + ZARR_BYTES
#: The resident arrays' fraction of the available memory, until the stages have been estimated.
DEFAULT_CACHE_FRACTION = 0.15
#: A process that has used this fraction of its limit releases its free memory after each stage.
TIGHT_LIMIT_FRACTION = 0.5
#: Arrays up to this size are always resident, so that a small look-up never reads from Zarr.
MAX_ALWAYS_RESIDENT_BYTES = 2**16


@dataclass(frozen=True)
class ResourceEstimate:
    """The memory and disk that a stage needs, beyond the libraries, if no array is resident."""

    #: The stage's name in messages.
    stage: str
    #: The memory of the stage's serial part, in the process that drives the fit.
    serial_bytes: float = 0
    #: The memory that the stage's tasks share, once in each process.
    shared_bytes: float = 0
    #: The memory of each running task.
    thread_bytes: float = 0
    #: The size of the arrays that the stage writes.
    disk_bytes: float = 0
    #: How often the stage reads the input.
    pass_count: int = 0
    #: What the user can change to lower the memory, such as "lower n_neighbors".
    hint: str = ""
    #: Whether the stage ends before the job loads its first kernel.
    precedes_kernels: bool = False

    def estimate_task_bytes(self, thread_count: int) -> float:
        """Estimate the memory of a process that runs `thread_count` of the stage's tasks."""
        return self.shared_bytes + thread_count * self.thread_bytes

    def estimate_peak_bytes(self, thread_count: int) -> float:
        """Estimate the peak of the process that drives the fit and runs `thread_count` tasks."""
        return max(self.serial_bytes, self.estimate_task_bytes(thread_count) if thread_count else 0)


class Budget:
    """The memory that the process may still use under a limit, and its resident arrays."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        #: The memory that the process needs without any stage or array.
        self.baseline_bytes = get_resident_memory() + _estimate_overhead_bytes()
        #: The memory that resident arrays may occupy together.
        self.cache_capacity = DEFAULT_CACHE_FRACTION * self.available_bytes
        #: The estimates of the stages that memory is reserved for.
        self.estimates: list[ResourceEstimate] = []
        self._resident_arrays: weakref.WeakSet[BlockArray] = weakref.WeakSet()

    @property
    def available_bytes(self) -> int:
        """The memory for the stages and the resident arrays together."""
        return self.limit - self.baseline_bytes

    @property
    def resident_arrays(self) -> list[BlockArray]:
        return list(self._resident_arrays)

    @property
    def cached_bytes(self) -> int:
        """The total size of the resident arrays."""
        return sum(array.nbytes for array in self._resident_arrays)

    def try_cache_array(self, array: BlockArray) -> None:
        """Make `array` resident if it fits in the remaining `cache_capacity`."""
        array.is_resident = array.nbytes <= max(
            self.cache_capacity - self.cached_bytes, MAX_ALWAYS_RESIDENT_BYTES
        )
        if array.is_resident:
            self._resident_arrays.add(array)

    def adopt_arrays(self, arrays: Iterable[BlockArray]) -> None:
        """Count the resident `arrays` of an earlier budget, which are not loaded yet, in this."""
        self._resident_arrays.update(arrays)

    def evict_array(self, array: BlockArray) -> None:
        """Free the memory of a resident array, which must have a copy in a store."""
        array.is_resident = False
        array.cached_values = None
        self._resident_arrays.discard(array)

    def trim_if_tight(self) -> None:
        """Near the limit, release what a stage has freed, since the next may not reuse it."""
        if get_resident_memory() > TIGHT_LIMIT_FRACTION * self.limit:
            trim_heap()

    def choose_thread_count(
        self, estimates: Sequence[ResourceEstimate], max_thread_count: int
    ) -> int:
        """Return the largest thread count with which every stage fits, or raise BudgetError."""
        min_thread_count = min(max_thread_count, 1)
        if not (self.estimates or self.can_fit(estimates, max_thread_count)):
            # No stage has run, so what earlier work has freed is part of the baseline.
            self.baseline_bytes -= release_free_memory()
        for count in range(max_thread_count, min_thread_count - 1, -1):
            if self.can_fit(estimates, count):
                return count
        estimate_peak = partial(self.estimate_peak_bytes, thread_count=min_thread_count)
        largest = max(estimates, key=estimate_peak)
        raise make_budget_error(
            format_option("memory_limit"), self.limit, estimate_peak(largest), largest
        )

    def estimate_peak_bytes(self, estimate: ResourceEstimate, thread_count: int) -> float:
        """Estimate the whole process's peak during a stage, without the resident arrays."""
        unused_bytes = KERNEL_BYTES if estimate.precedes_kernels and not has_loaded_kernels() else 0
        return self.baseline_bytes - unused_bytes + estimate.estimate_peak_bytes(thread_count)

    def can_fit(self, estimates: Iterable[ResourceEstimate], thread_count: int) -> bool:
        """Return whether every stage fits the limit with `thread_count` threads."""
        return all(
            self.estimate_peak_bytes(estimate, thread_count) <= self.limit for estimate in estimates
        )


def _estimate_overhead_bytes() -> int:
    """Estimate what a job will add to this process, beyond its stages and arrays."""
    kernel_bytes = 0 if has_loaded_kernels() else KERNEL_BYTES
    return MARGIN_BYTES + kernel_bytes + (0 if "zarr" in sys.modules else ZARR_BYTES)


def make_budget_error(
    limit_name: str, limit: float, required_bytes: float, estimate: ResourceEstimate
) -> BudgetError:
    """Return the error for a stage that needs `required_bytes`, which exceeds `limit`."""
    # Rounded up with a margin, since the next process may start a little larger than this one.
    required_bytes += 5e6
    step = 1e6 if required_bytes < 1e9 else 1e7  # the precision of `format_size`
    sufficient_limit = format_size(math.ceil(required_bytes / step) * step)
    alternative = f", or {estimate.hint}" if estimate.hint else ""
    return BudgetError(
        f"{limit_name} is {format_size(limit)}, and this job needs {sufficient_limit} for its "
        f"{estimate.stage}; raise it to that{alternative}"
    )
