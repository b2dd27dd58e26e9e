"""Exact Euclidean neighbors and ranks of a few query rows, computed in passes over row blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.data.rows import Rows
from scalable_isomap.diagnostics.inputs import take_finite_matrix, take_finite_rows
from scalable_isomap.diagnostics.sparse_distances import (
    PAIR_BYTES,
    compute_partial_distances,
    compute_squared_norms,
    find_offset,
    is_very_sparse,
    multiply_rows,
)
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.neighbors.products import PRODUCT_TILE_SIZE, ProductSearch
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.executor import ThreadExecutor
from scalable_isomap.runtime.jit import kernel

#: A pass over the rows is split into at most this many parallel tasks.
MAX_TASK_COUNT = 8
#: Each task but the last covers at least this many rows.
MIN_TASK_ROWS = 4096

#: Returns the histogram of `_accumulate_histogram` for a slice of the rows.
type RowCounter = Callable[[slice], Array]


@dataclass(frozen=True)
class RowSubset:
    """The `rows` at `indices`, renumbered from 0, with the array interface that a search reads."""

    rows: Rows
    indices: Array
    #: Runs the passes over these rows.
    executor: ThreadExecutor

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), self.rows.shape[1]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: slice | Array) -> Array:
        return take_finite_rows(self.rows, self.indices[key])

    def take_sparse(self, key: slice | Array) -> csr_array:
        """Return centered float64 rows."""
        values = csr_array(take_finite_matrix(self.rows, self.indices[key]), dtype=np.float64)
        return values - self._offset[np.zeros(values.shape[0], int)]

    @cached_property
    def _offset(self) -> csr_array:
        return find_offset(self.rows)

    def iter_sparse_blocks(
        self, row_slice: slice, query_count: int
    ) -> Iterator[tuple[int, csr_array]]:
        """Yield the first index and the rows of each block whose distances are computed at once."""
        size = Blocks.from_row_bytes(0, PAIR_BYTES * query_count + 4 * self.rows.row_bytes).size
        for start in range(row_slice.start, row_slice.stop, size):
            yield start, self.take_sparse(slice(start, min(start + size, row_slice.stop)))

    def split_into_tasks(self) -> list[slice]:
        """Return the row slice of each parallel task."""
        return list(Blocks(len(self), max(-(-len(self) // MAX_TASK_COUNT), MIN_TASK_ROWS)))


def find_query_neighbors(
    space: RowSubset, queries: Array, k: int, candidates: Array | None = None
) -> Array:
    """Return the indices of each query's `k` nearest other rows among `candidates`, or all rows."""
    is_sparse = is_very_sparse(space.rows)
    points = space.take_sparse(queries) if is_sparse else space[queries]
    searched = space if candidates is None else replace(space, indices=space.indices[candidates])

    def search_slice(row_slice: slice) -> SearchResult:
        if not is_sparse:
            return ProductSearch(points, k + 1).scan_nodes(cast(BlockArray, searched), row_slice)
        nearest = SearchResult.from_shape(len(queries), k + 1)
        for start, rows in searched.iter_sparse_blocks(row_slice, len(queries)):
            distances = compute_partial_distances(points, rows)
            order = np.argsort(distances, kind="stable")[:, : k + 1].astype(np.int32)
            result = SearchResult(start + order, np.take_along_axis(distances, order, axis=1))
            nearest = SearchResult.from_partial_results([nearest, result], k + 1)
        return nearest

    results = space.executor.map(search_slice, searched.split_into_tasks())
    nearest = SearchResult.from_partial_results(results, k + 1)
    indices = nearest.indices if candidates is None else candidates[nearest.indices]
    return SearchResult(indices, nearest.distances).remove_self_matches(queries).indices


def sort_query_neighbors(space: RowSubset, queries: Array, candidates: Array) -> Array:
    """Return each query's `len(candidates) - 2` nearest other candidates, by a full sort."""
    if is_sparse := is_very_sparse(space.rows):
        rows = space.take_sparse(candidates)
    else:
        rows = space[candidates].astype(np.float64)
        center = rows.mean(axis=0)
        rows -= center
        squared_norms = np.einsum("ij,ij->i", rows, rows)
    neighbor_blocks = []
    for block in Blocks.from_row_bytes(len(queries), PAIR_BYTES * len(candidates)):
        # Squared distances, less the query's squared norm, which does not affect the order.
        if is_sparse:
            distances = compute_partial_distances(space.take_sparse(queries[block]), rows)
        else:
            distances = squared_norms - 2 * (space[queries[block]] - center) @ rows.T
        distances[queries[block, None] == candidates] = np.inf
        order = np.argsort(distances, kind="stable")[:, :-2]
        neighbor_blocks.append(candidates[order].astype(np.int32))
    return np.vstack(neighbor_blocks)


