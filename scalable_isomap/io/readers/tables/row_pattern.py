"""Classification of a text file's records as data rows or as text around the table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from scalable_isomap.io.readers.tables.cells import is_number, is_text, is_timestamp

#: What loggers and spreadsheets write instead of a number. A line of these is not a line of units.
_FAILED_READING = re.compile(r"#.*[!?]|none|err(or)?|missing|no ?data|[-*]*", re.IGNORECASE)


def is_mostly_values(cells: list[str]) -> bool:
    """Return whether `cells` starts with a number or a timestamp, or is at least half numbers."""
    starts_with_timestamp = cells[0][:1].isdigit() and is_timestamp(cells[0])
    has_numbers = 2 * sum(map(is_number, cells)) >= len(cells)
    return starts_with_timestamp or is_number(cells[0]) or has_numbers


@dataclass(frozen=True)
class RowPattern:
    """The width of the table's rows, and the columns that hold numbers and timestamps."""

    width: int
    numeric_indices: tuple[int, ...] = ()
    timestamp_indices: tuple[int, ...] = ()

    @classmethod
    def from_rows(cls, rows: Sequence[list[str]], width: int) -> RowPattern:
        """Infer the pattern from the majority of each column's nonmissing cells in `rows`."""
        numeric_indices = []
        timestamp_indices = []
        for index, cells in enumerate(zip(*rows, strict=True)):
            others = list(filterfalse(is_number, cells))
            texts = list(filter(is_text, others))
            if len(cells) - len(others) > len(texts):
                numeric_indices.append(index)
            elif 2 * sum(map(is_timestamp, texts)) > len(texts):
                timestamp_indices.append(index)
        return cls(width, tuple(numeric_indices), tuple(timestamp_indices))

    @classmethod
    def from_unparsed_lines(cls, lines: Sequence[str], delimiter: str) -> RowPattern:
        """Approximate the pattern by the line with the most numbers, ignoring quotes."""
        rows = ([cell.strip(' "') for cell in line.split(delimiter)] for line in lines)
        cells = max(rows, key=lambda cells: sum(map(is_number, cells)))
        return cls.from_rows([cells], len(cells))

    @property
    def starts_with_value(self) -> bool:
        """Whether the first column holds numbers or timestamps."""
        return 0 in self.numeric_indices[:1] + self.timestamp_indices[:1]

    def matches_cells(self, cells: list[str]) -> bool:
        """Return whether `cells` is a data row, possibly with missing values or a few errors."""
        if len(cells) != self.width or self._has_text_for_timestamp(cells):
            return False
        text_count = self._count_in_numeric_columns(is_text, cells)
        return not text_count or self._count_in_numeric_columns(is_number, cells) > text_count

    def matches_with_numbers(self, cells: list[str]) -> bool:
        """Return whether `cells` is a data row with at least one number."""
        return self.matches_cells(cells) and self._count_in_numeric_columns(is_number, cells) > 0

    def holds_readings(self, cells: list[str]) -> bool:
        """Return whether `cells` is a data row, and not a padded title or a row such as "Total"."""
        if not self.matches_cells(cells) or (0 in self.numeric_indices and is_text(cells[0])):
            return False
        return any(cells[index] for index in self.numeric_indices + self.timestamp_indices)

    def resembles_line(self, line: str, delimiter: str) -> bool:
        """Return whether `line` has a row's delimiters and values, whatever its quotes mean."""
        if line.count(delimiter) < self.width - 1:
            return False
        cells = [cell.strip(' "') for cell in line.removesuffix(delimiter).split(delimiter)]
        return 2 * (len(cells) - sum(map(is_text, cells))) >= max(len(self.numeric_indices), 1)

    def is_malformed_row(self, cells: list[str]) -> bool:
        """Return whether `cells`, which does not match, holds data and must not be skipped."""
        if len(cells) != self.width:
            return is_mostly_values(cells)
        if not "".join(cells).strip("-"):  # an underline, or dimensionless units
            return False
        # In a line of units, "1" marks a dimensionless quantity.
        readings = [cells[index] for index in self.numeric_indices]
        if any(is_number(cell) and cell != "1" for cell in readings):
            return True
        has_failed = any(readings) and all(map(_FAILED_READING.fullmatch, readings))
        return has_failed or any(is_timestamp(cells[index]) for index in self.timestamp_indices)

    def is_comment(self, cells: list[str]) -> bool:
        """Return whether a record that starts with "#" is a comment, and not a row with an id."""
        if self.matches_cells(cells):
            return False
        first_word = cells[0].partition(" ")[0].strip("#")
        is_id = not self.starts_with_value or is_number(first_word)
        return not (first_word and is_id and self.is_malformed_row(cells))

    def _count_in_numeric_columns(self, predicate: Callable[[str], bool], cells: list[str]) -> int:
        return sum(predicate(cells[index]) for index in self.numeric_indices)

    def _has_text_for_timestamp(self, cells: list[str]) -> bool:
        """Return whether a timestamp column holds a heading, such as "time" or "UTC"."""
        texts = (cells[index] for index in self.timestamp_indices if is_text(cells[index]))
        return any(not (text[0].isdigit() or is_timestamp(text)) for text in texts)
