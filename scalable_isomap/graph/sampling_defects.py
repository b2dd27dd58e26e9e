"""Detecting that the rows' nearest neighbors reflect how they were sampled, and not a manifold."""

from enum import Enum
from itertools import batched

import numpy as np

from scalable_isomap.data.rows import Rows
from scalable_isomap.data.sparse_columns import drop_empty_columns
from scalable_isomap.graph.components import MAJOR_COMPONENT_FRACTION
from scalable_isomap.graph.landmarks import find_outliers
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.metric import PreparedRows
from scalable_isomap.neighbors.products import find_nearest_rows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: Local statistics are medians over this many neighborhoods, or as many as fill `SAMPLE_BYTES`.
SAMPLE_SIZE = 128
SAMPLE_BYTES = 2**23
#: A pass over all rows finds this many neighborhoods, in batches of this many blocks.
PROBE_COUNT = 16
PROBE_BATCH_SIZE = 32
#: Neighborhoods are compared on up to this many neighbors.
MAX_NEIGHBOR_COUNT = 16
#: With fewer neighbors than this, a neighborhood's shape says nothing of its dimension.
MIN_NEIGHBOR_COUNT = 8
#: So many components are themselves a sample of a manifold, where a few would be clusters.
MIN_FRAGMENT_COUNT = 200
#: Rows are repeats if the nearest neighbor is within this fraction of the last one's distance.
#: Random points have 0.06 on a curve and 0.25 on a surface, at 12 neighbors.
MAX_REPEAT_DISTANCE_RATIO = 0.02
#: A neighborhood is a curve if its second principal variance is under this fraction of its first.
MAX_CURVE_VARIANCE_RATIO = 0.2
#: With this fraction of outliers, they are a sparse region that landmarks would not cover.
MIN_SPARSE_REGION_FRACTION = 0.01


class SamplingDefect(Enum):
    """A reason to doubt a neighbor graph. Its value completes "in the graph of all rows, …"."""

    FRAGMENTS = "most rows are in small components"
    REPEATS = "the nearest neighbors are near-duplicates"
    CURVES = "the neighborhoods lie along scan lines or a trajectory"
    DENSE_CORE = "a few dense regions hold most rows"

    @property
    def is_conclusive(self) -> bool:
        """Whether the graph is certainly unusable. Data can really be a curve, or heavy-tailed."""
        return self in (SamplingDefect.FRAGMENTS, SamplingDefect.REPEATS)


def find_sampling_defect(graph: NeighborGraph, dimension_count: int) -> SamplingDefect | None:
    """Return why `graph` may miss a manifold of `dimension_count` dimensions, or None."""
    if graph.components.count >= MIN_FRAGMENT_COUNT:
        sizes = np.bincount(graph.components.labels[:])
        if sizes[sizes >= MAJOR_COMPONENT_FRACTION * sizes.sum()].sum() < sizes.sum() / 2:
            return SamplingDefect.FRAGMENTS
    squared_distances = _sample_neighborhoods(graph)
    if len(squared_distances):
        ratios = squared_distances[:, 0, 1] / np.maximum(squared_distances[:, 0, -1], 1e-300)
        if np.median(ratios) < MAX_REPEAT_DISTANCE_RATIO**2:
            return SamplingDefect.REPEATS
        if (
            dimension_count > 1
            and compute_variance_ratio(squared_distances, 1) < MAX_CURVE_VARIANCE_RATIO
        ):
            return SamplingDefect.CURVES
    if find_outliers(graph.neighbors).mean() >= MIN_SPARSE_REGION_FRACTION:
        return SamplingDefect.DENSE_CORE
    return None


def measure_thickness(graph: NeighborGraph, dimension_count: int) -> float:
    """Return the median ratio of principal variance `dimension_count` + 1 to the first.

    It is near 0 if the neighborhoods are flat in `dimension_count` dimensions.
    """
    squared_distances = _sample_neighborhoods(graph)
    return compute_variance_ratio(squared_distances, dimension_count)


