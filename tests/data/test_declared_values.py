from dataclasses import replace

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import ReadRequest
from scalable_isomap.io.files import read_dataset, read_files
from scalable_isomap.runtime.context import ExecutionContext

MEASUREMENTS = np.arange(60).reshape(20, 3) / 4 + 10
MEASUREMENTS[7, 1] = np.nan
ENCODINGS = {
    "packed": {"dtype": "int16", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -9999},
    "fill value": {"dtype": "float32", "_FillValue": 9.97e36},
    "missing value": {"dtype": "float64", "missing_value": -999.9, "_FillValue": None},
}


def read_all(rows):
    return rows.read(slice(0, len(rows)))


def make_dataset():
    return xr.Dataset({"X": (("time", "channel"), MEASUREMENTS)}, {"time": np.arange(20)})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zarr_store_from_xarray_is_decoded(tmp_path, zarr_format, encoding):
    path = tmp_path / "a.zarr"
    make_dataset().to_zarr(
        path, encoding={"X": ENCODINGS[encoding]}, zarr_format=zarr_format, consolidated=False
    )
    undecoded = xr.open_zarr(path, consolidated=False, mask_and_scale=False)["X"]
    for rows in (
        read_files(path).rows,
        as_rows(zarr.open_array(path / "X", mode="r")),
        as_rows(undecoded),
        as_rows(undecoded.compute()),
        as_rows(xr.open_zarr(path, consolidated=False)["X"]),
    ):
        assert_array_equal(read_all(rows), MEASUREMENTS)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_netcdf_file_from_xarray_is_decoded(tmp_path, encoding):
    path = tmp_path / "a.h5"
    make_dataset().to_netcdf(path, engine="netcdf4", encoding={"X": ENCODINGS[encoding]})
    assert_array_equal(read_all(read_files(path).rows), MEASUREMENTS)
    with h5py.File(path) as file:
        assert_array_equal(read_all(as_rows(file["X"])), MEASUREMENTS)
    with netCDF4.Dataset(path) as file:
        assert_array_equal(read_all(as_rows(file["X"])), MEASUREMENTS)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.array([1, 2, 3], "u1"), {"missing_value": [1, 3]}, [np.nan, 2, np.nan]),
        (np.array([1e20, 2, 3], "f4"), {"missing_value": 1e20}, [np.nan, 2, 3]),
        (np.array([-99, 2, 3], ">i2"), {"missing_value": np.bytes_("-99")}, [np.nan, 2, 3]),
        (np.array([255, 2, 3], "u1"), {"_FillValue": -1, "missing_value": "N/A"}, [255, 2, 3]),
        (np.array([-1, -2, 3], "i1"), {"_Unsigned": "true", "_FillValue": -1}, [np.nan, 254, 3]),
        (np.array([1, 2, 3], "u1"), {"scale_factor": np.float32([0.5])}, [0.5, 1, 1.5]),
    ],
)
def test_attributes_are_applied_in_every_spelling(tmp_path, stored, attributes, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("X", data=stored[None])
        dataset.attrs.update(attributes)
        assert_allclose(read_all(as_rows(dataset))[0], expected)


def test_a_scale_factor_that_is_not_one_number_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=MEASUREMENTS).attrs["scale_factor"] = [1, 2, 3]
    with pytest.raises(InputError, match=r"scale_factor of X in a\.h5"):
        read_files(tmp_path / "a.h5")


def test_the_summary_lists_the_applied_attributes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=np.eye(9)).attrs.update(_FillValue=-9.0, scale_factor=2)
    assert "-9.0 is missing, scale_factor is 2" in read_files(tmp_path / "a.h5").notes[1]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_fill_value_of_a_plain_zarr_array_is_a_measurement(tmp_path, zarr_format):
    zarr.create_array(tmp_path / "a.zarr", data=np.eye(9), zarr_format=zarr_format)
    assert_array_equal(read_all(read_files(tmp_path / "a.zarr").rows), np.eye(9))


@pytest.mark.parametrize("dtype", ["u1", "i4", "f8"])
def test_a_masked_dask_array_has_nan_when_read_and_when_copied(dtype):
    stored = np.arange(60, dtype=dtype).reshape(20, 3)
    rows = as_rows(da.ma.masked_equal(da.from_array(stored, chunks=(6, 2)), 22))
    expected = np.where(stored == 22, np.nan, stored)
    assert_array_equal(read_all(rows), expected)
    assert_array_equal(read_all(rows.materialize(ExecutionContext())), expected)


def test_a_run_that_was_fitted_on_packed_values_reads_new_files_packed(tmp_path):
    path = tmp_path / "a.zarr"
    make_dataset().to_zarr(path, encoding={"X": ENCODINGS["packed"]}, consolidated=False)
    layout = replace(read_files(path).layout, unpacks_values=False)
    dataset = read_dataset(ReadRequest(ExecutionContext(), ReadOptions(), layout), [str(path)])
    assert_array_equal(read_all(dataset.rows), (MEASUREMENTS - 10) * 4)
