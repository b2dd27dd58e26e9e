import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from scalable_isomap import Isomap, cli, load
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.features.transformers import Standardize

TIMES = pd.date_range("2020-01-01", periods=300, freq="6h", name="time")
ALL_CELLS = turn_into(swiss_roll(300)[0], 6)
IS_SEA = np.array([True, False, True, True, True, False])
SEA_CELLS = ALL_CELLS[:, IS_SEA]
CUBE = xr.DataArray(
    np.where(IS_SEA, ALL_CELLS, np.nan).reshape(-1, 2, 3),
    dims=("time", "lat", "lon"),
    coords={"time": TIMES, "lat": [45.0, 46.0], "lon": [7.0, 8.0, 9.0]},
    name="sst",
)
WIND = np.linspace(0, 1, 300)
DATASET = xr.Dataset({"depth": CUBE[0].drop_vars("time"), "sst": CUBE, "wind": ("time", WIND)})


def read_values(X):
    rows = as_rows(X)
    return rows.read(slice(0, len(rows)))


def open_run(path):
    return xr.open_zarr(path, consolidated=False)


@pytest.mark.parametrize("chunks", [None, {"time": 70, "lon": 2}])
def test_cubes_and_datasets_are_flattened_without_their_masked_cells(chunks):
    dataset = DATASET.chunk(chunks) if chunks else DATASET
    assert_array_equal(read_values(dataset.sst), SEA_CELLS)
    assert_array_equal(read_values(dataset), np.column_stack([SEA_CELLS, WIND]))
    assert_array_equal(read_values(dataset.wind), WIND[:, None])


def test_a_cell_that_is_missing_only_at_first_is_kept(small_blocks):
    values = np.ones((5000, 2, 2))
    values[:-1, 0, 0] = np.nan
    assert as_rows(xr.DataArray(values)).shape == (5000, 4)


def test_a_text_variable_is_refused_by_name():
    with pytest.raises(InputError, match="variable 'site' holds"):
        as_rows(DATASET.assign(site=("time", ["a"] * 300)))


def test_a_fitted_mask_applies_to_new_input_in_any_order(tmp_path):
    fitted = Isomap(store=tmp_path / "run.zarr").fit(CUBE)
    assert_allclose(fitted.embedding_, Isomap().fit_transform(SEA_CELLS))
    reordered = CUBE[:9, ::-1].transpose("lon", "time", "lat")
    for model in (load(tmp_path / "run.zarr"), pickle.loads(pickle.dumps(fitted))):
        for X in (reordered, reordered.to_dataset(), CUBE.values[:9], SEA_CELLS[:9]):
            assert_allclose(model.transform(X), fitted.embedding_[:9], atol=1e-9)
    reconstructed = fitted.inverse_transform(fitted.embedding_[:9])
    assert_array_equal(np.isfinite(reconstructed), np.tile(IS_SEA, (9, 1)))
    paths = [str(tmp_path / name) for name in ("run.zarr", "new.nc", "new.npy")]
    reordered.to_netcdf(paths[1])
    assert cli.main(["transform", paths[0], paths[1], "-o", paths[2], "-q"]) == 0
    assert_allclose(np.load(paths[2]), fitted.embedding_[:9], atol=1e-6)


def test_the_variables_of_a_dataset_are_matched_by_name():
    model = Isomap().fit(DATASET)
    new = DATASET[["wind", "sst"]].isel(time=slice(9), lon=[2, 0, 1])
    assert_allclose(model.transform(new), model.embedding_[:9], atol=1e-9)
    with pytest.raises(InputError, match="'variable' has the value"):
        model.transform(new.rename(wind="rain"))


def test_pandas_output_keeps_the_time_index():
    for model in (Isomap(), make_pipeline(Standardize(), Isomap())):
        model.set_output(transform="pandas")
        assert model.fit_transform(CUBE).index.equals(TIMES)
        assert model.transform(CUBE[:9].transpose("lat", "lon", "time")).index.equals(TIMES[:9])


@pytest.mark.slow
def test_xarray_opens_a_run_with_the_coordinates_of_its_last_input(tmp_path):
    store = tmp_path / "run.zarr"
    seasons = TIMES.month.astype(str).to_numpy(object)
    model = Isomap(store=store, overwrite=True).fit(CUBE.assign_coords(season=("time", seasons)))
    embedding = open_run(store).embedding
    assert_array_equal(embedding, model.embedding_)
    assert_array_equal(embedding.time, TIMES)
    assert embedding.season.values.tolist() == seasons.tolist()

    model_times = xr.date_range("2000-02-01", periods=250, calendar="360_day", use_cftime=True)
    model.fit(CUBE[:250].assign_coords(time=model_times))
    assert list(open_run(store).coords) == ["time"]
    assert open_run(store).indexes["time"].equals(model_times)

    model.fit(pd.DataFrame(SEA_CELLS, TIMES.tz_localize("Etc/GMT-1")))
    assert_array_equal(open_run(store).time, TIMES - pd.Timedelta("1h"))

    model.fit(SEA_CELLS[:200])
    assert dict(open_run(store).sizes) == {"sample": 200, "axis": 2}
    assert sorted(path.name for path in store.iterdir()) == ["embedding", "work", "zarr.json"]


def test_a_coordinate_does_not_replace_an_array_that_a_user_added(tmp_path):
    store = tmp_path / "run.zarr"
    Isomap(store=store).fit(SEA_CELLS)
    zarr.open_group(store).create_array("time", data=np.arange(3))
    Isomap(store=store).fit(CUBE)
    assert_array_equal(zarr.open_group(store)["time"], [0, 1, 2])


def test_a_table_is_published_and_exported_with_its_time_and_label(tmp_path):
    frame = pd.DataFrame(SEA_CELLS, TIMES, list("abcd")).assign(state=["é", "off"] * 150)
    frame.to_csv(tmp_path / "log.csv")
    paths = [str(tmp_path / name) for name in ("log.csv", "run.zarr", "map.nc")]
    command = ["embed", paths[0], "-o", paths[1], "--export", paths[2], "--label", "state", "-q"]
    for _ in range(2):  # the second run is refused unless it writes the same bytes
        assert cli.main(command) == 0
    for dataset in (open_run(paths[1]), xr.load_dataset(paths[2], engine="netcdf4")):
        assert_array_equal(dataset.embedding, load(paths[1]).embedding_)
        assert_array_equal(dataset.embedding.time, TIMES)
        assert dataset.embedding.label.values.tolist() == frame.state.tolist()
