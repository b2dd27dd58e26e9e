"""Collecting each stage's resource estimate before a fit starts. docs/scaling.md explains it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import SlicedRows
from scalable_isomap.errors import InputError
from scalable_isomap.graph.adjacency import estimate_graph_resources
from scalable_isomap.methods.base import resolve_method
from scalable_isomap.methods.isomap.fitting import RESIDUAL_DIMENSION_COUNT
from scalable_isomap.methods.multiscale.streaming import estimate_interpolation
from scalable_isomap.neighbors.deduplication import estimate_deduplication, hash_rows
from scalable_isomap.neighbors.metric import PreparedRows
from scalable_isomap.neighbors.nn_descent import (
    LIBRARY_BYTES,
    estimate_nn_descent,
    list_candidate_counts,
)
from scalable_isomap.neighbors.sampling import estimate_scan
from scalable_isomap.neighbors.selection import (
    IndexType,
    choose_index_type,
    estimate_search_resources,
    prepare_rows,
)
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.estimates import ProblemSize

#: Node indices are 32-bit integers.
MAX_ROW_COUNT = 2_000_000_000
#: A row is never split, and one of this many float64 values fills two blocks.
MAX_DENSE_COLUMN_COUNT = 4_200_000
#: Assumed for `radius` and for "connected". The fit checks again once it has the real count.
ASSUMED_NEIGHBOR_COUNT = 16
#: These keep what their first search loads, so every later stage runs beside it.
PERMANENTLY_LOADED_INDEXES = (IndexType.SPARSE, IndexType.GENERAL_METRIC)
#: The distinct rows are estimated from a sample of this size, if it takes at most one block.
DUPLICATE_SAMPLE_SIZE = 2**14
#: A larger input is assumed to have no duplicates, since sampling it would delay a refusal.
MAX_SAMPLED_BLOCK_COUNT = 256


@dataclass(frozen=True)
class Plan:
    """The index that a fit will build, and the resources that its stages need."""

    index_type: IndexType
    estimates: tuple[ResourceEstimate, ...]
    #: The size of the copies of the input that the fit makes.
    copied_bytes: float
    #: The number of times that the input is read.
    pass_count: int
    #: The most distinct rows that the estimates allow for, if that is not every row.
    distinct_count: int | None = None

    @property
    def disk_bytes(self) -> float:
        return sum(estimate.disk_bytes for estimate in self.estimates)


def make_plan(
    rows: Rows,
    settings: Settings,
    on_cluster: bool = False,
    sample_size: int | None = None,
    distinct_count: int | None = None,
) -> Plan:
    """Estimate a fit's resources from the shape of `rows`, of which `distinct_count` are distinct.

    By default all are. With a `sample_size`, only so many rows are indexed, and the others are
    interpolated.
    """
    _check_size_limits(rows, prepare_rows(rows, settings))
    needs_copy = rows.needs_copy(on_cluster)
    copied_bytes = len(rows) * rows.row_bytes * needs_copy
    node_count = distinct_count or len(rows)
    if sample_size is None:
        plan = _plan_indexed_fit(rows, settings, copied_bytes, node_count)
    else:
        # The choice of level may take the sample's own graph, which is the largest.
        indexed_count = min(sample_size, node_count)
        sample = SlicedRows(rows, slice(0, indexed_count))
        sample_plan = _plan_indexed_fit(sample, settings, 0, indexed_count)
        dimension_count = _get_dimension_count(settings)
        estimates = (
            estimate_scan(rows, sample_size, copied_bytes),
            *sample_plan.estimates,
            estimate_interpolation(len(rows), dimension_count, indexed_count * rows.row_bytes),
        )
        copied_bytes += sample_plan.copied_bytes
        plan = Plan(sample_plan.index_type, estimates, copied_bytes, 1 if needs_copy else 2)
    return _add_read_memory(replace(plan, distinct_count=distinct_count), rows, needs_copy)


def make_index_plan(rows: Rows, settings: Settings) -> Plan:
    """Estimate the resources of an index of `rows` that a query builds, without a graph."""
    prepared = prepare_rows(rows, settings)
    index_type = choose_index_type(prepared, settings)
    search = estimate_search_resources(index_type, prepared, 0)
    estimates = (estimate_deduplication(prepared, 0), search.index, search.search)
    return Plan(index_type, estimates, search.index.disk_bytes, 2)


def estimate_distinct_count(rows: Rows) -> int:
    """Return a likely upper bound on the number of distinct rows, from a random sample.

    The fraction of the sample that occurs once in it estimates the fraction of all rows that have
    no copy in it (Good, 1953).
    """
    if rows.is_lazy or len(rows.get_blocks()) > MAX_SAMPLED_BLOCK_COUNT:
        return len(rows)
    size = min(Blocks.from_row_bytes(0, rows.row_bytes, DUPLICATE_SAMPLE_SIZE).size, len(rows))
    indices = np.sort(np.random.default_rng(0).choice(len(rows), size, replace=False))
    try:
        hashes, _ = hash_rows(rows.take(indices), slice(0, size), rows.allows_missing)
    except InputError:  # the fit reports it, with the row's index in the input
        return len(rows)
    counts = np.unique(hashes[:, 0], return_counts=True)[1]
    single_count = np.count_nonzero(counts == 1)
    unseen_fraction = (single_count + 3 * math.sqrt(single_count + 1)) / size
    return min(len(counts) + math.ceil(unseen_fraction * len(rows)), len(rows))


def _add_read_memory(plan: Plan, rows: Rows, needs_copy: bool) -> Plan:
    """Add what decoding the input takes: to its copying, or else to each stage that reads it."""
    if not rows.read_bytes:
        return plan
    if needs_copy:
        return replace(plan, estimates=(rows.estimate_copy(), *plan.estimates))
    estimates = tuple(
        replace(
            estimate,
            serial_bytes=estimate.serial_bytes + rows.read_bytes,
            thread_bytes=estimate.thread_bytes + rows.read_bytes,
        )
        if estimate.pass_count
        else estimate
        for estimate in plan.estimates
    )
    return replace(plan, estimates=estimates)


def _plan_indexed_fit(rows: Rows, settings: Settings, copied_bytes: float, node_count: int) -> Plan:
    method = resolve_method(settings)
    prepared = prepare_rows(rows, settings)
    index_type = choose_index_type(prepared, settings)
    nodes = prepare_rows(SlicedRows(rows, slice(0, node_count)), settings)
    edge_count = node_count * min(_get_neighbor_count(settings), node_count)
    search = estimate_search_resources(index_type, nodes, edge_count)
    size = ProblemSize(
        row_count=node_count,
        column_count=prepared.shape[1],
        row_bytes=prepared.row_bytes,
        edge_count=edge_count,
        dimension_count=_get_dimension_count(settings),
        index_bytes=search.resident_bytes,
    )
    later_estimates = [estimate_graph_resources(size), *method.estimate_resources(size, settings)]
    search_estimates = [search.index, search.search]
    resident_bytes = search.search.shared_bytes if index_type in PERMANENTLY_LOADED_INDEXES else 0
    if settings.neighbors_algorithm == "pynndescent" and not settings.radius:
        candidate_count = list_candidate_counts(edge_count // node_count, node_count)[0]
        search_estimates.append(estimate_nn_descent(node_count, nodes.row_bytes, candidate_count))
        resident_bytes += LIBRARY_BYTES
    if resident_bytes:
        later_estimates = [
            replace(
                estimate,
                serial_bytes=estimate.serial_bytes + resident_bytes,
                shared_bytes=estimate.shared_bytes + resident_bytes,
            )
            for estimate in later_estimates
        ]
    estimates = (
        estimate_deduplication(prepared, copied_bytes),
        *search_estimates,
        *later_estimates,
    )
    pass_count = 1 if copied_bytes else sum(estimate.pass_count for estimate in estimates)
    return Plan(index_type, estimates, copied_bytes + search.index.disk_bytes, pass_count)


def _get_dimension_count(settings: Settings) -> int:
    return RESIDUAL_DIMENSION_COUNT if settings.chooses_dimensions else settings.dimension_count


def _get_neighbor_count(settings: Settings) -> int:
    if settings.radius or isinstance(settings.n_neighbors, str):
        return ASSUMED_NEIGHBOR_COUNT
    return settings.n_neighbors or 0


def _check_size_limits(rows: Rows, prepared: PreparedRows) -> None:
    row_count, column_count = rows.shape
    if row_count > MAX_ROW_COUNT:
        raise InputError(
            f"{row_count:,} rows is over the limit of {MAX_ROW_COUNT:,}; embed a sample"
        )
    if not prepared.is_sparse and column_count > MAX_DENSE_COLUMN_COUNT:
        raise InputError(
            f"{column_count:,} columns is over the limit of {MAX_DENSE_COLUMN_COUNT:,}; "
            "reduce the number of columns"
        )
