"""Fitting a step without the few rows whose extreme cells would dominate its moments.

Rows are assigned to groups in rotation, and the fit's own pass records each group's minimum and
maximum in each column. A few extreme cells affect a few groups, and leave a gap between those and
the others. A heavy tail or a cluster affects most groups, and leaves none. Without such a gap the
first fit stands, so ordinary data costs no further pass and is fitted on all of its rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.passes import map_row_blocks
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.data.views import RowView
from scalable_isomap.features.overflow import get_entries, locate_entries, make_overflow_error
from scalable_isomap.features.reduction import ObservedRows, reduce_blocks
from scalable_isomap.features.steps import (
    get_float_blocks,
    get_float_dtype,
    select_complete_rows,
    select_sample_blocks,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: A prime, so that rows which recur with a period are spread over all groups.
GROUP_COUNT = 61
#: j groups are outliers only if they deviate at least this many times j² as far as the next one.
#: The more rows share a deviation, the likelier it is that they are a cluster of real data.
MIN_GAP_RATIO = 8
#: The probability that a table of Pareto-distributed columns is found to have an outlier.
FALSE_POSITIVE_RATE = 1e-3
#: Wider and sparse inputs, whose columns share a unit, are tested as one pooled column.
MAX_TESTED_COLUMN_COUNT = 2**13

#: The minima and the maxima of some values.
type _Extrema = tuple[Array, Array]


@dataclass(frozen=True)
class Outliers:
    """Extreme cells in row-major order."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def create_empty(cls) -> Outliers:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    def __len__(self) -> int:
        return len(self.rows)

    def mask_rows(self, rows: Rows) -> Rows:
        """Return `rows` with NaN in each row that has one of these cells."""
        return _MaskedRows(rows, np.unique(self.rows)) if len(self) else rows


def fit_without_outliers[S](
    context: ExecutionContext, rows: Rows, fit: Callable[[Rows], S], keeps_indicators: bool = False
) -> tuple[S, Outliers]:
    """Return the result of `fit` on the rows that have no extreme cell, and those cells.

    `fit` must skip rows that contain NaN, and raise FloatingPointError if its sums overflow.
    With `keeps_indicators`, a cell is not extreme if the rest of its column is constant.
    """
    recorder = _ExtremaRecorder(rows)
    try:
        step = fit(recorder)
    except FloatingPointError:
        step = None
    outliers = _find_outliers(context, rows, *recorder.get_extrema())
    if keeps_indicators and len(outliers):
        outliers = _select_in_varying_columns(context, rows, outliers)
    if step is None or len(outliers):
        step = fit_or_report_overflow(outliers.mask_rows(rows), fit)
    return step, outliers


def fit_or_report_overflow[S](rows: Rows, fit: Callable[[Rows], S]) -> S:
    """Return `fit(rows)`, or raise the InputError that names the cell at which it overflows."""
    try:
        return fit(rows)
    except FloatingPointError:
        raise make_overflow_error(rows) from None


def estimate_outlier_test_bytes(rows: Rows) -> int:
    """Estimate the memory of the groups' extrema and of the temporary arrays of the test."""
    return 8 * 8 * GROUP_COUNT * (1 if _is_pooled(rows) else rows.shape[1])


class _MaskedRows(RowView):
    """The rows of `inner`, with NaN in those at the sorted `masked_indices`."""

    def __init__(self, inner: Rows, masked_indices: Array) -> None:
        super().__init__(inner, inner.shape)
        self.masked_indices = masked_indices
        self.dtype = get_float_dtype(inner.dtype)

    def read(self, block: slice) -> Matrix:
        start, stop = np.searchsorted(self.masked_indices, [block.start, block.stop])
        values = self.inner.read(block).astype(self.dtype, copy=bool(start < stop))
        for row in self.masked_indices[start:stop] - block.start:
            if self.is_sparse:
                values.data[values.indptr[row] : values.indptr[row + 1]] = np.nan
            else:
                values[row] = np.nan
        return values


