"""Exact Euclidean search of sparse rows, through an inverted index of their columns."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, get_index_dtype

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.neighbors.deduplication import UniqueRows
from scalable_isomap.neighbors.index import (
    NO_LABELS,
    IndexSpec,
    SearchEstimate,
    SearchParameters,
    SearchResult,
    estimate_search_stage,
)
from scalable_isomap.neighbors.indexes.general_metric import (
    GeneralMetricIndex,
    build_general_metric_index,
    estimate_row_copy,
)
from scalable_isomap.neighbors.kernels import insert_candidate
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes
from scalable_isomap.runtime.jit import as_unsigned, inline_kernel, inner_kernel, kernel
from scalable_isomap.runtime.storage.serialization import serializable

#: The `indptr`, `indices` and `data` of a CSR array with sorted indices.
type CsrArrays = tuple[Array, Array, Array]
#: The nodes that are searched together, so that their scores and postings stay in the cache.
SEGMENT_SIZE = 4096
#: The number of scores tested together with vector instructions, before any is tested singly.
SCORE_GROUP_SIZE = 32
#: A squared distance computed from products errs by less than this fraction of the squared norms.
MAX_ROUNDING_ERROR = 1e-13
#: Squared distances within this fraction are tied. Count data has thousands of ties for a row,
#: which need not all be measured.
TIE_TOLERANCE = 1e-9
#: A column index after all real ones, for a row whose entries are exhausted.
_END_COLUMN = np.iinfo(np.int64).max
#: The rows, their inverted index and the temporary arrays that sort it, in sizes of the rows.
INDEX_SIZE_RATIO = 3.5

#: Held while an inverted index is built, so that several threads do not each build one.
_construction_lock = threading.Lock()


class _Segment(NamedTuple):
    """The inverted index of consecutive nodes: a CSC matrix without its empty columns."""

    first_node: int
    columns: Array
    indptr: Array
    #: Each entry's node, counted from `first_node`.
    nodes: Array
    values: Array
    #: The rows' squared norms, rounded down so that scores are lower bounds.
    squared_norms: Array

    @classmethod
    def from_rows(cls, rows: csr_array, first_node: int) -> _Segment:
        indptr, columns, values = to_csr_arrays(rows)
        nodes = np.repeat(np.arange(rows.shape[0], dtype=np.uint16), np.diff(indptr))
        squared_norms = np.bincount(nodes, values**2, rows.shape[0]) * (1 - MAX_ROUNDING_ERROR)
        order = np.argsort(columns, kind="stable")
        columns = columns[order]
        starts = np.flatnonzero(np.diff(columns, prepend=-1))
        indptr = np.r_[starts, len(order)]
        return cls(first_node, columns[starts], indptr, nodes[order], values[order], squared_norms)


@serializable("sparse_index")
@dataclass(frozen=True)
class SparseIndex(GeneralMetricIndex):
    """Sparse rows under a Euclidean or cosine metric."""

    def estimate_load_bytes(self, in_new_process: bool) -> float:
        is_loaded = "_segments" in vars(self) and not in_new_process
        return 0 if is_loaded else INDEX_SIZE_RATIO * self._float64_bytes

    def find_nearest(
        self, queries: Matrix, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        return self._search_rows(queries, k, NO_LABELS, NO_LABELS)

    def find_nearest_outside(self, nodes: Array, labels: Array) -> SearchResult:
        return self._search_rows(self.get_rows(nodes), 1, labels[nodes], labels)

    def refine_candidates(self, queries: Matrix, candidates: Array, k: int) -> SearchResult:
        result = SearchResult.from_shape(len(candidates), k)
        _measure_candidates(
            queries=to_csr_arrays(queries),
            rows=self._csr_arrays,
            candidates=np.ascontiguousarray(candidates),
            indices=result.indices,
            squared_distances=result.distances,
        )
        return self.convert_to_metric(result)

    def _search_rows(
        self, queries: Matrix, k: int, query_labels: Array, labels: Array
    ) -> SearchResult:
        result = SearchResult.from_shape(queries.shape[0], k)
        with _construction_lock:
            segments = self._segments
        query_arrays = to_csr_arrays(queries)
        for segment in segments:
            _search_segment(
                queries=query_arrays,
                rows=self._csr_arrays,
                segment=segment,
                query_labels=query_labels,
                labels=labels,
                indices=result.indices,
                squared_distances=result.distances,
            )
        return self.convert_to_metric(result)

    @cached_property
    def _csr_arrays(self) -> CsrArrays:
        return to_csr_arrays(self.matrix)

    @cached_property
    def _segments(self) -> list[_Segment]:
        blocks = Blocks(len(self), SEGMENT_SIZE)
        return [_Segment.from_rows(self.matrix[block], block.start) for block in blocks]


def build_sparse_index(
    context: ExecutionContext, rows: Rows, unique_rows: UniqueRows, metric: Metric
) -> SparseIndex:
    """Copy the distinct rows. Each process builds the inverted index when it first searches."""
    stored = build_general_metric_index(context, rows, unique_rows, metric)
    return SparseIndex(metric, stored.node_mapping, stored.arrays, stored.column_count)


def estimate_resources(rows: PreparedRows, edge_count: float) -> SearchEstimate:
    """Estimate the memory and disk of the rows and their inverted index, and of a search."""
    input_bytes = len(rows) * rows.row_bytes
    block_bytes = estimate_block_bytes(input_bytes, len(rows))
    search = estimate_search_stage(
        rows,
        edge_count,
        shared_bytes=INDEX_SIZE_RATIO * input_bytes,
        thread_bytes=2 * block_bytes + 8 * len(rows),
    )
    return SearchEstimate(estimate_row_copy(rows), search)


def to_csr_arrays(rows: csr_array) -> CsrArrays:
    """Return the arrays of `rows` for a kernel. Column indices are int64 only if they must be."""
    rows = rows if rows.has_sorted_indices else rows.sorted_indices()
    return (
        np.require(rows.indptr, np.int64, ["C", "W"]),
        np.require(rows.indices, get_index_dtype(maxval=rows.shape[1]), ["C", "W"]),
        np.require(rows.data, np.float64, ["C", "W"]),
    )


@kernel
def compute_sparse_squared_distance(
    first: CsrArrays, first_row: int, second: CsrArrays, second_row: int
) -> float:
    """Sum the squared differences of two CSR rows, by merging their sorted columns."""
    first_entry = first[0][first_row]
    first_end = first[0][first_row + 1]
    second_entry = second[0][second_row]
    second_end = second[0][second_row + 1]
    total = 0.0
    while first_entry < first_end or second_entry < second_end:
        first_column = (
            first[1][as_unsigned(first_entry)] if first_entry < first_end else _END_COLUMN
        )
        second_column = (
            second[1][as_unsigned(second_entry)] if second_entry < second_end else _END_COLUMN
        )
        difference = 0.0
        if first_column <= second_column:
            difference = first[2][as_unsigned(first_entry)]
            first_entry += 1
        if second_column <= first_column:
            difference -= second[2][as_unsigned(second_entry)]
            second_entry += 1
        total += difference * difference
    return total


@kernel
def _search_segment(
    queries: CsrArrays,
    rows: CsrArrays,
    segment: _Segment,
    query_labels: Array,
    labels: Array,
    indices: Array,
    squared_distances: Array,
) -> None:
    """Measure each row whose lower bound is below the query's current k-th distance.

    A row's score is its squared norm minus twice its product with the query.
    """
    has_labels = len(query_labels) > 0
    last = indices.shape[1] - 1
    scores = np.empty(len(segment.squared_norms))
    seed_nodes = np.empty((1, last + 1), np.int32)
    seed_scores = np.empty((1, last + 1))
    for query in range(len(indices)):
        query_norm = _compute_scores(queries, query, segment, scores)
        bound = (1 - TIE_TOLERANCE) * squared_distances[query, last] - query_norm
        # Without an initial bound, an empty list would measure many rows only to drop them.
        if indices[query, last] < 0 and not has_labels:
            bound = _find_seed_bound(scores, segment.squared_norms, seed_nodes, seed_scores)
            bound = np.nextafter(bound + 4 * MAX_ROUNDING_ERROR * query_norm, np.inf)
        position = _find_score_below(scores, 0, bound)
        while position < len(scores):
            node = segment.first_node + position
            if not (has_labels and labels[node] == query_labels[query]):
                distance = compute_sparse_squared_distance(queries, query, rows, node)
                insert_candidate(indices, squared_distances, query, node, distance)
                bound = min(
                    bound, (1 - TIE_TOLERANCE) * squared_distances[query, last] - query_norm
                )
            position = _find_score_below(scores, position + 1, bound)


@inner_kernel
def _compute_scores(queries: CsrArrays, query: int, segment: _Segment, scores: Array) -> float:
    """Fill `scores`, and return the query's squared norm, rounded down."""
    for node in range(len(scores)):
        scores[node] = segment.squared_norms[node]
    query_norm = 0.0
    for entry in range(queries[0][query], queries[0][query + 1]):
        column = queries[1][entry]
        value = queries[2][entry]
        query_norm += (1 - MAX_ROUNDING_ERROR) * value * value
        position = _count_below(segment.columns, column)
        if position < len(segment.columns) and segment.columns[position] == column:
            start = segment.indptr[position]
            stop = segment.indptr[position + 1]
            _subtract_postings(scores, segment.nodes, segment.values, start, stop, 2 * value)
    return query_norm


