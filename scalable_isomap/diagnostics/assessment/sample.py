"""The sample of a model's nodes that the assessment uses, whose size is bounded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import eye_array

from scalable_isomap.data.sparse_columns import hash_columns
from scalable_isomap.diagnostics.geodesic import resolve_landmark_mds
from scalable_isomap.diagnostics.inputs import to_dense
from scalable_isomap.diagnostics.sampling import get_stored_column_count, sample_indices
from scalable_isomap.inference.resources import estimate_index_bytes
from scalable_isomap.methods.isomap.fitting import RESIDUAL_DIMENSION_COUNT, select_inliers
from scalable_isomap.methods.isomap.landmark_mds import triangulate_nodes
from scalable_isomap.methods.model import Model
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: The sample has up to this many nodes, and up to `MAX_VALUE_COUNT` values.
MAX_NODE_COUNT = 8192
MAX_VALUE_COUNT = 2**21
#: Wider rows are hashed into 2 to this power of columns, which changes a distance by about 2%.
COLUMN_BIT_COUNT = 10
MAX_COLUMN_COUNT = 2**COLUMN_BIT_COUNT
#: The local geometry is measured in up to this many principal components.
MAX_PROJECTED_COLUMN_COUNT = 32
#: The axes' scales are measured on one edge of each of this many nodes.
SCALE_EDGE_COUNT = 512
#: That edge leads to the neighbor of up to this rank. A nearer one may be a near-duplicate.
SCALE_NEIGHBOR_RANK = 8
#: The memory of the work arrays, of each sampled value's copies, and of each node's masks.
FIXED_BYTES = 20e6
BYTES_PER_VALUE = 32
BYTES_PER_NODE = 20


@dataclass(frozen=True)
class Sample:
    """Random inlier nodes of the largest merged component, and its extreme nodes on each axis."""

    nodes: Array
    #: Their centered rows. For a metric that is not Euclidean, their Isomap coordinates.
    values: Array
    #: The sum of each row. None if `values` are Isomap coordinates.
    row_sums: Array | None
    embedding: Array
    #: Their centered embedding, with each axis scaled so that its gradient is about 1.
    coordinates: Array

    def __len__(self) -> int:
        return len(self.values)

    @property
    def has_rows(self) -> bool:
        """Whether `values` have the input's own local geometry."""
        return self.row_sums is not None

    @cached_property
    def points(self) -> Array:
        """`values` in a subspace that holds most of their variance, by a randomized PCA."""
        values = self.values
        if values.shape[1] <= MAX_PROJECTED_COLUMN_COUNT:
            return values
        shape = values.shape[1], MAX_PROJECTED_COLUMN_COUNT
        basis = np.random.default_rng(0).standard_normal(shape)
        for _ in range(2):
            basis = np.linalg.qr(values.T @ (values @ basis))[0]
        return np.asarray(values @ basis)


def estimate_assessment_resources(model: Model) -> ResourceEstimate:
    """Estimate the memory of drawing a sample and of measuring it."""
    node_count = model.node_count
    width = model.column_count + model.result.coordinates.shape[1]
    value_count = min(min(node_count, MAX_NODE_COUNT) * width, MAX_VALUE_COUNT)
    work_bytes = FIXED_BYTES + BYTES_PER_VALUE * value_count + BYTES_PER_NODE * node_count
    return ResourceEstimate("assessment", work_bytes + estimate_index_bytes(model.graph.index))


