"""The k-nearest-neighbor search of every node, with the recall of approximate search measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import BudgetError, InputError
from scalable_isomap.neighbors import nn_descent
from scalable_isomap.neighbors.index import (
    NeighborIndex,
    SearchParameters,
    SearchResult,
    to_node_indices,
)
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.indexes.device import DeviceSearch
from scalable_isomap.neighbors.indexes.general_metric import GeneralMetricIndex
from scalable_isomap.neighbors.indexes.ivf import IVFIndex
from scalable_isomap.neighbors.indexes.sparse import SparseIndex
from scalable_isomap.neighbors.value_range import MAX_FLOAT32
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: A function from node indices and k to those nodes' neighbors.
type SearchFunction = Callable[[Array, int], SearchResult]

#: An approximate search with a lower measured recall is replaced by a more thorough one.
MIN_RECALL = 0.95
#: The recall of rows' nearest prototypes. It is higher, since each of those few matters more.
QUERY_RECALL = 0.98
#: The nodes on which recall is measured. Its standard error is then about 0.005.
RECALL_SAMPLE_SIZE = 256
#: pynndescent compiles for over a minute, so "auto" takes it only for a search longer than this.
MIN_NN_DESCENT_SECONDS = 240


@serializable("neighbor_lists")
@dataclass(frozen=True)
class NeighborLists:
    """Each node's neighbors and their distances, in ascending order of distance.

    With a fixed `k`, `indices` and `distances` have k columns. Otherwise they are flat, and
    `indptr` delimits the lists as in a CSR matrix.
    """

    indices: BlockArray
    distances: BlockArray
    indptr: BlockArray | None = None
    #: The fraction of the true neighbors that were found, measured on a sample.
    recall: float = 1.0
    #: The parameters with which new rows are searched, or None for exact search.
    search_parameters: SearchParameters | None = None
    #: The number of nodes with no neighbor within the radius, which got their nearest node.
    isolated_count: int = 0

    def __len__(self) -> int:
        return len(self.indices) if self.indptr is None else len(self.indptr) - 1

    @property
    def k(self) -> int | None:
        """The length of every list, or None if the lengths vary."""
        return self.indices.shape[1] if self.indptr is None else None

    @property
    def edge_count(self) -> int:
        """The total length of the lists."""
        return self.indices.nbytes // 4

    def make_blocks(self) -> Blocks:
        """Split the nodes into blocks whose lists fit in a task's memory."""
        return Blocks.from_row_bytes(len(self), 16 * self.edge_count / len(self))

    def get_indptr(self, block: slice) -> Array:
        """Return the CSR `indptr` of a block of nodes, which indexes what `read_flat` returns."""
        if self.indptr is None:
            return np.arange(block.stop - block.start + 1) * self.indices.shape[1]
        indptr = self.indptr[block.start : block.stop + 1]
        return indptr - indptr[0]

    def get_padded_lists(self, nodes: Array, max_count: int) -> Array:
        """Return the first `max_count` neighbors of each of `nodes`, padded with -1."""
        return self._read_padded(self.indices, nodes, max_count, -1)

    def get_padded_distances(self, nodes: Array, max_count: int) -> Array:
        """Return the distances of `get_padded_lists`, padded with infinity."""
        return self._read_padded(self.distances, nodes, max_count, np.inf)

    def _read_padded(
        self, array: BlockArray, nodes: Array, max_count: int, padding: float
    ) -> Array:
        if self.indptr is None:
            return np.ascontiguousarray(array.take(nodes)[:, :max_count])
        entries = self.indptr.take(nodes)[:, None] + np.arange(max_count)
        is_present = entries < self.indptr.take(nodes + 1)[:, None]
        values = np.full(entries.shape, padding, array.dtype)
        values[is_present] = array.take(entries[is_present])
        return values

    def to_csr(self, values: Array) -> csr_array:
        """Return the node-by-node matrix that has one of `values` for each list entry."""
        all_nodes = slice(0, len(self))
        indptr = self.get_indptr(all_nodes).astype(
            np.int32 if self.edge_count < 2**31 else np.int64
        )
        # The arrays are copied because SciPy sorts a matrix's rows in place.
        return csr_array(
            (values, self.read_flat(self.indices, all_nodes), indptr), (len(self),) * 2, copy=True
        )

    def read_flat(self, array: BlockArray, block: slice) -> Array:
        """Return the concatenated lists of a block of nodes, from `indices` or `distances`."""
        if self.indptr is None:
            return array[block].ravel()
        indptr = self.indptr[block.start : block.stop + 1]
        return array[int(indptr[0]) : int(indptr[-1])]


