"""The content of the report's tables, which templates/macros.html renders."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from scalable_isomap.diagnostics.plane import has_separate_embeddings
from scalable_isomap.diagnostics.sampling import MAX_SPARSE_COLUMNS
from scalable_isomap.methods.model import Model
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.report.metrics import RANK_NEIGHBOR_COUNT, EmbeddingMetrics, RunMetrics
from scalable_isomap.runtime.memory import format_size

#: Number of coordinates whose correlated columns are listed.
MAX_LISTED_COORDINATES = 6
#: The text of a cell without a value.
ABSENT = "–"


@dataclass(frozen=True)
class Cell:
    """A text, optionally followed by a smaller one, or a bar."""

    text: str
    detail: str = ""
    is_best: bool = False
    #: The length of a bar, as a fraction of the longest.
    bar_fraction: float | None = None


@dataclass(frozen=True)
class Table:
    """Rows whose first cell is a heading. `header` names the other cells, unless it is empty."""

    title: str
    rows: list[list[Cell]]
    header: list[str] = field(default_factory=list)
    note: str = ""


class MetricRow(NamedTuple):
    """One row of the table of quality metrics."""

    title: str
    is_higher_better: bool
    get_value: Callable[[EmbeddingMetrics], float | None]
    #: Whether the value depends on the distances between separately embedded components.
    depends_on_spacing: bool = False


METRIC_ROWS = [
    MetricRow("Trustworthiness", True, lambda metrics: metrics.trustworthiness),
    MetricRow("Continuity", True, lambda metrics: metrics.continuity),
    MetricRow(
        "Area under R_NX",
        True,
        lambda metrics: metrics.rnx_curve.area if metrics.rnx_curve else None,
        depends_on_spacing=True,
    ),
    MetricRow("Residual variance", False, lambda metrics: metrics.residual_variance),
    MetricRow("Geodesic error", False, lambda metrics: metrics.geodesic_error),
    MetricRow("Nearest-neighbor accuracy", True, lambda metrics: metrics.accuracy),
    MetricRow(
        "Within-class distance",
        False,
        lambda metrics: metrics.within_class_distance,
        depends_on_spacing=True,
    ),
]


def build_tables(
    report_input: ReportInput, runs: list[RunMetrics], pca: EmbeddingMetrics | None
) -> list[Table]:
    """Return the table of quality metrics, and then those of the details."""
    details = [
        _build_correlation_table(runs),
        _build_run_table("Data and neighbor graph", runs, _describe_graph),
        _build_run_table("Parameters", runs, _describe_parameters),
        *map(_build_timing_table, runs),
    ]
    return [_build_metric_table(report_input, runs, pca), *(each for each in details if each.rows)]


def _build_metric_table(
    report_input: ReportInput, runs: list[RunMetrics], pca: EmbeddingMetrics | None
) -> Table:
    embeddings = [run.embedding for run in runs] + ([pca] if pca else [])
    has_arbitrary_spacing = any(has_separate_embeddings(run.model) for run in runs)
    rows = [
        cells
        for metric in METRIC_ROWS
        if (cells := _build_metric_cells(metric, embeddings, has_arbitrary_spacing))
    ]
    sample = report_input.sample
    note = (
        "Arrows point toward better values, and ± is a standard error. Each metric uses all of an "
        "embedding's coordinates."
    )
    if sample.values is not None:
        note += (
            f" Rank metrics use {RANK_NEIGHBOR_COUNT} neighbors by Euclidean distance, among "
            f"{len(sample.row_indices):,} rows. PCA is scored on the first run's geodesics."
        )
        if len(sample.column_indices) < report_input.model.column_count:
            note += f" Only the {MAX_SPARSE_COLUMNS:,} sparse columns of largest norm were used."
    if any(heading.detail == "*" for heading, *_ in rows):
        note += " * It depends on the arbitrary spacing of the components, so no value is best."
    header = [f"{each.name}, {each.coordinates.shape[1]}-D" for each in embeddings]
    return Table("Quality metrics", rows, header, note)


def _build_metric_cells(
    metric: MetricRow, embeddings: list[EmbeddingMetrics], has_arbitrary_spacing: bool
) -> list[Cell]:
    """Return the heading and each embedding's value, or no cells if no embedding has one."""
    values = [metric.get_value(embedding) for embedding in embeddings]
    available = [value for value in values if value is not None and not math.isnan(value)]
    if not available:
        return []
    cells = list(map(_build_number_cell, values))
    if metric.depends_on_spacing and has_arbitrary_spacing:
        return [Cell(metric.title, "*"), *cells]
    best_text = _build_number_cell((max if metric.is_higher_better else min)(available)).text
    is_tie = all(cell.text in (best_text, ABSENT) for cell in cells)
    return [
        Cell(metric.title, "↑" if metric.is_higher_better else "↓"),
        *(replace(cell, is_best=cell.text == best_text and not is_tie) for cell in cells),
    ]


