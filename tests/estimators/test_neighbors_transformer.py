import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import manifold, neighbors
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from scalable_isomap import KNeighborsTransformer
from scalable_isomap.errors import InputError
from tests.helpers import assert_close

BLOBS, LABELS = make_blobs(200, n_features=10, random_state=0)


@pytest.mark.parametrize(
    "parameters", [{}, {"mode": "connectivity"}, {"metric": "cosine"}, {"p": 1}], ids=str
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_graphs_equal_scikit_learns(parameters, container):
    model = KNeighborsTransformer(**parameters)
    reference = neighbors.KNeighborsTransformer(**parameters)
    X = container(BLOBS)
    queries = container(BLOBS[:30] + 0.3)
    for actual, expected in (
        (model.fit_transform(X), reference.fit_transform(X)),
        (model.transform(queries), reference.transform(queries)),
    ):
        assert type(actual) is type(expected)
        np.testing.assert_array_equal(actual.indices, expected.indices)
        np.testing.assert_allclose(actual.data, expected.data, atol=1e-6)


def test_duplicates_are_distinct_neighbors_and_each_row_is_its_own_first():
    rng = np.random.default_rng(0)
    X = rng.permutation(np.repeat(BLOBS[:40], rng.integers(1, 10, 40), axis=0))
    model = KNeighborsTransformer()
    distances = cdist(X, X)
    own_graph = model.fit_transform(X)
    np.testing.assert_array_equal(own_graph.indices[::6], np.arange(len(X)))
    for graph in (own_graph, model.transform(X)):
        indices = graph.indices.reshape(-1, 6)
        assert np.diff(np.sort(indices)).all()
        assert_close(graph.data.reshape(-1, 6), np.sort(distances)[:, :6])
        assert_close(graph.data.reshape(-1, 6), np.take_along_axis(distances, indices, axis=1))


def test_an_approximate_search_has_the_stated_recall():
    X = make_blobs(3000, n_features=40, centers=30, random_state=0)[0]
    expected = neighbors.kneighbors_graph(X, 10, include_self=True)
    model = KNeighborsTransformer(mode="connectivity", n_neighbors=10, algorithm="partition")
    for graph in (model.fit_transform(X), model.fit(X).transform(X)):
        assert graph.multiply(expected).sum() >= 0.95 * expected.sum()


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
def test_spectral_clustering_takes_the_graph():
    clustering = SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0)
    predicted = make_pipeline(KNeighborsTransformer(n_neighbors=10), clustering).fit_predict(BLOBS)
    assert adjusted_rand_score(LABELS, predicted) == 1


def test_scikit_learns_tsne_takes_the_graph():
    tsne = manifold.TSNE(
        perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0
    )
    embedding = make_pipeline(KNeighborsTransformer(n_neighbors=16), tsne).fit_transform(BLOBS)
    assert manifold.trustworthiness(BLOBS, embedding) > 0.9


def test_more_neighbors_than_rows_is_an_error():
    with pytest.raises(InputError, match="needs 6 training rows"):
        KNeighborsTransformer().fit_transform(BLOBS[:5])


def test_estimator_checks_pass():
    check_estimator(KNeighborsTransformer(), on_skip=None)
