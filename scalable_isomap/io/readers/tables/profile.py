"""Streaming statistics of a column, from which its role is inferred."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from scalable_isomap.io.readers.tables.cells import (
    ParsedColumn,
    cast_to_text,
    is_formatted_number,
    is_numeric_type,
    is_timestamp,
)
from scalable_isomap.io.readers.tables.table import Batch, Table
from scalable_isomap.runtime.arrays import Array

#: A column with at least this fraction of numbers is numeric, and its text cells are errors.
MIN_NUMERIC_FRACTION = 0.1
#: The first values of a column that are retained for tests of order and uniqueness.
SAMPLE_SIZE = 500
#: The start of a text cell that is retained, to classify it and to quote it.
MAX_TEXT_LENGTH = 100
#: Fewer values than this can be sorted or distinct by chance.
MIN_EVIDENCE_COUNT = 20

#: So many first values rule out order and integers in most columns, without a pass over all.
_HEAD_SIZE = 16
_NO_VALUES = np.empty(0)

type ColumnKind = Literal["numeric", "counter", "timestamp", "text", "empty"]


@dataclass(slots=True)
class ColumnProfile:
    name: str
    number_count: int = 0
    text_count: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    total: float = 0.0
    is_integer: bool = True
    #: The order within each file.
    is_nondecreasing: bool = True
    is_nonincreasing: bool = True
    #: Consecutive values that are equal, and that rise by 1, counted while `is_nondecreasing`.
    zero_step_count: int = 0
    unit_step_count: int = 0
    #: The files in which the column has numbers.
    file_count: int = 0
    #: The file's schema gives the column a type that is not numeric.
    is_typed_text: bool = False
    #: The first `SAMPLE_SIZE` values, with NaN for the cells that are not numbers.
    sample: Array = field(default_factory=lambda: _NO_VALUES)
    first_texts: list[str] = field(default_factory=list)
    #: The file of the first text cell, its row from 1, and its line number in a text file.
    first_text_file: str = ""
    first_text_row: int = 0
    first_text_line: int | None = None
    #: The first number of the first file, and the latest number of the current file.
    first_value: float | None = None
    last_value: float | None = None
    #: The moments of the numbers other than possible missing-value codes.
    moment_count: int = 0
    mean: float = 0.0
    sum_of_squares: float = 0.0

    def extend(
        self, other: ColumnProfile, is_same_file: bool, row_offset: int, line_offset: int = 0
    ) -> None:
        """Add the profile of the next rows, whose row and line numbers lack these offsets."""
        self.is_typed_text |= other.is_typed_text
        if not len(self.sample):
            self.sample = other.sample.copy()
        if other.text_count and not self.text_count:
            self.first_texts = other.first_texts
            self.first_text_file = other.first_text_file
            self.first_text_row = other.first_text_row + row_offset
            self.first_text_line = other.first_text_line and other.first_text_line + line_offset
        self.text_count += other.text_count
        if not is_same_file:
            self.last_value = None
        if other.number_count:
            self._extend_order(other)
            self._extend_moments(other)
            self.is_integer &= other.is_integer
            self.number_count += other.number_count
            self.total += other.total
            self.minimum = min(self.minimum, other.minimum)
            self.maximum = max(self.maximum, other.maximum)

    def _extend_order(self, other: ColumnProfile) -> None:
        self.file_count += other.file_count
        self.is_nondecreasing &= other.is_nondecreasing
        self.is_nonincreasing &= other.is_nonincreasing
        self.zero_step_count += other.zero_step_count
        self.unit_step_count += other.unit_step_count
        if self.last_value is not None and other.first_value is not None:
            step = other.first_value - self.last_value
            self.file_count -= 1
            self.is_nondecreasing &= step >= 0
            self.is_nonincreasing &= step <= 0
            self.zero_step_count += step == 0
            self.unit_step_count += step == 1
        if not self.number_count:
            self.first_value = other.first_value
        self.last_value = other.last_value

    def _extend_moments(self, other: ColumnProfile) -> None:
        """Merge the moments by the pairwise formula of Chan, Golub and LeVeque."""
        if not other.moment_count:
            return
        count = self.moment_count + other.moment_count
        shift = other.mean - self.mean
        weighted_shift = shift * (other.moment_count / count)
        self.sum_of_squares += other.sum_of_squares + self.moment_count * shift * weighted_shift
        self.mean += weighted_shift
        self.moment_count = count

    @property
    def variance(self) -> float:
        return self.sum_of_squares / max(self.moment_count, 1)

    @property
    def kind(self) -> ColumnKind:
        cell_count = self.number_count + self.text_count
        if not cell_count:
            return "empty"
        if self.text_count > self.number_count and self._holds_for_most_texts(is_timestamp):
            return "timestamp"
        has_numbers = self.number_count >= MIN_NUMERIC_FRACTION * cell_count
        is_numeric = has_numbers or self._holds_for_most_texts(is_formatted_number)
        if self.is_typed_text or not is_numeric:
            return "text"
        return "counter" if self._is_counter else "numeric"

    @property
    def _is_counter(self) -> bool:
        """Whether it numbers the rows, possibly of a table from which rows were then removed."""
        step_count = self.number_count - self.file_count
        is_increasing = self.is_nondecreasing and not self.zero_step_count
        if self.text_count or not (self.is_integer and is_increasing):
            return False
        if step_count >= MIN_EVIDENCE_COUNT:
            return 2 * self.unit_step_count >= step_count
        return self.unit_step_count == step_count > self.file_count

    @property
    def is_monotonic(self) -> bool:
        """Whether it varies in one direction only, over enough rows to exclude chance."""
        has_evidence = self.number_count - self.file_count >= MIN_EVIDENCE_COUNT
        is_sorted = self.is_nondecreasing or self.is_nonincreasing
        return has_evidence and is_sorted and self.minimum < self.maximum

    @property
    def is_fluctuating(self) -> bool:
        """Whether it often rises and falls by small steps, as a sampled signal does and no id."""
        steps = np.diff(self.sample[np.isfinite(self.sample)])
        if len(steps) < MIN_EVIDENCE_COUNT or min(np.mean(steps > 0), np.mean(steps < 0)) < 0.25:
            return False
        is_repetitive = 2 * len(np.unique(self.sample)) < len(self.sample)
        return is_repetitive and bool(np.median(np.abs(steps)) < 0.25 * math.sqrt(self.variance))

    @property
    def has_distinct_integers(self) -> bool:
        return self.is_integer and len(np.unique(self.sample)) == len(self.sample)

    @property
    def ends_in_total(self) -> bool:
        """Whether the last number is the sum of the others, of which there are enough to tell."""
        last_value = self.last_value or 0
        return (
            self.number_count > 10 and last_value != 0 and math.isclose(2 * last_value, self.total)
        )

    def is_within(self, lower: float, upper: float) -> bool:
        return lower <= self.minimum <= self.maximum <= upper

    def _holds_for_most_texts(self, predicate: Callable[[str], bool]) -> bool:
        return 2 * sum(predicate(text.strip()) for text in self.first_texts) > len(self.first_texts)


def profile_batch(
    table: Table,
    batch: Batch,
    parsed: dict[str, ParsedColumn],
    values: Array,
    codes: frozenset[float],
) -> Iterator[ColumnProfile]:
    """Yield the profile of each column of a batch. `values` has one row for each of `parsed`."""
    profiles = [ColumnProfile(name) for name in parsed]
    is_complete = np.isfinite(values).all(axis=1)
    complete = [profiles[index] for index in np.flatnonzero(is_complete)]
    _set_statistics(complete, values if is_complete.all() else values[is_complete], codes)
    for profile, column, has_no_gaps in zip(profiles, parsed.values(), is_complete, strict=True):
        cells = batch.columns[profile.name]
        profile.is_typed_text = table.is_typed and not is_numeric_type(cells.type)
        profile.sample = column.values[:SAMPLE_SIZE]
        if not has_no_gaps:
            _set_statistics([profile], column.values[np.isfinite(column.values)][None], codes)
        if len(column.text_indices):
            index = int(column.text_indices[0])
            profile.text_count = len(column.text_indices)
            texts = cast_to_text(cells.take(column.text_indices[:50])).to_pylist()
            profile.first_texts = [text[:MAX_TEXT_LENGTH] for text in texts]
            profile.first_text_file = table.name
            profile.first_text_row = index + 1
            profile.first_text_line = batch.line_numbers[index] if batch.line_numbers else None
        yield profile


def _set_statistics(profiles: list[ColumnProfile], values: Array, codes: frozenset[float]) -> None:
    """Fill each of `profiles` from its row of finite `values`, in passes over all rows at once."""
    if not values.size:
        return
    count = values.shape[1]
    head = values[:, :_HEAD_SIZE]
    head_steps = np.diff(head)
    totals = values.sum(axis=1)
    deviations = values - totals[:, None] / count
    statistics = np.column_stack(
        [
            totals,
            np.einsum("ij,ij->i", deviations, deviations),
            values.min(axis=1),
            values.max(axis=1),
            values[:, [0, -1]],
            (head == np.rint(head)).all(axis=1),
            (head_steps >= 0).all(axis=1) | (head_steps <= 0).all(axis=1),
        ]
    )
    for profile, row, row_statistics in zip(profiles, values, statistics.tolist(), strict=True):
        total, squares, minimum, maximum, first, last, may_be_integer, may_be_sorted = (
            row_statistics
        )
        profile.file_count = 1
        profile.number_count = count
        profile.total = total
        profile.minimum = minimum
        profile.maximum = maximum
        profile.first_value = first
        profile.last_value = last
        profile.is_integer = bool(may_be_integer and (row == np.rint(row)).all())
        profile.is_nondecreasing = False
        profile.is_nonincreasing = False
        if may_be_sorted:
            steps = np.diff(row)
            profile.is_nondecreasing = bool(steps.min(initial=0) == 0)
            profile.is_nonincreasing = bool(steps.max(initial=0) == 0)
            profile.zero_step_count = int(np.count_nonzero(steps == 0))
            profile.unit_step_count = int(np.count_nonzero(steps == 1))
        if minimum in codes or maximum in codes:
            row = row[~np.isin(row, list(codes))]
            total = float(row.sum())
            squares = float(np.square(row - total / max(len(row), 1)).sum())
        profile.moment_count = len(row)
        profile.mean = total / max(len(row), 1)
        profile.sum_of_squares = squares
