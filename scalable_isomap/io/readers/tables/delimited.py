"""Delimited text files as tables.

Every line below the header is a row, a blank line, a comment or part of the footer. Any other
line raises an InputError with its line number.
"""

import copy
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_isomap.config.options import format_option
from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import ReadRequest
from scalable_isomap.io.readers.tables.cells import is_number
from scalable_isomap.io.readers.tables.dialect import detect_dialect
from scalable_isomap.io.readers.tables.inherited_skips import check_footer, check_preamble
from scalable_isomap.io.readers.tables.row_pattern import is_mostly_values
from scalable_isomap.io.readers.tables.table import Batch, Table
from scalable_isomap.io.readers.tables.text import (
    BLANK_CHARACTERS,
    WHITESPACE,
    Record,
    TextBlock,
    collapse_whitespace,
    has_open_quote,
    is_blank,
    is_splittable_encoding,
    parse_csv,
    read_blocks,
    split_cells,
    split_records,
)

#: Text that is parsed at once. Wide tables take up to four times this, to amortize their columns.
BATCH_BYTES = 2 * 2**20
#: The dialect is detected from at most this many lines,
HEAD_LINE_COUNT = 400
#: and from at most this much text.
HEAD_BYTES = 2**21
#: More text than this below a table is not assumed to be a legend.
MAX_LEGEND_LINE_COUNT = 200
#: The typical compression ratio of gzip on digits.
GZIP_RATIO = 2.5
#: The copies of a batch's text: as read, decoded and encoded, and as Arrow's cells and strings.
TEXT_COPY_COUNT = 8
#: The memory for each cell of a batch, and for each line that is handled as a record.
CELL_BYTES = 32
RECORD_BYTES = 250


class _Position(NamedTuple):
    """The state of the parser between two blocks of text."""

    line_number: int
    #: The lines from `line_number` on that were read, but depend on what follows them.
    deferred: str = ""


