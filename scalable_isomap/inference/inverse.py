"""From points of the embedding back to rows.

A point is written as a barycentric combination of its nearest embedded nodes, and the same weights
are applied to those nodes' rows. A model of prototypes combines the rows that it keeps, and its
prototypes where those rows leave a gap, such as between scan lines. A point that no nodes
surround gets its nearest node's row, so that nothing is extrapolated across a gap.
"""

import warnings
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, issparse

from scalable_isomap.data.rows import Matrix, Rows, StoredRows
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.inference.resources import (
    BLOCKS_PER_TASK,
    FEWER_ROWS_HINT,
    estimate_index_bytes,
    reserve_query_memory,
)
from scalable_isomap.methods.lle.local_models import Neighborhoods, compute_barycentric_weights
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.plan import make_index_plan
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.deduplication import find_missing_rows
from scalable_isomap.neighbors.index import NeighborIndex, SearchResult
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import BLOCK_BYTES, Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: The rows that are combined, unless the embedding has so many dimensions that it needs more.
NEIGHBOR_COUNT = 12
#: Large weights amplify what the coordinates do not explain, so noisy data needs a larger value.
CANDIDATE_REGULARIZATIONS = (1e-3, 1e-2, 0.1, 1.0)
#: The regularization is chosen by leave-one-out reconstruction of this many rows.
VALIDATION_ROW_COUNT = 256
#: The probability that a point among uniformly random nodes is taken to lie in a gap. It is this
#: small because shortest paths widen the voids of a random sample.
FALSE_GAP_PROBABILITY = 1e-9
#: Weights whose sum of squares (the point's leverage) exceeds 1 amplify the differences between
#: rows, and are damped. Held-out rows at a boundary reach 2, and a point above this is uncovered.
MAX_LEVERAGE = 4
#: A warning lists the indices of this many outside points.
MAX_LISTED_POINT_COUNT = 5


class InverseMap:
    """A model's inverse map. Constructing one builds a search index of the embedding."""

    def __init__(self, context: ExecutionContext, model: Model) -> None:
        if not model.graph.index.stores_rows:
            raise InputError(
                "a fit on precomputed distances has no rows to reconstruct; fit on rows"
            )
        reserve_query_memory(context, _estimate_construction(model), model)
        self.column_count = model.column_count
        self.dimension_count = model.result.coordinates.shape[1]
        features = model.features
        #: A row, and the two copies that its caller makes to invert any feature steps.
        self.result_row_bytes = 8 * model.column_count + 16 * features.column_count * bool(
            features.steps
        )
        graph = model.graph
        merged_labels = graph.components.merged_labels[:]
        #: From the finest to the coarsest. A point takes the first that covers it.
        self.levels: list[_InverseLevel] = []
        if model.quantization:
            rows = model.get_input_rows(np.arange(len(model.row_index)))
            nodes = graph.index.node_mapping.row_to_node.take(rows)
            row_level = _InverseLevel(
                context,
                index=model.row_index,
                coordinates=BlockArray.from_array(model.embedding.take(rows)),
                merged_labels=merged_labels[nodes],
                is_isolated=graph.is_isolated[nodes],
                column_count=model.column_count,
            )
            self.levels.append(row_level)
        node_level = _InverseLevel(
            context,
            index=graph.index,
            coordinates=model.result.coordinates,
            merged_labels=merged_labels,
            is_isolated=graph.is_isolated,
            column_count=model.column_count,
        )
        self.levels.append(node_level)

    def reconstruct_rows(self, context: ExecutionContext, points: Rows) -> Array:
        """Return the row at each of `points`, with a warning for those outside the data."""
        if points.shape[1] != self.dimension_count:
            raise InputError(
                f"the points have {points.shape[1]:,} columns, and the embedding has "
                f"{self.dimension_count}; give one coordinate for each of its dimensions"
            )
        result_bytes = len(points) * self.result_row_bytes
        indexes = [index for level in self.levels for index in (level.index, level.embedding_index)]
        point_bytes = self.levels[0].point_bytes
        estimate = ResourceEstimate(
            "rows",
            shared_bytes=result_bytes + sum(map(estimate_index_bytes, indexes)),
            thread_bytes=3 * min(BLOCK_BYTES, len(points) * point_bytes) + points.read_bytes,
            hint=FEWER_ROWS_HINT,
        )
        reserve_query_memory(context, estimate, *indexes)
        rows = np.full((len(points), self.column_count), np.nan)
        is_outside = np.zeros(len(points), bool)

        def reconstruct_block(block: slice) -> None:
            values = points.read(block)
            pending = np.flatnonzero(~find_missing_rows(values, block.start, points.allows_missing))
            values = _to_dense(values).astype(float)
            for level in self.levels:
                if len(pending):
                    level_rows, is_uncovered = level.reconstruct_points(values[pending])
                    # A point that no level covers keeps the nearest row of the finest.
                    is_used = ~is_uncovered | (level is self.levels[0])
                    rows[block][pending[is_used]] = level_rows[is_used]
                    pending = pending[is_uncovered]
            is_outside[block][pending] = True

        blocks = Blocks.from_row_bytes(len(points), point_bytes)
        context.thread_executor.map(reconstruct_block, list(blocks))
        if is_outside.any():
            message = _describe_outside_points(np.flatnonzero(is_outside))
            warnings.warn(message, EmbeddingWarning, stacklevel=3)
        return rows


