"""Decoding of a text file, and its division into lines, records and cells.

A record is one line, or several if a quoted cell contains line breaks.
"""

import codecs
import io
import re
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.data.locations import open_location
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name
from scalable_isomap.io.readers.tables.row_pattern import RowPattern

#: As a delimiter, any run of spaces and tabs.
WHITESPACE = " "
#: Characters that are not content. DOS programs end a file with Ctrl-Z.
BLANK_CHARACTERS = " \t\n\x1a"


@dataclass(frozen=True)
class TextBlock:
    """Consecutive lines of a file, each ending in a line feed."""

    text: str
    is_last: bool
    #: In the last block, the text after it that `skip_footer` skips.
    footer: str = ""


class Record(NamedTuple):
    #: The number of the record's first line in the file, from 1.
    line_number: int
    text: str

    @property
    def excerpt(self) -> str:
        """The start of the first line, for a message."""
        return self.text[:60].partition("\n")[0]


def is_splittable_encoding(encoding: str) -> bool:
    """Whether text in `encoding` can be decoded from any byte that follows a line feed's."""
    return codecs.lookup(encoding).name.startswith(("utf-8", "ascii", "iso8859", "cp125"))


class _LineRange(io.RawIOBase):
    """The lines of `file` that start at or after the byte `start`, and before `stop` if given."""

    def __init__(self, file: IO[bytes], start: int, stop: int | None) -> None:
        self.file = file
        self.stop = stop and self._find_line_start(stop)
        file.seek(start and self._find_line_start(start))

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self.file.read(min(size, self.stop - self.file.tell()) if self.stop else size)

    def _find_line_start(self, offset: int) -> int:
        self.file.seek(offset - 1)
        while (line := self.file.readline(2**16)) and not line.endswith(b"\n"):
            pass
        return self.file.tell()


def read_blocks(
    path: str, options: ReadOptions, block_size: int, start: int = 0, stop: int | None = None
) -> Generator[TextBlock]:
    """Yield about `block_size` characters at a time, without `skip_rows` and `skip_footer`.

    The text consists of the lines that begin in the range of bytes from `start` to `stop`.
    """
    is_utf8 = codecs.lookup(options.encoding).name.startswith("utf-8")
    encoding = ("utf-8" if start else "utf-8-sig") if is_utf8 else options.encoding
    try:
        with (
            open_location(path) as source,
            _decode_text(source, path, encoding, start, stop) as file,
        ):
            for _ in zip(range(options.skip_rows or 0), file, strict=False):
                pass
            withheld = ""
            while True:
                text = file.read(block_size)
                is_exhausted = len(text) < block_size
                is_last = is_exhausted and stop is None
                text = withheld + text + file.readline()
                end = _find_footer_start(text, options.skip_footer or 0)
                withheld = text[end:]
                text = text[:end]
                if text or is_exhausted:
                    text += "" if text[-1:] in "\n" else "\n"
                    yield TextBlock(text, is_last, footer=withheld if is_last else "")
                if is_exhausted:
                    return
    except UnicodeError as error:
        raise InputError(
            f"{get_file_name(path)} is not {options.encoding} text; save it as UTF-8, or name its "
            f"encoding, as in {format_option('encoding', 'cp1252')} or "
            f"{format_option('encoding', 'utf-16')}"
        ) from error


def _decode_text(
    source: IO[bytes], path: str, encoding: str, start: int, stop: int | None
) -> IO[str]:
    if path.lower().endswith(".gz"):
        return io.TextIOWrapper(pa.input_stream(source, compression="gzip"), encoding)
    return io.TextIOWrapper(_LineRange(source, start, stop), encoding)  # type: ignore[type-var]


def _find_footer_start(text: str, line_count: int) -> int:
    """Return the offset of the last `line_count` lines, not counting trailing blank lines."""
    if not line_count:
        return len(text)
    body, *footer = text.rstrip(BLANK_CHARACTERS).rsplit("\n", line_count)
    return len(body) + 1 if len(footer) == line_count else 0


def collapse_whitespace(text: str) -> str:
    """Trim every line and replace each run of spaces and tabs by one space, for Arrow."""
    characters = np.frombuffer(text.replace("\t", " ").encode(), np.uint8)
    is_space = characters == ord(" ")
    is_redundant = is_space.copy()
    is_redundant[1:] &= is_space[:-1] | (characters[:-1] == ord("\n"))
    return characters[~is_redundant].tobytes().replace(b" \n", b"\n").decode()


