"""The scan of inverted lists, against sorting all distances."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scalable_isomap.neighbors.list_scan import scan_lists
from scalable_isomap.runtime.arrays import BlockArray


class ChunkedArray(BlockArray):
    """Yields its rows chunk by chunk, as an array on disk does."""

    def __init__(self, values, chunk_height):
        super().__init__(values.shape, values.dtype, (chunk_height, values.shape[1]))
        self._read = values.__getitem__


@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 40),
    chunk_height=st.sampled_from([7, 64, 1000]),
    case=st.sampled_from(["normal", "tied", "offset", "two scales"]),
)
def test_scan_finds_the_nearest_points_of_the_probed_lists(seed, count, chunk_height, case):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((500, 12))
    rows = {
        "normal": rows,
        "tied": np.sign(rows),
        "offset": rows + 1e5,
        "two scales": rows + 1e5 * rng.integers(2, size=(500, 1)),
    }[case].astype(np.float32)
    points = rows[:300]
    queries = rows[290:, :9]
    offsets = np.r_[0, np.sort(rng.choice(np.arange(1, 300), 7, replace=False)), 300]
    lists = rng.permuted(np.tile(np.arange(8, dtype=np.int32), (len(queries), 1)), axis=1)[:, :3]

    nearest = scan_lists(ChunkedArray(points, chunk_height), offsets, queries, lists, count)

    distances = cdist(queries, points[:, :9])
    point_lists = np.repeat(np.arange(8), np.diff(offsets))
    distances[(lists[:, :, None] != point_lists).all(axis=1)] = np.inf
    actual = np.where(nearest < 0, np.inf, np.take_along_axis(distances, nearest, axis=1))
    np.testing.assert_allclose(actual, np.sort(distances, axis=1)[:, :count], rtol=1e-3)
    assert all(len(set(row[row >= 0])) == np.count_nonzero(row >= 0) for row in nearest)
