"""Time every feature on inputs like users', through Python and the command line.

    python benchmarks/workloads.py ROWS [--inputs sensors,text] [--features isomap,report]

A method is timed in Python, on the rows that the command embeds. The other features are commands.
Run `scalable-isomap compile` first.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import measure_call, print_header
from pyarrow import parquet
from scipy.signal import lfilter
from scipy.sparse import csr_array, save_npz

import scalable_isomap
from scalable_isomap.errors import ScalableIsomapError
from scalable_isomap.features.transformers import SlidingWindows, WaveletPackets
from scalable_isomap.io.files import read_files

WINDOW_LENGTH = 64
WINDOW_STEP = 16
ESTIMATORS = {
    "isomap": scalable_isomap.Isomap,
    "lle": scalable_isomap.LocallyLinearEmbedding,
    **{
        method: partial(scalable_isomap.LocallyLinearEmbedding, method=method)
        for method in ("modified", "ltsa", "hessian")
    },
    "spectral": scalable_isomap.SpectralEmbedding,
    "parallel-field": scalable_isomap.ParallelFieldEmbedding,
    "ensemble": scalable_isomap.EnsembleIsomap,
    "kmanifolds": scalable_isomap.KManifolds,
    "tsne": scalable_isomap.TSNE,
}
COMMANDS = {
    "embed": "embed {input} -o run.zarr {flags}",
    "transform": "transform run.zarr {input} -o new.parquet",
    "report": "report run.zarr -o report.html",
    "outliers": "outliers run.zarr",
    "export-model": "export-model run.zarr -o model.c --tolerance 0.5",
    "update": "update run.zarr {new_input}",
    "tune": "tune {input} {flags}",
}


def make_trajectory(rng, length, dimension_count, memory):
    """Return smooth random curves of unit variance, which forget their past in `memory` steps."""
    decay = 1 - 1 / memory
    curves = rng.standard_normal((dimension_count, length), np.float32)
    for _ in range(2):
        curves = lfilter(np.float32([1]), np.float32([1, -decay]), curves)
    return (curves / curves.std(axis=1, keepdims=True)).T


def write_sensors(path, row_count, rng):
    """16 noisy, rounded channels that respond to a machine's three slowly changing states."""
    weights = np.random.default_rng(0).standard_normal((3, 16), np.float32)
    X = np.tanh(make_trajectory(rng, row_count, 3, 20) @ weights / 2)
    X += 0.01 * rng.standard_normal(X.shape, np.float32)
    parquet.write_table(pa.table(list(X.round(3).T), [f"channel_{i}" for i in range(16)]), path)


def write_image_features(path, row_count, rng):
    """A network's rectified features of 20 classes, each with 12 dimensions of its own."""
    fixed = np.random.default_rng(0)
    centers = fixed.standard_normal((20, 12), np.float32)
    weights = fixed.standard_normal((12, 128), np.float32)
    X = centers[rng.integers(20, size=row_count)] + rng.standard_normal((row_count, 12), np.float32)
    X = X @ weights
    np.save(path, np.maximum(X, 0, out=X))


def write_vibration(path, row_count, rng):
    """A noisy tone whose speed and load drift."""
    length = (row_count - 1) * WINDOW_STEP + WINDOW_LENGTH
    speed, load = np.tanh(make_trajectory(rng, length, 2, 2000)).T
    tone = (1.5 + load) * np.sin(np.cumsum(0.9 + 0.6 * speed, dtype=float))
    np.save(path, tone.astype(np.float32) + 0.2 * rng.standard_normal(length, np.float32))


def write_text(path, row_count, rng):
    """Counts of 20 words a document: half are common, and half belong to one of 30 topics."""
    ranks = np.exp(rng.random((row_count, 20), np.float32) * np.log(np.float32(1000)))
    words = ranks.astype(np.int32)
    words[:, 10:] += 1000 * rng.integers(1, 31, (row_count, 1), np.int32)
    indptr = np.arange(0, words.size + 1, 20, dtype=np.int32)
    counts = csr_array((np.ones(words.size, "f4"), words.ravel(), indptr), (row_count, 31_001))
    counts.sum_duplicates()
    save_npz(path, counts, compressed=False)


