"""Ensemble Isomap as a registered method."""

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.ensemble.method import (
    EnsembleResult,
    build_member_graph,
    estimate_ensemble_resources,
    fit_ensemble,
)
from scalable_isomap.methods.isomap.fitting import LandmarkMDS
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.methods.pruning import prune_short_circuits
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize


class EnsembleMethod(Method):
    """The average of Isomap embeddings at several values of `n_neighbors`."""

    name = "ensemble"
    parameter_names = ("metric", "metric_params", "disconnected", "prune_shortcuts", "n_members")
    preserves_distances = True

    def validate_settings(self, settings: Settings) -> None:
        super().validate_settings(settings)
        if settings.radius is not None:
            raise InputError(
                f"an ensemble varies the number of neighbors; remove {format_option('radius')}"
            )

    def should_prune_graph(self, settings: Settings) -> bool:
        return False  # each member's graph is pruned separately

    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        return estimate_ensemble_resources(size, settings)

    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> EnsembleResult:
        return fit_ensemble(context, graph, settings)

    def compute_reference_geodesics(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        result: EmbeddingResult,
        settings: Settings,
    ) -> tuple[NeighborGraph, LandmarkMDS]:
        # The model's graph is that of the largest candidate, which may have been dropped.
        assert isinstance(result, EnsembleResult)
        neighbor_count = max(member.neighbor_count for member in result.members)
        graph = build_member_graph(context, graph, neighbor_count, settings)
        if policy := settings.prune_shortcuts:
            graph = prune_short_circuits(context, graph, policy, settings.random_state)[0]
        return super().compute_reference_geodesics(context, graph, result, settings)


ENSEMBLE_ISOMAP = EnsembleMethod()
METHODS = (ENSEMBLE_ISOMAP,)
