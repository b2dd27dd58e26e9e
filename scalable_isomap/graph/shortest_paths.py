"""Shortest paths from the landmarks, and access to the matrix of their geodesic distances."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.graph.adjacency import AdjacencyGraph, estimate_graph_bytes
from scalable_isomap.graph.landmarks import Landmarks
from scalable_isomap.runtime.arrays import CHUNK_BYTES, Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks, floor_power_of_two
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.intrinsics import prefetch
from scalable_isomap.runtime.jit import as_unsigned, inner_kernel, kernel
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: The number of frontier nodes that are sampled to choose each iteration's distance threshold.
FRONTIER_SAMPLE_SIZE = 15
#: The threshold's rank in that sample. Scanning more than about a third of the frontier at once
#: makes nodes be scanned twice.
THRESHOLD_RANK = 4
#: Up to this size, sorting a sample of the frontier would cost as much as scanning it.
SMALL_FRONTIER_SIZE = 256
#: A task that visits fewer nodes than this costs more to schedule than it saves.
MIN_TASK_VISIT_COUNT = 2**17
#: The largest submatrix of the geodesic distances that is cached in memory.
MAX_CACHED_BYTES = 2**23
#: The label of a node at infinite distance that is not in the frontier.
_UNREACHED_LABEL = int(np.float32(np.inf).view(np.uint32)) << 1


@dataclass(frozen=True)
class LandmarkBlock:
    """Consecutive rows of the landmarks × nodes distance matrix, all from one batch."""

    #: The landmark index of the first row.
    first_landmark: int
    #: The index of the batch in `LandmarkDistances.batches`.
    batch_index: int
    #: The rows within that batch.
    batch_rows: slice

    def __len__(self) -> int:
        return int(self.batch_rows.stop - self.batch_rows.start)


@serializable("landmark_distances")
@dataclass(frozen=True)
class LandmarkDistances:
    """The landmarks × nodes matrix of geodesic distances, stored as batches of its rows.

    An entry is 0 if the node's merged component has no landmark of that index.
    """

    batches: tuple[BlockArray, ...]

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    def take_submatrix(self, nodes: Array, landmark_indices: Array) -> Array:
        """Return the distances from the ascending `landmark_indices` to `nodes`."""
        distances = np.empty((len(landmark_indices), len(nodes)), np.float32)
        for block in self.iterate_blocks():
            start, stop = np.searchsorted(
                landmark_indices, [block.first_landmark, block.first_landmark + len(block)]
            )
            if start < stop:
                block_rows = landmark_indices[start:stop] - block.first_landmark
                distances[start:stop] = self.take(block, nodes)[block_rows]
        return distances

    def take(self, block: LandmarkBlock, nodes: Array) -> Array:
        """Return the distances from the landmarks of `block` to `nodes`. Do not modify them."""
        first_node = int(nodes.min()) if len(nodes) else 0
        distances = self.read(block, slice(first_node, int(nodes.max(initial=0)) + 1))
        if len(nodes) == distances.shape[1] and (np.diff(nodes) == 1).all():
            return distances
        if distances.flags.c_contiguous:
            return distances.take(nodes - first_node, axis=1)
        return distances[:, nodes - first_node]  # `take` would first copy the whole view

    def iterate_blocks(self, node_count: int | None = None) -> Iterator[LandmarkBlock]:
        """Yield blocks that have the standard size when read for `node_count` nodes, or for all."""
        first_landmark = 0
        for batch_index, batch in enumerate(self.batches):
            block_size = Blocks.from_row_bytes(0, 4 * (node_count or batch.shape[1])).size
            for rows in Blocks(len(batch), block_size):
                yield LandmarkBlock(first_landmark + rows.start, batch_index, rows)
            first_landmark += len(batch)

    def read(self, block: LandmarkBlock, nodes: slice = slice(None)) -> Array:
        """Return the distances from the landmarks of `block` to a range of nodes."""
        return self.batches[block.batch_index][block.batch_rows, nodes]


@dataclass(frozen=True)
class _CachedDistances(LandmarkDistances):
    """Distances with the columns of the sorted `nodes` in memory. `take` accepts only those."""

    nodes: Array
    distances: Array

    def take(self, block: LandmarkBlock, nodes: Array) -> Array:
        distances = self.distances[block.first_landmark : block.first_landmark + len(block)]
        return distances.take(np.searchsorted(self.nodes, nodes), axis=1)


def cache_columns(
    context: ExecutionContext, geodesics: LandmarkDistances, *node_lists: Array
) -> LandmarkDistances:
    """Return `geodesics` with the columns of these nodes cached, if that saves reading Zarr."""
    fits_cache = 4 * len(geodesics) * sum(map(len, node_lists)) <= MAX_CACHED_BYTES
    if not fits_cache or all(batch.is_resident for batch in geodesics.batches):
        return geodesics
    nodes = np.unique(np.concatenate(node_lists))
    blocks = context.map("scaling", _take_block, geodesics.iterate_blocks(), geodesics, nodes)
    return _CachedDistances(geodesics.batches, nodes, np.vstack(blocks))


def _take_block(geodesics: LandmarkDistances, nodes: Array, block: LandmarkBlock) -> Array:
    return geodesics.take(block, nodes)


def partition_searches(search_count: int, node_count: int) -> Blocks:
    """Divide `search_count` searches into tasks: about 32, within the limits on a task's size."""
    max_task_size = max(search_count / 32, MIN_TASK_VISIT_COUNT / node_count)
    return Blocks.from_row_bytes(search_count, 4 * node_count, max_task_size)


