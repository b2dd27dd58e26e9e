"""Time the estimators beside their fastest peers, with memory and accuracy, and print a table.

    python benchmarks/peers.py [--only WORD]

Each estimator runs in a new process, after a warm-up on a few rows that compiles its kernels.
"""

import argparse
from dataclasses import dataclass
from functools import partial

import numpy as np
from assembled_peer import fit_assembled_isomap
from baseline import fit_landmark_isomap
from harness import (
    FASHION_MNIST_DIRECTORY,
    compute_min_r2,
    format_bytes,
    load_fashion_mnist,
    make_curved_cube,
    measure_call,
    print_header,
    print_row,
    run_in_new_process,
)
from multiscale import SCORED_ROW_COUNT
from scipy.spatial import procrustes
from sklearn import manifold

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.datasets import swiss_roll

#: Rows of the fit that compiles the kernels before the timed one.
WARM_UP_ROW_COUNT = 2500
#: High-dimensional input needs this many rows to reach, and so to compile, approximate search.
APPROXIMATE_SEARCH_WARM_UP_ROW_COUNT = 9000


@dataclass(frozen=True)
class Case:
    """An input, a peer, and the estimators that are compared with that peer."""

    dataset: str
    row_count: int
    peer_name: str
    peer: object
    #: By the name of their row in the table.
    estimators: dict


def make_lle_case(dataset, row_count, method):
    peer = manifold.LocallyLinearEmbedding(
        n_neighbors=12, method=method, eigen_solver="arpack", n_jobs=-1, random_state=0
    )
    estimators = {
        f"LLE {method}, as published": LocallyLinearEmbedding(
            method=method, reg=1e-3, laplacian_weight=0
        )
    }
    estimators[f"LLE {method}, default"] = LocallyLinearEmbedding(method=method)
    return Case(dataset, row_count, "scikit-learn", peer, estimators)


def make_spectral_case(dataset, row_count):
    peer = manifold.SpectralEmbedding(n_neighbors=12, eigen_solver="amg", n_jobs=-1, random_state=0)
    estimators = {"Laplacian eigenmaps": SpectralEmbedding()}
    return Case(dataset, row_count, "scikit-learn, amg", peer, estimators)


LANDMARK_ISOMAPS = {
    "Isomap, all rows, 256 landmarks": Isomap(graph_size="all", n_landmarks=256),
    "Isomap, default": Isomap(),
}
CASES = [
    Case("roll", 1_000_000, "baseline.py", fit_landmark_isomap, LANDMARK_ISOMAPS),
    Case("Fashion-MNIST", 70_000, "baseline.py", fit_landmark_isomap, LANDMARK_ISOMAPS),
    Case("curved cube", 500_000, "baseline.py", fit_landmark_isomap, {"Isomap": Isomap()}),
    Case("Fashion-MNIST", 70_000, "assembled", fit_assembled_isomap, {"Isomap": Isomap()}),
    Case("curved cube", 500_000, "assembled", fit_assembled_isomap, {"Isomap": Isomap()}),
    Case(
        "roll",
        10_000,
        "scikit-learn",
        manifold.Isomap(n_neighbors=12, n_jobs=-1),
        {"Isomap, exact": Isomap(n_landmarks="all")},
    ),
    make_lle_case("roll", 200_000, "standard"),
    make_lle_case("Fashion-MNIST", 30_000, "standard"),
    make_lle_case("roll", 50_000, "ltsa"),
    make_lle_case("roll", 20_000, "modified"),
    make_spectral_case("Fashion-MNIST", 70_000),
    make_spectral_case("roll", 200_000),
]


def measure_estimator(case, estimator):
    """Return the measurement of one fit, the true coordinates if any, and its trustworthiness."""
    warm_up_row_count = WARM_UP_ROW_COUNT
    if case.dataset == "roll":
        X, truth = swiss_roll(case.row_count)
    else:
        is_cube = case.dataset == "curved cube"
        X = make_curved_cube(case.row_count) if is_cube else load_fashion_mnist(case.row_count)
        truth = None
        if type(estimator).__module__.startswith("scalable_isomap"):
            warm_up_row_count = APPROXIMATE_SEARCH_WARM_UP_ROW_COUNT
    fit_transform = getattr(estimator, "fit_transform", estimator)
    measure_call(partial(fit_transform, X[:warm_up_row_count]))
    measurement = measure_call(partial(fit_transform, X))
    rows = slice(SCORED_ROW_COUNT)
    return (
        measurement,
        truth,
        manifold.trustworthiness(X[rows], measurement.result[rows], n_neighbors=12),
    )


def describe_accuracy(method_name, embedding, truth, trustworthiness):
    """Return the accuracy measure that suits the method and the input, or "" if none does."""
    if truth is None:
        return f"trustworthiness {trustworthiness:.3f}"
    if method_name.startswith("Isomap"):
        return f"disparity {procrustes(truth, embedding)[2]:.1e}"
    if method_name.startswith("Laplacian"):
        return ""
    return f"R² {compute_min_r2(embedding, truth):.4f}"


def compare_with_peer(title, case):
    """Print one table row for each estimator of `case`."""
    peer, truth, peer_trustworthiness = run_in_new_process(measure_estimator, case, case.peer)
    for name, estimator in case.estimators.items():
        ours, _, trustworthiness = run_in_new_process(measure_estimator, case, estimator)
        accuracies = (
            describe_accuracy(name, ours.result, truth, trustworthiness),
            describe_accuracy(name, peer.result, truth, peer_trustworthiness),
        )
        print_row(
            title,
            name,
            f"{ours.seconds:.2f} s",
            case.peer_name,
            f"{peer.seconds:.1f} s",
            f"{peer.seconds / ours.seconds:.1f}×",
            f"{format_bytes(ours.memory_bytes)} / {format_bytes(peer.memory_bytes)}",
            " / ".join(filter(None, accuracies)),
            f"{compute_min_r2(ours.result, np.asarray(peer.result, float)):.4f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", default="", help="a word in the name of the input, the peer or the method"
    )
    arguments = parser.parse_args()
    print_header(
        "Input",
        "Method",
        "Time",
        "Peer",
        "Peer's time",
        "Ratio",
        "Memory, ours / peer's",
        "Accuracy, ours / peer's",
        "R² to the peer",
    )
    for case in CASES:
        title = f"{case.dataset} {case.row_count:,}"
        is_available = case.dataset != "Fashion-MNIST" or FASHION_MNIST_DIRECTORY.exists()
        if is_available and arguments.only in f"{title} {case.peer_name} {list(case.estimators)}":
            compare_with_peer(title, case)


if __name__ == "__main__":
    main()
