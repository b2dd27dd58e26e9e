"""Nested dissection ordering, which gives a factor's exact size before any of it is computed.

Approximate coordinates of the graph's nodes determine where each region is bisected. The nodes
that separate the two sides are eliminated last, together, as the pivots of one dense *front*.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.executor import ThreadExecutor
from scalable_isomap.runtime.jit import as_unsigned, inner_kernel, kernel

#: A region of up to this many nodes is one front. Smaller leaves would save memory, and cost more
#: BLAS calls.
MAX_LEAF_SIZE = 16
#: The subtrees whose roots have this depth are processed in parallel.
PARALLEL_DEPTH = 3
#: A graph with fewer nodes is ordered on one thread.
MIN_PARALLEL_NODE_COUNT = 10_000
#: The number of power iterations that estimate a region's principal axis.
POWER_ITERATION_COUNT = 4

#: The side label of a node that is not in the region being bisected.
_OUTSIDE = 0
#: The side label of a node below the bisecting hyperplane.
_LOW = 1
#: The side label of a node above it.
_HIGH = 2
#: The side label of a node that has been moved into the separator.
_SEPARATOR = 3


@dataclass(frozen=True)
class EliminationTree:
    """The fronts in elimination order, which has children before parents.

    A *position* is an index into `permutation`. Front f eliminates the positions from
    `pivot_indptr[f]` to `pivot_indptr[f + 1]`, which updates the later positions
    `update_indices[update_indptr[f] : update_indptr[f + 1]]`.
    """

    #: The matrix row at each position.
    permutation: Array
    pivot_indptr: Array
    #: Each front's two children, with -1 for a child that does not exist.
    children: Array
    depths: Array
    update_indptr: Array
    update_indices: Array

    @property
    def pivot_counts(self) -> Array:
        return np.diff(self.pivot_indptr)

    @property
    def update_sizes(self) -> Array:
        """The number of rows of each front's update matrix."""
        return np.diff(self.update_indptr)

    @property
    def cholesky_flops(self) -> float:
        pivots = self.pivot_counts.astype(float)
        updates = self.update_sizes.astype(float)
        return float((pivots**3 / 3 + pivots**2 * updates + pivots * updates**2).sum())


def compute_nested_dissection(
    pattern: csr_array, coordinates: Array, threads: ThreadExecutor
) -> EliminationTree:
    """Order a matrix with the symmetric sparsity `pattern`, given each row's coordinates."""
    size = pattern.shape[0]
    coordinates = np.ascontiguousarray(coordinates, np.float32)
    indptr = pattern.indptr.astype(np.int64)
    indices = pattern.indices.astype(np.int32, copy=False)
    permutation = np.arange(size, dtype=np.int32)

    def dissect_region(start: int, stop: int, depth: int, max_depth: int) -> Array:
        return _bisect_recursively(
            indptr=indptr,
            indices=indices,
            coordinates=coordinates,
            permutation=permutation,
            start=start,
            stop=stop,
            depth=depth,
            max_depth=max_depth,
        )

    def expand_subtree(front: Array) -> Array:
        start, stop, depth = front
        if depth != PARALLEL_DEPTH:
            return front[None]
        return dissect_region(start, stop, depth, max_depth=size)

    if size < MIN_PARALLEL_NODE_COUNT:
        fronts = dissect_region(0, size, depth=0, max_depth=size)
    else:
        top_fronts = dissect_region(0, size, depth=0, max_depth=PARALLEL_DEPTH)
        fronts = np.vstack(threads.map(expand_subtree, list(top_fronts)))
    # Fronts are listed parents first and from the last position, the reverse of elimination order.
    starts, _, depths = fronts[::-1].T.copy()
    children = np.full((len(depths), 2), -1)
    _find_children(depths, children)
    pivot_indptr = np.r_[starts, size]
    update_indptr = np.zeros(len(depths) + 1, np.int64)
    update_indices = _find_update_indices(
        indptr=indptr,
        indices=indices,
        permutation=permutation,
        positions=invert_permutation(permutation),
        pivot_indptr=pivot_indptr,
        children=children,
        update_indptr=update_indptr,
    )[: update_indptr[-1]]
    is_updated = np.ones(len(update_indices), bool)
    updates = csr_array((is_updated, update_indices, update_indptr), (len(depths), size))
    updates.sort_indices()
    return EliminationTree(
        permutation=permutation,
        pivot_indptr=pivot_indptr,
        children=children,
        depths=depths,
        update_indptr=update_indptr,
        update_indices=updates.indices.astype(np.int32, copy=False),
    )


