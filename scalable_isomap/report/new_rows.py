"""The new rows that a report overlays: a uniform sample, and the most novel ones."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.sparse_columns import take_columns
from scalable_isomap.data.views import SlicedRows
from scalable_isomap.diagnostics.inputs import to_dense
from scalable_isomap.diagnostics.sampling import compute_sample_size, sample_indices
from scalable_isomap.errors import InputError
from scalable_isomap.inference.novelty import NoveltyDetector
from scalable_isomap.inference.transform import transform_rows
from scalable_isomap.methods.extension import prepare_queries
from scalable_isomap.methods.model import Model
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: The new rows get up to this fraction of the training rows' points, so they do not hide those.
MAX_NEW_POINT_FRACTION = 0.3
#: Up to this fraction of their points is reserved for the highest novelty scores.
RESERVED_FRACTION = 0.25


@dataclass(frozen=True)
class NewInput:
    """New rows or windows before any feature step, as the first run reads them."""

    raw_rows: Rows
    provenance: RowProvenance
    #: The fraction of rows like the training rows whose novelty score exceeds 1.
    false_alarm_rate: float


@dataclass(frozen=True)
class NewRows:
    """Ascending rows of a `NewInput`, embedded by every run."""

    new_input: NewInput
    row_indices: Array
    #: The number of new rows that each represents.
    weights: Array
    #: The values of the sample's columns. None for precomputed distances.
    values: Array | None
    #: One array for each run.
    coordinates: list[Array]
    #: The first run's scores.
    novelty_scores: Array
    #: The number of novel rows in the whole new input.
    novel_count: int

    def describe_novelty(self) -> str:
        """Return a sentence on the number of new and of novel rows."""
        row_count = len(self.new_input.raw_rows)
        return (
            f"{self.novel_count:,} of {row_count:,} new rows ({self.novel_count / row_count:.1%}) "
            "are unlike the training rows, where "
            f"{100 * self.new_input.false_alarm_rate:g}% would be by chance."
        )


def select_new_rows(
    context: ExecutionContext, report_input: ReportInput, models: list[Model], new_input: NewInput
) -> NewRows:
    """Score every row of `new_input`, and embed those that are plotted."""
    model = report_input.model
    sample = report_input.sample
    rows = model.features.transform_rows(new_input.raw_rows)
    scores = _score_rows(context, model, rows, new_input)
    column_count = len(sample.column_indices) or rows.shape[1]
    max_count = int(MAX_NEW_POINT_FRACTION * compute_sample_size(column_count))
    row_indices, weights = _sample_scored_rows(scores, max_count)
    plotted = as_rows(rows.take(row_indices))
    values = None
    if sample.values is not None:
        queries = prepare_queries(model.row_index, plotted, slice(0, len(plotted)))[1]
        values = to_dense(take_columns(queries, sample.column_indices))
    return NewRows(
        new_input=new_input,
        row_indices=row_indices,
        weights=weights,
        values=values,
        coordinates=[transform_rows(context, each, plotted) for each in models],
        novelty_scores=scores[row_indices],
        novel_count=int(np.count_nonzero(scores > 1)),
    )


def _score_rows(context: ExecutionContext, model: Model, rows: Rows, new_input: NewInput) -> Array:
    """Return the novelty of each of `rows`, which are the features of `new_input`."""
    features = model.features
    detector = NoveltyDetector(context, model, model.windows, features.residual_sample)
    scores = np.empty(len(rows))
    for block in Blocks.from_row_bytes(len(rows), rows.row_bytes):
        residuals = features.compute_residual_norms(context, SlicedRows(new_input.raw_rows, block))
        block_rows = SlicedRows(rows, block).materialize(context)
        scores[block], _ = detector.score_rows(
            context, block_rows, residuals, new_input.false_alarm_rate
        )
    return scores


def _sample_scored_rows(scores: Array, max_count: int) -> tuple[Array, Array]:
    """Return up to `max_count` ascending rows that have a score, and the rows each represents."""
    is_scored = ~np.isnan(scores)
    scored_count = int(np.count_nonzero(is_scored))
    if scored_count == 0:
        raise InputError(
            "every new row has a missing value, so none can be plotted; check the files"
        )
    reserved_count = min(int(RESERVED_FRACTION * max_count), scored_count - 1)
    highest = np.argpartition(-scores, reserved_count)[:reserved_count].copy()  # NaN sorts last
    is_scored[highest] = False
    sampled = sample_indices(np.flatnonzero(is_scored), max_count - reserved_count, seed=0)
    row_indices = np.union1d(highest, sampled)
    sampled_weight = (scored_count - reserved_count) / len(sampled)
    return row_indices, np.where(is_scored[row_indices], sampled_weight, 1.0)