def write_video(path, row_count, rng):
    """A bright spot that wanders over frames of 32 × 32 pixels."""
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=32, height=32)
        centers = 16 + 10 * np.tanh(make_trajectory(rng, row_count, 2, 10))
        for batch in np.array_split(centers, row_count // 4096 + 1):
            profiles = np.exp(-((np.arange(32) - batch[..., None]) ** 2) / 40)
            # The encoder's own format has the luma above two chroma planes, which stay gray.
            planes = np.full((len(batch), 48, 32), 128, np.uint8)
            planes[:, :32] = 16 + 219 * profiles[:, 0, :, None] * profiles[:, 1, None]
            for frame in planes:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "yuv420p")))
        container.mux(stream.encode())


#: Each input's file name, the function that writes it, and the flags of `embed`.
INPUTS = {
    "sensors": ("sensors.parquet", write_sensors, ""),
    "image-features": ("features.npy", write_image_features, ""),
    "vibration": (
        "vibration.npy",
        write_vibration,
        f"--window {WINDOW_LENGTH} --step {WINDOW_STEP} --features wavelet-energy",
    ),
    "text": ("text.npz", write_text, "--metric cosine"),
    "video": ("video.mp4", write_video, ""),
}


def load_rows(name, path):
    rows = read_files([path]).rows
    X = rows.read(slice(0, len(rows)))
    if name == "vibration":
        X = WaveletPackets().fit_transform(
            SlidingWindows(WINDOW_LENGTH, WINDOW_STEP).fit_transform(X)
        )
    return X


def time_method(method, X, metric):
    """Return the time of a fit, or "refused" if the method does not take such input."""
    estimator = ESTIMATORS[method]()
    if metric and "metric" in estimator.get_params():
        estimator.set_params(metric=metric)
    try:
        return f"{measure_call(partial(estimator.fit, X)).seconds:.2f}"
    except ScalableIsomapError:
        return "refused"


def time_command(arguments, directory):
    command = [sys.executable, "-m", "scalable_isomap", *arguments.split()]
    start = time.perf_counter()
    status = subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL).returncode
    return "refused" if status else f"{time.perf_counter() - start:.1f}"


def measure_input(name, row_count, features, directory):
    """Yield the seconds of each of `features`. `update` adds a tenth as many rows."""
    file_name, write_input, flags = INPUTS[name]
    write_input(directory / file_name, row_count, np.random.default_rng(1))
    write_input(directory / f"new-{file_name}", row_count // 10, np.random.default_rng(2))
    if methods := [feature for feature in features if feature in ESTIMATORS]:
        X = load_rows(name, directory / file_name)
        metric = "cosine" if name == "text" else None
        time_method("lle", X[:500], metric)  # loads most kernels
        yield from (time_method(method, X, metric) for method in methods)
        del X
    for template in filter(None, map(COMMANDS.get, features)):
        arguments = template.format(input=file_name, new_input=f"new-{file_name}", flags=flags)
        yield time_command(f"{arguments} -q", directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=int)
    parser.add_argument("--inputs", default=",".join(INPUTS))
    parser.add_argument("--features", default=",".join([*ESTIMATORS, *COMMANDS]))
    arguments = parser.parse_args()
    features = [name for name in [*ESTIMATORS, *COMMANDS] if name in arguments.features.split(",")]
    print_header(f"Seconds, {arguments.rows:,} rows", *features)
    for name in arguments.inputs.split(","):
        with tempfile.TemporaryDirectory() as directory:
            print("|", name, end=" |", flush=True)
            for cell in measure_input(name, arguments.rows, features, Path(directory)):
                print("", cell, end=" |", flush=True)
            print()


if __name__ == "__main__":
    main()