def parse_csv(
    data: bytes,
    delimiter: str,
    column_names: Sequence[str],
    included_names: Sequence[str] = (),
    on_invalid_row: Callable[[Any], None] | None = None,
    float_names: Collection[str] = (),
) -> Any:
    """Parse UTF-8 `data` into an Arrow table. This is the only call of a CSV parser.

    The columns hold strings, except for `float_names`, in which text raises ArrowInvalid.
    A row with another number of cells is passed to `on_invalid_row` and omitted, and empty cells
    are null. Without that callback, a short row is padded with nulls and empty cells are "".
    """

    def skip_row(row: Any) -> str:
        if on_invalid_row:
            on_invalid_row(row)
        return "skip"

    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=column_names),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=skip_row,
            pad_short_rows=on_invalid_row is None,
        ),
        csv.ConvertOptions(
            check_utf8=False,  # already decoded
            column_types=dict.fromkeys(included_names or column_names, pa.string())
            | dict.fromkeys(float_names, pa.float64()),
            include_columns=included_names,
            null_values=[""],
            strings_can_be_null=on_invalid_row is not None,
        ),
    )


def split_cells(texts: Sequence[str], delimiter: str) -> list[list[str]]:
    """Return the trimmed cells of each record in `texts`, whose widths may differ."""
    if not any('"' in text for text in texts):  # Arrow takes long to set up each column
        return [[cell.strip() for cell in text.split(delimiter)] for text in texts]
    width = max(text.count(delimiter) for text in texts) + 1
    # The leading space keeps an empty line as a row.
    joined = "".join(f"{text or ' '}\n" for text in texts)
    table = parse_csv(joined.encode(), delimiter, list(map(str, range(width))))
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [[cell.strip() for cell in row if cell is not None] for row in rows]


def is_blank(text: str, delimiter: str) -> bool:
    """Return whether a record has only empty cells."""
    return not text.strip(f'{BLANK_CHARACTERS}{delimiter}"')


@cache
def _compile_open_quote(delimiter: str) -> re.Pattern[str]:
    """Compile a pattern for a line that ends inside a quoted cell. Group 1 is that cell."""
    escaped = re.escape(delimiter)
    quoted = '"(?:[^"]++|"")*+'
    closed_cell = f'(?:{quoted}"|(?!"))[^{escaped}]*+{escaped}'
    return re.compile(f"(?:{closed_cell})*+({quoted})")


def has_open_quote(line: str, delimiter: str) -> bool:
    return '"' in line and _compile_open_quote(delimiter).fullmatch(line) is not None


def split_records(
    block: TextBlock, first_line_number: int, delimiter: str, pattern: RowPattern
) -> list[Record]:
    """Group the lines of `block` into records, for a table whose rows have `pattern`.

    Arrow lets an unclosed quote or a ditto mark consume the rows after it. Here a quoted cell
    never spans a row of the table: such a quote is escaped, and so becomes an ordinary character.
    A record that continues in the next block is omitted, with everything after it.
    """
    lines = block.text.split("\n")[:-1]
    records = []
    start = 0
    while start < len(lines):
        text = lines[start]
        stop = start + 1
        if has_open_quote(text, delimiter):
            stop = _find_record_stop(lines, start, delimiter, pattern)
            if stop > len(lines) and not block.is_last:
                break
            if stop > len(lines) or stop == start + 1:
                stop = start + 1
                text = _escape_open_quotes(text, delimiter)
            else:
                text = "\n".join(lines[start:stop])
        records.append(Record(first_line_number + start, text))
        start = stop
    return records


def _find_record_stop(lines: list[str], start: int, delimiter: str, pattern: RowPattern) -> int:
    """Return the index after the line that closes the quote which `lines[start]` opens.

    The result is `start + 1` if the cell would span a row, and exceeds `len(lines)` if the quote
    is still open at the end.
    """
    starts_in_row = pattern.resembles_line(lines[start], delimiter)
    for index in range(start + 1, len(lines)):
        line = lines[index]
        is_closing = not has_open_quote(f'"{line}', delimiter)
        # The closing line of a cell in the first column resembles a row, but the opening does not.
        if pattern.resembles_line(line, delimiter) and (starts_in_row or not is_closing):
            return start + 1
        _, quote, rest = line.replace('""', "").partition('"')
        if starts_in_row and quote and rest[:1] not in delimiter:  # it opens another cell
            return start + 1
        if is_closing:
            return index + 1
    return len(lines) + 1


def _escape_open_quotes(line: str, delimiter: str) -> str:
    while match := _compile_open_quote(delimiter).fullmatch(line):
        cell, separator, rest = match[1].partition(delimiter)
        escaped = cell.replace('"', '""')
        line = f'{line[: match.start(1)]}"{escaped}"{separator}{rest}'
    return line
