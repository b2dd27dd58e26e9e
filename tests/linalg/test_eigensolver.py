import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import laplacian

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.linalg import banded, bicgstab, eigensolver, lobpcg
from scalable_isomap.linalg.eigensolver import ClusteredEigenvaluesError, Eigensolver
from scalable_isomap.linalg.multifrontal.symbolic import SymbolicFactorization
from scalable_isomap.linalg.options import SolverOptions
from scalable_isomap.linalg.problems import NormalEquations, SymmetricProblem
from scalable_isomap.methods.eigenproblem import make_eigensolver
from scalable_isomap.methods.laplacian.affinity import build_normalized_laplacian
from scalable_isomap.runtime.context import ExecutionContext
from tests.linalg.matrices import make_affinities, make_random_walk_laplacian


@pytest.fixture(params=["normal equations", "symmetric"])
def problem_and_points(request):
    points, matrix = make_random_walk_laplacian(700, 10, column_count=3)
    problem = NormalEquations(matrix, grounded_index=int(np.bincount(matrix.indices).argmax()))
    if request.param == "symmetric":
        return SymmetricProblem.from_zero_row_sums(problem.to_csr()), points
    return problem, points


@pytest.fixture(autouse=True)
def without_band_solver(monkeypatch):
    """Make these small problems take the strategies of large ones."""
    monkeypatch.setattr(eigensolver, "MAX_BANDED_SIZE", 0)


def make_factor_exceed_budget(monkeypatch):
    monkeypatch.setattr(SymbolicFactorization, "estimate_peak_bytes", lambda *_, **__: 10**15)


@pytest.mark.parametrize("strategy", ["banded", "direct", "iterative", "iterative fallback"])
def test_every_strategy_equals_the_dense_solution(problem_and_points, strategy, monkeypatch):
    problem, points = problem_and_points
    if strategy == "banded":
        monkeypatch.setattr(eigensolver, "MAX_BANDED_SIZE", len(points))
        monkeypatch.setattr(banded, "MAX_BAND_ENTRY_COUNT", len(points) ** 2)
        monkeypatch.delattr(eigensolver, "compute_nested_dissection")
    if strategy == "iterative":
        monkeypatch.setattr(eigensolver, "CHOLESKY_BREAK_EVEN_FLOPS", 0)
        monkeypatch.setattr(eigensolver, "FLOPS_PER_ITERATION", 1e-3)
    if strategy == "iterative fallback":
        make_factor_exceed_budget(monkeypatch)
    unused = ["BiCGStabSolver", "run_lobpcg"] if strategy == "direct" else ["MultifrontalFactor"]
    for name in unused:
        monkeypatch.delattr(eigensolver, name)
    eigenpairs = Eigensolver(ExecutionContext(), problem, points).compute_smallest_eigenpairs(3)
    values, vectors = np.linalg.eigh(problem.to_csr().toarray())
    np.testing.assert_allclose(eigenpairs.values, values[1:4], rtol=1e-6)
    np.testing.assert_allclose(np.abs(eigenpairs.vectors.T @ vectors[:, 1:4]), np.eye(3), atol=1e-4)


@pytest.mark.parametrize("is_tentative", [False, True])
def test_slow_iteration_gives_way_to_a_costly_factor_unless_tentative(is_tentative, monkeypatch):
    points, matrix = make_random_walk_laplacian(700, 10, column_count=3)
    problem = NormalEquations(matrix, grounded_index=int(np.bincount(matrix.indices).argmax()))
    monkeypatch.setattr(eigensolver, "COSTLY_LU_FLOPS", 100)
    monkeypatch.setattr(eigensolver, "FLOPS_PER_ITERATION", 1)
    monkeypatch.setattr(bicgstab, "MAX_ITERATION_COUNT", 3)
    options = SolverOptions(is_tentative=is_tentative)
    solver = Eigensolver(ExecutionContext(), problem, points, options)
    if is_tentative:
        with pytest.raises(ClusteredEigenvaluesError, match="BiCGSTAB"):
            solver.compute_smallest_eigenpairs(2)
    else:
        expected = np.linalg.eigvalsh(problem.to_csr().toarray())[1:3]
        np.testing.assert_allclose(solver.compute_smallest_eigenpairs(2).values, expected, 1e-6)


