import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import block_diag

from scalable_isomap.linalg import lobpcg
from scalable_isomap.linalg.lobpcg import run_lobpcg
from scalable_isomap.linalg.options import SolverOptions
from scalable_isomap.methods.laplacian.affinity import build_normalized_laplacian
from scalable_isomap.runtime.executor import ThreadExecutor
from tests.linalg.matrices import make_affinities


@settings(max_examples=10)
@given(count=st.integers(1, 12), decade_count=st.integers(0, 4), seed=st.integers(0, 99))
def test_smallest_eigenvalues_are_found_with_a_badly_scaled_diagonal(count, decade_count, seed):
    points, affinities = make_affinities(300, column_count=8, seed=seed)
    problem = build_normalized_laplacian(affinities, 10 ** (-decade_count * points[:, 0]))[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lobpcg, "ENTRIES_PER_TASK", 2000 if count == 1 else 10**6)
        vectors = run_lobpcg(problem, count, ThreadExecutor(2), SolverOptions())
    expected = np.linalg.eigvalsh(problem.matrix.toarray())[1 : count + 1]
    actual = vectors.T @ problem.multiply(vectors)
    np.testing.assert_allclose(actual, np.diag(expected), atol=1e-6 * expected[-1])


def test_weakly_coupled_components_converge_in_few_iterations(monkeypatch):
    components = [make_affinities(100, column_count=8, seed=seed)[1] for seed in range(12)]
    affinities = block_diag(components, "lil")
    bridges = np.arange(99, 1199, 100)
    affinities[bridges, bridges + 1] = affinities[bridges + 1, bridges] = 1e-4
    labels = np.arange(1200) // 100
    problem = build_normalized_laplacian(affinities.tocsr(), np.ones(1200), labels)[0]
    monkeypatch.setattr(lobpcg, "MAX_ITERATION_COUNT", 40)
    vectors = run_lobpcg(problem, 2, ThreadExecutor(1), SolverOptions())
    expected = np.linalg.eigh(problem.matrix.toarray())[1][:, 1:3]
    np.testing.assert_allclose(np.abs(vectors.T @ expected), np.eye(2), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        (SolverOptions(lobpcg_tolerance=1e-8), 1e-8),
        (SolverOptions(rejected_tolerance=1e-2, is_rejected=lambda vectors: True), 1e-2),
    ],
    ids=["accepted", "rejected"],
)
def test_iteration_stops_at_the_callers_tolerance(options, tolerance):
    problem = build_normalized_laplacian(make_affinities(300, column_count=8)[1], np.ones(300))[0]
    vectors = run_lobpcg(problem, 2, ThreadExecutor(1), options)
    products = problem.matrix @ vectors
    values = np.vecdot(vectors, products, axis=0)
    residual = np.linalg.norm(products - vectors * values, axis=0).max() / values[-1]
    assert tolerance / 100 < residual < 1.01 * tolerance
