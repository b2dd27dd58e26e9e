"""Choosing `n_neighbors`: fits for several values of k that share one neighbor search."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Rows
from scalable_isomap.diagnostics.geodesic import GeodesicPairs
from scalable_isomap.diagnostics.inputs import open_temporary_context
from scalable_isomap.diagnostics.labels import encode_labels, validate_labels
from scalable_isomap.diagnostics.ranks import trustworthiness
from scalable_isomap.diagnostics.sampling import RowSample
from scalable_isomap.diagnostics.separation import compute_neighbor_accuracy
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import (
    NeighborGraph,
    build_graph_from_neighbors,
    build_neighbor_graph,
)
from scalable_isomap.graph.sampling_defects import find_sampling_defect
from scalable_isomap.methods.base import get_method, resolve_method
from scalable_isomap.methods.extension import interpolate_values
from scalable_isomap.methods.interpolation import Interpolator, fit_interpolation
from scalable_isomap.methods.isomap.fitting import fit_pilot_embedding
from scalable_isomap.methods.multiscale.fitting import embed_rows
from scalable_isomap.methods.multiscale.policy import choose_sample_size, resolve_input_graph_size
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.search import NeighborLists, truncate_neighbors
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: The values of k that are tried unless `ks` is given.
DEFAULT_KS = (5, 6, 8, 10, 12, 15, 18, 22, 26, 30)
#: Prototypes are chosen once, at the tried k that is nearest to this default of the estimators.
REFERENCE_K = 12
#: Every k is scored on the same sample of at most this many rows.
MAX_SCORED_ROWS = 5000
#: Query rows of the trustworthiness, which are the same for every k.
QUERY_COUNT = 256
#: Neighborhood size of the trustworthiness.
TRUSTWORTHINESS_NEIGHBOR_COUNT = 10
#: A larger k only straightens geodesics, unless it adds short circuits. So they start where
#: Isomap's residual variance exceeds this multiple of its minimum over smaller k.
SHORT_CIRCUIT_RATIO = 2.5
#: The residual variance must also exceed that minimum by this much.
MIN_SHORT_CIRCUIT_INCREASE = 0.002
#: A graph is fragmented if its minor components hold this much more of the nodes than at the
#: largest k.
MAX_EXTRA_MINOR_FRACTION = 0.02


@dataclass(frozen=True)
class SweepTrial:
    """The metrics of the fit with one value of k; see `sweep_neighbors`.

    Attributes
    ----------
    k : int
        The number of neighbors.
    components : int
        Number of connected components of the neighbor graph before bridging.
    parts : int
        Number of components after bridging, which are embedded side by side.
    body_share : float
        Fraction of the nodes that lie in major components, which determine the embedding.
    residual_variance : float
        Residual variance of the embedding. NaN for k-manifolds.
    graph_residual_variance : float
        Isomap's residual variance on the same graph, which rates the graph for any method.
    trustworthiness : float
        Trustworthiness at 10 neighbors. NaN for precomputed distances.
    accuracy : float or None
        Leave-one-out 1-nearest-neighbor accuracy in the embedding. None without labels.
    has_short_circuits : bool
        Whether `k` is at or above the first value at which short circuits were detected.
    """

    k: int
    components: int
    parts: int
    body_share: float
    residual_variance: float
    graph_residual_variance: float
    trustworthiness: float
    accuracy: float | None
    has_short_circuits: bool = False


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep_neighbors`. ``str(result)`` formats it as a table.

    Attributes
    ----------
    trials : tuple of SweepTrial
        One trial for each k, in ascending order.
    recommended : int
        The recommended `n_neighbors`.
    reason : str
        A clause that states the criterion by which it was selected.
    """

    trials: tuple[SweepTrial, ...]
    recommended: int
    reason: str

    def __str__(self) -> str:
        header = "   k  components  residual variance  trustworthiness"
        if self.trials[0].accuracy is not None:
            header += "  accuracy"
        footer = f"recommended: k = {self.recommended}, {self.reason}"
        return "\n".join([header, *map(self._format_trial, self.trials), footer])

    def _format_trial(self, trial: SweepTrial) -> str:
        line = (
            f"{trial.k:>4}{trial.components:>12,}{trial.residual_variance:>19.4f}"
            f"{trial.trustworthiness:>17.4f}"
        )
        if trial.accuracy is not None:
            line += f"{trial.accuracy:>10.3f}"
        if trial.has_short_circuits:
            line += "  short circuits"
        if trial.k == self.recommended:
            line += "  <-"
        return line


