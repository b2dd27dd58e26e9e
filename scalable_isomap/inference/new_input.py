"""Converting an array in memory to the rows that a run fitted on files takes."""

import math
from typing import Any

import numpy as np

from scalable_isomap.data.alignment import align_columns
from scalable_isomap.data.layout import FileLayout, are_shapes_compatible
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import select_columns
from scalable_isomap.data.windows import WindowRows, Windows, locate_windows
from scalable_isomap.errors import InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.io.columns import find_columns
from scalable_isomap.io.missing_values import mask_fitted_codes
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext


def convert_to_raw_rows(metadata: FileInputMetadata, X: Any) -> Rows:
    """Convert an array in memory to the rows or windows that the run's feature steps take.

    A DataFrame's columns are matched by name, and a DataArray's by coordinate. For a run on
    signals, `X` is a signal of samples by channels, or a batch of windows. The run's missing-value
    codes become NaN.
    """
    layout = metadata.layout
    windows = metadata.provenance.windows
    if hasattr(X, "columns") and layout.columns and not layout.headerless_column_count:
        X = X[find_columns(layout.columns, list(map(str, X.columns)), "the data frame")]
    if isinstance(X, np.ndarray):
        X = _flatten_signal(metadata, windows, X) if windows else _flatten_samples(layout, X)
    rows = align_columns(X, metadata.get_column_coordinates()).with_missing_allowed()
    if layout.feature_indices and rows.shape[1] == math.prod(layout.sample_shape):
        rows = select_columns(rows, layout.feature_indices)
    rows = mask_fitted_codes(rows, layout, metadata.options.get("missing_values"))
    if windows and rows.shape[1] * windows.length == metadata.features.column_count:
        boundaries = np.array([0, len(rows)])
        located = locate_windows(rows, boundaries, windows.length, windows.step, ExecutionContext())
        rows = WindowRows(rows, located)
    return rows


def _flatten_samples(layout: FileLayout, X: Array) -> Array:
    """Flatten the axes after the first, which must be in the order of the training samples'."""
    if X.ndim <= 2:
        return X
    sample_shape = X.shape[1:]
    is_same_size = math.prod(sample_shape) == math.prod(layout.sample_shape)
    if is_same_size and not are_shapes_compatible(sample_shape, layout.sample_shape):
        raise InputError(
            f"X has samples of shape {sample_shape}, and the run was fitted on samples of shape "
            f"{layout.sample_shape}; transpose X to match"
        )
    return X.reshape(len(X), math.prod(sample_shape))


def _flatten_signal(metadata: FileInputMetadata, windows: Windows, X: Array) -> Array:
    """Return `X` as a 2D signal of samples by channels, or as rows of channel-major windows.

    A 3D array is a batch of windows in either axis order, one signal with a leading axis of size
    1, or a signal whose samples have two axes.
    """
    layout = metadata.layout
    if X.ndim != 3:
        return X[:, None] if X.ndim == 1 else _flatten_samples(layout, X)
    channel_count = metadata.features.column_count // windows.length
    # X may still have the channels that the run dropped.
    channel_counts = {channel_count, math.prod(layout.sample_shape)}
    is_time_major = X.shape[1] == windows.length and X.shape[2] in channel_counts
    is_channel_major = X.shape[2] == windows.length and X.shape[1] in channel_counts
    if X.shape[1:] == layout.sample_shape:
        return _flatten_samples(layout, X)
    if is_time_major and is_channel_major and windows.length > 1:
        raise InputError(
            f"X has shape {X.shape}, and a window has as many samples as channels, so its time "
            "axis is ambiguous; pass a 2D signal of (time, channel), or reshape windows of "
            "(window, channel, time) with X.reshape(len(X), -1)"
        )
    if is_time_major or is_channel_major:
        batch = X.transpose(0, 2, 1) if is_time_major else X
        if layout.feature_indices and batch.shape[1] == math.prod(layout.sample_shape):
            batch = batch[:, layout.feature_indices]
        return batch.reshape(len(batch), metadata.features.column_count)
    if len(X) == 1 and X.shape[2] in channel_counts:
        return X[0]
    if math.prod(X.shape[1:]) in channel_counts:
        return _flatten_samples(layout, X)
    raise InputError(
        f"X has shape {X.shape}; pass a signal of shape (time, {channel_count}), or windows of "
        f"shape (n_windows, {windows.length}, {channel_count})"
    )