@stage
def find_neighbors(
    context: ExecutionContext,
    index: NeighborIndex,
    k: int,
    algorithm: str,
    seed: int,
    device: str | None = None,
) -> NeighborLists:
    """Find each node's k nearest other nodes, with a measured recall of at least MIN_RECALL."""
    if device and isinstance(index, BruteForceIndex):
        return _search_all_nodes(context, index, k, DeviceSearch(index, device).find_node_neighbors)
    if not isinstance(index, IVFIndex) and not _should_use_nn_descent(index, None, algorithm):
        return _search_all_nodes(context, index, k, index.find_node_neighbors)
    sample = sample_recall_nodes(index, seed)
    expected = find_exact_neighbors(context, index, sample, k)
    parameters = tune_search_parameters(context, index, sample, expected)
    if _should_use_nn_descent(index, parameters, algorithm):
        try:
            neighbors = _search_by_nn_descent(context, index, sample, expected, seed)
            if neighbors is not None:
                return replace(neighbors, search_parameters=parameters)
        except BudgetError:
            if algorithm != "auto":  # otherwise the plan has allowed for the slower search below
                raise
    if parameters is not None:
        search = partial(index.find_node_neighbors, parameters=parameters)
        neighbors = _search_all_nodes(context, index, k, search, "approximate-")
        recall = _compute_recall(neighbors.distances.take(sample), expected)
        if recall >= MIN_RECALL:
            return replace(neighbors, recall=recall, search_parameters=parameters)
    return _search_all_nodes(context, index, k, index.find_node_neighbors)


@stage
def truncate_neighbors(
    context: ExecutionContext, neighbors: NeighborLists, k: int
) -> NeighborLists:
    """Return the first k entries of each neighbor list."""
    blocks = neighbors.make_blocks()
    indices = context.create_array("nodes", (len(neighbors), k), np.int32, blocks)
    distances = context.create_array("lengths", (len(neighbors), k), np.float32, blocks)
    context.fill_array("neighbors", indices, _truncate_block, blocks, distances, neighbors)
    return replace(neighbors, indices=indices, distances=distances)