def invert_permutation(permutation: Array) -> Array:
    """Return the position of each row in `permutation`."""
    positions = np.empty_like(permutation)
    positions[permutation] = np.arange(len(permutation))
    return positions


@kernel
def _bisect_recursively(
    indptr: Array,
    indices: Array,
    coordinates: Array,
    permutation: Array,
    start: int,
    stop: int,
    depth: int,
    max_depth: int,
) -> Array:
    """Reorder `permutation[start:stop]` as low side, high side and separator, and then each side.

    Returns one row for each front: its first position, its end position and its depth.
    """
    sides = np.empty(len(permutation), np.uint8)
    sides[:] = _OUTSIDE
    buffer = np.empty(stop - start + 1, np.int32)
    fronts = np.empty((2 * (stop - start) + 1, 3), np.int64)
    front_count = 0
    stack = [(start, stop, depth)]
    while stack:
        start, stop, depth = stack.pop()
        region = permutation[start:stop]
        group_start = start
        if len(region) > MAX_LEAF_SIZE and depth < max_depth:
            _assign_sides(coordinates, region, sides)
            _mark_separator(indptr, indices, region, sides, buffer)
            filled_count = 0
            for side in (_LOW, _HIGH, _SEPARATOR):
                group_start = start + filled_count
                for node in region:
                    buffer[as_unsigned(filled_count)] = node
                    filled_count += sides[as_unsigned(node)] == side
                if side != _SEPARATOR and start + filled_count > group_start:
                    stack.append((group_start, start + filled_count, depth + 1))
            for index in range(len(region)):
                region[index] = buffer[index]
                sides[as_unsigned(region[index])] = _OUTSIDE
        # The front's pivots are the last group: the separator, or the whole of a leaf region.
        fronts[front_count, 0] = group_start
        fronts[front_count, 1] = stop
        fronts[front_count, 2] = depth
        front_count += 1
    return fronts[:front_count].copy()


@kernel
def _find_children(depths: Array, children: Array) -> None:
    """Write each front's `children`, given the depths of the fronts in postorder."""
    last_front_by_depth = np.empty(len(depths), np.int64)
    for front in range(len(depths) - 1, -1, -1):
        last_front_by_depth[depths[front]] = front
        if depths[front]:
            parent = last_front_by_depth[depths[front] - 1]
            children[parent, 1 if front == parent - 1 else 0] = front


