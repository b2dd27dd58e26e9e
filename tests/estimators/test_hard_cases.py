"""Kinds of input on which manifold learners are known to fail, for every method."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph

from scalable_isomap.datasets import bent_sheet, ring, swiss_roll
from scalable_isomap.errors import EmbeddingWarning, InputError
from tests import cases
from tests.cases import compute_central_range_fraction, compute_min_r2, compute_plot_trustworthiness
from tests.helpers import ESTIMATORS, assert_close

#: These do not recover the true coordinates, so scikit-learn's eigenmap is their reference.
EIGENMAP_METHODS = ("spectral", "heat")


@pytest.fixture(params=ESTIMATORS)
def method(request):
    return request.param


@pytest.fixture
def make_estimator(method):
    return ESTIMATORS[method]


def compute_reference_eigenmap(X, method):
    """Return scikit-learn's Laplacian eigenmap of the distinct rows, with one row for each of X."""
    _, unique_indices, inverse_indices = np.unique(
        X, axis=0, return_index=True, return_inverse=True
    )
    data = X[unique_indices] - X.mean(axis=0)
    reference = manifold.SpectralEmbedding(n_neighbors=12, random_state=0)
    if method == "heat":
        graph = kneighbors_graph(data, 12, mode="distance")
        graph.data = np.maximum(np.exp(-((graph.data / np.quantile(graph.data, 0.9)) ** 2)), 0.01)
        data = (graph + graph.T).toarray()
        reference.set_params(affinity="precomputed")
    return reference.fit_transform(data)[inverse_indices.ravel()]


def get_min_r2(method):
    return 0.95 if method == "lle" else 0.99


def assert_recovered(method, embedding, X, truth):
    """Assert that one component's embedding is an affine image of its reference."""
    expected = compute_reference_eigenmap(X, method) if method in EIGENMAP_METHODS else truth
    assert compute_min_r2(embedding, expected) >= get_min_r2(method)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "case",
    [
        bent_sheet,
        cases.make_repeated_rows,
        cases.make_stuck_sensor,
        cases.make_isolated_row,
        cases.make_flat_plane,
        cases.make_far_from_origin,
    ],
)
def test_the_sheet_is_recovered_and_training_rows_transform_to_it(method, make_estimator, case):
    X, truth = case()
    model = make_estimator().fit(X)
    assert_recovered(method, model.embedding_, X, truth)
    assert_close(model.transform(X), model.embedding_, 1e-8)


def test_duplicates_get_identical_coordinates(make_estimator):
    embedding = make_estimator().fit_transform(cases.make_repeated_rows()[0])
    np.testing.assert_array_equal(embedding, np.repeat(embedding[::4], 4, axis=0))


def test_two_components_are_packed_side_by_side_at_their_relative_scales(method, make_estimator):
    X, truth = cases.make_two_sheets()
    X[800:] *= 2
    with pytest.warns(EmbeddingWarning, match="2 components") as caught:
        model = make_estimator().fit(X)
    first, second = np.split(model.embedding_, 2)
    assert len(caught) == 1
    np.testing.assert_array_equal(model.component_labels_, np.repeat([0, 1], 800))
    assert_recovered(method, first, X[:800], truth[:800])
    assert_recovered(method, second, X[800:], truth[800:])
    assert first[:, 0].max() < second[:, 0].min()
    assert np.linalg.norm(second.std(0)) / np.linalg.norm(first.std(0)) == pytest.approx(2, rel=0.1)
    assert_close(model.transform(X + 1e-6), model.embedding_, 0.05)


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
@pytest.mark.parametrize("size", [1, 3, 40])
def test_distant_small_component_does_not_distort_the_major_component(method, make_estimator, size):
    X, truth = bent_sheet()
    small_component = 1e4 + np.random.default_rng(0).random((size, 3))
    embedding = make_estimator().fit_transform(np.vstack([X, small_component]))
    assert np.isfinite(embedding).all()
    assert_recovered(method, embedding[:800], X, truth)


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
@pytest.mark.parametrize("method", EIGENMAP_METHODS)
def test_eigenmap_of_a_small_separate_component_equals_scikit_learns(method, make_estimator):
    small_component = 1e4 + np.random.default_rng(0).random((40, 3))
    model = make_estimator(disconnected="separate")
    embedding = model.fit_transform(np.vstack([bent_sheet()[0], small_component]))
    assert_recovered(method, embedding[800:], small_component, truth=None)


