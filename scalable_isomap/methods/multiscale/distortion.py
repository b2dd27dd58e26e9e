"""How far an embedding of a flat manifold is from an affine image of it."""

import numpy as np

from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.runtime.arrays import Array, BlockArray

#: The edges of this many nodes are measured.
SAMPLE_SIZE = 2048
#: Each sampled node gives up to this many edges.
MAX_NEIGHBOR_COUNT = 12
#: Rounds of reweighting that turn least squares into least absolute deviations.
REWEIGHTING_COUNT = 5


def measure_distortion(
    graph: NeighborGraph, coordinates: BlockArray, nodes: Array | None = None
) -> float:
    """Return the relative error of the squared edge lengths under the best linear map.

    An affine image has ‖Δx‖² = Δyᵀ G Δy for one matrix G, and gives 0. An embedding that has lost
    one of two axes gives about 0.45. The edges of `nodes` are measured, which default to the
    largest merged component.
    """
    if nodes is None:
        is_major = graph.components.is_major_component[:]
        nodes = np.flatnonzero(is_major & (graph.components.merged_labels[:] == 0))
    nodes = nodes[:: len(nodes) // SAMPLE_SIZE + 1].astype(np.int32)
    lists = graph.neighbors.get_padded_lists(nodes, MAX_NEIGHBOR_COUNT)
    sources, ranks = np.nonzero(lists >= 0)
    differences = coordinates.take(lists[sources, ranks]) - coordinates.take(nodes)[sources]
    distances = graph.neighbors.get_padded_distances(nodes, MAX_NEIGHBOR_COUNT)[sources, ranks]
    squared_lengths = np.square(distances / distances.mean(dtype=np.float64))
    differences /= np.abs(differences).mean(axis=0) + 1e-300
    first, second = np.triu_indices(differences.shape[1])
    terms = differences[:, first] * differences[:, second]
    weights = np.ones(len(terms))
    for _ in range(REWEIGHTING_COUNT):
        form = np.linalg.lstsq(terms * weights[:, None], squared_lengths * weights)[0]
        errors = np.abs(squared_lengths - terms @ form)
        weights = np.maximum(errors, 0.01) ** -0.5
    return float(np.minimum(errors, squared_lengths).sum() / squared_lengths.sum())
