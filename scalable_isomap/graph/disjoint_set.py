"""Union-find over the nodes."""

import numpy as np

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import as_unsigned, inline_kernel, kernel


class DisjointSet:
    """A partition of the integers below `size`. The root of each set is its lowest element."""

    def __init__(self, size: int) -> None:
        self.parents = np.arange(size, dtype=np.int32)
        self.set_count = size

    def merge_lists(self, first_element: int, indptr: Array, indices: Array) -> None:
        """Merge consecutive elements, from `first_element`, each with those in its CSR row."""
        self.set_count -= _merge_lists(self.parents, first_element, indptr, indices)

    def merge_pairs(self, sources: Array, targets: Array) -> Array:
        """Merge the pairs in order, as Kruskal's algorithm does. Return which joined two sets."""
        is_merged = np.empty(len(sources), bool)
        _merge_pairs(self.parents, sources, targets, is_merged)
        self.set_count -= int(is_merged.sum())
        return is_merged

    def compute_labels(self) -> Array:
        """Return each element's set, numbered from 0 in the order of the sets' lowest elements."""
        while (self.parents != (grandparents := self.parents[self.parents])).any():
            self.parents = grandparents
        is_root = self.parents == np.arange(len(self.parents), dtype=np.int32)
        return np.asarray((np.cumsum(is_root, dtype=np.int32) - 1)[self.parents])


@inline_kernel
def _find_root(parents: Array, element: int) -> int:
    """Return the root of the set that contains `element`, with path halving."""
    while parents[as_unsigned(element)] != element:
        parents[as_unsigned(element)] = parents[as_unsigned(parents[as_unsigned(element)])]
        element = parents[as_unsigned(element)]
    return element


@kernel
def _merge_lists(parents: Array, first_element: int, indptr: Array, indices: Array) -> int:
    """Merge each element with those in its CSR row, and return the number of merges."""
    merge_count = 0
    for row in range(len(indptr) - 1):
        root = _find_root(parents, first_element + row)
        for entry in range(indptr[row], indptr[row + 1]):
            other_root = _find_root(parents, np.int64(indices[as_unsigned(entry)]))
            if other_root != root:
                parents[max(root, other_root)] = min(root, other_root)
                root = min(root, other_root)
                merge_count += 1
    return merge_count


@kernel
def _merge_pairs(parents: Array, sources: Array, targets: Array, is_merged: Array) -> None:
    for pair in range(len(sources)):
        source_root = _find_root(parents, np.int64(sources[pair]))
        target_root = _find_root(parents, np.int64(targets[pair]))
        parents[max(source_root, target_root)] = min(source_root, target_root)
        is_merged[pair] = source_root != target_root
