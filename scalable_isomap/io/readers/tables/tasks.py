"""Scanning tables in parallel: each task takes several small files, or a segment of a large one.

A segment of a text file is parsed on the assumption that it starts with a record. The segment
before it shows whether that held, and if not, as within a quoted cell, it is parsed again.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scalable_isomap.data.locations import get_file_version
from scalable_isomap.errors import ClusterError, InputError
from scalable_isomap.io.readers.tables.scan import (
    PART_BYTES,
    ScanParameters,
    TableScan,
    scan_tables,
)
from scalable_isomap.io.readers.tables.table import Table
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: The bytes of files that one task parses, in about 0.2 s.
TASK_BYTES = 2**24
#: Each task returns a profile of every column. Tasks grow so that there are at most this many,
MAX_PROFILE_COUNT = 50_000
#: unless that would leave fewer tasks than this.
MIN_TASK_COUNT = 16
#: The memory of a column's profile, without its sample.
PROFILE_BYTES = 800


def estimate_scan(tables: Sequence[Table], names: Sequence[str]) -> ResourceEstimate:
    """Estimate the memory of scanning the columns `names`."""
    costs = [table.estimate_cost(names) for table in tables]
    index = max(range(len(tables)), key=lambda index: costs[index].read_bytes)
    task_count = len(_plan_tasks(tables, len(names), splits_files=True))
    value_bytes = 8 * len(names) * sum(table.estimated_row_count for table in tables)
    return ResourceEstimate(
        f"parsing of {tables[index].name}",
        shared_bytes=task_count * len(names) * PROFILE_BYTES,
        thread_bytes=costs[index].read_bytes + 3 * min(PART_BYTES, value_bytes),
        disk_bytes=value_bytes,
        hint=costs[index].hint,
    )


def choose_context(context: ExecutionContext, tables: Sequence[Table]) -> ExecutionContext:
    """Return `context`, or a local one if it has a cluster whose workers cannot read `tables`."""
    if cluster := context.resources.cluster:
        try:
            cluster.check_data_access(partial(_list_versions, tables), tables[0].name)
        except ClusterError as error:
            context.progress.log_message(f"parsing on this machine, since {error}")
            return context.create_local_context()
    return context


def scan_in_parallel(
    context: ExecutionContext, parameters: ScanParameters, tables: Sequence[Table]
) -> TableScan:
    """Scan all of `tables`, with the result that one task would give."""
    # The sampling interval that defines a gap is calibrated at the start of each file.
    tasks = _plan_tasks(tables, len(parameters.names), splits_files=not parameters.detects_gaps)
    pending = dict(enumerate(tasks))
    results: dict[int, TableScan | InputError] = {}
    while pending:
        scans = context.map("parsing", _parse_tables, pending.items(), parameters)
        results.update(zip(pending, scans, strict=True))
        pending = _find_misaligned_tasks(tasks, results)
        for index, task in pending.items():
            tasks[index] = task
    scan, *others = results.values()
    assert isinstance(scan, TableScan)
    for other in others:
        assert isinstance(other, TableScan)
        scan.extend(other)
    return scan


def _plan_tasks(
    tables: Sequence[Table], column_count: int, splits_files: bool
) -> list[list[Table]]:
    """Divide `tables` by their sizes alone, so that the result does not depend on the executor."""
    max_task_count = max(MAX_PROFILE_COUNT // column_count, MIN_TASK_COUNT)
    task_bytes = max(TASK_BYTES, sum(table.size_bytes for table in tables) // max_task_count)
    tasks: list[list[Table]] = []
    free_bytes = 0
    for table in tables:
        segments = table.split(task_bytes) if splits_files else [table]
        if len(segments) > 1:
            tasks += [[segment] for segment in segments]
            free_bytes = 0
        elif 0 < table.size_bytes <= free_bytes:
            tasks[-1].append(table)
            free_bytes -= table.size_bytes
        else:
            tasks.append([table])
            free_bytes = task_bytes - table.size_bytes
    return tasks


def _parse_tables(
    parameters: ScanParameters, task: tuple[int, list[Table]]
) -> TableScan | InputError:
    """Scan one task's tables. An error is returned if it may come from a misaligned start."""
    index, tables = task
    try:
        scan = scan_tables(parameters, tables)
    except InputError as error:
        if tables[0].is_continuation:
            return InputError(str(error))  # without the traceback, which refers to the batch
        raise
    if index:  # only the first rows of all are a column's sample
        for profile in scan.profiles.values():
            profile.sample = np.empty(0)
    return scan


def _find_misaligned_tasks(
    tasks: list[list[Table]], results: dict[int, TableScan | InputError]
) -> dict[int, list[Table]]:
    """Return the tasks to repeat, with corrected starts. Raise the first error that is certain."""
    misaligned: dict[int, list[Table]] = {}
    for index, result in results.items():
        previous = results.get(index - 1)
        segment = tasks[index][0]
        if not (segment.is_continuation and isinstance(previous, TableScan)):
            continue
        has_failed = isinstance(result, InputError)
        segment = segment if isinstance(result, InputError) else result.tables[0]
        is_first_problem = not misaligned
        if corrected := segment.align_after(previous.tables[-1], has_failed and is_first_problem):
            misaligned[index] = [corrected]
        elif isinstance(result, InputError) and is_first_problem:
            raise result
    return misaligned


def _list_versions(tables: Sequence[Table]) -> list[str | None]:
    return [get_file_version(table.path) for table in tables]
