"""Finding the short circuits through rows that lie off the manifold.

Such a row is about equally far from several regions, so its neighbor list joins them. A few of
these hubs need not raise the residual variance much, so they are sought in every graph.
"""

import numpy as np

from scalable_isomap.graph.disjoint_set import DisjointSet
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.graph.short_circuits import (
    PrunedNeighbors,
    bound_geodesics,
    collect_removed_edges,
    connect_kept_edges,
    is_short_circuit,
    keep_connecting_edges,
)
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage

#: An edge is long if it exceeds this multiple of its target's k-NN distance.
LONG_EDGE_RATIO = 2
#: A group of up to this many neighborhoods has no shape of its own. A larger one is a region.
MAX_GROUP_NEIGHBORHOOD_COUNT = 4
#: If such groups hold more of the nodes, they are the data and no outliers.
MAX_OFF_MANIFOLD_FRACTION = 0.1


def find_off_manifold_nodes(neighbors: NeighborLists) -> Array:
    """Return a mask of the nodes in small groups that only long edges attach to the others."""
    is_short = ~_find_long_edges(neighbors, read_kth_distances(neighbors))
    groups = _group_off_manifold_nodes(neighbors, is_short)
    return np.zeros(len(neighbors), bool) if groups is None else groups[1]


@stage
def remove_hub_edges(
    context: ExecutionContext,
    neighbors: NeighborLists,
    labels: BlockArray,
    geodesics: LandmarkDistances,
) -> PrunedNeighbors | None:
    """Remove the short circuits through off-manifold groups, or return None if there are none.

    As for a new row, a group's shortest edge is the anchor by which its other edges are judged.
    `labels` holds each node's component, and `geodesics` the landmark distances of `neighbors`.
    """
    radii = read_kth_distances(neighbors)
    is_kept = ~_find_long_edges(neighbors, radii)
    groups = _group_off_manifold_nodes(neighbors, is_kept)
    if groups is None:
        return None
    sets, is_off_manifold = groups
    entries, sources, targets, distances = collect_removed_edges(context, neighbors, is_kept)
    is_internal = is_off_manifold[sources] & is_off_manifold[targets]
    sets.merge_pairs(sources[is_internal], targets[is_internal])
    attachments = np.flatnonzero(is_off_manifold[sources] != is_off_manifold[targets])
    attachments = attachments[np.argsort(distances[attachments], kind="stable")]
    sources, targets, distances = sources[attachments], targets[attachments], distances[attachments]
    group_nodes = np.where(is_off_manifold[sources], sources, targets)
    manifold_nodes = np.where(is_off_manifold[sources], targets, sources)
    _, shortest, edge_groups = np.unique(
        sets.compute_labels()[group_nodes], return_index=True, return_inverse=True
    )
    anchors = shortest[edge_groups]
    bounds = bound_geodesics(geodesics, manifold_nodes[anchors], manifold_nodes, labels[:])[0]
    is_removed = is_short_circuit(distances[anchors] + bounds, distances, radii[manifold_nodes])
    if not is_removed.any():
        return None
    is_kept[:] = True
    is_kept[entries[attachments[is_removed]]] = False
    return keep_connecting_edges(context, neighbors, is_kept)


def _group_off_manifold_nodes(
    neighbors: NeighborLists, is_short: Array
) -> tuple[DisjointSet, Array] | None:
    """Return the sets that the short edges connect and the off-manifold mask, or None if empty."""
    if is_short.all():
        return None
    sets = connect_kept_edges(neighbors, is_short)
    labels = sets.compute_labels()
    max_size = MAX_GROUP_NEIGHBORHOOD_COUNT * neighbors.edge_count / len(neighbors)
    is_off_manifold = (np.bincount(labels) <= max_size)[labels]
    if not 0 < is_off_manifold.mean() <= MAX_OFF_MANIFOLD_FRACTION:
        return None
    return sets, is_off_manifold


def _find_long_edges(neighbors: NeighborLists, radii: Array) -> Array:
    """Return whether each list entry is long, given each node's k-NN distance in `radii`."""
    return np.concatenate(
        [
            neighbors.read_flat(neighbors.distances, block) / LONG_EDGE_RATIO
            > radii.take(neighbors.read_flat(neighbors.indices, block))
            for block in neighbors.make_blocks()
        ]
    )
