"""Columns that are not features, such as labels and timestamps, stored beside the rows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.data.spool import Spool
from scalable_isomap.data.views import compute_offsets, intersect_segments
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import serializable

#: A batch is decoded whole, and is exported as one task. It is complete with this much text,
BATCH_BYTES = 2**21
#: or with this many rows, which are enough for a row group of Parquet.
BATCH_ROW_COUNT = 2**16


@serializable("metadata_columns")
@dataclass(frozen=True)
class MetadataColumns:
    """Text columns as concatenated, compressed Arrow batches, each of which is read separately."""

    #: The first row of each batch, and then the row count.
    row_offsets: Array
    #: The offset of each batch in `data`, and then the size of `data`.
    byte_offsets: Array
    data: BlockArray

    @classmethod
    def from_parts(
        cls,
        context: ExecutionContext,
        parts: Sequence[Any],
        batch_sizes: Sequence[Sequence[int]],
        is_local: bool = False,
    ) -> MetadataColumns:
        """Copy byte arrays of encoded batches, whose rows and bytes are `batch_sizes`.

        With `is_local`, only this process can read the parts.
        """
        row_offsets, byte_offsets = map(compute_offsets, np.transpose(batch_sizes))
        blocks = Blocks.from_row_bytes(int(byte_offsets[-1]), 1, max_rows=2**22)
        data = context.create_array("carried", (blocks.total,), np.uint8, blocks)
        offsets = compute_offsets([part.shape[0] for part in parts])
        context = context.create_local_context() if is_local or len(blocks) == 1 else context
        context.map("storing text columns", _copy_bytes, blocks, parts, offsets, data)
        return cls(row_offsets, byte_offsets, data)

    def take(self, indices: Array, names: Collection[str] | None = None) -> Any:
        """Return the rows at ascending `indices` as an Arrow table: only `names`, if given."""
        import pyarrow as pa

        batches = np.searchsorted(self.row_offsets, indices, side="right") - 1
        unique_batches, starts = np.unique(batches, return_index=True)
        tables = []
        for batch, rows in zip(unique_batches, np.split(indices, starts[1:]), strict=True):
            encoded = self._read_encoded(batch)
            stored_names = pa.ipc.open_stream(encoded).schema.names
            fields = [i for i, name in enumerate(stored_names) if names is None or name in names]
            if not fields:
                return pa.table({})
            options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
            table = pa.ipc.open_stream(encoded, options=options).read_all()
            tables.append(table.take(rows - self.row_offsets[batch]))
        return pa.concat_tables(tables)

    def measure_widths(self) -> list[int]:
        """Return the most characters in a cell of each column, in one pass over the batches."""
        import pyarrow as pa
        import pyarrow.compute as pc

        widths = []
        for batch in range(len(self.row_offsets) - 1):
            columns = pa.ipc.open_stream(self._read_encoded(batch)).read_all().columns
            widths.append([pc.max(pc.utf8_length(column)).as_py() or 0 for column in columns])
        return [max(column_widths) for column_widths in zip(*widths, strict=True)]

    def _read_encoded(self, batch: int) -> bytes:
        return self.data[self.byte_offsets[batch] : self.byte_offsets[batch + 1]].tobytes()


class MetadataEncoder:
    """Regroups consecutive rows of text into batches, and passes each one's bytes to `write`."""

    def __init__(self, write: Callable[[Array], None]) -> None:
        self.write = write
        #: The rows and the encoded bytes of each batch that has been written.
        self.batch_sizes: list[tuple[int, int]] = []
        self.pending: list[Any] = []
        self.pending_fraction = 0.0

    def append(self, columns: dict[str, Any]) -> None:
        """Append Arrow arrays of equal length, by column name."""
        import pyarrow as pa

        table = pa.table(columns)
        if not table.num_rows:
            return
        row_fraction = max(table.nbytes / table.num_rows / BATCH_BYTES, 1 / BATCH_ROW_COUNT)
        for block in Blocks(table.num_rows, max(int(1 / row_fraction), 1)):
            self.pending.append(table[block])
            self.pending_fraction += row_fraction * (block.stop - block.start)
            if self.pending_fraction >= 1:
                self.flush()

    def flush(self) -> None:
        """Write the pending rows, if any, as one batch."""
        import pyarrow as pa

        if not self.pending:
            return
        table = pa.concat_tables(self.pending).combine_chunks()
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        encoded = np.frombuffer(sink.getvalue(), np.uint8)
        self.write(encoded)
        self.batch_sizes.append((table.num_rows, len(encoded)))
        self.pending = []
        self.pending_fraction = 0


class MetadataWriter(MetadataEncoder):
    """Collects metadata columns in a temporary file of this process."""

    def __init__(self, context: ExecutionContext) -> None:
        self.context = context
        self.spool = Spool(context, np.uint8)
        super().__init__(self.spool.append)

    def finish(self) -> MetadataColumns | None:
        """Return the appended rows in an array of `context`, or None if there are none."""
        self.flush()
        if not self.batch_sizes:
            return None
        parts = [self.spool.map_array()]
        return MetadataColumns.from_parts(self.context, parts, self.batch_sizes, is_local=True)


def _copy_bytes(parts: Sequence[Any], offsets: Array, target: BlockArray, block: slice) -> None:
    pieces = [parts[index][region] for index, region in intersect_segments(offsets, block)]
    target[block] = np.concatenate(pieces)
