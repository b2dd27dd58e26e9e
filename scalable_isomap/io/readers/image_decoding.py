"""Decoding one image file to upright pixels on the scale of 0 to 255, at any bit depth."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from scalable_isomap.data.locations import open_location

#: What Pillow, tifffile and their codecs raise on a corrupt file.
DECODING_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    RuntimeError,
    struct.error,
    zlib.error,
    Image.DecompressionBombError,
)
#: Pillow's gray modes of at most 8 bits.
_GRAY_MODES = ("1", "L", "LA")
#: Pillow's gray modes of more than 8 bits. Outside TIFF, the integer ones span 0 to 65,535.
_HIGH_DEPTH_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
#: The first bytes of TIFF and BigTIFF files, in both byte orders.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SIGNATURE = b"\x89PNG"
#: A PNG's signature and its first chunk, which has the size, the depth and the color type.
_PNG_HEADER_BYTES = 33
#: A smaller file is read whole before it is decoded.
_MAX_BUFFERED_BYTES = 2**16
#: Pillow holds a pixel in 4 bytes, and in 1 more while it converts from or to gray.
_PIXEL_BYTES = 5
#: An image with one of these entries in `info` may be rotated, or is decoded in several passes.
_COPYING_KEYS = frozenset({"exif", "xmp", "progressive"})
#: The memory for a sample that is scaled as a float, or a pixel that is blended with white.
_FLOAT_SAMPLE_BYTES = 16
#: The operation that makes an image upright, for each EXIF orientation other than 1.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class PixelFormat:
    """What an image's header requires of the array that holds its pixels."""

    is_color: bool
    needs_floats: bool
    #: The peak memory of decoding the image.
    decoding_bytes: int
    #: The file holds several images.
    is_stack: bool = False


def read_pixel_format(path: str, known_formats: dict[bytes, PixelFormat]) -> PixelFormat:
    """Return the pixel format of a file's first image without decoding it.

    `known_formats` holds the formats of earlier PNG files by their headers, which fix the format.
    """
    with open_location(path) as file:
        header = file.read(_PNG_HEADER_BYTES)
        if header not in known_formats:
            file.seek(0)
            pixel_format = _parse_pixel_format(file)
            if not header.startswith(_PNG_SIGNATURE):
                return pixel_format
            known_formats[header] = pixel_format
    return known_formats[header]


def _parse_pixel_format(file: IO[bytes]) -> PixelFormat:
    with _open_tiff(file) as tiff:
        is_stack = tiff is not None and (
            len(tiff.pages) > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1
        )
        if tiff is not None and is_numeric_page(page := tiff.pages.first):
            decoding_bytes = _FLOAT_SAMPLE_BYTES * page.size
            return PixelFormat(page.samplesperpixel == 3, True, decoding_bytes, is_stack)
        with Image.open(file) as image:
            needs_floats = image.mode in _HIGH_DEPTH_MODES
            is_color = not (needs_floats or image.mode in _GRAY_MODES)
            is_converted = needs_floats or image.has_transparency_data
            is_copied = tiff is not None or not _COPYING_KEYS.isdisjoint(image.info)
            pixel_bytes = _FLOAT_SAMPLE_BYTES if is_converted else _PIXEL_BYTES * (1 + is_copied)
            decoding_bytes = pixel_bytes * image.width * image.height
            return PixelFormat(is_color, needs_floats, decoding_bytes, is_stack)


def decode_image(path: str, is_color: bool) -> list[Image.Image]:
    """Return an upright image as one Pillow image, or as three if it has floating-point color.

    The result is gray if `is_color` is false. It may be gray otherwise too.
    """
    with _open_image_file(path) as file, _open_tiff(file) as tiff:
        if tiff is not None and is_numeric_page(tiff.pages.first):
            return decode_numeric_page(tiff.pages.first, is_color)
        return decode_pillow_image(Image.open(file), is_color)


def decode_pillow_image(image: Image.Image, is_color: bool) -> list[Image.Image]:
    """Return the current frame of an opened image, as `decode_image` does."""
    image.load()  # Pillow rotates a TIFF here, and removes its orientation tag
    bands = [_convert_mode(image, is_color)]
    if not image.info:  # a plain PNG, for which the search for EXIF data is much of the time
        return bands
    # `ImageOps.exif_transpose` would also rewrite the EXIF data, and fail on a bad tag.
    return _apply_orientation(bands, image.getexif().get(ExifTags.Base.Orientation))


