"""Approximate search in many dimensions, by an inverted file (IVF) index.

K-means splits the rows' principal components into lists. A query scans its nearest few lists in
that projection, and the best candidates are then measured on the full rows. Nodes are numbered
list by list, so a list is one read from Zarr.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.data.rows import Rows, StoredRows
from scalable_isomap.neighbors.deduplication import UniqueRows
from scalable_isomap.neighbors.index import (
    IndexSpec,
    SearchEstimate,
    SearchParameters,
    SearchResult,
    estimate_search_stage,
    find_recall_depth,
)
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.list_scan import rank_points, scan_lists
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.neighbors.products import (
    ProductSearch,
    estimate_product_search_bytes,
)
from scalable_isomap.neighbors.projection import MAX_COMPONENT_COUNT, PCAProjection
from scalable_isomap.neighbors.reorder import estimate_reordering, reorder_rows
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import serial_blas
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: The most rows on which the projection is fitted.
MAX_PROJECTION_SAMPLE_ROWS = 3000
#: The most values in those rows, unless that leaves under 128 rows.
MAX_PROJECTION_SAMPLE_VALUES = 4_000_000
#: There are up to this many times √N lists, while they have `MIN_LIST_SIZE` nodes on average.
LIST_COUNT_FACTOR = 2
MIN_LIST_SIZE = 128
#: Lists are formed in the leading components that have this fraction of the scores' variance.
CLUSTERED_VARIANCE_FRACTION = 0.9
#: No fewer components than this are clustered or scanned, since that would save little.
MIN_COMPONENT_COUNT = 32
#: The k-means sample has this many rows for each list, since approximate centroids suffice.
SAMPLE_ROWS_PER_CENTROID = 16
#: The number of Lloyd iterations.
KMEANS_ITERATION_COUNT = 4
#: Tuning aims above `search.MIN_RECALL`, so that the search seldom has to be repeated.
TUNED_RECALL = 0.967
#: Tuning tries up to this many candidates for each neighbor, and `EXTRA_CANDIDATE_COUNT` more.
MAX_REFINE_FACTOR = 8
EXTRA_CANDIDATE_COUNT = 32
#: The cost of ranking one scanned row, as a number of multiplications.
SCANNED_ROW_COST = 16
#: The same for selecting one candidate. Measuring it adds about one for each byte.
CANDIDATE_COST = 800
#: With fewer queries for each list, reading it twice costs more than tighter bounds save.
MIN_QUERIES_PER_LIST = 16


@serializable("ivf_index")
@dataclass(frozen=True)
class IVFIndex(BruteForceIndex):
    """A flat index whose nodes are grouped into inverted lists. Without parameters it is exact."""

    projection: PCAProjection
    #: The projected rows, in node order.
    projected_points: BlockArray
    #: Each list's centroid, in the leading components.
    centroids: Array
    #: The first node of each list, followed by the number of nodes.
    list_offsets: Array

    def find_nearest(
        self, queries: Array, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        if parameters is None:
            return super().find_nearest(queries, k)
        projected = self.projection.project_rows(queries, parameters.component_count)
        return self._search_approximately(queries, projected, k, parameters)

    def find_node_neighbors(
        self, nodes: Array, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        if parameters is None:
            return super().find_node_neighbors(nodes, k)
        projected = self.projected_points.take(nodes)[:, : parameters.component_count]
        result = self._search_approximately(self.get_rows(nodes), projected, k + 1, parameters)
        return result.remove_self_matches(nodes)

    def tune_parameters(
        self, queries: Array, expected: Array, k: int, recall: float = TUNED_RECALL
    ) -> SearchParameters | None:
        """Return the cheapest parameters with which k neighbors include `recall` of `expected`.

        Return None if exact search is about as cheap. Fewer components make each scanned row
        cheaper, but need more candidates.
        """
        with serial_blas:  # rounding may decide the parameters
            projected = self.projection.project_rows(queries)
            component_count = MIN_COMPONENT_COUNT
            best = self._tune_scan(projected[:, :component_count], expected, k, recall)
            while component_count < projected.shape[1]:
                component_count *= 2
                parameters = self._tune_scan(projected[:, :component_count], expected, k, recall)
                if self._estimate_cost(parameters, k) > self._estimate_cost(best, k):
                    break
                best = parameters
        return best if best.refine_factor or 2 * best.probe_count < len(self.centroids) else None

    def _tune_scan(
        self, projected: Array, expected: Array, k: int, recall: float
    ) -> SearchParameters:
        """Tune the scan of as many components as `projected` has, or else that of the full rows."""
        list_count = len(self.centroids)
        lists = self._rank_lists(projected, min(list_count, 1024))
        expected_lists = np.searchsorted(self.list_offsets, expected, side="right") - 1
        probe_count = find_recall_depth(lists, expected_lists, recall**0.5)
        # At least two, since rounding may assign a query to another list than its duplicate.
        probe_count = min(max(probe_count or list_count, 2), list_count)
        max_count = min(MAX_REFINE_FACTOR * k + EXTRA_CANDIDATE_COUNT, len(self))
        candidates = self._find_candidates(projected, probe_count, max_count)
        candidate_count = find_recall_depth(candidates, expected, recall)
        refine_factor = candidate_count and max(candidate_count / k, 1.0)
        return SearchParameters(probe_count, refine_factor, projected.shape[1])

    def _estimate_cost(self, parameters: SearchParameters, k: int) -> float:
        """Estimate one query's multiplications. A scan of the full rows counts as infinite."""
        if parameters.refine_factor is None or parameters.component_count is None:
            return np.inf
        scanned_count = parameters.probe_count * len(self) / len(self.centroids)
        return (
            parameters.component_count * self.points.shape[1]
            + scanned_count * (parameters.component_count + SCANNED_ROW_COST)
            + parameters.refine_factor * k * (CANDIDATE_COST + self._get_candidate_bytes())
        )

    def _get_candidate_bytes(self) -> int:
        """Return a row's size. Floats count as float32, so that no result depends on the dtype."""
        return self.points.shape[1] * (1 if self.points.dtype == np.uint8 else 4)

    def _search_approximately(
        self, queries: Array, projected: Array, k: int, parameters: SearchParameters
    ) -> SearchResult:
        if parameters.refine_factor is None:
            result = self._scan_full_rows(queries, projected, k, parameters.probe_count)
        else:
            candidate_count = round(parameters.refine_factor * k)
            candidates = self._find_candidates(projected, parameters.probe_count, candidate_count)
            result = self.refine_candidates(queries, candidates, k)
        # The probed lists may hold fewer than k nodes.
        if len(incomplete := np.flatnonzero(result.indices[:, -1] < 0)):
            result.assign_rows(incomplete, super().find_nearest(queries[incomplete], k))
        return result

    def _rank_lists(self, projected: Array, count: int) -> Array:
        """Return the `count` lists whose centroids are nearest to each row of `projected`."""
        column_count = min(projected.shape[1], self.centroids.shape[1])
        return rank_points(self.centroids, projected[:, :column_count], count)

    def _find_candidates(self, projected: Array, probe_count: int, count: int) -> Array:
        """Return the `count` nodes nearest to each row of `projected`, in its nearest lists."""
        candidates = np.empty((len(projected), count), np.int32)
        for block in Blocks.from_row_bytes(len(projected), 8 * probe_count):
            lists = self._rank_lists(projected[block], probe_count)
            candidates[block] = scan_lists(
                self.projected_points, self.list_offsets, projected[block], lists, count
            )
        return candidates

    def _scan_full_rows(
        self, queries: Array, projected: Array, k: int, probe_count: int
    ) -> SearchResult:
        """Find each query's k nearest nodes in the `probe_count` lists nearest its projection."""
        search = ProductSearch(queries, k)
        for block in Blocks.from_row_bytes(len(queries), 32 * probe_count):
            ranked_lists = self._rank_lists(projected[block], probe_count)
            # Each query's nearest list comes first, since its bound rules out most other rows.
            nearest_list_count = len(np.unique(ranked_lists[:, 0]))
            is_scattered = len(ranked_lists) < MIN_QUERIES_PER_LIST * nearest_list_count
            rounds = [ranked_lists] if is_scattered else [ranked_lists[:, :1], ranked_lists[:, 1:]]
            for lists in filter(np.size, rounds):
                order = np.argsort(lists, axis=None, kind="stable")
                probed, group_starts = np.unique(lists.ravel()[order], return_index=True)
                query_groups = np.split(block.start + order // lists.shape[1], group_starts[1:])
                for list_index, query_indices in zip(probed, query_groups, strict=True):
                    nodes = slice(*self.list_offsets[list_index : list_index + 2])
                    search.scan_nodes(self.points, nodes, query_indices)
        return self.convert_to_metric(search.result)


@stage
def build_ivf_index(
    context: ExecutionContext, rows: Rows, unique_rows: UniqueRows, metric: Metric, seed: int
) -> IVFIndex:
    """Project the distinct rows, cluster them into lists, and copy them in list order."""
    rng = np.random.default_rng(seed)
    row_indices = unique_rows.get_row_indices()

    def sample_rows(count: int) -> Array:
        return np.sort(rng.choice(row_indices, min(count, len(row_indices)), replace=False))

    sample = sample_rows(
        min(MAX_PROJECTION_SAMPLE_ROWS, max(MAX_PROJECTION_SAMPLE_VALUES // rows.shape[1], 128))
    )
    (projection,) = context.map("projecting", _fit_projection, [sample], rows, seed)
    blocks = rows.get_blocks()
    projected = context.create_array(
        "scores", (len(rows), projection.axes.shape[1]), np.float32, blocks
    )
    context.fill_array("projecting", projected, _project_block, blocks, rows, projection)

    list_count = _choose_list_count(len(row_indices))
    sample = sample_rows(SAMPLE_ROWS_PER_CENTROID * list_count)
    (centroids,) = context.map("IVF index", _fit_centroids, [sample], projected, list_count)
    blocks = Blocks.from_row_bytes(len(rows), 4 * projected.shape[1], 2**14)
    sort_keys = context.create_array("sort_keys", (len(rows),), np.int64, blocks)
    context.fill_array("IVF index", sort_keys, _compute_sort_keys, blocks, projected, centroids)

    keys = sort_keys[:][row_indices]
    node_to_row = row_indices[np.argsort(keys, kind="stable")]
    list_sizes = np.bincount(keys // len(centroids), minlength=len(centroids))
    return IVFIndex(
        metric,
        unique_rows.build_node_mapping(context, node_to_row),
        points=reorder_rows(context, "points", rows, node_to_row),
        projection=projection,
        projected_points=reorder_rows(
            context, "projected_points", StoredRows(projected), node_to_row
        ),
        centroids=centroids[list_sizes > 0],
        list_offsets=np.r_[0, np.cumsum(list_sizes[list_sizes > 0])],
    )


def estimate_resources(rows: PreparedRows, edge_count: float) -> SearchEstimate:
    """Estimate the copy of the rows, and their float32 projection in input and in node order."""
    projected_bytes = 4 * min(MAX_COMPONENT_COUNT, rows.shape[1]) * len(rows)
    thread_bytes = estimate_product_search_bytes(rows)
    return SearchEstimate(
        index=estimate_reordering(rows, "IVF index", 2 * projected_bytes, pass_count=3),
        search=estimate_search_stage(rows, edge_count, thread_bytes=thread_bytes),
    )


def _choose_list_count(node_count: int) -> int:
    count = min(LIST_COUNT_FACTOR * node_count**0.5, node_count / MIN_LIST_SIZE)
    return round(max(count, node_count**0.5))


def _fit_projection(rows: Rows, seed: int, sample: Array) -> PCAProjection:
    with serial_blas:  # rounding decides the lists, and must not depend on the thread count
        return PCAProjection.from_sample(rows.take(sample), np.random.default_rng(seed))


def _project_block(
    projected: BlockArray, rows: Rows, projection: PCAProjection, block: slice
) -> None:
    with serial_blas:
        scores = projection.project_rows(rows.read(block))
    projected[block] = np.nan_to_num(scores, copy=False) if rows.allows_missing else scores


def _fit_centroids(projected: BlockArray, count: int, sample_indices: Array) -> Array:
    """Run Lloyd's algorithm. Centroids are in k-d tree order, so adjacent lists tend to be near."""
    from scipy.spatial import KDTree

    sample = projected.take(sample_indices)
    variances = np.cumsum(np.square(np.median(np.abs(sample[:: len(sample) // 256 + 1]), axis=0)))
    column_count = np.searchsorted(variances, CLUSTERED_VARIANCE_FRACTION * variances[-1]) + 1
    sample = np.ascontiguousarray(sample[:, : max(column_count, MIN_COMPONENT_COUNT)])
    centroids = sample[np.linspace(0, len(sample) - 1, count).astype(int)]
    for _ in range(KMEANS_ITERATION_COUNT):
        labels = rank_points(centroids, sample, 1)[:, 0]
        membership = csr_array((np.ones(len(sample)), (labels, np.arange(len(sample)))))
        sizes = membership.sum(axis=1)
        centroids = ((membership @ sample)[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    return centroids[KDTree(centroids, leafsize=1).indices]


def _compute_sort_keys(
    sort_keys: BlockArray, projected: BlockArray, centroids: Array, block: slice
) -> None:
    """Write keys that sort rows by their nearest centroid, and then by their second nearest."""
    scores = projected[block][:, : centroids.shape[1]]
    lists = rank_points(centroids, scores, min(2, len(centroids))).astype(np.int64)
    sort_keys[block] = lists[:, 0] * len(centroids) + lists[:, -1]


SPEC = IndexSpec("IVF", build_ivf_index, estimate_resources, is_randomized=True)
