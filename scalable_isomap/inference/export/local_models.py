"""Fitting an affine map and a probabilistic PCA to the rows of each prototype."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: The ridge penalties among which generalized cross-validation chooses, as fractions of a cell's
#: total scatter.
RIDGE_FRACTIONS = np.logspace(-5, 1, 13)
#: The least variance off a patch, as a fraction of the largest along it, which float32 resolves.
MIN_VARIANCE_FRACTION = 1e-4
#: A patch's directions are estimated only from more rows than this for each.
MIN_ROWS_PER_DIRECTION = 4
LLOYD_STEP_COUNT = 2


@dataclass(frozen=True)
class LocalModels:
    """The fields of a `CompactModel` and a `PatchNovelty` that have an entry for each prototype."""

    prototypes: Array
    coordinates: Array
    jacobians: Array
    bases: Array
    scales: Array

    def evaluate_points(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the points' coordinates, and their observed and expected patch distances."""
        cells = find_cells(points, self.prototypes)
        coordinates = np.empty((len(points), self.coordinates.shape[1]))
        squared_distances = np.empty(len(points))
        row_bytes = self.jacobians[0].nbytes + self.bases[0].nbytes
        for block in Blocks.from_row_bytes(len(points), 2 * row_bytes):
            nearest = cells[block]
            offsets = points[block] - self.prototypes[nearest]
            coordinates[block] = self.coordinates[nearest] + np.matvec(
                self.jacobians[nearest], offsets
            )
            tangents = np.matvec(self.bases[nearest], offsets)
            squared_distances[block] = np.vecdot(offsets, offsets) - np.vecdot(tangents, tangents)
        return coordinates, np.sqrt(np.maximum(squared_distances, 0)), self.scales[cells]


def find_cells(points: Array, prototypes: Array) -> Array:
    """Return the nearest prototype of each point."""
    return np.asarray(pairwise_distances_argmin(points, prototypes.astype(np.float64)))


def fit_local_models(points: Array, targets: Array, seeds: Array, rank: int) -> LocalModels:
    """Refine `seeds` into prototypes, and fit each one's map to `targets` and patch of `rank`."""
    prototypes = seeds
    for _ in range(LLOYD_STEP_COUNT):
        groups = _group_points(points, prototypes)
        prototypes = np.array([points[group].mean(axis=0) for group in groups if len(group)])
    prototypes = prototypes.astype(np.float32)
    groups = _group_points(points, prototypes)
    prototypes = prototypes[[len(group) > 0 for group in groups]]
    fits = [
        _fit_cell(points[group] - prototype, targets[group], rank)
        for prototype, group in zip(prototypes, filter(len, groups), strict=True)
    ]
    coordinates, jacobians, bases, scales = (
        np.array(field, np.float32) for field in zip(*fits, strict=True)
    )
    # A few rows underestimate their spread, and a single row has none.
    is_small = ~bases.any(axis=(1, 2))
    scales[is_small] = np.maximum(scales[is_small], np.median(scales))
    return LocalModels(prototypes, coordinates, jacobians, bases, np.maximum(scales, 1e-30))


def _group_points(points: Array, prototypes: Array) -> list[Array]:
    cells = find_cells(points, prototypes)
    stops = np.cumsum(np.bincount(cells, minlength=len(prototypes)))
    return np.split(np.argsort(cells, kind="stable"), stops[:-1])


def _fit_cell(offsets: Array, targets: Array, rank: int) -> tuple[Array, Array, Array, float]:
    """Return one prototype's coordinates, Jacobian, patch basis and scale."""
    count, column_count = offsets.shape
    mean_offset = offsets.mean(axis=0)
    mean_target = targets.mean(axis=0)
    left, singular_values, axes = np.linalg.svd(offsets - mean_offset, full_matrices=False)
    scatters = singular_values**2
    projected = left.T @ (targets - mean_target)

    ridges = RIDGE_FRACTIONS * scatters.sum() + 1e-300
    shrinkages = scatters / (scatters + ridges[:, None])
    explained = (1 - (1 - shrinkages) ** 2) @ np.square(projected).sum(axis=1)
    residuals = np.square(targets - mean_target).sum() - explained
    degrees_of_freedom = np.maximum(count - 1 - shrinkages.sum(axis=1), 1e-9)
    ridge = ridges[np.argmin(residuals / degrees_of_freedom**2)]
    jacobian = (projected.T * (singular_values / (scatters + ridge))) @ axes

    basis = np.zeros((rank, column_count))
    if count > MIN_ROWS_PER_DIRECTION * rank and rank < column_count and scatters[0] > 0:
        noise = max(
            scatters[rank:].sum() / (column_count - rank), MIN_VARIANCE_FRACTION * scatters[0]
        )
        basis = np.sqrt(1 - noise / np.maximum(scatters[:rank], noise))[:, None] * axes[:rank]
    mean_square = (np.square(offsets).sum() - np.square(offsets @ basis.T).sum()) / count
    return mean_target - jacobian @ mean_offset, jacobian, basis, float(np.sqrt(mean_square))