class _ExtremaRecorder(ObservedRows):
    """The rows of `inner`, whose groups' extrema are recorded by the passes of a fit."""

    def __init__(self, inner: Rows) -> None:
        super().__init__(inner)
        self._extrema = _create_empty_extrema(inner)
        self._unread_blocks = {(block.start, block.stop) for block in get_float_blocks(inner)}

    @staticmethod
    def observe_block(statistic: _Extrema | None, values: Matrix, block: slice) -> _Extrema:
        extrema = statistic or _create_empty_extrema(values)
        for extremum, recorded in zip((np.fmin, np.fmax), extrema, strict=True):
            block_extrema = _reduce_groups(extremum, values, _is_pooled(values))
            groups = (block.start + np.arange(len(block_extrema))) % GROUP_COUNT
            recorded[groups] = extremum(recorded[groups], block_extrema)
        return extrema

    def record_statistic(self, statistic: _Extrema, blocks: Sequence[slice]) -> None:
        self._extrema = _merge_extrema(self._extrema, statistic)
        self._unread_blocks -= {(block.start, block.stop) for block in blocks}

    def get_extrema(self) -> _Extrema:
        """Return the minima and maxima, as groups × columns, of the groups that have values."""
        for start, stop in sorted(self._unread_blocks):  # a fit that overflows may stop early
            block = slice(start, stop)
            self.observe_block(self._extrema, self.read(block), block)
        minima, maxima = self._extrema
        if np.isinf(minima).any() or np.isinf(maxima).any():
            raise make_overflow_error(self.inner)
        has_values = ~np.isnan(maxima).any(axis=1)
        return minima[has_values], maxima[has_values]


def _is_pooled(rows: Rows | Matrix) -> bool:
    is_sparse = rows.is_sparse if isinstance(rows, Rows) else issparse(rows)
    return bool(is_sparse or rows.shape[1] > MAX_TESTED_COLUMN_COUNT)


def _create_empty_extrema(rows: Rows | Matrix) -> _Extrema:
    shape = GROUP_COUNT, 1 if _is_pooled(rows) else rows.shape[1]
    return np.full(shape, np.nan), np.full(shape, np.nan)


def _merge_extrema(first: _Extrema, second: _Extrema) -> _Extrema:
    return np.fmin(first[0], second[0]), np.fmax(first[1], second[1])


def _reduce_groups(extremum: np.ufunc, values: Matrix, is_pooled: bool) -> Array:
    """Reduce a block with `np.fmin` or `np.fmax` over the rows that are GROUP_COUNT apart."""
    if issparse(values):
        has_entries = np.diff(values.indptr) > 0
        row_extrema = np.zeros(values.shape[0], values.dtype)
        row_extrema[has_entries] = extremum.reduceat(values.data, values.indptr[:-1][has_entries])
        values = extremum(row_extrema, 0)[:, None]
    elif is_pooled:
        values = extremum.reduce(values, axis=1, keepdims=True)
    cycle_count, remainder = divmod(len(values), GROUP_COUNT)
    if cycle_count == 0:
        return np.asarray(values)
    cycles = values[: len(values) - remainder].reshape(cycle_count, GROUP_COUNT, -1)
    extrema: Array = extremum.reduce(cycles, axis=0)
    extrema[:remainder] = extremum(extrema[:remainder], values[len(values) - remainder :])
    return extrema


def _find_outliers(context: ExecutionContext, rows: Rows, minima: Array, maxima: Array) -> Outliers:
    """Test the groups' extrema for outliers, and locate those in a pass if there are any."""
    if len(maxima) < 4:
        return Outliers.create_empty()
    with np.errstate(over="ignore", invalid="ignore"):
        typical_minima = np.median(minima, axis=0)
        typical_maxima = np.median(maxima, axis=0)
        # A value deviates by its distance from the opposite end of the typical range.
        deviations = np.maximum(maxima - typical_minima, typical_maxima - minima)
    fences = _choose_fences(rows, deviations)
    if np.isinf(fences).all():
        return Outliers.create_empty()
    outliers = _locate_cells(context, rows, typical_maxima - fences, typical_minima + fences)
    is_minority = 2 * len(np.unique(outliers.rows)) < len(rows)
    return outliers if is_minority else Outliers.create_empty()


