import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap import Isomap, cli, load
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files

VALUES = turn_into(swiss_roll(600)[0], 6)
SPECTRA = xr.DataArray(
    VALUES, dims=("sample", "wavelength"), coords={"wavelength": 400.1 + np.arange(6)}
)
FIELD = xr.DataArray(
    VALUES.reshape(-1, 2, 3),
    dims=("time", "lat", "lon"),
    coords={"lat": [45.1, 45.2], "lon": [7.0, 8.0, 9.0]},
    name="field",
)
TIMES = np.arange(1500)[:, None]
SIGNAL = np.sin(TIMES * [0.1, 0.173, 0.05]) * [1, 3, 5] + [0, 10, 20]


def embed_file(path, *flags):
    store = path.with_name("run.zarr")
    assert cli.main(["embed", str(path), "-o", str(store), "-q", *flags]) == 0
    return load(store)


def test_a_data_array_is_aligned_by_its_coordinate(tmp_path):
    fitted = Isomap(store=tmp_path / "run.zarr").fit(SPECTRA)
    shuffled = SPECTRA[:20, [3, 0, 1, 5, 4, 2]]
    rounded = shuffled.assign_coords(wavelength=shuffled.wavelength.astype("f4"))
    for model in (fitted, load(tmp_path / "run.zarr"), pickle.loads(pickle.dumps(fitted))):
        for X in (SPECTRA[:20, ::-1], shuffled.T, shuffled.chunk(7), rounded, VALUES[:20]):
            assert_allclose(model.transform(X), fitted.embedding_[:20], atol=1e-9)


def test_other_or_ambiguous_coordinates_are_refused():
    model = Isomap().fit(SPECTRA)
    with pytest.raises(InputError, match=r"'wavelength' has the value 401\.1 where.*400\.1"):
        model.transform(SPECTRA.assign_coords(wavelength=SPECTRA.wavelength + 1))
    repeated = SPECTRA.assign_coords(wavelength=[1, 1, 2, 3, 4, 5])
    model.fit(repeated)
    assert_allclose(model.transform(repeated[:20]), model.embedding_[:20], atol=1e-9)
    with pytest.raises(InputError, match="repeats a value"):
        model.transform(repeated[:, ::-1])


def test_a_stacked_dimension_is_aligned_by_all_its_levels():
    model = Isomap().fit(FIELD.stack(cell=("lat", "lon")))
    X = FIELD[:20, ::-1].stack(cell=("lon", "lat"))
    assert_allclose(model.transform(X), model.embedding_[:20], atol=1e-9)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_column_names_and_text_coordinates_are_aligned_with_each_other():
    frame = pd.DataFrame(VALUES, columns=list("abcdef"))
    array = xr.DataArray(VALUES, dims=("sample", "channel"), coords={"channel": list("abcdef")})
    for training, X in ((frame, array[:20, ::-1]), (array, frame.iloc[:20, ::-1])):
        model = Isomap().fit(training)
        assert_allclose(model.transform(X), model.embedding_[:20], atol=1e-9)


@pytest.mark.parametrize("extension", ["zarr", "h5"])
@pytest.mark.parametrize("has_coordinates", [True, False])
def test_files_are_aligned_by_dimension_and_coordinate(tmp_path, extension, has_coordinates):
    first = FIELD if has_coordinates else FIELD.drop_vars(["lat", "lon"])
    second = (first[:, ::-1] if has_coordinates else first).transpose("lon", "lat", "time")
    for name, field in (("a", first), ("b", second)):
        if extension == "zarr":
            field.to_zarr(tmp_path / f"{name}.zarr", consolidated=False)
        else:
            field.to_netcdf(tmp_path / f"{name}.h5", engine="netcdf4")
    rows = read_files(tmp_path).rows
    assert_array_equal(rows.read(slice(0, len(rows))), np.vstack([VALUES, VALUES]))


def test_files_with_other_coordinates_are_matched_by_position(tmp_path):
    FIELD.to_zarr(tmp_path / "a.zarr", consolidated=False)
    FIELD.assign_coords(lon=[10.0, 11.0, 12.0]).to_zarr(tmp_path / "b.zarr", consolidated=False)
    dataset = read_files(tmp_path)
    assert_array_equal(dataset.rows.read(slice(600, 1200)), VALUES)
    assert "matched by position" in dataset.notes[1]


def test_a_run_on_a_file_aligns_new_files_and_arrays(tmp_path):
    FIELD.to_zarr(tmp_path / "a.zarr", consolidated=False)
    FIELD[:20, ::-1].to_zarr(tmp_path / "b.zarr", consolidated=False)
    model = embed_file(tmp_path / "a.zarr")
    expected = model.embedding_[:20]
    paths = [str(tmp_path / name) for name in ("run.zarr", "b.zarr", "b.npy")]
    assert cli.main(["transform", paths[0], paths[1], "-o", paths[2], "-q"]) == 0
    assert_allclose(np.load(paths[2]), expected, atol=1e-6)
    stacked = FIELD[:20, ::-1].stack(cell=("lat", "lon"))
    assert_allclose(model.transform(stacked), expected, atol=1e-9)
    with pytest.raises(InputError, match=r"samples of shape \(3, 2\).*\(2, 3\)"):
        model.transform(FIELD.values.transpose(0, 2, 1))


@pytest.mark.parametrize("flags", [[], ["--drop", "2"]])
def test_a_windowed_run_takes_windows_in_either_axis_order(tmp_path, flags):
    np.save(tmp_path / "signal.npy", SIGNAL)
    model = embed_file(tmp_path / "signal.npy", "--window", "8", "--step", "8", *flags)
    batch = SIGNAL[:40].reshape(5, 8, 3)
    for X in (SIGNAL[:40], SIGNAL[None, :40], batch, batch.transpose(0, 2, 1)):
        assert_allclose(model.transform(X), model.embedding_[:5], atol=1e-9)
    assert_array_equal(model.novelty(batch[:1]), model.novelty(SIGNAL[:8]))
    with pytest.raises(InputError, match=r"X has shape \(4, 10, 3\)"):
        model.transform(SIGNAL[:40].reshape(4, 10, 3))


def test_square_windows_are_refused_as_ambiguous(tmp_path):
    np.save(tmp_path / "signal.npy", SIGNAL)
    model = embed_file(tmp_path / "signal.npy", "--window", "3")
    with pytest.raises(InputError, match="time axis is ambiguous"):
        model.transform(SIGNAL[None, :3])
