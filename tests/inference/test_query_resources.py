"""Queries on a fitted model: their memory limit, their lazy form, and the inverse map's gaps."""

import re

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scalable_isomap import Isomap, diagnostics
from scalable_isomap.datasets import swiss_roll
from scalable_isomap.errors import BudgetError, EmbeddingWarning, InputError
from scalable_isomap.runtime import budget

X = swiss_roll(25_000)[0]
NEW_ROWS = swiss_roll(3000, seed=1)[0]


@pytest.fixture(scope="module")
def fitted_model():
    return Isomap(n_landmarks=16).fit(X)


@pytest.fixture
def model(fitted_model):
    yield fitted_model
    fitted_model.set_params(memory_limit="auto")


@pytest.fixture
def constant_resident_memory(monkeypatch):
    """Make every budget start from the same baseline, whatever earlier tests have left."""
    monkeypatch.setattr(budget, "get_resident_memory", lambda: 200_000_000)
    monkeypatch.setattr(budget, "release_free_memory", lambda: 0)


QUERIES = {
    "transform": lambda model, _: model.transform(NEW_ROWS),
    "novelty": lambda model, _: model.novelty(NEW_ROWS),
    "inverse_transform": lambda model, _: model.inverse_transform(model.embedding_),
    "neighbor_graph": lambda model, _: model.neighbor_graph(),
    "geodesic_distances": lambda model, _: model.geodesic_distances([0, 1]),
    "geodesic_path": lambda model, _: model.geodesic_path(0, 1),
    "residual_variance": lambda model, _: diagnostics.residual_variance(model),
    "intrinsic_dimension": lambda model, _: diagnostics.intrinsic_dimension(model),
    "trustworthiness": lambda model, limit: diagnostics.trustworthiness(
        X, model.embedding_, n_queries=100, memory_limit=limit, n_jobs=1
    ),
}


@pytest.mark.usefixtures("constant_resident_memory")
@pytest.mark.parametrize("name", QUERIES)
def test_a_query_is_refused_with_a_limit_under_which_it_runs(name, model):
    with pytest.raises(BudgetError, match="memory_limit is 100 MB") as refusal:
        QUERIES[name](model.set_params(memory_limit="100MB"), "100MB")
    limit = re.search(r"needs (.+?B)", str(refusal.value))[1]
    QUERIES[name](model.set_params(memory_limit=limit), limit)


@pytest.mark.usefixtures("constant_resident_memory")
def test_many_copies_of_few_rows_fit_where_distinct_rows_do_not():
    model = Isomap(n_neighbors=200, n_landmarks=16, graph_size="all", memory_limit="450MB")
    with pytest.raises(BudgetError):
        model.fit(swiss_roll(250_000)[0])
    assert (
        model.set_params(prune_shortcuts=False).fit(np.tile(X[:500], (500, 1))).graph_size_ == 500
    )


def test_a_dask_array_is_transformed_only_when_it_is_computed(model):
    computed_sizes = []

    def record_size(chunk):
        computed_sizes.append(len(chunk))
        return chunk

    rows = da.from_array(NEW_ROWS, chunks=((1000, 0, 2000), 3))
    embedding = model.transform(rows.map_blocks(record_size, meta=NEW_ROWS[:0]).rechunk({1: 2}))
    assert isinstance(embedding, da.Array)
    assert embedding.shape == (3000, 2)
    assert not computed_sizes
    assert_array_equal(embedding.compute(), model.transform(NEW_ROWS))


def test_an_invalid_value_in_a_dask_array_is_reported_with_its_chunk(model):
    rows = NEW_ROWS.copy()
    rows[2005] = np.nan
    with pytest.raises(InputError, match=r"chunk 2 .* row 5"):
        model.transform(da.from_array(rows, chunks=(1000, 3))).compute()


@pytest.mark.parametrize("frame_count", [24, 72, 500])
def test_the_inverse_map_does_not_extrapolate_into_a_ring(frame_count):
    angles = np.linspace(0, 2 * np.pi, frame_count, endpoint=False)[:, None]
    x, y = np.mgrid[-1:1:16j, -1:1:16j].reshape(2, -1)
    frames = np.exp(-16 * ((x - 0.6 * np.cos(angles)) ** 2 + (y - 0.6 * np.sin(angles)) ** 2))
    model = Isomap(n_neighbors=4).fit(frames)
    with pytest.warns(EmbeddingWarning, match=r"lie outside .* \(indices 0"):
        rows = model.inverse_transform(np.linspace(0, 1, 21)[:, None] * model.embedding_[0])
    assert (rows[0] == frames).all(axis=1).any()
    assert -0.3 < rows.min() <= rows.max() <= 1
