"""A point cloud in the Point Cloud Library's format: text, binary or compressed."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pypcd4

from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.io.readers.point_clouds import PointCloud, iter_records, read_header_lines
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: What pypcd4 raises on a corrupt file. LZF returns None for data that it cannot decompress.
_PCD_ERRORS = (ValueError, KeyError, IndexError, TypeError, RuntimeError, struct.error)
#: These pack three colors into the bits of one number, so they are no measurements.
_PACKED_FIELDS = ("rgb", "rgba")
#: A compressed cloud is held as read, as decompressed and as records.
COMPRESSED_COPY_COUNT = 3


def list_pcd_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the variables of a point cloud. A point that the sensor missed is a row of NaN."""
    with wrap_read_errors(path, *_PCD_ERRORS), open(path, "rb") as file:
        lines = read_header_lines(file, b"DATA")
        header = pypcd4.MetaData.parse_header([line.decode("latin-1").strip() for line in lines])
        dtype = header.build_dtype()
        offset = file.tell()
    fields = {
        name: dtype[name]
        for name in dtype.names or ()
        if name not in _PACKED_FIELDS and not name.startswith("#")  # pypcd4's names for padding
    }
    is_text = header.data == pypcd4.Encoding.ASCII
    iter_batches = partial(iter_records, path, offset, dtype, header.points, is_text)
    cloud = PointCloud(path, header.points, fields, iter_batches, _PCD_ERRORS)
    if not (is_text or header.data == pypcd4.Encoding.BINARY):
        cost = ReadCost(
            COMPRESSED_COPY_COUNT * header.points * dtype.itemsize,
            hint="save it as binary without compression, which is read in blocks",
        )
        cloud = replace(cloud, iter_batches=partial(_iter_compressed_points, path), cost=cost)
    return cloud.list_variables(context)


def _iter_compressed_points(path: str, batch_size: int) -> Iterator[Array]:
    points = pypcd4.PointCloud.from_path(path).pc_data
    for block in Blocks(len(points), batch_size):
        yield points[block]
