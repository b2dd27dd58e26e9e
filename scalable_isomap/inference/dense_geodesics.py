"""The matrix of all geodesic distances, and Isomap's cost on it."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.inference.queries import compute_geodesic_distances
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import BLOCK_BYTES, Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: Up to this many rows, SciPy finds the paths in float64. Beyond, float32 is ten times as fast.
MAX_FLOAT64_ROW_COUNT = 1000


def compute_geodesic_matrix(context: ExecutionContext, model: Model) -> Array:
    """Return the distances between all training rows, or raise BudgetError if they do not fit."""
    matrix_bytes = 8 * model.row_count**2
    estimate = ResourceEstimate(
        "dense matrix of geodesic distances",
        shared_bytes=matrix_bytes,
        thread_bytes=min(2 * matrix_bytes, 4 * BLOCK_BYTES),
        hint="use geodesic_distances(rows) and residual_variance_",
    )
    context.reserve_memory([estimate])
    if model.row_count > MAX_FLOAT64_ROW_COUNT or model.quantization or model.missing_row_count:
        return compute_geodesic_distances(context, model, np.arange(model.row_count))
    row_to_node = model.graph.index.node_mapping.row_to_node[:]
    return np.asarray(dijkstra(_measure_edges(model.graph))[np.ix_(row_to_node, row_to_node)])


def compute_reconstruction_error(model: Model, distances: Array) -> float:
    """Return ‖K(D) - K(E)‖ / n, where K(D) = -½ H D² H and E has the embedded distances.

    Each merged component is centered separately, since no path joins two of them.
    """
    labels = model.expand_to_rows(model.graph.components.merged_labels, -1)
    embedding = model.embedding[:]
    squared_norm = 0.0
    for label in range(model.graph.components.merged_component_count):
        rows = np.flatnonzero(labels == label)
        points = embedding[rows]
        column_sums = np.zeros(len(rows))
        for block in Blocks.from_row_bytes(len(rows), 24 * len(rows)):
            differences = distances[np.ix_(rows[block], rows)] ** 2
            differences -= cdist(points[block], points, "sqeuclidean")
            differences -= differences.mean(axis=1, keepdims=True)
            squared_norm += float(np.vdot(differences, differences))
            column_sums += differences.sum(axis=0)
        squared_norm -= float(column_sums @ column_sums) / len(rows)  # centers the columns too
    return float(max(squared_norm, 0) ** 0.5 / 2 / np.count_nonzero(labels >= 0))


def _measure_edges(graph: NeighborGraph) -> csr_array:
    """Return the adjacency matrix, with Euclidean edges measured again in float64."""
    matrix = graph.adjacency.to_csr().astype(np.float64)
    index = graph.index
    if index.metric.is_euclidean and not index.is_sparse:
        points = index.get_rows(np.arange(len(index), dtype=np.int32))
        for node, (start, stop) in enumerate(zip(matrix.indptr, matrix.indptr[1:], strict=False)):
            neighbors = points[matrix.indices[start:stop]]
            squared_distances = cdist(points[node, None], neighbors, "sqeuclidean")[0]
            matrix.data[start:stop] = index.metric.convert_squared_distances(squared_distances)
    return matrix
