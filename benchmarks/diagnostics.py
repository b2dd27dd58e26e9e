"""Time the report and each measure on a large Swiss roll, and a sweep against Isomap fits.

    python benchmarks/diagnostics.py DIRECTORY [--rows N] [--memory-limit 1GB] [--fashion X.npy]

Each line runs in a new process, so its time and its peak memory include the imports.
Run it twice: the first run also compiles. `--fashion` is Fashion-MNIST as a 70,000 x 784 array.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from scalable_isomap.datasets import swiss_roll

SCRIPT_TEMPLATE = """
import numpy as np, zarr
from scalable_isomap.diagnostics import *
from scalable_isomap.runtime.memory import format_size, get_peak_memory
{setup}
result = {expression}
print(format_size(get_peak_memory()), str(result).splitlines()[-1], sep="\\n")
"""
MEASURES = [
    "trustworthiness(X, Y)",
    "continuity(X, Y)",
    "rnx_curve(X, Y).area",
    "residual_variance(run)",
    "geodesic_error(run)",
    "reconstruction_error(run)",
    "procrustes_disparity(truth, Y)",
    "coordinate_correlation(truth, Y)",
    "class_separation(X, Y, truth[:, 0] > 50).accuracy",
    "explain_coordinates(X, Y)[1].names",
    "np.median(local_distortion(run).magnification)",
    "intrinsic_dimension(X)",
    "int(count_loops(run))",
]


def measure_expression(title, setup, expression):
    """Print the time, peak memory and value of `expression`, evaluated after `setup`."""
    script = SCRIPT_TEMPLATE.format(setup=setup, expression=expression)
    start = time.perf_counter()
    output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    seconds = time.perf_counter() - start
    *_, memory, result = output.stdout.decode().splitlines()
    print(f"{title:<52}{seconds:>6.1f} s{memory:>9}  {result}", flush=True)


def time_diagnostics(directory, row_count, memory_limit):
    """Time `embed`, `report` and each of MEASURES on a Swiss roll of `row_count` rows."""
    input_path = str(directory / "roll.npy")
    truth_path = str(directory / "truth.npy")
    store = str(directory / "roll.zarr")
    report_path = str(directory / "roll.html")
    for path, values in zip((input_path, truth_path), swiss_roll(row_count), strict=True):
        np.save(path, values)
    for command in (
        ["embed", input_path, "-o", store, "--overwrite"],
        ["report", store, "-o", report_path],
    ):
        argv = [*command, "-q", "--memory-limit", memory_limit]
        measure_expression(command[0], "from scalable_isomap.cli import main", f"main({argv})")
    print(f"the report has {Path(report_path).stat().st_size / 1e6:.1f} MB")
    setup = (
        f"run = {store!r}\n"
        f"X = np.load({input_path!r})\n"
        f"truth = np.load({truth_path!r})\n"
        "Y = zarr.open_group(run, mode='r')['embedding'][:]"
    )
    for expression in MEASURES:
        measure_expression(expression, setup, expression)


def time_sweep(path):
    """Time a sweep over ten values of k beside four fits, on the Fashion-MNIST array `path`."""
    setup = f"from scalable_isomap import Isomap; X = np.load({str(path)!r}).reshape(-1, 784)"
    measure_expression(
        "four Isomap fits", setup, "[Isomap().fit(X).n_neighbors_ for _ in range(4)]"
    )
    measure_expression("ten values of k", setup, "sweep_neighbors(X)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--memory-limit", default="1GB", help="for embed and report")
    parser.add_argument("--fashion", type=Path)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    time_diagnostics(arguments.directory, arguments.rows, arguments.memory_limit)
    if arguments.fashion:
        time_sweep(arguments.fashion)


if __name__ == "__main__":
    main()
