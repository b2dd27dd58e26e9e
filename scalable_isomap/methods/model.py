"""What a fit returns and a store keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Matrix
from scalable_isomap.data.windows import Windows
from scalable_isomap.features.input_metadata import FileInputMetadata, InputMetadata
from scalable_isomap.features.pipeline import FeaturePipeline
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.interpolation import AffineInterpolation
from scalable_isomap.neighbors.index import NeighborIndex, SearchParameters, SearchResult
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.progress import StepTiming
from scalable_isomap.runtime.storage.serialization import serializable


@dataclass(frozen=True)
class Extension:
    """A vector-valued function on the graph's nodes, extended to new rows."""

    #: One row of values for each node.
    node_values: BlockArray
    #: Returns the values at prepared rows, given their neighbors within one merged component.
    evaluate: Callable[[NeighborGraph, Matrix, SearchResult], Array]
    #: The memory that `evaluate` gathers for each neighbor, in addition to that neighbor's row.
    bytes_per_neighbor: int


@dataclass(frozen=True)
class ExportColumn:
    """A column that a method adds to exports."""

    node_values: BlockArray
    #: None if the column is defined for the training rows only.
    extension: Extension | None = None
    #: Converts values in row order, which are NaN for a row with missing values, to cells.
    convert_values: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class EmbeddingResult(ABC):
    """A method's coordinates for the nodes, with its out-of-sample extension."""

    coordinates: BlockArray
    #: The eigenvalues of the largest merged component.
    eigenvalues: Array
    #: The text of each `EmbeddingWarning` that the fit raises.
    warnings: tuple[str, ...]

    @abstractmethod
    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        """Return the coordinates of prepared rows from their neighbors in one merged component."""

    @property
    def extension_bytes_per_neighbor(self) -> int:
        return 8 * self.coordinates.shape[1]

    @property
    def extension(self) -> Extension:
        return Extension(self.coordinates, self.extend_embedding, self.extension_bytes_per_neighbor)

    def get_export_columns(self) -> dict[str, ExportColumn]:
        """Return the method's own export columns by name."""
        return {}

    def get_residual_variance(self) -> Array | None:
        """Return the residual variance in 1, 2, … dimensions, if the method computes it."""
        return None

    def get_landmark_count(self) -> int | None:
        """Return the number of landmarks in all merged components, if the method has one set."""
        return None

    def describe_fit(self) -> dict[str, str]:
        """Return the method's own lines of the command's summary, by title."""
        return {}


@serializable("quantization")
@dataclass(frozen=True)
class Quantization:
    """What a model whose nodes are prototypes knows of the rows."""

    interpolation: AffineInterpolation
    #: The interpolated coordinates of every input row.
    embedding: BlockArray
    #: The distinct input rows, or a uniform sample of them.
    sample_index: NeighborIndex
    sample_search_parameters: SearchParameters | None
    #: The input row for each row of `sample_index.node_mapping`. None if they are the same.
    sample_rows: BlockArray | None
    #: Whether `sample_index` has every distinct row.
    has_all_rows: bool
    #: Input rows that are far from every prototype, in ascending order, and their distances to
    #: the nearest. Of very many, it is an evenly spaced subset.
    uncovered_rows: Array = field(default_factory=lambda: np.empty(0, int))
    uncovered_distances: Array = field(default_factory=lambda: np.empty(0))
    #: The number of rows with missing values, if the fit has counted them.
    missing_row_count: int | None = None


