"""Classification of table cells as numbers, missing values, timestamps or text."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_isomap.runtime.arrays import Array

#: Spellings of a missing value, in lower case.
MISSING_TOKENS = ("", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "<na>")
#: A number with a decimal point.
NUMBER_PATTERN = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[iI]nf(inity)?)"
_NUMBER = re.compile(NUMBER_PATTERN)
_NUMBER_CHARACTERS = "0123456789+-.eEiInfty"
#: Arrow is slow to reject a batch of text, so the start of a longer batch is cast first.
_MAX_UNPROBED_LENGTH = 256
_FLOAT_CAST = pc.CastOptions.unsafe(pa.float64())
_NO_INDICES = np.empty(0, int)
_TIME_OF_DAY = re.compile(r"\d:\d\d")
_DATE = re.compile(
    r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}|(\d\d? [A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,) \d{4}"
    r"|\d{8}T\d{4,6}Z?"
)
#: A number as a spreadsheet displays it: grouped, or with a currency or a percent sign.
_FORMATTED_NUMBER = re.compile(r"[-+−–($€£ ]*\d+([,.'’\s]\d{3})*([.,]\d+)?\s?[-%$€£)]?")


@dataclass(frozen=True)
class ParsedColumn:
    """A batch of one column as floats, with NaN for missing cells and at `text_indices`."""

    values: Array
    text_indices: Array


def parse_column(cells: Any, has_decimal_commas: bool) -> ParsedColumn:
    """Convert an Arrow array to floats, and locate the cells that are not numbers."""
    if is_numeric_type(cells.type):
        return ParsedColumn(_cast_to_floats(cells), _NO_INDICES)
    cells = cast_to_text(cells)
    if has_decimal_commas:  # a point would group thousands, so it must not parse as a decimal mark
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        if len(cells) > _MAX_UNPROBED_LENGTH:
            _cast_to_floats(cells[:16])
        return ParsedColumn(_cast_to_floats(cells), _NO_INDICES)
    except pa.ArrowInvalid:
        cells = pc.utf8_trim_whitespace(cells.fill_null(""))
    # The regular expression is slow, so it sees only the cells that have no other characters.
    is_candidate = pc.equal(pc.ascii_rtrim(cells, _NUMBER_CHARACTERS), "")
    matches = pc.match_substring_regex(cells.filter(is_candidate), f"^{NUMBER_PATTERN}$")
    is_numeric = pc.replace_with_mask(is_candidate, is_candidate, matches)
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_TOKENS))
    text_indices = np.flatnonzero(~pc.or_(is_numeric, is_missing).to_numpy(zero_copy_only=False))
    return ParsedColumn(_cast_to_floats(pc.if_else(is_numeric, cells, None)), text_indices)


def is_numeric_type(arrow_type: Any) -> bool:
    types = pa.types
    predicates = (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    return any(predicate(arrow_type) for predicate in predicates)


def cast_to_text(cells: Any) -> Any:
    return cells if pa.types.is_string(cells.type) else cells.cast(pa.string())


def _cast_to_floats(cells: Any) -> Array:
    if not pa.types.is_float64(cells.type):
        cells = pc.call_function("cast", [cells], _FLOAT_CAST)
    return cells.to_numpy(zero_copy_only=False)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return _NUMBER.fullmatch(cell.replace(",", ".")) is not None


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor a missing value."""
    return not (is_number(cell) or cell.lower() in MISSING_TOKENS)


def is_timestamp(cell: str) -> bool:
    """Return whether `cell` is a date or contains a time of day."""
    return bool(_TIME_OF_DAY.search(cell) or _DATE.fullmatch(cell))


def is_formatted_number(cell: str) -> bool:
    return bool(_FORMATTED_NUMBER.fullmatch(cell))
