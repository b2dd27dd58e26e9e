import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalable_isomap.linalg.multifrontal import dissection, factorization, symbolic
from scalable_isomap.linalg.multifrontal.dissection import compute_nested_dissection
from scalable_isomap.linalg.multifrontal.factorization import MultifrontalFactor
from scalable_isomap.linalg.multifrontal.symbolic import SymbolicFactorization
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.executor import ThreadExecutor
from tests.linalg.matrices import make_random_walk_laplacian


@given(
    size=st.integers(8, 900),
    neighbor_count=st.integers(1, 7),
    is_symmetric=st.booleans(),
    coordinate_scale=st.sampled_from([1, 0]),
    is_parallel=st.booleans(),
)
def test_factor_solves_equal_lapack(
    size, neighbor_count, is_symmetric, coordinate_scale, is_parallel
):
    points, matrix = make_random_walk_laplacian(size, neighbor_count)
    if is_symmetric:
        matrix = (matrix.T @ matrix).tocsr()
    with pytest.MonkeyPatch.context() as patch:
        if is_parallel:
            patch.setattr(dissection, "MIN_PARALLEL_NODE_COUNT", 0)
            patch.setattr(symbolic, "MIN_PARALLEL_FLOPS", 0)
            patch.setattr(factorization, "MIN_PARALLEL_FACTOR_BYTES", 0)
            patch.setattr(blocks, "BLOCK_BYTES", 2**13)
        pattern = abs(matrix) + abs(matrix.T)
        tree = compute_nested_dissection(pattern, coordinate_scale * points, ThreadExecutor(2))
        factor = MultifrontalFactor(
            matrix,
            diagonal=np.full(size, 0.1),
            symbolic=SymbolicFactorization(tree, is_symmetric),
            threads=ThreadExecutor(2),
            store_chunk=BlockArray.from_array,
        )
    dense = matrix.toarray() + 0.1 * np.eye(size)
    vector = np.sin(np.arange(size))
    np.testing.assert_allclose(factor.solve(vector), np.linalg.solve(dense, vector), atol=1e-9)
    np.testing.assert_allclose(
        factor.solve(vector, transposed=True), np.linalg.solve(dense.T, vector), atol=1e-9
    )
