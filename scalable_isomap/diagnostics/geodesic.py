"""Metrics that compare embedded distances with geodesic distances, for any method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from scalable_isomap.config.settings import Settings
from scalable_isomap.diagnostics.inputs import create_model_context, prepare_model
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.base import get_method
from scalable_isomap.methods.isomap import residual
from scalable_isomap.methods.isomap.fitting import (
    MAX_EXACT_NODE_COUNT,
    LandmarkMDS,
    sample_nodes,
)
from scalable_isomap.methods.isomap.residual import NodeSample
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: Approximate limit on the number of stored geodesic distances that are read.
MAX_DISTANCES_READ = 2**26
#: `MAX_DISTANCES_READ` never reduces the landmarks that are read below this count.
MIN_LANDMARK_COUNT = 64


def residual_variance(model: Any) -> float:
    r"""Measure the variance of the geodesic distances that the embedded distances do not explain.

    Parameters
    ----------
    model : fitted estimator or path
        A model of any method but k-manifolds.

    Returns
    -------
    float
        From 0, which is perfect, to 1. It is exact up to 2,000 rows. Above that it is estimated
        from the distances between landmarks and 2,048 sampled rows. In a graph of prototypes, a
        row is represented by its nearest prototype.

    Notes
    -----
    With geodesic distances :math:`D_G`, embedded Euclidean distances :math:`D_Y` and Pearson's
    :math:`r`, it is

    .. math:: 1 - r(D_G, D_Y)^2

    over the pairs of rows that the graph connects after bridging.

    References
    ----------
    J. B. Tenenbaum, V. de Silva and J. C. Langford, "A global geometric framework for nonlinear
    dimensionality reduction", Science 290, 2000.
    """
    return GeodesicPairs.from_model(model).compute_residual_variance()


def geodesic_error(model: Any) -> float:
    r"""Measure the mean absolute difference of normalized geodesic and embedded distances.

    Parameters
    ----------
    model : fitted estimator or path
        A model of any method but k-manifolds.

    Returns
    -------
    float
        From 0, which is perfect, to 1. It uses the same pairs of rows as `residual_variance`.

    Notes
    -----
    With geodesic distances :math:`D_G` and embedded Euclidean distances :math:`D_Y`, it is

    .. math:: \operatorname{mean}_{i \ne j}
              \left\lvert \frac{D_G(i, j)}{\max D_G} - \frac{D_Y(i, j)}{\max D_Y} \right\rvert.
    """
    return GeodesicPairs.from_model(model).compute_geodesic_error()


@dataclass(frozen=True)
class GeodesicPairs:
    """Geodesic distances from landmarks (`sources`) to sampled nodes (`targets`).

    `distances[landmark_indices[i]]` holds the distances from source i to the targets.
    """

    distances: Array
    landmark_indices: Array
    sources: NodeSample
    targets: NodeSample

    @classmethod
    def from_landmark_mds(
        cls, neighbor_graph: NeighborGraph, landmark_mds: LandmarkMDS, seed: int
    ) -> GeodesicPairs:
        """Sample pairs from the distances in `landmark_mds`. The sources have no coordinates."""
        readable_count = max(MAX_DISTANCES_READ // len(neighbor_graph.index), MIN_LANDMARK_COUNT)
        landmarks = landmark_mds.landmarks.select_range(
            0, min(readable_count, MAX_EXACT_NODE_COUNT)
        )
        targets = sample_nodes(neighbor_graph, seed)
        counts = np.diff(landmarks.indptr)
        merged_labels = np.repeat(np.arange(len(counts)), counts)
        landmark_indices = np.arange(len(merged_labels)) - landmarks.indptr[merged_labels]
        stride = -(-len(merged_labels) // MAX_EXACT_NODE_COUNT)
        selected = np.arange(0, len(merged_labels), stride)
        nodes = landmarks.nodes[selected]
        row_counts = neighbor_graph.index.node_mapping.count_rows()[nodes]
        return cls(
            distances=landmark_mds.landmark_distances.take_submatrix(
                targets.nodes, np.arange(landmarks.landmark_count)
            ),
            landmark_indices=landmark_indices[selected],
            sources=NodeSample(nodes, merged_labels[selected], row_counts, np.empty(0)),
            targets=targets,
        )

    @classmethod
    def from_model(cls, estimator_or_path: Any) -> GeodesicPairs:
        """Sample pairs from a model's graph, with their coordinates in its embedding."""
        context = create_model_context(estimator_or_path)
        model = prepare_model(context, estimator_or_path)
        if not get_method(method := model.parameters["method"]).has_single_chart:
            raise InputError(
                f"geodesic metrics do not apply to method {method!r}, which embeds each manifold "
                "in its own coordinates; fit Isomap on the rows of one manifold"
            )
        neighbor_graph, landmark_mds = resolve_landmark_mds(context, model)
        seed = model.parameters["random_state"]
        pairs = cls.from_landmark_mds(neighbor_graph, landmark_mds, seed)
        return pairs.assign_coordinates(model.result.coordinates.take)

    def assign_coordinates(self, get_coordinates: Callable[[Array], Array]) -> GeodesicPairs:
        """Return a copy whose nodes have the coordinates `get_coordinates(nodes)`."""
        nodes = np.r_[self.sources.nodes, self.targets.nodes]
        coordinates = get_coordinates(nodes).astype(np.float64)
        source_count = len(self.landmark_indices)
        return replace(
            self,
            sources=replace(self.sources, coordinates=coordinates[:source_count]),
            targets=replace(self.targets, coordinates=coordinates[source_count:]),
        )

    def compute_residual_variance(self) -> float:
        """Return the residual variance in all of the assigned coordinates."""
        curve = residual.compute_residual_variance(
            self.distances, self.landmark_indices, self.sources, self.targets
        )
        return float(curve[-1])

    def compute_pair_distances(self) -> tuple[Array, Array, Array]:
        """Return the geodesic distance, embedded distance and weight of each connected pair.

        The weight is the number of pairs of input rows that the two nodes represent.
        """
        sources = self.sources
        targets = self.targets
        # A row is paired with its duplicates, but not with itself.
        source_weights = sources.weights[:, None] - (sources.nodes[:, None] == targets.nodes)
        weights = source_weights.astype(np.float32) * targets.weights.astype(np.float32)
        is_pair = (sources.merged_labels[:, None] == targets.merged_labels) & (weights > 0)
        embedded = cdist(sources.coordinates, targets.coordinates)[is_pair]
        return self.distances[self.landmark_indices][is_pair], embedded, weights[is_pair]

    def compute_geodesic_error(self) -> float:
        """Return the mean absolute difference of the two distances, each scaled to at most 1."""
        geodesic, embedded, weights = self.compute_pair_distances()
        if not len(weights):
            return 0.0
        errors = np.abs(geodesic / (geodesic.max() or 1) - embedded / (embedded.max() or 1))
        return float(np.average(errors, weights=weights))


def resolve_landmark_mds(
    context: ExecutionContext, model: Model
) -> tuple[NeighborGraph, LandmarkMDS]:
    """Return the graph that `model` was fitted on, and a stored or new landmark MDS fit of it."""
    settings = Settings(**model.parameters)
    method = get_method(settings.method)
    return method.compute_reference_geodesics(context, model.graph, model.result, settings)