def test_second_call_reuses_the_factor(problem_and_points, monkeypatch):
    problem, points = problem_and_points
    solver = Eigensolver(ExecutionContext(), problem, points)
    solver.compute_smallest_eigenpairs(2)
    monkeypatch.delattr(eigensolver, "MultifrontalFactor")
    expected = np.linalg.eigvalsh(problem.to_csr().toarray())[1:7]
    np.testing.assert_allclose(solver.compute_smallest_eigenpairs(6).values, expected, rtol=1e-6)


def test_localized_null_vectors_that_stall_arpack_raise():
    """Each of 400 leaves is attached to a path by an edge whose weight is below the shift."""
    path_size = 12_000
    size = path_size + 400
    attachments = 30 * np.arange(400)
    sources = np.r_[: path_size - 1, path_size:size]
    targets = np.r_[1:path_size, attachments]
    weights = np.r_[np.ones(path_size - 1), 2e-14 * (1 + np.random.default_rng(0).random(400))]
    graph = csr_array((weights, (sources, targets)), (size, size))
    problem = SymmetricProblem.from_zero_row_sums(csr_array(laplacian(graph + graph.T)))
    solver = make_eigensolver(ExecutionContext(), problem, np.r_[:path_size, attachments][:, None])
    with pytest.raises(ClusteredEigenvaluesError, match=r"many null vectors.*; raise n_neighbors$"):
        solver.compute_smallest_eigenpairs(2)


def test_failure_of_both_strategies_raises_with_the_callers_hints(problem_and_points, monkeypatch):
    problem, points = problem_and_points
    make_factor_exceed_budget(monkeypatch)
    monkeypatch.setattr(bicgstab, "MAX_ITERATION_COUNT", 3)
    monkeypatch.setattr(lobpcg, "MAX_ITERATION_COUNT", 3)
    options = SolverOptions(convergence_hint="add edges", memory_hint="remove rows")
    expected = r"(?s)sparse factor.*remove rows.*not converge.* 3 iterations; add edges$"
    with pytest.raises(ConvergenceError, match=expected):
        Eigensolver(ExecutionContext(), problem, points, options).compute_smallest_eigenpairs(2)


def test_residual_above_max_residual_raises(problem_and_points):
    problem, points = problem_and_points
    options = SolverOptions(linear_solve_tolerance=0.1, lobpcg_tolerance=1e-3, max_residual=1e-6)
    with pytest.raises(ConvergenceError, match="residual norm"):
        Eigensolver(ExecutionContext(), problem, points, options).solve_iterative(2)


@pytest.mark.parametrize("strategy", ["solve_iterative", "solve_direct"])
def test_both_eigenvectors_of_a_repeated_eigenvalue_are_found(strategy):
    size = 600
    identity = np.eye(size)
    cycle = csr_array(2 * identity - np.roll(identity, 1, 0) - np.roll(identity, -1, 0))
    problem = SymmetricProblem.from_zero_row_sums(cycle)
    eigenpairs = getattr(
        Eigensolver(ExecutionContext(), problem, np.arange(size)[:, None]), strategy
    )(4)
    expected = 2 - 2 * np.cos(2 * np.pi * np.array([1, 1, 2, 2]) / size)
    np.testing.assert_allclose(eigenpairs.values, expected)


def test_laplacian_of_small_diameter_is_solved_by_plain_lanczos(monkeypatch):
    points, affinities = make_affinities(700, column_count=12)
    problem = build_normalized_laplacian(affinities, np.ones(700))[0]
    for name in ("MultifrontalFactor", "BiCGStabSolver", "run_lobpcg"):
        monkeypatch.delattr(eigensolver, name)
    values = Eigensolver(ExecutionContext(), problem, points).compute_smallest_eigenpairs(3).values
    expected = np.linalg.eigvalsh(laplacian(affinities.toarray(), normed=True))[1:4]
    np.testing.assert_allclose(values, expected)
