"""Assignment of a table's columns to features, the label, the time and other metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from scalable_isomap.config.options import format_option
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import find_column, find_columns, format_column_names
from scalable_isomap.io.dataset import ReadRequest
from scalable_isomap.io.readers.tables.metadata import find_date_parts, is_index, is_serial_date
from scalable_isomap.io.readers.tables.profile import ColumnProfile
from scalable_isomap.io.readers.tables.table import Table


@dataclass(frozen=True)
class ColumnSelection:
    """The columns that the options, or the fitted run, name."""

    #: Every column to read, in the first file's order.
    included: tuple[str, ...]
    #: Empty if the features are to be inferred.
    features: tuple[str, ...] = ()
    label: str | None = None
    time: str | None = None
    #: The columns that a file marks as its index.
    index: frozenset[str] = frozenset()


@dataclass(frozen=True)
class ColumnSchema:
    """The role of each column."""

    features: tuple[str, ...] = ()
    label: str | None = None
    time: str | None = None
    other_metadata: tuple[str, ...] = ()
    #: The column of times of day that completes the dates in `time`, or the reverse.
    time_complement: str | None = None
    #: Without a `time` column, the columns that compose it, by the keys of `DATE_PARTS`.
    date_parts: dict[str, str] = field(default_factory=dict)

    @property
    def metadata(self) -> dict[str, str]:
        """The input name of each metadata column, by its name in the export."""
        roles = {"label": self.label, "time": self.time}
        metadata = {role: name for role, name in roles.items() if name is not None}
        return metadata | {f"{n} (input)" if n in roles else n: n for n in self.other_metadata}


def select_columns(request: ReadRequest, tables: Sequence[Table]) -> ColumnSelection:
    """Resolve the options against the first table, and check that the other tables agree."""
    first = tables[0]
    selection = _select_in_table(request, first)
    shared = set(selection.included)
    for table in tables[1:]:
        differing = sorted(set(table.column_names) ^ set(first.column_names))
        if selection.features:  # the other columns are metadata, which not every file needs
            required = {*selection.features, selection.label, selection.time}
            differing = [name for name in differing if name in required]
        if differing:
            hint = f", or name the shared ones in {format_option('columns')}"
            raise InputError(
                f"{first.name} and {table.name} differ in the column "
                f"{format_column_names(differing)}; give files with the same columns"
                f"{'' if request.layout else hint}"
            )
        shared &= set(table.column_names)
    return replace(
        selection,
        included=tuple(name for name in selection.included if name in shared),
        index=frozenset(name for table in tables for name in table.index_names),
    )


def _select_in_table(request: ReadRequest, table: Table) -> ColumnSelection:
    options = request.options
    names = table.column_names
    if request.layout and request.layout.kind == "table":
        return _select_fitted_columns(request.layout, table)
    if request.layout:  # fitted on an array, whose columns have no names to match
        return ColumnSelection(tuple(names))
    label, time = (
        None if column is None else find_column(column, names, table.name)
        for column in (options.label, options.time)
    )
    dropped = set(find_columns(options.drop, names, table.name)) - {label, time}
    features = [n for n in find_columns(options.columns, names, table.name) if n not in dropped]
    included = tuple(name for name in names if name not in dropped)
    if not included or (options.columns and not features):
        raise InputError(
            f"{format_option('drop')} leaves no column of {table.name} to embed; drop fewer"
        )
    return ColumnSelection(included, tuple(features), label, time)


def _select_fitted_columns(layout: FileLayout, table: Table) -> ColumnSelection:
    present = set(table.column_names)
    absent = [name for name in layout.columns if name not in present]
    if absent:
        raise InputError(
            f"{table.name} lacks the column {format_column_names(absent)} that the run was "
            f"fitted on; it has {format_column_names(table.column_names)}"
        )
    # Without names, columns match by position, so only a final label may be absent.
    width = len(table.column_names)
    fitted_width = layout.headerless_column_count
    lacks_final_label = layout.label == str(fitted_width) and width + 1 == fitted_width
    if fitted_width and width != fitted_width and not lacks_final_label:
        raise InputError(
            f"{table.name} has {width} columns, and the run was fitted on a table of "
            f"{fitted_width} without a header; give the same columns in the same order"
        )
    label, time = (name if name in present else None for name in (layout.label, layout.time))
    # `drop` cannot be given for new files, so a column that the run did not use must not raise.
    unused = set(table.nested_names) - set(layout.columns)
    included = tuple(name for name in table.column_names if name not in unused)
    return ColumnSelection(included, layout.columns, label, time)


def infer_schema(selection: ColumnSelection, profiles: dict[str, ColumnProfile]) -> ColumnSchema:
    """Assign a role to each column that `selection` leaves open."""
    assigned = {*selection.features, selection.label, selection.time}
    kinds = {name: profiles[name].kind for name in selection.included if name not in assigned}
    numeric = [profiles[name] for name, kind in kinds.items() if kind in ("numeric", "counter")]
    date_parts = find_date_parts(numeric)
    serial_dates = [profile.name for profile in numeric if is_serial_date(profile)]
    indexes = [profile.name for profile in numeric if is_index(profile)]
    excluded = {*selection.index, *indexes, *date_parts.values(), *serial_dates}

    def filter_by_kind(kind: str) -> tuple[str, ...]:
        return tuple(name for name in kinds if kinds[name] == kind and name not in excluded)

    features = selection.features or filter_by_kind("numeric") or filter_by_kind("counter")
    timestamps = [name for name, kind in kinds.items() if kind == "timestamp"]
    time = selection.time or next(iter(timestamps + serial_dates), None)
    used = {*features, time}
    return ColumnSchema(
        features=features,
        label=selection.label,
        time=time,
        other_metadata=tuple(n for n, kind in kinds.items() if kind != "empty" and n not in used),
        time_complement=_find_time_complement(profiles, time, timestamps),
        date_parts=date_parts if time is None and "year" in date_parts else {},
    )


def _find_time_complement(
    profiles: dict[str, ColumnProfile], time: str | None, timestamps: Sequence[str]
) -> str | None:
    """Return the column of times of day if `time` has only dates, and the reverse."""

    def classify_timestamps(name: str) -> str:
        text = profiles[name].first_texts[-1].strip()
        return "date" if ":" not in text else "time" if ":" in text[:3] else "both"

    if time is None or profiles[time].kind != "timestamp":
        return None
    pairs = ((name, {classify_timestamps(time), classify_timestamps(name)}) for name in timestamps)
    return next((name for name, pair in pairs if pair == {"date", "time"}), None)
