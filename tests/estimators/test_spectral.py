"""The layout of components in Laplacian eigenmaps, and the switch for their down-weighting."""

import numpy as np
import pytest
from sklearn import manifold
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from scalable_isomap import SpectralEmbedding
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import EmbeddingWarning
from scalable_isomap.methods.laplacian import method
from tests.cases import compute_min_r2

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


@pytest.mark.parametrize(
    "sizes", [(35, 35, 35), (200, 200, 200), (900, 150, 20), (30,) * 12], ids=str
)
@pytest.mark.parametrize("dimension_count", [1, 2])
def test_k_means_finds_the_components_of_training_and_new_rows(sizes, dimension_count):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(labels), 5)) + 200 * rng.normal(size=(len(sizes), 5))[labels]
    model = SpectralEmbedding(dimension_count, n_neighbors=5).fit(X)
    k_means = KMeans(len(sizes), n_init=10, random_state=0).fit(model.embedding_)
    assert adjusted_rand_score(labels, k_means.labels_) == 1
    new_rows = X + 0.1 * rng.normal(size=X.shape)
    np.testing.assert_array_equal(k_means.predict(model.transform(new_rows)), k_means.labels_)


def make_weakly_attached_rows():
    """Return a Gaussian cloud, and eleven close rows that have one neighbor in it each."""
    X = np.random.default_rng(0).normal(size=(600, 30))
    return np.vstack([X, 1.2 * X[0] + 0.01 * X[:11]])


def test_weight_zero_gives_the_published_localized_eigenmap():
    X = make_weakly_attached_rows()
    expected = manifold.SpectralEmbedding(n_neighbors=12, random_state=0).fit_transform(X)
    with pytest.warns(EmbeddingWarning, match="degenerate"):
        model = SpectralEmbedding(laplacian_weight=0, prune_shortcuts=False).fit(X)
    assert model.laplacian_weight_ == 0
    assert compute_min_r2(model.embedding_, expected) > 0.999999


def test_the_reported_weight_reproduces_the_automatic_fit():
    X = make_weakly_attached_rows()
    with pytest.warns(EmbeddingWarning, match="laplacian_weight=0"):
        automatic = SpectralEmbedding().fit(X)
    assert automatic.laplacian_weight_ > 0
    explicit = SpectralEmbedding(laplacian_weight=automatic.laplacian_weight_).fit(X)
    np.testing.assert_array_equal(explicit.embedding_, automatic.embedding_)
    lighter = SpectralEmbedding(laplacian_weight=0.5).fit(X)
    assert lighter.laplacian_weight_ == 0.5
    assert lighter.eigenvalues_[0] < automatic.eigenvalues_[0]


@pytest.mark.slow
def test_a_large_flat_input_gets_prototypes_and_nearly_the_exact_eigenmap():
    X = swiss_roll(101_000)[0]
    model = SpectralEmbedding().fit(X)
    assert model.graph_size_ <= 2**14
    exact = SpectralEmbedding(graph_size="all").fit_transform(X)
    assert compute_min_r2(model.embedding_, exact) >= 0.99


def test_a_clean_sheet_reports_the_weight_zero():
    assert SpectralEmbedding().fit(bent_sheet(300)[0]).laplacian_weight_ == 0


def test_least_localized_solve_is_kept_when_all_are_localized(monkeypatch):
    ratios = iter([0.001, 0.012] + [0.002] * 10)
    monkeypatch.setattr(method, "compute_participation_ratio", lambda *_: next(ratios))
    monkeypatch.setattr(method, "find_localized_rows", lambda Y: Y[:, 0] == Y[:, 0].max())
    with pytest.warns(EmbeddingWarning, match=r"1\.20%"):
        SpectralEmbedding().fit(bent_sheet(300)[0])
