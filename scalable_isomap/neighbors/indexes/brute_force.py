"""Exact search in many dimensions, which compares every query with every row."""

from dataclasses import dataclass

from scalable_isomap.data.rows import Rows
from scalable_isomap.neighbors.deduplication import UniqueRows
from scalable_isomap.neighbors.index import (
    IndexSpec,
    NeighborIndex,
    SearchEstimate,
    SearchParameters,
    SearchResult,
    estimate_search_stage,
)
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.neighbors.products import (
    ProductSearch,
    estimate_product_search_bytes,
    refine_candidates,
)
from scalable_isomap.neighbors.reorder import estimate_reordering, reorder_rows
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("brute_force_index")
@dataclass(frozen=True)
class BruteForceIndex(NeighborIndex):
    """A flat index: the rows in node order, searched by matrix products."""

    points: BlockArray

    @property
    def row_bytes(self) -> float:
        return self.points.shape[1] * max(self.points.dtype.itemsize, 2)

    def get_rows(self, nodes: Array) -> Array:
        return self.points.take(nodes)

    def gather_rows(self, nodes: Array) -> tuple[Array, Array]:
        return self.points.gather(nodes)

    def find_nearest(
        self, queries: Array, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        return self.find_nearest_in_slice(queries, k, slice(0, len(self)))

    def find_nearest_in_slice(self, queries: Array, k: int, nodes: slice) -> SearchResult:
        """Find each query's k nearest among `nodes`."""
        return self.convert_to_metric(ProductSearch(queries, k).scan_nodes(self.points, nodes))

    def find_nearest_outside(self, nodes: Array, labels: Array) -> SearchResult:
        search = ProductSearch(self.get_rows(nodes), 1, labels[nodes])
        return self.convert_to_metric(
            search.scan_nodes(self.points, slice(0, len(self)), labels=labels)
        )

    def refine_candidates(self, queries: Array, candidates: Array, k: int) -> SearchResult:
        """Find each query's k nearest among its `candidates`, in which -1 is padding."""
        return self.convert_to_metric(refine_candidates(self.points, queries, candidates, k))


@stage
def build_brute_force_index(
    context: ExecutionContext, rows: Rows, unique_rows: UniqueRows, metric: Metric
) -> BruteForceIndex:
    """Copy the distinct rows, in input order."""
    node_to_row = unique_rows.get_row_indices()
    node_mapping = unique_rows.build_node_mapping(context, node_to_row)
    return BruteForceIndex(metric, node_mapping, reorder_rows(context, "points", rows, node_to_row))


def estimate_resources(rows: PreparedRows, edge_count: float) -> SearchEstimate:
    """Estimate the copy of the rows, and each thread's blocks of rows and products."""
    thread_bytes = estimate_product_search_bytes(rows)
    return SearchEstimate(
        index=estimate_reordering(rows),
        search=estimate_search_stage(rows, edge_count, thread_bytes=thread_bytes),
    )


SPEC = IndexSpec("brute force", build_brute_force_index, estimate_resources)
