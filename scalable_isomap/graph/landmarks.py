"""Landmark selection: a seeded, nested, stratified random sample of each merged component."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable

#: A node is an outlier if the distance to its k-th neighbor exceeds this multiple of the 90th
#: percentile of that distance.
OUTLIER_DISTANCE_RATIO = 10
#: At most this fraction of the nodes counts as isolated.
MAX_ISOLATED_FRACTION = 0.01


@serializable("landmarks")
@dataclass(frozen=True)
class Landmarks:
    """The landmarks of each merged component, in CSR format.

    No path joins two merged components, so one multi-source search can start from a landmark in
    each. Landmark index j denotes the j-th landmark of every merged component that has one.
    """

    nodes: Array
    indptr: Array

    @classmethod
    def from_lists(cls, node_lists: list[Array]) -> Landmarks:
        """Create landmarks from one array of nodes for each merged component."""
        indptr = np.cumsum([0, *map(len, node_lists)])
        return cls(np.concatenate(node_lists).astype(np.int32), indptr)

    @property
    def landmark_count(self) -> int:
        """The number of landmark indices, which is the largest count in any merged component."""
        return int(np.diff(self.indptr).max())

    def get_component_landmarks(self, merged_label: int) -> Array:
        """Return the landmarks of one merged component."""
        return self.nodes[self.indptr[merged_label] : self.indptr[merged_label + 1]]

    def get_search_sources(self, landmark_indices: slice) -> list[Array]:
        """Return, for each of these landmark indices, the source nodes of its search."""
        offsets = np.arange(landmark_indices.start, landmark_indices.stop)[:, None]
        positions = self.indptr[:-1] + offsets
        exists = positions < self.indptr[1:]
        nodes = self.nodes[positions[exists]]
        stops = np.cumsum(exists.sum(axis=1)).tolist()
        return [nodes[start:stop] for start, stop in pairwise([0, *stops])]

    def select_range(self, start: int, stop: int) -> Landmarks:
        """Return the landmarks whose indices are from `start` up to `stop`."""
        return Landmarks.from_lists(
            [
                self.get_component_landmarks(label)[start:stop]
                for label in range(len(self.indptr) - 1)
            ]
        )


def choose_landmarks(candidates: list[Array], count: int, seed: int) -> Landmarks:
    """Sample up to `count` nodes from each array of `candidates`.

    With the same `seed`, a smaller `count` gives a prefix of the same sample. Nearby nodes have
    nearby indices, so a sample that is stratified by index is also even over the data.
    """
    rng = np.random.default_rng(seed)
    quantiles = np.empty(0)
    node_lists = []
    for nodes in candidates:
        sample_size = min(count, len(nodes))
        # With twice as many strata as nodes, every node's interval contains a whole stratum.
        while len(quantiles) < 2 * sample_size:
            quantiles = _refine_strata(quantiles, rng)
        indices = (quantiles[: 4 * sample_size] * len(nodes)).astype(np.int64)
        first_occurrences = np.sort(np.unique(indices, return_index=True)[1])
        node_lists.append(nodes[indices[first_occurrences[:sample_size]]])
    return Landmarks.from_lists(node_lists)


def find_outliers(neighbors: NeighborLists) -> Array:
    """Return a mask of the nodes so isolated that, as landmarks, each would determine an axis."""
    kth_distances = read_kth_distances(neighbors)
    typical_distance = np.quantile(kth_distances[:: len(kth_distances) // 10_000 + 1], 0.9)
    return np.asarray(kth_distances > OUTLIER_DISTANCE_RATIO * (typical_distance or np.inf))


def find_isolated_nodes(neighbors: NeighborLists) -> Array:
    """Return a mask of the few nodes whose k-NN distances lie above a gap in all the others'.

    Unlike the outliers, they never include a sparse region that surrounds a dense core.
    """
    kth_distances = read_kth_distances(neighbors)
    # Partitioning is needless unless the maximum is far above a sample's median.
    sample = kth_distances[:: len(kth_distances) // 10_000 + 1]
    if kth_distances.max() <= OUTLIER_DISTANCE_RATIO * float(np.median(sample)):
        return np.zeros(len(neighbors), bool)
    count = min(math.ceil(MAX_ISOLATED_FRACTION * len(neighbors)) + 1, len(neighbors))
    largest = np.sort(np.partition(kth_distances, -count)[-count:]).astype(np.float64)
    is_gap = (largest[1:] > OUTLIER_DISTANCE_RATIO * largest[:-1]) & (largest[:-1] > 0)
    return np.asarray(kth_distances >= largest[1:][is_gap].min(initial=np.inf))


def read_kth_distances(neighbors: NeighborLists) -> Array:
    """Return each node's distance to its last neighbor."""
    kth_distances = np.zeros(len(neighbors), np.float32)
    for block in neighbors.make_blocks() if neighbors.edge_count else ():
        stops = neighbors.get_indptr(block)[1:]
        distances = neighbors.read_flat(neighbors.distances, block)
        kth_distances[block] = distances[stops - 1] if len(distances) else 0
    return kth_distances


def _refine_strata(quantiles: Array, rng: np.random.Generator) -> Array:
    """Given one point in each stratum of [0, 1), halve the strata and sample the empty halves."""
    if len(quantiles) == 0:
        return rng.random(1)
    stratum_count = 2 * len(quantiles)
    empty_strata = (quantiles * stratum_count).astype(np.int64) ^ 1
    return np.r_[quantiles, (empty_strata + rng.random(len(quantiles))) / stratum_count]
