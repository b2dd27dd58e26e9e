"""How the training files were read, so that new files are read in the same way."""

import math
from dataclasses import dataclass

from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.runtime.storage.serialization import serializable


@serializable("file_layout")
@dataclass(frozen=True)
class FileLayout:
    """What was inferred from the training files, so that new files are read in the same way."""

    #: "array", "table" or "images".
    kind: str
    #: The shape of a sample before flattening. An image is (height, width) or (height, width, 3).
    sample_shape: tuple[int, ...]
    #: A table's feature columns. Without a header they are named by their numbers from 1.
    columns: tuple[str, ...] = ()
    #: The column count of a text table that has no header.
    headerless_column_count: int | None = None
    #: The name of a table's label column.
    label: str | None = None
    #: The name of a table's time column.
    time: str | None = None
    #: The name of the array that was selected in a container.
    variable: str | None = None
    sample_axis: int = 0
    #: The indices of an array's flattened columns that are features, or None if all are.
    feature_indices: tuple[int, ...] | None = None
    #: Samples per second.
    sample_rate: float | None = None
    #: The labels of all the file's columns: a table's header, or an array's dimension names and
    #: coordinates.
    coordinates: ColumnCoordinates | None = None
    #: An array's `scale_factor`, `add_offset` and `_Unsigned` are applied. A run in store format 1
    #: was fitted on packed values.
    unpacks_values: bool = True

    def list_file_columns(self) -> list[str]:
        """Return the names of all the file's columns. Unnamed ones have their numbers from 1."""
        if self.kind == "table" and not self.headerless_column_count:
            return list(self.coordinates.labels["column"] if self.coordinates else self.columns)
        column_count = self.headerless_column_count or math.prod(self.sample_shape)
        return [str(number) for number in range(1, column_count + 1)]

    def list_features(self) -> list[str]:
        """Return the names in `list_file_columns` that are features, in the order of the rows."""
        if self.kind == "table":
            return list(self.columns)
        indices = self.feature_indices or range(math.prod(self.sample_shape))
        return [str(index + 1) for index in indices]


def are_shapes_compatible(shape: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Whether samples of two shapes flatten to the same columns.

    They do if the shapes are equal but for axes of size 1, or if either is flattened already.
    """
    sizes = [size for size in shape if size != 1]
    expected_sizes = [size for size in expected if size != 1]
    is_flattened = min(len(sizes), len(expected_sizes)) <= 1
    return sizes == expected_sizes or (is_flattened and math.prod(shape) == math.prod(expected))
