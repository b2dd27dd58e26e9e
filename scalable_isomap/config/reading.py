"""The options that control how files are read. Like the settings, they do not import NumPy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scalable_isomap.config import types
from scalable_isomap.config.options import OptionGroup, declare_option

#: Names for the delimiters that are awkward to type in a shell. A space stands for any run of
#: spaces and tabs.
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def parse_missing_values(value: Any) -> dict[str | None, tuple[float, ...]]:
    """Return the codes that a value of `missing_values` declares, by column reference.

    The key None stands for every column, and an empty tuple for "none". `value` is a number, text
    such as "-9999,wind=99", a list of those, or a dictionary from columns to codes. Anything else
    raises ValueError.
    """
    codes: dict[str | None, tuple[float, ...]] = {}

    def add_codes(column: str | None, entry: Any) -> None:
        if isinstance(entry, list | tuple):
            for item in entry:
                add_codes(column, item)
        elif isinstance(entry, dict) and column is None:
            for name, item in entry.items():
                add_codes(str(name), item)
        else:
            for item in str(entry).split(","):
                name, _, code = item.rpartition("=")
                key = name.strip() or column
                values = () if code.strip() == "none" else (float(code),)
                if not all(map(math.isfinite, values)):
                    raise ValueError(f"{code} is not a finite number")
                codes[key] = codes.get(key, ()) + values

    if value is not None:
        add_codes(None, value)
    return codes


class _MissingValues(types.ValueType):
    description = "numbers, column=number pairs or none"
    metavar = "CODES"

    def is_valid(self, value: Any) -> bool:
        try:
            return bool(parse_missing_values(value))
        except ValueError:
            return False


class _Delimiter(types.Text):
    def is_valid(self, value: Any) -> bool:
        if not super().is_valid(value):
            return False
        is_character = len(value) == 1 and value.isascii() and value not in '"\r\n\0'
        return is_character or value in DELIMITER_NAMES


class _Encoding(types.Text):
    def is_valid(self, value: Any) -> bool:
        try:
            return super().is_valid(value) and bool("a".encode(value))
        except LookupError:
            return False


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """Which data to read from the input files, and how to parse it."""

    format: str | None = declare_option(
        None,
        types.Text(),
        "text for a delimited table, or an extension such as h5 (default: the file's extension)",
    )
    variable: str | None = declare_option(
        None, types.Text(), "the array in a file that holds several, by name or pattern"
    )
    sheet: str | None = declare_option(None, types.Text(), "the sheet of a workbook, by name")
    sample_axis: str | int | None = declare_option(
        None, types.NameOrIndex(), "the axis of samples: a number from 0, or a dimension's name"
    )
    columns: str | int | Sequence[str | int] | None = declare_option(
        None, types.NamesOrIndices(), "the columns to embed, by name or number from 1"
    )
    drop: str | int | Sequence[str | int] | None = declare_option(
        None, types.NamesOrIndices(), "columns to leave out, by name or number from 1"
    )
    drop_incomplete: bool = declare_option(
        False, types.Switch(), "leave out an array's columns that have a missing value in any row"
    )
    label: str | int | None = declare_option(
        None, types.NameOrIndex(), "the column or variable that labels the rows"
    )
    label_from: str | None = declare_option(
        None, types.Choice("file", "folder"), "label each row by its file or its directory"
    )
    time: str | int | None = declare_option(
        None, types.NameOrIndex(), "the table's column of times"
    )
    rate: float | None = declare_option(None, types.Number(), "samples per second")
    missing_values: float | str | Sequence[float | str] | Mapping[str, Any] | None = declare_option(
        None,
        _MissingValues(),
        "codes for a missing value, as in -9999 or wind=99,depth=999; none disables detection",
    )
    delimiter: str | None = declare_option(
        None,
        _Delimiter("one character, tab or space"),
        "a text table's delimiter: a character, tab or space (default: detected)",
    )
    skip_rows: int | None = declare_option(
        None,
        types.Integer(minimum=0),
        "lines above a text table's header or first row (default: detected)",
    )
    skip_footer: int | None = declare_option(
        None, types.Integer(minimum=0), "lines below a text table's last row (default: detected)"
    )
    header: str | None = declare_option(
        None,
        types.Choice("yes", "no"),
        "whether a text table names its columns, if that is ambiguous",
    )
    decimal: str | None = declare_option(
        None, types.Choice("point", "comma"), "a text table's decimal mark, if that is ambiguous"
    )
    encoding: str = declare_option(
        "utf-8", _Encoding("the name of a text encoding"), "the encoding of text tables"
    )
    resize: int | str | None = declare_option(
        None, types.ImageSize(), "the size to scale images to"
    )
    skip_bad: bool = declare_option(
        False, types.Switch(), "give a corrupt image, or one of another size, a row of NaN"
    )
