"""Aligning a new embedding with an earlier one, each merged component separately."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.graph.components import Components
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.procrustes import fit_similarity_transform
from scalable_isomap.methods.layout import GAP_FRACTION
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: An affine alignment must explain this fraction of each earlier axis, or it would collapse one.
MIN_EXPLAINED_FRACTION = 0.9
#: A component's box omits this fraction of its nodes on each side, so that outliers move nothing.
BOX_QUANTILE = 0.01
#: The neighbors to which a prototype's change of coordinates is fitted.
MAX_FITTED_NEIGHBOR_COUNT = 16
#: Directions with under this fraction of a neighborhood's variance are taken as unchanged.
RIDGE_FRACTION = 1e-3


@dataclass(frozen=True)
class Anchors:
    """Rows that both embeddings have."""

    old_coordinates: Array
    old_merged_labels: Array
    new_coordinates: Array
    new_merged_labels: Array


def align_components(
    coordinates: Array, components: Components, anchors: Anchors, is_rigid: bool
) -> Array:
    """Return the nodes' `coordinates`, with each merged component where its anchors were.

    `is_rigid` keeps distances. A component that is new, or would overlap one with more anchors, is
    moved to the nearest free position.
    """
    dimension_count = coordinates.shape[1]
    aligned = np.empty_like(coordinates)
    groups = components.group_nodes()
    counts = np.bincount(anchors.new_merged_labels, minlength=len(groups))
    members = np.split(np.argsort(anchors.new_merged_labels, kind="stable"), np.cumsum(counts)[:-1])
    boxes = np.empty((len(groups), 2, dimension_count))
    scale = 1.0
    for rank, label in enumerate(np.argsort(-counts, kind="stable")):
        points = coordinates[groups[label]]
        if counts[label]:
            # Components that were apart have unrelated frames, so only the largest one counts.
            old_labels = anchors.old_merged_labels[members[label]]
            rows = members[label][old_labels == np.bincount(old_labels).argmax()]
            source = anchors.new_coordinates[rows]
            target = anchors.old_coordinates[rows]
            matrix = _fit_matrix(source, target, is_rigid)
            points = (points - source.mean(axis=0)) @ matrix + target.mean(axis=0)
            scale = scale if rank else np.linalg.norm(matrix) / dimension_count**0.5
        else:
            points = scale * (points - points.mean(axis=0)) + boxes[:rank].mean(axis=(0, 1))
        box = np.quantile(points, [BOX_QUANTILE, 1 - BOX_QUANTILE], axis=0)
        shift = _find_free_shift(box, boxes[:rank])
        aligned[groups[label]] = points + shift
        boxes[rank] = box + shift
    return aligned


def match_labels(new_labels: Array, old_labels: Array, label_count: int) -> Array:
    """Return a permutation of the new labels that gives most rows their `old_labels` again."""
    pairs, counts = np.unique(np.column_stack([new_labels, old_labels]), axis=0, return_counts=True)
    permutation = np.full(label_count, -1, np.int32)
    is_taken = np.zeros(label_count, bool)
    for new, old in pairs[np.argsort(-counts, kind="stable")].tolist():
        if old < label_count and permutation[new] < 0 and not is_taken[old]:
            permutation[new] = old
            is_taken[old] = True
    permutation[permutation < 0] = np.flatnonzero(~is_taken)
    return permutation


def fit_local_changes(
    graph: NeighborGraph, old_coordinates: Array, new_coordinates: Array
) -> Array:
    """Return each node's matrix A with new offsets ≈ old offsets A, fitted to its neighbors."""
    node_count, dimension_count = old_coordinates.shape
    k = min(graph.neighbors.k or MAX_FITTED_NEIGHBOR_COUNT, MAX_FITTED_NEIGHBOR_COUNT)
    matrices = np.empty((node_count, dimension_count, dimension_count))
    for block in Blocks.from_row_bytes(node_count, 32 * k * dimension_count):
        nodes = np.arange(block.start, block.stop, dtype=np.int32)
        lists = graph.neighbors.get_padded_lists(nodes, k)
        lists = np.where(lists < 0, nodes[:, None], lists)  # padding has zero offsets
        old = old_coordinates[lists] - old_coordinates[block, None]
        new = new_coordinates[lists] - new_coordinates[block, None]
        grams = old.mT @ old
        ridges = RIDGE_FRACTION * np.trace(grams, axis1=1, axis2=2)[:, None, None] + 1e-300
        priors = ridges * np.eye(dimension_count)
        matrices[block] = np.linalg.solve(grams + priors, old.mT @ new + priors)
    return matrices


def _fit_matrix(source: Array, target: Array, is_rigid: bool) -> Array:
    """Return the linear part of the map from `source` to `target`."""
    source = source - source.mean(axis=0)
    target = target - target.mean(axis=0)
    if is_rigid or not (source.any() and target.any()):
        left, _, right = np.linalg.svd(source.T @ target)
        return np.asarray(left @ right)
    matrix = np.linalg.lstsq(source, target)[0]
    is_explained = (source @ matrix).var(axis=0) > MIN_EXPLAINED_FRACTION * target.var(axis=0)
    if is_explained.all() and np.linalg.matrix_rank(matrix) == len(matrix):
        return np.asarray(matrix)
    return fit_similarity_transform(source, target)[0]


def _find_free_shift(box: Array, placed: Array) -> Array:
    """Return the least translation along an axis after which `box` overlaps none of `placed`."""

    def find_overlaps(shift: Array) -> Array:
        lower, upper = box + shift
        return np.asarray(((lower < placed[:, 1]) & (placed[:, 0] < upper)).all(axis=1))

    identity = np.eye(box.shape[1])
    overlapping = placed[find_overlaps(0 * identity[0])]
    if len(overlapping) == 0:
        return 0 * identity[0]
    hull = np.array([placed[:, 0].min(axis=0), placed[:, 1].max(axis=0)])
    shifts = []
    for lower, upper in [*overlapping, hull]:
        gap = GAP_FRACTION * max((upper - lower).min(), (box[1] - box[0]).max())
        shifts += [*(identity * (upper + gap - box[0])), *(identity * (lower - gap - box[1]))]
    shifts.sort(key=np.linalg.norm)
    return np.asarray(next((s for s in shifts if not find_overlaps(s).any()), shifts[-1]))