class DelimitedTable(Table):
    def __init__(self, request: ReadRequest, path: str) -> None:
        super().__init__(path)
        options = request.options
        self.options = options
        self.inherited_options = request.inherited_options
        with closing(read_blocks(path, options, HEAD_BYTES)) as blocks:
            head = next(blocks).text.split("\n", HEAD_LINE_COUNT)[:-1]
        dialect = detect_dialect(head, self.name, options)
        self.dialect = dialect
        self.delimiter = dialect.delimiter
        self.pattern = dialect.pattern
        self.first_row_line = dialect.first_row_line
        self.has_header = any(dialect.header)
        self.has_decimal_commas = dialect.has_decimal_commas
        self.column_names = _make_unique_names(dialect.header)
        if self.has_header:  # pandas and R write an index first, without a name
            unnamed_count = len(list(takewhile(lambda name: not name, dialect.header)))
            self.index_names = self.column_names[:unnamed_count]
        self.line_bytes = sum(map(len, head)) / len(head) + 1
        self.is_compressed = path.lower().endswith(".gz")
        self.size_bytes = int(self.size_bytes * (GZIP_RATIO if self.is_compressed else 1))
        self.estimated_row_count = int(self.size_bytes / self.line_bytes)
        self.block_size = max(BATCH_BYTES, min(int(512 * self.line_bytes), 4 * BATCH_BYTES))
        #: A segment has the lines that start in this range of bytes. None is the file's end.
        self.byte_range: tuple[int, int | None] = (0, None)
        #: Where reading starts, and where the last read ended.
        self.start = _Position(1)
        self.end = self.start
        self.comment_count = 0
        self.legend_line: int | None = None
        if request.layout and options.skip_rows and "skip_rows" in self.inherited_options:
            names = request.layout.columns
            is_header_found = set(names) <= set(self.column_names)
            check_preamble(path, options, dialect, () if is_header_found else names)

    def estimate_cost(self, names: Sequence[str]) -> ReadCost:
        text_bytes = min(self.block_size + self.line_bytes, self.size_bytes)
        line_cost = max(CELL_BYTES * len(self.column_names), RECORD_BYTES)
        return ReadCost(read_bytes=text_bytes * (TEXT_COPY_COUNT + line_cost / self.line_bytes))

    def split(self, segment_bytes: int) -> list[Table]:
        count = round(self.size_bytes / segment_bytes)
        # A footer may be longer than a segment, and UTF-16 has other bytes that equal a line feed.
        is_sequential = self.is_compressed or self.options.skip_footer
        if count < 2 or is_sequential or not is_splittable_encoding(self.options.encoding):
            return [self]
        starts = [self.size_bytes * index // count for index in range(count)]
        segments: list[Table] = []
        for start, stop in pairwise([*starts, None]):
            segment = copy.copy(self)
            segment.byte_range = (start or 0, stop)
            segment.is_continuation = bool(start)
            segment.start = _Position(self.first_row_line if start else 1)
            segments.append(segment)
        return segments

    def align_after(self, previous: Self, needs_line_numbers: bool) -> Table | None:
        start = _Position(previous.end.line_number + previous.line_offset, previous.end.deferred)
        self.line_offset = start.line_number - self.start.line_number
        needs_line_numbers |= min(start.line_number, self.start.line_number) < self.first_row_line
        if start.deferred == self.start.deferred and not (self.line_offset and needs_line_numbers):
            return None
        segment = copy.copy(self)
        segment.start = start
        segment.line_offset = 0
        return segment

    def extend(self, segment: Self) -> None:
        self.comment_count += segment.comment_count
        self.legend_line = segment.legend_line and segment.legend_line + segment.line_offset
        self.footer_line_count = segment.footer_line_count

    def read_batches(self, names: Sequence[str]) -> Generator[Batch]:
        self.comment_count = 0
        self.legend_line = None
        line_number, deferred = self.start
        options = replace(self.options, skip_rows=None)  # `first_row_line` includes them
        with closing(read_blocks(self.path, options, self.block_size, *self.byte_range)) as blocks:
            for block in blocks:
                text = deferred + block.text
                if line_number < self.first_row_line:
                    *skipped, text = text.split("\n", self.first_row_line - line_number)
                    line_number += len(skipped)
                if self.delimiter == WHITESPACE:
                    text = collapse_whitespace(text)
                if not text:
                    continue
                if batch := self._parse_regular_lines(text, line_number, names):
                    deferred = ""
                    line_number += len(batch)
                else:
                    irregular = TextBlock(text, block.is_last)
                    batch, line_count = self._parse_records(irregular, line_number, names)
                    deferred = text.split("\n", line_count)[-1]
                    line_number += line_count
                if batch:
                    yield batch
        self.end = _Position(line_number, deferred)
        if block.footer and "skip_footer" in self.inherited_options:
            footer_line = line_number + deferred.count("\n")
            check_footer(self.path, self.options, self.dialect, block.footer, footer_line)
        footer = (deferred + block.footer).rstrip(BLANK_CHARACTERS)
        self.footer_line_count = footer.count("\n") + 1 if footer else 0

    def describe_skipped_lines(self) -> list[str]:
        notes = []
        if self.first_row_line > 1 + self.has_header:
            notes.append(f"the rows of {self.name} start at line {self.first_row_line:,}")
        if self.comment_count:
            notes.append(f"skipped {self.comment_count:,} comment line(s) in {self.name}")
        if self.legend_line:
            notes.append(f"skipped the text from line {self.legend_line:,} of {self.name}")
        if self.options.skip_footer:
            notes.append(f"skipped the last {self.options.skip_footer:,} line(s) of {self.name}")
        return notes

    def _parse_regular_lines(
        self, text: str, line_number: int, names: Sequence[str]
    ) -> Batch | None:
        """Parse `text` if every line is one row, which is the fast and common case."""
        last_line = text[text.rfind("\n", 0, -1) + 1 : -1]
        has_comment = "#" in text and (text.startswith("#") or "\n#" in text)
        if has_comment or has_open_quote(last_line, self.delimiter):
            return None
        if not self.pattern.matches_with_numbers(split_cells([last_line], self.delimiter)[0]):
            return None
        data = text.encode()
        table = self._parse_numbers_directly(data, names)
        if table.num_rows != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")):
            return None
        return Batch.from_arrow(table, range(line_number, line_number + table.num_rows))

    def _parse_numbers_directly(self, data: bytes, names: Sequence[str]) -> Any:
        """Parse `numeric_names` as floats, without strings between, until one cell is text."""
        arguments = (data, self.delimiter, self.column_names, names, lambda row: None)
        if self.numeric_names and not self.has_decimal_commas:
            try:
                return parse_csv(*arguments, self.numeric_names)
            except pa.ArrowInvalid:
                self.numeric_names = ()
        return parse_csv(*arguments)

    def _parse_records(
        self, block: TextBlock, line_number: int, names: Sequence[str]
    ) -> tuple[Batch | None, int]:
        """Parse `block` record by record, and return its rows and the number of lines consumed.

        Trailing records that may be a footer are not consumed until the last block decides it.
        """
        records = split_records(block, line_number, self.delimiter, self.pattern)
        stop = self._find_footer_start(records, block.is_last)
        rows = self._remove_comments([r for r in records[:stop] if not self._is_spacer(r.text)])
        line_count = sum(record.text.count("\n") + 1 for record in records[:stop])
        if not rows:
            return None, line_count
        invalid_rows: list[Any] = []
        data = "".join(f"{row.text}\n" for row in rows).encode()
        table = parse_csv(data, self.delimiter, self.column_names, names, invalid_rows.append)
        if invalid_rows:
            first = invalid_rows[0]
            record = rows[first.number - 1]
            raise self._make_width_error(record, first.actual_columns, records, block.is_last)
        return Batch.from_arrow(table, [row.line_number for row in rows]), line_count

    def _is_spacer(self, text: str) -> bool:
        """Return whether a record is a blank line and not a row of empty cells."""
        has_width = text != "" and text.count(self.delimiter) == self.pattern.width - 1
        return not has_width and is_blank(text, self.delimiter)

    def _remove_comments(self, records: list[Record]) -> list[Record]:
        marked = [record for record in records if record.text.startswith("#")]
        rows = split_cells([record.text for record in marked], self.delimiter)
        pairs = zip(marked, rows, strict=True)
        comments = {record for record, cells in pairs if self.pattern.is_comment(cells)}
        self.comment_count += len(comments)
        return [record for record in records if record not in comments] if comments else records

    def _find_footer_start(self, records: list[Record], is_last: bool) -> int:
        """Return the index of the trailing blank records and legend."""
        filled = [
            i for i, record in enumerate(records) if not is_blank(record.text, self.delimiter)
        ]
        if self.options.skip_footer is None:
            tail = filled[-MAX_LEGEND_LINE_COUNT:]
            rows = split_cells([records[index].text for index in tail], self.delimiter)
            legend_length = len(list(takewhile(self._can_be_legend, reversed(rows))))
            for position in range(len(tail) - legend_length, len(tail)):
                index = tail[position]
                follows_blank = index > 0 and is_blank(records[index - 1].text, self.delimiter)
                if not is_last or follows_blank or self._is_prose_line(rows[position]):
                    self.legend_line = records[index].line_number if is_last else None
                    filled = filled[: len(filled) - len(tail) + position]
                    break
        return filled[-1] + 1 if filled else 0

    def _can_be_legend(self, cells: list[str]) -> bool:
        """Return whether `cells` is prose, and not a complete or truncated row."""
        if self.pattern.matches_cells(cells):  # a spreadsheet pads a legend to the table's width
            return ": " in cells[0] and not any(cells[1:])
        if self.delimiter != WHITESPACE and any(map(is_number, cells)):
            return False
        return not is_mostly_values(cells)

    def _is_prose_line(self, cells: list[str]) -> bool:
        """Return whether `cells` is prose where a row would start with a number or a timestamp."""
        is_short = sum(map(bool, cells)) < self.pattern.width or len(cells) > self.pattern.width
        is_prose = cells[0][:1].isalpha() and " " in " ".join(cells)
        return self.pattern.starts_with_value and is_short and is_prose

    def _make_width_error(
        self, record: Record, width: int, records: list[Record], is_last: bool
    ) -> InputError:
        hint = f"complete or remove line {record.line_number:,}"
        if '"' in record.text:
            hint += ", or check its quotes"
        last_line = max(r.line_number for r in records if r.text.strip())
        footer_length = last_line - record.line_number + 1
        if is_last and 2 * footer_length <= min(len(records), 2 * MAX_LEGEND_LINE_COUNT):
            skip_footer = footer_length + (self.options.skip_footer or 0)
            hint += (
                f"; if the table ends above it, pass {format_option('skip_footer', skip_footer)}"
            )
        else:
            options = f"{format_option('delimiter')} or {format_option('skip_rows')}"
            hint += f"; if the table was misdetected, give {options}"
        return InputError(
            f'the line "{record.excerpt}" of {self.name} has {width} cells, and the other rows '
            f"have {self.pattern.width}; {hint}"
        )


def _make_unique_names(header: Sequence[str]) -> list[str]:
    given_names = set(header)
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        name = name or (f"unnamed {number}" if str(number) in given_names else str(number))
        names[f"{name} ({number})" if name in names else name] = None
    return list(names)