def estimate_landmark_block_bytes(size: ProblemSize, landmark_count: int) -> float:
    """Estimate the size of one `LandmarkBlock` of distances, which has at least one landmark's."""
    landmark_bytes = 4 * size.row_count
    return max(size.estimate_block_bytes(landmark_bytes * landmark_count), landmark_bytes)


def estimate_shortest_path_resources(
    size: ProblemSize, landmark_count: int, stored_landmark_count: int
) -> ResourceEstimate:
    """Estimate the memory for up to `landmark_count` searches, and the disk for those stored."""
    return ResourceEstimate(
        "shortest paths",
        shared_bytes=estimate_graph_bytes(size) + 8 * size.row_count,
        thread_bytes=2 * estimate_landmark_block_bytes(size, landmark_count) + 8 * size.row_count,
        disk_bytes=4 * size.row_count * stored_landmark_count,
        hint=f"lower {format_option('n_neighbors')}",
    )


@stage
def compute_shortest_paths(
    context: ExecutionContext, graph: AdjacencyGraph, landmarks: Landmarks
) -> BlockArray:
    """Compute the landmarks × nodes matrix of shortest-path distances."""
    shape = landmarks.landmark_count, len(graph)
    blocks = partition_searches(*shape)
    chunk_height = min(blocks.size, shape[0])
    chunk_width = min(floor_power_of_two(CHUNK_BYTES / (4 * chunk_height)), 2**17, len(graph))
    distances = context.create_array("distances", shape, np.float32, (chunk_height, chunk_width))
    context.fill_array(
        "shortest paths", distances, _search_landmark_block, blocks, graph, landmarks
    )
    return distances


def compute_distances(
    graph: AdjacencyGraph, sources: list[Array], unreached: float = np.inf
) -> Array:
    """Return, for each array of `sources`, every node's float32 distance from the nearest one.

    Nodes that no source reaches get the value `unreached`.
    """
    distances = np.empty((len(sources), len(graph)), np.float32)
    frontier, batch = np.empty((2, len(graph) + 1), np.int32)
    indptr, indices, edge_lengths = graph.load_arrays()
    unreached_bits = int(np.float32(unreached).view(np.uint32))
    for labels, nodes in zip(distances.view(np.uint32), sources, strict=True):
        frontier[: len(nodes)] = nodes
        _run_dijkstra(
            indptr=indptr,
            indices=indices,
            edge_lengths=edge_lengths,
            labels=labels,
            frontier=frontier,
            frontier_size=len(nodes),
            batch=batch,
            unreached_bits=unreached_bits,
        )
    return distances


