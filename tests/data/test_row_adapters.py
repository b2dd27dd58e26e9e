import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.context import ExecutionContext

X = np.random.default_rng(0).random((3000, 3))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("is_default", [True, False])
def test_a_persisted_dask_array_is_computed_by_its_own_client(is_default):
    options = {"processes": False, "n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(**options, protocol="tcp", set_as_default=is_default) as client:
        rows = as_rows(2 * client.persist(da.from_array(X, chunks=(700, 2))))
        assert_array_equal(rows.read(slice(5, 900)), 2 * X[5:900])
        assert_array_equal(rows.materialize(ExecutionContext()).read(slice(0, len(X))), 2 * X)


def test_a_zarr_array_that_lost_a_chunk_is_refused(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(1000, 3))
    (tmp_path / "a.zarr/c/2/0").unlink()
    for rows in (as_rows(array), pickle.loads(pickle.dumps(as_rows(array)))):
        with pytest.raises(InputError, match=r"a\.zarr lacks 1 chunk.*\[2000:3000, 0:3\]"):
            rows.read(slice(0, len(X)))


def test_a_container_of_arrays_is_refused_with_their_names():
    group = zarr.create_group({})
    group.create_array("signal", data=X)
    with pytest.raises(InputError, match=r"select one of \['signal'\]"):
        as_rows(group)


def test_allowing_missing_values_leaves_the_original_rows_unchanged():
    rows = as_rows(X)
    assert rows.with_missing_allowed().allows_missing
    assert not rows.allows_missing
