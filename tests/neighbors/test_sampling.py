"""The bottom-k sample of distinct rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.neighbors.sampling import _find_smallest_keys, scan_input
from scalable_isomap.runtime.context import ExecutionContext


@given(st.lists(st.integers(0, 20)), st.integers(1, 25))
def test_the_smallest_keys_are_those_of_a_sorted_set(keys, count):
    expected = sorted(keys.index(key) for key in sorted(set(keys))[:count])
    assert _find_smallest_keys(np.array(keys, np.uint64), count).tolist() == expected


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("repeat", [np.tile, np.repeat], ids=["in_later_blocks", "adjacent"])
@pytest.mark.parametrize("sample_size", [300, 5000, 6000])
def test_the_sample_does_not_depend_on_repeated_rows(repeat, sample_size):
    values = np.random.default_rng(0).random(5000)
    repeated = np.r_[repeat(values, 4), np.nan, np.nan]
    expected, scan = (
        scan_input(
            ExecutionContext(), as_rows(each[:, None]).with_missing_allowed(), sample_size, 0
        )
        for each in (values, repeated)
    )
    assert len(scan.sample.rows) == min(sample_size, 5000)
    assert scan.is_complete == expected.is_complete == (sample_size >= 5000)
    assert scan.missing_row_count == 2
    np.testing.assert_array_equal(scan.sample.rows, expected.sample.rows)
    np.testing.assert_array_equal(scan.sample.rows[:, 0], repeated[scan.sample.row_indices])