def probe_neighborhoods(context: ExecutionContext, index: NeighborIndex, rows: Rows) -> Array:
    """Return the squared distances among the nearest of all `rows` to a few nodes of `index`.

    This takes one pass over `rows`, which must be dense, with a Euclidean metric.
    """
    queries = index.get_rows(np.linspace(0, len(index) - 1, PROBE_COUNT).astype(np.int32))
    prepared = PreparedRows(rows, index.metric, is_sparse=False)
    blocks = list(rows.get_blocks())
    nearest = np.empty((PROBE_COUNT, 0, queries.shape[1]))
    for batch in batched(blocks, PROBE_BATCH_SIZE, strict=False):
        candidates = context.map("probing", _find_block_neighborhoods, batch, prepared, queries)
        nearest = np.concatenate([nearest, *candidates], axis=1)
        distances = np.linalg.norm(nearest - queries[:, None], axis=2)
        ranks = np.argsort(distances, axis=1, kind="stable")[:, : MAX_NEIGHBOR_COUNT + 1]
        nearest = np.take_along_axis(nearest, ranks[:, :, None], axis=1)
    offsets = nearest - nearest[:, :1]
    return _convert_to_squared_distances(offsets @ offsets.mT)


def _find_block_neighborhoods(rows: Rows, queries: Array, block: slice) -> Array:
    values = rows.read(block)
    if rows.allows_missing:
        values = values[~np.isnan(values).any(axis=1)]
    count = min(MAX_NEIGHBOR_COUNT + 1, len(values))
    if count == 0:
        return np.empty((len(queries), 0, values.shape[1]))
    return values[find_nearest_rows(values, queries, count).indices]


def compute_variance_ratio(squared_distances: Array, rank: int) -> float:
    """Return the median ratio of eigenvalue `rank` to eigenvalue 0 in each classical MDS."""
    if squared_distances.shape[1] <= rank + 1 or len(squared_distances) == 0:
        return 0.0
    grams = squared_distances.mean(axis=1, keepdims=True) - squared_distances
    grams -= grams.mean(axis=2, keepdims=True)
    variances = np.linalg.eigvalsh(grams)
    return float(np.median(variances[:, -1 - rank] / np.maximum(variances[:, -1], 1e-300)))


def _sample_neighborhoods(graph: NeighborGraph) -> Array:
    """Return the squared Euclidean distances among some nodes and their neighbors, node first."""
    index = graph.index
    k = min(graph.neighbors.k or MAX_NEIGHBOR_COUNT, MAX_NEIGHBOR_COUNT)
    count = min(SAMPLE_SIZE, len(index), max(int(SAMPLE_BYTES / (k * index.row_bytes)), 16))
    nodes = np.random.default_rng(0).choice(len(index), count, replace=False).astype(np.int32)
    lists = np.column_stack([nodes, graph.neighbors.get_padded_lists(nodes, k)])
    lengths = np.count_nonzero(lists >= 0, axis=1)
    size = int(np.median(lengths))
    if size <= MIN_NEIGHBOR_COUNT:
        return np.empty((0, size, size))
    lists = lists[lengths >= size, :size]
    rows = index.get_rows(lists.ravel()).astype(np.float64)
    offsets = rows - rows[np.repeat(np.arange(0, lists.size, size), size)]
    if index.is_sparse:
        starts = range(0, lists.size, size)
        blocks = (drop_empty_columns(offsets[start : start + size])[0] for start in starts)
        grams = np.array([(block @ block.T).toarray() for block in blocks])
    else:
        offsets = offsets.reshape(*lists.shape, -1)
        grams = offsets @ offsets.mT
    return _convert_to_squared_distances(grams)


def _convert_to_squared_distances(grams: Array) -> Array:
    norms = np.diagonal(grams, axis1=1, axis2=2)
    return np.asarray(norms[:, :, None] + norms[:, None] - 2 * grams)
