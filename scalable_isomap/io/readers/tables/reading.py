"""Tables as a dataset. They are parsed once, into arrays in a store."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.views import PlaceholderRows, RepeatedRows, SlicedRows
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import MAX_LISTED_NAMES, check_missing_rows, format_column_names
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.io.downloads import fetch_input
from scalable_isomap.io.missing_values import list_possible_codes
from scalable_isomap.io.readers.registry import get_format
from scalable_isomap.io.readers.tables.parsed import ParsedGroup, ParsedTables
from scalable_isomap.io.readers.tables.scan import (
    ScanParameters,
    TableScan,
    scan_tables,
    wrap_parser_errors,
)
from scalable_isomap.io.readers.tables.schema import (
    ColumnSchema,
    ColumnSelection,
    infer_schema,
    select_columns,
)
from scalable_isomap.io.readers.tables.table import Table
from scalable_isomap.io.readers.tables.tasks import choose_context, estimate_scan, scan_in_parallel
from scalable_isomap.io.readers.tables.validation import (
    check_ambiguous_columns,
    check_text_cells,
    check_totals_row,
)
from scalable_isomap.runtime.context import ExecutionContext


def read_tables(request: ReadRequest, paths: Sequence[str]) -> Dataset:
    """Stack the delimited text or Parquet files at `paths`, matching their columns by name."""
    group = ParsedGroup.from_request(request, paths)
    parsed = group.load_result(request) or _parse_tables(request, paths, group)
    rows = group.open_rows(parsed)
    if request.is_preview:
        sample = SlicedRows(rows, next(iter(rows.get_blocks())))
        rows = RepeatedRows(sample, sum(parsed.row_counts))
    return Dataset(
        rows=rows,
        layout=_make_layout(parsed),
        files=paths,
        row_counts=parsed.row_counts,
        sample_rates=parsed.rates,
        metadata=group.copy_metadata(parsed),
        notes=list(parsed.notes),
        gap_indices=parsed.gap_indices,
        may_have_codes=parsed.may_have_codes,
    )


def _open_table(request: ReadRequest, path: str) -> Table:
    with wrap_parser_errors(path):
        return get_format(path).import_opener()(request, fetch_input(request.context, path))


def _parse_tables(request: ReadRequest, paths: Sequence[str], group: ParsedGroup) -> ParsedTables:
    """Scan and validate the files, and store the result in `group`."""
    tables = [_open_table(request, path) for path in paths]
    selection = select_columns(request, tables)
    context = choose_context(request.context, tables)
    row_count = max(sum(table.estimated_row_count for table in tables), 1)
    rows = PlaceholderRows((row_count, len(selection.features or selection.included)), float)
    replace(request, context=context).reserve_memory(
        estimate_scan(tables, selection.included), rows
    )
    group.create_empty()
    schema, scan = _scan_tables(request, context, selection, tables, group)
    _validate_features(request, selection, schema, scan)
    row_counts = scan.row_counts
    if request.is_preview:
        row_counts = [
            max(t.estimated_row_count, n) for t, n in zip(tables, row_counts, strict=True)
        ]
    profiles = [scan.profiles[name] for name in schema.features]
    extremes = [value for profile in profiles for value in (profile.minimum, profile.maximum)]
    parsed = ParsedTables(
        column_names=tables[0].column_names,
        has_header=tables[0].has_header,
        features=schema.features,
        label=schema.label,
        time=schema.time,
        row_counts=row_counts,
        rates=scan.rates,
        gap_indices=scan.gap_indices,
        may_have_codes=not list_possible_codes(request.options).isdisjoint(extremes),
        notes=_describe_scan(schema, scan),
        feature_parts=scan.feature_parts,
        metadata_parts=scan.metadata_parts,
        metadata_batch_sizes=scan.metadata_batch_sizes,
    )
    group.save_result(parsed)
    return parsed


def _scan_tables(
    request: ReadRequest,
    context: ExecutionContext,
    selection: ColumnSelection,
    tables: Sequence[Table],
    group: ParsedGroup,
) -> tuple[ColumnSchema, TableScan]:
    """Scan with the schema that the first batch suggests, and again if the rest contradicts it."""
    codes = list_possible_codes(request.options)
    parameters = ScanParameters(
        selection.included, ColumnSchema(), codes, request.is_signal, group.store, group.path
    )
    scan = _check_not_empty(scan_tables(parameters, tables[:1], is_preview=True))
    for _ in range(2):
        parameters = replace(parameters, schema=infer_schema(selection, scan.profiles))
        if request.is_preview:
            scan = scan_tables(parameters, tables, is_preview=True)
        else:
            scan = scan_in_parallel(context, parameters, tables)
        if infer_schema(selection, _check_not_empty(scan).profiles) == parameters.schema:
            break
    return parameters.schema, scan


def _check_not_empty(scan: TableScan) -> TableScan:
    if 0 in scan.row_counts:
        name = scan.tables[scan.row_counts.index(0)].name
        raise InputError(f"{name} has no rows; check the file")
    return scan


def _validate_features(
    request: ReadRequest, selection: ColumnSelection, schema: ColumnSchema, scan: TableScan
) -> None:
    table = scan.tables[0]
    features = [scan.profiles[name] for name in schema.features]
    if not features:
        raise InputError(
            f"{table.name} has no column of numbers to embed, only "
            f"{format_column_names(selection.included)}; check that its cells are plain "
            f"numbers, and give {format_option('delimiter')} or {format_option('columns')} if they "
            "were misdetected"
        )
    check_text_cells(features, table, request)
    check_totals_row(features, table)
    if request.layout:
        return
    if not selection.features:
        check_ambiguous_columns(features, table, request.options)
    row_count = sum(scan.row_counts)
    missing_counts = np.array([row_count - profile.number_count for profile in features])
    check_missing_rows(schema.features, missing_counts, scan.incomplete_row_count, row_count)


def _make_layout(parsed: ParsedTables) -> FileLayout:
    names = parsed.column_names
    return FileLayout(
        kind="table",
        sample_shape=(len(parsed.features),),
        columns=tuple(parsed.features),
        headerless_column_count=None if parsed.has_header else len(names),
        label=parsed.label,
        time=parsed.time,
        coordinates=ColumnCoordinates.from_names(names) if parsed.has_header else None,
    )


def _describe_scan(schema: ColumnSchema, scan: TableScan) -> list[str]:
    used = {*schema.features, *schema.metadata.values()}
    groups = {
        "carried along": list(schema.metadata.values()),
        "left out as empty": [name for name in scan.profiles if name not in used],
    }
    skipped = [note for table in scan.tables for note in table.describe_skipped_lines()]
    notes = skipped[:MAX_LISTED_NAMES]
    if len(skipped) > MAX_LISTED_NAMES:
        notes.append(f"and {len(skipped) - MAX_LISTED_NAMES:,} more such notes on other files")
    return notes + [
        f"{title}: {format_column_names(names)}" for title, names in groups.items() if names
    ]
