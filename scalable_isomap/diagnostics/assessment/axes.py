"""Measuring each axis of an embedding, globally and by the local Jacobian."""

import numpy as np

from scalable_isomap.diagnostics.assessment.cells import Cells
from scalable_isomap.diagnostics.assessment.references import FlatReference, compute_residuals
from scalable_isomap.diagnostics.assessment.results import AxisAssessment
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.runtime.arrays import Array

#: An axis is predicted at this many nodes, from their nearest among `MAX_PREDICTOR_COUNT` nodes.
QUERY_COUNT = 256
MAX_PREDICTOR_COUNT = 2048
#: A prediction is the mean of this many neighbors in the earlier axes.
NEIGHBOR_COUNT = 6
#: An axis raises the Jacobian's rank where its gradient, without its part along those of the
#: earlier axes, exceeds this fraction of its root mean square length.
MIN_GRADIENT_FRACTION = 0.15


def measure_axes(
    coordinates: Array, cells: Cells, dimension_count: int, reference: FlatReference | None
) -> tuple[AxisAssessment, ...]:
    """Measure the sample's `coordinates`, on a manifold of `dimension_count` dimensions."""
    axis_count = coordinates.shape[1]
    jacobians = _fit_jacobians(cells, dimension_count)
    lengths = np.linalg.norm(jacobians, axis=1)
    median_lengths = np.maximum(np.median(lengths, axis=0), 1e-300)
    distortions = np.abs(lengths - median_lengths).mean(axis=0) / median_lengths

    # The diagonal of R is each gradient's distance from the span of the earlier ones.
    diagonals = np.abs(np.diagonal(np.linalg.qr(jacobians, "r"), axis1=1, axis2=2))
    thresholds = MIN_GRADIENT_FRACTION * np.sqrt(np.square(lengths).mean(axis=0))
    rank = diagonals.shape[1]
    rank_fractions = np.zeros(axis_count)
    rank_fractions[:rank] = (diagonals > thresholds[:rank]).mean(axis=0)

    linearities = np.full(axis_count, np.nan)
    if reference:
        residuals = compute_residuals(reference.true_coordinates, reference.coordinates)
        linearities = 1 - residuals.var(axis=0) / (reference.coordinates.var(axis=0) + 1e-300)
    columns = (_measure_dependence(coordinates), rank_fractions, distortions, linearities)
    return tuple(AxisAssessment(*values) for values in np.column_stack(columns).tolist())


def _fit_jacobians(cells: Cells, dimension_count: int) -> Array:
    """Return for each cell the gradients of the axes, as columns, in its tangent basis."""
    offsets = cells.points[cells.lists] @ cells.compute_bases(dimension_count).mT
    offsets -= offsets.mean(axis=1, keepdims=True)
    # The offsets' columns are principal components, and hence orthogonal.
    variances = np.square(offsets).sum(axis=1)[:, :, None]
    return np.asarray(offsets.mT @ cells.coordinates[cells.lists] / (variances + 1e-300))


def _measure_dependence(coordinates: Array) -> Array:
    """Return each axis's R² under a leave-one-out regression on its neighbors in earlier axes."""
    coordinates = coordinates[sample_indices(len(coordinates), MAX_PREDICTOR_COUNT, seed=0)]
    queries = sample_indices(len(coordinates), QUERY_COUNT, seed=1)
    k = min(NEIGHBOR_COUNT, len(coordinates) - 1)
    squared_distances = np.zeros((len(queries), len(coordinates)))
    squared_distances[np.arange(len(queries)), queries] = np.inf
    dependences = np.zeros(coordinates.shape[1])
    for axis in range(1, coordinates.shape[1]):
        earlier = coordinates[:, axis - 1]
        squared_distances += np.square(earlier[queries, None] - earlier)
        nearest = np.argpartition(squared_distances, k - 1)[:, :k]
        values = coordinates[queries, axis]
        errors = values - coordinates[nearest, axis].mean(axis=1)
        dependences[axis] = max(1 - np.square(errors).mean() / (values.var() + 1e-300), 0)
    return dependences
