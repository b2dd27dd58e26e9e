"""The band factorization, beside a dense solve."""

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from scalable_isomap.linalg.banded import BandFactor, find_narrow_ordering


@pytest.mark.parametrize("transposed", [False, True])
def test_a_shuffled_band_matrix_is_solved_as_a_dense_one(transposed):
    rng = np.random.default_rng(0)
    band = np.triu(np.tril(rng.normal(size=(300, 300)), 3), -2)
    order = rng.permutation(300)
    matrix = band[np.ix_(order, order)]
    diagonal, vector = rng.normal(5, size=(2, 300))
    ordering = find_narrow_ordering(csr_array(abs(matrix) + abs(matrix.T)))
    assert ordering.bandwidth <= 6
    solution = BandFactor(csr_array(matrix), ordering, diagonal).solve(vector, transposed)
    shifted = matrix + np.diag(diagonal)
    expected = np.linalg.solve(shifted.T if transposed else shifted, vector)
    np.testing.assert_allclose(solution, expected, atol=1e-10)


def test_a_random_graph_has_no_narrow_ordering():
    edges = random_array((1000, 1000), density=0.01, format="csr", rng=0)
    assert find_narrow_ordering(edges + edges.T) is None
