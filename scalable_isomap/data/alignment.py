"""Aligning the columns of a labeled array in memory with those of the training input."""

from dataclasses import replace
from typing import Any

import numpy as np

from scalable_isomap.data.adapters import (
    apply_feature_mask,
    as_rows,
    find_feature_mask,
    join_fields,
)
from scalable_isomap.data.coordinates import ColumnCoordinates, CoordinateMismatchError
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import select_columns
from scalable_isomap.data.xarray_input import is_xarray, list_fields
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array


def open_training_rows(X: Any) -> tuple[Rows, ColumnCoordinates | None]:
    """Return what `as_rows` does, and the coordinates of the columns if `X` is from xarray."""
    if not is_xarray(X):
        return as_rows(X), None
    fields = list_fields(X)
    rows = join_fields(fields)
    feature_mask = find_feature_mask(rows)
    coordinates = replace(ColumnCoordinates.from_xarray(fields), feature_mask=feature_mask)
    is_informative = coordinates.dimensions or coordinates.labels or feature_mask is not None
    return apply_feature_mask(rows, feature_mask), coordinates if is_informative else None


def align_columns(X: Any, expected: ColumnCoordinates | None) -> Rows:
    """Return `X` as Rows whose columns have the `expected` coordinates, in their order.

    An xarray object is transposed if its dimension names require it. Input without labels that
    can be compared with `expected` is taken by position.
    """
    actual = None
    if is_xarray(X):
        fields = list_fields(X, expected)
        rows = join_fields(fields)
        actual = ColumnCoordinates.from_xarray(fields)
    elif expected and isinstance(X, np.ndarray) and X.ndim > 2:
        rows = as_rows(X.reshape(len(X), -1))
    else:
        rows = as_rows(X)
    if expected is None:
        return rows
    is_frame = actual is None and hasattr(X, "columns")
    if expected.dimensions and is_frame and all(isinstance(name, str) for name in X.columns):
        actual = ColumnCoordinates.from_names(X.columns)
    try:
        column_order = expected.find_column_order(actual) if actual else None
    except CoordinateMismatchError as error:
        raise InputError(
            f"the columns of X differ from those of the training input: {error}; select or "
            "interpolate the same coordinates, or pass a NumPy array to match columns by position"
        ) from error
    if column_order is not None:
        rows = select_columns(rows, column_order)
    return apply_feature_mask(rows, expected.feature_mask)


def restore_masked_columns(values: Array, coordinates: ColumnCoordinates | None) -> Array:
    """Return rows of features with NaN in the columns that the training input's mask left out."""
    if coordinates is None or coordinates.feature_mask is None:
        return values
    restored = np.full((len(values), len(coordinates.feature_mask)), np.nan, values.dtype)
    restored[:, coordinates.feature_mask] = values
    return restored
