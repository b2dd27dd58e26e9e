"""The value types of options.

A type validates a Python value, describes itself for error messages, and converts between a value
and the text of a flag. Each type has one text syntax, so what a flag's text means never depends on
which conversions happen to succeed.
"""

import json
import math
import numbers
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scalable_isomap.config.interface import Interface, format_literal, get_interface

#: A smaller number without a unit was meant as a fraction, as megabytes or as gigabytes.
MIN_SIZE_WITHOUT_UNIT = 10**6
#: The bytes in each unit of a size, by its lowercase prefix.
_BYTES_PER_UNIT = {
    **{prefix: 1000**power for power, prefix in enumerate(("", "k", "m", "g", "t"))},
    **{prefix: 1024**power for power, prefix in enumerate(("ki", "mi", "gi", "ti"), 1)},
}
_SIZE_PATTERN = re.compile(r"(?P<number>\d+\.?\d*(e\+?\d+)?) *(?P<prefix>[kmgt]i?|)(?P<suffix>b?)")
#: A flag takes these constants in JSON's spelling and in Python's.
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


def parse_size(size: Any) -> int | None:
    """Return the bytes in a size such as "2GB", "1.5 GiB" or 2e9, or None if it is not a size."""
    match = _SIZE_PATTERN.fullmatch(str(size).strip().lower())
    if not match:
        return None
    byte_count = float(match["number"]) * _BYTES_PER_UNIT[match["prefix"]]
    minimum = 1 if match["prefix"] or match["suffix"] else MIN_SIZE_WITHOUT_UNIT
    return int(byte_count) if minimum <= byte_count < math.inf else None


def is_integer(value: Any) -> bool:
    """Return whether `value` is a Python or NumPy integer, and not a bool."""
    if type(value) is int:  # several times faster than the abstract class's check
        return True
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _parse_number(text: str) -> int | float:
    """Parse a numeric literal as Python and TOML do: it is an int if it has only digits."""
    return int(text) if re.fullmatch(r"\s*[+-]?[\d_]+\s*", text) else float(text)


class ValueType(ABC):
    """The set of values that an option accepts, and their syntax on the command line."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The accepted values, as a phrase that completes "must be ..."."""

    @property
    def metavar(self) -> str | None:
        """The placeholder for the value in `--help`. None stands for the option's name."""
        return None

    @abstractmethod
    def is_valid(self, value: Any) -> bool:
        """Return whether the Python object `value` is valid."""

    def parse_text(self, text: str) -> Any:
        """Return the value that a flag's `text` denotes, or raise ValueError for bad syntax."""
        return text

    def format_text(self, value: Any) -> str:
        """Return the flag text that `parse_text` converts to `value`."""
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


class Choice(ValueType):
    """One of `keywords` (strings, True, False or None), or a value of the type `otherwise`."""

    def __init__(self, *keywords: str | bool | None, otherwise: ValueType | None = None) -> None:
        self.keywords = keywords
        self.otherwise = otherwise

    @property
    def description(self) -> str:
        interface = get_interface()
        alternatives = [self.otherwise.description] if self.otherwise else []
        for keyword in self.keywords:
            if interface is Interface.COMMAND_LINE:
                alternatives.append(self.format_text(keyword))
            elif keyword is not None or interface is Interface.PYTHON:  # TOML has no null
                alternatives.append(format_literal(keyword))
        return (", or " if self.otherwise else " or ").join(alternatives)

    @property
    def metavar(self) -> str | None:
        if self.otherwise:
            return self.otherwise.metavar
        return "{" + ",".join(map(self.format_text, self.keywords)) + "}"

    def is_valid(self, value: Any) -> bool:
        if self._is_keyword(value):
            return True
        return self.otherwise is not None and self.otherwise.is_valid(value)

    def parse_text(self, text: str) -> Any:
        keyword = text if text in self.keywords else _CONSTANTS.get(text.lower(), text)
        if self._is_keyword(keyword):
            return keyword
        return self.otherwise.parse_text(text) if self.otherwise else text

    def format_text(self, value: Any) -> str:
        if self.otherwise and not self._is_keyword(value):
            return self.otherwise.format_text(value)
        return json.dumps(value) if isinstance(value, bool | None) else str(value)

    def _is_keyword(self, value: Any) -> bool:
        # The type is checked first, because 1 == True and arrays compare elementwise.
        return (value is None or isinstance(value, str | bool)) and value in self.keywords


class Switch(ValueType):
    """A bool. Its flag takes no value, and sets it to True."""

    @property
    def description(self) -> str:
        return f"{format_literal(True)} or {format_literal(False)}"

    def is_valid(self, value: Any) -> bool:
        return isinstance(value, bool)


class Verbosity(Switch):
    """A switch that also accepts scikit-learn's integer levels."""

    def is_valid(self, value: Any) -> bool:
        return isinstance(value, numbers.Integral)


@dataclass(frozen=True)
class Integer(ValueType):
    """An integer from `minimum` to `maximum`, inclusive."""

    minimum: int = 1
    maximum: int | None = None

    @property
    def description(self) -> str:
        if self.maximum is not None:
            return f"an integer from {self.minimum} to {self.maximum}"
        if self.minimum == 1:
            return "a positive integer"
        return f"an integer of at least {self.minimum}"

    def is_valid(self, value: Any) -> bool:
        maximum = math.inf if self.maximum is None else self.maximum
        return is_integer(value) and self.minimum <= value <= maximum

    def parse_text(self, text: str) -> int:
        return int(text)


