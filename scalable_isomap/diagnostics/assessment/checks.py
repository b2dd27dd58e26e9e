"""The checks that turn measurements into findings. docs/diagnostics.md lists them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option, format_options
from scalable_isomap.diagnostics.assessment.evidence import (
    MAX_FLAT_DIMENSION_COUNT,
    MIN_COVERAGE,
    Evidence,
)
from scalable_isomap.diagnostics.assessment.references import compute_min_r2
from scalable_isomap.diagnostics.assessment.results import HEADLINES, Assessment, Finding, Level
from scalable_isomap.diagnostics.correlations import correlate_with_row_sums
from scalable_isomap.diagnostics.dimension import is_unstructured
from scalable_isomap.methods.isomap.residual import find_elbow
from scalable_isomap.methods.multiscale.distortion import measure_distortion
from scalable_isomap.methods.parallel_field.definition import PARALLEL_FIELD
from scalable_isomap.neighbors.metric import Metric
from scalable_isomap.neighbors.search import MIN_RECALL
from scalable_isomap.runtime.executor import serial_blas

#: An embedding is trusted if it explains this fraction of the variance of every true coordinate.
MIN_TRUSTED_R2 = 0.95
#: It is unreliable if it explains less than this of one.
MIN_RELIABLE_R2 = 0.8
#: An axis is a function of the earlier ones from this `AxisAssessment.dependence`.
MIN_DEPENDENCE = 0.85
#: Under this `AxisAssessment.rank_fraction`, the embedding is locally collapsed. The eigenvectors
#: of a Laplacian are constant across the boundary, which costs them about a tenth.
MIN_RANK_FRACTION = 0.7
#: Above this `AxisAssessment.distortion`, an axis has no single scale.
MAX_AXIS_DISTORTION = 0.2
#: Zigzag paths leave Isomap with up to about this `measure_distortion` on a convex, flat manifold.
MAX_EDGE_DISTORTION = 0.25
#: An axis has collapsed if the central 90% of the nodes span under this fraction of its range.
MIN_INTERQUANTILE_RATIO = 0.15
#: That is the shape of the data if the input's own ratio is within this factor of the axis's.
MAX_CONCENTRATION_FACTOR = 2
#: A decrease of the residual variance above this, in more dimensions, is reported.
CAUTION_RESIDUAL_VARIANCE = 0.02
#: If more dimensions would remove more residual variance than this, the embedding is misleading.
UNRELIABLE_RESIDUAL_VARIANCE = 0.15
#: Below this trustworthiness or continuity, many neighbors are false or missing.
CAUTION_RANK_SCORE = 0.97
#: Below this, most are.
UNRELIABLE_RANK_SCORE = 0.85
#: Loops are counted up to this dimension. Beyond it the cells are too few to resolve one.
MAX_LOOP_DIMENSION = 3

type Check = Callable[[Evidence], Iterator[Finding]]


@serial_blas  # the matrices are small, and the verdict must not depend on the thread count
def assess_evidence(evidence: Evidence) -> Assessment:
    """Run the checks that apply to this input and method."""
    checks: list[Check]
    if not evidence.method.has_single_chart:
        checks = [_report_separate_manifolds, _check_row_sums]
    elif not evidence.has_geometry:
        checks = []
    elif evidence.flat_reference:
        checks = [_check_flat_coordinates, _check_axes]
    elif _is_noise(evidence):
        checks = [_report_noise]  # advice on the geometry of noise would mislead
    else:
        checks = [_check_geodesics, _check_axes, _check_neighborhoods, _check_row_sums]
    checks += [_check_edge_lengths, _check_collapse, _check_components, _check_recall]
    findings = [finding for check in checks for finding in check(evidence)]
    # What the fit had to repair is no concern once its result has been verified.
    is_verified = all(finding.level == "trusted" for finding in findings)
    findings += _report_repairs(evidence, "trusted" if is_verified else "caution")
    findings.sort(key=lambda finding: list(HEADLINES).index(finding.level))
    level = findings[0].level if findings else "trusted"
    return Assessment(level, tuple(findings), evidence.axes, evidence.min_r2)


def _is_noise(evidence: Evidence) -> bool:
    """Noise in the rows of a manifold also has no structure, but only at the finest scale."""
    return evidence.manifold_dimension > evidence.axis_count and (
        evidence.sample.has_rows and is_unstructured(evidence.sample.points)
    )


def _report_noise(evidence: Evidence) -> Iterator[Finding]:
    yield Finding(
        "unreliable",
        "There is no low-dimensional manifold to find.",
        "The intrinsic dimension is much the same after each column is shuffled independently. "
        "Any structure in the embedding is due to chance.",
        "Check the choice of columns, or compute features that are comparable between rows.",
    )


def _report_separate_manifolds(evidence: Evidence) -> Iterator[Finding]:
    yield Finding(
        "caution",
        "Each manifold is embedded separately.",
        "Distances between manifolds are arbitrary. Where manifolds intersect, the metrics count "
        "correctly separated rows as missing neighbors.",
        "Embed the rows of one manifold alone to assess its geometry.",
    )


def _check_flat_coordinates(evidence: Evidence) -> Iterator[Finding]:
    reference = evidence.flat_reference
    assert reference
    dimension = reference.dimension_count
    flatness = (
        f"The manifold is flat in {_format_count(dimension, 'dimension')}, to within "
        f"{reference.edge_length_error:.1%} of its local distances"
    )
    if dimension > evidence.axis_count:
        detail = f"{flatness}, so distant rows overlap in this embedding."
        yield _report_too_few_dimensions(evidence, "unreliable", dimension, detail)
        return
    r2 = evidence.min_r2
    detail = f"{flatness}. The embedding's R² for the worst of those coordinates is {r2:.3f}."
    if r2 >= MIN_TRUSTED_R2:
        if not evidence.method.preserves_distances:
            detail += " This method does not preserve the axes' relative scales."
        yield Finding("trusted", "The true coordinates are recovered.", detail)
    elif r2 >= MIN_RELIABLE_R2:
        title = f"The true coordinates are distorted (R² {r2:.2f})."
        yield Finding("caution", title, detail, *_advise_on_flat_manifold(evidence))
    else:
        title = f"A true coordinate is lost or bent (R² {r2:.2f})."
        yield Finding("unreliable", title, detail, *_advise_on_flat_manifold(evidence))
    if dimension < evidence.axis_count:
        yield Finding(
            "caution",
            f"The manifold has only {_format_count(dimension, 'dimension')}.",
            "The other axes show noise or curvature, or a width that the sample does not resolve.",
            f"Set {format_option('n_components', dimension)}.",
            {"n_components": dimension},
        )


def _advise_on_flat_manifold(evidence: Evidence) -> tuple[str, dict[str, Any]]:
    """Recommend what gave the reference coordinates: a parallel field, at the scale of cells."""
    model = evidence.model
    parameters = _get_default_graph_parameters(evidence)
    if evidence.method is not PARALLEL_FIELD:
        advice = (
            "Use parallel field embedding (ParallelFieldEmbedding, or "
            f"{format_option('method', PARALLEL_FIELD.name)}), which preserves holes, notches and "
            "thin strips"
        )
        if parameters:
            advice += f", with {format_options(**parameters)}"
        if model.graph.index.metric != Metric():
            return f"{advice}. It has no metric, so normalize the rows first.", {}
        return f"{advice}.", parameters | {"method": PARALLEL_FIELD.name}
    if not parameters and len(evidence.cells) < model.node_count:
        parameters = {"graph_size": len(evidence.cells)}
    if parameters:
        return f"Set {format_options(**parameters)}.", parameters
    return f"Run tune to choose {format_option('n_neighbors')}.", {}


def _get_default_graph_parameters(evidence: Evidence) -> dict[str, Any]:
    """Return the defaults of those parameters with which the fit turned off a graph's repairs."""
    parameters = evidence.model.parameters
    names = ("graph_size", "prune_shortcuts")
    return {name: "auto" for name in names if parameters.get(name, "auto") not in ("auto", True)}


