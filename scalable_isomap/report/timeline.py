"""Each plotted row's file, label, time and position, and its location on the timeline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.runtime.arrays import Array

#: Parsed times that are all below this many seconds are times of day, and have no date.
MAX_TIME_OF_DAY_SECONDS = 2 * 86_400


@dataclass(frozen=True)
class RowDetails:
    """What the input files record of some ascending rows. An unknown value is None or NaN."""

    row_indices: Array
    #: The number of rows in the whole input.
    row_count: int
    provenance: RowProvenance | None
    labels: list[Any]
    files: list[Any]
    #: Text as a table has it, or seconds from the start of the file.
    times: list[Any]
    #: The index in its file of the row, or of a window's first sample.
    file_positions: Array

    @classmethod
    def from_provenance(
        cls, provenance: RowProvenance | None, row_indices: Array, row_count: int
    ) -> RowDetails:
        """Read the details of `row_indices`, of an input that has `row_count` rows."""
        columns = {}
        file_positions = np.full(len(row_indices), np.nan)
        if provenance:
            columns = provenance.read_columns(row_indices)
            sample_indices, file_indices = provenance.locate_rows(row_indices)
            file_positions = sample_indices - provenance.file_offsets[file_indices]
        labels, files, times = (
            columns[name].to_pylist() if name in columns else [None] * len(row_indices)
            for name in ("label", "source", "time")
        )
        return cls(row_indices, row_count, provenance, labels, files, times, file_positions)


@dataclass(frozen=True)
class Timeline:
    """The horizontal axis of the timeline, with a value for each plotted row."""

    title: str
    values: Array
    #: Whether `values` are milliseconds since 1970.
    is_datetime: bool = False
    #: False if the input has no time, so that `values` are row indices.
    is_time: bool = True


def build_timeline(inputs: list[RowDetails]) -> Timeline:
    """Return one axis for `inputs`, which are the training rows and then any new rows.

    Dates are used as they are. Other times restart in each file, so they are used only if they
    ascend, and otherwise the files are laid end to end.
    """
    parsed = [_parse_times(details.times) for details in inputs]
    times = np.concatenate([values for values, _ in parsed])
    if all(has_dates for _, has_dates in parsed):
        return Timeline("time", 1000 * times, is_datetime=True)
    is_in_seconds = all(isinstance(details.times[0], float) for details in inputs)
    is_known = all(np.isfinite(values).any() for values, _ in parsed)
    if is_known and (np.diff(times[np.isfinite(times)]) >= 0).all():
        return Timeline("time (s)" if is_in_seconds else "time", times)

    has_rates = all(details.provenance and details.provenance.sample_rate for details in inputs)
    positions = []
    start = 0.0
    for details in inputs:
        if has_rates and (provenance := details.provenance) and (rate := provenance.sample_rate):
            positions.append(start + provenance.locate_rows(details.row_indices)[0] / rate)
            start += provenance.file_offsets[-1] / rate
        else:
            positions.append(start + details.row_indices)
            start += details.row_count
    title = "time (s), with the files end to end" if has_rates else "row"
    if len(inputs) > 1 and not has_rates:
        title = "row, with the new rows last"
    return Timeline(title, np.concatenate(positions), is_time=has_rates)


def _parse_times(times: list[Any]) -> tuple[Array, bool]:
    """Return `times` as numbers, and whether those are seconds since 1970."""
    if all(time is None for time in times):
        return np.full(len(times), np.nan), False
    import pyarrow as pa

    from scalable_isomap.io.readers.tables.cells import parse_column
    from scalable_isomap.io.readers.tables.timestamps import parse_timestamps

    cells = pa.array(times)
    if not pa.types.is_temporal(cells.type):
        numbers = parse_column(cells, has_decimal_commas=False)
        if np.count_nonzero(np.isfinite(numbers.values)) >= len(numbers.text_indices):
            return numbers.values, False
    seconds = parse_timestamps(cells)
    return seconds, bool((np.abs(seconds) > MAX_TIME_OF_DAY_SECONDS).any())
