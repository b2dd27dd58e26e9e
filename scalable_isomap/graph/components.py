"""Connected components of the neighbor graph, and the bridges that merge them."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import InputError
from scalable_isomap.graph.adjacency import Edges
from scalable_isomap.graph.disjoint_set import DisjointSet
from scalable_isomap.neighbors.index import NeighborIndex, SearchResult
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: A component with at least this fraction of the nodes is a major component.
MAJOR_COMPONENT_FRACTION = 0.1
#: The same for the policy "clusters", which is "auto" for a method that is used for clustering.
MAJOR_CLUSTER_FRACTION = 0.01
#: Without a tree, a round of bridging samples nodes so as to compare about this many pairs.
MAX_BRIDGING_PAIR_COUNT = 1e8


@serializable("components")
@dataclass(frozen=True)
class Components:
    """The connected components, and the merged components that bridging makes of them.

    Each merged component is embedded separately. Its major components alone determine its shape,
    so that a small, distant component cannot distort it.
    """

    #: Each node's component before bridging, numbered by decreasing size.
    labels: BlockArray
    count: int
    #: Each node's merged component.
    merged_labels: BlockArray
    merged_component_count: int
    #: For each node, whether its component is major.
    is_major_component: BlockArray
    bridges: Edges

    def group_nodes(self, mask: Array | None = None) -> list[Array]:
        """Return the sorted nodes of each merged component, or those of them in `mask`."""
        nodes = np.arange(len(self.merged_labels)) if mask is None else np.flatnonzero(mask)
        if self.merged_component_count == 1:
            return [nodes]
        merged_labels = self.merged_labels[:][nodes]
        stops = np.cumsum(np.bincount(merged_labels, minlength=self.merged_component_count))
        return np.split(nodes[np.argsort(merged_labels, kind="stable")], stops[:-1])

    def compute_max_component_fraction(self) -> float:
        """Return the largest fraction that any component is of its merged component."""
        if self.count == self.merged_component_count:
            return 1.0
        labels = self.labels[:]
        merged_labels = self.merged_labels[:]
        sizes = np.bincount(labels).take(labels)
        return float((sizes / np.bincount(merged_labels).take(merged_labels)).max())


@stage
def find_components(
    context: ExecutionContext, index: NeighborIndex, neighbors: NeighborLists, policy: str
) -> Components:
    """Label the connected components, and bridge them as `policy` (`disconnected`) specifies."""
    with context.progress.track_step("components"):
        sets = DisjointSet(len(neighbors))
        for block in neighbors.make_blocks():
            sets.merge_lists(
                block.start,
                neighbors.get_indptr(block),
                neighbors.read_flat(neighbors.indices, block),
            )
        labels = _relabel_by_size(sets.compute_labels(), index)
    sizes = np.bincount(labels)
    # Spaced for k-means, a few small components would shrink one that has nearly every node.
    has_clusters = policy == "clusters" and sizes[0] < (1 - MAJOR_COMPONENT_FRACTION) * len(labels)
    min_fraction = MAJOR_CLUSTER_FRACTION if has_clusters else MAJOR_COMPONENT_FRACTION
    is_large = sizes >= min_fraction * len(labels)
    can_bridge = index.has_all_distances
    if len(sizes) > 1 and (policy == "raise" or (policy == "bridge" and not can_bridge)):
        raise InputError(
            f"the neighbor graph has {len(sizes):,} components"
            + ("" if can_bridge else ", and no distances between them for bridging")
            + f"; give each row more neighbors, or set {format_option('disconnected', 'auto')}"
        )
    merged_labels = np.arange(len(sizes), dtype=np.int32)
    bridges = Edges.create_empty()
    if len(sizes) > 1 and policy != "separate" and can_bridge:
        is_fixed = is_large & (policy != "bridge")
        merged_labels, bridges = _bridge_components(context, index, labels, is_fixed)
    # Where small components hold most of a merged component's nodes, all of them count as major.
    large_sizes = np.bincount(merged_labels, sizes * is_large)
    is_mostly_large = large_sizes >= np.bincount(merged_labels, sizes) / 2
    is_major = is_large | ~is_mostly_large[merged_labels]
    return Components(
        labels=context.persist_array("labels", labels),
        count=len(sizes),
        merged_labels=context.persist_array("parts", merged_labels[labels]),
        merged_component_count=int(merged_labels.max()) + 1,
        is_major_component=context.persist_array("in_body", is_major[labels]),
        bridges=bridges,
    )


def find_min_connecting_k(neighbors: NeighborLists) -> int | None:
    """Return the smallest k at which these lists connect the graph, or None if they do not."""
    sets = DisjointSet(len(neighbors))
    for rank in range(neighbors.indices.shape[1]):
        for block in neighbors.make_blocks():
            targets = np.ascontiguousarray(neighbors.indices[block][:, rank])
            sets.merge_lists(block.start, np.arange(len(targets) + 1), targets)
        if sets.set_count == 1:
            return rank + 1
    return None


def _relabel_by_size(labels: Array, index: NeighborIndex) -> Array:
    """Renumber the components by decreasing size, breaking ties by their first input row."""
    sizes = np.bincount(labels)
    if len(sizes) == 1:
        return labels
    first_rows = np.full(len(sizes), len(index.node_mapping.row_to_node), np.int32)
    np.minimum.at(first_rows, labels, index.node_mapping.node_to_row[:])
    return np.asarray(np.argsort(np.lexsort((first_rows, -sizes))).astype(np.int32)[labels])


def _bridge_components(
    context: ExecutionContext, index: NeighborIndex, labels: Array, is_fixed: Array
) -> tuple[Array, Edges]:
    """Merge components by Borůvka's algorithm. Return their merged labels and the added edges.

    In each round, every group of components without one that `is_fixed` adds its minimum outgoing
    edge. A group adds one edge in a round, so two fixed components are never merged.
    """
    groups = DisjointSet(len(is_fixed))
    bridges = Edges.create_empty()
    while groups.set_count > max(is_fixed.sum(), 1):
        component_groups = groups.compute_labels()
        node_groups = component_groups.take(labels)
        is_active = np.bincount(component_groups, is_fixed) == 0
        if not is_fixed.any():
            # The other groups' edges reach the largest one, which saves searching from it.
            is_active[np.bincount(node_groups).argmax()] = False
        sources, targets, distances = _find_outgoing_edges(
            context, index, is_active.take(node_groups), node_groups
        )
        shortest = _find_group_minima(node_groups.take(sources), distances)
        added = shortest[groups.merge_pairs(labels[sources[shortest]], labels[targets[shortest]])]
        bridges = Edges(
            np.r_[bridges.sources, sources[added]],
            np.r_[bridges.targets, targets[added].astype(np.int32)],
            np.r_[bridges.distances, distances[added].astype(np.float32)],
        )
    return groups.compute_labels(), bridges


def _find_group_minima(groups: Array, distances: Array) -> Array:
    """Return the index of each group's first minimum distance, in order of that distance."""
    minima = np.full(groups.max() + 1, np.inf)
    np.minimum.at(minima, groups, distances)
    indices = np.flatnonzero(distances == minima.take(groups))
    indices = indices[np.unique(groups[indices], return_index=True)[1]]
    return indices[np.lexsort((indices, distances[indices]))]