@inline_kernel
def _subtract_postings(
    scores: Array, nodes: Array, values: Array, start: int, stop: int, factor: float
) -> None:
    """Subtract `factor` times the values from `start` to `stop` from their nodes' scores.

    Four scores, a to d, are read before any is written. A processor that does not let a read pass
    an earlier write, as in many virtual machines, would otherwise handle one posting at a time.
    """
    unrolled_stop = stop - (stop - start) % 4
    for first in range(start, unrolled_stop, 4):
        a = nodes[as_unsigned(first)]
        b = nodes[as_unsigned(first + 1)]
        c = nodes[as_unsigned(first + 2)]
        d = nodes[as_unsigned(first + 3)]
        scores[a], scores[b], scores[c], scores[d] = (
            scores[a] - factor * values[as_unsigned(first)],
            scores[b] - factor * values[as_unsigned(first + 1)],
            scores[c] - factor * values[as_unsigned(first + 2)],
            scores[d] - factor * values[as_unsigned(first + 3)],
        )
    for posting in range(as_unsigned(unrolled_stop), as_unsigned(stop)):
        scores[nodes[posting]] -= factor * values[posting]


@inner_kernel
def _find_seed_bound(
    scores: Array, squared_norms: Array, seed_nodes: Array, seed_scores: Array
) -> float:
    """Return a bound on as many scores as the scratch lists `seed_nodes` and `seed_scores` hold."""
    last = seed_scores.shape[1] - 1
    for rank in range(last + 1):
        seed_nodes[0, rank] = -1
        seed_scores[0, rank] = np.inf
    node = 0
    while node < len(scores):
        # A margin for each row, so that an extreme one does not loosen the others' bounds.
        score = scores[node] + 4 * MAX_ROUNDING_ERROR * squared_norms[node]
        insert_candidate(seed_nodes, seed_scores, 0, node, score)
        node = _find_score_below(scores, node + 1, seed_scores[0, last])
    return seed_scores[0, last]  # type: ignore[no-any-return]


