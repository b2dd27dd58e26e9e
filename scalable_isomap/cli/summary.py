"""Running a job, and printing its summary."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scalable_isomap.cli.imports import exempt_imports_from_collection
from scalable_isomap.config.job import Job

if TYPE_CHECKING:
    from scalable_isomap.diagnostics.assessment import Assessment
    from scalable_isomap.methods.model import Model

#: The column at which the summary's values start.
TITLE_WIDTH = 19


def run_and_summarize(job: Job) -> None:
    """Run `job`, and print how its input was read, what the fit gave, and the verdict."""
    start_time = time.perf_counter()
    with exempt_imports_from_collection():
        from scalable_isomap.jobs.embedding import run_job

    result = run_job(job)
    assessment = _assess_run(job, result.model)
    for note in result.notes:
        print(note)
    output_paths = {"run": job.settings.store, "export": job.output.export}
    print_summary(result.model, start_time, output_paths)
    print(f"{'verdict':<{TITLE_WIDTH}}{assessment}")


def print_summary(model: Model, start_time: float, output_paths: dict[str, Any]) -> None:
    """Print one line for each figure of `model`, and for each output path that is not None."""
    from scalable_isomap.runtime.memory import format_size, get_peak_memory

    missing_count = model.missing_row_count
    counts = [f"{model.distinct_row_count:,} distinct"] if model.distinct_row_count else []
    counts += [f"{missing_count:,} left out for missing values"] if missing_count else []
    lines = {
        "rows": f"{model.row_count:,}" + (f" ({', '.join(counts)})" if counts else ""),
        "columns": f"{model.column_count:,}",
        "graph size": f"{model.node_count:,}: {model.graph_size_reason}",
        "neighbors": model.neighbor_count,
        "recall": f"{model.recall:.3f}",
        "components": f"{model.component_count:,}",
        "landmarks": model.landmark_count and f"{model.landmark_count:,}",
        "residual variance": _format_residual_variance(model),
        **model.result.describe_fit(),
        "time": f"{time.perf_counter() - start_time:.1f} s",
        "peak memory": format_size(get_peak_memory()),
    }
    for title, value in (lines | output_paths).items():
        if value is not None:
            print(f"{title:<{TITLE_WIDTH}}{value}")


def _assess_run(job: Job, model: Model) -> Assessment:
    """Assess `model` in the memory that the fit has released."""
    from scalable_isomap.diagnostics.assessment import assess_model
    from scalable_isomap.runtime.arrays import release_loaded_arrays
    from scalable_isomap.runtime.context import ExecutionContext
    from scalable_isomap.runtime.memory import release_free_memory

    release_loaded_arrays()
    release_free_memory()
    return assess_model(ExecutionContext(replace(job.settings, verbose=False)), model)


def _format_residual_variance(model: Model) -> str | None:
    if model.residual_variance is None:
        return None
    values = model.residual_variance[: max(model.embedding.shape[1] + 2, 4)]
    return ", ".join(f"{value:.2g} in {count}-D" for count, value in enumerate(values, 1))
