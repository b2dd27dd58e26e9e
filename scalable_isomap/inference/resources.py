"""The memory, threads and workers of a query on a fitted model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.model import Model
from scalable_isomap.neighbors.deduplication import NodeMapping
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.indexes.general_metric import GeneralMetricIndex
from scalable_isomap.neighbors.indexes.kd_tree import KDTreeIndex
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import MIN_CHECKED_BYTES, ExecutionContext

#: A task holds up to this many blocks: its rows, their copies, their neighbors and their results.
BLOCKS_PER_TASK = 5
#: The most that one new row takes in a task, besides the copies of its values.
MAX_BYTES_PER_QUERY = 2**14
#: The hint of a query whose result has an entry for each new row.
FEWER_ROWS_HINT = "pass fewer rows at a time"


def get_resource_parameters(estimator: Any) -> dict[str, Any]:
    """Return the parameters that bound a fitted estimator's queries. Other objects have none."""
    if not hasattr(estimator, "model_"):
        return {}
    return {name: getattr(estimator, name) for name in ("memory_limit", "n_jobs", "tmp_dir")}


def create_query_context(estimator: Any) -> ExecutionContext:
    """Return a context with an estimator's resources and no store. It connects only on demand."""
    client = getattr(estimator, "client", None)
    if getattr(client, "status", None) == "closed":  # a model outlives the cluster of its fit
        client = None
    return ExecutionContext(Settings(client=client, **get_resource_parameters(estimator)))


def reserve_query_memory(
    context: ExecutionContext, estimate: ResourceEstimate, *model_parts: object
) -> None:
    """Reserve the memory of a query that reads `model_parts`, or raise BudgetError."""
    if estimate.estimate_peak_bytes(1) < MIN_CHECKED_BYTES and not context.resources.cluster:
        return
    # `load` marks arrays as resident without reading them, so the process does not show them yet.
    if pending := [array for array in iter_arrays(model_parts) if array.is_pending]:
        context.budget.adopt_arrays(pending)
    context.reserve_memory([estimate], in_addition=True)


@contextmanager
def open_row_pass(
    context: ExecutionContext, block_count: int, *model_parts: object
) -> Iterator[None]:
    """Connect to any cluster for a pass of `block_count` tasks that read `model_parts`."""
    if block_count == 1 or context.resources.settings.client is None:
        yield
        return
    with context.connect_cluster():
        cluster = context.resources.cluster
        assert cluster
        stored = {array.store.url: array for array in iter_arrays(model_parts) if array.store}
        for url, array in stored.items():
            assert array.store
            probe = partial(array.store.read_attributes, array.path)
            cluster.check_data_access(probe, f"the model's store {url}")
        yield


def estimate_row_pass(
    context: ExecutionContext,
    stage: str,
    rows: Rows,
    result_bytes: float,
    indexes: Sequence[NeighborIndex],
) -> ResourceEstimate:
    """Estimate a pass that searches `indexes` for `rows`, and collects `result_bytes` here."""
    on_cluster = bool(context.resources.cluster)
    index_bytes = sum(estimate_index_bytes(index, on_cluster) for index in indexes)
    query_bytes = 8 * max(rows.row_bytes, indexes[0].row_bytes) + MAX_BYTES_PER_QUERY
    task_bytes = min(BLOCKS_PER_TASK * blocks.BLOCK_BYTES, len(rows) * query_bytes)
    return ResourceEstimate(
        stage,
        serial_bytes=result_bytes + task_bytes,
        shared_bytes=index_bytes + (0 if on_cluster else result_bytes),
        thread_bytes=task_bytes + rows.read_bytes,
        hint=FEWER_ROWS_HINT if result_bytes > index_bytes + task_bytes else "",
    )


def materialize_new_rows(context: ExecutionContext, rows: Rows, block_count: int) -> Rows:
    """Return `rows` in a form from which each of `block_count` tasks reads its block cheaply."""
    is_sent_to_workers = context.resources.cluster and not rows.is_lazy
    if block_count == 1 or is_sent_to_workers:
        return rows
    if rows.is_lazy:
        context.check_disk(len(rows) * rows.row_bytes)
    return rows.materialize(context)


def estimate_index_bytes(index: NeighborIndex, in_new_process: bool = False) -> float:
    """Estimate what searching `index` will load and keep, here or in a new process."""
    if isinstance(index, GeneralMetricIndex):
        return index.estimate_load_bytes(in_new_process)
    if isinstance(index, KDTreeIndex):
        return count_unloaded_bytes(index.points, index.boxes, in_new_process=in_new_process)
    return 0  # the others are read by chunk


def estimate_model_index_bytes(model: Model) -> float:
    """Estimate what reading the kept rows and the nodes of `model` will load and keep."""
    prototype_bytes = estimate_index_bytes(model.graph.index) if model.quantization else 0
    return estimate_index_bytes(model.row_index) + prototype_bytes


def estimate_graph_pass(
    stage: str, graph: NeighborGraph, work_bytes: float, hint: str = ""
) -> ResourceEstimate:
    """Estimate shortest-path searches in `graph`, while their caller holds `work_bytes`."""
    node_count = len(graph.index)
    return ResourceEstimate(
        stage,
        shared_bytes=count_unloaded_bytes(graph.adjacency) + work_bytes,
        thread_bytes=min(2 * blocks.BLOCK_BYTES, 2**10 * node_count) + 16 * node_count,
        hint=hint,
    )


def count_unloaded_bytes(*model_parts: object, in_new_process: bool = False) -> int:
    """Return the size of the arrays of `model_parts` that are not yet in memory."""
    return sum(
        array.nbytes
        for array in iter_arrays(model_parts)
        if in_new_process or array.cached_values is None
    )


def iter_arrays(value: object) -> Iterator[BlockArray]:
    """Yield the block arrays in a structure of tuples and dataclasses."""
    if isinstance(value, BlockArray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from iter_arrays(item)
    elif is_dataclass(value):
        for field in fields(value):
            yield from iter_arrays(getattr(value, field.name))


def drop_row_nodes(index: NeighborIndex) -> NeighborIndex:
    """Return `index` for a worker: without the node of each training row, or cached values."""
    no_rows = BlockArray.from_array(np.empty(0, np.int32))
    return replace(index, node_mapping=NodeMapping(index.node_mapping.node_to_row, no_rows))
