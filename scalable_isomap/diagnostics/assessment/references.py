"""The coordinates against which an embedding is judged, computed from a graph of cells."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu
from scipy.spatial.distance import pdist, squareform

from scalable_isomap.diagnostics.assessment.cells import Cells
from scalable_isomap.diagnostics.assessment.sample import Sample
from scalable_isomap.diagnostics.correlations import compute_correlation_matrix
from scalable_isomap.diagnostics.loops import compute_landmark_distances, find_persistent_loops
from scalable_isomap.methods.isomap.fitting import RESIDUAL_DIMENSION_COUNT
from scalable_isomap.methods.parallel_field.field import (
    compute_connection,
    compute_edge_length_error,
    integrate_frames,
    solve_frames,
)
from scalable_isomap.runtime.arrays import Array

#: Geodesic distances are measured between this many farthest-point cells.
LANDMARK_COUNT = 128


@dataclass(frozen=True)
class FlatReference:
    """The parallel field embedding of the cells, which is the truth if it preserves their edges."""

    cells: Cells
    edge_length_error: float
    #: The coordinates of the sampled nodes that lie in `cells`, and their embedding.
    true_coordinates: Array
    coordinates: Array

    @classmethod
    def from_cells(cls, sample: Sample, cells: Cells, dimension_count: int) -> FlatReference:
        """Embed `cells`, and extend that to their nodes along the tangent spaces."""
        bases = cells.compute_bases(dimension_count)
        connection = compute_connection(cells.points, bases.reshape(-1, bases.shape[2]), cells.ends)
        is_grounded = np.arange(len(cells)) == np.bincount(cells.ends.ravel()).argmax()
        frames = solve_frames(connection, is_grounded, _factorize)
        centers = integrate_frames(connection, frames, is_grounded, _factorize)
        is_covered = cells.labels >= 0
        labels = cells.labels[is_covered]
        offsets = sample.points[is_covered] - cells.points[labels]
        steps = np.einsum("nij,nj->ni", (frames.mT @ bases)[labels], offsets)
        return cls(
            cells=cells,
            edge_length_error=compute_edge_length_error(centers, cells.ends, cells.lengths),
            true_coordinates=centers[labels] + steps,
            coordinates=sample.coordinates[is_covered],
        )

    @property
    def dimension_count(self) -> int:
        return int(self.true_coordinates.shape[1])


@dataclass(frozen=True)
class GeodesicReference:
    """Isomap on landmarks among the cells, which serves where no flat coordinates exist."""

    #: The geodesic distances between the landmarks.
    distances: Array
    covering_radius: float
    #: The upper quartile of the cells' edge lengths.
    edge_scale: float
    #: The landmarks' classical MDS, and their embedding.
    isomap_coordinates: Array
    coordinates: Array

    @classmethod
    def from_cells(cls, cells: Cells) -> GeodesicReference:
        landmarks, distances, radius = compute_landmark_distances(
            cells.build_graph(), LANDMARK_COUNT
        )
        gram = np.square(distances).mean(axis=0) - np.square(distances)
        variances, axes = np.linalg.eigh((gram - gram.mean(axis=1, keepdims=True)) / 2)
        return cls(
            distances=distances,
            covering_radius=radius,
            edge_scale=float(np.quantile(cells.lengths, 0.75)),
            isomap_coordinates=(axes * np.sqrt(np.maximum(variances, 0)))[:, ::-1],
            coordinates=cells.coordinates[landmarks],
        )

    def compute_residual_curve(self) -> Array:
        """Return Isomap's residual variance in 1, 2, … dimensions."""
        counts = range(1, RESIDUAL_DIMENSION_COUNT + 1)
        embedded = np.column_stack([pdist(self.isomap_coordinates[:, :count]) for count in counts])
        geodesics = squareform(self.distances, checks=False)[:, None]
        return 1 - np.square(compute_correlation_matrix(geodesics, embedded)[0])

    def count_loops(self) -> int:
        return len(find_persistent_loops(self.distances, self.covering_radius, self.edge_scale))


def compute_residuals(predictors: Array, targets: Array) -> Array:
    """Return what the best affine map of `predictors` leaves of `targets`."""
    predictors = predictors - predictors.mean(axis=0)
    targets = targets - targets.mean(axis=0)
    return np.asarray(targets - predictors @ np.linalg.lstsq(predictors, targets)[0])


def compute_min_r2(predictors: Array, targets: Array) -> float:
    """Return the least R², over all directions of `targets`, of an affine map of `predictors`."""
    directions = np.linalg.qr(targets - targets.mean(axis=0))[0]
    return max(1 - float(np.linalg.norm(compute_residuals(predictors, directions), 2)) ** 2, 0)


def _factorize(matrix: csr_array) -> Callable[[Array], Array]:
    """The graph is small, so SuperLU spares the command the compilation of a solver."""
    factor = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    return lambda columns: np.asarray(factor.solve(columns))
