"""The coordinates of an embedding's rows, encoded as xarray reads them from Zarr and netCDF."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalable_isomap.runtime.arrays import Array

#: The dimension of an embedding's columns.
AXIS_DIMENSION = "axis"
#: A coordinate cannot have the name of another node of a run, or of the other dimension.
_RESERVED_NAMES = ("embedding", "work", AXIS_DIMENSION)


@dataclass(frozen=True)
class SampleCoordinates:
    """The dimension that counts an input's samples, and the coordinates along it."""

    dimension: str = "sample"
    #: Returns each coordinate's values in a block of rows, with the same dtype for every block.
    read_block: Callable[[slice], Mapping[str, Array]] = lambda block: {}
    #: The text attributes of each coordinate that has any, such as "units".
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        dimension: str,
        arrays: Mapping[str, Array],
        attributes: Mapping[str, Mapping[str, str]] | None = None,
    ) -> SampleCoordinates:
        """Describe coordinates that are in memory."""

        def read_block(block: slice) -> dict[str, Array]:
            return {name: values[block] for name, values in arrays.items()}

        return cls(dimension, read_block, attributes or {})


def make_variable_names(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Return a distinct name for each of `names` that is valid in Zarr, netCDF and a CF list."""
    valid_names: dict[str, str] = {}
    used_names = {name.lower() for name in (*_RESERVED_NAMES, *taken)}
    for name in dict.fromkeys(names):
        valid_name = re.sub(r"\W+", "_", name).strip("_") or "unnamed"
        # Zarr's names are directories, and a file system may ignore case.
        while valid_name.lower() in used_names:
            valid_name += "_input"
        valid_names[name] = valid_name
        used_names.add(valid_name.lower())
    return valid_names


def encode_cf_values(values: Array) -> tuple[Array, dict[str, Any]]:
    """Return `values` as numbers or strings, and the CF attributes that decode them."""
    if values.dtype.kind in "biuf":
        return values, {}
    if values.dtype.kind not in "mM":
        return values.astype(np.dtypes.StringDType()), {}
    is_fine = np.datetime_data(values.dtype)[0] == "ns"
    unit_name = "nanoseconds" if is_fine else "microseconds"
    times = values.astype(f"{values.dtype.kind}8[{'ns' if is_fine else 'us'}]")
    if values.dtype.kind == "m":
        attributes = {"units": unit_name, "dtype": times.dtype.name}
    else:
        attributes = {"units": f"{unit_name} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return times.view(np.int64), attributes  # xarray reads the smallest integer as NaT
