"""What the readers of array formats share: the description of an array that is not read yet."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.runtime.arrays import Array

#: The name of the variable in a format that holds only one.
UNNAMED_VARIABLE = ""
#: The `dtype.kind` of numbers. Complex ones are listed, so that an error can give their dtype.
NUMERIC_KINDS = "biufc"


@dataclass(frozen=True)
class Variable:
    """An array in a file."""

    shape: tuple[int, ...]
    #: Takes the sample axis, and returns a sparse matrix or an array with NumPy's slicing.
    open_array: Callable[[int], Any]
    #: The memory of `open_array` and of reading its result, which is reserved before the call.
    cost: ReadCost
    #: It may be selected without being named: it is numeric, and not a coordinate.
    is_data: bool = True
    #: The name of each axis, or "" for one without a name.
    dimensions: tuple[str, ...] = ()
    #: It holds the coordinates of the dimension that has its name.
    is_coordinate: bool = False
    #: The CF attributes that declare missing values and packing.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: Samples per second.
    sample_rate: float | None = None
    #: The opened array is in this process's memory or temporary files.
    is_local: bool = False
    #: The first name under which the same array was listed, if this is a further link to it.
    alias_of: str | None = None
    #: Why the array cannot be read, as for a link to a file that does not exist.
    error: str | None = None
    #: It is selected if `variable` is not given, whatever else the file holds.
    is_default: bool = False
    #: The names of a matrix's columns, such as a recording's channels.
    column_names: tuple[str, ...] = ()
    #: Returns export columns, by name, that identify a block of the samples along axis 0.
    read_sample_columns: Callable[[slice], dict[str, Array]] | None = None


class FileArray:
    """A lazy array whose read errors of `exception_types` become InputErrors that name `path`."""

    def __init__(self, array: Any, path: str, exception_types: tuple[type[Exception], ...]) -> None:
        self.array = array
        self.path = path
        self.exception_types = exception_types
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunks = getattr(array, "chunks", None)

    def __getitem__(self, region: Any) -> Array:
        with wrap_read_errors(self.path, *self.exception_types):
            return self.array[region]


def make_unique_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return `names`, with the number from 1 added to each repeated or empty one."""
    unique: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        unique[f"{name}_{number}" if name in unique or not name else name] = None
    return tuple(unique)


def decode_texts(values: Array) -> Array:
    """Return a vector of bytes or strings as strings. Bytes that are not UTF-8 are replaced."""
    texts = [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values.tolist()
    ]
    return np.array(texts, str)
