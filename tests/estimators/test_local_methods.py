import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn import manifold
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from scalable_isomap import LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.linalg.eigensolver import ClusteredEigenvaluesError
from scalable_isomap.methods.lle import regularization
from tests.cases import (
    add_plot_jitter,
    compute_central_range_fraction,
    compute_min_r2,
    compute_plot_trustworthiness,
    make_outlier_rows,
)
from tests.helpers import ESTIMATORS, assert_close


@pytest.mark.parametrize("method", ["standard", "modified", "ltsa"])
@pytest.mark.parametrize("column_count", [3, 30])
def test_lle_equals_scikit_learns_dense_solution(method, column_count):
    X = turn_into(bent_sheet(850)[0], column_count)
    X += 1e-3 * np.random.default_rng(0).standard_normal(X.shape)
    model = LocallyLinearEmbedding(method=method, reg=1e-3).fit(X[:800])
    reference = manifold.LocallyLinearEmbedding(n_neighbors=12, method=method, eigen_solver="dense")
    reference.fit(X[:800])
    assert compute_min_r2(model.embedding_, reference.embedding_) >= 0.9999
    assert compute_min_r2(model.transform(X[800:]), reference.transform(X[800:])) >= 0.9999
    assert model.reconstruction_error_ == pytest.approx(reference.reconstruction_error_, rel=1e-3)


def test_laplacian_eigenmaps_equal_scikit_learns():
    X = bent_sheet()[0]
    expected = manifold.SpectralEmbedding(n_neighbors=12).fit_transform(X)
    assert compute_min_r2(SpectralEmbedding().fit_transform(X), expected) >= 0.9999


def test_hessian_lle_equals_tapkees():
    tapkee = pytest.importorskip("tapkee")
    X = bent_sheet()[0]
    expected = tapkee.embed(np.asfortranarray(X.T), "hlle", num_neighbors=12, target_dimension=2)
    assert (
        compute_min_r2(LocallyLinearEmbedding(method="hessian").fit_transform(X), expected) >= 0.99
    )


@pytest.mark.parametrize("dimension_count", [1, 3])
def test_hessian_lle_works_in_one_and_three_dimensions(dimension_count):
    truth = np.random.default_rng(0).random((1500, dimension_count)) * [4, 2, 1.5][:dimension_count]
    X = np.column_stack([np.cos(truth[:, 0]), np.sin(truth[:, 0]), truth[:, 1:]])
    model = LocallyLinearEmbedding(method="hessian", n_components=dimension_count)
    assert compute_min_r2(model.fit_transform(X), truth) >= 0.99


def test_too_few_neighbors_for_hessian_lle_raises_with_the_minimum():
    with pytest.raises(InputError, match="at least 10"):
        LocallyLinearEmbedding(method="hessian", n_components=3, n_neighbors=9).fit(bent_sheet()[0])


@pytest.mark.parametrize(("method", "min_r2"), [("standard", 0.9), ("ltsa", 0.999)])
def test_default_settings_unroll_a_large_roll(method, min_r2):
    X, truth = swiss_roll(20_000)
    assert compute_min_r2(LocallyLinearEmbedding(method=method).fit_transform(X), truth) >= min_r2


def test_modified_lle_does_not_fold_at_high_density():
    """With reg=1e-3 this gives 0.9998, and a million rows miss an axis."""
    X, truth = swiss_roll(20_000, seed=1)
    assert (
        compute_min_r2(LocallyLinearEmbedding(method="modified").fit_transform(X), truth) >= 0.99999
    )


def test_weights_reconstruct_the_rows_at_zero_reg():
    X = bent_sheet()[0]
    weights = LocallyLinearEmbedding(reg=0).fit(X).weights_
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(weights @ X, X, atol=1e-6)


@pytest.mark.parametrize("method", ["lle", "ltsa"])
def test_sparse_input_equals_dense_input(method):
    X = np.pad(bent_sheet(300)[0], ((0, 0), (100, 100)))
    sparse = ESTIMATORS[method]().fit(csr_array(X))
    dense = ESTIMATORS[method]().fit(X)
    assert_close(sparse.embedding_, dense.embedding_, 1e-5)
    assert_close(sparse.transform(1.001 * X[:9]), dense.transform(1.001 * X[:9]), 1e-5)


@pytest.mark.filterwarnings("ignore:.*miss an axis")
def test_several_closed_classes_are_regularized_with_a_warning():
    X, truth = bent_sheet()
    clusters = np.repeat(X[:2], 14, axis=0) + 1e-3 * np.random.default_rng(0).random((28, 3))
    expected = r"has 2 null vectors, so .* Laplacian was added.*n_neighbors \(now 12\)"
    with pytest.warns(EmbeddingWarning, match=expected):
        all_rows_model = LocallyLinearEmbedding(graph_size="all").fit(np.vstack([X, clusters]))
    for model in (all_rows_model, LocallyLinearEmbedding().fit(np.vstack([X, clusters]))):
        assert compute_plot_trustworthiness(X, model.embedding_[:800]) >= 0.99
        assert compute_min_r2(model.embedding_[:800], truth[:, :1]) >= 0.9


