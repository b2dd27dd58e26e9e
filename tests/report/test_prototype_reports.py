"""Diagnostics, figures, reports and exports of a model of prototypes describe its input rows."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from scalable_isomap import Isomap, diagnostics, plot
from scalable_isomap.cli import main
from scalable_isomap.datasets import ring, swiss_roll
from scalable_isomap.errors import InputError
from scalable_isomap.report import write_report
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.report.occupancy import CoordinateCache, measure_occupancy
from tests.cases import compute_min_r2
from tests.helpers import limit_sample_size
from tests.report.pages import read_column, read_plot_data, read_table

pytestmark = pytest.mark.filterwarnings("ignore:.*removed as short circuits")
X, TRUTH = swiss_roll(4000)
GRAPH_SIZE = 600
SAMPLE_SIZE = 2500


def read_table_value(path, title):
    return read_table(path, "Data and neighbor graph")[title][0]


def run_command(*arguments):
    assert not main(list(map(str, arguments)))


@pytest.fixture(scope="module", params=["complete", "sampled"])
def isomap(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        if request.param == "sampled":
            limit_sample_size(monkeypatch, SAMPLE_SIZE)
        return Isomap(graph_size=GRAPH_SIZE).fit(X)


def test_diagnostics_describe_a_flat_sheet(isomap):
    assert diagnostics.intrinsic_dimension(isomap) == pytest.approx(2, abs=0.15)
    assert diagnostics.residual_variance(isomap) < 0.005
    assert diagnostics.geodesic_error(isomap) < 0.02
    assert diagnostics.count_loops(isomap) == 0
    magnification = diagnostics.local_distortion(isomap).magnification
    assert magnification.shape == (len(X),)
    assert np.median(magnification) == pytest.approx(1, abs=0.15)


def test_reconstruction_error_is_that_of_the_kept_rows(isomap):
    kept_rows = isomap.model_.sample_rows
    rows = X if kept_rows is None else X[kept_rows[:]]
    offsets = rows[KDTree(rows).query(rows, 13)[1][:, 1:]] - rows[:, None]
    grams = offsets @ offsets.mT
    ridges = 1e-3 * np.trace(grams, axis1=1, axis2=2)[:, None, None] * np.eye(12)
    weights = np.linalg.solve(grams + ridges, np.ones(12))
    weights /= weights.sum(axis=1, keepdims=True)
    expected = np.einsum("ni,nij,nj->n", weights, grams, weights).mean()
    assert diagnostics.reconstruction_error(isomap) == pytest.approx(expected, rel=1e-3)


def test_ring_of_prototypes_has_an_angle_for_every_row():
    rows, circle = ring(2000)
    angles = np.arctan2(circle[:, 1], circle[:, 0])
    loops = diagnostics.count_loops(Isomap(graph_size=300).fit(rows))
    assert loops == 1
    differences = loops.angles - np.outer([1, -1], angles)
    assert np.abs(np.exp(1j * differences).mean(axis=1)).max() > 0.99


def test_figures_draw_rows(isomap):
    for draw in (plot.embedding, plot.magnification):
        ax = draw(isomap, ax=Figure().subplots())
        np.testing.assert_array_equal(ax.collections[0].get_offsets(), isomap.embedding_)


def test_report_samples_rows_with_their_own_labels_and_coordinates(isomap, tmp_path):
    labels = np.arange(len(X)) % 7
    path = tmp_path / "report.html"
    write_report(isomap, path, labels=labels)
    plot_data = read_plot_data(path)
    rows = read_column(plot_data, "row").astype(int)
    values = read_column(plot_data, "feature 0")
    is_kept = ~np.isnan(values)
    assert is_kept.sum() >= SAMPLE_SIZE
    np.testing.assert_allclose(values[is_kept], X[rows[is_kept], 0], rtol=1e-6)
    np.testing.assert_array_equal(read_column(plot_data, "label").astype(int), labels[rows])
    coordinates = read_column(plot_data, "run 0 coordinate 2")
    np.testing.assert_allclose(coordinates, isomap.embedding_[rows, 1], rtol=1e-6)
    density = measure_occupancy(CoordinateCache(isomap.model_), 1, rows).density
    assert density.sum() == len(X)
    assert np.count_nonzero(density) > 4 * GRAPH_SIZE
    assert float(read_table_value(path, "Intrinsic dimension")) == pytest.approx(2, abs=0.25)


def test_report_distinguishes_rows_from_prototypes(tmp_path):
    isomap = Isomap(graph_size=GRAPH_SIZE).fit(X)
    path = tmp_path / "report.html"
    assert write_report(isomap, path) == ["isomap: This embedding can be trusted."]
    assert read_table_value(path, "Distinct rows") == "4,000"
    assert read_table_value(path, "Graph size") == "600"
    assert "graph_size" in read_table_value(path, "Graph nodes")


def test_runs_of_one_input_are_comparable_at_any_graph_size(isomap, monkeypatch, tmp_path):
    limit_sample_size(monkeypatch, SAMPLE_SIZE)
    report_input = ReportInput.from_model(isomap.model_, None)
    assert report_input.is_input_of(Isomap(graph_size="all").fit(X).model_)
    assert report_input.is_input_of(Isomap(graph_size=500, random_state=1).fit(X).model_)
    other = Isomap(graph_size=GRAPH_SIZE).fit(X[::-1])
    with pytest.raises(InputError, match="different rows"):
        write_report([isomap, other], tmp_path / "report.html")


def test_sweep_uses_prototypes_of_repeated_readings():
    rng = np.random.default_rng(0)
    rows = np.repeat(X[:1000], 4, axis=0) + 1e-4 * rng.standard_normal((4000, 3))
    trial = diagnostics.sweep_neighbors(rows, [6, 12]).trials[0]
    assert trial.components == 1
    assert trial.trustworthiness > 0.99


def test_sweep_of_sampled_input_scores_rows_with_their_own_labels(monkeypatch):
    limit_sample_size(monkeypatch, SAMPLE_SIZE)
    labels = TRUTH[:, 0] > np.median(TRUTH[:, 0])
    sweep = diagnostics.sweep_neighbors(X, [8, 10], labels=labels, graph_size=GRAPH_SIZE)
    assert min(trial.accuracy for trial in sweep.trials) > 0.98


def test_commands_on_sampled_table_with_missing_values(monkeypatch, tmp_path, capsys):
    limit_sample_size(monkeypatch, SAMPLE_SIZE)
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    table.loc[[5, 77], "b"] = np.nan
    is_complete = table["b"].notna().to_numpy()
    table.to_csv("roll.csv", index=False)
    table[:200].to_csv("new.csv", index=False)

    run_command("embed", "roll.csv", "-o", "run.zarr", "--graph-size", 600, "--export", "run.csv")
    assert "4,000 (2 left out for missing values)" in capsys.readouterr().out
    export = pd.read_csv("run.csv")
    coordinates = export.iloc[:, :2].to_numpy()
    assert compute_min_r2(coordinates[is_complete], TRUTH[is_complete]) > 0.98
    assert np.isnan(coordinates[~is_complete]).all()
    np.testing.assert_array_equal(export["component"], np.where(is_complete, 0, -1))

    (tmp_path / "roll.csv").unlink()
    run_command("report", "run.zarr", "-o", "report.html")
    assert read_table_value(tmp_path / "report.html", "Rows excluded for missing values") == "2"
    assert read_table_value(tmp_path / "report.html", "Distinct rows") == "at least 2,500"
    run_command("transform", "run.zarr", "new.csv", "-o", "new_out.csv")
    transformed = pd.read_csv("new_out.csv")
    np.testing.assert_allclose(transformed.iloc[:, :2], coordinates[:200], atol=1e-9)
    nearest_rows = transformed["nearest_row"].to_numpy()[is_complete[:200]]
    assert np.linalg.norm(X[nearest_rows] - X[:200][is_complete[:200]], axis=1).max() < 2
