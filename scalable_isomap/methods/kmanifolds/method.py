"""K-manifolds (Souvenir and Pless, 2005): alternately fit charts and reassign the nodes.

The first assignment comes from tangent spaces. Each iteration then fits node-weighted Landmark MDS
to every manifold, and gives each node to the manifold in which its residual is smallest.
"""

from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.adjacency import AdjacencyGraph, estimate_graph_bytes
from scalable_isomap.graph.landmarks import Landmarks, choose_landmarks
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.out_of_sample import extend_geodesics
from scalable_isomap.graph.shortest_paths import LandmarkDistances, compute_shortest_paths
from scalable_isomap.methods.isomap.fitting import list_landmark_counts
from scalable_isomap.methods.kmanifolds.charts import (
    Chart,
    compute_memberships,
    fit_weighted_chart,
)
from scalable_isomap.methods.kmanifolds.initialization import (
    INITIALIZATION_BYTES,
    ManifoldTangents,
    compute_node_offsets,
    fit_manifold_tangents,
)
from scalable_isomap.methods.layout import ComponentTransforms, align_and_pack_components
from scalable_isomap.methods.model import EmbeddingResult, ExportColumn, Extension
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: Landmarks on each manifold for `n_landmarks="auto"`.
DEFAULT_LANDMARK_COUNT = 64
#: Each chart is a dense eigendecomposition of this size at most.
MAX_LANDMARK_COUNT = 2048
#: Iteration stops when under this fraction of the nodes changes manifold.
CONVERGED_FRACTION = 0.002
MAX_ITERATION_COUNT = 8
#: Multiplies the length of an edge within other manifolds, so that shortest paths avoid it.
EDGE_PENALTY_FACTOR = 20
#: The temperature of the soft assignment, in median residuals.
TEMPERATURE_FACTOR = 2


