"""Delimited text that is parsed line by line as it arrives, with the columns of a fitted run.

A file's dialect is detected from hundreds of lines, for which a live signal cannot wait. Here the
run's columns identify the header or the first row, and with it the delimiter.
"""

import codecs
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import DELIMITER_NAMES, ReadOptions
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import format_column_names
from scalable_isomap.io.readers.tables.cells import is_number, is_text, parse_column
from scalable_isomap.io.readers.tables.dialect import DELIMITERS, has_decimal_commas
from scalable_isomap.io.readers.tables.row_pattern import RowPattern, is_mostly_values
from scalable_isomap.io.readers.tables.text import (
    WHITESPACE,
    collapse_whitespace,
    has_open_quote,
    is_blank,
    split_cells,
)
from scalable_isomap.runtime.arrays import Array

#: The most bytes that are read at once. A read returns sooner if fewer have arrived.
READ_BYTES = 2**16
#: A longer line is malformed, so that input without line breaks cannot fill the memory.
MAX_LINE_LENGTH = 2**24
#: The table must start within this many lines.
MAX_PREAMBLE_LINE_COUNT = 100
STREAM_NAME = "standard input"


@dataclass(frozen=True)
class LiveBatch:
    """Consecutive rows of the table."""

    #: The feature columns. A malformed line is a row of NaN.
    values: Array
    #: Each row's cells in the other columns, which are None for a line of the wrong width.
    metadata: list[list[str | None]]


def iter_line_batches(file: Any, encoding: str) -> Iterator[list[str]]:
    """Yield the complete lines of a binary `file` as soon as they have arrived."""
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    byte_decoder = codecs.getincrementaldecoder("utf-8-sig" if is_utf8 else encoding)("replace")
    decoder = io.IncrementalNewlineDecoder(byte_decoder, translate=True)
    incomplete = ""
    while data := file.read1(READ_BYTES):
        *lines, incomplete = (incomplete + decoder.decode(data)).split("\n")
        if len(incomplete) > MAX_LINE_LENGTH:
            incomplete = "\N{REPLACEMENT CHARACTER}"
        if lines:
            yield lines
    if rest := incomplete + decoder.decode(b"", final=True):
        yield [rest.removesuffix("\n")]


