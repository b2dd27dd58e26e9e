"""Random samples of rows that are small enough to hold in memory."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.data.sparse_columns import drop_empty_columns
from scalable_isomap.diagnostics.inputs import to_dense
from scalable_isomap.methods.model import Model
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.runtime.arrays import Array, BlockArray

#: Row limit of an in-memory sample.
MAX_SAMPLE_ROWS = 20_000
#: Limit on rows × columns of an in-memory sample.
MAX_SAMPLE_VALUES = 2**23
#: `MAX_SAMPLE_VALUES` never reduces a sample below this row count.
MIN_SAMPLE_ROWS = 256
#: Wider sparse input is reduced to this many columns, those with the largest sum of squares.
MAX_SPARSE_COLUMNS = 2048


def sample_indices(population: Array | int, max_count: int, seed: int) -> Array:
    """Draw up to `max_count` entries of `population` without replacement, keeping their order.

    An integer `population` stands for `range(population)`.
    """
    size = population if isinstance(population, int) else len(population)
    if size <= max_count:
        positions = np.arange(size)
    else:
        positions = np.sort(np.random.default_rng(seed).choice(size, max_count, replace=False))
    return positions if isinstance(population, int) else population[positions]


def compute_sample_size(column_count: int, max_rows: int = MAX_SAMPLE_ROWS) -> int:
    """Return the row count of an in-memory sample with `column_count` columns."""
    return min(max_rows, max(MAX_SAMPLE_VALUES // column_count, MIN_SAMPLE_ROWS))


def get_stored_column_count(index: NeighborIndex) -> int:
    """Return the width of the rows in `index`, including any column that its metric appends."""
    return int(index.get_rows(np.zeros(1, np.int32)).shape[1])


def _select_largest_columns(rows: csr_array, count: int) -> tuple[Array, Array]:
    """Return the up to `count` columns of largest norm as a dense array, and their indices."""
    compact, used_columns = drop_empty_columns(rows)
    largest = np.sort(np.argsort(-(compact * compact).sum(axis=0))[:count])
    return to_dense(compact[:, largest]), used_columns[largest]


@dataclass(frozen=True)
class RowSample:
    """A random sample of the input rows, on which several embeddings can be compared."""

    #: In ascending order.
    row_indices: Array
    #: Each sampled row's node in the index that it was drawn from.
    nodes: Array
    #: Dense feature values, or None for precomputed distances.
    values: Array | None
    #: The input columns that `values` holds.
    column_indices: Array

    @classmethod
    def from_model(cls, model: Model, max_rows: int, seed: int) -> RowSample:
        """Sample up to `max_rows` of the input rows that `model` keeps."""
        return cls.from_index(model.row_index, max_rows, seed).map_rows(model.sample_rows)

    @classmethod
    def from_index(cls, index: NeighborIndex, max_rows: int, seed: int) -> RowSample:
        """Sample up to `max_rows` of the rows that have a node in `index`."""
        node_of_row = index.node_mapping.row_to_node[:]
        embedded_rows = np.flatnonzero(node_of_row >= 0)
        if not index.stores_rows:
            row_indices = sample_indices(embedded_rows, max_rows, seed)
            return cls(row_indices, node_of_row[row_indices], None, np.arange(0))
        column_count = get_stored_column_count(index)
        kept_count = min(column_count, MAX_SPARSE_COLUMNS) if index.is_sparse else column_count
        row_indices = sample_indices(embedded_rows, compute_sample_size(kept_count, max_rows), seed)
        nodes = node_of_row[row_indices]
        if kept_count < column_count:
            values, column_indices = _select_largest_columns(index.get_rows(nodes), kept_count)
            return cls(row_indices, nodes, values, column_indices)
        return cls(row_indices, nodes, to_dense(index.get_rows(nodes)), np.arange(column_count))

    def map_rows(self, input_rows: BlockArray | None) -> RowSample:
        """Renumber the rows, if the index holds only these ascending `input_rows`."""
        if input_rows is None:
            return self
        return replace(self, row_indices=input_rows.take(self.row_indices))
