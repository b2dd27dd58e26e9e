import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.utils.estimator_checks import check_estimator

from scalable_isomap import EnsembleIsomap, Isomap, KManifolds, load
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.graph.shortest_paths import LandmarkDistances
from scalable_isomap.methods.kmanifolds.charts import fit_weighted_chart
from scalable_isomap.runtime.arrays import BlockArray
from tests.cases import compute_min_r2
from tests.crossings import (
    CROSSING_CASES,
    compute_label_accuracy,
    make_crossing_curves,
    make_crossing_sheets,
    make_curve_through_sheet,
    make_shallow_lines,
    make_skewered_roll,
)
from tests.helpers import limit_sample_size


@pytest.mark.parametrize("case", CROSSING_CASES)
@pytest.mark.slow
def test_crossing_manifolds_are_separated(case):
    X, truth = case(seed=7)
    model = KManifolds(n_components=CROSSING_CASES[case]).fit(X)
    assert compute_label_accuracy(model.labels_, truth) >= 0.95
    assert_allclose(model.memberships_.sum(axis=1), 1)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_lines_that_cross_at_20_degrees_are_separated(noise):
    X, truth = make_shallow_lines(seed=7)
    X += np.random.default_rng(0).normal(0, noise, X.shape)
    assert compute_label_accuracy(KManifolds(n_components=1).fit(X).labels_, truth) >= 0.95


@pytest.mark.parametrize("case", [make_crossing_curves, make_shallow_lines])
def test_noisy_curves_are_separated_when_rows_are_closer_than_the_noise(case):
    X, truth = case(5000, seed=7)
    X += np.random.default_rng(0).normal(0, 0.015, X.shape)
    assert compute_label_accuracy(KManifolds(n_components=1).fit(X).labels_, truth) >= 0.95


def test_a_large_input_is_separated_through_prototypes(monkeypatch):
    limit_sample_size(monkeypatch, 4000)
    X, truth = make_crossing_curves(10_000, seed=7)
    model = KManifolds(n_components=1).fit(X)
    assert model.graph_size_ == 1000
    assert compute_label_accuracy(model.labels_, truth) >= 0.99


@pytest.mark.slow
def test_a_line_through_a_roll_causes_no_short_circuit():
    X, labels = make_skewered_roll(seed=7)
    model = KManifolds(n_components=[1, 2]).fit(X)
    is_correct = model.labels_[labels == 1] == 1
    assert is_correct.mean() > 0.99
    embedding = model.embedding_[labels == 1]
    truth = swiss_roll(3000, seed=7)[1]
    assert compute_min_r2(embedding[is_correct], truth[is_correct]) > 0.97


def test_each_manifold_has_the_dimension_listed_for_it_and_is_flattened():
    X, sheet_labels = make_curve_through_sheet(1200, seed=8)
    model = KManifolds(n_components=[2, 1]).fit(turn_into(X, 40))
    assert np.mean(model.labels_ == 1 - sheet_labels) >= 0.95
    is_sheet = model.labels_ == 0
    is_curve = model.labels_ == 1
    assert compute_min_r2(model.embedding_[is_sheet], X[is_sheet, :2]) > 0.99
    assert compute_min_r2(model.embedding_[is_curve, :1], X[is_curve, 2:]) > 0.99
    assert np.ptp(model.embedding_[is_curve, 1]) < 1e-9


def test_a_stored_run_labels_and_transforms_new_rows(tmp_path):
    X, truth = make_crossing_curves(900, seed=9)
    KManifolds(n_components=[1, 1], store=tmp_path / "run.zarr").fit(X[:600])
    model = load(tmp_path / "run.zarr")
    assert compute_label_accuracy(model.predict(X), truth) >= 0.95
    assert np.median(np.abs(model.transform(X[:600] + 1e-7) - model.embedding_)) < 1e-4


def test_a_landmark_of_zero_weight_does_not_distort_the_chart():
    planar_points = np.random.default_rng(0).random((30, 2))
    points = np.vstack([np.pad(planar_points, ((0, 0), (0, 1))), [[0.5, 0.5, 9.0]]])
    distances = cdist(points, points).astype(np.float32)
    weights = np.r_[np.linspace(0.2, 1, 30), 0]
    chart = fit_weighted_chart(
        LandmarkDistances((BlockArray.from_array(distances),)), np.arange(31), weights, 2, 2
    )
    assert_allclose(
        pdist(chart.compute_coordinates(distances)[:30]), pdist(planar_points), atol=1e-5
    )
    residuals = chart.compute_residuals(distances)
    assert residuals[:30].max() < 1e-5
    assert residuals[30] > 8


@pytest.mark.parametrize(
    "model, message",
    [
        (KManifolds(n_components=[1, 2, 2]), "one for each manifold"),
        (KManifolds(n_components="auto"), "one for each manifold"),
        (KManifolds(n_landmarks=2), "at least 3"),
        (Isomap(n_components=[1, 2]), "isomap takes one number as n_components"),
    ],
)
def test_inconsistent_dimensions_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(make_crossing_sheets(100)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [KManifolds(), EnsembleIsomap(n_members=2)], ids=repr)
@pytest.mark.slow
def test_estimator_checks_pass(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    failures = [result for result in results if result["status"] == "failed"]
    assert {failure["check_name"]: failure["exception"] for failure in failures} == {}
