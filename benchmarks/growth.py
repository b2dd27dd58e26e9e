"""Print how time and memory grow on the graph of all rows, from 100,000 to 1,000,000 of a roll.

python benchmarks/growth.py
"""

from dataclasses import replace
from functools import partial

from harness import (
    compute_min_r2,
    format_bytes,
    measure_call,
    print_header,
    print_row,
    run_in_new_process,
)

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.datasets import swiss_roll

ROW_COUNTS = (100_000, 1_000_000)
ESTIMATORS = {
    "Isomap": Isomap(),
    "LLE": LocallyLinearEmbedding(),
    "Modified LLE": LocallyLinearEmbedding(method="modified"),
    "LTSA": LocallyLinearEmbedding(method="ltsa"),
    "Hessian LLE": LocallyLinearEmbedding(method="hessian"),
    "Laplacian eigenmaps": SpectralEmbedding(),
}


def measure_fit(estimator, row_count):
    """Return the measurement of a fit after a warm-up, with the embedding's R² as its result."""
    X, truth = swiss_roll(row_count)
    estimator.set_params(graph_size="all")
    measure_call(partial(estimator.fit, X[:2500]))
    measurement = measure_call(partial(estimator.fit_transform, X))
    return replace(measurement, result=compute_min_r2(measurement.result, truth))


def main():
    print_header("Method", *(f"{count:,} rows" for count in ROW_COUNTS), "Time", "Memory", "R²")
    for name, estimator in ESTIMATORS.items():
        small, large = (run_in_new_process(measure_fit, estimator, count) for count in ROW_COUNTS)
        print_row(
            name,
            *(f"{fit.seconds:.2f} s, {format_bytes(fit.memory_bytes)}" for fit in (small, large)),
            f"{large.seconds / small.seconds:.1f}×",
            f"{large.memory_bytes / small.memory_bytes:.1f}×",
            "" if isinstance(estimator, SpectralEmbedding) else f"{large.result:.4f}",
        )


if __name__ == "__main__":
    main()
