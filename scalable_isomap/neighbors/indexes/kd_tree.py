"""Exact search in few dimensions, by a balanced k-d tree.

The tree is implicit: branch b has the children 2b and 2b + 1, which each hold half of its range of
nodes. It is therefore two plain arrays, which a store keeps and a worker loads with no rebuilding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Rows
from scalable_isomap.neighbors.deduplication import UniqueRows
from scalable_isomap.neighbors.index import (
    NO_LABELS,
    IndexSpec,
    NeighborIndex,
    SearchEstimate,
    SearchParameters,
    SearchResult,
    estimate_search_stage,
)
from scalable_isomap.neighbors.kernels import insert_candidate
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks, floor_power_of_two
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes
from scalable_isomap.runtime.intrinsics import prefetch
from scalable_isomap.runtime.jit import (
    as_unsigned,
    inline_vector_kernel,
    inner_kernel,
    kernel,
)
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: A leaf holds from this many nodes to twice as many.
MIN_LEAF_SIZE = 12
#: A tree of at least this many nodes is built on several threads.
MIN_PARALLEL_NODE_COUNT = 2**15
#: The depth of the subtrees that are then built by one task each.
PARALLEL_DEPTH = 3
#: Many queries for up to `MAX_LISTED_K` nodes scan neighbor lists of this length instead.
LIST_LENGTH = 28
MAX_LISTED_K = 4


@serializable("kd_tree_index")
@dataclass(frozen=True)
class KDTreeIndex(NeighborIndex):
    """A k-d tree whose nodes are numbered in leaf order."""

    points: BlockArray
    #: The lower and the upper corner of each branch's bounding box.
    boxes: BlockArray
    min_query_block_size: ClassVar[int] = 512
    skips_components_cheaply: ClassVar[bool] = True

    @property
    def row_bytes(self) -> float:
        return 8 * self.points.shape[1]

    def get_rows(self, nodes: Array) -> Array:
        return self.points.load_all().take(nodes, axis=0)

    def gather_rows(self, nodes: Array) -> tuple[Array, Array]:
        return self.points.load_all(), nodes

    def find_nearest(
        self, queries: Array, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        queries = np.require(queries, "f8", ["C", "W"])
        if k > MAX_LISTED_K or not LIST_LENGTH < len(self) <= len(queries):
            return self.convert_to_metric(self._search_rows(queries, k))
        # So many queries repay the search for each node's own neighbors.
        result = SearchResult.from_shape(len(queries), k)
        is_exact = _search_lists(
            self.points.load_all(),
            *self._list_search_arrays,
            queries,
            result.indices,
            result.distances,
        )
        remaining = np.flatnonzero(~is_exact)
        searched = self._search_rows(queries[remaining], k)
        result.indices[remaining] = searched.indices
        result.distances[remaining] = searched.distances
        return self.convert_to_metric(result)

    def find_nearest_outside(self, nodes: Array, labels: Array) -> SearchResult:
        branch_labels = _compute_branch_labels(labels, len(self.boxes) // 2)
        result = self._search_rows(self.get_rows(nodes), 1, labels[nodes], labels, branch_labels)
        return self.convert_to_metric(result).filter_entries(result.indices >= 0)

    @cached_property
    def _list_search_arrays(self) -> tuple[Array, Array, Array, Array]:
        """Each inner branch's split column and value, and each node's neighbors and distances."""
        boxes = self.boxes.load_all()
        branches = np.arange(len(boxes) // 2)
        split_columns = np.argmax(boxes[branches, 1] - boxes[branches, 0], axis=1)
        split_values = boxes[2 * branches + 1, 0, split_columns]
        lists = self._search_rows(self.points.load_all(), LIST_LENGTH)
        return split_columns, split_values, lists.indices, np.sqrt(lists.distances)

    def _search_rows(
        self,
        queries: Array,
        k: int,
        query_labels: Array = NO_LABELS,
        labels: Array = NO_LABELS,
        branch_labels: Array = NO_LABELS,
    ) -> SearchResult:
        """Search the tree, and return squared Euclidean distances."""
        result = SearchResult.from_shape(len(queries), k)
        label_count = query_labels.max(initial=-1) + 1
        _search_tree(
            points=self.points.load_all(),
            boxes=self.boxes.load_all(),
            queries=np.require(queries, "f8", ["C", "W"]),
            query_labels=query_labels,
            labels=labels,
            branch_labels=branch_labels,
            label_states=(
                np.full(label_count, np.inf),
                np.zeros(label_count, np.int64),
                np.zeros(label_count),
            ),
            indices=result.indices,
            squared_distances=result.distances,
        )
        return result


@stage
def build_kd_tree(
    context: ExecutionContext, rows: Rows, unique_rows: UniqueRows, metric: Metric
) -> KDTreeIndex:
    """Load the distinct rows as float64, and sort them into a k-d tree in memory."""
    with context.progress.track_step("tree"):
        node_to_row = unique_rows.get_row_indices()
        node_count = len(node_to_row)
        points = np.empty((node_count, rows.shape[1]))
        for block in Blocks.from_row_bytes(node_count, rows.row_bytes):
            points[block] = rows.take(node_to_row[block])
        leaf_count = floor_power_of_two(node_count / MIN_LEAF_SIZE)
        boxes = np.zeros((2 * leaf_count, 2, rows.shape[1]))

        def build_subtree(root_and_level_count: tuple[int, int]) -> None:
            _split_branches(points, node_to_row, boxes, *root_and_level_count)

        subtree_depth = PARALLEL_DEPTH if node_count >= MIN_PARALLEL_NODE_COUNT else 0
        for depth in range(subtree_depth + 1):
            level_count = 1 if depth < subtree_depth else leaf_count.bit_length() - subtree_depth
            roots = range(2**depth, 2 << depth)
            context.thread_executor.map(build_subtree, [(root, level_count) for root in roots])
    node_mapping = unique_rows.build_node_mapping(context, node_to_row)
    return KDTreeIndex(
        metric,
        node_mapping,
        context.persist_array("points", points),
        context.persist_array("boxes", boxes),
    )


def estimate_resources(rows: PreparedRows, edge_count: float) -> SearchEstimate:
    """Estimate the tree, which every process that searches it holds in memory."""
    row_count, column_count = rows.shape
    # A value takes 8 bytes, and the boxes add up to 32 / MIN_LEAF_SIZE.
    tree_bytes = 10.7 * row_count * column_count
    input_block_bytes = estimate_block_bytes(row_count * rows.row_bytes, row_count)
    hint = f"set {format_option('neighbors_algorithm', 'partition')}"
    index = ResourceEstimate(
        "tree",
        serial_bytes=tree_bytes + 24 * row_count + 3 * input_block_bytes,
        disk_bytes=tree_bytes + 8 * row_count,
        pass_count=1,
        hint=hint if column_count > 3 else "",
    )
    search = estimate_search_stage(rows, edge_count, shared_bytes=tree_bytes)
    return SearchEstimate(index, search, resident_bytes=tree_bytes)


@kernel
def _compute_branch_labels(labels: Array, leaf_count: int) -> Array:
    """Return for each branch the label that all its nodes have, or -1 if they differ."""
    branch_labels = np.empty(2 * leaf_count, np.int32)
    for leaf in range(leaf_count):
        start = leaf * len(labels) // leaf_count
        stop = (leaf + 1) * len(labels) // leaf_count
        is_mixed = False
        for node in range(start, stop):
            is_mixed |= labels[as_unsigned(node)] != labels[start]
        branch_labels[leaf_count + leaf] = -1 if is_mixed else labels[start]
    for branch in range(leaf_count - 1, 0, -1):
        left_label = branch_labels[2 * branch]
        branch_labels[branch] = left_label if left_label == branch_labels[2 * branch + 1] else -1
    return branch_labels


@kernel
def _split_branches(
    points: Array, node_to_row: Array, boxes: Array, root: int, level_count: int
) -> None:
    """Compute each box in `level_count` levels from `root`, and split it at its widest column."""
    level_size = 1
    while 2 * level_size <= root:
        level_size *= 2
    for level in range(level_count):
        for branch in range(root << level, (root + 1) << level):
            offset = branch - level_size
            start = offset * len(points) // level_size
            stop = (offset + 1) * len(points) // level_size
            widest_column = 0
            max_extent = -1.0
            for column in range(points.shape[1]):
                low = high = points[start, column]
                for node in range(start, stop):
                    low = min(low, points[as_unsigned(node), column])
                    high = max(high, points[as_unsigned(node), column])
                boxes[branch, 0, column] = low
                boxes[branch, 1, column] = high
                if high - low > max_extent:
                    widest_column = column
                    max_extent = high - low
            if 2 * branch < len(boxes):
                middle = (2 * offset + 1) * len(points) // (2 * level_size)
                _partition_rows(points, node_to_row, widest_column, start, middle, stop)
        level_size *= 2


@inner_kernel
def _partition_rows(
    points: Array, node_to_row: Array, column: int, start: int, middle: int, stop: int
) -> None:
    """Run Hoare's quickselect, so that no value before `middle` exceeds one from it onward."""
    low = start
    high = stop - 1
    while low < high:
        # A pseudorandom pivot, since sorted or periodic rows are the worst case of a fixed one.
        pivot = points[low + (low * 40503 + high * 9973) % (high - low + 1), column]
        left = low
        right = high
        while left <= right:
            while points[as_unsigned(left), as_unsigned(column)] < pivot:
                left += 1
            while points[as_unsigned(right), as_unsigned(column)] > pivot:
                right -= 1
            if left <= right:
                i = as_unsigned(left)
                j = as_unsigned(right)
                node_to_row[i], node_to_row[j] = node_to_row[j], node_to_row[i]
                for axis in range(points.shape[1]):
                    points[i, axis], points[j, axis] = points[j, axis], points[i, axis]
                left += 1
                right -= 1
        low = left if right < middle else low
        high = right if middle < left else high


