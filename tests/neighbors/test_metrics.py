import copy
import pickle

import numpy as np
import pytest
from scipy.sparse import random_array
from scipy.spatial.distance import cdist

from scalable_isomap import EnsembleIsomap, Isomap, SpectralEmbedding
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from scalable_isomap.errors import BudgetError, InputError
from scalable_isomap.neighbors import nn_descent, search
from tests.helpers import assert_close, build_test_graph
from tests.neighbors.reference import (
    assert_exact_neighbors,
    compute_node_distances,
    compute_recall,
)

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
SHEET = bent_sheet(300)[0]


def compute_chebyshev(first, second):
    return np.abs(first - second).max()


def compute_sklearn_braycurtis(first, second):
    """SciPy's denominator is |first + second|, which differs if there are negative values."""
    return np.abs(first - second).sum() / (np.abs(first) + np.abs(second)).sum()


def make_metric_cases(column_count):
    """Map a name to `metric` and `metric_params`, and SciPy's metric and parameters."""
    variances = np.linspace(1, 2, column_count)
    covariance = np.diag(variances) + 0.5
    inverse = {"VI": np.linalg.inv(covariance)}
    return {
        "cosine": ("cosine", None, "cosine", {}),
        "correlation": ("correlation", None, "correlation", {}),
        "sqeuclidean": ("sqeuclidean", None, "sqeuclidean", {}),
        "manhattan": ("manhattan", None, "cityblock", {}),
        "canberra": ("canberra", None, "canberra", {}),
        "braycurtis": ("braycurtis", None, compute_sklearn_braycurtis, {}),
        "infinity": ("infinity", None, "chebyshev", {}),
        "minkowski 3": ("minkowski", {"p": 3}, "minkowski", {"p": 3}),
        "p 3": ("p", {"p": 3}, "minkowski", {"p": 3}),
        "minkowski inf": ("minkowski", {"p": np.inf}, "chebyshev", {}),
        "weighted": ("minkowski", {"w": variances.tolist()}, "euclidean", {"w": variances}),
        "seuclidean": ("seuclidean", {"V": variances.tolist()}, "seuclidean", {"V": variances}),
        "mahalanobis V": ("mahalanobis", {"V": covariance.tolist()}, "mahalanobis", inverse),
        "mahalanobis VI": ("mahalanobis", inverse, "mahalanobis", inverse),
        "function": (compute_chebyshev, None, "chebyshev", {}),
        "pyfunc": ("pyfunc", {"func": compute_chebyshev}, "chebyshev", {}),
    }


# scikit-learn uses a tree up to 15 columns, and brute force beyond.
@pytest.mark.parametrize("column_count", [5, 20])
@pytest.mark.parametrize("case", make_metric_cases(1))
def test_neighbors_and_bridges_have_scipys_distances(case, column_count):
    metric, params, scipy_metric, scipy_params = make_metric_cases(column_count)[case]
    offset = 10 * (-1.0) ** np.arange(column_count)
    X = np.random.default_rng(0).random((86, column_count)) + offset
    X[80:] -= 1.5 * offset
    graph = build_test_graph(X, metric=metric, metric_params=params, n_neighbors=5)
    assert_exact_neighbors(X, graph, scipy_metric, **scipy_params)
    gap = cdist(X[80:], X[:80], scipy_metric, **scipy_params).min()
    assert graph.components.count == 2
    assert graph.adjacency.to_csr().max() == pytest.approx(gap, rel=1e-6)


