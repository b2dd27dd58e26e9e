"""Updates, model export and streams: python benchmarks/monitor.py [--only NAME] [--rows N]."""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
from harness import EMBED_COMMAND, compute_min_r2, measure_call, print_header, print_row
from scipy.spatial import procrustes

from scalable_isomap import Isomap, export_model, load
from scalable_isomap.datasets import swiss_roll

COMMAND = EMBED_COMMAND[:-1]
BATCH_SOURCE = """\
#include "model.h"
void transform_rows(const float *rows, int count, float *output)
{
    for (int i = 0; i < count; i++)
        model_transform(rows + 3 * i, output + 3 * i, output + 3 * i + 2);
}
"""


def compute_movement(after: np.ndarray, before: np.ndarray) -> float:
    """Return the root-mean-square distance, as a fraction of the radius of `before`."""
    return float(np.sqrt(np.square(after - before).sum(axis=1).mean() / before.var(axis=0).sum()))


def time_command(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, words), "-q"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure_update_time(row_count: int, directory: Path) -> None:
    """A tenth more rows of the roll, against fitting all of them again."""
    X = swiss_roll(row_count + row_count // 10)[0]
    Isomap().fit(X[:300_000]).partial_fit(X[-1000:])  # loads the kernels
    refit = measure_call(lambda: Isomap().fit(X)).seconds
    model = Isomap().fit(X[:row_count])
    before = model.embedding_[::10].copy()
    update = measure_call(lambda: model.partial_fit(X[row_count:])).seconds
    print_header("Interface", "Refit", "Update", "Ratio", "Movement")
    movement = compute_movement(model.embedding_[:row_count:10], before)
    print_row(
        "Python", f"{refit:.2f} s", f"{update:.2f} s", f"{update / refit:.2f}", f"{movement:.2%}"
    )
    old, new = directory / "1.npy", directory / "2.npy"
    np.save(old, X[:row_count])
    np.save(new, X[row_count:])
    refit = time_command("embed", old, new, "-o", directory / "all.zarr")
    time_command("embed", old, "-o", directory / "run.zarr")
    update = time_command("update", directory / "run.zarr", new)
    print_row("Command", f"{refit:.2f} s", f"{update:.2f} s", f"{update / refit:.2f}", "")


def measure_update_accuracy(row_count: int, directory: Path) -> None:
    """Ten updates against one fit, and half a roll followed by the other half."""
    X, truth = swiss_roll(row_count // 100)
    model = Isomap()
    for batch in np.array_split(X, 11):
        model.partial_fit(batch)
    print_header("Rows", "Ten updates: disparity to one fit", "Two halves: R²", "Movement")
    disparity = procrustes(model.embedding_, Isomap().fit_transform(X))[2]
    is_first = truth[:, 0] < np.median(truth[:, 0])
    before = model.fit(X[is_first]).embedding_.copy()
    embedding = model.partial_fit(X[~is_first]).embedding_
    r2 = compute_min_r2(embedding, np.r_[truth[is_first], truth[~is_first]])
    movement = compute_movement(embedding[: len(before)], before)
    print_row(f"{len(X):,}", f"{disparity:.1e}", f"{r2:.4f}", f"{movement:.1%}")


def measure_export(row_count: int, directory: Path) -> None:
    """The size and error of a roll's exports, and C against `transform` on 1,000 new rows."""
    X = swiss_roll(row_count // 10 + 1000)[0]
    model = Isomap().fit(X[1000:]).set_params(n_jobs=1)
    print_header("File", "Prototypes", "Size", "Error", "Novel probes flagged")
    for name in ("model.onnx", "model.c"):
        summary = export_model(model, directory / name)
        size = f"{summary.size / 1000:.0f} KB"
        rate = f"{summary.detection_rate or 1:.1%}"
        print_row(name, summary.prototype_count, size, f"{summary.error:.2%}", rate)
    (directory / "batch.c").write_text(BATCH_SOURCE)
    command = ["cc", "-O2", "-shared", "-fPIC", "model.c", "batch.c", "-o", "model.so", "-lm"]
    subprocess.run(command, cwd=directory, check=True)
    transform_rows = ctypes.CDLL(str(directory / "model.so")).transform_rows
    rows = np.ascontiguousarray(X[:1000], np.float32)
    output = np.empty_like(rows)
    arguments = rows.ctypes.data_as(ctypes.c_void_p), 1000, output.ctypes.data_as(ctypes.c_void_p)
    c_seconds = min(timeit.repeat(lambda: transform_rows(*arguments), number=1, repeat=50))
    python_seconds = min(timeit.repeat(lambda: model.transform(rows), number=1, repeat=50))
    print_header("1,000 rows: transform", "C, with novelty", "Error", "False alarms")
    error = compute_movement(output[:, :2], model.transform(rows))
    times = (f"{1000 * seconds:.2f} ms" for seconds in (python_seconds, c_seconds))
    print_row(*times, f"{error:.2%}", f"{np.mean(output[:, 2] > 1):.1%}")


def measure_latency(row_count: int, directory: Path) -> None:
    """From the last sample of a row or window to its result, in Python and through pipes."""
    rng = np.random.default_rng(0)
    cases = {
        "Row of a 20,000-row roll": (swiss_roll(20_200)[0], "", 1),
        "Window of 1,024 samples, wavelet energy": (
            rng.standard_normal((1024 * 2200, 1)),
            "--window 1024 --features wavelet-energy",
            1024,
        ),
    }
    print_header("Input", "`push`: median, 99%", "Command: median, 99%")
    for name, (samples, flags, length) in cases.items():
        store = directory / f"{length}.zarr"
        np.save(directory / "samples.npy", samples[200 * length :])
        time_command("embed", directory / "samples.npy", "-o", store, *flags.split())
        chunks = np.split(samples[: 200 * length], 200)
        stream = load(store).stream()
        seconds = [[timeit.timeit(lambda: stream.push(c), number=1) for c in chunks], []]  # noqa: B023
        command = [*COMMAND, "transform", store, "-", "-o", "-"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **pipes) as process:
            for index, chunk in enumerate(chunks):
                text = "".join(",".join(map(str, row)) + "\n" for row in chunk.tolist())
                start = time.perf_counter()
                process.stdin.write(text.encode())
                process.stdin.flush()
                process.stdout.readline()
                if index == 0:  # it waited for the start-up, and has a header
                    process.stdout.readline()
                else:
                    seconds[1].append(time.perf_counter() - start)
        quantiles = (1000 * np.quantile(values, [0.5, 0.99]) for values in seconds)
        print_row(name, *(f"{median:.2f} ms, {tail:.2f} ms" for median, tail in quantiles))


BENCHMARKS = {
    "update-time": measure_update_time,
    "update-accuracy": measure_update_accuracy,
    "export": measure_export,
    "latency": measure_latency,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, nargs="+", default=BENCHMARKS)
    help = "rows of the timed update; the export has a tenth, and the accuracy a hundredth"
    parser.add_argument("--rows", type=int, default=10_000_000, help=help)
    options = parser.parse_args(sys.argv[1:])
    warnings.simplefilter("ignore")
    for benchmark_name in options.only:
        with tempfile.TemporaryDirectory() as temporary:
            BENCHMARKS[benchmark_name](options.rows, Path(temporary))
