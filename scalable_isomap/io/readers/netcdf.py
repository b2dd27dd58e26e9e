"""The variables of a netCDF file. Version 4 is HDF5, and version 3 holds raw arrays."""

from typing import Any

import numpy as np

from scalable_isomap.data.decoding import select_cf_attributes
from scalable_isomap.data.lazy_arrays import MappedArray
from scalable_isomap.data.read_cost import STREAMED
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import NUMERIC_KINDS, Variable
from scalable_isomap.runtime.context import ExecutionContext

#: What SciPy raises on a corrupt or truncated file.
_NETCDF3_ERRORS = (ValueError, TypeError, IndexError, KeyError, OverflowError)


def list_netcdf_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the variables of a netCDF file. Those in a group are named `group/variable`."""
    with open(path, "rb") as file:
        signature = file.read(4)
        if signature == b"CDF\x05":
            raise InputError(
                f"{get_file_name(path)} is in netCDF's 64-bit data format (CDF-5), which cannot "
                "be read; convert it with `nccopy -k nc4`"
            )
        if signature.startswith(b"CDF"):
            from scipy.io import netcdf_file

            file.seek(0)
            with wrap_read_errors(path, *_NETCDF3_ERRORS), netcdf_file(file, mmap=True) as dataset:
                return {
                    name: _describe_variable(path, name, variable)
                    for name, variable in dataset.variables.items()
                }
    from scalable_isomap.io.readers.hdf5 import list_hdf5_variables

    return list_hdf5_variables(context, path)


def _describe_variable(path: str, name: str, variable: Any) -> Variable:
    """Describe a netCDF-3 variable by the position of SciPy's view within its map of the file."""
    view = variable.data
    whole_file = view
    while isinstance(whole_file.base, np.ndarray):
        whole_file = whole_file.base
    offset = view.ctypes.data - whole_file.ctypes.data
    array = MappedArray(path, view.shape, view.dtype, offset, view.strides)
    is_coordinate = variable.dimensions == (name,)
    return Variable(
        array.shape,
        lambda _: array,
        STREAMED,
        is_data=array.dtype.kind in NUMERIC_KINDS and not is_coordinate,
        dimensions=variable.dimensions,
        is_coordinate=is_coordinate,
        attributes=select_cf_attributes(vars(variable)),
    )
