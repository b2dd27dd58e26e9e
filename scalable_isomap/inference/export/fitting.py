"""Growing a compact model until it reproduces `transform` on held-out training rows."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import NearestNeighbors

from scalable_isomap.config.options import format_option
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.features.scaling import NormalizeRowsStep
from scalable_isomap.features.steps import Step
from scalable_isomap.inference.export.compact import (
    CenterRowsStep,
    CompactModel,
    MaskCodeStep,
    NeighborNovelty,
    PatchNovelty,
)
from scalable_isomap.inference.export.local_models import LocalModels, find_cells, fit_local_models
from scalable_isomap.inference.novelty import NoveltyDetector, estimate_calibration
from scalable_isomap.inference.resources import reserve_query_memory
from scalable_isomap.inference.transform import transform_rows
from scalable_isomap.io.missing_values import CodeMaskedRows, mask_fitted_codes
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: The compact model is fitted and tested on up to this many rows, or as many as fill these bytes.
MAX_SAMPLE_SIZE = 2**16
MAX_SAMPLE_BYTES = 2**25
HELD_OUT_FRACTION = 0.2
#: Fewer rows than this leave too few to measure an error on.
MIN_ROW_COUNT = 10
#: A smaller sample is filled up with points between its rows, which `transform` labels.
MIN_FITTED_POINT_COUNT = 2**13
INITIAL_PROTOTYPE_COUNT = 4
GROWTH_FACTOR = 1.4
MIN_POINTS_PER_PROTOTYPE = 8
#: Growth ends after this many rounds in which the error has not fallen by `MIN_IMPROVEMENT`.
MAX_STALLED_ROUND_COUNT = 6
MIN_IMPROVEMENT = 0.03
#: With up to this many rows, the export keeps them all and scores novelty as the model does.
MAX_REFERENCE_ROW_COUNT = 2**14
#: Otherwise it grows, up to `MAX_PATCH_COUNT`, until it flags this fraction of the probes that the
#: model scores above `CLEAR_SCORE`.
MIN_DETECTION_RATE = 0.95
CLEAR_SCORE = 3
MAX_PATCH_COUNT = 1024
#: Fewer patches flag the corners of even a flat manifold.
MIN_PATCH_COUNT = 32
PROBE_COUNT = 4096


@dataclass(frozen=True)
class CompactFit:
    """A compact model, and how well it reproduces the fitted one."""

    model: CompactModel
    #: The root-mean-square error on held-out rows, as a fraction of the embedding's radius.
    error: float
    #: The fraction of clearly novel probes that it flags. None if its score is the model's own.
    detection_rate: float | None


def fit_compact_model(
    context: ExecutionContext,
    model: Model,
    tolerance: float,
    false_alarm_rate: float,
    is_small_enough: Callable[[CompactModel], bool],
) -> CompactFit:
    """Return the first compact model within `tolerance`, or raise InputError if none is allowed."""
    fitter = _Fitter(context, model, false_alarm_rate)
    least_error = math.inf
    stalled_count = 0
    accepted = None
    for local_models in fitter.iter_local_models():
        fit = fitter.build_fit(local_models, is_small_enough)
        if fit is None:
            if accepted:
                return accepted
            raise _make_refusal(tolerance, least_error, is_size_exceeded=True)
        if fit.error <= tolerance:
            accepted = fit
            count = len(local_models.prototypes)
            if fit.detection_rate is None or count * GROWTH_FACTOR > MAX_PATCH_COUNT:
                break
            if fit.detection_rate >= MIN_DETECTION_RATE and count >= MIN_PATCH_COUNT:
                break
        is_stalled = not accepted and fit.error > (1 - MIN_IMPROVEMENT) * least_error
        # Until prototypes separate the layers of a fold, more of them do not lower the error.
        can_stall = len(local_models.prototypes) >= MIN_PATCH_COUNT
        stalled_count = stalled_count + 1 if is_stalled and can_stall else 0
        least_error = min(least_error, fit.error)
        if stalled_count == MAX_STALLED_ROUND_COUNT:
            break
    if accepted is None:
        raise _make_refusal(tolerance, least_error, is_size_exceeded=False)
    return accepted


def _make_refusal(tolerance: float, least_error: float, is_size_exceeded: bool) -> InputError:
    size_option = format_option("max_size")
    if least_error == math.inf:
        return InputError(f"even the smallest export of this model exceeds {size_option}; raise it")
    digit_count = 1 - math.floor(math.log10(least_error))
    feasible = math.ceil(least_error * 10**digit_count) / 10**digit_count
    cause = f"within {size_option}" if is_size_exceeded else "of any size"
    alternative = f", or raise {size_option}" if is_size_exceeded else ""
    return InputError(
        f"no export {cause} meets {format_option('tolerance', tolerance)}, so nothing was written: "
        f"the least error on held-out rows is {least_error:.2%} of the embedding's radius; pass "
        f"{format_option('tolerance', feasible)}{alternative}"
    )


class _Fitter:
    """A model's sampled rows with their coordinates, split into fitted and held-out ones."""

    def __init__(self, context: ExecutionContext, model: Model, false_alarm_rate: float) -> None:
        self.context = context
        self.model = model
        self.false_alarm_rate = false_alarm_rate
        self.rng = np.random.default_rng(0)
        self.steps = _list_steps(model)
        index = model.row_index
        if not index.stores_rows:
            raise InputError("a model of precomputed distances has no rows to export; fit on rows")
        if len(index) < MIN_ROW_COUNT:
            raise InputError(
                f"the model has {len(index)} distinct rows, and an export needs {MIN_ROW_COUNT} "
                "to measure its error; fit on more rows"
            )
        self.max_point_count = max(MAX_SAMPLE_BYTES // (8 * model.column_count), 256)
        count = min(len(index), MAX_SAMPLE_SIZE, self.max_point_count)
        point_bytes = 8 * model.column_count * min(MAX_SAMPLE_SIZE, self.max_point_count)
        # The points are held while they are scored, so one refusal names the whole need.
        scoring = estimate_calibration(model)
        estimate = replace(
            scoring,
            stage="export",
            serial_bytes=scoring.shared_bytes + 8 * point_bytes,
            shared_bytes=scoring.shared_bytes + 2 * point_bytes,
        )
        reserve_query_memory(context, estimate, model)
        self.detector = NoveltyDetector(
            context, model, model.windows, model.features.residual_sample
        )
        self.nodes = self.rng.choice(len(index), count, replace=False)
        rows = self._read_rows(self.nodes)
        self.origin = np.median(rows, axis=0).astype(np.float32)
        self.held_out_rows, fitted_rows = np.split(rows, [math.ceil(HELD_OUT_FRACTION * count)])
        fitted_rows = np.vstack([fitted_rows, self._draw_nearby_points(fitted_rows)])
        self.points = fitted_rows - self.origin
        self.targets = self._transform_points(fitted_rows)
        self.held_out_points = _round_input(self.steps, self.held_out_rows) - self.origin
        self.held_out_targets = self._transform_points(self.held_out_rows)
        sampled_targets = np.vstack([self.held_out_targets, self.targets])[:count]
        self.radius = float(np.sqrt(sampled_targets.var(axis=0).sum())) or 1.0

    def iter_local_models(self) -> Iterator[LocalModels]:
        """Yield ever more prototypes, seeded where the error or the distance to them is large."""
        points = self.points
        rank = max(min(self.targets.shape[1] + 2, points.shape[1] - 1), 1)
        seeds = points[:INITIAL_PROTOTYPE_COUNT]
        count = len(seeds)
        while True:
            local_models = fit_local_models(points, self.targets, seeds, rank)
            yield local_models
            count = math.ceil(GROWTH_FACTOR * count)
            if count * MIN_POINTS_PER_PROTOTYPE > len(points):
                return
            coordinates, distances, _ = local_models.evaluate_points(points)
            errors = np.linalg.norm(coordinates - self.targets, axis=1)
            weights = sum(v / (v.mean() or 1) for v in (errors, errors**2, distances**2))
            keys = weights / self.rng.standard_exponential(len(points))
            added = np.argsort(-keys)[: count - len(local_models.prototypes)]
            seeds = np.vstack([local_models.prototypes, points[added]])

    def build_fit(
        self, local_models: LocalModels, is_small_enough: Callable[[CompactModel], bool]
    ) -> CompactFit | None:
        """Return the fit with the best novelty score that is small enough, or None."""
        local_models = self._allow_for_residuals(local_models)
        coordinates, observed, expected = local_models.evaluate_points(self.held_out_points)
        squared_errors = np.square(coordinates - self.held_out_targets).sum(axis=1)
        error = float(np.sqrt(squared_errors.mean())) / self.radius
        if self._neighbor_novelty:
            compact = self._build_model(local_models, self._neighbor_novelty)
            if is_small_enough(compact):
                return CompactFit(compact, error, None)
        ratios = self._compute_ratios(observed, expected)
        threshold = self._compute_threshold(ratios)
        novelty = PatchNovelty(local_models.bases, local_models.scales, threshold)
        compact = self._build_model(local_models, novelty)
        if not is_small_enough(compact):
            return None
        detection_rate = 1.0
        if len(self._novel_probes):
            ratios = self._compute_ratios(*local_models.evaluate_points(self._novel_probes)[1:])
            detection_rate = float(np.mean(ratios > threshold))
        return CompactFit(compact, error, detection_rate)

    def _allow_for_residuals(self, local_models: LocalModels) -> LocalModels:
        """Widen the patches of rows that an update added with large PCA residuals."""
        sample = self.model.features.residual_sample
        if sample is None or len(sample.added_rows) == 0:
            return local_models
        excess_norms = sample.get_excess_norms(self.model.get_input_rows(self.nodes))
        cells = find_cells(self._read_rows(self.nodes) - self.origin, local_models.prototypes)
        count = len(local_models.scales)
        means = np.bincount(cells, excess_norms, count) / np.bincount(cells, None, count).clip(1)
        return replace(local_models, scales=np.hypot(local_models.scales, means))

    def _build_model(
        self, local_models: LocalModels, novelty: NeighborNovelty | PatchNovelty
    ) -> CompactModel:
        windows = self.model.windows
        return CompactModel(
            column_names=_list_column_names(self.model),
            window_length=windows.length if windows else 1,
            steps=self.steps,
            origin=self.origin,
            prototypes=local_models.prototypes,
            coordinates=local_models.coordinates,
            jacobians=local_models.jacobians,
            novelty=novelty,
            median_residual=None if self._residuals is None else self._median_residual,
        )

    @cached_property
    def _residuals(self) -> Array | None:
        """The PCA residuals of a sample of the training rows."""
        sample = self.model.features.residual_sample
        return None if sample is None else sample.norms[np.isfinite(sample.norms)]

    @cached_property
    def _median_residual(self) -> float:
        if self._residuals is None:
            return 0.0
        return float(self.detector.median_residual / self.detector.residual_scale)

    def _compute_threshold(self, ratios: Array) -> float:
        return float(np.quantile(ratios, 1 - self.false_alarm_rate, method="higher")) or 1.0

    def _compute_ratios(self, observed: Array, expected: Array) -> Array:
        """Return scores before the threshold. Points get the residuals of arbitrary rows."""
        residuals = 0 if self._residuals is None else np.resize(self._residuals, len(observed))
        return np.asarray(np.hypot(observed, residuals) / np.hypot(expected, self._median_residual))

    @cached_property
    def _neighbor_novelty(self) -> NeighborNovelty | None:
        index = self.model.row_index
        is_euclidean = index.metric.name == "euclidean" and not index.metric.params
        if not is_euclidean or len(index) > min(MAX_REFERENCE_ROW_COUNT, self.max_point_count):
            return None
        detector = self.detector
        rows = self._read_rows(np.arange(len(index)))
        # Each row is its own nearest, so scoring them makes the detector measure every one.
        detector.score_rows(self.context, as_rows(rows), None, self.false_alarm_rate)
        if not (len(detector.training_ratios) and np.isfinite(detector.knn_distances).all()):
            return None
        return NeighborNovelty(
            rows=(rows - self.origin).astype(np.float32),
            scales=detector.knn_distances,
            neighbor_count=detector.neighbor_count,
            threshold=self._compute_threshold(detector.training_ratios),
        )

    @cached_property
    def _novel_probes(self) -> Array:
        """Points near the rows, toward other rows or in any direction, that are clearly novel."""
        rows = self.held_out_rows
        count = min(PROBE_COUNT, self.max_point_count)
        starts, ends = rows[self.rng.integers(len(rows), size=(2, count))]
        offsets = ends - starts
        offsets[::2] = self.rng.standard_normal(offsets[::2].shape) * offsets.std()
        probes = starts + 10 ** self.rng.uniform(-2, 0, (count, 1)) * offsets
        scores, _ = self.detector.score_rows(
            self.context, as_rows(probes), None, self.false_alarm_rate
        )
        for step in _list_metric_steps(self.model):
            probes = step(probes)
        return np.asarray(probes[scores > CLEAR_SCORE] - self.origin)

    def _read_rows(self, nodes: Array) -> Array:
        rows = self.model.row_index.get_rows(nodes.astype(np.int32))
        rows = rows.toarray() if issparse(rows) else rows
        return np.array(rows[:, : self.model.column_count], np.float64)

    def _draw_nearby_points(self, rows: Array) -> Array:
        """Return rows that are displaced by part of the difference between two neighbors."""
        count = min(MIN_FITTED_POINT_COUNT, self.max_point_count) - len(rows)
        if count <= 0:
            return rows[:0]
        search = NearestNeighbors(n_neighbors=min(8, len(rows) - 1)).fit(rows)
        neighbors = search.kneighbors(return_distance=False)
        sources = np.arange(count) % len(rows)
        first, second = neighbors[sources, self.rng.integers(neighbors.shape[1], size=(2, count))]
        points = rows[sources] + self.rng.uniform(0, 0.5, (count, 1)) * (rows[first] - rows[second])
        for step in _list_metric_steps(self.model):
            points = step(points)
        return np.asarray(points)

    def _transform_points(self, points: Array) -> Array:
        with warnings.catch_warnings(action="ignore", category=EmbeddingWarning):
            return transform_rows(self.context, self.model, as_rows(points))


def _list_steps(model: Model) -> tuple[Step, ...]:
    """Return every step from the input values to the rows that the model's index holds."""
    masks = []
    metadata = model.input_metadata
    if isinstance(metadata, FileInputMetadata):
        placeholder = as_rows(np.zeros((1, model.features.column_count)))
        rows = mask_fitted_codes(
            placeholder, metadata.layout, metadata.options.get("missing_values")
        )
        if isinstance(rows, CodeMaskedRows):
            masks = [
                MaskCodeStep(np.where(is_declared, code, np.nan).astype(np.float32))
                for code, is_declared in rows.columns_by_code.items()
            ]
    return (*masks, *model.features.steps, *_list_metric_steps(model))


def _list_metric_steps(model: Model) -> list[Step]:
    steps_by_metric: dict[str, list[Step]] = {
        "cosine": [NormalizeRowsStep()],
        "correlation": [CenterRowsStep(), NormalizeRowsStep()],
    }
    return steps_by_metric.get(model.row_index.metric.name, [])


def _list_column_names(model: Model) -> tuple[str, ...]:
    metadata = model.input_metadata
    count = model.features.column_count // (model.windows.length if model.windows else 1)
    if isinstance(metadata, FileInputMetadata):
        names = tuple(metadata.layout.list_features())
    else:
        names = metadata.column_names or ()
    return names if len(names) == count else tuple(map(str, range(1, count + 1)))


def _round_input(steps: tuple[Step, ...], rows: Array) -> Array:
    """Return `rows` as they are from float32 input, as far back as the steps can be inverted."""
    if not steps or not hasattr(steps[-1], "invert"):
        return rows.astype(np.float32).astype(np.float64)
    return np.asarray(steps[-1](_round_input(steps[:-1], steps[-1].invert(rows))))
