"""Compute the figures in docs/hard-data.md and docs/new-rows.md."""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from harness import compute_min_r2, format_bytes, print_row
from scipy.io import loadmat
from scipy.spatial.distance import pdist
from sklearn.base import clone

from scalable_isomap import (
    EnsembleIsomap,
    Isomap,
    KManifolds,
    LocallyLinearEmbedding,
    SpectralEmbedding,
    load,
)
from scalable_isomap.config.job import make_job
from scalable_isomap.datasets import swiss_roll
from scalable_isomap.errors import EmbeddingWarning
from scalable_isomap.jobs.embedding import run_job
from scalable_isomap.runtime.memory import get_peak_memory

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.crossings import (  # noqa: E402
    CROSSING_CASES,
    HARD_CROSSING_CASES,
    compute_label_accuracy,
    make_crossing_sheets,
)

#: Samples in each window of a bearing signal.
WINDOW_LENGTH = 1024
#: Samples between the starts of consecutive windows.
WINDOW_STEP = 512
#: This fraction of each training signal is fitted, and the rest measures the false alarm rate.
TRAINING_FRACTION = 0.7


def measure_ensemble(arguments: argparse.Namespace) -> None:
    """The worst and the median R² over five seeds, on rolls of 2,000 rows with noise 0.5."""
    rolls = [swiss_roll(2000, noise=0.5, seed=seed) for seed in range(5)]
    print_row("k", "Isomap, unpruned", "Ensemble, unpruned", "Ensemble, default")
    for k in (4, 5, 6, 8, 10, 12, 16, 24, 32, 48):
        common = {"n_neighbors": k, "n_landmarks": 128}
        models = (
            Isomap(prune_shortcuts=False, **common),
            EnsembleIsomap(prune_shortcuts=False, **common),
            EnsembleIsomap(**common),
        )
        cells = []
        for model in models:
            scores = [compute_min_r2(model.fit_transform(X), truth) for X, truth in rolls]
            cells.append(f"{min(scores):.2f} / {np.median(scores):.2f}")
        print_row(k, *cells)


def measure_kmanifolds_accuracy(arguments: argparse.Namespace) -> None:
    """The fraction of rows that are assigned to the correct manifold, over ten seeds."""
    print_row("Case", "Noise", "Worst", "Median", "Seeds at 95% or more")
    for case, dimensions in (CROSSING_CASES | HARD_CROSSING_CASES).items():
        for noise in (0, 0.01) if case in CROSSING_CASES else (0,):
            scores = []
            for seed in range(100, 110):
                X, truth = case(seed=seed)
                X = X + noise * np.random.default_rng(seed + 10).standard_normal(X.shape)
                labels = KManifolds(n_components=dimensions).fit_predict(X)
                scores.append(compute_label_accuracy(labels, truth))
            pass_count = sum(score >= 0.95 for score in scores)
            print_row(
                case.__name__.removeprefix("make_"),
                noise,
                f"{min(scores):.1%}",
                f"{np.median(scores):.1%}",
                pass_count,
            )


def measure_kmanifolds_time(arguments: argparse.Namespace) -> None:
    """Crossing sheets of 100,000 rows, after a small fit has loaded the kernels."""
    KManifolds().fit(make_crossing_sheets(500)[0])
    X, truth = make_crossing_sheets(100_000)
    start = time.perf_counter()
    score = compute_label_accuracy(KManifolds().fit_predict(X), truth)
    seconds = time.perf_counter() - start
    print(f"{seconds:.1f} s, {format_bytes(get_peak_memory())}, {score:.1%} correct")


def measure_inverse_error(arguments: argparse.Namespace) -> None:
    """The mean round-trip error of 500 held-out rows, as a fraction of the roll's diameter."""
    rolls = [swiss_roll(n + 500, seed=12)[0] for n in (4000, 20_000)]
    print_row("Model", "4,000 rows", "20,000 rows")
    lle_models = LocallyLinearEmbedding(), LocallyLinearEmbedding(method="ltsa")
    for model in (Isomap(), *lle_models, SpectralEmbedding(), SpectralEmbedding(n_components=5)):
        errors = []
        for X in rolls:
            X_test = X[:500]
            fitted = clone(model).set_params(graph_size="all").fit(X[500:])
            reconstructed = fitted.inverse_transform(fitted.transform(X_test))
            mean_error = np.linalg.norm(reconstructed - X_test, axis=1).mean()
            errors.append(mean_error / pdist(X_test).max())
        print_row(f"`{model}`", *(f"{error:.2%}" for error in errors))


def measure_bearing_novelty(arguments: argparse.Namespace) -> None:
    """With each file held out in turn: its detection rate, and the others' false alarm rate."""
    signals = {
        path.stem: read_drive_end_signal(path) for path in sorted(arguments.bearings.glob("*.mat"))
    }
    if not signals:
        print(f"skipped: no .mat files in {arguments.bearings}; see pipelines/bearings.toml")
        return
    kinds = "wavelet-entropy", "wavelet-energy"
    print_row("Left out", *(f"{kind}: {rate}" for kind in kinds for rate in ("found", "false")))
    for name in signals:
        rates = [rate for kind in kinds for rate in measure_alarm_rates(signals, name, kind)]
        print_row(name, *(f"{rate:.1%}" for rate in rates))


def read_drive_end_signal(path: Path) -> np.ndarray:
    return next(values for name, values in loadmat(path).items() if name.endswith("DE_time"))


def measure_alarm_rates(
    signals: dict[str, np.ndarray], held_out_name: str, features: str
) -> tuple[float, float]:
    """Fit on all signals but one, and return the detection rate and the false alarm rate."""
    with tempfile.TemporaryDirectory() as directory:
        test_signals = []
        for name in signals.keys() - {held_out_name}:
            training_length = int(TRAINING_FRACTION * len(signals[name]))
            np.save(f"{directory}/{name}.npy", signals[name][:training_length])
            test_signals.append(signals[name][training_length:])
        options = {
            "window": WINDOW_LENGTH,
            "step": WINDOW_STEP,
            "features": features,
            "n_neighbors": 8,
            "store": f"{directory}/run.zarr",
        }
        run_job(make_job([f"{directory}/*.npy"], options))
        model = load(options["store"])
        test_scores = np.concatenate([model.novelty(signal) for signal in test_signals])
        held_out_scores = model.novelty(signals[held_out_name])
        return float(np.mean(held_out_scores > 1)), float(np.mean(test_scores > 1))


BENCHMARKS = {
    "ensemble": measure_ensemble,
    "kmanifolds": measure_kmanifolds_accuracy,
    "kmanifolds-time": measure_kmanifolds_time,
    "inverse": measure_inverse_error,
    "bearings": measure_bearing_novelty,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS)
    parser.add_argument("--bearings", type=Path, default="bearings", help="directory of .mat files")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", EmbeddingWarning)
    for name in [arguments.only] if arguments.only else BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}")
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
