"""LLE and its variants: local models → one sparse matrix → its smallest eigenvectors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import InputError
from scalable_isomap.graph.hubs import find_off_manifold_nodes
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.graph.out_of_sample import mark_linked_neighbors
from scalable_isomap.linalg.eigensolver import estimate_solver_bytes
from scalable_isomap.linalg.options import SolverControls
from scalable_isomap.methods.eigenproblem import (
    compute_pilot_coordinates,
    estimate_eigenproblem_resources,
    extract_submatrix,
    find_nearest_solved_nodes,
    scale_and_pack_components,
    select_inlier_nodes,
)
from scalable_isomap.methods.isomap.fitting import MAX_FLAT_RESIDUAL_VARIANCE, LandmarkMDS
from scalable_isomap.methods.lle.alignment import (
    estimate_local_model_resources,
    estimate_median_residual_ratio,
    estimate_model_bytes,
    fit_local_models,
    gather_neighborhoods,
)
from scalable_isomap.methods.lle.assembly import (
    ALIGNMENT_ENTRIES_PER_NEIGHBOR,
    assemble_alignment_matrix,
    assemble_residual_matrix,
    estimate_assembly_bytes,
)
from scalable_isomap.methods.lle.local_models import (
    DEFAULT_REG,
    HESSIAN_LTSA_WEIGHT,
    compute_barycentric_weights,
)
from scalable_isomap.methods.lle.regularization import ComponentSolver, format_adjustment_warnings
from scalable_isomap.methods.lle.variants import VARIANTS, LocalModelSpec
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: `reg="auto"` is this fraction of the median residual ratio. With a much larger value the weights
#: no longer reconstruct flat coordinates, and with a much smaller one they reconstruct the curved
#: input itself.
AUTO_REG_FRACTION = 0.1
#: The lower bound of `reg="auto"`. Its upper bound is scikit-learn's default.
MIN_AUTO_REG = 1e-6
#: A connected block of the alignment matrix with a smaller fraction of its merged component's nodes
#: is interpolated instead of solved.
MIN_COUPLED_FRACTION = 0.01
#: The number of neighbors that an unsolved node is interpolated from in a radius graph.
RADIUS_INTERPOLATION_NEIGHBOR_COUNT = 16


@serializable("lle_result")
@dataclass(frozen=True)
class LLEResult(EmbeddingResult):
    """A fitted embedding of the LLE family, with what its out-of-sample extension needs."""

    reg: float
    #: The `reg` for new rows. Their noise puts them off the manifold, so with `reg="auto"` it is
    #: scikit-learn's default.
    transform_reg: float
    reconstruction_error: float
    #: Standard LLE's weight for each entry of the neighbor lists. None for the other variants.
    weights: BlockArray | None
    #: The largest multiple of the graph Laplacian in any merged component. None in format 1.
    laplacian_weight: float | None = None
    #: The most eigenvectors that the axes of any merged component combine. None in format 1.
    eigenvector_count: int | None = None

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        """Embed new rows by applying their barycentric weights to their neighbors' coordinates."""
        nodes = neighbors.indices
        is_used = mark_linked_neighbors(graph.neighbors, nodes)
        return _interpolate_rows(
            graph, self.coordinates, self.transform_reg, queries, nodes, is_used
        )


