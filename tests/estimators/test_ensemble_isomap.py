import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import procrustes

from scalable_isomap import EnsembleIsomap, Isomap, load
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import EmbeddingWarning, InputError
from tests.cases import compute_min_r2, make_two_sheets


def test_members_with_short_circuits_are_dropped():
    X, truth = swiss_roll(2000, noise=0.4, seed=21)
    parameters = {"n_neighbors": 40, "prune_shortcuts": False, "n_landmarks": 64}
    assert compute_min_r2(Isomap(**parameters).fit_transform(X), truth) < 0.8
    model = EnsembleIsomap(**parameters).fit(X)
    assert compute_min_r2(model.embedding_, truth) > 0.95
    assert 40 in model.tried_neighbors_
    assert 40 not in model.kept_neighbors_


def test_short_circuits_add_no_dimension():
    model = EnsembleIsomap(n_neighbors=32, n_components="auto", n_members=4, n_landmarks=32)
    assert model.fit_transform(swiss_roll(2000, noise=0.4, seed=22)[0]).shape == (2000, 2)


def test_embedding_and_spread_are_the_mean_and_deviation_of_aligned_isomaps():
    X, _ = bent_sheet(400, seed=3)
    model = EnsembleIsomap(n_neighbors=24, prune_shortcuts=False).fit(X)
    assert len(model.kept_neighbors_) > 2
    fits = [Isomap(n_neighbors=k, prune_shortcuts=False).fit(X) for k in model.kept_neighbors_]
    aligned = np.array([procrustes(model.embedding_, fit.embedding_)[1] for fit in fits])
    aligned *= np.linalg.norm(model.embedding_)
    assert_allclose(model.embedding_, aligned.mean(axis=0), atol=5e-3)
    assert_allclose(model.spread_, np.sqrt(aligned.var(axis=0).sum(axis=1)), atol=2e-3)


def test_a_stored_ensemble_transforms_new_rows(tmp_path):
    X, truth = bent_sheet(700, seed=4)
    fitted = EnsembleIsomap(n_members=3, store=tmp_path / "run.zarr").fit(X[:600])
    model = load(tmp_path / "run.zarr")
    assert_array_equal(model.spread_, fitted.spread_)
    assert compute_min_r2(model.transform(X), truth) > 0.99
    assert_allclose(model.transform(X[:600] + 1e-7), fitted.embedding_, atol=1e-4)


def test_separate_sheets_are_each_recovered():
    X, truth = make_two_sheets()
    with pytest.warns(EmbeddingWarning, match="2 components"):
        embedding = EnsembleIsomap(n_members=4, n_landmarks=64).fit_transform(X)
    for sheet in (slice(800), slice(800, None)):
        assert compute_min_r2(embedding[sheet], truth[sheet]) > 0.99


def test_a_neighbor_graph_is_refused():
    graph = Isomap().fit(bent_sheet(200)[0]).neighbor_graph()
    with pytest.raises(InputError, match="not a graph"):
        EnsembleIsomap(metric="precomputed").fit(graph)
