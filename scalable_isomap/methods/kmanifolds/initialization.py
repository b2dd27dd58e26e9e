"""The first assignment of k-manifolds, from the tangent spaces of a sample."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Matrix
from scalable_isomap.features.pca import PcaStep, fit_pca
from scalable_isomap.methods.kmanifolds.tangents import (
    ClusteringScale,
    TangentSpaces,
    cluster_by_tangents,
    compute_normal_fractions,
    compute_roughness,
    fit_tangent_spaces,
)
from scalable_isomap.neighbors.index import NeighborIndex, to_node_indices
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import serializable

#: The sample has this many nodes, unless they exceed `MAX_SAMPLE_BYTES`.
SAMPLE_NODE_COUNT = 3000
MAX_SAMPLE_BYTES = 2**24
#: The sample is projected onto this many principal components.
SAMPLE_COLUMN_COUNT = 16
#: With over this fraction of local variance off the manifolds, noise can hide their tangents.
MAX_NORMAL_FRACTION = 0.04
#: The sample is then halved, if that multiplies the fraction by less than this.
MAX_SUBSAMPLED_RATIO = 0.9
#: It is not halved below this size, at which neighborhoods span a manifold's curvature.
MIN_SAMPLE_NODE_COUNT = 300
#: The peak memory of clustering the sample at one scale: its affinities, and their factor.
INITIALIZATION_BYTES = 130_000_000
#: Small neighborhoods suit clean data, and large ones noisy data. The first smooth one is used.
CANDIDATE_SCALES = (
    ClusteringScale(10, 0.01),
    ClusteringScale(10, 0.05),
    ClusteringScale(24, 0.01),
    ClusteringScale(24, 0.1),
    ClusteringScale(60, 0.05),
    # The manifolds overlap along a shallow crossing, which this scale's affinities reach across.
    ClusteringScale(60, 0.02, stride=4),
)
#: A clustering is smooth if its roughness is within this factor of the least. Larger scales follow
#: curvature less well, so they are used only where the smaller ones leave a fold.
MAX_ROUGHNESS_RATIO = 1.1
#: Tangent spaces need neighborhoods of this size to extend across a crossing.
MIN_NEIGHBORHOOD_SIZE = 24
#: Near a shallow crossing the geodesics barely differ, so distance from a manifold counts more.
OFFSET_WEIGHT = 4


@serializable("manifold_tangents")
@dataclass(frozen=True)
class ManifoldTangents:
    """The tangent spaces of each manifold, in the principal components of a sample."""

    pca: PcaStep
    tangent_spaces: tuple[TangentSpaces, ...]

    def compute_offsets(self, rows: Matrix) -> Array:
        """Return each row's weighted distance from each manifold, as a term of its residual."""
        points = self.pca(rows).astype(np.float64)
        distances = [spaces.compute_distances(points) for spaces in self.tangent_spaces]
        return (OFFSET_WEIGHT * np.column_stack(distances)).astype(np.float32)


def fit_manifold_tangents(
    context: ExecutionContext,
    index: NeighborIndex,
    is_inlier: Array,
    dimensions: tuple[int, ...],
    seed: int,
) -> ManifoldTangents:
    """Cluster a sample of the inliers by tangent direction, and fit each cluster's tangents."""
    count = min(SAMPLE_NODE_COUNT, len(index), max(int(MAX_SAMPLE_BYTES / index.row_bytes), 64))
    nodes = np.sort(np.random.default_rng(seed).choice(len(index), count, replace=False))
    rows = index.get_rows(nodes[is_inlier[nodes]].astype(np.int32))
    pca = fit_pca(context, as_rows(rows), min(SAMPLE_COLUMN_COUNT, *rows.shape))
    points = _subsample_noisy_points(pca(rows).astype(np.float64), max(dimensions))

    def fit_candidate(scale: ClusteringScale) -> tuple[tuple[TangentSpaces, ...], float]:
        labels = cluster_by_tangents(points, dimensions, scale)
        neighborhood_size = max(scale.neighborhood_size, MIN_NEIGHBORHOOD_SIZE)
        tangent_spaces = fit_tangent_spaces(points, labels, dimensions, neighborhood_size)
        # Every point is assigned, since a fold would hide among the excluded ones.
        distances = [spaces.compute_distances(points) for spaces in tangent_spaces]
        return tangent_spaces, compute_roughness(points, np.argmin(distances, axis=0), dimensions)

    # Geodesics cannot choose among these, since a manifold folded at a crossing is just as flat.
    candidates, roughness = zip(
        *context.thread_executor.map(fit_candidate, CANDIDATE_SCALES), strict=True
    )
    is_smooth = np.less_equal(roughness, MAX_ROUGHNESS_RATIO * min(roughness))
    return ManifoldTangents(pca, candidates[int(is_smooth.argmax())])


def _subsample_noisy_points(points: Array, dimension_count: int) -> Array:
    """Halve `points` until their neighborhoods are much wider than the noise."""
    fraction = np.median(compute_normal_fractions(points, dimension_count))
    while fraction > MAX_NORMAL_FRACTION and len(points) >= 2 * MIN_SAMPLE_NODE_COUNT:
        halved_fraction = np.median(compute_normal_fractions(points[::2], dimension_count))
        if halved_fraction > MAX_SUBSAMPLED_RATIO * fraction:
            break
        points = points[::2]
        fraction = halved_fraction
    return points


def compute_node_offsets(
    context: ExecutionContext, index: NeighborIndex, tangents: ManifoldTangents
) -> Array:
    """Return `tangents.compute_offsets` of every node."""
    blocks = Blocks.from_row_bytes(
        len(index), index.row_bytes + 8 * tangents.pca.axes.shape[1] ** 2
    )
    return np.vstack(context.map("tangents", _compute_block_offsets, blocks, index, tangents))


def _compute_block_offsets(index: NeighborIndex, tangents: ManifoldTangents, block: slice) -> Array:
    return tangents.compute_offsets(index.get_rows(to_node_indices(block)))
