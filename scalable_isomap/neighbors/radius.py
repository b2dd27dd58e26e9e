"""Neighbor lists of varying length: all nodes within a radius, or a precomputed graph's edges."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import MAX_NEIGHBOR_COUNT
from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.index import (
    NeighborIndex,
    SearchParameters,
    SearchResult,
    to_node_indices,
)
from scalable_isomap.neighbors.indexes.ivf import IVFIndex
from scalable_isomap.neighbors.indexes.kd_range import find_nodes_in_range
from scalable_isomap.neighbors.indexes.kd_tree import KDTreeIndex
from scalable_isomap.neighbors.search import (
    MIN_RECALL,
    NeighborLists,
    check_distance_range,
    find_exact_neighbors,
    sample_recall_nodes,
    tune_search_parameters,
)
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage

#: The k of a query's first search, unless a sample gives a better estimate.
DEFAULT_INITIAL_COUNT = 24
#: Each later search multiplies k by this.
COUNT_GROWTH_FACTOR = 3
#: Beyond this k, a tree is searched by range, which does not keep each list sorted as it grows.
MAX_TREE_K = 128
#: A search's memory for each entry of its lists: the result, its copies and their masks.
BYTES_PER_ENTRY = 48
#: The graph's memory for each neighbor: the lists, the undirected graph and their temporaries.
GRAPH_BYTES_PER_EDGE = 28


@dataclass(frozen=True)
class RadiusQuery:
    """A query for the nodes within `radius`. A row that has none gets its nearest node."""

    radius: float = np.inf
    #: The most nodes to return for a row, or None for all.
    max_count: int | None = None
    parameters: SearchParameters | None = None
    initial_count: int = DEFAULT_INITIAL_COUNT

    def find_neighbors(
        self, index: NeighborIndex, queries: Matrix, query_nodes: Array | None = None
    ) -> SearchResult:
        """Return the lists of `queries`, padded to the length of the longest."""
        batches = list(self.iter_batches(index, queries, query_nodes))
        width = max(result.indices.shape[1] for _, result in batches)
        merged = SearchResult.from_shape(queries.shape[0], width)
        for positions, result in batches:
            k = result.indices.shape[1]
            merged.indices[positions, :k] = result.indices
            merged.distances[positions, :k] = result.distances
        return merged

    def iter_batches(
        self, index: NeighborIndex, queries: Matrix, query_nodes: Array | None = None
    ) -> Iterator[tuple[Array, SearchResult]]:
        """Yield positions in `queries` with their padded lists, in batches of bounded size.

        Each k-nearest-neighbor search is repeated with a growing k, until the k-th is beyond
        `radius`. If the queries are the nodes `query_nodes`, each is left out of its own list.
        """
        available_count = len(index) - (query_nodes is not None)
        max_k = min(self.max_count or MAX_NEIGHBOR_COUNT + 1, available_count)
        k = min(self.max_count or self.initial_count, max_k)
        pending = np.arange(queries.shape[0])
        is_range_search = False
        while len(pending):
            unfinished = []
            for batch in Blocks.from_row_bytes(len(pending), BYTES_PER_ENTRY * k):
                positions = pending[batch]
                nodes = None if query_nodes is None else query_nodes[positions]
                result = self._search(index, queries[positions], nodes, k, is_range_search)
                is_full = (result.distances[:, -1] <= self.radius) & (result.indices[:, -1] >= 0)
                if k > MAX_NEIGHBOR_COUNT and is_full.any():
                    raise InputError(
                        f"a row has over {MAX_NEIGHBOR_COUNT:,} neighbors within "
                        f"{format_option('radius', self.radius)}; lower it, or use "
                        f"{format_option('n_neighbors')} instead"
                    )
                is_full &= k < max_k
                unfinished.append(positions[is_full])
                yield positions[~is_full], self._select_within_radius(result, ~is_full)
            pending = np.concatenate(unfinished)
            k = min(COUNT_GROWTH_FACTOR * k, max_k)
            # These queries have a node in range, so none needs its nearest node beyond it.
            is_range_search = isinstance(index, KDTreeIndex) and k > MAX_TREE_K
            k = max_k if is_range_search else k

    def _search(
        self,
        index: NeighborIndex,
        queries: Matrix,
        query_nodes: Array | None,
        k: int,
        is_range_search: bool,
    ) -> SearchResult:
        count = k + (query_nodes is not None)
        if is_range_search:
            assert isinstance(index, KDTreeIndex)
            result = find_nodes_in_range(index, queries, self.radius, count)
        else:
            result = index.find_nearest(queries, count, self.parameters)
        return result if query_nodes is None else result.remove_self_matches(query_nodes)

    def _select_within_radius(self, result: SearchResult, is_selected: Array) -> SearchResult:
        """Return the selected lists, with padding for each entry beyond `radius` but the first."""
        result = SearchResult(result.indices[is_selected], result.distances[is_selected])
        is_kept = result.distances <= self.radius
        is_kept[:, 0] = True
        return result.filter_entries(is_kept)


@stage
def find_radius_neighbors(
    context: ExecutionContext, index: NeighborIndex, radius: float, k: int | None, seed: int
) -> NeighborLists:
    """Find each node's neighbors within `radius`, and at most `k` of them if that is given."""
    sample = sample_recall_nodes(index, seed)
    (true_counts,) = context.map(
        "checking recall", _count_neighbors, [sample], index, RadiusQuery(radius, k)
    )
    query, recall = _tune_query(context, index, RadiusQuery(radius, k), sample, true_counts)
    _reserve_graph_memory(context, len(index) * true_counts.mean())

    # A list's offset depends on all lists before it, so the lists are counted and then written.
    blocks = index.make_query_blocks(len(index), COUNT_GROWTH_FACTOR * query.initial_count)
    counts = context.create_array("counts", (len(index), 2), np.int32, blocks)
    context.fill_array("counting neighbors", counts, _count_block, blocks, index, query)
    indptr = context.persist_array("starts", np.r_[0, np.cumsum(counts[:][:, 0], dtype=np.int64)])
    edge_count = int(indptr[len(index) :][0])
    _reserve_graph_memory(context, edge_count)  # the sample may have missed a dense region
    edges_per_block = blocks.size * max(edge_count / len(index), 1)
    edge_slices = Blocks(edge_count, Blocks.from_row_bytes(0, 16, edges_per_block).size)
    indices = context.create_array("nodes", (edge_count,), np.int32, edge_slices)
    distances = context.create_array("lengths", (edge_count,), np.float32, edge_slices)
    context.fill_array(
        "neighbors", indices, _fill_edge_slice, edge_slices, distances, indptr, index, query
    )
    isolated_count = int(counts[:][:, 1].sum())
    return NeighborLists(indices, distances, indptr, recall, query.parameters, isolated_count)


