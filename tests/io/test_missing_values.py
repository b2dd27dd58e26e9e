import re
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from scalable_isomap.cli import main
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files

VALUES = np.random.default_rng(0).random((300, 3)).round(4)


@pytest.fixture(params=["table.csv", "table.parquet", "array.npy"])
def write_values(request, tmp_path):
    def write_file(values):
        path = tmp_path / request.param
        frame = pd.DataFrame(values).add_prefix("v")
        if path.suffix == ".npy":
            np.save(path, values)
        else:
            (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
        return path

    return write_file


def insert_code(code, rows=slice(0, None, 7), values=VALUES):
    values = values.copy()
    values[rows, 1] = code
    return values


def read_values(path, **options):
    rows = read_files(path, **options).rows
    return rows.read(slice(0, len(rows)))


def parse_suggestion(message):
    return shlex.split(re.search(r"pass (--missing-values .*) to treat", message)[1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("code", [-9999, 999, -7999, 99, 999.9, -999.25, 1e20, 9.96921e36])
def test_an_undeclared_code_raises_and_the_suggested_option_masks_it(write_values, code, dtype):
    path = write_values(insert_code(code).astype(dtype))
    with pytest.raises(InputError, match=r'in column (2|"v1") \(43 cells\)') as error:
        read_files(path)
    suggestion = re.search(r'pass missing_values="(.*)" to treat', str(error.value))[1]
    values = read_values(path, missing_values=suggestion)
    assert_array_equal(values.astype(dtype), insert_code(np.nan).astype(dtype))


def test_a_code_among_integers_is_not_reported_as_an_id(write_values):
    path = write_values(insert_code(-9999, values=(20 * VALUES).astype("i2")))
    with pytest.raises(InputError, match="-9999 in column"):
        read_files(path)
    assert np.isnan(read_values(path, missing_values=-9999)).sum() == 43


@pytest.mark.parametrize("declared", [99, "2=99", {2: [98, 99]}, ["2=99", -1], "99,1=none"])
def test_codes_are_declared_for_all_columns_or_by_column(write_values, declared):
    values = read_values(write_values(insert_code(99)), missing_values=declared)
    assert_array_equal(values, insert_code(np.nan))


def test_a_columns_code_is_a_value_in_other_columns(write_values):
    values = insert_code(99) * [100, 1, 100]
    values[5, 0] = 99
    assert read_values(write_values(values), missing_values="2=99")[5, 0] == 99


@pytest.mark.parametrize("declared", ["none", "2=none"])
def test_none_keeps_the_values(write_values, declared):
    values = insert_code(-9999)
    assert_array_equal(read_values(write_values(values), missing_values=declared), values)


def test_a_column_of_codes_is_removed_and_a_mostly_missing_one_raises(write_values):
    path = write_values(insert_code(-9999, slice(None)))
    assert_array_equal(read_values(path, missing_values=-9999), VALUES[:, [0, 2]])
    with pytest.raises(InputError, match="200 of 300 rows have a missing value"):
        read_files(write_values(insert_code(-9999, slice(200))), missing_values=-9999)


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).integers(0, 100, (300, 40)).astype("u1"),
        np.random.default_rng(0).lognormal(4, 2, (300, 40)).round().clip(0, 999),
        np.random.default_rng(0).normal(0, 600, (300, 3)).round(1).clip(-999, 999),
        np.random.default_rng(0).pareto(1.2, (300, 300)).round(),
        99.0 * (VALUES > 0.8),
        insert_code(0) + np.array([0, 0, 50]),
        insert_code(-9999, 5),
    ],
    ids=["pixels", "counts", "saturation", "heavy tails", "switches", "zeros", "one outlier"],
)
def test_ordinary_values_are_not_codes(tmp_path, values):
    np.save(tmp_path / "array.npy", values.astype(float))
    assert_array_equal(read_values(tmp_path / "array.npy"), values)


def test_transform_applies_the_runs_codes_and_detects_new_ones(tmp_path, monkeypatch, capsys):
    def run_command(command, values):
        pd.DataFrame(values, columns=list("abc")).to_csv("table.csv", index=False)
        return main([*command.split(), "-q", "--overwrite"])

    monkeypatch.chdir(tmp_path)
    embed = "embed table.csv -o run.zarr --missing-values b=-7999"
    transform = "transform run.zarr table.csv -o new.npy"
    assert run_command(embed, insert_code(-7999)) == 0
    assert run_command(transform, insert_code(-7999)[:3]) == 0
    assert np.isnan(np.load("new.npy")).any(1).tolist() == [True, False, False]
    assert run_command(transform, insert_code(99)[:3]) == 0
    assert "99 in column" in capsys.readouterr().out
    assert run_command(transform, insert_code(-9999)[:3]) == 1
    suggestion = parse_suggestion(capsys.readouterr().err)
    assert suggestion == ["--missing-values", "b=-7999,b=-9999"]
    assert run_command(f"{transform} {' '.join(suggestion)}", insert_code(-9999)[:3]) == 0
    assert np.isnan(np.load("new.npy")).any(1).tolist() == [True, False, False]
