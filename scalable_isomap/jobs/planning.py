"""Estimating a job's memory and disk space from its files' metadata and a sample of rows."""

from dataclasses import replace

from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.config.job import Job
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import RepeatedRows, SlicedRows
from scalable_isomap.features.pipeline import fit_features
from scalable_isomap.features.steps import get_float_blocks
from scalable_isomap.jobs.embedding import find_inputs, read_rows
from scalable_isomap.jobs.plan_table import describe_plan
from scalable_isomap.runtime.context import ExecutionContext, open_context
from scalable_isomap.runtime.memory import format_size


def plan_job(job: Job, worker_count: int | None, worker_memory: str | None) -> str:
    """Return the table of each stage's memory and disk space, without running `job`.

    With `worker_count` or `worker_memory`, the estimate is for a cluster of such workers.
    """
    paths = find_inputs(job)
    with open_context(replace(job.settings, store=None, client=None, verbose=False)) as context:
        dataset, rows, _ = read_rows(context, job, paths, is_preview=True)
        notes = list(dataset.notes)
        if dataset.layout.kind == "table":
            size = format_size(len(dataset.rows) * dataset.rows.row_bytes)
            notes.append(f"about {len(dataset.rows):,} rows, parsed into {size} of temporary disk")
        if job.features.standardize or job.features.pca:
            if rows.is_lazy:
                size = format_size(len(rows) * rows.row_bytes)
                notes.append(f"fitting the features keeps a temporary copy of {size}")
            rows = _preview_fitted_features(context, rows, job.features)
        else:
            _, rows = fit_features(context, rows, job.features)
        return "\n".join([*notes, describe_plan(context, rows, worker_count, worker_memory)])


def _preview_fitted_features(
    context: ExecutionContext, rows: Rows, options: FeatureOptions
) -> Rows:
    """Return rows with the shape and dtype of the features, fitted on the first block only."""
    sample_count = min(max(get_float_blocks(rows).size, options.pca or 0), len(rows))
    _, sample = fit_features(context, SlicedRows(rows, slice(0, sample_count)), options)
    return RepeatedRows(sample, len(rows))