@pytest.mark.filterwarnings("ignore:.*miss an axis")
@pytest.mark.parametrize("method", ["modified", "ltsa", "hessian"])
@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1e25), (2, 1e-24)])
def test_noisy_roll_keeps_its_height_axis(method, seed, unit):
    X, truth = swiss_roll(6000, seed=seed)
    X = unit * (X + 0.2 * np.random.default_rng(seed).standard_normal(X.shape))
    with pytest.warns(EmbeddingWarning, match="miss an axis"):
        all_rows_model = ESTIMATORS[method](graph_size="all").fit(X[:5000])
    for model in (all_rows_model, ESTIMATORS[method]().fit(X[:5000])):
        assert compute_min_r2(model.embedding_, truth[:5000]) >= 0.98
        assert compute_min_r2(model.transform(X[5000:]), truth[5000:]) >= 0.98


@pytest.mark.parametrize("method", ["lle", "modified", "ltsa", "hessian"])
def test_planar_arc_stays_curved_although_the_pilot_embedding_straightens_it(method):
    angle, radius = np.random.default_rng(0).uniform([0, 1], [5.5, 1.7], (2000, 2)).T
    X = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    assert compute_min_r2(ESTIMATORS[method]().fit_transform(X), X) >= 0.999


@pytest.mark.filterwarnings("ignore:lle.*miss an axis")
@pytest.mark.parametrize("method", ["lle", "modified", "ltsa", "hessian"])
def test_dense_core_is_not_treated_as_localization(method):
    truth = np.random.default_rng(0).random((5000, 2))
    truth[300:] = 0.45 + 0.1 * truth[300:]
    X = np.column_stack([np.cos(2 * truth[:, 0]), np.sin(2 * truth[:, 0]), 2 * truth[:, 1]])
    assert compute_min_r2(ESTIMATORS[method]().fit_transform(X), truth) >= 0.95


@pytest.fixture(scope="module", params=["ltsa", "spectral"])
def word_count_fit(request):
    """Return word counts whose eigenvectors localize, ten classes of topics, and the embedding."""
    rng = np.random.default_rng(7)
    topics = rng.integers(1800, size=(3000, 1))
    offsets = topics * (rng.random((3000, 40)) < 0.7)
    words = (offsets + rng.zipf(1.3, offsets.shape)) % 1800
    X = np.array([np.bincount(document, minlength=1800) for document in words])
    with pytest.warns(EmbeddingWarning, match="is localized on"):
        return X, topics[:, 0] // 180, ESTIMATORS[request.param]().fit_transform(X)


def compute_plot_accuracy(embedding, classes):
    """Return the cross-validated k-NN accuracy at the resolution of a square plot."""
    points = add_plot_jitter(embedding) / np.ptp(embedding, axis=0)
    return cross_val_score(KNeighborsClassifier(), points, classes).mean()


@pytest.mark.slow
def test_word_counts_fill_the_plot_and_predict_their_topic_above_chance(word_count_fit):
    _, classes, embedding = word_count_fit
    assert compute_central_range_fraction(embedding) >= 0.15
    chance_standard_error = (0.1 * 0.9 / len(classes)) ** 0.5
    assert compute_plot_accuracy(embedding, classes) > 0.1 + 5 * chance_standard_error


@pytest.mark.slow
def test_word_counts_predict_their_topic_as_well_as_with_scikit_learn(word_count_fit):
    X, classes, embedding = word_count_fit
    reference = manifold.SpectralEmbedding(n_neighbors=12, random_state=0).fit_transform(X)
    assert compute_plot_accuracy(embedding, classes) >= compute_plot_accuracy(reference, classes)


@pytest.mark.filterwarnings("ignore:ltsa.*miss an axis")
def test_clustered_eigenvalues_are_regularized(monkeypatch):
    """The injected error stands for the spurious null vectors of k = 5 on half a million rows."""
    errors = [ClusteredEigenvaluesError("no convergence")]
    make_eigensolver = regularization.make_eigensolver

    def raise_once(*arguments, **keywords):
        if errors:
            raise errors.pop()
        return make_eigensolver(*arguments, **keywords)

    monkeypatch.setattr(regularization, "make_eigensolver", raise_once)
    X, truth = swiss_roll(20_000, seed=7)
    with pytest.warns(EmbeddingWarning, match="too close to resolve, so .* Laplacian was added"):
        embedding = ESTIMATORS["ltsa"](n_neighbors=5, graph_size="all").fit_transform(X)
    assert compute_min_r2(embedding, truth) >= 0.98


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
@pytest.mark.parametrize("method", ["modified", "ltsa", "hessian"])
@pytest.mark.parametrize("seed", [0, 3])
def test_outlier_rows_do_not_fold_the_local_matrix_variants(method, seed):
    X, truth = make_outlier_rows(seed=seed)
    assert compute_min_r2(ESTIMATORS[method]().fit_transform(X)[:4000], truth) >= 0.97


@pytest.mark.parametrize("method", ["ltsa", "spectral"])
def test_landmarks_give_nearly_the_exact_embedding(method, tmp_path):
    X = swiss_roll(12_000)[0]
    queries = swiss_roll(500, seed=1)[0]
    exact = ESTIMATORS[method]().fit(X)
    sampled = ESTIMATORS[method](n_landmarks=3000, store=tmp_path / "run").fit(X)
    actual = np.vstack([sampled.embedding_, sampled.transform(queries)])
    expected = np.vstack([exact.embedding_, exact.transform(queries)])
    assert compute_min_r2(actual, expected) >= 0.99