def _check_geodesics(evidence: Evidence) -> Iterator[Finding]:
    """Judge an embedding of a manifold that has no flat coordinates against Isomap's."""
    if evidence.cells.coverage < MIN_COVERAGE:
        yield Finding(
            "caution",
            "The embedding falls into separate groups.",
            f"The largest has {evidence.cells.coverage:.0%} of the nodes. The data has clusters, "
            "or the embedding is torn.",
            "Compare only rows of one group.",
        )
        return
    reference = evidence.geodesic_reference
    axis_count = evidence.axis_count
    dimension = evidence.manifold_dimension
    # The cells follow the embedding, so their curve understates what more dimensions would gain.
    curve = evidence.model.residual_variance
    if curve is None:
        curve = reference.compute_residual_curve()
    elbow = find_elbow(curve)
    residual = curve[min(axis_count, len(curve)) - 1]
    decrease = residual - curve[elbow - 1]
    is_too_few = elbow > axis_count and decrease > CAUTION_RESIDUAL_VARIANCE
    if is_too_few:
        detail = (
            f"Isomap's residual variance falls from {residual:.2g} to {curve[elbow - 1]:.2g} in "
            f"{elbow} dimensions, so distant rows overlap in this embedding."
        )
        level: Level = "unreliable" if decrease > UNRELIABLE_RESIDUAL_VARIANCE else "caution"
        yield _report_too_few_dimensions(evidence, level, elbow, detail)

    # A closed or curved manifold needs more axes than it has dimensions, and may have them.
    has_spare_axes = dimension < axis_count
    loop_count = reference.count_loops() if dimension <= MAX_LOOP_DIMENSION else 0
    if loop_count:
        yield Finding(
            "trusted" if has_spare_axes else "caution",
            f"The data has {_format_count(loop_count, 'closed loop')}.",
            "A loop has no flat coordinates: it takes an extra axis, or its sides overlap. Short "
            "circuits also create loops.",
            "Allow two axes for each loop. If there should be none, lower "
            f"{format_option('n_neighbors')}.",
        )
    elif evidence.can_be_flat and dimension == 1:
        yield Finding(
            "caution",
            "The data is not one smooth curve.",
            "Its neighborhoods are one-dimensional, and yet no single coordinate preserves their "
            "distances. It has branches or separate scan lines, or the embedding is torn.",
        )
    elif evidence.can_be_flat:
        parameters = _get_default_graph_parameters(evidence)
        yield Finding(
            "trusted" if has_spare_axes else "caution",
            "The manifold has intrinsic curvature.",
            f"No coordinates in {_format_count(dimension, 'dimension')} preserve its local "
            "distances. Short circuits, noise and undersampling have the same effect.",
            f"Set {format_options(**parameters)}."
            if parameters
            else f"Compare only nearby rows, and run tune to check {format_option('n_neighbors')}.",
            parameters,
        )

    isomap_coordinates = reference.isomap_coordinates[:, : min(elbow, axis_count)]
    r2 = compute_min_r2(reference.coordinates, isomap_coordinates)
    if r2 < MIN_TRUSTED_R2 and not is_too_few:
        is_isomap = evidence.method.uses_shortest_paths
        yield Finding(
            "caution",
            "Long distances are distorted.",
            f"The embedding's R² for the worst axis of the geodesic distances is {r2:.2f}.",
            "Compare only nearby rows."
            if is_isomap
            else "Use Isomap, or compare only nearby rows.",
            {} if is_isomap else {"method": "isomap"},
        )


