"""Pairs of intersecting manifolds. Each function returns `(X, each row's manifold label)`."""

import numpy as np

from scalable_isomap.datasets import swiss_roll
from tests import cases
from tests.cases import Array, Case


def make_crossing_sheets(row_count: int = 3000, seed: int = 0) -> Case:
    """Return `cases.make_crossing_sheets`, with the labels as a vector."""
    X, labels = cases.make_crossing_sheets(row_count, seed)
    return X, labels[:, 0]


def make_crossing_curves(row_count: int = 1000, seed: int = 0) -> Case:
    """Return a sine wave and a parabola in the plane, which intersect once."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, row_count)
    labels = rng.integers(2, size=row_count)
    y = np.where(labels, 0.6 * np.sin(2 * x), 0.3 * x**2 - 0.7 * x)
    return np.column_stack([x, y]), labels.astype(float)


def make_curve_through_sheet(row_count: int = 2000, seed: int = 0) -> Case:
    """Return a curved sheet and an arc through it. A quarter of the rows, label 0, are the arc."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (2, row_count))
    is_on_sheet = rng.random(row_count) > 0.25
    sheet = np.column_stack([x, y, 0.3 * x**2])
    curve = np.column_stack([0.3 * np.sin(2 * x), 0.2 * x**2, x])
    return np.where(is_on_sheet[:, None], sheet, curve), is_on_sheet.astype(float)


def make_shallow_sheets(row_count: int = 2000, seed: int = 0) -> Case:
    """Return two planes that intersect at 30°."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (2, row_count))
    labels = rng.integers(2, size=row_count)
    return np.column_stack([x, y, labels * np.tan(np.pi / 6) * x]), labels.astype(float)


def make_shallow_lines(row_count: int = 2000, seed: int = 0) -> Case:
    """Return two lines that intersect at 20°."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, row_count)
    labels = rng.integers(2, size=row_count)
    return np.column_stack([x, labels * np.tan(np.pi / 9) * x]), labels.astype(float)


def make_two_circles(row_count: int = 2000, seed: int = 0) -> Case:
    """Return two intersecting circles, neither of which has a flat chart in one dimension."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, row_count)
    labels = rng.integers(2, size=row_count)
    return np.column_stack([np.cos(angles) + labels, np.sin(angles)]), labels.astype(float)


def make_skewered_roll(row_count: int = 3500, seed: int = 0) -> Case:
    """Return a Swiss roll and a line through all its layers, which short-circuits them."""
    line_row_count = row_count // 7
    t = np.random.default_rng(seed + 1).uniform(-1, 1, line_row_count)
    line = np.column_stack([16 * t, 10 + 3 * t, t])
    roll = swiss_roll(row_count - line_row_count, seed=seed)[0]
    return np.vstack([line, roll]), (np.arange(row_count) >= line_row_count).astype(float)


#: The cases that k-manifolds must separate, each with the dimensions of its manifolds.
CROSSING_CASES = {
    make_crossing_sheets: [2, 2],
    make_crossing_curves: [1, 1],
    make_curve_through_sheet: [1, 2],
}
#: The same for the cases that only the robustness benchmark scores.
HARD_CROSSING_CASES = {
    make_shallow_sheets: [2, 2],
    make_shallow_lines: [1, 1],
    make_two_circles: [1, 1],
    make_skewered_roll: [1, 2],
}


def compute_label_accuracy(labels: Array, truth: Array) -> float:
    """Return the fraction of correct binary `labels`, under the better of the two numberings."""
    return float(max(np.mean(labels == truth), np.mean(labels == 1 - truth)))
