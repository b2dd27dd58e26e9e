"""Missing-value codes in tables and arrays: declared ones become NaN, undeclared ones raise."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option, format_options
from scalable_isomap.config.reading import ReadOptions, parse_missing_values
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import RowView, SelectedColumns
from scalable_isomap.errors import InputError
from scalable_isomap.io.code_detection import (
    CODE_BY_VALUE,
    Candidate,
    CodeDetector,
    is_implausible,
    list_representations,
)
from scalable_isomap.io.columns import (
    MAX_LISTED_NAMES,
    check_missing_rows,
    find_column,
    format_column_names,
    format_column_reference,
    format_list,
    make_column_value,
    make_drop_value,
    parse_column_reference,
)
from scalable_isomap.io.dataset import Dataset, ReadRequest, get_file_name
from scalable_isomap.runtime.arrays import Array

#: A larger array is searched for codes in this many evenly spaced blocks, of 16 MiB each.
MAX_SEARCHED_BLOCK_COUNT = 32
#: The detectors of all blocks are held at once if they have up to this many columns together.
MAX_HELD_COLUMN_COUNT = 2**19

#: Codes by column name. The key None applies to every column, and an empty tuple means "none".
type Codes = dict[str | None, tuple[float, ...]]


class CodeMaskedRows(RowView):
    """The rows of `inner`, with NaN for each code in the columns that it is declared for."""

    def __init__(self, inner: Rows, columns_by_code: dict[float, Array]) -> None:
        super().__init__(inner, inner.shape)
        self.dtype = np.result_type(inner.dtype, np.float32)
        self.is_sparse = False
        #: A boolean mask over the columns, for each code.
        self.columns_by_code = columns_by_code

    def read(self, block: slice) -> Array:
        stored = self.inner.read(block)
        values: Array = (stored.toarray() if self.inner.is_sparse else stored).astype(self.dtype)
        for code, is_declared in self.columns_by_code.items():
            values[(values == code) & is_declared] = np.nan
        return values


@dataclass(frozen=True)
class _Columns:
    """The names of a dataset's columns. An array's columns are named by their numbers from 1."""

    features: Sequence[str]
    in_file: Sequence[str]

    @classmethod
    def from_dataset(cls, request: ReadRequest, dataset: Dataset) -> _Columns:
        layout = dataset.layout
        fitted_names = request.layout.columns if request.layout else ()
        if layout.kind != "table" and len(fitted_names) == dataset.rows.shape[1]:
            return cls(fitted_names, fitted_names)
        return cls(layout.list_features(), layout.list_file_columns())


def list_possible_codes(options: ReadOptions) -> frozenset[float]:
    """Return the conventional codes, and those that `options` declares for any column."""
    declared = parse_missing_values(options.missing_values).values()
    return frozenset(CODE_BY_VALUE).union(*declared)


def apply_missing_values(request: ReadRequest, dataset: Dataset) -> None:
    """Mask the declared codes in `dataset.rows`, and raise if it holds an undeclared one."""
    declared = parse_missing_values(request.options.missing_values)
    has_codes = any(declared.values())
    if dataset.rows.is_sparse and has_codes:
        raise InputError(
            f"{format_option('missing_values')} does not apply to a sparse matrix; leave it out"
        )
    # Bytes are pixels or other dense codes, which use their whole range.
    is_searched = declared.get(None) != () and dataset.rows.dtype.kind == "f"
    if dataset.rows.is_sparse or not (has_codes or is_searched):
        return
    columns = _Columns.from_dataset(request, dataset)
    codes = _resolve_columns(request, dataset, columns)
    if has_codes:
        dataset.rows = CodeMaskedRows(dataset.rows, _group_by_code(codes, columns.features))
    if request.is_preview:
        return
    if is_searched and dataset.may_have_codes:
        candidates = _find_candidates(request, dataset)
        candidates = [c for c in candidates if codes.get(columns.features[c.column_index]) != ()]
        _report_candidates(request, dataset, columns, codes, candidates)
    if has_codes and not request.layout:
        _remove_empty_columns(request, dataset, columns.features)


def mask_fitted_codes(rows: Rows, layout: FileLayout, missing_values: Any) -> Rows:
    """Return new rows with NaN for the codes that a run declared as `missing_values`.

    Each row holds the features of `layout`, or a window of each of them in turn.
    """
    if not any(parse_missing_values(missing_values).values()):
        return rows
    codes = _resolve_references(missing_values, layout.list_file_columns())
    features = layout.list_features()
    window_length, remainder = divmod(rows.shape[1], len(features))
    if remainder:  # the feature pipeline reports the column count
        return rows
    masks = _group_by_code(codes, features)
    return CodeMaskedRows(rows, {code: mask.repeat(window_length) for code, mask in masks.items()})


def _resolve_columns(request: ReadRequest, dataset: Dataset, columns: _Columns) -> Codes:
    """Return the codes that `request` declares for the columns of `dataset`."""
    fitted = request.layout
    declared = request.options.missing_values
    if not fitted:
        return _resolve_references(declared, columns.in_file, get_file_name(dataset.files[0]))
    # The run's column numbers refer to its own files, whose columns may be in another order.
    is_inherited = fitted.kind == "table" and "missing_values" in request.inherited_options
    names = fitted.list_file_columns() if is_inherited else columns.in_file
    codes = _resolve_references(declared, names)
    return {name: codes[name] for name in codes if name is None or name in columns.in_file}


def _resolve_references(
    missing_values: Any, names: Sequence[str], file_name: str | None = None
) -> Codes:
    """Return the declared codes by column name.

    A column that is not in `names` raises if `file_name` is given, and is otherwise skipped, since
    new input need not have the columns that the run dropped.
    """
    codes: Codes = {}
    for key, values in parse_missing_values(missing_values).items():
        try:
            name = key and find_column(parse_column_reference(key), names, file_name or "")
        except InputError:
            if file_name:
                raise
            continue
        codes[name] = codes.get(name, ()) + values
    return codes


def _group_by_code(codes: Codes, features: Sequence[str]) -> dict[float, Array]:
    masks: dict[float, Array] = defaultdict(lambda: np.zeros(len(features), bool))
    for index, name in enumerate(features):
        if codes.get(name) != ():  # "name=none" exempts a column from the common codes
            for code in codes.get(None, ()) + codes.get(name, ()):
                for value in list_representations(code):
                    masks[value][index] = True
    return dict(masks)


def _select_blocks(dataset: Dataset) -> list[slice]:
    """Return the blocks to search: all of a table, which has been parsed, or a sample."""
    blocks = list(dataset.rows.get_blocks())
    if dataset.layout.kind == "table" or len(blocks) <= MAX_SEARCHED_BLOCK_COUNT:
        return blocks
    indices = np.linspace(0, len(blocks) - 1, MAX_SEARCHED_BLOCK_COUNT).astype(int)
    return [blocks[index] for index in indices]


def _find_candidates(request: ReadRequest, dataset: Dataset) -> list[Candidate]:
    blocks = _select_blocks(dataset)
    detectors = request.map_blocks(
        "checking values",
        CodeDetector,
        dataset.rows,
        blocks,
        has_small_results=len(blocks) * dataset.rows.shape[1] <= MAX_HELD_COLUMN_COUNT,
    )
    return reduce(CodeDetector.merge, detectors).find_candidates()


def _report_candidates(
    request: ReadRequest,
    dataset: Dataset,
    columns: _Columns,
    codes: Codes,
    candidates: list[Candidate],
) -> None:
    """Raise if `candidates` are conclusive, and otherwise add a note on the notable ones."""
    # A fit isolates one extreme cell as an outlier, but a new row would be embedded by it.
    min_cell_count = 1 if request.layout else 2
    source = get_file_name(dataset.files[0]) if len(dataset.files) == 1 else "the input"
    if sum(c.count for c in candidates if c.is_conclusive) >= min_cell_count:
        found = {c.code for c in candidates if c.is_conclusive}
        selected = [c for c in candidates if c.code in found or c.fills_column]
        remedy = format_options(
            missing_values=_suggest_codes(columns, codes, selected),
            **_suggest_columns(request, dataset, columns, selected),
        )
        raise InputError(
            f"{source} has what looks like a missing-value code, far from the other values: "
            f"{_describe_candidates(columns, selected)}; pass {remedy} to treat those cells as "
            f"missing, or {format_option('missing_values', 'none')} if they are measurements"
        )
    notable = [c for c in candidates if is_implausible(c.code) or request.layout]
    if notable:
        dataset.notes.append(
            f"read as measurements: {_describe_candidates(columns, notable)}; give "
            f"{format_option('missing_values')} if they mark missing values"
        )


def _describe_candidates(columns: _Columns, candidates: list[Candidate]) -> str:
    """Return a list of each candidate's code, column and cell count."""
    phrases = []
    for candidate in candidates:
        column = format_column_names([columns.features[candidate.column_index]])
        cell_count = f"{candidate.count:,} {'cell' if candidate.count == 1 else 'cells'}"
        phrases.append(f"{_format_code(candidate.code)} in column {column} ({cell_count})")
    return format_list(phrases)


