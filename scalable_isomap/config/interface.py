"""The interface through which the caller passes options, and the syntax of its literals."""

import json
import numbers
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any


class Interface(Enum):
    """A way of passing options. Error messages spell options in the syntax of the active one."""

    PYTHON = auto()
    COMMAND_LINE = auto()
    JOB_FILE = auto()


#: The interface of each open `use_interface` block, oldest first. It is global because a context
#: variable does not reach the threads of a pool. Each block removes its own entry, so blocks in
#: different threads may end in any order.
_active_interfaces: dict[object, Interface] = {}


def get_interface() -> Interface:
    """Return the interface of the latest open `use_interface` block, or else PYTHON."""
    return next(reversed(_active_interfaces.copy().values()), Interface.PYTHON)


@contextmanager
def use_interface(interface: Interface) -> Iterator[None]:
    """Make `interface` active in every thread of this process until the block ends.

    For a task in another process, pickle `get_interface()` with it and run it in this block.
    """
    token = object()
    _active_interfaces[token] = interface
    try:
        yield
    finally:
        del _active_interfaces[token]


def format_literal(value: Any) -> str:
    """Return `value` as a TOML literal if a job file is active, and otherwise as a Python one."""
    is_toml = get_interface() is Interface.JOB_FILE
    match value:
        case bool():
            return json.dumps(value) if is_toml else repr(value)
        case numbers.Real():
            return str(value)  # the repr of a NumPy scalar includes its type
        case str() | os.PathLike():
            return json.dumps(os.fsdecode(value), ensure_ascii=False)
        case list() | tuple():
            return f"[{', '.join(map(format_literal, value))}]"
        case Mapping():
            separator = " = " if is_toml else ": "
            items = (separator.join(map(format_literal, item)) for item in value.items())
            return f"{{{', '.join(items)}}}"
    return str(value) if is_toml else repr(value)
