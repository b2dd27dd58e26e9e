"""Evaluating an out-of-sample extension on a block of new rows."""

from collections.abc import Iterator

import numpy as np

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.interpolation import (
    SEARCHED_PROTOTYPE_COUNT,
    InterpolatedRows,
    Interpolator,
)
from scalable_isomap.methods.model import Extension
from scalable_isomap.neighbors.deduplication import find_missing_rows
from scalable_isomap.neighbors.index import NeighborIndex, SearchResult
from scalable_isomap.neighbors.metric import PreparedRows
from scalable_isomap.neighbors.radius import RadiusQuery
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: Sizes the blocks of new rows for a radius graph, whose neighbor counts are unknown.
ASSUMED_RADIUS_NEIGHBOR_COUNT = 64


def split_new_rows(graph: NeighborGraph, row_count: int) -> Blocks:
    """Return the blocks in which `row_count` new rows are searched."""
    return graph.index.make_query_blocks(
        row_count, graph.neighbor_count or ASSUMED_RADIUS_NEIGHBOR_COUNT
    )


def extend_to_block(
    graph: NeighborGraph, extension: Extension, radius: float | None, rows: Rows, block: slice
) -> tuple[Array, int]:
    """Return the values at `rows[block]`, and how many of those have no neighbor in `radius`.

    A row with missing values gets NaN.
    """
    complete, queries = prepare_queries(graph.index, rows, block)
    extended = np.full((block.stop - block.start, extension.node_values.shape[1]), np.nan)
    if len(complete) == 0:
        return extended, 0
    isolated_count = 0
    for positions, neighbors in _iter_neighbors(graph, radius, queries):
        if neighbors.indices[:, 0].min() < 0:
            row = block.start + complete[positions][neighbors.indices[:, 0].argmin()]
            raise InputError(f"row {row:,} of the graph has no edge; give each row its neighbors")
        batch = queries if len(neighbors.indices) == len(complete) else queries[positions]
        extended[complete[positions]] = _evaluate_extension(graph, extension, batch, neighbors)
        isolated_count += int(np.count_nonzero(neighbors.distances[:, 0] > (radius or np.inf)))
    return extended, isolated_count


def split_interpolated_rows(graph: NeighborGraph, row_count: int) -> Blocks:
    """Return the blocks in which `row_count` rows are interpolated between prototypes."""
    return graph.index.make_query_blocks(row_count, SEARCHED_PROTOTYPE_COUNT)


def interpolate_values(
    interpolator: Interpolator, rows: Rows, values: Matrix, first_row: int
) -> InterpolatedRows:
    """Interpolate `values`, which were read from `rows`, starting at `first_row`.

    A row with missing values gets NaN, node -1 and distance 0.
    """
    complete, queries = _prepare_values(interpolator.graph.index, rows, values, first_row)
    row_count = values.shape[0]
    if len(complete) == row_count:
        return interpolator.interpolate_queries(queries)
    result = InterpolatedRows(
        coordinates=np.full((row_count, interpolator.coordinates.shape[1]), np.nan),
        nodes=np.full(row_count, -1, np.int32),
        distances=np.zeros(row_count),
    )
    if len(complete):
        result.assign_rows(complete, interpolator.interpolate_queries(queries))
    return result


def prepare_queries(index: NeighborIndex, rows: Rows, block: slice) -> tuple[Array, Matrix]:
    """Return the positions in `block` of the rows without missing values, and their queries."""
    return _prepare_values(index, rows, rows.read(block), block.start)


def _prepare_values(
    index: NeighborIndex, rows: Rows, values: Matrix, first_row: int
) -> tuple[Array, Matrix]:
    complete = np.flatnonzero(~find_missing_rows(values, first_row, rows.allows_missing))
    values = values if len(complete) == values.shape[0] else values[complete]
    return complete, PreparedRows(rows, index.metric, index.is_sparse).convert_rows(values)


def _iter_neighbors(
    graph: NeighborGraph, radius: float | None, queries: Matrix
) -> Iterator[tuple[Array | slice, SearchResult]]:
    """Yield positions in `queries` with their lists. A long list pads only its own batch."""
    parameters = graph.neighbors.search_parameters
    if graph.neighbor_count is not None:
        neighbor_count = min(graph.neighbor_count, len(graph.index))
        yield slice(None), graph.index.find_nearest(queries, neighbor_count, parameters)
        return
    assert radius is not None
    batches = RadiusQuery(radius, None, parameters).iter_batches(graph.index, queries)
    yield from (batch for batch in batches if len(batch[0]))


def _evaluate_extension(
    graph: NeighborGraph, extension: Extension, queries: Matrix, neighbors: SearchResult
) -> Array:
    """Return the extension's values. A query that equals a node gets that node's."""
    if graph.components.merged_component_count > 1:
        # Keep the neighbors in the nearest one's merged component.
        merged_labels = graph.components.merged_labels.take(
            np.maximum(neighbors.indices, 0).ravel()
        )
        merged_labels = merged_labels.reshape(neighbors.indices.shape)
        neighbors = neighbors.filter_entries(merged_labels == merged_labels[:, :1])
    values = extension.node_values.take(neighbors.indices[:, 0])
    unseen = np.flatnonzero(neighbors.distances[:, 0] > 0)
    unseen = unseen[np.argsort(neighbors.indices[unseen, 0])]  # to read the model's arrays in order
    neighbor_bytes = extension.bytes_per_neighbor + graph.index.row_bytes
    for block in Blocks.from_row_bytes(
        len(unseen), neighbors.indices.shape[1] * neighbor_bytes / 2
    ):
        batch = unseen[block]
        batch_neighbors = SearchResult(neighbors.indices[batch], neighbors.distances[batch])
        values[batch] = extension.evaluate(graph, queries[batch], batch_neighbors)
    return values