def _apply_orientation(bands: list[Image.Image], orientation: Any) -> list[Image.Image]:
    method = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    return bands if method is None else [band.transpose(method) for band in bands]


@contextmanager
def _open_image_file(path: str) -> Iterator[IO[bytes]]:
    """Open a file, in memory if it is small, since each system call passes the GIL on."""
    with open_location(path) as file:
        content = file.read(_MAX_BUFFERED_BYTES)
        if len(content) < _MAX_BUFFERED_BYTES:
            yield io.BytesIO(content)
        else:
            file.seek(0)
            yield file


def is_tiff(file: IO[bytes]) -> bool:
    return file.read(4) in _TIFF_SIGNATURES


@contextmanager
def _open_tiff(file: IO[bytes]) -> Iterator[Any]:
    """Yield tifffile's view of a TIFF, and None for a file of another format."""
    if not is_tiff(file):
        yield None
        return
    from tifffile import TiffFile

    with TiffFile(file, offset=0) as tiff:
        if not tiff.pages:
            raise ValueError("it holds no pages")
        yield tiff


def is_numeric_page(page: Any) -> bool:
    """Return whether a TIFF page has a depth or sign that Pillow's modes do not give."""
    from tifffile import COMPRESSION, PHOTOMETRIC, SAMPLEFORMAT

    if page.size > 2 * (Image.MAX_IMAGE_PIXELS or np.inf) * page.samplesperpixel:
        raise ValueError(f"its shape {page.shape} is too large for one row")
    is_unsigned = page.sampleformat == SAMPLEFORMAT.UINT
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 3:
        return not (is_unsigned and page.bitspersample in (8, 16))
    if page.photometric > PHOTOMETRIC.MINISBLACK or page.samplesperpixel != 1:
        return False  # a palette, CMYK, YCbCr or an alpha channel, which Pillow converts
    if page.compression != COMPRESSION.NONE and not _has_imagecodecs():
        # Pillow has its own codecs, and decodes these depths exactly.
        is_exact = (page.dtype, page.bitspersample) in ((np.uint16, 16), (np.float32, 32))
        is_native = page.parent.byteorder == "<" or is_unsigned
        if is_exact and is_native and page.photometric == PHOTOMETRIC.MINISBLACK:
            return False
    return not (is_unsigned and page.bitspersample in (1, 2, 4, 8))


@cache
def _has_imagecodecs() -> bool:
    return find_spec("imagecodecs") is not None


def decode_numeric_page(page: Any, is_color: bool) -> list[Image.Image]:
    """Return a TIFF page's bands. The range of an integer type is scaled to a span of 255."""
    from tifffile import PHOTOMETRIC

    # tifffile would pad a truncated LZW strip with zeros.
    strip_ends = np.add(page.dataoffsets, page.databytecounts)
    if not page.is_contiguous and np.any(strip_ends > page.parent.filehandle.size):
        raise ValueError("it is truncated")
    try:
        samples = page.asarray(maxworkers=1)
    except (ValueError, NotImplementedError) as error:
        if "imagecodecs" in str(error) and not _has_imagecodecs():
            raise ValueError('its codec needs pip install "scalable-isomap[tiff]"') from error
        raise
    if samples.dtype.kind == "c" or page.imagedepth > 1:
        raise ValueError(f"it holds {samples.dtype} of shape {samples.shape}, not one real image")
    max_value = 2**page.bitspersample - 1
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples = max_value - samples if samples.dtype.kind == "u" else -samples.astype(float)
    scale = 1 if page.dtype.kind == "f" else max_value / 255
    values = (samples / scale).astype(np.float32)
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), 0)
    bands = values.reshape(-1, page.imagelength, page.imagewidth)
    if len(bands) == 3 and not is_color:  # the ITU-R 601 luma, as Pillow computes it
        bands = np.tensordot(np.array([[0.299, 0.587, 0.114]], np.float32), bands, 1)
    images = [Image.fromarray(band) for band in bands]
    return _apply_orientation(images, page.tags.valueof("Orientation"))


def _convert_mode(image: Image.Image, is_color: bool) -> Image.Image:
    """Return `image` in mode "F" if it has over 8 bits of gray, and otherwise "RGB" or "L"."""
    if image.mode in _HIGH_DEPTH_MODES:
        scale = 1 if image.mode == "F" else 65535 / 255
        return Image.fromarray(np.asarray(image, np.float32) / np.float32(scale))
    if image.has_transparency_data:  # a drawing may be in the alpha channel alone
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "RGB" if is_color else "L"
    return image if image.mode == mode else image.convert(mode)