class LiveTable:
    """Parses lines into the columns of `layout`, and passes each problem to `report`."""

    def __init__(
        self, layout: FileLayout, options: ReadOptions, report: Callable[[str], None]
    ) -> None:
        self.layout = layout
        self.options = options
        self.report = report
        self.line_count = 0
        #: Empty until the header or the first row has arrived.
        self.column_names: list[str] = []
        self.feature_indices: list[int] = []
        self.metadata_indices: list[int] = []
        self.delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter or "")
        #: None until a number has shown a decimal mark.
        self.has_decimal_commas = options.decimal == "comma" if options.decimal else None
        #: The pattern of the rows. None until the first has arrived.
        self.pattern: RowPattern | None = None
        self._preamble: list[tuple[int, str]] = []

    @property
    def metadata_names(self) -> list[str]:
        return [self.column_names[index] for index in self.metadata_indices]

    def parse_lines(self, lines: list[str]) -> LiveBatch | None:
        """Return the rows among the next `lines`, or None if there are none."""
        records: list[tuple[int, str]] = []
        for number, line in enumerate(lines, self.line_count + 1):
            if self.pattern:
                records.append((number, line))
            elif number > (self.options.skip_rows or 0) and not is_blank(line, ""):
                records += self._parse_head_line(number, line)
        self.line_count += len(lines)
        rows = [
            (number, cells)
            for (number, line), cells in zip(
                records, self._split_lines([line for _, line in records]), strict=True
            )
            if not self._is_skipped(line, cells)
        ]
        return self._convert_rows(rows) if rows else None

    def check_has_rows(self) -> None:
        """Raise InputError unless the table's first row has arrived."""
        if not self.pattern:
            names = format_column_names(self.layout.list_features())
            raise InputError(
                f"the first {self.line_count:,} line(s) of {STREAM_NAME} have no row with the "
                f"run's columns ({names}); send those columns, and give "
                f"{format_option('delimiter')} or {format_option('skip_rows')} if needed"
            )

    def _parse_head_line(self, number: int, line: str) -> list[tuple[int, str]]:
        """Process a line above the first row, and return the rows that it shows to be rows."""
        is_header = not self.column_names and self._match_columns(line)
        if self.column_names and not is_header:
            cells = self._split_lines([line])[0]
            pattern = RowPattern(len(self.column_names), tuple(self.feature_indices))
            is_comment = line.startswith("#") and pattern.is_comment(cells)
            if not is_comment and (pattern.matches_cells(cells) or pattern.is_malformed_row(cells)):
                self.pattern = pattern
                # A connection that opens in the middle of a line starts with a truncated row.
                truncated = [
                    (earlier_number, earlier)
                    for earlier_number, earlier in self._preamble
                    if all(map(is_number, filter(None, self._split_lines([earlier])[0])))
                ]
                return [*truncated, (number, line)]
        if is_header:
            self._preamble.clear()
        elif not line.startswith("#"):
            self._preamble.append((number, line))
            self.report(f"line {number:,} is neither the header nor a row of the run's columns")
        if len(self._preamble) > MAX_PREAMBLE_LINE_COUNT:
            self.line_count = number
            self.check_has_rows()
        return []

    def _match_columns(self, line: str) -> bool:
        """Set the columns if `line` is the header or a row, and return whether it is the header."""
        layout = self.layout
        has_names = bool(layout.columns) and not layout.headerless_column_count
        features = layout.list_features()
        candidates = [
            (delimiter, self._split_lines([line.removeprefix("# ")], delimiter)[0])
            for delimiter in ([self.delimiter] if self.delimiter else DELIMITERS)
        ]
        for delimiter, cells in candidates if has_names else ():
            if set(features) <= set(cells):
                self._set_columns(delimiter, cells, [cells.index(name) for name in features])
                return True
        file_columns = layout.list_file_columns()
        if line.startswith("#"):
            return False
        # One column matches under every delimiter that the line lacks, so it comes last.
        for delimiter, cells in sorted(candidates, key=lambda pair: len(pair[1]) == 1):
            numeric = [index for index, cell in enumerate(cells) if not is_text(cell)]
            has_width = len(cells) in (len(file_columns), len(features))
            if has_width and (self.options.header == "yes" or not numeric):
                if has_names and len(cells) > 1:
                    raise InputError(
                        f"{STREAM_NAME} lacks the column "
                        f"{format_column_names([name for name in features if name not in cells])} "
                        f"that the run was fitted on; it has {format_column_names(cells)}"
                    )
                if len(cells) == 1 and self.options.header != "yes":
                    continue  # a title or a header, and either is skipped
            elif not (any(map(is_number, cells)) and (has_width or is_mostly_values(cells))):
                continue  # such as a title that a spreadsheet padded with delimiters
            is_header = self.options.header == "yes" or not numeric
            names = cells if is_header else [str(index + 1) for index in range(len(cells))]
            if len(cells) == len(file_columns):
                indices = [file_columns.index(name) for name in features]
                self._set_columns(delimiter, file_columns, indices)
            elif len(cells) == len(features):
                self._set_columns(delimiter, names, list(range(len(cells))))
            elif len(numeric) == len(features) and layout.kind != "table":
                self._set_columns(delimiter, names, numeric)
            elif layout.label == file_columns[-1] and len(cells) == len(file_columns) - 1:
                indices = [file_columns.index(name) for name in features]
                self._set_columns(delimiter, file_columns[:-1], indices)
            else:
                continue
            return is_header
        return False

    def _set_columns(self, delimiter: str, names: list[str], feature_indices: list[int]) -> None:
        self.delimiter = delimiter
        self.column_names = [name or str(number) for number, name in enumerate(names, 1)]
        self.feature_indices = feature_indices
        self.metadata_indices = sorted(set(range(len(names))) - set(feature_indices))

    def _split_lines(self, lines: list[str], delimiter: str = "") -> list[list[str]]:
        """Return each line's cells. An unclosed quote is an ordinary character."""
        delimiter = delimiter or self.delimiter
        if delimiter == WHITESPACE and lines:
            lines = collapse_whitespace("\n".join(lines) + "\n").split("\n")[:-1]
        rows = [[cell.strip() for cell in line.split(delimiter)] for line in lines]
        quoted = [
            index
            for index, line in enumerate(lines)
            if '"' in line and not has_open_quote(line, delimiter)
        ]
        texts = [lines[index].replace(f'{delimiter} "', f'{delimiter}"') for index in quoted]
        for index, cells in zip(quoted, split_cells(texts, delimiter), strict=False):
            rows[index] = cells
        return rows

    def _is_skipped(self, line: str, cells: list[str]) -> bool:
        """Return whether a line is blank or a comment, and so no row."""
        assert self.pattern
        if line.startswith("#"):
            return self.pattern.is_comment(cells)
        is_empty_row = line != "" and len(cells) == self.pattern.width > 1
        return not is_empty_row and is_blank(line, self.delimiter)

    def _convert_rows(self, rows: list[tuple[int, list[str]]]) -> LiveBatch:
        width = len(self.column_names)
        padding: list[Any] = [None] * width
        padded = [cells if len(cells) == width else padding for _, cells in rows]
        features = [[cells[index] for index in self.feature_indices] for cells in padded]
        if self.has_decimal_commas is None:
            self._detect_decimal_mark(features)
        flattened = pa.array([cell for cells in features for cell in cells], pa.string())
        parsed = parse_column(flattened, bool(self.has_decimal_commas))
        values = parsed.values.reshape(len(rows), -1).copy()
        invalid = np.union1d(parsed.text_indices, np.flatnonzero(np.isinf(values)))
        problems = {
            row: f"it has {len(rows[row][1])} cell(s), and the other rows have {width}"
            for row, cells in enumerate(padded)
            if cells is padding
        }
        for row, column in (divmod(index, values.shape[1]) for index in invalid[::-1].tolist()):
            name = self.column_names[self.feature_indices[column]]
            problems[row] = f"column {name!r} has {features[row][column][:40]!r} for a number"
        for row in sorted(problems):
            self.report(f"line {rows[row][0]:,} counts as missing values: {problems[row]}")
            values[row] = math.nan
        return LiveBatch(values, [[cells[i] for i in self.metadata_indices] for cells in padded])

    def _detect_decimal_mark(self, rows: list[list[str]]) -> None:
        """Take the decimal mark from the first row that has one."""
        for cells in rows:
            marked = [cell for cell in cells if cell and is_number(cell) and {".", ","} & set(cell)]
            if marked:
                self.has_decimal_commas = has_decimal_commas(
                    marked, self.delimiter, STREAM_NAME, self.options
                )
                return
