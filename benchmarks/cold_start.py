"""Time commands on 600 rows, with compiled kernels and with an empty cache.

    python benchmarks/cold_start.py [--beside PYTHON] [--methods isomap,lle]

`--beside` is the interpreter of another installation, such as an earlier release.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import print_header, print_row

from scalable_isomap.datasets import swiss_roll

#: A command with compiled kernels is timed this many times, and the best is kept.
REPEAT_COUNT = 5


def time_command(python, arguments, directory, cache_name):
    """Return the seconds of one command, whose kernels are cached under `cache_name`."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / cache_name)}
    if python != sys.executable:
        environment.pop("PYTHONPATH", None)
    if arguments.startswith("embed"):
        shutil.rmtree(directory / "run.zarr", ignore_errors=True)
    (directory / "new.csv").unlink(missing_ok=True)
    command = [python, "-m", "scalable_isomap", *arguments.split()]
    start = time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start


def time_installation(python, methods, directory):
    """Return the seconds of each command by its title."""
    np.savetxt(directory / "X.csv", swiss_roll(600)[0], delimiter=",", header="x,y,z", comments="")
    commands = {
        "embed": "embed X.csv -o run.zarr",
        "transform": "transform run.zarr X.csv -o new.csv",
    }
    seconds = {
        f"`embed --method {method}`, empty cache": time_command(
            python, f"{commands['embed']} --method {method}", directory, method
        )
        for method in methods
    }
    for name, arguments in commands.items():
        times = [time_command(python, arguments, directory, "isomap") for _ in range(REPEAT_COUNT)]
        seconds[f"`{name}`"] = min(times)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--beside", metavar="PYTHON")
    parser.add_argument("--methods", default="isomap,lle,ltsa,spectral")
    arguments = parser.parse_args()
    results = []
    for python in filter(None, [sys.executable, arguments.beside]):
        with tempfile.TemporaryDirectory() as directory:
            results.append(time_installation(python, arguments.methods.split(","), Path(directory)))
    print_header("Command", "Time", *(["Beside", "Ratio"] if arguments.beside else []))
    for title in results[0]:
        times = [result[title] for result in results]
        ratios = [f"{times[0] / other:.2f}" for other in times[1:]]
        print_row(title, *(f"{seconds:.1f} s" for seconds in times), *ratios)


if __name__ == "__main__":
    main()
