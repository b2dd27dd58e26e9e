"""The arrays in a MATLAB v5 file (-v6 and -v7), located by their headers and read one by one.

SciPy loads only whole variables, so a struct's small field would cost the memory of all of them.
"""

import io
import math
import os
import struct
import zlib
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from operator import mul
from typing import IO, Any, Literal

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from scalable_isomap.data.lazy_arrays import MappedArray
from scalable_isomap.data.read_cost import STREAMED, ReadCost
from scalable_isomap.data.spool import create_temporary_path
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.io.readers.matlab_tree import (
    MAX_NAMED_ELEMENT_COUNT,
    NODE_BYTES,
    Node,
    NodeCounter,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: What SciPy and this module raise on a corrupt or truncated file.
MATLAB_ERRORS = (
    MatReadError,
    ValueError,
    TypeError,
    LookupError,
    OSError,
    RecursionError,
    zlib.error,
    struct.error,
)
#: The size of the header that precedes the variables.
_FILE_HEADER_BYTES = 128
#: The bytes that are read or decompressed at once.
_BUFFER_BYTES = 2**16
#: The format's data types miINT8, miINT32, miUINT32, miMATRIX and miCOMPRESSED.
_INT8_TYPE, _INT32_TYPE, _UINT32_TYPE, _MATRIX_TYPE, _COMPRESSED_TYPE = 1, 5, 6, 14, 15
#: The dtype of each numeric data type.
_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_DTYPES |= {12: "i8", 13: "u8"}
#: The format's array classes. Any other is an object, such as a `string` or a `table`.
_CELL_CLASS, _STRUCT_CLASS, _CHAR_CLASS, _SPARSE_CLASS = 1, 2, 4, 5
_DENSE_CLASSES = range(6, 16)
_COMPLEX_FLAG = 0x800


def read_v5_tree(context: ExecutionContext, path: str) -> dict[str, Node]:
    """Return the variables of a file, without loading any values."""
    root: dict[str, Node] = {}
    counter = NodeCounter(context, path)
    with wrap_read_errors(path, *MATLAB_ERRORS), open(path, "rb") as file:
        file_size = os.path.getsize(path)
        file_header = file.read(_FILE_HEADER_BYTES)
        byte_order = "<" if file_header.endswith(b"IM") else ">"
        while (start := file.tell()) < file_size:
            data_type, size = struct.unpack(f"{byte_order}II", file.read(8))
            if (stop := file.seek(size, os.SEEK_CUR)) > file_size:
                raise ValueError("it ends within a variable")
            is_compressed = data_type == _COMPRESSED_TYPE
            extent = range(start + 8 * is_compressed, stop)
            stream = _Stream(context, path, file_header, extent, is_compressed)
            name, node, _ = _read_node(stream, 0, counter)
            stream.rewind()
            if name:  # the serialized content of objects has none
                root[name] = node
    return root


class _Stream:
    """The bytes of one variable, decompressed on demand. Reading backward restarts it."""

    def __init__(
        self,
        context: ExecutionContext,
        path: str,
        file_header: bytes,
        extent: range,
        is_compressed: bool,
    ) -> None:
        self.context = context
        self.path = path
        self.file_header = file_header
        self.byte_order = "<" if file_header.endswith(b"IM") else ">"
        self.extent = extent
        self.is_compressed = is_compressed
        self.rewind()

    def rewind(self, offset: int = 0) -> None:
        self.decompressor: Any = None
        self.file_position = self.extent.start + offset
        self.buffer = b""
        self.buffer_offset = offset

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset - self.buffer_offset <= len(self.buffer) and not self.is_compressed:
            self.rewind(offset)
        elif offset < self.buffer_offset:
            self.rewind()
        while self.buffer_offset + len(self.buffer) < offset + size:
            if not (data := self._read_next()):
                raise ValueError("a variable ends within an array")
            skipped_size = min(offset - self.buffer_offset, len(self.buffer))
            self.buffer = self.buffer[skipped_size:] + data
            self.buffer_offset += skipped_size
        start = offset - self.buffer_offset
        return self.buffer[start : start + size]

    def copy_bytes(self, offset: int, size: int, target: IO[bytes]) -> None:
        for block in Blocks(size, _BUFFER_BYTES):
            target.write(self.read(offset + block.start, block.stop - block.start))

    def verify_and_rewind(self) -> None:
        """Decompress to the end, where zlib checks what has been read, and free the buffers."""
        while self.is_compressed and self._read_next():
            pass
        self.rewind()

    def read_tag(self, offset: int) -> tuple[int, int, int, int]:
        """Return an element's data type, the offset and size of its data, and its end."""
        data_type, size = struct.unpack(f"{self.byte_order}II", self.read(offset, 8))
        if data_type >> 16:  # up to four bytes are packed into the tag
            return data_type & 0xFFFF, offset + 4, data_type >> 16, offset + 8
        return data_type, offset + 8, size, offset + 8 + size + -size % 8

    def read_element(self, offset: int, code: str) -> tuple[tuple[Any, ...], int]:
        """Return a header element as 32-bit integers ("i") or as bytes ("s"), and its end."""
        _, start, size, end = self.read_tag(offset)
        count = size // struct.calcsize(code)
        return struct.unpack(f"{self.byte_order}{count}{code}", self.read(start, size)), end

    def _read_next(self) -> bytes:
        if not self.is_compressed:
            return self._read_file()
        self.decompressor = self.decompressor or zlib.decompressobj()
        while not self.decompressor.eof:
            compressed = self.decompressor.unconsumed_tail or self._read_file()
            if (data := self.decompressor.decompress(compressed, _BUFFER_BYTES)) or not compressed:
                return bytes(data)
        return b""

    def _read_file(self) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.file_position)
            data = file.read(max(min(_BUFFER_BYTES, self.extent.stop - self.file_position), 0))
        self.file_position += len(data)
        return data


