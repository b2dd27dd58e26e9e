import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist

from scalable_isomap import ParallelFieldEmbedding, load
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.methods.parallel_field import solver
from tests import cases, gallery
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
SHEET, TRUTH = bent_sheet()


@pytest.fixture(scope="module")
def fitted():
    return ParallelFieldEmbedding().fit(SHEET)


def measure_disparity(X, truth, **parameters):
    embedding = ParallelFieldEmbedding(n_components=truth.shape[1], **parameters).fit_transform(X)
    return procrustes(truth, embedding[: len(truth)])[2]


@pytest.mark.parametrize(
    ("X", "truth"),
    [
        pytest.param(*gallery.make_notched_roll(4000), id="hole"),
        pytest.param(*gallery.make_notched_roll(4000, notch_end=100), id="U"),
        pytest.param(*gallery.make_hollow_box(2000), id="cavity"),
        pytest.param(*gallery.make_helix(300), id="curve"),
        pytest.param(*bent_sheet(90), id="dense solver"),
        pytest.param(*cases.make_repeated_rows(), id="repeated rows"),
        pytest.param(*cases.make_isolated_row(), id="isolated row"),
        pytest.param(*cases.make_flat_plane(), id="plane"),
        pytest.param(*cases.make_far_from_origin(), id="far from the origin"),
        pytest.param(*cases.make_outlier_rows(), id="outliers"),
        pytest.param(np.vstack([SHEET, [1e20, 1e20, 0]]), TRUTH, id="extreme cell"),
    ],
)
def test_flat_manifold_gets_its_true_coordinates(X, truth):
    assert measure_disparity(X, truth) < (1e-4 if len(X) > 100 else 1e-3)


@pytest.mark.slow
def test_noisy_u_shape_of_100_000_rows_gets_its_true_coordinates():
    assert measure_disparity(*gallery.make_notched_roll(100_000, notch_end=100, noise=0.3)) < 1e-3


def test_thin_strip_keeps_its_width():
    X, truth = gallery.make_thin_strip(4000, aspect_ratio=50)
    assert cases.compute_min_r2(ParallelFieldEmbedding().fit_transform(X), truth) > 0.98


def test_coordinates_are_in_the_units_of_the_input(fitted):
    np.testing.assert_allclose(pdist(fitted.embedding_), pdist(TRUTH), atol=0.02)


def test_components_keep_their_size_and_do_not_overlap():
    X, truth = cases.make_two_sheets()
    first, second = np.split(ParallelFieldEmbedding().fit_transform(X), 2)
    np.testing.assert_allclose(pdist(second), pdist(truth[800:]), atol=0.02)
    assert first[:, 0].max() < second[:, 0].min() or second[:, 0].max() < first[:, 0].min()


def test_edge_length_error_shows_intrinsic_curvature(fitted):
    sphere = np.random.default_rng(0).standard_normal((1500, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    assert fitted.edge_length_error_ < 0.002
    assert ParallelFieldEmbedding().fit(sphere[sphere[:, 2] > 0]).edge_length_error_ > 0.03


def test_new_rows_get_their_true_coordinates(fitted):
    X, truth = bent_sheet(200, seed=1)
    embedding = np.vstack([fitted.embedding_, fitted.transform(X)])
    assert procrustes(np.vstack([TRUTH, truth]), embedding)[2] < 1e-4
    assert_close(fitted.transform(SHEET), fitted.embedding_, 1e-8)


def test_sparse_rows_give_the_result_of_dense_rows(fitted):
    X = sparse.hstack([sparse.csr_array(SHEET), sparse.csr_array((len(SHEET), 500))], format="csr")
    assert_close(ParallelFieldEmbedding().fit_transform(X), fitted.embedding_)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scaled_input_gives_the_scaled_embedding(fitted, scale):
    assert_close(ParallelFieldEmbedding().fit_transform(scale * SHEET) / scale, fitted.embedding_)


def test_conjugate_gradients_give_the_result_of_the_factorization(fitted, monkeypatch):
    monkeypatch.setattr(solver, "BREAK_EVEN_FRACTION", 0)
    assert_close(ParallelFieldEmbedding().fit_transform(SHEET), fitted.embedding_)


@pytest.mark.parametrize("parameters", [{"radius": 0.5}, {"graph_size": 400}, {"n_neighbors": 40}])
def test_other_graphs_give_the_true_coordinates(parameters):
    assert measure_disparity(turn_into(SHEET, 20), TRUTH, **parameters) < 1e-4


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.slow
def test_stored_run_and_pickle_reproduce_the_fit(tmp_path, fitted):
    ParallelFieldEmbedding(store=tmp_path / "run.zarr").fit(SHEET)
    X = bent_sheet(50, seed=1)[0]
    for restored in (load(tmp_path / "run.zarr"), pickle.loads(pickle.dumps(fitted))):
        assert restored.edge_length_error_ == pytest.approx(fitted.edge_length_error_)
        assert_close(restored.transform(X), fitted.transform(X))


@pytest.mark.parametrize("row_count", [2, 3])
def test_rows_that_lie_in_a_plane_keep_their_distances(row_count):
    embedding = ParallelFieldEmbedding().fit_transform(SHEET[:row_count])
    np.testing.assert_allclose(pdist(embedding), pdist(SHEET[:row_count]), rtol=1e-6)


def test_too_few_neighbors_for_a_tangent_space_are_rejected():
    with pytest.raises(InputError, match="at least 4"):
        ParallelFieldEmbedding(n_neighbors=3, n_components=3).fit(swiss_roll(100)[0])
