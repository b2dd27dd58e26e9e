from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from scalable_isomap import (
    EnsembleIsomap,
    Isomap,
    KManifolds,
    LocallyLinearEmbedding,
    ParallelFieldEmbedding,
    SpectralEmbedding,
)
from scalable_isomap.cli import main
from scalable_isomap.config.interface import Interface, use_interface
from scalable_isomap.datasets import bent_sheet, ring, swiss_roll, turn_into
from scalable_isomap.diagnostics import assess
from scalable_isomap.runtime.arrays import BlockArray
from tests import cases, gallery

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
SHEET, SHEET_TRUTH = bent_sheet(500)
NOISE = np.random.default_rng(0).standard_normal((800, 20))
SPHERE = NOISE[:, :3] / np.linalg.norm(NOISE[:, :3], axis=1, keepdims=True)
CUBE = turn_into(np.random.default_rng(0).random((800, 3)), 12)
U_SHAPE, U_TRUTH = gallery.make_notched_roll(1500, notch_end=100)

# Phrases whose absence is asserted. Another test asserts the presence of each.
COLLAPSED = "The embedding has collapsed."
TOO_FEW_DIMENSIONS = "dimensions are too few."
NO_MANIFOLD = "no low-dimensional manifold"


@pytest.fixture(scope="module")
def model():
    return Isomap().fit(SHEET).model_


def replace_coordinates(model, coordinates):
    result = replace(model.result, coordinates=BlockArray.from_array(coordinates))
    return replace(model, result=result)


def get_node_truth(model):
    return SHEET_TRUTH[model.graph.index.node_mapping.node_to_row[:]]


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (Isomap(), SHEET),
        (Isomap(), np.repeat(SHEET, 3, axis=0)),
        (Isomap(), SHEET + 1e8),
        (Isomap(), np.vstack([SHEET, [1e20, 0, 0]])),
        (Isomap(), turn_into(SHEET, 1500)),
        (Isomap(radius=0.7), sparse.csr_array(SHEET)),
        (Isomap(metric="precomputed"), cdist(SHEET, SHEET)),
        (Isomap(n_components=3), CUBE),
        (Isomap(n_components=1), ring()[0][:250]),
        (Isomap(), SHEET[:2]),
        (Isomap(), SHEET[:3]),
        (LocallyLinearEmbedding(method="ltsa"), SHEET),
        (LocallyLinearEmbedding(method="ltsa"), gallery.make_notched_roll(1500)[0]),
        (EnsembleIsomap(n_neighbors=30, prune_shortcuts=False), swiss_roll(1000)[0]),
    ],
)
def test_correct_embedding_of_a_flat_manifold_is_trusted(estimator, X):
    assessment = assess(estimator.fit(X))
    assert assessment.format_lines("run") == ["run: This embedding can be trusted."]
    assert assessment.level == "trusted"


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (cases.make_two_sheets()[0][::2], "2 disconnected components"),
        (gallery.map_to_cylinder(SHEET_TRUTH, radius=3 / np.pi), "1 closed loop"),
        (SPHERE, "has intrinsic curvature"),
        (CUBE, f"2 {TOO_FEW_DIMENSIONS} Pass -d 3"),
        (NOISE, NO_MANIFOLD),
    ],
)
def test_assessment_names_the_problem_of_the_input(X, expected):
    assessment = assess(Isomap().fit(X))
    assert expected in str(assessment)
    assert assessment.level != "trusted"
    assert (NO_MANIFOLD in str(assessment)) == (X is NOISE)


def test_noisy_ring_that_is_embedded_as_a_circle_is_trusted_and_its_loop_is_named():
    assessment = assess(Isomap().fit(gallery.make_noisy_ring(5000)[0]))
    assert assessment.level == "trusted"
    assert "The data has 1 closed loop." in [finding.title for finding in assessment.findings]


def test_axis_that_is_a_function_of_the_first_is_named(model):
    length = get_node_truth(model)[:, 0]
    assessment = assess(replace_coordinates(model, np.column_stack([length, np.cos(length)])))
    assert assessment.level == "unreliable"
    assert "Axis 2 is only a function of axis 1." in str(assessment)
    first, second = assessment.axes
    assert (first.linearity, first.rank_fraction) == pytest.approx((1, 1), abs=0.01)
    assert second.dependence > 0.99
    assert second.rank_fraction < 0.05


