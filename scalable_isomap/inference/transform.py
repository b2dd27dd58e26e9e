"""Embedding new rows with a fitted model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalable_isomap.data.passes import map_row_blocks
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph, format_isolated_rows_warning
from scalable_isomap.inference.resources import (
    drop_row_nodes,
    estimate_row_pass,
    materialize_new_rows,
    open_row_pass,
    reserve_query_memory,
)
from scalable_isomap.methods.extension import (
    extend_to_block,
    interpolate_values,
    split_interpolated_rows,
    split_new_rows,
)
from scalable_isomap.methods.interpolation import AffineInterpolation, Interpolator
from scalable_isomap.methods.model import EmbeddingResult, Extension, Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext


@dataclass(frozen=True)
class RowMap:
    """A function of new rows, with the parts of a model that it needs."""

    graph: NeighborGraph
    result: EmbeddingResult
    #: None if every distinct training row is a node.
    interpolation: AffineInterpolation | None
    radius: float | None
    column_count: int
    #: The function to evaluate, if it is not the embedding.
    extension: Extension | None = None

    @classmethod
    def from_model(cls, model: Model, extension: Extension | None = None) -> RowMap:
        interpolation = model.quantization.interpolation if model.quantization else None
        radius = model.parameters["radius"]
        return cls(model.graph, model.result, interpolation, radius, model.column_count, extension)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"graph": replace(self.graph, index=drop_row_nodes(self.graph.index))}

    @property
    def output_column_count(self) -> int:
        return (self.extension or self.result.extension).node_values.shape[1]

    def check_rows(self, rows: Rows) -> None:
        """Raise InputError unless `rows` have the form of the training rows."""
        if rows.shape[1] != self.column_count:
            raise InputError(
                f"the new rows have {rows.shape[1]:,} columns, and the model was fitted on "
                f"{self.column_count:,}; give the same columns"
            )
        index = self.graph.index
        if not index.stores_rows and rows.is_sparse != index.is_sparse:
            kind = "sparse" if index.is_sparse else "dense"
            raise InputError(
                f"the model was fitted on {kind} distances; give new ones as {kind} too"
            )

    def map_rows(self, context: ExecutionContext, rows: Rows, checks_memory: bool = True) -> Array:
        """Evaluate the function on `rows`, on the context's threads or workers."""
        self.check_rows(rows)
        split_rows = split_interpolated_rows if self.interpolation else split_new_rows
        blocks = list(split_rows(self.graph, len(rows)))
        shape = len(rows), self.output_column_count
        isolated_count = 0
        with open_row_pass(context, len(blocks), self):
            if checks_memory:
                result_bytes = 8 * shape[0] * shape[1]
                indexes = [self.graph.index]
                estimate = estimate_row_pass(context, "transform", rows, result_bytes, indexes)
                reserve_query_memory(context, estimate, self)
            rows = self.graph.index.prepare_queries(context, rows)
            rows = materialize_new_rows(context, rows, len(blocks))
            values = np.empty(shape)
            results = map_row_blocks(context, "transform", self._transform_block, rows, blocks)
            for (block_values, block_isolated_count), block in zip(results, blocks, strict=True):
                values[block] = block_values
                isolated_count += block_isolated_count
        if isolated_count:
            message = format_isolated_rows_warning(isolated_count)
            warnings.warn(message, EmbeddingWarning, stacklevel=4)
        return values

    def _transform_block(self, rows: Rows, block: slice) -> tuple[Array, int]:
        """Return the values at `rows[block]`, and how many have no neighbor within the radius."""
        if self.interpolation is None:
            extension = self.extension or self.result.extension
            return extend_to_block(self.graph, extension, self.radius, rows, block)
        interpolator = Interpolator(self.graph, self.result.coordinates, self.interpolation)
        interpolated = interpolate_values(interpolator, rows, rows.read(block), block.start)
        if self.extension is None:
            return interpolated.coordinates, 0
        nodes = interpolated.nodes
        # A row takes the values of its nearest prototype, as the training rows do.
        values = self.extension.node_values.take(np.maximum(nodes, 0))
        return np.where(nodes[:, None] < 0, np.nan, values), 0


def transform_rows(context: ExecutionContext, model: Model, rows: Rows) -> Array:
    """Return the coordinates of `rows`. A row that equals a training row gets that row's."""
    return RowMap.from_model(model).map_rows(context, rows)


def extend_to_rows(
    context: ExecutionContext, model: Model, extension: Extension, rows: Rows
) -> Array:
    """Evaluate one of the model's extensions on `rows`."""
    return RowMap.from_model(model, extension).map_rows(context, rows)


def compute_new_row_columns(
    context: ExecutionContext, model: Model, rows: Rows
) -> dict[str, Array]:
    """Return those of the method's own export columns that are defined for new rows."""
    return {
        name: column.convert_values(extend_to_rows(context, model, column.extension, rows))
        for name, column in model.result.get_export_columns().items()
        if column.extension
    }
