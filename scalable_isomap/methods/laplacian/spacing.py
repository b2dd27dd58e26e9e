"""Spacing the components of an eigenmap, which is commonly the input of k-means."""

import numpy as np
from scipy.spatial import KDTree

from scalable_isomap.graph.components import Components
from scalable_isomap.runtime.arrays import Array

#: Merging two components costs k-means this many times what splitting all of them could save. With
#: less, k-means++ often seeds two centers in one component.
MERGE_COST_RATIO = 10
#: Centroids are also this many times the largest radius apart, so each node is nearest its own.
MIN_DISTANCE_IN_RADII = 3


def spread_components(coordinates: Array, components: Components) -> Array:
    """Move packed merged components apart, in place, until they are the optimum of k-means.

    Return each one's translation.
    """
    if components.merged_component_count == 1:
        return np.zeros((1, coordinates.shape[1]))
    labels = components.merged_labels[:]
    sizes = np.bincount(labels)
    centroids = np.column_stack([np.bincount(labels, axis) / sizes for axis in coordinates.T])
    squared_radii = np.square(coordinates - centroids[labels]).sum(axis=1)
    # Merging two groups of at least m nodes at the distance d adds at least m d² / 2.
    required_distance = max(
        (2 * MERGE_COST_RATIO * squared_radii.sum() / sizes.min()) ** 0.5,
        MIN_DISTANCE_IN_RADII * squared_radii.max() ** 0.5,
    )
    distance = KDTree(centroids).query(centroids, 2)[0][:, 1].min()
    translations = centroids * max(required_distance / distance - 1, 0)
    coordinates += translations[labels]
    return np.asarray(translations)
