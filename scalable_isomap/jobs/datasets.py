"""From a dataset that has been read to its windows and its provenance."""

import os
from itertools import takewhile

import numpy as np

from scalable_isomap.data.locations import is_url, redact_location
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import compute_offsets
from scalable_isomap.data.windows import WindowRows, Windows, estimate_gap_search, locate_windows
from scalable_isomap.io.dataset import Dataset, ReadRequest


def record_provenance(
    dataset: Dataset, label_from: str | None, windows: Windows | None
) -> RowProvenance:
    """Record the provenance of the rows of `dataset`, or of its `windows`."""
    files = [redact_location(file) if is_url(file) else file for file in dataset.files]
    directories = {os.path.dirname(file) for file in files}
    root = _find_common_directory(directories)
    joined = "\0".join(file[len(root) :].lstrip(os.sep + "/") for file in files)
    packed = np.frombuffer(joined.replace(os.sep, "/").encode(errors="replace"), np.uint8)
    if dataset.layout.kind == "images" and len(directories) > 1:
        label_from = label_from or "folder"
    offsets = compute_offsets(dataset.row_counts)
    return RowProvenance(
        root, packed, offsets, label_from, dataset.layout.sample_rate, dataset.metadata, windows
    )


def extract_windows(
    request: ReadRequest, dataset: Dataset, length: int, step: int
) -> tuple[Rows, Windows]:
    """Return the windows of a signal as rows, and their positions. Adds to `dataset.notes`.

    In a preview, the signal is not searched for missing samples.
    """
    file_offsets = compute_offsets(dataset.row_counts)
    boundaries = np.union1d(file_offsets, np.array(dataset.gap_indices, int))
    context = None if request.is_preview else request.context
    if context:
        request.reserve_memory(estimate_gap_search(dataset.rows), dataset.rows)
    windows = locate_windows(dataset.rows, boundaries, length, step, context)
    if dataset.gap_indices:
        dataset.notes.append(
            f"the timestamps have {len(dataset.gap_indices):,} gap(s), and no window spans one"
        )
    files_with_windows = np.searchsorted(file_offsets, windows.segment_starts, side="right") - 1
    for file_index in np.setdiff1d(np.arange(len(dataset.files)), files_with_windows).tolist():
        name = os.path.basename(dataset.files[file_index])
        dataset.notes.append(
            f"{name} gives no window: it has no {length:,} consecutive complete samples"
        )
    return WindowRows(dataset.rows, windows), windows


def _find_common_directory(directories: set[str]) -> str:
    if any(map(is_url, directories)):
        levels = zip(*(directory.split("/") for directory in directories), strict=False)
        return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
    is_one_drive = len({os.path.splitdrive(directory)[0] for directory in directories}) == 1
    return os.path.commonpath(list(directories)) if is_one_drive else ""
