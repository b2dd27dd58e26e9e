"""The memory and disk budgets. Peak memory is measured in a subprocess."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest

from scalable_isomap import Isomap
from scalable_isomap.config.types import parse_size
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import BudgetError, InputError
from scalable_isomap.runtime import cgroups, memory
from tests.cases import compute_min_r2

FIT_AT_MINIMUM_LIMIT = """
import json, re, sys
import numpy as np
from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.errors import BudgetError
from scalable_isomap.runtime.memory import get_peak_memory

X = np.load(sys.argv[1], mmap_mode="r")
model = eval(sys.argv[2])
try:
    model.set_params(memory_limit="1MB").fit(X)
except BudgetError as error:
    limit = re.search(r"needs (.+?B)", str(error))[1]
np.save(sys.argv[3], model.set_params(memory_limit=limit).fit_transform(X))
print(json.dumps([limit, get_peak_memory()]))
"""


@pytest.mark.parametrize(
    ("row_count", "column_count", "model"),
    [
        (600_000, 3, "Isomap()"),
        pytest.param(600_000, 3, "Isomap(graph_size='all')", marks=pytest.mark.slow),
        pytest.param(100_000, 800, "Isomap()", marks=pytest.mark.slow),
        pytest.param(8000, 3, "Isomap(n_landmarks='all')", marks=pytest.mark.slow),
        (100_000, 3, "LocallyLinearEmbedding(method='ltsa')"),
        # Its factor must go to disk.
        pytest.param(
            100_000,
            3,
            "LocallyLinearEmbedding(method='ltsa', graph_size='all')",
            marks=pytest.mark.slow,
        ),
        pytest.param(12_000, 1000, "LocallyLinearEmbedding(method='ltsa')", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_peak_memory_is_below_the_suggested_limit(row_count, column_count, model, tmp_path):
    X, truth = swiss_roll(row_count)
    rows = np.lib.format.open_memmap(
        tmp_path / "X.npy", "w+", np.float32, (row_count, column_count)
    )
    for block in np.array_split(np.arange(row_count), 10):
        rows[block] = turn_into(X[block], column_count)
    rows.flush()
    command = [
        sys.executable,
        "-c",
        FIT_AT_MINIMUM_LIMIT,
        tmp_path / "X.npy",
        model,
        tmp_path / "Y.npy",
    ]
    limit, peak = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert peak <= parse_size(limit)
    assert compute_min_r2(np.load(tmp_path / "Y.npy"), truth) >= 0.995


def make_uncomputable_array(shape):
    """Return a Dask array that raises an error if any block is computed."""
    return da.zeros(shape, chunks=(10**7, -1)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))


def test_oversized_job_is_refused_before_reading_with_a_sufficient_limit():
    with pytest.raises(BudgetError, match=r"needs [\d.]+ GB .* lower n_neighbors"):
        Isomap(memory_limit="2GB", graph_size="all").fit(make_uncomputable_array((10**8, 3)))


def test_job_larger_than_the_free_disk_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(BudgetError, match="of disk"):
        Isomap(store=tmp_path / "run").fit(make_uncomputable_array((10**5, 3)))


@pytest.mark.parametrize("shape", [(3 * 10**9, 1), (10, 10**7)])
def test_input_above_the_size_limits_is_refused(shape):
    with pytest.raises(InputError, match="over the limit"):
        Isomap().fit(make_uncomputable_array(shape))


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("1.5 GiB", 1.5 * 2**30), ("700m", 7e8), (5e8, 5e8)]
)
def test_sizes_parse_in_decimal_and_binary_units(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("statistics", "expected"),
    [("inactive_file 200", 500), ("inactive_file 200\nactive_file 400", 900)],
)
def test_free_memory_is_the_cgroup_limit_minus_unreclaimable_usage(
    statistics, expected, tmp_path, monkeypatch
):
    files = {"memory.max": "1000", "memory.current": "700", "memory.stat": statistics}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "list_cgroup_directories", lambda _: {tmp_path})
    assert memory.get_free_memory() == expected


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.cfs_quota_us": "200000\n", "cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_cgroup_quota_bounds_the_cpu_count(files, expected_count, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "list_cgroup_directories", lambda _: {tmp_path})
    monkeypatch.setattr(cgroups.os, "process_cpu_count", lambda: 64)
    assert cgroups.get_cpu_count.__wrapped__() == expected_count
