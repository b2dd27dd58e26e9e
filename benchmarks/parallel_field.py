"""Parallel field embedding against Isomap, at default settings.

python benchmarks/parallel_field.py accuracy [ROWS]     # on inputs with known coordinates
python benchmarks/parallel_field.py time [ROWS]         # on the Swiss roll
"""

import sys
import warnings
from functools import partial
from pathlib import Path

from harness import compute_min_r2, measure_call, print_header, print_row
from scipy.spatial import procrustes

from scalable_isomap import Isomap, ParallelFieldEmbedding
from scalable_isomap.datasets import swiss_roll

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import gallery

INPUTS = {
    "Roll": swiss_roll,
    "Roll, noise 0.3": partial(swiss_roll, noise=0.3),
    "Roll with a hole": gallery.make_notched_roll,
    "Roll with a hole, noise 0.3": partial(gallery.make_notched_roll, noise=0.3),
    "U-shaped roll": partial(gallery.make_notched_roll, notch_end=100),
    "U-shaped roll, noise 0.3": partial(gallery.make_notched_roll, notch_end=100, noise=0.3),
    "Strip, 15:1": gallery.make_thin_strip,
    "Strip, 50:1": partial(gallery.make_thin_strip, aspect_ratio=50),
    "Spiral of 12 turns": gallery.make_tight_spiral,
    "3-manifold with a cavity, in 50 columns": gallery.make_hollow_box,
}
#: The fastest of this many fits is reported, after one that loads the kernels.
REPEAT_COUNT = 3


def print_accuracy(row_count=100_000):
    print_header(
        "Input", "Isomap: disparity", "R²", "Parallel field: disparity", "R²", "Edge error"
    )
    for name, make_input in INPUTS.items():
        X, truth = make_input(row_count)
        cells = []
        for estimator in (Isomap(), ParallelFieldEmbedding()):
            embedding = estimator.set_params(n_components=truth.shape[1]).fit_transform(X)
            disparity = procrustes(truth, embedding)[2]
            cells += [f"{disparity:.1e}", f"{compute_min_r2(embedding, truth):.4f}"]
        print_row(name, *cells, f"{estimator.edge_length_error_:.2%}")


def print_time(row_count=1_000_000):
    print_header("Input", "Isomap", "Parallel field")
    for noise in (0, 0.3):
        X = swiss_roll(row_count, noise)[0]
        cells = []
        for estimator in (Isomap(), ParallelFieldEmbedding()):
            fit = partial(estimator.fit, X)
            times = [measure_call(fit).seconds for _ in range(REPEAT_COUNT + 1)]
            cells.append(f"{min(times[1:]):.1f} s")
        print_row(f"{row_count:,} rows, noise {noise}", *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"accuracy": print_accuracy, "time": print_time}[sys.argv[1]](*map(int, sys.argv[2:]))
