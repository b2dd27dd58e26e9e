"""The rows from which an updated model is built: those that it kept, and some of the new ones."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, issparse

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.data.views import SlicedRows, concatenate_blocks
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.multiscale.fitting import MAX_UNCOVERED_ROW_COUNT
from scalable_isomap.methods.multiscale.policy import choose_sample_size
from scalable_isomap.methods.point_index import index_points
from scalable_isomap.neighbors.deduplication import NodeMapping, find_missing_rows
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.sampling import estimate_scan, scan_input
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: A sampled model keeps this many new rows even if their share is smaller, so that it knows them.
MIN_ADMITTED_ROW_COUNT = 256


@dataclass(frozen=True)
class RetainedRows:
    """Rows in input order: first the model's own, and then the admitted new ones."""

    values: Matrix
    #: The index of each in the updated model.
    row_indices: Array
    #: For each of the model's own, its node in the model's `row_index`.
    old_nodes: Array
    #: Whether every row of the updated model equals one of them, or has missing values.
    is_complete: bool
    #: Whether they are a sample, to which the other rows are not mapped.
    is_sampled: bool


def retain_rows(
    context: ExecutionContext,
    model: Model,
    rows: Rows,
    uncovered_rows: Array,
    graph_size: int | str,
) -> RetainedRows:
    """Join the model's rows with all the new `rows`, or with their share of a sample."""
    total_count = model.row_count + len(rows)
    capacity = choose_sample_size(SlicedRows(rows, slice(0, total_count)), graph_size)
    is_sampled = capacity is not None or model.sample_rows is not None
    count = max(
        math.ceil(len(rows) * (capacity or total_count) / total_count), MIN_ADMITTED_ROW_COUNT
    )
    index = model.row_index
    row_bytes = max(index.row_bytes, rows.row_bytes)
    retained_bytes = (len(index) + min(count, len(rows))) * (3 * row_bytes + 32)
    estimates = [ResourceEstimate("update", serial_bytes=retained_bytes)]
    context.reserve_memory(estimates + [estimate_scan(rows, count, 0)] * is_sampled)
    if is_sampled:
        scan = scan_input(context, rows, count, model.parameters["random_state"])
        rare_rows = np.setdiff1d(uncovered_rows, scan.sample.row_indices)
        rare_rows = rare_rows[:: len(rare_rows) // (MAX_UNCOVERED_ROW_COUNT + 1) + 1]
        values = scan.sample.rows
        if len(rare_rows):
            values = concatenate_blocks([values, rows.take(rare_rows)])
        admitted = np.r_[scan.sample.row_indices, rare_rows]
        order = np.argsort(admitted)
        admitted = admitted[order]
        values = values[order]
        is_complete = scan.is_complete and model.distinct_row_count is not None
    else:
        values = rows.read(slice(0, len(rows)))
        admitted = np.flatnonzero(~find_missing_rows(values, 0, rows.allows_missing))
        values = values[admitted]
        is_complete = True
    old_rows = model.get_input_rows(np.arange(len(index), dtype=np.int32))
    old_nodes = np.argsort(old_rows).astype(np.int32)
    # An angular metric's index has one more column than the input, and adds it again.
    old_values = index.get_rows(old_nodes)[:, : model.column_count]
    if issparse(values) != issparse(old_values):
        values = csr_array(values) if issparse(old_values) else values.toarray()
    return RetainedRows(
        values=concatenate_blocks([old_values, values]),
        row_indices=np.r_[old_rows[old_nodes], model.row_count + admitted].astype(np.int64),
        old_nodes=old_nodes,
        is_complete=is_complete,
        is_sampled=is_sampled,
    )


def index_retained_rows(
    context: ExecutionContext,
    model: Model,
    retained: RetainedRows,
    settings: Settings,
    total_count: int,
) -> NeighborIndex:
    """Index the retained rows. Unless they are a sample, it maps all `total_count` rows."""
    index = index_points(context, retained.values, settings)
    if retained.is_sampled:
        return index
    nodes = index.node_mapping.row_to_node[:]
    row_to_node = np.full(total_count, -1, np.int32)
    row_to_node[retained.row_indices] = nodes
    first_rows = np.append(model.row_index.node_mapping.node_to_row[:], -1)
    first_rows = first_rows[model.row_index.node_mapping.row_to_node[:]]
    row_to_node[: model.row_count] = np.where(first_rows < 0, -1, row_to_node[first_rows])
    node_to_row = retained.row_indices[index.node_mapping.node_to_row[:]].astype(np.int32)
    mapping = NodeMapping(BlockArray.from_array(node_to_row), BlockArray.from_array(row_to_node))
    return replace(index, node_mapping=mapping)
