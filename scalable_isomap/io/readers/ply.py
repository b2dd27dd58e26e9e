"""The vertices of a PLY point cloud or mesh, as text or binary."""

import io
import re
from functools import partial

from plyfile import PlyData, PlyParseError

from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.io.readers.point_clouds import PointCloud, iter_records, read_header_lines
from scalable_isomap.runtime.context import ExecutionContext

_PLY_ERRORS = (PlyParseError, ValueError)
_ELEMENT_LINE = re.compile(rb"^(element\s+\S+\s+)(\d+)", re.MULTILINE)


def list_ply_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the variables of the element `vertex`. A mesh's faces are not read."""
    with wrap_read_errors(path, *_PLY_ERRORS), open(path, "rb") as file:
        lines = read_header_lines(file, b"end_header")
        header = b"".join(line for line in lines if not line.startswith((b"comment", b"obj_info")))
        # plyfile loads every element whole, so it is given a header that declares empty ones.
        ply = PlyData.read(io.BytesIO(_ELEMENT_LINE.sub(rb"\g<1>0", header)), mmap=False)
    counts = [int(count) for _, count in _ELEMENT_LINE.findall(header)]
    filled = [pair for pair in zip(ply.elements, counts, strict=True) if pair[1]]
    if not filled or filled[0][0].name != "vertex" or filled[0][0].dtype().hasobject:
        raise InputError(
            f"{get_file_name(path)} does not start with vertices whose properties are single "
            "numbers; save it with only the points"
        )
    vertices, count = filled[0]
    dtype = vertices.dtype(ply.byte_order)
    iter_batches = partial(iter_records, path, sum(map(len, lines)), dtype, count, ply.text)
    fields = {name: dtype[name] for name in dtype.names}
    return PointCloud(path, count, fields, iter_batches, _PLY_ERRORS).list_variables(context)
