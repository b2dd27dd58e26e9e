import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files

GRAY = np.random.default_rng(0).integers(256, size=(4, 6), dtype=np.uint8)


def read_pixels(directory, **options):
    dataset = read_files(directory, **options)
    count = len(dataset.rows)
    return dataset.rows.read(slice(0, count)).reshape(count, *dataset.layout.sample_shape)


def test_one_image_is_one_row_in_every_format_depth_and_orientation(tmp_path):
    for name in ("a.png", "b.bmp", "c.tif", "d.pgm"):
        Image.fromarray(GRAY).save(tmp_path / name)
    for name in ("16-bit.png", "16-bit.tif", "16-bit.pgm"):
        Image.fromarray(GRAY.astype(np.uint16) * 257).save(tmp_path / name)
    Image.fromarray(GRAY).convert("RGB").save(tmp_path / "color.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GRAY)).save(tmp_path / "rotated.png", exif=exif)
    for name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    assert_allclose(read_pixels(tmp_path), np.broadcast_to(GRAY[..., None], (9, 4, 6, 3)))


@pytest.mark.parametrize("is_corrupt", [True, False])
def test_a_bad_image_is_named_or_becomes_nan(tmp_path, is_corrupt):
    for name in ("1.png", "2.png"):
        Image.fromarray(GRAY).save(tmp_path / name)
    Image.fromarray(GRAY[:2]).save(tmp_path / "0.png")
    if is_corrupt:
        (tmp_path / "0.png").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"0\.png.*skip_bad=True"):
        read_pixels(tmp_path)
    assert_array_equal(read_pixels(tmp_path, skip_bad=True), [GRAY * np.nan, GRAY, GRAY])


def test_resizing_gives_images_one_size(tmp_path):
    Image.new("L", (9, 9), 10).save(tmp_path / "a.png")
    Image.new("L", (20, 5), 200).save(tmp_path / "b.jpg")
    assert_array_equal(read_pixels(tmp_path, resize="3x2"), [np.full((2, 3), v) for v in (10, 200)])


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (np.array([-2, -1, 0, 1], "i1"), {}, [-2, -1, 0, 1]),
        (np.array([-257, 0, 257, 514], "i2"), {}, [-1, 0, 1, 2]),
        (np.array([0, 2**31 - 1, 2**31, 2**32 - 1], "u4"), {}, [0, 127.5, 127.5, 255]),
        (np.array([0, 819, 2730, 4095], "u2"), {"bitspersample": 12}, [0, 51, 170, 255]),
        (np.array([0, 0, 255, 255], "u1"), {"photometric": "miniswhite"}, [255, 255, 0, 0]),
        (np.array([0, 257, 65535, 0], "u2"), {"photometric": "miniswhite"}, [255, 254, 0, 255]),
        (np.array([0, 257, 514, 65535], ">u2"), {"compression": "lzw"}, [0, 1, 2, 255]),
        (np.array([-1.5, 0, 0.25, 1000], "f8"), {}, [-1.5, 0, 0.25, 1000]),
    ],
)
def test_a_tiff_is_scaled_by_its_bit_depth_sign_and_polarity(tmp_path, samples, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", samples[None], **options)
    assert_allclose(read_pixels(tmp_path)[0, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_a_floating_point_color_tiff_keeps_its_channels(tmp_path, planarconfig):
    expected = np.random.default_rng(0).random((4, 6, 3), dtype=np.float32)
    samples = expected if planarconfig == "contig" else np.moveaxis(expected, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", planarconfig=planarconfig)
    assert_array_equal(read_pixels(tmp_path)[0], expected)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_tiff_is_rotated_once_by_its_orientation(tmp_path, scale):
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(GRAY) * scale, extratags=[(274, "H", 1, 6)])
    assert_array_equal(read_pixels(tmp_path)[0], GRAY)


@pytest.mark.parametrize("fraction", [0.002, 0.01, 0.03, 0.5])
@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
def test_a_truncated_tiff_is_named(tmp_path, compression, fraction):
    path = tmp_path / "a.tif"
    samples = np.random.default_rng(0).integers(2**16, size=(40, 40), dtype=np.uint16)
    tifffile.imwrite(path, samples, compression=compression)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=r"cannot use .*a\.tif"):
        read_pixels(tmp_path)


def test_a_jpeg_with_a_mistyped_exif_tag_is_rotated(tmp_path):
    # Orientation 6, and ResolutionUnit as ASCII instead of SHORT.
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x0128, 2, 2, b"2")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    expected = np.kron([[0, 100, 200], [50, 150, 250]], np.ones((8, 8))).astype(np.uint8)
    Image.fromarray(np.rot90(expected)).save(tmp_path / "a.jpg", exif=exif)
    assert_allclose(read_pixels(tmp_path)[0], expected, atol=1)


def test_skip_bad_is_not_suggested_for_the_only_image(tmp_path):
    (tmp_path / "a.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"a\.png .*; give a readable file"):
        read_files(tmp_path / "a.png")