@pytest.mark.parametrize(
    ("metric", "params", "message"),
    [
        ("furlongs", None, 'metric="furlongs"'),
        ("seuclidean", None, "metric_params the key 'V'"),
        ("mahalanobis", None, "metric_params the key 'VI'"),
        ("mahalanobis", {"V": np.zeros((3, 3))}, r"metric_params \['V'\].*Singular"),
        ("seuclidean", {"V": [1, 2]}, r"metric_params \['V'\] on 3 columns"),
        ("minkowski", {"p": -1}, r"metric_params \['p'\]"),
        ("manhattan", {"power": 3}, r"metric_params \['power'\]"),
        ("haversine", None, 'metric="haversine".* 3 columns'),
    ],
)
def test_an_invalid_metric_is_an_input_error_that_names_the_parameter(metric, params, message):
    with pytest.raises(InputError, match=message):
        build_test_graph(SHEET, metric=metric, metric_params=params)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (Isomap(metric="manhattan"), SHEET),
        (Isomap(metric="minkowski", metric_params={"p": 3}), SHEET),
        (SpectralEmbedding(metric="chebyshev"), SHEET),
        (EnsembleIsomap(metric="manhattan"), SHEET),
        (Isomap(), random_array((300, 200), density=0.02, rng=0, format="csr")),
    ],
)
def test_a_model_with_any_metric_can_be_pickled_and_copied(model, X):
    expected = model.fit(X[:280]).transform(X[280:])
    for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(duplicate.transform(X[280:]), expected)


@pytest.mark.xdist_group("cluster")
@pytest.mark.slow
def test_a_manhattan_fit_on_a_cluster_equals_the_local_fit(tmp_path):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "2GB"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        actual = Isomap(metric="manhattan", client=client, tmp_dir=tmp_path).fit_transform(SHEET)
    assert_close(actual, Isomap(metric="manhattan").fit_transform(SHEET))


@pytest.mark.parametrize("case", ["manhattan", "braycurtis", "minkowski 3", "minkowski inf"])
def test_distances_to_nn_descent_candidates_come_from_the_index(case, monkeypatch):
    metric, params, scipy_metric, scipy_params = make_metric_cases(5)[case]
    X = np.random.default_rng(0).standard_normal((40, 5))
    all_nodes = np.tile(np.arange(40, dtype=np.int32), (40, 1))
    all_nodes[3, 20:] = -1
    monkeypatch.setattr(nn_descent, "_find_candidates", lambda *_: all_nodes)
    graph = build_test_graph(
        X, metric=metric, metric_params=params, neighbors_algorithm="pynndescent"
    )
    assert graph.neighbors.recall == 1
    assert_exact_neighbors(X, graph, scipy_metric, **scipy_params)


def test_auto_searches_exactly_if_pynndescent_exceeds_the_memory_limit(monkeypatch):
    monkeypatch.setattr(search, "MIN_NN_DESCENT_SECONDS", -np.inf)
    monkeypatch.setattr(nn_descent, "LIBRARY_BYTES", 10**15)
    X = random_array((120, 200), density=0.02, rng=0, format="csr")
    assert_exact_neighbors(X.toarray(), build_test_graph(X))
    with pytest.raises(BudgetError, match="pynndescent"):
        build_test_graph(X, neighbors_algorithm="pynndescent")


@pytest.mark.slow  # pynndescent compiles in every process
def test_pynndescent_reaches_the_recall_despite_an_offset_and_an_extreme_value():
    X = turn_into(swiss_roll(1500)[0], 40) + 1e8
    X[0, 0] = 9.97e36
    graph = build_test_graph(X, neighbors_algorithm="pynndescent")
    assert compute_recall(X, graph) >= 0.95
    expected = np.take_along_axis(compute_node_distances(X, graph), graph.neighbors.indices[:], 1)
    np.testing.assert_allclose(graph.neighbors.distances[:], expected, rtol=1e-6)


@pytest.mark.slow
def test_pynndescent_searches_by_chebyshev_distance_at_infinite_p():
    X = 100 * swiss_roll(1500)[0]
    index = build_test_graph(X, metric="minkowski", metric_params={"p": np.inf}).index
    result = nn_descent.run_nn_descent(index, k=12, candidate_count=16, seed=0, thread_count=1)
    distances = cdist(X, X, "chebyshev")
    np.testing.assert_allclose(result.distances, np.take_along_axis(distances, result.indices, 1))
    assert np.mean(result.distances <= np.sort(distances, axis=1)[:, 12, None]) >= 0.95
