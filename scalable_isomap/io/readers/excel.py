"""A worksheet as a table. It is copied to delimited text, which finds its header and its rows."""

import csv
import re
import zipfile
import zlib
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from scalable_isomap.config.options import format_option
from scalable_isomap.data.read_cost import ReadCost, reserve_read_memory
from scalable_isomap.data.spool import create_temporary_path
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import format_list
from scalable_isomap.io.dataset import ReadRequest, get_file_name, wrap_read_errors
from scalable_isomap.io.readers.tables.delimited import HEAD_LINE_COUNT, DelimitedTable

_EXCEL_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ValueError, OSError)
#: calamine loads a sheet whole, first as a list of cells and then as a dense range.
BYTES_PER_CELL = 80
#: The least XML that a cell with a value takes, as in <c r="A1"><v>1</v></c>.
MIN_CELL_XML_BYTES = 22
#: The last column and row of the range that a sheet declares at its start.
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')


class ExcelTable(DelimitedTable):
    """The sheet that `sheet` names, or else the only visible one that has cells."""

    def __init__(self, request: ReadRequest, path: str) -> None:
        directory = create_temporary_path(request.context)
        directory.mkdir()
        text_path = directory / get_file_name(path)  # messages give this name
        with wrap_read_errors(path, *_EXCEL_ERRORS):
            reserve_read_memory(request.context, text_path.name, _estimate_sheet_cost(path))
            # Given a path, calamine would choose the format by the extension.
            with open(path, "rb") as file, closing(CalamineWorkbook.from_filelike(file)) as book:
                _copy_sheet(book, request.options.sheet, text_path)
        options = replace(request.options, delimiter=",", decimal="point", encoding="utf-8")
        super().__init__(replace(request, options=options), str(text_path))


def _estimate_sheet_cost(path: str) -> ReadCost:
    """Estimate the memory of the file, its shared strings and its largest sheet."""
    total_bytes = Path(path).stat().st_size
    cell_count = 0
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith("sharedStrings.xml"):
                total_bytes += 3 * member.file_size
            elif "worksheets/" in member.filename and member.filename.endswith(".xml"):
                with archive.open(member) as file:
                    declared_count = _count_declared_cells(file.read(2**12))
                upper_bound = member.file_size // MIN_CELL_XML_BYTES
                cell_count = max(cell_count, declared_count or upper_bound)
    hint = "save the sheet as CSV, which is read in blocks"
    return ReadCost(total_bytes + cell_count * BYTES_PER_CELL, hint=hint)


def _count_declared_cells(xml: bytes) -> int:
    match = _DIMENSION.search(xml)
    if match is None:
        return 0
    letters = reversed(match[1])
    column_count = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters))
    return int(column_count * int(match[2]))


def _copy_sheet(book: Any, requested: str | None, text_path: Path) -> None:
    """Write the selected sheet as CSV, loading one sheet at a time."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    all_names = [sheet.name for sheet in sheets]
    if requested is not None and requested not in all_names:
        raise InputError(
            f"{text_path.name} has no sheet {requested!r}; give {format_option('sheet')} one of: "
            f"{format_list(all_names)}"
        )
    visible_names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    filled_names: list[str] = []
    for name in visible_names if requested is None else [requested]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height and not filled_names:
            _write_rows(sheet, text_path)
        filled_names += [name] if sheet.height else []
        del sheet
    if not filled_names:
        raise InputError(f"{text_path.name} has no cells to read; check the file and the sheet")
    if len(filled_names) > 1:
        raise InputError(
            f"{text_path.name} has several sheets; pick one with {format_option('sheet')}: "
            f"{format_list(filled_names)}"
        )


def _write_rows(sheet: Any, text_path: Path) -> None:
    head = zip(*islice(sheet.iter_rows(), HEAD_LINE_COUNT), strict=True)
    has_times = [any(isinstance(cell, datetime) for cell in column) for column in head]
    with text_path.open("w", encoding="utf-8", newline="") as file:
        rows = (map(_format_cell, row, has_times, strict=True) for row in sheet.iter_rows())
        csv.writer(file, lineterminator="\n").writerows(rows)


def _format_cell(cell: Any, has_times: bool) -> str:
    """Return a cell's value on one line, so that line numbers are the sheet's row numbers."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if has_times and type(cell) is date:  # calamine gives midnight as a date
        return f"{cell} 00:00:00"
    if isinstance(cell, timedelta):  # "1 day, 0:00:00" would not be recognized as a time
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return " ".join(str(cell).splitlines())