def _report_too_few_dimensions(
    evidence: Evidence, level: Level, dimension_count: int, detail: str
) -> Finding:
    axis_count = evidence.axis_count
    return Finding(
        level,
        f"{_format_count(axis_count, 'dimension')} {'is' if axis_count == 1 else 'are'} too few.",
        detail,
        f"Pass -d {dimension_count}, which is n_components={dimension_count} in Python.",
        {"n_components": dimension_count},
    )


def _check_axes(evidence: Evidence) -> Iterator[Finding]:
    """Report, for each kind of fault, the first axis that has it."""
    axes = list(enumerate(evidence.axes, 1))
    # On a thin, bent domain, a true coordinate is itself nearly a function of the others.
    for number, axis in axes:
        is_true = axis.linearity >= MIN_TRUSTED_R2 and axis.rank_fraction >= MIN_RANK_FRACTION
        if axis.dependence >= MIN_DEPENDENCE and not is_true:
            earlier = "axis 1" if number == 2 else f"axes 1 to {number - 1}"
            yield Finding(
                "caution",
                f"Axis {number} is only a function of {earlier}.",
                f"That explains {axis.dependence:.0%} of its variance, so it adds no dimension.",
            )
            return
    # Only as many axes as the manifold has dimensions can raise the rank.
    for number, axis in axes[: evidence.manifold_dimension]:
        if axis.rank_fraction < MIN_RANK_FRACTION and evidence.manifold_dimension >= len(axes):
            yield Finding(
                "caution",
                f"Axis {number} is locally degenerate.",
                f"In {1 - axis.rank_fraction:.0%} of the neighborhoods it is constant, or parallel "
                "to the earlier axes.",
            )
            return
    for number, axis in axes:
        if axis.distortion > MAX_AXIS_DISTORTION and evidence.flat_reference:
            yield Finding(
                "trusted",
                f"The scale of axis {number} varies.",
                f"Its gradient deviates by {axis.distortion:.0%} between neighborhoods, so density "
                "in the embedding is not density in the input.",
            )
            return


def _check_neighborhoods(evidence: Evidence) -> Iterator[Finding]:
    trustworthiness, continuity = evidence.rank_scores
    detail = (
        f"On a sample, trustworthiness is {trustworthiness:.3f} and continuity {continuity:.3f}, "
        "where 1 is perfect."
    )
    min_score = min(trustworthiness, continuity)
    if min_score >= CAUTION_RANK_SCORE:
        yield Finding("trusted", "Neighborhoods are preserved.", detail)
    else:
        yield Finding(
            "unreliable" if min_score < UNRELIABLE_RANK_SCORE else "caution",
            "Some neighbors in the embedding are not neighbors in the input."
            if trustworthiness <= continuity
            else "Some neighbors in the input are far apart in the embedding.",
            detail,
            f"Raise {format_option('n_components')}, or compare all methods with the tune command.",
        )


