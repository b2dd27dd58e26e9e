"""The content of a report, read from its file."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

from scalable_isomap import Isomap, LocallyLinearEmbedding, load
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.errors import InputError
from scalable_isomap.report import inputs, new_rows, write_report
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.progress import StepTiming
from tests.report.pages import parse_number, read_column, read_plot_data, read_table

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
SHEET = bent_sheet(200)[0]


@pytest.fixture(scope="module")
def model():
    return Isomap().fit(SHEET).model_


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "report.html"


def run_command(command):
    assert main([*command.split(), "-q"]) == 0


def test_residual_variance_of_a_complete_graph_is_that_of_pca(path):
    X = SHEET[:6]
    write_report(Isomap().fit(X), path)
    # On a complete graph the geodesics are straight lines, so Isomap equals PCA.
    expected = 1 - np.corrcoef(pdist(X), pdist(PCA(2).fit_transform(X)))[0, 1] ** 2
    actual = parse_number(read_table(path, "Quality metrics")["Residual variance"][0])
    assert actual == pytest.approx(expected, rel=0.05)  # shown with two digits or more


def test_each_run_has_its_own_curve_named_by_its_method(path):
    estimators = [Isomap(n_landmarks="all").fit(SHEET), LocallyLinearEmbedding().fit(SHEET)]
    write_report(estimators, path)
    curves = {curve["name"]: curve["y"] for curve in read_plot_data(path)["charts"][0]["curves"]}
    cells = read_table(path, "Quality metrics")["Residual variance"]
    for name, cell in zip(["isomap", "lle", "PCA"], cells, strict=True):
        assert curves[name][-1] == pytest.approx(parse_number(cell), rel=0.05)
    assert curves["lle"][-1] > 10 * curves["isomap"][-1]  # LLE gives both axes one scale


def test_no_method_wins_by_the_arbitrary_spacing_of_components(path):
    labels = np.repeat([0, 1], len(SHEET))
    write_report(Isomap().fit(np.vstack([SHEET, SHEET + 1000])), path, labels=labels)
    table = read_table(path, "Quality metrics")
    assert "<strong>" not in "".join(table["Within-class distance"] + table["Area under R_NX"])
    assert "<strong>" in table["Residual variance"][0]


def test_peak_memory_never_falls_between_stages(path, model):
    timings = (StepTiming("a", 1, 300e6), StepTiming("b", 1, 298e6), StepTiming("c", 1, 310e6))
    write_report(replace(model, timings=timings), path)
    peaks = [cells[-1] for cells in read_table(path, "Stages of isomap").values()]
    assert peaks == ["300 MB", "300 MB", "310 MB"]


@pytest.mark.parametrize("graph_size", ["all", 400])
def test_outliers_and_rare_regions_are_plotted_and_weights_count_rows(
    path, monkeypatch, graph_size
):
    monkeypatch.setattr(inputs, "MAX_SAMPLE_ROWS", 200)
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((5000, 2)), np.zeros(5000)]
    X[[7, 2000, 4001]] = [[0.5, 0.5, 0.3], [0.3, 0.6, -0.4], [0.7, 0.3, 0.5]]  # above the sheet
    X[100:115] = [3, 3, 0] + 0.02 * rng.random((15, 3))
    write_report(Isomap(graph_size=graph_size).fit(X), path)
    plot_data = read_plot_data(path)
    rows = read_column(plot_data, "row").astype(int)
    weights = read_column(plot_data, "weight")
    assert len(rows) < 300
    assert {7, 2000, 4001} <= set(rows[read_column(plot_data, "outlier score") > 1])
    assert weights[(rows >= 100) & (rows < 115)].sum() == pytest.approx(15, abs=3)
    assert weights.sum() == pytest.approx(5000)
    assert weights[X[rows, 0] < 0.3].sum() == pytest.approx(1500, rel=0.15)
    np.testing.assert_allclose(read_column(plot_data, "feature 2"), X[rows, 2], atol=1e-6)


@pytest.mark.slow
def test_stored_embedding_is_read_in_blocks(path, monkeypatch, sampled_input, small_blocks):
    monkeypatch.setattr(inputs, "MAX_SAMPLE_ROWS", 300)
    embedding = Isomap(store="run.zarr", graph_size=500).fit(swiss_roll(6000)[0]).embedding_
    read = BlockArray._read
    row_counts = []

    def record_read(array, region):
        values = read(array, region)
        if array.shape == embedding.shape:
            row_counts.append(len(values))
        return values

    monkeypatch.setattr(BlockArray, "_read", record_read)
    write_report("run.zarr", path)
    assert 0 < max(row_counts) < len(embedding)
    plot_data = read_plot_data(path)
    rows = read_column(plot_data, "row").astype(int)
    actual = read_column(plot_data, "run 0 coordinate 1")
    np.testing.assert_allclose(actual, embedding[rows, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (Isomap(metric="precomputed"), cdist(SHEET, SHEET)),
        (Isomap(metric="cosine", n_components=1), SHEET + 9),
        (Isomap(graph_size=100), sparse.csr_array(SHEET)),
        (Isomap(), 1e-20 * np.repeat(SHEET, 3, axis=0)),
        (Isomap(n_components=1), SHEET[:2]),
    ],
)
def test_points_have_their_rows_coordinates(path, monkeypatch, estimator, X):
    monkeypatch.setattr(inputs, "MAX_SAMPLE_ROWS", 100)
    write_report(estimator.fit(X), path)
    plot_data = read_plot_data(path)
    expected = estimator.embedding_[read_column(plot_data, "row").astype(int), 0]
    np.testing.assert_allclose(read_column(plot_data, "run 0 coordinate 1"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y %H:%M", pytest.param("%m/%d/%y %I:%M %p", marks=pytest.mark.slow)]
)
def test_timeline_has_the_dates_of_a_table(path, date_format):
    times = pd.date_range("2024-03-01", periods=len(SHEET), freq="3h", unit="ms")
    table = pd.DataFrame(SHEET, columns=["x", "y", "z"]).assign(when=times.strftime(date_format))
    table.to_csv("log.csv", index=False)
    run_command("embed log.csv -o run.zarr")
    run_command("report run.zarr")
    plot_data = read_plot_data(path)
    np.testing.assert_array_equal(read_column(plot_data, "timeline"), times.astype("int64"))
    np.testing.assert_array_equal(read_column(plot_data, "time"), table["when"])


def test_signals_are_laid_end_to_end_and_keep_their_own_positions(path):
    for name in "ab":
        np.save(name, np.random.default_rng(ord(name)).random(100))
    run_command("embed a.npy b.npy -o run.zarr --window 5 --rate 10")
    run_command("report run.zarr")
    plot_data = read_plot_data(path)
    starts = np.arange(0, 100, 5)
    np.testing.assert_array_equal(read_column(plot_data, "file"), np.repeat(["a.npy", "b.npy"], 20))
    np.testing.assert_array_equal(read_column(plot_data, "position"), np.tile(starts, 2))
    np.testing.assert_allclose(read_column(plot_data, "time"), np.tile(starts / 10, 2))
    np.testing.assert_allclose(read_column(plot_data, "timeline"), np.arange(40) / 2)


def test_most_novel_new_rows_are_plotted_where_transform_puts_them(path, monkeypatch, capsys):
    monkeypatch.setattr(new_rows, "MAX_NEW_POINT_FRACTION", 0.002)
    new = np.repeat(SHEET, 3, axis=0) + 1e-3
    new[[11, 500]] += 50
    new[3] = np.nan
    np.save("train", SHEET)
    np.save("new", new)
    run_command("embed train.npy -o run.zarr")
    run_command("report run.zarr --new new.npy")
    assert "2 of 600 new rows" in capsys.readouterr().out
    plot_data = read_plot_data(path)
    sets = read_column(plot_data, "set")
    rows = read_column(plot_data, "row").astype(int)
    is_new = sets != "training"
    assert is_new.sum() == 40
    assert rows[sets == "new, novel"].tolist() == [11, 500]
    assert read_column(plot_data, "weight")[is_new].sum() == pytest.approx(599)
    expected = load("run.zarr").transform(new[rows[is_new]])[:, 1]
    actual = read_column(plot_data, "run 0 coordinate 2")[is_new]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_format_flag_without_new_files_is_refused(path, capsys):
    assert main(["report", "run.zarr", "--delimiter", ";"]) == 1
    assert "--delimiter applies only to the files of --new" in capsys.readouterr().err


def test_result_is_the_assessment_and_displays_the_page_in_a_notebook(path, model):
    report = write_report(model, path)
    assert report == ["isomap: This embedding can be trusted."]
    document = re.fullmatch('<iframe [^<]*srcdoc="([^"]*)"></iframe>', report._repr_html_())[1]
    assert html.unescape(document).encode() == path.read_bytes()


def test_only_an_earlier_report_is_replaced_without_overwrite(path, model):
    path.write_text("unrelated content")
    with pytest.raises(InputError, match="overwrite=True"):
        write_report(model, path)
    assert path.read_text() == "unrelated content"
    write_report(model, path, overwrite=True)
    write_report([model, model], path)
    assert [view["title"] for view in read_plot_data(path)["views"][:2]] == [
        "isomap (1)",
        "isomap (2)",
    ]


def test_runs_on_different_rows_are_rejected_without_writing_a_file(path, model):
    with pytest.raises(InputError, match="different rows"):
        write_report([model, Isomap().fit(SHEET[::-1])], path)
    assert not list(path.parent.iterdir())
