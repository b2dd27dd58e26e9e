import re

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.spatial.distance import cdist

from scalable_isomap import Isomap
from scalable_isomap.datasets import swiss_roll
from tests.signals import make_vibration, run_command

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


def test_a_small_group_and_a_lone_row_are_outliers_and_the_roll_is_not():
    roll = swiss_roll(3000)[0]
    group = np.random.default_rng(0).normal([0, 40, 0], 0.3, (90, 3))
    scores = Isomap(n_landmarks=16).fit(np.r_[roll, group, [[0, -8, 0]]]).outlier_scores()
    assert (scores[3000:] > 1).all()
    assert np.mean(scores[:3000] > 1) < 0.002


def test_rows_that_a_sampled_fit_did_not_keep_are_scored_too(sampled_input):
    group = np.random.default_rng(0).normal([0, 60, 0], 0.3, (90, 3))
    scores = Isomap(n_landmarks=16).fit(np.r_[swiss_roll(3000)[0], group]).outlier_scores()
    assert np.array_equal(np.flatnonzero(scores > 1), np.arange(3000, 3090))


def test_lone_rows_that_the_sample_missed_are_outliers(sampled_input):
    X = np.r_[swiss_roll(5000)[0], 200 * np.eye(3), -200 * np.eye(3)]
    assert (Isomap(n_landmarks=16).fit(X).outlier_scores()[5000:] > 1).all()


def test_a_frequent_duplicate_is_a_state_and_a_rare_one_is_an_outlier():
    X = np.r_[swiss_roll(600)[0], [[99, 0, 0]] * 200, [[0, 99, 0]] * 5]
    scores = Isomap(n_landmarks=16, graph_size="all").fit(X).outlier_scores()
    assert np.array_equal(np.flatnonzero(scores > 1), np.arange(800, 805))


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "precomputed"])
def test_other_metrics_find_a_small_group(metric):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal([20, 0, 0], 1, (300, 3)), rng.normal([0, 20, 0], 1, (12, 3))]
    model = Isomap(n_landmarks=16, metric=metric).fit(cdist(X, X) if metric == "precomputed" else X)
    assert set(np.argsort(model.outlier_scores())[-12:]) == set(range(300, 312))


def find_first_ranked(output):
    return re.search(r"^  1\. (\S+):", output, re.MULTILINE)[1]


def test_both_commands_rank_the_faulty_file_first(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abd"):
        np.save(f"{name}.npy", make_vibration(seed, 0.3, 6400))
    np.save("c.npy", make_vibration(9, 0.9, 960))
    flags = "--window 64 --features spectrum --rate 64 --landmarks 16"
    run_command(f"embed a.npy b.npy c.npy d.npy -o all.zarr {flags}")
    run_command("outliers all.zarr")
    output = capsys.readouterr().out
    assert find_first_ranked(output) == "c.npy"
    assert "highest score:\n  c.npy, 0.000 s to 15.000 s: 15 window(s)" in output
    run_command(f"embed a.npy -o healthy.zarr {flags}")
    run_command("transform healthy.zarr b.npy c.npy d.npy -o new.csv")
    assert find_first_ranked(capsys.readouterr().out) == "c.npy"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["B007", "B021", "IR007", "IR021", "OR007@6", "OR021@6"])
def test_15_windows_of_a_faulty_bearing_rank_first(public_data, tmp_path, capsys, fault):
    for name, window_count in [("Normal", 332), (fault, 15)]:
        variables = loadmat(public_data / "bearings" / f"{name}_0.mat")
        signal = next(values for key, values in variables.items() if key.endswith("DE_time"))
        np.save(tmp_path / f"{name}.npy", signal[: 512 * (window_count + 1)])
    flags = "--window 1024 --step 512 --features wavelet-energy -k 8"
    run_command(f"embed '{tmp_path}/*.npy' -o '{tmp_path}/run.zarr' {flags}")
    run_command(f"outliers '{tmp_path}/run.zarr'")
    output = capsys.readouterr().out
    assert find_first_ranked(output) == f"{fault}.npy"
    assert "15 of 347 windows" in output


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_approximate_search_of_the_subsamples_flags_what_exact_search_does(metric, monkeypatch):
    rng = np.random.default_rng(0)
    X = 3 + rng.uniform(-1, 1, (1500, 4)) @ rng.standard_normal((4, 60)) / 4
    X[:25] = 3 + rng.standard_normal(60) + 0.05 * rng.standard_normal((25, 60))
    model = Isomap(metric=metric, neighbors_algorithm="partition")
    scores = model.fit(X).outlier_scores()
    monkeypatch.setattr("scalable_isomap.inference.outliers.MIN_PARTITIONED_SIZE", np.inf)
    expected = model.fit(X).outlier_scores()
    assert (scores[:25] > 2).all()
    assert scores[25:].max() < 1.5
    # The two searches may disagree on a score at the threshold.
    assert np.count_nonzero((scores > 1) != (expected > 1)) <= 2
