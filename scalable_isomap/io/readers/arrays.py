"""Array files as a dataset: the sample axis, the feature columns and the labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.coordinates import CoordinateMismatchError
from scalable_isomap.data.layout import FileLayout, are_shapes_compatible
from scalable_isomap.data.metadata_columns import MetadataColumns, MetadataWriter
from scalable_isomap.data.read_cost import MAX_UNCHECKED_BYTES, reserve_read_memory
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import (
    PlaceholderRows,
    SelectedColumns,
    concatenate_rows,
    select_columns,
)
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import (
    check_missing_rows,
    find_columns,
    format_column_names,
    format_list,
)
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.io.readers.array_files import VALUE_BATCH_SIZE, ArrayFile, format_shape
from scalable_isomap.io.readers.sample_columns import add_sample_columns
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate

#: A wide matrix of so few rows cannot be embedded by rows, so its columns are the samples.
MAX_TRANSPOSED_ROW_COUNT = 3

#: The memory for each column while columns are selected: its name, and entries in several tables.
COLUMN_NAME_BYTES = 250


def read_arrays(request: ReadRequest, paths: Sequence[str]) -> Dataset:
    """Concatenate the selected variable of each file, with one sample in each row."""
    files = [ArrayFile.from_path(request, path) for path in paths]
    sample_axis = _select_sample_axis(request, files)
    fitted = request.layout if request.layout and request.layout.kind == "array" else None
    layout = _build_layout(files[0], sample_axis, fitted)
    notes: list[str] = []
    reference = "the fitted run" if fitted else str(files[0])
    _reserve_opening(request, files, layout)
    segments = [_open_aligned_rows(file, layout, reference, notes) for file in files]
    segments = _copy_lazy_segments(request, files, segments)
    notes.insert(0, _describe_samples(files[0], _get_sample_axis(files[0], layout)))
    rows = concatenate_rows(segments)
    row_counts = [len(segment) for segment in segments]
    labels = _read_labels(request, files, rows, row_counts)
    if request.layout:
        feature_indices = request.layout.feature_indices
    else:
        feature_indices = _select_features(request, files[0], layout, rows, notes)
    if feature_indices is not None:
        rows = select_columns(rows, feature_indices)
        layout = replace(layout, feature_indices=feature_indices)
    sample_rates = [file.variable.sample_rate for file in files]
    dataset = Dataset(rows, layout, paths, row_counts, sample_rates, labels, notes)
    sample_axes = [_get_sample_axis(file, layout) for file in files]
    return add_sample_columns(request, dataset, files, sample_axes)


def _reserve_opening(request: ReadRequest, files: Sequence[ArrayFile], layout: FileLayout) -> None:
    """Reserve the memory that opening the files takes, and that they hold afterwards."""
    costs = [file.variable.cost for file in files]
    transient_bytes = [cost.open_bytes - cost.resident_bytes for cost in costs]
    largest = int(np.argmax(transient_bytes))
    resident_bytes = sum(cost.resident_bytes for cost in costs)
    if resident_bytes:
        request.context.budget.baseline_bytes += int(resident_bytes)
    estimate = ResourceEstimate(
        f"reading of {files[largest]}",
        # Several sparse matrices are stacked into a new one.
        max(transient_bytes[largest], 2 * resident_bytes if len(files) > 1 else 0),
        hint=costs[largest].hint,
    )
    row_count = sum(
        file.variable.shape[file.get_axis_order(_get_sample_axis(file, layout))[0]]
        for file in files
    )
    shape = (row_count, math.prod(layout.sample_shape))
    nonzero_count = sum(cost.nonzero_count for cost in costs)
    request.reserve_memory(estimate, PlaceholderRows(shape, float, nonzero_count))


def _copy_lazy_segments(
    request: ReadRequest, files: Sequence[ArrayFile], segments: list[Rows]
) -> list[Rows]:
    """Reserve the memory of reading, and copy the arrays whose chunks are taller than a block."""
    estimates = [_get_file_rows(segment).estimate_copy() for segment in segments]
    largest = max(range(len(files)), key=lambda index: estimates[index].thread_bytes)
    estimate = replace(
        estimates[largest],
        stage=f"reading of {files[largest]}",
        hint=files[largest].variable.cost.hint,
        precedes_kernels=all(segment.is_lazy for segment in segments),  # they are copied at once
    )
    has_lazy_segment = any(segment.is_lazy for segment in segments)
    if not (has_lazy_segment or segments[largest].read_bytes > MAX_UNCHECKED_BYTES):
        return segments
    rows = PlaceholderRows((sum(map(len, segments)), segments[0].shape[1]), segments[0].dtype)
    request.reserve_memory(estimate, rows)
    if request.is_preview or not has_lazy_segment:
        return segments
    if not (request.options.columns or request.options.drop):  # or the fit's width is unknown
        request.check_job_memory(estimate, rows)
    request.context.check_disk(sum(len(rows) * rows.row_bytes for rows in segments if rows.is_lazy))
    return [_copy_segment(request, rows) if rows.is_lazy else rows for rows in segments]


def _get_file_rows(segment: Rows) -> Rows:
    return segment.inner if isinstance(segment, SelectedColumns) else segment


def _copy_segment(request: ReadRequest, segment: Rows) -> Rows:
    """Copy the file's own rows, which are read along their chunks, and then reorder columns."""
    rows = _get_file_rows(segment).materialize(request.context)
    if isinstance(segment, SelectedColumns):
        return SelectedColumns(rows, segment.column_indices)
    return rows


