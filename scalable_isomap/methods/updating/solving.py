"""An update, as the list of its stages.

New rows are interpolated in the present map. If they show a region that it does not cover, or if
the retained rows have outgrown it, the graph is built again from the retained rows, solved, and
aligned with the earlier map.
"""

import uuid
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.features.input_metadata import InputMetadata
from scalable_isomap.graph.neighbor_graph import format_graph_warnings
from scalable_isomap.methods.base import Method, get_method
from scalable_isomap.methods.interpolation import Interpolator, fit_interpolation
from scalable_isomap.methods.model import Model, Quantization
from scalable_isomap.methods.multiscale.fitting import EmbeddedGraph, embed_rows
from scalable_isomap.methods.multiscale.policy import resolve_graph_size
from scalable_isomap.methods.multiscale.streaming import (
    InterpolationTask,
    choose_read_size,
    estimate_interpolation,
    interpolate_input,
)
from scalable_isomap.methods.storage import load_model, publish_model
from scalable_isomap.methods.updating.alignment import (
    Anchors,
    align_components,
    fit_local_changes,
    match_labels,
)
from scalable_isomap.methods.updating.coverage import needs_new_graph
from scalable_isomap.methods.updating.retained_rows import (
    RetainedRows,
    index_retained_rows,
    retain_rows,
)
from scalable_isomap.neighbors.deduplication import NodeMapping
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.search import calibrate_search
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import create_stage_context

#: Returns the coordinates and the nearest nodes of a slice of rows.
type RowReader = Callable[[slice], tuple[Array, Array]]


def can_update(method: Method, metric: object) -> bool:
    """Return whether a model keeps rows, and has one map between whose nodes to interpolate."""
    return method.has_single_chart and metric != "precomputed"


def check_updatable(model: Model) -> None:
    """Raise InputError unless rows can be added to `model`."""
    method = get_method(model.parameters["method"])
    if not can_update(method, model.row_index.metric.name):
        kind = "precomputed distances" if method.has_single_chart else method.name
        raise InputError(f"a model of {kind} cannot be updated; fit it again on all the rows")


def update_model(
    context: ExecutionContext, model: Model, rows: Rows, input_metadata: InputMetadata
) -> Model:
    """Return `model` with the feature `rows` appended, and publish it in the context's store.

    `input_metadata` describes the earlier and the new rows together.
    """
    check_updatable(model)
    # Nothing is written to the run before the whole model is, so a failure leaves it as it was.
    local_context = context.create_local_context()
    local_context.resources.run = None
    local_context.resources.progress = context.progress
    updated = _add_rows(local_context, model, rows.materialize(local_context))
    updated = replace(updated, input_metadata=input_metadata)
    if updated.warnings is not model.warnings:
        for message in updated.warnings:
            warnings.warn(message, EmbeddingWarning, stacklevel=2)
    if run := context.resources.run:
        run.start_input(uuid.uuid4().hex[:24], overwrite=True)
        stage_path = create_stage_context(context, "update", None).stage_path
        updated.embedding.relocate(run.store, f"{stage_path}/embedding")  # it is then stored once
        publish_model(context, updated)
        return load_model(context, run.store.url)  # the earlier model's arrays have been deleted
    return updated


def _add_rows(context: ExecutionContext, model: Model, rows: Rows) -> Model:
    method = get_method(model.parameters["method"])
    dimension_count = model.result.coordinates.shape[1]
    settings = replace(Settings(**model.parameters), n_components=dimension_count)
    total_count = model.row_count + len(rows)
    graph_size = resolve_graph_size(method, settings, total_count)

    old_map = EmbeddedGraph(model.graph, model.result, model.graph_size_reason, model.quantization)
    interpolator = _create_interpolator(context, old_map)
    embedding, nodes, uncovered_rows, distances = _interpolate_rows(context, interpolator, rows)
    retained = retain_rows(context, model, rows, uncovered_rows, graph_size)
    sample_index = index_retained_rows(context, model, retained, settings, total_count)

    new_map = old_map
    node_to_row = model.graph.index.node_mapping.node_to_row
    read_old_rows: RowReader = partial(_read_rows, model)
    messages = model.warnings
    if graph_size == "all" or needs_new_graph(model, retained, sample_index):
        new_map = _solve_and_align(context, model, retained, method, settings)
        seeds = new_map.graph.index.node_mapping.node_to_row[:]
        node_to_row = BlockArray.from_array(retained.row_indices[seeds].astype(np.int32))
        interpolator = _create_interpolator(context, new_map, sample_index)
        embedding, nodes, uncovered_rows, distances = _interpolate_rows(context, interpolator, rows)
        read_old_rows = _map_old_rows(context, model, interpolator)
        messages = (*format_graph_warnings(new_map.graph), *new_map.result.warnings)

    all_coordinates, row_to_node = _concatenate_rows(
        context, model.row_count, read_old_rows, embedding, nodes
    )
    uncovered_rows = model.row_count + uncovered_rows
    if model.quantization:
        uncovered_rows = np.r_[model.quantization.uncovered_rows, uncovered_rows]
        distances = np.r_[model.quantization.uncovered_distances, distances]
    quantization = Quantization(
        interpolation=interpolator.interpolation,
        embedding=all_coordinates,
        sample_index=sample_index,
        sample_search_parameters=calibrate_search(
            context, sample_index, new_map.graph.neighbor_count, settings.random_state
        ),
        sample_rows=BlockArray.from_array(retained.row_indices) if retained.is_sampled else None,
        has_all_rows=retained.is_complete,
        uncovered_rows=uncovered_rows,
        uncovered_distances=distances,
    )
    index = replace(new_map.graph.index, node_mapping=NodeMapping(node_to_row, row_to_node))
    return replace(
        model,
        graph=replace(new_map.graph, index=index),
        result=new_map.result,
        warnings=messages,
        timings=tuple(context.progress.timings.values()),
        graph_size_reason=_describe_graph(model, new_map, is_solved=new_map is not old_map),
        quantization=quantization,
    )


