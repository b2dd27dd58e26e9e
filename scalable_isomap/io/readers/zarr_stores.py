"""The arrays in a Zarr store, of format 2 or 3."""

import lzma
import zlib
from typing import Any

import zarr

from scalable_isomap.data.locations import is_url, wrap_request_errors
from scalable_isomap.data.read_cost import MAX_UNCHECKED_BYTES, ReadCost
from scalable_isomap.data.zarr_input import ZarrArray, read_cf_attributes
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import (
    NUMERIC_KINDS,
    UNNAMED_VARIABLE,
    FileArray,
    Variable,
)
from scalable_isomap.runtime.context import ExecutionContext

#: The stored size of an array is summed over its chunks only if it has up to this many.
MAX_LISTED_CHUNK_COUNT = 64
#: What Zarr raises on metadata that is not JSON, or that lacks a key or has a wrong type.
_METADATA_ERRORS = (ValueError, KeyError, TypeError)
#: What the codecs raise on a corrupt chunk. Zstandard and Blosc raise a RuntimeError.
_CHUNK_ERRORS = (ValueError, RuntimeError, OSError, EOFError, zlib.error, lzma.LZMAError)


def list_zarr_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the array at `path`, or the arrays at any depth of the group at `path`."""
    with wrap_request_errors(path) if is_url(path) else wrap_read_errors(path, *_METADATA_ERRORS):
        root = zarr.open(path, mode="r")
        if isinstance(root, zarr.Array):
            members: Any = [(UNNAMED_VARIABLE, root)]
        else:
            members = root.members(max_depth=None)
    return {
        name: _describe_array(path, name, node)
        for name, node in members
        if isinstance(node, zarr.Array)
    }


def _estimate_read_cost(path: str, array: Any) -> ReadCost:
    """Return the cost of a chunk, whose compressed size is at most the whole array's."""
    cost = ReadCost.from_chunks(array.chunks, array.dtype)
    is_cheap_to_list = not is_url(path) and array.nchunks <= MAX_LISTED_CHUNK_COUNT
    if cost.read_bytes > MAX_UNCHECKED_BYTES and is_cheap_to_list:
        return ReadCost.from_chunks(array.chunks, array.dtype, array.nbytes_stored())
    return cost


def _describe_array(path: str, name: str, array: Any) -> Variable:
    def open_array(sample_axis: int) -> FileArray:
        description = f"{name} in {get_file_name(path)}" if name else get_file_name(path)
        errors = (Exception,) if is_url(path) else _CHUNK_ERRORS  # each backend has its own
        return FileArray(ZarrArray(array, description, sample_axis), path, errors)

    names = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS", ())
    dimensions = tuple(dimension or "" for dimension in names)
    is_coordinate = bool(name) and dimensions == (name.rpartition("/")[2],)
    return Variable(
        array.shape,
        open_array,
        _estimate_read_cost(path, array),
        is_data=array.dtype.kind in NUMERIC_KINDS and not is_coordinate,
        dimensions=dimensions,
        is_coordinate=is_coordinate,
        attributes=read_cf_attributes(array),
    )