@serializable("kmanifolds_result")
@dataclass(frozen=True)
class KManifoldsResult(EmbeddingResult):
    """Each node's coordinates in the chart of its own manifold."""

    tangents: ManifoldTangents
    charts: tuple[Chart, ...]
    #: One row for each node, and one column for each manifold.
    memberships: BlockArray
    temperature: float
    #: From each chart's coordinates to the embedding's.
    transforms: ComponentTransforms

    @property
    def extension_bytes_per_neighbor(self) -> int:
        return 8 * sum(len(chart.landmark_weights) for chart in self.charts)

    @property
    def membership_extension(self) -> Extension:
        return Extension(
            self.memberships, self._extend_memberships, self.extension_bytes_per_neighbor
        )

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        residuals, coordinates = self._evaluate_charts(graph, queries, neighbors)
        coordinates = coordinates @ self.transforms.matrices + self.transforms.offsets[:, None]
        return np.asarray(coordinates[residuals.argmin(axis=1), np.arange(len(residuals))])

    def get_export_columns(self) -> dict[str, ExportColumn]:
        column = ExportColumn(self.memberships, self.membership_extension, assign_labels)
        return {"manifold": column}

    def describe_fit(self) -> dict[str, str]:
        labels = assign_labels(self.memberships[:])
        fractions = np.bincount(labels, minlength=len(self.charts)) / len(labels)
        percentages = ", ".join(f"{fraction:.1%}" for fraction in fractions)
        return {"manifolds": f"{percentages} of the graph's nodes"}

    def _extend_memberships(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        return compute_memberships(
            self._evaluate_charts(graph, queries, neighbors)[0], self.temperature
        )

    def _evaluate_charts(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> tuple[Array, Array]:
        """Return the queries' residuals, as rows by manifolds, and coordinates in each chart."""
        residuals = []
        coordinates = []
        for chart in self.charts:
            distances = extend_geodesics(chart.landmark_distances, neighbors, graph.neighbors)
            residuals.append(chart.compute_residuals(distances))
            coordinates.append(chart.compute_coordinates(distances))
        offsets = self.tangents.compute_offsets(queries)
        return np.hypot(np.column_stack(residuals), offsets), np.array(coordinates)


@dataclass(frozen=True)
class _Assignment:
    """The state after one iteration."""

    charts: tuple[Chart, ...]
    #: One row for each node, and one column for each manifold.
    residuals: Array
    #: Marks the nodes that may be landmarks and that set the temperature.
    is_inlier: Array

    @property
    def labels(self) -> Array:
        return np.asarray(self.residuals.argmin(axis=1), np.int32)

    @property
    def temperature(self) -> float:
        median_residual = np.median(self.residuals.min(axis=1))
        max_residual = self.residuals.max(initial=0, where=self.is_inlier[:, None])
        return float(max(TEMPERATURE_FACTOR * median_residual, 1e-6 * max_residual) or 1)


def choose_landmark_count(n_landmarks: int | str, dimension_count: int) -> int:
    """Return the number of landmarks on each manifold."""
    if n_landmarks == "auto":
        return max(DEFAULT_LANDMARK_COUNT, 4 * dimension_count)
    return list_landmark_counts(n_landmarks, MAX_LANDMARK_COUNT, dimension_count)[0]


def assign_labels(memberships: Array) -> Array:
    """Return each row's most probable manifold, or -1 for a row with missing values."""
    return np.where(np.isnan(memberships[:, 0]), -1, memberships.argmax(axis=1))


@stage
def fit_kmanifolds(
    context: ExecutionContext,
    graph: NeighborGraph,
    dimensions: tuple[int, ...],
    landmark_count: int,
    seed: int,
) -> KManifoldsResult:
    """Cluster and embed the nodes of `graph`, which has one merged component."""
    scratch = context.create_scratch_context()
    is_inlier = ~graph.is_isolated
    tangents = fit_manifold_tangents(scratch, graph.index, is_inlier, dimensions, seed)
    offsets = compute_node_offsets(context, graph.index, tangents)
    assignment = _Assignment((), offsets, is_inlier)
    for _ in range(MAX_ITERATION_COUNT):
        previous = assignment
        charts = _fit_charts(scratch, graph.adjacency, previous, dimensions, landmark_count, seed)
        blocks = Blocks.from_row_bytes(len(graph.index), 16 * landmark_count)
        residuals = np.vstack(scratch.map("assigning", _compute_block_residuals, blocks, charts))
        assignment = _Assignment(charts, np.hypot(residuals, offsets, out=residuals), is_inlier)
        if np.mean(previous.labels != assignment.labels) < CONVERGED_FRACTION:
            break
    coordinates, transforms = _pack_charts(graph, assignment)
    node_counts = np.bincount(assignment.labels, minlength=len(dimensions))
    empty_count = np.count_nonzero(node_counts == 0)
    warning = f"{empty_count} of the manifolds got no rows; lower {format_option('n_manifolds')}"
    memberships = compute_memberships(assignment.residuals, assignment.temperature)
    return KManifoldsResult(
        coordinates=context.persist_array("coordinates", coordinates),
        eigenvalues=transforms.sums_of_squares[node_counts.argmax()],
        warnings=(warning,) if empty_count else (),
        tangents=tangents,
        charts=assignment.charts,
        memberships=context.persist_array("memberships", memberships),
        temperature=assignment.temperature,
        transforms=transforms,
    )


def estimate_kmanifolds_resources(
    size: ProblemSize, manifold_count: int, landmark_count: int
) -> ResourceEstimate:
    """Estimate the memory and disk of `fit_kmanifolds`."""
    node_count = size.row_count
    landmark_count = min(landmark_count, node_count)
    graph_bytes = estimate_graph_bytes(size)
    # The graph with one manifold's penalized lengths, and two assignments.
    shared_bytes = 1.75 * graph_bytes + node_count * (20 * manifold_count + 24)
    packing_bytes = node_count * (44 * manifold_count + 32 * size.dimension_count + 48)
    block_bytes = size.estimate_block_bytes(16 * node_count * landmark_count)
    return ResourceEstimate(
        "assigning",
        serial_bytes=max(
            shared_bytes + 40 * landmark_count**2, packing_bytes, INITIALIZATION_BYTES
        ),
        shared_bytes=shared_bytes,
        thread_bytes=max(2 * block_bytes + 16 * node_count, INITIALIZATION_BYTES),
        disk_bytes=node_count * manifold_count * (8 * landmark_count + 8) + graph_bytes,
        hint=f"lower {format_option('n_neighbors')}",
    )


def _fit_charts(
    context: ExecutionContext,
    adjacency: AdjacencyGraph,
    assignment: _Assignment,
    dimensions: tuple[int, ...],
    landmark_count: int,
    seed: int,
) -> tuple[Chart, ...]:
    """Fit one chart to the nodes that `assignment` gives to each manifold."""
    labels = assignment.labels
    temperature = assignment.temperature
    candidates = []
    for label in range(len(dimensions)):
        is_candidate = (labels == label) & assignment.is_inlier
        is_empty = not is_candidate.any()
        candidates.append(np.flatnonzero(assignment.is_inlier if is_empty else is_candidate))
    all_landmarks = choose_landmarks(candidates, landmark_count, seed)
    charts = []
    for label, dimension_count in enumerate(dimensions):
        landmarks = all_landmarks.get_component_landmarks(label)
        penalized = _penalize_edges(context, adjacency, is_member=labels == label)
        distances = LandmarkDistances(
            (compute_shortest_paths(context, penalized, Landmarks.from_lists([landmarks])),)
        )
        # The floor keeps the weights positive on a manifold that has lost its rows.
        weights = compute_memberships(assignment.residuals[landmarks], temperature)[:, label] + 1e-9
        charts.append(
            fit_weighted_chart(distances, landmarks, weights, dimension_count, max(dimensions))
        )
    return tuple(charts)


def _penalize_edges(
    context: ExecutionContext, adjacency: AdjacencyGraph, is_member: Array
) -> AdjacencyGraph:
    """Return the graph in which edges with no end on the manifold are longer."""
    indptr, indices, distances = adjacency.load_arrays()
    has_member = np.repeat(is_member, np.diff(indptr))
    has_member |= is_member[indices]
    with np.errstate(over="ignore"):
        penalized = distances * np.float32(EDGE_PENALTY_FACTOR)
    np.copyto(penalized, distances, where=has_member | np.isinf(penalized))
    return AdjacencyGraph(
        adjacency.indptr, adjacency.indices, context.persist_array("distances", penalized)
    )


def _compute_block_residuals(charts: tuple[Chart, ...], block: slice) -> Array:
    residuals = [chart.compute_residuals(chart.read_distances(block)) for chart in charts]
    return np.column_stack(residuals).astype(np.float32)


def _pack_charts(
    graph: NeighborGraph, assignment: _Assignment
) -> tuple[Array, ComponentTransforms]:
    """Return each node's coordinates with the charts packed, and the transform of each chart."""
    labels = assignment.labels
    charts = assignment.charts
    coordinates = np.empty((len(labels), charts[0].landmark_coordinates.shape[1]))
    for label, chart in enumerate(charts):
        for block in Blocks.from_row_bytes(len(labels), 16 * len(chart.landmark_weights)):
            is_member = labels[block] == label
            block_coordinates = chart.compute_coordinates(chart.read_distances(block))
            coordinates[block][is_member] = block_coordinates[is_member]
    used_labels = np.unique(labels)
    groups = np.searchsorted(used_labels, labels)
    has_inliers = np.bincount(groups, assignment.is_inlier) > 0
    transforms = align_and_pack_components(
        coordinates,
        replace(
            graph.components,
            merged_labels=BlockArray.from_array(groups),
            merged_component_count=len(used_labels),
        ),
        graph.index.node_mapping.node_to_row[:],
        is_inlier=assignment.is_inlier | ~has_inliers[groups],
    )
    # A manifold without nodes takes the transform of the next one that has some.
    indices = np.minimum(np.searchsorted(used_labels, np.arange(len(charts))), len(used_labels) - 1)
    return coordinates, ComponentTransforms(
        transforms.matrices[indices],
        transforms.offsets[indices],
        transforms.sums_of_squares[indices],
    )
