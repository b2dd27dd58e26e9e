"""The export of a fitted model's rows, as tasks that each format one batch."""

from functools import cache, partial
from typing import Any

import numpy as np

from scalable_isomap.data.provenance import RowProvenance, add_columns
from scalable_isomap.io.export import ExportBatch, ExportTarget, ExportTasks, estimate_export
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: The most rows that are formatted at once.
MAX_BATCH_ROW_COUNT = 2**16
#: A batch's coordinates take at most this fraction of a block, since their text is much larger.
BLOCK_FRACTION = 1 / 8


def create_export_tasks(
    context: ExecutionContext, target: ExportTarget, model: Model
) -> ExportTasks:
    """Reserve the memory for exporting the training rows, and return the tasks that do it."""
    provenance = model.provenance
    assert provenance
    row_count, dimension_count = model.embedding.shape
    estimate = estimate_export(target, row_count, dimension_count, provenance)
    if not model.quantization:  # only this process holds the coordinates of a graph's nodes
        progress = context.progress
        context = context.create_local_context()
        context.resources.progress = progress
    context.reserve_memory([estimate], in_addition=True)
    row_bytes = model.embedding.row_bytes / BLOCK_FRACTION
    max_size = Blocks.from_row_bytes(row_count, row_bytes, MAX_BATCH_ROW_COUNT).size
    blocks = provenance.split_rows(slice(0, row_count), max_size)
    return ExportTasks(context, partial(_read_batch, model), blocks)


def add_input_columns(
    batch: ExportBatch, provenance: RowProvenance, block: slice
) -> list[ExportBatch]:
    """Add the input's columns to the `batch` of the rows in `block`, in parts of bounded size."""
    compute_columns = cache(batch.compute_columns)

    def make_part(rows: slice) -> ExportBatch:
        region = slice(rows.start - block.start, rows.stop - block.start)

        def compute_part_columns() -> dict[str, Any]:
            columns = {name: values[region] for name, values in compute_columns().items()}
            return _append_input_columns(columns, provenance, rows)

        return ExportBatch(batch.coordinates[region], compute_part_columns)

    return [make_part(rows) for rows in provenance.split_rows(block, MAX_BATCH_ROW_COUNT)]


def _read_batch(model: Model, block: slice) -> ExportBatch:
    def compute_columns() -> dict[str, Any]:
        import pyarrow as pa

        assert model.provenance
        values_by_name = model.compute_export_columns(block)
        columns = {name: pa.array(values) for name, values in values_by_name.items()}
        return _append_input_columns(columns, model.provenance, block)

    return ExportBatch(model.embedding[block], compute_columns)


def _append_input_columns(
    columns: dict[str, Any], provenance: RowProvenance, block: slice
) -> dict[str, Any]:
    rows = np.arange(block.start, block.stop)
    return add_columns(columns, provenance.read_columns(rows, includes_others=True))
