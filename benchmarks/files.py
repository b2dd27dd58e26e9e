"""Time the command line on large files of each kind, and show its peak memory.

    python benchmarks/files.py DIRECTORY [--only NAME] [--scale FRACTION]

The inputs are generated in DIRECTORY once and then reused. With their runs they take about 15 GB.
The last figure is the time that Arrow or Pillow takes only to parse the files, on two threads.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import get_summary_value, time_embed_command
from PIL import Image
from pyarrow import csv

from scalable_isomap.datasets import swiss_roll, turn_into


def write_images(path, scale, image_count, image_size, channel_count):
    """Save images of a Gaussian blob at random positions, which lie on a 2-D manifold."""
    rng = np.random.default_rng(0)
    axis = np.linspace(0, 1, image_size)
    for index in range(int(scale * image_count)):
        x, y = 0.2 + 0.6 * rng.random(2)
        blob = np.outer(np.exp(-30 * (axis - y) ** 2), np.exp(-30 * (axis - x) ** 2))
        pixels = 255 * blob if channel_count == 1 else blob[..., None] * [255, 255 * x, 255 * y]
        directory = path / f"part{index // 10_000}"
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png", compress_level=1)


def write_table(path, scale, byte_count=2 * 10**9, column_count=100):
    """Save a CSV file of a Swiss roll rotated into `column_count` columns, with ten decimals."""
    with path.open("wb") as file:
        while file.tell() < scale * byte_count:
            X = turn_into(swiss_roll(20_000, seed=file.tell())[0], column_count).round(10)
            table = pa.table({f"sensor{column}": X[:, column] for column in range(column_count)})
            csv.write_csv(table, file, csv.WriteOptions(include_header=not file.tell()))


def write_signal(path, scale, block_size=10**6):
    """Save a noisy sine wave with slow frequency and amplitude modulation."""
    sample_count = max(int(100 * scale), 1) * block_size
    signal = np.lib.format.open_memmap(path, "w+", np.float32, (sample_count,))
    rng = np.random.default_rng(0)
    for start in range(0, sample_count, block_size):
        t = np.arange(start, start + block_size)
        tone = np.sin(1.2 * t + 1e6 * np.sin(t / 1e6)) * (2 + np.sin(t / 1.7e5))
        signal[start : start + block_size] = tone + 0.3 * rng.standard_normal(block_size)
    signal.flush()


#: Each case's file name, the function that writes the file, and the flags.
CASES = {
    "few-images": (
        "gray256",
        partial(write_images, image_count=1000, image_size=256, channel_count=1),
        "--pca 100 --method lle",
    ),
    "csv": ("table.csv", write_table, "--memory-limit 1GB"),
    "signal": (
        "signal.npy",
        write_signal,
        "--window 1024 --step 512 --features wavelet-energy --memory-limit 1GB",
    ),
    "many-images": (
        "color64",
        partial(write_images, image_count=300_000, image_size=64, channel_count=3),
        "--pca 100 --memory-limit 1GB",
    ),
}


def time_library(path):
    """Return the seconds that Arrow or Pillow takes to parse `path` on two threads."""
    start = time.perf_counter()
    if path.is_dir():
        files = list(path.rglob("*.png"))

        def decode_images(files):
            for file in files:
                with Image.open(file) as image:
                    np.asarray(image)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(decode_images, [files[::2], files[1::2]]))
    else:
        pa.set_cpu_count(2)
        csv.read_csv(path)
    return time.perf_counter() - start


def measure_case(directory, name, scale):
    """Generate the input of the case `name` if it is missing, embed it, and describe the run."""
    file_name, write_input, flags = CASES[name]
    input_path = directory / f"{scale:g}-{file_name}"
    if not input_path.exists():
        temporary_path = directory / f"unfinished-{file_name}"
        write_input(temporary_path, scale)
        temporary_path.rename(input_path)
    seconds, process = time_embed_command(input_path, directory / f"{name}.zarr", flags)
    if process.returncode:
        return f"{name:<12} failed after {seconds:.1f} s"
    row_count = get_summary_value(process.stdout, "rows").split()[0]
    peak_memory = get_summary_value(process.stdout, "peak memory")
    line = f"{name:<12} {row_count:>10} rows {seconds:8.1f} s {peak_memory:>9}   {flags}"
    if input_path.suffix == ".npy":
        return line
    return f"{line}   library {time_library(input_path):.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--scale", type=float, default=1, help="the fraction of each full size")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for name in [arguments.only] if arguments.only else CASES:
        print(measure_case(arguments.directory, name, arguments.scale), flush=True)


if __name__ == "__main__":
    main()
