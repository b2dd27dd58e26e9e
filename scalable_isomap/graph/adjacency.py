"""The undirected graph, in which two nodes are adjacent if either is a neighbor of the other."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.config.options import format_option
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.jit import as_unsigned, kernel
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: A longer neighbor list is searched by bisection, since scanning it would take quadratic time.
MAX_SCANNED_LIST_LENGTH = 256


@serializable("edges")
@dataclass(frozen=True)
class Edges:
    """A short list of undirected edges in coordinate format."""

    sources: Array
    targets: Array
    distances: Array

    @classmethod
    def create_empty(cls) -> Edges:
        """Return a list without edges."""
        return cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))


@serializable("adjacency_graph")
@dataclass(frozen=True)
class AdjacencyGraph:
    """An undirected graph in CSR format. Each edge is stored twice, and may have length zero."""

    indptr: BlockArray
    indices: BlockArray
    distances: BlockArray

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def load_arrays(self) -> tuple[Array, Array, Array]:
        """Load `indptr`, `indices` and `distances` into memory. They must not be modified."""
        return self.indptr.load_all(), self.indices.load_all(), self.distances.load_all()

    def to_csr(self) -> csr_array:
        """Return the graph as a SciPy matrix with its own copy of the edges."""
        indptr, indices, distances = self.load_arrays()
        if indptr[-1] < 2**31:
            indptr = indptr.astype(np.int32)
        return csr_array((distances.copy(), indices.copy(), indptr), shape=(len(self), len(self)))


def estimate_graph_bytes(size: ProblemSize) -> float:
    """Estimate the size of the CSR arrays that `build_adjacency_graph` returns."""
    # Each neighbor that is not mutual adds a reverse entry. In few dimensions most are mutual.
    entries_per_edge = 1.22 if size.column_count <= 3 else 1.75
    return 8 * size.row_count + 8 * size.edge_count * entries_per_edge


def estimate_graph_resources(size: ProblemSize) -> ResourceEstimate:
    """Estimate the memory and disk that `find_components` and `build_adjacency_graph` use."""
    graph_bytes = estimate_graph_bytes(size)
    list_block_bytes = size.estimate_block_bytes(16 * size.edge_count)
    return ResourceEstimate(
        "graph",
        # The graph, a flag for each edge, three 64-bit offsets for each node, and two blocks.
        serial_bytes=graph_bytes + size.edge_count + 24 * size.row_count + 2 * list_block_bytes,
        disk_bytes=graph_bytes + 9 * size.row_count,
        hint=f"lower {format_option('n_neighbors')}",
    )


@stage
def build_adjacency_graph(
    context: ExecutionContext, neighbors: NeighborLists, bridges: Edges, is_symmetric: bool = True
) -> AdjacencyGraph:
    """Return the union of the neighbor lists, their reverse edges and `bridges`.

    Unless `is_symmetric`, the two directions of an edge may differ, and both get the smaller
    distance.
    """
    with context.progress.track_step("graph"):
        indptr, indices, distances = _symmetrize_lists(context, neighbors, bridges)
        if not is_symmetric:
            matrix = csr_array((distances, indices, indptr), shape=(len(neighbors),) * 2)
            matrix.sort_indices()
            indices = matrix.indices.astype(np.int32)
            distances = np.minimum(matrix.data, matrix.T.tocsr().data)
        return AdjacencyGraph(
            context.persist_array("starts", indptr),
            context.persist_array("nodes", indices),
            context.persist_array("lengths", distances),
        )


def _symmetrize_lists(
    context: ExecutionContext, neighbors: NeighborLists, bridges: Edges
) -> tuple[Array, Array, Array]:
    """Return `indptr`, `indices` and `distances` of the undirected graph.

    A node's row holds its neighbor list, then the nodes that list it and are not in that list,
    then its bridges.
    """
    list_indptr = neighbors.get_indptr(slice(0, len(neighbors)))
    is_one_way, indptr = _count_reverse_edges(context, neighbors, list_indptr)
    list_lengths = np.diff(list_indptr)
    bridge_sources = np.r_[bridges.sources, bridges.targets]
    indptr[1:] += list_lengths
    np.add.at(indptr[1:], bridge_sources, 1)
    np.cumsum(indptr, out=indptr)

    next_positions = np.add(indptr[:-1], list_lengths, out=list_lengths)
    indices = np.empty(indptr[-1], np.int32)
    distances = np.empty(indptr[-1], np.float32)
    # The lists are read again a block at a time, so that they are never held beside the graph.
    for block in neighbors.make_blocks():
        _scatter_lists(
            first_node=block.start,
            list_indptr=neighbors.get_indptr(block),
            list_indices=neighbors.read_flat(neighbors.indices, block),
            list_distances=neighbors.read_flat(neighbors.distances, block),
            is_one_way=is_one_way[list_indptr[block.start] :],
            indptr=indptr,
            next_positions=next_positions,
            indices=indices,
            distances=distances,
        )

    order = np.argsort(bridge_sources, kind="stable")
    sorted_sources = bridge_sources[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_sources, sorted_sources)
    positions = next_positions[sorted_sources] + ranks
    indices[positions] = np.r_[bridges.targets, bridges.sources][order]
    distances[positions] = np.tile(bridges.distances, 2)[order]
    return indptr, indices, distances


def _count_reverse_edges(
    context: ExecutionContext, neighbors: NeighborLists, list_indptr: Array
) -> tuple[Array, Array]:
    """Return which list entries are not mutual, and how many of those point to each node.

    The count of node i is at index i + 1, so that a cumulative sum gives an `indptr`.
    """
    blocks = list(neighbors.make_blocks())
    list_indices = neighbors.read_flat(neighbors.indices, slice(0, len(neighbors)))
    is_one_way = np.empty(len(list_indices), np.bool_)
    long_list_nodes = np.flatnonzero(np.diff(list_indptr) > MAX_SCANNED_LIST_LENGTH)
    searched_indices = list_indices.copy() if len(long_list_nodes) else list_indices
    for node in long_list_nodes:
        searched_indices[list_indptr[node] : list_indptr[node + 1]].sort()
    context.thread_executor.map(
        lambda block: _mark_one_way_edges(
            list_indptr, list_indices, searched_indices, block.start, block.stop, is_one_way
        ),
        blocks,
    )
    counts = np.zeros(len(neighbors) + 1, np.int64)
    for block in blocks:
        entries = slice(list_indptr[block.start], list_indptr[block.stop])
        np.add.at(counts[1:], list_indices[entries][is_one_way[entries]], 1)
    return is_one_way, counts


@kernel
def _mark_one_way_edges(
    indptr: Array,
    indices: Array,
    searched_indices: Array,
    start_node: int,
    stop_node: int,
    is_one_way: Array,
) -> None:
    """Set `is_one_way` for each edge of a range of nodes: whether its reverse edge is absent.

    `searched_indices` is `indices` with each list of over MAX_SCANNED_LIST_LENGTH sorted.
    """
    for node in range(start_node, stop_node):
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = as_unsigned(indices[as_unsigned(edge)])
            start = indptr[neighbor]
            stop = indptr[neighbor + as_unsigned(1)]
            if stop - start > MAX_SCANNED_LIST_LENGTH:
                while stop - start > 1:
                    middle = (start + stop) // 2
                    if searched_indices[as_unsigned(middle)] > node:
                        stop = middle
                    else:
                        start = middle
            is_mutual = False
            for reverse_edge in range(as_unsigned(start), as_unsigned(stop)):
                is_mutual |= searched_indices[reverse_edge] == node
            is_one_way[as_unsigned(edge)] = not is_mutual


@kernel
def _scatter_lists(
    first_node: int,
    list_indptr: Array,
    list_indices: Array,
    list_distances: Array,
    is_one_way: Array,
    indptr: Array,
    next_positions: Array,
    indices: Array,
    distances: Array,
) -> None:
    """Copy a block of neighbor lists into the CSR arrays, with the reverse of each one-way edge.

    `next_positions` holds the first unwritten entry of each node's row, and is advanced.
    """
    for row in range(len(list_indptr) - 1):
        offset = indptr[first_node + row] - list_indptr[row]
        for edge in range(list_indptr[row], list_indptr[row + 1]):
            neighbor = list_indices[as_unsigned(edge)]
            distance = list_distances[as_unsigned(edge)]
            indices[as_unsigned(edge + offset)] = neighbor
            distances[as_unsigned(edge + offset)] = distance
            if is_one_way[as_unsigned(edge)]:
                position = as_unsigned(next_positions[as_unsigned(neighbor)])
                indices[position] = first_node + row
                distances[position] = distance
                next_positions[as_unsigned(neighbor)] += 1
