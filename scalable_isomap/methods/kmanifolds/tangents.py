"""Separating crossing manifolds by the directions of their tangent spaces.

Nearby points have a high affinity if their tangent spaces agree, and spectral clustering cuts the
affinity graph (Arias-Castro, Lerman and Zhang, 2017). It runs on a sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from scalable_isomap.methods.kmanifolds.spectral_clustering import cluster_graph
from scalable_isomap.neighbors.products import find_nearest_rows
from scalable_isomap.neighbors.selection import MAX_TREE_DIMENSION
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable

#: A direction shorter than this fraction of a neighborhood's longest is curvature or noise.
MIN_DIRECTION_FRACTION = 0.1
#: A neighborhood that is this much thicker than the median lies on a crossing, and is excluded.
MAX_EXCESS_THICKNESS = 0.15
#: Keeps the affinity graph connected, without which its eigenvectors would not be unique.
MIN_AFFINITY = 1e-7
#: Roughness is measured on neighborhoods that are large enough to extend across a crossing.
ROUGHNESS_NEIGHBORHOOD_SIZE = 50
#: A tangent space is valid only nearby, so this fraction of the distance along it counts too.
TANGENTIAL_WEIGHT = 0.05


@dataclass(frozen=True)
class ClusteringScale:
    """The parameters of one clustering by tangents."""

    #: The number of points from which each tangent space is estimated.
    neighborhood_size: int
    #: The squared distance between tangent projectors at which affinity falls to 1 / e.
    bandwidth: float
    #: Only every `stride`-th point is clustered, so that the affinities reach that much further.
    stride: int = 1

    @property
    def affinity_neighbor_count(self) -> int:
        """Enough neighbors to extend across a crossing, whose own points are excluded."""
        return 5 * self.neighborhood_size


@serializable("tangent_spaces")
@dataclass(frozen=True)
class TangentSpaces:
    """The tangent space at each sampled point of one manifold."""

    points: Array
    #: The mean of each point's neighborhood.
    centers: Array
    #: Orthonormal columns that span each tangent space.
    bases: Array

    @classmethod
    def from_points(
        cls, points: Array, dimension_count: int, neighborhood_size: int
    ) -> TangentSpaces:
        centers, _, axes = _compute_local_pca(points, neighborhood_size)
        return cls(points, centers, axes[..., -dimension_count:].copy())

    def compute_distances(self, points: Array) -> Array:
        """Return each point's distance from the tangent space of the nearest sampled point."""
        point_distances, nearest = KDTree(self.points).query(points)
        bases = self.bases[nearest]
        normals = points - self.centers[nearest]
        normals -= (normals[:, None] @ bases @ bases.mT)[:, 0]
        normal_distances = np.linalg.norm(normals, axis=1)
        return np.asarray(np.hypot(normal_distances, TANGENTIAL_WEIGHT * point_distances))


def cluster_by_tangents(points: Array, dimensions: Sequence[int], scale: ClusteringScale) -> Array:
    """Return each point's manifold as an index into `dimensions`, or -1 if it was excluded."""
    manifold_count = len(dimensions)
    projectors, thickness = _compute_tangent_projectors(points, dimensions, scale.neighborhood_size)
    included = np.flatnonzero(thickness <= np.median(thickness) + MAX_EXCESS_THICKNESS)
    included = included[:: scale.stride]
    if manifold_count == 1 or len(included) <= manifold_count + 1:
        return np.arange(len(points)) % manifold_count
    affinity = _build_affinity(points[included], projectors[included], scale)
    clusters = cluster_graph(affinity, manifold_count)
    # Match the clusters to the manifolds in order of dimension.
    ranks = np.trace(projectors[included], axis1=1, axis2=2)
    cluster_sizes = np.bincount(clusters, minlength=manifold_count)
    mean_ranks = np.bincount(clusters, ranks, manifold_count) / np.maximum(cluster_sizes, 1)
    manifold_of_cluster = np.empty(manifold_count, int)
    manifold_of_cluster[np.argsort(mean_ranks.round(6), kind="stable")] = np.argsort(dimensions)
    labels = np.full(len(points), -1)
    labels[included] = manifold_of_cluster[clusters]
    return labels


