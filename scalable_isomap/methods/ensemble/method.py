"""Isomap at several k from one neighbor search: align, drop those that disagree, and average."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import InputError
from scalable_isomap.graph.adjacency import estimate_graph_resources
from scalable_isomap.graph.neighbor_graph import NeighborGraph, build_graph_from_neighbors
from scalable_isomap.graph.out_of_sample import extend_geodesics
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.linalg.procrustes import (
    compute_procrustes_disparity,
    fit_similarity_transform,
)
from scalable_isomap.methods.isomap.fitting import (
    LandmarkMDS,
    choose_dimension_count,
    fit_pilot_embedding,
    sample_nodes,
    select_inliers,
)
from scalable_isomap.methods.isomap.landmark_mds import Triangulation
from scalable_isomap.methods.isomap.method import (
    IsomapResult,
    estimate_isomap_resources,
    fit_isomap,
)
from scalable_isomap.methods.layout import align_and_pack_components
from scalable_isomap.methods.model import EmbeddingResult, ExportColumn
from scalable_isomap.methods.pruning import prune_short_circuits
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.neighbors.search import truncate_neighbors
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.storage.serialization import serializable

#: With fewer neighbors, the graph of a surface is disconnected.
MIN_NEIGHBOR_COUNT = 4
#: A member is kept if its Procrustes disparity from the reference is under this, or under the
#: reference's residual variance: on noisy data no two members are closer than that.
MAX_DISPARITY = 0.01


@serializable("ensemble_member")
@dataclass(frozen=True)
class EnsembleMember:
    """What one kept Isomap fit needs to embed new rows."""

    neighbor_count: int
    landmark_distances: LandmarkDistances
    #: Maps to the ensemble's coordinates.
    triangulation: Triangulation


@serializable("ensemble_result")
@dataclass(frozen=True)
class EnsembleResult(EmbeddingResult):
    """The mean of the aligned members. A new row gets the mean of their extensions."""

    #: The members that were kept.
    members: tuple[EnsembleMember, ...]
    candidate_neighbor_counts: Array
    #: Each node's root mean square distance from its mean position, over the members.
    rms_deviation: BlockArray
    #: That of the reference member.
    residual_variance: Array

    @property
    def extension_bytes_per_neighbor(self) -> int:
        return 4 * max(len(member.landmark_distances) for member in self.members)

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        merged_labels = graph.components.merged_labels.take(neighbors.indices[:, 0])
        embeddings = []
        for member in self.members:
            nearest = neighbors.select_nearest(member.neighbor_count)
            distances = extend_geodesics(member.landmark_distances, nearest, graph.neighbors)
            embeddings.append(member.triangulation.compute_coordinates(distances, merged_labels))
        return np.asarray(np.mean(embeddings, axis=0))

    def get_export_columns(self) -> dict[str, ExportColumn]:
        return {"spread": ExportColumn(self.rms_deviation)}

    def get_residual_variance(self) -> Array:
        return self.residual_variance

    def describe_fit(self) -> dict[str, str]:
        kept = ", ".join(str(member.neighbor_count) for member in self.members)
        candidates = ", ".join(map(str, self.candidate_neighbor_counts))
        return {"members": f"k = {kept} averaged, of {candidates}"}


def list_neighbor_counts(max_count: int, member_count: int) -> list[int]:
    """Return up to `member_count` neighbor counts in geometric progression, in ascending order."""
    min_count = min(MIN_NEIGHBOR_COUNT, max_count)
    return sorted({round(count) for count in np.geomspace(max_count, min_count, member_count)})


def fit_ensemble(
    context: ExecutionContext, graph: NeighborGraph, settings: Settings
) -> EnsembleResult:
    """Fit Isomap on prefixes of the neighbor lists of `graph`, and average the fits that agree."""
    if graph.neighbors.k is None:
        raise InputError(
            "an ensemble needs rows or all their distances, not a graph; pass those, or use Isomap"
        )
    neighbor_counts = list_neighbor_counts(graph.neighbors.k, settings.n_members)
    seed = settings.random_state
    dimension_count = _choose_ensemble_dimensions(context, graph, neighbor_counts, settings)
    fits = {
        count: fit_isomap(context, member_graph, dimension_count, settings.n_landmarks, seed, pilot)
        for count, member_graph, pilot in _iter_members(context, graph, neighbor_counts, settings)
    }
    # Members with short circuits agree with each other, so a vote could select them.
    reference = min(fits.values(), key=_get_final_residual_variance)
    max_disparity = max(MAX_DISPARITY, _get_final_residual_variance(reference))
    fits = {
        count: fit
        for count, fit in fits.items()
        if fit is reference or _compute_max_disparity(graph, fit, reference, seed) <= max_disparity
    }
    return _average_fits(context, graph, fits, reference, neighbor_counts)


def estimate_ensemble_resources(size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
    """Estimate the memory and disk of `fit_ensemble`."""
    isomap_estimates = estimate_isomap_resources(size, settings.n_landmarks)
    # Each further member has its own neighbor lists, graph, geodesics and coordinates.
    member_bytes = 8 * size.edge_count + estimate_graph_resources(size).disk_bytes
    member_bytes += sum(estimate.disk_bytes for estimate in isomap_estimates)
    averaging = ResourceEstimate(
        "averaging",
        serial_bytes=size.row_count * (56 * size.dimension_count + 48),
        disk_bytes=(settings.n_members - 1) * member_bytes,
        hint=f"lower {format_option('n_components')}",
    )
    return [*isomap_estimates, averaging]


def build_member_graph(
    context: ExecutionContext, graph: NeighborGraph, neighbor_count: int, settings: Settings
) -> NeighborGraph:
    """Return the graph of the first `neighbor_count` entries of each neighbor list."""
    if neighbor_count == graph.neighbors.k:
        return graph
    policy = "bridge" if graph.components.merged_component_count == 1 else settings.disconnected
    neighbors = truncate_neighbors(context, graph.neighbors, neighbor_count)
    return build_graph_from_neighbors(context, graph.index, neighbors, neighbor_count, policy)


def _iter_members(
    context: ExecutionContext, graph: NeighborGraph, neighbor_counts: list[int], settings: Settings
) -> Iterator[tuple[int, NeighborGraph, LandmarkMDS]]:
    """Yield each count that splits no merged component, with its graph and pilot embedding."""
    seed = settings.random_state
    for count in neighbor_counts:
        member_graph = build_member_graph(context, graph, count, settings)
        if not np.array_equal(
            member_graph.components.merged_labels[:], graph.components.merged_labels[:]
        ):
            continue
        if policy := settings.prune_shortcuts:
            member_graph, pilot = prune_short_circuits(context, member_graph, policy, seed)
        else:
            pilot = fit_pilot_embedding(context, member_graph, seed)
        yield count, member_graph, pilot


def _choose_ensemble_dimensions(
    context: ExecutionContext, graph: NeighborGraph, neighbor_counts: list[int], settings: Settings
) -> int:
    if not settings.chooses_dimensions:
        return settings.dimension_count
    # Short circuits add dimensions, so the member with the least residual variance decides.
    members = _iter_members(context, graph, neighbor_counts, settings)
    _, member_graph, pilot = min(members, key=lambda member: member[2].residual_variance.min())
    return choose_dimension_count(context, member_graph, settings, pilot)


def _get_final_residual_variance(fit: IsomapResult) -> float:
    return float(fit.residual_variance[: fit.coordinates.shape[1]][-1])


def _compute_max_disparity(
    graph: NeighborGraph, fit: IsomapResult, reference: IsomapResult, seed: int
) -> float:
    """Return the largest Procrustes disparity between two fits in any merged component."""
    sample = sample_nodes(graph, seed)
    first = fit.coordinates.take(sample.nodes)
    second = reference.coordinates.take(sample.nodes)
    masks = (sample.merged_labels == label for label in np.unique(sample.merged_labels))
    return max((compute_procrustes_disparity(first[m], second[m]) for m in masks), default=0)


def _align_components(
    graph: NeighborGraph, coordinates: Array, target: Array
) -> tuple[Array, Array]:
    """Align each merged component with `target` in place. Return the matrices and offsets."""
    matrices = []
    offsets = []
    all_inliers = graph.components.group_nodes(select_inliers(graph))
    for nodes, inliers in zip(graph.components.group_nodes(), all_inliers, strict=True):
        matrix, offset = fit_similarity_transform(coordinates[inliers], target[inliers])
        coordinates[nodes] = coordinates[nodes] @ matrix + offset
        matrices.append(matrix)
        offsets.append(offset)
    return np.array(matrices), np.array(offsets)


def _average_fits(
    context: ExecutionContext,
    graph: NeighborGraph,
    fits: dict[int, IsomapResult],
    reference: IsomapResult,
    neighbor_counts: list[int],
) -> EnsembleResult:
    target = reference.coordinates[:]
    triangulations = {}
    # Moments of the differences from the reference, which lose no precision to an offset.
    mean = np.zeros_like(target)
    mean_squares = np.zeros(len(target))
    for count, fit in fits.items():
        differences = fit.coordinates[:].copy()
        alignment = _align_components(graph, differences, target)
        triangulations[count] = fit.triangulation.compose_with(*alignment)
        differences -= target
        mean += differences / len(fits)
        mean_squares += np.einsum("ij,ij->i", differences, differences) / len(fits)
    rms_deviation = np.sqrt(np.maximum(mean_squares - np.einsum("ij,ij->i", mean, mean), 0))
    mean += target
    transforms = align_and_pack_components(
        mean,
        graph.components,
        graph.index.node_mapping.node_to_row[:],
        is_inlier=select_inliers(graph),
    )
    members = tuple(
        EnsembleMember(
            neighbor_count=count,
            landmark_distances=fit.landmark_distances,
            triangulation=triangulations[count].compose_with(
                transforms.matrices, transforms.offsets
            ),
        )
        for count, fit in fits.items()
    )
    return EnsembleResult(
        coordinates=context.persist_array("coordinates", mean),
        eigenvalues=transforms.sums_of_squares[0],
        warnings=(),
        members=members,
        candidate_neighbor_counts=np.array(neighbor_counts),
        rms_deviation=context.persist_array("rms_deviation", rms_deviation),
        residual_variance=reference.residual_variance,
    )