class _InverseLevel:
    """The inverse map through the nodes of one index. Each array has an entry for each node."""

    def __init__(
        self,
        context: ExecutionContext,
        *,
        index: NeighborIndex,
        coordinates: BlockArray,
        merged_labels: Array,
        is_isolated: Array,
        column_count: int,
    ) -> None:
        self.index = index
        self.merged_labels = merged_labels
        self.is_isolated = is_isolated
        self.column_count = column_count
        settings = replace(context.resources.settings, n_components=1, neighbors_algorithm="exact")
        points = StoredRows(coordinates)
        plan = make_index_plan(points, settings)
        context.reserve_memory(plan.estimates, in_addition=True)
        self.embedding_index = index_rows(context.create_scratch_context(), points, settings, plan)
        self.neighbor_count = min(
            max(NEIGHBOR_COUNT, 2 * coordinates.shape[1] + 2), len(self.embedding_index)
        )
        self.point_bytes = self.neighbor_count * (8 * column_count + 16 * self.neighbor_count)
        self.regularization = self._choose_regularization()

    def reconstruct_points(self, points: Array) -> tuple[Array, Array]:
        """Return the row at each of `points`, and whether the nodes leave the point uncovered.

        An uncovered point gets the row of its nearest node.
        """
        neighbors = self.embedding_index.find_nearest(points, self.neighbor_count)
        weights = self._compute_weights(points, neighbors, self.regularization)
        is_uncovered = _is_in_gap(neighbors, points.shape[1])
        is_uncovered |= np.square(weights).sum(axis=1) > MAX_LEVERAGE
        weights = _damp_weights(weights)
        weights[is_uncovered] = np.arange(self.neighbor_count) == 0
        return self._combine_rows(neighbors, weights), is_uncovered

    def _choose_regularization(self) -> float:
        index = self.embedding_index
        count = min(
            Blocks.from_row_bytes(0, self.point_bytes, VALIDATION_ROW_COUNT).size, len(index)
        )
        sample = np.linspace(0, len(index) - 1, count).astype(np.int32)
        points = index.get_rows(sample)
        neighbors = index.find_node_neighbors(sample, self.neighbor_count - 1)
        expected = self.index.get_rows(index.node_mapping.node_to_row.take(sample))
        expected = _to_dense(expected)[:, : self.column_count]
        # An isolated row cannot be reconstructed, and its error would decide the sum.
        is_inlier = ~self.is_isolated[index.node_mapping.node_to_row.take(sample)]

        def compute_error(regularization: float) -> float:
            weights = self._compute_weights(points, neighbors, regularization)
            errors = self._combine_rows(neighbors, weights) - expected
            return float(np.square(errors[is_inlier]).sum())

        return min(CANDIDATE_REGULARIZATIONS, key=compute_error)

    def _get_nodes(self, neighbors: SearchResult) -> Array:
        """Return `neighbors` as nodes of `self.index`, which are the rows of the embedding's."""
        return self.embedding_index.node_mapping.node_to_row.take(neighbors.indices.ravel())

    def _compute_weights(
        self, points: Array, neighbors: SearchResult, regularization: float
    ) -> Array:
        """Return the barycentric weights of `points` on their `neighbors` in one component."""
        merged_labels = self.merged_labels[self._get_nodes(neighbors)]
        merged_labels = merged_labels.reshape(neighbors.indices.shape)
        is_used = merged_labels == merged_labels[:, :1]
        is_used[neighbors.distances[:, 0] == 0, 1:] = False
        neighborhoods = Neighborhoods(points, *self.embedding_index.gather_rows(neighbors.indices))
        return compute_barycentric_weights(neighborhoods, regularization, is_used)

    def _combine_rows(self, neighbors: SearchResult, weights: Array) -> Array:
        indptr = np.arange(len(weights) + 1) * weights.shape[1]
        weight_matrix = csr_array((weights.ravel(), np.arange(weights.size), indptr))
        rows = weight_matrix @ self.index.get_rows(self._get_nodes(neighbors))
        # An angular metric's rows have one more column than the input's.
        return _to_dense(rows)[:, : self.column_count]


