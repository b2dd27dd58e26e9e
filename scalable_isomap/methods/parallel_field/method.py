"""Parallel field embedding of a graph: tangent spaces → connection → frames → coordinates."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.out_of_sample import mark_linked_neighbors
from scalable_isomap.linalg.eigensolver import estimate_solver_bytes
from scalable_isomap.linalg.multifrontal.symbolic import estimate_factorization_bytes
from scalable_isomap.methods.eigenproblem import compute_pilot_coordinates
from scalable_isomap.methods.isomap.fitting import LandmarkMDS, select_inliers
from scalable_isomap.methods.layout import align_and_pack_components
from scalable_isomap.methods.lle.alignment import gather_neighborhoods
from scalable_isomap.methods.lle.local_models import DEFAULT_REG, compute_barycentric_weights
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.methods.parallel_field.field import (
    MIN_EDGE_WEIGHT,
    Connection,
    compute_connection,
    compute_edge_length_error,
    compute_tangent_bases,
    fit_tangent_coefficients,
    integrate_frames,
    solve_frames,
)
from scalable_isomap.methods.parallel_field.solver import factorize_laplacian
from scalable_isomap.neighbors.index import SearchResult, to_node_indices
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: In a radius graph, a tangent space is fitted to up to this many neighbors.
MAX_RADIUS_NEIGHBOR_COUNT = 32
#: The symmetrized graph has about this many undirected edges for each entry of a neighbor list.
EDGES_PER_NEIGHBOR = 0.75
#: An edge of this many times its ends' smaller k-NN distance has half the weight. A longer one
#: leads to an outlier, whose error would bend the manifold.
HALF_WEIGHT_LENGTH_RATIO = 4
#: Edges are shortened to this many times the 99th percentile of the lengths. At `MIN_EDGE_WEIGHT`,
#: that bounds the effect of an extreme cell to a thousandth of an edge.
MAX_LENGTH_RATIO = 1e3


@serializable("parallel_field_result")
@dataclass(frozen=True)
class ParallelFieldResult(EmbeddingResult):
    """A fitted parallel field embedding."""

    #: The mean absolute error of the embedded edge lengths, over their mean length in the input.
    edge_length_error: float

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        """Embed new rows by applying their barycentric weights to their neighbors' coordinates."""
        is_used = mark_linked_neighbors(graph.neighbors, neighbors.indices)
        nodes = np.where(is_used, neighbors.indices, neighbors.indices[:, :1])
        neighborhoods = gather_neighborhoods(graph.index, queries, nodes)
        weights = compute_barycentric_weights(neighborhoods, DEFAULT_REG, is_used)
        points, indices = self.coordinates.gather(nodes)
        return np.asarray((weights[:, None] @ points[indices])[:, 0])

    def describe_fit(self) -> dict[str, str]:
        return {"edge length error": f"{self.edge_length_error:.2%}"}


@stage
def fit_parallel_field(
    context: ExecutionContext, graph: NeighborGraph, dimension_count: int, pilot: LandmarkMDS
) -> ParallelFieldResult:
    """Embed each merged component of `graph` by the equations of field.py."""
    ends, lengths = _list_edges(graph)
    coefficients = fit_tangent_spaces(context, graph, dimension_count)
    stored_arrays = measure_edges(context, graph, coefficients)
    connection = Connection(ends, *(array[:] for array in stored_arrays))
    connection = _discount_long_edges(connection, lengths, read_kth_distances(graph.neighbors))

    is_inlier = select_inliers(graph)
    is_grounded = _select_grounded_nodes(graph, connection, is_inlier)
    pilot_coordinates = compute_pilot_coordinates(context, graph, pilot)
    factorize = partial(factorize_laplacian, context, pilot_coordinates)
    with context.progress.track_step("parallel field"):
        frames = solve_frames(connection, is_grounded, factorize)
        coordinates = integrate_frames(connection, frames, is_grounded, factorize)

    is_measured = is_inlier[ends].all(axis=1)
    error = compute_edge_length_error(coordinates, ends[is_measured], lengths[is_measured])
    node_to_row = graph.index.node_mapping.node_to_row[:]
    transforms = align_and_pack_components(coordinates, graph.components, node_to_row, is_inlier)
    return ParallelFieldResult(
        coordinates=context.persist_array("coordinates", coordinates),
        eigenvalues=transforms.sums_of_squares[0],
        warnings=(),
        edge_length_error=error,
    )


@stage
def fit_tangent_spaces(
    context: ExecutionContext, graph: NeighborGraph, dimension_count: int
) -> BlockArray:
    """Return each node's result of `fit_tangent_coefficients`."""
    size = _get_neighborhood_size(graph)
    node_count = len(graph.index)
    blocks = Blocks.from_row_bytes(node_count, size * (graph.index.row_bytes + 24 * size), 2**12)
    shape = node_count, dimension_count, size
    coefficients = context.create_array("coefficients", shape, np.float64, blocks)
    context.fill_array("tangent spaces", coefficients, _fill_coefficients, blocks, graph)
    return coefficients


