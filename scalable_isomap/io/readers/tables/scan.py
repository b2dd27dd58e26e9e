"""One task's pass over tables, which profiles each column and stores features and metadata."""

import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_isomap.data.metadata_columns import MetadataEncoder
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.tables.cells import ParsedColumn, cast_to_text, parse_column
from scalable_isomap.io.readers.tables.profile import ColumnProfile, profile_batch
from scalable_isomap.io.readers.tables.schema import ColumnSchema
from scalable_isomap.io.readers.tables.table import Batch, Table
from scalable_isomap.io.readers.tables.timestamps import (
    GapDetector,
    TimestampGapDetector,
    combine_date_parts,
    join_date_and_time,
)
from scalable_isomap.runtime.arrays import Array, write_array
from scalable_isomap.runtime.storage.store import Store

#: Parsed values are stored once this many have accumulated, as an array of one chunk.
PART_BYTES = 2**22

#: The name of an array in a scan's group, and its length.
type Part = tuple[str, int]


def wrap_parser_errors(path: str) -> AbstractContextManager[None]:
    """Report Arrow's errors as the file's. It raises OSError for corrupt gzip and Parquet data."""
    return wrap_read_errors(path, pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError)


@dataclass(frozen=True)
class ScanParameters:
    """What every task of a scan is given."""

    #: The columns to read.
    names: tuple[str, ...]
    schema: ColumnSchema
    #: Possible missing-value codes.
    codes: frozenset[float]
    is_signal: bool
    store: Store
    #: The group in `store` for the parts.
    path: str

    @property
    def detects_gaps(self) -> bool:
        return self.is_signal and bool(self.schema.time or self.schema.date_parts)


@dataclass
class TableScan:
    """The result of scanning consecutive files, or a segment of one."""

    profiles: dict[str, ColumnProfile]
    #: Each file or segment, with the state in which reading left it.
    tables: list[Table] = field(default_factory=list)
    #: The rows of each file.
    row_counts: list[int] = field(default_factory=list)
    #: Each file's samples per second, where its timestamps give that.
    rates: list[float | None] = field(default_factory=list)
    #: The rows that follow a gap in time, counted over all files.
    gap_indices: list[int] = field(default_factory=list)
    incomplete_row_count: int = 0
    feature_parts: list[Part] = field(default_factory=list)
    metadata_parts: list[Part] = field(default_factory=list)
    #: The rows and bytes of each encoded batch in `metadata_parts`.
    metadata_batch_sizes: list[tuple[int, int]] = field(default_factory=list)

    def extend(self, other: TableScan) -> None:
        """Append the scan of the next files, or of the last file's next segment."""
        is_continuation = other.tables[0].is_continuation
        row_offset = self.row_counts[-1] if is_continuation else 0
        line_offset = other.tables[0].line_offset
        for name, profile in self.profiles.items():
            profile.extend(other.profiles[name], is_continuation, row_offset, line_offset)
        if is_continuation:
            self.row_counts[-1] += other.row_counts[0]
            self.tables[-1].extend(other.tables[0])
        else:
            first_row = sum(self.row_counts) if other.gap_indices else 0
            self.gap_indices += [first_row + index for index in other.gap_indices]
            self.tables += other.tables
            self.row_counts += other.row_counts
            self.rates += other.rates
        self.incomplete_row_count += other.incomplete_row_count
        self.feature_parts += other.feature_parts
        self.metadata_parts += other.metadata_parts
        self.metadata_batch_sizes += other.metadata_batch_sizes


def scan_tables(
    parameters: ScanParameters, tables: Sequence[Table], is_preview: bool = False
) -> TableScan:
    """Scan every batch of `tables`, or with `is_preview` the first batch of each."""
    scanner = _Scanner(parameters)
    for table in tables:
        scanner.read_table(table, is_preview)
    return scanner.finish()


class _PartWriter:
    """Stores consecutive rows as a series of arrays, since their number is not known in advance."""

    def __init__(self, parameters: ScanParameters, parts: list[Part]) -> None:
        self.parameters = parameters
        self.parts = parts
        self.pending: list[Array] = []
        self.pending_bytes = 0

    def append(self, values: Array) -> None:
        self.pending.append(np.ascontiguousarray(values))
        self.pending_bytes += values.nbytes
        if self.pending_bytes >= PART_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self.pending:
            return
        values = np.concatenate(self.pending) if self.pending[1:] else self.pending[0]
        self.pending = []
        self.pending_bytes = 0
        name = uuid.uuid4().hex  # a task that runs twice must not overwrite an array in use
        write_array(values, self.parameters.store, f"{self.parameters.path}/{name}", values.shape)
        self.parts.append((name, len(values)))


