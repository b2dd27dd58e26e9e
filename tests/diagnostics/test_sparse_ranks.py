import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from sklearn import manifold

from scalable_isomap.diagnostics import continuity, rnx_curve, trustworthiness
from scalable_isomap.errors import InputError


def make_sparse_rows(row_count):
    rng = np.random.default_rng(0)
    X = random_array((row_count, 400), density=0.02, rng=rng).toarray()
    X[:, 0] = rng.random(row_count)  # no row is empty, so no distances tie
    return X, X @ rng.standard_normal((400, 2))


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("column_count", [400, 2**33])
def test_rank_measures_of_sparse_rows_equal_scikit_learns(column_count, offset):
    X, Y = make_sparse_rows(300)
    rows = csr_array(X + offset * (np.arange(400) == 0))
    rows = csr_array((rows.data, rows.indices, rows.indptr), (300, column_count))
    assert trustworthiness(rows, Y, n_neighbors=7) == pytest.approx(
        manifold.trustworthiness(X, Y, n_neighbors=7)
    )
    assert continuity(rows, Y, n_neighbors=7) == pytest.approx(
        manifold.trustworthiness(Y, X, n_neighbors=7)
    )


def test_sampled_rnx_curve_of_sparse_rows_equals_that_of_dense_rows():
    X, Y = make_sparse_rows(5000)
    actual, expected = (rnx_curve(rows, Y, n_queries=50) for rows in (csr_array(X), X))
    assert actual.area == pytest.approx(expected.area)


def test_sparse_row_with_nan_is_named():
    X, Y = make_sparse_rows(100)
    X[42, 7] = np.nan
    with pytest.raises(InputError, match="row 42 "):
        trustworthiness(csr_array(X), Y)
