"""Shared inputs, measurements and table output. It imports nothing from scalable_isomap."""

import gzip
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

#: The default is where Debian's package dataset-fashion-mnist installs the files.
FASHION_MNIST_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
#: Seconds between samples of the resident memory.
MEMORY_SAMPLING_INTERVAL = 0.01
EMBED_COMMAND = (sys.executable, "-m", "scalable_isomap", "embed")


def load_fashion_mnist(row_count=70_000):
    """Return the first `row_count` images of Fashion-MNIST (Zalando Research) as float32 rows."""
    paths = [
        FASHION_MNIST_DIRECTORY / f"{split}-images-idx3-ubyte.gz" for split in ("train", "t10k")
    ]
    pixels = [
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16) for path in paths
    ]
    return np.concatenate(pixels).reshape(-1, 784)[:row_count].astype(np.float32)


def make_curved_cube(row_count, column_count=128, batch=0):
    """Return random cosine features, in float32, of points in an 8-dimensional box.

    Each `batch` has other points under the same features.
    """
    rng = np.random.default_rng(0)
    frequencies = rng.standard_normal((8, column_count), np.float32) / 8**0.5
    phases = 2 * np.pi * rng.random(column_count, np.float32)
    rng = np.random.default_rng(batch) if batch else rng
    points = rng.random((row_count, 8), np.float32) * np.linspace(3, 1, 8, dtype=np.float32)
    X = points @ frequencies
    X += phases
    return np.cos(X, out=X)


def compute_min_r2(embedding, truth):
    """Return the lowest R² of a true coordinate under the best affine map from `embedding`."""
    centered = embedding - embedding.mean(axis=0)
    target = truth - truth.mean(axis=0)
    residual = target - centered @ np.linalg.lstsq(centered, target, rcond=None)[0]
    return float((1 - residual.var(axis=0) / target.var(axis=0)).min())


@dataclass(frozen=True)
class Measurement:
    """The time, memory and return value of one call."""

    seconds: float
    #: The peak resident memory, minus the resident memory before the call.
    memory_bytes: int
    result: object


def measure_call(function):
    """Time `function()` while a thread samples the resident memory."""
    process = psutil.Process()
    finished = threading.Event()
    initial_bytes = process.memory_info().rss
    peak_bytes = initial_bytes

    def sample_memory():
        nonlocal peak_bytes
        while not finished.wait(MEMORY_SAMPLING_INTERVAL):
            peak_bytes = max(peak_bytes, process.memory_info().rss)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        with warnings.catch_warnings(action="ignore"):
            start = time.perf_counter()
            result = function()
            seconds = time.perf_counter() - start
    finally:
        finished.set()
        sampler.join()
    return Measurement(seconds, peak_bytes - initial_bytes, result)


def run_in_new_process(function, *args):
    """Return `function(*args)`, computed in a spawned process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def time_embed_command(input_path, store, flags):
    """Run `embed` into a new `store`, and return its seconds and its completed process."""
    shutil.rmtree(store, ignore_errors=True)  # an existing run would be reused
    start = time.perf_counter()
    process = subprocess.run(
        [*EMBED_COMMAND, input_path, "-o", store, *flags.split()], stdout=subprocess.PIPE, text=True
    )
    return time.perf_counter() - start, process


def get_summary_value(summary, title):
    """Return the value on the line `title` of the summary that `embed` prints."""
    return re.search(rf"^{title} +(.+)", summary, re.MULTILINE)[1]


def format_bytes(byte_count):
    """Return a size in decimal MB or GB."""
    return f"{byte_count / 1e9:,.2f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    """Print the header of a Markdown table."""
    print_row(*titles)
    print_row(*["---"] * len(titles))
