import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist

from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.centering import CenterAndScale
from tests.helpers import build_test_graph
from tests.neighbors.reference import compute_recall, get_neighbor_rows

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
EXTREME_VALUES = [1e9, -1e20, 9.97e36, float(np.finfo(np.float32).min)]
NORMAL = np.random.default_rng(0).standard_normal((600, 40))
INPUTS = {
    "k-d tree": (NORMAL[:, :3], {}),
    "brute force": (NORMAL, {}),
    "float32": (NORMAL.astype("f4"), {}),
    "sparse": (random_array((600, 400), density=0.03, rng=0).toarray(), {}),
    "manhattan": (NORMAL[:, :5], {"metric": "manhattan"}),
    "device": (NORMAL, {"device": "cpu"}),
}


def replace_first_value(X, value):
    """Row 0 is in every evenly spaced sample."""
    X = X.copy()
    X[0, 0] = value
    return X


@pytest.mark.parametrize("value", EXTREME_VALUES)
@pytest.mark.parametrize("case", INPUTS)
def test_an_extreme_value_does_not_change_the_other_rows_neighbors(case, value):
    if case == "device":
        pytest.importorskip("torch")
    X, parameters = INPUTS[case]
    rows = replace_first_value(X, value)
    graph = build_test_graph(csr_array(rows) if case == "sparse" else rows, **parameters)
    distances = cdist(X[1:], X[1:], "cityblock" if case == "manhattan" else "euclidean")
    expected = 1 + np.argsort(distances, axis=1)[:, 1:13]
    np.testing.assert_array_equal(get_neighbor_rows(graph)[1:], expected)
    assert np.isfinite(graph.neighbors.distances[:]).all()


@pytest.mark.parametrize("value", EXTREME_VALUES)
def test_products_bound_distances_tightly_despite_an_extreme_value(value):
    X = replace_first_value(NORMAL, value)
    scaling = CenterAndScale.from_rows(X)
    centered, half_norms = scaling.transform_rows(X)
    half_bounds = half_norms[:, None] + (half_norms - centered @ centered.T)
    bounds = 2 * half_bounds.astype(float) / scaling.scale**2
    squared_distances = cdist(X, X, "sqeuclidean")
    assert (bounds <= squared_distances).all()
    np.testing.assert_allclose(bounds[1:, 1:], squared_distances[1:, 1:], atol=0.01)


@pytest.mark.parametrize("value", EXTREME_VALUES)
def test_an_extreme_value_does_not_make_the_ivf_search_exhaustive(value):
    noise = 0.02 * np.random.default_rng(0).standard_normal((2000, 150))
    X = replace_first_value(turn_into(swiss_roll(2000)[0], 150) + noise, value)
    graph = build_test_graph(X, neighbors_algorithm="partition")
    assert compute_recall(X, graph) >= 0.95
    assert graph.neighbors.search_parameters.probe_count <= len(graph.index.centroids) / 8
    assert graph.neighbors.search_parameters.refine_factor <= 2


def test_only_the_extreme_row_falls_back_from_the_device_to_the_cpu(monkeypatch):
    pytest.importorskip("torch")
    from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex

    search_slice = BruteForceIndex.find_nearest_in_slice
    query_counts = []

    def count_queries(index, queries, *args):
        query_counts.append(len(queries))
        return search_slice(index, queries, *args)

    monkeypatch.setattr(BruteForceIndex, "find_nearest_in_slice", count_queries)
    build_test_graph(replace_first_value(NORMAL, 9.97e36), device="cpu")
    assert query_counts == [1]


@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        (replace_first_value(NORMAL, 1e300), {}, r"row 0 holds 1e\+300 in column 0"),
        (np.insert(NORMAL, 5, 3e38, axis=0), {}, r"row 5 holds 3e\+38 .* float32"),
        (1e35 * NORMAL, {}, r"600 of 600 rows exceed 1e\+30"),
        (replace_first_value(NORMAL, 1e20), {"metric": "sqeuclidean"}, r"row 0 .* 1e\+40"),
    ],
)
def test_distances_beyond_float32_are_an_error_that_names_a_row(X, parameters, message):
    with pytest.raises(InputError, match=message):
        build_test_graph(X, **parameters)
