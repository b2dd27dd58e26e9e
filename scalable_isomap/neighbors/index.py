"""The interface of a nearest-neighbor index, and the types that all indexes share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.neighbors.deduplication import NodeMapping
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes
from scalable_isomap.runtime.storage.serialization import serializable

#: The `labels` argument of a search kernel that excludes no node.
NO_LABELS = np.empty(0, np.int32)


@dataclass(frozen=True)
class SearchResult:
    """Each query's nearest nodes and their distances, in ascending order of distance.

    Both arrays have the shape (query_count, k). Short lists are padded with index -1 and
    distance infinity.
    """

    indices: Array
    distances: Array

    @classmethod
    def from_shape(cls, query_count: int, k: int) -> SearchResult:
        """Return a result of this shape that holds only padding."""
        return cls(np.full((query_count, k), -1, np.int32), np.full((query_count, k), np.inf))

    @classmethod
    def from_partial_results(cls, results: Sequence[SearchResult], k: int) -> SearchResult:
        """Return the k nearest entries of `results`, which searched different nodes."""
        return cls(
            np.hstack([result.indices for result in results]),
            np.hstack([result.distances for result in results]),
        ).select_nearest(k)

    def select_nearest(self, k: int) -> SearchResult:
        """Sort each list and return its k nearest entries. Ties go to the lower node index."""
        order = np.lexsort((self.indices, self.distances))[:, :k]
        return SearchResult(
            np.take_along_axis(self.indices, order, axis=1),
            np.take_along_axis(self.distances, order, axis=1),
        )

    def filter_entries(self, is_kept: Array) -> SearchResult:
        """Return the lists with padding wherever `is_kept` is false."""
        return SearchResult(
            np.where(is_kept, self.indices, np.int32(-1)), np.where(is_kept, self.distances, np.inf)
        )

    def remove_self_matches(self, query_nodes: Array) -> SearchResult:
        """Remove each query's own node from its list, or the last entry if it is absent."""
        if (self.indices[:, 0] == query_nodes).all():
            return SearchResult(self.indices[:, 1:], self.distances[:, 1:])
        is_kept = self.indices != query_nodes[:, None]
        is_kept[is_kept.all(axis=1), -1] = False
        shape = len(query_nodes), -1
        return SearchResult(
            self.indices[is_kept].reshape(shape), self.distances[is_kept].reshape(shape)
        )

    def assign_rows(self, queries: Array | slice, source: SearchResult) -> None:
        """Overwrite the lists of `queries` with those of `source`."""
        self.indices[queries] = source.indices
        self.distances[queries] = source.distances


@serializable("search_parameters")
@dataclass(frozen=True)
class SearchParameters:
    """The parameters of an approximate search in an inverted file (IVF) index."""

    #: The number of inverted lists that each query scans.
    probe_count: int
    #: The candidates taken from the projected rows for each neighbor. None scans the full rows.
    refine_factor: float | None
    #: The leading principal components that are compared. None is all of them.
    component_count: int | None = None


