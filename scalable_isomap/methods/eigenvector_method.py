"""What the methods that solve a sparse eigenproblem have in common."""

from abc import abstractmethod
from dataclasses import replace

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
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize


class EigenvectorMethod[Result: EmbeddingResult](Method):
    """A method whose coordinates are the smallest eigenvectors of a sparse matrix."""

    @abstractmethod
    def solve_eigenproblem(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS,
    ) -> Result:
        """Embed every node of `graph`. `settings.n_components` is a number of dimensions."""

    @abstractmethod
    def estimate_eigenproblem(
        self,
        size: ProblemSize,
    ) -> list[ResourceEstimate]:
        """Estimate the resources of `solve_eigenproblem`."""

    def get_default_graph_size(self, settings: Settings, row_count: int) -> int | str:
        return settings.n_landmarks  # the rows on which the eigenproblem is solved

    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        return [
            *estimate_landmark_mds_resources(size, PILOT_LANDMARK_COUNT, PILOT_LANDMARK_COUNT),
            *self.estimate_eigenproblem(size),
        ]

    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> Result:
        dimension_count = choose_dimension_count(context, graph, settings, pilot)
        settings = replace(settings, n_components=dimension_count)
        pilot = pilot or fit_pilot_embedding(context, graph, settings.random_state)
        return self.solve_eigenproblem(context, graph, settings, pilot)
