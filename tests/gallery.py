"""Pairs of an input with known true coordinates and a method, on which the verdict is scored.

benchmarks/verdict.py runs them all. Every input is a function of the seed.
"""

from functools import partial

import numpy as np

from scalable_isomap import (
    Isomap,
    LocallyLinearEmbedding,
    ParallelFieldEmbedding,
    SpectralEmbedding,
)
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into


def map_to_roll(truth):
    """Map (arc length in [0, 89], height) isometrically onto the Swiss roll."""
    angles = np.linspace(1.5 * np.pi, 4.5 * np.pi, 20_001)
    arcs = (angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2
    angle = np.interp(truth[:, 0], arcs - arcs[0], angles)
    return np.column_stack([angle * np.cos(angle), truth[:, 1], angle * np.sin(angle)])


def map_to_cylinder(truth, radius):
    """Bend the first coordinate along a circle."""
    angle = truth[:, 0] / radius
    return np.column_stack([radius * np.sin(angle), truth[:, 1], radius * np.cos(angle)])


def make_notched_roll(row_count, notch_end=60, noise=0.0, seed=0):
    """The roll without a central band from arc length 30: a hole, or a U if notch_end > 89."""
    rng = np.random.default_rng(seed)
    truth = rng.random((3 * row_count, 2)) * [89, 21]
    in_notch = (truth[:, 0] > 30) & (truth[:, 0] < notch_end) & (np.abs(truth[:, 1] - 10.5) < 5)
    truth = truth[~in_notch][:row_count]
    return map_to_roll(truth) + noise * rng.standard_normal((row_count, 3)), truth


def make_thin_strip(row_count, aspect_ratio=15, seed=0):
    """A bent strip of width 1, with slight noise."""
    rng = np.random.default_rng(seed)
    truth = rng.random((row_count, 2)) * [aspect_ratio, 1]
    return map_to_cylinder(truth, aspect_ratio / 5) + rng.normal(0, 0.005, (row_count, 3)), truth


def make_tight_spiral(row_count, turn_count=12, seed=0):
    """A roll of many turns, whose height is proportional to their number."""
    rng = np.random.default_rng(seed)
    angle = 2 * np.pi * np.sqrt(1 + ((turn_count + 1) ** 2 - 1) * rng.random(row_count))
    height = 12.5 * turn_count * rng.random(row_count)
    X = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    return X, np.column_stack([(angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2, height])


def make_hollow_box(row_count, seed=0):
    """A flat 3-manifold with a cavity, each axis bent along a circle, in 50 columns."""
    truth = np.random.default_rng(seed).random((2 * row_count, 3)) * [6, 4, 3]
    truth = truth[(np.abs(truth - [3, 2, 1.5]) > [1.5, 1, 0.75]).any(axis=1)][:row_count]
    radii = np.array([1.5, 1.2, 2])
    X = np.hstack([radii * np.cos(truth / radii), radii * np.sin(truth / radii)])
    return turn_into(X, 50, seed), truth


def make_l_shape(row_count, seed=0):
    truth = np.random.default_rng(seed).random((4 * row_count, 2)) * 6
    truth = truth[truth.min(axis=1) < 1.5][:row_count]
    return map_to_cylinder(truth, 2), truth


def make_square(row_count, seed=0):
    truth = np.random.default_rng(seed).random((row_count, 2)) * [4, 3.5]
    return turn_into(map_to_cylinder(truth, 1.5), 20, seed), truth


def make_gaussian_sheet(row_count, seed=0):
    truth = np.random.default_rng(seed).standard_normal((row_count, 2)) * [1.5, 1]
    return map_to_cylinder(truth, 2.5), truth


def make_scan_lines(row_count, line_count=20, seed=0):
    """A jittered grid on the roll whose step along a line is far below the line spacing."""
    grid = np.meshgrid(np.linspace(0, 89, row_count // line_count), np.linspace(0, 21, line_count))
    truth = np.column_stack([axis.ravel() for axis in grid])
    return map_to_roll(truth) + np.random.default_rng(seed).normal(0, 0.005, (len(truth), 3)), truth


def make_zigzag(row_count, pass_count=40, seed=0):
    """An oversampled trajectory across the roll, whose neighbors are adjacent in time."""
    time = np.linspace(0, 1, row_count)
    phase = np.random.default_rng(seed).random()
    truth = np.column_stack([89 * time, 21 * np.abs((pass_count * time + phase) % 2 - 1)])
    return map_to_roll(truth), truth


def make_dwell_points(row_count, seed=0):
    """Five noisy readings at each position on a sheet."""
    X, truth = (np.repeat(array, 5, axis=0) for array in bent_sheet(row_count // 5, seed))
    return X + np.random.default_rng(seed).normal(0, 0.002, X.shape), truth


def make_noisy_ring(row_count, noise=0.02, seed=0):
    rng = np.random.default_rng(seed)
    angle = 2 * np.pi * rng.random(row_count)
    truth = np.column_stack([np.cos(angle), np.sin(angle)])
    X = np.column_stack([truth, 0.5 * np.sin(3 * angle)])
    return X + rng.normal(0, noise, X.shape), truth


def make_helix(row_count, seed=0):
    rng = np.random.default_rng(seed)
    truth = 12 * (np.arange(row_count) + rng.random(row_count))[:, None] / row_count
    X = np.hstack([np.cos(truth), np.sin(truth), 0.3 * truth])
    return X + rng.normal(0, 0.01, X.shape), truth


INPUTS = {
    "sheet, 300 rows": partial(bent_sheet, 300),
    "sheet": partial(bent_sheet, 1000),
    "square in 20 columns": partial(make_square, 1500),
    "Gaussian sheet": partial(make_gaussian_sheet, 1500),
    "roll, 600 rows": partial(swiss_roll, 600),
    "roll": partial(swiss_roll, 2500),
    "roll, noise 0.3": partial(swiss_roll, 2500, 0.3),
    "roll, noise 0.5": partial(swiss_roll, 5000, 0.5),
    "roll, noise 0.9": partial(swiss_roll, 2500, 0.9),
    "hole": partial(make_notched_roll, 2500),
    "U": partial(make_notched_roll, 2500, 100),
    "U, noise 0.3": partial(make_notched_roll, 4000, 100, 0.3),
    "L": partial(make_l_shape, 1500),
    "strip 15:1": partial(make_thin_strip, 2500),
    "strip 50:1": partial(make_thin_strip, 4000, 50),
    "spiral of 4 turns": partial(make_tight_spiral, 6000, 4),
    "scan lines": partial(make_scan_lines, 4000, 10),
    "zigzag": partial(make_zigzag, 3000),
    "dwell points": partial(make_dwell_points, 3000),
    "hollow box": partial(make_hollow_box, 2000),
    "ring": partial(make_noisy_ring, 2000),
    "helix": partial(make_helix, 1000),
}
#: With every row as a node, the oversampled and the thin inputs give wrong embeddings.
METHODS = {
    "isomap": Isomap,
    "isomap, all rows": partial(Isomap, graph_size="all", prune_shortcuts=False),
    "lle": LocallyLinearEmbedding,
    "ltsa, all rows": partial(LocallyLinearEmbedding, method="ltsa", graph_size="all"),
    "spectral": SpectralEmbedding,
    "parallel-field": ParallelFieldEmbedding,
}


def fit_pair(input_name, method_name, seed):
    """Return the fitted estimator of one pair, and the true coordinates."""
    X, truth = INPUTS[input_name](seed=seed)
    return METHODS[method_name](n_components=truth.shape[1], random_state=seed).fit(X), truth
