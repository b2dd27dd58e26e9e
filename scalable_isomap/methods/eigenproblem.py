"""What the eigenvector methods share: selecting nodes, configuring the solver, and the layout."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from scalable_isomap.config.options import format_option
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.eigensolver import Eigensolver, estimate_solver_bytes
from scalable_isomap.linalg.multifrontal.symbolic import estimate_factorization_bytes
from scalable_isomap.linalg.options import DEFAULT_CONTROLS, SolverControls, SolverOptions
from scalable_isomap.linalg.problems import Problem
from scalable_isomap.methods.isomap.fitting import (
    LandmarkMDS,
    select_inliers,
    select_landmark_candidates,
)
from scalable_isomap.methods.isomap.landmark_mds import triangulate_all_nodes
from scalable_isomap.methods.layout import ComponentTransforms, align_and_pack_components
from scalable_isomap.methods.localization import is_severely_localized
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize

#: The number of pilot coordinates. Nested dissection needs them to be only approximately right.
PILOT_DIMENSION_COUNT = 4
#: A row of the symmetrized neighbor graph has about this many entries for each neighbor.
GRAPH_ENTRIES_PER_NEIGHBOR = 1.5


def estimate_eigenproblem_resources(
    size: ProblemSize,
    entries_per_neighbor: float = GRAPH_ENTRIES_PER_NEIGHBOR,
    assembly_bytes: float = 0,
) -> ResourceEstimate:
    """Estimate the memory and disk of an eigenproblem on `size.row_count` nodes.

    The sparse factor is assumed to be on disk. Its size is known once the graph is, and the solver
    keeps it in memory if it fits. `assembly_bytes` is freed before the factorization starts.
    """
    node_count = size.row_count
    entry_count = node_count * min(size.neighbor_count * entries_per_neighbor + 1, node_count)
    peak_bytes = (
        estimate_solver_bytes(node_count, entry_count, size.dimension_count)
        + max(assembly_bytes, estimate_factorization_bytes(node_count, entry_count))
        + size.index_bytes
        + 40 * node_count
    )
    coordinate_bytes = 8 * node_count * size.dimension_count
    return ResourceEstimate(
        "eigenvectors", peak_bytes, disk_bytes=coordinate_bytes, hint=_format_memory_hint()
    )


def make_eigensolver(
    context: ExecutionContext,
    problem: Problem,
    pilot_coordinates: Array,
    uses_reg: bool = False,
    stops_early: bool = True,
    controls: SolverControls = DEFAULT_CONTROLS,
) -> Eigensolver:
    """Return a solver for `problem` that follows the user's `controls`.

    With `stops_early` it stops refining localized eigenvectors, which will be regularized.
    `uses_reg` says whether the matrix depends on `reg`, so that an error may suggest raising it.
    """

    def is_rejected(vectors: Array) -> bool:
        # The null vector is proportional to the square roots of the nodes' masses.
        return stops_early and is_severely_localized(
            vectors / problem.null_vector[:, None], pilot_coordinates
        )

    convergence_hint = f"raise {format_option('n_neighbors')}"
    if uses_reg:
        convergence_hint += f" or {format_option('reg')}"
    if controls != DEFAULT_CONTROLS:
        convergence_hint = f"use the default solver parameters, or {convergence_hint}"
    options = SolverOptions(
        is_rejected=is_rejected,
        is_tentative=stops_early and controls == DEFAULT_CONTROLS,
        convergence_hint=convergence_hint,
        memory_hint=_format_memory_hint(),
    )
    return Eigensolver(context, problem, pilot_coordinates, options.apply_controls(controls))


def describe_neighborhood_size(neighbor_graph: NeighborGraph) -> str:
    """Return the parameter that sets the size of a neighborhood, as a warning names it."""
    if neighbor_graph.neighbor_count is None:
        return format_option("radius")
    return f"{format_option('n_neighbors')} (now {neighbor_graph.neighbor_count})"


def compute_pilot_coordinates(
    context: ExecutionContext, neighbor_graph: NeighborGraph, pilot: LandmarkMDS
) -> Array:
    """Return every node's first coordinates in the pilot embedding, as float32.

    They guide nested dissection, and give each merged component's relative size.
    """
    triangulation = pilot.triangulation.truncate_dimensions(PILOT_DIMENSION_COUNT)
    merged_labels = neighbor_graph.components.merged_labels
    coordinates = triangulate_all_nodes(
        context.create_scratch_context(), pilot.landmark_distances, triangulation, merged_labels
    )
    return coordinates[:].astype(np.float32)


def select_inlier_nodes(neighbor_graph: NeighborGraph) -> Array:
    """Return a mask of the nodes that the eigenproblem includes.

    Each small component or distant outlier would localize an eigenvector, so they are excluded
    unless an included node has them as neighbors.
    """
    neighbors = neighbor_graph.neighbors
    is_inlier = np.zeros(len(neighbor_graph.index), bool)
    is_inlier[np.concatenate(select_landmark_candidates(neighbor_graph))] = True
    if not is_inlier.all():
        adjacency = neighbors.to_csr(np.ones(neighbors.edge_count, bool))
        while (expanded := is_inlier | (is_inlier @ adjacency)).sum() > is_inlier.sum():
            is_inlier = expanded
    return is_inlier


def extract_submatrix(matrix: csr_array, nodes: Array) -> csr_array:
    """Return the rows and columns of `nodes`, which must be in ascending order."""
    if len(nodes) == matrix.shape[0]:
        return matrix
    column_range = slice(nodes[0], nodes[-1] + 1)
    return matrix[nodes][:, column_range][:, nodes - nodes[0]]


def find_nearest_solved_nodes(
    neighbor_graph: NeighborGraph, is_solved: Array
) -> tuple[Array, Array]:
    """Return the unsolved nodes, and for each the solved node at the shortest graph distance."""
    unsolved_nodes = np.flatnonzero(~is_solved).astype(np.int32)
    if len(unsolved_nodes) == 0:
        return unsolved_nodes, unsolved_nodes
    graph = neighbor_graph.adjacency.to_csr()
    subgraph_nodes = np.union1d(unsolved_nodes, graph[unsolved_nodes].indices)
    _, _, nearest_sources = dijkstra(
        extract_submatrix(graph, subgraph_nodes),
        indices=np.flatnonzero(is_solved[subgraph_nodes]),
        return_predecessors=True,
        min_only=True,
    )
    nearest_nodes = subgraph_nodes[nearest_sources[~is_solved[subgraph_nodes]]]
    return unsolved_nodes, nearest_nodes.astype(np.int32)


def scale_and_pack_components(
    context: ExecutionContext, neighbor_graph: NeighborGraph, coordinates: Array, pilot: LandmarkMDS
) -> ComponentTransforms:
    """Rescale the merged components in `coordinates` and pack them side by side, in place.

    The largest keeps its scale, and the others get their relative sizes in the pilot embedding.
    """
    components = neighbor_graph.components
    is_inlier = select_inliers(neighbor_graph)
    scales = np.ones(components.merged_component_count)
    if components.merged_component_count > 1:
        inliers = components.group_nodes(is_inlier)
        pilot_radii = _compute_rms_radii(
            compute_pilot_coordinates(context, neighbor_graph, pilot), inliers
        )
        radii = _compute_rms_radii(coordinates, inliers)
        scales = np.divide(pilot_radii, radii, out=np.zeros_like(scales), where=radii > 0)
        scales /= scales[0] or 1
    node_to_row = neighbor_graph.index.node_mapping.node_to_row[:]
    return align_and_pack_components(coordinates, components, node_to_row, is_inlier, scales)


def _format_memory_hint() -> str:
    return f"set {format_option('n_landmarks')}, or lower {format_option('n_neighbors')}"


def _compute_rms_radii(coordinates: Array, node_groups: list[Array]) -> Array:
    """Return each group's root mean square distance from its centroid."""
    return np.array(
        [np.linalg.norm(coordinates[nodes].std(axis=0, dtype=float)) for nodes in node_groups]
    )