def _select_sample_axis(request: ReadRequest, files: Sequence[ArrayFile]) -> int:
    """Return the axis that `sample_axis` or the fitted run gives, or else infer it."""
    requested = request.options.sample_axis
    variable = files[0].variable
    axis_count = len(variable.shape)
    if requested in variable.dimensions:
        return variable.dimensions.index(str(requested))
    if requested is not None:
        if requested in range(-axis_count, axis_count):
            return int(requested) % axis_count
        axes = format_list([*range(axis_count), *filter(None, variable.dimensions)])
        raise InputError(
            f"{files[0]} has no axis {requested!r}; "
            f"give {format_option('sample_axis')} one of {axes}"
        )
    if request.layout:
        return request.layout.sample_axis
    shapes = [file.variable.shape for file in files]
    if variable.sample_rate or variable.column_names or variable.read_sample_columns:
        return 0
    if not all(len(shape) == 2 and shape[0] < shape[1] for shape in shapes):
        return 0
    is_one_sample_per_file = len(shapes) > 1 and set(shapes) == {(1, shapes[0][1])}
    has_few_rows = max(shape[0] for shape in shapes) <= MAX_TRANSPOSED_ROW_COUNT
    return int(request.is_signal or (has_few_rows and not is_one_sample_per_file))


def _build_layout(first_file: ArrayFile, sample_axis: int, fitted: FileLayout | None) -> FileLayout:
    """Return the layout that every file must match: the fitted run's, or else the first file's."""
    if fitted:
        return replace(fitted, variable=first_file.variable_name, sample_axis=sample_axis)
    return FileLayout(
        "array",
        first_file.get_sample_shape(sample_axis),
        variable=first_file.variable_name,
        sample_axis=sample_axis,
        coordinates=first_file.read_column_coordinates(sample_axis),
    )


def _get_sample_axis(file: ArrayFile, layout: FileLayout) -> int:
    """Return the file's sample axis: by dimension names if they match, or else the layout's."""
    coordinates = layout.coordinates
    axis = coordinates.find_sample_axis(file.variable.dimensions) if coordinates else None
    return layout.sample_axis if axis is None else axis


def _open_aligned_rows(
    file: ArrayFile, layout: FileLayout, reference: str, notes: list[str]
) -> Rows:
    """Return the file's rows with their columns in the order of `layout`.

    `reference` names the source of `layout` in messages. What is applied is added to `notes`.
    """
    sample_axis = _get_sample_axis(file, layout)
    sample_shape = file.get_sample_shape(sample_axis)
    column_order = _find_column_order(file, sample_axis, layout, reference, notes)
    if column_order is None and not are_shapes_compatible(sample_shape, layout.sample_shape):
        raise InputError(
            f"{file} has samples of {format_shape(sample_shape)}, and {reference} of "
            f"{format_shape(layout.sample_shape)}; give files with the same columns, or name the "
            f"axis of samples with {format_option('sample_axis')}"
        )
    rows, encoding = file.open_rows(sample_axis, layout.unpacks_values)
    if encoding:
        _add_note_once(notes, "attributes applied", f"{file} ({encoding.describe_decoding()})")
    aligned = rows if column_order is None else select_columns(rows, column_order)
    if aligned is not rows:
        _add_note_once(notes, f"columns reordered by coordinate to match {reference}", str(file))
    return aligned


