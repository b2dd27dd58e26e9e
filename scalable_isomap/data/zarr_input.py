"""A user's Zarr array as input: its attributes, and the chunks that its store lacks."""

import base64
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from zarr.errors import ChunkNotFoundError

from scalable_isomap.data.decoding import Encoding, select_cf_attributes
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array

type ChunkIndex = tuple[int, ...]


def read_cf_attributes(array: Any) -> dict[str, Any]:
    """Return a Zarr array's CF attributes, undoing the ways in which xarray stores `_FillValue`."""
    attributes = select_cf_attributes(array.attrs)
    if array.metadata.zarr_format == 2:
        # Outside xarray's convention, `fill_value` is an ordinary value, by default 0.
        if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
            attributes.setdefault("_FillValue", array.fill_value)
    elif array.dtype.kind == "f" and isinstance(attributes.get("_FillValue"), str):
        with suppress(ValueError, struct.error):  # other writers store text such as "NaN"
            packed = base64.b64decode(attributes["_FillValue"], validate=True)
            (attributes["_FillValue"],) = struct.unpack("<d", packed)
    return attributes


class ZarrArray:
    """A Zarr array whose reads raise if a chunk has been lost, instead of returning the fill value.

    Zarr does not write a chunk that holds only the fill value, so an absent chunk may be valid.
    `_check_absent_chunks` decides, when a read first meets one.
    """

    def __init__(self, array: Any, description: str, sample_axis: int = 0) -> None:
        self.array = array.with_config({"read_missing_chunks": False})
        self.description = description
        self.sample_axis = sample_axis
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunks = array.chunks

    def __getitem__(self, region: Any) -> Array:
        array = self.array  # another thread may replace the attribute
        try:
            return np.asarray(array[region])
        except ChunkNotFoundError:
            filling_array = array.with_config({"read_missing_chunks": True})
        if not self._is_fill_value_missing():
            _check_absent_chunks(array, self.description, self.sample_axis)
        self.array = filling_array
        return np.asarray(filling_array[region])

    def _is_fill_value_missing(self) -> bool:
        """Whether absent chunks decode to NaN, which a fit reports and never embeds."""
        if self.dtype.kind not in "biuf":
            return True  # labels, of which an absent chunk gives empty strings
        fill_value = np.full(1, self.array.fill_value or 0, self.dtype)
        attributes = read_cf_attributes(self.array)
        encoding = Encoding.from_attributes(attributes, self.dtype, self.description)
        return bool(np.isnan(encoding.decode(fill_value) if encoding else fill_value).all())


def _check_absent_chunks(array: Any, description: str, sample_axis: int) -> None:
    """Raise unless the data explains why chunks are absent. `array` raises on reading one.

    A constant region of real data extends past chunk boundaries, so some stored chunk beside an
    absent one has the fill value all over their common face. Columns that are absent for every
    sample are constant, and affect no distance. A lost chunk shows neither pattern.
    """
    chunk_shape = array.shards or array.chunks
    grid_shape = tuple(
        -(-size // step) for size, step in zip(array.shape, chunk_shape, strict=True)
    )
    fill_value = array.fill_value or 0

    @cache
    def is_absent(index: ChunkIndex) -> bool:
        try:
            array[tuple(np.multiply(index, chunk_shape).tolist())]
        except ChunkNotFoundError:
            return True
        return False

    absent_by_column: dict[ChunkIndex, list[ChunkIndex]] = {}
    for index in filter(is_absent, np.ndindex(grid_shape)):
        for neighbor, face in _iterate_adjacent_faces(index, chunk_shape, grid_shape):
            if not is_absent(neighbor) and np.all(array[face] == fill_value):
                return
        column = index[:sample_axis] + index[sample_axis + 1 :]
        absent_by_column.setdefault(column, []).append(index)
    lost = [
        index
        for indices in absent_by_column.values()
        if len(indices) < grid_shape[sample_axis]
        for index in indices
    ]
    if lost:
        region = ", ".join(
            f"{position * step}:{min((position + 1) * step, size)}"
            for position, step, size in zip(lost[0], chunk_shape, array.shape, strict=True)
        )
        raise InputError(
            f"{description} lacks {len(lost):,} chunk(s), the first at [{region}], which would be "
            f"read as {fill_value} although the adjacent values are not; copy or write the array "
            "again. If those values are correct, write it with "
            'config={"write_empty_chunks": True}'
        )


def _iterate_adjacent_faces(
    index: ChunkIndex, chunk_shape: tuple[int, ...], grid_shape: tuple[int, ...]
) -> Iterator[tuple[ChunkIndex, tuple[Any, ...]]]:
    """Yield each chunk beside chunk `index`, with the region of its elements that touch it."""
    region = tuple(
        slice(position * step, (position + 1) * step)
        for position, step in zip(index, chunk_shape, strict=True)
    )
    for axis, extent in enumerate(region):
        for position, element in (
            (index[axis] - 1, extent.start - 1),
            (index[axis] + 1, extent.stop),
        ):
            if 0 <= position < grid_shape[axis]:
                neighbor = (*index[:axis], position, *index[axis + 1 :])
                yield neighbor, (*region[:axis], element, *region[axis + 1 :])
