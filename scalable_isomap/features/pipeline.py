"""The feature pipeline: the steps that a job requests, fitted in order and applied to new rows."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalable_isomap.config.features import WAVELET_FEATURES, FeatureOptions
from scalable_isomap.config.options import format_option
from scalable_isomap.data.passes import check_worker_access, map_row_blocks
from scalable_isomap.data.rows import Rows, SparseRows
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.features.outliers import (
    Outliers,
    estimate_outlier_test_bytes,
    fit_or_report_overflow,
    fit_without_outliers,
)
from scalable_isomap.features.overflow import format_cell
from scalable_isomap.features.pca import PcaStep, estimate_scatter_bytes, fit_pca_step
from scalable_isomap.features.residuals import (
    ResidualSample,
    compute_residual_norms,
    sample_residuals,
)
from scalable_isomap.features.scaling import Log1pStep, NormalizeRowsStep, fit_standard_step
from scalable_isomap.features.spectra import SpectrumStep, WaveletStep
from scalable_isomap.features.steps import Step, TransformedRows, get_float_blocks
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import serial_blas
from scalable_isomap.runtime.storage.serialization import serializable

#: The floating-point copies of a block that a task holds, and that it holds for wavelets.
BLOCK_COPY_COUNT = 4
WAVELET_BLOCK_COPY_COUNT = 8
#: The float64 arrays with an entry for each column, while moments are computed or merged.
MOMENT_BYTES_PER_COLUMN = 40


@serializable("feature_pipeline")
@dataclass(frozen=True)
class FeaturePipeline:
    """Fitted steps, whose input rows or windows have `column_count` values."""

    column_count: int
    steps: tuple[Step, ...]
    #: If the last step is PCA, its residuals on a sample of the training rows.
    residual_sample: ResidualSample | None = None
    #: The training rows that were excluded from the fitted moments as outliers.
    outlier_rows: tuple[int, ...] = ()

    def transform_rows(self, rows: Rows) -> Rows:
        """Return the features of `rows`. Dense ones are computed when they are read."""
        if rows.shape[1] != self.column_count:
            raise InputError(
                f"the new rows have {rows.shape[1]:,} values each, and the run was fitted on rows "
                f"of {self.column_count:,}; give the same columns or channels"
            )
        for step in self.steps:
            rows = _apply_step(rows, step)
        return rows

    def compute_residual_norms(self, context: ExecutionContext, rows: Rows) -> Array | None:
        """Return the norm of each input row's PCA residual, or None without PCA."""
        if self.residual_sample is None:
            return None
        pca = self.steps[-1]
        assert isinstance(pca, PcaStep)
        pca_input = FeaturePipeline(self.column_count, self.steps[:-1]).transform_rows(rows)
        blocks = list(get_float_blocks(pca_input))
        # One pass over a lazy array, which only this process can compute, is not worth a copy.
        is_local = len(blocks) == 1 or rows.is_lazy
        with nullcontext() if is_local else context.connect_cluster():
            estimate = ResourceEstimate(
                "novelty",
                serial_bytes=16 * len(rows),
                shared_bytes=8 * len(rows),
                thread_bytes=_estimate_task_bytes(rows, BLOCK_COPY_COUNT + 2),
            )
            context.reserve_memory([estimate], in_addition=True)
            compute_norms = partial(_compute_block_residuals, pca)
            norms = map_row_blocks(context, "residuals", compute_norms, pca_input, blocks)
            return np.concatenate(list(norms))

    def invert(self, values: Array) -> Array:
        """Undo the steps from the last, stopping at one without an inverse, such as a spectrum."""
        for step in reversed(self.steps):
            if not hasattr(step, "invert"):
                break
            values = step.invert(values)
        return values


def create_stateless_steps(options: FeatureOptions) -> list[Step]:
    """Create the requested steps that need no fit."""
    steps: list[Step] = []
    if options.window and options.features == "spectrum":
        steps.append(SpectrumStep(options.window))
    if options.window and options.features in WAVELET_FEATURES:
        is_entropy = options.features == "wavelet-entropy"
        steps.append(WaveletStep(options.window, options.wavelet, options.level, is_entropy))
    if options.log1p:
        steps.append(Log1pStep())
    if options.normalize_rows:
        steps.append(NormalizeRowsStep())
    return steps


