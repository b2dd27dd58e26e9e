import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from scalable_isomap import load
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet, turn_into
from tests.crossings import compute_label_accuracy, make_curve_through_sheet


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_command_succeeds(command_line):
    assert main([*command_line.split(), "-q"]) == 0


def make_noisy_sine(seed, angular_frequency, sample_count=20_000):
    noise = np.random.default_rng(seed).standard_normal(sample_count)
    return np.sin(angular_frequency * np.arange(sample_count)) + 0.3 * noise


def test_a_fault_is_listed_by_file_and_time_and_sets_the_exit_status(capsys):
    np.save("slow.npy", make_noisy_sine(0, 0.3))
    np.save("fast.npy", make_noisy_sine(1, 0.9))
    signal_flags = "--window 100 --step 20 --features spectrum --rate 1000 --label-from file"
    assert_command_succeeds(f"embed slow.npy fast.npy -o run.zarr {signal_flags} --landmarks 32")
    faulty = make_noisy_sine(3, 0.9)
    faulty[5000:7000] += 3 * np.sin(2.0 * np.arange(2000))
    np.save("healthy.npy", make_noisy_sine(2, 0.3))
    np.save("faulty.npy", faulty)
    novelty_flags = "--fail-on-novel --min-span 10"
    assert_command_succeeds(f"transform run.zarr healthy.npy -o healthy.csv {novelty_flags}")
    with pytest.raises(SystemExit) as exit_info:
        assert_command_succeeds(
            f"transform run.zarr healthy.npy faulty.npy -o new.csv {novelty_flags}"
        )
    assert exit_info.value.code == 3
    (span,) = (line.split() for line in capsys.readouterr().out.splitlines() if " s to " in line)
    assert span[0] == "faulty.npy,"
    assert_allclose([float(span[1]), float(span[4])], [5, 7], atol=0.1)
    table = pd.read_csv("new.csv")
    healthy = table[table.source == "healthy.npy"]
    assert healthy.is_novel.mean() < 0.04  # far more, if overlapping windows set the threshold
    assert set(healthy.nearest_label) == {"slow"}
    assert table[(table.source == "faulty.npy") & table.time.between(5, 6.9)].is_novel.all()


def test_a_loaded_run_scores_pca_residuals_and_inverts_pca_without_its_input(tmp_path):
    rng = np.random.default_rng(0)
    X = turn_into(bent_sheet(1500)[0], 30) + 1e-3 * rng.standard_normal((1500, 30))
    X = X * rng.uniform(1, 100, 30) + 500
    np.save("rows.npy", X[:1200])
    assert_command_succeeds("embed rows.npy -o run.zarr --standardize --pca 3 --landmarks 32")
    (tmp_path / "rows.npy").unlink()
    model = load("run.zarr")
    new = X[1200:]
    scale = X[:1200].std(axis=0)
    last_principal_axis = np.linalg.svd((X[:1200] - X[:1200].mean(axis=0)) / scale, False)[2][-1]
    off_subspace = new + 5 * last_principal_axis * scale
    assert_allclose(model.transform(off_subspace), model.transform(new), atol=1e-6)
    assert np.mean(model.novelty(new) > 1) < 0.05
    assert (model.novelty(off_subspace) > 1).all()
    assert np.abs((model.inverse_transform(model.transform(new)) - new) / scale).mean() < 0.02


def test_a_row_with_a_missing_value_has_no_score_and_labels_stay_text():
    table = pd.DataFrame(bent_sheet(300)[0], columns=list("xyz")).assign(kind="=1+1")
    table.to_csv("rows.csv", index=False)
    assert_command_succeeds("embed rows.csv -o run.zarr --label kind")
    table.loc[1, "x"] = np.nan
    table[:3].to_csv("new.csv", index=False)
    assert_command_succeeds("transform run.zarr new.csv -o transformed.csv")
    transformed = pd.read_csv("transformed.csv")
    assert transformed.novelty.isna().tolist() == [False, True, False]
    assert transformed.nearest_row.tolist() == [0, -1, 2]
    assert transformed.nearest_label.fillna("").tolist() == ["'=1+1", "", "'=1+1"]


def test_kmanifolds_exports_each_rows_manifold():
    X, truth = make_curve_through_sheet(1000, seed=2)
    np.save("rows.npy", X[:800])
    np.save("new.npy", X[800:])
    assert_command_succeeds(
        "embed rows.npy -o run.zarr --method kmanifolds -d 1,2 --export rows.csv"
    )
    assert_command_succeeds("transform run.zarr new.npy -o new.csv")
    labels = np.r_[pd.read_csv("rows.csv").manifold, pd.read_csv("new.csv").manifold]
    assert compute_label_accuracy(labels, truth) >= 0.95


def test_an_ensemble_exports_each_rows_spread(capsys):
    np.save("rows.npy", bent_sheet(400)[0])
    assert_command_succeeds(
        "embed rows.npy -o run.zarr --method ensemble -k 36 --members 3 --export rows.csv"
    )
    assert "averaged, of 4, 12, 36" in capsys.readouterr().out
    assert 0 < pd.read_csv("rows.csv").spread.mean() < 0.1
