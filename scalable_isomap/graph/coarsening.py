"""Vector quantization of an index's nodes into prototypes, at nested levels.

Seeds are drawn in rounds that each double their number. Half of the probability is uniform, which
follows the density. The other half is proportional to the squared distance to the nearest seed, as
in k-means++, so that rare regions get seeds too. One Lloyd step then averages out noise.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.sparse.csgraph import connected_components

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Matrix
from scalable_isomap.data.sparse_columns import hash_columns
from scalable_isomap.features.pca import fit_pca
from scalable_isomap.features.residuals import compute_residual_norms
from scalable_isomap.neighbors.deduplication import find_unique_rows
from scalable_isomap.neighbors.index import NeighborIndex, SearchResult, to_node_indices
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.indexes.device import DeviceSearch
from scalable_isomap.neighbors.indexes.ivf import IVFIndex
from scalable_isomap.neighbors.search import RECALL_SAMPLE_SIZE, tune_on_queries
from scalable_isomap.neighbors.selection import (
    IndexType,
    build_index,
    choose_index_type,
    prepare_rows,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: Wider rows are quantized by this many principal components and the norm of the residual.
MAX_COLUMN_COUNT = 32
#: The principal components are fitted on this many nodes, or on as many as fill `PCA_SAMPLE_BYTES`.
PCA_SAMPLE_SIZE = 2048
PCA_SAMPLE_BYTES = 2**25
#: A component is dropped if no score exceeds this fraction of the typical row's norm.
NEGLIGIBLE_SCORE_FRACTION = 1e-5
#: From this many wide prototypes, rows find their nearest by an inverted-file index.
MIN_PARTITIONED_COUNT = 2000
#: The first round draws up to this many seeds, uniformly.
MAX_INITIAL_SEED_COUNT = 256
#: The neighborhood in which a prototype's spacing and node count are compared with others'.
NEIGHBOR_COUNT = 12
#: Prototypes closer than this fraction of their k-NN distance are repeats of one point.
REPEAT_DISTANCE_FRACTION = 0.1
#: Merging is repeated while it leaves under this fraction of the prototypes. By chance alone,
#: about 6% of the random points on a surface are merged.
MIN_REMAINING_FRACTION = 0.9
#: A prototype with under this fraction of its neighbors' median node count represents stray rows.
STRAY_COUNT_FRACTION = 0.25
#: A stray prototype further than this many k-NN distances from the others is a rare region.
RARE_DISTANCE_RATIO = 3


@dataclass(frozen=True)
class Prototypes:
    """One level of the quantization."""

    #: The centroid of each cell, or its seed where the metric has no mean.
    rows: Matrix
    #: The node from which each cell was grown.
    seed_nodes: Array


class Quantizer:
    """Quantizes the nodes of `index`. Finer levels continue the seeds of coarser ones."""

    def __init__(
        self, context: ExecutionContext, index: NeighborIndex, seed: int, device: str | None = None
    ) -> None:
        self.context = context.create_scratch_context()
        self.index = index
        self.device = device
        self.rng = np.random.default_rng(seed)
        self.points = _project_nodes(self.context, index, self.rng)
        self.seed_nodes = np.empty(0, np.int32)
        #: For each seed count that has been reached, each node's nearest seed among those.
        self.cells_by_count: dict[int, Array] = {}
        self.squared_distances = np.full(len(index), np.inf)

    def compute_prototypes(self, count: int, is_cleaned: bool = True) -> Prototypes:
        """Return up to `count` prototypes. If `is_cleaned`, merge repeats and drop strays."""
        cells, seed_nodes = self._assign_cells(count)
        if is_cleaned:
            cells, seed_nodes = self._clean_cells(cells, seed_nodes)
        if self.index.is_sparse or not self.index.metric.is_euclidean:
            return Prototypes(self.index.get_rows(seed_nodes), seed_nodes)
        return Prototypes(self._average_rows(cells, seed_nodes), seed_nodes)

    def _assign_cells(self, count: int) -> tuple[Array, Array]:
        """Return each node's cell, and the seeds of the cells."""
        if count >= len(self.points):
            nodes = to_node_indices(slice(0, len(self.points)))
            return nodes, nodes
        if count > len(self.seed_nodes):
            if count > MAX_INITIAL_SEED_COUNT and count // 2 > len(self.seed_nodes):
                self._assign_cells(count // 2)
            self._add_seeds(count)
        seed_nodes = self.seed_nodes[:count]
        if count not in self.cells_by_count:
            nearest = self._find_nearest_points(self.points[seed_nodes], self.points, 1)
            self.cells_by_count[count] = nearest.indices[:, 0]
        cells = self.cells_by_count[count]
        return cells, seed_nodes[: cells.max() + 1]

    def _add_seeds(self, total_count: int) -> None:
        """Draw one round of seeds, by the exponential race of Efraimidis and Spirakis (2006)."""
        squared = self.squared_distances
        weights = np.ones(len(squared))
        cells = np.zeros(len(squared), np.int32)
        if len(self.seed_nodes):
            weights = (squared > 0) * (1 + squared / (squared.mean() or 1))
            cells = self.cells_by_count[max(self.cells_by_count)].copy()
        count = min(total_count - len(self.seed_nodes), int(np.count_nonzero(weights)))
        if count > 0:
            keys = weights / self.rng.standard_exponential(len(weights))
            nodes = np.argpartition(keys, -count)[-count:].astype(np.int32)
            nodes = nodes[np.argsort(-keys[nodes])]  # so that every prefix is a valid draw
            nearest = self._find_nearest_points(self.points[nodes], self.points, 1)
            distances = np.square(nearest.distances[:, 0])
            np.copyto(
                cells, len(self.seed_nodes) + nearest.indices[:, 0], where=distances < squared
            )
            np.minimum(squared, distances, out=squared)
            self.seed_nodes = np.r_[self.seed_nodes, nodes]
        self.cells_by_count[total_count] = cells

    def _clean_cells(self, cells: Array, seed_nodes: Array) -> tuple[Array, Array]:
        """Merge the cells of repeated points, and give the nodes of stray cells the cell -1."""
        cells, seed_nodes = _renumber_cells(cells, seed_nodes, np.arange(len(seed_nodes)))
        while len(seed_nodes) > NEIGHBOR_COUNT + 1:
            counts = np.bincount(cells)
            centroids = _sum_by_cell(self.points, cells, len(counts)) / counts[:, None]
            neighbors = self._find_nearest_points(centroids, centroids, NEIGHBOR_COUNT + 1)
            groups = _group_repeats(neighbors)
            if groups.max() + 1 >= MIN_REMAINING_FRACTION * len(groups):
                is_stray = _find_strays(neighbors, counts)
                groups = np.where(is_stray, -1, np.arange(len(groups)))
                return _renumber_cells(cells, seed_nodes, groups)
            cells, seed_nodes = _renumber_cells(cells, seed_nodes, groups)
        return cells, seed_nodes

    def _find_nearest_points(self, points: Array, queries: Array, k: int) -> SearchResult:
        """Find the k nearest rows of `points`, on this machine. Duplicates count once."""
        context = self.context.create_local_context()
        # With a cluster, only the workers need to have the device.
        device = None if self.context.resources.cluster else self.device
        settings = Settings(neighbors_algorithm="exact")
        rows = prepare_rows(as_rows(points), settings)
        index_type = choose_index_type(rows, settings)
        is_large = index_type is IndexType.BRUTE_FORCE and len(points) >= MIN_PARTITIONED_COUNT
        index_type = IndexType.IVF if is_large and not self.device else index_type
        index = build_index(context, index_type, rows, find_unique_rows(context, rows), 0)
        k = min(k, len(index))
        search = partial(index.find_nearest, k=k)
        if isinstance(index, IVFIndex):
            sample = queries[:: len(queries) // RECALL_SAMPLE_SIZE + 1]
            search = partial(search, parameters=tune_on_queries(index, sample, k))
        elif device and isinstance(index, BruteForceIndex):
            search = partial(DeviceSearch(index, device).find_nearest, k=k)
        results = context.thread_executor.map(
            lambda block: search(queries[block]), list(index.make_query_blocks(len(queries), k))
        )
        nodes = np.vstack([result.indices for result in results])
        distances = np.vstack([result.distances for result in results])
        return SearchResult(index.node_mapping.node_to_row[:][nodes], distances)

    def _average_rows(self, cells: Array, seed_nodes: Array) -> Array:
        """Return each cell's mean row, in the precision that the index holds."""
        first_row = self.index.get_rows(seed_nodes[:1])
        sums = np.zeros((len(seed_nodes), first_row.shape[1]))
        for block in Blocks.from_row_bytes(len(cells), 8 * sums.shape[1]):
            block_cells, inverse = np.unique(cells[block], return_inverse=True)
            rows = self.index.get_rows(to_node_indices(block))
            block_sums = _sum_by_cell(rows, inverse, len(block_cells))
            sums[block_cells[block_cells >= 0]] += block_sums[block_cells >= 0]
        sums /= np.bincount(cells + 1)[1:, None]
        return sums.astype(np.result_type(first_row.dtype, np.float32), copy=False)


def estimate_quantization(
    node_count: int, prototype_count: int, row_bytes: float
) -> ResourceEstimate:
    """Estimate the memory of a `Quantizer` of `node_count` nodes, at `prototype_count` cells."""
    point_bytes = min(8 * row_bytes, 8 * (MAX_COLUMN_COUNT + 1))
    # The points and a copy, about ten rounds of cells, and the sums and means of the rows.
    resident_bytes = node_count * (2 * point_bytes + 100) + 3 * prototype_count * row_bytes
    return ResourceEstimate("prototypes", serial_bytes=resident_bytes)


def _project_nodes(
    context: ExecutionContext, index: NeighborIndex, rng: np.random.Generator
) -> Array:
    """Return a narrow dense point for each node, at about the Euclidean distances of the rows."""
    all_nodes = to_node_indices(slice(0, len(index)))
    first_row = index.get_rows(all_nodes[:1])
    if not issparse(first_row) and first_row.shape[1] <= MAX_COLUMN_COUNT:
        return np.asarray(index.get_rows(all_nodes), np.float64)
    count = min(PCA_SAMPLE_SIZE, len(index), max(int(PCA_SAMPLE_BYTES / index.row_bytes), 64))
    sample = hash_columns(index.get_rows(np.sort(rng.choice(all_nodes, count, replace=False))))
    pca = fit_pca(context, as_rows(sample), min(MAX_COLUMN_COUNT, *sample.shape))
    points = np.empty((len(index), pca.axes.shape[1] + 1), pca.axes.dtype)

    def project_block(block: slice) -> None:
        rows = hash_columns(index.get_rows(all_nodes[block]))
        points[block, :-1] = pca(rows)
        points[block, -1] = compute_residual_norms(pca, rows)

    blocks = Blocks.from_row_bytes(len(index), 8 * index.row_bytes)
    context.thread_executor.map(project_block, list(blocks))
    magnitudes = np.maximum(points.max(axis=0), -points.min(axis=0))
    typical_norm = np.median(np.abs(points[:: len(points) // 1000 + 1]).max(axis=1))
    return np.ascontiguousarray(points[:, magnitudes >= NEGLIGIBLE_SCORE_FRACTION * typical_norm])


def _sum_by_cell(rows: Array, cells: Array, cell_count: int) -> Array:
    membership = csr_array(
        (np.ones(len(cells)), cells, np.arange(len(cells) + 1)), shape=(len(cells), cell_count)
    )
    return np.asarray(membership.T @ rows)


def _renumber_cells(cells: Array, seed_nodes: Array, groups: Array) -> tuple[Array, Array]:
    """Merge the cells by `groups`, and number the groups that have nodes. Group -1 is dropped."""
    is_used = (groups >= 0) & (np.bincount(cells, minlength=len(groups)) > 0)
    used_groups, first_cells = np.unique(groups[is_used], return_index=True)
    new_cells = np.where(is_used, np.searchsorted(used_groups, groups), -1).astype(np.int32)
    return new_cells[cells], seed_nodes[is_used][first_cells]


def _group_repeats(neighbors: SearchResult) -> Array:
    """Label the points, with one label for those that are far closer than their neighbors are."""
    kth_distances = neighbors.distances[:, -1]
    scales = np.minimum(kth_distances[:, None], kth_distances[neighbors.indices])
    sources, ranks = np.nonzero(neighbors.distances <= REPEAT_DISTANCE_FRACTION * scales)
    edges = (np.ones(len(sources), bool), (sources, neighbors.indices[sources, ranks]))
    adjacency = csr_array(edges, shape=(len(scales), len(scales)))
    return np.asarray(connected_components(adjacency, directed=False)[1])


def _find_strays(neighbors: SearchResult, counts: Array) -> Array:
    """Mark the cells of few nodes beside well-populated ones. They would join distinct layers."""
    others = neighbors.indices[:, 1:]
    is_sparse = counts < STRAY_COUNT_FRACTION * np.median(counts[others], axis=1)
    is_near = neighbors.distances[:, 1:] <= RARE_DISTANCE_RATIO * neighbors.distances[others, -1]
    return np.asarray(is_sparse & (is_near & ~is_sparse[others]).any(axis=1))