@stage
def fit_lle(
    context: ExecutionContext,
    neighbor_graph: NeighborGraph,
    method: str,
    dimension_count: int,
    min_neighbor_count: int,
    reg: float | str,
    laplacian_weight: float | str,
    allow_selection: bool,
    controls: SolverControls,
    pilot: LandmarkMDS,
) -> LLEResult:
    """Fit the LLE variant `method`, a key of `VARIANTS`, to each merged component of a graph.

    The coordinates Y minimize trace(YᵀMY) subject to YᵀY = I and Yᵀ1 = 0. The alignment matrix M
    is (I - W)ᵀ(I - W) for standard LLE, and otherwise the sum of the nodes' local matrices.
    local_models.py has each variant's equations and reference. `laplacian_weight` times the graph
    Laplacian is added to M, and 0 requests the published method. `allow_selection` enables
    `select_eigenvectors` on a flat manifold.
    """
    index = neighbor_graph.index
    neighbor_count = neighbor_graph.neighbor_count
    if neighbor_count is not None and neighbor_count < min_neighbor_count:
        raise InputError(
            f"{method} in {dimension_count} dimensions needs {min_neighbor_count} neighbors, and "
            f"there are only {len(index)} distinct rows; "
            f"give more rows, or lower {format_option('n_components')}"
        )
    pilot_coordinates = compute_pilot_coordinates(context, neighbor_graph, pilot)
    is_published = laplacian_weight == 0
    spec = _make_local_model_spec(
        neighbor_graph, method, dimension_count, min_neighbor_count, reg, is_published
    )
    models = fit_local_models(context, index, neighbor_graph.neighbors, spec)
    with context.progress.track_step("alignment"):
        is_inlier = (
            neighbor_graph.components.is_major_component[:]
            if is_published
            else _select_manifold_nodes(neighbor_graph, spec)
        )
        matrix, is_solved = _assemble_matrix(context, neighbor_graph, models, spec, is_inlier)

    is_flat = bool(
        dimension_count <= pilot_coordinates.shape[1]
        and pilot.residual_variance[dimension_count - 1] < MAX_FLAT_RESIDUAL_VARIANCE
    )
    coordinates = np.zeros((len(index), dimension_count))
    solutions = []
    for nodes in neighbor_graph.components.group_nodes(is_solved):
        solution = ComponentSolver(
            context,
            neighbor_graph,
            nodes=nodes,
            matrix=extract_submatrix(matrix, nodes),
            pilot_coordinates=pilot_coordinates[nodes],
            spec=spec,
            is_flat=is_flat,
            allow_selection=allow_selection,
            controls=controls,
        ).solve(laplacian_weight)
        coordinates[nodes] = solution.eigenpairs.vectors
        solutions.append(solution)
    transform_reg = DEFAULT_REG if reg == "auto" else float(reg)
    _interpolate_unsolved_nodes(neighbor_graph, coordinates, is_solved, transform_reg)
    scale_and_pack_components(context, neighbor_graph, coordinates, pilot)
    return LLEResult(
        coordinates=context.persist_array("coordinates", coordinates),
        eigenvalues=solutions[0].eigenpairs.values,
        warnings=format_adjustment_warnings(method, neighbor_graph, solutions),
        reg=spec.reg,
        transform_reg=transform_reg,
        reconstruction_error=solutions[0].reconstruction_error,
        weights=models if spec.variant.has_weight_vectors else None,
        laplacian_weight=max(solution.laplacian_weight for solution in solutions),
        eigenvector_count=max(solution.eigenvector_count for solution in solutions),
    )


def fit_standard_weights(
    context: ExecutionContext, graph: NeighborGraph, dimension_count: int, reg: float
) -> BlockArray:
    """Return standard LLE's weight for each entry of the neighbor lists."""
    spec = _make_local_model_spec(graph, "lle", dimension_count, 1, reg)
    return fit_local_models(context, graph.index, graph.neighbors, spec)


def estimate_lle_resources(variant_name: str, size: ProblemSize) -> list[ResourceEstimate]:
    """Estimate the memory and disk of the local models and of the eigenproblem."""
    variant = VARIANTS[variant_name]
    if variant.has_weight_vectors:
        eigenproblem = estimate_eigenproblem_resources(size)
    else:
        model_bytes = estimate_model_bytes(variant, size.row_count, size.neighbor_count)
        eigenproblem = estimate_eigenproblem_resources(
            size,
            entries_per_neighbor=ALIGNMENT_ENTRIES_PER_NEIGHBOR,
            assembly_bytes=estimate_assembly_bytes(size, model_bytes),
        )
    return [estimate_local_model_resources(variant, size), eigenproblem]


def _make_local_model_spec(
    neighbor_graph: NeighborGraph,
    variant_name: str,
    dimension_count: int,
    min_neighbor_count: int,
    reg: float | str,
    is_published: bool = False,
) -> LocalModelSpec:
    """Measure the median residual ratio, and resolve `reg="auto"` from it."""
    variant = VARIANTS[variant_name]
    ratio = estimate_median_residual_ratio(
        neighbor_graph.index,
        neighbor_graph.neighbors,
        dimension_count,
        is_exact=is_published and variant.uses_residual_ratio,
    )
    if reg == "auto":
        reg = DEFAULT_REG
        if variant.uses_reg:
            reg = min(max(AUTO_REG_FRACTION * ratio, MIN_AUTO_REG), DEFAULT_REG)
    return LocalModelSpec(
        variant_name=variant_name,
        dimension_count=dimension_count,
        min_neighbor_count=min_neighbor_count,
        reg=float(reg),
        median_residual_ratio=ratio,
        excludes_outlier_neighborhoods=neighbor_graph.pruned_edge_count > 0,
        hessian_ltsa_weight=0.0 if is_published else HESSIAN_LTSA_WEIGHT,
    )


