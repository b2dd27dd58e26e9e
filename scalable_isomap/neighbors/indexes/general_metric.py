"""Exact search by scikit-learn, for metrics that are not Euclidean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, get_index_dtype

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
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
from scalable_isomap.neighbors.reorder import estimate_reordering, reorder_rows
from scalable_isomap.neighbors.sklearn_search import SklearnSearch
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes, estimate_sklearn_import_bytes
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: The sparse kernels of scikit-learn and pynndescent take int32 column indices.
MAX_INT32 = np.iinfo(np.int32).max
#: Queries whose candidates are measured in one call. More would compute too many unused pairs.
REFINEMENT_BATCH_SIZE = 16
#: A search holds the stored rows, their float64 copy and scikit-learn's.
LOADED_COPY_COUNT = 3
#: The temporary copies of sparse rows that normalizing them for an angular metric makes.
SPARSE_COPY_COUNT = 8


@serializable("general_metric_index")
@dataclass(frozen=True)
class GeneralMetricIndex(NeighborIndex):
    """The rows in node order, searched in memory by any scikit-learn metric or a function."""

    #: The dense rows, or the `data`, `indices` and `indptr` of a CSR array.
    arrays: tuple[BlockArray, ...]
    column_count: int

    @property
    def is_sparse(self) -> bool:
        return len(self.arrays) > 1

    @property
    def row_bytes(self) -> float:
        return sum(array.nbytes for array in self.arrays) / len(self)

    @cached_property
    def matrix(self) -> Matrix:
        """All rows in memory, as float64."""
        if not self.is_sparse:
            return self.arrays[0][:].astype(np.float64, copy=False)
        arrays = tuple(array[:] for array in self.arrays)
        return csr_array(arrays, (len(self), self.column_count), np.float64)

    @cached_property
    def compact_matrix(self) -> Matrix:
        """`matrix`, with int32 indices if it is sparse."""
        return self._compact_rows(self.matrix)

    def estimate_load_bytes(self, in_new_process: bool) -> float:
        """Estimate what the first search will load and keep, here or in a new process."""
        if "_sklearn_search" in vars(self) and not in_new_process:
            return 0
        return LOADED_COPY_COUNT * self._float64_bytes

    @property
    def _float64_bytes(self) -> int:
        values, *structure = self.arrays
        return 8 * values.nbytes // values.dtype.itemsize + sum(array.nbytes for array in structure)

    def get_rows(self, nodes: Array) -> Matrix:
        return self.matrix[nodes]

    def find_nearest(
        self, queries: Matrix, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        result = self._sklearn_search.find_nearest(self._compact_rows(queries), k)
        self._check_finite(result.distances)
        return result.select_nearest(k)

    def find_nearest_outside(self, nodes: Array, labels: Array) -> SearchResult:
        result = SearchResult.from_shape(len(nodes), 1)
        for block in Blocks.from_row_bytes(len(nodes), 8 * len(self)):
            distances = self._sklearn_search.compute_distances(
                self.compact_matrix[nodes[block]], self.compact_matrix
            )
            distances[labels[nodes[block], None] == labels] = np.inf
            result.indices[block, 0] = distances.argmin(axis=1)
            result.distances[block, 0] = distances.min(axis=1)
        self._check_finite(result.distances)
        return result

    def refine_candidates(self, queries: Matrix, candidates: Array, k: int) -> SearchResult:
        """Find each query's k nearest among its `candidates`, in which -1 is padding."""
        queries = self._compact_rows(queries)
        distances = np.empty(candidates.shape)
        for batch in Blocks(len(candidates), REFINEMENT_BATCH_SIZE):
            nodes, columns = np.unique(candidates[batch], return_inverse=True)
            pairs = self._sklearn_search.compute_distances(
                queries[batch], self.compact_matrix[nodes]
            )
            distances[batch] = np.take_along_axis(pairs, columns, axis=1)
        self._check_finite(distances[candidates >= 0])
        return SearchResult(candidates, distances).filter_entries(candidates >= 0).select_nearest(k)

    def _check_finite(self, distances: Array) -> None:
        if not np.isfinite(distances).all():
            raise InputError(
                f"{format_option('metric', self.metric.name)} is not finite between some rows; "
                "drop them, or choose another metric"
            )

    def _compact_rows(self, rows: Matrix) -> Matrix:
        """Return `rows` as float64 and, if they are sparse, with int32 indices.

        Beyond MAX_INT32 columns, only the columns that the nodes use are kept. A query's other
        entries are summed by magnitude into one more column, which preserves Manhattan distances.
        """
        rows = rows.astype(np.float64, copy=False)
        if not self.is_sparse:
            return rows
        if self.column_count > MAX_INT32:
            used = self._used_columns
            is_used = np.isin(rows.indices, used)
            indices = np.where(is_used, np.searchsorted(used, rows.indices), len(used))
            values = np.where(is_used, rows.data, np.abs(rows.data))
            rows = csr_array((values, indices, rows.indptr.copy()), (rows.shape[0], len(used) + 1))
            rows.sum_duplicates()
        return csr_array((rows.data, *_downcast_indices(rows)), rows.shape)

    @cached_property
    def _used_columns(self) -> Array:
        return np.unique(self.matrix.indices)

    @cached_property
    def _sklearn_search(self) -> SklearnSearch:
        return SklearnSearch(self.metric, self.compact_matrix)


