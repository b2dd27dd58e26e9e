"""Laplacian eigenmaps: edge weights → the normalized Laplacian → its smallest eigenvectors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.out_of_sample import mark_linked_neighbors
from scalable_isomap.linalg.eigensolver import Eigenpairs
from scalable_isomap.linalg.options import SolverControls
from scalable_isomap.methods.eigenproblem import (
    compute_pilot_coordinates,
    describe_neighborhood_size,
    extract_submatrix,
    find_nearest_solved_nodes,
    make_eigensolver,
    scale_and_pack_components,
    select_inlier_nodes,
)
from scalable_isomap.methods.isomap.fitting import LandmarkMDS
from scalable_isomap.methods.laplacian.affinity import (
    build_affinity_matrix,
    build_normalized_laplacian,
    compute_bandwidths,
    compute_edge_weights,
    equalize_degrees,
)
from scalable_isomap.methods.laplacian.spacing import spread_components
from scalable_isomap.methods.localization import (
    compute_localization_threshold,
    compute_participation_ratio,
    find_localized_rows,
    format_localization_warning,
)
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: The lower bound of 1 - λ, which the Nyström extension divides by. Only a tiny input reaches it.
MIN_NYSTROM_EIGENVALUE = 0.5
#: The `laplacian_weight` of "auto". It leaves a localized node a negligible mass.
AUTO_LAPLACIAN_WEIGHT = 1000.0
#: The maximum number of solves for one merged component, each with more nodes down-weighted.
MAX_SOLVE_COUNT = 12
#: If localization persists after this many solves, it is widespread, and the degrees are equalized.
TARGETED_SOLVE_COUNT = 3


@serializable("laplacian_result")
@dataclass(frozen=True)
class LaplacianResult(EmbeddingResult):
    """A fitted Laplacian eigenmap, with what its out-of-sample extension needs."""

    #: Each merged component's heat kernel bandwidth, or None for unit weights.
    bandwidths: Array | None
    #: For each merged component, the translation that the layout applied to its eigenvectors.
    offsets: Array
    #: For each merged component and axis, 1 - λ.
    nystrom_eigenvalues: Array
    #: The masses of localized rows were divided by 1 plus this. Format 1 did not record it.
    laplacian_weight: float | None = None

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        """Embed new rows by the Nyström extension: their neighbors' weighted mean, over 1 - λ."""
        nodes = neighbors.indices
        is_used = mark_linked_neighbors(graph.neighbors, nodes)
        labels = graph.components.merged_labels.take(nodes[:, 0])
        weights = compute_edge_weights(neighbors.distances, self.bandwidths, labels[:, None])
        weights *= is_used
        points, indices = self.coordinates.gather(np.where(is_used, nodes, nodes[:, :1]))
        means = (weights[:, None] @ points[indices])[:, 0] / weights.sum(axis=1, keepdims=True)
        offsets = self.offsets[labels]
        return np.asarray(offsets + (means - offsets) / self.nystrom_eigenvalues[labels])


@dataclass(frozen=True)
class ComponentEigenmap:
    """The Laplacian eigenmap of one merged component."""

    #: The solutions of the generalized eigenproblem, whose vectors are the coordinates.
    eigenpairs: Eigenpairs
    #: The number of nodes whose mass was changed.
    downweighted_count: int
    participation_ratio: float
    is_localized: bool


