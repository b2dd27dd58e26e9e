"""Deciding whether to remove short circuits from the neighbor graph."""

import numpy as np

from scalable_isomap.graph.adjacency import build_adjacency_graph
from scalable_isomap.graph.hubs import remove_hub_edges
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.short_circuits import (
    PrunedNeighbors,
    filter_edges_by_shared_neighbors,
    restore_local_edges,
)
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.methods.isomap.fitting import (
    PILOT_LANDMARK_COUNT,
    LandmarkMDS,
    extend_landmark_distances,
    fit_pilot_embedding,
    sample_nodes,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: Under this residual variance the graph is already flat, and pruning is not tried.
MIN_RESIDUAL_VARIANCE = 0.002
#: Pruning keeps every bridge, so it cannot reshape a merged component whose components are each
#: under this fraction of it.
MIN_COMPONENT_FRACTION = 0.01
#: The factor by which pruning must lower the residual variance. On real data without short
#: circuits it lowers it severalfold too, and removing true short circuits lowers it far more.
MIN_RESIDUAL_REDUCTION = 8
#: The fraction of edges that may remain removed after each round of restoring. Short circuits are
#: rare, so removing more would cut a curved manifold into a tree.
MAX_REMOVED_FRACTIONS = (0.1, 0.05, 0.02)
#: Restoring stops once no more than this fraction of the edges remains removed.
CONVERGED_REMOVED_FRACTION = 0.01
#: Enough landmarks to show whether pruning changes the geodesics at all.
TRIAL_LANDMARK_COUNT = 8


def prune_short_circuits(
    context: ExecutionContext, graph: NeighborGraph, policy: bool | str, seed: int
) -> tuple[NeighborGraph, LandmarkMDS]:
    """Return the graph to embed, and its pilot embedding. `policy` is True or "auto"."""
    pilot = fit_pilot_embedding(context, graph, seed)
    if kept_edges := remove_hub_edges(
        context, graph.neighbors, graph.components.labels, pilot.landmark_distances
    ):
        graph = _replace_edges(context, graph, kept_edges)
        pilot = fit_pilot_embedding(context, graph, seed)
    residual_variance = pilot.residual_variance.min()
    is_auto = policy == "auto"
    if is_auto and (
        residual_variance < MIN_RESIDUAL_VARIANCE
        or graph.components.compute_max_component_fraction() < MIN_COMPONENT_FRACTION
    ):
        return graph, pilot
    pruned = _remove_short_circuits(context, graph, pilot, is_auto, seed)
    if pruned is None:
        return graph, pilot
    pruned_pilot = fit_pilot_embedding(context, pruned, seed)
    reduction = residual_variance / max(pruned_pilot.residual_variance.min(), 1e-12)
    if is_auto and reduction < MIN_RESIDUAL_REDUCTION:
        return graph, pilot
    return pruned, pruned_pilot


def _remove_short_circuits(
    context: ExecutionContext, graph: NeighborGraph, pilot: LandmarkMDS, is_auto: bool, seed: int
) -> NeighborGraph | None:
    """Return the pruned graph, or None if it has no short circuit or pruning cannot help."""
    landmarks = pilot.landmarks
    kept_edges = filter_edges_by_shared_neighbors(context, graph.neighbors)
    pruned = _replace_edges(context, graph, kept_edges)
    distances = extend_landmark_distances(
        context, pruned, landmarks, LandmarkDistances(()), TRIAL_LANDMARK_COUNT
    )
    if is_auto:
        # No later round changes the geodesics more than this one, so it bounds the reduction.
        nodes = sample_nodes(graph, seed).nodes
        change = _compute_distance_change(pilot.landmark_distances, distances, nodes)
        if change < pilot.residual_variance.min() / MIN_RESIDUAL_REDUCTION:
            return None
    # Each restored edge shortens paths, which can show that further edges are no short circuits.
    for round_index, max_removed_fraction in enumerate(MAX_REMOVED_FRACTIONS):
        distances = extend_landmark_distances(
            context, pruned, landmarks, distances, PILOT_LANDMARK_COUNT
        )
        # If many edges remain removed, the filter has cut the manifold where it is sparsely
        # sampled. The edges of such a cut are short, and those between two layers are long.
        kept_edges = restore_local_edges(
            context,
            graph.neighbors,
            graph.components.labels,
            kept_edges,
            distances,
            restores_short_edges=round_index > 0,
        )
        removed_fraction = 1 - kept_edges.neighbors.edge_count / max(graph.neighbors.edge_count, 1)
        if removed_fraction <= 0 or (is_auto and removed_fraction > max_removed_fraction):
            return None
        pruned = _replace_edges(context, graph, kept_edges)
        distances = LandmarkDistances(())
        if removed_fraction <= CONVERGED_REMOVED_FRACTION:
            break
    return pruned


def _compute_distance_change(
    before: LandmarkDistances, after: LandmarkDistances, nodes: Array
) -> float:
    """Return 1 - R² between two graphs' distances from the same landmarks to `nodes`."""
    landmark_indices = np.arange(len(after))
    covariance = np.cov(
        before.take_submatrix(nodes, landmark_indices).ravel(),
        after.take_submatrix(nodes, landmark_indices).ravel(),
        bias=True,
    )
    return float(1 - covariance[0, 1] ** 2 / (covariance.diagonal().prod() or 1))


def _replace_edges(
    context: ExecutionContext, graph: NeighborGraph, kept_edges: PrunedNeighbors
) -> NeighborGraph:
    adjacency = build_adjacency_graph(
        context, kept_edges.neighbors, graph.components.bridges, graph.index.has_symmetric_distances
    )
    pruned_edge_count = (len(graph.adjacency.indices) - len(adjacency.indices)) // 2
    return NeighborGraph(
        graph.index,
        kept_edges.neighbors,
        graph.components,
        adjacency,
        graph.neighbor_count,
        graph.pruned_edge_count + pruned_edge_count,
    )
