"""Queries on a fitted model's graph, with arguments and results indexed by input row."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph, build_neighbor_graph
from scalable_isomap.graph.shortest_paths import compute_distances, partition_searches
from scalable_isomap.inference.resources import (
    estimate_graph_pass,
    estimate_index_bytes,
    reserve_query_memory,
)
from scalable_isomap.inference.row_arrays import resolve_row_indices
from scalable_isomap.inference.training_input import reopen_training_rows
from scalable_isomap.methods.base import get_method
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.metric import PreparedRows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import BLOCK_BYTES, Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: SciPy's predecessor of a source, or of a node that no path reaches.
NO_PREDECESSOR = -9999
#: The training input is taken to be unchanged if this many sampled rows are.
COMPARED_ROW_COUNT = 32
#: The peak of `build_row_matrix` for each entry: the nodes' matrix, and its selection of rows.
MATRIX_BYTES_PER_ENTRY = 32
#: The memory of `find_geodesic_path` for each entry of the graph: its copy, and SciPy's in float64.
PATH_BYTES_PER_ENTRY = 20


def build_row_graph(context: ExecutionContext, model: Model, rows: Rows | None) -> NeighborGraph:
    """Return a graph in which every distinct training row is a node.

    If the model has prototypes, it is built now. If the model keeps only a sample, that needs the
    training input: `rows`, or else the model's files. This reserves for `build_row_matrix` too.
    """
    reserve_query_memory(context, _estimate_row_matrix(model), model)
    if model.quantization is None:
        return model.graph
    settings = replace(Settings(**model.parameters), graph_size="all")
    context = context.create_scratch_context()
    index = model.row_index
    if model.sample_rows is not None:
        rows = reopen_training_rows(context, model) if rows is None else rows
        if rows is None or not _has_sample_rows(model, rows):
            raise InputError(
                f"this query needs all {model.row_count:,} training rows, but the model keeps "
                "only a sample, and its input is unavailable or has changed; fit with "
                f"{format_option('graph_size', 'all')}"
            )
        index = index_rows(context, rows, settings)
    parameters = get_method(settings.method).get_graph_parameters(settings)
    return build_neighbor_graph(context, index, replace(parameters, disconnected="separate"))


def _estimate_row_matrix(model: Model) -> ResourceEstimate:
    """Estimate the memory of the matrix of all training rows, and of any search that it needs."""
    neighbor_count = model.neighbor_count or len(model.graph.adjacency.indices) / model.node_count
    matrix_bytes = model.row_count * (MATRIX_BYTES_PER_ENTRY * neighbor_count + 32)
    if model.quantization is None:
        return ResourceEstimate("neighbor graph", matrix_bytes)
    index_bytes = estimate_index_bytes(model.row_index, in_new_process=True)
    index_bytes *= model.row_count / len(model.row_index)
    return ResourceEstimate(
        "neighbor graph", matrix_bytes + index_bytes, index_bytes, thread_bytes=3 * BLOCK_BYTES
    )


def _has_sample_rows(model: Model, rows: Rows) -> bool:
    """Return whether `rows` still has the values that the model sampled, by comparing a few."""
    if rows.shape != (model.row_count, model.column_count):
        return False
    index = model.row_index
    nodes = np.linspace(0, len(index) - 1, COMPARED_ROW_COUNT).astype(np.int32)
    current = PreparedRows(rows, index.metric, index.is_sparse).take(model.get_input_rows(nodes))
    return bool((current != index.get_rows(nodes)).sum() == 0)


def build_distance_matrix(graph: NeighborGraph) -> csr_array:
    """Return the sparse matrix of distances from each row to its neighbors."""
    neighbors = graph.neighbors
    return build_row_matrix(
        graph, neighbors.read_flat(neighbors.distances, slice(0, len(neighbors)))
    )


def build_row_matrix(graph: NeighborGraph, edge_values: Array) -> csr_array:
    """Return the rows × rows matrix with one value for each entry of the neighbor lists."""
    neighbors = graph.neighbors
    mapping = graph.index.node_mapping
    all_nodes = slice(0, len(neighbors))
    row_to_node = mapping.row_to_node[:]
    columns = mapping.node_to_row[:][neighbors.read_flat(neighbors.indices, all_nodes)]
    # A last, empty list is selected by the -1 of a row with missing values.
    indptr = np.r_[neighbors.get_indptr(all_nodes), len(edge_values)]
    indptr = indptr.astype(np.int32) if len(edge_values) < 2**31 else indptr
    shape = len(neighbors) + 1, len(row_to_node)
    return csr_array((edge_values.astype(np.float64), columns, indptr), shape)[row_to_node]


def compute_geodesic_distances(context: ExecutionContext, model: Model, rows: ArrayLike) -> Array:
    """Return the shortest-path distances from the training rows `rows` to every training row."""
    source_rows = resolve_row_indices(rows, model.row_count)
    result_bytes = (8 * len(source_rows) + 5) * model.row_count
    estimate = estimate_graph_pass("distances", model.graph, result_bytes, "pass fewer rows")
    reserve_query_memory(context, estimate, model)
    sources = _get_nodes(model, source_rows)
    row_to_node = model.graph.index.node_mapping.row_to_node[:]
    is_missing = row_to_node < 0
    distances = np.empty((len(sources), len(row_to_node)))

    def search_block(block: slice) -> None:
        by_node = compute_distances(model.graph.adjacency, list(sources[block, None]))
        for row_distances, node_distances in zip(distances[block], by_node, strict=True):
            for rows in Blocks.from_row_bytes(len(row_to_node), 16):
                row_distances[rows] = node_distances.take(row_to_node[rows])
            row_distances[is_missing] = np.nan

    context.thread_executor.map(
        search_block, list(partition_searches(len(sources), len(row_to_node)))
    )
    if model.quantization:
        _refine_distances(model, distances, source_rows, sources)
    return distances if np.ndim(rows) else distances[0]


def _refine_distances(model: Model, distances: Array, rows: Array, sources: Array) -> None:
    """Convert distances D between prototypes to distances between their rows, in place.

    Rows i and j of prototypes a and b get D(a, b) + |yᵢ - yⱼ| - |yₐ - y_b|, where y is the
    embedding. That is symmetric, and is the embedded distance for two rows of one prototype.
    """
    coordinates = model.result.coordinates[:]
    points = model.embedding.take(rows)
    for block in Blocks.from_row_bytes(model.row_count, model.embedding.row_bytes):
        embedding = model.embedding[block]
        prototype_coordinates = coordinates[model.graph.index.node_mapping.row_to_node[block]]
        for row_distances, point, node in zip(distances[:, block], points, sources, strict=True):
            row_distances += cdist([point], embedding)[0]
            row_distances -= cdist([coordinates[node]], prototype_coordinates)[0]
    np.maximum(distances, 0, out=distances)


def find_geodesic_path(
    context: ExecutionContext, model: Model, first_row: int, last_row: int
) -> Array:
    """Return the training rows on a shortest path, including both ends."""
    end_rows = resolve_row_indices([first_row, last_row], model.row_count)
    source, target = _get_nodes(model, end_rows)
    if first_row == last_row:
        return np.array([first_row])
    search_bytes = PATH_BYTES_PER_ENTRY * len(model.graph.adjacency.indices)
    reserve_query_memory(context, estimate_graph_pass("path", model.graph, search_bytes), model)
    adjacency = model.graph.adjacency.to_csr()
    predecessors = dijkstra(adjacency, indices=source, return_predecessors=True)[1]
    if target != source and predecessors[target] == NO_PREDECESSOR:
        raise InputError(
            f"no path joins rows {first_row} and {last_row}, which are in different components; "
            f"fit with more neighbors, or with {format_option('disconnected', 'bridge')}"
        )
    interior_nodes = []
    node = target
    while (node := predecessors[node]) not in (source, NO_PREDECESSOR):
        interior_nodes.append(node)
    rows = model.graph.index.node_mapping.node_to_row.take(np.array(interior_nodes[::-1], np.int32))
    # A prototype's seed row can be nearer to another prototype, and so be one of the ends.
    return np.asarray(np.r_[first_row, rows[~np.isin(rows, end_rows)], last_row])


def _get_nodes(model: Model, rows: Array) -> Array:
    nodes = model.graph.index.node_mapping.row_to_node.take(rows)
    if (nodes < 0).any():
        raise InputError(
            "a row with missing values was excluded from the fit, and has no geodesics"
        )
    return nodes
