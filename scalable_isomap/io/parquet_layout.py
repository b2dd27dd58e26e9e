"""Operations on the bytes of Parquet files. The field ids are those of parquet.thrift."""

import io
from collections.abc import Iterable
from typing import IO

from scalable_isomap.io.thrift import Struct, ThriftType, encode_struct, read_struct

_MAGIC = b"PAR1"
#: A file ends in its footer's length, and then the magic number.
_TRAILER_BYTES = 8
# FileMetaData
_SCHEMA = 2
_ROW_COUNT = 3
_ROW_GROUPS = 4
# RowGroup
_COLUMNS = 1
_ORDINAL = 7
# ColumnChunk
_COLUMN_METADATA = 3
# PageHeader
_UNCOMPRESSED_PAGE_SIZE = 2
_COMPRESSED_PAGE_SIZE = 3
#: The fields of a RowGroup, a ColumnChunk and a ColumnMetaData that are offsets in the file.
_ROW_GROUP_OFFSETS = (5,)
_COLUMN_CHUNK_OFFSETS = (2, 4, 6)
_COLUMN_METADATA_OFFSETS = (9, 10, 11, 14)


def concatenate_files(target: IO[bytes], files: Iterable[bytes]) -> None:
    """Write the row groups of Parquet `files`, which have one schema, without decoding them."""
    position = target.write(_MAGIC)
    merged: Struct = {}
    row_groups = []
    row_count = 0
    for data in files:
        footer_bytes = int.from_bytes(data[-_TRAILER_BYTES : -len(_MAGIC)], "little")
        footer_start = len(data) - _TRAILER_BYTES - footer_bytes
        footer = read_struct(io.BytesIO(data[footer_start:]))
        merged = merged or footer
        assert footer[_SCHEMA] == merged[_SCHEMA]
        for row_group in footer[_ROW_GROUPS][1][1]:
            _move_row_group(row_group, position - len(_MAGIC))
            row_groups.append(encode_struct(row_group))
        row_count += footer[_ROW_COUNT][1]
        position += target.write(memoryview(data)[len(_MAGIC) : footer_start])
    merged[_ROW_COUNT] = (ThriftType.I64, row_count)
    merged[_ROW_GROUPS] = (ThriftType.LIST, (ThriftType.STRUCT, row_groups))
    encoded = encode_struct(merged)
    target.write(encoded + len(encoded).to_bytes(4, "little") + _MAGIC)


def measure_largest_page(file: IO[bytes], start: int, stop: int) -> int:
    """Return the largest uncompressed size of a page in the column chunk from `start` to `stop`."""
    largest = 0
    while start < stop:
        file.seek(start)
        header = read_struct(file)
        largest = max(largest, header[_UNCOMPRESSED_PAGE_SIZE][1])
        start = file.tell() + max(header[_COMPRESSED_PAGE_SIZE][1], 0)
    return largest


def _move_row_group(row_group: Struct, distance: int) -> None:
    row_group.pop(_ORDINAL, None)  # only encryption needs it
    _shift_offsets(row_group, _ROW_GROUP_OFFSETS, distance)
    for chunk in row_group[_COLUMNS][1][1]:
        _shift_offsets(chunk, _COLUMN_CHUNK_OFFSETS, distance)
        _shift_offsets(chunk[_COLUMN_METADATA][1], _COLUMN_METADATA_OFFSETS, distance)


def _shift_offsets(fields: Struct, field_ids: Iterable[int], distance: int) -> None:
    for field_id in fields.keys() & field_ids:
        if offset := fields[field_id][1]:  # 0 stands for no offset
            fields[field_id] = (ThriftType.I64, offset + distance)
