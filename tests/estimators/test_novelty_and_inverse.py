import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import EmbeddingWarning, InputError


@pytest.fixture(scope="module")
def fitted_sheet():
    """Return a model, its training rows, and new rows of the same sheet."""
    X = bent_sheet(4000, seed=5)[0]
    return Isomap(n_landmarks=32).fit(X[:2000]), X[:2000], X[2000:]


def test_a_score_is_the_relative_knn_distance_over_its_training_quantile(fitted_sheet):
    model, X, new_rows = fitted_sheet
    training_distances = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    knn_distances = np.sort(training_distances)[:, :8].mean(axis=1)

    def compute_ratios(distances):
        neighbor_means = knn_distances[distances.argsort()[:, :8]].mean(axis=1)
        return np.sort(distances)[:, :8].mean(axis=1) / neighbor_means

    threshold = np.quantile(compute_ratios(training_distances), 0.99, method="higher")
    assert_allclose(
        model.novelty(new_rows), compute_ratios(cdist(new_rows, X)) / threshold, rtol=1e-5
    )


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_ordinary_rows_are_flagged_at_about_the_chosen_rate(rate):
    sheets = [bent_sheet(4000, seed)[0] for seed in range(5)]
    scores = [Isomap(n_landmarks=8).fit(X[:2000]).novelty(X[2000:], rate) for X in sheets]
    assert rate / 2.5 < np.mean(np.array(scores) > 1) < 2 * rate


def test_off_manifold_rows_are_novel_although_they_embed_near_training_rows(fitted_sheet):
    model, _, new_rows = fitted_sheet
    off_manifold_rows = new_rows[:200] * [1.4, 1, 1.4]
    assert np.median(cdist(model.transform(off_manifold_rows), model.embedding_).min(axis=1)) < 0.1
    assert (model.novelty(off_manifold_rows) > 1).all()


def test_precomputed_distances_give_the_scores_of_their_rows(fitted_sheet):
    _, X, new_rows = fitted_sheet
    X = X[:400]
    new_rows = new_rows[:50]
    model = Isomap(metric="precomputed").fit(cdist(X, X))
    assert_allclose(model.novelty(cdist(new_rows, X)), Isomap().fit(X).novelty(new_rows), rtol=1e-4)
    with pytest.raises(InputError, match="no rows to reconstruct"):
        model.inverse_transform(model.embedding_)


def test_a_model_pickles_after_novelty_and_inverse_transform(fitted_sheet):
    model, _, new_rows = fitted_sheet
    scores = model.novelty(new_rows[:9])
    rows = model.inverse_transform(model.embedding_[:9])
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.novelty(new_rows[:9]), scores)
    assert_array_equal(restored.inverse_transform(model.embedding_[:9]), rows)


def test_a_false_alarm_rate_above_one_is_refused(fitted_sheet):
    model, _, new_rows = fitted_sheet
    with pytest.raises(InputError, match="between 0 and 1"):
        model.novelty(new_rows, false_alarm_rate=5)


@pytest.mark.filterwarnings("ignore:.*outside the region")
@pytest.mark.parametrize(
    "model, row_count",
    # The roll's height is its fifth eigenvector, and the Nyström error is about the row spacing.
    [
        (Isomap(), 4000),
        (LocallyLinearEmbedding(), 4000),
        (SpectralEmbedding(n_components=5), 20_000),
    ],
    ids=["isomap", "lle", "spectral"],
)
def test_round_trip_error_is_under_one_percent_of_the_diameter(model, row_count):
    X = swiss_roll(row_count + 300, seed=11)[0]
    reconstructed = model.fit(X[:row_count]).inverse_transform(model.transform(X[row_count:]))
    assert (
        np.linalg.norm(reconstructed - X[row_count:], axis=1).mean()
        < 0.01 * pdist(X[row_count:]).max()
    )


def test_inverse_transform_recovers_sparse_training_rows():
    X = np.pad(bent_sheet(300)[0], ((0, 0), (0, 200)))
    model = Isomap().fit(csr_array(X))
    assert_allclose(model.inverse_transform(model.embedding_), X, atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_only_points_outside_the_data_get_a_warning(fitted_sheet):
    model, _, new_rows = fitted_sheet
    model.inverse_transform(model.transform(new_rows))
    with pytest.warns(EmbeddingWarning, match=r"1 point\(s\) lie outside .* \(indices 1\)"):
        model.inverse_transform([[0, 0], [0, 2.5]])


def test_points_of_another_dimension_are_refused(fitted_sheet):
    model, _, _ = fitted_sheet
    with pytest.raises(InputError, match="embedding has 2"):
        model.inverse_transform(np.zeros((1, 3)))
