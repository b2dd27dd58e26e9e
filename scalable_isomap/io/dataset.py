"""What a reader returns: the rows, their layout in the files, and their provenance."""

import errno
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from scalable_isomap import __version__
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.locations import get_file_version
from scalable_isomap.data.metadata_columns import MetadataColumns
from scalable_isomap.data.passes import map_row_blocks
from scalable_isomap.data.read_cost import MAX_UNCHECKED_BYTES
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import BudgetError, InputError, ScalableIsomapError
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: A plan reports on any limit, so it reads a sample that takes up to this much without a check.
MAX_UNCHECKED_PREVIEW_BYTES = 2**27


@dataclass(frozen=True)
class ReadRequest:
    """The arguments that every reader takes."""

    context: ExecutionContext
    options: ReadOptions
    #: The layout to follow. Without one the files are for a fit, and the reader infers it.
    layout: FileLayout | None = None
    #: The rows are samples of a signal, to be cut into windows.
    is_signal: bool = False
    #: The dataset is only for a plan, so the reader may estimate rather than read to the end.
    is_preview: bool = False
    #: The names of the options whose values are the fitted run's, and were not given again.
    inherited_options: frozenset[str] = frozenset()
    #: Estimates the stages that follow the reading, from the shape of the rows.
    estimate_later_stages: Callable[[Rows], Sequence[ResourceEstimate]] | None = None

    def reserve_memory(self, estimate: ResourceEstimate, rows: Rows) -> None:
        """Reserve memory for reading `rows`, or raise BudgetError with the whole job's need.

        A preview only records a small `estimate`, for the plan's table.
        """
        peak_bytes = estimate.estimate_peak_bytes(1)
        thread_count = self.context.thread_executor.thread_count
        if estimate.estimate_peak_bytes(thread_count) <= MAX_UNCHECKED_BYTES:
            return
        if self.is_preview and peak_bytes <= MAX_UNCHECKED_PREVIEW_BYTES:
            self.context.budget.estimates.append(estimate)
            return
        try:
            self.context.reserve_memory([estimate])
        except BudgetError:
            self.check_job_memory(estimate, rows)
            raise

    def map_blocks[R](
        self,
        title: str,
        task: Callable[[Array], R],
        rows: Rows,
        blocks: Sequence[slice],
        has_small_results: bool = False,
    ) -> Iterator[R]:
        """Yield `task(values)` for each of the `blocks` of `rows` in order, in parallel."""
        if len(blocks) > 1:
            self.reserve_memory(Rows.estimate_copy(rows), rows)
        return map_row_blocks(
            self.context, title, partial(_apply_task, task), rows, blocks, has_small_results
        )

    def check_job_memory(self, estimate: ResourceEstimate, rows: Rows) -> None:
        """Raise BudgetError unless both the reading of `rows` and the later stages fit."""
        if self.estimate_later_stages:
            self.context.reserve_memory([estimate, *self.estimate_later_stages(rows)])


@dataclass
class Dataset:
    """Files concatenated into one numeric matrix, in which NaN marks a missing value."""

    rows: Rows
    layout: FileLayout
    files: Sequence[str]
    #: The row count of each file.
    row_counts: Sequence[int]
    #: Each file's samples per second, if the file declares it.
    sample_rates: Sequence[float | None] = ()
    #: The columns that are exported but not embedded.
    metadata: MetadataColumns | None = None
    #: Sentences for the summary on how the files were read.
    notes: list[str] = field(default_factory=list)
    #: The indices of the samples that follow a gap in a signal's timestamps.
    gap_indices: Sequence[int] = ()
    #: False if the reader has seen that no column's extreme is a missing-value code.
    may_have_codes: bool = True


def _apply_task[R](task: Callable[[Array], R], rows: Rows, block: slice) -> R:
    return task(rows.read(block))


def compute_read_digest(paths: Sequence[str], options: ReadOptions, key: object) -> str | None:
    """Return a digest of the files' versions, `options` and `key`, or None if one has none."""
    versions = [get_file_version(path) for path in paths]
    if None in versions:
        return None
    text = json.dumps([__version__, asdict(options), key, list(paths), versions], default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def get_file_name(path: str) -> str:
    """Return the last component of `path`, by which messages name a file."""
    return Path(path).name


@contextmanager
def wrap_read_errors(path: str, *exception_types: type[Exception]) -> Iterator[None]:
    """Convert `exception_types`, which a parser raises on a corrupt file, to an InputError.

    Any other exception propagates, as do this package's errors and an OSError with an `errno`,
    which reports a failure of the operating system and not of the file's content.
    """
    try:
        yield
    except exception_types as error:
        # EINVAL is the result of seeking to a corrupt offset.
        is_system_error = isinstance(error, OSError) and error.errno not in (None, 0, errno.EINVAL)
        if is_system_error or isinstance(error, ScalableIsomapError):
            raise
        raise InputError(
            f"cannot read {get_file_name(path)} ({error}); check that it is complete, and of the "
            "format that its name says"
        ) from error
