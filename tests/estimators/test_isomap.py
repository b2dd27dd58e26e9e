import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.io import loadmat
from scipy.sparse import csr_array
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph

from scalable_isomap import Isomap
from scalable_isomap.datasets import bent_sheet, ring, swiss_roll, turn_into
from scalable_isomap.errors import EmbeddingWarning, InputError
from tests.cases import compute_min_r2, make_outlier_rows, make_repeated_rows, make_two_sheets
from tests.helpers import assert_close, match_signs

ignore_embedding_warnings = pytest.mark.filterwarnings(
    "ignore::scalable_isomap.errors.EmbeddingWarning"
)


@pytest.mark.parametrize(
    ("row_count", "column_count", "options"),
    [
        (100, 3, {}),
        (900, 30, {"n_components": 4}),
        (2300, 3, {}),
        (700, 3, {"metric": "manhattan"}),
        (700, 3, {"n_neighbors": None, "radius": 0.6}),
    ],
)
def test_exact_isomap_matches_scikit_learn(row_count, column_count, options):
    X = turn_into(bent_sheet(row_count + 50)[0], column_count)
    options = {"n_neighbors": 12} | options
    model = Isomap(n_landmarks="all", prune_shortcuts=False, **options).fit(X[:row_count])
    reference = manifold.Isomap(**options).fit(X[:row_count])
    expected = np.vstack([reference.embedding_, reference.transform(X[row_count:])])
    actual = np.vstack([model.embedding_, model.transform(X[row_count:])])
    assert_close(match_signs(expected, actual), expected, 1e-5)
    np.testing.assert_allclose(model.eigenvalues_, reference.kernel_pca_.eigenvalues_, rtol=1e-4)
    np.testing.assert_allclose(
        model.geodesic_distances([3, 5]), reference.dist_matrix_[[3, 5]], rtol=1e-5
    )


def test_residual_variance_counts_every_pair_of_rows():
    X = bent_sheet(300)[0][np.r_[:300, :40, :10]]
    model = Isomap(n_components=10).fit(X)
    geodesics = squareform(model.geodesic_distances(np.arange(len(X))), checks=False)
    expected = [
        1 - np.corrcoef(geodesics, pdist(model.embedding_[:, :d]))[0, 1] ** 2 for d in range(1, 11)
    ]
    np.testing.assert_allclose(model.residual_variance_, expected, rtol=1e-4)


def test_few_landmarks_unroll_a_large_roll():
    X, truth = swiss_roll(30_000)
    model = Isomap().fit(X)
    assert len(model.landmarks_) <= 64
    assert procrustes(truth, model.embedding_)[2] < 1e-4


def test_landmarks_are_added_until_the_embedding_is_near_the_exact_one():
    X = np.random.default_rng(0).standard_normal((2500, 6)) * [3, 2, 1, 1, 1, 1]
    automatic = Isomap().fit(X)
    exact = Isomap(n_landmarks="all").fit(X)
    assert 32 < len(automatic.landmarks_) < 2500
    assert procrustes(exact.embedding_, automatic.embedding_)[2] < 0.005


def test_tenenbaums_roll_is_recovered(public_data):
    roll = loadmat(public_data / "swiss_roll_data.mat")
    assert procrustes(roll["Y_data"].T, Isomap().fit_transform(roll["X_data"].T))[2] <= 1e-4


@pytest.mark.parametrize("n_components", ["auto", 0.005])
def test_the_dimension_is_chosen_from_the_residual_variance(n_components):
    assert Isomap(n_components=n_components).fit_transform(swiss_roll(3000)[0]).shape == (3000, 2)


def test_a_path_follows_edges_and_is_as_long_as_the_geodesic():
    X = make_repeated_rows()[0]
    model = Isomap().fit(X)
    path = model.geodesic_path(2, 1999)
    assert (path[0], path[-1]) == (2, 1999)
    length = np.linalg.norm(np.diff(X[path], axis=0), axis=1).sum()
    assert length == pytest.approx(model.geodesic_distances(2)[1999], rel=1e-5)


@ignore_embedding_warnings
def test_no_path_joins_two_merged_components():
    model = Isomap().fit(make_two_sheets()[0])
    assert np.isinf(model.geodesic_distances(0)[800:]).all()
    with pytest.raises(InputError, match="no path"):
        model.geodesic_path(0, 800)


def test_the_neighbor_graph_is_in_input_order():
    X = bent_sheet(300)[0]
    expected = kneighbors_graph(X, 12, mode="distance").toarray()
    np.testing.assert_allclose(Isomap().fit(X).neighbor_graph().toarray(), expected, rtol=1e-6)


def test_precomputed_distances_give_the_embedding_of_their_rows():
    X = make_repeated_rows()[0][:1600]
    new_rows = bent_sheet(20, seed=4)[0]
    from_rows = Isomap().fit(X)
    from_distances = Isomap(metric="precomputed").fit(cdist(X, X))
    assert_close(from_distances.embedding_, from_rows.embedding_)
    assert_close(from_distances.transform(cdist(new_rows, X)), from_rows.transform(new_rows))


