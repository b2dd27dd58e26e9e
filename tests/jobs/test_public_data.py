import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from scipy.spatial import procrustes
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from scalable_isomap.cli import main
from scalable_isomap.config.interface import Interface, use_interface
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files


@pytest.fixture
def embed_file(tmp_path, public_data):
    def run_embed(name, options=""):
        outputs = ["-o", str(tmp_path / "run.zarr"), "--export", str(tmp_path / "out.csv")]
        assert main(["embed", str(public_data / name), "-q", *outputs, *shlex.split(options)]) == 0
        table = pd.read_csv(tmp_path / "out.csv")
        return table[["dim_1", "dim_2"]].to_numpy(), table

    return run_embed


def test_bearing_faults_are_separated(embed_file):
    options = "--variable *DE_time --window 1024 --step 512 --features wavelet-entropy -k 8"
    points, table = embed_file("bearings", options + " --label-from file")
    assert cross_val_score(KNeighborsClassifier(5), points, table["label"]).mean() >= 0.85


def test_tenenbaums_roll_is_read_by_columns_and_unrolled(embed_file, public_data):
    points = embed_file("swiss_roll_data.mat", "--variable X_data")[0]
    assert procrustes(points, loadmat(public_data / "swiss_roll_data.mat")["Y_data"].T)[2] <= 1e-4


def test_a_loggers_export_embeds_on_its_four_readings(embed_file, public_data):
    points, table = embed_file("logger.csv")
    names = read_files(public_data / "logger.csv").layout.columns
    assert [name.split(",")[0] for name in names] == ["Temp", "RH", "Batt", "DewPt"]
    assert points.shape == (1000, 2) and table["time"][0] == "01/13/17 01:00:00 AM"


def test_a_loggers_12_hour_timestamps_give_daily_windows(embed_file):
    table = embed_file("logger.csv", "--window 24")[1]
    assert table["first_sample"].tolist() == list(range(0, 1000 - 23, 24))


def test_a_table_between_a_preamble_and_a_legend_has_every_hour_of_the_year(public_data):
    dataset = read_files(public_data / "formats" / "tmy_45.000_8.000_2005_2023.csv")
    assert (dataset.rows.shape, dataset.layout.time) == ((8760, 9), "time(UTC)")


def test_a_buoys_codes_raise_and_the_suggested_flags_embed_it(embed_file, public_data):
    name = "formats/46097h201908qc.txt"
    with (
        use_interface(Interface.COMMAND_LINE),
        pytest.raises(InputError, match='999 in column "MWD"') as error,
    ):
        read_files(public_data / name)
    flags = re.search(r"pass (.*) to treat", str(error.value))[1]
    assert flags.endswith("--columns WDIR,WSPD,PRES,ATMP,WTMP")
    points, table = embed_file(name, flags)
    assert points.shape == (4464, 2) and table["time"][1] == "2019-08-01 00:10:00"


def test_an_id_stops_the_run_and_missing_rows_keep_their_index(embed_file, public_data):
    with pytest.raises(InputError, match=r"column 1 of .* an id"):
        read_files(public_data / "breast-cancer-wisconsin.data")
    points, table = embed_file("breast-cancer-wisconsin.data", "--drop 1 --label 11")
    assert (len(points), np.isnan(points[:, 0]).sum(), set(table["label"])) == (699, 16, {2, 4})


def test_matlab_files_have_the_shapes_that_matlab_shows(public_data):
    coil = read_files(public_data / "COIL20.mat", label="Y").rows
    assert np.array_equal(coil.read(slice(0, 1440)), loadmat(public_data / "COIL20.mat")["X"])
    for name, shape in [("x_10_1", (10, 1)), ("x_1_10", (1, 10)), ("x_10_10", (10, 10))]:
        assert (
            read_files(public_data / "matlab_v73.mat", variable=name, sample_axis=0).rows.shape
            == shape
        )