@serializable("model")
@dataclass(frozen=True)
class Model:
    """A fitted embedding with everything that inference needs."""

    #: The parameters that determine the embedding, by their public names.
    parameters: dict[str, Any]
    #: The width of the embedded rows, after feature extraction.
    column_count: int
    graph: NeighborGraph
    result: EmbeddingResult
    #: The warnings of the graph and of the method.
    warnings: tuple[str, ...]
    timings: tuple[StepTiming, ...]
    input_metadata: InputMetadata
    #: Why the graph has its size.
    graph_size_reason: str = "every distinct row"
    #: None if every distinct row is a node. Otherwise a row's node is its nearest prototype.
    quantization: Quantization | None = None

    def expand_to_rows(
        self, node_values: BlockArray, fill_value: float, rows: slice = slice(None)
    ) -> Array:
        """Return the value of each input row's node, or `fill_value` for a row without one."""
        row_to_node = self.graph.index.node_mapping.row_to_node[rows]
        values, indices = node_values.gather(np.maximum(row_to_node, 0))
        values = values.take(indices, axis=0)
        values[row_to_node < 0] = fill_value
        return values

    def read_component_labels(self, rows: slice = slice(None)) -> Array:
        """Return each input row's connected component, or -1 for a row with missing values."""
        return self.expand_to_rows(self.graph.components.labels, -1, rows)

    def compute_export_columns(self, rows: slice) -> dict[str, Array]:
        """Return the component and the method's own export columns, for some training rows."""
        return {"component": self.read_component_labels(rows)} | {
            name: column.convert_values(self.expand_to_rows(column.node_values, np.nan, rows))
            for name, column in self.result.get_export_columns().items()
        }

    @cached_property
    def embedding(self) -> BlockArray:
        """The coordinates of every input row."""
        if self.quantization:
            return self.quantization.embedding
        return BlockArray.from_array(self.expand_to_rows(self.result.coordinates, np.nan))

    @property
    def row_index(self) -> NeighborIndex:
        """The index of the input rows that the model keeps."""
        return self.quantization.sample_index if self.quantization else self.graph.index

    @property
    def row_search_parameters(self) -> SearchParameters | None:
        """The parameters of approximate search in `row_index`."""
        if self.quantization:
            return self.quantization.sample_search_parameters
        return self.graph.neighbors.search_parameters

    @property
    def sample_rows(self) -> BlockArray | None:
        """The input row for each row that `row_index` maps, unless it maps the whole input."""
        return self.quantization.sample_rows if self.quantization else None

    def get_input_rows(self, row_index_nodes: Array) -> Array:
        """Return the first input row that equals each of these nodes of `row_index`."""
        rows = self.row_index.node_mapping.node_to_row.take(row_index_nodes)
        return rows if self.sample_rows is None else self.sample_rows.take(rows)

    @property
    def row_count(self) -> int:
        return len(self.graph.index.node_mapping.row_to_node)

    @property
    def distinct_row_count(self) -> int | None:
        """None if the input was sampled before all its distinct rows were counted."""
        is_counted = self.quantization is None or self.quantization.has_all_rows
        return len(self.row_index) if is_counted else None

    @property
    def features(self) -> FeaturePipeline:
        """The feature steps. A fit on an array in Python has none."""
        if isinstance(self.input_metadata, FileInputMetadata):
            return self.input_metadata.features
        return FeaturePipeline(self.column_count, ())

    @property
    def provenance(self) -> RowProvenance | None:
        """The files, labels and times of the training rows, if they came from files."""
        metadata = self.input_metadata
        return metadata.provenance if isinstance(metadata, FileInputMetadata) else None

    @property
    def windows(self) -> Windows | None:
        """The training windows of a model that was fitted on signals."""
        return self.provenance.windows if self.provenance else None

    @property
    def node_count(self) -> int:
        return len(self.graph.index)

    @property
    def missing_row_count(self) -> int:
        if self.quantization and self.quantization.missing_row_count is not None:
            return self.quantization.missing_row_count
        row_to_node = self.graph.index.node_mapping.row_to_node
        blocks = Blocks(len(row_to_node), 2**22)
        return sum(int(np.count_nonzero(row_to_node[block] < 0)) for block in blocks)

    @property
    def neighbor_count(self) -> int | None:
        return self.graph.neighbor_count

    @property
    def recall(self) -> float:
        return self.graph.neighbors.recall

    @property
    def component_count(self) -> int:
        return self.graph.components.count

    @property
    def eigenvalues(self) -> Array:
        return self.result.eigenvalues

    @property
    def landmark_count(self) -> int | None:
        return self.result.get_landmark_count()

    @property
    def residual_variance(self) -> Array | None:
        return self.result.get_residual_variance()
