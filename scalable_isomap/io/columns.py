"""Lookup of the columns that options name, and formatting of column names in messages."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array

#: A message or a summary lists this many names, and counts the rest.
MAX_LISTED_NAMES = 12


def format_list(names: Sequence[Any]) -> str:
    """Join `names` with commas, abbreviating a long list."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(str, names[:MAX_LISTED_NAMES])) + suffix


def format_column_names(names: Sequence[str]) -> str:
    """Join column names with commas, quoting those that are not numbers."""
    return format_list([name if name.isdigit() else f'"{name}"' for name in names])


def find_columns(requested: Any, names: Sequence[str], file_name: str) -> list[str]:
    """Return the columns that `requested` selects: one column, a list, or text such as "a,2"."""
    if requested is None:
        return []
    if isinstance(requested, str) and requested not in names:
        requested = list(map(parse_column_reference, requested.split(",")))
    elif not isinstance(requested, list | tuple):
        requested = [requested]
    return list(dict.fromkeys(find_column(column, names, file_name) for column in requested))


def parse_column_reference(text: str) -> str | int:
    """Convert a column reference that was written without quotes to a number if it is one."""
    return int(text) if re.fullmatch(r"\s*(0|[1-9]\d*)\s*", text) else text


def find_column(requested: Any, names: Sequence[str], file_name: str) -> str:
    """Return the name of the column that a name or a number from 1 selects.

    An integer is ambiguous if it is one column's number and another's name. The prefixes
    "number:" and "name:" resolve that.
    """
    text = str(requested).strip()
    if isinstance(requested, str) and text in names:
        return text
    name = text.removeprefix("name:")
    number = text.removeprefix("number:")
    by_name = name if name in names else None
    by_number = names[int(number) - 1] if _is_column_number(number, names) else None
    if by_name and by_number and by_name != by_number:
        raise InputError(
            f"column {text} of {file_name} is ambiguous: column number {text} is named "
            f'"{by_number}", and another column is named "{text}"; write number:{text} or '
            f"name:{text}"
        )
    if match := by_name or by_number:
        return match
    raise InputError(
        f'{file_name} has no column "{text}"; give a number from 1 to {len(names)}, '
        f"or one of {format_column_names(names)}"
    )


def _is_column_number(text: str, names: Sequence[str]) -> bool:
    return text.isdecimal() and 1 <= int(text) <= len(names)


def format_column_reference(name: str, names: Sequence[str]) -> str:
    """Return text that selects the column `name` within an option's comma-separated value."""
    if re.search(r"[,=\n]|^\s|\s$", name):  # special to the option's syntax
        number = str(names.index(name) + 1)
        return f"number:{number}" if number in names else number
    is_ambiguous = _is_column_number(name, names) and names[int(name) - 1] != name
    return f"name:{name}" if is_ambiguous else name


def make_column_value(selected: Sequence[str], names: Sequence[str]) -> str | int | list[str | int]:
    """Return the option value that selects the columns `selected` of `names`."""
    references = [parse_column_reference(format_column_reference(n, names)) for n in selected]
    return references[0] if len(references) == 1 else references


def make_drop_value(
    selected: Sequence[str], names: Sequence[str], options: ReadOptions
) -> str | int | list[str | int]:
    """Return the value of `drop` that adds `selected` to the columns that `options` drops."""
    return make_column_value([*find_columns(options.drop, names, "the input"), *selected], names)


def check_missing_rows(
    names: Sequence[str], missing_counts: Array, incomplete_count: int, row_count: int
) -> None:
    """Raise if most rows have a missing value. `missing_counts` has one count for each name."""
    if 2 * incomplete_count <= row_count:
        return
    order = np.argsort(-missing_counts, kind="stable")
    worst = order[10 * missing_counts[order] >= missing_counts.max()]
    counts = format_list(
        [f"{format_column_names([names[i]])} ({missing_counts[i]:,} missing)" for i in worst]
    )
    raise InputError(
        f"{incomplete_count:,} of {row_count:,} rows have a missing value and would be left out; "
        f"fill in the columns at fault, or name them in {format_option('drop')}: {counts}"
    )