def sample_recall_nodes(index: NeighborIndex, seed: int) -> Array:
    """Draw the nodes on which recall is measured, fewer if the rows are very wide."""
    count = min(RECALL_SAMPLE_SIZE, len(index), max(2**25 // int(index.row_bytes), 64))
    return np.sort(np.random.default_rng(seed).choice(len(index), count, False)).astype(np.int32)


def find_exact_neighbors(
    context: ExecutionContext, index: NeighborIndex, sample: Array, k: int
) -> SearchResult:
    """Find the true k nearest neighbors of the nodes in `sample`, in one pass over all nodes."""
    if not isinstance(index, BruteForceIndex):
        return context.map("checking recall", _find_exact_node_neighbors, [sample], index, k)[0]
    (queries,) = context.map("checking recall", _read_rows, [sample], index)
    slices = Blocks(len(index), max(2 * len(index) // 7, 4096) if len(index) < 2**19 else 2**17)
    results = context.map("checking recall", _search_slice, slices, index, queries, k + 1)
    return SearchResult.from_partial_results(results, k + 1).remove_self_matches(sample)


def tune_search_parameters(
    context: ExecutionContext, index: NeighborIndex, sample: Array, expected: SearchResult
) -> SearchParameters | None:
    """Return parameters that find the `expected` neighbors of `sample`. None is exact search."""
    if not isinstance(index, IVFIndex):
        return None
    return context.map("checking recall", _tune_on_nodes, [expected.indices], index, sample)[0]


def calibrate_search(
    context: ExecutionContext, index: NeighborIndex, k: int | None, seed: int
) -> SearchParameters | None:
    """Return the parameters that find k neighbors in `index` at the usual recall."""
    if not isinstance(index, IVFIndex):
        return None
    sample = sample_recall_nodes(index, seed)
    expected = find_exact_neighbors(context, index, sample, min(k or 16, len(index) - 1))
    return tune_search_parameters(context, index, sample, expected)


def tune_on_queries(index: IVFIndex, queries: Array, k: int) -> SearchParameters | None:
    """Return the parameters that find k neighbors of rows like `queries`, in a small index."""
    return index.tune_parameters(queries, index.find_nearest(queries, k).indices, k, QUERY_RECALL)


def check_distance_range(index: NeighborIndex, nodes: Array, result: SearchResult) -> None:
    """Raise InputError if a distance from one of `nodes` cannot be stored as float32."""
    if result.distances.max() <= MAX_FLOAT32:
        return
    queries, ranks = np.nonzero((result.distances > MAX_FLOAT32) & (result.indices >= 0))
    if len(queries):
        row = index.node_mapping.node_to_row.take(nodes[queries[:1]])[0]
        raise InputError(
            f"row {row:,} (counted from 0) is at distance "
            f"{result.distances[queries[0], ranks[0]]:.3g} from a neighbor by "
            f"{format_option('metric', index.metric.name)}, which is beyond the range of float32; "
            "rescale the data, or drop the row"
        )


def _compute_recall(distances: Array, expected: SearchResult) -> float:
    """Return the recall by distance, so that any of several tied neighbors counts as found."""
    return float(np.mean(distances <= expected.distances[:, -1:] * (1 + 1e-5)))


def _should_use_nn_descent(
    index: NeighborIndex, parameters: SearchParameters | None, algorithm: str
) -> bool:
    """Return whether pynndescent was requested, or is expected to be faster than `index`."""
    if not (
        isinstance(index, BruteForceIndex | GeneralMetricIndex)
        and nn_descent.supports_metric(index.metric)
    ):
        return False
    if algorithm != "auto":
        return algorithm == "pynndescent"
    # These times are approximate, for two cores.
    if isinstance(index, IVFIndex):
        column_count = index.points.shape[1]
        if parameters and parameters.refine_factor:
            column_count = parameters.component_count or index.projected_points.shape[1]
        probed_fraction = parameters.probe_count / len(index.centroids) if parameters else 1
        seconds_per_pair = probed_fraction * (column_count + 50) / 6e10
    elif isinstance(index, SparseIndex):
        seconds_per_pair = 1e-9
    elif isinstance(index, GeneralMetricIndex) and (index.is_sparse or index.column_count > 15):
        seconds_per_pair = 1e-8 if index.is_sparse else index.column_count / 2e9
    else:
        return False
    # pynndescent takes about a millisecond a row on data that is slow in the other indexes.
    return seconds_per_pair * len(index) ** 2 > MIN_NN_DESCENT_SECONDS + len(index) / 1000


def _search_by_nn_descent(
    context: ExecutionContext,
    index: NeighborIndex,
    sample: Array,
    expected: SearchResult,
    seed: int,
) -> NeighborLists | None:
    """Run pynndescent with more and more candidates. Return None if the recall stays too low."""
    k = expected.indices.shape[1]
    for candidate_count in nn_descent.list_candidate_counts(k, len(index)):
        estimate = nn_descent.estimate_nn_descent(len(index), index.row_bytes, candidate_count)
        context.reserve_memory([estimate], in_addition=True)
        with context.progress.track_step("neighbors"):
            result = nn_descent.run_nn_descent(
                index, k, candidate_count, seed, context.thread_executor.thread_count
            )
        recall = _compute_recall(result.distances[sample], expected)
        if recall >= MIN_RECALL:
            check_distance_range(index, to_node_indices(slice(0, len(index))), result)
            distances = context.persist_array("lengths", result.distances.astype(np.float32))
            return NeighborLists(
                context.persist_array("nodes", result.indices), distances, recall=recall
            )
    return None


def _search_all_nodes(
    context: ExecutionContext,
    index: NeighborIndex,
    k: int,
    search: SearchFunction,
    name_prefix: str = "",
) -> NeighborLists:
    blocks = index.make_query_blocks(len(index), k)
    indices = context.create_array(f"{name_prefix}nodes", (len(index), k), np.int32, blocks)
    distances = context.create_array(f"{name_prefix}lengths", (len(index), k), np.float32, blocks)
    context.fill_array("neighbors", indices, _search_block, blocks, distances, index, search)
    return NeighborLists(indices, distances)


def _search_block(
    indices: BlockArray,
    distances: BlockArray,
    index: NeighborIndex,
    search: SearchFunction,
    block: slice,
) -> None:
    nodes = to_node_indices(block)
    result = search(nodes, indices.shape[1])
    check_distance_range(index, nodes, result)
    indices[block] = result.indices
    distances[block] = result.distances


def _truncate_block(
    indices: BlockArray, distances: BlockArray, source: NeighborLists, block: slice
) -> None:
    k = indices.shape[1]
    indices[block] = source.indices[block][:, :k]
    distances[block] = source.distances[block][:, :k]


def _tune_on_nodes(index: IVFIndex, nodes: Array, expected: Array) -> SearchParameters | None:
    # Each node also finds itself.
    return index.tune_parameters(index.get_rows(nodes), expected, expected.shape[1] + 1)


def _find_exact_node_neighbors(index: NeighborIndex, k: int, nodes: Array) -> SearchResult:
    return index.find_node_neighbors(nodes, k)


def _read_rows(index: NeighborIndex, nodes: Array) -> Matrix:
    return index.get_rows(nodes)


def _search_slice(index: BruteForceIndex, queries: Array, k: int, nodes: slice) -> SearchResult:
    return index.find_nearest_in_slice(queries, k, nodes)
