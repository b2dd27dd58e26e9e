"""A job's memory from the shape of its input alone, so that any refusal can name the whole need."""

from pathlib import Path

from scalable_isomap.config.job import Job
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import PlaceholderRows
from scalable_isomap.errors import BudgetError
from scalable_isomap.features.pipeline import (
    FeaturePipeline,
    create_stateless_steps,
    estimate_features,
)
from scalable_isomap.io.export import ExportTarget, estimate_export
from scalable_isomap.methods.base import resolve_method
from scalable_isomap.methods.multiscale.policy import choose_sample_size, resolve_input_graph_size
from scalable_isomap.methods.plan import make_plan
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext


def estimate_job(context: ExecutionContext, job: Job, rows: Rows) -> list[ResourceEstimate]:
    """Estimate the features, fit and export of `job`, whose files hold rows shaped like `rows`."""
    options = job.features
    if length := options.window:
        window_count = max(len(rows) - length, 0) // (options.step or length) + 1
        rows = PlaceholderRows((window_count, length * rows.shape[1]), rows.dtype)
    steps = tuple(create_stateless_steps(options))
    features = FeaturePipeline(rows.shape[1], steps).transform_rows(rows)
    estimates = []
    if steps or options.standardize or options.pca:
        estimates.append(estimate_features(rows, features, options))
    if options.pca:
        features = PlaceholderRows((len(rows), min(options.pca, features.shape[1])), float)
    if job.output.export:
        target = ExportTarget(Path(job.output.export))
        estimates.append(estimate_export(target, len(rows), job.settings.dimension_count, None))
    return [*estimates, *_estimate_fit(context, features)]


def check_export_memory(
    context: ExecutionContext, target: ExportTarget, rows: Rows, provenance: RowProvenance
) -> None:
    """Raise BudgetError before the fit of `rows`, if their export would not fit after it."""
    settings = context.resources.settings
    estimate = estimate_export(target, len(rows), settings.dimension_count, provenance)
    try:
        context.reserve_memory([estimate], in_addition=True)
    except BudgetError:
        context.reserve_memory([estimate, *_estimate_fit(context, rows)])
        raise


def _estimate_fit(context: ExecutionContext, rows: Rows) -> tuple[ResourceEstimate, ...]:
    settings = context.resources.settings
    graph_size = resolve_input_graph_size(resolve_method(settings), settings, rows)
    sample_size = choose_sample_size(rows, graph_size)
    return make_plan(rows, settings, bool(context.resources.cluster), sample_size).estimates