@inner_kernel
def _find_score_below(scores: Array, start: int, bound: float) -> int:
    """Return the first index from `start` whose score is below `bound`, or else the length."""
    while start + SCORE_GROUP_SIZE <= len(scores):
        below_count = 0
        for step in range(SCORE_GROUP_SIZE):
            below_count += scores[as_unsigned(start + step)] < bound
        if below_count:
            break
        start += SCORE_GROUP_SIZE
    while start < len(scores) and not scores[as_unsigned(start)] < bound:
        start += 1
    return start


@inner_kernel
def _count_below(values: Array, limit: int) -> int:
    """Count the sorted `values` below `limit`, without branches. `searchsorted` compiles slowly."""
    start = 0
    length = len(values)
    while length > 1:
        half = length // 2
        start += half * (values[as_unsigned(start + half - 1)] < limit)
        length -= half
    return start + int(length > 0 and values[start] < limit)


@kernel
def _measure_candidates(
    queries: CsrArrays, rows: CsrArrays, candidates: Array, indices: Array, squared_distances: Array
) -> None:
    for query in range(len(candidates)):
        for rank in range(candidates.shape[1]):
            node = np.int64(candidates[query, rank])
            if node >= 0:
                distance = compute_sparse_squared_distance(queries, query, rows, node)
                insert_candidate(indices, squared_distances, query, node, distance)


SPEC = IndexSpec("sparse", build_sparse_index, estimate_resources)
