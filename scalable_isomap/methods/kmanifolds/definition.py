"""K-manifolds as a registered method."""

from dataclasses import replace
from numbers import Integral

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import GraphParameters, NeighborGraph
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.isomap.fitting import LandmarkMDS
from scalable_isomap.methods.isomap.method import estimate_isomap_resources
from scalable_isomap.methods.kmanifolds.method import (
    KManifoldsResult,
    choose_landmark_count,
    estimate_kmanifolds_resources,
    fit_kmanifolds,
)
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize


class KManifoldsMethod(Method):
    """Clustering into manifolds that may cross, with one chart for each."""

    name = "kmanifolds"
    parameter_names = ("n_manifolds",)
    has_single_chart = False
    needs_finest_graph = True  # a prototype at a crossing mixes the manifolds

    def validate_settings(self, settings: Settings) -> None:
        if settings.chooses_dimensions or len(_list_dimensions(settings)) != settings.n_manifolds:
            raise InputError(
                f"{format_option('n_components', settings.n_components)} does not match "
                f"{format_option('n_manifolds', settings.n_manifolds)}; "
                "give one integer, or one for each manifold"
            )

    def get_graph_parameters(self, settings: Settings) -> GraphParameters:
        # Manifolds are distinguished by their geodesics, so every node must reach every other.
        return replace(super().get_graph_parameters(settings), disconnected="bridge")

    def should_prune_graph(self, settings: Settings) -> bool:
        return False  # the edges at a crossing would count as short circuits

    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        landmark_count = choose_landmark_count(settings.n_landmarks, size.dimension_count)
        return [
            *estimate_isomap_resources(size, settings.n_landmarks),
            estimate_kmanifolds_resources(size, settings.n_manifolds, landmark_count),
        ]

    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> KManifoldsResult:
        landmark_count = choose_landmark_count(settings.n_landmarks, settings.dimension_count)
        return fit_kmanifolds(
            context, graph, _list_dimensions(settings), landmark_count, settings.random_state
        )


def _list_dimensions(settings: Settings) -> tuple[int, ...]:
    """Return the dimension of each manifold."""
    if isinstance(settings.n_components, Integral):
        return (int(settings.n_components),) * settings.n_manifolds
    return tuple(map(int, settings.n_components))


K_MANIFOLDS = KManifoldsMethod()
METHODS = (K_MANIFOLDS,)
