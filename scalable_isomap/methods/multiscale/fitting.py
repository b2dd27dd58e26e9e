"""The stages from input rows to an embedded graph, whose nodes are rows or prototypes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.chunk_rows import align_blocks_with_chunks
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import concatenate_blocks
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.base import Method, get_result_parameters
from scalable_isomap.methods.device_interpolation import DeviceInterpolator
from scalable_isomap.methods.interpolation import (
    AffineInterpolation,
    Interpolator,
    fit_interpolation,
)
from scalable_isomap.methods.model import EmbeddingResult, Quantization
from scalable_isomap.methods.multiscale.levels import Hierarchy, Level, create_graph_context
from scalable_isomap.methods.multiscale.policy import choose_sample_size, resolve_input_graph_size
from scalable_isomap.methods.multiscale.rare_regions import separate_rare_regions
from scalable_isomap.methods.multiscale.selection import Selection, UnsampledRows, select_level
from scalable_isomap.methods.multiscale.streaming import (
    InterpolationTask,
    choose_read_size,
    interpolate_input,
)
from scalable_isomap.methods.preparation import index_rows, open_input, sample_input
from scalable_isomap.neighbors.deduplication import NodeMapping
from scalable_isomap.neighbors.index import NeighborIndex, SearchParameters
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.sampling import estimate_scan, scan_input
from scalable_isomap.neighbors.search import calibrate_search
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import relocating_stage, stage
from scalable_isomap.runtime.storage.serialization import InputReference, compute_fingerprint

#: A sample that may join layers is replaced by one this many times as large.
SAMPLE_GROWTH_FACTOR = 4
#: Fewer uncovered rows than this are outliers, and no region that needs prototypes.
MIN_UNCOVERED_ROW_COUNT = 16
#: Up to this many uncovered rows join the sample.
MAX_UNCOVERED_ROW_COUNT = 2048


@dataclass(frozen=True)
class EmbeddedGraph:
    """The chosen graph with its embedding."""

    graph: NeighborGraph
    result: EmbeddingResult
    #: Why the graph has its size.
    reason: str
    #: None if every distinct row is a node.
    quantization: Quantization | None = None


@dataclass(frozen=True)
class _Request:
    """What determines the graph, in addition to the rows' values."""

    method: Method
    settings: Settings
    #: The result of `resolve_input_graph_size`.
    graph_size: int | str
    column_count: int


@dataclass(frozen=True)
class _IndexedRows:
    """The rows from which the levels are built."""

    index: NeighborIndex
    #: The input row of each indexed row. None if the input itself is indexed.
    row_indices: Array | None = None
    #: Whether the index has every distinct row.
    is_complete: bool = True


class _PrototypeFit(NamedTuple):
    """Everything of an embedding by prototypes whose size does not grow with the input's."""

    graph: NeighborGraph
    result: EmbeddingResult
    reason: str
    interpolation: AffineInterpolation
    #: The input row that represents each node.
    node_to_row: BlockArray
    sample_index: NeighborIndex
    sample_search_parameters: SearchParameters | None
    sample_rows: BlockArray | None
    has_all_rows: bool


class _Deferred[T](InputReference):
    """A value that is computed on first use, so that a stage that is reused skips it."""

    def __init__(self, compute_value: Callable[[], T]) -> None:
        self.get_value = cache(compute_value)


def embed_rows(
    context: ExecutionContext, rows: Rows, method: Method, settings: Settings
) -> EmbeddedGraph:
    """Build the graph that `graph_size` asks for, embed it, and interpolate the other rows."""
    graph_size = resolve_input_graph_size(method, settings, rows)
    request = _Request(method, settings, graph_size, rows.shape[1])
    if sample_size := choose_sample_size(rows, graph_size):
        rows = align_blocks_with_chunks(rows, bool(context.resources.cluster))
        return _embed_sampled_rows(context, rows, request, sample_size)
    rows, plan = open_input(context, rows, settings)
    index = index_rows(context, rows, settings, plan)
    selected = _Deferred(lambda: (_IndexedRows(index), _select_graph(context, index, request)))
    if graph_size != "all":
        key = get_result_parameters(method, settings)
        if stored_fit := fit_prototypes(context, selected, key):
            return _interpolate_rows(context, rows, _PrototypeFit(*stored_fit), settings)
    _, selection = selected.get_value()
    return EmbeddedGraph(selection.level.graph, selection.level.result, selection.reason)