def _find_outgoing_edges(
    context: ExecutionContext, index: NeighborIndex, is_active: Array, groups: Array
) -> tuple[Array, Array, Array]:
    """Return the sources, targets and distances of edges from active nodes to other groups."""
    nodes = np.flatnonzero(is_active).astype(np.int32)
    stride = int(len(nodes) * len(index) / MAX_BRIDGING_PAIR_COUNT) + 1
    if index.skips_components_cheaply or stride == 1:
        return nodes, *_find_nearest_in_other_groups(context, index, nodes, groups)
    sample = np.union1d(nodes[::stride], nodes[np.unique(groups[nodes], return_index=True)[1]])
    targets, distances = _find_nearest_in_other_groups(context, index, sample, groups)
    # The sample may miss its own group's boundary nodes, but it finds those of the other groups.
    # A reverse search from these then finds the missed ones.
    boundary_nodes = np.unique(targets).astype(np.int32)
    reverse_sources, reverse_distances = _find_nearest_in_other_groups(
        context, index, boundary_nodes, groups
    )
    sources = np.r_[sample, reverse_sources.astype(np.int32)]
    targets = np.r_[targets, boundary_nodes]
    distances = np.r_[distances, reverse_distances]
    is_kept = is_active[sources]
    return sources[is_kept], targets[is_kept], distances[is_kept]


def _find_nearest_in_other_groups(
    context: ExecutionContext, index: NeighborIndex, nodes: Array, groups: Array
) -> tuple[Array, Array]:
    """Return, for each of `nodes`, the nearest node of another group and its distance."""
    batches = (nodes[block] for block in index.make_query_blocks(len(nodes), 1))
    shared_groups = context.create_scratch_context().persist_array("groups", groups)
    results = context.map("bridging", _search_other_groups, batches, index, shared_groups)
    targets = np.vstack([result.indices for result in results])
    distances = np.vstack([result.distances for result in results])
    return targets[:, 0], distances[:, 0]


def _search_other_groups(index: NeighborIndex, groups: BlockArray, nodes: Array) -> SearchResult:
    return index.find_nearest_outside(nodes, groups.load_all())
