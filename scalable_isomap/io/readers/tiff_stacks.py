"""TIFF stacks as a row for each page, decoded as single images are."""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image
from tifffile import TiffFile

from scalable_isomap.data.locations import open_location
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.io.readers.frames import Frame, FrameFile, read_frames
from scalable_isomap.io.readers.image_decoding import (
    DECODING_ERRORS,
    decode_image,
    decode_numeric_page,
    decode_pillow_image,
    is_numeric_page,
    is_tiff,
)
from scalable_isomap.io.readers.images import ImageRows, make_image_error


def read_stacks(request: ReadRequest, images: ImageRows) -> Dataset:
    """Return every page of the files of `images`, in its shape and dtype."""
    files = []
    for path in images.paths:
        try:
            page_indices = _list_page_indices(path)
        except DECODING_ERRORS as error:
            files.append(FrameFile(path, 1, partial(_iter_failure, images, path, error)))
        else:
            iter_frames = partial(_iter_pages, images, path, page_indices)
            files.append(FrameFile(path, len(page_indices), iter_frames))
    return read_frames(request, files, images.image_shape, images.dtype)


def _list_page_indices(path: str) -> list[int]:
    """Return the indices of the pages other than thumbnails. Any other image has one page."""
    with open_location(path) as file:
        if not is_tiff(file):
            return [0]
        with TiffFile(file, offset=0) as tiff:
            _check_complete(tiff)
            pages: Any = tiff.pages
            return [index for index, page in enumerate(pages) if not page.keyframe.is_reduced] or [
                0
            ]


def _check_complete(tiff: Any) -> None:
    """Raise if tifffile found fewer pages than the file refers to, which it only logs."""
    page_count = len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    (next_offset,) = struct.unpack(
        tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize)
    )
    if next_offset:
        raise ValueError(f"it is truncated after {page_count:,} pages")
    declared_count = (tiff.imagej_metadata or {}).get("images", 1)
    if declared_count > page_count:
        raise ValueError(
            f"ImageJ stored its {declared_count:,} images in {page_count:,} page(s), as it does "
            "above 4 GB; save it as BigTIFF"
        )


def _iter_pages(images: ImageRows, path: str, page_indices: list[int]) -> Iterator[Frame]:
    is_color = len(images.image_shape) == 3
    if page_indices == [0]:
        yield _decode_frame(images, path, partial(decode_image, path, is_color))
        return
    with open_location(path) as file, TiffFile(file) as tiff, ExitStack() as stack:
        open_with_pillow = cache(lambda: Image.open(stack.enter_context(open_location(path))))

        def decode_page(index: int) -> list[Image.Image]:
            if is_numeric_page(page := tiff.pages[index].aspage()):
                return decode_numeric_page(page, is_color)
            image = open_with_pillow()
            image.seek(index)
            return decode_pillow_image(image, is_color)

        for index in page_indices:
            yield _decode_frame(images, f"page {index + 1} of {path}", partial(decode_page, index))


def _decode_frame(images: ImageRows, description: str, decode_bands: Any) -> Frame:
    try:
        return Frame(images.convert_bands(decode_bands()))
    except DECODING_ERRORS as error:
        return next(_iter_failure(images, description, error))


def _iter_failure(images: ImageRows, description: str, error: Exception) -> Iterator[Frame]:
    """Yield a frame of NaN if `skip_bad` is set, and raise otherwise."""
    if not images.skips_bad:
        is_page = description not in images.paths
        raise make_image_error(description, error, len(images) + is_page) from error
    yield Frame(np.array(np.nan))