class _GrowingSample:
    """The rows from which the levels of a large input are built."""

    def __init__(self, context: ExecutionContext, rows: Rows, request: _Request, size: int) -> None:
        self.context = context
        self.request = request
        self.size = size
        self.rows, self.scan = sample_input(context, rows, request.settings, size)
        #: The level of the previous sample, if that was too small.
        self.provisional: Level | None = None
        self.is_large_enough = False

    def select_graph(self, rare_rows: Array | None = None) -> tuple[_IndexedRows, Selection]:
        """Choose the level, with `rare_rows` added. The sample grows until it resolves layers."""
        if rare_rows is not None and not self.is_large_enough:
            self.select_graph()  # as the earlier attempt did that found the rare rows
        while True:
            is_first_sample = self.provisional is None
            scratch = create_graph_context(self.context, self.request.settings, is_first_sample)
            indexed = self._index_rows(scratch, rare_rows)
            unsampled = None
            if not indexed.is_complete:
                unsampled = UnsampledRows(self.context, self.rows, self.provisional)
            selection = _select_graph(scratch, indexed.index, self.request, unsampled)
            self.is_large_enough = not selection.is_provisional
            if self.is_large_enough:
                return indexed, selection
            self.provisional = selection.level
            self._grow()

    def _index_rows(self, context: ExecutionContext, rare_rows: Array | None) -> _IndexedRows:
        values = self.scan.sample.rows
        row_indices = self.scan.sample.row_indices
        if rare_rows is not None:
            values = concatenate_blocks([values, self.rows.take(rare_rows)])
            row_indices = np.r_[row_indices, rare_rows]
            # In input order, so that the first row of the input fixes the axes' signs.
            order = np.argsort(row_indices)
            values = values[order]
            row_indices = row_indices[order]
        index = index_rows(context, as_rows(values), self.request.settings)
        return _IndexedRows(index, row_indices, self.scan.is_complete)

    def _grow(self) -> None:
        self.size = min(SAMPLE_GROWTH_FACTOR * self.size, len(self.rows))
        self.context.reserve_memory([estimate_scan(self.rows, self.size, 0)], in_addition=True)
        seed = self.request.settings.random_state
        self.scan = scan_input(self.context, self.rows, self.size, seed)


def _embed_sampled_rows(
    context: ExecutionContext, rows: Rows, request: _Request, sample_size: int
) -> EmbeddedGraph:
    """Choose the graph from a sample, and fit again if the sample missed a rare region."""
    sample = _GrowingSample(context, rows, request, sample_size)
    key = [get_result_parameters(request.method, request.settings), sample_size]

    def embed_sample(rare_rows: Array | None = None) -> EmbeddedGraph:
        selected = _Deferred(partial(sample.select_graph, rare_rows))
        stored_fit = fit_prototypes(context, selected, [key, rare_rows])
        assert stored_fit
        fit = _PrototypeFit(*stored_fit)
        missing_row_count = sample.scan.missing_row_count
        return _interpolate_rows(context, sample.rows, fit, request.settings, missing_row_count)

    first_pass = _Deferred(embed_sample)
    rare_rows = find_rare_rows(context, first_pass, key)
    if len(rare_rows) == 0:
        return first_pass.get_value()
    del first_pass
    return embed_sample(rare_rows)


