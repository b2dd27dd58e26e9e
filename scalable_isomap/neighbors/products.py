"""Exact Euclidean search by filter and refine, on tiles of matrix products.

A float32 product gives a lower bound on a distance, with a margin for its rounding error, and only
rules rows out. Every remaining row is measured by differences in float64, so the result equals
that of a plain loop.
"""

import numpy as np

from scalable_isomap.data.rows import Rows
from scalable_isomap.neighbors.centering import CenterAndScale
from scalable_isomap.neighbors.index import NO_LABELS, SearchResult
from scalable_isomap.neighbors.kernels import compute_squared_distance, insert_candidate
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.estimates import estimate_block_bytes
from scalable_isomap.runtime.intrinsics import prefetch
from scalable_isomap.runtime.jit import (
    as_unsigned,
    inline_vector_kernel,
    kernel,
)

#: The number of products computed at a time, so that they are filtered while still in the cache.
PRODUCT_TILE_SIZE = 2**19
#: The number of scores tested together with vector instructions, before any is tested singly.
SCORE_GROUP_SIZE = 64
#: A list of up to this length fills so quickly that the order of its candidates does not matter.
MAX_UNSEEDED_LIST_LENGTH = 4
#: A candidate's row is prefetched this many candidates ahead.
PREFETCH_DISTANCE = 3


