"""Approximate search by pynndescent, which holds all rows in this process's memory.

pynndescent only proposes candidates. It works in float32 and defines some metrics differently from
scikit-learn, so the index measures every distance again.
"""

import warnings
from typing import Any

from scipy.sparse import csr_matrix

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.neighbors.centering import CenterAndScale
from scalable_isomap.neighbors.index import NeighborIndex, SearchResult, to_node_indices
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.indexes.general_metric import GeneralMetricIndex
from scalable_isomap.neighbors.metric import Metric
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate

#: The memory that importing and compiling pynndescent takes.
LIBRARY_BYTES = 700_000_000
#: Supported metrics whose neighbors do not change when the rows are centered and scaled.
_NORM_METRICS = ("euclidean", "manhattan", "chebyshev", "minkowski")
#: The other supported metrics.
_OTHER_METRICS = ("braycurtis", "canberra", "dice", "hamming", "haversine", "jaccard")


def supports_metric(metric: Metric) -> bool:
    """Return whether pynndescent can search by `metric`."""
    name, params = _resolve_metric(metric)
    supported_params = {"p"} if name == "minkowski" else set()
    return name in _NORM_METRICS + _OTHER_METRICS and params.keys() <= supported_params


def list_candidate_counts(k: int, node_count: int) -> list[int]:
    """Return the growing candidate counts that are tried, until the recall is sufficient."""
    return sorted({min(factor * (k + 4), node_count) for factor in (1, 2, 4, 8)})


def estimate_nn_descent(
    node_count: int, row_bytes: float, candidate_count: int
) -> ResourceEstimate:
    """Estimate the memory of `run_nn_descent`."""
    serial_bytes = LIBRARY_BYTES + node_count * (4 * row_bytes + 64 * candidate_count + 600)
    hint = f"set {format_option('neighbors_algorithm', 'partition')}"
    return ResourceEstimate("search by pynndescent", serial_bytes, hint=hint)


def run_nn_descent(
    index: NeighborIndex, k: int, candidate_count: int, seed: int, thread_count: int
) -> SearchResult:
    """Find each node's k nearest among `candidate_count`. More candidates raise the recall."""
    assert isinstance(index, BruteForceIndex | GeneralMetricIndex)
    candidates = _find_candidates(index, candidate_count, seed, thread_count)
    result = SearchResult.from_shape(len(index), k)
    for block in index.make_query_blocks(len(index), candidate_count):
        nodes = to_node_indices(block)
        refined = index.refine_candidates(index.get_rows(nodes), candidates[block], k + 1)
        result.assign_rows(block, refined.remove_self_matches(nodes))
        incomplete = nodes[(candidates[block] < 0).any(axis=1)]
        if len(incomplete):
            result.assign_rows(incomplete, index.find_node_neighbors(incomplete, k))
    return result


def _resolve_metric(metric: Metric) -> tuple[Any, dict[str, Any]]:
    return ("euclidean", {}) if metric.is_euclidean else metric.resolve_aliases()


def _find_candidates(
    index: BruteForceIndex | GeneralMetricIndex, candidate_count: int, seed: int, thread_count: int
) -> Array:
    """Return pynndescent's neighbor lists, which include the node itself and may end in -1."""
    from numba import config
    from pynndescent import NNDescent

    name, params = _resolve_metric(index.metric)
    rows: Matrix = index.points[:] if isinstance(index, BruteForceIndex) else index.compact_matrix
    if index.is_sparse:
        rows = csr_matrix(rows)
    elif name in _NORM_METRICS:  # an offset or an extreme scale would cost precision in float32
        rows = CenterAndScale.from_rows(rows).transform_rows(rows)[0]
    with warnings.catch_warnings(action="ignore"):  # about short lists, which the caller completes
        return NNDescent(
            rows,
            metric=name,
            metric_kwds=params,
            n_neighbors=candidate_count,
            random_state=seed,
            n_jobs=min(thread_count, config.NUMBA_NUM_THREADS),  # type: ignore[attr-defined]
        ).neighbor_graph[0]
