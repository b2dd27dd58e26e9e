import av
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from scalable_isomap.io.readers import image_decoding
from tests.io.reading import read_column, read_values

FRAMES = np.random.default_rng(0).integers(0, 256, (20, 16, 24, 3), np.uint8)
GRAY = FRAMES[..., 0]


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("pages", [FRAMES, GRAY, GRAY * np.uint16(257)], ids=["rgb", "8", "16"])
def test_a_tiff_stack_has_a_row_for_each_page(tmp_path, pages, compression):
    tifffile.imwrite(tmp_path / "a.tif", pages, compression=compression)
    expected = FRAMES if pages.ndim == 4 else GRAY
    assert_allclose(read_values(tmp_path / "a.tif"), expected.reshape(20, -1), rtol=1e-6)


def test_stacks_and_single_images_are_stacked_without_thumbnails(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(GRAY[:5])
        writer.write(GRAY[0, :4, :6], subfiletype=1)
    Image.fromarray(GRAY[5]).save(tmp_path / "b.png")
    assert_array_equal(read_values(tmp_path), GRAY[:6].reshape(6, -1))
    assert read_column(tmp_path, "frame") == [0, 1, 2, 3, 4, 0]


def test_a_page_of_another_size_is_refused_skipped_or_resized(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(GRAY[:5])
        writer.write(GRAY[5, :8])
    with pytest.raises(InputError, match=r"page 6 of .*a\.tif \(it is 24 x 8"):
        read_files(tmp_path)
    assert np.isnan(read_values(tmp_path, skip_bad=True)).all(1).tolist() == [False] * 5 + [True]
    assert read_values(tmp_path, resize=4).shape == (6, 16)


def test_a_truncated_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY, compression="zlib")
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:6000])
    with pytest.raises(InputError, match=r"a\.tif"):
        read_files(tmp_path)


@pytest.mark.parametrize("byte_order", "<>")
def test_compressed_16_bit_gray_does_not_need_imagecodecs(tmp_path, monkeypatch, byte_order):
    pages = GRAY * np.uint16(200)
    tifffile.imwrite(tmp_path / "a.tif", pages, compression="lzw", byteorder=byte_order)
    monkeypatch.setattr(image_decoding, "_has_imagecodecs", lambda: False)
    monkeypatch.delattr(tifffile.TiffPage, "asarray")
    assert_allclose(read_values(tmp_path), pages.reshape(20, -1) / 257, rtol=1e-6)


def save_video(path, frames, codec, pixel_format, **options):
    with av.open(str(path), "w", **options) as container:
        stream = container.add_stream(codec, rate=10, width=24, height=16, pix_fmt=pixel_format)
        for pixels in frames:
            source_format = "rgb24" if pixels.ndim == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), source_format)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize(("frames", "pixel_format"), [(FRAMES, "bgr0"), (GRAY, "gray")])
def test_a_lossless_video_has_its_frames_and_their_times(tmp_path, frames, pixel_format):
    save_video(tmp_path / "a.mkv", frames, "ffv1", pixel_format)
    assert_array_equal(read_values(tmp_path / "a.mkv"), frames.reshape(20, -1))
    assert_allclose(read_column(tmp_path / "a.mkv", "time"), np.arange(20) / 10)
    assert read_values(tmp_path / "a.mkv", resize=4).shape == (20, 16 * frames[0, 0, 0].size)


def test_frames_keep_their_order_and_indices_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("scalable_isomap.io.readers.frames.BATCH_BYTES", 3 * GRAY[0].size)
    save_video(tmp_path / "a.mkv", GRAY, "ffv1", "gray")
    assert_array_equal(read_values(tmp_path / "a.mkv"), GRAY.reshape(20, -1))
    assert_array_equal(read_column(tmp_path / "a.mkv", "frame"), np.arange(20))


def test_a_compressed_video_is_read_as_pyav_decodes_it_and_refused_if_truncated(tmp_path):
    path = tmp_path / "a.mp4"
    save_video(path, FRAMES, "mpeg4", "yuv420p", options={"movflags": "faststart"})
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="rgb24").ravel() for frame in container.decode(video=0)]
    assert_array_equal(read_values(path), expected)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"cannot use a\.mp4"):
        read_files(path)


def test_a_video_among_images_is_skipped(tmp_path):
    save_video(tmp_path / "a.mkv", GRAY, "ffv1", "gray")
    Image.fromarray(GRAY[0]).save(tmp_path / "b.png")
    assert len(read_values(tmp_path)) == 1
