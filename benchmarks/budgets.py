"""Time large jobs under a memory limit and on a cluster, and print each process's peak memory.

    python benchmarks/budgets.py DIRECTORY [--only WORD]

The inputs are generated in DIRECTORY once and then reused. They and a run take about 20 GB.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import zarr
from harness import (
    compute_min_r2,
    format_bytes,
    get_summary_value,
    print_header,
    print_row,
    run_in_new_process,
    time_embed_command,
)
from scipy.spatial import procrustes

from scalable_isomap.datasets import swiss_roll, turn_into

METHODS = ("isomap", "lle", "modified", "ltsa", "hessian", "spectral")
#: Each case's row count, column count and flags.
CASES = [
    (2_000_000, 512, "--memory-limit 1GB"),
    (1_000_000, 3, "--memory-limit 3GB"),
    (10_000_000, 3, "--memory-limit 1GB"),
    (10_000_000, 3, "--memory-limit 3GB"),
    (100_000_000, 3, "--memory-limit 1GB"),
    *(
        (50_000, 1000, f"--method {method}{limit}")
        for method in METHODS
        for limit in ("", " --memory-limit 700MB")
    ),
    (30_000, 3, "--landmarks all --memory-limit 1GB"),
    (1_000_000, 3, "--method lle --memory-limit 3GB"),
    (1_000_000, 3, "--method ltsa"),
    (10_000_000, 3, "--method ltsa --memory-limit 3GB"),
]
#: Rows of a high-dimensional input that are generated at once.
BLOCK_ROW_COUNT = 20_000
#: R² is computed on up to this many evenly spaced rows.
MAX_SCORED_ROW_COUNT = 5_000_000


def write_roll(path, row_count, column_count):
    """Save a Swiss roll. With over three columns it is float32, with noise of 1e-4 in each."""
    X, _ = swiss_roll(row_count)
    if column_count == 3:
        np.save(path, X)
        return
    rng = np.random.default_rng(1)
    output = np.lib.format.open_memmap(path, "w+", np.float32, (row_count, column_count))
    for start in range(0, row_count, BLOCK_ROW_COUNT):
        rows = slice(start, start + BLOCK_ROW_COUNT)
        block = turn_into(X[rows], column_count)
        output[rows] = block + 1e-4 * rng.standard_normal(block.shape, np.float32)
    output.flush()


def measure_command(directory, row_count, column_count, flags):
    """Return the time, peak memory, accuracy and store size of one `embed`, as table cells."""
    input_path = directory / f"roll-{row_count}-{column_count}.npy"
    if not input_path.exists():
        temporary_path = directory / "unfinished.npy"
        run_in_new_process(write_roll, temporary_path, row_count, column_count)
        temporary_path.rename(input_path)
    store = directory / "run.zarr"
    seconds, process = time_embed_command(input_path, store, flags)
    process.check_returncode()
    stride = row_count // MAX_SCORED_ROW_COUNT + 1
    embedding = zarr.open_group(store, mode="r")["embedding"][:][::stride]
    truth = swiss_roll(row_count)[1][::stride]
    r2 = "" if "spectral" in flags else f"{compute_min_r2(embedding, truth):.4f}"
    sizes = [path.stat().st_size for path in store.rglob("*") if path.is_file()]
    return (
        f"{seconds:.1f} s",
        get_summary_value(process.stdout, "peak memory"),
        r2,
        "" if "--method" in flags else f"{procrustes(truth, embedding)[2]:.1e}",
        f"{format_bytes(sum(sizes))} in {len(sizes):,} files",
    )


def time_cluster_fit(directory, worker_count, n_landmarks):
    """Return the seconds that single-threaded workers take on 1,000,000 rows, after a warm-up."""
    from distributed import Client, LocalCluster

    from scalable_isomap import Isomap

    X, _ = swiss_roll(1_000_000)
    store = directory / "run.zarr"
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=worker_count, **options) as cluster, Client(cluster) as client:
        for rows in (X[:100_000], X):
            shutil.rmtree(store, ignore_errors=True)
            start = time.perf_counter()
            Isomap(client=client, store=store, n_landmarks=n_landmarks, graph_size="all").fit(rows)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", help='a substring of a table row, or "workers"')
    arguments = parser.parse_args()
    directory = arguments.directory
    directory.mkdir(parents=True, exist_ok=True)
    print_header("Roll", "Options", "Time", "Peak memory", "R²", "Disparity", "Store")
    for row_count, column_count, flags in CASES:
        title = f"{row_count:,} × {column_count:,}"
        if arguments.only in f"{title} {flags}":
            cells = measure_command(directory, row_count, column_count, flags)
            print_row(title, f"`{flags}`", *cells)
    if arguments.only in "workers":
        print()
        print_header("Landmarks", "One worker", "Two workers", "Ratio")
        for n_landmarks in ("auto", 256):
            times = [time_cluster_fit(directory, count, n_landmarks) for count in (1, 2)]
            cells = (f"{seconds:.1f} s" for seconds in times)
            print_row(n_landmarks, *cells, f"{times[1] / times[0]:.2f}")


if __name__ == "__main__":
    main()
