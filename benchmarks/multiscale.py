"""Time large inputs at default settings, with their accuracy.

    python benchmarks/multiscale.py [--only WORD]

This script uses only documented names, so it also measures earlier releases.
"""

import argparse
from functools import partial

from harness import (
    compute_min_r2,
    format_bytes,
    load_fashion_mnist,
    make_curved_cube,
    measure_call,
    print_header,
    print_row,
    run_in_new_process,
)
from scipy.spatial import KDTree, procrustes
from sklearn.manifold import trustworthiness

from scalable_isomap import Isomap, LocallyLinearEmbedding
from scalable_isomap.datasets import swiss_roll

#: Enough rows for the warm-up to load the kernels of the sampled path.
WARM_UP_ROW_COUNT = 251_000
#: Neighborhoods are scored on this many rows.
SCORED_ROW_COUNT = 3000


def make_cube(row_count):
    return make_curved_cube(row_count), None


def load_images(row_count):
    return load_fashion_mnist(row_count), None


CASES = [
    ("roll", swiss_roll, 1_000_000, "Isomap", Isomap()),
    ("roll", swiss_roll, 1_000_000, "LTSA", LocallyLinearEmbedding(method="ltsa")),
    ("roll", swiss_roll, 1_000_000, "LLE", LocallyLinearEmbedding()),
    ("Fashion-MNIST", load_images, 70_000, "LLE", LocallyLinearEmbedding()),
    ("curved cube", make_cube, 2_000_000, "Isomap", Isomap()),
]


def describe_accuracy(X, truth, embedding, is_isometric):
    """Return the accuracy measures that suit the input and the method."""
    if truth is None:
        rows = slice(SCORED_ROW_COUNT)
        return f"trustworthiness {trustworthiness(X[rows], embedding[rows], n_neighbors=12):.3f}"
    if not is_isometric:
        return f"R² {compute_min_r2(embedding, truth):.4f}"
    expected, actual = (
        KDTree(points).query(points[:SCORED_ROW_COUNT], 13)[1][:, 1:] for points in (X, embedding)
    )
    kept_fraction = (expected[:, :, None] == actual[:, None]).any(axis=2).mean()
    return f"disparity {procrustes(truth, embedding)[2]:.1e}, {kept_fraction:.1%} of neighbors kept"


def measure_case(make_input, row_count, estimator):
    """Return the time, memory and accuracy of one fit, as table cells."""
    X, truth = make_input(row_count)
    measure_call(partial(estimator.fit, X[: min(WARM_UP_ROW_COUNT, row_count // 3)]))
    measurement = measure_call(partial(estimator.fit_transform, X))
    accuracy = describe_accuracy(X, truth, measurement.result, isinstance(estimator, Isomap))
    return f"{measurement.seconds:.2f} s", format_bytes(measurement.memory_bytes), accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a word in the name of the input or the method")
    arguments = parser.parse_args()
    print_header("Input", "Method", "Time", "Memory", "Accuracy")
    for input_name, make_input, row_count, method_name, estimator in CASES:
        if arguments.only in f"{input_name} {method_name}":
            cells = run_in_new_process(measure_case, make_input, row_count, estimator)
            print_row(f"{input_name} {row_count:,}", method_name, *cells)


if __name__ == "__main__":
    main()
