"""Thrift's compact protocol, in which Parquet stores its footer and its page headers.

Arrow gives no access to a page's size, and cannot move a row group to another offset.
"""

from enum import IntEnum
from typing import IO, Any

#: The type and the value of each field, by its id. A list's value is `(element type, elements)`.
type Struct = dict[int, tuple[int, Any]]


class ThriftType(IntEnum):
    TRUE = 1
    FALSE = 2
    I8 = 3
    I16 = 4
    I32 = 5
    I64 = 6
    DOUBLE = 7
    BINARY = 8
    LIST = 9
    STRUCT = 12


_BOOLEAN_TYPES = (ThriftType.TRUE, ThriftType.FALSE)
_INTEGER_TYPES = (ThriftType.I16, ThriftType.I32, ThriftType.I64)
#: A header has four bits for a list's length or a step in field ids. Others follow the header.
_MAX_INLINE_VALUE = 14


def read_struct(file: IO[bytes]) -> Struct:
    """Read a struct. Raise ValueError or IndexError if the data is corrupt."""
    fields: Struct = {}
    field_id = 0
    while header := file.read(1)[0]:
        step, value_type = divmod(header, 16)
        field_id = field_id + step if step else _read_value(file, ThriftType.I16)
        value = None if value_type in _BOOLEAN_TYPES else _read_value(file, value_type)
        fields[field_id] = (value_type, value)
    return fields


def encode_struct(fields: Struct) -> bytes:
    """Invert `read_struct`. A nested struct may be given as bytes that are already encoded."""
    encoded = bytearray()
    previous_id = 0
    for field_id, (value_type, value) in fields.items():
        if 0 < field_id - previous_id <= _MAX_INLINE_VALUE:
            encoded.append(16 * (field_id - previous_id) + value_type)
        else:
            encoded += bytes([value_type]) + _encode_value(ThriftType.I16, field_id)
        if value is not None:
            encoded += _encode_value(value_type, value)
        previous_id = field_id
    return bytes(encoded) + b"\0"


def _read_value(file: IO[bytes], value_type: int) -> Any:
    if value_type in _INTEGER_TYPES:
        zigzag = _read_varint(file)
        return (zigzag >> 1) ^ -(zigzag & 1)
    match ThriftType(value_type):
        case ThriftType.BINARY:
            return file.read(_read_varint(file))
        case ThriftType.STRUCT:
            return read_struct(file)
        case ThriftType.LIST:
            length, element_type = divmod(file.read(1)[0], 16)
            length = length if length <= _MAX_INLINE_VALUE else _read_varint(file)
            return element_type, [_read_value(file, element_type) for _ in range(length)]
    return file.read(8 if value_type == ThriftType.DOUBLE else 1)


def _encode_value(value_type: int, value: Any) -> bytes:
    if value_type in _INTEGER_TYPES:
        return _encode_varint((value << 1) ^ (value >> 63))
    if value_type == ThriftType.LIST:
        element_type, elements = value
        header = bytes([16 * min(len(elements), 15) + element_type])
        if len(elements) > _MAX_INLINE_VALUE:
            header += _encode_varint(len(elements))
        return header + b"".join(_encode_value(element_type, element) for element in elements)
    if value_type == ThriftType.BINARY:
        return _encode_varint(len(value)) + bytes(value)
    return value if isinstance(value, bytes) else encode_struct(value)


def _read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer has more than 64 bits")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
