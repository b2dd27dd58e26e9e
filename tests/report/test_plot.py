import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist, squareform
from sklearn import manifold

from scalable_isomap import Isomap, diagnostics, plot
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import EmbeddingWarning
from tests.cases import make_two_sheets

X, TRUTH = bent_sheet(400)


@pytest.fixture(scope="module")
def model():
    return Isomap().fit(X)


@pytest.fixture
def ax():
    """Axes that are rendered after the test, so that a drawing error fails it."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def test_embedding_is_drawn_on_the_given_axes_with_the_given_colors(model, ax):
    assert plot.embedding(model, TRUTH[:, 0], ax=ax) is ax
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), model.embedding_)
    np.testing.assert_array_equal(ax.collections[0].get_array(), TRUTH[:, 0])


def test_legend_shows_labels_verbatim(ax):
    plot.embedding(TRUTH, np.where(TRUTH[:, 0] > 3, r"$\nothing$", "_low"), ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\nothing$", "_low"]


def test_disconnected_embedding_has_a_caption(ax):
    with pytest.warns(EmbeddingWarning):
        plot.embedding(Isomap().fit(make_two_sheets()[0][::3]), ax=ax)
    assert "between components are arbitrary" in ax.texts[0].get_text()


def test_shepard_diagram_of_a_developable_sheet_is_the_diagonal(model, ax):
    geodesic, embedded = plot.distances(model, ax=ax).collections[0].get_offsets().T
    np.testing.assert_allclose(embedded, geodesic, atol=0.5)
    assert geodesic.mean() == pytest.approx(pdist(TRUTH).mean(), rel=0.05)


def test_magnification_of_a_developable_sheet_is_near_1(model, ax):
    markers, directions = plot.magnification(model, ax=ax, n_directions=20).collections
    assert np.median(np.asarray(markers.get_array())) == pytest.approx(1, abs=0.15)
    assert len(directions.get_segments()) == 20


def test_residual_curve_matches_scikit_learn_isomap(model, ax):
    reference = manifold.Isomap(n_neighbors=12, n_components=3).fit(X)
    geodesic = squareform(reference.dist_matrix_, checks=False)
    expected = [
        (count, 1 - np.corrcoef(geodesic, pdist(reference.embedding_[:, :count]))[0, 1] ** 2)
        for count in (1, 2, 3)
    ]
    (line,) = plot.residual_curve(model, ax=ax).lines
    np.testing.assert_allclose(line.get_xydata()[:3], expected, rtol=1e-3)


def test_rnx_curve_of_the_identity_embedding_is_1_at_every_k(ax):
    (line,) = plot.rnx_curve(diagnostics.rnx_curve(X, X), ax=ax).lines
    np.testing.assert_array_equal(line.get_xdata(), np.arange(1, len(X) - 1))
    np.testing.assert_allclose(line.get_ydata(), 1)


def test_sweep_plot_shows_the_requested_metric_and_marks_the_recommended_k(ax):
    result = diagnostics.sweep_neighbors(X, [8, 12])
    curve, marker = plot.sweep(result, "components", ax=ax).lines
    np.testing.assert_array_equal(curve.get_xydata(), [[8, 1], [12, 1]])
    np.testing.assert_array_equal(marker.get_xdata(), [result.recommended] * 2)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_get_a_color_bar_of_dates(zone):
    times = pd.Series(pd.date_range("2020-01-01", periods=400, tz=zone))
    times[7] = pd.NaT
    figure = Figure(layout="constrained")
    ax = plot.embedding(np.random.default_rng(0).random((400, 2)), times, ax=figure.subplots())
    figure.draw_without_rendering()
    colors = ax.collections[0].get_array()
    assert (colors.min(), colors.max()) == (18262, 18262 + 399)  # days since 1970
    assert ax.get_legend() is None
    assert "Jul" in [label.get_text() for label in figure.axes[1].get_yticklabels()]


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_a_legend_lies_beside_the_axes_and_within_the_figure(layout):
    figure = Figure(layout=layout)
    points = np.random.default_rng(0).random((400, 2))
    ax = plot.embedding(
        points, [f"a long class name {i % 20}" for i in range(400)], ax=figure.subplots()
    )
    figure.draw_without_rendering()
    legend_box = ax.get_legend().get_window_extent()
    assert ax.get_window_extent().x1 <= legend_box.x0 < legend_box.x1 <= figure.bbox.x1
