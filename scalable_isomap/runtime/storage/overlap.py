"""Refusing an input array that lies inside the store that the fit would write."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.storage.store import resolve_local_directory

#: The attributes through which xarray nests its lazy arrays. Its public `data` would load them.
_XARRAY_WRAPPER_ATTRIBUTES = ("variable", "_data", "array", "_array")


def check_input_outside_store(X: Any, store: str | os.PathLike[str] | None) -> None:
    """Raise InputError if the array `X` reads from inside `store`, which a fit may replace.

    The location is known for a Zarr array, a memory map, and a Dask or xarray array of either.
    Any other input passes.
    """
    if store is None:
        return
    for location in _iter_locations(X):
        if _is_inside_store(location, os.fspath(store)):
            raise InputError(
                f"the input {location} is inside {os.fspath(store)}, and an input is never "
                f"overwritten; choose another {format_option('store')}"
            )


def is_within_directory(path: Path, directory: Path) -> bool:
    """Whether `path` is `directory` or lies below it, under any spelling or symbolic link."""
    resolved = path.resolve()
    return directory.exists() and any(
        ancestor.exists() and ancestor.samefile(directory)
        for ancestor in (resolved, *resolved.parents)
    )


def _iter_locations(array: Any) -> Iterator[str]:
    """Yield each path or URL that `array` is known to read."""
    library = type(array).__module__.partition(".")[0]
    if isinstance(array, zarr.Array):
        if isinstance(array.store, LocalStore):
            yield str(array.store.root / array.path)
        elif isinstance(array.store, FsspecStore):
            yield array.store.fs.unstrip_protocol(f"{array.store.path}/{array.path}")
    elif isinstance(array, np.memmap) and array.filename:
        yield os.fspath(array.filename)
    elif library == "xarray" and hasattr(array, "data_vars"):
        for variable in array.data_vars.values():
            yield from _iter_locations(variable)
    elif library == "xarray":
        for name in _XARRAY_WRAPPER_ATTRIBUTES:
            if hasattr(array, name):
                yield from _iter_locations(getattr(array, name))
                break
    elif library == "dask" and hasattr(array, "__dask_graph__"):
        for source in _iter_dask_sources(array):
            yield from _iter_locations(source)


def _iter_dask_sources(array: Any) -> Iterator[Any]:
    """Yield the objects that a Dask array's graph holds, without materializing its tasks."""
    for layer in getattr(array.__dask_graph__(), "layers", {}).values():
        if hasattr(layer, "indices"):  # a blockwise layer, which holds an inlined source itself
            yield from (getattr(argument, "value", argument) for argument, _ in layer.indices)
        elif layer.is_materialized():
            yield from layer.values()


def _is_inside_store(location: str, store: str) -> bool:
    input_path = resolve_local_directory(location)
    store_directory = resolve_local_directory(store)
    if input_path and store_directory:
        return is_within_directory(input_path, store_directory)
    if input_path or store_directory:
        return False
    return _normalize_url(location).is_relative_to(_normalize_url(store))


def _normalize_url(url: str) -> PurePosixPath:
    """Return the protocol and the keys of `url` as one path, without repeated separators."""
    import fsspec

    protocol, path = fsspec.core.split_protocol(url)
    return PurePosixPath(f"{protocol}/{path}")
