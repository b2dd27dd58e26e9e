"""Option declarations, and the spelling of an option in the caller's interface.

An option is declared once, and that declaration gives its Python parameter, its flags and its job
file keys.
"""

import shlex
import subprocess
import sys
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import Any

from scalable_isomap.config.interface import Interface, format_literal, get_interface
from scalable_isomap.config.types import Switch, ValueType
from scalable_isomap.errors import InputError


@dataclass(frozen=True)
class Option:
    """The declaration of one option."""

    #: The Python parameter and the job file key.
    name: str
    #: A default of None means that the option is not set, and None is then always valid.
    default: Any
    value_type: ValueType
    help: str
    #: Flags other than the one that is derived from `name`.
    aliases: tuple[str, ...] = ()
    #: Replaces the flag that is derived from `name`.
    long_flag: str | None = None
    #: For a switch, the flags that set it to False.
    negative_flags: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        """The flag that messages show."""
        return self.long_flag or "--" + self.name.replace("_", "-")

    @property
    def flags(self) -> tuple[str, ...]:
        """Every flag that sets the option, in the order of `--help`."""
        return (*self.aliases, self.flag)

    def is_valid(self, value: Any) -> bool:
        """Return whether `value` is valid."""
        return (value is None and self.default is None) or self.value_type.is_valid(value)

    def validate_value(self, value: Any) -> None:
        """Raise an InputError that names the option and the accepted values, if `value` is bad."""
        if not self.is_valid(value):
            hint = "; remove the quotes" if self._is_quoted_literal(value) else ""
            raise InputError(
                f"{self.format_name()} must be {self.value_type.description}, "
                f"not {format_literal(value)}{hint}"
            )

    def _is_quoted_literal(self, value: Any) -> bool:
        """Return whether the invalid `value` is a string such as "8" that denotes a valid one."""
        try:
            return isinstance(value, str) and self.is_valid(self.value_type.parse_text(value))
        except ValueError:
            return False

    def parse_text(self, text: str) -> Any:
        """Return the valid value that a flag's `text` denotes, or raise ValueError."""
        value = self.value_type.parse_text(text)
        self.validate_value(value)
        return value

    def format_name(self) -> str:
        """Return the option's name in the active interface."""
        return self.flag if get_interface() is Interface.COMMAND_LINE else self.name

    def format_assignment(self, value: Any) -> str:
        """Return the text that sets the option to `value` in the active interface."""
        match get_interface():
            case Interface.PYTHON:
                return f"{self.name}={format_literal(value)}"
            case Interface.JOB_FILE if value is None:
                return f"no {self.name}"
            case Interface.JOB_FILE:
                return f"{self.name} = {format_literal(value)}"
            case Interface.COMMAND_LINE:
                return self._format_arguments(value)

    def _format_arguments(self, value: Any) -> str:
        if isinstance(self.value_type, Switch) and value:
            return self.flag
        if self.negative_flags:
            return self.negative_flags[-1]
        if isinstance(self.value_type, Switch) or (value is None and self.default is None):
            return f"no {self.flag}"
        text = self.value_type.format_text(value)
        # argparse takes a separate argument that starts with "-" for another flag.
        separator = "=" if text.startswith("-") else " "
        return self.flag + separator + _quote_argument(text)


def _quote_argument(text: str) -> str:
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)


def declare_option(default: Any, value_type: ValueType, help: str, **flags: Any) -> Any:
    """Return a field of an `OptionGroup`. `flags` are `Option`'s fields for further flags."""
    return field(default=default, metadata={"value_type": value_type, "help": help, **flags})


@dataclass(frozen=True)
class OptionGroup:
    """A dataclass whose fields come from `declare_option`, and are validated on construction."""

    @classmethod
    @cache
    def get_options(cls) -> dict[str, Option]:
        """Return the declaration of each field, by name."""
        return {item.name: Option(item.name, item.default, **item.metadata) for item in fields(cls)}

    def __post_init__(self) -> None:
        for name, option in self.get_options().items():
            value = getattr(self, name)
            # Defaults are skipped for speed: each call of `transform` constructs `Settings`.
            if value is not option.default:
                option.validate_value(value)

    def is_set(self, name: str) -> bool:
        """Return whether the option `name` differs from its default."""
        value = getattr(self, name)
        default = getattr(type(self), name)
        return value is not default and bool(value != default)


def format_option(name: str, value: Any = MISSING) -> str:
    """Return an option as the caller would write it, for use in a message.

    ======================  ==============  ==============  ================
    Arguments               Python          Command line    Job file
    ======================  ==============  ==============  ================
    ``"drop"``              drop            --drop          drop
    ``"drop", "rpm"``       drop="rpm"      --drop rpm      drop = "rpm"
    ``"overwrite", True``   overwrite=True  --overwrite     overwrite = true
    ======================  ==============  ==============  ================

    Call it when the message is built, and not at import, since the active interface changes.
    `value` is not validated, so it may be a placeholder such as "NAME".
    """
    # The registry imports the modules that declare options, and they call this function.
    from scalable_isomap.config.registry import OPTIONS

    option = OPTIONS[name]
    return option.format_name() if value is MISSING else option.format_assignment(value)


def format_options(**values: Any) -> str:
    """Return several options with their `values`, as the caller would write them together."""
    separators = {Interface.PYTHON: ", ", Interface.COMMAND_LINE: " ", Interface.JOB_FILE: " and "}
    return separators[get_interface()].join(format_option(*item) for item in values.items())