@kernel
def _assign_sides(coordinates: Array, region: Array, sides: Array) -> None:
    """Label the region's nodes by the hyperplane through its mean, normal to its principal axis."""
    column_count = coordinates.shape[1]
    sample = region[:: int(len(region) ** 0.5) // 2]
    mean = np.zeros(column_count)
    axis = np.zeros(column_count)
    next_axis = np.zeros(column_count)
    for node in sample:
        for column in range(column_count):
            mean[column] += coordinates[as_unsigned(node), column]
    for column in range(column_count):
        mean[column] /= len(sample)
        axis[column] = coordinates[sample[0], column] - coordinates[sample[-1], column]
    for _ in range(POWER_ITERATION_COUNT):
        for node in sample:
            projection = _project_node(coordinates, node, mean, axis)
            for column in range(column_count):
                next_axis[column] += projection * (
                    coordinates[as_unsigned(node), column] - mean[column]
                )
        max_magnitude = 1e-300
        for column in range(column_count):
            max_magnitude = max(max_magnitude, abs(next_axis[column]))
        for column in range(column_count):
            axis[column] = next_axis[column] / max_magnitude
            next_axis[column] = 0.0
    high_count = 0
    for node in region:
        is_high = _project_node(coordinates, node, mean, axis) > 0
        sides[as_unsigned(node)] = _LOW + is_high
        high_count += is_high
    if high_count == 0 or high_count == len(region):  # The coordinates are equal: split by index.
        for index in range(len(region)):
            sides[region[index]] = _LOW + (2 * index >= len(region))


@inner_kernel
def _project_node(coordinates: Array, node: int, mean: Array, axis: Array) -> float:
    """Return the dot product of `axis` and the node's offset from `mean`."""
    total = 0.0
    for column in range(len(axis)):
        total += (coordinates[as_unsigned(node), column] - mean[column]) * axis[column]
    return total


@inner_kernel
def _mark_separator(
    indptr: Array, indices: Array, region: Array, sides: Array, boundary_nodes: Array
) -> None:
    """Label a small vertex cover of the edges between the two sides as the separator.

    The nodes with the fewest crossing edges stay on their side first, which moves their neighbors
    on the other side into the separator. `boundary_nodes` is scratch.
    """
    boundary_count = 0
    for node in region:
        other_side = _LOW + _HIGH - sides[as_unsigned(node)]
        crossing_count = 0
        for edge in range(
            as_unsigned(indptr[as_unsigned(node)]), as_unsigned(indptr[as_unsigned(node + 1)])
        ):
            crossing_count += sides[as_unsigned(indices[edge])] == other_side
        boundary_nodes[as_unsigned(boundary_count)] = node
        boundary_count += crossing_count > 0
    max_crossing_count = 1
    while boundary_count:
        deferred_count = 0
        for node in boundary_nodes[:boundary_count]:
            if sides[node] == _SEPARATOR:
                continue
            other_side = _LOW + _HIGH - sides[node]
            uncovered_count = 0
            for edge in range(indptr[node], indptr[node + 1]):
                uncovered_count += sides[as_unsigned(indices[as_unsigned(edge)])] == other_side
            if uncovered_count > max_crossing_count:
                boundary_nodes[deferred_count] = node
                deferred_count += 1
                continue
            for edge in range(indptr[node], indptr[node + 1]):
                if sides[as_unsigned(indices[as_unsigned(edge)])] == other_side:
                    sides[as_unsigned(indices[as_unsigned(edge)])] = _SEPARATOR
        boundary_count = deferred_count
        max_crossing_count += 1 + max_crossing_count // 4


@kernel
def _find_update_indices(
    indptr: Array,
    indices: Array,
    permutation: Array,
    positions: Array,
    pivot_indptr: Array,
    children: Array,
    update_indptr: Array,
) -> Array:
    """Return each front's unsorted update indices, concatenated, and fill `update_indptr`.

    They are the later positions that occur in the front's pivot rows or in its children's update
    indices. The result has unused entries after `update_indptr[-1]`.
    """
    update_indices = np.empty(8 * len(permutation), np.int32)
    filled_count = 0
    last_front_by_position = np.empty(len(permutation), np.int32)
    last_front_by_position[:] = -1
    for front in range(len(children)):
        if filled_count + len(permutation) > len(update_indices):
            update_indices = np.concatenate((update_indices, update_indices))
        stop = pivot_indptr[front + 1]
        for node in permutation[pivot_indptr[front] : stop]:
            for edge in range(indptr[node], indptr[node + 1]):
                position = positions[as_unsigned(indices[as_unsigned(edge)])]
                if position >= stop and last_front_by_position[as_unsigned(position)] != front:
                    last_front_by_position[as_unsigned(position)] = front
                    update_indices[filled_count] = position
                    filled_count += 1
        for child in children[front]:
            if child >= 0:
                for position in update_indices[update_indptr[child] : update_indptr[child + 1]]:
                    if position >= stop and last_front_by_position[as_unsigned(position)] != front:
                        last_front_by_position[as_unsigned(position)] = front
                        update_indices[filled_count] = position
                        filled_count += 1
        update_indptr[front + 1] = filled_count
    return update_indices
