"""The interface of an embedding method, and the lookup of a method by name."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Protocol

from scalable_isomap.config.methods import METHOD_PACKAGES
from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import RESULT_PARAMETERS, Settings
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import GraphParameters, NeighborGraph
from scalable_isomap.methods.isomap.fitting import LandmarkMDS, fit_reference_embedding
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize

#: The parameters that every method takes.
COMMON_PARAMETERS = (
    "method",
    "n_neighbors",
    "radius",
    "n_components",
    "neighbors_algorithm",
    "device",
    "n_landmarks",
    "graph_size",
    "random_state",
)


class Method(Protocol):
    """An algorithm that embeds a neighbor graph.

    A method subclasses this protocol to inherit its defaults. The `EmbeddingResult` that its
    `fit` returns holds its out-of-sample extension and its export columns.
    """

    #: The value of `method` that selects it.
    name: str
    #: The fields of `Settings` that it takes in addition to `COMMON_PARAMETERS`.
    parameter_names: ClassVar[tuple[str, ...]]
    #: Whether distances in the embedding estimate geodesic distances.
    preserves_distances: ClassVar[bool] = False
    #: Whether each merged component of the graph is embedded in one coordinate system.
    has_single_chart: ClassVar[bool] = True
    #: Whether `fit` depends on the adjacency graph only through its shortest paths.
    uses_shortest_paths: ClassVar[bool] = False
    #: Whether "auto" takes every row, or as many prototypes as a large input's sample supports.
    needs_finest_graph: ClassVar[bool] = False
    #: Beyond this many distinct rows, "auto" takes prototypes whose graph is flat.
    max_flat_node_count: ClassVar[float] = math.inf
    #: Beyond this many, it takes a quarter as many prototypes if their intrinsic dimension is high.
    max_high_dimensional_node_count: float = math.inf

    @abstractmethod
    def estimate_resources(self, size: ProblemSize, settings: Settings) -> list[ResourceEstimate]:
        """Estimate the memory and disk of each stage that follows the neighbor graph."""

    @abstractmethod
    def fit(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        settings: Settings,
        pilot: LandmarkMDS | None,
    ) -> EmbeddingResult:
        """Embed the nodes of `graph`. `pilot` is its pilot embedding, if one has been computed."""

    def get_min_neighbor_count(self, dimension_count: int) -> int:
        """Return the smallest `n_neighbors` that supports `dimension_count` dimensions."""
        return 1

    def validate_settings(self, settings: Settings) -> None:
        """Raise `InputError` for a parameter that this method cannot use."""
        if isinstance(settings.n_components, list | tuple):
            raise InputError(
                f"{self.name} takes one number as {format_option('n_components')}, not a list"
            )

    def get_graph_parameters(self, settings: Settings) -> GraphParameters:
        """Return the parameters of the neighbor graph that `fit` needs."""
        return GraphParameters(
            n_neighbors=settings.n_neighbors,
            radius=settings.radius,
            algorithm=settings.neighbors_algorithm,
            device=settings.device,
            disconnected=settings.disconnected,
            seed=settings.random_state,
            min_neighbor_count=self.get_min_neighbor_count(settings.dimension_count),
            counts_self_as_neighbor=False,
        )

    def should_prune_graph(self, settings: Settings) -> bool:
        """Return whether the graph is searched for short circuits before `fit`."""
        return settings.prune_shortcuts is not False

    def get_default_graph_size(self, settings: Settings, row_count: int) -> int | str:
        """Return what `graph_size="auto"` means. "auto" lets the data decide."""
        return "all" if settings.n_landmarks == "all" else "auto"

    def get_prototype_settings(self, settings: Settings) -> Settings:
        """Return the settings for a graph of prototypes, whose errors every row inherits."""
        return settings

    def can_measure_distortion(self, settings: Settings) -> bool:
        """Return whether an embedding of a flat manifold should be an affine image of it."""
        return False

    def get_fallback_settings(self, settings: Settings) -> Settings | None:
        """Return the settings of one more fit if every level's embedding is distorted, or None."""
        return None

    def get_sweep_settings(self, settings: Settings) -> Settings:
        """Return the settings for one of many fits that compare values of `n_neighbors`."""
        return settings

    def compute_reference_geodesics(
        self,
        context: ExecutionContext,
        graph: NeighborGraph,
        result: EmbeddingResult,
        settings: Settings,
    ) -> tuple[NeighborGraph, LandmarkMDS]:
        """Return the graph that `result` follows, and landmark distances to evaluate it with."""
        return graph, fit_reference_embedding(context, graph, settings.random_state)


@cache
def get_method(name: str) -> Method:
    """Return the registered method called `name`, importing its package on first use."""
    definition = import_module(f"scalable_isomap.methods.{METHOD_PACKAGES[name]}.definition")
    methods: Sequence[Method] = definition.METHODS
    return next(method for method in methods if method.name == name)


def resolve_method(settings: Settings) -> Method:
    """Return the method that `settings` selects, after validating `settings` for it."""
    method = get_method(settings.method)
    for name in RESULT_PARAMETERS:
        if not _has_parameter(method, name) and settings.is_set(name):
            alternatives = [
                other for other in METHOD_PACKAGES if _has_parameter(get_method(other), name)
            ]
            raise InputError(
                f"{format_option(name)} has no meaning for {method.name}; remove it, or use "
                + " or ".join(alternatives)
            )
    method.validate_settings(settings)
    _validate_neighbor_count(method, settings)
    return method


def get_result_parameters(method: Method, settings: Settings) -> dict[str, Any]:
    """Return the parameters that determine the embedding, as a model records them."""
    return {
        name: getattr(settings, name) for name in RESULT_PARAMETERS if _has_parameter(method, name)
    }


def _has_parameter(method: Method, name: str) -> bool:
    return name in COMMON_PARAMETERS or name in method.parameter_names


def _validate_neighbor_count(method: Method, settings: Settings) -> None:
    neighbor_count = settings.n_neighbors
    if settings.radius is not None or neighbor_count is None or isinstance(neighbor_count, str):
        return
    min_count = method.get_min_neighbor_count(settings.dimension_count)
    if neighbor_count < min_count:
        raise InputError(
            f"{method.name} in {settings.dimension_count} dimensions needs more than "
            f"{neighbor_count} neighbors; set {format_option('n_neighbors')} to at least "
            f"{min_count}"
        )
