"""t-SNE as a registered method."""

import math
from dataclasses import replace
from importlib.util import find_spec

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import MAX_NEIGHBOR_COUNT, Settings
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import GraphParameters, NeighborGraph
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.isomap.fitting import (
    PILOT_LANDMARK_COUNT,
    LandmarkMDS,
    estimate_landmark_mds_resources,
    fit_pilot_embedding,
)
from scalable_isomap.methods.tsne.method import (
    NEIGHBORS_PER_PERPLEXITY,
    TSNEResult,
    estimate_tsne_resources,
    fit_tsne,
)
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize

#: openTSNE's tree has 2ᵈ children for each cell, and it can crash in more dimensions.
MAX_DIMENSION_COUNT = 3
#: Starting from Isomap, further iterations only enlarge the picture.
DEFAULT_ITERATION_COUNT = 300
#: Up to this many nodes `exaggeration="auto"` is 1. In a larger graph repulsion fragments the
#: clusters, so it grows with the logarithm of the node count.
MAX_UNEXAGGERATED_NODE_COUNT = 5000


class TSNEMethod(Method):
    """t-distributed stochastic neighbor embedding."""

    name = "tsne"
    parameter_names = (
        "metric",
        "metric_params",
        "disconnected",
        "perplexity",
        "exaggeration",
        "max_iter",
    )

    def validate_settings(self, settings: Settings) -> None:
        super().validate_settings(settings)
        if find_spec("openTSNE") is None:
            raise InputError("t-SNE needs openTSNE; install scalable-isomap with the extra [tsne]")
        if settings.chooses_dimensions or settings.dimension_count > MAX_DIMENSION_COUNT:
            raise InputError(
                f"tsne makes pictures in up to {MAX_DIMENSION_COUNT} dimensions; set "
                f"{format_option('n_components')} to 1, 2 or 3"
            )
        max_perplexity = MAX_NEIGHBOR_COUNT // NEIGHBORS_PER_PERPLEXITY
        if (settings.perplexity or 0) > max_perplexity:
            raise InputError(f"{format_option('perplexity')} must be at most {max_perplexity}")

    def get_graph_parameters(self, settings: Settings) -> GraphParameters:
        parameters = super().get_graph_parameters(settings)
        if settings.disconnected == "auto":  # bridging large clusters can cost more than the fit
            parameters = replace(parameters, disconnected="clusters")
        if settings.perplexity is None or settings.radius is not None:
            return parameters
        count = math.ceil(NEIGHBORS_PER_PERPLEXITY * settings.perplexity)
        if settings.n_neighbors == "connected":
            return replace(parameters, min_neighbor_count=count)
        return replace(parameters, n_neighbors=max(count, int(settings.n_neighbors or 0)))

    def should_prune_graph(self, settings: Settings) -> bool:
        return False  # a few short circuits are outweighed by repulsion

    def get_default_graph_size(self, settings: Settings, row_count: int) -> int | str:
        return settings.n_landmarks  # the rows on which the method is solved

    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        neighbor_count = min(NEIGHBORS_PER_PERPLEXITY * (settings.perplexity or 0), size.row_count)
        size = replace(size, edge_count=max(size.edge_count, int(size.row_count * neighbor_count)))
        return [
            *estimate_landmark_mds_resources(size, PILOT_LANDMARK_COUNT, PILOT_LANDMARK_COUNT),
            estimate_tsne_resources(size),
        ]

    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> TSNEResult:
        exaggeration = settings.exaggeration
        if exaggeration == "auto":
            exaggeration = 1 + max(math.log10(len(graph.index) / MAX_UNEXAGGERATED_NODE_COUNT), 0)
        return fit_tsne(
            context,
            graph,
            pilot or fit_pilot_embedding(context, graph, settings.random_state),
            dimension_count=settings.dimension_count,
            perplexity=settings.perplexity,
            exaggeration=float(exaggeration),
            iteration_count=settings.max_iter or DEFAULT_ITERATION_COUNT,
            seed=settings.random_state,
        )


T_SNE = TSNEMethod()
METHODS = (T_SNE,)