@stage
def fit_laplacian_eigenmaps(
    context: ExecutionContext,
    neighbor_graph: NeighborGraph,
    dimension_count: int,
    affinity: str,
    pilot: LandmarkMDS,
    laplacian_weight: float | str,
    controls: SolverControls,
) -> LaplacianResult:
    """Fit Laplacian eigenmaps to each merged component of a neighbor graph.

    The coordinates solve L y = λ D y for the smallest nonzero λ, where W holds the edge weights,
    D = diag(W 1) and L = D - W. `affinity="heat"` gives an edge of length r the weight
    exp(-(r / bandwidth)²), and any other value gives it the weight 1. Unless
    `laplacian_weight` is 0, outliers are excluded, and localized nodes lose mass.

    References
    ----------
    Belkin and Niyogi, "Laplacian eigenmaps for dimensionality reduction and data representation",
    Neural Computation 15(6), 2003.
    """
    components = neighbor_graph.components
    pilot_coordinates = compute_pilot_coordinates(context, neighbor_graph, pilot)
    bandwidths = compute_bandwidths(neighbor_graph, affinity)
    weight = AUTO_LAPLACIAN_WEIGHT if laplacian_weight == "auto" else float(laplacian_weight)
    affinities = build_affinity_matrix(neighbor_graph.neighbors, components, bandwidths)

    coordinates = np.zeros((len(pilot_coordinates), dimension_count))
    eigenvalues = []
    downweighted_count = 0
    localized_ratios = []
    is_solved = select_inlier_nodes(neighbor_graph) if weight else np.ones(len(coordinates), bool)
    for nodes in components.group_nodes(is_solved):
        eigenmap = solve_laplacian(
            context,
            extract_submatrix(affinities, nodes),
            components.labels.take(nodes),
            dimension_count,
            pilot_coordinates[nodes],
            weight,
            controls,
        )
        coordinates[nodes] = eigenmap.eigenpairs.vectors
        eigenvalues.append(eigenmap.eigenpairs.values)
        downweighted_count += eigenmap.downweighted_count
        if eigenmap.is_localized:
            localized_ratios.append(eigenmap.participation_ratio)
    unsolved_nodes, nearest_nodes = find_nearest_solved_nodes(neighbor_graph, is_solved)
    coordinates[unsolved_nodes] = coordinates[nearest_nodes]
    layout = scale_and_pack_components(context, neighbor_graph, coordinates, pilot)
    translations = spread_components(coordinates, components)
    return LaplacianResult(
        coordinates=context.persist_array("coordinates", coordinates),
        eigenvalues=eigenvalues[0],
        warnings=_format_warnings(neighbor_graph, downweighted_count, localized_ratios),
        bandwidths=bandwidths,
        offsets=layout.offsets + translations,
        nystrom_eigenvalues=np.maximum(1 - np.array(eigenvalues), MIN_NYSTROM_EIGENVALUE),
        laplacian_weight=0.0 if laplacian_weight == "auto" and not downweighted_count else weight,
    )


def solve_laplacian(
    context: ExecutionContext,
    affinities: csr_array,
    component_labels: Array,
    dimension_count: int,
    pilot_coordinates: Array,
    weight: float,
    controls: SolverControls,
) -> ComponentEigenmap:
    """Solve one merged component, reducing node masses until no eigenvector is localized.

    An eigenvector localizes on a group of nodes whose mass is large for the few edges that attach
    it. With its mass divided by 1 + `weight`, the group takes its neighbors' coordinates. If every
    solve is localized, the one with the highest participation ratio is returned.
    """
    min_mass_fraction = 1 / (1 + weight)
    mass_fractions = np.ones(len(pilot_coordinates))
    is_downweighted = np.zeros(len(pilot_coordinates), bool)
    threshold = compute_localization_threshold(pilot_coordinates, dimension_count)
    best = None
    for solve_count in range(MAX_SOLVE_COUNT if weight else 1):
        if solve_count == TARGETED_SOLVE_COUNT:
            affinities, mass_fractions = equalize_degrees(affinities, 1 + weight)
            is_downweighted[:] = False
        problem, sqrt_masses = build_normalized_laplacian(
            affinities,
            np.where(is_downweighted, min_mass_fraction, mass_fractions),
            component_labels,
        )
        # The solver is not bound to a name, so that its factor is freed before the next is made.
        eigenpairs = make_eigensolver(
            context, problem, pilot_coordinates, stops_early=weight > 0, controls=controls
        ).compute_smallest_eigenpairs(dimension_count)
        coordinates = eigenpairs.vectors / sqrt_masses[:, None]
        ratio = compute_participation_ratio(coordinates)
        if best is None or ratio > best.participation_ratio:
            downweighted_count = int(np.count_nonzero(is_downweighted | (mass_fractions != 1)))
            best = ComponentEigenmap(
                Eigenpairs(eigenpairs.values, coordinates),
                downweighted_count,
                ratio,
                ratio < threshold,
            )
        if ratio >= threshold:
            break
        is_newly_localized = find_localized_rows(coordinates) & ~is_downweighted
        if not is_newly_localized.any():
            break
        is_downweighted |= is_newly_localized
    assert best
    return best


def _format_warnings(
    neighbor_graph: NeighborGraph, downweighted_count: int, localized_ratios: list[float]
) -> tuple[str, ...]:
    if localized_ratios:
        return (format_localization_warning(min(localized_ratios)),)
    if not downweighted_count:
        return ()
    return (
        "an eigenvector of the Laplacian is localized on weakly connected rows, so the weights of "
        f"{downweighted_count:,} of {len(neighbor_graph.index):,} rows were changed; "
        f"a larger {describe_neighborhood_size(neighbor_graph)} may avoid this, and "
        f"{format_option('laplacian_weight', 0)} keeps them",
    )
