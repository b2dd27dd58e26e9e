"""The compact model from which the ONNX and C exports are generated.

A row's features x, relative to `origin`, get the coordinates yᵢ + Jᵢ (x - pᵢ) of their nearest
prototype pᵢ. With the norm r of the row's PCA residual, its novelty score is

    hypot(observed, r) / hypot(expected, median_residual) / threshold,

where `NeighborNovelty` or `PatchNovelty` defines the observed and the expected distance.
"""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.features.steps import Step
from scalable_isomap.runtime.arrays import Array

#: Features are clipped at this magnitude, so that squared distances do not overflow float32.
MAX_MAGNITUDE = 1e15


@dataclass(frozen=True)
class MaskCodeStep:
    """Replaces a declared missing-value code by NaN."""

    #: The code in each column that has it, and NaN in the others.
    codes: Array

    def __call__(self, block: Array) -> Array:
        return np.where(block == self.codes, np.nan, block)


@dataclass(frozen=True)
class CenterRowsStep:
    """Subtracts each row's mean, as the correlation metric does."""

    def __call__(self, block: Array) -> Array:
        return np.asarray(block - block.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class NeighborNovelty:
    """The fitted model's own score, from all of its rows.

    The observed distance is the mean to the nearest rows, and the expected one the mean of their
    `scales`.
    """

    rows: Array
    scales: Array
    neighbor_count: int
    threshold: float


@dataclass(frozen=True)
class PatchNovelty:
    """A score from the nearest prototype alone, for a model with too many rows to export.

    The observed distance is √(‖x - pᵢ‖² - ‖Bᵢ (x - pᵢ)‖²), a Mahalanobis distance under
    probabilistic PCA of the prototype's rows. The expected one is its root mean square, `scales`.
    """

    #: Prototypes by directions by features: each principal axis, times the part of it to ignore.
    bases: Array
    scales: Array
    threshold: float


@dataclass(frozen=True)
class CompactModel:
    """Feature steps, prototypes with local affine maps, and a novelty score. All are float32."""

    #: The name of each column, or of each channel of a window.
    column_names: tuple[str, ...]
    #: The samples in a window, or 1.
    window_length: int
    steps: tuple[Step, ...]
    origin: Array
    prototypes: Array
    coordinates: Array
    #: Prototypes by dimensions by features.
    jacobians: Array
    novelty: NeighborNovelty | PatchNovelty
    #: None if the score has no PCA residual.
    median_residual: float | None

    @property
    def input_count(self) -> int:
        return len(self.column_names) * self.window_length

    @property
    def value_count(self) -> int:
        """The number of values in all its arrays."""
        records = (self, self.novelty, *self.steps)
        values = (value for record in records for value in vars(record).values())
        return sum(value.size for value in values if isinstance(value, np.ndarray))

    def list_widths(self) -> list[int]:
        """Return the number of input values, and then the number that each step gives."""
        values = np.ones((1, self.input_count))
        widths = [self.input_count]
        for step in self.steps:
            values = np.ones_like(step(values))
            widths.append(values.shape[1])
        return widths

    def describe_input(self) -> str:
        """Return a sentence on the order of the input values."""
        if self.window_length == 1:
            return f"{self.input_count} values: one row, with these columns in order"
        return (
            f"{self.input_count} values: {self.window_length} consecutive samples of each of "
            "these channels in turn"
        )
