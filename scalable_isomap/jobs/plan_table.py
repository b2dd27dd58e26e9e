"""The resource estimates as the `plan` command prints them."""

from dataclasses import replace

from scalable_isomap.config.types import parse_size
from scalable_isomap.data.chunk_rows import align_blocks_with_chunks
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import BudgetError
from scalable_isomap.methods.base import resolve_method
from scalable_isomap.methods.multiscale.policy import choose_sample_size, resolve_input_graph_size
from scalable_isomap.methods.plan import Plan, make_plan
from scalable_isomap.runtime import cluster
from scalable_isomap.runtime.budget import Budget
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.memory import format_size


def describe_plan(
    context: ExecutionContext,
    rows: Rows,
    worker_count: int | None = None,
    worker_memory: int | str | None = None,
) -> str:
    """Describe each stage's memory and disk, on this machine or on single-threaded workers."""
    on_cluster = bool(worker_count or worker_memory)
    settings = context.resources.settings
    graph_size = resolve_input_graph_size(resolve_method(settings), settings, rows)
    sample_size = choose_sample_size(rows, graph_size)
    rows = align_blocks_with_chunks(rows, on_cluster) if sample_size else rows
    plan = make_plan(rows, settings, on_cluster, sample_size)
    budget = context.budget
    # The reader and the features have recorded theirs.
    plan = replace(plan, estimates=tuple(dict.fromkeys([*budget.estimates, *plan.estimates])))
    thread_count = 0 if on_cluster else 1
    conclusion = f"It fits in {format_size(budget.limit)}."
    try:
        thread_count = budget.choose_thread_count(
            plan.estimates, 0 if on_cluster else context.thread_executor.thread_count
        )
        if on_cluster:
            cluster.check_worker_memory(plan.estimates, parse_size(worker_memory), 1)
    except BudgetError as error:
        conclusion = f"It does not fit: {error}."
    executor = (
        f"{worker_count or 1} worker(s) of one thread"
        if on_cluster
        else f"{thread_count} thread(s)"
    )
    disk_size = format_size(plan.disk_bytes)
    return "\n".join(
        [
            f"{len(rows):,} rows × {rows.shape[1]:,} columns, {executor}",
            f"Graph size: {_describe_graph_size(graph_size, sample_size)}",
            f"Neighbor index: {plan.index_type.value}",
            "",
            *_format_table(plan, budget, thread_count),
            "",
            "Memory is the minimum that a stage needs. The rest of the limit caches arrays",
            "that would otherwise be written to disk.",
            f"Disk: {disk_size}, with {format_size(plan.copied_bytes)} of input copied.",
            f"Passes over the input: {plan.pass_count}.",
            conclusion,
        ]
    )


def _describe_graph_size(graph_size: int | str, sample_size: int | None) -> str:
    if graph_size == "all":
        return "every distinct row"
    source = "the rows" if sample_size is None else f"a sample of {sample_size:,} rows"
    if graph_size != "auto":
        return f"{graph_size:,} prototypes of {source}"
    if sample_size is None:
        return "every distinct row, unless the fit finds that fewer prototypes are better"
    return f"prototypes of {source}, as many as the fit finds necessary"


def _format_table(plan: Plan, budget: Budget, thread_count: int) -> list[str]:
    """Return one line for each stage. `thread_count` is 0 if workers run the tasks."""
    header = ["memory", "disk"] if thread_count else ["client", "disk", "each worker"]
    table = [["stage", *header]]
    for estimate in plan.estimates:
        sizes = [budget.estimate_peak_bytes(estimate, thread_count), estimate.disk_bytes]
        if not thread_count:
            sizes.append(cluster.estimate_worker_memory(estimate, 1))
        table.append([estimate.stage.partition(" of ")[0], *map(format_size, sizes)])
    return [f"{stage:<18}" + "".join(f"{cell:>13}" for cell in cells) for stage, *cells in table]
