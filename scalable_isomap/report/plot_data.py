"""The JSON that the page's scripts plot: columns by key, and the views and menus that use them.

Every column has a value for each *point*: the plotted training rows, and then any new rows.
"""

import numpy as np

from scalable_isomap.diagnostics.geodesic import GeodesicPairs
from scalable_isomap.diagnostics.plane import has_separate_embeddings
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.report.curves import build_charts
from scalable_isomap.report.encoding import (
    CLIPPED_FRACTION,
    JsonObject,
    encode_array,
    encode_density,
    encode_numbers,
    encode_texts,
)
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.report.metrics import EmbeddingMetrics, RunMetrics
from scalable_isomap.report.new_rows import NewRows
from scalable_isomap.report.plotted_rows import PlottedRows
from scalable_isomap.report.thumbnails import build_sprite_sheet
from scalable_isomap.report.timeline import RowDetails, build_timeline
from scalable_isomap.runtime.arrays import Array

#: Number of input columns in the color menu: the most correlated ones, and then random others.
MAX_COLOR_COLUMNS = 24
#: Number of an embedding's coordinates in the page, each of which takes about 0.2 MB.
MAX_COORDINATE_COUNT = 32
#: The density layer is drawn if the points represent over this many rows on average.
MIN_DENSITY_ROW_RATIO = 1.5
#: The explained variance of some axes is estimated from this many pairs, to about 0.01.
GEODESIC_PAIR_COUNT = 10_000
#: Outlier and novelty scores are colored so that their threshold, 1, is in the middle.
SCORE_COLOR_LIMITS = (0, 2)
#: The classes of the column that distinguishes new rows.
SET_COLORS = {"training": "#9fb4d4", "new": "#1d9e62", "new, novel": "#d6362f"}


def build_plot_data(
    report_input: ReportInput,
    plotted: PlottedRows,
    new: NewRows | None,
    runs: list[RunMetrics],
    pca: EmbeddingMetrics | None,
) -> JsonObject:
    """Return the page's columns, scatter views and line charts. The last view is the timeline."""
    builder = _ColumnBuilder(report_input, plotted, new)
    detail_keys, is_time = builder.add_details()
    run_views = [builder.add_run_view(run, index, len(runs) > 1) for index, run in enumerate(runs)]
    score_keys = builder.add_scores()
    input_view = builder.add_input_view(runs[0])
    views = [input_view, *run_views] if len(runs) == 1 else [*run_views, input_view]
    if pca and len(runs) > 1:
        views.append(builder.add_pca_view(pca))

    columns = builder.columns
    value_keys = [
        *run_views[0]["columnKeys"][:3],
        *score_keys,
        *builder.add_magnifications(runs),
        *builder.add_features(runs),
    ]
    has_files = len(columns.get("file", {}).get("names", ())) > 1
    color_keys = [
        *(key for key in ("set", "label") if key in columns),
        *(["file"] if has_files else []),
        *(["timeline"] if is_time else []),
        *value_keys,
        *builder.add_components(runs),
        *([] if is_time else ["timeline"]),
    ]
    timeline_view = {
        "title": "Timeline",
        "note": "",
        "keepsAspect": False,
        "axisMenus": [
            {"options": ["timeline"], "selected": "timeline"},
            {"options": value_keys, "selected": "novelty" if new else value_keys[0]},
        ],
    }
    return {
        "columns": columns,
        "trainingPointCount": len(plotted.row_indices),
        "detailKeys": detail_keys + (["novelty"] if new else []),
        "colorKeys": color_keys,
        "views": [*views, timeline_view],
        "opensTimeline": bool(is_time or new or report_input.model.windows),
        "charts": build_charts(runs, pca),
        "thumbnails": build_sprite_sheet(report_input, plotted, new),
    }


