import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import kneighbors_graph

from scalable_isomap import Isomap
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.context import ExecutionContext
from tests.helpers import assert_close, build_test_graph
from tests.neighbors.reference import compute_node_distances

SHEET = bent_sheet(300)[0]
DISTANCES = cdist(SHEET, SHEET)
TRIANGLES = {
    "lower": np.tril,
    "upper": np.triu,
    "lower with NaN": lambda D: np.where(np.tri(len(D), dtype=bool), D, np.nan),
    "sparse lower": lambda D: sparse.csr_array(np.tril(D)),
    "sparse upper": lambda D: sparse.csr_array(np.triu(D)),
}


def embed_distances(distances):
    return Isomap(metric="precomputed").fit_transform(distances)


def replace_entry(distances, row, column, value):
    distances = distances.copy()
    distances[row, column] = value
    return distances


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("triangle", TRIANGLES)
def test_a_triangle_gives_the_embedding_of_its_rows(triangle):
    assert_close(embed_distances(TRIANGLES[triangle](DISTANCES)), Isomap().fit_transform(SHEET))


def test_duplicate_rows_are_found_in_a_triangle():
    X = np.vstack([SHEET, SHEET[:50]])
    assert_close(embed_distances(np.triu(cdist(X, X))), Isomap().fit_transform(X))


@pytest.mark.parametrize("triangle", TRIANGLES)
def test_a_triangle_is_mirrored_when_it_is_queried(triangle):
    distances = TRIANGLES[triangle](DISTANCES)
    index = build_test_graph(distances, metric="precomputed").index
    queries = index.prepare_queries(ExecutionContext(), as_rows(distances)).read(slice(0, 300))
    np.testing.assert_array_equal(sparse.csr_array(queries).toarray(), DISTANCES)


def test_mirroring_a_graph_keeps_edges_of_length_zero():
    graph = sparse.csr_array(([1.0, 0.0, 2.0], [1, 2, 3], [0, 1, 2, 3, 3]), (4, 4))
    neighbors = build_test_graph(graph, metric="precomputed", n_components=1).neighbors
    np.testing.assert_array_equal(neighbors.distances[:], [1, 0, 1, 0, 2, 2])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cosine_distances_with_rounding_error_are_accepted(dtype):
    X = np.vstack([SHEET, 3 * SHEET[:40]]).astype(dtype)
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    distances = 1 - unit_rows @ unit_rows.T
    assert distances.min() < 0 < distances.diagonal().max()
    graph = build_test_graph(distances, metric="precomputed")
    expected = np.sort(compute_node_distances(X, graph, "cosine"), axis=1)[:, :12]
    np.testing.assert_allclose(graph.neighbors.distances[:], expected, atol=1e-6)
    assert graph.neighbors.distances[:].min() >= 0


def test_a_diagonal_that_is_the_root_of_a_rounding_error_is_accepted():
    X = SHEET.astype("f4")
    squared_norms = (X * X).sum(axis=1)
    distances = np.sqrt(np.abs(squared_norms[:, None] - 2 * X @ X.T + squared_norms))
    assert distances.diagonal().max() > 1e-4
    assert_close(embed_distances(distances), embed_distances(euclidean_distances(SHEET)), 1e-3)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (np.exp(-(DISTANCES**2)), "row 0 holds 1 in column 0 .* diagonal of 0"),
        (replace_entry(DISTANCES, 250, 250, 0.5), "row 250 holds 0.5 in column 250"),
        (replace_entry(DISTANCES, 250, 7, -0.25), "Negative .* row 250 holds -0.25 in column 7"),
    ],
)
def test_an_entry_that_is_no_distance_is_named(distances, message, convert):
    with pytest.raises(InputError, match=message):
        embed_distances(convert(distances))


def test_a_neighbor_graph_that_was_made_dense_is_refused():
    with pytest.raises(InputError, match=r"288 zeros .* sparse matrix"):
        embed_distances(kneighbors_graph(SHEET, 12, mode="distance").toarray())


def test_a_matrix_of_mostly_duplicate_rows_is_accepted():
    X = np.vstack([SHEET[:100], np.repeat(SHEET[:1], 400, axis=0)])
    assert_close(embed_distances(cdist(X, X)), Isomap().fit_transform(X))


@pytest.mark.parametrize("take_triangle", [np.tril, np.triu])
def test_transform_of_a_triangular_training_matrix_equals_the_embedding(take_triangle):
    triangle = take_triangle(squareform(pdist(bent_sheet(300)[0])))
    model = Isomap(metric="precomputed").fit(triangle)
    assert_close(model.transform(triangle), model.embedding_, 1e-8)
