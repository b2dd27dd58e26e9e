"""Centering and scaling rows, so that float32 matrix products bound their distances tightly."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.jit import vector_kernel

#: The number of evenly spaced rows from which the center and the scale are estimated.
SAMPLE_ROW_COUNT = 32
#: Scaled coordinates are clipped to this, so that no squared norm overflows float32. Clipping
#: never increases a distance, so a lower bound on a clipped distance holds for the true one.
MAX_COORDINATE = 1e15
#: An upper bound on the error that float32 underflow causes in a product or a squared norm.
MAX_UNDERFLOW_ERROR = 1e-30
#: The smallest unit of length, so that the squared scale stays within float64.
MIN_UNIT = 1e-100


@dataclass(frozen=True)
class CenterAndScale:
    """The map `clip((row - center) * scale)`, after which typical rows are precise in float32."""

    center: Array
    scale: float

    @classmethod
    def from_rows(cls, rows: Array) -> CenterAndScale:
        """Estimate the center and the scale by medians, which an extreme row does not move."""
        sample = rows[:: len(rows) // SAMPLE_ROW_COUNT + 1]
        middle = (len(sample) - 1) // 2
        center = np.partition(sample, middle, axis=0)[middle].astype(np.float64)
        deviation = np.sort(compute_max_deviations(sample, center))[middle]
        unit = float(deviation or np.abs(center).max() or 1.0)
        return cls(center, 1 / max(unit, MIN_UNIT))

    def transform_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the mapped rows as float32, and half of their squared norms, rounded down.

        For two rows x and y, `half_norm(x) + half_norm(y) - x @ y` in float32 is then a lower
        bound on half of their scaled squared distance.
        """
        centered = np.empty(rows.shape, np.float32)
        half_norms = np.empty(len(rows), np.float32)
        _center_rows(rows, self.center, self.scale, centered, half_norms)
        half_norms *= self.half_norm_factor
        half_norms -= MAX_UNDERFLOW_ERROR
        return centered, half_norms

    @property
    def half_norm_factor(self) -> float:
        """One half, reduced by the relative rounding error of a float32 dot product."""
        # That error grows with the square root of the column count.
        return (1 - 3e-7 * (4 + len(self.center) ** 0.5)) / 2


def compute_max_deviations(rows: Array, center: Array) -> Array:
    """Return each row's Chebyshev distance from `center`, without a float64 copy of `rows`."""
    blocks = Blocks(len(rows), 2**15 // rows.shape[1] + 1)
    return np.concatenate([np.abs(rows[block] - center).max(axis=1) for block in blocks])


@vector_kernel
def _center_rows(
    rows: Array, center: Array, scale: float, centered: Array, squared_norms: Array
) -> None:
    """Write `clip((rows - center) * scale)` to `centered`, and each row's squared norm."""
    for row in range(len(rows)):
        total = 0.0
        for column in range(rows.shape[1]):
            value = (rows[row, column] - center[column]) * scale
            centered[row, column] = value
            total += value * value
        squared_norms[row] = total
    # Few rows need clipping, and doing it in the loop above would make that a third slower.
    for row in range(len(rows)):
        if squared_norms[row] > MAX_COORDINATE**2:
            total = 0.0
            for column in range(rows.shape[1]):
                value = (rows[row, column] - center[column]) * scale
                value = min(max(value, -MAX_COORDINATE), MAX_COORDINATE)
                centered[row, column] = value
                total += value * value
            squared_norms[row] = total
