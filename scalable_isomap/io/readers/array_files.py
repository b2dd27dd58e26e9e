"""One array file: its variables, the one that is selected, and that variable's rows."""

import math
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.config.options import format_option
from scalable_isomap.data.array_rows import ArrayRows
from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.data.decoding import DecodedArray, Encoding
from scalable_isomap.data.lazy_arrays import TransposedArray
from scalable_isomap.data.rows import Rows, SparseRows
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import ReadRequest, get_file_name
from scalable_isomap.io.downloads import fetch_input
from scalable_isomap.io.readers.containers import UNNAMED_VARIABLE, Variable
from scalable_isomap.io.readers.default_variable import find_default_variable
from scalable_isomap.io.readers.registry import get_format
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: The labels that are read and converted to text at once.
VALUE_BATCH_SIZE = 2**17


@dataclass(frozen=True)
class ArrayFile:
    """A file's variables, of which the one called `variable_name` holds the samples."""

    path: str
    variables: dict[str, Variable]
    variable_name: str

    @classmethod
    def from_path(cls, request: ReadRequest, path: str) -> ArrayFile:
        """List the variables at `path`, and select the one that `request` asks for."""
        readable_path = fetch_input(request.context, path)
        variables = get_format(path).import_opener()(request.context, readable_path)
        if readable_path != path:
            variables = {name: replace(each, is_local=True) for name, each in variables.items()}
        file = cls(path, variables, _select_variable(request, path, variables))
        file.check_readable(file.variable_name)
        return file

    @property
    def variable(self) -> Variable:
        return self.variables[self.variable_name]

    def __str__(self) -> str:
        return self.describe_variable(self.variable_name)

    def describe_variable(self, name: str) -> str:
        """Return the phrase by which messages name the variable `name`."""
        return f"{name} in {get_file_name(self.path)}" if name else get_file_name(self.path)

    def check_readable(self, name: str) -> None:
        """Raise if the variable `name` refers to data that is absent."""
        if error := self.variables[name].error:
            raise InputError(f"cannot read {self.describe_variable(name)}: {error}")

    def get_axis_order(self, sample_axis: int) -> tuple[int, ...]:
        """Return the variable's axes with `sample_axis` first. A vector's samples are axis 0."""
        shape = self.variable.shape
        if not shape or 0 in shape or (len(shape) > 1 and sample_axis >= len(shape)):
            raise InputError(
                f"{self} has shape {shape}, so no samples along axis {sample_axis}; "
                "give an array of samples"
            )
        if len(shape) == 1:
            return (0,)
        return (sample_axis, *(axis for axis in range(len(shape)) if axis != sample_axis))

    def get_sample_shape(self, sample_axis: int) -> tuple[int, ...]:
        """Return the shape of one sample before it is flattened."""
        feature_axes = self.get_axis_order(sample_axis)[1:]
        return tuple(int(self.variable.shape[axis]) for axis in feature_axes) or (1,)

    def open_rows(self, sample_axis: int, unpacks_values: bool) -> tuple[Rows, Encoding | None]:
        """Return the variable's decoded samples, and the encoding that its attributes declare."""
        axes = self.get_axis_order(sample_axis)
        array = self.variable.open_array(axes[0])
        if array.dtype.kind not in "biuf":
            raise InputError(f"{self} holds {array.dtype}, not real numbers; convert it first")
        if issparse(array):
            return SparseRows(array.T if sample_axis else array), None
        encoding = Encoding.from_attributes(
            self.variable.attributes, array.dtype, str(self), unpacks_values
        )
        if encoding:
            array = DecodedArray(array, encoding)
        if axes[0]:
            array = TransposedArray(array, axes)
        read_bytes = self.variable.cost.read_bytes
        return ArrayRows(
            array, is_in_memory=self.variable.is_local, read_bytes=read_bytes
        ), encoding

    def read_values(self, name: str) -> Array:
        """Return all decoded values of the small variable `name`, such as coordinates."""
        return np.concatenate(list(self.iter_values(name)))

    def iter_values(self, name: str) -> Iterator[Array]:
        """Yield the decoded values of the variable `name`: in blocks if it is a long vector."""
        self.check_readable(name)
        variable = self.variables[name]
        array = variable.open_array(0)
        regions: list[Any] = [...]
        size = math.prod(variable.shape)
        if size > VALUE_BATCH_SIZE and size in variable.shape and not issparse(array):
            axis = variable.shape.index(size)
            chunk_size = (getattr(array, "chunks", None) or (1,) * (axis + 1))[axis]
            blocks = Blocks(size, max(VALUE_BATCH_SIZE, chunk_size))
            regions = [(slice(None),) * axis + (block,) for block in blocks]
        description = self.describe_variable(name)
        for region in regions:
            values = array.toarray() if issparse(array) else np.asarray(array[region])
            encoding = Encoding.from_attributes(variable.attributes, values.dtype, description)
            yield encoding.decode(values) if encoding else values

    def read_column_coordinates(self, sample_axis: int) -> ColumnCoordinates | None:
        """Return the coordinates of the flattened columns, or None if an axis has no name."""
        dimensions = self.variable.dimensions
        feature_axes = self.get_axis_order(sample_axis)[1:]
        if len(dimensions) != len(self.variable.shape):
            return None
        sizes = {dimensions[axis]: int(self.variable.shape[axis]) for axis in feature_axes}
        if self.variable.column_names and sample_axis == 0:
            return ColumnCoordinates(dimensions[1:], {dimensions[1]: self.variable.column_names})
        if not sizes or "" in sizes or len(sizes) < len(feature_axes):
            return None
        coordinates = {
            dimension: self.read_values(name)
            for dimension, size in sizes.items()
            if (name := self.find_coordinate(dimension, size))
        }
        return ColumnCoordinates.from_grid(sizes, coordinates)

    def find_coordinate(self, dimension: str, size: int) -> str | None:
        """Return the name of a dimension's coordinate in the variable's group or an outer one."""
        group = self.variable_name
        while group:
            group = posixpath.dirname(group)
            name = posixpath.join(group, dimension)
            variable = self.variables.get(name)
            if variable and variable.is_coordinate and variable.shape == (size,):
                return name
        return None


