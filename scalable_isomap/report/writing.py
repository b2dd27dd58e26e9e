"""The report's entry point: from models to an HTML file."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scalable_isomap.config.options import format_option
from scalable_isomap.diagnostics.assessment import assess_model
from scalable_isomap.diagnostics.inputs import open_temporary_context, resolve_model
from scalable_isomap.diagnostics.sampling import MAX_SPARSE_COLUMNS, compute_sample_size
from scalable_isomap.errors import InputError
from scalable_isomap.inference.resources import estimate_model_index_bytes
from scalable_isomap.io.export import open_atomic_file
from scalable_isomap.methods.model import Model
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.report.metrics import compute_pca_metrics, compute_run_metrics
from scalable_isomap.report.new_rows import NewInput, select_new_rows
from scalable_isomap.report.page import GENERATOR_TAG, Report, render_page
from scalable_isomap.report.plotted_rows import select_plotted_rows
from scalable_isomap.runtime.arrays import release_loaded_arrays
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: Memory for the metrics' work arrays, which does not depend on the input.
FIXED_BYTES = 100e6
#: Memory for each value of the sample, which is held in several dtypes.
BYTES_PER_VALUE = 20
#: Memory for each node of the neighbor graph.
BYTES_PER_NODE = 70
#: Memory for each edge of the neighbor graph.
BYTES_PER_EDGE = 8
#: Memory for each new row: its novelty score, and the arrays that rank the scores.
BYTES_PER_NEW_ROW = 26
#: Memory for the blocks of one thread.
BYTES_PER_THREAD = 20e6


def write_report(
    runs: Any, path: str | os.PathLike[str], *, labels: Any = None, **options: Any
) -> list[str]:
    """Write a self-contained HTML report that assesses one or more embeddings of one input.

    Parameters
    ----------
    runs : fitted estimator, path, or list of them
        The models to assess. Several are shown side by side with PCA.
    path : str or path-like
        The file to write, with the extension .html or .htm.
    labels : array-like of shape (n_samples,), optional
        The class of each row. They replace any labels that the first run stores.
    **options
        `memory_limit`, `n_jobs`, `tmp_dir`, `verbose` and `overwrite`, as for an estimator. An
        earlier report at `path` is replaced without `overwrite`.

    Returns
    -------
    list of str
        The assessment as text: for each run a headline, and an indented line for each problem.
        As the value of a notebook's cell, it displays the page.

    Raises
    ------
    InputError
        If the runs have different inputs, or `path` cannot be written.
    BudgetError
        If the report does not fit in `memory_limit`.
    """
    return write_report_file(runs, Path(path), options, labels=labels)


def write_report_file(
    runs: Any,
    path: Path,
    options: dict[str, Any],
    *,
    labels: Any = None,
    read_new_input: Callable[[ExecutionContext, Model], NewInput] | None = None,
) -> Report:
    """Do the work of `write_report`. `read_new_input` reads rows to overlay, given a model."""
    path = path.expanduser()
    if not isinstance(runs, list | tuple):
        runs = [runs]
    if not runs:
        raise InputError("runs is empty; a report needs at least one run")
    with open_temporary_context(options) as (context, settings):
        can_replace = check_report_path(path, settings.overwrite)
        models = [_open_model(context, run) for run in runs]
        names = [_get_run_name(run, model) for run, model in zip(runs, models, strict=True)]
        # Readers reserve memory too, so they come before the report's own reservation.
        new_input = read_new_input(context, models[0]) if read_new_input else None
        context.reserve_memory([_estimate_memory(model, new_input) for model in models])
        with context.progress.track_step("sampling"):
            report_input = ReportInput.from_model(models[0], labels)
            _check_same_input(report_input, models, names)
            plotted = select_plotted_rows(context, report_input, models)
        new = select_new_rows(context, report_input, models, new_input) if new_input else None
        run_metrics = []
        assessments = []
        titles = _get_titles(models, names)
        for title, model, coordinates in zip(titles, models, plotted.coordinates, strict=True):
            with context.progress.track_step("measuring"):
                run_metrics.append(
                    compute_run_metrics(
                        context, report_input, plotted.row_indices, coordinates, model, title
                    )
                )
                assessments.append(assess_model(context, model))
            release_loaded_arrays()
        with context.progress.track_step("writing"), open_atomic_file(path, can_replace) as file:
            pca_metrics = compute_pca_metrics(report_input, run_metrics[0])
            page = render_page(report_input, plotted, new, run_metrics, assessments, pca_metrics)
            content = page.encode(errors="replace")
            file.write(content)
    lines = [
        line
        for name, assessment in zip(names, assessments, strict=True)
        for line in assessment.format_lines(name)
    ]
    return Report(lines + ([new.describe_novelty()] if new else []), content.decode())


def check_report_path(path: Path, overwrite: bool) -> bool:
    """Raise `InputError` if no report can be written to `path`.

    Return whether an existing file may be replaced: with `overwrite`, or if it is a report.
    """
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {path}; use the extension .html")
    if path.is_file() and not overwrite:
        with path.open("rb") as file:
            overwrite = GENERATOR_TAG.encode() in file.read(512)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write a file at {path}; choose a path in an existing directory")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists and is not a report; choose another path, or pass "
            f"{format_option('overwrite', True)}"
        )
    return overwrite


def _open_model(context: ExecutionContext, run: Any) -> Model:
    """Return the model of `run`. A stored embedding stays in its store, however small it is."""
    model = resolve_model(context, run)
    if model.quantization and model.embedding in context.budget.resident_arrays:
        context.budget.evict_array(model.embedding)
    return model


def _get_titles(models: list[Model], names: list[str]) -> list[str]:
    """Return each run's method, followed by its name or its number if another has that method."""
    methods = [str(model.parameters["method"]) for model in models]
    method_counts = Counter(methods)
    name_counts = Counter(names)
    return [
        f"{method} ({name if name_counts[name] == 1 else number})"
        if method_counts[method] > 1
        else method
        for number, (method, name) in enumerate(zip(methods, names, strict=True), 1)
    ]