def _check_row_sums(evidence: Evidence) -> Iterator[Finding]:
    sample = evidence.sample
    # The axes of a ring in a few columns may follow their sum by coincidence.
    if sample.row_sums is None or sample.values.shape[1] <= evidence.axis_count + 1:
        return
    total_variance = np.vdot(sample.values, sample.values) / len(sample)
    correlations, tracks_sum = correlate_with_row_sums(
        sample.coordinates, sample.row_sums, total_variance
    )
    for axis in np.flatnonzero(tracks_sum):
        yield Finding(
            "caution",
            f"Coordinate {axis + 1} mostly tracks the sum of the row.",
            f"Their correlation is {correlations[axis]:.2f}. In images that sum is brightness, and "
            "in counts it is sequencing depth.",
            "If it is a nuisance factor, normalize each row to length 1.",
        )


def _check_edge_lengths(evidence: Evidence) -> Iterator[Finding]:
    """Without Euclidean rows the sample is itself an Isomap, whose faults only the edges show."""
    if evidence.sample.has_rows or not evidence.has_geometry:
        return
    model = evidence.model
    if evidence.axis_count <= MAX_FLAT_DIMENSION_COUNT:
        distortion = measure_distortion(model.graph, model.result.coordinates)
        if distortion > MAX_EDGE_DISTORTION:
            yield Finding(
                "caution",
                "Distances between neighbors are distorted.",
                f"Their squares are off by {distortion:.0%} under the best linear map.",
            )


def _check_collapse(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.has_geometry:
        return
    sample = evidence.sample
    minima, lows, highs, maxima = np.quantile(sample.coordinates, [0, 0.05, 0.95, 1], axis=0)
    is_variable = maxima > minima
    ratio = ((highs - lows)[is_variable] / (maxima - minima)[is_variable]).min(initial=1)
    radii = np.linalg.norm(sample.points - np.median(sample.points, axis=0), axis=1)
    input_ratio = np.quantile(radii, 0.9) / (radii.max() or 1)
    if ratio < min(MIN_INTERQUANTILE_RATIO, input_ratio / MAX_CONCENTRATION_FACTOR):
        yield Finding(
            "unreliable",
            "The embedding has collapsed.",
            f"On one axis, 90% of the nodes lie within {ratio:.1%} of the range.",
            f"Drop the outliers, raise {format_option('n_neighbors')}, or try another method.",
        )


def _check_components(evidence: Evidence) -> Iterator[Finding]:
    count = evidence.model.graph.components.merged_component_count
    if count > 1:
        yield Finding(
            "caution",
            f"The embedding has {count:,} disconnected components.",
            "Each was embedded separately, so the distances between them are arbitrary. The other "
            "findings describe the largest.",
            f"If they belong together, raise {format_option('n_neighbors')}, or set "
            f"{format_option('n_neighbors', 'connected')}.",
        )


def _check_recall(evidence: Evidence) -> Iterator[Finding]:
    if evidence.model.recall < MIN_RECALL:
        yield Finding(
            "caution",
            "The neighbor search has low recall.",
            f"It found {evidence.model.recall:.0%} of the true neighbors.",
            f"Set {format_option('neighbors_algorithm', 'exact')}.",
            {"neighbors_algorithm": "exact"},
        )


def _report_repairs(evidence: Evidence, level: Level) -> Iterator[Finding]:
    graph = evidence.model.graph
    if bridge_count := len(graph.components.bridges.sources):
        # The sample has no node of a minor component, so it does not verify their positions.
        is_covered = graph.components.is_major_component[:].mean() >= MIN_COVERAGE
        yield Finding(
            level if is_covered else "caution",
            f"The neighbor graph has {graph.components.count:,} components.",
            f"{bridge_count:,} of the gaps were bridged by their shortest edges, so the relative "
            "positions of the bridged components are uncertain.",
            f"Raise {format_option('n_neighbors')} to connect them.",
        )
    if graph.pruned_edge_count:
        yield Finding(
            "trusted",
            "Short circuits were removed.",
            f"{graph.pruned_edge_count:,} edges connected geodesically distant regions.",
            f"If the manifold should be closed, set {format_option('prune_shortcuts', False)}.",
        )
    for note in evidence.model.result.warnings:
        yield Finding(level, "The fit needed an adjustment.", f"{note}.")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
