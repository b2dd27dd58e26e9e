"""t-SNE beside UMAP on Fashion-MNIST, and on a large input under a memory limit.

    python benchmarks/tsne.py peers [--rows 70000]
    python benchmarks/tsne.py large DIRECTORY [--rows 5000000] [--memory-limit 1GB]

Each library is warmed up on a small input first, so that compilation is not timed.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from harness import (
    FASHION_MNIST_DIRECTORY,
    get_summary_value,
    load_fashion_mnist,
    measure_call,
    print_header,
    print_row,
    time_embed_command,
)
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier

from scalable_isomap import TSNE, diagnostics

#: From 4,096 rows UMAP searches approximately, so a smaller input would not compile that search.
WARM_UP_ROW_COUNT = 4200
#: The rank correlation is that of all distances among this many rows.
CORRELATED_ROW_COUNT = 2000
#: The large input is a mixture of this many Gaussian clusters, in this many columns.
CLUSTER_COUNT = 20
COLUMN_COUNT = 16
#: The large input is written in blocks of this many rows, and scored on the last.
BLOCK_ROW_COUNT = 100_000


def load_fashion_labels(row_count):
    paths = [
        FASHION_MNIST_DIRECTORY / f"{split}-labels-idx1-ubyte.gz" for split in ("train", "t10k")
    ]
    labels = [
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=8) for path in paths
    ]
    return np.concatenate(labels)[:row_count]


def compute_class_accuracy(embedding, labels):
    """Return the accuracy of 10 nearest neighbors on the last seventh of the rows."""
    split = len(labels) * 6 // 7
    classifier = KNeighborsClassifier(10).fit(embedding[:split], labels[:split])
    return classifier.score(embedding[split:], labels[split:])


def compare_with_umap(row_count):
    from umap import UMAP

    X = load_fashion_mnist(row_count)
    labels = load_fashion_labels(row_count)
    distances = pdist(X[:CORRELATED_ROW_COUNT])
    TSNE(neighbors_algorithm="partition", max_iter=4).fit(X[:WARM_UP_ROW_COUNT])
    UMAP(n_epochs=11).fit(X[:WARM_UP_ROW_COUNT])
    print_header("Method", "Time", "Class accuracy", "Trustworthiness", "Rank correlation")
    # UMAP gets no seed, because a seed would limit it to one thread.
    for estimator in (TSNE(), UMAP()):
        measurement = measure_call(lambda estimator=estimator: estimator.fit_transform(X))
        embedding = measurement.result
        print_row(
            type(estimator).__name__,
            f"{measurement.seconds:.1f} s",
            f"{compute_class_accuracy(embedding, labels):.3f}",
            f"{diagnostics.trustworthiness(X, embedding, n_neighbors=12):.3f}",
            f"{spearmanr(distances, pdist(embedding[:CORRELATED_ROW_COUNT]))[0]:.3f}",
        )


def embed_large_input(directory, row_count, memory_limit):
    import zarr

    rng = np.random.default_rng(0)
    centers = 2 * rng.normal(size=(CLUSTER_COUNT, COLUMN_COUNT))
    # Each cluster has three intrinsic dimensions, and a little noise.
    bases = 0.3 * rng.normal(size=(CLUSTER_COUNT, 3, COLUMN_COUNT))
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "clusters.npy"
    X = np.lib.format.open_memmap(path, "w+", np.float32, (row_count, COLUMN_COUNT))
    for start in range(0, row_count, BLOCK_ROW_COUNT):
        labels = rng.integers(CLUSTER_COUNT, size=min(BLOCK_ROW_COUNT, row_count - start))
        offsets = (rng.normal(size=(len(labels), 1, 3)) @ bases[labels])[:, 0]
        X[start : start + len(labels)] = centers[labels] + rng.normal(offsets, 0.02)
    del X
    store = directory / "tsne.zarr"
    flags = f"--method tsne --memory-limit {memory_limit}"
    seconds, process = time_embed_command(path, store, flags)
    process.check_returncode()
    embedding = zarr.open_array(store / "embedding", mode="r")[-len(labels) :]
    print_header("Rows", "Limit", "Time", "Peak memory", "Graph", "Class accuracy")
    print_row(
        f"{row_count:,} × {COLUMN_COUNT}",
        memory_limit,
        f"{seconds:.1f} s",
        get_summary_value(process.stdout, "peak memory"),
        get_summary_value(process.stdout, "graph size"),
        f"{compute_class_accuracy(embedding, labels):.3f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("peers").add_argument("--rows", type=int, default=70_000)
    large = commands.add_parser("large")
    large.add_argument("directory", type=Path)
    large.add_argument("--rows", type=int, default=5_000_000)
    large.add_argument("--memory-limit", default="1GB")
    arguments = parser.parse_args()
    if arguments.command == "peers":
        compare_with_umap(arguments.rows)
    else:
        embed_large_input(arguments.directory, arguments.rows, arguments.memory_limit)


if __name__ == "__main__":
    main()