def test_transform_recovers_the_coordinates_of_new_rows(method, make_estimator):
    X, expected = bent_sheet(1000)
    model = make_estimator().fit(X[:800])
    if method in EIGENMAP_METHODS:
        assert_close(model.transform(X[:800] + 1e-6), model.embedding_, 0.05)
        # scikit-learn's eigenmap has no transform, and a refit on all rows has other eigenvectors.
        eigenmap = compute_reference_eigenmap(X[:800], method)
        regressor = KNeighborsRegressor(12).fit(X[:800], eigenmap)
        expected = np.vstack([eigenmap, regressor.predict(X[800:])])
    embedding = np.vstack([model.embedding_, model.transform(X[800:])])
    assert compute_min_r2(embedding, expected) >= get_min_r2(method)
    assert compute_min_r2(embedding[800:], expected[800:]) >= get_min_r2(method)


def test_new_row_between_two_layers_is_mapped_to_the_nearer(make_estimator):
    X, _ = swiss_roll(3000)
    model = make_estimator().fit(X)
    angles = 2 * np.pi + np.linspace(-0.5, 0.5, 30)
    radii = angles + np.pi
    queries = np.column_stack([radii * np.cos(angles), angles + 4, radii * np.sin(angles)])
    # The queries are midway, so the graph's nodes decide: the rows, or their prototypes.
    points = model.model_.graph.index.get_rows(np.arange(model.graph_size_))
    nearest_nodes = np.linalg.norm(queries[:, None] - points, axis=2).argmin(axis=1)
    errors = np.abs(model.transform(queries) - model.model_.result.coordinates[:][nearest_nodes])[
        :, 0
    ]
    assert errors.max() < 0.1 * np.ptp(model.embedding_[:, 0])


def test_a_ring_is_finite_in_ten_dimensions():
    embedding = ESTIMATORS["isomap"](n_components=10).fit_transform(ring()[0])
    assert np.isfinite(embedding).all()
    assert compute_min_r2(embedding[:, :2], ring()[1]) > 0.99


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
def test_collinear_rows_are_embedded_in_order(make_estimator):
    positions = np.sort(np.random.default_rng(0).random(400))
    embedding = make_estimator(n_components=1).fit_transform(np.outer(positions, [1, 2, 2]))
    assert abs(spearmanr(embedding[:, 0], positions)[0]) > 0.99
    assert np.isfinite(make_estimator().fit_transform(np.outer(positions, [1, 2, 2]))).all()


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype("f4"),
        lambda X: X.astype("u1"),
        lambda X: X.astype(int),
        np.asfortranarray,
        make_read_only,
        csr_array,
    ],
)
def test_embedding_is_invariant_to_dtype_and_memory_layout(make_estimator, convert):
    X = np.round(30 * bent_sheet(400)[0] + 100)
    converted = convert(X)
    assert_close(make_estimator().fit_transform(converted), make_estimator().fit_transform(X))
    np.testing.assert_array_equal(
        converted.toarray() if hasattr(converted, "toarray") else converted, X
    )


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
def test_booleans_are_zeros_and_ones(make_estimator):
    X = bent_sheet(300)[0] @ np.random.default_rng(0).standard_normal((3, 60)) > np.linspace(
        -2, 2, 60
    )
    assert_close(make_estimator().fit_transform(X), make_estimator().fit_transform(X.astype(float)))


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_embedding_is_invariant_to_the_unit(method, make_estimator, factor):
    X = bent_sheet()[0]
    embedding = make_estimator().fit_transform(factor * X) / (factor if method == "isomap" else 1)
    assert_close(embedding, make_estimator().fit_transform(X), 1e-5)


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
def test_tied_distances_give_the_same_embedding_for_any_thread_count(make_estimator):
    X = np.mgrid[:30, :18, :1].reshape(3, -1).T
    assert_close(
        make_estimator(n_jobs=1).fit_transform(X), make_estimator(n_jobs=2).fit_transform(X), 1e-4
    )


