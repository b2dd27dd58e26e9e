import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial import procrustes
from sklearn.linear_model import LinearRegression

from scalable_isomap import Isomap, KManifolds, LocallyLinearEmbedding, load
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import InputError, StoreError
from tests.exports import measure_relative_error

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


def test_a_tenth_more_rows_are_known_and_leave_the_earlier_ones_in_place(indexed_or_sampled):
    X, truth = bent_sheet(2200)
    model = Isomap(n_landmarks=32).partial_fit(X[:2000])
    before = model.embedding_.copy()
    model = pickle.loads(pickle.dumps(model.partial_fit(X[2000:])))
    assert measure_relative_error(model.embedding_[:2000], before) < 0.05
    assert procrustes(model.embedding_, truth)[2] < 0.005
    assert_allclose(model.transform(X[2000:]), model.embedding_[2000:], atol=1e-9)
    assert len(model.outlier_scores()) == len(model.component_labels_) == 2200


@pytest.mark.parametrize(
    "estimator",
    [
        Isomap(n_landmarks=32),
        pytest.param(LocallyLinearEmbedding(method="ltsa"), marks=pytest.mark.slow),
    ],
)
def test_half_a_roll_and_then_the_other_half_give_the_whole(estimator, indexed_or_sampled):
    X, truth = swiss_roll(4000)
    order = np.argsort(truth[:, 0] > np.median(truth[:, 0]), kind="stable")
    X, truth = X[order], truth[order]
    before = estimator.fit(X[:2000]).embedding_.copy()
    embedding = estimator.partial_fit(X[2000:]).embedding_
    assert LinearRegression().fit(embedding, truth).score(embedding, truth) >= 0.99
    assert measure_relative_error(embedding[:2000], before) < 0.1


@pytest.mark.slow
def test_ten_updates_end_where_one_fit_does():
    X = swiss_roll(11_000)[0]
    model = Isomap()
    for batch in np.split(X, 11):
        model.partial_fit(batch)
    assert procrustes(model.embedding_, Isomap().fit_transform(X))[2] < 0.001


def test_a_larger_new_cluster_leaves_the_earlier_ones_position_and_label():
    sheet = bent_sheet(1000)[0]
    model = Isomap(n_landmarks=32).fit(sheet[:300])
    before = model.embedding_.copy()
    model.partial_fit(sheet[300:] + 100)
    assert model.component_labels_.tolist() == [0] * 300 + [1] * 700
    assert measure_relative_error(model.embedding_[:300], before) < 0.05
    old, new = model.embedding_[:300], model.embedding_[300:]
    assert ((old.max(axis=0) < new.min(axis=0)) | (new.max(axis=0) < old.min(axis=0))).any()


def test_a_small_new_region_gets_nodes_and_lone_outliers_do_not():
    X = bent_sheet(600)[0]
    model = Isomap(n_landmarks=32).fit(X)
    assert model.partial_fit(np.vstack([50 * np.eye(3), -50 * np.eye(3)])).graph_size_ == 600
    group = np.random.default_rng(0).normal(20, 0.1, (20, 3))
    assert model.partial_fit(group).graph_size_ > 600
    assert np.median(model.novelty(group + 0.01)) < 1


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_sparse_rows_and_duplicates_are_added(metric):
    X = np.zeros((300, 100))
    X[:, :3] = bent_sheet(300)[0] + 5
    model = Isomap(n_landmarks=16, metric=metric).fit(csr_array(X[:150]))
    model.partial_fit(csr_array(X[149:])).partial_fit(X[:1])
    assert_allclose(model.embedding_[[150, 301]], model.embedding_[[149, 0]], atol=1e-6)


def test_the_store_is_updated_unless_it_holds_another_run(tmp_path):
    X = bent_sheet(400)[0]
    model = Isomap(n_landmarks=16, store=tmp_path / "run.zarr").fit(X[:300])
    stale = pickle.loads(pickle.dumps(model))
    model.partial_fit(X[300:320]).partial_fit(X[320:])
    with pytest.raises(StoreError, match="another run"):
        stale.partial_fit(X[300:])
    stored = load(tmp_path / "run.zarr")
    assert_allclose(stored.embedding_, model.embedding_)
    assert_allclose(stored.transform(X), model.embedding_, atol=1e-9)


def test_invalid_rows_leave_the_model_unchanged():
    X = bent_sheet(200)[0]
    model = Isomap(n_landmarks=16).fit(X)
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit([[0, np.nan, 0]])
    assert len(model.embedding_) == 200


def test_models_without_rows_or_a_single_map_have_no_partial_fit():
    assert not hasattr(KManifolds(), "partial_fit")
    assert not hasattr(Isomap(metric="precomputed"), "partial_fit")
