"""Checks that a table's feature columns hold measurements and nothing else."""

from collections.abc import Sequence

from scalable_isomap.config.options import format_option
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import format_column_names, make_column_value, make_drop_value
from scalable_isomap.io.dataset import ReadRequest
from scalable_isomap.io.readers.tables.metadata import (
    find_unnamed_date_parts,
    resembles_identifier,
    resembles_serial_date,
)
from scalable_isomap.io.readers.tables.profile import ColumnProfile
from scalable_isomap.io.readers.tables.table import Table

#: A column with a larger fraction of the total variance determines every distance.
MAX_VARIANCE_FRACTION = 0.99


def check_text_cells(features: Sequence[ColumnProfile], table: Table, request: ReadRequest) -> None:
    """Raise at the first feature column that has a cell which is not a number."""
    profile = next((profile for profile in features if profile.text_count), None)
    if profile is None:
        return
    line = profile.first_text_line
    hint = "make the cell a plain number or leave it empty"
    if line and len(features) > 1 and all(p.first_text_line == line for p in features):
        hint = (
            "remove the line; if it is the header of the table to embed, pass "
            f"{format_option('skip_rows', line - 1)}, and if it is below the table, give "
            f"{format_option('skip_footer')}"
        )
    elif not request.layout:  # a fitted run's features cannot be dropped
        hint += f", or pass {_suggest_drop([profile.name], table, request.options)}"
    raise InputError(
        f"row {profile.first_text_row:,} of {profile.first_text_file} has text in column "
        f"{format_column_names([profile.name])} "
        f'("{profile.first_texts[0]}"){f", on line {line:,}" if line else ""}; {hint}'
    )


def check_totals_row(features: Sequence[ColumnProfile], table: Table) -> None:
    """Raise if the last row holds the sums of most feature columns."""
    if 2 * sum(profile.ends_in_total for profile in features) > len(features):
        skip_footer = format_option("skip_footer", table.footer_line_count + 1)
        hint = "remove it" if table.is_typed else f"remove it, or pass {skip_footer}"
        raise InputError(f"the last row of {table.name} holds the columns' totals; {hint}")


def check_ambiguous_columns(
    features: Sequence[ColumnProfile], table: Table, options: ReadOptions
) -> None:
    """Raise if inferred features may be ids or times, since only the user can decide."""
    if len(features) < 2:
        return
    if names := find_unnamed_date_parts(features):
        raise InputError(
            f"columns {format_column_names(names)} of {table.name} look like the parts of a date, "
            f"and not like measurements; pass {_suggest_drop(names, table, options)}, or keep them "
            f"by naming the features in {format_option('columns')}"
        )
    total_variance = sum(profile.variance for profile in features)
    for profile in features:
        is_dominant = profile.variance > MAX_VARIANCE_FRACTION * total_variance
        is_id_or_clock = profile.is_integer or profile.is_nondecreasing
        if is_dominant and is_id_or_clock and not profile.is_fluctuating:
            reason = (
                f"an id or a clock, and holds {profile.variance / total_variance:.2%} of the "
                "variance, so it would determine every distance"
            )
        elif resembles_serial_date(profile):
            reason = "a spreadsheet's serial dates, and not like a measurement"
        elif resembles_identifier(profile):
            reason = "an id, and not like a measurement"
        else:
            continue
        column = make_column_value([profile.name], table.column_names)
        raise InputError(
            f"column {format_column_names([profile.name])} of {table.name} looks like {reason}; "
            f"pass {_suggest_drop([profile.name], table, options)}, "
            f"{format_option('label', column)} or {format_option('time', column)}, or keep it by "
            f"naming the features in {format_option('columns')} (and standardize them, so that "
            "the others count)"
        )


def _suggest_drop(names: Sequence[str], table: Table, options: ReadOptions) -> str:
    return format_option("drop", make_drop_value(names, table.column_names, options))
