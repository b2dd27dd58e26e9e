"""Appending the provenance of new rows to that of a run."""

import os
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from scalable_isomap.data.metadata_columns import MetadataColumns, MetadataWriter
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.windows import WindowRows, Windows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext


def append_provenance(
    context: ExecutionContext, old: RowProvenance, new: RowProvenance
) -> RowProvenance:
    """Return the provenance of the rows of `old`, and then of `new`. Every label is kept."""
    sample_count = old.file_offsets[-1]
    directories = [part.root_directory.replace(os.sep, "/").rstrip("/") for part in (old, new)]
    name_pairs = zip(*(directory.split("/") for directory in directories), strict=False)
    root = "/".join(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], name_pairs))
    paths = [
        f"{directory}/{file}"[len(root) :].lstrip("/")
        for directory, part in zip(directories, (old, new), strict=True)
        for file in part.files
    ]
    windows = old.windows
    if windows and new.windows:
        windows = replace(
            windows,
            segment_starts=np.r_[windows.segment_starts, sample_count + new.windows.segment_starts],
            segment_indptr=np.r_[
                windows.segment_indptr, len(windows) + new.windows.segment_indptr[1:]
            ],
        )
    labels = [*old.file_labels.to_pylist(), *new.file_labels.to_pylist()] if old.label_from else []
    is_absolute = all(directory[:1] in "/" for directory in directories)
    return replace(
        old,
        root_directory=root or "/" * is_absolute,
        packed_paths=_pack_texts(paths),
        file_offsets=np.r_[old.file_offsets, sample_count + new.file_offsets[1:]],
        metadata=_append_metadata(context, old, new),
        windows=windows,
        packed_labels=_pack_texts(labels) if labels else None,
    )


def describe_array(like: RowProvenance, raw_rows: Rows, name: str) -> RowProvenance:
    """Return the provenance of rows from memory, as a file `name` beside those of `like`."""
    sample_count = len(raw_rows)
    windows = like.windows
    if isinstance(raw_rows, WindowRows):
        sample_count = len(raw_rows.inner)
        windows = raw_rows.windows
    elif windows:  # separate windows, each a segment of its own
        sample_count *= windows.length
        indptr = np.arange(len(raw_rows) + 1)
        windows = Windows(windows.length, windows.step, indptr[:-1] * windows.length, indptr)
    return replace(
        like,
        packed_paths=_pack_texts([name]),
        file_offsets=np.array([0, sample_count]),
        metadata=None,
        windows=windows,
        packed_labels=_pack_texts([name]),
    )


def _append_metadata(
    context: ExecutionContext, old: RowProvenance, new: RowProvenance
) -> MetadataColumns | None:
    """Return the columns of either, with nulls for the rows of the one that lacks a column."""
    if not (old.metadata or new.metadata):
        return None
    import pyarrow as pa

    types = {
        field.name: field.type
        for part in (new, old)
        if part.metadata
        for field in part.metadata.take(np.zeros(1, int)).schema
    }
    writer = MetadataWriter(context)
    for part in (old, new):
        blocks = list(Blocks(int(part.file_offsets[-1]), 2**16))
        if part.metadata:
            blocks = [slice(*bounds) for bounds in pairwise(part.metadata.row_offsets.tolist())]
        for block in blocks:
            rows = np.arange(block.start, block.stop)
            table = part.metadata.take(rows) if part.metadata else pa.table({})
            writer.append(
                {
                    name: table[name].combine_chunks().cast(column_type)
                    if name in table.column_names
                    else pa.nulls(len(rows), column_type)
                    for name, column_type in types.items()
                }
            )
    return writer.finish()


def _pack_texts(texts: list[str]) -> Array:
    return np.frombuffer("\0".join(texts).encode(), np.uint8)
