"""Isomap as a registered method."""

from dataclasses import replace

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.options import SOLVER_PARAMETERS, SolverControls
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.isomap.fitting import (
    PILOT_LANDMARK_COUNT,
    LandmarkMDS,
    choose_dimension_count,
)
from scalable_isomap.methods.isomap.method import (
    IsomapResult,
    estimate_isomap_resources,
    fit_isomap,
)
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize

#: Shortest paths among prototypes cost little, and more landmarks average out their errors.
PROTOTYPE_LANDMARK_COUNT = 128


class IsomapMethod(Method):
    """Landmark MDS of the shortest-path distances."""

    name = "isomap"
    parameter_names = (
        "metric",
        "metric_params",
        "disconnected",
        "prune_shortcuts",
        *SOLVER_PARAMETERS,
    )
    preserves_distances = True
    uses_shortest_paths = True

    def validate_settings(self, settings: Settings) -> None:
        super().validate_settings(settings)
        if settings.eigen_solver not in ("auto", "arpack", "dense"):
            raise InputError(
                f"{format_option('eigen_solver', settings.eigen_solver)} needs a sparse matrix, "
                "and Isomap's is dense; use auto, arpack or dense"
            )

    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        return estimate_isomap_resources(size, settings.n_landmarks)

    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> IsomapResult:
        dimension_count = choose_dimension_count(context, graph, settings, pilot)
        seed = settings.random_state
        controls = SolverControls.from_settings(settings)
        return fit_isomap(
            context, graph, dimension_count, settings.n_landmarks, seed, pilot, controls
        )

    def get_prototype_settings(self, settings: Settings) -> Settings:
        if settings.n_landmarks != "auto":
            return settings
        count = max(PROTOTYPE_LANDMARK_COUNT, 16 * settings.dimension_count)
        return replace(settings, n_landmarks=count)

    def get_sweep_settings(self, settings: Settings) -> Settings:
        if settings.n_landmarks != "auto":
            return settings
        return replace(
            settings, n_landmarks=max(PILOT_LANDMARK_COUNT, 4 * settings.dimension_count)
        )

    def compute_reference_geodesics(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        result: EmbeddingResult,
        settings: Settings,
    ) -> tuple[NeighborGraph, LandmarkMDS]:
        assert isinstance(result, IsomapResult)
        return graph, LandmarkMDS(
            result.landmarks,
            result.landmark_distances,
            result.triangulation,
            result.residual_variance,
        )


ISOMAP = IsomapMethod()
METHODS = (ISOMAP,)
