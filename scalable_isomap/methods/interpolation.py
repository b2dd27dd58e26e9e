"""Interpolating an embedding of prototypes by a blend of local affine maps.

Prototype i, at pᵢ with coordinates yᵢ, has a Jacobian Jᵢ fitted to its neighbors. A row x at the
distances d₁ ≤ … ≤ d₄ from its nearest prototypes gets

    y = Σᵢ wᵢ (yᵢ + Jᵢ (x - pᵢ)) / Σᵢ wᵢ,    wᵢ = (1 / dᵢ - 1 / d₄)²,    i = 1, 2, 3.

A weight vanishes where its prototype leaves the nearest three, so y is continuous (Franke and
Nielson, 1980).
"""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.neighbors.index import (
    NeighborIndex,
    SearchParameters,
    SearchResult,
    to_node_indices,
)
from scalable_isomap.neighbors.indexes.ivf import IVFIndex
from scalable_isomap.neighbors.search import sample_recall_nodes, tune_on_queries
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.jit import as_unsigned, vector_kernel
from scalable_isomap.runtime.storage.serialization import serializable

#: The prototypes that are found for each row. The last one only scales the others' weights.
SEARCHED_PROTOTYPE_COUNT = 4
#: On more nodes than this, tuning the search for them would cost more than it saves.
MAX_TUNED_NODE_COUNT = 2**15
#: A Jacobian is fitted to up to this many neighbors.
MAX_FITTED_NEIGHBOR_COUNT = 16
#: Directions with under this fraction of a neighborhood's variance are curvature, and are damped.
RIDGE_FRACTION = 1e-2
#: Two prototypes are blended only if their coordinates are within this many times the sum of their
#: neighborhood radii. Further apart, they lie on different layers.
MAX_SEPARATION_RATIO = 2
#: Added to the nearest prototype's weight, for a row that is equally far from all four.
FIRST_WEIGHT_FLOOR = 1e-30


@serializable("affine_interpolation")
@dataclass(frozen=True)
class AffineInterpolation:
    """The local affine maps of a graph's nodes."""

    #: Nodes by dimensions by columns, in float32. Sparse rows have no columns here, and blend
    #: their prototypes' coordinates alone.
    jacobians: BlockArray
    #: Each node's median distance to its neighbors, in the embedding.
    radii: BlockArray
    #: The parameters that find a row's nearest nodes. None if those of the graph apply.
    search_parameters: SearchParameters | None = None


@dataclass(frozen=True)
class InterpolatedRows:
    """The coordinates of some rows, with their nearest prototypes and their distances to those."""

    coordinates: Array
    nodes: Array
    distances: Array

    @classmethod
    def concatenate(cls, parts: list[InterpolatedRows]) -> InterpolatedRows:
        return cls(
            np.concatenate([part.coordinates for part in parts]),
            np.concatenate([part.nodes for part in parts]),
            np.concatenate([part.distances for part in parts]),
        )

    def assign_rows(self, rows: Array | slice, source: InterpolatedRows) -> None:
        """Overwrite the entries of `rows` with those of `source`."""
        self.coordinates[rows] = source.coordinates
        self.nodes[rows] = source.nodes
        self.distances[rows] = source.distances


class Interpolator:
    """Interpolates `coordinates`, which belong to the nodes of `graph`."""

    def __init__(
        self, graph: NeighborGraph, coordinates: BlockArray, interpolation: AffineInterpolation
    ) -> None:
        self.graph = graph
        self.coordinates = coordinates
        self.interpolation = interpolation
        self.searched_count = min(SEARCHED_PROTOTYPE_COUNT, len(graph.index))

    def interpolate_queries(self, queries: Matrix) -> InterpolatedRows:
        """Interpolate prepared rows."""
        index = self.graph.index
        nearest = self._find_nearest(queries)
        coordinates, coordinate_indices = self.coordinates.gather(nearest.indices)
        radii, radius_indices = self.interpolation.radii.gather(nearest.indices)
        jacobians, jacobian_indices = self.interpolation.jacobians.gather(nearest.indices)
        if index.is_sparse:
            queries = points = np.empty((len(nearest.indices), 0))
            point_indices = np.zeros_like(nearest.indices)
        else:
            points, point_indices = index.gather_rows(nearest.indices)
        interpolated = np.zeros((len(nearest.indices), coordinates.shape[1]))
        _blend_affine_maps(
            queries=np.require(queries, requirements=["C", "W"]),
            distances=nearest.distances,
            points=points,
            point_indices=point_indices,
            coordinates=coordinates,
            coordinate_indices=coordinate_indices,
            jacobians=jacobians,
            jacobian_indices=jacobian_indices,
            radii=radii[radius_indices],
            interpolated=interpolated,
        )
        return InterpolatedRows(interpolated, nearest.indices[:, 0], nearest.distances[:, 0])

    def _find_nearest(self, queries: Matrix) -> SearchResult:
        parameters = self.interpolation.search_parameters or self.graph.neighbors.search_parameters
        return self.graph.index.find_nearest(queries, self.searched_count, parameters)


