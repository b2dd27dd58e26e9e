"""Writing an embedding, batch by batch, to a file that appears only when it is complete."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.metadata_columns import BATCH_BYTES, BATCH_ROW_COUNT
from scalable_isomap.data.provenance import RowProvenance, add_columns
from scalable_isomap.errors import InputError
from scalable_isomap.io.arrow import load_arrow
from scalable_isomap.io.netcdf_export import write_netcdf
from scalable_isomap.io.parquet_layout import concatenate_files
from scalable_isomap.io.staged_file import StagedFile
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: A spreadsheet evaluates a cell that matches this as a formula, unless it is a plain number.
_FORMULA_PATTERN = r"^[=+\-@\t\r]"
#: A number with a decimal point or comma.
_NUMBER_PATTERN = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
#: MATLAB allows 63 characters in a name, of which a suffix for duplicates may need the rest.
_MAX_MATLAB_NAME_LENGTH = 56
#: The length of the text at the start of a MAT-file.
_MAT_HEADER_LENGTH = 116
#: The library that each format needs besides Arrow's core. NumPy's format needs neither.
_MODULES = {
    ".csv": "pyarrow.csv",
    ".parquet": "pyarrow.parquet",
    ".nc": "h5netcdf",
    ".mat": "scipy.io",
}
#: The copies of a batch while it is decoded, escaped, formatted and queued for writing.
_BATCH_COPY_COUNT = 8
#: An allowance for the columns that a method and the provenance add, as numbers.
_ADDED_COLUMN_COUNT = 4
#: The copies of a variable that SciPy's writer holds, with the one that it is given.
_MAT_COPY_COUNT = 3


#: Returns the bytes of a batch, given whether it is the first.
type _Encoder = Callable[[ExportBatch, bool], bytes]


@dataclass(frozen=True)
class ExportBatch:
    """Consecutive rows of an export."""

    coordinates: Array
    #: Returns the rows' other columns as Arrow arrays. Only formats that hold them call it.
    compute_columns: Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class ExportTasks:
    """Batches that any thread or worker can read, so that they are formatted in parallel."""

    context: ExecutionContext
    read_batch: Callable[[slice], ExportBatch]
    blocks: Sequence[slice]

    def __iter__(self) -> Iterator[ExportBatch]:
        return map(self.read_batch, self.blocks)


@dataclass(frozen=True)
class ExportTarget:
    """The path of an export, and whether an existing file there may be replaced.

    A file may always be replaced by the same bytes, since that loses nothing.
    """

    path: Path
    overwrite: bool = False
    #: Whether a directory or pattern among the inputs names the existing file, and it is not
    #: known to be an earlier export. `overwrite` does not apply to such a file.
    may_be_input: bool = False

    @property
    def is_protected(self) -> bool:
        return self.may_be_input or not self.overwrite

    def make_refusal_error(self) -> InputError:
        """Return the error that explains why the existing file is not replaced."""
        if self.may_be_input:
            return InputError(
                f"{self.path} is an input, since a directory or pattern names it, and an input is "
                "never overwritten; choose another path, or delete it if it is an earlier export"
            )
        return InputError(
            f"{self.path} exists; choose another path, or replace it with "
            f"{format_option('overwrite', True)}"
        )


def check_export_path(path: Path) -> None:
    """Raise InputError if no export can be written at `path`, before any work is done for it."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"cannot export to {path}; end its name in one of {', '.join(_WRITERS)}")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"{path.parent} is not a writable directory; create it first")
    if path.is_dir():
        raise InputError(f"{path} is a directory; choose another path")


def import_writer(target: ExportTarget | None) -> None:
    """Import the libraries that write `target`. Call it before budgeting, so that they count."""
    if target and (name := _MODULES.get(target.path.suffix.lower())):
        load_arrow()
        import_module(name)


def estimate_export(
    target: ExportTarget, row_count: int, dimension_count: int, provenance: RowProvenance | None
) -> ResourceEstimate:
    """Estimate the memory of an export. Only a MAT-file is held whole.

    `provenance` is None before the input is read, when it may have any text columns.
    """
    suffix = target.path.suffix.lower()
    metadata = provenance.metadata if provenance else None
    row_bytes = 8 * (dimension_count + _ADDED_COLUMN_COUNT)
    if suffix != ".mat":
        batch_bytes = min(min(row_count, BATCH_ROW_COUNT) * row_bytes, 2 * BATCH_BYTES)
        has_full_batch = not provenance or (metadata and len(metadata.row_offsets) > 2)
        batch_bytes += 2 * BATCH_BYTES if has_full_batch and suffix != ".npy" else 0
        return ResourceEstimate("export", thread_bytes=_BATCH_COPY_COUNT * batch_bytes)
    # Text is padded to its column's longest cell, at four bytes a character.
    widths = [max(map(len, provenance.files)) if provenance else 0]
    widths += metadata.measure_widths() if metadata else []
    largest_bytes = max(8 * dimension_count, 4 * max(widths))
    row_bytes += 4 * sum(widths) + (_MAT_COPY_COUNT - 1) * largest_bytes
    hint = "export to .parquet or .csv, which are written in batches"
    return ResourceEstimate("MAT-file export", row_count * row_bytes, hint=hint)


