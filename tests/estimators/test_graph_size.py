"""Fits whose graph nodes are prototypes, of all rows or of a sample."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.linear_model import LinearRegression

from scalable_isomap import (
    EnsembleIsomap,
    Isomap,
    KManifolds,
    LocallyLinearEmbedding,
    SpectralEmbedding,
    load,
)
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import bent_sheet, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.methods.multiscale.policy import choose_sample_size
from tests.helpers import ESTIMATORS, assert_close

X, COORDINATES = bent_sheet(3000)
NEW_ROWS = bent_sheet(20, seed=1)[0]
GRAPH_SIZE = 300
ALL_ESTIMATORS = ESTIMATORS | {"ensemble": EnsembleIsomap, "kmanifolds": KManifolds}


def compute_r_squared(embedding, coordinates):
    return LinearRegression().fit(embedding, coordinates).score(embedding, coordinates)


def assert_transform_equals_embedding(model, rows):
    assert_close(model.transform(rows), model.embedding_, 1e-8)


@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.parametrize("method", ALL_ESTIMATORS)
def test_every_estimator_embeds_prototypes_and_transforms_its_rows_alike(method):
    model = ALL_ESTIMATORS[method](graph_size=GRAPH_SIZE).fit(X)
    assert model.graph_size_ == GRAPH_SIZE
    assert model.embedding_.shape == (3000, 2)
    assert_transform_equals_embedding(model, X)
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.embedding_, model.embedding_)
    np.testing.assert_array_equal(restored.transform(NEW_ROWS), model.transform(NEW_ROWS))
    if method in ("isomap", "modified", "ltsa", "hessian", "ensemble"):
        assert compute_r_squared(model.embedding_, COORDINATES) > 0.99


@pytest.mark.usefixtures("indexed_or_sampled")
def test_kmanifolds_labels_every_row_as_it_predicts():
    model = KManifolds(graph_size=GRAPH_SIZE).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.memberships_.sum(axis=1), np.ones(3000))


@pytest.mark.usefixtures("sampled_input")
@pytest.mark.parametrize("method", ["isomap", "ltsa"])
def test_a_large_input_is_sampled_by_default(method):
    model = ESTIMATORS[method]().fit(X)
    assert model.graph_size_ <= 1000
    assert compute_r_squared(model.embedding_, COORDINATES) > 0.99
    assert_transform_equals_embedding(model, X)


def test_the_sample_of_short_sparse_rows_has_the_documented_size():
    rows = as_rows(eye_array(300_000, format="csr"))
    assert choose_sample_size(rows, "auto") == 32_768
    assert choose_sample_size(rows, 20_000) == 80_000


@pytest.mark.usefixtures("sampled_input")
@pytest.mark.parametrize("graph_size", ["all", 3000, 10**6])
def test_a_graph_size_of_all_rows_makes_each_a_node(graph_size):
    assert Isomap(graph_size=graph_size).fit(X).graph_size_ == 3000


@pytest.mark.usefixtures("indexed_or_sampled")
def test_sparse_rows_are_embedded_and_stored(tmp_path):
    rows = csr_array(np.c_[X, np.zeros((3000, 30))])
    model = Isomap(graph_size=GRAPH_SIZE, store=tmp_path / "run").fit(rows)
    assert compute_r_squared(model.embedding_, COORDINATES) > 0.98
    assert_transform_equals_embedding(model, rows)
    assert_close(load(tmp_path / "run").transform(rows), model.embedding_, 1e-8)


def measure_euclidean_distance(first, second):
    return np.sqrt(((first - second) ** 2).sum())


@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.parametrize(
    "metric",
    ["cosine", "manhattan", pytest.param(measure_euclidean_distance, marks=pytest.mark.slow)],
)
def test_other_metrics_match_scikit_learn_on_as_many_rows(metric):
    # Far from the origin along a fourth axis, the direction determines the row.
    rows = np.c_[X, np.full(3000, 100.0)]
    model = Isomap(graph_size=GRAPH_SIZE, metric=metric).fit(rows)
    reference = manifold.Isomap(n_neighbors=12, metric=metric).fit_transform(rows[:GRAPH_SIZE])
    min_r_squared = compute_r_squared(reference, COORDINATES[:GRAPH_SIZE]) - 0.005
    assert model.graph_size_ == GRAPH_SIZE
    assert compute_r_squared(model.embedding_, COORDINATES) > min_r_squared
    assert_transform_equals_embedding(model, rows)


@pytest.mark.usefixtures("indexed_or_sampled")
def test_a_radius_graph_of_prototypes_unrolls_the_sheet():
    model = Isomap(graph_size=GRAPH_SIZE, n_neighbors=None, radius=0.7).fit(X)
    assert model.graph_size_ == GRAPH_SIZE
    assert compute_r_squared(model.embedding_, COORDINATES) > 0.99
    assert_transform_equals_embedding(model, X)


@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
def test_each_component_is_labeled_and_unrolled():
    is_second = np.arange(3000) >= 2000
    rows = X + 100 * is_second[:, None]
    model = Isomap(graph_size=500).fit(rows)
    np.testing.assert_array_equal(model.component_labels_, is_second)
    for mask in (is_second, ~is_second):
        assert compute_r_squared(model.embedding_[mask], COORDINATES[mask]) > 0.99
    assert_transform_equals_embedding(model, rows)


@pytest.mark.usefixtures("indexed_or_sampled")
def test_duplicate_rows_do_not_change_the_embedding():
    expected = Isomap(graph_size=GRAPH_SIZE).fit_transform(X)
    embedding = Isomap(graph_size=GRAPH_SIZE).fit_transform(np.r_[X, X[:1000]])
    assert_close(embedding, np.r_[expected, expected[:1000]], 1e-8)


@pytest.mark.usefixtures("sampled_input")
def test_a_large_input_of_few_distinct_rows_keeps_them_all():
    model = Isomap().fit(np.tile(X[:500], (6, 1)))
    assert model.graph_size_ == 500
    assert_close(model.embedding_, np.tile(Isomap().fit_transform(X[:500]), (6, 1)))


@pytest.mark.usefixtures("indexed_or_sampled")
def test_rows_with_missing_values_are_an_error_or_get_nan():
    rows = X.copy()
    rows[1234::100, 1] = np.nan
    is_missing = np.isnan(rows[:, 1])
    with pytest.raises(InputError, match="1,234"):
        Isomap(graph_size=GRAPH_SIZE).fit(rows)
    model = Isomap(graph_size=GRAPH_SIZE).fit(as_rows(rows).with_missing_allowed())
    assert np.isnan(model.embedding_[is_missing]).all()
    np.testing.assert_array_equal(model.component_labels_, np.where(is_missing, -1, 0))
    assert compute_r_squared(model.embedding_[~is_missing], COORDINATES[~is_missing]) > 0.99


@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.parametrize(
    ("dtype", "column_count"), [(np.float32, 3), (np.uint8, 3), (np.float32, 40), (np.uint8, 40)]
)
def test_narrow_dtypes_give_the_float64_embedding(dtype, column_count):
    rows = turn_into(X, column_count)
    rows = (255 * (rows - rows.min()) / np.ptp(rows)).astype(dtype)
    model = Isomap(graph_size=GRAPH_SIZE).fit(rows)
    assert compute_r_squared(model.embedding_, COORDINATES) > 0.99
    assert_transform_equals_embedding(model, rows)
    assert_close(model.embedding_, Isomap(graph_size=GRAPH_SIZE).fit_transform(rows.astype(float)))


@pytest.mark.parametrize("graph_size", [0, 1, 5, True, 2.5, "x"])
@pytest.mark.parametrize("method", ["isomap", "ltsa", "spectral"])
def test_an_invalid_graph_size_is_named(method, graph_size):
    with pytest.raises(InputError, match="graph_size"):
        ESTIMATORS[method](graph_size=graph_size).fit(X)


def test_precomputed_distances_have_no_prototypes():
    with pytest.raises(InputError, match="remove graph_size"):
        Isomap(graph_size=50, metric="precomputed").fit(cdist(X[:200], X[:200]))


@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.parametrize("estimator", [LocallyLinearEmbedding, SpectralEmbedding])
def test_n_landmarks_is_the_size_of_the_eigenproblem(estimator):
    model = estimator(n_landmarks=GRAPH_SIZE).fit(X)
    assert model.graph_size_ == GRAPH_SIZE
    assert_close(model.embedding_, estimator(graph_size=GRAPH_SIZE).fit_transform(X))
    assert estimator(n_landmarks="all").fit(X).graph_size_ == 3000
