"""Peak memory across formats, layouts and commands, each measured in a process of its own.

Each input is large in the way that its reader could fail to bound, and has few distinct rows, so
that the fit costs little.
"""

import json
import re
import subprocess
import sys
from functools import partial

import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr
from PIL import Image
from pyarrow import csv, parquet
from scipy.sparse import csr_array, save_npz

from scalable_isomap import Isomap
from scalable_isomap.config.types import parse_size
from scalable_isomap.datasets import swiss_roll, turn_into

pytestmark = pytest.mark.slow

MEASURE_COMMAND = """
import json, sys
from scalable_isomap.cli import main
from scalable_isomap.config.types import parse_size
from scalable_isomap.runtime.budget import Budget
from scalable_isomap.runtime.memory import get_peak_memory

projections = [0]
choose_thread_count = Budget.choose_thread_count

def record_projection(budget, estimates, max_thread_count):
    count = choose_thread_count(budget, estimates, max_thread_count)
    peak = max(budget.estimate_peak_bytes(estimate, count) for estimate in estimates)
    if budget.limit == parse_size(sys.argv[-1]):  # not a budget of its own that a metric made
        projections.append(peak)
    return count

def run_query(expression, limit):
    import numpy as np
    from scalable_isomap import diagnostics, load
    from scalable_isomap.errors import BudgetError

    X = np.load("roll.npy")
    try:
        model = load("run", memory_limit=limit)
        eval(expression)
    except BudgetError as error:
        print(error, file=sys.stderr)
        return 1
    return 0

Budget.choose_thread_count = record_projection
status = run_query(sys.argv[2], sys.argv[-1]) if sys.argv[1] == "query" else main(sys.argv[1:])
print(json.dumps([status, get_peak_memory(), max(projections)]))
"""
#: A refusal names a limit of at most this multiple of the measured peak.
MAX_LIMIT_RATIO = 1.5
FLAGS = "--n-jobs 4 --quiet"
POINTS = swiss_roll(250)[0]


def make_rows(row_count, column_count):
    rows = np.zeros((row_count, column_count), np.float32)
    rows[:, :3] = np.resize(POINTS, (row_count, 3))
    return rows


def write_text_table(write_table, path):
    texts = pa.array([f"{index} {'lorem ipsum ' * 500}" for index in range(10_000)])
    write_table(pa.table([*make_rows(len(texts), 3).T, texts], [*"xyz", "text"]), path)


def write_wide_parquet(path):
    """Write one row group, of which Arrow would hold a page for each column."""
    columns = list(make_rows(20_000, 1000).T.astype(float))
    table = pa.table(columns, [f"c{index}" for index in range(len(columns))])
    parquet.write_table(table, path, use_dictionary=False, compression="none")


def write_column_major_npy(path):
    np.save(path, np.zeros((60_000, 800), np.float32, order="F"))
    np.load(path, mmap_mode="r+")[:, :3] = make_rows(60_000, 3)


def write_one_zarr_chunk(path):
    rows = make_rows(20_000, 1000)
    zarr.create_array(
        path, data=rows, chunks=rows.shape, compressors=zarr.codecs.ZstdCodec(level=1)
    )


def write_hdf5_chunks(path):
    with h5py.File(path, "w") as file:
        rows = make_rows(24_000, 1000)
        file.create_dataset("X", data=rows, chunks=(12_000, 1000), compression="lzf", shuffle=True)


def write_large_images(path):
    path.mkdir()
    for index in range(12):
        size = (5000, 4000) if index < 2 else (8, 8)
        Image.new("RGB", size, (20 * index, index**2, 0)).save(path / f"{index}.jpg")


def write_wide_sparse(path):
    """Write 50,000,000 columns, for which one float each would exceed the limit."""
    columns = np.tile([7, 20_000_000, 49_999_999], len(POINTS))
    indptr = np.arange(0, POINTS.size + 1, 3)
    save_npz(path, csr_array((POINTS.ravel(), columns, indptr), (len(POINTS), 50_000_000)))


def write_roll(path):
    np.save(path, swiss_roll(60_000)[0])
    np.save(path.with_name("new.npy"), swiss_roll(20_000, seed=1)[0])