@stage
def build_general_metric_index(
    context: ExecutionContext, rows: Rows, unique_rows: UniqueRows, metric: Metric
) -> GeneralMetricIndex:
    """Copy the distinct rows, dense or sparse, in input order."""
    node_to_row = unique_rows.get_row_indices()
    arrays: tuple[BlockArray, ...]
    if rows.is_sparse:
        values, indices, indptr = _take_sparse_rows(rows, node_to_row)
        arrays = (
            context.persist_array("values", values),
            context.persist_array("indices", indices),
            context.persist_array("indptr", indptr),
        )
    else:
        arrays = (reorder_rows(context, "points", rows, node_to_row),)
    node_mapping = unique_rows.build_node_mapping(context, node_to_row)
    return GeneralMetricIndex(metric, node_mapping, arrays, rows.shape[1])


def _take_sparse_rows(rows: Rows, row_indices: Array) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of some rows, read in blocks, since normalizing makes many copies."""
    values = []
    indices = []
    lengths = [np.zeros(1, np.int64)]
    for block in Blocks.from_row_bytes(len(row_indices), SPARSE_COPY_COUNT * rows.row_bytes):
        matrix = rows.take(row_indices[block])
        values.append(matrix.data)
        indices.append(_downcast_indices(matrix)[0])
        lengths.append(np.diff(matrix.indptr))
    indptr = np.cumsum(np.concatenate(lengths))
    dtype = get_index_dtype(maxval=max(rows.shape[1], indptr[-1]))
    return np.concatenate(values), np.concatenate(indices, dtype=dtype), indptr.astype(dtype)


def estimate_row_copy(rows: PreparedRows) -> ResourceEstimate:
    """Estimate the resources of `build_general_metric_index`."""
    if not rows.is_sparse:
        return estimate_reordering(rows)
    input_bytes = len(rows) * rows.row_bytes
    return ResourceEstimate(
        "copy of the rows",
        serial_bytes=2 * input_bytes
        + 20 * len(rows)
        + estimate_block_bytes(SPARSE_COPY_COUNT * input_bytes, len(rows)),
        disk_bytes=input_bytes + 8 * len(rows),
        pass_count=1,
    )


def estimate_resources(rows: PreparedRows, edge_count: float) -> SearchEstimate:
    """Estimate the copy of the rows, and scikit-learn's float64 rows, tree and distance blocks."""
    float64_ratio = 1 if rows.is_sparse else 8 / rows.dtype.itemsize
    search = estimate_search_stage(
        rows,
        edge_count,
        shared_bytes=LOADED_COPY_COUNT * len(rows) * rows.row_bytes * float64_ratio
        + estimate_sklearn_import_bytes(),
        thread_bytes=5 * estimate_block_bytes(8 * len(rows) ** 2, len(rows)),
    )
    return SearchEstimate(estimate_row_copy(rows), search)


def _downcast_indices(matrix: csr_array) -> tuple[Array, Array]:
    """Return a CSR array's `indices` and `indptr`, as int32 unless its size needs int64."""
    dtype = get_index_dtype(maxval=max(matrix.shape[1], matrix.nnz))
    return matrix.indices.astype(dtype, copy=False), matrix.indptr.astype(dtype, copy=False)


SPEC = IndexSpec("scikit-learn", build_general_metric_index, estimate_resources)
