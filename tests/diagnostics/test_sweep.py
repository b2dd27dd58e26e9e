import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet, swiss_roll
from scalable_isomap.diagnostics import sweep_neighbors
from scalable_isomap.graph import neighbor_graph
from tests.cases import make_crossing_sheets


@pytest.mark.parametrize(("method", "seed"), [("isomap", 0), ("isomap", 1), ("ltsa", 2)])
def test_recommended_k_is_below_the_first_short_circuit(method, seed):
    X, truth = swiss_roll(1500, noise=0.45, seed=seed)
    neighbors = cdist(X, X).argsort(axis=1)[:, 1:31]
    # One turn of the roll has an arc length of over 40.
    is_short_circuit = np.abs(truth[neighbors, 0] - truth[:, :1]) > 20
    first_short_circuit_k = is_short_circuit.any(axis=0).argmax() + 1
    assert 5 < first_short_circuit_k < 30
    result = sweep_neighbors(X, method=method)
    assert result.recommended < first_short_circuit_k
    expected = {k: k >= first_short_circuit_k for k in (5, 6, 8, 10, 12, 15, 18, 22, 26, 30)}
    assert {trial.k: trial.has_short_circuits for trial in result.trials} == expected


def test_sweep_searches_once_and_counts_components_as_scipy_does(monkeypatch):
    searched_ks = []
    original_search = neighbor_graph.find_neighbors

    def record_search(*args, **kwargs):
        neighbors = original_search(*args, **kwargs)
        searched_ks.append(neighbors.k)
        return neighbors

    monkeypatch.setattr(neighbor_graph, "find_neighbors", record_search)
    X = bent_sheet(400)[0]
    ks = [2, 3, 8]
    result = sweep_neighbors(X, ks)
    assert searched_ks == [8]
    expected = [connected_components(kneighbors_graph(X, k))[0] for k in ks]
    assert [trial.components for trial in result.trials] == expected
    assert result.recommended == 8


def test_kmanifolds_sweep_has_class_accuracy_but_no_residual_variance():
    X, sheet_labels = make_crossing_sheets(800)
    result = sweep_neighbors(X, [10, 14], labels=sheet_labels, method="kmanifolds")
    assert [trial.k for trial in result.trials] == [10, 14]
    assert all(np.isnan(trial.residual_variance) for trial in result.trials)
    assert min(trial.accuracy for trial in result.trials) > 0.9  # chance is 0.5


def test_tune_selects_k_by_table_labels_and_writes_no_store(tmp_path, capsys):
    X, truth = bent_sheet(400)
    table = pd.DataFrame(X, columns=list("xyz")).assign(side=np.where(truth[:, 0] > 3, "a", "b"))
    table.to_csv(tmp_path / "sheet.csv", index=False)
    assert main(["tune", str(tmp_path / "sheet.csv"), "--label", "side", "--ks", "6,12", "-q"]) == 0
    *_, first_trial, second_trial, recommendation = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in (first_trial, second_trial)] == ["6", "12"]
    assert float(first_trial.split()[4]) > 0.95
    assert "separates the classes best" in recommendation
    assert [path.name for path in tmp_path.iterdir()] == ["sheet.csv"]
