"""An error names options in the caller's syntax, and its suggestion works when it is followed."""

import ast
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import scalable_isomap
from scalable_isomap.cli import main
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files

VALUES = np.random.default_rng(0).random((60, 3)).round(4)
ROWS = [",".join(map(str, row)) for row in VALUES]
TOTALS = ",".join(map(str, VALUES.sum(0).round(4)))
FLAG = re.compile(r"(?<![\w-])--[a-z]")


def add_column(name, cells):
    return [f"x,y,z,{name}", *(f"{row},{cell}" for row, cell in zip(ROWS, cells, strict=True))]


#: The lines of a file, and the suggestion in Python, on the command line and in a job file.
CASES = {
    "text": (
        add_column("rpm", [0.5, "fault", *VALUES[2:, 0]]),
        ('drop="rpm"', "--drop rpm", 'drop = "rpm"'),
    ),
    "shell characters": (
        add_column("cost in $", ["$3"] * 60),
        ('drop="cost in $"', "--drop 'cost in $'", 'drop = "cost in $"'),
    ),
    "comma in a name": (
        add_column('"cost, net"', ["$3"] * 60),
        ("drop=4", "--drop 4", "drop = 4"),
    ),
    "code": (
        add_column("depth", np.where(np.arange(60) % 9, VALUES[:, 0], -9999)),
        (
            'missing_values="depth=-9999"',
            "--missing-values depth=-9999",
            'missing_values = "depth=-9999"',
        ),
    ),
    "numeric header": (
        ["2019,2020,2021", *ROWS],
        ('header="yes"', "--header yes", 'header = "yes"'),
    ),
    "second header": (
        ["a,b,c", "1,2,3", "x,y,z", *ROWS],
        ("skip_rows=2", "--skip-rows 2", "skip_rows = 2"),
    ),
    "totals above a legend": (
        ["x,y,z", *ROWS, TOTALS, "", "x: east"],
        ("skip_footer=3", "--skip-footer 3", "skip_footer = 3"),
    ),
}


@pytest.fixture(params=CASES)
def suggestions(request, tmp_path, monkeypatch):
    """Write the case's file as table.csv, and return its suggestions."""
    monkeypatch.chdir(tmp_path)
    lines, expected = CASES[request.param]
    Path("table.csv").write_text("\n".join(lines))
    return expected


def test_python_is_given_a_keyword_argument_that_works(suggestions):
    with pytest.raises(InputError, match=re.escape(f"pass {suggestions[0]}")) as error:
        read_files("table.csv")
    assert not FLAG.search(str(error.value))
    name, _, literal = suggestions[0].partition("=")
    assert len(read_files("table.csv", **{name: ast.literal_eval(literal)}).rows) == 60


def test_the_command_is_given_a_flag_that_works(suggestions, capsys):
    command = ["embed", "table.csv", "-o", "run.zarr", "-q"]
    assert main(command) == 1
    assert f"pass {suggestions[1]}" in capsys.readouterr().err
    assert main([*command, *shlex.split(suggestions[1])]) == 0


def test_a_job_file_is_given_a_key_that_works(suggestions, capsys):
    job = 'input = "table.csv"\nstore = "run.zarr"\n'
    Path("job.toml").write_text(job)
    assert main(["run", "job.toml", "-q"]) == 1
    assert f"pass {suggestions[2]}" in capsys.readouterr().err
    Path("job.toml").write_text(job + suggestions[2])
    assert main(["run", "job.toml", "-q"]) == 0


def test_only_the_command_line_packages_have_a_literal_flag():
    root = Path(scalable_isomap.__file__).parent
    paths = [p for p in root.rglob("*.py") if p.relative_to(root).parts[0] not in ("cli", "config")]
    assert root / "io" / "files.py" in paths
    literals = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and FLAG.search(node.value)
    ]
    assert literals == []