class ProductSearch:
    """An incremental search for the k nearest rows of `queries`, among the rows scanned so far.

    With `query_labels`, a query skips the nodes that have its label.
    """

    def __init__(self, queries: Array, k: int, query_labels: Array = NO_LABELS) -> None:
        self.queries = np.require(queries, requirements=["C", "W"])
        self.query_labels = query_labels
        #: The nearest nodes so far, with squared distances.
        self.result = SearchResult.from_shape(len(queries), k)
        self.scaling = CenterAndScale.from_rows(queries)
        self.centered_queries, self.query_half_norms = self.scaling.transform_rows(self.queries)

    def scan_nodes(
        self,
        points: BlockArray,
        nodes: slice,
        query_indices: Array | None = None,
        labels: Array = NO_LABELS,
    ) -> SearchResult:
        """Compare `points[nodes]` with the queries at `query_indices` (default: all of them)."""
        block_size = Blocks.from_row_bytes(0, 16 * points.shape[1], 2048).size
        for start in range(nodes.start, nodes.stop, block_size):
            rows = points[start : min(start + block_size, nodes.stop)]
            self._scan_block(rows, start, query_indices, labels)
        return self.result

    def _scan_block(
        self, rows: Array, first_node: int, query_indices: Array | None, labels: Array
    ) -> None:
        centered_rows, row_half_norms = self.scaling.transform_rows(rows)
        selected = np.arange(len(self.queries)) if query_indices is None else query_indices
        for tile in Blocks(len(selected), max(PRODUCT_TILE_SIZE // len(rows), 64)):
            tile_queries = selected[tile]
            centered = self.centered_queries[tile if query_indices is None else tile_queries]
            _filter_and_refine(
                products=centered @ centered_rows.T,
                query_half_norms=self.query_half_norms,
                row_half_norms=row_half_norms,
                squared_scale=self.scaling.scale**2,
                queries=self.queries,
                query_indices=tile_queries,
                query_labels=self.query_labels,
                rows=rows,
                first_node=first_node,
                labels=labels,
                indices=self.result.indices,
                squared_distances=self.result.distances,
            )


def estimate_product_search_bytes(rows: Rows) -> float:
    """Estimate one thread's memory for blocks of queries and rows, and their centered copies."""
    return 4 * estimate_block_bytes(2 * len(rows) * rows.row_bytes, len(rows))


def find_nearest_rows(rows: Array, queries: Array, k: int) -> SearchResult:
    """Find each query's k nearest of `rows`, which are in memory. Distances are squared."""
    return ProductSearch(queries, k).scan_nodes(BlockArray.from_array(rows), slice(0, len(rows)))


def refine_candidates(
    points: BlockArray, queries: Array, candidates: Array, k: int
) -> SearchResult:
    """Find each query's k nearest among its `candidates`. Distances are squared."""
    result = SearchResult.from_shape(len(queries), k)
    queries = np.require(queries, requirements=["C", "W"])
    candidates = np.ascontiguousarray(candidates)
    for first_node, rows in points.iter_chunks(candidates):
        _measure_candidates(
            queries=queries,
            candidates=candidates,
            rows=rows,
            first_node=first_node,
            indices=result.indices,
            squared_distances=result.distances,
        )
    return result


@kernel
def _filter_and_refine(
    products: Array,
    query_half_norms: Array,
    row_half_norms: Array,
    squared_scale: float,
    queries: Array,
    query_indices: Array,
    query_labels: Array,
    rows: Array,
    first_node: int,
    labels: Array,
    indices: Array,
    squared_distances: Array,
) -> None:
    """Measure each row whose lower bound does not exceed the query's current k-th distance.

    A row's score is its half norm minus its product with the query.
    """
    last = indices.shape[1] - 1
    has_labels = len(query_labels) > 0
    for tile_row in range(len(query_indices)):
        query = query_indices[tile_row]
        # An empty list would accept many rows only to drop them, so it is seeded with low scores.
        seed_count = 0
        seed_threshold = np.float32(0)
        if last >= MAX_UNSEEDED_LIST_LENGTH and indices[query, 0] < 0 and not has_labels:
            seed_count = min(len(rows), 16 * last)
            seed_threshold = _estimate_score_at_rank(
                products[tile_row], row_half_norms[:seed_count], last
            )
        for other in range(seed_count):
            if (
                row_half_norms[as_unsigned(other)] - products[tile_row, as_unsigned(other)]
                <= seed_threshold
            ):
                distance = compute_squared_distance(queries, query, rows, other)
                insert_candidate(indices, squared_distances, query, first_node + other, distance)
        bound = np.float32(
            squared_distances[query, last] * squared_scale / 2 - query_half_norms[query]
        )
        for start in range(0, len(rows), SCORE_GROUP_SIZE):
            if start + SCORE_GROUP_SIZE <= len(rows):
                far_count = np.int32(0)
                for step in range(SCORE_GROUP_SIZE):
                    row = as_unsigned(start + step)
                    far_count = np.int32(
                        far_count + (row_half_norms[row] - products[tile_row, row] > bound)
                    )
                if far_count == SCORE_GROUP_SIZE:
                    continue
                if has_labels:
                    skipped_count = np.int32(0)
                    query_label = query_labels[query]
                    for step in range(SCORE_GROUP_SIZE):
                        row = as_unsigned(start + step)
                        is_far = row_half_norms[row] - products[tile_row, row] > bound
                        skipped_count = np.int32(
                            skipped_count
                            + (is_far | (labels[as_unsigned(first_node) + row] == query_label))
                        )
                    if skipped_count == SCORE_GROUP_SIZE:
                        continue
            for other in range(start, min(start + SCORE_GROUP_SIZE, len(rows))):
                score = row_half_norms[as_unsigned(other)] - products[tile_row, as_unsigned(other)]
                if score > bound or (other < seed_count and score <= seed_threshold):
                    continue
                if has_labels and labels[first_node + other] == query_labels[query]:
                    continue
                distance = compute_squared_distance(queries, query, rows, other)
                insert_candidate(indices, squared_distances, query, first_node + other, distance)
                bound = np.float32(
                    squared_distances[query, last] * squared_scale / 2 - query_half_norms[query]
                )


@inline_vector_kernel
def _estimate_score_at_rank(products: Array, half_norms: Array, rank: int) -> float:
    """Find by bisection a score that slightly more than `rank` rows do not exceed."""
    low = high = half_norms[0] - products[0]
    for row in range(len(half_norms)):
        low = min(low, half_norms[row] - products[row])
        high = max(high, half_norms[row] - products[row])
    for _ in range(12):
        middle = np.float32((low + high) / 2)
        count = np.int32(0)
        for row in range(len(half_norms)):
            count = np.int32(count + (half_norms[row] - products[row] <= middle))
        if count > rank:
            high = middle
        else:
            low = middle
    return high


@kernel
def _measure_candidates(
    queries: Array,
    candidates: Array,
    rows: Array,
    first_node: int,
    indices: Array,
    squared_distances: Array,
) -> None:
    """Measure and insert the candidates that lie in `rows`, which start at node `first_node`."""
    column_count = rows.shape[1]
    prefetched_count = min(column_count, 1024 // rows.itemsize)
    last = candidates.shape[1] - 1
    for query in range(len(queries)):
        for rank in range(candidates.shape[1]):
            ahead = rank + PREFETCH_DISTANCE
            next_query = min(query + (ahead > last), len(queries) - 1)
            next_row = candidates[next_query, ahead % (last + 1)] - first_node
            if 0 <= next_row < len(rows):  # most are not, if `rows` is one chunk of many
                for column in range(0, prefetched_count, 64 // rows.itemsize):
                    prefetch(rows, next_row * column_count + column)
            node = np.int64(candidates[query, rank])
            if first_node <= node < first_node + len(rows):
                distance = compute_squared_distance(queries, query, rows, node - first_node)
                insert_candidate(indices, squared_distances, query, node, distance)
