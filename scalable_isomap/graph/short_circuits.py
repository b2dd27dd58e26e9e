"""Detection of short circuits: edges between nodes that are otherwise far apart in the graph.

`is_short_circuit` is the criterion, for the edges of a graph and for those of new rows. To apply it
to a graph, a shared-nearest-neighbor filter first removes every edge without local support. Each
removed edge is then restored unless it is a short circuit of the filtered graph.
"""

from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.graph.disjoint_set import DisjointSet
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.jit import as_unsigned, kernel
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: An edge is supported if it is mutual and its endpoints share at least this many neighbors.
MIN_SHARED_NEIGHBOR_COUNT = 3
#: The longest detour that an edge may save, in k-NN distances. Paths around the gaps of a random
#: sample are seldom longer, and paths between two layers are many times as long.
MAX_DETOUR_RATIO = 4
#: An edge whose endpoints are this fraction of their component's diameter apart joins its two
#: ends. If most short circuits do, they close a loop that the filter cut, and are restored.
LOOP_DIAMETER_FRACTION = 0.8


@serializable("pruned_neighbors")
@dataclass(frozen=True)
class PrunedNeighbors:
    """Neighbor lists from which edges were removed."""

    neighbors: NeighborLists
    #: For each entry of the unpruned lists, whether it is kept.
    is_kept: BlockArray


def is_short_circuit(geodesic_distances: Array, edge_lengths: Array, radii: Array) -> Array:
    """Return which edges save a detour of over `MAX_DETOUR_RATIO` neighborhood radii.

    `geodesic_distances` are those between the edges' endpoints without the edges. `radii` are the
    targets' k-NN distances, since a source that lies off the manifold does not show its scale.
    """
    with np.errstate(invalid="ignore"):  # padding has an infinite length, and compares as False
        return np.asarray((geodesic_distances - edge_lengths) / MAX_DETOUR_RATIO > radii)


@stage
def filter_edges_by_shared_neighbors(
    context: ExecutionContext, neighbors: NeighborLists
) -> PrunedNeighbors:
    """Keep the supported edges, and the shortest others that keep each component connected."""
    with context.progress.track_step("short circuits"):
        return keep_connecting_edges(context, neighbors, _find_supported_edges(context, neighbors))


@stage
def restore_local_edges(
    context: ExecutionContext,
    neighbors: NeighborLists,
    labels: BlockArray,
    supported: PrunedNeighbors,
    geodesics: LandmarkDistances,
    restores_short_edges: bool,
) -> PrunedNeighbors:
    """Restore the edges of `neighbors` that are no short circuits of the `supported` graph.

    `labels` holds each node's component, and `geodesics` the landmark distances in that graph.
    `restores_short_edges` also restores every edge that is within its target's k-NN distance.
    """
    with context.progress.track_step("short circuits"):
        is_kept = supported.is_kept[:].copy()
        entries, sources, targets, distances = collect_removed_edges(context, neighbors, is_kept)
        component_labels = labels[:]
        bounds, diameters = bound_geodesics(geodesics, sources, targets, component_labels)
        radii = read_kth_distances(neighbors)
        is_removed = is_short_circuit(bounds, distances, radii[targets])
        if restores_short_edges:
            is_removed &= distances > radii[targets]
        min_loop_distances = LOOP_DIAMETER_FRACTION * diameters[component_labels[sources]]
        closes_loop = is_removed & (bounds >= min_loop_distances)
        if 2 * closes_loop.sum() >= is_removed.sum():
            is_removed &= ~closes_loop
        is_kept[entries[~is_removed]] = True
        return _select_edges(context, neighbors, is_kept)


def bound_geodesics(
    geodesics: LandmarkDistances, sources: Array, targets: Array, labels: Array
) -> tuple[Array, Array]:
    """Return lower bounds on the pairs' geodesic distances, and on the components' diameters."""
    endpoint_distances = np.zeros(len(sources), np.float32)
    diameters = np.zeros(labels.max() + 1, np.float32)
    for block in geodesics.iterate_blocks():
        _update_lower_bounds(
            landmark_distances=np.ascontiguousarray(geodesics.read(block)),
            sources=sources,
            targets=targets,
            labels=labels,
            endpoint_distances=endpoint_distances,
            diameters=diameters,
        )
    return endpoint_distances, diameters


def keep_connecting_edges(
    context: ExecutionContext, neighbors: NeighborLists, is_kept: Array
) -> PrunedNeighbors:
    """Keep the entries in `is_kept`, and the shortest others that keep each component connected."""
    sets = connect_kept_edges(neighbors, is_kept)
    labels = sets.compute_labels()
    entries, sources, targets, distances = collect_removed_edges(context, neighbors, is_kept)
    crossing = np.flatnonzero(labels[sources] != labels[targets])
    crossing = crossing[np.argsort(distances[crossing], kind="stable")]
    is_kept[entries[crossing[sets.merge_pairs(sources[crossing], targets[crossing])]]] = True
    return _select_edges(context, neighbors, is_kept)


