"""scikit-learn's parameters, attributes and functions, with scikit-learn as the reference."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag, eigh
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from scalable_isomap import Isomap, SpectralEmbedding, load, spectral_embedding, trustworthiness
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import BudgetError, ConvergenceError, EmbeddingWarning, InputError
from scalable_isomap.runtime.memory import get_resident_memory
from tests.helpers import assert_close, match_signs

SHEET = bent_sheet(300)[0]


def assert_same_axes(actual, expected, range_fraction=1e-6):
    assert_close(match_signs(expected, actual), expected, range_fraction)


def get_tight_memory_limit():
    return get_resident_memory() + 300_000_000


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_neighbors": 10, "p": 1},
        {"n_neighbors": 10, "metric": "chebyshev", "p": 1},
        {"n_neighbors": 10, "eigen_solver": "dense", "path_method": "FW"},
        {"n_neighbors": 10, "eigen_solver": "arpack", "tol": 0, "max_iter": 50},
        {"n_neighbors": None, "radius": np.inf},
    ],
    ids=str,
)
def test_isomap_and_its_attributes_equal_scikit_learns(parameters):
    expected = manifold.Isomap(**parameters).fit(SHEET)
    actual = Isomap(prune_shortcuts=False, **parameters).fit(SHEET)
    assert_same_axes(actual.embedding_, expected.embedding_, 1e-5)
    assert_close(actual.dist_matrix_, expected.dist_matrix_)
    assert actual.reconstruction_error() == pytest.approx(expected.reconstruction_error(), 1e-4)
    assert_close(
        actual.nbrs_.kneighbors(SHEET + 0.1, 3)[0], expected.nbrs_.kneighbors(SHEET + 0.1, 3)[0]
    )


def test_an_infinite_radius_and_a_power_are_stored(tmp_path):
    model = Isomap(n_neighbors=None, radius=np.inf, p=1, store=tmp_path / "run").fit(SHEET[:50])
    loaded = load(tmp_path / "run")
    assert loaded.radius == np.inf
    assert_close(loaded.dist_matrix_, cdist(SHEET[:50], SHEET[:50], "cityblock"))
    assert_close(loaded.transform(SHEET[50:60]), model.transform(SHEET[50:60]))


def test_a_neighbor_count_beside_a_radius_causes_a_warning():
    with pytest.warns(EmbeddingWarning, match="n_neighbors=3 is ignored"):
        assert Isomap(n_neighbors=3, radius=0.8).fit(SHEET).n_neighbors_ is None


def test_nbrs_indexes_every_duplicate_with_the_models_metric():
    X = np.vstack([SHEET, SHEET[:20]]) + 3
    expected = NearestNeighbors(n_neighbors=12, metric="cosine").fit(X).kneighbors(X[:50])[0]
    assert_close(Isomap(metric="cosine").fit(X).nbrs_.kneighbors(X[:50])[0], expected)


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
def test_reconstruction_error_of_separate_lines_is_zero():
    positions = np.linspace(0, 1, 40)[:, None]
    model = Isomap(n_components=1).fit(np.vstack([positions, 10 + 2 * positions]))
    assert np.isinf(model.dist_matrix_[0, -1])
    assert model.reconstruction_error() < 1e-6


def test_dense_matrices_that_do_not_fit_raise_a_budget_error():
    X = bent_sheet(8000)[0]
    model = Isomap().fit(X).set_params(memory_limit=get_tight_memory_limit())
    with pytest.raises(BudgetError, match="geodesic_distances"):
        model.reconstruction_error()
    for parameters in ({"affinity": "rbf"}, {"eigen_solver": "dense"}):
        with pytest.raises(BudgetError, match="dense"):
            SpectralEmbedding(memory_limit=get_tight_memory_limit(), **parameters).fit(X)


def test_max_iter_and_tol_steer_isomaps_solver():
    with pytest.raises(ConvergenceError, match="max_iter"):
        Isomap(max_iter=2).fit(SHEET)
    assert_same_axes(
        Isomap(max_iter=2, tol=0.1).fit_transform(SHEET), Isomap().fit_transform(SHEET), 0.05
    )


@pytest.mark.parametrize("eigen_solver", [None, "dense", "arpack", "lobpcg", "amg"])
def test_every_solver_gives_scikit_learns_eigenmap(eigen_solver):
    expected = manifold.SpectralEmbedding(3, n_neighbors=None, random_state=0).fit(SHEET)
    model = SpectralEmbedding(3, n_neighbors=None, eigen_solver=eigen_solver, eigen_tol=1e-9)
    model.fit(SHEET)
    assert (model.n_neighbors, model.n_neighbors_) == (None, 30)
    assert_same_axes(model.embedding_, expected.embedding_ - expected.embedding_.mean(axis=0))
    assert abs(model.affinity_matrix_ - expected.affinity_matrix_).max() == 0


@pytest.mark.parametrize("eigen_solver", ["arpack", "lobpcg"])
def test_a_loose_eigen_tol_gives_a_less_exact_eigenmap(eigen_solver):
    exact = SpectralEmbedding(eigen_solver="dense").fit_transform(SHEET)
    errors = []
    for eigen_tol in (0.05, 0):
        embedding = SpectralEmbedding(eigen_solver=eigen_solver, eigen_tol=eigen_tol).fit_transform(
            SHEET
        )
        errors.append(np.abs(embedding - exact).max() / np.ptp(exact))
    assert errors[1] < 1e-8 < errors[0] < 0.05


@pytest.mark.parametrize(
    ("parameters", "X"),
    [
        ({"affinity": "rbf"}, SHEET),
        ({"affinity": "rbf", "gamma": 5, "eigen_solver": "lobpcg", "eigen_tol": 1e-8}, SHEET),
        ({"affinity": laplacian_kernel}, SHEET),
        ({"affinity": "precomputed"}, sparse.csr_array(np.round(rbf_kernel(SHEET, gamma=9), 1))),
        (
            {"affinity": "precomputed_nearest_neighbors", "n_neighbors": 8},
            kneighbors_graph(SHEET, 15, mode="distance"),
        ),
    ],
    ids=["rbf", "gamma", "callable", "precomputed", "graph"],
)
def test_an_affinity_matrix_gives_scikit_learns_eigenmap(parameters, X):
    expected = manifold.SpectralEmbedding(random_state=0, **parameters).fit(X)
    model = pickle.loads(pickle.dumps(SpectralEmbedding(**parameters).fit(X)))
    assert_close(model.embedding_, expected.embedding_, 1e-5)
    assert abs(model.affinity_matrix_ - expected.affinity_matrix_).max() < 1e-12


def test_a_refit_keeps_nothing_of_the_other_kind_of_affinity():
    model = SpectralEmbedding().fit(SHEET)
    assert sparse.issparse(model.affinity_matrix_)
    model.set_params(affinity="rbf").fit(SHEET[:100])
    assert model.affinity_matrix_.shape == (100, 100)
    with pytest.raises(AttributeError, match="needs a neighbor graph"):
        model.transform(SHEET)
    model.set_params(affinity="heat").fit(SHEET[:200])
    assert model.affinity_matrix_.shape == (200, 200)
    assert not hasattr(model, "gamma_")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_normalized", [True, False])
def test_a_disconnected_graph_gives_the_generalized_eigenvectors(container, is_normalized):
    weights = block_diag(rbf_kernel(SHEET[:250], gamma=3), rbf_kernel(SHEET[250:]))
    np.fill_diagonal(weights, 0)
    degrees = np.diag(weights.sum(axis=1))
    masses = degrees if is_normalized else np.eye(len(weights))
    with pytest.warns(EmbeddingWarning, match="2 components"):
        vectors = spectral_embedding(
            container(weights), n_components=5, norm_laplacian=is_normalized, drop_first=False
        )
    expected = eigh(degrees - weights, masses, eigvals_only=True)[:5]
    assert_close(vectors.T @ masses @ vectors, np.eye(5))
    assert_close(vectors.T @ (degrees - weights) @ vectors, np.diag(expected))
    assert np.ptp(vectors[:, 0]) < 1e-12


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_trustworthiness_equals_scikit_learns(metric):
    expected = manifold.trustworthiness(SHEET, SHEET[:, :2], n_neighbors=7, metric=metric)
    assert trustworthiness(SHEET, SHEET[:, :2], n_neighbors=7, metric=metric) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (Isomap(p=0.5), SHEET, "p must be"),
        (Isomap(path_method="BF"), SHEET, "path_method"),
        (Isomap(eigen_solver="lobpcg"), SHEET, "eigen_solver"),
        (SpectralEmbedding(eigen_tol=-1), SHEET, "eigen_tol"),
        (SpectralEmbedding(affinity="cosine"), SHEET, "precomputed_nearest_neighbors"),
        (SpectralEmbedding(affinity="rbf", gamma=-1), SHEET, "gamma"),
        (SpectralEmbedding(affinity="rbf", gamma=1e12), SHEET, "smaller gamma"),
        (SpectralEmbedding(affinity="rbf", graph_size=50), SHEET, "graph_size"),
        (SpectralEmbedding(affinity="precomputed"), SHEET, "square"),
        (SpectralEmbedding(affinity="precomputed"), -np.ones((9, 9)), "non-negative"),
        (SpectralEmbedding(affinity="precomputed"), np.full((9, 9), np.nan), "finite"),
    ],
)
def test_bad_input_is_named_in_the_error(estimator, X, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X)