def sweep_neighbors(
    X: Any, ks: Iterable[int] | None = None, *, labels: Any = None, **parameters: Any
) -> Sweep:
    """Embed `X` with several values of `n_neighbors`, and recommend one.

    The neighbors are searched once, at the largest k. Short circuits are reported, not pruned. If
    `graph_size` gives prototypes, because the rows are oversampled or too many, every k uses the
    same prototypes, and is scored on interpolated rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The input.
    ks : iterable of int, optional
        The values to try. The default is those of ten values from 5 to 30 that the method accepts.
    labels : array-like of shape (n_samples,), optional
        The class of each row. If given, k is selected by nearest-neighbor accuracy.
    **parameters
        Estimator parameters, with `method` as on the command line. Isomap uses 32 landmarks unless
        `n_landmarks` is given.

    Returns
    -------
    Sweep
        The metrics for each k, and the recommended k.

    Notes
    -----
    Short circuits start at the first k whose Isomap residual variance exceeds
    ``max(2.5 * best, best + 0.002)``, where ``best`` is the minimum over smaller k. The
    recommendation is below that k. Without labels it is, among the graphs that are not fragmented,
    the one with the least residual variance for Isomap and its ensemble, and the one with the
    highest trustworthiness for other methods.
    """
    rows = as_rows(X)
    get_labels = None if labels is None else validate_labels(labels, len(rows)).take
    with open_temporary_context(parameters) as (context, settings):
        return run_sweep(context, rows, settings, validate_ks(ks, settings), get_labels)


def validate_ks(ks: Iterable[int] | None, settings: Settings) -> list[int]:
    """Validate `ks` for the method in `settings`, and return its distinct values in order."""
    if settings.radius is not None:
        raise InputError(
            f"a sweep varies the neighbor count; omit {format_option('radius', settings.radius)}"
        )
    if ks is None:
        min_k = get_method(settings.method).get_min_neighbor_count(settings.dimension_count)
        ks = [k for k in DEFAULT_KS if k >= min_k] or [min_k]
    ks = list(ks)
    if not ks or not all(isinstance(k, int | np.integer) for k in ks):
        raise InputError(f"ks must be one or more integers, got {ks}")
    for k in ks:
        resolve_method(replace(settings, n_neighbors=k))
    return sorted(set(map(int, ks)))


def run_sweep(
    context: ExecutionContext,
    rows: Rows,
    settings: Settings,
    ks: list[int],
    get_labels: Callable[[Array], Array | None] | None,
) -> Sweep:
    """Run the sweep for validated, ascending `ks`. `get_labels` maps row indices to labels."""
    method = get_method(settings.method)
    seed = settings.random_state
    graph_size = resolve_input_graph_size(method, settings, rows)
    reference_k = min(ks, key=lambda k: abs(k - REFERENCE_K))
    # A disconnected graph is a result of the sweep, and no error.
    policy = "auto" if settings.disconnected == "raise" else settings.disconnected
    settings = replace(settings, n_neighbors=ks[-1], disconnected=policy)

    search = None
    if isinstance(graph_size, str) and choose_sample_size(rows, graph_size) is None:
        search = _SharedSearch.from_index(context, index_rows(context, rows, settings), settings)
    quantization = None
    if search is None or (graph_size == "auto" and search.has_defect(context, reference_k)):
        embedded = embed_rows(context, rows, method, replace(settings, n_neighbors=reference_k))
        if quantization := embedded.quantization:
            settings = method.get_prototype_settings(settings)
        if quantization or search is None:
            search = _SharedSearch.from_index(context, embedded.graph.index, settings)

    interpolated_rows = None
    if quantization:
        index = quantization.sample_index
        sample = RowSample.from_index(index, MAX_SCORED_ROWS, seed)
        sample = sample.map_rows(quantization.sample_rows)
        # An angular metric's index has one more column than the input.
        interpolated_rows = as_rows(index.get_rows(sample.nodes)[:, : rows.shape[1]])
    else:
        sample = RowSample.from_index(search.index, MAX_SCORED_ROWS, seed)
    labels = get_labels(sample.row_indices) if get_labels else None
    class_indices = None if labels is None else encode_labels(labels)[1]
    trials = []
    for k in sorted({min(k, search.max_k) for k in ks}):
        context.progress.log_message(f"k = {k}")
        graph = search.build_graph(context, k)
        trials.append(
            _run_trial(context, graph, settings, sample, class_indices, interpolated_rows)
        )
        del graph  # release it before the next graph is built
    return _select_best_trial(_mark_short_circuits(trials), settings.method)


@dataclass(frozen=True)
class _SharedSearch:
    """The neighbor lists at the largest k, from which the graph of every other k follows."""

    index: NeighborIndex
    neighbors: NeighborLists
    #: Laplacian eigenmaps count a row among its own neighbors, so their lists are shorter.
    max_k: int
    settings: Settings

    @classmethod
    def from_index(
        cls, context: ExecutionContext, index: NeighborIndex, settings: Settings
    ) -> _SharedSearch:
        parameters = get_method(settings.method).get_graph_parameters(settings)
        graph = build_neighbor_graph(context, index, replace(parameters, disconnected="separate"))
        if graph.neighbors.k is None:
            raise InputError(
                "a sweep needs feature rows or a dense distance matrix, got a sparse graph"
            )
        return cls(index, graph.neighbors, graph.neighbor_count or 0, settings)

    def build_graph(self, context: ExecutionContext, k: int) -> NeighborGraph:
        list_length = max((self.neighbors.k or 0) - (self.max_k - k), 1)
        truncated = truncate_neighbors(context, self.neighbors, list_length)
        policy = get_method(self.settings.method).get_graph_parameters(self.settings).disconnected
        return build_graph_from_neighbors(context, self.index, truncated, k, policy)

    def has_defect(self, context: ExecutionContext, k: int) -> bool:
        """Return whether the graph at `k` has a sampling defect, so that a fit may replace it."""
        graph = self.build_graph(context, min(k, self.max_k))
        dimension_count = 2 if self.settings.chooses_dimensions else self.settings.dimension_count
        return find_sampling_defect(graph, dimension_count) is not None


