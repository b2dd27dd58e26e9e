"""Separation of labeled classes in an embedding, with PCA as the baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.diagnostics.inputs import take_finite_rows, validate_embedding
from scalable_isomap.diagnostics.labels import encode_labels, validate_labels
from scalable_isomap.diagnostics.sampling import compute_sample_size, sample_indices
from scalable_isomap.features.pca import PcaStep, fit_pca
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: The within-class distance is computed from all pairs of at most this many rows.
MAX_PAIRWISE_ROWS = 2048


@dataclass(frozen=True)
class ClassSeparation:
    """The result of `class_separation`.

    Attributes
    ----------
    within_class_distance : float
        Mean distance between two rows of the same class, divided by the largest distance between
        any two rows. Lower is better. NaN if no class has two rows.
    accuracy : float
        Fraction of the rows whose nearest neighbor has the same label. Higher is better.
    pca_within_class_distance : float
        `within_class_distance` of the PCA baseline.
    pca_accuracy : float
        `accuracy` of the PCA baseline.
    """

    within_class_distance: float
    accuracy: float
    pca_within_class_distance: float
    pca_accuracy: float


def class_separation(X: Any, Y: Any, labels: Any, *, random_state: int = 0) -> ClassSeparation:
    r"""Measure how well an embedding separates classes, compared with PCA of the same dimension.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The input, from which the PCA baseline is computed.
    Y : array-like of shape (n_samples, n_components)
        The embedding of `X`. Rows with non-finite coordinates are ignored.
    labels : array-like of shape (n_samples,)
        The class of each row.
    random_state : int, default=0
        Seed of the sample, which has up to 20,000 rows, and fewer if `X` is wide.

    Returns
    -------
    ClassSeparation
        Both metrics, for `Y` and for PCA.

    Notes
    -----
    With classes :math:`c_i`, the within-class distance is computed on up to 2,048 rows as

    .. math:: \frac{\operatorname{mean}_{i < j,\, c_i = c_j} \|y_i - y_j\|}
                   {\max_{i, j} \|y_i - y_j\|}.

    The accuracy is that of a leave-one-out 1-nearest-neighbor classifier.
    """
    rows, embedding, finite_indices = validate_embedding(X, Y)
    sampled = sample_indices(finite_indices, compute_sample_size(rows.shape[1]), random_state)
    _, class_indices = encode_labels(validate_labels(labels, len(rows))[sampled])
    values = take_finite_rows(rows, sampled)
    coordinates = embedding[sampled]
    pca_coordinates = fit_sample_pca(values, embedding.shape[1])(values)
    return ClassSeparation(
        within_class_distance=compute_within_class_distance(coordinates, class_indices),
        accuracy=compute_neighbor_accuracy(coordinates, class_indices),
        pca_within_class_distance=compute_within_class_distance(pca_coordinates, class_indices),
        pca_accuracy=compute_neighbor_accuracy(pca_coordinates, class_indices),
    )


def fit_sample_pca(values: Array, component_count: int) -> PcaStep:
    """Fit up to `component_count` principal components to an in-memory sample."""
    return fit_pca(ExecutionContext(), as_rows(values), min(component_count, *values.shape))


def compute_within_class_distance(coordinates: Array, class_indices: Array) -> float:
    """Return the mean same-class distance divided by the largest pairwise distance."""
    sampled = sample_indices(len(class_indices), MAX_PAIRWISE_ROWS, seed=0)
    distances = pdist(coordinates[sampled])
    within_class = distances[pdist(class_indices[sampled, None]) == 0]
    return float(within_class.mean() / (distances.max() or 1)) if len(within_class) else np.nan


def compute_neighbor_accuracy(coordinates: Array, class_indices: Array) -> float:
    """Return the leave-one-out accuracy of a 1-nearest-neighbor classifier."""
    distances, indices = KDTree(coordinates).query(coordinates, 2)
    nearest = (
        SearchResult(indices, distances)
        .remove_self_matches(np.arange(len(class_indices)))
        .indices[:, 0]
    )
    return float(np.mean(class_indices[nearest] == class_indices))