def _search_landmark_block(
    distances: BlockArray, graph: AdjacencyGraph, landmarks: Landmarks, block: slice
) -> None:
    """Write the rows of `distances` for the landmark indices in `block`."""
    distances[block] = compute_distances(graph, landmarks.get_search_sources(block), unreached=0)


@kernel
def _run_dijkstra(
    indptr: Array,
    indices: Array,
    edge_lengths: Array,
    labels: Array,
    frontier: Array,
    frontier_size: int,
    batch: Array,
    unreached_bits: int,
) -> None:
    """Run a batched Dijkstra search from the first `frontier_size` nodes of `frontier`.

    Instead of using a priority queue, each iteration moves the frontier's nodes up to a distance
    threshold into `batch`, and scans them. A node whose distance decreases after its scan reenters
    the frontier, so the result is exact. The threshold is a quantile, so the scale of the edge
    lengths does not matter. The inner loop is branch-free.

    A label is a distance's float32 bits, which order as integers do, shifted left by one bit that
    says whether the node is in the frontier. On return, `labels` holds the distances' bits alone,
    and `unreached_bits` for nodes that were not reached.
    """
    for node in range(len(labels)):
        labels[node] = _UNREACHED_LABEL
    for position in range(frontier_size):
        labels[frontier[position]] = 1
    sample = np.empty(FRONTIER_SAMPLE_SIZE, np.uint32)
    while frontier_size:
        threshold = _choose_threshold(labels, frontier, frontier_size, sample)
        batch_size = 0
        remaining_count = 0
        for position in range(frontier_size):
            node = frontier[as_unsigned(position)]
            is_near = labels[as_unsigned(node)] <= threshold
            batch[as_unsigned(batch_size)] = frontier[as_unsigned(remaining_count)] = node
            batch_size += is_near
            remaining_count += not is_near
        frontier_size = remaining_count
        for position in range(batch_size):
            prefetch(indptr, batch[as_unsigned(min(position + 16, batch_size - 1))])
            prefetch_edge = indptr[
                as_unsigned(batch[as_unsigned(min(position + 6, batch_size - 1))])
            ]
            for entry in (prefetch_edge, prefetch_edge + 15):
                prefetch(indices, entry)
                prefetch(edge_lengths, entry)
            source = as_unsigned(batch[as_unsigned(position)])
            labels[source] &= ~np.uint32(1)
            distance = np.uint32(labels[source] >> 1).view(np.float32)
            for edge in range(
                as_unsigned(indptr[source]), as_unsigned(indptr[source + as_unsigned(1)])
            ):
                target = indices[edge]
                old_label = labels[as_unsigned(target)]
                new_distance = np.float32(distance + edge_lengths[edge])
                new_label = np.uint32(new_distance.view(np.uint32) * 2 + 1)
                labels[as_unsigned(target)] = min(old_label, new_label)
                frontier[as_unsigned(frontier_size)] = target
                frontier_size += (new_label < old_label) & ~old_label
    for node in range(len(labels)):
        labels[node] = unreached_bits if labels[node] == _UNREACHED_LABEL else labels[node] >> 1


@inner_kernel
def _choose_threshold(labels: Array, frontier: Array, frontier_size: int, sample: Array) -> int:
    """Return a fixed quantile of the labels of an even sample of the frontier.

    For a small frontier, return the mean label. `sample` is scratch space for the insertion sort.
    """
    if frontier_size <= SMALL_FRONTIER_SIZE:
        total = np.int64(0)
        for position in range(frontier_size):
            total += np.int64(labels[as_unsigned(frontier[as_unsigned(position)])])
        return np.uint32(total // frontier_size)  # type: ignore[return-value]
    for sample_index in range(FRONTIER_SAMPLE_SIZE):
        label = labels[
            as_unsigned(
                frontier[as_unsigned(sample_index * (frontier_size // FRONTIER_SAMPLE_SIZE))]
            )
        ]
        position = sample_index
        while position and sample[as_unsigned(position - 1)] > label:
            sample[as_unsigned(position)] = sample[as_unsigned(position - 1)]
            position -= 1
        sample[as_unsigned(position)] = label
    return sample[THRESHOLD_RANK]  # type: ignore[no-any-return]
