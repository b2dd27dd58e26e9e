"""Principal component analysis in passes over blocks of rows.

For narrow rows, one pass computes the scatter matrix. For wide rows, that matrix is only ever
multiplied by a thin basis: subspace iteration, followed by a Nyström approximation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh
from scipy.sparse import issparse

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.features.outliers import fit_without_outliers
from scalable_isomap.features.overflow import MAX_FEATURE_MAGNITUDE, MAX_STANDARD_SCORE
from scalable_isomap.features.reduction import reduce_blocks
from scalable_isomap.features.steps import get_float_blocks, get_float_dtype, select_complete_rows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import serial_blas
from scalable_isomap.runtime.storage.serialization import serializable

#: Up to this many columns, the full scatter matrix costs less than subspace iteration.
MAX_EXACT_COLUMN_COUNT = 1024
#: Additional basis vectors, which speed the convergence of the requested ones.
OVERSAMPLING = 16
#: The number of iterations on a sample that precede the single pass over all rows.
SAMPLE_ITERATION_COUNT = 3
#: The approximate size of that sample, which consists of evenly spaced blocks.
SAMPLE_ROW_COUNT = 8192


@serializable("pca_step")
@dataclass(frozen=True)
class PcaStep:
    """Maps rows to their scores on the principal axes, which are the columns of `axes`."""

    mean: Array
    axes: Array
    #: The fraction of the total variance that the axes explain.
    explained_variance_ratio: float
    #: The magnitude at which scores are clipped, which no fitted row reaches, or None.
    clip_magnitude: float | None = None

    def __call__(self, block: Matrix) -> Array:
        if issparse(block):
            return np.asarray(block @ self.axes - self._mean_scores, self.axes.dtype)
        return np.asarray((block - self.mean) @ self.axes, self.axes.dtype)

    def invert(self, scores: Array) -> Array:
        """Return the points of the principal subspace that have these scores."""
        return np.asarray(scores @ self.axes.T + self.mean)

    @cached_property
    def _mean_scores(self) -> Array:
        return self.mean @ self.axes


@dataclass(frozen=True)
class _Scatter:
    """The second moments of rows about their `mean`."""

    mean: Array
    #: The scatter matrix, or its product with a basis.
    product: Array
    #: The trace of the scatter matrix.
    trace: float


@dataclass
class _Sums:
    """The sums over some rows, about an origin, from which their `_Scatter` follows."""

    row_count: int
    column_sums: Array
    product: Array
    trace: float

    @np.errstate(over="ignore", invalid="ignore")
    def add_sums(self, other: _Sums) -> _Sums:
        """Add the sums over other rows to these, in float64."""
        self.row_count += other.row_count
        self.column_sums = np.add(self.column_sums, other.column_sums, dtype=np.float64)
        self.product = np.require(self.product, np.float64, ["W"])
        self.product += other.product
        self.trace += other.trace
        return self


def estimate_scatter_bytes(column_count: int, component_count: int) -> int:
    """Estimate the size of the float64 scatter matrix, or of its product with the basis."""
    is_exact = column_count <= MAX_EXACT_COLUMN_COUNT
    basis_size = column_count if is_exact else component_count + OVERSAMPLING
    return 8 * column_count * min(basis_size, column_count)


def fit_pca(context: ExecutionContext, rows: Rows, component_count: int) -> PcaStep:
    """Compute the leading principal axes of the rows that have neither NaN nor an extreme cell."""
    fit = partial(fit_pca_step, context, component_count=component_count)
    return fit_without_outliers(context, rows, fit)[0]


def fit_pca_step(context: ExecutionContext, rows: Rows, component_count: int) -> PcaStep:
    """Compute the leading principal axes of the rows without NaN.

    The entry of largest magnitude in each axis is positive. Raises FloatingPointError if the
    scatter matrix overflows.
    """
    if component_count > min(rows.shape):
        raise InputError(
            f"{component_count} principal components need as many rows and columns, and the input "
            f"is {len(rows):,} x {rows.shape[1]:,}; request at most {min(rows.shape)}"
        )
    blocks = list(get_float_blocks(rows))
    dtype = np.dtype(np.float64) if rows.is_sparse else get_float_dtype(rows.dtype)
    basis_size = component_count + OVERSAMPLING
    with serial_blas, np.errstate(over="raise"):
        if rows.shape[1] <= max(MAX_EXACT_COLUMN_COUNT, basis_size):
            scatter = _compute_scatter(context, rows, blocks, None)
            leading = rows.shape[1] - component_count, rows.shape[1] - 1
            eigenvalues, axes = eigh(scatter.product, subset_by_index=leading)
        else:
            basis = _iterate_subspace(context, rows, blocks, basis_size, dtype)
            scatter = _compute_scatter(context, rows, blocks, basis)
            eigenvalues, axes = _compute_nystrom_eigenpairs(basis, scatter.product)
    axes = np.ascontiguousarray(axes[:, ::-1][:, :component_count], dtype)
    axes *= np.where(axes.max(axis=0) >= -axes.min(axis=0), 1, -1).astype(dtype)
    explained = eigenvalues[-component_count:].sum()
    explained_ratio = min(explained / scatter.trace, 1) if scatter.trace > 0 else 1
    clip_magnitude = _choose_clip_magnitude(scatter.trace, len(rows))
    return PcaStep(scatter.mean.astype(dtype), axes, float(explained_ratio), clip_magnitude)


def _choose_clip_magnitude(trace: float, row_count: int) -> float | None:
    """Return the bound on scores, or None if it could affect a fitted row."""
    if not 0 < trace <= MAX_FEATURE_MAGNITUDE**2:  # the square of a score is at most the trace
        return None
    return min(MAX_STANDARD_SCORE * math.sqrt(trace / row_count), MAX_FEATURE_MAGNITUDE)


def _iterate_subspace(
    context: ExecutionContext,
    rows: Rows,
    blocks: Sequence[slice],
    basis_size: int,
    dtype: DTypeLike,
) -> Array:
    """Return an orthonormal basis of the dominant subspace of a sample of the blocks."""
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], basis_size), np.float32)
    sample = blocks[:: max(len(rows) // SAMPLE_ROW_COUNT, 1)]
    for _ in range(SAMPLE_ITERATION_COUNT):
        product = _compute_scatter(context, rows, sample, basis.astype(dtype, copy=False)).product
        # A small multiple of the previous basis preserves directions that the sample lacks.
        product += basis * (1e-6 * np.abs(product).max() / np.abs(basis).max() or 1)
        basis = (product @ _compute_inverse_root(product.T @ product, 1e-15)).astype(dtype)
        del product
    return basis


def _compute_nystrom_eigenpairs(basis: Array, product: Array) -> tuple[Array, Array]:
    """Return approximate eigenvalues, ascending, and eigenvectors of S from `product` = S·basis."""
    root = _compute_inverse_root(basis.T @ product, 10 * np.finfo(basis.dtype).eps)
    eigenvalues, rotation = np.linalg.eigh(root.T @ (product.T @ product) @ root)
    norms = np.sqrt(np.maximum(eigenvalues, 1e-14 * eigenvalues[-1] or 1))
    return eigenvalues, product @ (root @ rotation / norms)


def _compute_inverse_root(gram: Array, tolerance: float) -> Array:
    """Return R with Rᵀ·gram·R = I, raising eigenvalues to `tolerance` times the largest."""
    eigenvalues, eigenvectors = np.linalg.eigh((gram + gram.T) / 2)
    return eigenvectors / np.sqrt(np.maximum(eigenvalues, tolerance * eigenvalues[-1] or 1))


def _compute_scatter(
    context: ExecutionContext, rows: Rows, blocks: Sequence[slice], basis: Array | None
) -> _Scatter:
    """Compute the scatter matrix of `blocks`, times `basis` if that is given.

    The sums are taken about a point near the mean and then corrected, so that an offset in the
    data costs no precision.
    """
    origin = _estimate_mean(rows, np.float64 if basis is None else basis.dtype)
    sum_block = partial(_sum_block, origin, basis)
    sums = reduce_blocks(context, "principal components", rows, blocks, sum_block, _Sums.add_sums)
    product = np.require(sums.product, np.float64, ["C", "W"])
    column_sums = sums.column_sums.astype(np.float64)
    if not (np.isfinite(sums.trace) and np.isfinite(product.sum())):
        raise FloatingPointError("the scatter matrix overflows")
    shift = column_sums / max(sums.row_count, 1)
    product -= np.outer(column_sums, shift if basis is None else shift @ basis)
    return _Scatter(origin + shift, product, sums.trace - float(column_sums @ shift))


@np.errstate(over="ignore", invalid="ignore")
def _sum_block(origin: Array, basis: Array | None, block: Matrix) -> _Sums:
    values = select_complete_rows(block)
    values = values.astype(np.float64) if issparse(values) else values - origin
    product = values.T @ (values if basis is None else values @ basis)
    product = product.toarray() if issparse(product) else product
    entries = values.data if issparse(values) else values.ravel()
    return _Sums(values.shape[0], values.sum(axis=0), product, float(entries @ entries))


def _estimate_mean(rows: Rows, dtype: DTypeLike) -> Array:
    """Return the mean of the first block that has a complete row, or zeros for sparse rows."""
    for block in () if rows.is_sparse else get_float_blocks(rows):
        values = select_complete_rows(rows.read(block))
        if len(values):
            return values.mean(axis=0, dtype=np.float64).astype(dtype)
    return np.zeros(rows.shape[1])
