"""Fixing what an embedding leaves undetermined: each component's origin, axes, signs and offset."""

import math
from dataclasses import dataclass

import numpy as np

from scalable_isomap.graph.components import Components
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.storage.serialization import serializable

#: An axis points toward the first row beyond this fraction of its extreme. The extreme row itself
#: would leave the sign to rounding on symmetric data, as a round fraction would on a grid.
SIGN_THRESHOLD_FRACTION = 0.618
#: The gap between packed components, as a fraction of their width.
GAP_FRACTION = 0.15
#: A component's bounding box omits nodes that lie this many times further out than its inliers.
#: Packing around them would add an offset so large that the other components lose precision.
MAX_EXTENT_RATIO = 100


@serializable("component_transforms")
@dataclass(frozen=True)
class ComponentTransforms:
    """The coordinates y of merged component c became `y @ matrices[c] + offsets[c]`."""

    matrices: Array
    offsets: Array
    #: The sum of squares along each axis, over each merged component's inliers.
    sums_of_squares: Array


def align_and_pack_components(
    coordinates: Array,
    components: Components,
    node_to_row: Array,
    is_inlier: Array,
    scales: Array | None = None,
) -> ComponentTransforms:
    """Center and orient each merged component, and pack them without overlap, in place.

    With `scales`, each is multiplied by its scale and keeps its axes. Without, it keeps its size
    and is rotated to its principal axes. Only the nodes marked in `is_inlier` determine this.
    """
    dimension_count = coordinates.shape[1]
    component_count = components.merged_component_count
    matrices = np.empty((component_count, dimension_count, dimension_count))
    offsets, sums_of_squares, minima, maxima = np.empty((4, component_count, dimension_count))
    for label, nodes in enumerate(components.group_nodes()):
        inliers = nodes[is_inlier[nodes]]
        matrices[label], offsets[label], sums_of_squares[label] = _fit_canonical_frame(
            coordinates, inliers, node_to_row, None if scales is None else scales[label]
        )
        if component_count > 1:
            aligned = coordinates[nodes] @ matrices[label] + offsets[label]
            minima[label], maxima[label] = _compute_bounding_box(aligned, is_inlier[nodes])
    if component_count > 1:
        offsets += _pack_boxes(minima, maxima)
    for label, nodes in enumerate(components.group_nodes()):
        for block in Blocks.from_row_bytes(len(nodes), 8 * dimension_count):
            selection = block if component_count == 1 else nodes[block]
            coordinates[selection] = coordinates[selection] @ matrices[label] + offsets[label]
    return ComponentTransforms(matrices, offsets, sums_of_squares)


def _fit_canonical_frame(
    coordinates: Array, nodes: Array, node_to_row: Array, scale: float | None
) -> tuple[Array, Array, Array]:
    """Return the matrix and offset that center and orient `nodes`, and their sums of squares."""
    columns = np.ascontiguousarray(coordinates.take(nodes, axis=0).T)
    center = columns.mean(axis=1)
    columns -= center[:, None]
    scatter = columns @ columns.T
    matrix = np.linalg.eigh(scatter)[1][:, ::-1] if scale is None else scale * np.eye(len(scatter))
    rows = node_to_row[nodes]
    matrix = matrix * [_choose_sign(direction @ columns, rows) for direction in matrix.T]
    return matrix, -center @ matrix, np.diag(matrix.T @ scatter @ matrix)


def _choose_sign(values: Array, rows: Array) -> float:
    """Return the sign of the first input row whose value is large in magnitude."""
    threshold = SIGN_THRESHOLD_FRACTION * max(values.max(), -values.min())
    candidates = np.flatnonzero(np.abs(values) >= threshold)
    return -1.0 if values[candidates[rows[candidates].argmin()]] < 0 else 1.0


def _compute_bounding_box(centered: Array, is_inlier: Array) -> tuple[Array, Array]:
    if not is_inlier.all():
        extents = np.abs(centered).max(axis=1)
        centered = centered[extents <= MAX_EXTENT_RATIO * extents[is_inlier].max()]
    return centered.min(axis=0), centered.max(axis=0)


def _pack_boxes(minima: Array, maxima: Array) -> Array:
    """Return offsets that put the boxes in one line, or in several lines if there are many."""
    box_count, dimension_count = minima.shape
    sizes = maxima - minima
    padded = (
        sizes + GAP_FRACTION * sizes.max(axis=1, keepdims=True) + GAP_FRACTION * (sizes.mean() or 1)
    )
    boxes_per_line = box_count if dimension_count == 1 else max(4, math.ceil(box_count**0.5))
    centers = np.zeros_like(sizes)
    top = 0.0
    for line in Blocks(box_count, boxes_per_line):
        centers[line, 0] = np.cumsum(padded[line, 0]) - padded[line, 0] / 2
        if box_count > boxes_per_line:
            centers[line, 1] = top - padded[line, 1].max() / 2
            top -= padded[line, 1].max()
    return np.asarray(centers - centers.mean(axis=0) - (minima + maxima) / 2)