def _describe_graph(model: Model, embedded: EmbeddedGraph, is_solved: bool) -> str:
    if is_solved:
        return f"{embedded.reason}, among the rows that an update retained"
    if model.quantization:
        return model.graph_size_reason
    return f"{model.graph_size_reason}, before an update added rows"


def _create_interpolator(
    context: ExecutionContext, embedded: EmbeddedGraph, sample: NeighborIndex | None = None
) -> Interpolator:
    graph = embedded.graph
    coordinates = embedded.result.coordinates
    node_bytes = len(graph.index) * max(graph.index.row_bytes, 32)
    context.reserve_memory([estimate_interpolation(0, coordinates.shape[1], 4 * node_bytes)])
    if embedded.quantization:
        return Interpolator(graph, coordinates, embedded.quantization.interpolation)
    return Interpolator(
        graph, coordinates, fit_interpolation(context, graph, coordinates[:], sample)
    )


def _interpolate_rows(
    context: ExecutionContext, interpolator: Interpolator, rows: Rows
) -> tuple[BlockArray, BlockArray, Array, Array]:
    """Return the rows' coordinates and nearest nodes, and the uncovered rows and distances."""
    task = InterpolationTask.from_interpolator(rows, interpolator)
    return interpolate_input(context, task, "", choose_read_size(task))


def _solve_and_align(
    context: ExecutionContext,
    model: Model,
    retained: RetainedRows,
    method: Method,
    settings: Settings,
) -> EmbeddedGraph:
    """Embed the retained rows, with the position, orientation and labels of the earlier map."""
    embedded = embed_rows(context, as_rows(retained.values), method, settings)
    components = embedded.graph.components
    coordinates = embedded.result.coordinates[:]
    old_rows = retained.row_indices[: len(retained.old_nodes)]
    old_nodes = model.graph.index.node_mapping.row_to_node.take(old_rows)
    nodes = embedded.graph.index.node_mapping.row_to_node[: len(old_rows)]
    quantization = embedded.quantization
    anchors = Anchors(
        old_coordinates=model.embedding.take(old_rows),
        old_merged_labels=model.graph.components.merged_labels.take(old_nodes),
        new_coordinates=quantization.embedding[: len(nodes)]
        if quantization
        else coordinates[nodes],
        new_merged_labels=components.merged_labels.take(nodes),
    )
    aligned = align_components(coordinates, components, anchors, method.preserves_distances)
    labels = components.labels[:]
    old_labels = model.graph.components.labels.take(old_nodes)
    labels = match_labels(labels[nodes], old_labels, components.count)[labels]
    components = replace(components, labels=context.persist_array("labels", labels))
    return EmbeddedGraph(
        replace(embedded.graph, components=components),
        replace(embedded.result, coordinates=context.persist_array("coordinates", aligned)),
        embedded.reason,
    )


def _read_rows(model: Model, block: slice) -> tuple[Array, Array]:
    return model.embedding[block], model.graph.index.node_mapping.row_to_node[block]


def _map_old_rows(context: ExecutionContext, model: Model, interpolator: Interpolator) -> RowReader:
    """Return a reader of the earlier rows in the new map.

    If the model kept only a sample, a row follows the local change of the map at its prototype.
    """
    is_sampled = model.sample_rows is not None
    index = model.graph.index if is_sampled else model.row_index
    points = index.get_rows(np.arange(len(index), dtype=np.int32))[:, : model.column_count]
    placed, nearest, _, _ = _interpolate_rows(context, interpolator, as_rows(points))
    # The last entries are those of node -1, a row with missing values.
    new_coordinates = np.vstack([placed[:], np.full(placed.shape[1], np.nan)])
    new_nodes = np.append(nearest[:], np.int32(-1))
    if is_sampled:
        old_coordinates = model.result.coordinates[:]
        changes = fit_local_changes(model.graph, old_coordinates, new_coordinates[:-1])

    def read_rows(block: slice) -> tuple[Array, Array]:
        nodes = index.node_mapping.row_to_node[block]
        coordinates = new_coordinates[nodes]
        if is_sampled:
            offsets = model.embedding[block] - old_coordinates[nodes]
            coordinates += np.einsum("ij,ijk->ik", offsets, changes[nodes])
        return coordinates, new_nodes[nodes]

    return read_rows


def _concatenate_rows(
    context: ExecutionContext,
    old_count: int,
    read_old_rows: RowReader,
    new_coordinates: BlockArray,
    new_nodes: BlockArray,
) -> tuple[BlockArray, BlockArray]:
    """Return the coordinates and the nearest nodes of the earlier rows, and then the new ones."""
    shape = old_count + len(new_nodes), new_coordinates.shape[1]
    blocks = Blocks.from_row_bytes(shape[0], 8 * shape[1] * (shape[1] + 2))
    coordinates = context.create_array("embedding", shape, np.float64, blocks)
    nodes = context.create_array("row_to_node", shape[:1], np.int32, blocks, is_compressed=True)

    def fill_block(block: slice) -> None:
        parts = []
        if block.start < old_count:
            parts.append(read_old_rows(slice(block.start, min(block.stop, old_count))))
        if block.stop > old_count:
            new_rows = slice(max(block.start - old_count, 0), block.stop - old_count)
            parts.append((new_coordinates[new_rows], new_nodes[new_rows]))
        coordinates[block], nodes[block] = map(np.concatenate, zip(*parts, strict=True))

    context.thread_executor.map(fill_block, list(blocks))
    return coordinates, nodes
