"""Checks that the lines which a fitted run skipped are not data in a new file.

A new file may lack the preamble or the footer of the training files, so that the run's `skip_rows`
or `skip_footer` would drop rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name
from scalable_isomap.io.readers.tables.dialect import Dialect
from scalable_isomap.io.readers.tables.text import (
    BLANK_CHARACTERS,
    WHITESPACE,
    Record,
    TextBlock,
    collapse_whitespace,
    read_blocks,
    split_cells,
    split_records,
)

#: A preamble is checked in blocks of this many characters.
_BLOCK_SIZE = 2**16


def check_preamble(
    path: str, options: ReadOptions, dialect: Dialect, header_names: Sequence[str]
) -> None:
    """Raise if `options.skip_rows` skips a data row, or a header that has `header_names`."""
    skip_count = options.skip_rows or 0
    line_number = 1
    unskipped = replace(options, skip_rows=None, skip_footer=None)
    with closing(read_blocks(path, unskipped, _BLOCK_SIZE)) as blocks:
        for block in blocks:
            for record, cells in _iter_records(block.text, line_number, dialect):
                if record.line_number > skip_count:
                    return
                is_header = bool(header_names) and set(header_names) <= set(cells)
                if is_header or dialect.pattern.holds_readings(cells):
                    role = "the header" if is_header else "a data row"
                    suggested = record.line_number - 1
                    raise _make_skip_error(path, record, role, "skip_rows", skip_count, suggested)
            line_number += block.text.count("\n")


def check_footer(
    path: str, options: ReadOptions, dialect: Dialect, footer: str, first_line_number: int
) -> None:
    """Raise if `footer`, the text that `options.skip_footer` skips, has a data row."""
    text = footer.rstrip(BLANK_CHARACTERS) + "\n"
    last_line_number = first_line_number + text.count("\n") - 1
    for record, cells in reversed(list(_iter_records(text, first_line_number, dialect))):
        if dialect.pattern.holds_readings(cells):
            suggested = last_line_number - record.line_number - record.text.count("\n")
            skip_count = options.skip_footer or 0
            raise _make_skip_error(path, record, "a data row", "skip_footer", skip_count, suggested)


def _iter_records(
    text: str, first_line_number: int, dialect: Dialect
) -> Iterator[tuple[Record, list[str]]]:
    """Yield each record of `text` with its cells."""
    delimiter = dialect.delimiter
    block = TextBlock(collapse_whitespace(text) if delimiter == WHITESPACE else text, is_last=True)
    records = split_records(block, first_line_number, delimiter, dialect.pattern)
    yield from zip(records, split_cells([r.text for r in records], delimiter), strict=True)


def _make_skip_error(
    path: str, record: Record, role: str, option: str, skip_count: int, suggested_count: int
) -> InputError:
    inherited = format_option(option, skip_count)
    return InputError(
        f'line {record.line_number:,} of {get_file_name(path)} ("{record.excerpt}") is {role}, '
        f"and the run's {inherited} would skip it; pass {format_option(option, suggested_count)} "
        f"to read it, or {inherited} to skip it"
    )
