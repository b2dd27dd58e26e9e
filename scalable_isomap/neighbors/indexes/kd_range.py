"""Range search in a k-d tree, for long lists, on which a k-nearest search takes quadratic time."""

import numpy as np

from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.neighbors.indexes.kd_tree import KDTreeIndex
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import kernel

#: The search radius is widened by this fraction, so that rounding excludes no node.
RADIUS_MARGIN = 1e-9


def find_nodes_in_range(
    index: KDTreeIndex, queries: Array, radius: float, max_count: int
) -> SearchResult:
    """Return sorted, padded lists of up to `max_count` nodes, including all within `radius`.

    A list that is full may omit any of them.
    """
    unit_distance = float(index.metric.convert_squared_distances(np.ones(1))[0])
    squared_radius = radius**2 if index.metric.name == "euclidean" else radius / unit_distance
    result = SearchResult.from_shape(len(queries), max_count)
    longest_count = _search_range(
        points=index.points.load_all(),
        boxes=index.boxes.load_all(),
        queries=np.require(queries, "f8", ["C", "W"]),
        squared_radius=float(squared_radius) * (1 + RADIUS_MARGIN),
        indices=result.indices,
        squared_distances=result.distances,
    )
    # The nodes are found in ascending order, so a stable sort gives ties to the lower node.
    order = np.argsort(result.distances[:, : longest_count + 1], kind="stable")
    return index.convert_to_metric(
        SearchResult(
            np.take_along_axis(result.indices, order, axis=1),
            np.take_along_axis(result.distances, order, axis=1),
        )
    )


@kernel
def _search_range(
    points: Array,
    boxes: Array,
    queries: Array,
    squared_radius: float,
    indices: Array,
    squared_distances: Array,
) -> int:
    """Write each query's nodes in range until its list is full, and return the longest count."""
    leaf_count = len(boxes) // 2
    stack = np.empty(64, np.int64)
    longest_count = 0
    for query in range(len(queries)):
        count = 0
        stack[0] = 1
        depth = 1
        while depth and count < indices.shape[1]:
            depth -= 1
            branch = stack[depth]
            box_distance = 0.0
            for column in range(points.shape[1]):
                value = queries[query, column]
                excess = max(boxes[branch, 0, column] - value, value - boxes[branch, 1, column])
                box_distance += max(excess, 0.0) ** 2
            if box_distance > squared_radius:
                continue
            if branch < leaf_count:
                stack[depth] = 2 * branch + 1
                stack[depth + 1] = 2 * branch
                depth += 2
                continue
            scaled_start = (branch - leaf_count) * len(points)
            stop = (scaled_start + len(points)) // leaf_count
            for node in range(scaled_start // leaf_count, stop):
                distance = 0.0
                for column in range(points.shape[1]):
                    distance += (points[node, column] - queries[query, column]) ** 2
                if distance <= squared_radius and count < indices.shape[1]:
                    indices[query, count] = node
                    squared_distances[query, count] = distance
                    count += 1
        longest_count = max(longest_count, count)
    return longest_count
