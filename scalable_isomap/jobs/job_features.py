"""A job's features. A run keeps those of images, so that a rerun need not decode them."""

import copy
from dataclasses import asdict

from scalable_isomap.config.job import Job
from scalable_isomap.data.rows import Rows, StoredRows
from scalable_isomap.errors import BudgetError, CorruptChunkError
from scalable_isomap.features.pipeline import FeaturePipeline, fit_features
from scalable_isomap.io.dataset import Dataset, compute_read_digest
from scalable_isomap.jobs.estimates import estimate_job
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import load_verified_result, save_value
from scalable_isomap.runtime.storage.run import PARSED, Run


def compute_features(
    context: ExecutionContext, job: Job, dataset: Dataset, rows: Rows
) -> tuple[FeaturePipeline, Rows]:
    """Fit the job's features to the `rows` of `dataset`, and return them with their output."""
    run = context.resources.run
    is_decoded = dataset.layout.kind == "images" and rows.is_lazy
    digest = is_decoded and compute_read_digest(dataset.files, job.reading, asdict(job.features))
    if not (run and digest):
        try:
            features, rows = fit_features(context, rows, job.features)
        except BudgetError:
            context.reserve_memory(estimate_job(context, job, rows))  # names the whole job's need
            raise
        # Computing them now frees the raw rows' copy before the fit.
        return features, rows.materialize(context) if features.steps else rows
    run.parsed_path = f"{PARSED}/{digest}"
    return _load_features(context, run) or _compute_and_save_features(context, run, job, rows)


def _load_features(context: ExecutionContext, run: Run) -> tuple[FeaturePipeline, Rows] | None:
    """Return what an earlier fit saved, or None if that is absent or corrupt."""
    try:
        encoded = (run.store.read_attributes(run.parsed_path) or {}).get("result")
        if encoded is None:
            return None
        features, values = load_verified_result(context, run, encoded)
    except CorruptChunkError as error:
        context.progress.log_message(f"{error.path} is damaged, and will be recomputed")
        return None
    context.progress.log_message("decoding: reused")
    return features, StoredRows(values, allows_missing=True)


def _compute_and_save_features(
    context: ExecutionContext, run: Run, job: Job, raw_rows: Rows
) -> tuple[FeaturePipeline, Rows]:
    context.reserve_memory(estimate_job(context, job, raw_rows))  # a refusal precedes the decoding
    features, rows = fit_features(context, raw_rows, job.features)
    context.check_disk(len(rows) * rows.row_bytes)
    group_context = copy.copy(context)
    group_context.stage_path = run.parsed_path
    run.store.delete_node(run.parsed_path)
    values = rows.copy(group_context)
    if not features.outlier_rows:  # otherwise a rerun must fit again, to repeat the warning
        encoded, _ = save_value(group_context, run, (features, values))
        run.store.write_group(run.parsed_path, {"result": encoded})
    return features, StoredRows(values, allows_missing=True)
