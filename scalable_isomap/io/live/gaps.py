"""Finding the gaps in the times of a live signal, whatever the batches in which they arrive."""

from collections.abc import Sequence

import pyarrow as pa

from scalable_isomap.io.readers.tables.cells import is_number, parse_column
from scalable_isomap.io.readers.tables.timestamps import (
    CALIBRATION_COUNT,
    GapDetector,
    TimestampGapDetector,
)

#: The interval is estimated from at least this many times, and gaps before that are not found.
MIN_CALIBRATION_COUNT = 3


class LiveGapDetector:
    """Finds gaps as a file's reader does, but from only the times that have arrived.

    The sampling interval is estimated when the first window is complete, and again whenever the
    times have doubled, until there are as many as a file's reader takes.
    """

    def __init__(self, window_length: int) -> None:
        self.next_calibration = min(max(window_length, MIN_CALIBRATION_COUNT), CALIBRATION_COUNT)
        self.first_times: list[str | None] = []
        self.row_count = 0
        self.has_decimal_commas = False
        self.detector: GapDetector | TimestampGapDetector | None = None

    def limit_batch(self, row_count: int) -> int:
        """Return how many of `row_count` further times may be added in one call."""
        if self.row_count >= CALIBRATION_COUNT:
            return row_count
        return min(row_count, self.next_calibration - self.row_count)

    def add_times(self, times: Sequence[str | None]) -> list[int]:
        """Return the rows that are now known to follow a gap, counted over the whole stream."""
        first_row = self.row_count if self.detector else 0
        is_calibrated = self.row_count >= CALIBRATION_COUNT
        self.row_count += len(times)
        gaps = self._find_gaps(times) if self.detector else []
        if not is_calibrated:
            self.first_times += times
            if self.row_count == self.next_calibration:
                self.next_calibration = min(2 * self.row_count, CALIBRATION_COUNT)
                numbers = [time for time in self.first_times if time and is_number(time)]
                self.has_decimal_commas = any("," in number for number in numbers)
                is_numeric = 2 * len(numbers) > self.row_count
                self.detector = GapDetector() if is_numeric else TimestampGapDetector()
                earlier_gaps = self._find_gaps(self.first_times)
                gaps = gaps if first_row else earlier_gaps
        return gaps

    def _find_gaps(self, times: Sequence[str | None]) -> list[int]:
        cells = pa.array(times, pa.string())
        if isinstance(self.detector, TimestampGapDetector):
            self.detector.add_timestamps(cells)
            gaps = list(self.detector.select_detector().gap_indices)
            for candidate in self.detector.detectors.values():
                candidate.gap_indices.clear()
            return gaps
        assert self.detector
        self.detector.add_times(parse_column(cells, self.has_decimal_commas).values)
        gaps = list(self.detector.gap_indices)
        self.detector.gap_indices.clear()
        return gaps
