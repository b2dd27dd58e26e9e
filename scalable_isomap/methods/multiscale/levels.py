"""The candidate graphs of a fit: that of the indexed rows, and those of their prototypes."""

from dataclasses import dataclass, replace
from functools import cached_property

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Rows
from scalable_isomap.graph.coarsening import MIN_PARTITIONED_COUNT, Quantizer, estimate_quantization
from scalable_isomap.graph.neighbor_graph import NeighborGraph, build_neighbor_graph
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.isomap.fitting import LandmarkMDS, fit_pilot_embedding
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.methods.preparation import index_rows, prune_graph
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.selection import IndexType, choose_index_type, prepare_rows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: A graph of fewer prototypes joins the layers of all but the simplest shapes.
MIN_PROTOTYPE_COUNT = 200
#: The stages of a graph of up to this many prototypes take less time than a cluster's requests.
MAX_LOCAL_SIZE = 2**14


@dataclass
class Level:
    """A candidate graph. Its later stages run when they are first needed."""

    context: ExecutionContext
    method: Method
    settings: Settings
    unpruned_graph: NeighborGraph
    #: The indexed node that seeded each prototype. None if the nodes are the indexed rows.
    seed_nodes: Array | None = None

    def __len__(self) -> int:
        return len(self.unpruned_graph.index)

    @cached_property
    def _pruning(self) -> tuple[NeighborGraph, LandmarkMDS | None]:
        return prune_graph(self.context, self.unpruned_graph, self.method, self.settings)

    @property
    def graph(self) -> NeighborGraph:
        return self._pruning[0]

    @cached_property
    def pilot(self) -> LandmarkMDS:
        seed = self.settings.random_state
        return self._pruning[1] or fit_pilot_embedding(self.context, self.graph, seed)

    @property
    def residual_variance(self) -> float:
        """The least residual variance of the pilot embedding, in up to the requested dimensions."""
        curve = self.pilot.residual_variance
        if not self.settings.chooses_dimensions:
            curve = curve[: self.settings.dimension_count]
        return float(curve.min())

    @cached_property
    def result(self) -> EmbeddingResult:
        pilot = self.pilot if "pilot" in vars(self) else self._pruning[1]
        return self.method.fit(self.context, self.graph, self.settings, pilot)


class Hierarchy:
    """Builds the levels of one index's rows."""

    def __init__(
        self,
        context: ExecutionContext,
        index: NeighborIndex,
        column_count: int,
        method: Method,
        settings: Settings,
    ) -> None:
        self.context = context
        self.index = index
        self.column_count = column_count
        self.method = method
        self.settings = settings

    def list_sizes(self) -> list[int]:
        """Return the prototype counts of the automatic levels, each half the one before."""
        sizes = (len(self.index) >> halving_count for halving_count in range(1, 32))
        return [size for size in sizes if size >= MIN_PROTOTYPE_COUNT]

    def build_row_level(self) -> Level:
        """Build the graph in which every indexed row is a node."""
        parameters = self.method.get_graph_parameters(self.settings)
        graph = build_neighbor_graph(self.context, self.index, parameters)
        return Level(self.context, self.method, self.settings, graph)

    def build_prototype_level(self, size: int, is_cleaned: bool = True) -> Level:
        """Build the graph of up to `size` prototypes. Its stages are not stored."""
        context = create_graph_context(self.context, self.settings, size <= MAX_LOCAL_SIZE)
        estimate = estimate_quantization(len(self.index), size, self.index.row_bytes)
        context.reserve_memory([estimate], in_addition=True)
        with context.progress.track_step("prototypes"):
            prototypes = self._quantizer.compute_prototypes(size, is_cleaned)
        settings = self.method.get_prototype_settings(self.settings)
        # An angular metric's index has one more column than the input, and adds it again.
        rows = as_rows(prototypes.rows[:, : self.column_count])
        if size >= MIN_PARTITIONED_COUNT and _needs_brute_force(rows, settings):
            # Every row searches the prototypes, so that is slow even where their own search is not.
            settings = replace(settings, neighbors_algorithm="partition")
        index = index_rows(context, rows, settings)
        graph = build_neighbor_graph(context, index, self.method.get_graph_parameters(settings))
        seed_nodes = prototypes.seed_nodes[index.node_mapping.node_to_row[:]]
        return Level(context, self.method, settings, graph, seed_nodes)

    def add_chords(self, level: Level) -> Level | None:
        """Return `level` with edges to twice as many neighbors, along which paths zigzag less.

        Return None if that would join components, or restore short circuits.
        """
        graph = level.graph
        if graph.neighbor_count is None or graph.pruned_edge_count:
            return None
        parameters = self.method.get_graph_parameters(level.settings)
        parameters = replace(parameters, n_neighbors=2 * graph.neighbor_count)
        dense = build_neighbor_graph(level.context, graph.index, parameters)
        if dense.components.count != graph.components.count:
            return None
        return replace(
            level,
            settings=replace(level.settings, prune_shortcuts=False),
            unpruned_graph=replace(graph, adjacency=dense.adjacency),
        )

    @cached_property
    def _quantizer(self) -> Quantizer:
        return Quantizer(self.context, self.index, self.settings.random_state, self.settings.device)


def create_graph_context(
    context: ExecutionContext, settings: Settings, is_small: bool
) -> ExecutionContext:
    """Return a scratch context. A small graph's is local, unless it needs the workers' device."""
    if context.resources.cluster and is_small and not settings.device:
        local_context = context.create_local_context()
        local_context.resources.progress = context.progress
        return local_context
    return context.create_scratch_context()


def _needs_brute_force(rows: Rows, settings: Settings) -> bool:
    """Return whether the automatic choice for `rows` is brute-force search on the CPU."""
    if settings.neighbors_algorithm != "auto" or settings.device:
        return False
    return choose_index_type(prepare_rows(rows, settings), settings) is IndexType.BRUTE_FORCE
