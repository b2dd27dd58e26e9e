"""Detection of a text table's header and first data row."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.io.readers.tables.cells import is_number, is_text
from scalable_isomap.io.readers.tables.row_pattern import RowPattern

#: Integers that can be calendar years.
YEAR_RANGE = range(1800, 2101)
#: Rows that a numeric first line is compared with.
_COMPARED_ROW_COUNT = 50
#: A longer sequence of numbers is not in order by chance.
_MAX_CHANCE_LENGTH = 5
_TIME_HEADING = re.compile("time|date|day", re.IGNORECASE)
_UNIT = re.compile(r"[\[(].*|%|°.*|deg.*|\w+/\w+|[mkhM]?(s|m|g|V|A|N|Hz|Pa|W)")


class Line(NamedTuple):
    """A record at the start of the file, split into cells."""

    line_number: int
    cells: list[str]


def find_header(
    lines: list[Line], pattern: RowPattern, file_name: str, options: ReadOptions
) -> tuple[list[str], int]:
    """Return the column names, or [] without a header, and the index of the first data row.

    The lines that this skips are titles above the header, and units or comments below it.
    """
    anchor = _find_first_numeric_row(lines, pattern)
    searched = lines[:anchor] if options.skip_rows is None else lines[: min(anchor, 1)]
    header_index, header = _select_header(searched, lines[anchor:], pattern)
    if header and options.header == "no":
        return [], header_index
    if header:
        below = range(header_index + 1, anchor)
        return header, next((i for i in below if _is_data_line(lines[i].cells, pattern)), anchor)
    start = 0 if options.skip_rows is not None else _extend_upward(lines, anchor, pattern)
    if start < len(lines) and _is_numeric_header(lines[start:], file_name, options):
        return lines[start].cells, start + 1
    return [], start


def _find_first_numeric_row(lines: list[Line], pattern: RowPattern) -> int:
    indices = (i for i, line in enumerate(lines) if pattern.matches_with_numbers(line.cells))
    return next(indices, min(1, len(lines) - 1))


def _is_data_line(cells: list[str], pattern: RowPattern) -> bool:
    """Return whether a line below the header is a row, even one that the parser will reject."""
    if cells[0].startswith("#") and pattern.is_comment(cells):
        return False
    return pattern.matches_cells(cells) or pattern.is_malformed_row(cells)


def _extend_upward(lines: list[Line], start: int, pattern: RowPattern) -> int:
    """Return the first row of a headerless table, including incomplete rows above `start`."""
    for index in reversed(range(start)):
        cells = lines[index].cells
        if not any(cells) and index:
            continue  # padding, unless a row is above it
        if len(cells) == pattern.width:
            is_row = _is_data_line(cells, pattern)
        else:  # metadata such as "gain,10" is common above a table, so only numbers count
            is_row = len(cells) > 1 and all(map(is_number, cells))
        if not is_row:
            break
        start = index
    return start


def _select_header(
    lines: list[Line], rows: list[Line], pattern: RowPattern
) -> tuple[int, list[str]]:
    """Return the index and the cells of the line in `lines` that best names the columns."""
    full_rows = [row.cells for row in rows[:100] if len(row.cells) == pattern.width]
    has_row_names = _are_row_names([cells[0] for cells in full_rows])
    filled_width = max(map(_count_to_last_filled, full_rows), default=pattern.width)
    candidates = []
    for index, line in enumerate(lines):
        cells = [re.sub(r"^(#|%|//) +", "", line.cells[0]), *line.cells[1:]]
        if cells[0] in ("#", "%") and len(cells) == pattern.width + 1:
            cells = cells[1:]  # a comment marker before whitespace-delimited names
        if has_row_names and len(cells) == filled_width - 1 and filled_width > 2:
            cells = ["", *cells]  # R gives row names no heading
        has_width = filled_width <= len(cells) <= pattern.width + 1
        is_filled = 2 * sum(map(bool, cells)) >= min(filled_width, 3)
        if has_width and is_filled and _can_be_header(line.cells, pattern):
            candidates.append((index, cells[: pattern.width]))
    # The count of names keeps a line of units below the header from being selected.
    return max(reversed(candidates), key=lambda pair: _count_names(pair[1]), default=(0, []))


def _are_row_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.isdigit() or is_text(cell) for cell in cells)


def _can_be_header(cells: list[str], pattern: RowPattern) -> bool:
    if not any(map(is_text, cells)) or (pattern.numeric_indices and pattern.matches_cells(cells)):
        return False
    if not pattern.is_malformed_row(cells):
        return True
    if len(cells) == pattern.width and pattern.timestamp_indices:  # "time,400.5,401.0"
        return _TIME_HEADING.search(cells[pattern.timestamp_indices[0]]) is not None
    has_fraction = any(is_number(cell) and not cell.isdigit() for cell in cells)
    return is_text(cells[0]) and not cells[0][0].isdigit() and not has_fraction


def _count_names(cells: list[str]) -> int:
    return len({cell for cell in cells if is_text(cell) and not _UNIT.fullmatch(cell)})


def _count_to_last_filled(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def _is_numeric_header(lines: list[Line], file_name: str, options: ReadOptions) -> bool:
    """Return whether a first line of numbers names the columns, and raise if that is ambiguous."""
    if options.header:
        return options.header == "yes"
    first, *rest = [
        [float(cell.replace(",", ".")) for cell in line.cells if is_number(cell)]
        for line in lines[:_COMPARED_ROW_COUNT]
    ]
    rest = [row for row in rest if row]
    if not first or not rest:
        return False
    cells = lines[0].cells
    if len(first) > 1 and first == list(range(len(first))) and "0" in cells[:2]:
        is_header = _classify_default_names(cells, first, rest)
    else:
        is_header = None if _resembles_names(first, rest, len(cells)) else False
    if is_header is None:
        raise InputError(
            f"line {lines[0].line_number} of {file_name} holds numbers in order, which may name "
            f"the columns or be data; pass {format_option('header', 'yes')} or "
            f"{format_option('header', 'no')}"
        )
    return is_header


def _classify_default_names(
    cells: list[str], first: list[float], rest: list[list[float]]
) -> bool | None:
    """Return whether 0, 1, 2, ... is the default header of pandas, or None if it is ambiguous."""
    if not cells[0] or len(first) > _MAX_CHANCE_LENGTH:  # an empty cell heads the index
        return True
    starts_sequence = len(rest) > 1 and _is_evenly_spaced([0, *(row[0] for row in rest)])
    are_integers = all(map(_are_integers, rest))
    if len(first) == 2:  # such as t = 0 and cos(t) = 1
        return False if starts_sequence or are_integers else None
    return None if starts_sequence or are_integers else True


def _resembles_names(first: list[float], rest: list[list[float]], width: int) -> bool:
    """Return whether `first` is sorted and unlike the other rows, as years or wavelengths are."""
    if not _is_sorted(first):
        return False
    if width > 1 and _are_years(first) and 2 * sum(map(_are_years, rest)) < len(rest):
        return len(first) > 1 or not any(map(_are_years, rest))
    if len(rest) <= _MAX_CHANCE_LENGTH:
        return False
    if len(first) > _MAX_CHANCE_LENGTH and not any(map(_is_sorted, rest)):
        return True
    if len(first) > 2 and _is_evenly_spaced(first) and not any(map(_is_evenly_spaced, rest)):
        values = [value for row in rest for value in row]
        if len(first) < width or not min(values) <= first[1] <= max(values):
            return True
    has_integer_names = len(first) > 1 and all(first) and _are_integers(first)
    return has_integer_names and not any(map(_are_integers, rest))


def _are_integers(values: Sequence[float]) -> bool:
    return all(value.is_integer() for value in values)


def _are_years(values: Sequence[float]) -> bool:
    return all(value.is_integer() and int(value) in YEAR_RANGE for value in values)


def _is_sorted(values: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _is_evenly_spaced(values: Sequence[float]) -> bool:
    """Return whether `values` has one nonzero step, to the 1% that rounding in text allows."""
    steps = [b - a for a, b in pairwise(values)]
    return bool(steps) and all(abs(step - steps[0]) < 0.01 * abs(steps[0]) for step in steps)
