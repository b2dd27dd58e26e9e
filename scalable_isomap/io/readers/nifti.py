"""A NIfTI image as a row for each volume, or for each voxel."""

import math
import zlib
from functools import partial
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from scalable_isomap.data.lazy_arrays import TransposedArray
from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.data.rows import get_working_dtype
from scalable_isomap.data.spool import Spool, map_file
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: What nibabel and gzip raise on a corrupt or truncated file.
_NIFTI_ERRORS = (ImageFileError, HeaderDataError, ValueError, OSError, EOFError, zlib.error)
#: The seconds in each unit that a header can give its fourth axis.
_SECONDS_BY_UNIT = {"sec": 1, "msec": 1e-3, "usec": 1e-6}


def list_nifti_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return `volumes`, which is the default, and its transpose `voxels`."""
    with wrap_read_errors(path, *_NIFTI_ERRORS):
        image = _load_image(path)
        time_unit = image.header.get_xyzt_units()[1]
    grid_shape = (*image.shape, 1, 1)[:3]
    volume_count = math.prod(image.shape[3:])
    voxel_count = math.prod(grid_shape)
    read_times = None
    if len(image.shape) == 4 and time_unit in _SECONDS_BY_UNIT:
        # Through text, so that the float32 nearest to 0.72 becomes 0.72.
        interval = float(str(image.header.get_zooms()[3])) * _SECONDS_BY_UNIT[time_unit]
        read_times = partial(_compute_times, interval)
    # One volume is held as stored, scaled in float64, and in C order.
    is_scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
    cost = ReadCost(voxel_count * (3 * image.get_data_dtype().itemsize + 16 * is_scaled))

    def open_volumes(sample_axis: int) -> Any:
        return _copy_volumes(context, path, grid_shape, is_scaled)

    def open_voxels(sample_axis: int) -> Any:
        volumes = open_volumes(0)
        matrix = map_file(volumes.path, (volume_count, voxel_count), volumes.dtype)
        return TransposedArray(matrix, (1, 0))

    return {
        "volumes": Variable(
            (volume_count, *grid_shape),
            open_volumes,
            cost,
            is_local=True,
            is_default=True,
            read_sample_columns=read_times,
        ),
        "voxels": Variable(
            (voxel_count, volume_count),
            open_voxels,
            cost,
            is_local=True,
            read_sample_columns=partial(_compute_voxel_indices, grid_shape),
        ),
    }


def _load_image(path: str) -> Any:
    """Read the header. nibabel's `load` would need the file to have NIfTI's extension."""
    with nibabel.openers.ImageOpener(path) as file:
        is_version_2 = nibabel.Nifti2Header.may_contain_header(file.read(540))
    image_type: Any = nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image
    file_map = image_type.make_file_map({"image": path})
    # A gzipped file that is reopened for each volume would be decompressed from its start.
    return image_type.from_file_map(file_map, mmap=False, keep_file_open=True)


def _copy_volumes(
    context: ExecutionContext, path: str, grid_shape: tuple[int, ...], is_scaled: bool
) -> Any:
    """Copy the scaled volumes, which are column-major and often gzipped, to a row-major file."""
    with wrap_read_errors(path, *_NIFTI_ERRORS):
        image = _load_image(path)
        stored_dtype = image.get_data_dtype()
        if stored_dtype.kind not in "iuf":
            raise ValueError(f"its voxels are {stored_dtype}, not real numbers")
        dtype = np.float64 if is_scaled else get_working_dtype(stored_dtype)
        volumes = image.dataobj.reshape((*grid_shape, -1))
        spool = Spool(context, dtype, grid_shape)
        for index in range(volumes.shape[3]):
            spool.append(volumes[..., index][None])
    return spool.map_array()


def _compute_times(interval: float, block: slice) -> dict[str, Array]:
    return {"time": np.arange(block.start, block.stop) * interval}


def _compute_voxel_indices(grid_shape: tuple[int, ...], block: slice) -> dict[str, Array]:
    indices = np.unravel_index(np.arange(block.start, block.stop), grid_shape)
    return dict(zip("ijk", indices, strict=True))
