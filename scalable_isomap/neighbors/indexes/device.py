"""Exact brute-force search on a PyTorch device.

The device selects each row's candidates by a lower bound on their distance, and the CPU measures
them by differences. A row whose bounds do not prove its result is searched again, with more
precision and finally on the CPU. The neighbors therefore equal those of the exact CPU indexes.
"""

import numpy as np

from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.indexes.device_rows import DeviceRows
from scalable_isomap.neighbors.products import refine_candidates
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: For each attempt: whether products use TF32, and the number of candidates beyond k.
ATTEMPTS = ((True, 16), (False, 32), (False, 1024))
#: TF32 is not tried again after it leaves more than this fraction of a block unresolved.
MAX_TF32_UNRESOLVED_FRACTION = 0.5


class DeviceSearch:
    """A search of a brute-force index on the device `device_name`."""

    def __init__(self, index: BruteForceIndex, device_name: str) -> None:
        self.index = index
        self.device_rows = DeviceRows(index.points, device_name)
        self.should_try_tf32 = True

    def find_node_neighbors(self, nodes: Array, k: int) -> SearchResult:
        """Find the k nearest other nodes of each of `nodes`."""
        return self.find_nearest(self.index.get_rows(nodes), k + 1).remove_self_matches(nodes)

    def find_nearest(self, queries: Array, k: int) -> SearchResult:
        """Find the k nearest nodes of each prepared row."""
        result = SearchResult.from_shape(len(queries), k)
        is_unresolved = np.ones(len(queries), bool)
        for uses_tf32, extra_count in ATTEMPTS:
            if uses_tf32 and not self.should_try_tf32:
                continue
            candidate_count = min(k + extra_count, len(self.index))
            unresolved = np.flatnonzero(is_unresolved)
            for block in Blocks.from_row_bytes(len(unresolved), 4 * candidate_count):
                query_indices = unresolved[block]
                batch = queries if len(query_indices) == len(queries) else queries[query_indices]
                candidates, bounds = self.device_rows.find_candidates(
                    batch, candidate_count, uses_tf32
                )
                refined = refine_candidates(self.index.points, batch, candidates, k)
                result.assign_rows(query_indices, refined)
                is_unresolved[query_indices] = bounds <= refined.distances[:, -1]
            if uses_tf32 and is_unresolved.mean() > MAX_TF32_UNRESOLVED_FRACTION:
                self.should_try_tf32 = False
        result = self.index.convert_to_metric(result)
        if is_unresolved.any():
            result.assign_rows(is_unresolved, self.index.find_nearest(queries[is_unresolved], k))
        return result
