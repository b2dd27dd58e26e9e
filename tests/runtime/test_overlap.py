import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

from scalable_isomap import Isomap, load
from scalable_isomap.datasets import swiss_roll
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.storage.overlap import check_input_outside_store

ROWS = np.arange(60.0).reshape(20, 3)
OPENERS = {
    "array": lambda store: zarr.open_array(f"{store}/embedding"),
    "group member": lambda store: zarr.open_group(store)["embedding"],
    "dask": lambda store: 2 * da.from_zarr(f"{store}/embedding")[1:],
    "inlined dask": lambda store: da.from_zarr(f"{store}/embedding", inline_array=True),
    "xarray of dask": lambda store: xr.DataArray(da.from_zarr(f"{store}/embedding")),
    "xarray": lambda store: xr.open_zarr(store, consolidated=False)["embedding"],
}


def write_store(location):
    group = zarr.open_group(location, mode="w")
    group.create_array("embedding", data=ROWS, dimension_names=["row", "axis"])


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("protocol", ["", "file://", "memory://"])
def test_an_array_is_refused_only_inside_the_store(opener, protocol, tmp_path):
    store = f"{protocol}{tmp_path.as_posix()}/run.zarr"
    write_store(store)
    X = OPENERS[opener](store)
    with pytest.raises(InputError, match="never overwritten; choose another store"):
        check_input_outside_store(X, store)
    check_input_outside_store(X, store.removesuffix(".zarr"))
    check_input_outside_store(X, None)


def test_a_symbolic_link_to_the_store_is_refused(tmp_path):
    write_store(tmp_path / "run.zarr")
    (tmp_path / "link").symlink_to(tmp_path / "run.zarr")
    with pytest.raises(InputError, match="never overwritten"):
        check_input_outside_store(OPENERS["array"](tmp_path / "run.zarr"), tmp_path / "link")


def test_a_memory_map_is_refused_but_not_its_copy(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    with pytest.raises(InputError, match="never overwritten"):
        check_input_outside_store(X, tmp_path)
    check_input_outside_store(np.array(X), tmp_path)
    check_input_outside_store(da.from_array(np.array(X)), tmp_path)


def test_a_fit_refuses_its_store_as_input_and_leaves_it_intact(tmp_path):
    store = tmp_path / "run.zarr"
    expected = Isomap(store=store).fit_transform(swiss_roll(300)[0])
    with pytest.raises(InputError, match="never overwritten"):
        Isomap(store=store, overwrite=True).fit(zarr.open_array(store / "embedding", mode="r"))
    np.testing.assert_array_equal(load(store).embedding_, expected)