@relocating_stage
def fit_prototypes(
    context: ExecutionContext, selected: _Deferred[tuple[_IndexedRows, Selection]], key: object
) -> tuple[Any, ...] | None:
    """Return the fields of a `_PrototypeFit`, or None if the level has a node for each input row.

    `key` holds what determines `selected`, in addition to the input.
    """
    indexed, selection = selected.get_value()
    level = selection.level
    if level.seed_nodes is None and indexed.row_indices is None:
        return None
    graph = level.graph
    scratch = context.create_scratch_context()
    coordinates = separate_rare_regions(graph, level.result.coordinates[:])
    with context.progress.track_step("prototypes"):
        interpolation = fit_interpolation(scratch, graph, coordinates, indexed.index)
    row_indices = indexed.row_indices
    return _PrototypeFit(
        graph=graph,
        result=replace(level.result, coordinates=scratch.persist_array("coordinates", coordinates)),
        reason=selection.reason,
        interpolation=interpolation,
        node_to_row=scratch.persist_array("node_to_row", _find_seed_rows(indexed, level)),
        sample_index=indexed.index,
        sample_search_parameters=calibrate_search(
            level.context, indexed.index, graph.neighbor_count, level.settings.random_state
        ),
        sample_rows=None if row_indices is None else BlockArray.from_array(row_indices),
        has_all_rows=indexed.is_complete,
    )


@stage
def find_rare_rows(
    context: ExecutionContext, first_pass: _Deferred[EmbeddedGraph], key: object
) -> Array:
    """Return the rows that must join the sample. If there are any, discard the first pass."""
    quantization = first_pass.get_value().quantization
    assert quantization and quantization.sample_rows is not None
    sampled_rows = quantization.sample_rows[:]
    uncovered = np.setdiff1d(quantization.uncovered_rows, sampled_rows, assume_unique=True)
    if quantization.has_all_rows or len(uncovered) < MIN_UNCOVERED_ROW_COUNT:
        return uncovered[:0]
    if run := context.resources.run:
        run.discard_stage(quantization.embedding.path)
    return uncovered[:: len(uncovered) // (MAX_UNCOVERED_ROW_COUNT + 1) + 1]


def _select_graph(
    context: ExecutionContext,
    index: NeighborIndex,
    request: _Request,
    unsampled: UnsampledRows | None = None,
) -> Selection:
    settings = request.settings
    graph_size = request.graph_size
    hierarchy = Hierarchy(context, index, request.column_count, request.method, settings)
    if graph_size == "auto":
        return select_level(hierarchy, unsampled)
    if graph_size == "all" or int(graph_size) >= len(index):
        return Selection(hierarchy.build_row_level(), "every distinct row")
    name = "graph_size" if settings.graph_size != "auto" else "n_landmarks"
    level = hierarchy.build_prototype_level(int(graph_size), is_cleaned=False)
    return Selection(level, f"prototypes, as {format_option(name)} requires")


def _interpolate_rows(
    context: ExecutionContext,
    rows: Rows,
    fit: _PrototypeFit,
    settings: Settings,
    missing_row_count: int | None = None,
) -> EmbeddedGraph:
    """Return the embedding extended to `rows`."""
    graph = fit.graph
    coordinates = fit.result.coordinates
    interpolator = Interpolator(graph, coordinates, fit.interpolation)
    if settings.device and isinstance(graph.index, BruteForceIndex):
        interpolator = DeviceInterpolator(interpolator, settings.device)
    task = InterpolationTask.from_interpolator(rows, interpolator)
    fingerprint = compute_fingerprint([coordinates[:], fit.node_to_row[:]])
    embedding, row_to_node, uncovered_rows, uncovered_distances = interpolate_input(
        context, task, fingerprint, choose_read_size(task)
    )
    index = replace(graph.index, node_mapping=NodeMapping(fit.node_to_row, row_to_node))
    quantization = Quantization(
        interpolation=fit.interpolation,
        embedding=embedding,
        sample_index=fit.sample_index,
        sample_search_parameters=fit.sample_search_parameters,
        sample_rows=fit.sample_rows,
        has_all_rows=fit.has_all_rows,
        uncovered_rows=uncovered_rows,
        uncovered_distances=uncovered_distances,
        missing_row_count=missing_row_count,
    )
    return EmbeddedGraph(replace(graph, index=index), fit.result, fit.reason, quantization)


def _find_seed_rows(indexed: _IndexedRows, level: Level) -> Array:
    """Return the input row that represents each node of `level`."""
    rows = indexed.index.node_mapping.node_to_row[:]
    if level.seed_nodes is not None:
        rows = rows[level.seed_nodes]
    return rows if indexed.row_indices is None else indexed.row_indices[rows].astype(np.int32)
