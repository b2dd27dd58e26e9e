"""Messages spell options in the syntax of the interface that was called."""

import ast
import pickle
import shlex
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from scalable_isomap.cli import build_parser, embed, main
from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.config.interface import Interface, get_interface, use_interface
from scalable_isomap.config.options import format_option
from scalable_isomap.errors import InputError

needs_posix_shell = pytest.mark.skipif(sys.platform == "win32", reason="cmd.exe quotes differently")


def format_in_each_interface(*arguments):
    spellings = []
    for interface in (Interface.PYTHON, Interface.COMMAND_LINE, Interface.JOB_FILE):
        with use_interface(interface):
            spellings.append(format_option(*arguments))
    return spellings


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["drop"], ["drop", "--drop", "drop"]),
        (["client"], ["client", "--scheduler", "client"]),
        (["drop", "rpm"], ['drop="rpm"', "--drop rpm", 'drop = "rpm"']),
        (["drop", ["id", 3]], ['drop=["id", 3]', "--drop id,3", 'drop = ["id", 3]']),
        (["n_neighbors", np.int64(5)], ["n_neighbors=5", "--n-neighbors 5", "n_neighbors = 5"]),
        (["n_jobs", -2], ["n_jobs=-2", "--n-jobs=-2", "n_jobs = -2"]),
        (["store", Path("a.zarr")], ['store="a.zarr"', "--store a.zarr", 'store = "a.zarr"']),
        (["skip_bad", True], ["skip_bad=True", "--skip-bad", "skip_bad = true"]),
        (["skip_bad", False], ["skip_bad=False", "no --skip-bad", "skip_bad = false"]),
        (["verbose", False], ["verbose=False", "--quiet", "verbose = false"]),
        (["radius", None], ["radius=None", "no --radius", "no radius"]),
        (
            ["prune_shortcuts", False],
            ["prune_shortcuts=False", "--prune-shortcuts false", "prune_shortcuts = false"],
        ),
    ],
)
def test_an_option_is_spelled_for_each_interface(arguments, expected):
    assert format_in_each_interface(*arguments) == expected


@needs_posix_shell
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("drop", "oil temp (°C)"),
        ("label", """it's "$HOME" \\n"""),
        ("time", "-t"),
        ("variable", "*DE_time"),
        ("metric_params", {"p": 3, "w": [0.5, 2], "squared": True}),
        ("n_components", [1, 2]),
        ("n_components", 0.05),
        ("reg", 1e-5),
    ],
)
def test_each_spelling_can_be_pasted_into_its_interface(name, value):
    python, command_line, job_file = format_in_each_interface(name, value)
    (keyword,) = ast.parse(f"f({python})", mode="eval").body.keywords
    assert (keyword.arg, ast.literal_eval(keyword.value)) == (name, value)
    arguments = build_parser().parse_args(["embed", "a.csv", *shlex.split(command_line)])
    assert getattr(arguments, name) == value
    assert tomllib.loads(job_file) == {name: value}


def test_one_error_names_the_options_as_each_caller_writes_them(tmp_path, capsys):
    with pytest.raises(InputError, match=r'^level requires features="wavelet-energy" or '):
        FeatureOptions(level=3)
    assert main(["embed", "a.csv", "--level", "3"]) == 1
    assert "error: --level requires --features wavelet-energy or " in capsys.readouterr().err
    (tmp_path / "job.toml").write_text('input = "a.csv"\nlevel = 3')
    assert main(["run", str(tmp_path / "job.toml")]) == 1
    assert 'error: level requires features = "wavelet-energy" or ' in capsys.readouterr().err


def test_a_command_sets_the_interface_of_existing_threads_and_restores_it(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        spellings = [pool.submit(format_option, "drop").result()]

        def run_failing_command(arguments):
            spellings.append(pool.submit(format_option, "drop").result())
            raise ZeroDivisionError

        monkeypatch.setattr(embed, "run", run_failing_command)
        with pytest.raises(ZeroDivisionError):
            main(["embed", "a.csv"])
        spellings.append(pool.submit(format_option, "drop").result())
    assert spellings == ["drop", "--drop", "drop"]


def test_overlapping_tasks_on_a_worker_keep_the_interface_until_the_last_one_ends():
    interface = pickle.loads(pickle.dumps(Interface.JOB_FILE))
    first_task = use_interface(interface)
    first_task.__enter__()
    with use_interface(interface):
        first_task.__exit__(None, None, None)
        assert get_interface() is Interface.JOB_FILE
    assert get_interface() is Interface.PYTHON
