"""Converting neighbor lists of distinct nodes to lists of rows, in which duplicates all appear."""

import numpy as np

from scalable_isomap.neighbors.deduplication import NodeMapping
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array


class NodeMembers:
    """The input rows of each node."""

    def __init__(self, mapping: NodeMapping) -> None:
        row_to_node = mapping.row_to_node[:]
        self._rows = np.argsort(row_to_node, kind="stable").astype(np.int32)
        self._counts = np.bincount(row_to_node)
        self._starts = np.cumsum(self._counts) - self._counts
        self._row_to_position = np.empty_like(self._rows)
        self._row_to_position[self._rows] = np.arange(len(self._rows))

    def expand_lists(
        self, nodes: SearchResult, length: int, own_rows: Array | None = None
    ) -> SearchResult:
        """Return the first `length` rows of each list of `nodes`, which must hold that many.

        With `own_rows`, each list starts with its own row, whose node must be its first.
        """
        if len(self._counts) == len(self._rows):
            return SearchResult(self._rows[nodes.indices[:, :length]], nodes.distances[:, :length])
        counts = self._counts[nodes.indices]
        preceding_counts = np.cumsum(counts, axis=1) - counts
        repeats = np.clip(length - preceding_counts, 0, counts).ravel()

        def repeat_entries(values: Array) -> Array:
            return np.repeat(values.ravel(), repeats).reshape(-1, length)

        starts = self._starts[nodes.indices]
        first_ranks = np.zeros_like(starts)
        if own_rows is not None:
            first_ranks[:, 0] = self._row_to_position[own_rows] - starts[:, 0]
        ranks = np.arange(length) + repeat_entries(first_ranks - preceding_counts)
        positions = repeat_entries(starts) + ranks % repeat_entries(counts)
        return SearchResult(self._rows[positions], repeat_entries(nodes.distances))