def compute_ranks(space: RowSubset, queries: Array, targets: Array) -> Array:
    """Return the ranks of `targets[i]` among the neighbors of `queries[i]`, ascending from 1."""
    prepare_counting = _prepare_sparse_counting if is_very_sparse(space.rows) else _prepare_counting
    count_nearer_rows = prepare_counting(space, queries, targets)
    # The query itself is one of the nearer rows, which turns the count into a 1-based rank.
    histogram = np.sum(space.executor.map(count_nearer_rows, space.split_into_tasks()), axis=0)
    return np.asarray(np.maximum(histogram.cumsum(axis=1), 1))


def _convert_to_thresholds(squared_distances: Array, query_norms: Array) -> Array:
    """Subtract the queries' squared norms, and a margin above the products' rounding error.

    So no target counts as nearer than itself.
    """
    norms = query_norms[:, None]
    return np.asarray(squared_distances - norms - 1e-12 * (norms + squared_distances))


def _prepare_sparse_counting(space: RowSubset, queries: Array, targets: Array) -> RowCounter:
    points = space.take_sparse(queries)
    distances = [compute_squared_norms(space.take_sparse(column) - points) for column in targets.T]
    thresholds = _convert_to_thresholds(
        np.sort(np.column_stack(distances)), compute_squared_norms(points)
    )

    def count_nearer_rows(row_slice: slice) -> Array:
        counts = np.zeros(thresholds.shape, np.int64)
        for _, rows in space.iter_sparse_blocks(row_slice, len(queries)):
            products = multiply_rows(points, rows)
            _accumulate_histogram(products, compute_squared_norms(rows), thresholds, counts)
        return counts

    return count_nearer_rows


def _prepare_counting(space: RowSubset, queries: Array, targets: Array) -> RowCounter:
    points = space[queries].astype(np.float64)
    distances = _compute_sorted_squared_distances(space, points, targets)
    center = points.mean(axis=0)
    points -= center
    thresholds = _convert_to_thresholds(distances, np.einsum("ij,ij->i", points, points))

    def count_nearer_rows(row_slice: slice) -> Array:
        counts = np.zeros(thresholds.shape, np.int64)
        block_size = Blocks.from_row_bytes(0, 16 * space.shape[1], 2048).size
        for start in range(row_slice.start, row_slice.stop, block_size):
            rows = space[start : min(start + block_size, row_slice.stop)] - center
            squared_norms = np.einsum("ij,ij->i", rows, rows)
            for tile in Blocks(len(points), PRODUCT_TILE_SIZE // 2 // block_size):
                products = points[tile] @ rows.T
                _accumulate_histogram(products, squared_norms, thresholds[tile], counts[tile])
        return counts

    return count_nearer_rows


def _compute_sorted_squared_distances(space: RowSubset, points: Array, targets: Array) -> Array:
    """Return the squared distances from `points[i]` to the rows `targets[i]`, ascending."""
    squared_distances = np.empty(targets.shape)
    for block in Blocks.from_row_bytes(len(points), 32 * targets.shape[1] * space.shape[1]):
        offsets = space[targets[block].ravel()].reshape(*targets[block].shape, -1)
        offsets = offsets - points[block, None]
        squared_distances[block] = np.sort(np.einsum("ijk,ijk->ij", offsets, offsets))
    return squared_distances


@kernel
def _accumulate_histogram(
    products: Array, squared_norms: Array, thresholds: Array, counts: Array
) -> None:
    """Add each row to `counts` at the first of a query's ascending `thresholds` that it is under.

    Distances and thresholds are squared, and both omit the query's squared norm.
    """
    last_bin = thresholds.shape[1] - 1
    for query in range(len(products)):
        max_threshold = thresholds[query, last_bin]
        for row in range(len(squared_norms)):
            distance = squared_norms[row] - 2 * products[query, row]
            if distance < max_threshold:
                bin_index = last_bin
                while bin_index and distance < thresholds[query, bin_index - 1]:
                    bin_index -= 1
                counts[query, bin_index] += 1