@dataclass(frozen=True)
class NeighborIndex(ABC):
    """A nearest-neighbor index of the distinct rows."""

    metric: Metric
    node_mapping: NodeMapping
    #: The fewest queries in a task. Matrix products use every core even within one task.
    min_query_block_size: ClassVar[int] = 1024
    #: Whether `find_nearest_outside` costs no more than an ordinary search.
    skips_components_cheaply: ClassVar[bool] = False
    #: Whether `get_rows` returns feature vectors, and still does after the fit.
    stores_rows: ClassVar[bool] = True
    #: Whether the distance from a to b is known to equal that from b to a.
    has_symmetric_distances: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.node_mapping)

    @property
    def is_sparse(self) -> bool:
        """Whether queries are CSR arrays."""
        return False

    @property
    def has_all_distances(self) -> bool:
        """Whether the distance between any two nodes is available."""
        return True

    def drop_input(self) -> NeighborIndex:
        """Return the index as a fitted model keeps it, with no reference to the fit's input."""
        return self

    def prepare_queries(self, context: ExecutionContext, rows: Rows) -> Rows:
        """Return new rows with the corrections and checks that the fit applied to its input."""
        return rows

    @property
    @abstractmethod
    def row_bytes(self) -> float:
        """The memory that one query takes."""

    @abstractmethod
    def get_rows(self, nodes: Array) -> Matrix:
        """Return the rows of `nodes`, in the form that queries have."""

    @abstractmethod
    def find_nearest(
        self, queries: Matrix, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        """Find the k nearest nodes of each prepared row. Without `parameters` this is exact."""

    @abstractmethod
    def find_nearest_outside(self, nodes: Array, labels: Array) -> SearchResult:
        """Find, for each of `nodes`, the nearest node that has a different label.

        A node may get padding instead, if an earlier one with its label has a match as near.
        """

    def gather_rows(self, nodes: Array) -> tuple[Matrix, Array]:
        """Return a matrix that contains the rows of `nodes`, and their indices in it."""
        unique_nodes, inverse = np.unique(nodes, return_inverse=True)
        return self.get_rows(unique_nodes), inverse.reshape(nodes.shape).astype(np.int32)

    def find_node_neighbors(
        self, nodes: Array, k: int, parameters: SearchParameters | None = None
    ) -> SearchResult:
        """Find the k nearest other nodes of each of `nodes`."""
        return self.find_nearest(self.get_rows(nodes), k + 1, parameters).remove_self_matches(nodes)

    def convert_to_metric(self, result: SearchResult) -> SearchResult:
        """Convert a result's squared Euclidean distances to distances in the index's metric."""
        return SearchResult(result.indices, self.metric.convert_squared_distances(result.distances))

    def make_query_blocks(self, query_count: int, k: int) -> Blocks:
        """Split queries into blocks, several even for a small input so that all cores have work."""
        max_size = min(max(query_count / 8, self.min_query_block_size), 2**16)
        return Blocks.from_row_bytes(query_count, self.row_bytes + 24 * k, max_size)


@dataclass(frozen=True)
class SearchEstimate:
    """The memory and disk that an index needs."""

    #: Building the index.
    index: ResourceEstimate
    #: Finding every node's neighbors.
    search: ResourceEstimate
    #: The memory that the loaded index holds while later stages read rows from it.
    resident_bytes: float = 0


@dataclass(frozen=True)
class IndexSpec:
    """What a module of `indexes` declares, to be registered in `selection.IndexType`."""

    #: The name that a plan shows.
    name: str
    #: `build(context, rows, unique_rows, metric)`, with `seed` as well if `is_randomized`.
    build: Callable[..., NeighborIndex]
    #: `estimate_resources(rows, edge_count)`.
    estimate_resources: Callable[[PreparedRows, float], SearchEstimate]
    is_randomized: bool = False


def estimate_search_stage(
    rows: PreparedRows,
    edge_count: float,
    *,
    shared_bytes: float = 0,
    thread_bytes: float = 0,
    pass_count: int = 0,
) -> ResourceEstimate:
    """Estimate a search: its `edge_count` results, plus the index's own working memory."""
    return ResourceEstimate(
        "neighbors",
        shared_bytes=shared_bytes,
        thread_bytes=2 * estimate_block_bytes(24 * edge_count, len(rows)) + thread_bytes,
        disk_bytes=8 * edge_count,
        pass_count=pass_count,
        hint="use fewer columns",
    )


def find_recall_depth(ranked: Array, expected: Array, min_recall: float) -> int | None:
    """Return how many leading columns of `ranked` contain `min_recall` of `expected`, if any do."""
    hit_counts = sum((ranked == column[:, None]).sum(axis=0) for column in expected.T)
    sufficient = np.flatnonzero(np.cumsum(hit_counts) >= min_recall * expected.size)
    return int(sufficient[0]) + 1 if len(sufficient) else None


def to_node_indices(block: slice) -> Array:
    """Return the node indices from `block.start` to `block.stop`."""
    return np.arange(block.start, block.stop, dtype=np.int32)
