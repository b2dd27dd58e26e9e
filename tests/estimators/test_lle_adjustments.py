"""The LLE family's adjustments: each has a parameter that turns it off, and an attribute."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import kurtosis
from sklearn import manifold
from sklearn.neighbors import kneighbors_graph

from scalable_isomap import LocallyLinearEmbedding
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import EmbeddingWarning
from scalable_isomap.methods.lle.regularization import build_metropolis_laplacian
from scalable_isomap.methods.localization import compute_participation_ratio
from tests.cases import compute_central_range_fraction, compute_min_r2, make_outlier_rows
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")

PUBLISHED_PARAMETERS = {"laplacian_weight": 0, "graph_size": "all", "reg": 1e-3}


@pytest.fixture
def frey_faces(public_data):
    return np.load(public_data / "frey_faces.npy").reshape(1965, -1).astype(float)


def drop_uncovered_rows(X, neighbor_count):
    """Drop the rows that are in no neighborhood: each is a null vector of the peers' matrices."""
    while not (is_covered := kneighbors_graph(X, neighbor_count).toarray().any(axis=0)).all():
        X = X[is_covered]
    return X


@pytest.mark.parametrize(
    ("method", "row_count"), [("standard", 600), ("modified", 1100), ("ltsa", 600)]
)
def test_published_method_equals_scikit_learns_on_faces(method, row_count, frey_faces):
    X = drop_uncovered_rows(frey_faces[:row_count], 12)
    model = LocallyLinearEmbedding(method=method, **PUBLISHED_PARAMETERS).fit(X)
    reference = manifold.LocallyLinearEmbedding(n_neighbors=12, method=method, eigen_solver="dense")
    assert compute_min_r2(model.embedding_, reference.fit_transform(X)) >= 0.99999
    assert model.reconstruction_error_ == pytest.approx(reference.reconstruction_error_, rel=1e-4)
    assert model.laplacian_weight_ == 0
    assert model.n_eigenvectors_ == 2


def test_published_hessian_lle_equals_tapkees_on_faces(frey_faces):
    tapkee = pytest.importorskip("tapkee")
    X = drop_uncovered_rows(frey_faces[:150], 30)
    expected = tapkee.embed(np.asfortranarray(X.T), "hlle", num_neighbors=30, target_dimension=2)
    model = LocallyLinearEmbedding(method="hessian", n_neighbors=30, **PUBLISHED_PARAMETERS)
    assert compute_min_r2(model.fit_transform(X), expected) >= 0.99999


def test_published_method_keeps_short_circuits():
    X = make_outlier_rows(2000)[0]
    assert LocallyLinearEmbedding(method="ltsa", graph_size="all").fit(X).n_pruned_edges_ > 0
    assert LocallyLinearEmbedding(method="ltsa", **PUBLISHED_PARAMETERS).fit(X).n_pruned_edges_ == 0


def test_reported_weight_reproduces_the_automatic_embedding(frey_faces):
    with pytest.warns(EmbeddingWarning, match="is localized on .* laplacian_weight=0 turns it off"):
        model = LocallyLinearEmbedding(method="ltsa").fit(frey_faces)
    assert compute_central_range_fraction(model.embedding_) >= 0.15
    refitted = LocallyLinearEmbedding(method="ltsa", laplacian_weight=model.laplacian_weight_)
    assert_close(refitted.fit_transform(frey_faces), model.embedding_, 1e-4)
    with pytest.warns(EmbeddingWarning, match="the embedding is degenerate"):
        published = LocallyLinearEmbedding(method="ltsa", laplacian_weight=0).fit(frey_faces)
    assert compute_central_range_fraction(published.embedding_) < 0.15


def test_numeric_weight_is_added_as_given():
    X = bent_sheet(300)[0]
    model = LocallyLinearEmbedding(laplacian_weight=0.03, reg=1e-3).fit(X)
    residuals = np.eye(300) - model.weights_.toarray()
    is_edge = (model.weights_ != 0).toarray()
    is_edge |= is_edge.T
    degrees = is_edge.sum(axis=1)
    edge_weights = is_edge * np.median(degrees) / np.maximum.outer(degrees, degrees)
    laplacian = np.diag(edge_weights.sum(axis=1)) - edge_weights
    expected = np.linalg.eigvalsh(residuals.T @ residuals + 0.03 * laplacian)[1:3]
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=1e-5)
    assert model.laplacian_weight_ == 0.03


def test_several_null_vectors_are_returned_at_weight_zero():
    X = bent_sheet()[0]
    clusters = np.repeat(X[:2], 14, axis=0) + 1e-3 * np.random.default_rng(0).random((28, 3))
    model = LocallyLinearEmbedding(**PUBLISHED_PARAMETERS).fit(np.vstack([X, clusters]))
    assert model.eigenvalues_[0] == pytest.approx(0, abs=1e-12)


def test_metropolis_laplacian_of_a_regular_graph_has_unit_weights():
    cycle = np.roll(np.eye(5), 1, axis=0) + np.roll(np.eye(5), -1, axis=0)
    laplacian = build_metropolis_laplacian(csr_array(7 * cycle))
    np.testing.assert_array_equal(laplacian.toarray(), 2 * np.eye(5) - cycle)


@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
def test_participation_ratio_is_the_reciprocal_of_the_largest_kurtosis(unit):
    coordinates = np.random.default_rng(0).standard_t([30, 3], (1000, 2))
    expected = 1 / kurtosis(coordinates, fisher=False).max()
    assert compute_participation_ratio(unit * coordinates) == pytest.approx(expected)


def test_heavy_tailed_plane_is_not_regularized():
    truth = np.random.default_rng(0).lognormal(0, 1.2, (1500, 2))
    model = LocallyLinearEmbedding(method="ltsa", graph_size="all").fit(truth)
    assert compute_min_r2(model.embedding_, truth) >= 0.999
    assert model.laplacian_weight_ == 0


def test_eigenvector_selection_is_reported_and_can_be_turned_off():
    X, truth = swiss_roll(2000)
    with pytest.warns(EmbeddingWarning, match="select_eigenvectors=False turns that off"):
        model = LocallyLinearEmbedding().fit(X)
    assert model.n_eigenvectors_ > 2
    assert compute_min_r2(model.embedding_, truth) >= 0.9
    unselected = LocallyLinearEmbedding(select_eigenvectors=False, graph_size="all").fit(X)
    assert unselected.n_eigenvectors_ == 2
    assert compute_min_r2(unselected.embedding_, truth) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("method", "noise"), [("standard", 0), ("ltsa", 0.2)])
def test_small_roll_is_unrolled_on_19_of_20_seeds(method, noise):
    rolls = (swiss_roll(2000, noise, seed) for seed in range(20))
    model = LocallyLinearEmbedding(method=method)
    assert sum(compute_min_r2(model.fit_transform(X), truth) >= 0.9 for X, truth in rolls) >= 19
