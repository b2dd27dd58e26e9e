"""Detection of a text table's delimiter, decimal mark and position from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import DELIMITER_NAMES, ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.io.readers.tables.cells import is_number, is_text
from scalable_isomap.io.readers.tables.header import Line, find_header
from scalable_isomap.io.readers.tables.row_pattern import RowPattern
from scalable_isomap.io.readers.tables.text import (
    BLANK_CHARACTERS,
    WHITESPACE,
    TextBlock,
    collapse_whitespace,
    has_open_quote,
    split_cells,
    split_records,
)

#: In order of preference. Commas come late, since they also occur inside other tables' cells.
DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TOKEN_SEPARATOR = re.compile(r'[\s;|,"]+')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: The line number of the first data row, from 1.
    first_row_line: int
    #: One name for each column, "" where the header has none.
    header: list[str]
    has_decimal_commas: bool
    pattern: RowPattern


def detect_dialect(head: list[str], file_name: str, options: ReadOptions) -> Dialect:
    """Infer the dialect from `head`, the first lines after `options.skip_rows`."""
    if not any(line.strip(BLANK_CHARACTERS) for line in head):
        is_skipping = options.skip_rows or options.skip_footer
        hint = f"reduce {format_option('skip_rows')} or {format_option('skip_footer')}"
        raise InputError(f"{file_name} is empty; {hint if is_skipping else 'check the file'}")
    delimiter, lines = _detect_delimiter(head, options)
    body = _select_body(lines)
    width = _find_modal_width(body)
    rows = [line.cells for line in body if len(line.cells) == width]
    pattern = RowPattern.from_rows(rows[:100], width)
    # Bare delimiters of the table's width can be a row of missing values.
    lines = [line for line in lines if any(line.cells) or len(line.cells) == width]
    header, start = find_header(lines, pattern, file_name, options)
    if start == len(lines) or (len(lines) == 1 and all(map(is_text, lines[0].cells))):
        raise InputError(f"{file_name} has a header and no rows; check the file")
    cells = [cell for line in lines[start : start + 200] for cell in line.cells]
    return Dialect(
        delimiter=delimiter,
        first_row_line=lines[start].line_number,
        header=(header + [""] * width)[:width],
        has_decimal_commas=has_decimal_commas(cells, delimiter, file_name, options),
        pattern=pattern,
    )


def _detect_delimiter(head: list[str], options: ReadOptions) -> tuple[str, list[Line]]:
    """Return the first delimiter that splits most lines into equally many cells, with numbers."""
    first_line_number = (options.skip_rows or 0) + 1
    if options.delimiter:
        delimiter = DELIMITER_NAMES.get(options.delimiter, options.delimiter)
        return delimiter, _split_lines(head, first_line_number, delimiter)
    fallback = None
    for delimiter in DELIMITERS:
        lines = _split_lines(head, first_line_number, delimiter)
        body = _select_body(lines)
        width = _find_modal_width(body)
        is_split = 2 * sum(len(line.cells) > 1 for line in body) > len(body)
        if width > 1 and is_split and any(is_number(cell) for _, cells in body for cell in cells):
            if delimiter == "," and width == 2 and _is_decimal_comma_column(lines):
                break
            return delimiter, lines
        if width > 1 and is_split and delimiter != WHITESPACE:  # the readings may start later
            fallback = fallback or (delimiter, lines)
    return fallback or ("\t", _split_lines(head, first_line_number, "\t"))


def _split_lines(head: list[str], first_line_number: int, delimiter: str) -> list[Line]:
    """Split the records of `head` that are not empty lines."""
    text = "\n".join(head) + "\n"
    if delimiter == WHITESPACE:
        text = collapse_whitespace(text)
    else:  # Arrow does not accept a space before an opening quote
        text = text.replace(f'{delimiter} "', f'{delimiter}"')
    lines = text.split("\n")
    pattern = RowPattern(1)  # only an open quote needs more
    if any(has_open_quote(line, delimiter) for line in lines):
        pattern = RowPattern.from_unparsed_lines(lines[len(lines) // 2 :][:50], delimiter)
    block = TextBlock(text, is_last=True)
    records = split_records(block, first_line_number, delimiter, pattern)
    records = [record for record in records if record.text.strip(" \x1a")]
    rows = split_cells([record.text for record in records], delimiter)
    return [Line(record.line_number, row) for record, row in zip(records, rows, strict=True)]


def _select_body(lines: list[Line]) -> list[Line]:
    """Return lines that are likely rows: titles are in the first half, and a legend is last."""
    filled = [line for line in lines if any(line.cells)] or lines
    stop = next((i for i in range(len(filled), 0, -1) if _has_number(filled[i - 1])), len(filled))
    return filled[stop // 2 : stop]


def _has_number(line: Line) -> bool:
    """Return whether `line` would have a numeric cell under any of the usual delimiters."""
    return any(is_number(token) for cell in line.cells for token in _TOKEN_SEPARATOR.split(cell))


def _find_modal_width(lines: list[Line]) -> int:
    return Counter(len(line.cells) for line in lines).most_common(1)[0][0]


def _is_decimal_comma_column(lines: list[Line]) -> bool:
    """Return whether one name is above cells such as 3,25, which then are decimal fractions."""
    first, *rest = lines
    are_fractions = all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(line.cells)) for line in rest)
    return len(first.cells) == 1 and len(first.cells[0].split()) == 1 and are_fractions


def has_decimal_commas(
    cells: list[str], delimiter: str, file_name: str, options: ReadOptions
) -> bool:
    if options.decimal:
        return options.decimal == "comma"
    with_commas = [cell for cell in cells if "," in cell and is_number(cell)]
    if not with_commas and delimiter != ";":
        return False
    point_count = sum("." in cell and is_number(cell) for cell in cells)
    if not with_commas or point_count > len(with_commas):
        return delimiter == ";" and not point_count
    if delimiter != ";" and all(map(_GROUPED_INTEGER.fullmatch, with_commas)):
        raise InputError(
            f'the comma in "{with_commas[0]}" in {file_name} may be a decimal mark or group '
            f"thousands; pass {format_option('decimal', 'comma')}, or save the numbers without "
            "grouping"
        )
    return True
