"""Node-weighted Landmark MDS, and how well it explains each node (Souvenir and Pless, 2005).

Take weights w that sum to 1, W = diag(w) and H = I - 1wᵀ, and the leading eigenpairs (λ, v) of
-½ √W H Δ Hᵀ √W. A node then has the coordinates y = -½ vᵀ√W (δ - Δw) / √λ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.methods.isomap.landmark_mds import Triangulation, count_positive_eigenvalues
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("chart")
@dataclass(frozen=True)
class Chart:
    """One manifold's flat coordinates, computed from geodesics to its landmarks."""

    landmark_distances: LandmarkDistances
    triangulation: Triangulation
    landmark_weights: Array
    landmark_coordinates: Array

    def read_distances(self, nodes: slice) -> Array:
        """Return the geodesics from every landmark to consecutive nodes."""
        return self.landmark_distances.batches[0][:, nodes]

    def compute_coordinates(self, distances: Array) -> Array:
        """Return the coordinates for `distances`, which has a row for each landmark."""
        merged_labels = np.zeros(distances.shape[1], np.int32)
        return self.triangulation.compute_coordinates(distances, merged_labels)

    def compute_residuals(self, distances: Array) -> Array:
        """Return each node's weighted RMS difference between geodesic and chart distances."""
        errors = cdist(self.landmark_coordinates, self.compute_coordinates(distances)) - distances
        return np.asarray(np.sqrt(self.landmark_weights @ np.square(errors, out=errors)))


def fit_weighted_chart(
    distances: LandmarkDistances,
    landmarks: Array,
    weights: Array,
    dimension_count: int,
    padded_dimension_count: int,
) -> Chart:
    """Fit a chart whose coordinates beyond `dimension_count` are zero."""
    delta = np.square(distances.take_submatrix(landmarks, np.arange(len(landmarks))), dtype=float)
    weights = weights / weights.sum()
    centering = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - weights)
    values, vectors = np.linalg.eigh(-0.5 * centering @ delta @ centering.T)
    values = values[::-1][:dimension_count]
    rank = count_positive_eigenvalues(values)
    vectors = vectors[:, ::-1][:, :rank]
    coefficients = np.zeros((len(landmarks), padded_dimension_count))
    coefficients[:, :rank] = -0.5 * centering.T @ vectors / np.sqrt(values[:rank])
    offset = -(delta @ weights) @ coefficients
    triangulation = Triangulation(coefficients, np.array([0, len(landmarks)]), offset[None])
    return Chart(distances, triangulation, weights, delta.T @ coefficients + offset)


def compute_memberships(residuals: Array, temperature: float) -> Array:
    """Return the soft assignment softmax(-(residual / temperature)²) of each row."""
    return np.asarray(softmax(-np.square(residuals / np.float64(temperature)), axis=1))