def test_row_without_neighbors_in_the_radius_is_joined_to_its_nearest_row(make_estimator):
    X, truth = cases.make_isolated_row()
    with pytest.warns(EmbeddingWarning, match="1 row.* no neighbor within the radius"):
        model = make_estimator(radius=0.45).fit(X)
    assert model.component_labels_.max() == 0
    assert compute_min_r2(model.embedding_[:-1], truth[:-1, :1]) > 0.95
    with pytest.warns(EmbeddingWarning, match="no neighbor within the radius"):
        assert np.isfinite(model.transform(X[-1:] + 0.7)).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((1, 3)), "1 sample"),
        (np.ones((50, 3)), "all 50 rows are equal"),
        (np.eye(2), "only 2 distinct rows"),
        (
            np.where(np.arange(90).reshape(30, 3) % 25 == 22, np.nan, 1.0),
            "row 7 holds NaN in column 1",
        ),
        (csr_array(np.diag([1, 2, 3, -np.inf, np.nan])), "row 3 holds infinity in column 3"),
        (np.diag([1, 2, 9e36, 4]), "row 2 holds 9e[+]36"),
        (np.arange(9), "2D array"),
        (pd.DataFrame({"a": [1.0, 2.0], "name": ["x", "y"]}), "'name'|'x'"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(make_estimator, X, message):
    with pytest.raises(InputError, match=message):
        make_estimator(n_components=3).fit(X)


def test_a_data_frame_keeps_its_index(make_estimator):
    frame = pd.DataFrame(bent_sheet(300)[0], index=np.arange(300)[::-1], columns=list("xyz"))
    model = make_estimator().set_output(transform="pandas")
    pd.testing.assert_index_equal(model.fit_transform(frame).index, frame.index)
    pd.testing.assert_index_equal(model.transform(frame[:5]).index, frame.index[:5])


def test_pickled_models_give_the_same_transform_in_a_new_process():
    X = bent_sheet()[0]
    queries = bent_sheet(20, seed=1)[0]
    models = [make_estimator().fit(X) for make_estimator in ESTIMATORS.values()]
    code = (
        "import pickle, sys; models, queries = pickle.load(sys.stdin.buffer);"
        "pickle.dump([model.transform(queries) for model in models], sys.stdout.buffer)"
    )
    process = subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((models, queries)),
        capture_output=True,
        check=True,
    )
    np.testing.assert_array_equal(
        pickle.loads(process.stdout), [model.transform(queries) for model in models]
    )


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
@pytest.mark.parametrize("name", ["frey_faces", pytest.param("room_scan", marks=pytest.mark.slow)])
def test_real_data_fills_the_plot_and_is_as_trustworthy_as_with_pca(
    method, make_estimator, name, public_data, request
):
    X = np.load(public_data / f"{name}.npy")
    X = X.reshape(len(X), -1)
    embedding = make_estimator().fit_transform(X)
    assert compute_central_range_fraction(embedding) >= 0.15
    if name == "room_scan" and method != "isomap":
        reason = "the eigenvector methods score 0.70 to 0.86 on this scan, and PCA 0.88"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    expected = compute_plot_trustworthiness(X, PCA(2, random_state=0).fit_transform(X))
    assert compute_plot_trustworthiness(X, embedding) >= expected
