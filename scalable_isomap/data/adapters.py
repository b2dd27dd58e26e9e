"""Rows for arrays from NumPy, pandas, xarray, SciPy, Zarr, Dask, h5py and netCDF4.

A lazy array stays lazy. Masked elements and declared missing values become NaN.
"""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.array_rows import ArrayRows
from scalable_isomap.data.decoding import DecodedArray, Encoding, fill_masked
from scalable_isomap.data.lazy_arrays import Hdf5Array, MappedArray, NetCdfArray
from scalable_isomap.data.rows import Rows, SparseRows, get_working_dtype
from scalable_isomap.data.views import RowView, select_columns
from scalable_isomap.data.xarray_input import is_xarray, list_fields
from scalable_isomap.errors import InputError
from scalable_isomap.runtime import blocks as blocks_module
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext


def as_rows(X: Any) -> Rows:
    """Return any two-dimensional numeric array as Rows.

    An xarray object may have any dimensions. Its cells that are missing throughout are left out.
    """
    if isinstance(X, Rows):
        return X
    if is_xarray(X):
        rows = join_fields(list_fields(X))
        return apply_feature_mask(rows, find_feature_mask(rows))
    array, attributes = _adapt_array(X)
    _check_matrix(array.dtype, array.shape)
    return _wrap_array(array, attributes)


def join_fields(fields: Sequence[Any]) -> Rows:
    """Return DataArrays side by side, each flattened after its first dimension."""
    uses_dask = any(field.chunks is not None for field in fields)
    segments = [_flatten_field(field, uses_dask) for field in fields]
    if len(segments) == 1:
        return segments[0]
    if not uses_dask:
        return JoinedColumns(segments)
    import dask.array

    return DaskRows(dask.array.concatenate([segment.array for segment in segments], axis=1))


def find_feature_mask(rows: Rows) -> Array | None:
    """Return which columns have a value in some row, or None if all or none of them do."""
    if rows.dtype.kind != "f":
        return None
    is_empty = np.isnan(rows.read(slice(0, 1))[0])
    if isinstance(rows, DaskRows) and is_empty.any():
        is_empty = np.isnan(rows.array).all(axis=0).compute(scheduler=rows.client)
    else:
        for block in rows.get_blocks():
            if not is_empty.any():
                break
            is_empty &= np.isnan(rows.read(block)).all(axis=0)
    return ~is_empty if 0 < is_empty.sum() < len(is_empty) else None


def apply_feature_mask(rows: Rows, feature_mask: Array | None) -> Rows:
    """Return the columns of `rows` in `feature_mask`. Rows of another width are unchanged."""
    if feature_mask is None or len(feature_mask) != rows.shape[1]:
        return rows
    if isinstance(rows, DaskRows):  # a view would compute each chunk for every block
        return DaskRows(rows.array[:, feature_mask])
    return select_columns(rows, np.flatnonzero(feature_mask))


def _flatten_field(field: Any, uses_dask: bool) -> Any:
    """Return the rows of a DataArray. xarray removes from `attrs` what it has applied."""
    shape = (len(field), math.prod(field.shape[1:]))
    description = "the input" if field.name is None else f"variable {field.name!r}"
    _check_matrix(field.dtype, shape, description)
    if not uses_dask:  # its own indexing reads a file lazily, where `data` would load it
        return _wrap_array(field.variable, field.attrs)
    array = field.chunk().data
    if array.ndim > 2:
        chunks = ("auto", *[-1] * (array.ndim - 1))
        array = array.rechunk(chunks, block_size_limit=blocks_module.BLOCK_BYTES)
    return _wrap_array(array.reshape(shape), field.attrs)


def _wrap_array(array: Any, attributes: Mapping[str, Any]) -> Rows:
    """Return the rows of an array that can be sliced, decoded by its CF `attributes`."""
    if issparse(array):
        return SparseRows(array)
    encoding = Encoding.from_attributes(attributes, array.dtype, "the input")
    if hasattr(array, "__dask_graph__") and hasattr(array, "rechunk"):
        if encoding:
            array = array.map_blocks(encoding.decode, meta=np.empty((0, 0), encoding.dtype))
        return DaskRows(array)
    # A netCDF4 variable cannot be pickled, so only this process can read it.
    is_in_memory = isinstance(array, np.ndarray | NetCdfArray)
    return ArrayRows(
        DecodedArray(array, encoding) if encoding else array, is_in_memory=is_in_memory
    )


def get_library_name(X: Any) -> str:
    """Return the top-level package that defines the type of `X`, without importing any."""
    return type(X).__module__.partition(".")[0]


