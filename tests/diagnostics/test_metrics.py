import numpy as np
import pandas as pd
import pytest
from scipy import sparse, spatial, stats
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold
from sklearn.decomposition import PCA
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding, diagnostics
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from scalable_isomap.diagnostics import ranks
from scalable_isomap.errors import EmbeddingWarning, InputError

pytestmark = pytest.mark.filterwarnings("error", "ignore:lle. .*axes were selected")


def make_projected_roll(row_count):
    """Return a Swiss roll and its projection onto two columns, in which the layers overlap."""
    X = swiss_roll(row_count)[0]
    return X, X[:, :2]


def compute_reference_rnx(X, Y):
    """Return the R_NX curve and its area from the full rank matrices."""
    n = len(X)
    ks = np.arange(1, n - 1)
    max_ranks = np.maximum(*(cdist(A, A).argsort(axis=1).argsort(axis=1) for A in (X, Y)))
    q_nx = np.bincount(max_ranks.ravel())[1 : n - 1].cumsum() / (ks * n)
    curve = ((n - 1) * q_nx - ks) / (n - 1 - ks)
    return curve, np.average(curve, weights=1 / ks)


@pytest.mark.parametrize("k", [1, 5, 40])
def test_trustworthiness_and_continuity_match_scikit_learn(k):
    X, Y = make_projected_roll(500)
    score = diagnostics.trustworthiness(X, Y, n_neighbors=k)
    assert score == pytest.approx(manifold.trustworthiness(X, Y, n_neighbors=k), abs=1e-12)
    assert score.error == 0
    assert diagnostics.continuity(X, Y, n_neighbors=k) == pytest.approx(
        manifold.trustworthiness(Y, X, n_neighbors=k), abs=1e-12
    )


@pytest.mark.parametrize("convert", [sparse.csr_array, pd.DataFrame, lambda X: X + 1e8])
def test_trustworthiness_is_invariant_to_container_type_and_offset(convert):
    X, Y = make_projected_roll(300)
    expected = manifold.trustworthiness(X, Y)
    assert diagnostics.trustworthiness(convert(X), Y) == pytest.approx(expected, abs=1e-9)


def test_standard_error_matches_the_deviation_of_sampled_trustworthiness():
    X, Y = make_projected_roll(1500)
    exact = manifold.trustworthiness(X, Y)
    estimates = [
        diagnostics.trustworthiness(X, Y, n_queries=100, random_state=seed) for seed in range(40)
    ]
    z_scores = np.array([(estimate - exact) / estimate.error for estimate in estimates])
    assert np.sqrt(np.mean(z_scores**2)) == pytest.approx(1, rel=0.3)


def test_ranks_from_several_tasks_equal_those_of_a_full_sort():
    X, Y = make_projected_roll(9000)
    queries = np.sort(np.random.default_rng(0).choice(9000, 50, replace=False))
    input_ranks = cdist(X[queries], X).argsort(axis=1).argsort(axis=1)
    embedded_neighbors = cdist(Y[queries], Y).argsort(axis=1)[:, 1:6]
    neighbor_ranks = np.take_along_axis(input_ranks, embedded_neighbors, axis=1)
    expected = 1 - 2 * np.maximum(neighbor_ranks - 5, 0).sum() / (50 * 5 * (2 * 9000 - 16))
    assert diagnostics.trustworthiness(X, Y, n_queries=50) == pytest.approx(expected, abs=1e-12)


def test_identity_embedding_of_duplicate_rows_scores_1():
    X = np.repeat(bent_sheet(100)[0], 4, axis=0)
    assert diagnostics.trustworthiness(X, X) == diagnostics.continuity(X, X) == 1


def test_the_rnx_curve_follows_its_definition():
    X, Y = make_projected_roll(300)
    curve, area = compute_reference_rnx(X, Y)
    result = diagnostics.rnx_curve(X, Y)
    np.testing.assert_allclose(result.values, curve, atol=1e-12)
    assert result.area == pytest.approx(area)


def test_subsampled_rnx_curve_approximates_the_exact_curve(monkeypatch):
    monkeypatch.setattr(ranks, "MAX_EXACT_ROWS", 500)
    X, Y = make_projected_roll(2000)
    curve, area = compute_reference_rnx(X, Y)
    result = diagnostics.rnx_curve(X, Y)
    assert 0 < result.area.error < 0.01
    assert result.area == pytest.approx(area, abs=3 * result.area.error)
    is_compared = result.ks < 1500
    np.testing.assert_allclose(
        result.values[is_compared], curve[result.ks[is_compared] - 1], atol=0.05
    )


@pytest.mark.parametrize("method", [Isomap, LocallyLinearEmbedding, SpectralEmbedding])
def test_geodesic_metrics_follow_their_definitions_for_every_method(method):
    X = bent_sheet(300)[0]
    model = method(n_neighbors=10).fit(X)
    graph = kneighbors_graph(X, 10 - (method is SpectralEmbedding), mode="distance")
    geodesic = squareform(shortest_path(graph, directed=False), checks=False)
    embedded = pdist(model.embedding_)
    residual = 1 - stats.pearsonr(geodesic, embedded)[0] ** 2
    error = np.abs(geodesic / geodesic.max() - embedded / embedded.max()).mean()
    assert diagnostics.residual_variance(model) == pytest.approx(residual, rel=1e-3)
    assert diagnostics.geodesic_error(model) == pytest.approx(error, rel=1e-3)


