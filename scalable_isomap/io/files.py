"""Reading of input files as one dataset."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import format_column_names
from scalable_isomap.io.dataset import Dataset, ReadRequest, get_file_name
from scalable_isomap.io.discovery import find_files
from scalable_isomap.io.missing_values import apply_missing_values
from scalable_isomap.io.readers.registry import get_format
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.memory import release_free_memory

#: Equal rates that are estimated from rounded timestamps can differ by this fraction.
RATE_TOLERANCE = 0.02
#: The kinds of input that an option applies to, unless it applies to all.
_KINDS_BY_OPTION = {
    "variable": ("array",),
    "sample_axis": ("array",),
    "drop_incomplete": ("array",),
    "columns": ("array", "table"),
    "drop": ("array", "table"),
    "label": ("array", "table"),
    "missing_values": ("array", "table"),
    "time": ("table",),
    "sheet": ("table",),
    "delimiter": ("table",),
    "skip_rows": ("table",),
    "skip_footer": ("table",),
    "header": ("table",),
    "decimal": ("table",),
    "resize": ("images",),
    "skip_bad": ("images",),
}


def read_files(inputs: Any, **options: Any) -> Dataset:
    """Read files as one dataset, whose rows every estimator accepts.

    Parameters
    ----------
    inputs : path or list of paths
        Files, directories or glob patterns. Files are stacked in natural order.
    **options
        The reading options of the command line, by name, such as ``drop=[1]``, ``skip_rows=2``
        or ``missing_values={"depth": -9999}``.

    Returns
    -------
    Dataset
        ``rows`` holds the features and is read in blocks, with NaN for missing values.
        ``layout.columns`` names a table's features, and ``notes`` describes how the files were
        read.
    """
    request = ReadRequest(ExecutionContext(), ReadOptions(**options))
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = find_files(inputs, request.options.format)
    dataset = read_dataset(request, paths)
    # The reference keeps the temporary files for as long as the rows exist.
    dataset.rows = dataset.rows.with_owner(request.context.resources.temporary_store)
    return dataset


def read_dataset(request: ReadRequest, paths: Sequence[str]) -> Dataset:
    """Read `paths`, which are of one kind, and apply the steps that all formats share."""
    kind = get_format(paths[0]).kind
    if not request.layout:
        _check_options(request.options, kind, paths[0])
    dataset = import_reader(paths)(request, paths)
    is_audio = kind == "array" and any(dataset.sample_rates)  # only recordings state a rate
    if kind != "images" and not is_audio:
        apply_missing_values(request, dataset)
    elif request.options.missing_values is not None and not request.layout:
        raise _make_inapplicable_error("missing_values", paths[0])
    if kind == "table":
        dataset.notes.insert(0, f"columns used: {format_column_names(dataset.layout.columns)}")
    if len(dataset.rows.get_blocks()) > 1:  # the allocator retains each thread's freed blocks
        release_free_memory()
    dataset.rows = dataset.rows.with_missing_allowed()
    dataset.layout = replace(dataset.layout, sample_rate=_find_common_rate(request, dataset))
    return dataset


def import_reader(paths: Sequence[str]) -> Callable[[ReadRequest, Sequence[str]], Dataset]:
    """Import only the reader for `paths`. Call it before budgeting, so that its memory counts."""
    return get_format(paths[0]).import_reader()


def _check_options(options: ReadOptions, kind: str, path: str) -> None:
    for name, kinds in _KINDS_BY_OPTION.items():
        if kind not in kinds and options.is_set(name):
            raise _make_inapplicable_error(name, path)
    if options.label is not None and options.label_from:
        raise InputError(
            f"{format_option('label')} and {format_option('label_from')} both label the rows; "
            "give one of them"
        )


def _make_inapplicable_error(option: str, path: str) -> InputError:
    return InputError(
        f"{format_option(option)} has no meaning for {get_file_name(path)}; leave it out"
    )


def _find_common_rate(request: ReadRequest, dataset: Dataset) -> float | None:
    """Return the sampling rate, and raise if the option, the files and the run disagree on it."""
    if not request.is_signal:
        declared = set(dataset.sample_rates)
        return request.options.rate or (declared.pop() if len(declared) == 1 else None)
    known = [(format_option("rate"), request.options.rate)]
    known += zip(map(get_file_name, dataset.files), dataset.sample_rates, strict=False)
    known += [("the fitted run", request.layout.sample_rate if request.layout else None)]
    rates = [(name, rate) for name, rate in known if rate]
    for name, rate in rates:
        if not math.isclose(rate, rates[0][1], rel_tol=RATE_TOLERANCE):
            raise InputError(
                f"{rates[0][0]} has {rates[0][1]:g} samples a second and {name} has {rate:g}, so "
                "their windows cannot be compared; resample the signals to one rate"
            )
    return float(rates[0][1]) if rates else None
