"""The structure of an xarray DataArray or Dataset: its samples, fields and coordinates."""

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.sample_coordinates import SampleCoordinates


def is_xarray(X: Any) -> bool:
    """Return whether `X` is a DataArray or a Dataset, without importing xarray."""
    return type(X).__module__.startswith("xarray.") and hasattr(X, "coords")


def find_sample_dimension(X: Any, fitted: ColumnCoordinates | None = None) -> Hashable:
    """Return the first dimension of a DataArray, or of the largest variable of a Dataset.

    If `fitted` has every dimension of that array but one, return that one.
    """
    array = max(_list_data_variables(X), key=lambda variable: variable.size, default=None)
    if array is None or not array.dims:
        raise InputError(
            f"the {type(X).__name__} has no values along a dimension; pass one whose first "
            "dimension counts the samples"
        )
    others = [name for name in array.dims if fitted and name not in fitted.dimensions]
    return others[0] if len(others) == 1 else array.dims[0]


def list_fields(X: Any, fitted: ColumnCoordinates | None = None) -> list[Any]:
    """Return the DataArrays of `X` that vary with the sample, with that dimension first."""
    dimension = find_sample_dimension(X, fitted)
    return [
        variable.transpose(dimension, ...)
        for variable in _list_data_variables(X)
        if dimension in variable.dims
    ]


def _list_data_variables(X: Any) -> list[Any]:
    """Return a DataArray, or the data variables of a Dataset other than its cell bounds."""
    if not hasattr(X, "data_vars"):
        return [X]
    bounds = {coordinate.attrs.get("bounds") for coordinate in X.coords.values()}
    return [variable for name, variable in X.data_vars.items() if name not in bounds]


def read_sample_coordinates(X: Any) -> SampleCoordinates:
    """Return the coordinates along the samples of an xarray object, or a data frame's index."""
    if is_xarray(X):
        return _read_xarray_coordinates(X)
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(X, pandas.DataFrame)):
        return SampleCoordinates()
    index = X.index
    if index.name is None and index.equals(pandas.RangeIndex(len(index))):
        return SampleCoordinates()
    values = {}
    for level_number, name in enumerate(index.names):
        level = index.get_level_values(level_number)
        is_time = isinstance(level, pandas.DatetimeIndex)
        name = str(name or ("time" if is_time else "sample"))
        level = level.tz_convert(None) if is_time and level.tz else level
        values[f"{name}_{level_number}" if name in values else name] = level.to_numpy()
    return SampleCoordinates.from_arrays(name if index.nlevels == 1 else "sample", values)


def _read_xarray_coordinates(X: Any) -> SampleCoordinates:
    from xarray.coders import CFDatetimeCoder

    dimension = find_sample_dimension(X)
    is_stacked = dimension in X.indexes and X.indexes[dimension].nlevels > 1
    values = {}
    attributes = {}
    for name, coordinate in X.coords.items():
        # A stacked dimension's tuples repeat its levels, which are coordinates too.
        if coordinate.dims != (dimension,) or (is_stacked and name == dimension):
            continue
        variable = coordinate.variable.to_base_variable()
        if variable.dtype == object:  # the dates of a model calendar become numbers with units
            variable = CFDatetimeCoder().encode(variable)
        values[str(name)] = variable.values
        attributes[str(name)] = {
            key: value for key, value in variable.attrs.items() if isinstance(value, str)
        }
    return SampleCoordinates.from_arrays(str(dimension), values, attributes)


def attach_sample_index(
    transformer: Any, values: Any, X: Any, fitted: ColumnCoordinates | None
) -> Any:
    """Return `values` with the sample index of xarray input `X`, if pandas output is configured.

    scikit-learn keeps the index of a data frame that a transformer returns.
    """
    if not (is_xarray(X) and get_output_container(transformer) == "pandas"):
        return values
    import pandas as pd

    index = X.indexes.get(find_sample_dimension(X, fitted))
    has_same_rows = index is not None and len(index) == len(values)  # windows are fewer
    return pd.DataFrame(np.asarray(values), index if has_same_rows else None, copy=False)


def get_output_container(transformer: Any) -> str:
    """Return the container that `set_output` or scikit-learn's configuration selects."""
    from sklearn import get_config

    configuration = getattr(transformer, "_sklearn_output_config", {})
    return str(configuration.get("transform", get_config()["transform_output"]))