class _ColumnBuilder:
    """Collects columns in the order of a saved CSV, which has those with a `csvName`."""

    def __init__(
        self, report_input: ReportInput, plotted: PlottedRows, new: NewRows | None
    ) -> None:
        self.report_input = report_input
        self.plotted = plotted
        self.new = new
        self.new_count = len(new.row_indices) if new else 0
        self.columns: dict[str, JsonObject] = {}

    def add_details(self) -> tuple[list[str], bool]:
        """Add what identifies a row. Return the tooltip's keys, and whether the time is known."""
        model = self.report_input.model
        new = self.new
        rows = self.plotted.row_indices
        inputs = [RowDetails.from_provenance(model.provenance, rows, model.row_count)]
        columns = self.columns
        if new:
            new_count = len(new.new_input.raw_rows)
            inputs.append(
                RowDetails.from_provenance(new.new_input.provenance, new.row_indices, new_count)
            )
            sets = np.where(new.novelty_scores > 1, "new, novel", "new").tolist()
            sets = ["training"] * len(rows) + sets
            columns["set"] = encode_texts("set", sets, csvName="set", colors=SET_COLORS)
        row_indices = np.concatenate([each.row_indices for each in inputs])
        columns["row"] = encode_numbers("row", row_indices, is_exact=True, csvName="row")

        labels = [label for each in inputs for label in each.labels]
        if (given_labels := self.report_input.given_labels) is not None:
            labels[: len(rows)] = given_labels[rows].tolist()
        files = [file for each in inputs for file in each.files]
        times = [time for each in inputs for time in each.times]
        for key, csv_name, texts in [("label", "label", labels), ("file", "source", files)]:
            if any(text is not None for text in texts):
                columns[key] = encode_texts(key, texts, csvName=csv_name)
        positions = np.concatenate([each.file_positions for each in inputs])
        if np.isfinite(positions).any() and not np.array_equal(positions, row_indices):
            title = "first sample" if model.windows else "row in file"
            csv_name = title.replace(" ", "_")
            columns["position"] = encode_numbers(title, positions, is_exact=True, csvName=csv_name)
        if any(isinstance(time, float) for time in times) and all(
            isinstance(time, float | None) for time in times
        ):
            seconds = np.array(times, float)
            columns["time"] = encode_numbers("time (s)", seconds, is_exact=True, csvName="time")
        elif any(time is not None for time in times):
            columns["time"] = encode_texts("time", times, csvName="time")
        detail_keys = list(columns)

        timeline = build_timeline(inputs)
        columns["timeline"] = encode_numbers(
            timeline.title,
            timeline.values,
            is_exact=True,
            isDatetime=timeline.is_datetime,
            colorLimits=[np.nanmin(timeline.values), np.nanmax(timeline.values)],
        )
        return detail_keys, timeline.is_time

    def add_scores(self) -> list[str]:
        """Add the outlier and novelty scores and the weights. Return the scores' keys."""
        new = self.new
        training_count = len(self.plotted.row_indices)
        scores = {"outlier score": self._append_new(self.plotted.outlier_scores, None)}
        if new:
            scores["novelty"] = np.r_[np.full(training_count, np.nan), new.novelty_scores]
        for title, values in scores.items():
            self.columns[title] = encode_numbers(
                title, values, csvName=title.replace(" ", "_"), colorLimits=SCORE_COLOR_LIMITS
            )
        weights = self._append_new(self.plotted.weights, new.weights if new else None)
        if (weights != 1).any():
            self.columns["weight"] = encode_numbers("weight", weights, csvName="represented_rows")
        return list(scores)

    def add_run_view(self, run: RunMetrics, index: int, shows_name: bool) -> JsonObject:
        """Add the coordinates of the run at `index`, and return its view."""
        name = run.embedding.name
        new_coordinates = self.new.coordinates[index] if self.new else None
        coordinates = self._append_new(run.plotted_coordinates, new_coordinates)
        keys = []
        for number, values in enumerate(coordinates.T[:MAX_COORDINATE_COUNT], 1):
            keys.append(f"run {index} coordinate {number}")
            self.columns[keys[-1]] = encode_numbers(
                f"coordinate {number} of {name}" if shows_name else f"coordinate {number}",
                values,
                shortTitle=str(number),
                csvName=f"dim_{number} ({name})" if shows_name else f"dim_{number}",
            )
        notes = []
        if has_separate_embeddings(run.model):
            notes.append("Distances between components are arbitrary.")
        density = None
        if self.plotted.weights.mean() > MIN_DENSITY_ROW_RATIO:
            occupancy = self.plotted.occupancies[index]
            if occupancy.density is not None:
                grid = occupancy.strata
                density = encode_density(occupancy.density, grid.lower_bounds, grid.upper_bounds)
        view = _build_view(name, " ".join(notes), keys, shown_count=2)
        return view | {"density": density, "fit": _encode_fit(run.embedding)}

    def add_pca_view(self, pca: EmbeddingMetrics) -> JsonObject:
        """Add the baseline's coordinates, and return its view."""
        keys = self._add_principal_components(pca.coordinates.shape[1])
        return _build_view("PCA", "", keys, shown_count=2) | {"fit": _encode_fit(pca)}

    def add_input_view(self, run: RunMetrics) -> JsonObject:
        """Add the input's columns, principal components or Isomap coordinates. Return its view."""
        values = self.report_input.sample.values
        note = ""
        if values is None:
            assert run.isomap_coordinates is not None
            note = "Isomap's first coordinates, since the input is distances."
            keys = [f"Isomap coordinate {i + 1}" for i in range(run.isomap_coordinates.shape[1])]
            for key, column in zip(keys, run.isomap_coordinates.T, strict=True):
                self.columns[key] = encode_numbers(key, self._append_new(column, None))
        elif values.shape[1] <= 3:
            keys = [self._add_feature(column) for column in range(values.shape[1])]
        else:
            keys = self._add_principal_components(3)
            variance = self.report_input.pca(values)[:, :3].var(axis=0).sum()
            fraction = variance / (values.var(axis=0, dtype=np.float64).sum() or 1)
            note = f"Its first three principal components have {fraction:.0%} of the variance."
        return _build_view("Input", note, keys, shown_count=3)

    def add_components(self, runs: list[RunMetrics]) -> list[str]:
        """Add each run's connected components, and return their keys."""
        keys = [f"run {index} component" for index in range(len(runs))]
        for key, run in zip(keys, runs, strict=True):
            title = f"component in {run.embedding.name}" if len(runs) > 1 else "component"
            labels = run.component_labels.tolist() + [None] * self.new_count
            self.columns[key] = encode_texts(title, labels)
        return keys

    def add_magnifications(self, runs: list[RunMetrics]) -> list[str]:
        """Add each run's magnification, if it has one, and return their keys."""
        keys = []
        for index, run in enumerate(runs):
            if run.magnification is None or not (run.magnification > 0).any():
                continue
            relative = np.where(run.magnification > 0, run.magnification, np.nan)
            relative /= np.nanmedian(relative)
            # Span at least 0.5 to 2, or the rounding error of constant values would fill the scale.
            low, high = np.nanquantile(relative, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION])
            limit = float(max(1 / low, high, 2))
            keys.append(f"run {index} magnification")
            self.columns[keys[-1]] = encode_numbers(
                f"relative magnification{f' in {run.embedding.name}' if len(runs) > 1 else ''}",
                self._append_new(relative, None),
                isLogScale=True,
                colorLimits=[1 / limit, limit],
            )
        return keys

    def add_features(self, runs: list[RunMetrics]) -> list[str]:
        """Add the columns that correlate most with the first coordinates, then random ones."""
        column_count = len(self.report_input.column_names)
        correlated = [
            column for run in runs for result in run.correlations[:3] for column in result.columns
        ]
        random_columns = sample_indices(column_count, MAX_COLOR_COLUMNS, seed=0).tolist()
        selected = list(dict.fromkeys(correlated + random_columns))[:MAX_COLOR_COLUMNS]
        return [self._add_feature(column) for column in sorted(selected)]

    def _add_feature(self, column: int) -> str:
        assert self.plotted.values is not None
        new_values = self.new.values if self.new else None
        values = self._append_new(
            np.where(self.plotted.has_values, self.plotted.values[:, column], np.nan),
            None if new_values is None else new_values[:, column],
        )
        key = f"feature {column}"
        self.columns[key] = encode_numbers(self.report_input.column_names[column], values)
        return key

    def _add_principal_components(self, count: int) -> list[str]:
        assert self.plotted.values is not None
        pca = self.report_input.pca
        new_values = self.new.values if self.new else None
        components = self._append_new(
            np.where(self.plotted.has_values[:, None], pca(self.plotted.values), np.nan),
            None if new_values is None else pca(new_values),
        )
        keys = []
        for number, values in enumerate(components.T[: min(count, MAX_COORDINATE_COUNT)], 1):
            keys.append(f"PC {number}")
            self.columns[keys[-1]] = encode_numbers(keys[-1], values, shortTitle=str(number))
        return keys

    def _append_new(self, training_values: Array, new_values: Array | None) -> Array:
        """Return the values of all points. Without `new_values`, the new rows have NaN."""
        if new_values is None:
            new_values = np.full((self.new_count, *training_values.shape[1:]), np.nan)
        return np.concatenate([training_values, new_values])