def test_estimated_r2_equals_that_against_the_true_coordinates(model):
    truth = get_node_truth(model)
    coordinates = np.column_stack([truth[:, 0], truth[:, 1] ** 3])
    assessment = assess(replace_coordinates(model, coordinates))
    assert assessment.min_r2 == pytest.approx(cases.compute_min_r2(coordinates, truth), abs=0.01)
    assert assessment.level == "caution"
    assert assessment.axes[0].distortion < 0.02 < 0.5 < assessment.axes[1].distortion


@pytest.mark.parametrize(
    ("estimator", "X", "truth"),
    [
        (Isomap(), U_SHAPE, U_TRUTH),
        (SpectralEmbedding(), *gallery.make_thin_strip(1500)),
        (Isomap(graph_size="all"), *gallery.make_dwell_points(2000)),
    ],
)
def test_following_the_advice_recovers_the_true_coordinates(estimator, X, truth):
    assert cases.compute_min_r2(estimator.fit_transform(X), truth) < 0.8
    finding = assess(estimator).findings[0]
    assert finding.level == "unreliable"
    assert "parallel field embedding" in finding.advice
    parameters = dict(finding.parameters)
    assert parameters.pop("method") == "parallel-field"
    advised = ParallelFieldEmbedding(**parameters).fit(X)
    assert cases.compute_min_r2(advised.embedding_, truth) > 0.99
    assert assess(advised).level == "trusted"


def test_following_the_advice_on_dimensions_gives_a_trusted_embedding():
    parameters = assess(Isomap().fit(CUBE)).findings[0].parameters
    assert parameters == {"n_components": 3}
    assert assess(Isomap(**parameters).fit(CUBE)).level == "trusted"


def test_splayed_embedding_of_precomputed_distances_is_not_trusted():
    assert assess(Isomap(metric="precomputed").fit(cdist(U_SHAPE, U_SHAPE))).level != "trusted"


@pytest.mark.slow
@pytest.mark.parametrize("method_name", ["isomap, all rows", "lle"])
def test_level_agrees_with_the_true_coordinates_in_the_gallery(method_name):
    for input_name in gallery.INPUTS:
        estimator, truth = gallery.fit_pair(input_name, method_name, seed=100)
        r2 = cases.compute_min_r2(estimator.embedding_, truth)
        level = assess(estimator).level
        assert r2 >= 0.8 or level != "trusted", input_name
        assert r2 <= 0.98 or level == "trusted", input_name


def test_intersecting_manifolds_are_not_assessed_as_one():
    text = str(assess(KManifolds().fit(cases.make_crossing_sheets(800)[0])))
    assert "Each manifold is embedded separately" in text
    assert TOO_FEW_DIMENSIONS not in text


def test_outlier_that_dominates_an_axis_is_reported_as_collapse(model, monkeypatch):
    monkeypatch.setattr("scalable_isomap.diagnostics.assessment.sample.MAX_NODE_COUNT", 50)
    coordinates = model.result.coordinates[:].copy()
    coordinates[0] = 1000
    assert COLLAPSED in str(assess(replace_coordinates(model, coordinates)))


def test_dense_core_is_not_reported_as_collapse():
    X = np.random.default_rng(0).random((2500, 2))
    X[200:] = 0.45 + 0.1 * X[200:]
    estimator = Isomap().fit(X)
    # The quantiles alone would indicate a collapse.
    minimum, low, high, maximum = np.quantile(estimator.embedding_, [0, 0.05, 0.95, 1], axis=0)
    assert ((high - low) / (maximum - minimum)).min() < 0.15
    assert COLLAPSED not in str(assess(estimator))


def test_low_recall_is_reported(model):
    graph = replace(model.graph, neighbors=replace(model.graph.neighbors, recall=0.8))
    assert "low recall" in str(assess(replace(model, graph=graph)))


@pytest.mark.parametrize(
    "X",
    [SHEET[:4], SHEET[:15], np.outer(np.arange(40.0), [1, 2, 3]), np.eye(30), SHEET * 1e-12],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_input_gets_finite_measurements(X):
    axes = assess(Isomap().fit(X)).axes
    assert np.isfinite([(axis.dependence, axis.rank_fraction) for axis in axes]).sum() == 4


def test_summary_ends_with_the_verdict_of_the_stored_run(tmp_path, capsys):
    np.save(tmp_path / "u.npy", U_SHAPE)
    assert main(["embed", str(tmp_path / "u.npy"), "-o", str(tmp_path / "u.zarr"), "-q"]) == 0
    verdict = capsys.readouterr().out.split("\nverdict")[1].strip()
    with use_interface(Interface.COMMAND_LINE):
        assert verdict == str(assess(tmp_path / "u.zarr"))
    assert verdict.startswith("unreliable")
    assert "--method parallel-field" in verdict
