"""Files of many images, which are decoded in order into a temporary array of frames."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.array_rows import ArrayRows
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.metadata_columns import MetadataWriter
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.spool import Spool
from scalable_isomap.data.views import RepeatedRows
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.temporary import check_disk_space

#: A plan decodes this many frames of each file, and takes the others' count from the header.
PREVIEW_FRAME_COUNT = 16
#: Frames are written in batches of this size, since a write takes longer than decoding a small one.
BATCH_BYTES = 2**20


@dataclass(frozen=True)
class Frame:
    #: An array that broadcasts to the shape of an image.
    pixels: Array
    #: Seconds from the start of the file.
    time: float | None = None


@dataclass(frozen=True)
class FrameFile:
    path: str
    #: It may be approximate, as a video's header is.
    estimated_frame_count: int
    iter_frames: Callable[[], Any]


def read_frames(
    request: ReadRequest, files: list[FrameFile], image_shape: tuple[int, ...], dtype: Any
) -> Dataset:
    """Return a row for each frame of `files`, with its index in the file and any time."""
    spool = Spool(request.context, dtype, image_shape)
    estimated_counts = [file.estimated_frame_count for file in files]
    if not request.is_preview:
        required_bytes = sum(estimated_counts) * np.prod(image_shape) * np.dtype(dtype).itemsize
        hint = f"choose another {format_option('tmp_dir')}, or pass {format_option('resize', 64)}"
        check_disk_space(spool.path.parent, float(required_bytes), hint)
    writer = MetadataWriter(request.context)
    row_counts = []
    with request.context.progress.track_step("decoding frames", len(files)) as advance:
        for file in files:
            with closing(file.iter_frames()) as frames:
                limit = PREVIEW_FRAME_COUNT if request.is_preview else None
                row_counts.append(_append_frames(spool, writer, islice(frames, limit)))
            advance()
    rows: Rows = ArrayRows(spool.map_array(), is_in_memory=True)
    if request.is_preview:
        row_counts = list(map(max, row_counts, estimated_counts, strict=True))
        rows = RepeatedRows(rows, sum(row_counts))
    height, width = image_shape[:2]
    colors = "color" if image_shape[2:] else "gray"
    return Dataset(
        rows,
        FileLayout("images", image_shape),
        [file.path for file in files],
        row_counts,
        metadata=writer.finish(),
        notes=[f"{len(rows):,} {colors} frames of {width} x {height} pixels"],
    )


def _append_frames(spool: Spool, writer: MetadataWriter, frames: Iterator[Frame]) -> int:
    """Write the pixels and the metadata of one file's `frames`, and return their count."""
    row_bytes = math.prod(spool.row_shape) * np.dtype(spool.dtype).itemsize
    pixels = np.empty((max(BATCH_BYTES // row_bytes, 1), *spool.row_shape), spool.dtype)
    frame_count = 0
    while True:
        times = []
        for index, frame in enumerate(islice(frames, len(pixels))):
            pixels[index] = frame.pixels
            times.append(frame.time)
        if not times:
            return frame_count
        spool.append(pixels[: len(times)])
        writer.append(_build_frame_columns(frame_count, times))
        frame_count += len(times)


def _build_frame_columns(first_frame: int, times: list[float | None]) -> dict[str, Any]:
    import pyarrow as pa

    columns = {"frame": pa.array(first_frame + np.arange(len(times)))}
    return columns if None in times else {"time": pa.array(times, pa.float64()), **columns}
