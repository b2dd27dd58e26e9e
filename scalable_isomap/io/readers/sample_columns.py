"""The export columns that identify an array file's samples, such as a time coordinate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scalable_isomap.data.decoding import Encoding
from scalable_isomap.data.metadata_columns import MetadataWriter
from scalable_isomap.data.read_cost import reserve_read_memory
from scalable_isomap.io.dataset import Dataset, ReadRequest, wrap_read_errors
from scalable_isomap.io.readers.array_files import ArrayFile
from scalable_isomap.io.readers.cf_times import TimeEncoding
from scalable_isomap.io.readers.containers import decode_texts
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: The samples whose columns are read and converted at once.
BATCH_ROW_COUNT = 2**17

type ColumnReader = Callable[[slice], dict[str, Array]]


def add_sample_columns(
    request: ReadRequest, dataset: Dataset, files: Sequence[ArrayFile], sample_axes: Sequence[int]
) -> Dataset:
    """Return `dataset` with the columns that all of its files have, and the gaps in their times."""
    if request.is_preview:
        return dataset
    readers = []
    for file, sample_axis in zip(files, sample_axes, strict=True):
        if (reader := _find_column_reader(request, file, sample_axis)) is None:
            return dataset
        readers.append(reader)
    import pyarrow as pa

    types = _find_shared_types([reader(slice(0, 1)) for reader in readers])
    if not types:
        return dataset
    writer = MetadataWriter(request.context)
    gap_indices: list[int] = []
    first_row = 0
    for reader, row_count in zip(readers, dataset.row_counts, strict=True):
        detector = _create_gap_detector() if request.is_signal else None
        for block in Blocks(row_count, BATCH_ROW_COUNT):
            values = reader(block)
            if detector and "time" in types and values["time"].dtype.kind in "Miuf":
                detector.add_times(_convert_to_numbers(values["time"]))
            columns = {name: _convert_to_arrow(values[name]).cast(types[name]) for name in types}
            if dataset.metadata:
                labels = dataset.metadata.take(first_row + np.arange(block.start, block.stop))
                columns["label"] = pa.concat_arrays(labels["label"].chunks)
            writer.append(columns)
        gap_indices += [first_row + index for index in detector.gap_indices] if detector else []
        first_row += row_count
    return replace(dataset, metadata=writer.finish(), gap_indices=gap_indices)


def _find_column_reader(
    request: ReadRequest, file: ArrayFile, sample_axis: int
) -> ColumnReader | None:
    """Return the reader of the format's own columns, or of the sample dimension's coordinate."""
    variable = file.variable
    sample_axis = file.get_axis_order(sample_axis)[0]
    if variable.read_sample_columns and sample_axis == 0:
        return variable.read_sample_columns
    if len(variable.dimensions) != len(variable.shape):
        return None
    dimension = variable.dimensions[sample_axis]
    name = file.find_coordinate(dimension, variable.shape[sample_axis])
    if name is None or file.variables[name].error:
        return None
    coordinate = file.variables[name]
    description = file.describe_variable(name)
    reserve_read_memory(request.context, description, coordinate.cost)
    array = coordinate.open_array(0)
    encoding = Encoding.from_attributes(coordinate.attributes, array.dtype, description)
    is_numeric = array.dtype.kind in "iuf"
    time_encoding = TimeEncoding.from_attributes(coordinate.attributes) if is_numeric else None
    # A coordinate must not be taken for the labels.
    column_name = "label (input)" if dimension == "label" else dimension

    def read_columns(block: slice) -> dict[str, Array]:
        values = encoding.decode(array[block]) if encoding else array[block]
        if time_encoding:
            with wrap_read_errors(file.path, OverflowError):
                return {"time": time_encoding.decode_times(values)}
        return {"time" if values.dtype.kind == "M" else column_name: values}

    return read_columns


def _find_shared_types(first_rows: Sequence[dict[str, Array]]) -> dict[str, Any]:
    """Return an Arrow type that fits every file, for each column that every file has."""
    import pyarrow as pa

    types = {}
    for name in first_rows[0]:
        if all(name in columns for columns in first_rows):
            dtypes = [columns[name].dtype for columns in first_rows]
            is_numeric = all(dtype.kind in "biuf" for dtype in dtypes)
            types[name] = pa.from_numpy_dtype(np.result_type(*dtypes)) if is_numeric else "string"
    return types


def _convert_to_arrow(values: Array) -> Any:
    """Return numbers as they are, and anything else as text, as a table's times are."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if values.dtype.kind in "biuf":
        return pa.array(values.astype(values.dtype.newbyteorder("=")))
    if values.dtype.kind != "M":
        return pa.array(decode_texts(values).tolist(), pa.string())
    texts = pa.array(values.astype("datetime64[us]")).cast(pa.string())
    return pc.replace_substring(texts, ".000000", "")


def _convert_to_numbers(times: Array) -> Array:
    if times.dtype.kind != "M":
        return times.astype(float)
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _create_gap_detector() -> Any:
    from scalable_isomap.io.readers.tables.timestamps import GapDetector

    return GapDetector()