def _damp_weights(weights: Array) -> Array:
    """Shrink each point's nonzero weights toward their mean, to a leverage of at most 1."""
    is_used = weights != 0
    uniform = is_used / is_used.sum(axis=1, keepdims=True)
    max_norms = np.sqrt(1 - uniform.max(axis=1, keepdims=True))
    norms = np.linalg.norm(weights - uniform, axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        damped = uniform + (weights - uniform) * (max_norms / norms)
    return np.where(norms > max_norms, damped, weights)


def _is_in_gap(neighbors: SearchResult, dimension_count: int) -> Array:
    """Mark the points whose nearest node is implausibly far, given the distance of their k-th.

    Among uniformly random nodes, the empty ball's fraction of the volume of the ball that holds k
    has the distribution Beta(1, k - 1), at any density.
    """
    k = neighbors.distances.shape[1]
    max_fraction = 1 - FALSE_GAP_PROBABILITY ** (1 / max(k - 1, 1))
    max_ratio = max_fraction ** (1 / dimension_count)
    return np.asarray(neighbors.distances[:, 0] > max_ratio * neighbors.distances[:, -1])


def _estimate_construction(model: Model) -> ResourceEstimate:
    """Estimate the memory of an `InverseMap`: its labels, and a tree of each level's points."""
    node_count = model.node_count + (len(model.row_index) if model.quantization else 0)
    dimension_count = model.result.coordinates.shape[1]
    index_bytes = estimate_index_bytes(model.row_index)
    # Deduplication takes 44 bytes for each point, and a tree with its copy 19 for each value.
    point_bytes = 16 + max(44, 24 + 19 * dimension_count)
    validation_bytes = min(BLOCKS_PER_TASK * BLOCK_BYTES, 2**17 * model.column_count)
    return ResourceEstimate(
        "inverse map", index_bytes + node_count * point_bytes + validation_bytes
    )


def _to_dense(values: Matrix) -> Array:
    return np.asarray(values.toarray() if issparse(values) else values)


def _describe_outside_points(indices: Array) -> str:
    listed = ", ".join(map(str, indices[:MAX_LISTED_POINT_COUNT]))
    ellipsis = ", …" if len(indices) > MAX_LISTED_POINT_COUNT else ""
    return (
        f"{len(indices):,} point(s) lie outside the region that the data covers (indices {listed}"
        f"{ellipsis}), so each got the nearest training row; choose points within the embedding"
    )
