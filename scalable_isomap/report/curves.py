"""The report's line charts, as JSON for `CurveView` of static/view.js."""

from itertools import cycle

import numpy as np

from scalable_isomap.report.encoding import JsonObject
from scalable_isomap.report.metrics import EmbeddingMetrics, RunMetrics
from scalable_isomap.runtime.arrays import Array

RUN_COLORS = ("#2563c9", "#dd6b12", "#178a5b", "#b8379b", "#7250c7", "#0e8f9f")
PCA_COLOR = "#7a8594"
REFERENCE_COLOR = "#1c2430"
#: A curve with more points is drawn without markers.
MAX_MARKER_COUNT = 16
#: A curve is downsampled to this many points.
MAX_POINT_COUNT = 160
#: The dimension axis has up to about this many ticks.
MAX_TICK_COUNT = 12


def build_charts(runs: list[RunMetrics], pca: EmbeddingMetrics | None) -> list[JsonObject]:
    """Return the chart of the residual variance, and that of R_NX if the input has values."""
    colored = list(zip((run.embedding for run in runs), cycle(RUN_COLORS), strict=False))
    with_pca = [*colored, (pca, PCA_COLOR)] if pca else colored
    # PCA's scale would hide the elbow of a single run's curve.
    residual_chart = _build_residual_chart(runs[0], with_pca if len(runs) > 1 else colored)
    charts = [residual_chart, _build_rnx_chart(with_pca)]
    return [chart for chart in charts if chart["curves"]]


def _build_residual_chart(
    first_run: RunMetrics, colored: list[tuple[EmbeddingMetrics, str]]
) -> JsonObject:
    named_values = [
        ("Isomap of the graph, in further dimensions", REFERENCE_COLOR, first_run.residual_curve),
        *(
            (embedding.name, color, embedding.residual_curve)
            for embedding, color in colored
            if embedding.residual_curve is not None
        ),
    ]
    reference, *curves = (
        _encode_curve(name, color, np.arange(1, len(values) + 1), values)
        for name, color, values in named_values
    )
    max_dimension = max(len(values) for *_, values in named_values)
    dimensions = range(1, max_dimension + 1, -(-max_dimension // MAX_TICK_COUNT))
    return {
        "title": "Residual variance",
        "note": (
            "Each embedding's curve adds its coordinates one by one, and ends at its value in the "
            "table. The elbow of the dashed curve, which is of the first run's graph, is the "
            "intrinsic dimension."
        ),
        "xTitle": "dimensions",
        "yTitle": "1 − R²",
        "ticks": [(dimension, str(dimension)) for dimension in dimensions],
        "curves": [reference | {"isDashed": True, "hasMarkers": False}, *curves],
    }


def _build_rnx_chart(colored: list[tuple[EmbeddingMetrics, str]]) -> JsonObject:
    curves = [
        _encode_curve(embedding.name, color, np.log10(curve.ks), curve.values)
        for embedding, color in colored
        if (curve := embedding.rnx_curve)
    ]
    max_power = int(curves[0]["x"][-1]) if curves else 0
    return {
        "title": "Neighborhood preservation",
        "note": (
            "R_NX is 1 if every neighbor is preserved, and 0 for a random embedding. A correct "
            "unrolling lowers it at large k, where Euclidean neighbors lie across folds."
        ),
        "xTitle": "neighbors",
        "yTitle": "R_NX",
        "ticks": [(power, f"{10**power:,}") for power in range(max_power + 1)],
        "curves": curves,
    }


def _encode_curve(name: str, color: str, x: Array, y: Array) -> JsonObject:
    """Encode the finite points of a curve with ascending `x`."""
    grid = np.linspace(x[0], x[-1], MAX_POINT_COUNT)
    indices = np.unique(np.minimum(np.searchsorted(x, grid), len(x) - 1))
    indices = indices[np.isfinite(y[indices])]
    return {
        "name": name,
        "color": color,
        "x": x[indices].tolist(),
        "y": y[indices].tolist(),
        "isDashed": False,
        "hasMarkers": len(indices) <= MAX_MARKER_COUNT,
    }
