"""Recognizing the files that a run already has, by the rows that it kept of them."""

import hashlib
import os
from collections import defaultdict

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.features.pca import PcaStep
from scalable_isomap.features.spectra import SpectrumStep, WaveletStep
from scalable_isomap.methods.extension import prepare_queries
from scalable_isomap.methods.model import Model
from scalable_isomap.neighbors.deduplication import hash_rows
from scalable_isomap.neighbors.metric import PreparedRows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: The rows of a file that are compared with a new file's.
COMPARED_ROW_COUNT = 64
#: If more of the run's files than this have a new file's length, a search selects among them.
MAX_CANDIDATE_COUNT = 16
#: Features that are computed in other blocks differ by rounding, up to this fraction of a row.
RELATIVE_TOLERANCE = 1e-5


def find_repeated_files(model: Model, rows: Rows, new: RowProvenance) -> dict[int, str]:
    """Return, by index, the files of `new` that repeat an earlier one, with that one's name.

    `rows` are the features of the new files. A copy under another name is recognized.
    """
    old = model.provenance
    assert old
    old_offsets = _compute_row_offsets(old)
    new_offsets = _compute_row_offsets(new)
    old_counts = np.diff(old_offsets)
    files_by_count = defaultdict(list)
    for file_index, count in enumerate(old_counts.tolist()):
        files_by_count[count].append(file_index)
    index = model.row_index
    kept_rows = model.get_input_rows(np.arange(len(index), dtype=np.int32))
    kept_nodes = np.argsort(kept_rows).astype(np.int32)
    kept_offsets = np.searchsorted(kept_rows[kept_nodes], old_offsets)
    prepared = PreparedRows(rows, index.metric, index.is_sparse)
    # Other features are reproduced exactly, and may differ by little beside a large offset.
    is_rounded = index.metric.name in ("cosine", "correlation") or any(
        isinstance(step, PcaStep | SpectrumStep | WaveletStep) for step in model.features.steps
    )
    tolerance = RELATIVE_TOLERANCE if is_rounded else 0.0
    old_paths = {_get_path(old, file_index): file_index for file_index in range(len(old.files))}

    def is_repeat(old_file: int, new_file: int) -> bool:
        nodes = kept_nodes[kept_offsets[old_file] : kept_offsets[old_file + 1]]
        if len(nodes) == 0:  # nothing is left to compare
            return _get_path(old, old_file) == _get_path(new, new_file)
        nodes = nodes[
            np.linspace(0, len(nodes) - 1, min(len(nodes), COMPARED_ROW_COUNT), dtype=int)
        ]
        positions = kept_rows[nodes] - old_offsets[old_file] + new_offsets[new_file]
        # One row rejects most candidates, and costs one read.
        return all(
            _are_close(index.get_rows(nodes[:count]), prepared.take(positions[:count]), tolerance)
            for count in (1, len(nodes))
        )

    def find_candidates(new_file: int, count: int) -> list[int]:
        candidates = files_by_count.get(count, [])
        if len(candidates) <= MAX_CANDIDATE_COUNT:
            return candidates
        start = int(new_offsets[new_file])
        block = slice(start, start + min(count, rows.get_blocks().size, 1024))
        complete, queries = prepare_queries(index, rows, block)
        found = [old_paths.get(_get_path(new, new_file), -1)]
        if len(complete):
            nearest = index.find_nearest(queries, 1, model.row_search_parameters)
            nearest_rows = kept_rows[nearest.indices[:, 0]]
            files = np.searchsorted(old_offsets, nearest_rows, side="right") - 1
            found += np.unique(files[nearest_rows - old_offsets[files] == complete]).tolist()
        return [file for file in found if file >= 0 and old_counts[file] == count]

    repeats = _find_copies(rows, new, new_offsets)
    for new_file, count in enumerate(np.diff(new_offsets).tolist()):
        for old_file in find_candidates(new_file, count) if count else ():
            if is_repeat(old_file, new_file):
                repeats[new_file] = old.files[old_file]
                break
    return repeats


def _find_copies(rows: Rows, new: RowProvenance, offsets: Array) -> dict[int, str]:
    """Return the new files whose rows equal those of an earlier new file, with its name."""
    counts = np.diff(offsets)
    unique_counts, multiplicities = np.unique(counts, return_counts=True)
    is_compared = np.isin(counts, unique_counts[multiplicities > 1]) & (counts > 0)
    first_files: dict[bytes, int] = {}
    copies = {}
    for file_index in np.flatnonzero(is_compared).tolist():
        digest = hashlib.sha256()
        start = int(offsets[file_index])
        for block in Blocks.from_row_bytes(int(counts[file_index]), 8 * rows.row_bytes):
            file_rows = slice(start + block.start, start + block.stop)
            digest.update(hash_rows(rows.read(file_rows), file_rows, True)[0].data)
        first = first_files.setdefault(digest.digest(), file_index)
        if first != file_index:
            copies[file_index] = new.files[first]
    return copies


def _compute_row_offsets(provenance: RowProvenance) -> Array:
    """Return each file's first row or window, and then their number."""
    if windows := provenance.windows:
        segments = np.searchsorted(windows.segment_starts, provenance.file_offsets)
        return windows.segment_indptr[segments]
    return provenance.file_offsets


def _get_path(provenance: RowProvenance, file_index: int) -> str:
    return os.path.normpath(os.path.join(provenance.root_directory, provenance.files[file_index]))


def _are_close(kept: Matrix, new: Matrix, tolerance: float) -> bool:
    kept = kept.astype(np.float64)
    errors = _densify(abs(kept - new).max(axis=1))
    return bool((errors <= tolerance * _densify(abs(kept).max(axis=1))).all())


def _densify(values: Matrix) -> Array:
    return np.asarray(values.toarray() if issparse(values) else values)
