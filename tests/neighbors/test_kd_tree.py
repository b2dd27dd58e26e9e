"""The k-d tree's search of neighbor lists, which serves many queries for few neighbors."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests.helpers import build_test_graph


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("column_count", [1, 3, 6])
@pytest.mark.parametrize("has_ties", [False, True])
def test_many_queries_match_brute_force(k, column_count, has_ties):
    rng = np.random.default_rng(column_count)
    rows = 20 * rng.standard_normal((2300, column_count))
    rows = rows.round() if has_ties else rows
    index = build_test_graph(rows[:300], neighbors_algorithm="exact").index
    distances = cdist(rows[300:], index.get_rows(np.arange(len(index))))
    result = index.find_nearest(rows[300:], k)
    np.testing.assert_array_equal(result.indices, distances.argsort(kind="stable")[:, :k])
    np.testing.assert_allclose(result.distances, np.sort(distances)[:, :k], rtol=1e-12)
