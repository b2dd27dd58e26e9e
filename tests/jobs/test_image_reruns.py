"""A run keeps the features of its images."""

import numpy as np
import pytest
from PIL import Image

from scalable_isomap import load
from scalable_isomap.cli import main
from scalable_isomap.io.readers.images import ImageRows


def save_image(directory, index, offset=0):
    pixels = 250 * np.exp(-((np.arange(24) - (index + offset) / 2) ** 2) / 20)
    Image.fromarray(np.tile(pixels, (4, 1)).astype(np.uint8)).save(directory / f"{index}.png")


@pytest.fixture(params=[[], ["--pca", "5"]], ids=["pixels", "pca"])
def embed_images(request, tmp_path, monkeypatch):
    """Return a function that embeds the images, and returns the rows that it decoded."""
    (tmp_path / "images").mkdir()
    for index in range(40):
        save_image(tmp_path / "images", index)
    monkeypatch.chdir(tmp_path)
    read_images = ImageRows.read
    counts = []

    def count_rows(rows, block):
        counts.append(block.stop - block.start)
        return read_images(rows, block)

    def run_command(*flags):
        counts.clear()
        assert main(["embed", "images", "-o", "run", "-k", "5", *request.param, *flags]) == 0
        return sum(counts)

    monkeypatch.setattr(ImageRows, "read", count_rows)
    return run_command


def test_a_rerun_decodes_images_only_after_damage(embed_images, tmp_path):
    assert embed_images() >= 40
    expected = load("run").embedding_
    assert embed_images() == 0
    np.testing.assert_array_equal(load("run").embedding_, expected)
    next(tmp_path.glob("run/work/parsed/*/input/c/0/0")).write_bytes(b"damaged")
    assert embed_images() >= 40
    np.testing.assert_array_equal(load("run").embedding_, expected)


def test_a_changed_image_or_option_is_decoded_again(embed_images, tmp_path):
    embed_images()
    assert embed_images("--standardize", "--overwrite") >= 40
    save_image(tmp_path / "images", 7, offset=0.5)
    assert embed_images("--standardize", "--overwrite") >= 40
    assert len(list(tmp_path.glob("run/work/parsed/*/input"))) == 1