def _format_code(code: float) -> str:
    return repr(code).removesuffix(".0")


def _suggest_codes(columns: _Columns, declared: Codes, candidates: list[Candidate]) -> str:
    """Return the value of `missing_values` that adds `candidates` to the `declared` codes."""
    pairs = [(name, code) for name, codes in declared.items() for code in codes or [None]]
    is_per_column = len(candidates) <= 2 * MAX_LISTED_NAMES
    pairs += [
        (columns.features[c.column_index] if is_per_column else None, c.code) for c in candidates
    ]
    entries = (
        ("" if name is None else f"{format_column_reference(name, columns.in_file)}=")
        + ("none" if code is None else _format_code(code))
        for name, code in dict.fromkeys(pairs)
    )
    return ",".join(entries)


def _suggest_columns(
    request: ReadRequest, dataset: Dataset, columns: _Columns, candidates: list[Candidate]
) -> dict[str, Any]:
    """Return the option that omits enough columns for half of the rows to be complete, if any."""
    if request.layout:
        return {}
    blocks = _select_blocks(dataset)
    codes: Codes = defaultdict(tuple)
    for candidate in candidates:
        codes[columns.features[candidate.column_index]] += (candidate.code,)
    rows = CodeMaskedRows(dataset.rows, _group_by_code(dict(codes), columns.features))
    missing_counts = np.sum([np.isnan(rows.read(block)).sum(0) for block in blocks], axis=0)
    order = np.argsort(missing_counts, kind="stable")
    # Each row is complete in this many columns, taken from the least to the most missing.
    histogram = np.zeros(len(order) + 1, int)
    for block in blocks:
        is_missing = np.isnan(rows.read(block))[:, order]
        complete_widths = np.where(is_missing.any(1), is_missing.argmax(1), len(order))
        histogram += np.bincount(complete_widths, minlength=len(histogram))
    row_count = histogram.sum()
    kept_count = int(np.searchsorted(np.cumsum(histogram), row_count // 2, side="right"))
    if not kept_count or (missing_counts[order[kept_count:]] == row_count).all():
        return {}  # an empty column is removed without being named
    kept, dropped = (
        [columns.features[index] for index in np.sort(indices)]
        for indices in np.split(order, [kept_count])
    )
    if kept_count <= MAX_LISTED_NAMES:
        return {"columns": make_column_value(kept, columns.in_file)}
    return {"drop": make_drop_value(dropped, columns.in_file, request.options)}


def _count_missing(values: Array) -> tuple[Array, Array]:
    """Return each column's missing cells, and the histogram of their number in a row."""
    is_missing = np.isnan(values)
    return is_missing.sum(0), np.bincount(is_missing.sum(1), minlength=values.shape[1] + 1)


def _remove_empty_columns(request: ReadRequest, dataset: Dataset, features: Sequence[str]) -> None:
    """Remove the columns that hold only codes, and raise if most rows are still incomplete."""
    rows = dataset.rows
    missing_counts = np.zeros(len(features), int)
    histogram = np.zeros(len(features) + 1, int)  # of the missing cells in a row
    blocks = list(rows.get_blocks())
    for counts in request.map_blocks("counting missing values", _count_missing, rows, blocks):
        missing_counts += counts[0]
        histogram += counts[1]
    kept = np.flatnonzero(missing_counts < len(rows))
    if not len(kept):
        raise InputError(
            f"{format_option('missing_values')} leaves no value to embed; check the codes"
        )
    names = [features[index] for index in kept.tolist()]
    empty = [features[index] for index in np.flatnonzero(missing_counts == len(rows)).tolist()]
    check_missing_rows(
        names, missing_counts[kept], len(rows) - int(histogram[len(empty)]), len(rows)
    )
    if not empty:
        return
    dataset.notes.append(f"left out as missing throughout: {format_column_names(empty)}")
    dataset.rows = SelectedColumns(rows, kept.tolist())
    if dataset.layout.kind == "table":
        dataset.layout = replace(dataset.layout, sample_shape=(len(kept),), columns=tuple(names))
    else:
        dataset.layout = replace(
            dataset.layout, feature_indices=tuple(int(name) - 1 for name in names)
        )