@inline_vector_kernel
def _measure_box(boxes: Array, branch: int, queries: Array, query: int, column_count: int) -> float:
    """Return a lower bound on the squared distance from a query to a branch's bounding box."""
    total = 0.0
    for column in range(column_count):
        value = queries[as_unsigned(query), column]
        gap = value - min(
            max(value, boxes[as_unsigned(branch), 0, column]), boxes[as_unsigned(branch), 1, column]
        )
        total += gap * gap
    return total * (1 - 1e-13)  # so that rounding never puts a point nearer than its box


@inline_vector_kernel
def _measure_point(
    points: Array, node: int, queries: Array, query: int, column_count: int
) -> float:
    """Return the squared distance from a query to a point."""
    total = 0.0
    for column in range(column_count):
        difference = queries[as_unsigned(query), column] - points[as_unsigned(node), column]
        total += difference * difference
    return total


@kernel
def _search_tree(
    points: Array,
    boxes: Array,
    queries: Array,
    query_labels: Array,
    labels: Array,
    branch_labels: Array,
    label_states: tuple[Array, Array, Array],
    indices: Array,
    squared_distances: Array,
) -> None:
    """Search depth first, the nearer child first. With labels, skip nodes of the query's label.

    Each label's latest search proves that a ball around its query contains no other label. A later
    query is skipped if it lies so deep in that ball that it cannot beat the label's best distance.
    """
    leaf_count = len(boxes) // 2
    last = as_unsigned(indices.shape[1] - 1)
    column_count = points.shape[1]
    stack = np.empty(64, np.int64)
    stack_distances = np.empty(64, np.float64)
    has_labels = len(query_labels) > 0
    best_of_label, ball_centers, ball_radii = label_states
    for query in range(len(queries)):
        if has_labels:
            squared_distances[query, 0] = best_of_label[query_labels[query]]
            center = ball_centers[query_labels[query]]
            offset = _measure_point(queries, center, queries, query, column_count)
            radius = ball_radii[query_labels[query]]
            if np.sqrt(offset) + np.sqrt(squared_distances[query, 0]) < radius:
                continue
        stack[0] = 1
        stack_distances[0] = 0.0
        depth = 1
        squared_radius = np.inf
        while depth:
            depth -= 1
            branch = stack[as_unsigned(depth)]
            if has_labels and branch_labels[branch] == query_labels[query]:
                continue
            if stack_distances[as_unsigned(depth)] > squared_distances[query, last]:
                squared_radius = min(squared_radius, stack_distances[as_unsigned(depth)])
                continue
            # Three columns are the common case, and a constant count lets the loops unroll.
            if branch < leaf_count:
                if 2 * branch < leaf_count:  # prefetch the grandchildren's boxes
                    first_entry = 8 * branch * column_count
                    for entry in range(first_entry, first_entry + 8 * column_count, 8):
                        prefetch(boxes, entry)
                if column_count == 3:
                    left = _measure_box(boxes, 2 * branch, queries, query, 3)
                    right = _measure_box(boxes, 2 * branch + 1, queries, query, 3)
                else:
                    left = _measure_box(boxes, 2 * branch, queries, query, column_count)
                    right = _measure_box(boxes, 2 * branch + 1, queries, query, column_count)
                nearer_child = 2 * branch + (right < left)
                stack[as_unsigned(depth)] = nearer_child ^ 1
                stack_distances[as_unsigned(depth)] = max(left, right)
                stack[as_unsigned(depth + 1)] = nearer_child
                stack_distances[as_unsigned(depth + 1)] = min(left, right)
                depth += 2
                continue
            scaled_start = as_unsigned(branch - leaf_count) * as_unsigned(len(points))
            start = scaled_start // as_unsigned(leaf_count)
            stop = (scaled_start + as_unsigned(len(points))) // as_unsigned(leaf_count)
            for entry in range(np.int64(start) * column_count, np.int64(stop) * column_count, 8):
                prefetch(points, entry)
            for node in range(start, stop):
                if has_labels and labels[node] == query_labels[query]:
                    continue
                if column_count == 3:
                    distance = _measure_point(points, node, queries, query, 3)
                else:
                    distance = _measure_point(points, node, queries, query, column_count)
                if has_labels:
                    squared_radius = min(squared_radius, distance)
                if distance <= squared_distances[query, last]:
                    insert_candidate(indices, squared_distances, query, np.int64(node), distance)
        if has_labels:
            best_of_label[query_labels[query]] = squared_distances[query, 0]
            ball_centers[query_labels[query]] = query
            ball_radii[query_labels[query]] = np.sqrt(squared_radius) * (1 - 1e-13)