def _get_run_name(run: Any, model: Model) -> str:
    """Return the last component of a stored run's path, or an estimator's method name."""
    if isinstance(run, str | os.PathLike):
        return Path(run).name or str(run)
    return str(model.parameters["method"])


def _estimate_memory(model: Model, new_input: NewInput | None) -> ResourceEstimate:
    """Estimate the peak memory of sampling `model` and computing its metrics."""
    graph = model.graph.adjacency
    index = model.row_index
    column_count = (
        min(model.column_count, MAX_SPARSE_COLUMNS) if index.is_sparse else model.column_count
    )
    row_count = min(len(index.node_mapping.row_to_node), compute_sample_size(column_count))
    sample_bytes = BYTES_PER_VALUE * row_count * column_count
    graph_bytes = BYTES_PER_NODE * len(graph) + BYTES_PER_EDGE * len(graph.indices)
    new_bytes = BYTES_PER_NEW_ROW * len(new_input.raw_rows) if new_input else 0
    index_bytes = estimate_model_index_bytes(model)
    shared_bytes = FIXED_BYTES + sample_bytes + graph_bytes + index_bytes + new_bytes
    return ResourceEstimate("report", shared_bytes=shared_bytes, thread_bytes=BYTES_PER_THREAD)


def _check_same_input(report_input: ReportInput, models: list[Model], names: list[str]) -> None:
    """Raise `InputError` unless every model was fitted on the same rows as the first."""
    for model, name in zip(models[1:], names[1:], strict=True):
        if not report_input.is_input_of(model):
            raise InputError(
                f"{names[0]} and {name} were fitted on different rows or features, so they cannot "
                "be compared; write a report for each"
            )
