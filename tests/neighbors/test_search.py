from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist

from scalable_isomap import Isomap
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import StoredRows
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.neighbors import reorder
from scalable_isomap.neighbors.deduplication import find_unique_rows
from scalable_isomap.neighbors.indexes import sparse as sparse_index
from scalable_isomap.neighbors.indexes.general_metric import GeneralMetricIndex
from scalable_isomap.neighbors.indexes.ivf import IVFIndex
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.context import ExecutionContext
from tests.helpers import assert_close, build_test_graph
from tests.neighbors.reference import assert_exact_neighbors, compute_node_distances, compute_recall

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


@given(
    row_count=st.integers(3, 300),
    column_count=st.sampled_from([1, 2, 3, 6, 9, 70]),
    k=st.integers(1, 30),
    case=st.sampled_from(["normal", "tied", "offset", "two scales", "huge"]),
)
def test_exact_search_equals_sorting_all_distances(row_count, column_count, k, case):
    rng = np.random.default_rng(row_count)
    X = rng.standard_normal((row_count, column_count))
    X = {
        "normal": X,
        "tied": np.round(X) + 10 * (np.arange(row_count) % 2)[:, None],
        "offset": X + 1e9,
        "two scales": X + 1e9 * (np.arange(row_count) % 2)[:, None],
        "huge": X * 1e24,
    }[case]
    graph = build_test_graph(X, n_neighbors=k)
    distances = compute_node_distances(X, graph)
    expected = np.sort(distances, axis=1)[:, : graph.neighbor_count]
    np.testing.assert_allclose(graph.neighbors.distances[:], expected, rtol=1e-6)
    actual = np.take_along_axis(distances, graph.neighbors.indices[:], axis=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_kd_tree_built_on_threads_is_exact():
    from scipy.spatial import KDTree

    X = np.sort(swiss_roll(40_000)[0], axis=0)
    graph = build_test_graph(X)
    expected = KDTree(X).query(X[graph.index.node_mapping.node_to_row[:]], 13)[0][:, 1:]
    np.testing.assert_allclose(graph.neighbors.distances[:], expected, rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_low_density_rows_stay_sparse_and_have_the_dense_neighbors(metric):
    X = random_array((200, 500), density=0.02, rng=0).toarray()
    X[7] = 0
    sparse = build_test_graph(csr_array(X), metric=metric)
    dense = build_test_graph(X, metric=metric)
    assert isinstance(sparse.index, GeneralMetricIndex)
    assert sparse.index.is_sparse
    np.testing.assert_allclose(
        sparse.neighbors.distances[:], dense.neighbors.distances[:], rtol=1e-6
    )


@pytest.mark.parametrize("case", ["roll", "clusters", "noise"])
@pytest.mark.slow
def test_ivf_index_reaches_the_recall_that_it_reports(case):
    rng = np.random.default_rng(0)
    X = {
        "roll": turn_into(swiss_roll(3000)[0], 150) + 0.02 * rng.standard_normal((3000, 150)),
        "clusters": 3 * rng.standard_normal((20, 300))[np.arange(3000) % 20]
        + rng.standard_normal((3000, 300)),
        "noise": rng.standard_normal((3000, 300)),
    }[case]
    graph = build_test_graph(X, neighbors_algorithm="partition")
    assert isinstance(graph.index, IVFIndex)
    assert compute_recall(X, graph) >= 0.95
    assert graph.neighbors.recall == pytest.approx(compute_recall(X, graph), abs=0.02)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1e8]), st.booleans())
def test_sparse_search_is_exact_with_ties_empty_rows_and_an_offset(seed, offset, are_counts):
    X = random_array((120, 200), density=0.01, rng=seed).toarray()
    X = np.ceil(2 * X) if are_counts else X
    X[1:, 0] += offset
    graph = build_test_graph(csr_array(X), n_neighbors=5)
    assert graph.index.is_sparse
    assert_exact_neighbors(X, graph)


