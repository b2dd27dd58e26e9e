import numpy as np
import pytest

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.linalg import krylov
from scalable_isomap.linalg.krylov import compute_largest_eigenpairs


@pytest.mark.parametrize("rank", [2, 40, 400])
def test_block_lanczos_returns_the_algebraically_largest_eigenvalues(rank):
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((400, rank)))[0]
    spectrum = (-0.8) ** np.arange(1, rank + 1)
    matrix = basis * spectrum @ basis.T
    values, vectors = compute_largest_eigenpairs(matrix.__matmul__, 400, 3, 3)
    np.testing.assert_allclose(values, np.sort(np.r_[spectrum, 0, 0])[::-1][:3], atol=1e-9)
    assert abs(vectors[:, 0] @ basis[:, 1]) == pytest.approx(1)


def test_block_lanczos_raises_with_the_callers_hint_when_not_converged(monkeypatch):
    monkeypatch.setattr(krylov, "MAX_ITERATION_COUNT", 2)
    matrix = np.diag(np.linspace(1, 2, 400))
    with pytest.raises(ConvergenceError, match=r"400 × 400 .* in 2 block Lanczos .*; lower n$"):
        compute_largest_eigenpairs(matrix.__matmul__, 400, 3, 3, convergence_hint="lower n")
