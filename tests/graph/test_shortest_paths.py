import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from scalable_isomap.graph.adjacency import AdjacencyGraph
from scalable_isomap.graph.landmarks import choose_landmarks
from scalable_isomap.graph.shortest_paths import compute_distances
from scalable_isomap.runtime.arrays import BlockArray

LENGTH_GENERATORS = {
    "uniform": lambda rng, count: rng.random(count),
    "tied": lambda rng, count: rng.integers(1, 3, count),
    "with zeros": lambda rng, count: rng.integers(0, 2, count) * rng.random(count),
    "all zero": lambda rng, count: np.zeros(count),
    "40 orders of magnitude": lambda rng, count: 10 ** rng.uniform(-20, 20, count),
}


@given(
    st.integers(1, 2000),
    st.integers(1, 8),
    st.sampled_from(list(LENGTH_GENERATORS)),
    st.integers(0, 99),
)
def test_distances_equal_scipy_dijkstra(node_count, degree, kind, seed):
    rng = np.random.default_rng(seed)
    pairs = np.unique(rng.integers(node_count, size=(node_count * degree, 2)), axis=0)
    indptr = np.searchsorted(pairs[:, 0], np.arange(node_count + 1))
    lengths = LENGTH_GENERATORS[kind](rng, len(pairs)).astype("f4")
    indices = pairs[:, 1].astype("i4")
    graph = AdjacencyGraph(*map(BlockArray.from_array, (indptr, indices, lengths)))
    sources = np.unique(rng.integers(node_count, size=3))
    expected = dijkstra(
        csr_array((lengths, indices, indptr.astype("i4")), (node_count, node_count)),
        indices=sources,
    )
    actual = compute_distances(graph, [*sources[:, None], sources])
    np.testing.assert_allclose(actual, [*expected, expected.min(axis=0)], rtol=1e-5)


@given(st.integers(1, 3000), st.integers(1, 300))
def test_smaller_landmark_sample_is_prefix_of_larger(node_count, count):
    small_sample = choose_landmarks([np.arange(node_count)], count, seed=0).nodes
    large_sample = choose_landmarks([np.arange(node_count)], 2 * count, seed=0).nodes
    assert len(set(large_sample)) == len(large_sample) == min(2 * count, node_count)
    np.testing.assert_array_equal(small_sample, large_sample[:count])


def test_each_stratum_has_one_landmark():
    nodes = choose_landmarks([np.arange(6400)], 64, seed=3).nodes
    np.testing.assert_array_equal(np.sort(nodes) // 100, np.arange(64))
