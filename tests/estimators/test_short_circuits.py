"""Rows that lie off the manifold, and edges between its layers."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from scalable_isomap import Isomap
from scalable_isomap.datasets import bent_sheet, ring, swiss_roll
from tests.cases import compute_min_r2, make_outlier_rows
from tests.helpers import ESTIMATORS, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")

#: The axis of the cylinder on which `bent_sheet` lies is equally far from all of its length.
AXIS_POINT = np.array([0, 1.5, 0])


@pytest.mark.parametrize("outlier_count", [1, 5, 20])
def test_rows_that_share_no_feature_do_not_change_a_cosine_embedding(outlier_count):
    rng = np.random.default_rng(0)
    truth = rng.random((800, 2)) * [2, 1]
    X = (cdist(truth, rng.random((1500, 2)) * [2.6, 1.6] - 0.3) < 0.3).astype(float)
    embedding = Isomap(metric="cosine").fit_transform(block_diag(X, np.eye(outlier_count)))
    assert compute_min_r2(embedding[:800], truth) >= 0.97


@pytest.mark.parametrize("method", ["isomap", "lle", "modified", "ltsa", "hessian"])
@pytest.mark.parametrize("hub_count", [1, 7])
def test_rows_near_several_regions_do_not_bend_the_sheet(method, hub_count):
    X, truth = bent_sheet(seed=1)
    hubs = np.random.default_rng(0).normal(AXIS_POINT, 1e-4, (hub_count, 3))
    model = ESTIMATORS[method]().fit(np.vstack([X, hubs]))
    assert compute_min_r2(model.embedding_[:800], truth) >= (0.95 if method == "lle" else 0.99)
    assert model.n_pruned_edges_ > 0


def test_center_of_a_ring_shortens_no_geodesic():
    X = ring()[0]
    distances = Isomap().fit(np.vstack([X, np.zeros(3)])).geodesic_distances(0)
    np.testing.assert_allclose(
        distances[..., :400], Isomap().fit(X).geodesic_distances(0), rtol=1e-5
    )


def test_hub_gets_the_same_coordinates_from_fit_and_from_transform():
    X = bent_sheet(seed=1)[0]
    fitted = Isomap().fit_transform(np.vstack([X, AXIS_POINT]))
    model = Isomap().fit(X)
    assert_close(model.transform([AXIS_POINT]) - fitted[-1] + fitted[:-1], model.embedding_, 0.01)


def test_sparse_region_around_a_dense_core_keeps_its_edges():
    X = np.random.default_rng(0).random((3000, 2))
    X[200:] = 0.45 + 0.1 * X[200:]
    assert Isomap(graph_size="all").fit(X).n_pruned_edges_ == 0


@pytest.mark.parametrize(("row_count", "seed"), [(1000, 13), (600, 3), (600, 5)])
def test_short_circuits_of_a_sparse_graph_are_removed(row_count, seed):
    X, truth = swiss_roll(row_count, seed=seed)
    assert compute_min_r2(Isomap(n_neighbors=8).fit_transform(X), truth) >= 0.9


def test_stray_rows_do_not_fold_standard_lle():
    X, truth = make_outlier_rows(2000, seed=2)
    assert compute_min_r2(ESTIMATORS["lle"]().fit_transform(X)[:2000], truth) >= 0.95


@pytest.mark.parametrize("method", ["lle", "ltsa"])
@pytest.mark.parametrize(
    ("center", "scale", "size"),
    [((0, 10, 11), 0.3, 30), ((0, 10, 20), 2, 150), ((0, 27, 8), 0.3, 20)],
)
def test_small_cluster_beside_a_roll_does_not_fold_it(method, center, scale, size):
    X, truth = swiss_roll(2000, seed=5)
    cluster = np.random.default_rng(0).normal(center, scale, (size, 3))
    embedding = ESTIMATORS[method]().fit_transform(np.vstack([X, cluster]))
    assert compute_min_r2(embedding[:2000], truth) >= 0.95
