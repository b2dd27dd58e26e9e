import io
import subprocess
import sys
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from scalable_isomap import Isomap, load
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import EmbeddingWarning, InputError
from tests.signals import make_vibration, run_command


class ChunkedInput:
    """Standard input that delivers `chunk_size` bytes at a time."""

    def __init__(self, data, chunk_size):
        self.buffer = self
        self.source = io.BytesIO(data)
        self.chunk_size = chunk_size

    def read1(self, size):
        return self.source.read(min(size, self.chunk_size))


@pytest.fixture
def run_stream(monkeypatch, capsysbinary):
    def run(store, text, flags="", chunk_size=2**16, expected_status=0):
        capsysbinary.readouterr()
        monkeypatch.setattr(sys, "stdin", ChunkedInput(text.encode(), chunk_size))
        status = main(["transform", str(store), "-", "-o", "-", *flags.split()])
        output, errors = capsysbinary.readouterr()
        assert status == expected_status, errors
        return pd.read_csv(io.BytesIO(output)) if output else None, errors.decode()

    return run


def make_log(seed, sample_count):
    times = pd.date_range("2026-01-01", periods=sample_count, freq="s")
    table = pd.DataFrame(make_vibration(seed, 0.4, sample_count, 2), columns=["x", "y"])
    return table.assign(when=times, state="run")[["when", "y", "state", "x"]]


@pytest.fixture(scope="module")
def signal_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("signal")
    make_log(0, 4000).to_csv(directory / "log.csv", index=False)
    store = directory / "run.zarr"
    flags = "--window 32 --step 12 --features spectrum --pca 5 --label state --landmarks 32"
    run_command(f"embed '{directory / 'log.csv'}' -o '{store}' {flags}")
    return store


@pytest.fixture(scope="module")
def table_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    table = pd.DataFrame(bent_sheet(400)[0] + 50, columns=list("xyz")).assign(kind="=1+1")
    table.to_csv(directory / "rows.csv", index=False)
    store = directory / "run.zarr"
    flags = "--label kind --log1p --missing-values 9999 --landmarks 32"
    run_command(f"embed '{directory / 'rows.csv'}' -o '{store}' {flags}")
    return store


def assert_equals_batch(streamed, store, path):
    run_command(f"transform '{store}' '{path}' -o '{path.parent / 'batch.csv'}' --overwrite")
    expected = pd.read_csv(path.parent / "batch.csv").assign(source="stdin")
    pd.testing.assert_frame_equal(streamed, expected, atol=1e-8)


@pytest.mark.parametrize("chunk_size", [97, 2**16])
def test_windows_equal_the_batch_commands_across_gaps(
    signal_store, run_stream, tmp_path, chunk_size
):
    log = make_log(1, 500).drop(index=[*range(10, 15), *range(200, 230)])
    log.loc[333, "x"] = np.nan
    log.to_csv(tmp_path / "new.csv", index=False)
    streamed, _ = run_stream(signal_store, log.to_csv(index=False), chunk_size=chunk_size)
    assert streamed.first_sample[0] == 10
    assert_equals_batch(streamed, signal_store, tmp_path / "new.csv")


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,kind\n50.5,50,50.1,a\n50.25,,50,=b\n\n# note\n50,9999,50,c\n50,50.5,50,d",
        '\ufeffTitle\r\nkind;z;y;x\r\n"a;b";50;50;50\r\nc;50,5;50,25;50,125\r\n',
        "Title,,,\n,,,\nx,y,z,kind\n50.5,50,50.1,a\n51,50,50.5,b\n",
        "x\ty\tz\n[m]\t[m]\t[m]\n50.5\t50\t50.1\n51\t50\t50.5\n",
        "  x   y   z\n  50.5  50  50.1\n  51  50  50.5\n",
    ],
)
def test_rows_equal_the_batch_commands_in_any_dialect(table_store, run_stream, tmp_path, text):
    (tmp_path / "new.csv").write_bytes(text.encode())
    streamed, _ = run_stream(table_store, text, chunk_size=3)
    assert_equals_batch(streamed, table_store, tmp_path / "new.csv")


