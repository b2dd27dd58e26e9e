"""Default settings on inputs whose rows' nearest neighbors reflect the sampling pattern."""

import numpy as np
import pytest
from scipy.spatial import KDTree, procrustes

from scalable_isomap import Isomap
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from tests.cases import compute_min_r2
from tests.helpers import ESTIMATORS, limit_sample_size

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


def bend_rectangle(truth, radius):
    """Wrap the first coordinate around a cylinder, which preserves geodesic distances."""
    angles = truth[:, 0] / radius
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), truth[:, 1]]), truth


def make_repeated_readings(rng, noise=2e-3):
    X, truth = (array.repeat(15, axis=0) for array in bent_sheet(600))
    return X + rng.normal(scale=noise, size=X.shape), truth


def make_rounded_copies(rng):
    return make_repeated_readings(rng, noise=1e-7)


def make_scan_lines(rng):
    lengths, heights = np.mgrid[0:6:500j, 0:3:18j]
    return bend_rectangle(np.column_stack([lengths.ravel(), heights.ravel()]), radius=1.3)


def make_idle_states(rng):
    """Four states hold 90% of the rows. The truth covers the other rows."""
    X, truth = bent_sheet(1000)
    idle_rows = X[rng.integers(4, size=9000)] + rng.normal(scale=2e-3, size=(9000, 3))
    return np.vstack([X, idle_rows]), truth


@pytest.mark.parametrize("method", ["isomap", "ltsa", "modified", "hessian", "lle"])
@pytest.mark.parametrize(
    "make_case", [make_repeated_readings, make_rounded_copies, make_scan_lines, make_idle_states]
)
def test_oversampled_sheet_is_unrolled(make_case, method):
    X, truth = make_case(np.random.default_rng(0))
    model = ESTIMATORS[method]().fit(X)
    assert model.graph_size_ < len(X)
    r2 = compute_min_r2(model.embedding_[: len(truth)], truth)
    assert r2 > (0.9 if method == "lle" else 0.98)


def test_rotated_and_shuffled_scan_lines_are_unrolled():
    rng = np.random.default_rng(0)
    X, truth = make_scan_lines(rng)
    order = rng.permutation(len(X))
    embedding = ESTIMATORS["ltsa"]().fit_transform(turn_into(X, 100)[order])
    assert compute_min_r2(embedding, truth[order]) > 0.98


@pytest.mark.parametrize(("method", "min_r2"), [("isomap", 0.95), ("ltsa", 0.98)])
def test_thin_strip_keeps_its_width(method, min_r2):
    rng = np.random.default_rng(1)
    X, truth = bend_rectangle(rng.random((20_000, 2)) * [15, 1], radius=3)
    X += rng.normal(scale=0.005, size=X.shape)
    assert compute_min_r2(ESTIMATORS[method]().fit_transform(X), truth) > min_r2


def test_isomap_keeps_every_row_of_a_sound_graph():
    X, _ = swiss_roll(5000, noise=0.1)
    model = Isomap().fit(X)
    assert model.graph_size_ == len(X)
    np.testing.assert_array_equal(model.embedding_, Isomap(graph_size="all").fit_transform(X))


def test_sampled_roll_is_isometric_and_keeps_neighbors():
    X, truth = swiss_roll(260_000)
    model = Isomap().fit(X)
    assert model.graph_size_ < 20_000
    assert procrustes(truth, model.embedding_)[2] < 2e-5
    expected, actual = (
        KDTree(points).query(points[:500], 13)[1][:, 1:] for points in (truth, model.embedding_)
    )
    assert (expected[:, :, None] == actual[:, None]).any(axis=2).mean() > 0.9


def test_sample_grows_until_it_resolves_the_layers(monkeypatch):
    limit_sample_size(monkeypatch, 900)
    X, truth = swiss_roll(20_000)
    model = Isomap(prune_shortcuts=False).fit(X)
    assert model.graph_size_ > 900
    assert compute_min_r2(model.embedding_, truth) > 0.99


def test_layers_that_only_the_whole_input_resolves_are_found(monkeypatch):
    limit_sample_size(monkeypatch, 1500)
    rng = np.random.default_rng(0)
    angles = 2 * np.pi * np.sqrt(rng.uniform(1, 25, 24_000))
    heights = rng.uniform(0, 60, len(angles))
    X = np.column_stack([angles * np.cos(angles), heights, angles * np.sin(angles)])
    arc_lengths = (angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2
    assert compute_min_r2(Isomap().fit_transform(X), arc_lengths[:, None]) > 0.999


@pytest.mark.parametrize("dimension_count", [3, 8])
def test_a_solid_needs_no_more_than_the_first_sample(monkeypatch, dimension_count):
    limit_sample_size(monkeypatch, 4000)
    side_lengths = np.r_[3, 3, np.full(dimension_count - 2, 2)]
    X = np.random.default_rng(0).random((20_000, dimension_count)) * side_lengths
    model = Isomap().fit(X)
    assert model.graph_size_ <= 4000
    assert compute_min_r2(model.embedding_, X[:, :2]) > 0.9


def test_wide_rows_find_their_nearest_prototypes():
    X, _ = swiss_roll(6000)
    rows = np.cos(X @ np.random.default_rng(0).normal(scale=0.1, size=(3, 64)))
    model = Isomap(graph_size=2000).fit(rows)
    assert model.model_.quantization.interpolation.search_parameters
    prototypes = model.model_.graph.index
    nearest = KDTree(prototypes.points[:]).query(rows)[1]
    assert np.mean(prototypes.node_mapping.row_to_node[:] == nearest) > 0.999


@pytest.mark.parametrize("method", ["isomap", "ltsa"])
@pytest.mark.parametrize("center", [(40, 10, 0), (100, 100, 100)])
def test_rare_region_lies_apart_from_the_other_rows(monkeypatch, method, center):
    limit_sample_size(monkeypatch, 8000)
    X, truth = swiss_roll(60_000)
    fault_rows = np.random.default_rng(0).normal(center, 0.3, (20, 3))
    embedding = ESTIMATORS[method]().fit_transform(np.vstack([X, fault_rows]))
    healthy, faults = np.split(embedding / embedding[: len(X)].std(axis=0), [len(X)])
    assert KDTree(healthy).query(faults)[0].min() > 0.2
    assert compute_min_r2(healthy, truth) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_standard_lle_unrolls_many_repeated_readings_of_a_roll(seed):
    X, truth = (array.repeat(20, axis=0) for array in swiss_roll(5000, seed=seed))
    X += np.random.default_rng(seed).normal(scale=0.01, size=X.shape)
    assert compute_min_r2(ESTIMATORS["lle"]().fit_transform(X), truth) > 0.9
