import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

from scalable_isomap.data.sparse_columns import hash_columns, take_columns


def test_hashing_the_columns_of_wide_rows_preserves_their_distances():
    values = np.random.default_rng(0).uniform(size=(20, 3000))
    narrow = csr_array(values)
    wide = csr_array((narrow.data, 10**6 * narrow.indices.astype(int), narrow.indptr), (20, 2**32))
    np.testing.assert_allclose(pdist(hash_columns(wide).toarray()), pdist(values), rtol=0.02)


def test_columns_of_very_wide_sparse_rows_are_taken_in_the_given_order():
    wide = csr_array(([1.0, 2.0, 3.0], [5, 2**40, 5], [0, 2, 3]), (2, 2**41))
    taken = take_columns(wide, np.array([2**40, 7, 5, 2**40 + 1, 5]))
    np.testing.assert_array_equal(taken.toarray(), [[2, 0, 1, 0, 1], [0, 0, 3, 0, 3]])
