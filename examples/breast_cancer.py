"""Isomap against PCA on the Wisconsin breast cancer data, at k = 7.

The data is by Wolberg and Mangasarian. The repository jbrownlee/Datasets on GitHub has it as
breast-cancer-wisconsin.data: an id, nine scores and the class, with "?" for a missing score.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from scalable_isomap import Isomap

CLASS_NAMES = {2: "benign", 4: "malignant"}


def compute_within_class_distance(Y: np.ndarray, is_member: np.ndarray) -> float:
    """Return the mean distance within the class, divided by the largest between any two rows."""
    return float(pdist(Y[is_member]).mean() / pdist(Y).max())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the path of breast-cancer-wisconsin.data")
    parser.add_argument("-o", "--figure", default="breast_cancer.png")
    arguments = parser.parse_args(argv)

    table = np.genfromtxt(arguments.data, delimiter=",")
    table = table[np.isfinite(table).all(axis=1)]
    X = table[:, 1:-1]
    classes = table[:, -1]
    isomap = Isomap(n_neighbors=7, n_components=3).fit(X)
    embeddings = {"Isomap": isomap.embedding_, "PCA": PCA(3).fit_transform(X)}
    residual_variance = isomap.residual_variance_
    print("residual variance:", *(f"{value:.3f}" for value in residual_variance))

    figure = Figure(figsize=(12, 4), layout="constrained")
    residual_axes, *embedding_axes = figure.subplots(1, 3)
    residual_axes.plot(np.arange(len(residual_variance)) + 1, residual_variance, "o-")
    residual_axes.set(
        xlabel="dimensions", ylabel="residual variance", ylim=(0, None), title="Isomap"
    )
    for axes, (name, Y) in zip(embedding_axes, embeddings.items(), strict=True):
        for code, label in CLASS_NAMES.items():
            is_member = classes == code
            print(f"{name}, within {label}: {compute_within_class_distance(Y, is_member):.3f}")
            axes.scatter(*Y[is_member, :2].T, s=8, label=label)
        axes.set(title=name, xlabel="first coordinate", ylabel="second coordinate")
        axes.legend()
    figure.savefig(arguments.figure)


if __name__ == "__main__":
    main()