def connect_kept_edges(neighbors: NeighborLists, is_kept: Array) -> DisjointSet:
    """Return the sets of nodes that the list entries in `is_kept` connect."""
    sets = DisjointSet(len(neighbors))
    first_entry = 0
    for block in neighbors.make_blocks():
        indptr = neighbors.get_indptr(block)
        block_mask = is_kept[first_entry : first_entry + indptr[-1]]
        indices = neighbors.read_flat(neighbors.indices, block)[block_mask]
        sets.merge_lists(block.start, np.r_[0, np.cumsum(block_mask)][indptr], indices)
        first_entry += indptr[-1]
    return sets


def _find_supported_edges(context: ExecutionContext, neighbors: NeighborLists) -> Array:
    """Return whether each list entry is supported."""
    all_nodes = slice(0, len(neighbors))
    indptr = neighbors.get_indptr(all_nodes)
    indices = neighbors.read_flat(neighbors.indices, all_nodes)
    is_supported = np.empty(neighbors.edge_count, bool)
    context.thread_executor.map(
        lambda block: _mark_supported_edges(indptr, indices, block.start, block.stop, is_supported),
        list(neighbors.make_blocks()),
    )
    return is_supported


def collect_removed_edges(
    context: ExecutionContext, neighbors: NeighborLists, is_kept: Array
) -> tuple[Array, ...]:
    """Return the indices of the entries that are not kept, their sources, targets and distances."""
    removed_count = len(is_kept) - int(is_kept.sum())
    byte_count = 2 * len(is_kept) + 56 * removed_count + 20 * len(neighbors)
    hint = f"set {format_option('prune_shortcuts', False)}"
    estimate = ResourceEstimate("search for short circuits", byte_count, hint=hint)
    context.reserve_memory([estimate], in_addition=True)
    block_edges = []
    first_entry = 0
    for block in neighbors.make_blocks():
        indptr = neighbors.get_indptr(block)
        entries = np.flatnonzero(~is_kept[first_entry : first_entry + indptr[-1]])
        sources = (block.start + np.searchsorted(indptr, entries, "right") - 1).astype(np.int32)
        targets = neighbors.read_flat(neighbors.indices, block)[entries]
        distances = neighbors.read_flat(neighbors.distances, block)[entries]
        block_edges.append((first_entry + entries, sources, targets, distances))
        first_entry += indptr[-1]
    return tuple(map(np.concatenate, zip(*block_edges, strict=True)))


def _select_edges(
    context: ExecutionContext, neighbors: NeighborLists, is_kept: Array
) -> PrunedNeighbors:
    """Store the neighbor lists with only the entries for which `is_kept` is true."""
    all_nodes = slice(0, len(neighbors))
    indptr = neighbors.get_indptr(all_nodes)
    indptr = indptr - np.searchsorted(np.flatnonzero(~is_kept), indptr)
    pruned_neighbors = replace(
        neighbors,
        indices=context.persist_array(
            "nodes", neighbors.read_flat(neighbors.indices, all_nodes)[is_kept]
        ),
        distances=context.persist_array(
            "lengths", neighbors.read_flat(neighbors.distances, all_nodes)[is_kept]
        ),
        indptr=context.persist_array("starts", indptr),
    )
    return PrunedNeighbors(pruned_neighbors, context.persist_array("kept", is_kept))


@kernel
def _mark_supported_edges(
    indptr: Array, indices: Array, start_node: int, stop_node: int, is_supported: Array
) -> None:
    """Set `is_supported` for each edge of the nodes from `start_node` up to `stop_node`."""
    # An entry equals the current node if it is one of that node's neighbors.
    neighbor_of = np.empty(len(indptr), np.int32)
    neighbor_of[:] = -1
    for node in range(start_node, stop_node):
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor_of[as_unsigned(indices[as_unsigned(edge)])] = node
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = as_unsigned(indices[as_unsigned(edge)])
            is_mutual = False
            shared_count = 0
            for next_edge in range(
                as_unsigned(indptr[neighbor]), as_unsigned(indptr[neighbor + as_unsigned(1)])
            ):
                is_mutual |= indices[next_edge] == node
                shared_count += neighbor_of[as_unsigned(indices[next_edge])] == node
            is_supported[as_unsigned(edge)] = (
                is_mutual and shared_count >= MIN_SHARED_NEIGHBOR_COUNT
            )


@kernel
def _update_lower_bounds(
    landmark_distances: Array,
    sources: Array,
    targets: Array,
    labels: Array,
    endpoint_distances: Array,
    diameters: Array,
) -> None:
    """Raise the lower bounds `endpoint_distances` (of edges) and `diameters` (of components).

    By the triangle inequality, the difference between two nodes' distances from a landmark is a
    lower bound on the distance between them.
    """
    minima = np.empty(len(diameters), np.float32)
    for distances in landmark_distances:
        for edge in range(len(endpoint_distances)):
            bound = abs(
                distances[as_unsigned(sources[edge])] - distances[as_unsigned(targets[edge])]
            )
            endpoint_distances[edge] = max(endpoint_distances[edge], bound)
        minima[:] = np.inf
        for node in range(len(distances)):
            minima[as_unsigned(labels[node])] = min(
                minima[as_unsigned(labels[node])], distances[node]
            )
        for node in range(len(distances)):
            component = as_unsigned(labels[node])
            diameters[component] = max(diameters[component], distances[node] - minima[component])
