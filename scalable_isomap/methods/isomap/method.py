"""Isomap (Tenenbaum, de Silva and Langford, 2000): landmarks → geodesics → Landmark MDS."""

from dataclasses import dataclass

from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.landmarks import Landmarks
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.out_of_sample import extend_geodesics
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.linalg.options import DEFAULT_CONTROLS, SolverControls
from scalable_isomap.methods.isomap.fitting import (
    PILOT_LANDMARK_COUNT,
    LandmarkMDS,
    estimate_landmark_mds_resources,
    fit_landmark_mds,
    list_landmark_counts,
    select_inliers,
)
from scalable_isomap.methods.isomap.landmark_mds import Triangulation, triangulate_all_nodes
from scalable_isomap.methods.layout import align_and_pack_components
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("isomap_result")
@dataclass(frozen=True)
class IsomapResult(EmbeddingResult):
    """Isomap's coordinates. A new row is triangulated from its geodesics to the landmarks."""

    landmarks: Landmarks
    landmark_distances: LandmarkDistances
    triangulation: Triangulation
    residual_variance: Array

    @property
    def extension_bytes_per_neighbor(self) -> int:
        return 4 * len(self.landmark_distances)

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        merged_labels = graph.components.merged_labels.take(neighbors.indices[:, 0])
        distances = extend_geodesics(self.landmark_distances, neighbors, graph.neighbors)
        return self.triangulation.compute_coordinates(distances, merged_labels)

    def get_residual_variance(self) -> Array:
        return self.residual_variance

    def get_landmark_count(self) -> int:
        return len(self.landmarks.nodes)


@stage
def fit_isomap(
    context: ExecutionContext,
    graph: NeighborGraph,
    dimension_count: int,
    n_landmarks: int | str,
    seed: int,
    pilot: LandmarkMDS | None = None,
    controls: SolverControls = DEFAULT_CONTROLS,
) -> IsomapResult:
    """Embed every node of `graph`, reusing the landmark distances of `pilot`."""
    mds = fit_landmark_mds(context, graph, dimension_count, n_landmarks, seed, pilot, controls)
    triangulation = mds.triangulation.truncate_dimensions(dimension_count)
    coordinates = triangulate_all_nodes(
        context, mds.landmark_distances, triangulation, graph.components.merged_labels
    )[:]
    transforms = align_and_pack_components(
        coordinates,
        graph.components,
        graph.index.node_mapping.node_to_row[:],
        is_inlier=select_inliers(graph, n_landmarks),
    )
    return IsomapResult(
        coordinates=context.persist_array("coordinates", coordinates),
        eigenvalues=transforms.sums_of_squares[0],
        warnings=(),
        landmarks=mds.landmarks,
        landmark_distances=mds.landmark_distances,
        triangulation=triangulation.compose_with(transforms.matrices, transforms.offsets),
        residual_variance=mds.residual_variance,
    )


def estimate_isomap_resources(size: ProblemSize, n_landmarks: int | str) -> list[ResourceEstimate]:
    """Estimate the memory and disk of `fit_isomap`."""
    max_count = list_landmark_counts(n_landmarks, size.row_count, size.dimension_count)[-1]
    # "auto" seldom reaches its maximum, and each doubling checks the disk again.
    stored_count = PILOT_LANDMARK_COUNT if n_landmarks == "auto" else max_count
    return estimate_landmark_mds_resources(size, max_count, stored_count)
