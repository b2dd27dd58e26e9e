"""Steps that rescale values. Sparse input gives sparse output."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.features.overflow import MAX_STANDARD_SCORE
from scalable_isomap.features.reduction import reduce_blocks
from scalable_isomap.features.steps import get_float_blocks, get_float_dtype, select_complete_rows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import serializable

#: A column whose standard deviation is at most this fraction of its mean is constant to rounding.
CONSTANT_COLUMN_TOLERANCE = 1e-13

#: A count of rows, their column means and their centered sums of squares.
type _Moments = tuple[int, Array, Array]


@serializable("log1p_step")
@dataclass(frozen=True)
class Log1pStep:
    """Maps each value x to ln(1 + x)."""

    def __call__(self, block: Matrix) -> Matrix:
        block = _copy_as_float(block)
        values = block.data if issparse(block) else block
        if (values <= -1).any():
            raise InputError(
                f"log1p needs values above -1, and the input contains {np.nanmin(values):g}; "
                "omit log1p, or standardize instead"
            )
        np.log1p(values, out=values)
        return block

    def invert(self, values: Array) -> Array:
        """Return the rows whose features are `values`."""
        return np.asarray(np.expm1(values))


@serializable("normalize_rows_step")
@dataclass(frozen=True)
class NormalizeRowsStep:
    """Scales each row to Euclidean norm 1. A row of zeros is unchanged."""

    def __call__(self, block: Matrix) -> Matrix:
        block = _copy_as_float(block)
        norms = np.sqrt((block.astype(np.float64) ** 2).sum(axis=1))
        norms[norms == 0] = 1
        norms[np.isinf(norms)] = np.nan  # reported as an overflow, where division would give zeros
        if issparse(block):
            block.data /= np.repeat(norms, np.diff(block.indptr))
        else:
            block /= norms[:, None]
        return block


@serializable("standardize_step")
@dataclass(frozen=True)
class StandardizeStep:
    """Subtracts each column's `mean` and divides by its `scale`."""

    #: None if the step was fitted on sparse rows, which centering would make dense.
    mean: Array | None
    scale: Array
    clip_magnitude: ClassVar[float] = MAX_STANDARD_SCORE

    def __call__(self, block: Matrix) -> Matrix:
        if issparse(block) and self.mean is None:
            block = _copy_as_float(block)
            block.data /= self.scale[block.indices]
            return block
        values = block.toarray() if issparse(block) else block
        values = np.subtract(values, 0 if self.mean is None else self.mean, dtype=np.float64)
        values /= self.scale
        return values.astype(get_float_dtype(block.dtype), copy=False)

    def invert(self, values: Array) -> Array:
        """Return the rows whose features are `values`."""
        return np.asarray(values * self.scale + (0 if self.mean is None else self.mean))


def fit_standard_step(context: ExecutionContext, rows: Rows) -> StandardizeStep:
    """Compute the mean and standard deviation of each column over the rows without NaN.

    Raises FloatingPointError if the moments overflow.
    """
    blocks = list(get_float_blocks(rows))
    row_count, mean, sum_of_squares = reduce_blocks(
        context, "standardizing", rows, blocks, _compute_moments, _merge_moments
    )
    if not np.isfinite(sum_of_squares).all():
        raise FloatingPointError("the variance of a column overflows")
    scale = np.sqrt(sum_of_squares / max(row_count, 1))
    scale[scale <= CONSTANT_COLUMN_TOLERANCE * np.abs(mean)] = 1
    return StandardizeStep(None if rows.is_sparse else mean, scale)


@np.errstate(over="ignore", invalid="ignore")
def _merge_moments(moments: _Moments, added: _Moments) -> _Moments:
    """Return the moments of two sets of rows, by the update of Chan, Golub and LeVeque."""
    first_count, mean, sum_of_squares = moments
    added_count, added_mean, added_squares = added
    row_count = first_count + added_count
    shift = added_mean - mean
    between_squares = shift**2 * first_count * added_count / max(row_count, 1)
    return (
        row_count,
        mean + shift * added_count / max(row_count, 1),
        sum_of_squares + (added_squares + between_squares),
    )


@np.errstate(over="ignore", invalid="ignore")
def _compute_moments(block: Matrix) -> _Moments:
    """Return the moments of the rows without NaN."""
    block = select_complete_rows(block)
    row_count, column_count = block.shape
    if issparse(block):
        block = block.astype(np.float64)
        mean = block.sum(axis=0) / max(row_count, 1)
        deviations = block.data - mean[block.indices]
        stored_squares = np.bincount(block.indices, deviations**2, column_count)
        zero_counts = row_count - np.bincount(block.indices, None, column_count)
        return row_count, mean, stored_squares + zero_counts * mean**2
    # Relative to one of its values, a constant column sums to exactly 0.
    origin = block[0].astype(np.float64) if row_count else np.zeros(column_count)
    block = block - origin
    mean = block.sum(axis=0) / max(row_count, 1)
    block -= mean
    return row_count, origin + mean, np.einsum("ij,ij->j", block, block)


def _copy_as_float(block: Matrix) -> Matrix:
    return block.astype(get_float_dtype(block.dtype), copy=True)
