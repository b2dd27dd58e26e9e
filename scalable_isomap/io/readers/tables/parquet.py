"""Parquet files as tables."""

import copy
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from scalable_isomap.config.options import format_option
from scalable_isomap.data.locations import is_url, open_location
from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import ReadRequest, wrap_read_errors
from scalable_isomap.io.parquet_layout import measure_largest_page
from scalable_isomap.io.readers.tables.table import Batch, Table
from scalable_isomap.runtime.blocks import floor_power_of_two
from scalable_isomap.runtime.storage.temporary import resolve_temporary_directory

#: The decoded size of a batch.
BATCH_BYTES = 2**23
#: The copies of a batch while its numbers are converted and transposed, or its text is classified.
BATCH_COPY_COUNT = 5
#: A dictionary hides the length of its strings, so text is decoded in steps of this many rows.
MAX_TEXT_ROW_COUNT = 2**10
#: Arrow holds a page and a dictionary for each open column. Columns are opened up to this total.
MAX_OPEN_COLUMN_BYTES = 2**25
#: What a column's reader holds besides its pages.
COLUMN_READER_BYTES = 2**14
#: The pages of a smaller column chunk are not measured, and it counts as one page.
MIN_MEASURED_CHUNK_BYTES = 2**20
#: A parsed footer is this many times its size in the file, and each task parses it.
FOOTER_EXPANSION = 10


