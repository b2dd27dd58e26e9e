"""Detecting a localized eigenvector: one whose variance lies on a few rows.

The participation ratio of a centered vector y with n entries is (Σ y²)² / (n Σ y⁴), the reciprocal
of its kurtosis. It is 0.56 for uniform entries, 0.33 for normal ones, and about m / n for a vector
that is concentrated on m entries.
"""

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.runtime.arrays import Array

#: An axis with a lower participation ratio is localized. On images, an axis that separates one of
#: twenty classes has 0.07, and one that collapses the plot has under 0.03.
MIN_PARTICIPATION_RATIO = 0.05
#: Heavy-tailed data has a low ratio of its own, and an axis may have this fraction of it.
MIN_RELATIVE_PARTICIPATION = 0.25
#: Refining an approximate eigenvector cannot raise this fraction of the threshold to the threshold.
UNRECOVERABLE_THRESHOLD_FRACTION = 1 / 3
#: The quantiles that bound the central 90% of the rows.
CENTRAL_QUANTILES = (0.05, 0.95)


def compute_participation_ratio(coordinates: Array) -> float:
    """Return the least participation ratio of any axis. A constant axis has the ratio 1."""
    return float(_compute_participation_ratios(coordinates).min())


def compute_localization_threshold(pilot_coordinates: Array, dimension_count: int) -> float:
    """Return the participation ratio below which an axis of these rows' embedding is localized."""
    pilot_ratio = compute_participation_ratio(pilot_coordinates[:, :dimension_count])
    return min(MIN_PARTICIPATION_RATIO, MIN_RELATIVE_PARTICIPATION * pilot_ratio)


def is_severely_localized(coordinates: Array, pilot_coordinates: Array) -> bool:
    """Return whether approximate eigenvectors would stay localized after any refinement."""
    threshold = compute_localization_threshold(pilot_coordinates, coordinates.shape[1])
    return compute_participation_ratio(coordinates) < UNRECOVERABLE_THRESHOLD_FRACTION * threshold


def find_localized_rows(coordinates: Array) -> Array:
    """Return a mask of the rows that lie far outside the central 90% on a localized axis."""
    is_outlying = np.zeros(len(coordinates), bool)
    is_localized = _compute_participation_ratios(coordinates) < MIN_PARTICIPATION_RATIO
    for values in coordinates.T[is_localized]:
        low, high = np.quantile(values, CENTRAL_QUANTILES)
        max_distance = max(high - low, 0.05 * np.ptp(values))
        is_outlying |= np.abs(values - (low + high) / 2) > max_distance
    return is_outlying


def describe_localization(coordinates: Array) -> str:
    """Return a clause for a warning that names the most localized axis and its number of rows."""
    ratios = _compute_participation_ratios(coordinates)
    row_count = max(round(ratios.min() * len(coordinates)), 1)
    return (
        f"eigenvector {ratios.argmin() + 1} is localized on about {row_count:,} of "
        f"{len(coordinates):,} rows"
    )


def format_localization_warning(participation_ratio: float) -> str:
    """Return the warning for a final embedding that is localized."""
    return (
        f"the embedding is degenerate: one axis is localized on about {participation_ratio:.2%} of "
        f"the rows; raise {format_option('n_neighbors')} or {format_option('laplacian_weight')}, "
        f"lower {format_option('n_components')}, or use Isomap"
    )


def _compute_participation_ratios(coordinates: Array) -> Array:
    ratios = np.ones(coordinates.shape[1])
    for axis, values in enumerate(coordinates.T):
        # In units of the range, so that the fourth powers neither overflow nor underflow.
        if value_range := float(np.ptp(values)):
            squares = np.square((values - values.mean(dtype=np.float64)) / value_range)
            ratios[axis] = squares.mean() ** 2 / np.square(squares).mean()
    return ratios
