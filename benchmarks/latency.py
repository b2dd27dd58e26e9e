"""Time `transform` on a few rows, the package's import, and the command line's startup.

python benchmarks/latency.py
"""

import statistics
import subprocess
import sys
import timeit
from functools import partial

from harness import FASHION_MNIST_DIRECTORY, load_fashion_mnist, print_header, print_row

from scalable_isomap import Isomap, LocallyLinearEmbedding
from scalable_isomap.datasets import swiss_roll, turn_into


def measure_median_time(call, repeat_count):
    """Return the median time of `call` after one warm-up, formatted in milliseconds."""
    call()
    seconds = statistics.median(timeit.repeat(call, number=1, repeat=repeat_count))
    return f"{1000 * seconds:.2f} ms"


def main():
    print_header("Model", "One row", "1,000 rows")
    cases = [
        (
            f"roll 100,000 × {column_count}",
            estimator_class,
            turn_into(swiss_roll(101_000)[0], column_count),
        )
        for column_count in (3, 16)
        for estimator_class in (Isomap, LocallyLinearEmbedding)
    ]
    cases.append(("exact, roll 2,000 × 3", Isomap, swiss_roll(3000)[0]))
    if FASHION_MNIST_DIRECTORY.exists():
        cases.append(("Fashion-MNIST 69,000", Isomap, load_fashion_mnist()))
    for name, estimator_class, X in cases:
        model = estimator_class().fit(X[:-1000])
        times = (
            measure_median_time(partial(model.transform, X[-count:]), 51) for count in (1, 1000)
        )
        print_row(f"{estimator_class.__name__}, {name}", *times)
    print()
    print_header("Command", "Time")
    for arguments in (["-c", "import scalable_isomap"], ["-m", "scalable_isomap", "--help"]):
        call = partial(
            subprocess.run, [sys.executable, *arguments], capture_output=True, check=True
        )
        print_row(f"`python {' '.join(arguments)}`", measure_median_time(call, 5))


if __name__ == "__main__":
    main()
