"""The stages that all methods share: neighbor search, connected components and symmetrization."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import MAX_NEIGHBOR_COUNT
from scalable_isomap.errors import InputError
from scalable_isomap.graph.adjacency import AdjacencyGraph, build_adjacency_graph
from scalable_isomap.graph.components import Components, find_components, find_min_connecting_k
from scalable_isomap.graph.landmarks import find_isolated_nodes
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.radius import find_radius_neighbors
from scalable_isomap.neighbors.search import NeighborLists, find_neighbors, truncate_neighbors
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import serializable

#: The search for the smallest connecting k starts with this many neighbors, and quadruples it.
INITIAL_CONNECTING_K = 16
#: That search stops at this many edges: clusters so far apart are better embedded separately.
MAX_CONNECTING_EDGE_COUNT = 50_000_000


@dataclass(frozen=True)
class GraphParameters:
    """The parameters that determine a neighbor graph."""

    #: A count, "connected" for the smallest count that connects the graph, or None with `radius`.
    n_neighbors: int | str | None
    #: If given, each node's neighbors are the nodes within this distance.
    radius: float | None
    #: The value of `neighbors_algorithm`.
    algorithm: str
    #: The accelerator for brute-force search, or None for the CPU.
    device: str | None
    #: The policy for a disconnected graph: "auto", "bridge", "separate" or "raise".
    disconnected: str
    seed: int
    #: The smallest count that `n_neighbors="connected"` may choose.
    min_neighbor_count: int
    #: Whether `n_neighbors` includes the node itself, as in scikit-learn's `SpectralEmbedding`.
    counts_self_as_neighbor: bool


@serializable("neighbor_graph")
@dataclass(frozen=True)
class NeighborGraph:
    """The input of every method: the indexed nodes, their neighbor lists and their graph."""

    index: NeighborIndex
    neighbors: NeighborLists
    components: Components
    adjacency: AdjacencyGraph
    #: The effective `n_neighbors`, or None with a radius.
    neighbor_count: int | None
    #: The number of edges that were removed as short circuits.
    pruned_edge_count: int = 0

    @cached_property
    def is_isolated(self) -> Array:
        """Marks the few nodes, such as rows with an extreme cell, that are far from all others."""
        return find_isolated_nodes(self.neighbors)


def build_neighbor_graph(
    context: ExecutionContext, index: NeighborIndex, parameters: GraphParameters
) -> NeighborGraph:
    """Find the neighbors of every node in `index`, and build the undirected graph on them."""
    if parameters.radius is None:
        neighbors, k = _find_nearest_neighbors(context, index, parameters)
        return build_graph_from_neighbors(context, index, neighbors, k, parameters.disconnected)
    neighbors = find_radius_neighbors(
        context, index, float(parameters.radius), None, parameters.seed
    )
    return build_graph_from_neighbors(context, index, neighbors, None, parameters.disconnected)


def build_graph_from_neighbors(
    context: ExecutionContext,
    index: NeighborIndex,
    neighbors: NeighborLists,
    k: int | None,
    disconnected: str,
) -> NeighborGraph:
    """Build the graph on existing neighbor lists, and bridge it as `disconnected` specifies."""
    components = find_components(context, index, neighbors, disconnected)
    graph = build_adjacency_graph(
        context, neighbors, components.bridges, index.has_symmetric_distances
    )
    return NeighborGraph(index, neighbors, components, graph, k)


def format_graph_warnings(neighbor_graph: NeighborGraph) -> list[str]:
    """Return a warning message for each repair that was made to the graph."""
    messages = []
    if neighbor_graph.neighbors.isolated_count:
        messages.append(format_isolated_rows_warning(neighbor_graph.neighbors.isolated_count))
    if neighbor_graph.pruned_edge_count:
        messages.append(
            f"{neighbor_graph.pruned_edge_count:,} edges joined distant regions of the data and "
            f"were removed as short circuits; {format_option('prune_shortcuts', False)} keeps them"
        )
    if neighbor_graph.components.count > 1:
        messages.append(_format_disconnected_warning(neighbor_graph.components))
    return messages


def format_isolated_rows_warning(isolated_count: int) -> str:
    """Return the warning message for `isolated_count` rows with no neighbor within the radius."""
    return (
        f"{isolated_count:,} row(s) had no neighbor within the radius, and each was joined to "
        f"its nearest row; increase {format_option('radius')} to avoid that"
    )


def _format_disconnected_warning(components: Components) -> str:
    """Return the warning message that says how a graph of several components was embedded."""
    repairs = []
    if bridge_count := len(components.bridges.sources):
        repairs.append(f"{bridge_count:,} gap(s) were bridged, each by its shortest edge")
    if components.merged_component_count > 1:
        repairs.append(
            f"{components.merged_component_count:,} components were embedded separately and "
            "arranged side by side, so the distances between them are arbitrary"
        )
    return (
        f"the neighbor graph has {components.count:,} components: {', and '.join(repairs)}; "
        f"a larger {format_option('n_neighbors')} or {format_option('radius')} may connect it"
    )


def _find_nearest_neighbors(
    context: ExecutionContext, index: NeighborIndex, parameters: GraphParameters
) -> tuple[NeighborLists, int]:
    """Return the k-nearest-neighbor lists and the effective `n_neighbors`."""
    is_exact = parameters.algorithm in ("brute", "kd_tree", "ball_tree")
    search = partial(
        find_neighbors,
        context,
        index,
        algorithm="exact" if is_exact else parameters.algorithm,
        seed=parameters.seed,
        device=parameters.device,
    )
    self_count = int(parameters.counts_self_as_neighbor)
    if parameters.n_neighbors == "connected":
        neighbors, list_length = _find_connecting_neighbors(
            context, index, search, parameters.min_neighbor_count
        )
    else:
        requested_k = int(parameters.n_neighbors or 0)
        list_length = min(max(requested_k - self_count, 1), len(index) - 1)
        if not index.has_all_distances:
            # A precomputed graph may store fewer neighbors than were requested.
            neighbors = find_radius_neighbors(context, index, np.inf, list_length, parameters.seed)
            return neighbors, _get_max_list_length(neighbors) + self_count
        neighbors = search(min(requested_k, len(index) - 1))
    if neighbors.k != list_length:
        neighbors = truncate_neighbors(context, neighbors, list_length)
    return neighbors, list_length + self_count


def _get_max_list_length(neighbors: NeighborLists) -> int:
    """Return the length of the longest neighbor list, and at least 1."""
    return max(
        int(np.diff(neighbors.get_indptr(block)).max(initial=1))
        for block in neighbors.make_blocks()
    )


def _find_connecting_neighbors(
    context: ExecutionContext,
    index: NeighborIndex,
    search: Callable[[int], NeighborLists],
    min_k: int,
) -> tuple[NeighborLists, int]:
    """Return lists that connect the graph, and the smallest k from `min_k` at which they do."""
    if not index.has_all_distances:
        raise InputError(
            f"{format_option('n_neighbors', 'connected')} needs all distances, and a precomputed "
            f"sparse graph has only some; set {format_option('n_neighbors')} to an integer"
        )
    max_k = min(
        len(index) - 1, MAX_NEIGHBOR_COUNT, max(MAX_CONNECTING_EDGE_COUNT // len(index), 32)
    )
    k = min(max(INITIAL_CONNECTING_K, min_k), max_k)
    while True:
        neighbors = search(k)
        if connecting_k := find_min_connecting_k(neighbors):
            connecting_k = min(max(connecting_k, min_k), k)
            graph_bytes = 18 * connecting_k * len(index)
            hint = f"set {format_option('n_neighbors')} to an integer"
            estimate = ResourceEstimate("graph", serial_bytes=graph_bytes, hint=hint)
            context.reserve_memory([estimate], in_addition=True)
            return neighbors, connecting_k
        if k == max_k:
            raise InputError(
                f"the graph is still disconnected with {k:,} neighbors, so the data has separate "
                f"clusters; set {format_option('n_neighbors')} to an integer to embed them "
                "side by side"
            )
        k = min(4 * k, max_k)
