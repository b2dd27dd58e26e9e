import numpy as np
import pytest

from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet
from tests import gallery

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


def run_comparison(path, capsys, *flags):
    """Return the output's lines by their first word."""
    assert main(["tune", str(path), "--method", "all", "-q", *flags]) == 0
    return {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}


def test_parallel_field_is_recommended_for_a_u_shape(tmp_path, capsys):
    np.save(tmp_path / "u.npy", gallery.make_notched_roll(1200, notch_end=100)[0])
    lines = run_comparison(tmp_path / "u.npy", capsys)
    assert lines.keys() >= {"isomap", "lle", "modified", "ltsa", "hessian", "spectral"}
    assert "unreliable" in lines["isomap"]
    assert "--method parallel-field," in lines["recommended:"]
    assert [path.name for path in tmp_path.iterdir()] == ["u.npy"]


def test_methods_without_the_metric_are_listed_and_labels_decide(tmp_path, capsys):
    X, truth = bent_sheet(300)
    table = np.column_stack([X, truth[:, 0] > 3])
    np.savetxt(tmp_path / "sheet.csv", table, "%g", ",", header="x,y,z,side", comments="")
    lines = run_comparison(tmp_path / "sheet.csv", capsys, "--metric", "l1", "--label", "side")
    assert "not fitted: --metric has no meaning" in lines["ltsa"]
    assert "accuracy" in lines["method"]
    assert "separates the classes best" in lines["recommended:"]


def test_neighbor_counts_are_rejected_with_all_methods(capsys):
    assert main(["tune", "a.npy", "--method", "all", "--ks", "5,8"]) == 1
    assert "replace --ks by -k" in capsys.readouterr().err
