"""Procrustes analysis: comparing and aligning point sets up to a similarity transform."""

import numpy as np

from scalable_isomap.runtime.arrays import Array


def compute_procrustes_disparity(first: Array, second: Array) -> float:
    """Return the fraction of one point set's variance that the other, aligned to it, leaves."""
    first = first - first.mean(axis=0)
    second = second - second.mean(axis=0)
    norm_product = np.linalg.norm(first) * np.linalg.norm(second)
    if norm_product == 0:
        return 0
    return max(float(1 - (np.linalg.norm(first.T @ second, "nuc") / norm_product) ** 2), 0)


def fit_similarity_transform(source: Array, target: Array) -> tuple[Array, Array]:
    """Return the scaled orthogonal A and the offset b that minimize ‖source A + b - target‖."""
    center = source.mean(axis=0)
    centered = source - center
    left, singular_values, right = np.linalg.svd(centered.T @ target)
    matrix = left @ right * singular_values.sum() / (np.vdot(centered, centered) or 1)
    return matrix, target.mean(axis=0) - center @ matrix
