"""A LAS or LAZ point cloud, with its coordinates scaled and offset as its header says."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import laspy
import lazrs
import numpy as np

from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.io.readers.point_clouds import POSITION_FIELDS, PointCloud
from scalable_isomap.runtime.context import ExecutionContext

_LAS_ERRORS = (laspy.LaspyException, lazrs.LazrsError, ValueError, OSError)
#: The parallel backend would start a thread for each core, whatever `n_jobs` is.
_open_las = partial(laspy.open, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)


def list_las_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the variables of a point cloud, whose fields have laspy's names."""
    with wrap_read_errors(path, *_LAS_ERRORS), _open_las(path) as reader:
        header = reader.header
    fields: dict[str, Any] = dict.fromkeys(POSITION_FIELDS, np.dtype(np.float64))
    example = laspy.ScaleAwarePointRecord.zeros(1, header=header)
    for dimension in header.point_format.dimensions:
        if dimension.name not in ("X", "Y", "Z") and dimension.num_elements == 1:
            fields[dimension.name] = np.asarray(example[dimension.name]).dtype
    cloud = PointCloud(path, header.point_count, fields, partial(_iter_points, path), _LAS_ERRORS)
    return cloud.list_variables(context)


def _iter_points(path: str, batch_size: int) -> Iterator[Any]:
    with _open_las(path) as reader:
        yield from reader.chunk_iterator(batch_size)
