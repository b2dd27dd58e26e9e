"""Parsing of timestamps, and detection of a signal's sampling rate and gaps from them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_isomap.io.readers.tables.cells import cast_to_text
from scalable_isomap.runtime.arrays import Array

SECONDS_PER_DAY = 86_400
#: The sampling interval is estimated from this many first timestamps.
CALIBRATION_COUNT = 1000
#: With a larger fraction of repeated timestamps, they are too coarse to give the rate.
MAX_REPEATED_FRACTION = 0.01

#: Formats of a date whose separators have been replaced by spaces. Where several fit, as for
#: 01/02/03, all are evaluated on the whole file.
_DATE_FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d", "%a %d %b %Y", "%a %b %d %Y"),
)
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
#: Arrow's strptime has no fractional seconds, and takes one format, so the fields are separated.
_FIELDS = (
    r"^(?P<date>.*?)(?:[T\s:_,]*(?P<time>\d\d?:\d\d(?::\d\d)?)(?:[.,](?P<fraction>\d+))?\s*"
    r"(?P<meridiem>[AP]M)?\s*[A-Z]*\s*(?P<offset>[-+]\d\d:?\d\d)?(?P<rest>.*))?$"
)
#: 20180101:0930 and 20180101T093000.
_COMPACT_TIME = r"^(\d{8})[T:_ ](\d\d)(\d\d)(\d\d)?"
#: An earlier date is a two-digit year that strptime accepted for %Y.
_MIN_SECONDS = -500 * 365 * SECONDS_PER_DAY


class GapDetector:
    """Finds the gaps in one file's times, which arrive in batches."""

    def __init__(self, period: float | None = None) -> None:
        #: The times are modulo this, as times of day are.
        self.period = period
        #: Samples per unit of time.
        self.rate: float | None = None
        self.max_step: float | None = None
        #: The rows that follow a gap.
        self.gap_indices: list[int] = []
        self.row_count = 0
        self.missing_count = 0
        self.total_variation = 0.0
        self._last_time = np.empty(0)
        self._last_index = np.empty(0, int)

    def add_times(self, times: Array) -> None:
        """Process the times of the next rows, with NaN where a row has none."""
        is_known = np.isfinite(times)
        indices = np.r_[self._last_index, self.row_count + np.flatnonzero(is_known)]
        self.row_count += len(times)
        self.missing_count += int(np.count_nonzero(~is_known))
        times = np.r_[self._last_time, times[is_known]]
        self._last_time = times[-1:]
        self._last_index = indices[-1:]
        steps = np.abs(np.diff(times)) if self.period is None else np.diff(times) % self.period
        self.total_variation += steps.sum()
        steps /= np.diff(indices)
        if self.max_step is None:
            self._calibrate_step(steps)
        if self.max_step is not None:
            self.gap_indices += indices[1:][steps > self.max_step].tolist()

    def _calibrate_step(self, steps: Array) -> None:
        nonzero_steps = steps[steps > 0][:CALIBRATION_COUNT]
        if not len(nonzero_steps):
            return
        median, upper = np.quantile(nonzero_steps, [0.5, 0.9], method="lower")
        # A logger's jitter, or the rounding of its timestamps, is not a gap.
        self.max_step = 1.5 * median + 3 * (upper - median)
        if np.mean(steps[:CALIBRATION_COUNT] == 0) <= MAX_REPEATED_FRACTION:
            self.rate = float(1 / nonzero_steps[nonzero_steps <= 2 * median].mean())


class TimestampGapDetector:
    """Finds the gaps in one file's timestamps, under every date format that fits them."""

    def __init__(self) -> None:
        #: The key None ignores the date. It is the result only if no format fits.
        self.detectors: dict[str | None, GapDetector] = {}

    def add_timestamps(self, cells: Any) -> None:
        """Process the next rows' timestamps: an Arrow array of text or of a temporal type."""
        if self.detectors.keys() <= {_DATE_FORMATS[0]} and (iso := _parse_iso(cells)) is not None:
            self.detectors.setdefault(_DATE_FORMATS[0], GapDetector()).add_times(iso)
            return
        dates, seconds = _split_timestamps(cast_to_text(cells))
        if not self.detectors:
            formats = [
                f for f in _DATE_FORMATS if np.isfinite(_parse_seconds(dates.dictionary, f)).any()
            ]
            self.detectors = {date_format: GapDetector() for date_format in formats}
            self.detectors = self.detectors or {None: GapDetector(SECONDS_PER_DAY)}
        for date_format, detector in self.detectors.items():
            if date_format is None:
                detector.add_times(seconds)
            else:
                days = _parse_seconds(dates.dictionary, date_format)[dates.indices.to_numpy()]
                detector.add_times(days + seconds)

    def select_detector(self) -> GapDetector:
        """Return the result of the format that parses most dates, and keeps them closest."""
        return min(self.detectors.values(), key=lambda d: (d.missing_count, d.total_variation))