class _Scanner:
    def __init__(self, parameters: ScanParameters) -> None:
        self.parameters = parameters
        self.schema = parameters.schema
        self.scan = TableScan({name: ColumnProfile(name) for name in parameters.names})
        index_by_name = {name: index for index, name in enumerate(parameters.names)}
        self.feature_indices = [index_by_name[name] for name in self.schema.features]
        # A column that is also exported must keep its spelling.
        self.numeric_names = set(self.schema.features) - set(self.schema.metadata.values())
        self.features = _PartWriter(parameters, self.scan.feature_parts)
        self.encoded_metadata = _PartWriter(parameters, self.scan.metadata_parts)
        self.metadata = MetadataEncoder(self.encoded_metadata.append)

    def read_table(self, table: Table, is_preview: bool) -> None:
        scan = self.scan
        table = table.copy_for_reading(self.numeric_names, is_preview)
        scan.tables.append(table)
        scan.row_counts.append(0)
        self.numeric_detector = GapDetector()
        self.timestamp_detector = TimestampGapDetector()
        batches = table.read_batches(self.parameters.names)
        with wrap_parser_errors(table.path), closing(batches):
            for batch in batches:
                self._add_batch(table, batch)
                if is_preview:
                    break
        has_timestamps = bool(self.timestamp_detector.detectors)
        detector = (
            self.timestamp_detector.select_detector() if has_timestamps else self.numeric_detector
        )
        scan.rates.append(detector.rate if has_timestamps else None)  # numbers have no known unit
        first_row = sum(scan.row_counts[:-1]) if detector.gap_indices else 0
        scan.gap_indices += [first_row + index for index in detector.gap_indices]

    def finish(self) -> TableScan:
        self.features.flush()
        self.metadata.flush()
        self.encoded_metadata.flush()
        self.scan.metadata_batch_sizes = self.metadata.batch_sizes
        pa.default_memory_pool().release_unused()
        return self.scan

    def _add_batch(self, table: Table, batch: Batch) -> None:
        scan = self.scan
        parsed = {
            name: parse_column(batch.columns[name], table.has_decimal_commas)
            for name in self.parameters.names
        }
        values = np.array([column.values for column in parsed.values()])
        row_offset = scan.row_counts[-1]
        for profile in profile_batch(table, batch, parsed, values, self.parameters.codes):
            scan.profiles[profile.name].extend(profile, row_offset > 0, row_offset)
        if self.schema.features:
            if self.schema.features != self.parameters.names:
                values = values[self.feature_indices]
            scan.incomplete_row_count += int(np.isnan(values).any(0).sum())
            self.features.append(values.T)
        self.metadata.append(self._extract_metadata(batch, parsed))
        scan.row_counts[-1] += len(batch)

    def _extract_metadata(self, batch: Batch, parsed: dict[str, ParsedColumn]) -> dict[str, Any]:
        """Return the batch's metadata columns, and pass a signal's times to the gap detectors."""
        schema = self.schema
        metadata = {
            export_name: pc.utf8_trim_whitespace(cast_to_text(batch.columns[name]))
            for export_name, name in schema.metadata.items()
        }
        if schema.date_parts:
            parts = {key: parsed[name].values for key, name in schema.date_parts.items()}
            timestamps = combine_date_parts(parts)
            metadata["time"] = pc.replace_substring(cast_to_text(timestamps), ".000", "")
            if self.parameters.is_signal:
                self.timestamp_detector.add_timestamps(timestamps)
        elif schema.time and self.parameters.is_signal:
            self._detect_gaps(batch, schema.time, parsed[schema.time])
        return metadata

    def _detect_gaps(self, batch: Batch, time: str, parsed: ParsedColumn) -> None:
        profile = self.scan.profiles[time]
        if profile.number_count > profile.text_count:
            self.numeric_detector.add_times(parsed.values)
        else:
            names = filter(None, [time, self.schema.time_complement])
            timestamps = join_date_and_time([batch.columns[name] for name in names])
            self.timestamp_detector.add_timestamps(timestamps)
