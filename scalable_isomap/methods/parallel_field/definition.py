"""Parallel field embedding as a registered method."""

from scalable_isomap.config.settings import Settings
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.isomap.fitting import (
    PILOT_LANDMARK_COUNT,
    LandmarkMDS,
    choose_dimension_count,
    estimate_landmark_mds_resources,
    fit_pilot_embedding,
)
from scalable_isomap.methods.lle.definition import LTSA
from scalable_isomap.methods.parallel_field.method import (
    ParallelFieldResult,
    estimate_parallel_field_resources,
    fit_parallel_field,
)
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize


class ParallelFieldMethod(Method):
    """The integral of the most nearly parallel frame field on the graph's tangent spaces."""

    name = "parallel-field"
    parameter_names = ("disconnected", "prune_shortcuts")
    preserves_distances = True

    def get_min_neighbor_count(self, dimension_count: int) -> int:
        return dimension_count + 1

    def get_default_graph_size(self, settings: Settings, row_count: int) -> int | str:
        return settings.n_landmarks  # the rows on which the field is solved

    def can_measure_distortion(self, settings: Settings) -> bool:
        return LTSA.can_measure_distortion(settings)

    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        return [
            *estimate_landmark_mds_resources(size, PILOT_LANDMARK_COUNT, PILOT_LANDMARK_COUNT),
            *estimate_parallel_field_resources(size),
        ]

    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> ParallelFieldResult:
        dimension_count = choose_dimension_count(context, graph, settings, pilot)
        pilot = pilot or fit_pilot_embedding(context, graph, settings.random_state)
        return fit_parallel_field(context, graph, dimension_count, pilot)


PARALLEL_FIELD = ParallelFieldMethod()
METHODS = (PARALLEL_FIELD,)
