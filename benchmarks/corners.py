"""Time corner-case inputs at several sizes, beside scikit-learn where it can run them.

    python benchmarks/corners.py ROWS [--methods isomap,lle] [--only WORD] [--sides ours,peer]

scikit-learn's Isomap needs N² memory, so above 10,000 rows Isomap's peer is baseline.py.
The side "command" is the whole of `scalable-isomap embed`, from a saved file to a stored run.
"""

import argparse
import multiprocessing
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf

import numpy as np
import psutil
import zarr
from baseline import fit_landmark_isomap
from harness import EMBED_COMMAND, measure_call, print_header, print_row
from scipy.sparse import csr_array, issparse, save_npz
from sklearn import manifold, preprocessing

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.datasets import swiss_roll, turn_into

#: A faster call is timed five times and the best is kept, since noise would hide the difference.
MIN_SINGLE_RUN_SECONDS = 1.2
#: Seconds that a process may take to start, and again to compile.
SETUP_TIMEOUT = 300
#: Above this row count, scikit-learn's dense Isomap and default eigensolver are impractical.
MAX_DENSE_PEER_ROW_COUNT = 10_000
#: Rows of the fit that compiles the kernels before the timed one.
WARM_UP_ROW_COUNT = 2100


def make_roll(row_count, column_count=3):
    X, _ = swiss_roll(row_count, seed=7)
    return X if column_count == 3 else turn_into(X, column_count).astype(np.float32)


def make_blobs(row_count, blob_count, column_count, standard_deviation):
    rng = np.random.default_rng(7)
    centers = rng.random((blob_count, column_count))
    noise = standard_deviation * rng.standard_normal((row_count, column_count))
    return centers[np.arange(row_count) % blob_count] + noise


def make_nonuniform_disk(row_count):
    """Return a curved disk whose density falls a millionfold from its center."""
    rng = np.random.default_rng(7)
    radius = 10 ** rng.uniform(-3, 0, row_count)
    angle = rng.uniform(0, 2 * np.pi, row_count)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), radius**2])


def make_word_counts(row_count, vocabulary_size=30_000, document_length=40):
    """Return sparse word counts of documents whose vocabulary drifts with a latent topic."""
    rng = np.random.default_rng(7)
    topics = rng.integers(vocabulary_size, size=(row_count, 1))
    is_topical = rng.random((row_count, document_length)) < 0.7
    words = (topics * is_topical + rng.zipf(1.3, (row_count, document_length))) % vocabulary_size
    documents = np.repeat(np.arange(row_count, dtype="i4"), document_length)
    return csr_array(
        (np.ones(words.size), (documents, words.ravel().astype("i4"))), (row_count, vocabulary_size)
    )


def make_column_chunked_zarr(row_count):
    data = make_roll(row_count, 40)
    return zarr.create_array(tempfile.mkdtemp(".zarr"), data=data, chunks=(row_count, 1))


@dataclass(frozen=True)
class Case:
    #: A function of the row count.
    make_input: Callable
    #: The estimator's parameters. A value may be a function of the row count.
    parameters: dict = field(default_factory=dict)
    max_row_count: float = inf


