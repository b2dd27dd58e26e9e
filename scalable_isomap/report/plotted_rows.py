"""The training rows that a report plots: its uniform sample, with outliers and rare regions."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.sparse_columns import take_columns
from scalable_isomap.diagnostics.inputs import to_dense
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.inference.outliers import OutlierDetector
from scalable_isomap.methods.model import Model
from scalable_isomap.report.inputs import ReportInput, read_kept_rows
from scalable_isomap.report.occupancy import CoordinateCache, Occupancy, measure_occupancy
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: The strata number up to this fraction of the sample's rows, so the sample reaches most of them.
STRATUM_FRACTION = 0.2
#: Each run adds up to this fraction of the sample's rows for the strata that the sample missed.
MAX_RARE_ROW_FRACTION = 0.25
#: Each search for outliers or small components gives up to this fraction of the sample's rows.
MAX_CANDIDATE_FRACTION = 0.05
#: A component that the sample missed gets up to this many points.
POINTS_PER_COMPONENT = 4


@dataclass(frozen=True)
class PlottedRows:
    """Ascending training rows, each of which represents some of the embedded rows."""

    row_indices: Array
    #: The number of rows that each represents. They sum to the number of embedded rows.
    weights: Array
    #: The values of the sample's columns, with zeros where `has_values` is False. None for
    #: precomputed distances.
    values: Array | None
    #: False for a row that a model of prototypes did not keep.
    has_values: Array
    outlier_scores: Array
    #: One array for each run.
    coordinates: list[Array]
    #: One entry for each run. Empty if the sample has every embedded row.
    occupancies: list[Occupancy]


def select_plotted_rows(
    context: ExecutionContext, report_input: ReportInput, models: list[Model]
) -> PlottedRows:
    """Extend the sample of `report_input` so that it shows every occupied region of `models`."""
    model = report_input.model
    rows = report_input.sample.row_indices
    sample_size = len(rows)
    weights = np.ones(sample_size)
    occupancies = []
    caches = list(map(CoordinateCache, models))
    detector = OutlierDetector(context, model)
    if sample_size < model.row_count - model.missing_row_count:
        max_count = max(int(MAX_CANDIDATE_FRACTION * sample_size), 1)
        candidates = np.setdiff1d(_find_isolated_rows(model, max_count), rows)
        outliers = candidates[detector.score_rows(candidates) > 1]
        unusual_rows = np.r_[outliers, _find_unsampled_components(model, rows, max_count)]
        stratum_count = int(STRATUM_FRACTION * sample_size)
        occupancies = [
            measure_occupancy(cache, stratum_count, np.r_[rows, unusual_rows]) for cache in caches
        ]
        # These are chosen for what they are, so each represents itself alone.
        exceptional_rows = np.concatenate(
            [unusual_rows, *(each.extreme_rows for each in occupancies)]
        )
        for cache, occupancy in zip(caches, occupancies, strict=True):
            rare_rows = _find_unsampled_strata(occupancy, cache.take(rows))
            rows = np.union1d(rows, rare_rows[: int(MAX_RARE_ROW_FRACTION * sample_size) + 1])
        is_regular = np.isin(np.union1d(rows, exceptional_rows), rows)
        rows = np.union1d(rows, exceptional_rows)
        weights = _compute_weights(occupancies[0], caches[0].take(rows), is_regular)
    values, has_values = _read_values(report_input, rows)
    return PlottedRows(
        row_indices=rows,
        weights=weights,
        values=values,
        has_values=has_values,
        outlier_scores=detector.score_rows(rows),
        coordinates=[cache.take(rows) for cache in caches],
        occupancies=occupancies,
    )


def _find_isolated_rows(model: Model, max_count: int) -> Array:
    """Return the likeliest outliers, since scoring every row would take longer than the fit.

    They are the nodes farthest from their neighbors, and the rows farthest from their prototypes.
    """
    nodes = np.argsort(-read_kth_distances(model.graph.neighbors))[:max_count]
    rows = model.graph.index.node_mapping.node_to_row.take(nodes)
    if not model.quantization:
        return rows
    index = model.row_index
    prototype_index = model.graph.index
    kept_rows = model.get_input_rows(np.arange(len(index)))
    prototypes = prototype_index.node_mapping.row_to_node.take(kept_rows)
    squared_distances = np.empty(len(index))
    for block in Blocks.from_row_bytes(
        len(index), 8 * max(index.row_bytes, prototype_index.row_bytes)
    ):
        values = index.get_rows(np.arange(block.start, block.stop, dtype=np.int32))
        offsets = values.astype(np.float64) - prototype_index.get_rows(prototypes[block])
        squared_distances[block] = (offsets * offsets).sum(axis=1)
    farthest = np.argsort(-model.quantization.uncovered_distances)[:max_count]
    uncovered_rows = model.quantization.uncovered_rows[farthest]
    return np.r_[rows, uncovered_rows, kept_rows[np.argsort(-squared_distances)[:max_count]]]


def _find_unsampled_components(model: Model, rows: Array, max_count: int) -> Array:
    """Return a few rows of each connected component that has none of `rows`."""
    mapping = model.graph.index.node_mapping
    labels = model.graph.components.labels[:]
    nodes = np.flatnonzero(~np.isin(labels, labels[mapping.row_to_node.take(rows)]))
    nodes = nodes[np.argsort(labels[nodes], kind="stable")]
    ranks = np.arange(len(nodes)) - np.searchsorted(labels[nodes], labels[nodes])
    is_shown = ranks < POINTS_PER_COMPONENT
    return mapping.node_to_row.take(nodes[is_shown][np.argsort(ranks[is_shown])][:max_count])


def _find_unsampled_strata(occupancy: Occupancy, coordinates: Array) -> Array:
    """Return rows of the strata without any of `coordinates`: one of each, and then others."""
    sampled_strata = occupancy.strata.find_cells(coordinates.T)
    representatives = np.delete(occupancy.representative_rows, sampled_strata, axis=0).T
    return np.asarray(representatives[representatives >= 0])


def _compute_weights(occupancy: Occupancy, coordinates: Array, is_regular: Array) -> Array:
    """Divide each stratum's unplotted rows among its regular points, of which it has some."""
    strata = occupancy.strata.find_cells(coordinates.T)
    point_counts = np.bincount(strata)[strata]
    regular_counts = np.bincount(strata, is_regular)[strata]
    return np.asarray(
        1 + is_regular * (occupancy.stratum_counts[strata] - point_counts) / regular_counts
    )


def _read_values(report_input: ReportInput, rows: Array) -> tuple[Array | None, Array]:
    """Return the sample's columns for `rows`, and which of the rows the model has kept."""
    model = report_input.model
    sample = report_input.sample
    is_kept = np.full(len(rows), sample.values is not None)
    if sample.values is None or len(rows) == len(sample.values):
        return sample.values, is_kept
    if model.sample_rows is not None:
        is_kept = np.isin(rows, model.sample_rows[:])
    values = np.zeros((len(rows), sample.values.shape[1]), sample.values.dtype)
    kept_rows = read_kept_rows(model, rows[is_kept])
    values[is_kept] = to_dense(take_columns(kept_rows, sample.column_indices))
    return values, is_kept
