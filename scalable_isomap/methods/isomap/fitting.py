"""Fitting Landmark MDS to a graph: choosing landmarks, and adding more until it converges."""

from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.errors import InputError
from scalable_isomap.graph.landmarks import Landmarks, choose_landmarks, find_outliers
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.shortest_paths import (
    LandmarkDistances,
    cache_columns,
    compute_shortest_paths,
    estimate_shortest_path_resources,
)
from scalable_isomap.linalg.options import DEFAULT_CONTROLS, SolverControls
from scalable_isomap.linalg.procrustes import compute_procrustes_disparity
from scalable_isomap.methods.isomap.landmark_mds import (
    Triangulation,
    estimate_triangulation_resources,
    fit_triangulation,
    triangulate_nodes,
)
from scalable_isomap.methods.isomap.residual import (
    NodeSample,
    compute_residual_variance,
    find_elbow,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: Up to this many nodes, `n_landmarks="auto"` makes every node a landmark.
MAX_EXACT_NODE_COUNT = 2000
#: In a larger graph, the landmark count doubles from this value.
INITIAL_LANDMARK_COUNT = 16
#: Doubling stops once it changes the embedding by a Procrustes disparity under this.
CONVERGED_DISPARITY = 2e-3
#: Or under this fraction of the residual variance, beside which such a change is negligible.
CONVERGED_RESIDUAL_FRACTION = 0.03
#: Doubling also stops here, because axes with tied variances never converge.
MAX_LANDMARK_COUNT = 512
#: Enough to detect short circuits and to guide a fill-reducing ordering.
PILOT_LANDMARK_COUNT = 32
#: Below this residual variance a manifold is flat, so the pilot coordinates are its true axes.
MAX_FLAT_RESIDUAL_VARIANCE = 0.02
#: The residual variance is computed for 1 to this many dimensions.
RESIDUAL_DIMENSION_COUNT = 10
#: The residual variance is exact up to this many rows, and uses a sample of this size beyond.
SAMPLE_ROW_COUNT = 2048


@serializable("landmark_mds")
@dataclass(frozen=True)
class LandmarkMDS:
    """All of Isomap except the triangulation of every node."""

    landmarks: Landmarks
    landmark_distances: LandmarkDistances
    #: Has at least `RESIDUAL_DIMENSION_COUNT` dimensions.
    triangulation: Triangulation
    residual_variance: Array


def fit_pilot_embedding(context: ExecutionContext, graph: NeighborGraph, seed: int) -> LandmarkMDS:
    """Fit a few landmarks, to detect short circuits, order an eigenproblem or start Isomap."""
    return fit_landmark_mds(context, graph, 2, PILOT_LANDMARK_COUNT, seed)


def fit_reference_embedding(
    context: ExecutionContext, graph: NeighborGraph, seed: int
) -> LandmarkMDS:
    """Fit the landmarks that diagnostics use: every node of a small graph, or else a few."""
    n_landmarks = "auto" if len(graph.index) <= MAX_EXACT_NODE_COUNT else PILOT_LANDMARK_COUNT
    return fit_landmark_mds(context, graph, 2, n_landmarks, seed)


@stage
def fit_landmark_mds(
    context: ExecutionContext,
    graph: NeighborGraph,
    dimension_count: int,
    n_landmarks: int | str,
    seed: int,
    pilot: LandmarkMDS | None = None,
    controls: SolverControls = DEFAULT_CONTROLS,
) -> LandmarkMDS:
    """Fit Landmark MDS. Reuse the landmark distances in `pilot`, and compute only the missing."""
    sample = sample_nodes(graph, seed, n_landmarks)
    counts = list_landmark_counts(n_landmarks, len(graph.index), dimension_count)
    candidates = select_landmark_candidates(graph, n_landmarks)
    distances = LandmarkDistances(())
    if max(map(len, candidates)) <= counts[0]:
        ordered_landmarks = Landmarks.from_lists(candidates)
    else:
        ordered_landmarks = choose_landmarks(candidates, counts[-1], seed)
        if pilot and len(pilot.landmark_distances) <= max(counts[:2]):
            distances = pilot.landmark_distances
    del candidates

    previous_sample = sample
    cached = LandmarkDistances(())
    for count in counts:
        distances = extend_landmark_distances(context, graph, ordered_landmarks, distances, count)
        if len(cached) < len(distances):
            searched_nodes = ordered_landmarks.select_range(0, len(distances)).nodes
            cached = cache_columns(context, distances, searched_nodes, sample.nodes)
        landmarks = ordered_landmarks.select_range(0, count)
        triangulation = fit_triangulation(
            context,
            cached,
            landmarks,
            dimension_count=max(dimension_count, RESIDUAL_DIMENSION_COUNT),
            accurate_count=dimension_count,
            controls=controls,
        )
        # Axes beyond those of the residual variance serve only to compare successive counts.
        sample_triangulation = triangulation
        if len(counts) == 1:
            sample_triangulation = triangulation.truncate_dimensions(RESIDUAL_DIMENSION_COUNT)
        coordinates = triangulate_nodes(
            cached, sample_triangulation, sample.nodes, sample.merged_labels
        )
        sample = replace(sample, coordinates=coordinates)
        is_last = count == counts[-1] or count >= ordered_landmarks.landmark_count
        if is_last or count > counts[0]:
            residual_variance = _measure_residual_variance(
                graph, cached, landmarks, triangulation, sample
            )
            misfit = residual_variance[:dimension_count].min()
            tolerance = max(CONVERGED_DISPARITY, CONVERGED_RESIDUAL_FRACTION * misfit)
            if is_last or _compute_disparity(previous_sample, sample, dimension_count) < tolerance:
                break
        previous_sample = sample
    return LandmarkMDS(landmarks, distances, triangulation, residual_variance)


def estimate_landmark_mds_resources(
    size: ProblemSize, landmark_count: int, stored_landmark_count: int
) -> list[ResourceEstimate]:
    """Estimate the memory for up to `landmark_count` landmarks, and the disk for those stored."""
    landmark_count = min(landmark_count, size.row_count)
    stored_landmark_count = min(stored_landmark_count, landmark_count)
    return [
        estimate_shortest_path_resources(size, landmark_count, stored_landmark_count),
        estimate_triangulation_resources(size, landmark_count),
    ]


def extend_landmark_distances(
    context: ExecutionContext,
    graph: NeighborGraph,
    landmarks: Landmarks,
    distances: LandmarkDistances,
    count: int,
) -> LandmarkDistances:
    """Return `distances`, extended to the first `count` landmarks of each merged component."""
    missing_count = min(count, landmarks.landmark_count) - len(distances)
    if missing_count <= 0:
        return distances
    context.check_disk(4 * len(graph.index) * missing_count)
    batch = compute_shortest_paths(
        context, graph.adjacency, landmarks.select_range(len(distances), count)
    )
    return LandmarkDistances((*distances.batches, batch))


def choose_dimension_count(
    context: ExecutionContext, graph: NeighborGraph, settings: Settings, pilot: LandmarkMDS | None
) -> int:
    """Resolve `n_components` to a count, from Isomap's residual variance if it is not one."""
    if not settings.chooses_dimensions:
        return settings.dimension_count
    mds = fit_landmark_mds(
        context, graph, 2, "auto", settings.random_state, pilot, DEFAULT_CONTROLS
    )
    curve = mds.residual_variance
    if settings.n_components == "auto":
        return find_elbow(curve)
    threshold = float(settings.n_components)
    if curve.min() >= threshold:
        raise InputError(
            f"the residual variance stays at {curve.min():.3g} or more in up to {len(curve)} "
            f"dimensions; set {format_option('n_components')} above that, or to an integer"
        )
    return int(np.argmax(curve < threshold)) + 1


def list_landmark_counts(
    n_landmarks: int | str, node_count: int, dimension_count: int
) -> list[int]:
    """Return the landmark counts to try in each merged component, in ascending order."""
    if n_landmarks == "all" or (n_landmarks == "auto" and node_count <= MAX_EXACT_NODE_COUNT):
        return [node_count]
    if n_landmarks == "auto":
        counts = (INITIAL_LANDMARK_COUNT << doubling_count for doubling_count in range(32))
        return [count for count in counts if count <= max(MAX_LANDMARK_COUNT, 16 * dimension_count)]
    if int(n_landmarks) <= dimension_count:
        raise InputError(
            f"{n_landmarks} landmarks cannot span {dimension_count} dimensions; "
            f"set {format_option('n_landmarks')} to at least {dimension_count + 1}"
        )
    return [min(int(n_landmarks), node_count)]


def select_inliers(graph: NeighborGraph, n_landmarks: int | str = "auto") -> Array:
    """Mark the nodes that fix the embedding's origin and axes, and measure its quality.

    Exact Isomap includes isolated nodes, as the published method does.
    """
    is_major = graph.components.is_major_component[:]
    return is_major if n_landmarks == "all" else is_major & ~graph.is_isolated


def select_landmark_candidates(
    graph: NeighborGraph, n_landmarks: int | str = "auto"
) -> list[Array]:
    """Return the nodes of each merged component that may determine its shape."""
    components = graph.components
    is_major = components.is_major_component[:]
    if n_landmarks == "all":
        return components.group_nodes(is_major)
    is_outlier = find_outliers(graph.neighbors)
    merged_labels = components.merged_labels[:]
    # A merged component that is sparse throughout has no outliers.
    outlier_counts = np.bincount(merged_labels, is_outlier & is_major)
    is_sparse = outlier_counts > np.bincount(merged_labels, is_major) / 4
    return components.group_nodes(is_major & (~is_outlier | is_sparse[merged_labels]))


def sample_nodes(graph: NeighborGraph, seed: int, n_landmarks: int | str = "auto") -> NodeSample:
    """Return the inliers among random rows, sorted by merged component, without coordinates."""
    row_to_node = graph.index.node_mapping.row_to_node
    count = min(SAMPLE_ROW_COUNT, len(row_to_node))
    rows = np.random.default_rng(seed).choice(len(row_to_node), count, replace=False)
    nodes = row_to_node.take(rows)
    nodes, row_counts = np.unique(nodes[nodes >= 0], return_counts=True)
    inliers = np.flatnonzero(select_inliers(graph, n_landmarks)[nodes])
    merged_labels = graph.components.merged_labels.take(nodes[inliers])
    order = np.argsort(merged_labels, kind="stable")
    return NodeSample(
        nodes=nodes[inliers[order]],
        merged_labels=merged_labels[order],
        weights=row_counts[inliers[order]],
        coordinates=np.empty((len(inliers), 0)),
    )


def _compute_disparity(before: NodeSample, after: NodeSample, dimension_count: int) -> float:
    """Return the Procrustes disparity, averaged over merged components in proportion to size."""
    node_count = len(after.merged_labels)
    boundaries = np.flatnonzero(np.diff(after.merged_labels)) + 1
    total = 0.0
    for indices in np.split(np.arange(node_count), boundaries):
        if len(indices):
            total += len(indices) * compute_procrustes_disparity(
                before.coordinates[indices, :dimension_count],
                after.coordinates[indices, :dimension_count],
            )
    return total / max(node_count, 1)


def _measure_residual_variance(
    graph: NeighborGraph,
    distances: LandmarkDistances,
    landmarks: Landmarks,
    triangulation: Triangulation,
    sample: NodeSample,
) -> Array:
    """Return the residual variance over pairs of a landmark and a node of `sample`."""
    total_count = len(landmarks.nodes)
    chosen = np.arange(0, total_count, -(-total_count // SAMPLE_ROW_COUNT))
    merged_labels = (np.searchsorted(landmarks.indptr, chosen, side="right") - 1).astype(np.int32)
    nodes = landmarks.nodes[chosen]
    mapping = graph.index.node_mapping
    has_duplicates = len(mapping.row_to_node) > len(graph.index)
    row_counts = mapping.count_rows()[nodes] if has_duplicates else np.ones(len(nodes))
    triangulation = triangulation.truncate_dimensions(RESIDUAL_DIMENSION_COUNT)
    coordinates = triangulate_nodes(distances, triangulation, nodes, merged_labels)
    landmark_indices, distance_rows = np.unique(
        chosen - landmarks.indptr[merged_labels], return_inverse=True
    )
    return compute_residual_variance(
        distances.take_submatrix(sample.nodes, landmark_indices),
        distance_rows,
        sources=NodeSample(nodes, merged_labels, row_counts, coordinates),
        targets=replace(sample, coordinates=sample.coordinates[:, :RESIDUAL_DIMENSION_COUNT]),
    )