CASES = {
    "roll": Case(make_roll),
    "clustered": Case(partial(make_blobs, blob_count=30, column_count=10, standard_deviation=0.05)),
    "uneven density": Case(make_nonuniform_disk),
    "sorted rows": Case(lambda n: make_roll(n)[np.argsort(make_roll(n)[:, 0])]),
    "half repeated": Case(lambda n: np.tile(make_roll(n // 2), (2, 1))),
    "many components": Case(lambda n: make_blobs(n, min(n // 20, 5000), 3, 1e-4)),
    "20 columns": Case(partial(make_roll, column_count=20)),
    "50,000 columns": Case(partial(make_roll, column_count=50_000), max_row_count=5000),
    "high dimension": Case(
        partial(make_blobs, blob_count=1, column_count=50, standard_deviation=1),
        max_row_count=50_000,
    ),
    "sparse text": Case(make_word_counts, max_row_count=50_000),
    "cosine": Case(lambda n: make_roll(n, 40) + 3, {"metric": "cosine"}),
    "radius": Case(make_roll, {"n_neighbors": None, "radius": lambda n: 125 / n**0.5}),
    "k = 5": Case(make_roll, {"n_neighbors": 5}),
    "k = 100": Case(make_roll, {"n_neighbors": 100}),
    "d = 10": Case(partial(make_roll, column_count=60), {"n_components": 10}),
    "d = 50": Case(partial(make_roll, column_count=60), {"n_components": 50}),
    "Zarr by column": Case(make_column_chunked_zarr),
}
ESTIMATORS = {
    "isomap": Isomap,
    "lle": LocallyLinearEmbedding,
    "ltsa": partial(LocallyLinearEmbedding, method="ltsa"),
    "spectral": SpectralEmbedding,
}


@dataclass(frozen=True)
class Trial:
    """One timing: `side` is "ours", "peer" or "command"."""

    side: str
    case_name: str
    method: str
    row_count: int


def make_peer(method, row_count, parameters):
    """Return the `fit_transform` function of the fastest peer for `row_count` rows."""
    is_large = row_count > MAX_DENSE_PEER_ROW_COUNT
    if method == "isomap" and is_large:
        if set(parameters) - {"n_neighbors", "n_components"}:
            raise TypeError("the baseline has no such parameter")
        return partial(fit_landmark_isomap, **parameters)
    if method == "isomap":
        peer = manifold.Isomap(**parameters)
    elif method == "spectral":
        peer = manifold.SpectralEmbedding(eigen_solver="amg" if is_large else None, **parameters)
    else:
        variant = method.replace("lle", "standard")
        peer = manifold.LocallyLinearEmbedding(method=variant, **parameters)
    return peer.fit_transform


def make_command_call(method, X, parameters):
    """Save X, and return a function that embeds the file with the command line."""
    stem = f"{tempfile.mkdtemp()}/input"
    if isinstance(X, zarr.Array):
        path = X.store.root
    elif issparse(X):
        save_npz(path := f"{stem}.npz", X)
    else:
        np.save(path := f"{stem}.npy", X)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in parameters.items() if value]
    command = [*EMBED_COMMAND, path, f"--method={method}", *flags]
    return lambda: subprocess.run(
        [*command, "-o", f"{tempfile.mkdtemp()}/run.zarr"], capture_output=True, check=True
    )


def make_timed_call(trial, row_count):
    """Return the function that `trial` times, on an input of `row_count` rows.

    The peer is chosen by `trial.row_count`, so that a warm-up runs the same peer.
    """
    case = CASES[trial.case_name]
    parameters = {"n_neighbors": 12} | {
        name: value(row_count) if callable(value) else value
        for name, value in case.parameters.items()
    }
    X = case.make_input(row_count)
    if trial.method in ("lle", "ltsa") and parameters.pop("metric", None):
        X = preprocessing.normalize(X)  # LLE has no metric, and unit rows give cosine neighbors
    if trial.side == "command":
        return make_command_call(trial.method, X, parameters)
    if trial.side == "ours":
        return partial(ESTIMATORS[trial.method](**parameters).fit_transform, X)

    def run_peer():
        # The peers need an array in memory, so loading it is part of their time.
        array = X[:] if isinstance(X, zarr.Array) else X
        return make_peer(trial.method, trial.row_count, parameters)(array)

    return run_peer


def run_trial(trial, temporary_directory, sender):
    """Send None before the warm-up and before the timed call, then the seconds or an error name."""
    tempfile.tempdir = temporary_directory
    try:
        for row_count in (min(trial.row_count, WARM_UP_ROW_COUNT), trial.row_count):
            call = make_timed_call(trial, row_count)
            sender.send(None)
            seconds = measure_call(call).seconds
        if seconds < MIN_SINGLE_RUN_SECONDS and trial.side != "command":
            seconds = min(seconds, *(measure_call(call).seconds for _ in range(4)))
        sender.send(seconds)
    except Exception as error:
        sender.send(type(error).__name__)


def run_trial_with_timeout(trial, timeout):
    """Run `trial` in a new process, and return its seconds, or the reason that it has none."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as directory:
        process = context.Process(target=run_trial, args=(trial, directory, sender))
        process.start()
        for phase_timeout in (SETUP_TIMEOUT, SETUP_TIMEOUT, timeout):
            outcome = receiver.recv() if receiver.poll(phase_timeout) else f"over {phase_timeout} s"
            if outcome is not None:
                break
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children():
                child.kill()
        process.kill()
        process.join()
    return outcome


def compare_sides(case_name, method, arguments):
    """Return the table cell with the time of each side."""
    peer_timeout = arguments.peer_seconds
    cells = []
    for side in arguments.sides.split(","):
        timeout = peer_timeout if side == "peer" else arguments.seconds
        outcome = run_trial_with_timeout(Trial(side, case_name, method, arguments.rows), timeout)
        if isinstance(outcome, float):
            peer_timeout = max(peer_timeout, ceil(outcome))
            outcome = f"{outcome:.3f} s"
        cells.append(outcome)
    return " / ".join(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=int)
    parser.add_argument("--methods", default=",".join(ESTIMATORS))
    parser.add_argument("--only", default="", help="a word in the input's name")
    parser.add_argument("--sides", default="ours,peer,command")
    parser.add_argument("--seconds", type=int, default=150, help="timeout of ours and command")
    parser.add_argument(
        "--peer-seconds",
        type=int,
        default=60,
        help="timeout of the peer, raised to the time of an earlier side if that is longer",
    )
    arguments = parser.parse_args()
    methods = arguments.methods.split(",")
    side_names = arguments.sides.replace(",", " / ")
    print_header("Input", *(f"{method}, {side_names}" for method in methods))
    for name, case in CASES.items():
        if arguments.only in name and arguments.rows <= case.max_row_count:
            print_row(name, *(compare_sides(name, method, arguments) for method in methods))


if __name__ == "__main__":
    main()