@kernel
def _search_lists(
    points: Array,
    split_columns: Array,
    split_values: Array,
    list_nodes: Array,
    list_distances: Array,
    queries: Array,
    indices: Array,
    squared_distances: Array,
) -> Array:
    """Scan the neighbor list of a node near each query, and return which results are exact.

    By the triangle inequality, no later entry is nearer than its distance from the list's node
    minus the query's (Orchard, 1991).
    """
    leaf_count = len(split_columns)
    last = as_unsigned(indices.shape[1] - 1)
    column_count = points.shape[1]
    is_exact = np.empty(len(queries), np.bool_)
    for query in range(len(queries)):
        is_exact[query] = False
        branch = 1
        while branch < leaf_count:
            value = queries[query, as_unsigned(split_columns[as_unsigned(branch)])]
            branch = 2 * branch + (value >= split_values[as_unsigned(branch)])
        scaled_start = as_unsigned(branch - leaf_count) * as_unsigned(len(points))
        start = scaled_start // as_unsigned(leaf_count)
        stop = (scaled_start + as_unsigned(len(points))) // as_unsigned(leaf_count)
        center = start
        least = np.inf
        for node in range(start, stop):
            if column_count == 3:
                distance = _measure_point(points, node, queries, query, 3)
            else:
                distance = _measure_point(points, node, queries, query, column_count)
            center = node if distance < least else center
            least = min(least, distance)
        offset = np.sqrt(least)
        for rank in range(list_nodes.shape[1]):
            bound = list_distances[center, rank] * (1 - 1e-13) - offset
            if bound > 0 and bound * bound > squared_distances[query, last]:
                is_exact[query] = True
                break
            node = list_nodes[center, rank]
            if column_count == 3:
                distance = _measure_point(points, node, queries, query, 3)
            else:
                distance = _measure_point(points, node, queries, query, column_count)
            if distance <= squared_distances[query, last]:
                insert_candidate(indices, squared_distances, query, np.int64(node), distance)
    return is_exact


SPEC = IndexSpec("k-d tree", build_kd_tree, estimate_resources)