def _build_view(title: str, note: str, keys: list[str], shown_count: int) -> JsonObject:
    """Return a view of the columns `keys`, which opens with the first `shown_count`."""
    menus = [
        {
            "options": ["", *keys] if axis == 2 else keys,  # a view without a z axis is flat
            "selected": key if axis < shown_count else "",
        }
        for axis, key in enumerate(keys[:3])
    ]
    return {
        "title": title,
        "note": note,
        "keepsAspect": True,
        "columnKeys": keys,
        "axisMenus": menus,
    }


def _encode_fit(embedding: EmbeddingMetrics) -> JsonObject | None:
    """Encode what the page needs to say how much of the geodesic distances some axes explain."""
    if embedding.residual_variance is None:
        return None
    geodesics, differences = _sample_pairs(embedding.pairs)
    scale = geodesics.max(initial=0) or 1
    differences /= np.abs(differences).max(initial=0) or 1
    return {
        "explainedVariance": 1 - embedding.residual_variance,
        "dimensionCount": differences.shape[1],
        "geodesics": encode_array(geodesics / scale, "<f4"),
        "differences": [encode_array(each, "<f4") for each in differences.T[:MAX_COORDINATE_COUNT]],
    }


def _sample_pairs(pairs: GeodesicPairs) -> tuple[Array, Array]:
    """Return the geodesic distances and coordinate differences of random connected pairs."""
    rng = np.random.default_rng(0)
    # Pairs in different components are discarded, so more are drawn than are kept.
    sources, targets = (
        rng.choice(
            len(nodes.weights), 20 * GEODESIC_PAIR_COUNT, p=nodes.weights / nodes.weights.sum()
        )
        for nodes in (pairs.sources, pairs.targets)
    )
    is_connected = pairs.sources.merged_labels[sources] == pairs.targets.merged_labels[targets]
    # A row is paired with its duplicates, but not with itself.
    is_same_node = pairs.sources.nodes[sources] == pairs.targets.nodes[targets]
    is_same_row = is_same_node & (rng.random(len(sources)) * pairs.sources.weights[sources] < 1)
    kept = np.flatnonzero(is_connected & ~is_same_row)[:GEODESIC_PAIR_COUNT]
    sources = sources[kept]
    targets = targets[kept]
    differences = pairs.sources.coordinates[sources] - pairs.targets.coordinates[targets]
    return pairs.distances[pairs.landmark_indices[sources], targets], differences
