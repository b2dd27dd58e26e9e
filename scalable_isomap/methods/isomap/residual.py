"""Residual variance: 1 - R² between geodesic and embedded distances (Tenenbaum et al., 2000)."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import vector_kernel

#: The elbow is the first dimension at which only this fraction of the curve's decrease remains.
ELBOW_FRACTION = 0.05
#: A dimension whose residual variance is under this is also an elbow.
NEGLIGIBLE_RESIDUAL_VARIANCE = 0.002


@dataclass(frozen=True)
class NodeSample:
    """Nodes with their merged components and coordinates."""

    nodes: Array
    merged_labels: Array
    #: The number of input rows that each node represents.
    weights: Array
    coordinates: Array


def compute_residual_variance(
    distances: Array, distance_rows: Array, sources: NodeSample, targets: NodeSample
) -> Array:
    """Return the residual variance in 1, 2, … dimensions, over pairs in one merged component.

    `distances[distance_rows[i]]` holds the geodesics from source i to the targets, which are
    sorted by merged component.
    """
    label_ranges = np.column_stack([sources.merged_labels, sources.merged_labels + 1])
    moments = np.zeros((targets.coordinates.shape[1] + 1, 3))
    pair_count = _accumulate_moments(
        distances=np.ascontiguousarray(distances),
        distance_rows=distance_rows.astype(np.int64),
        target_ranges=np.searchsorted(targets.merged_labels, label_ranges),
        source_nodes=sources.nodes.astype(np.int64),
        source_weights=sources.weights.astype(np.float64),
        source_coordinates=sources.coordinates,
        target_nodes=targets.nodes.astype(np.int64),
        target_weights=targets.weights.astype(np.float64),
        target_columns=targets.coordinates.T.copy(),
        moments=moments,
    )
    means, squares, products = moments.T / max(pair_count, 1)
    variances = squares - means**2
    covariances = products[1:] - means[0] * means[1:]
    # Constant distances leave no variance to explain.
    has_variance = (variances[1:] > 1e-12 * squares[1:]) & (variances[0] > 1e-12 * squares[0])
    r_squared = covariances**2 / np.where(has_variance, variances[0] * variances[1:], 1)
    return np.asarray(np.where(has_variance, np.clip(1 - r_squared, 0, 1), 0))


def find_elbow(residual_variance: Array) -> int:
    """Return the dimension after which the residual variance decreases little."""
    # Measured from the minimum, which is the noise that no dimension removes.
    excess = residual_variance - residual_variance.min()
    is_flat = excess <= ELBOW_FRACTION * excess[0]
    is_flat |= residual_variance <= NEGLIGIBLE_RESIDUAL_VARIANCE
    return int(np.argmax(is_flat)) + 1


@vector_kernel
def _accumulate_moments(
    distances: Array,
    distance_rows: Array,
    target_ranges: Array,
    source_nodes: Array,
    source_weights: Array,
    source_coordinates: Array,
    target_nodes: Array,
    target_weights: Array,
    target_columns: Array,
    moments: Array,
) -> float:
    """Sum x, x² and x · geodesic into `moments`, and return the number of pairs.

    In row 0, x is the geodesic. In row d, it is the distance in the first d coordinates.
    """
    pair_count = 0.0
    squared_distances = np.empty(len(target_nodes))
    pair_weights = np.empty(len(target_nodes))
    for source in range(len(distance_rows)):
        targets = range(np.uint64(target_ranges[source, 0]), np.uint64(target_ranges[source, 1]))
        geodesics = distances[distance_rows[source]]
        for target in targets:
            # A row is not paired with itself, but it is paired with its duplicates.
            is_self = target_nodes[target] == source_nodes[source]
            source_weight = max(source_weights[source] - is_self, 0.0)
            pair_weights[target] = source_weight * target_weights[target]
            squared_distances[target] = 0.0
            pair_count += pair_weights[target]
        for dimension in range(len(moments)):
            total = squares = products = 0.0
            origin = source_coordinates[source, dimension - 1]
            column = target_columns[dimension - 1]
            for target in targets:
                if dimension:
                    squared_distances[target] += (column[target] - origin) ** 2
                geodesic = np.float64(geodesics[target])
                x = np.sqrt(squared_distances[target]) if dimension else geodesic
                total += pair_weights[target] * x
                squares += pair_weights[target] * x * x
                products += pair_weights[target] * x * geodesic
            moments[dimension, 0] += total
            moments[dimension, 1] += squares
            moments[dimension, 2] += products
    return pair_count
