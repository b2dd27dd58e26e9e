"""Writing an embedding and its columns as netCDF-4, batch by batch."""

from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import numpy as np

from scalable_isomap.io.typed_columns import ColumnConverter, choose_sample_dimension
from scalable_isomap.runtime.sample_coordinates import (
    AXIS_DIMENSION,
    encode_cf_values,
    make_variable_names,
)


def write_netcdf(file: IO[bytes], row_count: int, batches: Iterable[Any]) -> None:
    """Write `ExportBatch`es as the variable `embedding`, with their columns as its coordinates."""
    import h5netcdf

    contents = ((batch.coordinates, batch.compute_columns()) for batch in batches)
    first_coordinates, first_columns = next(contents)
    converter = ColumnConverter(first_columns)
    dimension = choose_sample_dimension(first_columns)
    names = make_variable_names(sorted(first_columns, key=lambda name: name != dimension))
    # HDF5 reads what it has written, and `file` is open only for writing.
    with h5netcdf.File(file.name, "w") as output:
        output.dimensions = {dimension: row_count, AXIS_DIMENSION: first_coordinates.shape[1]}
        embedding = output.create_variable("embedding", (dimension, AXIS_DIMENSION), float)
        embedding.attrs["coordinates"] = " ".join(names.values())
        start = 0
        for coordinates, columns in chain([(first_coordinates, first_columns)], contents):
            rows = slice(start, start + len(coordinates))
            embedding[rows] = coordinates
            for name, values in converter.convert_columns(columns).items():
                _write_column(output, names[name], dimension, rows, values)
            start = rows.stop


def _write_column(output: Any, name: str, dimension: str, rows: slice, values: Any) -> None:
    import h5py

    attributes: dict[str, Any] = {}
    if values.dtype == object:
        dtype = h5py.string_dtype()
    elif values.dtype == bool:  # netCDF has no Boolean type, and this is how xarray stores one
        dtype = np.dtype(np.int8)
        attributes = {"dtype": "bool"}
    else:
        values, attributes = encode_cf_values(values)
        dtype = values.dtype
    if name not in output.variables:
        output.create_variable(name, (dimension,), dtype).attrs.update(attributes)
    output.variables[name][rows] = values.astype(dtype, copy=False)