def _adapt_array(X: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return `X` as an array that can be sliced, and the CF attributes that remain to apply."""
    library = get_library_name(X)
    if library in ("h5py", "zarr", "netCDF4") and not hasattr(X, "shape"):
        names = list(getattr(X, "variables", None) or X)
        raise InputError(f"expected an array, got a {type(X).__name__}; select one of {names}")
    if library == "xarray":  # a Variable, which has no coordinates
        return (X if X.chunks is None else X.data), X.attrs
    if library == "h5py":
        return Hdf5Array(X), X.attrs
    if library == "h5netcdf":
        return _convert_to_ndarray(X), X.attrs
    if library == "zarr":
        from scalable_isomap.data.zarr_input import ZarrArray, read_cf_attributes

        return ZarrArray(X, f"the Zarr array {X.store_path}"), read_cf_attributes(X)
    if library == "netCDF4":
        return NetCdfArray(X), {}
    if library == "dask":
        return (X.to_dask_array(lengths=True) if hasattr(X, "to_dask_array") else X), {}
    if isinstance(X, np.ma.MaskedArray):
        return fill_masked(X, float), {}
    if isinstance(X, np.memmap):
        return MappedArray.from_memmap(X), {}
    return (X if issparse(X) or isinstance(X, MappedArray) else _convert_to_ndarray(X)), {}


def _convert_to_ndarray(X: Any) -> Array:
    """Convert an in-memory container, such as a DataFrame or nested lists, to an ndarray."""
    if isinstance(X, str | os.PathLike):
        raise InputError(f"expected an array, not the path {str(X)!r}; open the file first")
    for name, dtype in getattr(getattr(X, "dtypes", None), "items", tuple)():
        if dtype.kind not in "biufc" and dtype != object:  # noqa: E721  (a dtype, not a type)
            raise InputError(f"column {name!r} holds {dtype}, not numbers; drop or encode it")
    try:
        array = np.asarray(X)
        if array.dtype == object and hasattr(X, "to_numpy") and hasattr(X, "isna"):
            return X.to_numpy(dtype=float, na_value=np.nan)
        return array.astype(float) if array.dtype == object else array
    except ValueError as error:
        raise InputError(f"the input is not a table of numbers ({error})") from error


def _check_matrix(dtype: Any, shape: tuple[int, ...], description: str = "the input") -> None:
    """Raise unless an array is real, two-dimensional and not empty."""
    # scikit-learn's estimator checks look for its own phrases in these messages.
    if dtype.kind == "c":
        raise InputError("Complex data not supported; pass real and imaginary parts as columns")
    if dtype.kind not in "biuf":
        raise InputError(f"{description} holds {dtype}, not numbers; convert it first")
    if len(shape) != 2:
        raise InputError(
            f"expected a 2D array, got shape {shape}. Reshape your data so that each sample is "
            "a row, as X.reshape(len(X), -1) does"
        )
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise InputError(
                f"the input has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )


class JoinedColumns(RowView):
    """Dense `segments` of equal length, side by side."""

    def __init__(self, segments: Sequence[Rows]) -> None:
        self.segments = segments
        column_count = sum(segment.shape[1] for segment in segments)
        super().__init__(segments[0], (len(segments[0]), column_count))
        self.dtype = np.result_type(*{segment.dtype for segment in segments})
        self.is_lazy = any(segment.is_lazy for segment in segments)
        self.is_in_memory = any(segment.is_in_memory for segment in segments)
        self.read_bytes = max(segment.read_bytes for segment in segments)

    def read(self, block: slice) -> Array:
        return np.hstack([segment.read(block) for segment in self.segments], dtype=self.dtype)


class DaskRows(Rows):
    """The rows of a Dask array, which a fit computes once."""

    is_lazy = True

    def __init__(self, array: Any) -> None:
        from dask.array.utils import meta_from_array

        self.array = array[:].compute_chunk_sizes() if np.isnan(array.shape).any() else array
        self.shape = self.array.shape
        self.dtype = get_working_dtype(array.dtype)
        if np.ma.isMaskedArray(meta_from_array(array)):
            self.dtype = np.result_type(self.dtype, np.float32)
        self.client = _find_owning_client(array)

    def read(self, block: slice) -> Array:
        values = self.array[block].compute(scheduler=self.client)
        return np.require(fill_masked(values, self.dtype), requirements=["C", "A"])

    def copy(self, context: ExecutionContext) -> BlockArray:
        blocks = self.get_blocks()
        target = context.create_array("input", self.shape, self.dtype, blocks)
        filled = self.array.map_blocks(fill_masked, self.dtype, meta=np.empty((0, 0), self.dtype))
        source = filled.rechunk((blocks.size, -1))
        with context.progress.track_step("reading"):
            if self.client and not context.resources.cluster:
                _gather_blocks(self.client, source, target, blocks)
            else:
                context.resources.executor.store_dask_array(source, target)
        return target


def _find_owning_client(array: Any) -> Any:
    """Return the client that holds a persisted array's futures, or None if it has no futures."""
    distributed = sys.modules.get("distributed")
    futures = distributed.futures_of(array) if distributed else ()
    return futures[0].client if futures else None


def _gather_blocks(client: Any, source: Any, target: BlockArray, blocks: Blocks) -> None:
    """Compute the Dask array `source` on `client`, and fetch its `blocks` one at a time."""
    futures = client.compute(list(source.to_delayed().ravel()))
    for block in blocks:
        target[block] = futures.pop(0).result()  # dropping a future frees it on the cluster
