"""Quality metrics of an embedding, and estimates of the parameters to fit it with.

A `model` parameter takes a fitted estimator or the path of a stored run.
"""

from scalable_isomap.diagnostics.assessment import Assessment, AxisAssessment, Finding, assess
from scalable_isomap.diagnostics.correlations import CoordinateCorrelations, explain_coordinates
from scalable_isomap.diagnostics.dimension import intrinsic_dimension
from scalable_isomap.diagnostics.distortion import (
    LocalDistortion,
    local_distortion,
    reconstruction_error,
)
from scalable_isomap.diagnostics.geodesic import geodesic_error, residual_variance
from scalable_isomap.diagnostics.ground_truth import coordinate_correlation, procrustes_disparity
from scalable_isomap.diagnostics.loops import LoopCount, count_loops
from scalable_isomap.diagnostics.ranks import (
    Estimate,
    RnxCurve,
    continuity,
    rnx_curve,
    trustworthiness,
)
from scalable_isomap.diagnostics.separation import ClassSeparation, class_separation
from scalable_isomap.diagnostics.sweep import Sweep, SweepTrial, sweep_neighbors

__all__ = [
    "Assessment",
    "AxisAssessment",
    "ClassSeparation",
    "CoordinateCorrelations",
    "Estimate",
    "Finding",
    "LocalDistortion",
    "LoopCount",
    "RnxCurve",
    "Sweep",
    "SweepTrial",
    "assess",
    "class_separation",
    "continuity",
    "coordinate_correlation",
    "count_loops",
    "explain_coordinates",
    "geodesic_error",
    "intrinsic_dimension",
    "local_distortion",
    "procrustes_disparity",
    "reconstruction_error",
    "residual_variance",
    "rnx_curve",
    "sweep_neighbors",
    "trustworthiness",
]
