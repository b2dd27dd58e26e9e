"""Export columns as NumPy arrays, in which a `time` column of text becomes times or numbers."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.sample_coordinates import SampleCoordinates

#: The type of a published time is inferred from this many rows.
INFERENCE_ROW_COUNT = 2**16
#: The export columns that any input can have.
_STANDARD_NAMES = ("time", "label", "first_sample", "source")


class ColumnConverter:
    """Converts batches of Arrow columns to the dtypes that the first batch suggests."""

    def __init__(self, first_batch: dict[str, Any]) -> None:
        times = first_batch.get("time")
        is_text = times is not None and times.type == "string"
        self.time_type = _infer_time_type(times) if is_text else None

    def convert_columns(self, columns: dict[str, Any]) -> dict[str, Array]:
        """Return `columns` as arrays. A later time that is not of the inferred type is missing."""
        arrays = {}
        for name, column in columns.items():
            if name == "time" and self.time_type:
                column = _parse_times(column, self.time_type)
            elif column.type == "string":
                column = column.fill_null("")
            arrays[name] = column.to_numpy(zero_copy_only=False)
        return arrays


def describe_sample_coordinates(provenance: RowProvenance, kind: str) -> SampleCoordinates:
    """Return the export columns that identify the rows of files of `kind`, as coordinates.

    A table's other text is omitted, and so is the file's name unless each file is one row.
    """
    windows = provenance.windows
    row_count = len(windows) if windows else int(provenance.file_offsets[-1])
    has_file_per_row = row_count == len(provenance.files)
    sources = (provenance.metadata, provenance.label_from, provenance.sample_rate, windows)
    if not (has_file_per_row or any(sources)):  # Arrow is then not imported
        return SampleCoordinates()
    read_columns = partial(provenance.read_columns, includes_others=kind != "table")
    first_batch = read_columns(np.arange(min(row_count, INFERENCE_ROW_COUNT)))
    names = [name for name in first_batch if name != "source" or has_file_per_row]
    if kind == "table":
        names = [name for name in names if name in _STANDARD_NAMES]
    converter = ColumnConverter(first_batch)

    def read_block(block: slice) -> dict[str, Array]:
        if not names:
            return {}
        columns = read_columns(np.arange(block.start, block.stop))
        return converter.convert_columns({name: columns[name] for name in names})

    # An array's only coordinate is that of its own sample dimension.
    own_names = [name for name in names if name not in _STANDARD_NAMES]
    is_own = len(own_names) == 1 and "time" not in names and not windows
    return SampleCoordinates(own_names[0] if is_own else choose_sample_dimension(names), read_block)


def choose_sample_dimension(column_names: Any) -> str:
    """Return the name of the dimension along which export columns lie."""
    return "time" if "time" in column_names else "sample"


def _infer_time_type(texts: Any) -> Any:
    """Return the Arrow type of numbers or ISO 8601 times that fits `texts`, or None."""
    import pyarrow as pa

    candidates = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
    for candidate in (pa.float64(), *candidates):
        with suppress(pa.ArrowInvalid):
            if _cast_texts(texts, candidate).null_count < len(texts):
                return candidate
    return None


def _cast_texts(texts: Any, arrow_type: Any) -> Any:
    import pyarrow.compute as pc

    return pc.if_else(pc.equal(texts, ""), None, texts).cast(arrow_type)


def _parse_times(texts: Any, arrow_type: Any) -> Any:
    """Cast `texts`, and find the invalid ones by bisection, since Arrow fails as a whole."""
    import pyarrow as pa

    with suppress(pa.ArrowInvalid):
        return _cast_texts(texts, arrow_type)
    if len(texts) == 1:
        return pa.nulls(1, arrow_type)
    halves = (texts[: len(texts) // 2], texts[len(texts) // 2 :])
    return pa.concat_arrays([_parse_times(half, arrow_type) for half in halves])
