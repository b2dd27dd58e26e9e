"""Image files as rows of pixels, on the scale of 0 to 255 at any bit depth."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image, UnidentifiedImageError

from scalable_isomap.config.options import format_option
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.locations import is_file
from scalable_isomap.data.read_cost import MAX_UNCHECKED_BYTES
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import PlaceholderRows
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.io.readers.image_decoding import (
    DECODING_ERRORS,
    PixelFormat,
    decode_image,
    read_pixel_format,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: The expected size is the most common among this many images, since the first may be an outlier.
SIZE_SAMPLE_COUNT = 15
#: The headers that one task reads, in about 0.1 s.
HEADER_BATCH_SIZE = 2048


def read_images(request: ReadRequest, paths: Sequence[str]) -> Dataset:
    """Return one row for each image. Only the headers are read until the rows are."""
    options = request.options
    sample_paths = paths[:: max(len(paths) // SIZE_SAMPLE_COUNT, 1)]
    # One color or high-depth image decides the shape and dtype for all.
    formats = _read_pixel_formats(request, sample_paths if request.is_preview else paths)
    if request.layout and request.layout.kind == "images":
        shape = request.layout.sample_shape
    else:
        if options.resize:
            width, height = parse_size(options.resize)
        else:
            width, height = _find_most_common_size(sample_paths)
        is_color = any(pixel_format.is_color for pixel_format in formats)
        shape = (height, width, 3) if is_color else (height, width)
    rows = ImageRows(
        paths,
        shape,
        needs_floats=options.skip_bad or any(pixel_format.needs_floats for pixel_format in formats),
        resizes=bool(options.resize),
        skips_bad=options.skip_bad,
    )
    rows.read_bytes = max((pixel_format.decoding_bytes for pixel_format in formats), default=0)
    if rows.read_bytes > MAX_UNCHECKED_BYTES:
        estimate = replace(rows.estimate_copy(), hint="save the largest images at a smaller size")
        request.reserve_memory(estimate, PlaceholderRows(rows.shape, rows.dtype))
    if any(pixel_format.is_stack for pixel_format in formats):
        from scalable_isomap.io.readers.tiff_stacks import read_stacks

        return read_stacks(request, rows)
    note = f"{'color' if shape[2:] else 'gray'} images of {shape[1]} x {shape[0]} pixels"
    return Dataset(rows, FileLayout("images", shape), paths, [1] * len(paths), notes=[note])


class ImageRows(Rows):
    """One image in each row, decoded when the row is read."""

    is_lazy = True

    def __init__(
        self,
        paths: Sequence[str],
        image_shape: tuple[int, ...],
        *,
        needs_floats: bool,
        resizes: bool,
        skips_bad: bool,
    ) -> None:
        self.paths = paths
        self.image_shape = image_shape
        self.resizes = resizes
        self.skips_bad = skips_bad
        self.shape = len(paths), math.prod(image_shape)
        self.dtype = np.dtype(np.float32 if needs_floats else np.uint8)

    def read(self, block: slice) -> Array:
        paths = self.paths[block]
        values = np.empty((len(paths), *self.image_shape), self.dtype)
        for index, path in enumerate(paths):
            try:
                values[index] = self.convert_bands(decode_image(path, len(self.image_shape) == 3))
            except DECODING_ERRORS as error:
                if not self.skips_bad:
                    raise make_image_error(path, error, len(self)) from error
                values[index] = np.nan
        return values.reshape(len(paths), -1)

    def convert_bands(self, bands: list[Image.Image]) -> Array:
        """Return an image's pixels in a shape that broadcasts to `image_shape`."""
        height, width = self.image_shape[:2]
        is_color = len(self.image_shape) == 3
        if bands[0].size != (width, height):
            if not self.resizes:
                raise ValueError(
                    f"it is {bands[0].width} x {bands[0].height}, not {width} x {height}; "
                    f"{format_option('resize')} gives images one size"
                )
            bands = [band.resize((width, height)) for band in bands]
        pixels = np.asarray(bands[0]) if len(bands) == 1 else np.dstack([*map(np.asarray, bands)])
        return np.atleast_3d(pixels) if is_color else pixels


def _read_pixel_formats(request: ReadRequest, paths: Sequence[str]) -> set[PixelFormat]:
    """Return the distinct pixel formats in the headers of `paths`."""
    context = request.context
    if cluster := context.resources.cluster:
        cluster.check_data_access(partial(is_file, paths[0]), "the input")
    batches = [paths[block] for block in Blocks(len(paths), HEADER_BATCH_SIZE)]
    arguments = (request.options.skip_bad, len(paths))
    return set().union(*context.map("checking images", _read_headers, batches, *arguments))


def _read_headers(skips_bad: bool, image_count: int, paths: Sequence[str]) -> set[PixelFormat]:
    formats = set()
    known_formats: dict[bytes, PixelFormat] = {}
    for path in paths:
        try:
            formats.add(read_pixel_format(path, known_formats))
        except DECODING_ERRORS as error:
            if not skips_bad:
                raise make_image_error(path, error, image_count) from error
    return formats


def _find_most_common_size(paths: Sequence[str]) -> tuple[int, int]:
    """Return the most common width and height among the images that can be decoded."""
    size_counts: Counter[tuple[int, int]] = Counter()
    errors = []
    for path in paths:
        try:
            size_counts[decode_image(path, is_color=False)[0].size] += 1
        except DECODING_ERRORS as error:
            errors.append(error)
    if not size_counts:
        raise InputError(
            f"cannot use {paths[0]} ({_describe_error(errors[0])}), nor any other image that was "
            "sampled; check the files"
        )
    return size_counts.most_common(1)[0][0]


def parse_size(size: int | str) -> tuple[int, int]:
    """Return the width and height in a size such as 64 or "80x60"."""
    width, _, height = str(size).partition("x")
    return int(width), int(height or width)


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is corrupt, or has an unsupported pixel format"
    return str(error)


def make_image_error(path: str, error: Exception, image_count: int) -> InputError:
    remedy = f"remove it, or pass {format_option('skip_bad', True)}"
    if image_count == 1:  # skipping it would leave no input
        remedy = "give a readable file"
    return InputError(f"cannot use {path} ({_describe_error(error)}); {remedy}")
