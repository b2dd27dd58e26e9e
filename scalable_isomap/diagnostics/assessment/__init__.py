"""The verdict on an embedding: sample → cells → reference coordinates → findings."""

from typing import Any

from scalable_isomap.diagnostics.assessment.checks import assess_evidence
from scalable_isomap.diagnostics.assessment.evidence import Evidence
from scalable_isomap.diagnostics.assessment.results import Assessment, AxisAssessment, Finding
from scalable_isomap.diagnostics.assessment.sample import draw_sample, estimate_assessment_resources
from scalable_isomap.diagnostics.inputs import create_model_context, resolve_model
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.context import ExecutionContext

__all__ = ["Assessment", "AxisAssessment", "Finding", "assess", "assess_model"]


def assess(model: Any) -> Assessment:
    """Judge whether an embedding can be trusted, and say what to try if not.

    Parameters
    ----------
    model : fitted estimator or path
        A model of any method.

    Returns
    -------
    Assessment
        The verdict as `level`, with its `findings` and the measurements of all `axes`.

    Notes
    -----
    Up to 8,192 nodes of the largest component are averaged into cells, at several scales. If
    parallel field embedding preserves the distances between adjacent cells, the manifold is flat
    and those are its true coordinates. The embedding is then judged by how much of each it
    explains linearly. Otherwise it is judged by its neighborhoods and geodesic distances. In both
    cases each axis is also judged by the local Jacobian.
    """
    context = create_model_context(model)
    model = resolve_model(context, model)
    context.reserve_memory([estimate_assessment_resources(model)])
    return assess_model(context, model)


def assess_model(context: ExecutionContext, model: Model) -> Assessment:
    """Return the assessment of `model`. `context` runs any shortest-path search."""
    return assess_evidence(Evidence(model, draw_sample(context, model)))