def test_each_malformed_line_is_reported_and_yields_nan(table_store, run_stream):
    lines = ["0,50", "50,50,50", "50,err,50", "50,50", "-7,50,50", '50,"50,50', "inf,50,50"]
    streamed, errors = run_stream(table_store, "\n".join([*lines, "50,50,50"]))
    assert streamed.novelty.notna().tolist() == [False, True, *[False] * 5, True]
    for fragment in ["line 1 ", "line 3 ", "'err'", "line 4 ", "log1p", "line 6 ", "line 7 "]:
        assert fragment in errors


@pytest.mark.parametrize(
    ("text", "message"),
    [("x,y,w\n1,2,3\n", "lacks the column"), ("1,2\n" * 200, "no row"), ("", "no row")],
)
def test_input_without_the_runs_columns_is_refused(table_store, run_stream, text, message):
    streamed, errors = run_stream(table_store, text, expected_status=1)
    assert streamed is None and message in errors


def test_alarms_open_at_the_minimum_span_and_close_after_it(table_store, run_stream):
    healthy = ",".join(map(str, bent_sheet(400)[0][0] + 50))
    lines = [healthy, "500,1,1", healthy, *["500,1,1"] * 3, healthy, *["500,1,1"] * 2]
    _, errors = run_stream(table_store, "\n".join(lines), "--min-span 2", chunk_size=5)
    alarms = [line.split(": ")[:2] for line in errors.splitlines() if line.startswith("alarm")]
    assert alarms == [
        ["alarm opened", "rows 4 to 5"],
        ["alarm closed", "rows 4 to 6"],
        ["alarm opened", "rows 8 to 9"],
        ["alarm closed", "rows 8 to 9"],
    ]


def test_a_file_is_transformed_to_standard_output(table_store, capsysbinary):
    run_command(f"transform '{table_store}' '{table_store.parent / 'rows.csv'}' -o -")
    table = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out))
    assert_allclose(table[["dim_1", "dim_2"]], load(table_store).embedding_)


@pytest.mark.slow
def test_a_line_is_answered_while_the_pipe_is_open(table_store):
    command = [sys.executable, "-m", "scalable_isomap", "transform", table_store, "-", "-o", "-"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root) as pipe:
        pipe.stdin.write(b"x,y,z\n500,1,1\n")
        pipe.stdin.flush()
        assert pipe.stdout.readline().startswith(b'"dim_1"')
        assert b"true" in pipe.stdout.readline()
    assert pipe.returncode == 0


@settings(max_examples=4)
@given(cuts=st.lists(st.integers(0, 300), max_size=8))
def test_pushes_of_any_sizes_equal_transform_and_novelty(signal_store, cuts):
    model = load(signal_store)
    signal = make_vibration(2, 0.4, 300, 2)
    signal[150, 0] = np.nan
    stream = model.stream()
    batches = [stream.push(signal[a:b]) for a, b in pairwise([0, *sorted(cuts), 300])]
    assert_allclose(np.vstack([b.embedding for b in batches]), model.transform(signal), atol=1e-9)
    assert_allclose(np.concatenate([b.novelty for b in batches]), model.novelty(signal))


def test_memory_does_not_grow_with_the_stream(signal_store):
    stream = load(signal_store).stream()
    signal = make_vibration(3, 0.4, 5000, 2)
    stream.push(signal)
    tracemalloc.start()
    for _ in range(10):
        stream.push(signal)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < signal.nbytes


def test_a_vector_is_one_row_and_an_invalid_row_yields_nan():
    X = pd.DataFrame(bent_sheet(200)[0], columns=list("xyz"))
    model = Isomap(n_landmarks=16).fit(X)
    stream = model.stream()
    assert_allclose(stream.push(X.iloc[3][::-1]).embedding, model.embedding_[3:4])
    with pytest.warns(EmbeddingWarning, match="sample 2 gives NaN"):
        batch = stream.push([X.iloc[4].tolist(), [np.inf, 0, 0]])
    assert_allclose(batch.embedding, [model.embedding_[4], [np.nan, np.nan]])
    with pytest.raises(InputError, match="2 values each"):
        stream.push([1, 2])
