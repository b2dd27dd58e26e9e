"""The coordinates of an array's columns, by which new input is aligned with the training input."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable

#: Two coordinates are equal within this fraction of their spacing, which float32 rounding is.
SPACING_TOLERANCE_FRACTION = 0.01
#: The relative tolerance for a coordinate that has one value, and so no spacing.
SINGLE_VALUE_TOLERANCE = 1e-6

#: One value for each column: float64 numbers, or strings for every other dtype.
type Labels = Array | tuple[str, ...]


class CoordinateMismatchError(InputError):
    """The columns of new input are not a permutation of the training input's."""


@serializable("column_coordinates")
@dataclass(frozen=True)
class ColumnCoordinates:
    """The named dimensions that were flattened into columns, and each column's coordinates."""

    dimensions: tuple[str, ...]
    #: The labels by coordinate name. A stacked dimension has one entry for each level.
    labels: dict[str, Labels]
    #: False for the columns of an xarray object that were missing throughout. None if none were.
    feature_mask: Array | None = None

    @classmethod
    def from_names(cls, column_names: Sequence[str]) -> ColumnCoordinates:
        """Describe the columns of a table."""
        return cls((), {"column": tuple(column_names)})

    @classmethod
    def from_xarray(cls, fields: Sequence[Any]) -> ColumnCoordinates:
        """Describe DataArrays that are flattened after their first dimension, side by side."""
        grids = [_describe_grid(field) for field in fields]
        if len(grids) == 1:
            return grids[0]
        widths = [math.prod(field.shape[1:]) for field in fields]
        names = np.repeat([str(field.name) for field in fields], widths)
        labels: dict[str, Labels] = {"variable": tuple(names.tolist())}
        examples = {name: values for grid in grids for name, values in grid.labels.items()}
        for name, example in examples.items():
            absent = "" if isinstance(example, tuple) else np.nan
            segments = [
                grid.labels.get(name, np.full(width, absent))
                for grid, width in zip(grids, widths, strict=True)
            ]
            labels[name] = _convert_to_labels(np.concatenate(segments))
        dimensions = dict.fromkeys(name for grid in grids for name in grid.dimensions)
        return cls(("variable", *dimensions), labels)

    @classmethod
    def from_grid(
        cls, sizes: Mapping[str, int], coordinates: Mapping[str, Array]
    ) -> ColumnCoordinates:
        """Describe dimensions of `sizes` that are flattened in C order. Some have `coordinates`."""
        labels = {}
        positions = np.indices(tuple(sizes.values())).reshape(len(sizes), -1)
        for name, position in zip(sizes, positions, strict=True):
            if name in coordinates:
                labels[name] = _convert_to_labels(coordinates[name][position])
            elif len(sizes) > 1:  # positions still show that dimensions were transposed
                labels[f"position along {name}"] = _convert_to_labels(position)
        return cls(tuple(sizes), labels)

    def find_sample_axis(self, dimensions: Sequence[Any]) -> int | None:
        """Return the axis of samples in an array that has these dimensions and one more."""
        other_axes = [axis for axis, name in enumerate(dimensions) if name not in self.dimensions]
        is_match = len(other_axes) == 1 and len(dimensions) == len(self.dimensions) + 1
        return other_axes[0] if is_match else None

    def find_column_order(self, new: ColumnCoordinates) -> Array | None:
        """Return, for each of these columns, its index among the columns of `new`.

        Return None if no coordinate of the two can be compared. Raise CoordinateMismatchError if
        the coordinates have other values, or if repeated values leave the order ambiguous.
        """
        names, expected, actual = self._pair_labels(new)
        if not names:
            return None
        if len(actual[0]) != len(expected[0]):
            raise CoordinateMismatchError(
                f"coordinate {names[0]!r} labels {len(actual[0]):,} columns, where "
                f"{len(expected[0]):,} are expected"
            )
        expected_order = np.lexsort(expected)
        actual_order = np.lexsort(actual)
        for name, expected_labels, actual_labels in zip(names, expected, actual, strict=True):
            _check_same_labels(name, expected_labels[expected_order], actual_labels[actual_order])
        column_order = np.empty_like(actual_order)
        column_order[expected_order] = actual_order
        sorted_labels = [labels[expected_order] for labels in expected]
        has_ties = np.all([labels[1:] == labels[:-1] for labels in sorted_labels], axis=0).any()
        if has_ties and not np.array_equal(expected_order, actual_order):
            raise CoordinateMismatchError(
                f"coordinate {names[0]!r} is in another order than expected, and repeats a value"
            )
        return column_order

    def _pair_labels(self, new: ColumnCoordinates) -> tuple[list[str], list[Array], list[Array]]:
        """Return the names, these labels and `new`'s labels of the comparable coordinates."""
        own_labels = self.labels
        if len(own_labels) == len(new.labels) == 1:  # a single coordinate may have been renamed
            own_labels = dict(zip(new.labels, own_labels.values(), strict=True))
        names = [
            name
            for name, labels in new.labels.items()
            if name in own_labels
            and isinstance(labels, tuple) == isinstance(own_labels[name], tuple)
        ]
        expected = [np.asarray(own_labels[name]) for name in names]
        return names, expected, [np.asarray(new.labels[name]) for name in names]


def _describe_grid(array: Any) -> ColumnCoordinates:
    """Describe the dimensions of a DataArray after the first."""
    sizes = {str(dimension): array.sizes[dimension] for dimension in array.dims[1:]}
    if not sizes:
        return ColumnCoordinates((), {})
    labels = {}
    positions = np.indices(array.shape[1:]).reshape(len(sizes), -1)
    for dimension, position in zip(array.dims[1:], positions, strict=True):
        if (index := array.indexes.get(dimension)) is not None:
            for level, name in enumerate(index.names):
                values = np.asarray(index.get_level_values(level))
                labels[str(name)] = _convert_to_labels(values[position])
        elif len(sizes) > 1:
            labels[f"position along {dimension}"] = _convert_to_labels(position)
    # xarray's default names give a position, which means nothing in another array.
    dimensions = tuple(name for name in sizes if not re.fullmatch(r"dim_\d+", name))
    return ColumnCoordinates(dimensions, labels)


def _convert_to_labels(values: Array) -> Labels:
    if values.dtype.kind in "biuf":
        return values.astype(float)
    if values.dtype.kind in "mM":  # the text of a time would depend on its unit
        values = values.astype(f"{values.dtype.kind}8[us]")
    return tuple(
        value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in values
    )


def _check_same_labels(name: str, expected: Array, actual: Array) -> None:
    """Raise unless the labels of coordinate `name`, sorted alike, are equal."""
    if expected.dtype.kind == "f":
        spacings = np.diff(np.unique(expected[np.isfinite(expected)]))
        is_equal = np.isclose(
            actual,
            expected,
            rtol=0 if len(spacings) else SINGLE_VALUE_TOLERANCE,
            atol=SPACING_TOLERANCE_FRACTION * spacings.min() if len(spacings) else 0,
            equal_nan=True,
        )
    else:
        is_equal = actual == expected
    if not is_equal.all():
        first = np.argmin(is_equal)
        raise CoordinateMismatchError(
            f"coordinate {name!r} has the value {actual[first].item()!r} where, in sorted order, "
            f"{expected[first].item()!r} is expected"
        )