def fit_interpolation(
    context: ExecutionContext,
    graph: NeighborGraph,
    coordinates: Array,
    sample: NeighborIndex | None = None,
) -> AffineInterpolation:
    """Fit each node's Jacobian to the differences between it and its neighbors.

    The search for the nearest nodes is tuned on the rows of `sample`, or else on the nodes.
    """
    index = graph.index
    node_count, dimension_count = coordinates.shape
    column_count = 0 if index.is_sparse else index.get_rows(np.zeros(1, np.int32)).shape[1]
    k = min(graph.neighbors.k or MAX_FITTED_NEIGHBOR_COUNT, MAX_FITTED_NEIGHBOR_COUNT)
    jacobians = np.zeros((node_count, dimension_count, column_count), np.float32)
    radii = np.empty(node_count)

    def fit_block(block: slice) -> None:
        nodes = to_node_indices(block)
        lists = graph.neighbors.get_padded_lists(nodes, k)
        lists = np.where(lists < 0, nodes[:, None], lists)  # padding has zero offsets
        differences = coordinates[lists] - coordinates[block, None]
        lengths = np.sort(np.linalg.norm(differences, axis=2), axis=1)
        padding_counts = np.count_nonzero(lists == nodes[:, None], axis=1)
        median_ranks = np.minimum((k + padding_counts) // 2, k - 1)
        radii[block] = lengths[np.arange(len(nodes)), median_ranks]
        if column_count:
            points, indices = index.gather_rows(lists)
            offsets = np.subtract(points[indices], index.get_rows(nodes)[:, None], dtype=float)
            jacobians[block] = _solve_ridge_regression(offsets, differences)

    blocks = Blocks.from_row_bytes(
        node_count, 16 * k * (column_count + k), max(node_count / 4, 256)
    )
    context.thread_executor.map(fit_block, list(blocks))
    return AffineInterpolation(
        context.persist_array("jacobians", jacobians)
        if column_count
        else BlockArray.from_array(jacobians),
        context.persist_array("radii", radii),
        _tune_search(index, sample or index),
    )


def _tune_search(index: NeighborIndex, sample: NeighborIndex) -> SearchParameters | None:
    if not isinstance(index, IVFIndex) or len(index) > MAX_TUNED_NODE_COUNT:
        return None
    queries = sample.get_rows(sample_recall_nodes(sample, 0))
    return tune_on_queries(index, queries, min(SEARCHED_PROTOTYPE_COUNT, len(index)))


def _solve_ridge_regression(offsets: Array, differences: Array) -> Array:
    """Return J with differences ≈ offsets Jᵀ for each neighborhood, by twice-iterated ridge.

    The second iteration removes the shrinkage along the tangent directions.
    """
    is_narrow = offsets.shape[2] < offsets.shape[1]
    grams = offsets.mT @ offsets if is_narrow else offsets @ offsets.mT
    ridges = RIDGE_FRACTION * np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-300
    inverses = np.linalg.inv(grams + ridges * np.eye(grams.shape[1]))
    solutions = inverses @ (offsets.mT @ differences if is_narrow else differences)
    solutions += ridges * (inverses @ solutions)
    return np.asarray(solutions.mT if is_narrow else solutions.mT @ offsets)


@vector_kernel
def _blend_affine_maps(
    queries: Array,
    distances: Array,
    points: Array,
    point_indices: Array,
    coordinates: Array,
    coordinate_indices: Array,
    jacobians: Array,
    jacobian_indices: Array,
    radii: Array,
    interpolated: Array,
) -> None:
    """Evaluate the module's formula for each query. `interpolated` starts as zeros."""
    last_rank = distances.shape[1] - 1
    dimension_count = coordinates.shape[1]
    offset = np.empty(queries.shape[1])
    for query in range(len(queries)):
        first_node = as_unsigned(coordinate_indices[query, 0])
        total_weight = 0.0
        for rank in range(max(last_rank, 1)):
            node = as_unsigned(coordinate_indices[query, rank])
            # In units of the first distance, so that a row at a prototype has finite weights.
            ratio = distances[query, 0] / distances[query, rank] if distances[query, rank] else 1.0
            last_ratio = distances[query, 0] / distances[query, last_rank]
            weight = (ratio - last_ratio) ** 2 + (FIRST_WEIGHT_FLOOR if rank == 0 else 0.0)
            separation = 0.0
            for axis in range(dimension_count):
                separation += (coordinates[node, axis] - coordinates[first_node, axis]) ** 2
            if separation > (MAX_SEPARATION_RATIO * (radii[query, 0] + radii[query, rank])) ** 2:
                continue
            point = as_unsigned(point_indices[query, rank])
            jacobian = as_unsigned(jacobian_indices[query, rank])
            for column in range(len(offset)):
                offset[column] = np.float64(queries[query, column]) - points[point, column]
            for axis in range(dimension_count):
                value = 0.0
                for column in range(len(offset)):
                    value += jacobians[jacobian, axis, column] * offset[column]
                interpolated[query, axis] += weight * (coordinates[node, axis] + value)
            total_weight += weight
        for axis in range(dimension_count):
            interpolated[query, axis] /= total_weight
