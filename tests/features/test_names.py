import numpy as np
import pandas as pd
import pytest
import xarray as xr

from scalable_isomap import Isomap, load
from scalable_isomap.cli import main
from scalable_isomap.features.names import get_feature_name

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
SAMPLE_RATE = 12_000


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--features wavelet-energy --level 6 --rate 12000", "channel 2, 375–469 Hz"),
        ("--features spectrum --rate 12000", "channel 2, 422 Hz"),
        ("--features spectrum", "channel 2, 0.0352 cycles/sample"),
    ],
)
def test_strongest_feature_of_a_tone_is_named_by_its_channel_and_frequency(
    tmp_path, flags, expected
):
    signal = 0.01 * np.random.default_rng(0).standard_normal((20 * 512, 2))
    signal[:, 1] += np.sin(2 * np.pi * 420 * np.arange(len(signal)) / SAMPLE_RATE)
    np.save(tmp_path / "tone.npy", signal)
    run = str(tmp_path / "run.zarr")
    options = ["--window", "512", *flags.split(), "-q"]
    assert main(["embed", str(tmp_path / "tone.npy"), "-o", run, *options]) == 0
    model = load(run).model_
    strongest = model.row_index.get_rows(np.arange(20)).mean(axis=0).argmax()
    assert get_feature_name(model.input_metadata, int(strongest)) == expected


def test_window_samples_are_named_by_the_table_column(tmp_path):
    values = np.random.default_rng(0).random((200, 3))
    pd.DataFrame(values, columns=["a", "b", "c"]).to_csv(tmp_path / "signal.csv", index=False)
    run = str(tmp_path / "run.zarr")
    options = ["--window", "4", "--drop", "a", "-q"]
    assert main(["embed", str(tmp_path / "signal.csv"), "-o", run, *options]) == 0
    assert get_feature_name(load(run).model_.input_metadata, 5) == "c, sample 2"


def test_cells_of_a_cube_are_named_by_their_coordinates_after_masked_cells_are_dropped():
    values = np.random.default_rng(0).random((30, 2, 2))
    values[:, 0, 0] = np.nan
    coordinates = {"lat": [10, 20], "lon": [1.5, 2.5]}
    cube = xr.DataArray(values, dims=["time", "lat", "lon"], coords=coordinates)
    metadata = Isomap().fit(cube).model_.input_metadata
    assert get_feature_name(metadata, 1) == "lat 20, lon 1.5"