class ThreadCount(ValueType):
    """scikit-learn's `n_jobs`, in which a negative value counts back from the number of cores."""

    description = "an integer other than 0"

    def is_valid(self, value: Any) -> bool:
        return is_integer(value) and value != 0

    def parse_text(self, text: str) -> int:
        return int(text)


class IntegerList(ValueType):
    """One or more positive integers, which a flag separates by commas."""

    description = "positive integers such as 6,10,15"
    metavar = "K,K,..."

    def is_valid(self, value: Any) -> bool:
        if not isinstance(value, list | tuple) or not value:
            return False
        return all(is_integer(item) and item > 0 for item in value)

    def parse_text(self, text: str) -> list[int]:
        return [int(item) for item in text.split(",")]


@dataclass(frozen=True)
class Number(ValueType):
    """A finite number above 0, or from 0 if `allows_zero`."""

    allows_zero: bool = False

    @property
    def description(self) -> str:
        return "a non-negative number" if self.allows_zero else "a positive number"

    def is_valid(self, value: Any) -> bool:
        return _is_finite_number(value) and (value >= 0 if self.allows_zero else value > 0)

    def parse_text(self, text: str) -> int | float:
        return _parse_number(text)


class Distance(Number):
    """A positive number, which may be infinite."""

    def is_valid(self, value: Any) -> bool:
        return super().is_valid(value) or (isinstance(value, numbers.Real) and value == math.inf)


class Fraction(ValueType):
    """A number between 0 and 1, exclusive."""

    description = "a fraction between 0 and 1"

    def is_valid(self, value: Any) -> bool:
        return _is_finite_number(value) and 0 < value < 1

    def parse_text(self, text: str) -> float:
        return float(text)


class Dimensions(ValueType):
    """A dimension count, a list of them, or a residual variance that determines the count."""

    description = "a positive integer or a fraction between 0 and 1"
    _LIST = IntegerList()
    _ALTERNATIVES = (Integer(), Fraction(), _LIST)

    def is_valid(self, value: Any) -> bool:
        return any(alternative.is_valid(value) for alternative in self._ALTERNATIVES)

    def parse_text(self, text: str) -> int | float | list[int]:
        return self._LIST.parse_text(text) if "," in text else _parse_number(text)


class Size(ValueType):
    """An amount of memory, which `parse_size` converts to bytes."""

    description = f"a size with a unit, such as 2GB, or at least {MIN_SIZE_WITHOUT_UNIT} bytes"

    def is_valid(self, value: Any) -> bool:
        return parse_size(value) is not None


class Text(ValueType):
    """A non-empty string. A flag's text is the value, whatever it resembles."""

    def __init__(self, description: str = "a name") -> None:
        self._description = description

    @property
    def description(self) -> str:
        return self._description

    def is_valid(self, value: Any) -> bool:
        return isinstance(value, str) and value != ""


class FilePath(Text):
    """A path or a URL, as a string or a path-like object. A job file's is relative to that file."""

    def __init__(self, description: str = "a path") -> None:
        super().__init__(description)

    def is_valid(self, value: Any) -> bool:
        return super().is_valid(value) or isinstance(value, os.PathLike)


class TextOrObject(Text):
    """A string or, in Python, an object that has the attribute `required_attribute`."""

    def __init__(self, description: str, object_description: str, required_attribute: str) -> None:
        super().__init__(description)
        self.object_description = object_description
        self.required_attribute = required_attribute

    @property
    def description(self) -> str:
        if get_interface() is Interface.PYTHON:
            return f"{super().description} or {self.object_description}"
        return super().description

    def is_valid(self, value: Any) -> bool:
        return super().is_valid(value) or hasattr(value, self.required_attribute)


class Dictionary(ValueType):
    """A dict, which a flag gives as a JSON object."""

    @property
    def description(self) -> str:
        if get_interface() is Interface.COMMAND_LINE:
            return """a JSON object such as '{"p": 3}'"""
        return f"a dictionary such as {format_literal({'p': 3})}"

    def is_valid(self, value: Any) -> bool:
        return isinstance(value, dict)

    def parse_text(self, text: str) -> Any:
        return json.loads(text)

    def format_text(self, value: Any) -> str:
        return json.dumps(value) if isinstance(value, Mapping) else str(value)


class NameOrIndex(ValueType):
    """The name or the index of a column or an axis.

    A flag's text is an index only if it is written as Python prints an int. "007", "1e3" and "1.50"
    are names.
    """

    description = "a name or an integer"

    def is_valid(self, value: Any) -> bool:
        return type(value) is int or (isinstance(value, str) and value != "")

    def parse_text(self, text: str) -> str | int:
        return int(text) if re.fullmatch(r"0|-?[1-9][0-9]*", text) else text


class NamesOrIndices(NameOrIndex):
    """One or more columns, by name or index.

    A flag's text is not split here: only the file's header shows whether "a,b" is one name or two.
    """

    description = "names or integers"

    def is_valid(self, value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        return all(map(super().is_valid, items))


class ImageSize(ValueType):
    """The side of a square image, or "WIDTHxHEIGHT", in pixels."""

    description = "a size such as 64 or 80x60"

    def is_valid(self, value: Any) -> bool:
        return re.fullmatch(r"[1-9]\d*(x[1-9]\d*)?", str(value)) is not None

    def parse_text(self, text: str) -> str | int:
        return text if "x" in text else int(text)