def fit_tangent_spaces(
    points: Array, labels: Array, dimensions: Sequence[int], neighborhood_size: int
) -> tuple[TangentSpaces, ...]:
    """Return the tangent spaces of each cluster. An empty cluster gets those of all the points."""
    clusters = (points[labels == label] for label in range(len(dimensions)))
    return tuple(
        TangentSpaces.from_points(cluster if len(cluster) else points, count, neighborhood_size)
        for cluster, count in zip(clusters, dimensions, strict=True)
    )


def compute_roughness(points: Array, labels: Array, dimensions: Sequence[int]) -> float:
    """Return the mean fraction of local variance that is normal to a cluster. Folds raise it."""
    total = 0.0
    for label, dimension_count in enumerate(dimensions):
        if len(cluster := points[labels == label]):
            total += compute_normal_fractions(cluster, dimension_count).sum()
    return total / len(points)


def compute_normal_fractions(points: Array, dimension_count: int) -> Array:
    """Return the fraction of each neighborhood's variance beyond `dimension_count` axes."""
    variances = _compute_local_pca(points, ROUGHNESS_NEIGHBORHOOD_SIZE)[1][:, ::-1]
    normal_variances = variances[:, dimension_count:].sum(axis=1)
    return np.asarray(normal_variances / np.maximum(variances.sum(axis=1), 1e-300))


def _compute_local_pca(points: Array, neighborhood_size: int) -> tuple[Array, ...]:
    """Return the center, the ascending variances and the axes of each point's neighborhood."""
    neighborhoods = points[_find_nearest_points(points, neighborhood_size)]
    centers = neighborhoods.mean(axis=1)
    neighborhoods -= centers[:, None]
    return centers, *np.linalg.eigh(neighborhoods.mT @ neighborhoods)


def _find_nearest_points(points: Array, count: int) -> Array:
    count = min(count, len(points))
    if points.shape[1] > MAX_TREE_DIMENSION:
        return find_nearest_rows(points, points, count).indices
    return np.asarray(KDTree(points).query(points, range(1, count + 1))[1])


def _compute_tangent_projectors(
    points: Array, dimensions: Sequence[int], neighborhood_size: int
) -> tuple[Array, Array]:
    """Return each tangent projector, of the best-fitting rank in `dimensions`, and thickness.

    The thickness at rank r is about the ratio of singular value r + 1 to singular value r.
    """
    _, variances, axes = _compute_local_pca(points, neighborhood_size)
    singular_values = np.pad(np.sqrt(np.maximum(variances[:, ::-1], 0)), ((0, 0), (0, 1)))
    ranks = np.unique(np.minimum(dimensions, points.shape[1]))
    thickness = singular_values[:, ranks] + MIN_DIRECTION_FRACTION * singular_values[:, :1]
    thickness /= np.maximum(singular_values[:, ranks - 1], 1e-150)
    is_tangent = np.arange(points.shape[1])[::-1] < ranks[thickness.argmin(axis=1), None]
    return (axes * is_tangent[:, None]) @ axes.mT, thickness.min(axis=1)


def _build_affinity(points: Array, projectors: Array, scale: ClusteringScale) -> csr_array:
    neighbors = _find_nearest_points(points, scale.affinity_neighbor_count + 1)[:, 1:]
    flat = projectors.reshape(len(points), -1).astype(np.float32)
    # A projector's squared norm is its rank.
    ranks = np.trace(projectors, axis1=1, axis2=2)
    products = np.column_stack([np.vecdot(flat, flat[column]) for column in neighbors.T])
    squared_distances = ranks[:, None] + ranks[neighbors] - 2 * products
    weights = np.exp(-squared_distances / scale.bandwidth) + MIN_AFFINITY
    indptr = np.arange(len(points) + 1, dtype=np.int32) * neighbors.shape[1]
    indices = neighbors.ravel().astype(np.int32)
    directed = csr_array((weights.ravel(), indices, indptr), (len(points), len(points)))
    return directed + directed.T