def _read_node(stream: _Stream, offset: int, counter: NodeCounter) -> tuple[str, Node, int]:
    """Return the name and the content of the array at `offset`, and its end."""
    data_type, offset, size, end = stream.read_tag(offset)
    if data_type != _MATRIX_TYPE:
        raise ValueError(f"it has data type {data_type} where an array is expected")
    if not size:
        return "", _DenseArray(stream, (0, 0), np.dtype(float), offset), end
    stop = offset + size
    flags, offset = stream.read_element(offset, "i")
    array_class = flags[0] & 0xFF
    if array_class not in (_CELL_CLASS, _STRUCT_CLASS, _CHAR_CLASS, _SPARSE_CLASS, *_DENSE_CLASSES):
        return "", None, end
    shape, offset = stream.read_element(offset, "i")
    (name,), offset = stream.read_element(offset, "s")
    node: Node
    if array_class == _STRUCT_CLASS:
        node = _read_structs(stream, offset, math.prod(shape), counter)
    elif array_class in _DENSE_CLASSES and not flags[0] & _COMPLEX_FLAG:
        data_type, offset, size, _ = stream.read_tag(offset)
        dtype = _get_dtype(stream.byte_order, data_type)
        if size != math.prod(shape) * dtype.itemsize or offset + size > stop:
            raise ValueError(f"an array of shape {shape} has {size} bytes")
        node = _DenseArray(stream, shape, dtype, offset)
    elif array_class == _CELL_CLASS and not _is_long_text_cell(stream, offset, shape):
        counter.add_nodes(math.prod(shape))
        node = []
        for _ in range(math.prod(shape)):
            _, element, offset = _read_node(stream, offset, counter)
            node.append(element)
    else:
        node = _EncodedArray(stream, shape, flags, offset, stop - offset)
    return name.decode("latin-1"), node, end


@cache
def _get_dtype(byte_order: str, data_type: int) -> np.dtype[Any]:
    return np.dtype(byte_order + _DTYPES[data_type])


def _read_structs(stream: _Stream, offset: int, count: int, counter: NodeCounter) -> Node:
    (name_length,), offset = stream.read_element(offset, "i")
    (packed_names,), offset = stream.read_element(offset, "s")
    names = [
        packed_names[start : start + name_length].partition(b"\0")[0].decode("latin-1")
        for start in range(0, len(packed_names), max(name_length, 1))
    ]
    counter.add_nodes(count * (len(names) + 1))
    structs: list[Node] = []
    for _ in range(count):
        fields = {}
        for name in names:
            _, fields[name], offset = _read_node(stream, offset, counter)
        structs.append(fields)
    return structs[0] if count == 1 else structs


