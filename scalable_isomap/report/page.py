"""Rendering the report's page, with its data, scripts and style sheet inline."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from scalable_isomap import __version__
from scalable_isomap.diagnostics.assessment import Assessment
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.report.metrics import EmbeddingMetrics, RunMetrics
from scalable_isomap.report.new_rows import NewRows
from scalable_isomap.report.plot_data import build_plot_data
from scalable_isomap.report.plotted_rows import PlottedRows
from scalable_isomap.report.tables import build_tables

#: Identifies a file as a report, which a later report may replace.
GENERATOR_TAG = '<meta name="generator" content="scalable-isomap">'
#: The bundles of BokehJS, and then the page's scripts, each of which uses the ones before it.
BOKEH_SCRIPTS = ("bokeh.min.js", "bokeh-api.min.js")
PAGE_SCRIPTS = ("data", "colors", "view", "projection", "scatter", "export", "page")
#: The height of the report in a notebook, in CSS pixels.
NOTEBOOK_HEIGHT = 800


class Report(list[str]):
    """The lines of a report's assessment. A notebook displays the page instead."""

    def __init__(self, lines: Iterable[str], page: str) -> None:
        super().__init__(lines)
        self._page = page

    def _repr_html_(self) -> str:
        # The sandbox keeps the page and the notebook from reaching each other.
        return (
            '<iframe title="Embedding report" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: {NOTEBOOK_HEIGHT}px; border: 0" '
            f'srcdoc="{html.escape(self._page)}"></iframe>'
        )


@dataclass(frozen=True)
class _RunSummary:
    """A run's entry in the block of assessments."""

    name: str
    description: str
    assessment: Assessment


def render_page(
    report_input: ReportInput,
    plotted: PlottedRows,
    new: NewRows | None,
    runs: list[RunMetrics],
    assessments: list[Assessment],
    pca: EmbeddingMetrics | None,
) -> str:
    """Render the whole document. The templates escape every text."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scalable_isomap.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The order of the columns is that of a saved CSV, and NaN is not JSON.
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "allow_nan": False}
    model = report_input.model
    return environment.get_template("page.html").render(
        generator_tag=GENERATOR_TAG,
        version=__version__,
        title=report_input.title,
        subtitle=f"{model.row_count:,} rows × {model.column_count:,} columns",
        runs=[
            _RunSummary(run.embedding.name, _describe_run(run), assessment)
            for run, assessment in zip(runs, assessments, strict=True)
        ],
        sample_note=_describe_points(report_input, plotted, new),
        plot_data=build_plot_data(report_input, plotted, new, runs, pca),
        tables=build_tables(report_input, runs, pca),
        style_sheet=_read_static_file("page.css"),
        scripts=[
            *map(_read_bokeh_script, BOKEH_SCRIPTS),
            *(_read_static_file(f"{name}.js") for name in PAGE_SCRIPTS),
        ],
    )


def _describe_run(run: RunMetrics) -> str:
    k = run.model.neighbor_count
    return f"{f'k = {k}' if k else 'radius graph'} · {run.dimension_count}-D"


def _describe_points(report_input: ReportInput, plotted: PlottedRows, new: NewRows | None) -> str:
    sample_size = len(report_input.sample.row_indices)
    added_count = len(plotted.row_indices) - sample_size
    note = "Each point is a row."
    if plotted.occupancies:
        note = (
            f"The points are {sample_size:,} sampled rows, and {added_count:,} more for the "
            "outliers and rare regions. Gray shading is the density of all rows."
        )
    return f"{note} Triangles are new rows: {new.describe_novelty()}" if new else note


def _read_static_file(name: str) -> str:
    return (files("scalable_isomap.report") / "static" / name).read_text(encoding="utf-8")


def _read_bokeh_script(name: str) -> str:
    """Read a bundle from Bokeh's package, without the second that importing it would take."""
    spec = find_spec("bokeh")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("the report needs Bokeh; run: pip install bokeh", name="bokeh")
    return (Path(spec.origin).parent / "server/static/js" / name).read_text(encoding="utf-8")
