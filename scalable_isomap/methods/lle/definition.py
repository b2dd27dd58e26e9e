"""The LLE family as registered methods."""

from dataclasses import replace

from scalable_isomap.config.settings import Settings
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.options import SolverControls
from scalable_isomap.methods.eigenvector_method import EigenvectorMethod
from scalable_isomap.methods.isomap.fitting import LandmarkMDS
from scalable_isomap.methods.lle.method import (
    LLEResult,
    estimate_lle_resources,
    fit_lle,
)
from scalable_isomap.methods.lle.variants import VARIANTS
from scalable_isomap.methods.multiscale.policy import resolve_graph_size
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize

#: With a numeric `reg`, up to this many rows are all nodes.
MAX_EXACT_ROW_COUNT = 1_000_000
#: With a numeric `reg`, a larger input gets this many prototypes.
LARGE_GRAPH_SIZE = 200_000
#: A graph of high intrinsic dimension has no small factor, and beyond this size iteration is slow.
MAX_HIGH_DIMENSIONAL_ROW_COUNT = 50_000
#: The distortion fits a quadratic form, whose size grows with the square of the dimensions.
MAX_MEASURED_DIMENSION_COUNT = 4


class LLEMethod(EigenvectorMethod[LLEResult]):
    """The member of the LLE family whose entry in `VARIANTS` is `name`."""

    parameter_names = (
        "disconnected",
        "prune_shortcuts",
        "reg",
        "laplacian_weight",
        "select_eigenvectors",
        "eigen_solver",
        "tol",
        "max_iter",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        # On prototypes of images, the other variants separate classes less well than on all rows.
        if VARIANTS[name].has_weight_vectors:
            self.max_high_dimensional_node_count = MAX_HIGH_DIMENSIONAL_ROW_COUNT

    def get_min_neighbor_count(self, dimension_count: int) -> int:
        return VARIANTS[self.name].get_min_neighbor_count(dimension_count)

    def should_prune_graph(self, settings: Settings) -> bool:
        if settings.prune_shortcuts == "auto":
            return settings.laplacian_weight != 0  # the published methods keep every edge
        return super().should_prune_graph(settings)

    def estimate_eigenproblem(
        self,
        size: ProblemSize,
    ) -> list[ResourceEstimate]:
        return estimate_lle_resources(self.name, size)

    def solve_eigenproblem(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS,
    ) -> LLEResult:
        dimension_count = settings.dimension_count
        return fit_lle(
            context,
            graph,
            self.name,
            dimension_count,
            self.get_min_neighbor_count(dimension_count),
            settings.reg,
            settings.laplacian_weight,
            self._should_allow_selection(settings, len(graph.index)),
            SolverControls.from_settings(settings),
            pilot,
        )

    def get_default_graph_size(self, settings: Settings, row_count: int) -> int | str:
        # The effect of a numeric `reg` depends on the density, so it asks for the rows' own graph.
        if settings.reg != "auto" and settings.n_landmarks == "auto":
            return "all" if row_count <= MAX_EXACT_ROW_COUNT else LARGE_GRAPH_SIZE
        return super().get_default_graph_size(settings, row_count)

    def can_measure_distortion(self, settings: Settings) -> bool:
        return (
            settings.chooses_dimensions or settings.dimension_count <= MAX_MEASURED_DIMENSION_COUNT
        )

    def get_fallback_settings(self, settings: Settings) -> Settings | None:
        if not self._is_selection_automatic(settings):
            return None
        return replace(settings, select_eigenvectors=True)

    def _is_selection_automatic(self, settings: Settings) -> bool:
        # These two request the matrix's own eigenvectors, even if they miss an axis.
        is_exact = settings.laplacian_weight == 0 or (
            VARIANTS[self.name].uses_reg and settings.reg != "auto"
        )
        return settings.select_eigenvectors == "auto" and not is_exact

    def _should_allow_selection(self, settings: Settings, node_count: int) -> bool:
        if not self._is_selection_automatic(settings):
            return settings.select_eigenvectors is True
        # Where the data chooses the level, `get_fallback_settings` allows it after all have failed.
        return resolve_graph_size(self, settings, node_count) != "auto"


STANDARD_LLE = LLEMethod("lle")
MODIFIED_LLE = LLEMethod("modified")
LTSA = LLEMethod("ltsa")
HESSIAN_LLE = LLEMethod("hessian")
METHODS = (STANDARD_LLE, MODIFIED_LLE, LTSA, HESSIAN_LLE)