def format_shape(shape: tuple[int, ...]) -> str:
    """Return a shape as text such as "1,440 x 32"."""
    return " x ".join(f"{size:,}" for size in shape)


def _select_variable(request: ReadRequest, path: str, variables: dict[str, Variable]) -> str:
    """Return the variable that `variable` or the fitted run names, or else the only candidate."""
    if UNNAMED_VARIABLE in variables:
        return UNNAMED_VARIABLE
    label = variables.get(str(request.options.label))
    label_name = (label.alias_of if label else None) or request.options.label
    # An unreadable variable is a candidate, or a smaller one would silently replace it.
    candidates = [
        name
        for name, variable in variables.items()
        if variable.is_data
        and (variable.error or math.prod(variable.shape) > 1)
        and (variable.alias_of or name) != label_name
    ]
    pattern = request.options.variable
    if pattern is None and request.layout and request.layout.variable in variables:
        pattern = request.layout.variable
    if pattern is None:
        pattern = find_default_variable(variables, candidates, request.options.columns)
    if pattern is not None and pattern.lstrip("/") in variables:
        return pattern.lstrip("/")
    match_by_target: dict[str, str] = {}
    for name in candidates:
        if fnmatchcase(name, (pattern or "*").lstrip("/")):
            match_by_target.setdefault(variables[name].alias_of or name, name)
    matches = list(match_by_target.values())
    if len(matches) == 1:
        return matches[0]
    if not candidates:
        raise InputError(
            f"{get_file_name(path)} holds no array of numbers; save the data as a matrix"
        )
    content = "several arrays" if matches else "no array"
    content += f" like {pattern!r}" if pattern else ""
    choices = ", ".join(
        f"{name} ({variables[name].error or format_shape(variables[name].shape)})"
        for name in matches or candidates
    )
    raise InputError(
        f"{get_file_name(path)} holds {content}; pick one with {format_option('variable')}: "
        f"{choices}{_suggest_pattern(pattern, candidates) if pattern and not matches else ''}"
    )


def _suggest_pattern(name: str, candidates: list[str]) -> str:
    """Return advice for files whose variables differ in a prefix, as X1_time and X2_time do."""
    _, separator, suffix = name.partition("_")
    if sum(candidate.endswith(separator + suffix) for candidate in candidates) != 1 or not suffix:
        return ""
    return f"; where the name differs between files, give a pattern such as '*_{suffix}'"
