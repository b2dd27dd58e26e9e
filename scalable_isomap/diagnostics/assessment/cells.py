"""Averaging a sample into cells, whose graph resolves the manifold at a chosen scale.

Cells are formed in the joint space of the input and the embedding. Two layers stay apart if either
separates them, so the graph does not inherit the faults of the embedding or of the fit's graph.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from scalable_isomap.diagnostics.assessment.sample import Sample
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.methods.parallel_field.field import (
    compute_tangent_bases,
    fit_tangent_coefficients,
)
from scalable_isomap.runtime.arrays import Array

#: The neighbors of each cell.
NEIGHBOR_COUNT = 12
#: The joint space has up to this many of the embedding's axes.
MAX_SEARCHED_AXIS_COUNT = 4
#: A neighborhood's dimension counts its principal variances above this fraction of the first.
MIN_VARIANCE_RATIO = 0.12


@dataclass(frozen=True)
class Cells:
    """The largest connected component of a graph of cells."""

    #: The mean of each cell's `Sample.points`, and of its `Sample.coordinates`.
    points: Array
    coordinates: Array
    #: Each cell, followed by its neighbors.
    lists: Array
    #: The cell of each sampled node, or -1 if that is outside the component.
    labels: Array

    @classmethod
    def from_sample(cls, sample: Sample, count: int) -> Cells:
        """Form up to `count` cells by two Lloyd steps from random nodes, and connect them."""
        joint = np.column_stack([sample.points, sample.coordinates])
        # The later axes are averaged too, but would only slow the searches.
        width = sample.points.shape[1] + MAX_SEARCHED_AXIS_COUNT
        centers = joint
        labels = np.arange(len(joint))
        if count < len(joint):
            centers = joint[sample_indices(len(joint), count, seed=0)]
            for _ in range(2):
                nearest = KDTree(centers[:, :width]).query(joint[:, :width])[1]
                labels = np.unique(nearest, return_inverse=True)[1]
                sums = np.column_stack([np.bincount(labels, column) for column in joint.T])
                centers = sums / np.bincount(labels)[:, None]
        ranks = range(1, min(NEIGHBOR_COUNT + 1, len(centers)) + 1)
        lists = KDTree(centers[:, :width]).query(centers[:, :width], ranks)[1]
        component_labels = connected_components(_build_pattern(lists), directed=False)[1]
        is_kept = component_labels == np.bincount(component_labels[labels]).argmax()
        new_indices = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        points, coordinates = np.hsplit(centers[is_kept], [sample.points.shape[1]])
        return cls(points, coordinates, new_indices[lists[is_kept]], new_indices[labels])

    def __len__(self) -> int:
        return len(self.points)

    @property
    def coverage(self) -> float:
        """The fraction of the sample that lies in these cells."""
        return float(np.mean(self.labels >= 0))

    @cached_property
    def ends(self) -> Array:
        """The two cells of each undirected edge, sorted by the first."""
        pattern = _build_pattern(self.lists)
        return np.column_stack(triu(pattern + pattern.T, 1, format="csr").nonzero())

    @cached_property
    def lengths(self) -> Array:
        """The length of each edge in the input."""
        sources, targets = self.ends.T
        return np.asarray(np.linalg.norm(self.points[targets] - self.points[sources], axis=1))

    @cached_property
    def variance_ratios(self) -> Array:
        """The median ratio of each principal variance of a neighborhood to its first."""
        variances = self._principal_components[0]
        return np.asarray(np.median(variances / np.maximum(variances[:, :1], 1e-300), axis=0))

    @property
    def dimension(self) -> int:
        """The dimension of the median neighborhood."""
        return max(int(np.count_nonzero(self.variance_ratios > MIN_VARIANCE_RATIO)), 1)

    def compute_bases(self, dimension_count: int) -> Array:
        """Return each cell's orthonormal tangent basis, as rows."""
        coefficients = fit_tangent_coefficients(*self._principal_components, dimension_count)
        bases = compute_tangent_bases(self.points, self.lists, coefficients)
        return np.asarray(bases).reshape(len(self), dimension_count, -1)

    def build_graph(self) -> csr_array:
        """Return the symmetric matrix of the edge lengths."""
        upper = csr_array((self.lengths + 1e-300, self.ends.T), (len(self), len(self)))
        return csr_array(upper + upper.T)

    @cached_property
    def _principal_components(self) -> tuple[Array, Array]:
        """Each neighborhood's variances, and its left singular vectors."""
        offsets = self.points[self.lists]
        offsets -= offsets.mean(axis=1, keepdims=True)
        vectors, deviations, _ = np.linalg.svd(offsets, full_matrices=False)
        return np.square(deviations * (deviations > 1e-6 * deviations[:, :1])), vectors


def _build_pattern(lists: Array) -> csr_array:
    indptr = np.arange(0, lists.size + 1, lists.shape[1])
    return csr_array((np.ones(lists.size, bool), lists.flatten(), indptr), (len(lists),) * 2)
