"""A command never destroys an input, and a command that fails leaves the finished run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from scalable_isomap import Isomap, load
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import StoreError
from scalable_isomap.runtime.storage.run import Run

SHEET = pd.DataFrame(bent_sheet(400)[0], columns=list("xyz"))


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    SHEET[:200].to_csv("data/a.csv", index=False)
    SHEET[200:].to_csv("data/b.csv", index=False)


def run_command(command):
    return main([*command.split(), "-q"])


def read_tree(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def assert_refused(command, message, capsys):
    before = read_tree()
    assert run_command(command) == 1
    assert message in capsys.readouterr().err
    assert read_tree() == before


@pytest.mark.parametrize(
    "inputs", ["data", "data/*.csv", "**/?.csv", "data/b.*", "data data/b.csv"]
)
def test_export_never_replaces_an_input(inputs, capsys):
    command = f"embed {inputs} -o run.zarr --export data/b.csv --overwrite"
    assert_refused(command, "an input", capsys)
    assert run_command("embed data -o run.zarr --export map.csv") == 0
    assert_refused(command, "an input", capsys)
    assert_refused(f"transform run.zarr {inputs} -o data/b.csv --overwrite", "an input", capsys)


def test_export_never_replaces_an_input_through_a_symbolic_link(capsys):
    Path("link").symlink_to("data", target_is_directory=True)
    assert_refused("embed link -o run.zarr --export data/b.csv --overwrite", "an input", capsys)
    assert_refused("embed data -o run.zarr --export link/b.csv --overwrite", "an input", capsys)


def test_recorded_export_among_the_inputs_is_skipped_until_it_is_edited(capsys):
    command = "embed data/** -o data/run.zarr --export data/map.csv"
    assert run_command(command) == run_command(command) == 0
    assert run_command(f"{command} -d 3 --overwrite") == 0
    assert len(pd.read_csv("data/map.csv")["dim_3"]) == 400
    SHEET.to_csv("data/map.csv", index=False)
    assert_refused(f"{command} --overwrite", "is an input", capsys)


def test_unrecorded_export_among_the_inputs_is_replaced_only_by_the_same_bytes(capsys):
    command = "embed data -o run.zarr --export data/map.csv --overwrite"
    assert run_command(command) == 0
    del zarr.open_array("run.zarr/embedding", mode="r+").attrs["job"]
    before = read_tree("data")
    assert run_command(f"{command} -d 3") == 1
    assert "is an input" in capsys.readouterr().err
    assert run_command(command) == 0
    assert read_tree("data") == before


def test_transform_runs_again_with_its_export_among_its_inputs():
    assert run_command("embed data -o run.zarr") == 0
    for _ in range(2):
        assert run_command("transform run.zarr data -o data/new.csv") == 0
        assert len(pd.read_csv("data/new.csv")) == 400


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("embed runs/1.zarr --variable embedding -d 1 -o runs/1.zarr", "an input"),
        ("embed runs/1.zarr/embedding -d 1 -o runs/1.zarr", "an input"),
        ("embed runs/1.zarr --variable embedding -d 1 -o runs/1.zarr/work/new", "an input"),
        ("embed runs/*.zarr --variable embedding -d 1 -o runs/1.zarr", "an input"),
        (
            "embed runs/1.zarr/embedding -o new.zarr --export runs/1.zarr/embedding/a.csv",
            "an input",
        ),
        ("embed data -o runs/1.zarr --export runs/1.zarr/a.csv", "inside the run"),
        ("transform runs/1.zarr data -o runs/1.zarr/work/a.csv", "inside the run"),
    ],
)
def test_output_never_overlaps_a_store_that_is_read(command, message, capsys):
    for name in ("1", "2"):
        Isomap(store=f"runs/{name}.zarr").fit(SHEET)
    assert_refused(f"{command} --overwrite", message, capsys)


def test_refused_export_leaves_the_finished_run(capsys):
    assert run_command("embed data -o run.zarr --export map.npy") == 0
    assert run_command("embed data -o run.zarr --export map.npy -d 3") == 1
    assert "--overwrite" in capsys.readouterr().err
    np.testing.assert_array_equal(load("run.zarr").embedding_, np.load("map.npy"))


def test_failed_publication_leaves_the_earlier_export(monkeypatch):
    def raise_store_error(*_):
        raise StoreError("simulated outage")

    assert run_command("embed data -o run.zarr --export map.npy") == 0
    monkeypatch.setattr(Run, "publish_embedding", raise_store_error)
    assert run_command("embed data -o run.zarr --export map.npy -d 3 --overwrite") == 1
    assert np.load("map.npy").shape == (400, 2)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "map.npy", "run.zarr"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data --standardize", "with other values of --standardize;"),
        ("data --drop z --pca 2", "with other values of --drop, --pca;"),
        ("data/a.csv", "of other input;"),
    ],
)
@pytest.mark.slow
def test_refusal_names_the_options_that_changed_the_rows(arguments, message, capsys):
    assert run_command("embed data -o run.zarr") == 0
    assert run_command(f"embed {arguments} -o run.zarr") == 1
    assert message in capsys.readouterr().err
    assert run_command(f"embed {arguments} -o run.zarr --overwrite") == 0