def _reserve_graph_memory(context: ExecutionContext, edge_count: float) -> None:
    hint = f"lower {format_option('radius')}"
    estimate = ResourceEstimate("graph", GRAPH_BYTES_PER_EDGE * edge_count, hint=hint)
    context.reserve_memory([estimate], in_addition=True)


def find_overlapping_rows(indptr: Array, entries: slice) -> tuple[slice, slice]:
    """Return the CSR rows that overlap `entries`, and `entries` relative to those rows' start."""
    first, last = np.searchsorted(indptr, [entries.start, entries.stop - 1], "right") - 1
    offset = indptr[first]
    return slice(first, last + 1), slice(entries.start - offset, entries.stop - offset)


def _tune_query(
    context: ExecutionContext,
    index: NeighborIndex,
    query: RadiusQuery,
    sample: Array,
    true_counts: Array,
) -> tuple[RadiusQuery, float]:
    """Return the cheapest query that reaches MIN_RECALL on `sample`, and its recall."""
    typical_count = int(np.quantile(true_counts, 0.9))
    query = replace(query, initial_count=typical_count + 2)
    if isinstance(index, KDTreeIndex):
        return replace(query, initial_count=min(query.initial_count, MAX_TREE_K)), 1.0
    if isinstance(index, IVFIndex):
        expected = find_exact_neighbors(context, index, sample, typical_count)
        parameters = tune_search_parameters(context, index, sample, expected)
        approximate = replace(query, parameters=parameters)
        (counts,) = context.map("checking recall", _count_neighbors, [sample], index, approximate)
        if counts.sum() >= MIN_RECALL * true_counts.sum():
            return approximate, float(counts.sum() / true_counts.sum())
    return query, 1.0


def _count_neighbors(index: NeighborIndex, query: RadiusQuery, nodes: Array) -> Array:
    result = query.find_neighbors(index, index.get_rows(nodes), nodes)
    return np.asarray((result.indices >= 0).sum(axis=1))


def _count_block(
    counts: BlockArray, index: NeighborIndex, query: RadiusQuery, block: slice
) -> None:
    """Write each node's neighbor count, and whether its nearest node is beyond the radius."""
    nodes = to_node_indices(block)
    block_counts = np.empty((len(nodes), 2), np.int32)
    for positions, result in query.iter_batches(index, index.get_rows(nodes), nodes):
        if len(positions):
            check_distance_range(index, nodes[positions], result)
        is_isolated = (result.indices[:, 0] >= 0) & (result.distances[:, 0] > query.radius)
        block_counts[positions] = np.column_stack([(result.indices >= 0).sum(axis=1), is_isolated])
    counts[block] = block_counts


def _fill_edge_slice(
    indices: BlockArray,
    distances: BlockArray,
    indptr: BlockArray,
    index: NeighborIndex,
    query: RadiusQuery,
    edges: slice,
) -> None:
    """Search from the nodes whose lists overlap `edges`, and write those entries."""
    node_slice, relative_edges = find_overlapping_rows(indptr.load_all(), edges)
    starts = indptr.load_all()[node_slice.start : node_slice.stop + 1]
    starts = starts - starts[0]
    flat_indices = np.empty(starts[-1], np.int32)
    flat_distances = np.empty(starts[-1], np.float32)
    all_nodes = to_node_indices(node_slice)
    for block in index.make_query_blocks(len(all_nodes), query.initial_count):
        nodes = all_nodes[block]
        for positions, result in query.iter_batches(index, index.get_rows(nodes), nodes):
            is_entry = result.indices >= 0
            entries = starts[block][positions, None] + is_entry.cumsum(axis=1) - 1
            flat_indices[entries[is_entry]] = result.indices[is_entry]
            flat_distances[entries[is_entry]] = result.distances[is_entry]
    indices[edges] = flat_indices[relative_edges]
    distances[edges] = flat_distances[relative_edges]
