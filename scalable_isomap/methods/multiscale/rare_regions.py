"""Keeping a small, distant group of prototypes out of the other prototypes' coordinates.

Every method places such a group near its point of attachment, which may be inside the embedding.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from scalable_isomap.graph.components import MAJOR_COMPONENT_FRACTION
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.layout import GAP_FRACTION
from scalable_isomap.runtime.arrays import Array

#: An edge spans a gap if it is this many times the 99th percentile of the k-NN distances.
GAP_DISTANCE_RATIO = 3
#: If more than this fraction of the nodes is in small regions, they are clusters and not rare.
MAX_RARE_FRACTION = 0.05


def separate_rare_regions(graph: NeighborGraph, coordinates: Array) -> Array:
    """Return `coordinates` with each rare region outside the bounding box of the other nodes.

    A region that is inside is translated through the nearest face, and keeps its shape.
    """
    regions = _label_regions(graph)
    sizes = np.bincount(regions)
    is_rare = (sizes < MAJOR_COMPONENT_FRACTION * len(regions))[regions]
    if not 0 < is_rare.mean() <= MAX_RARE_FRACTION:
        return coordinates
    minima = coordinates[~is_rare].min(axis=0)
    maxima = coordinates[~is_rare].max(axis=0)
    margins = GAP_FRACTION * (maxima - minima)
    separated = coordinates.copy()
    for region in np.unique(regions[is_rare]):
        nodes = np.flatnonzero(regions == region)
        # The translation that would clear each face: the upper ones, and then the lower ones.
        upward = maxima + margins - coordinates[nodes].min(axis=0)
        downward = coordinates[nodes].max(axis=0) - (minima - margins)
        face = np.argmin(np.r_[upward / (margins + 1e-300), downward / (margins + 1e-300)])
        is_lower, axis = divmod(int(face), len(margins))
        shift = max((downward if is_lower else upward)[axis], 0)
        separated[nodes, axis] += -shift if is_lower else shift
    return separated


def _label_regions(graph: NeighborGraph) -> Array:
    """Label the connected components that remain without the edges that span a gap."""
    max_distance = GAP_DISTANCE_RATIO * float(
        np.quantile(read_kth_distances(graph.neighbors), 0.99, method="lower")
    )
    adjacency = graph.adjacency.to_csr().copy()
    adjacency.data = adjacency.data.astype(np.float64) <= max_distance
    adjacency.eliminate_zeros()
    return np.asarray(connected_components(adjacency, directed=False)[1])