def _find_column_order(
    file: ArrayFile, sample_axis: int, layout: FileLayout, reference: str, notes: list[str]
) -> Array | None:
    """Return the permutation that gives the file's columns the coordinates of `layout`, if any."""
    coordinates = file.read_column_coordinates(sample_axis) if layout.coordinates else None
    if not (layout.coordinates and coordinates):
        return None
    try:
        return layout.coordinates.find_column_order(coordinates)
    except CoordinateMismatchError as error:
        if names := file.variable.column_names:
            raise InputError(
                f"the columns of {file}, {format_column_names(names)}, differ from those of "
                f"{reference}: {error}; give files with the same columns"
            ) from error
        # Tiles of one grid, or recordings of other days, have other coordinates by design.
        topic = f"columns matched by position, since coordinates differ from {reference}"
        _add_note_once(notes, topic, f"in {file}, {error}")
        return None


def _add_note_once(notes: list[str], topic: str, example: str) -> None:
    """Add a note on `topic` for the first file that it applies to, since there may be thousands."""
    if not any(note.startswith(topic) for note in notes):
        notes.append(f"{topic}: {example}")


def _read_labels(
    request: ReadRequest, files: Sequence[ArrayFile], rows: Rows, row_counts: Sequence[int]
) -> MetadataColumns | None:
    """Return the variable or column that `label` names, as text."""
    label = request.options.label
    if label is None or request.is_preview:
        return None
    writer = MetadataWriter(request.context)
    if all(label in file.variables for file in files):
        for file, row_count in zip(files, row_counts, strict=True):
            name = str(label)
            reserve_read_memory(
                request.context, file.describe_variable(name), file.variables[name].cost
            )
            for labels in _iter_label_batches(file, name, row_count):
                writer.append({"label": labels})
    elif isinstance(label, int) and 1 <= label <= rows.shape[1]:
        column = SelectedColumns(rows, [label - 1])
        for block in column.get_blocks():
            values = column.read(block)
            writer.append(
                {"label": _convert_to_text(values.toarray() if rows.is_sparse else values)}
            )
    elif not request.layout:  # new files need not be labeled
        variables = files[0].variables
        names = [n for n in variables if n and math.prod(variables[n].shape) == row_counts[0]]
        choices = format_list([*names, f"a column from 1 to {rows.shape[1]}"])
        raise InputError(
            f"not every file has {label!r}; give {format_option('label')} one of: {choices}"
        )
    return writer.finish()


def _iter_label_batches(file: ArrayFile, name: str, row_count: int) -> Iterator[Any]:
    file.check_readable(name)
    shape = file.variables[name].shape
    if math.prod(shape) != row_count:
        raise InputError(
            f"{file.describe_variable(name)} is {format_shape(shape)}, and there are "
            f"{row_count:,} samples; give {format_option('label')} a variable with one value "
            "for each"
        )
    for values in file.iter_values(name):
        for block in Blocks(values.size, VALUE_BATCH_SIZE):
            yield _convert_to_text(values.ravel()[block])


def _convert_to_text(values: Array) -> Any:
    """Return `values`, flattened, as an Arrow array of strings."""
    import pyarrow as pa

    if values.dtype.kind == "T":  # Zarr's variable-length strings
        return pa.array(values.ravel().tolist(), pa.string())
    if values.dtype == object:  # MATLAB wraps each cell in an array
        values = np.array([np.ravel(cell)[0] if np.size(cell) else "" for cell in values.flat])
    return pa.array(values.ravel().astype(values.dtype.newbyteorder("="))).cast(pa.string())