def _build_number_cell(value: float | None) -> Cell:
    """Format a value, with its standard error if it is an `Estimate`."""
    if value is None or math.isnan(value):
        return Cell(ABSENT)
    error = getattr(value, "error", 0)
    text = f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.2g}"
    return Cell(text, f"± {error:.3f}" if error >= 0.0005 else "")


def _build_correlation_table(runs: list[RunMetrics]) -> Table:
    rows = []
    for run in runs:
        prefix = f"{run.embedding.name}: " if len(runs) > 1 else ""
        for axis, result in enumerate(run.correlations[:MAX_LISTED_COORDINATES], 1):
            entries = [
                *zip(result.names, result.correlations, strict=True),
                ("row sum", result.sum_correlation),
            ]
            cells = [Cell(name, f"{correlation:+.2f}") for name, correlation in entries]
            rows.append([Cell(f"{prefix}coordinate {axis}"), *cells])
    note = "Pearson's r of each coordinate with its most correlated columns, and with the row sum."
    return Table("Coordinate correlations", rows, note=note)


def _build_run_table(
    title: str, runs: list[RunMetrics], describe_run: Callable[[RunMetrics], dict[str, str]]
) -> Table:
    """Return one column for each run, and one row for each key of any run's description."""
    columns = list(map(describe_run, runs))
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [[Cell(key), *(Cell(column.get(key, ABSENT)) for column in columns)] for key in keys]
    return Table(title, rows, [run.embedding.name for run in runs] if len(runs) > 1 else [])


def _describe_graph(run: RunMetrics) -> dict[str, str]:
    model = run.model
    return {
        "Distinct rows": _describe_distinct_rows(model),
        "Graph size": f"{model.node_count:,}",
        "Graph nodes": model.graph_size_reason,
        "Rows excluded for missing values": f"{model.missing_row_count:,}",
        "Intrinsic dimension": f"{run.intrinsic_dimension:.1f}".replace("nan", ABSENT),
        "Connected components": f"{model.component_count:,}",
        "Pruned edges": f"{model.graph.pruned_edge_count:,}",
        "Neighbor search recall": f"{model.recall:.3f}",
        "Landmarks": f"{model.landmark_count:,}" if model.landmark_count else ABSENT,
        "LLE reconstruction error": _build_number_cell(run.reconstruction_error).text,
    }


def _describe_distinct_rows(model: Model) -> str:
    count = model.distinct_row_count
    return f"at least {len(model.row_index):,}" if count is None else f"{count:,}"


def _describe_parameters(run: RunMetrics) -> dict[str, str]:
    return {
        name: str(getattr(value, "__name__", value))  # a callable metric is shown by name
        for name, value in run.model.parameters.items()
        if value is not None
    }


def _build_timing_table(run: RunMetrics) -> Table:
    timings = run.model.timings
    max_seconds = max((timing.seconds for timing in timings), default=0) or 1
    # Linux's counter of the peak is approximate, and can decrease by a few megabytes.
    peaks = accumulate((timing.peak_memory for timing in timings), max)
    rows = [
        [
            Cell(timing.title),
            Cell("", bar_fraction=timing.seconds / max_seconds),
            Cell(f"{timing.seconds:.2f} s"),
            Cell(format_size(peak)),
        ]
        for timing, peak in zip(timings, peaks, strict=True)
    ]
    note = "The peak is the whole process's memory. Stages that were reused are not listed."
    return Table(f"Stages of {run.embedding.name}", rows, ["", "Time", "Peak so far"], note)
