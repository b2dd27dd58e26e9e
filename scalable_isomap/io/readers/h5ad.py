"""An AnnData file: its matrices, the names of its observations, and their annotations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from scalable_isomap.data.lazy_arrays import open_hdf5
from scalable_isomap.data.read_cost import STREAMED
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable, decode_texts
from scalable_isomap.io.readers.hdf5 import HDF5_ERRORS, list_hdf5_variables
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: The prefixes of the matrices other than X that have a row for each observation.
_MATRIX_PREFIXES = ("raw.X", "raw/X", "layers/", "obsm/", "obsp/")


def list_h5ad_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the matrices, of which X is the default, and each column of `obs` as `obs/name`."""
    variables = {
        name: variable
        for name, variable in list_hdf5_variables(context, path).items()
        if not name.startswith("obs/")
    }
    with wrap_read_errors(path, *HDF5_ERRORS), open_hdf5(path) as file:
        columns = dict(_iter_obs_columns(path, file)) if "obs" in file else {}
        index_name = file["obs"].attrs.get("_index", "index") if columns else None
    index = columns.get(index_name)
    for name, variable in variables.items():
        is_matrix = name == "X" or name.startswith(_MATRIX_PREFIXES)
        has_names = is_matrix and index and variable.shape[:1] == index.shape
        variables[name] = replace(
            variable,
            is_data=variable.is_data and is_matrix,
            is_default=name == "X",
            read_sample_columns=partial(_read_names, index) if has_names else None,
        )
    for name, column in columns.items():
        variables[f"obs/{name}"] = Variable(column.shape, column.open_array, STREAMED, False)
    return variables


class _ObsColumn:
    """A column of `obs`. `field` is its name in a compound dataset, as old files have."""

    def __init__(
        self, path: str, values: Any, field: Any = (), categories: Any = None, mask: Any = None
    ) -> None:
        self.path = path
        self.shape = values.shape
        self.name = values.name
        self.field = field
        self.categories_name = None if categories is None else categories.name
        self.mask_name = None if mask is None else mask.name
        self.dtype = np.dtype(object)

    def open_array(self, sample_axis: int) -> _ObsColumn:
        return self

    def __getitem__(self, region: Any) -> Array:
        with wrap_read_errors(self.path, IndexError, *HDF5_ERRORS), open_hdf5(self.path) as file:
            values = file[self.name][region][self.field]
            if self.categories_name:  # a missing value has the code -1
                return np.append(decode_texts(file[self.categories_name][...]), "")[values]
            if self.mask_name:
                return np.where(file[self.mask_name][region], "", decode_texts(values))
            return values if values.dtype.kind in "biuf" else decode_texts(values)


def _iter_obs_columns(path: str, file: Any) -> Iterator[tuple[Any, _ObsColumn]]:
    """Yield the columns of `obs`, in the encoding of any AnnData release."""
    obs = file["obs"]
    if isinstance(obs, h5py.Dataset):
        for name in obs.dtype.names or ():
            yield name, _ObsColumn(path, obs, name, file.get(f"uns/{name}_categories"))
        return
    for name, node in obs.items():
        if isinstance(node, h5py.Dataset):
            yield name, _ObsColumn(path, node, categories=obs.get(f"__categories/{name}"))
        elif "codes" in node:
            categories = node["categories"]
            categories = categories["values"] if isinstance(categories, h5py.Group) else categories
            yield name, _ObsColumn(path, node["codes"], categories=categories)
        elif "values" in node:
            yield name, _ObsColumn(path, node["values"], mask=node.get("mask"))


def _read_names(index: Any, block: slice) -> dict[str, Array]:
    return {"obs_name": index[block]}
