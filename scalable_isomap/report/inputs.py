"""The input that a report describes: a sample of its rows, with their labels and column names."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scalable_isomap.data.rows import Matrix
from scalable_isomap.diagnostics.labels import encode_labels, validate_labels
from scalable_isomap.diagnostics.sampling import MAX_SAMPLE_ROWS, RowSample
from scalable_isomap.diagnostics.separation import fit_sample_pca
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.features.names import get_feature_name
from scalable_isomap.features.pca import PcaStep
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array

#: Two models have the same input if they agree on up to this many rows.
MAX_COMPARED_ROWS = 32
#: Their values may differ by the rounding of float32.
RELATIVE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class ReportInput:
    """What all runs of a report share, taken from the first run's `model`."""

    model: Model
    sample: RowSample
    #: Empty without labels.
    class_names: list[str]
    #: Each sampled row's index in `class_names`, or None without labels.
    class_indices: Array | None
    #: The files and feature steps of a fit on files. None for a fit on an array.
    file_metadata: FileInputMetadata | None
    #: The caller's label of each input row, which replaces any stored one.
    given_labels: Array | None

    @classmethod
    def from_model(cls, model: Model, labels: Any) -> ReportInput:
        """Sample the input of `model`. `labels`, if not None, replace those of its input files."""
        metadata = model.input_metadata
        file_metadata = metadata if isinstance(metadata, FileInputMetadata) else None
        sample = RowSample.from_model(model, MAX_SAMPLE_ROWS, seed=0)
        given_labels = None if labels is None else validate_labels(labels, model.row_count)
        if given_labels is not None:
            labels = given_labels[sample.row_indices]
        elif file_metadata:
            labels = file_metadata.provenance.read_label_array(sample.row_indices)
        class_names, class_indices = ([], None) if labels is None else encode_labels(labels)
        return cls(
            model=model,
            sample=sample,
            class_names=class_names,
            class_indices=class_indices,
            file_metadata=file_metadata,
            given_labels=given_labels,
        )

    @cached_property
    def title(self) -> str:
        if not self.file_metadata:
            return "Embedding report"
        files = self.file_metadata.provenance.files
        return files[0] + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")

    @cached_property
    def pca(self) -> PcaStep:
        """PCA of the sample, with enough components for the 3-D view and for the baseline."""
        assert self.sample.values is not None
        return fit_sample_pca(self.sample.values, max(self.model.result.coordinates.shape[1], 3))

    @cached_property
    def column_names(self) -> list[str]:
        """A name for each of the sample's columns, which are features if the run computed any."""
        return [
            get_feature_name(self.model.input_metadata, column)
            if column < self.model.column_count
            else "column that the metric appends"
            for column in self.sample.column_indices.tolist()
        ]

    def is_input_of(self, other: Model) -> bool:
        """Return whether `other` appears to be fitted on this input, by comparing a few rows."""
        model = self.model
        index = model.row_index
        other_index = other.row_index
        if other.column_count != model.column_count or not _has_same_missing_rows(model, other):
            return False
        if not index.stores_rows or not other_index.stores_rows:
            return index.stores_rows == other_index.stores_rows
        row_indices = _find_common_rows(model, other)
        if len(row_indices) == 0:  # two samples of one input overlap if they have the same seed
            return bool(model.parameters["random_state"] != other.parameters["random_state"])
        row_indices = row_indices[:: len(row_indices) // MAX_COMPARED_ROWS + 1]
        rows = read_kept_rows(model, row_indices)
        other_rows = read_kept_rows(other, row_indices)
        if rows.shape == other_rows.shape and _are_close(rows, other_rows):
            return True
        # An angular metric stores normalized rows with an extra column, which cannot be compared.
        is_normalized = max(rows.shape[1], other_rows.shape[1]) > other.column_count
        return index.metric != other_index.metric and is_normalized


def _are_close(rows: Matrix, other_rows: Matrix) -> bool:
    """Compare as `numpy.allclose` does without `atol`, and keep sparse rows sparse."""
    other_rows = other_rows.astype(np.float64)
    return bool((abs(rows - other_rows) - RELATIVE_TOLERANCE * abs(other_rows)).max() <= 0)


def _has_same_missing_rows(model: Model, other: Model) -> bool:
    """Return whether two models have equally many rows, and exclude the same ones."""
    nodes = model.graph.index.node_mapping.row_to_node
    other_nodes = other.graph.index.node_mapping.row_to_node
    return len(nodes) == len(other_nodes) and all(
        np.array_equal(nodes[block] < 0, other_nodes[block] < 0)
        for block in nodes.list_row_blocks()
    )


def _find_common_rows(model: Model, other: Model) -> Array:
    """Return input rows whose values both models keep, given that they exclude the same rows."""
    samples = [rows[:] for rows in (model.sample_rows, other.sample_rows) if rows is not None]
    if not samples:
        return model.row_index.node_mapping.node_to_row[:]
    return np.intersect1d(samples[0], samples[-1])


def read_kept_rows(model: Model, rows: Array) -> Matrix:
    """Return the stored values of input `rows`, all of which `model` must keep."""
    if model.sample_rows is not None:
        rows = np.searchsorted(model.sample_rows[:], rows)
    index = model.row_index
    return index.get_rows(index.node_mapping.row_to_node.take(rows))