def test_the_reconstruction_error_is_that_of_regularized_least_squares():
    X = bent_sheet(200)[0]
    errors = []
    for row, neighbors in zip(X, cdist(X, X).argsort(axis=1)[:, 1:9], strict=True):
        gram = (X[neighbors] - row) @ (X[neighbors] - row).T
        weights = np.linalg.solve(gram + 1e-3 * np.trace(gram) * np.eye(8), np.ones(8))
        errors.append(np.sum((row - weights @ X[neighbors] / weights.sum()) ** 2))
    model = LocallyLinearEmbedding(n_neighbors=8, reg=1e-3).fit(X)
    assert diagnostics.reconstruction_error(model) == pytest.approx(np.mean(errors))


def test_ground_truth_metrics_match_scipy():
    X, truth = bent_sheet(200)
    Y = X[:, :2]
    expected = [max(abs(stats.pearsonr(t, y)[0]) for y in Y.T) for t in truth.T]
    np.testing.assert_allclose(diagnostics.coordinate_correlation(truth, Y), expected)
    disparity = spatial.procrustes(truth, Y)[2]
    assert diagnostics.procrustes_disparity(truth, Y) == pytest.approx(disparity)


def test_class_separation_matches_the_reference_for_embedding_and_pca():
    X, truth = swiss_roll(150)
    labels = np.where(truth[:, 0] > 50, "outer", "inner")
    is_same_class = squareform(labels[:, None] == labels, checks=False)
    result = diagnostics.class_separation(X, truth, labels)
    pca_coordinates = PCA(2).fit_transform(X)
    for Y, distance, accuracy in [
        (truth, result.within_class_distance, result.accuracy),
        (pca_coordinates, result.pca_within_class_distance, result.pca_accuracy),
    ]:
        assert distance == pytest.approx(pdist(Y)[is_same_class].mean() / pdist(Y).max())
        scores = cross_val_score(KNeighborsClassifier(1), Y, labels, cv=LeaveOneOut())
        assert accuracy == pytest.approx(scores.mean())


def test_a_coordinate_is_explained_by_the_column_that_it_copies():
    X, truth = swiss_roll(500)
    frame = pd.DataFrame(X, columns=["x", "height", "z"])
    result = diagnostics.explain_coordinates(frame, truth * [1, -1])[1]
    assert result.names[0] == "height"
    assert result.correlations[0] == pytest.approx(-1)


def test_explain_coordinates_warns_when_a_coordinate_is_sequencing_depth():
    rng = np.random.default_rng(0)
    depth, unrelated = rng.uniform(1, 5, (2, 400))
    counts = rng.poisson(depth[:, None] * rng.uniform(1, 20, 60))
    with pytest.warns(EmbeddingWarning, match="coordinate 2 mostly tracks the sum"):
        results = diagnostics.explain_coordinates(counts, np.column_stack([unrelated, depth]))
    assert [result.tracks_sum for result in results] == [False, True]


def test_explain_coordinates_ignores_a_row_sum_that_is_no_common_factor():
    truth = bent_sheet(400)[1]
    result = diagnostics.explain_coordinates(truth, truth)[0]
    assert result.sum_correlation > 0.8
    assert not result.tracks_sum


def test_distortion_of_a_linear_map_is_its_svd():
    rng = np.random.default_rng(0)
    Y = rng.random((200, 2))
    jacobian = rng.standard_normal((20, 2))
    left_vectors, values, right_vectors = np.linalg.svd(jacobian, full_matrices=False)
    result = diagnostics.local_distortion(Y @ jacobian.T, Y, input_directions=True)
    np.testing.assert_allclose(result.magnification, np.linalg.det(jacobian.T @ jacobian) ** 0.5)
    np.testing.assert_allclose(result.stretches, np.tile(values, (200, 1)))
    np.testing.assert_allclose(np.abs((result.directions * right_vectors).sum(axis=2)), 1)
    np.testing.assert_allclose(np.abs((result.input_directions * left_vectors.T).sum(axis=2)), 1)


def test_magnification_of_the_equirectangular_chart_is_the_cosine_of_latitude():
    Y = np.random.default_rng(0).uniform(-1.2, 1.2, (6000, 2))
    longitude, latitude = Y.T
    radius = np.cos(latitude)
    X = np.column_stack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])
    result = diagnostics.local_distortion(X, Y)
    assert np.quantile(np.abs(result.magnification / np.cos(latitude) - 1), 0.95) < 0.03
    assert np.abs(result.directions[np.abs(latitude) > 0.7, 0, 1]).min() > 0.99


def test_isomap_does_not_magnify_a_developable_sheet():
    model = Isomap().fit(turn_into(bent_sheet(1000)[0], 30))
    result = diagnostics.local_distortion(model, rows=np.arange(0, 1000, 5))
    assert np.median(result.magnification) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: diagnostics.trustworthiness(X, X[1:]), "same rows"),
        (lambda X: diagnostics.continuity(X, X, n_neighbors=25), "under half"),
        (lambda X: diagnostics.trustworthiness(X * np.nan, X), "NaN"),
        (lambda X: diagnostics.class_separation(X, X, [0, 1]), "one label for each row"),
        (lambda X: diagnostics.residual_variance(Isomap()), "call fit first"),
        (lambda X: diagnostics.intrinsic_dimension(X, estimator="pca"), "twonn"),
        (lambda X: diagnostics.sweep_neighbors(X, []), "one or more"),
        (lambda X: diagnostics.sweep_neighbors(X, [3, 9], method="hessian"), "at least 6"),
    ],
)
def test_invalid_input_raises_an_input_error_that_names_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call(bent_sheet(50)[0])