def draw_sample(context: ExecutionContext, model: Model) -> Sample:
    """Sample the graph's nodes, so that the cost does not depend on the interpolated rows."""
    graph = model.graph
    index = graph.index
    has_rows = index.stores_rows and index.metric.is_euclidean
    column_count = min(get_stored_column_count(index), MAX_COLUMN_COUNT) if has_rows else 1
    is_candidate = select_inliers(graph) & (graph.components.merged_labels[:] == 0)
    candidates = np.flatnonzero(is_candidate).astype(np.int32)
    nodes = sample_indices(candidates, min(MAX_NODE_COUNT, MAX_VALUE_COUNT // column_count), seed=0)
    # A localized axis may be extreme on so few nodes that a random sample has none.
    extreme_nodes = _find_extreme_nodes(model.result.coordinates, is_candidate)
    nodes = np.union1d(nodes, extreme_nodes).astype(np.int32)

    sources = sample_indices(len(nodes), SCALE_EDGE_COUNT, seed=0)
    lists = graph.neighbors.get_padded_lists(nodes[sources], SCALE_NEIGHBOR_RANK)
    lists = np.column_stack([nodes[sources], lists])
    targets = lists[np.arange(len(lists)), np.count_nonzero(lists >= 0, axis=1) - 1]
    read_nodes = np.r_[nodes, targets]
    row_sums = None
    if has_rows:
        values, row_sums = _read_rows(index, read_nodes)
        row_sums = row_sums[: len(nodes)]
    else:
        values = _compute_isomap_coordinates(context, model, read_nodes)
    values -= values[: len(nodes)].mean(axis=0)
    embedding = model.result.coordinates.take(read_nodes).astype(np.float64)
    coordinates = embedding - embedding[: len(nodes)].mean(axis=0)

    # In units of the mean edge. A unit gradient has a mean step of about √(2 / πd) along it.
    edge_length = np.linalg.norm(values[len(nodes) :] - values[sources], axis=1).mean() or 1
    steps = np.abs(coordinates[len(nodes) :] - coordinates[sources]).mean(axis=0)
    coordinates /= np.where(steps > 0, steps, 1) * np.sqrt(coordinates.shape[1] * np.pi / 2)
    values /= edge_length
    return Sample(
        nodes=nodes,
        values=values[: len(nodes)],
        row_sums=None if row_sums is None else row_sums / edge_length,
        embedding=embedding[: len(nodes)],
        coordinates=coordinates[: len(nodes)],
    )


def _find_extreme_nodes(coordinates: BlockArray, is_candidate: Array) -> Array:
    """Return the candidates that have the minimum or the maximum of an axis."""
    extreme_nodes = np.empty(0, np.int64)
    extreme_values = np.empty((0, coordinates.shape[1]))
    for block in coordinates.list_row_blocks():
        nodes = np.r_[extreme_nodes, block.start + np.flatnonzero(is_candidate[block])]
        values = np.vstack([extreme_values, coordinates[block][is_candidate[block]]])
        if len(nodes):
            indices = np.r_[values.argmin(axis=0), values.argmax(axis=0)]
            extreme_nodes = nodes[indices]
            extreme_values = values[indices]
    return extreme_nodes


def _read_rows(index: NeighborIndex, nodes: Array) -> tuple[Array, Array]:
    """Return the rows of `nodes`, in at most `MAX_COLUMN_COUNT` dense columns, and their sums."""
    column_count = get_stored_column_count(index)
    sketch = None
    if column_count > MAX_COLUMN_COUNT and not index.is_sparse:
        sketch = hash_columns(eye_array(column_count, format="csr"), COLUMN_BIT_COUNT)
    values = np.empty((len(nodes), min(column_count, MAX_COLUMN_COUNT)))
    row_sums = np.empty(len(nodes))
    order = np.argsort(nodes)  # so that each stored chunk is read about once
    for block in Blocks.from_row_bytes(len(nodes), 4 * index.row_bytes):
        rows = index.get_rows(nodes[order[block]]).astype(np.float64)
        row_sums[order[block]] = rows.sum(axis=1)
        values[order[block]] = to_dense(
            hash_columns(rows, COLUMN_BIT_COUNT) if sketch is None else rows @ sketch
        )
    return values, row_sums


def _compute_isomap_coordinates(context: ExecutionContext, model: Model, nodes: Array) -> Array:
    graph, landmark_mds = resolve_landmark_mds(context, model)
    coordinates = triangulate_nodes(
        landmark_mds.landmark_distances,
        landmark_mds.triangulation.truncate_dimensions(RESIDUAL_DIMENSION_COUNT),
        nodes,
        graph.components.merged_labels.take(nodes),
    )
    return coordinates.astype(np.float64)