def _select_manifold_nodes(neighbor_graph: NeighborGraph, spec: LocalModelSpec) -> Array:
    """Return a mask of the nodes whose local models enter the matrix.

    An off-manifold group would localize an eigenvector, or bend the neighborhoods that include it.
    """
    neighbors = neighbor_graph.neighbors
    components = neighbor_graph.components
    is_inlier = select_inlier_nodes(neighbor_graph)
    is_excluded = find_off_manifold_nodes(neighbors) & is_inlier
    if not is_excluded.any():
        return is_inlier
    adjacency = neighbors.to_csr(np.ones(neighbors.edge_count, bool))
    if spec.variant.has_weight_vectors:
        # The weights of an included node need all of its neighbors.
        while (is_needed := is_excluded & ((is_inlier & ~is_excluded) @ adjacency)).any():
            is_excluded &= ~is_needed
    else:
        is_excluded |= adjacency @ is_excluded
    # A merged component that is itself a small group keeps its nodes.
    merged_labels = components.merged_labels[:]
    kept_counts = np.bincount(merged_labels, is_inlier & ~is_excluded)
    is_mostly_kept = kept_counts > np.bincount(merged_labels, is_inlier) / 2
    return np.asarray(is_inlier & ~(is_excluded & is_mostly_kept[merged_labels]))


def _assemble_matrix(
    context: ExecutionContext,
    neighbor_graph: NeighborGraph,
    models: BlockArray,
    spec: LocalModelSpec,
    is_inlier: Array,
) -> tuple[csr_array, Array]:
    """Return the matrix of the inliers' local models, and a mask of the nodes it determines."""
    neighbors = neighbor_graph.neighbors
    if spec.variant.has_weight_vectors:
        return assemble_residual_matrix(neighbors, models), is_inlier
    matrix = assemble_alignment_matrix(context.thread_executor, neighbors, models, spec, is_inlier)
    required_bytes = estimate_solver_bytes(len(neighbors), matrix.nnz, spec.dimension_count)
    estimate = ResourceEstimate(
        "eigenvectors", required_bytes, hint=f"lower {format_option('n_neighbors')}"
    )
    context.reserve_memory([estimate], in_addition=True)
    return matrix, _find_coupled_nodes(
        matrix, neighbor_graph.components.merged_labels[:], is_inlier
    )


def _find_coupled_nodes(matrix: csr_array, merged_labels: Array, is_inlier: Array) -> Array:
    """Return a mask of the nodes that the alignment matrix couples to their merged component.

    A node in no neighborhood is unconstrained, and so is a small group of nodes that share
    neighborhoods only with each other.
    """
    block_labels = connected_components(matrix, connection="strong")[1]
    min_block_sizes = np.maximum(MIN_COUPLED_FRACTION * np.bincount(merged_labels), 2)
    is_coupled = np.bincount(block_labels)[block_labels] >= min_block_sizes[merged_labels]
    # A merged component without any coupled node is solved whole, by Laplacian regularization.
    has_no_coupled_node = np.bincount(merged_labels, is_coupled) == 0
    return np.asarray(is_coupled | (has_no_coupled_node[merged_labels] & is_inlier))


def _interpolate_unsolved_nodes(
    neighbor_graph: NeighborGraph, coordinates: Array, is_solved: Array, reg: float
) -> None:
    """Fill in each unsolved node from its nearest solved node and that node's solved neighbors."""
    index = neighbor_graph.index
    unsolved_nodes, nearest_nodes = find_nearest_solved_nodes(neighbor_graph, is_solved)
    k = neighbor_graph.neighbor_count or RADIUS_INTERPOLATION_NEIGHBOR_COUNT
    for block in Blocks.from_row_bytes(len(unsolved_nodes), k * index.row_bytes + 8 * k * k):
        anchors = nearest_nodes[block]
        nodes = np.column_stack([anchors, neighbor_graph.neighbors.get_padded_lists(anchors, k)])
        is_used = (nodes >= 0) & is_solved[nodes]
        rows = index.get_rows(unsolved_nodes[block])
        coordinates[unsolved_nodes[block]] = _interpolate_rows(
            neighbor_graph, BlockArray.from_array(coordinates), reg, rows, nodes, is_used
        )


def _interpolate_rows(
    neighbor_graph: NeighborGraph,
    coordinates: BlockArray,
    reg: float,
    rows: Matrix,
    nodes: Array,
    is_used: Array,
) -> Array:
    """Return each row's barycentric combination of the coordinates of its `nodes` in `is_used`."""
    nodes = np.where(is_used, nodes, nodes[:, :1])  # An unused entry may be padding.
    weights = compute_barycentric_weights(
        gather_neighborhoods(neighbor_graph.index, rows, nodes), reg, is_used
    )
    points, indices = coordinates.gather(nodes)
    return np.asarray((weights[:, None] @ points[indices])[:, 0])