@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 33, 70]), st.booleans())
def test_sparse_search_is_exact_across_segments(seed, segment_size, are_counts):
    X = random_array((120, 200), density=0.01, rng=seed).toarray()
    X = np.ceil(2 * X) if are_counts else X
    X[60:, 0] = 100
    with patch.object(sparse_index, "SEGMENT_SIZE", segment_size):
        graph = build_test_graph(csr_array(X), n_neighbors=5)
    assert len(graph.index._segments) > 1
    assert_exact_neighbors(X, graph)
    nodes = np.arange(len(graph.index), dtype=np.int32)
    points = graph.index.get_rows(nodes).toarray()
    labels = (points[:, 0] == 100).astype(np.int32)
    expected = np.where(labels[:, None] == labels, np.inf, cdist(points, points)).min(axis=1)
    actual = graph.index.find_nearest_outside(nodes, labels).distances[:, 0]
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.slow
def test_sparse_columns_beyond_int32_stay_distinct(metric):
    narrow = random_array((150, 200), density=0.02, rng=0, format="csr")
    # All of these columns are equal modulo 2**32.
    wide = csr_array(
        (narrow.data, 5 + 2**32 * narrow.indices.astype(np.int64), narrow.indptr),
        (150, 200 * 2**32),
    )
    expected = Isomap(metric=metric).fit(narrow[:30])
    actual = Isomap(metric=metric).fit(wide[:30])
    assert_close(actual.neighbor_graph().toarray(), expected.neighbor_graph().toarray())
    # The new rows have entries in columns that no training row uses.
    assert_close(actual.transform(wide[30:]), expected.transform(narrow[30:]))


@pytest.mark.parametrize(
    ("last_value", "expected_dtype"), [(255, "u1"), (256, "f8"), (-1, "f8"), (0.5, "f8")]
)
def test_rows_are_stored_as_uint8_only_if_that_is_lossless(last_value, expected_dtype):
    X = np.random.default_rng(0).integers(256, size=(300, 40)).astype(float)
    X[-1, -1] = last_value
    index = build_test_graph(X).index
    assert index.points.dtype == expected_dtype
    np.testing.assert_array_equal(index.points[:], X[index.node_mapping.node_to_row[:]])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("column_count", [3, 40])
def test_radius_search_finds_every_row_within_it(column_count):
    X = turn_into(swiss_roll(600)[0], column_count)
    graph = build_test_graph(X, radius=6.5)
    actual = graph.neighbors.to_csr(np.ones(graph.neighbors.edge_count)).toarray()
    np.testing.assert_array_equal(actual, compute_node_distances(X, graph) <= 6.5)


def test_connected_chooses_the_smallest_k_that_connects_the_graph():
    X = np.r_[np.arange(20.0), 100 + np.arange(30.0)][:, None]
    assert build_test_graph(X, n_neighbors="connected", n_components=1).neighbor_count == 20


@given(st.integers(1, 400), st.integers(1, 6))
def test_duplicate_rows_match_numpy_unique(row_count, column_count):
    X = (
        np.random.default_rng(row_count).integers(-1, 2, (row_count, column_count))
        * np.where(np.arange(row_count) % 2, 1.0, -1)[:, None]
    )
    _, first, inverse = np.unique(X + 0.0, axis=0, return_index=True, return_inverse=True)
    for rows in (X, X.astype("f4"), csr_array(X)):
        first_occurrence = find_unique_rows(ExecutionContext(), as_rows(rows)).first_occurrence[:]
        np.testing.assert_array_equal(first_occurrence, first[inverse.ravel()])


@pytest.mark.usefixtures("small_blocks")
def test_rows_on_disk_are_reordered_through_several_merges(monkeypatch):
    monkeypatch.setattr(reorder, "MERGE_FAN_IN", 3)
    X = np.random.default_rng(0).random((3000, 64))
    rows = StoredRows(BlockArray.from_array(X))
    rows.is_in_memory = False
    order = np.random.default_rng(1).permutation(3000)[:2500].astype(np.int32)
    assert reorder.count_passes(rows) == 4
    np.testing.assert_array_equal(
        reorder.reorder_rows(ExecutionContext(), "rows", rows, order)[:], X[order]
    )
