"""Writing a report that overlays the rows of new files."""

from pathlib import Path
from typing import Any

from scalable_isomap.io.discovery import discover_files
from scalable_isomap.io.files import import_reader
from scalable_isomap.jobs.transforming import read_new_rows
from scalable_isomap.methods.model import Model
from scalable_isomap.report.new_rows import NewInput
from scalable_isomap.report.writing import write_report_file
from scalable_isomap.runtime.context import ExecutionContext


def report_new_files(
    runs: list[str],
    inputs: list[str],
    path: Path,
    options: dict[str, Any],
    read_overrides: dict[str, Any],
    false_alarm_rate: float,
) -> list[str]:
    """Write the report of `runs` with the rows of `inputs`, and return the lines to print.

    The files are read with the first run's `ReadOptions`, except for those in `read_overrides`.
    """
    paths = discover_files(inputs, runs, read_overrides.get("format")).files
    import_reader(paths)
    notes = []

    def read_new_input(context: ExecutionContext, model: Model) -> NewInput:
        dataset, raw_rows, provenance = read_new_rows(context, model, paths, read_overrides)
        notes.extend(dataset.notes)
        return NewInput(raw_rows, provenance, false_alarm_rate)

    lines = write_report_file(runs, path, options, read_new_input=read_new_input)
    return notes + lines
