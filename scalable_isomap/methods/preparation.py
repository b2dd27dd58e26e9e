"""The stages that precede every method: rows → index → neighbor graph → pruned graph."""

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.passes import check_worker_access
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import BudgetError, InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph, build_neighbor_graph
from scalable_isomap.methods.base import Method, get_method
from scalable_isomap.methods.isomap.fitting import LandmarkMDS
from scalable_isomap.methods.plan import Plan, estimate_distinct_count, make_plan
from scalable_isomap.methods.pruning import prune_short_circuits
from scalable_isomap.neighbors.deduplication import find_unique_rows, has_digest
from scalable_isomap.neighbors.digests import is_sum_digest
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.indexes.precomputed import find_unique_precomputed_rows
from scalable_isomap.neighbors.sampling import InputScan, scan_input
from scalable_isomap.neighbors.selection import build_index, prepare_rows
from scalable_isomap.runtime.context import ExecutionContext


def open_input(
    context: ExecutionContext, rows: Rows, settings: Settings, sample_size: int | None = None
) -> tuple[Rows, Plan]:
    """Check that the job fits its budget, and return rows that every task can read cheaply."""
    was_lazy = rows.is_lazy
    plan = _reserve_plan(context, rows, settings, sample_size)
    context.check_disk(plan.disk_bytes, is_whole_job=context.persists_stages)
    rows = rows.materialize(context)
    if was_lazy:  # the choice of index samples the rows, which is cheap only now
        plan = _reserve_plan(context, rows, settings, sample_size)
    check_worker_access(context, rows)
    return rows, plan


def _reserve_plan(
    context: ExecutionContext,
    rows: Rows,
    settings: Settings,
    sample_size: int | None,
    distinct_count: int | None = None,
) -> Plan:
    """Plan the fit and reserve its memory. Before a refusal, look for duplicate rows."""
    plan = make_plan(rows, settings, bool(context.resources.cluster), sample_size, distinct_count)
    try:
        # A scratch context fits a few rows within a larger fit, which keeps its store and budget.
        context.reserve_memory(plan.estimates, in_addition=not context.persists_stages)
    except BudgetError:
        if distinct_count or settings.metric == "precomputed":
            raise
    else:
        return plan
    return _reserve_plan(context, rows, settings, sample_size, estimate_distinct_count(rows))


def index_rows(
    context: ExecutionContext, rows: Rows, settings: Settings, plan: Plan | None = None
) -> NeighborIndex:
    """Index the distinct rows. With a `plan`, `rows` come from `open_input`."""
    if plan is None:
        rows, plan = open_input(context, rows, settings)
    find = find_unique_precomputed_rows if settings.metric == "precomputed" else find_unique_rows
    distinct = find(context, rows)
    _check_node_count(distinct.count, len(rows), settings)
    if plan.distinct_count and plan.distinct_count < distinct.count:  # the sample was misleading
        _reserve_plan(context, rows, settings, None, distinct.count)
    if context.persists_stages:
        _start_input(context, rows, distinct.digest, settings)
    prepared = prepare_rows(rows, settings, distinct.fits_uint8)
    return build_index(context, plan.index_type, prepared, distinct, settings.random_state)


def sample_input(
    context: ExecutionContext, rows: Rows, settings: Settings, sample_size: int
) -> tuple[Rows, InputScan]:
    """Open the input, and sample its distinct rows in one pass."""
    rows, _ = open_input(context, rows, settings, sample_size)
    scan = scan_input(context, rows, sample_size, settings.random_state)
    _check_node_count(len(scan.sample.keys), len(rows), settings)
    _start_input(context, rows, scan.digest, settings)
    return rows, scan


def _start_input(context: ExecutionContext, rows: Rows, digest: str, settings: Settings) -> None:
    """Start the stored run, if any. It may replace a result of the same rows, sampled or not."""
    run = context.resources.run
    if run is None:
        return
    stored_digest = (run.find_result() or {}).get("input", digest)
    is_other_kind = is_sum_digest(stored_digest) != is_sum_digest(digest)
    may_replace = settings.overwrite or (is_other_kind and has_digest(context, rows, stored_digest))
    run.start_input(digest, may_replace)


def build_unpruned_graph(
    context: ExecutionContext, rows: Rows, settings: Settings
) -> NeighborGraph:
    """Index `rows`, and return their neighbor graph with every edge."""
    parameters = get_method(settings.method).get_graph_parameters(settings)
    return build_neighbor_graph(context, index_rows(context, rows, settings), parameters)


def prune_graph(
    context: ExecutionContext, graph: NeighborGraph, method: Method, settings: Settings
) -> tuple[NeighborGraph, LandmarkMDS | None]:
    """Return the graph that `method` embeds, and its pilot embedding if pruning computed one."""
    if not method.should_prune_graph(settings):
        return graph, None
    return prune_short_circuits(context, graph, settings.prune_shortcuts, settings.random_state)


def _check_node_count(node_count: int, row_count: int, settings: Settings) -> None:
    min_count = max(settings.dimension_count, 2)
    if node_count >= min_count:
        return
    if node_count == 0:
        cause = "every row has missing values"
    elif node_count == 1:
        cause = "the input has 1 sample" if row_count == 1 else f"all {row_count:,} rows are equal"
    else:
        cause = f"the input has only {node_count} distinct rows"
    alternative = f", or lower {format_option('n_components')}" if node_count > 1 else ""
    raise InputError(
        f"{cause}, and {format_option('n_components', settings.n_components)} needs at least "
        f"{min_count} distinct rows; give more rows{alternative}"
    )
