"""Transforming the lines of standard input as they arrive, and reporting alarms."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from scalable_isomap.config.commands import STANDARD_STREAM
from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.provenance import add_columns
from scalable_isomap.errors import InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.inference.alarms import Alarm
from scalable_isomap.inference.stream import Stream, StreamBatch
from scalable_isomap.io.dataset import ReadRequest
from scalable_isomap.io.export import ExportBatch, ExportTarget, check_export_path, write_csv_stream
from scalable_isomap.io.live.gaps import LiveGapDetector
from scalable_isomap.io.live.table import LiveBatch, LiveTable, iter_line_batches
from scalable_isomap.io.missing_values import mask_fitted_codes
from scalable_isomap.io.readers.tables.cells import is_timestamp
from scalable_isomap.jobs.spans import describe_sample_range
from scalable_isomap.jobs.transforming import (
    NoveltyCriteria,
    TransformSummary,
    build_novelty_columns,
    make_read_request,
)
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.storage import load_model
from scalable_isomap.runtime.context import open_context
from scalable_isomap.runtime.storage.overlap import is_within_directory
from scalable_isomap.runtime.storage.store import resolve_local_directory


def transform_standard_input(
    run: str,
    export_path: Path,
    settings: Settings,
    read_overrides: dict[str, Any],
    criteria: NoveltyCriteria,
) -> TransformSummary:
    """Write a line of CSV for each row or window of standard input, as soon as it is complete."""
    with open_context(settings) as context:
        model = load_model(context, run)
        request = make_read_request(context, model, read_overrides)
        if "skip_footer" in read_overrides:
            raise InputError(f"a stream has no footer; leave out {format_option('skip_footer')}")
        stream = Stream(
            context, _omit_input_conversion(model), criteria.false_alarm_rate, criteria.min_span
        )
        monitor = _Monitor(model, request, stream)
        with _open_output(run, export_path, settings.overwrite) as file:
            write_csv_stream(file, monitor.iter_batches(sys.stdin.buffer, file))
        return TransformSummary([monitor.describe_counts()], monitor.span_count)


class _Monitor:
    """Passes a table's rows to a stream, and joins the results with the table's other columns."""

    def __init__(self, model: Model, request: ReadRequest, stream: Stream) -> None:
        assert request.layout
        self.model = model
        self.stream = stream
        self.layout = request.layout
        self.options = request.options
        self.sample_rate = request.options.rate or request.layout.sample_rate
        self.table = LiveTable(request.layout, request.options, _print_warning)
        self.gap_detector = LiveGapDetector(model.windows.length) if model.windows else None
        #: The other columns' cells for the latest samples, back to the next window's first.
        self.metadata: list[list[str | None]] = []
        #: Among those columns, the time and any date or time of day that completes it.
        self.time_indices: list[int] | None = None
        self.row_count = 0
        self.novel_count = 0
        self.span_count = 0

    def iter_batches(self, source: IO[bytes], destination: IO[bytes]) -> Iterator[ExportBatch]:
        """Yield the results for `source`, and flush `destination` once each has been written."""
        try:
            for lines in iter_line_batches(source, self.options.encoding):
                rows = self.table.parse_lines(lines)
                for piece in self._split_rows(rows) if rows else ():
                    batch = self._push_rows(piece)
                    if len(batch):
                        yield self._build_export_batch(batch)
                        destination.flush()
                    self._report_alarms(batch.alarms)
                    pending_count = max(self.stream.sample_count - self.stream.next_start, 0)
                    del self.metadata[: len(self.metadata) - pending_count]
            self.table.check_has_rows()
        finally:
            self._report_alarms(self.stream.close())

    def describe_counts(self) -> str:
        unit = "window" if self.model.windows else "row"
        return (
            f"{self.row_count:,} {unit}(s), of which {self.novel_count:,} are unlike the training "
            f"rows; {self.span_count:,} span(s)"
        )

    def _split_rows(self, rows: LiveBatch) -> Iterator[LiveBatch]:
        """Split `rows` where the gap detector calibrates, so that no result depends on batches."""
        if self.time_indices is None and any(map(any, rows.metadata)):
            self.time_indices = self._find_time_indices(next(filter(any, rows.metadata)))
        start = 0
        while start < len(rows.values):
            count = len(rows.values) - start
            stop = start + (self.gap_detector.limit_batch(count) if self.gap_detector else count)
            yield LiveBatch(rows.values[start:stop], rows.metadata[start:stop])
            start = stop

    def _find_time_indices(self, cells: list[str | None]) -> list[int]:
        names = self.table.metadata_names
        timestamps = [index for index, cell in enumerate(cells) if cell and is_timestamp(cell)]
        indices = [names.index(self.layout.time)] if self.layout.time in names else timestamps[:1]
        dates = [index for index in timestamps if ":" not in str(cells[index])]
        times_of_day = [index for index in timestamps if ":" in str(cells[index])[:3]]
        if set(indices) & set(dates):
            return indices + times_of_day[:1]
        return indices + dates[:1] if set(indices) & set(times_of_day) else indices

    def _push_rows(self, rows: LiveBatch) -> StreamBatch:
        stream = self.stream
        gaps = []
        if self.gap_detector:
            indices = self.time_indices or []
            times = [" ".join(cells[index] or "" for index in indices) for cells in rows.metadata]
            first_open = min(stream.next_start, stream.sample_count)
            gaps = [gap for gap in self.gap_detector.add_times(times) if gap >= first_open]
        self.metadata += rows.metadata
        values = mask_fitted_codes(as_rows(rows.values), self.layout, self.options.missing_values)
        batch = stream.push(
            values.read(slice(0, len(values))), [gap - stream.sample_count for gap in gaps]
        )
        self.row_count += len(batch)
        self.novel_count += int(np.count_nonzero(batch.novelty > 1))
        return batch

    def _build_export_batch(self, batch: StreamBatch) -> ExportBatch:
        """Return the columns that the export of a file would have."""
        positions = batch.first_sample - (self.stream.sample_count - len(self.metadata))
        rows = [self.metadata[position] for position in positions.tolist()]
        names = self.table.metadata_names
        metadata = {
            name: pa.array([cells[index] or None for cells in rows], pa.string())
            for index, name in enumerate(names)
        }
        seconds = pa.array(batch.first_sample / self.sample_rate) if self.sample_rate else None
        time_name = names[self.time_indices[0]] if self.time_indices else self.layout.time
        standard_columns = {
            "label": metadata.pop(self.layout.label or "", None),
            "source": pa.array(["stdin"] * len(batch)),
            "first_sample": pa.array(batch.first_sample) if self.model.windows else None,
            "time": metadata.pop(time_name or "", seconds),
        }
        known = {name: values for name, values in standard_columns.items() if values is not None}
        columns = build_novelty_columns(
            self.model, batch.method_columns, batch.novelty, batch.nearest_row
        )
        columns = add_columns(columns, add_columns(known, metadata))
        return ExportBatch(batch.embedding, lambda: columns)

    def _report_alarms(self, alarms: list[Alarm]) -> None:
        unit = "window" if self.model.windows else "row"
        for alarm in alarms:
            self.span_count += alarm.is_open
            location = describe_sample_range(
                alarm.first_sample, alarm.last_sample, bool(self.model.windows), self.sample_rate
            )
            print(
                f"alarm {'opened' if alarm.is_open else 'closed'}: {location}: "
                f"{alarm.row_count:,} {unit}(s), scores up to {alarm.max_score:.3g}",
                file=sys.stderr,
                flush=True,
            )


def _omit_input_conversion(model: Model) -> Model:
    """Return `model` for samples whose columns are selected, and whose codes are masked."""
    metadata = model.input_metadata
    if not isinstance(metadata, FileInputMetadata):
        return model
    layout = replace(metadata.layout, feature_indices=None)
    return replace(model, input_metadata=replace(metadata, options={}, layout=layout))


@contextmanager
def _open_output(run: str, path: Path, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield standard output, or a CSV file that can be read while it grows."""
    if str(path) == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    if path.suffix.lower() != ".csv":
        raise InputError(f"a stream is written as CSV, not to {path}; give - or a .csv file")
    check_export_path(path)
    run_directory = resolve_local_directory(run)
    if run_directory and is_within_directory(path, run_directory):
        raise InputError(f"{path} is inside the run {run_directory}; choose a path outside it")
    if path.exists() and (not overwrite or _is_standard_input(path)):
        raise ExportTarget(path, overwrite, may_be_input=overwrite).make_refusal_error()
    with path.open("wb") as file:
        yield file


def _is_standard_input(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:  # standard input has been replaced by an object without a descriptor
        return False


def _print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)
