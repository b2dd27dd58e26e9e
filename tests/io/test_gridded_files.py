import netCDF4
import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from tests.io.reading import read_column, read_values

TIMES = pd.date_range("1999-12-31", periods=8, freq="90min")
FIELD = xr.DataArray(
    np.random.default_rng(0).uniform(270, 300, (8, 2, 3)),
    dims=("time", "lat", "lon"),
    coords={"time": TIMES, "lat": [1.0, 2.0], "lon": [5.0, 6.0, 7.0]},
    name="sst",
)
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 285.0, "_FillValue": -32767}


@pytest.mark.parametrize("unlimited_dims", [[], ["time"]])
@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
def test_netcdf_is_decoded_as_xarray_decodes_it(tmp_path, file_format, unlimited_dims):
    dataset = FIELD.where(FIELD.lon < 7).to_dataset()
    dataset["time_bounds"] = (("time", "side"), np.column_stack([TIMES, TIMES]))
    dataset.coords["area"] = (("lat", "lon"), np.ones((2, 3)))
    dataset.time.attrs["bounds"] = "time_bounds"
    hours = {"units": "hours since 1900-01-01", "dtype": "f8"}
    encoding = {"sst": PACKING, "time": hours, "time_bounds": hours}
    path = tmp_path / "a.nc"
    dataset.to_netcdf(path, format=file_format, encoding=encoding, unlimited_dims=unlimited_dims)
    expected = xr.load_dataset(path).sst.values[:, :, :2].reshape(8, 4)
    assert_allclose(read_values(path), expected, rtol=1e-12)
    assert read_column(path, "time") == list(map(str, TIMES))


def test_a_group_takes_its_time_from_an_outer_group_in_any_calendar(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", 3)
        file.createDimension("x", 2)
        time = file.createVariable("t", "i4", ("t",))
        time.setncatts({"units": "days since 2001-02-29", "calendar": "360_day"})
        time[:] = [0, 1, 2]
        file.createGroup("run").createVariable("u", "f4", ("t", "x"))[:] = np.eye(3, 2)
    assert_array_equal(read_values(tmp_path / "a.nc"), np.eye(3, 2))
    days = [text[:10] for text in read_column(tmp_path / "a.nc", "time")]
    assert days == ["2001-02-29", "2001-02-30", "2001-03-01"]


def test_times_and_labels_of_several_files_are_stacked(tmp_path):
    dataset = FIELD.to_dataset().assign(phase=("time", np.arange(8)))
    dataset.isel(time=slice(3)).to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    dataset.isel(time=slice(3, 8)).to_netcdf(tmp_path / "b.nc")
    assert read_column(tmp_path, "time", label="phase") == list(map(str, TIMES))
    assert read_column(tmp_path, "label", label="phase") == list("01234567")


def test_a_truncated_netcdf_3_file_is_refused(tmp_path):
    FIELD.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    (tmp_path / "a.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cannot read a\.nc"):
        read_files(tmp_path / "a.nc")


def test_a_mask_that_varies_by_row_gets_a_working_suggestion(tmp_path):
    values = FIELD.values.reshape(8, 6).copy()
    values[1:, 4] = np.nan
    values[5:, 1] = np.nan
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match="drop_incomplete=True to embed the 4 of 6 columns"):
        read_files(tmp_path / "a.npy")
    actual = read_values(tmp_path / "a.npy", drop_incomplete=True)
    assert_array_equal(actual, values[:, [0, 2, 3, 5]])


@pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_has_a_row_for_each_volume_or_voxel(tmp_path, name, image_type):
    image = image_type(np.random.default_rng(0).normal(size=(2, 3, 4, 5)), np.eye(4))
    image.set_data_dtype(np.int16)  # saved with a slope and an intercept
    image.header.set_xyzt_units("mm", "msec")
    image.header.set_zooms((1, 1, 1, 500))
    path = tmp_path / name
    image.to_filename(path)
    voxels = nibabel.load(path).get_fdata().reshape(24, 5)
    assert_array_equal(read_values(path), voxels.T)
    assert read_column(path, "time") == [0, 0.5, 1, 1.5, 2]
    assert_array_equal(read_values(path, variable="voxels"), voxels)
    assert read_column(path, "j", variable="voxels")[:9] == [0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_single_nifti_volumes_are_stacked(tmp_path):
    volumes = np.arange(48, dtype=np.int16).reshape(2, 2, 3, 4)
    for index, volume in enumerate(volumes):
        nibabel.Nifti1Image(volume, np.eye(4)).to_filename(tmp_path / f"{index}.nii")
    assert_array_equal(read_values(tmp_path), volumes.reshape(2, 24))