@stage
def measure_edges(
    context: ExecutionContext, graph: NeighborGraph, coefficients: BlockArray
) -> tuple[BlockArray, BlockArray, BlockArray]:
    """Return the rotations, vectors and weights of the graph's `Connection`."""
    ends = context.create_scratch_context().persist_array("ends", _list_edges(graph)[0])
    edge_count = len(ends)
    _, d, size = coefficients.shape
    # An edge adds at most one neighborhood to those that its block reads, and has two bases.
    edge_bytes = (size + 3 * d) * (graph.index.row_bytes + 16 * d)
    blocks = Blocks.from_row_bytes(edge_count, edge_bytes, 2**14)
    rotations = context.create_array("rotations", (edge_count, d, d), np.float64, blocks)
    vectors = context.create_array("vectors", (edge_count, 2, d), np.float64, blocks)
    weights = context.create_array("weights", (edge_count,), np.float64, blocks)
    arguments = (vectors, weights, graph, coefficients, ends)
    context.fill_array("connection", rotations, _fill_edges, blocks, *arguments)
    return rotations, vectors, weights


def estimate_parallel_field_resources(size: ProblemSize) -> list[ResourceEstimate]:
    """Estimate the memory and disk of `fit_parallel_field`, with its sparse factor on disk."""
    node_count = size.row_count
    d = size.dimension_count
    edge_count = EDGES_PER_NEIGHBOR * size.edge_count
    connection_bytes = 8 * edge_count * (d + 1) ** 2
    gathered_bytes = edge_count * (size.neighbor_count + 3 * d) * (size.row_bytes + 16 * d)
    entry_count = (2 * edge_count + node_count) * d**2
    return [
        ResourceEstimate(
            "tangent spaces",
            serial_bytes=60 * edge_count,
            shared_bytes=size.index_bytes + 12 * edge_count,
            thread_bytes=5 * size.estimate_block_bytes(gathered_bytes),
            disk_bytes=connection_bytes + 8 * (d * (size.edge_count + node_count) + edge_count),
        ),
        ResourceEstimate(
            "parallel field",
            serial_bytes=connection_bytes
            + 12 * edge_count
            + estimate_solver_bytes(d * node_count, entry_count, 1)
            + estimate_factorization_bytes(d * node_count, entry_count)
            + size.index_bytes,
            disk_bytes=8 * node_count * d,
            hint=f"lower {format_option('graph_size')} or {format_option('n_neighbors')}",
        ),
    ]


def _list_edges(graph: NeighborGraph) -> tuple[Array, Array]:
    """Return the two nodes of each undirected edge, sorted by the first, and its length."""
    indptr, targets, lengths = graph.adjacency.load_arrays()
    sources = np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))
    is_forward = sources < targets
    return np.column_stack([sources[is_forward], targets[is_forward]]), lengths[is_forward]


def _get_neighborhood_size(graph: NeighborGraph) -> int:
    return 1 + (graph.neighbor_count or MAX_RADIUS_NEIGHBOR_COUNT)


def _list_neighborhoods(graph: NeighborGraph, nodes: Array) -> Array:
    """Return each of `nodes` followed by its neighbors. A short list repeats its own node."""
    lists = graph.neighbors.get_padded_lists(nodes, _get_neighborhood_size(graph) - 1)
    return np.column_stack([nodes, np.where(lists < 0, nodes[:, None], lists)])


def _fill_coefficients(coefficients: BlockArray, graph: NeighborGraph, block: slice) -> None:
    nodes = to_node_indices(block)
    neighborhoods = gather_neighborhoods(
        graph.index, graph.index.get_rows(nodes), _list_neighborhoods(graph, nodes)
    )
    variances, vectors = neighborhoods.compute_principal_components(subtract_mean=True)
    coefficients[block] = fit_tangent_coefficients(variances, vectors, coefficients.shape[1])


def _fill_edges(
    rotations: BlockArray,
    vectors: BlockArray,
    weights: BlockArray,
    graph: NeighborGraph,
    coefficients: BlockArray,
    ends: BlockArray,
    block: slice,
) -> None:
    nodes, local_ends = np.unique(ends[block], return_inverse=True)
    read_nodes, lists = np.unique(_list_neighborhoods(graph, nodes), return_inverse=True)
    points = graph.index.get_rows(read_nodes).astype(np.float64)
    bases = compute_tangent_bases(points, lists, coefficients.take(nodes))
    connection = compute_connection(points[lists[:, 0]], bases, local_ends)
    rotations[block] = connection.rotations
    vectors[block] = connection.vectors
    weights[block] = connection.weights


def _discount_long_edges(connection: Connection, lengths: Array, radii: Array) -> Connection:
    """Lower the weights of edges far beyond the k-NN distances `radii`, and shorten the longest."""
    lengths = lengths.astype(np.float64)
    half_weight_lengths = HALF_WEIGHT_LENGTH_RATIO * radii[connection.ends].min(axis=1)
    ratios = lengths / np.maximum(half_weight_lengths, MIN_EDGE_WEIGHT * lengths + 1e-300)
    max_length = MAX_LENGTH_RATIO * np.quantile(lengths, 0.99, method="lower") + 1e-300
    scales = max_length / np.maximum(lengths, max_length)
    return replace(
        connection,
        vectors=connection.vectors * scales[:, None, None],
        weights=np.maximum(connection.weights / (1 + ratios**4), MIN_EDGE_WEIGHT),
    )


def _select_grounded_nodes(graph: NeighborGraph, connection: Connection, is_inlier: Array) -> Array:
    """Mark the inlier of the largest weighted degree in each merged component."""
    degrees = np.bincount(connection.ends.ravel(), connection.weights.repeat(2), len(is_inlier))
    is_grounded = np.zeros(len(is_inlier), bool)
    for nodes in graph.components.group_nodes():
        is_grounded[nodes[np.argmax(degrees[nodes] * is_inlier[nodes])]] = True
    return is_grounded
