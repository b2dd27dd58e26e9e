"""Laplacian eigenmaps as a registered method."""

from dataclasses import replace

from scalable_isomap.config.settings import Settings
from scalable_isomap.graph.neighbor_graph import GraphParameters, NeighborGraph
from scalable_isomap.linalg.options import SOLVER_PARAMETERS, SolverControls
from scalable_isomap.methods.eigenproblem import estimate_eigenproblem_resources
from scalable_isomap.methods.eigenvector_method import EigenvectorMethod
from scalable_isomap.methods.isomap.fitting import LandmarkMDS
from scalable_isomap.methods.laplacian.method import (
    LaplacianResult,
    fit_laplacian_eigenmaps,
)
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize


class LaplacianMethod(EigenvectorMethod[LaplacianResult]):
    """The smallest eigenvectors of the normalized graph Laplacian."""

    name = "spectral"
    parameter_names = (
        "metric",
        "metric_params",
        "disconnected",
        "prune_shortcuts",
        "affinity",
        "laplacian_weight",
        *SOLVER_PARAMETERS,
    )
    # Beyond this, the factorization costs several times as much as quantizing the rows.
    max_flat_node_count = 100_000

    def get_graph_parameters(self, settings: Settings) -> GraphParameters:
        return replace(
            super().get_graph_parameters(settings),
            # scikit-learn's nearest-neighbor affinity counts a row among its own neighbors.
            counts_self_as_neighbor=settings.affinity == "nearest_neighbors",
            # A bridged component would take the coordinates of a node in another cluster.
            disconnected="clusters" if settings.disconnected == "auto" else settings.disconnected,
        )

    def estimate_eigenproblem(
        self,
        size: ProblemSize,
    ) -> list[ResourceEstimate]:
        return [estimate_eigenproblem_resources(size)]

    def solve_eigenproblem(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS,
    ) -> LaplacianResult:
        return fit_laplacian_eigenmaps(
            context,
            graph,
            settings.dimension_count,
            settings.affinity,
            pilot,
            settings.laplacian_weight,
            SolverControls.from_settings(settings),
        )


LAPLACIAN_EIGENMAPS = LaplacianMethod()
METHODS = (LAPLACIAN_EIGENMAPS,)
