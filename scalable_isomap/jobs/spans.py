"""Spans of consecutive novel rows, and their location by file and time."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.runtime.arrays import Array

#: The most spans that are printed. The export marks every novel row.
MAX_LISTED_SPAN_COUNT = 50


@dataclass(frozen=True)
class Spans:
    """Ranges of consecutive novel rows, with one entry of each array for each range."""

    first_rows: Array
    #: Inclusive.
    last_rows: Array
    max_scores: Array

    def __len__(self) -> int:
        return len(self.first_rows)


def find_spans(scores: Array, provenance: RowProvenance, min_length: int) -> Spans:
    """Return the spans of at least `min_length` consecutive rows with novelty `scores` above 1.

    A span ends at the end of a file, and at a gap in a signal.
    """
    novel_rows = np.flatnonzero(scores > 1)
    if len(novel_rows) == 0:
        return Spans(novel_rows, novel_rows, scores[novel_rows])
    sample_indices, file_indices = provenance.locate_rows(novel_rows)
    step = provenance.windows.step if provenance.windows else 1
    is_boundary = (np.diff(sample_indices) != step) | (np.diff(file_indices) != 0)
    starts = np.r_[0, np.flatnonzero(is_boundary) + 1]
    stops = np.r_[starts[1:], len(novel_rows)]
    is_long_enough = stops - starts >= min_length
    return Spans(
        first_rows=novel_rows[starts[is_long_enough]],
        last_rows=novel_rows[stops[is_long_enough] - 1],
        max_scores=np.maximum.reduceat(scores[novel_rows], starts)[is_long_enough],
    )


def describe_spans(spans: Spans, provenance: RowProvenance) -> list[str]:
    """Return one line for each of the longest spans, in the order of the input."""
    lengths = spans.last_rows - spans.first_rows + 1
    listed_indices = np.sort(np.lexsort((-spans.max_scores, -lengths))[:MAX_LISTED_SPAN_COUNT])
    return _list_spans(spans, provenance, listed_indices, "none of them longer")


def describe_ranked_spans(spans: Spans, provenance: RowProvenance) -> list[str]:
    """Return a title and one line for each of the spans with the highest scores, in that order."""
    listed_indices = np.argsort(-spans.max_scores, kind="stable")[:MAX_LISTED_SPAN_COUNT]
    lines = _list_spans(spans, provenance, listed_indices, "with lower scores")
    return ["spans, by highest score:", *lines] if lines else []


def _list_spans(
    spans: Spans, provenance: RowProvenance, indices: Array, omitted_description: str
) -> list[str]:
    unit = "window" if provenance.windows else "row"
    lengths = spans.last_rows - spans.first_rows + 1
    lines = [
        f"  {_describe_location(provenance, spans.first_rows[index], spans.last_rows[index])}: "
        f"{lengths[index]:,} {unit}(s), scores up to {spans.max_scores[index]:.3g}"
        for index in indices
    ]
    if len(spans) > len(lines):
        lines.append(f"  and {len(spans) - len(lines):,} more, {omitted_description}")
    return lines


def _describe_location(provenance: RowProvenance, first_row: int, last_row: int) -> str:
    """Return a span's file name and its range, in timestamps, seconds, samples or rows."""
    rows = np.array([first_row, last_row])
    sample_indices, file_indices = provenance.locate_rows(rows)
    file_name = provenance.files[file_indices[0]]
    first, last = sample_indices - provenance.file_offsets[file_indices]
    last += provenance.windows.length - 1 if provenance.windows else 0
    times = provenance.read_columns(rows).get("time")
    if times is not None and times.type == "string":
        return f"{file_name}, {times[0]} to {times[1]}"
    location = describe_sample_range(first, last, bool(provenance.windows), provenance.sample_rate)
    return f"{file_name}, {location}"


def describe_sample_range(first: int, last: int, is_signal: bool, sample_rate: float | None) -> str:
    """Return the range from sample `first` to `last`, inclusive, in seconds, samples or rows."""
    if sample_rate:
        return f"{first / sample_rate:.3f} s to {(last + is_signal) / sample_rate:.3f} s"
    if is_signal:
        return f"samples {first:,} to {last:,}"
    return f"rows {first + 1:,} to {last + 1:,}"
