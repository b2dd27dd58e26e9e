"""Solving one merged component, with Laplacian regularization against localized eigenvectors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from scalable_isomap.config.options import format_option
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.eigensolver import ClusteredEigenvaluesError, Eigenpairs
from scalable_isomap.linalg.options import SolverControls
from scalable_isomap.linalg.problems import NormalEquations, Problem, SymmetricProblem
from scalable_isomap.methods.eigenproblem import (
    describe_neighborhood_size,
    extract_submatrix,
    make_eigensolver,
)
from scalable_isomap.methods.lle.selection import select_eigenvectors
from scalable_isomap.methods.lle.variants import LocalModelSpec
from scalable_isomap.methods.localization import (
    compute_localization_threshold,
    compute_participation_ratio,
    describe_localization,
    format_localization_warning,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: `laplacian_weight="auto"` tries 0 and then these, while an eigenvector is localized.
LAPLACIAN_WEIGHTS = (1e-4, 1e-2, 1.0, 100.0)
#: With more bridged components for each dimension, the bridges determine the axes at any weight,
#: so only the two largest weights are tried, which are the fastest to solve.
MAX_COMPONENTS_PER_DIMENSION = 4


@dataclass(frozen=True)
class ComponentSolution:
    """The embedding of one merged component, and the adjustments that it needed."""

    eigenpairs: Eigenpairs
    #: trace(YᵀMY), for the coordinates Y and the unregularized alignment matrix M.
    reconstruction_error: float
    #: The multiple of the Laplacian that was added to M.
    laplacian_weight: float
    #: The number of smallest eigenvectors in whose span the axes lie.
    eigenvector_count: int
    participation_ratio: float
    is_localized: bool
    #: Why `laplacian_weight="auto"` chose a positive weight, as a clause for the warning.
    regularization_reason: str = ""


class ComponentSolver:
    """Solves the eigenproblem of the merged component that consists of `nodes`.

    `matrix` and `pilot_coordinates` are restricted to those nodes. `matrix` is the alignment matrix
    M, or for standard LLE its factor I - W. `allow_selection` enables `select_eigenvectors` if the
    manifold `is_flat`.
    """

    def __init__(
        self,
        context: ExecutionContext,
        neighbor_graph: NeighborGraph,
        nodes: Array,
        matrix: csr_array,
        pilot_coordinates: Array,
        spec: LocalModelSpec,
        is_flat: bool,
        allow_selection: bool,
        controls: SolverControls,
    ) -> None:
        self.context = context
        self.neighbor_graph = neighbor_graph
        self.nodes = nodes
        self.pilot_coordinates = pilot_coordinates
        self.spec = spec
        self.is_flat = is_flat
        self.allow_selection = allow_selection and is_flat
        self.controls = controls
        self.component_labels = neighbor_graph.components.labels.take(nodes)
        self.problem, self.closed_class_count = _make_problem(
            matrix, spec.variant.has_weight_vectors
        )

    def solve(self, laplacian_weight: float | str) -> ComponentSolution:
        """Return the smallest eigenvectors of M + `laplacian_weight` · L.

        "auto" is the smallest weight at which none is localized, or else the least localizing one.
        """
        if laplacian_weight != "auto":
            return self._solve_with_weight(float(laplacian_weight), is_final=True)
        solutions = []
        if self.closed_class_count > 1:
            reason = f"the alignment matrix has {self.closed_class_count:,} null vectors"
        else:
            try:
                solutions.append(self._solve_with_weight(0.0))
            except ClusteredEigenvaluesError:
                if self.controls.max_iteration_count is not None:
                    raise
                # Neighborhoods that share few nodes can move independently, and each such freedom
                # is a localized null vector.
                reason = "the alignment matrix's smallest eigenvalues are too close to resolve"
            else:
                if not solutions[0].is_localized:
                    return solutions[0]
                reason = describe_localization(solutions[0].eigenpairs.vectors)
        component_count = np.count_nonzero(np.bincount(self.component_labels))
        is_fragmented = component_count > MAX_COMPONENTS_PER_DIMENSION * self.spec.dimension_count
        # The smallest weight spares a flat manifold's coordinates, but only half cures other data.
        weights = LAPLACIAN_WEIGHTS if self.is_flat else LAPLACIAN_WEIGHTS[1:]
        for weight in weights[-2:] if is_fragmented else weights:
            solutions.append(self._solve_with_weight(weight))
            if not solutions[-1].is_localized:
                break
        best = max(solutions, key=lambda solution: solution.participation_ratio)
        return replace(best, regularization_reason=reason if best.laplacian_weight else "")

    @cached_property
    def _laplacian(self) -> csr_array:
        return build_metropolis_laplacian(
            extract_submatrix(self.neighbor_graph.adjacency.to_csr(), self.nodes)
        )

    def _solve_with_weight(self, weight: float, is_final: bool = False) -> ComponentSolution:
        """Solve M + `weight` · L. Unless `is_final`, localized vectors are not fully refined."""
        problem = self.problem
        if weight:
            problem = SymmetricProblem.from_zero_row_sums(
                problem.to_csr() + weight * self._laplacian, self.component_labels
            )
        solver = make_eigensolver(
            self.context,
            problem,
            self.pilot_coordinates,
            uses_reg=self.spec.variant.uses_reg,
            stops_early=not is_final,
            controls=self.controls,
        )
        dimension_count = self.spec.dimension_count
        eigenpairs = solver.compute_smallest_eigenpairs(dimension_count)
        eigenvector_count = dimension_count
        threshold = compute_localization_threshold(self.pilot_coordinates, dimension_count)
        if self.allow_selection:
            is_localized = compute_participation_ratio(eigenpairs.vectors) < threshold
            eigenpairs, eigenvector_count = select_eigenvectors(
                solver, eigenpairs, self.neighbor_graph, self.nodes, is_localized
            )
        vectors = eigenpairs.vectors
        ratio = compute_participation_ratio(vectors)
        return ComponentSolution(
            eigenpairs=eigenpairs,
            reconstruction_error=max(float(np.vdot(vectors, self.problem.multiply(vectors))), 0),
            laplacian_weight=weight,
            eigenvector_count=eigenvector_count,
            participation_ratio=ratio,
            is_localized=ratio < threshold,
        )


def build_metropolis_laplacian(adjacency: csr_array) -> csr_array:
    """Return the Laplacian in which an edge weighs the median degree over its ends' larger degree.

    Edges of a regular graph weigh 1. With unit weights, a hub would pull most nodes to one point,
    and the eigenvectors would localize on the nodes that are not its neighbors.
    """
    degrees = np.diff(adjacency.indptr)
    larger_degrees = np.maximum(np.repeat(degrees, degrees), degrees[adjacency.indices])
    weights = csr_array(
        (np.median(degrees) / larger_degrees, adjacency.indices, adjacency.indptr), adjacency.shape
    )
    return diags_array(weights.sum(axis=1), format="csr") - weights


def format_adjustment_warnings(
    variant_name: str, neighbor_graph: NeighborGraph, solutions: list[ComponentSolution]
) -> tuple[str, ...]:
    """Return warnings for the strongest regularization, any selection, and any degeneracy left."""
    warnings = []
    strongest = max(solutions, key=lambda solution: solution.laplacian_weight)
    if strongest.regularization_reason:
        warnings.append(
            f"{variant_name}: {strongest.regularization_reason}, so {strongest.laplacian_weight:g} "
            "times the graph Laplacian was added to the matrix; a larger "
            f"{describe_neighborhood_size(neighbor_graph)} may avoid this, and "
            f"{format_option('laplacian_weight', 0)} turns it off"
        )
    eigenvector_count = max(solution.eigenvector_count for solution in solutions)
    if eigenvector_count > len(strongest.eigenpairs.values):
        warnings.append(
            f"{variant_name}: the smallest eigenvectors bend or miss an axis of the data, so the "
            f"axes were selected among {eigenvector_count} eigenvectors; "
            f"{format_option('select_eigenvectors', False)} turns that off"
        )
    if ratios := [solution.participation_ratio for solution in solutions if solution.is_localized]:
        warnings.append(format_localization_warning(min(ratios)))
    return tuple(warnings)


def _make_problem(matrix: csr_array, is_residual_matrix: bool) -> tuple[Problem, int]:
    """Return the eigenproblem of `matrix`, and the number of closed classes of its graph.

    A closed class is a strongly connected component with no outgoing edge, and each gives a null
    vector. `is_residual_matrix` says that `matrix` is I - W rather than the symmetric M.
    """
    class_count, labels = connected_components(matrix, directed=True, connection="strong")
    if not is_residual_matrix:
        return SymmetricProblem.from_zero_row_sums(matrix), class_count
    is_closed = np.ones(class_count, bool)
    if class_count > 1:
        source_labels = np.repeat(labels, np.diff(matrix.indptr))
        is_closed[source_labels[source_labels != labels[matrix.indices]]] = False
    closed_class_count = int(is_closed.sum())
    if closed_class_count > 1:  # grounding one node would leave I - W singular
        alignment_matrix = (matrix.T @ matrix).tocsr()
        return SymmetricProblem.from_zero_row_sums(alignment_matrix), closed_class_count
    # A node of high in-degree is central, so the left null vector is unlikely to be small there.
    in_degrees = np.bincount(matrix.indices, minlength=len(labels))
    grounded_index = int(np.argmax(in_degrees * is_closed[labels]))
    return NormalEquations(matrix, grounded_index), closed_class_count