def parse_timestamps(cells: Any) -> Array:
    """Return seconds since 1970 in UTC, or since midnight if there are no dates. NaN if invalid.

    `cells` are in file order. The date format is chosen as `TimestampGapDetector` chooses it.
    """
    if (seconds := _parse_iso(cells)) is not None:
        return seconds
    detector = TimestampGapDetector()
    detector.add_timestamps(cells)
    selected = detector.select_detector()
    date_format = next(key for key, each in detector.detectors.items() if each is selected)
    dates, seconds = _split_timestamps(cast_to_text(cells))
    if date_format is None:
        return seconds
    return seconds + _parse_seconds(dates.dictionary, date_format)[dates.indices.to_numpy()]


def _parse_iso(cells: Any) -> Array | None:
    """Return seconds since 1970 if Arrow can cast all of `cells`, which is the fast case."""
    if pa.types.is_duration(cells.type):
        return np.asarray(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    for time_zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            timestamp_type = pa.timestamp("ns", time_zone)
            cells[:16].cast(timestamp_type)  # Arrow is slow to reject a whole batch
            return _convert_to_seconds(cells.cast(timestamp_type))
    return None


def _split_timestamps(cells: Any) -> tuple[Any, Array]:
    """Return the dictionary-encoded dates, and the seconds from each date's midnight in UTC."""
    text = pc.utf8_upper(pc.utf8_trim_whitespace(cells.fill_null("")))
    if pc.any(pc.match_substring_regex(text[:16], _COMPACT_TIME)).as_py():
        text = pc.replace_substring_regex(text, _COMPACT_TIME, r"\1 \2:\3:\4")
        text = pc.utf8_rtrim(text, ":")
    date, time, fraction, meridiem, offset, rest = (
        field.fill_null("") for field in pc.extract_regex(text, _FIELDS).flatten()
    )
    has_time = pc.not_equal(time, "")
    time = pc.if_else(has_time, time, "00:00")
    offset = pc.if_else(pc.equal(offset, ""), "+0000", offset)
    time = pc.binary_join_element_wise("1970-01-01 ", time, meridiem, offset, "")
    seconds = np.full(len(cells), np.nan)
    for time_format in _TIME_FORMATS:
        if np.isnan(seconds).any():
            seconds = np.fmax(seconds, _parse_seconds(time, f"%Y-%m-%d {time_format}%z"))
    seconds += pc.binary_join_element_wise("0.", fraction, "0", "").cast(pa.float64()).to_numpy()
    seconds[pc.equal(text, "").to_numpy(zero_copy_only=False)] = np.nan
    dates = pc.binary_join_element_wise(date, rest, " ").dictionary_encode()
    distinct = pc.replace_substring_regex(dates.dictionary, r"[^0-9A-Z]+", " ")
    distinct = pc.utf8_trim_whitespace(distinct)
    return pa.DictionaryArray.from_arrays(dates.indices, distinct), seconds


def _parse_seconds(text: Any, timestamp_format: str) -> Array:
    """Return seconds since 1970, with NaN where `text` does not have `timestamp_format`."""
    seconds = _convert_to_seconds(pc.strptime(text, timestamp_format, "s", error_is_null=True))
    return np.where(seconds > _MIN_SECONDS, seconds, np.nan)


def _convert_to_seconds(timestamps: Any) -> Array:
    values = timestamps.to_numpy(zero_copy_only=False)
    return np.asarray((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def join_date_and_time(columns: Sequence[Any]) -> Any:
    """Return one column of timestamps from a column of them, or from dates and times of day."""
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*map(cast_to_text, columns), " ")


def combine_date_parts(parts: dict[str, Array]) -> Any:
    """Return Arrow timestamps from numeric columns, keyed by the names in `DATE_PARTS`."""
    year = parts["year"]
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)  # as strptime's %y
    months = 12 * (year - 1970) + parts.get("month", 1) - 1
    days = parts.get("day", parts.get("day_of_year", 1)) - 1
    seconds = 3600 * parts.get("hour", 0) + 60 * parts.get("minute", 0) + parts.get("second", 0)
    milliseconds = np.rint(1000 * (SECONDS_PER_DAY * days + seconds) + 0 * months)
    is_missing = ~np.isfinite(milliseconds)
    starts = np.where(is_missing, 0, months).astype(np.int64).astype("datetime64[M]")
    offsets = np.where(is_missing, 0, milliseconds).astype(np.int64).astype("timedelta64[ms]")
    return pa.array(starts + offsets, mask=is_missing)
