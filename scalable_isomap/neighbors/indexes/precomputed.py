"""Distances that the user computed: a dense square matrix, or a sparse neighbor graph."""

import hashlib
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.deduplication import UniqueRows, find_unique_rows
from scalable_isomap.neighbors.distance_matrix import ValidatedDistances, mirror_triangle
from scalable_isomap.neighbors.index import (
    IndexSpec,
    NeighborIndex,
    SearchEstimate,
    SearchParameters,
    SearchResult,
    estimate_search_stage,
)
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes
from scalable_isomap.runtime.storage.serialization import serializable

#: The number of distinct rows in which zeros are counted, to recognize a densified graph.
ZERO_SAMPLE_ROW_COUNT = 16


@serializable("precomputed_index")
@dataclass(frozen=True)
class PrecomputedIndex(NeighborIndex):
    """An index whose queries are distances to every training row.

    In a sparse graph, a stored zero is an edge. Distances that are negative by rounding count as 0.
    """

    is_graph: bool
    #: The training distances, which are available only during the fit.
    distances: Rows | None
    stores_rows: ClassVar[bool] = False
    has_symmetric_distances: ClassVar[bool] = False

    @property
    def has_all_distances(self) -> bool:
        return not self.is_graph

    @property
    def is_sparse(self) -> bool:
        return self.is_graph

    @property
    def row_bytes(self) -> float:
        return 1024 if self.is_graph else 24 * len(self.node_mapping.row_to_node)

    def drop_input(self) -> NeighborIndex:
        return replace(self, distances=None)

    def prepare_queries(self, context: ExecutionContext, rows: Rows) -> Rows:
        if rows.shape[0] == rows.shape[1]:  # it may be the training matrix
            rows = mirror_triangle(context, rows.materialize(context))
        return ValidatedDistances(rows, checks_diagonal=False)

    def make_query_blocks(self, query_count: int, k: int) -> Blocks:
        return Blocks.from_row_bytes(query_count, self.row_bytes + 24 * k)

    def get_rows(self, nodes: Array) -> Matrix:
        assert self.distances is not None
        return self.distances.take(self.node_mapping.node_to_row.take(nodes))

    def find_nearest(
        self, queries: Matrix, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        if self.is_graph:
            return _select_smallest_entries(queries.indptr, queries.indices, queries.data, k)
        distances = queries[:, self.node_mapping.node_to_row[:]]
        # Every tie with the k-th distance is kept, so that ties break as in the other indexes.
        kth_distances = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
        rows, nodes = np.nonzero(distances <= np.maximum(kth_distances, 0))
        indptr = np.searchsorted(rows, np.arange(len(distances) + 1))
        return _select_smallest_entries(indptr, nodes, distances[rows, nodes], k)

    def find_nearest_outside(self, nodes: Array, labels: Array) -> SearchResult:
        distances = self.get_rows(nodes)[:, self.node_mapping.node_to_row[:]].astype(np.float64)
        distances[labels[nodes, None] == labels] = np.inf
        nearest = distances.argmin(axis=1, keepdims=True)
        return SearchResult(nearest, np.maximum(distances.min(axis=1, keepdims=True), 0))


def find_unique_precomputed_rows(context: ExecutionContext, rows: Rows) -> UniqueRows:
    """Validate a distance matrix, mirror it if it is a triangle, and find its duplicate rows."""
    if rows.shape[0] != rows.shape[1]:
        raise InputError(
            f"precomputed distances must be square, not {rows.shape[0]:,} × {rows.shape[1]:,}; "
            f"pass the distances between all rows, or choose another {format_option('metric')}"
        )
    distances = mirror_triangle(context, rows)
    unique_rows = find_unique_rows(context, ValidatedDistances(distances, checks_diagonal=True))
    if distances is not rows:
        unique_rows = replace(unique_rows, mirrored_rows=distances)
    if not rows.is_sparse:
        _check_zero_distances(distances, unique_rows.get_row_indices())
        return unique_rows
    # Equal rows of a graph need not be duplicates, and the row hashes ignore stored zeros.
    graph = distances.read(slice(0, len(rows)))
    digest = hashlib.sha256(unique_rows.digest.encode())
    for structure in (graph.indptr, graph.indices):
        digest.update(structure.astype(np.int64).data)
    return replace(
        unique_rows,
        digest=digest.hexdigest()[:24],
        first_occurrence=context.persist_array(
            "first_occurrence", np.arange(len(rows), dtype=np.int32)
        ),
        count=len(rows),
    )


def build_precomputed_index(
    context: ExecutionContext, rows: PreparedRows, unique_rows: UniqueRows, metric: Metric
) -> PrecomputedIndex:
    """Number the distinct rows in input order. The distances are not copied."""
    node_mapping = unique_rows.build_node_mapping(context, unique_rows.get_row_indices())
    if unique_rows.mirrored_rows is not None:
        rows = PreparedRows(unique_rows.mirrored_rows, metric, rows.is_sparse)
    return PrecomputedIndex(metric, node_mapping, rows.is_sparse, rows)


def estimate_resources(rows: PreparedRows, edge_count: float) -> SearchEstimate:
    """Estimate the node mapping, and one more pass over the distances in blocks."""
    row_count = len(rows)
    thread_bytes = 4 * estimate_block_bytes(2 * row_count * rows.row_bytes, row_count)
    return SearchEstimate(
        index=ResourceEstimate("numbering", serial_bytes=20 * row_count, disk_bytes=8 * row_count),
        search=estimate_search_stage(rows, edge_count, thread_bytes=thread_bytes, pass_count=1),
    )


def _check_zero_distances(distances: Rows, row_indices: Array) -> None:
    """Raise InputError for a neighbor graph that was made dense, with 0 for each absent edge.

    Two rows that are each over half zeros are at distance 0 from a common row. Among true distances
    they would be duplicates, so they cannot both be in `row_indices`.
    """
    if len(row_indices) < 2:
        return
    sample = row_indices[:: len(row_indices) // ZERO_SAMPLE_ROW_COUNT + 1]
    zero_counts = (distances.take(sample) == 0).sum(axis=1)
    if (2 * zero_counts > len(distances) + 2).all():
        raise InputError(
            f"row {sample[0]:,} (counted from 0) has {zero_counts[0]:,} zeros among its "
            f"{len(distances):,} distances, as other rows do, and with "
            f"{format_option('metric', 'precomputed')} a dense 0 means identical rows; "
            "pass a neighbor graph as a SciPy sparse matrix"
        )


def _select_smallest_entries(indptr: Array, nodes: Array, distances: Array, k: int) -> SearchResult:
    """Return the k smallest entries in each row of a CSR layout, with negative ones as 0."""
    distances = np.maximum(distances, 0)
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    ranks = np.arange(len(rows)) - indptr[rows]
    order = np.lexsort((nodes, distances, rows))
    is_kept = ranks < k
    result = SearchResult.from_shape(len(indptr) - 1, k)
    result.indices[rows[is_kept], ranks[is_kept]] = nodes[order[is_kept]]
    result.distances[rows[is_kept], ranks[is_kept]] = distances[order[is_kept]]
    return result


SPEC = IndexSpec("precomputed", build_precomputed_index, estimate_resources)
