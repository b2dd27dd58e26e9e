"""Where each input row came from: its file, label, time and metadata columns."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np

from scalable_isomap.data.metadata_columns import MetadataColumns
from scalable_isomap.data.views import split_slice
from scalable_isomap.data.windows import Windows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("row_provenance")
@dataclass(frozen=True)
class RowProvenance:
    """The file, label and time of each row, stored without an entry for every row."""

    #: The deepest directory that contains all the files.
    root_directory: str
    #: The files' paths relative to `root_directory`, as UTF-8 joined by NUL, since there may be
    #: millions.
    packed_paths: Array
    #: The index of each file's first sample, and then the sample count.
    file_offsets: Array
    #: "file" or "folder", if the labels come from the paths.
    label_from: str | None
    #: Samples per second.
    sample_rate: float | None
    metadata: MetadataColumns | None
    windows: Windows | None
    #: After an update, the files' labels in the form of `packed_paths`, so that none changes.
    packed_labels: Array | None = None

    @cached_property
    def files(self) -> list[str]:
        """The files' paths relative to `root_directory`."""
        return self.packed_paths.tobytes().decode().split("\0")

    def locate_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the index of each row's first sample among all files, and its file's index."""
        samples = self.windows.get_start_samples(rows) if self.windows else rows
        return samples, np.searchsorted(self.file_offsets, samples, side="right") - 1

    def read_labels(self, rows: Array) -> Any:
        """Return an Arrow array of the labels of `rows`, or None if there are no labels.

        `rows` may be in any order. Row -1 has a null label.
        """
        import pyarrow as pa

        unique_rows, inverse_indices = np.unique(np.maximum(rows, 0), return_inverse=True)
        labels = self.read_columns(unique_rows).get("label")
        return None if labels is None else labels.take(pa.array(inverse_indices, mask=rows < 0))

    def read_label_array(self, rows: Array) -> Array | None:
        """Return `read_labels` as a NumPy array of objects."""
        labels = self.read_labels(rows)
        return None if labels is None else np.array(labels.to_pylist(), object)

    def read_columns(self, rows: Array, includes_others: bool = False) -> dict[str, Any]:
        """Return the export columns of ascending `rows`, as Arrow arrays by name.

        They are "source", and where known "label", "first_sample" and "time". A window has the
        values of its first sample. `includes_others` adds a table's other metadata columns, which
        may be long text, so `rows` should then be a slice from `split_rows`.
        """
        import pyarrow as pa

        sample_indices, file_indices = self.locate_rows(rows)
        indices_in_file = sample_indices - self.file_offsets[file_indices]
        names = None if includes_others else ("label", "time")
        table = self.metadata.take(sample_indices, names) if self.metadata else pa.table({})
        metadata = {name: table[name].combine_chunks() for name in table.column_names}
        if self.label_from:
            labels = self.file_labels.take(file_indices)
        else:
            labels = metadata.pop("label", None)
        seconds = pa.array(indices_in_file / self.sample_rate) if self.sample_rate else None
        standard_columns = {
            "label": labels,
            "source": self._file_names.take(file_indices),
            "first_sample": pa.array(indices_in_file) if self.windows else None,
            "time": metadata.pop("time", seconds),
        }
        known = {name: values for name, values in standard_columns.items() if values is not None}
        return add_columns(known, metadata)

    def split_rows(self, block: slice, max_size: int) -> list[slice]:
        """Split `block` into slices of at most `max_size` rows and about one batch of metadata."""
        starts = [block.start]
        if self.metadata:
            # Windows use one in `step` of a batch's rows.
            offsets = self.metadata.row_offsets[:: self.windows.step if self.windows else 1]
            first_rows = offsets
            if windows := self.windows:
                segments = np.searchsorted(windows.segment_starts[1:], offsets, side="right")
                steps = np.maximum(offsets - windows.segment_starts[segments], 0) // windows.step
                indptr = windows.segment_indptr
                first_rows = np.minimum(indptr[segments] + steps, indptr[segments + 1])
            starts += np.unique(
                first_rows[(first_rows > block.start) & (first_rows < block.stop)]
            ).tolist()
        parts = (slice(*bounds) for bounds in pairwise([*starts, block.stop]))
        return [rows for part in parts for rows in split_slice(part, max_size)]

    @cached_property
    def _file_names(self) -> Any:
        import pyarrow as pa

        return pa.array(self.files)

    @cached_property
    def file_labels(self) -> Any:
        """An Arrow array of each file's label, if the labels come from the paths."""
        import pyarrow as pa

        if self.packed_labels is not None:
            return pa.array(self.packed_labels.tobytes().decode().split("\0"))
        if self.label_from == "folder":
            root_name = PurePath(self.root_directory).name
            return pa.array([file.rpartition("/")[0] or root_name for file in self.files])
        stems = [os.path.splitext(file.removesuffix(".gz"))[0] for file in self.files]
        return pa.array(stems if len(set(stems)) == len(stems) else self.files)


def add_columns(columns: dict[str, Any], input_columns: dict[str, Any]) -> dict[str, Any]:
    """Merge two sets of columns. A name in `input_columns` that is taken gets " (input)" added."""
    merged = dict(columns)
    for name, values in input_columns.items():
        while name in merged or name == "embedding":
            name += " (input)"
        merged[name] = values
    return merged
