"""Detection of undeclared missing-value codes, such as -9999, in blocks of rows.

A code is a conventional value that lies outside the range of its column's other values, and is
separated from them by a gap. Counts that reach 999 and sensors that saturate leave no gap.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from scalable_isomap.runtime.arrays import Array

_NINES = [float("9" * n + end) for n in range(2, 10) for end in ("", ".9", ".99", ".999")]
#: The codes of data loggers and well logs, and the fill values of netCDF, CMIP and GDAL.
_OTHER_CODES = [6999, 7999, 7777, 8888, 999.25, 1e20, 1e30, 1e35, 1e36, 9.97e36, 9.96921e36]
_MAX_FLOAT32 = [3.4028235e38, 3.402823e38]
#: The conventional codes, with either sign.
KNOWN_CODES = [sign * code for code in _NINES + _OTHER_CODES + _MAX_FLOAT32 for sign in (1.0, -1.0)]

#: The gap to a code, relative to the range of the other values. 999 among bearings of 0 to 360
#: has 1.8.
MIN_GAP_RATIO = 1.5
#: The same for a repeated code that is implausible as a measurement: -9999 among elevations.
MIN_IMPLAUSIBLE_GAP_RATIO = 0.1
#: With fewer other values, their range does not estimate the column's.
MIN_OTHER_COUNT = 20
#: The gap is then compared with their magnitude, by this ratio.
MIN_SMALL_SAMPLE_GAP_RATIO = 10
#: The extreme of a heavy-tailed column can be 99 by chance, but not this many times.
MIN_REPEAT_COUNT = 3


@dataclass(frozen=True)
class Candidate:
    """A conventional code that lies outside the range of the other values in its column."""

    column_index: int
    code: float
    count: int
    #: The gap and the count exclude chance.
    is_conclusive: bool
    #: The column has no other value.
    fills_column: bool


def list_representations(code: float) -> list[float]:
    """Return `code`, and its value in float32 data if that is another number with its digits."""
    with np.errstate(over="ignore"):
        single = np.float32(code)
    return [code, float(single)] if float(str(single)) == code != float(single) else [code]


#: The conventional code that each stored value stands for.
CODE_BY_VALUE = {value: code for code in KNOWN_CODES for value in list_representations(code)}


def is_implausible(code: float) -> bool:
    """Return whether `code`, unlike 99 or 9999, is rare as a measurement."""
    return code <= -999 or abs(code) >= 1e20


class CodeDetector:
    """Accumulates each column's conventional codes, and the range of its other values."""

    codes = np.array(list(CODE_BY_VALUE))

    def __init__(self, values: Array) -> None:
        """Process a block. Only a column whose extreme is a code needs more than its extremes."""
        self.counts: Counter[tuple[int, float]] = Counter()
        minima = _reduce_columns(np.fmin, values)
        maxima = _reduce_columns(np.fmax, values)
        for index in np.flatnonzero(np.isin(minima, self.codes) | np.isin(maxima, self.codes)):
            column = values[:, index]
            is_code = np.isin(column, self.codes)
            for value, count in zip(*np.unique(column[is_code], return_counts=True), strict=True):
                self.counts[int(index), CODE_BY_VALUE[float(value)]] += int(count)
            minima[index] = np.fmin.reduce(column[~is_code], initial=np.nan)
            maxima[index] = np.fmax.reduce(column[~is_code], initial=np.nan)
        self.minima = minima
        self.maxima = maxima
        self.row_count = len(values)

    def merge(self, other: CodeDetector) -> CodeDetector:
        """Add the blocks that `other` has processed, and return this detector."""
        self.minima = np.fmin(self.minima, other.minima)
        self.maxima = np.fmax(self.maxima, other.maxima)
        self.row_count += other.row_count
        self.counts += other.counts
        return self

    def find_candidates(self) -> list[Candidate]:
        candidates = []
        for (index, code), count in sorted(self.counts.items()):
            minimum = float(self.minima[index])
            maximum = float(self.maxima[index])
            if np.isnan(minimum):
                is_conclusive = is_implausible(code) and count > 1
                candidates.append(Candidate(index, code, count, is_conclusive, fills_column=True))
            elif not minimum <= code <= maximum:
                gap = max(minimum - code, code - maximum)
                is_conclusive = self._excludes_chance(code, count, gap, minimum, maximum)
                if is_conclusive or gap > MIN_GAP_RATIO * (maximum - minimum):
                    candidates.append(Candidate(index, code, count, is_conclusive, False))
        return candidates

    def _excludes_chance(
        self, code: float, count: int, gap: float, minimum: float, maximum: float
    ) -> bool:
        extent = maximum - minimum
        is_repeated = count >= MIN_REPEAT_COUNT
        if not is_implausible(code) and not (is_repeated and extent > 0):  # 0 and 99: off and on
            return False
        if is_implausible(code) and is_repeated:
            return gap > MIN_IMPLAUSIBLE_GAP_RATIO * extent
        if self.row_count - count < MIN_OTHER_COUNT:
            return gap > MIN_SMALL_SAMPLE_GAP_RATIO * max(abs(minimum), abs(maximum))
        return gap > MIN_GAP_RATIO * extent


def _reduce_columns(function: np.ufunc, values: Array) -> Array:
    """Reduce along axis 0. NumPy is slow on short rows, so groups of rows are reduced first."""
    column_count = values.shape[1]
    group_size = max(1024 // column_count, 1)
    split = len(values) // group_size * group_size
    if group_size > 1 and split:
        grouped = function.reduce(values[:split].reshape(-1, group_size * column_count))
        values = np.concatenate([grouped.reshape(group_size, column_count), values[split:]])
    return np.asarray(function.reduce(values))
