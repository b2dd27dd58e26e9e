"""Computing every node's local model, in blocks."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scalable_isomap.methods.lle.local_models import Neighborhoods, compute_residual_ratios
from scalable_isomap.methods.lle.variants import LLEVariant, LocalModelSpec
from scalable_isomap.neighbors.index import NeighborIndex, to_node_indices
from scalable_isomap.neighbors.radius import find_overlapping_rows
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.stages import stage

#: The median residual ratio is estimated from about this many neighborhoods.
RATIO_SAMPLE_SIZE = 1024
#: With rows of more bytes than this, the sample is an eighth of that size.
MAX_NARROW_ROW_BYTES = 2**15
#: The sample consists of ranges of this many consecutive nodes, which are cheap to read together.
RATIO_SAMPLE_RANGE_SIZE = 16
#: The models are written in about this many chunks at most, since each write to a store takes
#: milliseconds.
MAX_CHUNK_COUNT = 64


@stage
def fit_local_models(
    context: ExecutionContext, index: NeighborIndex, neighbors: NeighborLists, spec: LocalModelSpec
) -> BlockArray:
    """Return the nodes' flattened local models, concatenated in node order."""
    neighbor_counts = np.diff(neighbors.get_indptr(slice(0, len(neighbors))))
    node_count = len(neighbor_counts)
    offsets = spec.compute_offsets(neighbor_counts)
    # Radius neighborhoods have many sizes, so a chunk needs more nodes to fill its batches.
    batch_size = _get_batch_size(index, neighbor_counts.mean()) * (1 if neighbors.k else 4)
    nodes_per_chunk = max(batch_size, node_count / MAX_CHUNK_COUNT)
    entries_per_node = max(offsets[-1] / node_count, 1)
    chunks = Blocks.from_row_bytes(int(offsets[-1]), 8, nodes_per_chunk * entries_per_node)
    models = context.create_array("models", (chunks.total,), np.float64, chunks)
    shared_offsets = context.create_scratch_context().persist_array("offsets", offsets)
    context.fill_array(
        "local models", models, _fill_chunk, chunks, shared_offsets, index, neighbors, spec
    )
    return models


def estimate_model_bytes(variant: LLEVariant, node_count: int, neighbor_count: float) -> float:
    """Return the size of the array that `fit_local_models` writes."""
    entry_count = neighbor_count if variant.has_weight_vectors else (neighbor_count + 1) ** 2
    return 8 * node_count * entry_count


def estimate_local_model_resources(variant: LLEVariant, size: ProblemSize) -> ResourceEstimate:
    """Estimate the memory and disk that `fit_local_models` needs."""
    node_count = size.row_count
    model_bytes = estimate_model_bytes(variant, node_count, size.neighbor_count)
    gathered_bytes = node_count * size.neighbor_count * size.row_bytes
    return ResourceEstimate(
        "local models",
        serial_bytes=40 * node_count,
        shared_bytes=size.index_bytes + 32 * node_count,
        thread_bytes=5 * size.estimate_block_bytes(model_bytes + gathered_bytes),
        disk_bytes=model_bytes,
    )


def estimate_median_residual_ratio(
    index: NeighborIndex, neighbors: NeighborLists, dimension_count: int, is_exact: bool
) -> float:
    """Return the median of `compute_residual_ratios` over an even sample, or all if `is_exact`."""
    node_count = len(neighbors)
    sample_size = RATIO_SAMPLE_SIZE // (1 if index.row_bytes <= MAX_NARROW_ROW_BYTES else 8)
    stride = 1 if is_exact else -(-node_count // sample_size)
    range_size = RATIO_SAMPLE_RANGE_SIZE if stride > 1 else sample_size
    ratios = [
        compute_residual_ratios(neighborhoods, dimension_count)
        for block in list(Blocks(node_count, range_size))[::stride]
        for _, neighborhoods in _iter_batches(index, neighbors, block, min_neighbor_count=1)
    ]
    return float(np.median(np.concatenate(ratios)))


def gather_neighborhoods(
    index: NeighborIndex, centers: Array, neighbor_nodes: Array
) -> Neighborhoods:
    """Read the rows of `neighbor_nodes` from `index`, and return the neighborhoods of `centers`."""
    points, indices = index.gather_rows(neighbor_nodes)
    return Neighborhoods(centers, points, indices)


def _get_batch_size(index: NeighborIndex, neighbor_count: float) -> int:
    """Return the number of neighborhoods whose rows and three k × k matrices fill one block."""
    return Blocks.from_row_bytes(0, neighbor_count * index.row_bytes + 24 * neighbor_count**2).size


def _iter_batches(
    index: NeighborIndex, neighbors: NeighborLists, block: slice, min_neighbor_count: int
) -> Iterator[tuple[Array, Neighborhoods]]:
    """Yield batches of equal-sized neighborhoods, each with its centers' indices within `block`."""
    indptr = neighbors.get_indptr(block)
    flat_nodes = neighbors.read_flat(neighbors.indices, block)
    neighbor_counts = np.diff(indptr)
    for k in np.unique(neighbor_counts[neighbor_counts >= min_neighbor_count]):
        group = np.flatnonzero(neighbor_counts == k)
        for batch in Blocks(len(group), 2 * _get_batch_size(index, k)):
            local_indices = group[batch]
            centers = index.get_rows(to_node_indices(block)[local_indices])
            neighbor_nodes = flat_nodes[indptr[local_indices, None] + np.arange(k)]
            yield local_indices, gather_neighborhoods(index, centers, neighbor_nodes)


def _fill_chunk(
    models: BlockArray,
    shared_offsets: BlockArray,
    index: NeighborIndex,
    neighbors: NeighborLists,
    spec: LocalModelSpec,
    chunk: slice,
) -> None:
    """Compute the models of the nodes that overlap `chunk`, and write `models[chunk]`."""
    all_offsets = shared_offsets.load_all()
    block, entry_slice = find_overlapping_rows(all_offsets, chunk)
    offsets = all_offsets[block.start : block.stop + 1] - all_offsets[block.start]
    entries = np.empty(offsets[-1])
    for local_indices, neighborhoods in _iter_batches(
        index, neighbors, block, spec.min_neighbor_count
    ):
        flat_models = spec.compute_models(neighborhoods).reshape(len(local_indices), -1)
        windows = sliding_window_view(entries, flat_models.shape[1], writeable=True)
        windows[offsets[local_indices]] = flat_models
    models[chunk] = entries[entry_slice]