def _select_features(
    request: ReadRequest, file: ArrayFile, layout: FileLayout, rows: Rows, notes: list[str]
) -> tuple[int, ...] | None:
    """Return the indices of the columns to embed, or None if that is all of them, in order."""
    options = request.options
    column_names = file.variable.column_names if layout.sample_axis == 0 else ()
    label = options.label if isinstance(options.label, int) else None
    uses_names = options.columns or options.drop or label or column_names
    if rows.is_sparse and not uses_names:  # it may have billions of columns
        return None
    if uses_names:
        name_bytes = COLUMN_NAME_BYTES * rows.shape[1]
        request.reserve_memory(ResourceEstimate("selection of columns", name_bytes), rows)
    all_indices = np.arange(rows.shape[1])
    indices = all_indices
    if uses_names:
        names = column_names or [str(index + 1) for index in all_indices]
        excluded = {*find_columns(options.drop, names, str(file)), options.label}
        excluded |= {*names[label - 1 : label]} if label else set()
        selected = find_columns(options.columns, names, str(file)) or names
        index_by_name = {name: index for index, name in enumerate(names)}
        indices = np.array([index_by_name[name] for name in selected if name not in excluded], int)
    if rows.dtype.kind == "f" and not (rows.is_sparse or request.is_preview) and len(indices):
        indices = _drop_empty_columns(request, rows, indices, notes)
    if not len(indices):
        raise InputError(
            f"no column of {file} is left to embed; check the file and {format_option('drop')}"
        )
    if column_names:
        notes.append(f"columns used: {format_column_names([column_names[i] for i in indices])}")
    return None if np.array_equal(indices, all_indices) else tuple(indices.tolist())


def _drop_empty_columns(
    request: ReadRequest, rows: Rows, indices: Array, notes: list[str]
) -> Array:
    """Return `indices` without the columns that are NaN in every row, or optionally in any.

    Raise if most rows are still partly NaN. If the first block has no NaN, no other is read.
    """
    drops_incomplete = request.options.drop_incomplete
    blocks = list(rows.get_blocks())
    if not (drops_incomplete or np.isnan(rows.read(blocks[0])).any()):
        return indices
    map_blocks = partial(request.map_blocks, "counting missing values", rows=rows, blocks=blocks)
    missing_counts = sum(map_blocks(_count_missing_cells), np.array(0))
    complete_indices = indices[missing_counts[indices] == 0]
    if drops_incomplete:
        dropped_count = len(indices) - len(complete_indices)
        notes.append(f"left out as incomplete: {dropped_count:,} of {len(indices):,} columns")
        return complete_indices
    is_empty = missing_counts[indices] == len(rows)
    if is_empty.any():
        notes.append(
            f"left out as missing throughout: column {format_list(list(indices[is_empty] + 1))}"
        )
    indices = indices[~is_empty]
    incomplete_count = sum(map_blocks(partial(_count_incomplete_rows, indices)))
    if 2 * incomplete_count > len(rows) and len(complete_indices):
        raise InputError(
            f"{incomplete_count:,} of {len(rows):,} rows have a missing value and would be left "
            f"out; pass {format_option('drop_incomplete', True)} to embed the "
            f"{len(complete_indices):,} of {len(indices):,} columns that have none, or name the "
            f"columns at fault in {format_option('drop')}: "
            f"{format_list(list(np.setdiff1d(indices, complete_indices) + 1))}"
        )
    names = [str(index + 1) for index in indices]
    check_missing_rows(names, missing_counts[indices], incomplete_count, len(rows))
    return indices


def _count_missing_cells(values: Array) -> Array:
    return np.count_nonzero(np.isnan(values), axis=0)


def _count_incomplete_rows(indices: Array, values: Array) -> int:
    # A row without any value, such as a point that a scanner missed, is no column's fault.
    is_missing = np.isnan(values)[:, indices]
    return int((is_missing.any(1) & ~is_missing.all(1)).sum())


def _describe_samples(file: ArrayFile, sample_axis: int) -> str:
    """Return the summary's sentence on the variable's shape and sample axis."""
    shape = file.variable.shape
    if len(shape) <= 2:
        samples = "are the columns" if file.get_axis_order(sample_axis)[0] else "are the rows"
    else:
        sample_shape = format_shape(file.get_sample_shape(sample_axis))
        samples = f"lie along axis {sample_axis}, each {sample_shape}"
    if rate := file.variable.sample_rate:
        samples += f", at {rate:g} a second"
    return f"{file} is {format_shape(shape)}; its samples {samples}"