def fit_features(
    context: ExecutionContext, rows: Rows, options: FeatureOptions
) -> tuple[FeaturePipeline, Rows]:
    """Fit the steps that `options` requests, and return them with the features of `rows`.

    With `options.exclude_outliers`, standardization and PCA are fitted without the rows that have
    an extreme cell. Those rows are still transformed.
    """
    input_rows = rows
    column_count = rows.shape[1]
    steps = create_stateless_steps(options)
    rows = FeaturePipeline(column_count, tuple(steps)).transform_rows(rows)
    needs_fit = options.standardize or options.pca
    if steps or needs_fit:
        context.reserve_memory([estimate_features(input_rows, rows, options)])
    if not needs_fit:
        return FeaturePipeline(column_count, tuple(steps)), rows
    if rows.needs_copy(bool(context.resources.cluster)):  # several passes follow
        if not rows.is_in_memory and not input_rows.is_lazy:
            check_worker_access(context, input_rows)
        rows = rows.materialize(context)

    step, outliers = _fit_first_step(context, rows, options)
    if len(outliers):
        message = _format_outlier_warning(outliers, follows_other_steps=bool(steps))
        warnings.warn(message, EmbeddingWarning, stacklevel=2)
    if options.standardize and options.pca:
        steps.append(step)
        rows = _apply_step(rows, step)
        step = fit_pca_step(context, outliers.mask_rows(rows), options.pca)
    residuals = None
    if isinstance(step, PcaStep):
        residuals = sample_residuals(step, outliers.mask_rows(rows))
    outlier_rows = tuple(np.unique(outliers.rows).tolist())
    pipeline = FeaturePipeline(column_count, (*steps, step), residuals, outlier_rows)
    return pipeline, _apply_step(rows, step)


def _fit_first_step(
    context: ExecutionContext, rows: Rows, options: FeatureOptions
) -> tuple[Step, Outliers]:
    """Fit standardization if it is requested, and otherwise PCA. Return the excluded cells too."""

    def fit_step(rows: Rows) -> Step:
        if options.standardize:
            return fit_standard_step(context, rows)
        return fit_pca_step(context, rows, options.pca or 0)

    if not options.exclude_outliers:
        return fit_or_report_overflow(rows, fit_step), Outliers.create_empty()
    # No scale of an otherwise constant column changes the distances between the other rows.
    return fit_without_outliers(context, rows, fit_step, keeps_indicators=options.standardize)


def _format_outlier_warning(outliers: Outliers, follows_other_steps: bool) -> str:
    """Return the warning message that counts the excluded rows and names the first extreme cell."""
    cell = format_cell(outliers.rows[0], outliers.columns[0], outliers.values[0])
    return (
        f"{'after the preceding feature steps, ' if follows_other_steps else ''}{cell}, far "
        f"beyond the column's other values; {len(np.unique(outliers.rows)):,} row(s) with such a "
        "value were transformed but excluded from the fitted means and variances; "
        f"{format_option('exclude_outliers', False)} includes them"
    )


def estimate_features(
    input_rows: Rows, fitted_rows: Rows, options: FeatureOptions
) -> ResourceEstimate:
    """Estimate the memory of the steps, where `fitted_rows` is the output of the stateless ones.

    Each thread holds a few floating-point copies of a block. PCA adds its basis and products.
    """
    scatter_bytes = estimate_scatter_bytes(fitted_rows.shape[1], options.pca) if options.pca else 0
    needs_fit = options.standardize or options.pca
    is_wavelet = options.features in WAVELET_FEATURES
    copy_count = WAVELET_BLOCK_COPY_COUNT if is_wavelet else BLOCK_COPY_COUNT
    outlier_test_bytes = estimate_outlier_test_bytes(fitted_rows) if needs_fit else 0
    # Sparse features are computed whole: their blocks, the concatenation and its sorted copy.
    sparse_bytes = 3 * len(input_rows) * input_rows.row_bytes if fitted_rows.is_sparse else 0
    moment_bytes = MOMENT_BYTES_PER_COLUMN * fitted_rows.shape[1] if options.standardize else 0
    shared_bytes = 3 * scatter_bytes + outlier_test_bytes + moment_bytes
    return ResourceEstimate(
        "features",
        serial_bytes=shared_bytes + sparse_bytes,
        shared_bytes=shared_bytes,
        thread_bytes=_estimate_task_bytes(input_rows, copy_count) + scatter_bytes + moment_bytes,
        hint=f"lower {format_option('pca')} or {format_option('resize')}" if options.pca else "",
    )


def _estimate_task_bytes(rows: Rows, copy_count: int) -> float:
    """Estimate the memory of reading a block of `rows`, and of floating-point copies of it."""
    block_bytes = min(get_float_blocks(rows).size, len(rows)) * rows.row_bytes
    block_bytes *= 1 if rows.is_sparse else max(4 / rows.dtype.itemsize, 1)
    return copy_count * block_bytes + rows.read_bytes


def _compute_block_residuals(step: PcaStep, rows: Rows, block: slice) -> Array:
    with serial_blas:
        return compute_residual_norms(step, rows.read(block))


def _apply_step(rows: Rows, step: Step) -> Rows:
    """Return the output of `step`: lazy if it is dense, and in memory if it is sparse."""
    transformed = TransformedRows(rows, step)
    if not transformed.is_sparse:
        return transformed
    sparse = SparseRows(transformed.read(slice(0, len(rows))))  # the search needs the full matrix
    return sparse.with_missing_allowed(rows.allows_missing)
