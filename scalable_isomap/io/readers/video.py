"""Video files as a row for each frame, with its time."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from scalable_isomap.data.locations import open_location
from scalable_isomap.data.read_cost import ReadCost, reserve_read_memory
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import Dataset, ReadRequest, get_file_name
from scalable_isomap.io.readers.frames import Frame, FrameFile, read_frames
from scalable_isomap.io.readers.images import ImageRows, parse_size
from scalable_isomap.runtime.arrays import Array

#: A decoder keeps up to 16 reference frames, and a frame is converted to RGB in several copies.
DECODER_BYTES_PER_PIXEL = 64
#: A stream that decodes to less than this fraction of its declared duration is truncated.
MIN_DURATION_FRACTION = 0.9


def read_videos(request: ReadRequest, paths: Sequence[str]) -> Dataset:
    """Return the frames of the first video stream of each file, as images are read."""
    frame_counts = [_inspect_stream(request, path) for path in paths]
    first_images = [_decode_first_image(path) for path in paths]
    modes = {mode for mode, _ in first_images}
    resize = request.options.resize
    if request.layout and request.layout.kind == "images":
        shape = request.layout.sample_shape
    else:
        width, height = parse_size(resize) if resize else first_images[0][1]
        shape = (height, width, 3) if "RGB" in modes else (height, width)
    images = ImageRows(
        paths, shape, needs_floats="F" in modes, resizes=bool(resize), skips_bad=False
    )
    files = [
        FrameFile(path, frame_count, partial(_iter_frames, path, images))
        for path, frame_count in zip(paths, frame_counts, strict=True)
    ]
    return read_frames(request, files, shape, images.dtype)


@contextmanager
def _open_stream(path: str) -> Iterator[Any]:
    """Yield a file's first video stream, and convert decoding errors to InputError."""
    try:
        # FFmpeg is given a file object and no protocol, so a playlist cannot open anything else.
        with (
            open_location(path) as file,
            av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container,
        ):
            if not container.streams.video:
                raise ValueError("it has no video stream")
            yield container.streams.video[0]
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"cannot use {get_file_name(path)} ({error}); check the file") from error


def _inspect_stream(request: ReadRequest, path: str) -> int:
    """Reserve the memory of decoding, and return the frame count that the header implies."""
    with _open_stream(path) as stream:
        cost = ReadCost(
            DECODER_BYTES_PER_PIXEL * stream.codec_context.width * stream.codec_context.height
        )
        seconds = (stream.container.duration or 0) / av.time_base
        frame_count = stream.frames or round(seconds * (stream.average_rate or 0))
    reserve_read_memory(request.context, get_file_name(path), cost)
    return int(frame_count)


def _decode_first_image(path: str) -> tuple[str, tuple[int, int]]:
    """Return the Pillow mode and the size of the first frame."""
    with _open_stream(path) as stream, closing(stream.container.decode(stream)) as frames:
        if (frame := next(frames, None)) is None:
            raise ValueError("it has no frames")
        image = Image.fromarray(_convert_to_pixels(frame, VideoReformatter()))
    return image.mode, image.size


def _iter_frames(path: str, images: ImageRows) -> Iterator[Frame]:
    is_color = len(images.image_shape) == 3
    reformatter = VideoReformatter()
    with _open_stream(path) as stream:
        start = stream.start_time or 0
        numerator, denominator = stream.time_base.numerator, stream.time_base.denominator
        end = None
        for frame in stream.container.decode(stream):
            pixels = _convert_to_pixels(frame, reformatter)
            if pixels.shape != images.image_shape:
                image = Image.fromarray(pixels)
                image = image.convert("L") if image.mode == "RGB" and not is_color else image
                pixels = images.convert_bands([image])
            if frame.pts is None:
                time = np.nan
            else:
                time = (frame.pts - start) * numerator / denominator
                end = frame.pts - start + (frame.duration or 0)
            yield Frame(pixels, time)
        if end and stream.duration and end < MIN_DURATION_FRACTION * stream.duration:
            raise ValueError(
                f"it is truncated at {float(end * stream.time_base):.1f} s of "
                f"{float(stream.duration * stream.time_base):.1f} s"
            )


def _convert_to_pixels(frame: Any, reformatter: VideoReformatter) -> Array:
    """Return a frame upright, on the scale of 0 to 255."""
    pixels: Array
    if not frame.format.name.startswith(("gray", "mono")):
        pixels = reformatter.reformat(frame, format="rgb24").to_ndarray()
    elif frame.format.components[0].bits > 8:
        pixels = frame.to_ndarray(format="gray16le") / np.float32(65535 / 255)
    else:
        pixels = frame.to_ndarray(format="gray")
    return np.rot90(pixels, round(frame.rotation / 90)) if frame.rotation else pixels
