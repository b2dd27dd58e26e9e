"""PCA reconstruction residuals, which reveal novel rows whose principal scores are ordinary."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.features.pca import PcaStep
from scalable_isomap.features.steps import select_sample_blocks
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.executor import serial_blas
from scalable_isomap.runtime.storage.serialization import serializable

#: A row that determines a principal axis alone has leverage 1, and no residual to scale up.
MAX_LEVERAGE = 0.9
#: A residual above this quantile of the fitted rows' is unusual.
MAX_USUAL_QUANTILE = 0.99


@serializable("residual_sample")
@dataclass(frozen=True)
class ResidualSample:
    """A sample of the training rows, with their approximate leave-one-out residual norms."""

    row_indices: Array
    norms: Array
    #: The rows that updates added with unusually large residuals, in ascending order, and by how
    #: much each exceeds the median, in quadrature. The principal axes were not fitted to them.
    added_rows: Array = field(default_factory=lambda: np.empty(0, int))
    excess_norms: Array = field(default_factory=lambda: np.empty(0))

    def add_rows(self, first_row: int, norms: Array) -> ResidualSample:
        """Return the sample after an update that adds rows with these residual `norms`."""
        median, limit = np.quantile(self.norms, [0.5, MAX_USUAL_QUANTILE])
        unusual = np.flatnonzero(norms > limit)
        return replace(
            self,
            added_rows=np.r_[self.added_rows, first_row + unusual],
            excess_norms=np.r_[self.excess_norms, np.sqrt(norms[unusual] ** 2 - median**2)],
        )

    def get_excess_norms(self, rows: Array) -> Array:
        """Return the entry of `excess_norms` for each of `rows`, or 0 if it has none."""
        if len(self.added_rows) == 0:
            return np.zeros(len(rows))
        positions = np.minimum(np.searchsorted(self.added_rows, rows), len(self.added_rows) - 1)
        return np.where(self.added_rows[positions] == rows, self.excess_norms[positions], 0)


def compute_residual_norms(step: PcaStep, block: Matrix) -> Array:
    """Return each row's Euclidean distance from the principal subspace."""
    scores = step(block).astype(np.float64)
    if not issparse(block):
        return np.asarray(np.linalg.norm(block - step.mean - scores @ step.axes.T, axis=1))
    block = block.astype(np.float64)
    squared_norms = (
        block.multiply(block).sum(axis=1) - 2 * (block @ step.mean) + step.mean @ step.mean
    )
    return np.asarray(np.sqrt(np.maximum(squared_norms - np.square(scores).sum(axis=1), 0)))


def sample_residuals(step: PcaStep, rows: Rows) -> ResidualSample:
    """Estimate the leave-one-out residuals of a sample of the rows that `step` was fitted on."""
    blocks = select_sample_blocks(rows)
    with serial_blas:
        results = [
            (step(values), compute_residual_norms(step, values))
            for values in map(rows.read, blocks)
        ]
    scores, norms = map(np.concatenate, zip(*results, strict=True))
    row_indices = np.concatenate([np.arange(block.start, block.stop) for block in blocks])
    is_complete = np.isfinite(norms)
    # Fitting on a row shrinks its residual by the factor 1 - leverage.
    squared_scores = np.square(scores[is_complete], dtype=np.float64)
    variance_fractions = squared_scores / np.maximum(squared_scores.sum(axis=0), 1e-300)
    leverage = variance_fractions.sum(axis=1) * len(row_indices) / len(rows) + 1 / len(rows)
    shrinkage = 1 - np.minimum(leverage, MAX_LEVERAGE)
    return ResidualSample(row_indices[is_complete], norms[is_complete] / shrinkage)
