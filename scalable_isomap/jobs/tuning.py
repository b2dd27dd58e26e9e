"""Comparing neighbor counts or methods on a job's files."""

from collections.abc import Callable
from dataclasses import replace

from scalable_isomap.config.job import Job
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.diagnostics.comparison import Comparison, LabelReader, compare_methods
from scalable_isomap.diagnostics.sweep import Sweep, run_sweep, validate_ks
from scalable_isomap.features.pipeline import fit_features
from scalable_isomap.jobs.datasets import record_provenance
from scalable_isomap.jobs.embedding import find_inputs, read_rows
from scalable_isomap.runtime.context import ExecutionContext, open_context


def tune_job(job: Job, neighbor_counts: list[int] | None) -> tuple[Sweep, list[str]]:
    """Return the sweep over `neighbor_counts`, and notes on how the input was read."""
    ks = validate_ks(neighbor_counts, job.settings)
    return _run_trials(
        job,
        lambda context, rows, settings, get_labels: run_sweep(
            context, rows, settings, ks, get_labels
        ),
    )


def compare_job_methods(job: Job) -> tuple[Comparison, list[str]]:
    """Return the comparison of all methods, and notes on how the input was read."""
    return _run_trials(job, compare_methods)


def _run_trials[R](
    job: Job, run: Callable[[ExecutionContext, Rows, Settings, LabelReader], R]
) -> tuple[R, list[str]]:
    """Call `run` on the job's feature rows. No run is stored."""
    settings = replace(job.settings, store=None)
    paths = find_inputs(job)
    with open_context(settings) as context:
        dataset, rows, windows = read_rows(context, job, paths)
        _, rows = fit_features(context, rows, job.features)
        provenance = record_provenance(dataset, job.reading.label_from, windows)
        return run(context, rows, settings, provenance.read_label_array), dataset.notes
