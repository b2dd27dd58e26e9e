"""Out-of-sample extension of the graph: attaching new rows without creating short circuits."""

import numpy as np

from scalable_isomap.graph.short_circuits import is_short_circuit
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.intrinsics import prefetch
from scalable_isomap.runtime.jit import as_unsigned, kernel

#: The number of landmarks that bound the geodesic distances between a new row's neighbors.
PIVOT_LANDMARK_COUNT = 32
#: Landmark distances are prefetched this many rows before they are used.
PREFETCH_ROW_COUNT = 6


def extend_geodesics(
    geodesics: LandmarkDistances, neighbors: SearchResult, node_lists: NeighborLists
) -> Array:
    """Return the geodesic distances, as landmarks × new rows, through the new rows' `neighbors`.

    An edge is ignored if it would be a short circuit of the path through the nearest neighbor.
    `node_lists` are the neighbor lists of the graph's nodes.
    """
    edge_lengths = neighbors.distances.astype(np.float32)
    distances = np.empty((len(geodesics), len(edge_lengths)), np.float32)
    nodes = _replace_padding(neighbors.indices)
    start = 0
    for batch in geodesics.batches:
        landmark_distances, columns = batch.gather(nodes, axis=1)
        stop = start + len(landmark_distances)
        if start == 0:
            stride = -(-len(landmark_distances) // PIVOT_LANDMARK_COUNT)
            lower_bounds = _compute_lower_bounds(landmark_distances, stride, columns)
            radii = _read_radii(node_lists, nodes)
            path_lengths = edge_lengths[:, :1] + lower_bounds
            edge_lengths[is_short_circuit(path_lengths, edge_lengths, radii)] = np.inf
        _minimize_over_neighbors(landmark_distances, columns, edge_lengths, distances[start:stop])
        start = stop
    return distances


def _read_radii(node_lists: NeighborLists, nodes: Array) -> Array:
    """Return the distance from each of `nodes` to its last neighbor."""
    if node_lists.indptr is None:
        distances, indices = node_lists.distances.gather(nodes)
        return np.asarray(distances[indices, -1])
    last_entries = np.maximum(node_lists.indptr.take(nodes.ravel() + 1) - 1, 0)
    return node_lists.distances.take(last_entries).reshape(nodes.shape)


def _replace_padding(nodes: Array) -> Array:
    """Replace each -1 in the neighbor lists `nodes` by that row's nearest neighbor."""
    return np.where(nodes < 0, nodes[:, :1], nodes)


@kernel
def _compute_lower_bounds(landmark_distances: Array, stride: int, columns: Array) -> Array:
    """Bound each neighbor's geodesic distance from the nearest neighbor of the same new row.

    The bound is the triangle inequality over every `stride`-th landmark. `columns` holds the
    neighbors' columns in `landmark_distances`.
    """
    bounds = np.zeros(columns.shape, np.float32)
    for landmark in range(0, len(landmark_distances), stride):
        for row in range(len(columns)):
            to_nearest = landmark_distances[landmark, as_unsigned(columns[row, 0])]
            prefetch_row = min(row + PREFETCH_ROW_COUNT, len(columns) - 1)
            for rank in range(columns.shape[1]):
                prefetch(
                    landmark_distances,
                    landmark * landmark_distances.shape[1] + columns[prefetch_row, rank],
                )
                to_neighbor = landmark_distances[landmark, as_unsigned(columns[row, rank])]
                # The last term allows for float32 rounding in long paths.
                bound = abs(to_neighbor - to_nearest) - np.float32(1e-5) * to_nearest
                bounds[row, rank] = bound if bound > bounds[row, rank] else bounds[row, rank]
    return bounds


@kernel
def _minimize_over_neighbors(
    landmark_distances: Array, columns: Array, edge_lengths: Array, distances: Array
) -> None:
    """Set `distances` to the minimum, over neighbors, of landmark distance plus edge length.

    The loop is unrolled over four landmarks, a to d, so that their memory reads overlap.
    """
    last_landmark = len(landmark_distances) - 1
    for a in range(0, len(landmark_distances), 4):
        b = min(a + 1, last_landmark)
        c = min(a + 2, last_landmark)
        d = min(a + 3, last_landmark)
        for row in range(len(columns)):
            to_a = to_b = to_c = to_d = np.float32(np.inf)
            for rank in range(columns.shape[1]):
                column = as_unsigned(columns[row, rank])
                length = edge_lengths[row, rank]
                to_a = min(to_a, landmark_distances[a, column] + length)
                to_b = min(to_b, landmark_distances[b, column] + length)
                to_c = min(to_c, landmark_distances[c, column] + length)
                to_d = min(to_d, landmark_distances[d, column] + length)
            distances[a, row] = to_a
            distances[b, row] = to_b
            distances[c, row] = to_c
            distances[d, row] = to_d


def mark_linked_neighbors(neighbors: NeighborLists, nodes: Array) -> Array:
    """Mark the neighbors `nodes` of each new row that shared neighbors link to its nearest one.

    It stands for `is_short_circuit` in models without landmarks: two nodes whose lists intersect
    are at most two k-NN distances apart.
    """
    neighbor_lists = neighbors.get_padded_lists(_replace_padding(nodes).ravel(), nodes.shape[1])
    is_linked = np.zeros(nodes.shape, bool)
    _mark_linked(np.ascontiguousarray(nodes), neighbor_lists.reshape(*nodes.shape, -1), is_linked)
    return is_linked


@kernel
def _mark_linked(nodes: Array, neighbor_lists: Array, is_linked: Array) -> None:
    """Set `is_linked` by growing a set of nodes from each new row's nearest neighbor.

    A neighbor is linked if it or a node of its list is in the set, and then all of them are added.
    """
    slot_mask = 63
    while slot_mask < 4 * neighbor_lists.shape[1] * (neighbor_lists.shape[2] + 1):
        slot_mask = 2 * slot_mask + 1
    # An open-addressing hash set. Slots are tagged with their row, so it never needs clearing.
    slot_nodes = np.empty(slot_mask + 1, np.int32)
    slot_rows = np.empty(slot_mask + 1, np.int64)
    slot_rows[:] = -1
    for row in range(len(nodes)):
        has_grown = True
        while has_grown:
            has_grown = False
            for rank in range(nodes.shape[1]):
                if is_linked[row, rank] or nodes[row, rank] < 0:
                    continue
                intersects = rank == 0
                # The first pass looks for an intersection. If there is one, the second inserts.
                for is_inserting in (False, True):
                    for entry in range(-1, neighbor_lists.shape[2]):
                        node = nodes[row, rank] if entry < 0 else neighbor_lists[row, rank, entry]
                        if node < 0 or intersects != is_inserting:
                            break
                        slot = (node * 40503) & slot_mask
                        while slot_rows[slot] == row and slot_nodes[slot] != node:
                            slot = (slot + 1) & slot_mask
                        if is_inserting:
                            slot_nodes[slot] = node
                            slot_rows[slot] = row
                        intersects |= slot_rows[slot] == row
                is_linked[row, rank] = intersects
                has_grown = has_grown or intersects