def _choose_fences(rows: Rows, deviations: Array) -> Array:
    """Return the deviation beyond which a cell is extreme, for each column that has such a cell.

    A column that is mostly one value, such as a rare count or a border pixel, has no scale of its
    own. Its cells are extreme only if they are so among the deviations of all columns.
    """
    fences = _compute_fences(deviations)
    if deviations.shape[1] == 1:
        return fences
    pooled_fence = _compute_fences(deviations.max(axis=1, keepdims=True))[0]
    max_deviations = deviations.max(axis=0)
    candidates = np.flatnonzero(max_deviations > np.minimum(fences, pooled_fence))
    if len(candidates):
        sample = np.vstack(
            [rows.read(block)[:, candidates] for block in select_sample_blocks(rows)]
        )
        sample.sort(axis=0)
        is_mostly_constant = (sample == sample[len(sample) // 2]).mean(axis=0) > 0.5
        fences[candidates[is_mostly_constant]] = pooled_fence
    return np.where(max_deviations > fences, fences, np.inf)


def _compute_fences(deviations: Array) -> Array:
    """Return each column's fence below its lowest significant gap, or infinity if it has none.

    Under a Pareto tail, the logarithm of the ratio of consecutive order statistics is exponential,
    with a mean of at most the extreme value index. Hill's estimator gives that index from the
    deviations below the gap, so the heavier a column's tail is, the wider its gap must be.
    """
    group_count, column_count = deviations.shape
    tail_size = group_count // 4
    # The upper quantile of one exponential variable over the mean of `tail_size` others.
    critical_value = tail_size * ((column_count / FALSE_POSITIVE_RATE) ** (1 / tail_size) - 1)
    descending = np.sort(deviations, axis=0)[::-1]
    fences = np.full(column_count, np.inf)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        logarithms = np.log(descending)
        for count in range(1, group_count // 2):
            log_gap = logarithms[count - 1] - logarithms[count]
            columns = np.flatnonzero(log_gap >= np.log(MIN_GAP_RATIO * count**2))
            tail = logarithms[count : count + tail_size + 1, columns]
            extreme_value_index = (tail[:-1] - tail[-1]).mean(axis=0)
            columns = columns[log_gap[columns] > critical_value * extreme_value_index]
            fences[columns] = MIN_GAP_RATIO * descending[count, columns]
    return fences


def _locate_cells(context: ExecutionContext, rows: Rows, lower: Array, upper: Array) -> Outliers:
    """Return the cells outside the bounds, of which there is one pair, or one for each column."""
    blocks = list(get_float_blocks(rows))
    search_block = partial(_search_block, lower, upper)
    results = map_row_blocks(context, "locating outliers", search_block, rows, blocks)
    return Outliers(*map(np.concatenate, zip(*results, strict=True)))


def _search_block(
    lower: Array, upper: Array, rows: Rows, block: slice
) -> tuple[Array, Array, Array]:
    values = rows.read(block)
    cells = values.data if rows.is_sparse else values
    indices = np.flatnonzero((cells < lower) | (cells > upper))
    block_rows, columns = locate_entries(values, indices)
    return block.start + block_rows, columns, get_entries(values)[indices]


def _select_in_varying_columns(
    context: ExecutionContext, rows: Rows, outliers: Outliers
) -> Outliers:
    """Return the outliers whose columns are not constant in the other rows."""
    columns, column_indices = np.unique(outliers.columns, return_inverse=True)
    rows = outliers.mask_rows(rows)
    blocks = list(get_float_blocks(rows))
    find_extrema = partial(_find_column_extrema, columns)
    minima, maxima = reduce_blocks(
        context, "locating outliers", rows, blocks, find_extrema, _merge_extrema
    )
    is_kept = (minima < maxima)[column_indices]
    return Outliers(outliers.rows[is_kept], outliers.columns[is_kept], outliers.values[is_kept])


def _find_column_extrema(columns: Array, block: Matrix) -> _Extrema:
    """Return the extrema of `columns` over the rows without NaN, or NaN if there are none."""
    values = select_complete_rows(block)[:, columns]
    if values.shape[0] == 0:
        return np.full(len(columns), np.nan), np.full(len(columns), np.nan)
    if issparse(values):
        return values.min(axis=0).toarray(), values.max(axis=0).toarray()
    return values.min(axis=0), values.max(axis=0)
