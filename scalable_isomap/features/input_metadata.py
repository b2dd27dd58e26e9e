"""What a model records of its input, so that new input is converted in the same way."""

from dataclasses import dataclass
from typing import Any

from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.features.pipeline import FeaturePipeline
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("file_input_metadata")
@dataclass(frozen=True)
class FileInputMetadata:
    """The input of a model that was fitted on files."""

    #: The fields of `ReadOptions`.
    options: dict[str, Any]
    layout: FileLayout
    features: FeaturePipeline
    provenance: RowProvenance

    def get_column_coordinates(self) -> ColumnCoordinates | None:
        """Return the names or coordinates of the training columns, if the files had any."""
        if self.layout.columns and not self.layout.headerless_column_count:
            return ColumnCoordinates.from_names(self.layout.columns)
        return self.layout.coordinates


@serializable("array_input_metadata")
@dataclass(frozen=True)
class ArrayInputMetadata:
    """The input of a model that was fitted on an array in Python."""

    #: The columns of a DataFrame.
    column_names: tuple[str, ...] | None = None
    #: The labeled columns of an xarray DataArray.
    coordinates: ColumnCoordinates | None = None

    def get_column_coordinates(self) -> ColumnCoordinates | None:
        """Return the names or coordinates of the training columns, if the array had any."""
        if self.column_names:
            return ColumnCoordinates.from_names(self.column_names)
        return self.coordinates


type InputMetadata = FileInputMetadata | ArrayInputMetadata
