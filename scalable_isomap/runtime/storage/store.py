"""A Zarr v3 hierarchy on a disk or at a URL. docs/store.md describes what a run keeps in it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.errors import ChunkNotFoundError
from zarr.storage import StorePath

from scalable_isomap.errors import CorruptChunkError, StoreError
from scalable_isomap.runtime.storage.backends import LocalBackend, UrlBackend

#: The key, below a group or an array, of its metadata document.
METADATA_KEY = "zarr.json"
#: The published array. A run is finished if and only if its metadata exists.
EMBEDDING = "embedding"
#: Its attribute that names the array whose chunks it has taken over.
SOURCE_KEY = "source_array"
#: Every chunk is written, so that a missing one always means corruption and never zeros.
_ARRAY_CONFIG: Any = {"write_empty_chunks": True, "read_missing_chunks": False}


class Store:
    """The operations on a Zarr hierarchy that a run needs. It is pickled as its location."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        #: The local directory, or None for a store at a URL.
        self.directory = resolve_local_directory(location)
        self.url = str(self.directory or os.fspath(location).rstrip("/"))
        self.backend = LocalBackend(self.directory) if self.directory else UrlBackend(self.url)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.url,)

    def list_children(self, path: str = "") -> list[str]:
        """List the names of the keys and directories directly below `path`."""
        return self.backend.list_children(path)

    def read(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if it does not exist."""
        return self.backend.read(key)

    def write(self, key: str, value: bytes) -> None:
        """Set the value of `key` atomically."""
        self.backend.write(key, value)

    def delete_key(self, key: str) -> None:
        self.backend.delete_key(key)

    def delete_node(self, path: str) -> None:
        """Delete a group or an array. Its metadata goes first, so no remainder looks complete."""
        self.delete_key(f"{path}/{METADATA_KEY}")
        self.backend.delete_tree(path)

    def read_attributes(self, path: str = "") -> dict[str, Any] | None:
        """Read the attributes of the group or array at `path`. None if it does not exist."""
        metadata = self._read_metadata(path)
        return None if metadata is None else dict(metadata.get("attributes", {}))

    def write_group(self, path: str, attributes: dict[str, Any]) -> None:
        """Create the group at `path`, or replace its attributes, in one atomic write."""
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        self.write(f"{path}/{METADATA_KEY}".lstrip("/"), json.dumps(metadata, indent=1).encode())

    def create_array(
        self,
        path: str,
        shape: tuple[int, ...],
        dtype: Any,
        chunks: tuple[int, ...],
        overwrite: bool = True,
        is_compressed: bool = False,
    ) -> None:
        """Create an empty array. With `overwrite`, all keys below `path` are deleted first."""
        if overwrite:  # not left to Zarr, which would expand wildcards in a URL
            self.backend.delete_tree(path)
        for parent in map(str, PurePosixPath(path).parents):
            parent = parent.removeprefix(".")
            if self.read(f"{parent}/{METADATA_KEY}".lstrip("/")) is None:
                self.write_group(parent, {})
        metadata = _describe_array(shape, dtype, chunks, is_compressed)
        self.write(f"{path}/{METADATA_KEY}", json.dumps(metadata, indent=1).encode())

    def open_array(self, path: str) -> zarr.Array[Any]:
        """Open an existing array, in which reading a missing chunk raises an error.

        If the array at `path` has been published, this opens the published one.
        """
        metadata = self._read_metadata(path)
        if metadata is None:
            metadata = self._read_metadata(EMBEDDING) or {}
            if metadata.get("attributes", {}).get(SOURCE_KEY) != path:
                raise self.make_corruption_error(path, "its metadata is missing")
            path = EMBEDDING
        try:
            return self._bind_array(path, metadata)
        except (KeyError, TypeError, ValueError) as error:
            raise self.make_corruption_error(path, f"invalid metadata: {error}") from error

    @contextmanager
    def wrap_chunk_errors(self, path: str) -> Iterator[None]:
        """Raise CorruptChunkError if a chunk of the array at `path` is missing or invalid."""
        try:
            yield
        except ChunkNotFoundError as error:
            raise self.make_corruption_error(path, "a chunk is missing") from error
        except ValueError as error:  # a checksum or a chunk's size does not match
            raise self.make_corruption_error(path, str(error)) from error

    @contextmanager
    def replace_array(
        self,
        path: str,
        shape: tuple[int, ...],
        chunks: tuple[int, ...],
        attributes: dict[str, Any],
        dimension_names: tuple[str, ...],
        dtype: Any = np.float64,
    ) -> Iterator[zarr.Array[Any]]:
        """Yield an array to fill, which atomically replaces the one at `path` on exit.

        Object stores cannot rename. But Zarr v3 names a chunk either `c/0/0` or `c.0.0`, as the
        metadata says. So the new chunks are written beside the old ones with the other separator,
        and one write of the metadata switches every reader from the old array to the new one.
        """
        old_separator = self._read_chunk_separator(path)
        new_separator = "." if old_separator == "/" else "/"
        self._delete_chunks(path, new_separator)  # those of an interrupted replacement
        metadata = _encode_array_metadata(
            shape,
            dtype,
            chunks,
            attributes=attributes,
            dimension_names=dimension_names,
            fill_value=np.nan if np.dtype(dtype).kind == "f" else None,
            chunk_key_encoding={"name": "default", "separator": new_separator},
        )
        yield self._bind_array(path, json.loads(metadata))
        self.write(f"{path}/{METADATA_KEY}", metadata)
        with suppress(OSError, StoreError):  # the next replacement deletes what is left
            self._delete_chunks(path, "." if new_separator == "/" else "/")

    def copy_chunks(self, source_path: str, target: zarr.Array[Any]) -> None:
        """Give `target` the chunks of an array of the same shape and codecs, without decoding."""
        source = self.open_array(source_path)
        for chunk in np.ndindex(source.cdata_shape):
            keys = (
                f"{each.path}/{each.metadata.encode_chunk_key(chunk)}" for each in (source, target)
            )
            try:
                self.backend.copy_key(*keys)
            except FileNotFoundError as error:
                raise self.make_corruption_error(source_path, "a chunk is missing") from error

    def make_corruption_error(self, path: str, cause: str) -> CorruptChunkError:
        return CorruptChunkError(
            f"{path or 'the root group'} in {self.url} is damaged, or a later run removed it "
            f"({cause}); fit again to recompute it",
            path,
        )

    def _read_metadata(self, path: str) -> dict[str, Any] | None:
        document = self.read(f"{path}/{METADATA_KEY}".lstrip("/"))
        if document is None:
            return None
        try:
            metadata = json.loads(document)
        except ValueError as error:
            raise self.make_corruption_error(path, f"{METADATA_KEY} is not JSON") from error
        if not (isinstance(metadata, dict) and "node_type" in metadata):
            raise self.make_corruption_error(path, f"{METADATA_KEY} is not Zarr metadata")
        return metadata

    def _bind_array(self, path: str, metadata: dict[str, Any]) -> zarr.Array[Any]:
        """Return the array with this `metadata` and the chunks below `path`, without any I/O."""
        array = zarr.Array.from_dict(StorePath(self.backend.zarr_store, path), metadata)
        return array.with_config(_ARRAY_CONFIG)

    def _read_chunk_separator(self, path: str) -> str | None:
        """Return the separator in an array's chunk keys, or None if it cannot be opened."""
        try:
            array = self.open_array(path)
        except CorruptChunkError:
            return None
        return array.metadata.encode_chunk_key((0,))[1]

    def _delete_chunks(self, path: str, separator: str) -> None:
        """Delete the chunks below `path` whose keys have this `separator`."""
        if separator == "/":
            self.backend.delete_tree(f"{path}/c")
            return
        for name in self.list_children(path):
            if name.startswith("c."):
                self.delete_key(f"{path}/{name}")


def resolve_local_directory(location: str | os.PathLike[str]) -> Path | None:
    """Return the absolute path of the store at `location`, or None if that is a remote URL."""
    path = os.fspath(location).removeprefix("file://")
    return None if "://" in path else Path(path).expanduser().resolve()


def _describe_array(
    shape: tuple[int, ...], dtype: Any, chunks: tuple[int, ...], is_compressed: bool
) -> dict[str, Any]:
    """Return an array's metadata. Zarr would take ten times as long to create each array."""
    metadata: dict[str, Any] = json.loads(_get_metadata_template(np.dtype(dtype), is_compressed))
    metadata["shape"] = list(map(int, shape))
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = list(map(int, chunks))
    return metadata


@cache
def _get_metadata_template(dtype: np.dtype[Any], is_compressed: bool) -> bytes:
    return _encode_array_metadata((1,), dtype, (1,), is_compressed)


def _encode_array_metadata(
    shape: tuple[int, ...],
    dtype: Any,
    chunks: tuple[int, ...],
    is_compressed: bool = False,
    **options: Any,
) -> bytes:
    documents: dict[str, Any] = {}
    # Compression saves about 10% on floats and halves the read speed, so most arrays have none.
    compressors = [BloscCodec(cname="lz4", shuffle="bitshuffle")] if is_compressed else []
    zarr.create_array(
        documents,
        shape=shape,
        dtype=np.dtype(dtype),
        chunks=chunks,
        compressors=[*compressors, Crc32cCodec()],
        zarr_format=3,
        **options,
    )
    return bytes(documents[METADATA_KEY].to_bytes())