@pytest.mark.parametrize("has_diagonal", [False, True])
@pytest.mark.parametrize("index_dtype", ["i4", "i8"])
def test_a_precomputed_graph_gives_the_embedding_of_its_rows(has_diagonal, index_dtype):
    X = bent_sheet(400)[0]
    graph = csr_array(kneighbors_graph(X, 15, mode="distance", include_self=has_diagonal))
    graph.indices = graph.indices.astype(index_dtype)
    graph.indptr = graph.indptr.astype(index_dtype)
    assert_close(Isomap(metric="precomputed").fit_transform(graph), Isomap().fit_transform(X))


def test_a_stored_zero_in_a_graph_is_an_edge():
    graph = csr_array(([1.0, 0.0, 2.0], [1, 2, 3], [0, 1, 2, 3, 3]), (4, 4))
    embedding = Isomap(metric="precomputed", n_components=1).fit_transform(graph)
    np.testing.assert_allclose(np.abs(embedding - embedding[0])[:, 0], [0, 1, 1, 3], atol=1e-6)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("column_count", [3, 40])
@pytest.mark.slow
def test_every_container_gives_the_same_embedding(column_count, tmp_path):
    X = turn_into(swiss_roll(2500)[0], column_count)
    np.save(tmp_path / "wider.npy", np.pad(X, 2))
    with h5py.File(tmp_path / "X.h5", "w") as file:
        containers = [
            np.load(tmp_path / "wider.npy", mmap_mode="r")[2:-2, 2:-2],
            pd.DataFrame(X),
            xr.DataArray(X),
            xr.DataArray(X).chunk(700),
            da.from_array(X, chunks=(333, 2)),
            zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(100, column_count)),
            zarr.create_array(tmp_path / "by_column.zarr", data=X, chunks=(2500, 1)),
            file.create_dataset("X", data=X),
        ]
        model = Isomap().fit(X)
        for container in containers:
            assert_close(Isomap().fit_transform(container), model.embedding_)
            assert_close(model.transform(container), model.embedding_)


def test_a_dask_array_is_computed_once():
    block_sizes = []

    def record_block_size(block):
        block_sizes.append(len(block))
        return block

    X = da.from_array(turn_into(swiss_roll(3000)[0], 12), chunks=(500, -1))
    Isomap().fit(X.map_blocks(record_block_size, meta=X._meta))
    assert sum(block_sizes) == 3000


@ignore_embedding_warnings
@pytest.mark.parametrize("seed", [*range(10), 35])
def test_short_circuits_are_removed(seed):
    X, truth = make_outlier_rows(seed=seed)
    assert compute_min_r2(Isomap().fit_transform(X)[:4000], truth) >= 0.97
    X, truth = swiss_roll(2000, noise=0.6, seed=seed)
    assert compute_min_r2(Isomap().fit_transform(X), truth) >= 0.95


def test_pruning_is_reported_and_can_be_turned_off():
    X, truth = make_outlier_rows()
    with pytest.warns(EmbeddingWarning, match="short circuits"):
        model = Isomap().fit(X)
    assert 0 < model.n_pruned_edges_ < 200
    assert np.isfinite(model.geodesic_distances(0)).all()
    assert compute_min_r2(Isomap(prune_shortcuts=False).fit_transform(X)[:4000], truth) < 0.5


@ignore_embedding_warnings
@pytest.mark.parametrize("k", [5, 8, 12, 20])
def test_clean_data_is_not_pruned(k):
    for X in (swiss_roll(3000)[0], load_digits().data):
        assert Isomap(n_neighbors=k).fit(X).n_pruned_edges_ == 0


@ignore_embedding_warnings
def test_pruning_skips_small_components_unless_there_is_a_major_one(monkeypatch):
    rng = np.random.default_rng(0)
    small_clusters = np.repeat(rng.random((120, 3)), 14, axis=0) + 1e-4 * rng.random((1680, 3))
    X, truth = make_outlier_rows()
    embedding = Isomap().fit_transform(np.vstack([X, small_clusters + 50]))
    assert compute_min_r2(embedding[:4000], truth) >= 0.97
    # Any attempt to prune now raises NameError.
    monkeypatch.delattr("scalable_isomap.methods.pruning.filter_edges_by_shared_neighbors")
    assert Isomap().fit(small_clusters).n_pruned_edges_ == 0


@ignore_embedding_warnings
@pytest.mark.parametrize("row_count", [40, 72, 400])
@pytest.mark.parametrize("k", [3, 4, 6, 12])
def test_pruning_removes_no_edge_of_a_ring(row_count, k):
    for seed in range(4):
        assert Isomap(n_neighbors=k).fit(ring(row_count, seed)[0]).n_pruned_edges_ == 0
