"""Embedding and scoring rows, or the windows of a signal, as their samples arrive."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.config.commands import MIN_SPAN
from scalable_isomap.config.settings import FALSE_ALARM_RATE
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.alignment import align_columns
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.inference.alarms import Alarm, AlarmTracker
from scalable_isomap.inference.new_input import convert_to_raw_rows
from scalable_isomap.inference.novelty import NoveltyDetector
from scalable_isomap.inference.transform import compute_new_row_columns, transform_rows
from scalable_isomap.io.columns import find_columns
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext


@dataclass(frozen=True)
class StreamBatch:
    """The results for the rows or windows that one `Stream.push` completed.

    Attributes
    ----------
    embedding : ndarray of shape (n_rows, n_components)
        The coordinates, as ``transform`` gives them.
    novelty : ndarray of shape (n_rows,)
        The scores, as ``novelty`` gives them. Above 1 is novel.
    nearest_row : ndarray of shape (n_rows,)
        The nearest training row, or -1 for a row with missing values.
    first_sample : ndarray of shape (n_rows,)
        The index of each row, or of each window's first sample, in the whole stream.
    alarms : list of Alarm
        The spans of novel rows that opened or closed, in order.
    method_columns : dict of ndarray
        The method's own export columns by name, such as ``manifold``.
    """

    embedding: Array
    novelty: Array
    nearest_row: Array
    first_sample: Array
    alarms: list[Alarm]
    method_columns: dict[str, Array]

    def __len__(self) -> int:
        return len(self.novelty)


class Stream:
    """Buffers samples, and embeds each row or window once it is complete.

    An estimator's ``stream`` method creates one. Its memory does not grow with the stream.
    """

    def __init__(
        self, context: ExecutionContext, model: Model, false_alarm_rate: float, min_span: int
    ) -> None:
        FALSE_ALARM_RATE.validate_value(false_alarm_rate)
        MIN_SPAN.validate_value(min_span)
        self._context = context
        self._model = model
        self._false_alarm_rate = false_alarm_rate
        self._detector = NoveltyDetector(
            context, model, model.windows, model.features.residual_sample
        )
        windows = model.windows
        self._length = windows.length if windows else 1
        self._step = windows.step if windows else 1
        self._channel_count = model.features.column_count // self._length
        self._tracker = AlarmTracker(min_span, self._length, self._step)
        #: The number of samples that have been pushed.
        self.sample_count = 0
        #: The index of the first sample of the next row or window.
        self.next_start = 0
        #: The samples from `next_start` on.
        self._pending = np.empty((0, self._channel_count), np.uint8)
        # Loading the kernels and the model's arrays now gives the first row the usual latency.
        with warnings.catch_warnings(action="ignore", category=EmbeddingWarning):
            self._embed_samples(np.zeros((self._length, self._channel_count)), np.zeros(1, int), 0)

    def push(self, X: Any, gap_indices: Sequence[int] = ()) -> StreamBatch:
        """Add the next samples, and return the results for the rows or windows that they complete.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any number of rows or, for a run on windows, of samples by channels. A vector is one
            row, or several samples of a single channel. A row with NaN gives NaN. No window
            contains NaN, and the next one starts after it.
        gap_indices : sequence of int, optional
            The samples of `X` that follow a gap in time, which no window spans.

        Returns
        -------
        batch : StreamBatch
            The results, which may have no rows.
        """
        samples = self._convert_samples(X)
        starts = self.sample_count + np.arange(len(samples))
        if self._model.windows:
            starts = self._locate_windows(samples, gap_indices)
            self.sample_count += len(samples)
            samples = np.concatenate([self._pending, samples])
        else:
            self.sample_count += len(samples)
            self.next_start = self.sample_count
        first_buffered = self.sample_count - len(samples)
        self._pending = samples[self.next_start - first_buffered :].copy()
        batch = self._embed_samples(samples, starts, first_buffered)
        return replace(batch, alarms=self._tracker.add_scores(starts, batch.novelty))

    def close(self) -> list[Alarm]:
        """End the stream. The samples of an incomplete window give no result.

        Returns
        -------
        alarms : list of Alarm
            The closing of the span that was open, if there was one.
        """
        return self._tracker.close_span()

    def _convert_samples(self, X: Any) -> Array:
        """Return `X` as an array of the run's feature columns or channels."""
        shape = np.shape(X)
        if shape[:1] == (0,):
            return self._pending[:0]
        if len(shape) < 2 and self._channel_count == 1:
            X = np.asanyarray(X).reshape(-1, 1)
        elif len(shape) < 2:  # a pandas Series keeps its names
            X = X.to_frame().T if hasattr(X, "to_frame") else np.asanyarray(X).reshape(1, -1)
        metadata = self._model.input_metadata
        if isinstance(metadata, FileInputMetadata):
            provenance = replace(metadata.provenance, windows=None)
            rows = convert_to_raw_rows(replace(metadata, provenance=provenance), X)
        else:
            if metadata.column_names and hasattr(X, "columns"):
                names = list(map(str, X.columns))
                X = X[find_columns(metadata.column_names, names, "the data frame")]
            rows = align_columns(X, metadata.get_column_coordinates()).with_missing_allowed()
        if rows.shape[1] != self._channel_count:
            raise InputError(
                f"the samples have {rows.shape[1]:,} values each, and the run was fitted on "
                f"{self._channel_count:,}; push an array of shape (samples, {self._channel_count})"
            )
        values = rows.read(slice(0, len(rows)))
        return np.asarray(values.toarray() if issparse(values) else values)

    def _locate_windows(self, samples: Array, gap_indices: Sequence[int]) -> Array:
        """Return the first samples of the windows that `samples` complete, and set `next_start`."""
        missing = np.flatnonzero(np.isnan(samples).any(axis=1)).tolist()
        # Each pair is the end of a segment without a gap, and the start of the next.
        gaps = sorted([(index, index + 1) for index in missing] + [(i, i) for i in gap_indices])
        starts: list[int] = []
        for stop, restart in [*gaps, (len(samples), None)]:
            last_start = self.sample_count + stop - self._length
            segment_starts = range(self.next_start, last_start + 1, self._step)
            starts += segment_starts
            self.next_start += len(segment_starts) * self._step
            if restart is not None:
                self.next_start = self.sample_count + restart
        return np.array(starts, int)

    def _embed_samples(self, samples: Array, starts: Array, first_sample: int) -> StreamBatch:
        """Return the results for the rows at `starts`, where `samples` begin at `first_sample`."""
        batch = StreamBatch(
            embedding=np.full((len(starts), self._model.result.coordinates.shape[1]), np.nan),
            novelty=np.full(len(starts), np.nan),
            nearest_row=np.full(len(starts), -1),
            first_sample=starts,
            alarms=[],
            method_columns={},
        )
        for block in Blocks.from_row_bytes(len(starts), 8 * self._length * self._channel_count):
            indices = starts[block, None] - first_sample + np.arange(self._length)
            self._fill_batch(batch, block, samples[indices].mT.reshape(len(indices), -1))
        return batch

    def _fill_batch(self, batch: StreamBatch, block: slice, values: Array) -> None:
        """Write the results for `values` to `batch[block]`. An invalid row gives NaN."""
        context = self._context
        features = self._model.features
        try:
            raw_rows = as_rows(values).with_missing_allowed()
            rows = features.transform_rows(raw_rows).materialize(context)
            residuals = features.compute_residual_norms(context, raw_rows)
            coordinates = transform_rows(context, self._model, rows)
            batch.novelty[block], batch.nearest_row[block] = self._detector.score_rows(
                context, rows, residuals, self._false_alarm_rate
            )
        except InputError as error:
            if np.isnan(values).all():
                raise
            if len(values) == 1:  # one bad reading must not end the monitoring
                message = f"the row at sample {batch.first_sample[block.start]:,} gives NaN"
                warnings.warn(f"{message}: {error}", EmbeddingWarning, stacklevel=3)
                self._fill_batch(batch, block, np.full(values.shape, np.nan))
                return
            middle = len(values) // 2
            self._fill_batch(batch, slice(block.start, block.start + middle), values[:middle])
            self._fill_batch(batch, slice(block.start + middle, block.stop), values[middle:])
            return
        batch.embedding[block] = coordinates
        for name, column in compute_new_row_columns(context, self._model, rows).items():
            empty = np.empty((len(batch), *column.shape[1:]), column.dtype)
            batch.method_columns.setdefault(name, empty)[block] = column
