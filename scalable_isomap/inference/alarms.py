"""Spans of consecutive novel rows in a stream, reported as they open and close."""

from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.runtime.arrays import Array


@dataclass(frozen=True)
class Alarm:
    """A span of consecutive novel rows or windows, at the moment that it opened or closed.

    Attributes
    ----------
    is_open : bool
        True if the span has just reached ``min_span``, and False if it has ended.
    first_sample, last_sample : int
        The first and last sample that it covers so far, counted from 0 over the whole stream.
    row_count : int
        The number of its rows or windows.
    max_score : float
        Its highest novelty score.
    """

    is_open: bool
    first_sample: int
    last_sample: int
    row_count: int
    max_score: float


class AlarmTracker:
    """Follows the scores of rows that each cover `length` samples, and start `step` apart."""

    def __init__(self, min_span: int, length: int, step: int) -> None:
        self.min_span = min_span
        self.length = length
        self.step = step
        #: The novel rows up to the latest, even if they are fewer than `min_span`.
        self.span: Alarm | None = None

    def add_scores(self, first_samples: Array, scores: Array) -> list[Alarm]:
        """Return the alarms that the next rows open and close, in order."""
        alarms = []
        for index in np.flatnonzero(scores > 1).tolist():
            first_sample = int(first_samples[index])
            last_sample = first_sample + self.length - 1
            score = float(scores[index])
            if self.span and self.span.last_sample + self.step == last_sample:
                row_count = self.span.row_count + 1
                max_score = max(self.span.max_score, score)
                self.span = Alarm(True, self.span.first_sample, last_sample, row_count, max_score)
            else:
                alarms += self.close_span()
                self.span = Alarm(True, first_sample, last_sample, 1, score)
            if self.span.row_count == self.min_span:
                alarms.append(self.span)
        if len(scores) and not scores[-1] > 1:
            alarms += self.close_span()
        return alarms

    def close_span(self) -> list[Alarm]:
        """End the current span, and return it if it had opened an alarm."""
        span = self.span
        self.span = None
        return [replace(span, is_open=False)] if span and span.row_count >= self.min_span else []