def _is_long_text_cell(stream: _Stream, offset: int, shape: tuple[int, ...]) -> bool:
    """Return whether a cell is a long list of labels, which SciPy loads much faster at once."""
    if math.prod(shape) <= MAX_NAMED_ELEMENT_COUNT:
        return False
    _, start, size, _ = stream.read_tag(offset)
    return size > 0 and stream.read_element(start, "i")[0][0] & 0xFF == _CHAR_CLASS


@dataclass(frozen=True, slots=True)
class _DenseArray:
    """Real numbers in column-major order, from `offset` in the stream."""

    stream: _Stream
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    kind: Literal["dense"] = "dense"

    def describe_variable(self) -> Variable:
        return Variable(self.shape, self._map_values, STREAMED, is_local=self.stream.is_compressed)

    def read_values(self) -> Array:
        content = io.BytesIO()
        self._copy_values(content)
        return np.frombuffer(content.getbuffer(), self.dtype).reshape(self.shape, order="F")

    def release_buffers(self) -> None:
        with wrap_read_errors(self.stream.path, *MATLAB_ERRORS):
            self.stream.verify_and_rewind()

    def _copy_values(self, target: IO[bytes]) -> None:
        with wrap_read_errors(self.stream.path, *MATLAB_ERRORS):
            self.stream.copy_bytes(self.offset, math.prod(self.shape) * self.dtype.itemsize, target)

    def _map_values(self, sample_axis: int) -> MappedArray:
        """Map the values in the file, or in a temporary file if they are compressed."""
        path = self.stream.path
        offset = self.stream.extent.start + self.offset
        if self.stream.is_compressed:
            path = str(create_temporary_path(self.stream.context))
            offset = 0
            with open(path, "wb") as file:
                self._copy_values(file)
            self.release_buffers()
        sizes = (self.dtype.itemsize, *self.shape[:-1])
        return MappedArray(path, self.shape, self.dtype, offset, tuple(accumulate(sizes, mul)))


@dataclass(frozen=True, slots=True)
class _EncodedArray:
    """A sparse, complex or character array, or a cell of labels, which SciPy decodes."""

    stream: _Stream
    shape: tuple[int, ...]
    #: The array's class and flags, and a sparse matrix's capacity.
    flags: tuple[int, ...]
    #: The position and size in the stream of what follows the array's name.
    offset: int
    size: int

    @property
    def kind(self) -> Literal["text", "other"]:
        return "text" if self.flags[0] & 0xFF == _CHAR_CLASS else "other"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object)

    def describe_variable(self) -> Variable:
        array_class = self.flags[0] & 0xFF
        shape = self.shape
        cost = ReadCost(4 * self.size)
        if array_class == _SPARSE_CLASS:
            cost = ReadCost.from_sparse(self.flags[1], shape[0], float)
        elif array_class == _CELL_CLASS:
            cost = ReadCost(4 * self.size + math.prod(shape) * NODE_BYTES)
        elif array_class == _CHAR_CLASS:  # each row is one string
            shape = (math.prod(shape[:-1]),)
        is_data = array_class not in (_CELL_CLASS, _CHAR_CLASS)
        return Variable(shape, self._load_variable, cost, is_data, is_local=True)

    def read_values(self) -> Any:
        """Copy the array to a MAT-file of its own, and load that."""
        stream = self.stream
        order = stream.byte_order
        dimensions = struct.pack(f"{order}{len(self.shape)}i", *self.shape)
        header = struct.pack(f"{order}IIii", _UINT32_TYPE, 8, *self.flags)
        header += struct.pack(f"{order}II", _INT32_TYPE, len(dimensions))
        header += dimensions + bytes(-len(dimensions) % 8)
        header += struct.pack(f"{order}II8s", _INT8_TYPE, 1, b"x")
        tag = struct.pack(f"{order}II", _MATRIX_TYPE, len(header) + self.size)
        is_small = self.size <= _BUFFER_BYTES
        with (
            wrap_read_errors(stream.path, *MATLAB_ERRORS),
            io.BytesIO() if is_small else create_temporary_path(stream.context).open("w+b") as file,
        ):
            file.write(stream.file_header + tag + header)
            stream.copy_bytes(self.offset, self.size, file)
            return loadmat(file, spmatrix=False)["x"]

    def release_buffers(self) -> None:
        with wrap_read_errors(self.stream.path, *MATLAB_ERRORS):
            self.stream.verify_and_rewind()

    def _load_variable(self, sample_axis: int) -> Any:
        values = self.read_values()
        self.release_buffers()
        return values
