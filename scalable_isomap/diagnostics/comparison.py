"""Choosing a method: one fit of each on a shared neighbor graph, and its assessment."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.config.methods import METHOD_PACKAGES
from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.diagnostics.assessment.checks import assess_evidence
from scalable_isomap.diagnostics.assessment.evidence import Evidence
from scalable_isomap.diagnostics.assessment.results import HEADLINES, Assessment
from scalable_isomap.diagnostics.assessment.sample import draw_sample, estimate_assessment_resources
from scalable_isomap.diagnostics.labels import encode_labels
from scalable_isomap.diagnostics.separation import compute_neighbor_accuracy
from scalable_isomap.errors import BudgetError, ConvergenceError, InputError
from scalable_isomap.features.input_metadata import ArrayInputMetadata
from scalable_isomap.methods.base import Method, get_method, get_result_parameters, resolve_method
from scalable_isomap.methods.isomap.fitting import fit_pilot_embedding
from scalable_isomap.methods.model import EmbeddingResult, Model
from scalable_isomap.methods.multiscale.fitting import EmbeddedGraph, embed_rows
from scalable_isomap.methods.parallel_field.definition import PARALLEL_FIELD
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize

#: A method with one of these parameters sets its own neighbor counts, and cannot share a graph.
OWN_GRAPH_PARAMETERS = frozenset({"n_members", "perplexity"})
#: Scores within this of the best are a tie, which a method that preserves distances wins.
SCORE_TOLERANCE = 0.002

type LabelReader = Callable[[Array], Array | None]


@dataclass(frozen=True)
class MethodTrial:
    """The scores of one method. A score that does not apply is NaN."""

    method: Method
    assessment: Assessment
    trustworthiness: float
    #: The leave-one-out 1-nearest-neighbor accuracy in the embedding.
    accuracy: float


@dataclass(frozen=True)
class Comparison:
    """The trials of all methods. ``str(comparison)`` formats them as a table."""

    trials: tuple[MethodTrial, ...]
    #: For each method that gave no embedding, the error's message.
    failures: dict[str, str]
    recommended: MethodTrial
    #: A clause that states the criterion by which it was selected.
    reason: str

    def __str__(self) -> str:
        has_labels = not np.isnan(self.recommended.accuracy)
        header = "method          verdict       true R²  trustworthiness"
        lines = [header + has_labels * "  accuracy"]
        for trial in self.trials:
            r2 = trial.assessment.min_r2
            lines.append(
                f"{trial.method.name:<16}{trial.assessment.level:<12}"
                f"{'-' if np.isnan(r2) else f'{r2:.4f}':>9}{trial.trustworthiness:>17.4f}"
                + has_labels * f"{trial.accuracy:>10.3f}"
                + (trial is self.recommended) * "  <-"
            )
        lines += [f"{name:<16}not fitted: {message}" for name, message in self.failures.items()]
        option = format_option("method", self.recommended.method.name)
        lines.append(f"recommended: {option}, which {self.reason}")
        lines += [f"  {line}" for line in self.recommended.assessment.format_problems()]
        return "\n".join(lines)


def compare_methods(
    context: ExecutionContext, rows: Rows, settings: Settings, get_labels: LabelReader
) -> Comparison:
    """Fit every method that embeds one graph in one chart, and recommend one.

    `get_labels` maps row indices to their labels, or to None.
    """
    methods = {}
    failures = {}
    for method in map(get_method, METHOD_PACKAGES):
        if method.has_single_chart and OWN_GRAPH_PARAMETERS.isdisjoint(method.parameter_names):
            try:
                methods[method.name] = resolve_method(replace(settings, method=method.name))
            except InputError as error:
                failures[method.name] = str(error)
    # Parallel field embedding takes the level at which noise and sampling distort it least.
    first = methods.get(PARALLEL_FIELD.name) or resolve_method(settings)
    embedded = embed_rows(context, rows, first, replace(settings, method=first.name))
    graph = embedded.graph
    dimension_count = embedded.result.coordinates.shape[1]
    pilot = fit_pilot_embedding(context, graph, settings.random_state)
    size = ProblemSize(
        row_count=len(graph.index),
        column_count=rows.shape[1],
        row_bytes=graph.index.row_bytes,
        edge_count=graph.neighbors.edge_count,
        dimension_count=dimension_count,
        index_bytes=0,
    )

    def fit_method(method: Method, settings: Settings) -> EmbeddingResult:
        if method is first:
            return embedded.result
        method = resolve_method(settings)  # now that the dimension count is known
        if embedded.quantization:
            settings = method.get_prototype_settings(settings)
        context.reserve_memory(method.estimate_resources(size, settings))
        return method.fit(context, graph, settings, pilot)

    trials = []
    for name, method in methods.items():
        context.progress.log_message(f"method = {name}")
        method_settings = replace(settings, method=name, n_components=dimension_count)
        try:
            fitted = replace(embedded, result=fit_method(method, method_settings))
        except (BudgetError, ConvergenceError, InputError) as error:
            failures[name] = str(error)
            continue
        trials.append(_score_fit(context, fitted, rows, method_settings, get_labels))
    return Comparison(tuple(trials), failures, *_select_best_trial(trials))


def _score_fit(
    context: ExecutionContext,
    fitted: EmbeddedGraph,
    rows: Rows,
    settings: Settings,
    get_labels: LabelReader,
) -> MethodTrial:
    """Score the graph's nodes. A prototype has the label of its seed row."""
    method = get_method(settings.method)
    model = Model(
        parameters=get_result_parameters(method, settings),
        column_count=rows.shape[1],
        graph=fitted.graph,
        result=fitted.result,
        warnings=(),
        timings=(),
        input_metadata=ArrayInputMetadata(),
    )
    context.reserve_memory([estimate_assessment_resources(model)])
    evidence = Evidence(model, draw_sample(context, model))
    sample = evidence.sample
    labels = get_labels(fitted.graph.index.node_mapping.node_to_row.take(sample.nodes))
    accuracy = np.nan
    if labels is not None:
        accuracy = compute_neighbor_accuracy(sample.embedding, encode_labels(labels)[1])
    trustworthiness = evidence.rank_scores[0] if evidence.has_geometry else 1.0
    return MethodTrial(method, assess_evidence(evidence), trustworthiness, accuracy)


def _select_best_trial(trials: list[MethodTrial]) -> tuple[MethodTrial, str]:
    """Return the recommended trial, and the reason for it."""
    if not np.isnan(trials[0].accuracy):
        return max(trials, key=lambda trial: trial.accuracy), "separates the classes best"
    best_level = max((trial.assessment.level for trial in trials), key=list(HEADLINES).index)
    trials = [trial for trial in trials if trial.assessment.level == best_level]
    scores = np.array([trial.assessment.min_r2 for trial in trials])
    reason = "recovers the true coordinates best"
    if np.isnan(scores).all():
        scores = np.array([trial.trustworthiness for trial in trials])
        reason = "is the most trustworthy of those with the best verdict"
    tied = np.flatnonzero(scores >= np.nanmax(scores) - SCORE_TOLERANCE)
    best = max(tied, key=lambda index: (trials[index].method.preserves_distances, scores[index]))
    return trials[best], reason
