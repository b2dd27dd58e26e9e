"""Each flag's text is parsed by the syntax of its declared type."""

import subprocess
import sys

import pytest

from scalable_isomap.cli import COMMANDS, build_parser, main


@pytest.mark.parametrize(
    ("flag", "text", "name", "expected"),
    [
        ("-k", "7", "n_neighbors", 7),
        ("-k", "connected", "n_neighbors", "connected"),
        ("-k", "null", "n_neighbors", None),
        ("-d", "3", "n_components", 3),
        ("-d", "0.05", "n_components", 0.05),
        ("-d", "1,2", "n_components", [1, 2]),
        ("-d", "auto", "n_components", "auto"),
        ("--radius", "5", "radius", 5),
        ("--reg", "1e-3", "reg", 0.001),
        ("--prune-shortcuts", "false", "prune_shortcuts", False),
        ("--prune-shortcuts", "True", "prune_shortcuts", True),
        ("--metric-params", '{"p": 3}', "metric_params", {"p": 3}),
        ("--landmarks", "all", "n_landmarks", "all"),
        ("--n-landmarks", "64", "n_landmarks", 64),
        ("--seed", "0", "random_state", 0),
        ("--memory-limit", "2e9", "memory_limit", "2e9"),
        ("--n-jobs", "-2", "n_jobs", -2),
        ("--scheduler", "tcp://host:8786", "client", "tcp://host:8786"),
        ("--rate", ".5", "rate", 0.5),
        ("--resize", "64", "resize", 64),
        ("--resize", "80x60", "resize", "80x60"),
        ("--sample-axis", "-1", "sample_axis", -1),
        ("--label", "4", "label", 4),
        ("--label", "007", "label", "007"),
        ("--label", "1e3", "label", "1e3"),
        ("--label", '"id"', "label", '"id"'),
        ("--drop", "1.50", "drop", "1.50"),
        ("--drop", "1_000", "drop", "1_000"),
        ("--drop", "1,serial", "drop", "1,serial"),
        ("--variable", "007", "variable", "007"),
        ("-o", "123", "store", "123"),
        ("-o", "null", "store", "null"),
    ],
)
def test_a_flag_value_has_the_declared_type(flag, text, name, expected):
    actual = getattr(build_parser().parse_args(["embed", "a.csv", flag, text]), name)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("embed a.csv -k 1.5", "an integer from 1 to 2048, or connected, or null, not '1.5'"),
        ("embed a.csv -d 2.0", "a positive integer or a fraction"),
        ("embed a.csv --radius nan", "a positive number"),
        ("embed a.csv --prune-shortcuts 1", "auto or true or false, not '1'"),
        ("embed a.csv --metric-params p=3", "a JSON object"),
        ("embed a.csv --memory-limit 0.5", "a size with a unit"),
        ("plan a.csv --workers 0", "a positive integer"),
        ("plan a.csv --worker-memory 8", "a size with a unit"),
        ("tune a.csv --ks 5,x", "positive integers"),
        ("transform a.zarr a.csv -o b.csv --min-span 0", "a positive "),
        ("transform a.zarr a.csv -o b.csv --false-alarm-rate 1", "a fraction between 0 and 1"),
    ],
)
def test_an_invalid_flag_value_exits_with_status_2(capsys, command_line, message):
    with pytest.raises(SystemExit) as exit_info:
        main(command_line.split())
    assert exit_info.value.code == 2
    assert f"must be {message}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", [module.__name__.rpartition(".")[2].replace("_", "-") for module in COMMANDS]
)
def test_help_prints_the_usage_without_importing_numpy(name):
    command = [sys.executable, "-X", "importtime", "-m", "scalable_isomap", name, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f" {name} " in result.stdout.splitlines()[0]
    assert "argparse" in result.stderr
    assert "numpy" not in result.stderr
