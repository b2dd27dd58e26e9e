"""Whether a model's graph still represents its rows, after some have been added."""

import numpy as np

from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.updating.retained_rows import RetainedRows
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.runtime.arrays import Array

#: The graph is built again once the retained rows are this many times those that it was built from.
MAX_GROWTH_RATIO = 1.2
#: A row is outside the map if it is this many k-NN distances from its nearest node.
OUTSIDE_DISTANCE_RATIO = 1.5
#: Rows outside the map are a region if this many are each other's nearest, and outliers otherwise.
MIN_REGION_ROW_COUNT = 5
#: The most rows outside the map whose neighbors are searched, which is exact.
MAX_TESTED_ROW_COUNT = 512


def needs_new_graph(model: Model, retained: RetainedRows, index: NeighborIndex) -> bool:
    """Return whether the rows of `index`, which are `retained`, have outgrown the model's graph."""
    first_rows = index.node_mapping.node_to_row[:]
    first_rows = retained.row_indices[first_rows] if retained.is_sampled else first_rows
    # The last row that seeded a node marks the end of those that the graph was built from.
    last_seed = model.graph.index.node_mapping.node_to_row[:].max()
    later_nodes = np.flatnonzero(first_rows > last_seed).astype(np.int32)
    if len(index) >= MAX_GROWTH_RATIO * (len(index) - len(later_nodes)):
        return True
    outside = _select_outside_nodes(model, index, later_nodes)
    if len(outside) < MIN_REGION_ROW_COUNT:
        return False
    tested = outside[:: len(outside) // (MAX_TESTED_ROW_COUNT + 1) + 1]
    neighbors = index.find_node_neighbors(tested, MIN_REGION_ROW_COUNT - 1)
    return bool(np.isin(neighbors.indices, outside).all(axis=1).sum() >= MIN_REGION_ROW_COUNT)


def _select_outside_nodes(model: Model, index: NeighborIndex, nodes: Array) -> Array:
    """Return those of the `nodes` of `index` that are outside the model's map."""
    graph = model.graph
    if index.is_sparse != graph.index.is_sparse:  # their rows cannot be compared
        return nodes
    radii = OUTSIDE_DISTANCE_RATIO * read_kth_distances(graph.neighbors)
    is_outside = np.zeros(len(nodes), bool)
    for block in graph.index.make_query_blocks(len(nodes), 1):
        queries = index.get_rows(nodes[block])
        nearest = graph.index.find_nearest(queries, 1, graph.neighbors.search_parameters)
        is_outside[block] = nearest.distances[:, 0] > radii[nearest.indices[:, 0]]
    return nodes[is_outside]