@contextmanager
def stage_export(
    target: ExportTarget, row_count: int, batches: Iterable[ExportBatch]
) -> Iterator[Path]:
    """Write an export to a temporary file, yield its path, and rename it if the block succeeds.

    A protected file with other content is refused before the block runs.
    """
    with StagedFile(target.path) as staged:
        with staged.open_stream() as file:
            _WRITERS[target.path.suffix.lower()](file, row_count, batches)
        if target.is_protected and staged.is_target_different():
            raise target.make_refusal_error()
        yield staged.path


def write_export(target: ExportTarget, row_count: int, batches: Iterable[ExportBatch]) -> None:
    """Write `row_count` rows atomically, in the format that the target's extension names."""
    with stage_export(target, row_count, batches):
        pass


@contextmanager
def open_atomic_file(path: Path, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `path` on success. Other content needs `overwrite`."""
    with StagedFile(path) as staged:
        with staged.open_stream() as file:
            yield file
        if not overwrite and staged.is_target_different():
            raise ExportTarget(path).make_refusal_error()


def write_csv_stream(file: IO[bytes], batches: Iterable[ExportBatch]) -> None:
    """Write each batch to an open file as CSV, before the next one is requested."""
    _write_csv(file, 0, batches)


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_npy(file: IO[bytes], row_count: int, batches: Iterable[ExportBatch]) -> None:
    batches = iter(batches)
    first = next(batches)
    shape = (row_count, first.coordinates.shape[1])
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for batch in chain([first], batches):
        file.write(np.ascontiguousarray(batch.coordinates, "<f8").data)


def _write_csv(file: IO[bytes], row_count: int, batches: Iterable[ExportBatch]) -> None:
    for data in _encode_batches(_encode_csv, batches):
        file.write(data)


def _write_parquet(file: IO[bytes], row_count: int, batches: Iterable[ExportBatch]) -> None:
    concatenate_files(file, _encode_batches(_encode_parquet, batches))


def _encode_batches(encode: _Encoder, batches: Iterable[ExportBatch]) -> Iterator[bytes]:
    if not isinstance(batches, ExportTasks) or len(batches.blocks) == 1:
        return (encode(batch, index == 0) for index, batch in enumerate(batches))
    task = partial(_encode_block, encode, batches.read_batch)
    return batches.context.iterate_results("formatting", task, batches.blocks, len(batches.blocks))


def _encode_block(
    encode: _Encoder, read_batch: Callable[[slice], ExportBatch], block: slice
) -> bytes:
    return encode(read_batch(block), block.start == 0)


def _encode_csv(batch: ExportBatch, is_first: bool) -> bytes:
    import pyarrow as pa
    from pyarrow import csv

    table = _build_table(batch)
    names = _escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    table = table.from_arrays([_escape_formulas(column) for column in table.columns], names)
    sink = pa.BufferOutputStream()
    csv.write_csv(table, sink, csv.WriteOptions(include_header=is_first))
    return bytes(sink.getvalue())


def _encode_parquet(batch: ExportBatch, is_first: bool) -> bytes:
    """Return a Parquet file of one row group."""
    import pyarrow as pa
    from pyarrow import parquet

    table = _build_table(batch)
    # Coordinates seldom repeat, and trying a dictionary for them would take most of the time.
    repetitive = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    sink = pa.BufferOutputStream()
    parquet.write_table(table, sink, use_dictionary=repetitive)
    return bytes(sink.getvalue())


def _write_mat(file: IO[bytes], row_count: int, batches: Iterable[ExportBatch]) -> None:
    from scipy.io import savemat

    blocks_by_name = defaultdict(list)
    for batch in batches:
        blocks_by_name["embedding"].append(batch.coordinates)
        for name, column in batch.compute_columns().items():
            if column.type == "string":
                blocks_by_name[name].append(np.array(column.fill_null("").to_pylist(), str))
            else:
                blocks_by_name[name].append(np.array(column))
    variables: dict[str, Array] = {}
    for name in list(blocks_by_name):
        identifier = _to_matlab_identifier(name)
        identifier += f"_{len(variables)}" if identifier in variables else ""
        variables[identifier] = np.concatenate(blocks_by_name.pop(name))
    savemat(file, variables, oned_as="column")
    file.seek(0)  # SciPy's header holds the time, and a rerun should write the same bytes
    file.write(b"MATLAB 5.0 MAT-file, written by scalable-isomap".ljust(_MAT_HEADER_LENGTH))


def _to_matlab_identifier(name: str) -> str:
    identifier = re.sub(r"\W", "_", name, flags=re.ASCII)
    return re.sub(r"^(?![A-Za-z])", "x", identifier)[:_MAX_MATLAB_NAME_LENGTH]


def _build_table(batch: ExportBatch) -> Any:
    """Return a batch as an Arrow table, with the coordinates in columns dim_1, dim_2 and so on."""
    import pyarrow as pa

    columns = {f"dim_{axis}": values for axis, values in enumerate(batch.coordinates.T, 1)}
    return pa.table(add_columns(columns, batch.compute_columns()))


def _escape_formulas(column: Any) -> Any:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate."""
    import pyarrow.compute as pc

    if column.type != "string":
        return column
    is_formula = pc.match_substring_regex(column, _FORMULA_PATTERN)
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _NUMBER_PATTERN))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)


_WRITERS = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".nc": write_netcdf,
    ".npy": _write_npy,
    ".mat": _write_mat,
}