class ParquetTable(Table):
    is_typed = True

    def __init__(self, request: ReadRequest, path: str) -> None:
        super().__init__(path)
        self.tmp_dir = request.context.resources.settings.tmp_dir
        # Without a buffer, Arrow reads a whole column chunk at once.
        self.buffer_bytes = 2**20 if is_url(path) else 2**16
        with self._open_file() as file:
            schema = file.schema_arrow
            metadata = file.metadata
        self.column_names = schema.names
        self.estimated_row_count = metadata.num_rows
        self.nested_types = {f.name: str(f.type) for f in schema if pa.types.is_nested(f.type)}
        self.nested_names = list(self.nested_types)
        # A RangeIndex is listed as a dictionary, and has no column.
        index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
        self.index_names = [name for name in index_columns if isinstance(name, str)]
        self.footer_bytes = metadata.serialized_size
        row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        #: The decoded size of each row group to read, by its index.
        self.row_group_bytes = {
            index: max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            for index, group in enumerate(row_groups)
            if group.num_rows
        }
        self.size_bytes = sum(self.row_group_bytes.values())
        #: For each column of the largest row group: a value's size, and its reader's memory.
        self.value_bytes: dict[str, float] = {}
        self.reader_bytes: dict[str, float] = {}
        self.text_names: set[str] = set()
        if self.row_group_bytes:
            largest = max(self.row_group_bytes, key=self.row_group_bytes.__getitem__)
            self._measure_columns(row_groups[largest])

    def estimate_cost(self, names: Sequence[str]) -> ReadCost:
        groups = self._group_columns(names)
        open_bytes = max(sum(self.reader_bytes.get(name, 0) for name in group) for group in groups)
        batch_bytes = max(min(BATCH_BYTES, self.size_bytes), self._estimate_row_bytes(names))
        return ReadCost(
            read_bytes=open_bytes
            + BATCH_COPY_COUNT * batch_bytes
            + FOOTER_EXPANSION * self.footer_bytes,
            hint="save it with smaller pages" if open_bytes > MAX_OPEN_COLUMN_BYTES else "",
        )

    def split(self, segment_bytes: int) -> list[Table]:
        segment_bytes = max(segment_bytes, 4 * FOOTER_EXPANSION * self.footer_bytes)
        segments: list[Table] = []
        for indices in _group_consecutive(self.row_group_bytes, segment_bytes):
            segment = copy.copy(self)
            segment.row_group_bytes = {index: self.row_group_bytes[index] for index in indices}
            segment.is_continuation = bool(segments)
            segments.append(segment)
        return segments

    def read_batches(self, names: Sequence[str]) -> Generator[Batch]:
        for name in self.nested_names:
            if name in names:
                raise InputError(
                    f'column "{name}" of {self.name} holds {self.nested_types[name]}; give each '
                    f"number a column of its own, or name it in {format_option('drop')}"
                )
        batch_size = floor_power_of_two(min(BATCH_BYTES / self._estimate_row_bytes(names), 2**17))
        pending: list[Any] = []
        row_count = 0
        byte_count = 0
        for table in self._read_tables(names, batch_size):
            pending.append(table)
            row_count += table.num_rows
            byte_count += table.get_total_buffer_size()
            if row_count >= batch_size or byte_count >= BATCH_BYTES // 2:
                yield _make_batch(pending)
                row_count = 0
                byte_count = 0
        if row_count:
            yield _make_batch(pending)

    def _read_tables(self, names: Sequence[str], batch_size: int) -> Iterator[Any]:
        """Yield the columns `names` as Arrow tables of up to `batch_size` rows."""
        if not self.text_names.isdisjoint(names):
            batch_size = min(batch_size, MAX_TEXT_ROW_COUNT)
        groups = self._group_columns(names)
        with self._open_file() as file:

            def read_group(row_groups: list[int], columns: list[str]) -> Iterator[Any]:
                batches = file.iter_batches(batch_size, row_groups, columns, use_threads=False)
                return (pa.table(batch.select(columns)) for batch in batches)

            if len(groups) == 1:
                yield from read_group(list(self.row_group_bytes), groups[0])
                return
            for row_group in self.row_group_bytes:
                streams = (read_group([row_group], group) for group in groups)
                max_count = 1 if self.is_preview else None
                yield from self._join_columns(islice(each, max_count) for each in streams)

    def _join_columns(self, streams: Iterator[Iterator[Any]]) -> Iterator[Any]:
        """Read one stream of columns after another into a temporary file, and yield whole rows."""
        directory = resolve_temporary_directory(self.tmp_dir)
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory) as spool:
            extents = []
            for stream in streams:
                offsets = [spool.tell()]
                for table in stream:
                    with pa.ipc.new_stream(spool, table.schema) as writer:
                        writer.write_table(table)
                    offsets.append(spool.tell())
                extents.append(list(pairwise(offsets)))
            for batch_extents in zip(*extents, strict=True):
                columns: dict[str, Any] = {}
                for start, stop in batch_extents:
                    spool.seek(start)
                    table = pa.ipc.open_stream(spool.read(stop - start)).read_all()
                    columns.update(zip(table.column_names, table.columns, strict=True))
                yield pa.table(columns)

    @contextmanager
    def _open_file(self) -> Iterator[Any]:
        with open_location(self.path) if is_url(self.path) else pa.OSFile(self.path) as source:
            yield parquet.ParquetFile(source, buffer_size=self.buffer_bytes, pre_buffer=False)

    def _measure_columns(self, row_group: Any) -> None:
        chunks = [row_group.column(index) for index in range(row_group.num_columns)]
        # One writer's pages have one size limit, so the largest chunk stands for all.
        largest = max(chunks, key=lambda chunk: chunk.total_uncompressed_size)
        page_bytes = largest.total_uncompressed_size
        if page_bytes >= MIN_MEASURED_CHUNK_BYTES:
            start = largest.dictionary_page_offset or largest.data_page_offset
            with (
                wrap_read_errors(self.path, ValueError, LookupError, TypeError),
                open_location(self.path) as file,
            ):
                page_bytes = measure_largest_page(
                    file, start, start + largest.total_compressed_size
                )
        for chunk in chunks:
            name = chunk.path_in_schema
            size = chunk.total_uncompressed_size
            self.value_bytes[name] = size / row_group.num_rows
            # A page is held as stored and as decompressed, and a dictionary as decoded too.
            page_copy_count = 3 if chunk.has_dictionary_page else 2
            self.reader_bytes[name] = (
                page_copy_count * min(size, page_bytes)
                + min(size, self.buffer_bytes)
                + COLUMN_READER_BYTES
            )
            if chunk.physical_type == "BYTE_ARRAY":
                self.text_names.add(name)

    def _estimate_row_bytes(self, names: Sequence[str]) -> float:
        return sum(max(self.value_bytes.get(name, 0), 8) for name in names)

    def _group_columns(self, names: Sequence[str]) -> list[list[str]]:
        sizes = {name: self.reader_bytes.get(name, 0) for name in names}
        return _group_consecutive(sizes, MAX_OPEN_COLUMN_BYTES)


def _group_consecutive[K](sizes: dict[K, Any], max_total: float) -> list[list[K]]:
    """Group consecutive keys whose sizes add up to at most `max_total`, or that are alone."""
    groups: list[list[K]] = []
    total = 0
    for key, size in sizes.items():
        if not groups or total + size > max_total:
            groups.append([])
            total = 0
        groups[-1].append(key)
        total += size
    return groups


def _make_batch(tables: list[Any]) -> Batch:
    """Concatenate `tables`, and empty the list so that they are freed."""
    table = pa.concat_tables(tables)
    tables.clear()
    return Batch.from_arrow(table)