def _run_trial(
    context: ExecutionContext,
    neighbor_graph: NeighborGraph,
    settings: Settings,
    sample: RowSample,
    class_indices: Array | None,
    interpolated_rows: Rows | None,
) -> SweepTrial:
    """Embed `neighbor_graph`, and score the embedding on `sample`.

    `interpolated_rows` holds the sample's rows if the graph's nodes are prototypes.
    """
    seed = settings.random_state
    method = get_method(settings.method)
    settings = method.get_sweep_settings(settings)
    pilot = fit_pilot_embedding(context, neighbor_graph, seed)
    coordinates = method.fit(context, neighbor_graph, settings, pilot).coordinates
    residual_variance = np.nan
    if method.has_single_chart:
        pairs = GeodesicPairs.from_landmark_mds(neighbor_graph, pilot, seed)
        residual_variance = pairs.assign_coordinates(coordinates.take).compute_residual_variance()
    if interpolated_rows is None:
        embedding = coordinates.take(sample.nodes)
    else:
        interpolation = fit_interpolation(context, neighbor_graph, coordinates[:])
        interpolator = Interpolator(neighbor_graph, coordinates, interpolation)
        values = interpolated_rows.read(slice(0, len(interpolated_rows)))
        embedding = interpolate_values(interpolator, interpolated_rows, values, 0).coordinates
    accuracy = None
    if class_indices is not None:
        accuracy = compute_neighbor_accuracy(embedding, class_indices)
    components = neighbor_graph.components
    curve = pilot.residual_variance
    return SweepTrial(
        k=neighbor_graph.neighbor_count or 0,
        components=components.count,
        parts=components.merged_component_count,
        body_share=float(components.is_major_component[:].mean()),
        residual_variance=residual_variance,
        graph_residual_variance=float(curve[min(coordinates.shape[1], len(curve)) - 1]),
        trustworthiness=_compute_sample_trustworthiness(sample, embedding),
        accuracy=accuracy,
    )


def _compute_sample_trustworthiness(sample: RowSample, embedding: Array) -> float:
    """Return NaN if `sample` has no feature values or fewer than 3 rows."""
    k = min(TRUSTWORTHINESS_NEIGHBOR_COUNT, (len(embedding) - 1) // 2)
    if sample.values is None or k < 1:
        return np.nan
    return float(trustworthiness(sample.values, embedding, n_neighbors=k, n_queries=QUERY_COUNT))


def _mark_short_circuits(trials: list[SweepTrial]) -> list[SweepTrial]:
    """Set `has_short_circuits` from the first trial whose graph's residual variance jumps."""
    for index, trial in enumerate(trials):
        comparable = _drop_fragmented_trials(trials[: index + 1])
        best = min(earlier.graph_residual_variance for earlier in comparable)
        threshold = max(SHORT_CIRCUIT_RATIO * best, best + MIN_SHORT_CIRCUIT_INCREASE)
        if trial.graph_residual_variance > threshold:
            marked = [replace(later, has_short_circuits=True) for later in trials[index:]]
            return trials[:index] + marked
    return trials


def _drop_fragmented_trials(trials: list[SweepTrial]) -> list[SweepTrial]:
    """Keep the trials whose graph is as connected as that of the last, which has the largest k."""
    last = trials[-1]
    min_major_fraction = last.body_share - MAX_EXTRA_MINOR_FRACTION
    return [
        trial
        for trial in trials
        if trial.parts == last.parts and trial.body_share >= min_major_fraction
    ]


def _select_best_trial(trials: list[SweepTrial], method: str) -> Sweep:
    """Recommend the best k among the trials without short circuits."""
    candidates = [trial for trial in trials if not trial.has_short_circuits]
    if candidates[0].accuracy is not None:
        best = max(candidates, key=lambda trial: trial.accuracy or 0)
        reason = "separates the classes best"
    elif get_method(method).preserves_distances or np.isnan(candidates[0].trustworthiness):
        best = min(_drop_fragmented_trials(candidates), key=lambda trial: trial.residual_variance)
        reason = "has the least residual variance"
    else:
        best = max(_drop_fragmented_trials(candidates), key=lambda trial: trial.trustworthiness)
        reason = "is the most trustworthy"
    if len(candidates) < len(trials):
        reason += f" below k = {trials[len(candidates)].k}, where short circuits start"
    return Sweep(tuple(trials), best.k, f"which {reason}")