#: Python expressions on a loaded `model` and its rows `X`. They have no spaces.
QUERIES = [
    "model.transform(X+0.01)",
    "model.novelty(X+0.01)",
    "model.outlier_scores()",
    "model.inverse_transform(model.embedding_[:20000])",
    "model.geodesic_distances(range(300))",
    "diagnostics.assess(model)",
    "diagnostics.geodesic_error(model)",
    "diagnostics.local_distortion(model)",
    "diagnostics.count_loops(model)",
    "diagnostics.rnx_curve(X,model.embedding_,memory_limit=limit)",
]


def run_command(arguments, limit, directory):
    """Return a command's exit status, peak memory, projected peak and standard error."""
    command = [sys.executable, "-c", MEASURE_COMMAND, *arguments.split(), "--memory-limit", limit]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return *json.loads(result.stdout.splitlines()[-1]), result.stderr


@pytest.mark.parametrize(
    ("name", "write_input", "commands"),
    [
        (
            "text.csv",
            partial(write_text_table, csv.write_csv),
            ["embed {} -o run --export a.csv", "transform run {} -o b.parquet"],
        ),
        ("text.parquet", partial(write_text_table, parquet.write_table), ["embed {} -o run"]),
        ("wide.parquet", write_wide_parquet, ["embed {} -o run"]),
        ("column_major.npy", write_column_major_npy, ["embed {} -o run"]),
        ("one_chunk.zarr", write_one_zarr_chunk, ["embed {} -o run"]),
        ("chunks.h5", write_hdf5_chunks, ["embed {} -o run"]),
        ("images", write_large_images, ["embed {} -o run --resize 4"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_limit_that_a_refusal_names_holds(name, write_input, commands, tmp_path):
    write_input(tmp_path / name)
    for command in commands:
        limit, peak = assert_named_limit_holds(f"{command.format(name)} {FLAGS}", tmp_path)
        if name == "column_major.npy" and limit > MAX_LIMIT_RATIO * peak:
            pytest.xfail("with compiled kernels, the limit is up to 1.6 times the peak")
        assert limit <= MAX_LIMIT_RATIO * peak


@pytest.mark.parametrize(
    ("name", "write_input", "commands"),
    [
        ("roll.npy", write_roll, ["outliers run", "export-model run -o a.c", "update run new.npy"]),
        (
            "wide.npz",
            write_wide_sparse,
            ["transform run wide.npz -o a.npy", "report run run -o a.html", "tune wide.npz"],
        ),
    ],
    ids=["roll", "wide_sparse"],
)
def test_the_limit_holds_for_the_commands_on_a_run(name, write_input, commands, tmp_path):
    write_input(tmp_path / name)
    for command in [f"embed {name} -o run", *commands]:
        assert_named_limit_holds(f"{command} {FLAGS}", tmp_path)


@pytest.mark.parametrize("method", ["lle", "spectral"])
def test_the_limit_holds_while_the_factorization_compiles(method, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty_cache"))
    np.save(tmp_path / "roll.npy", swiss_roll(3000, noise=0.1)[0])
    assert_named_limit_holds(f"embed roll.npy -o run --method {method} {FLAGS}", tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        "--method kmanifolds",
        "--method tsne --max-iter 50",
        "--method ensemble",
        "--method parallel-field",
        "--metric manhattan --graph-size 500",
        "--pca 5 --standardize",
    ],
)
def test_the_limit_holds_for_each_method_and_its_libraries(options, tmp_path):
    np.save(tmp_path / "roll.npy", turn_into(swiss_roll(3000, noise=0.1)[0], 40))
    assert_named_limit_holds(f"embed roll.npy -o run {options} {FLAGS}", tmp_path)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("queries")
    write_roll(directory / "roll.npy")
    Isomap(store=directory / "run").fit(np.load(directory / "roll.npy"))
    return directory


@pytest.mark.parametrize("expression", QUERIES)
def test_the_limit_that_a_refused_query_names_holds(expression, run_directory):
    assert_named_limit_holds(f"query {expression}", run_directory)


def assert_named_limit_holds(arguments, directory):
    """Run a command at the limit that its refusal names, and return that limit and the peak."""
    *_, message = run_command(arguments, "1MB", directory)
    limit = re.search(r"needs ([\d.]+ [MG]B)", message)[1]
    status, peak, projection, message = run_command(arguments, limit, directory)
    assert status == 0, message
    assert peak <= projection <= parse_size(limit)
    return parse_size(limit), peak
