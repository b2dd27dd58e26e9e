"""The variables in .npy, .npz and IDX files, which hold raw arrays that can be memory-mapped."""

import gzip
import math
import shutil
import tokenize
import zipfile
import zlib
from dataclasses import replace
from typing import IO, Any

import numpy as np

from scalable_isomap.data.lazy_arrays import MappedArray
from scalable_isomap.data.locations import get_file_size, open_location
from scalable_isomap.data.read_cost import STREAMED, ReadCost
from scalable_isomap.data.rows import get_working_dtype
from scalable_isomap.data.spool import create_temporary_path, map_file
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import NUMERIC_KINDS, UNNAMED_VARIABLE, Variable
from scalable_isomap.runtime.context import ExecutionContext

#: What NumPy raises on a corrupt header or a truncated array.
_NPY_ERRORS = (ValueError, EOFError, SyntaxError, tokenize.TokenError)
#: zipfile raises a RuntimeError for a member that is encrypted or has an unknown compression.
_NPZ_ERRORS = (*_NPY_ERRORS, zipfile.BadZipFile, zlib.error, KeyError, OSError, RuntimeError)
_IDX_ERRORS = (ValueError, EOFError, gzip.BadGzipFile, zlib.error)
#: The dtype for each type code in an IDX header.
_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def list_npy_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the one array of an .npy file."""
    with wrap_read_errors(path, *_NPY_ERRORS):
        array = _map_npy(path, get_file_name(path))
    return {UNNAMED_VARIABLE: Variable(array.shape, lambda _: array, STREAMED)}


def list_npz_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the arrays of an .npz archive, or the sparse matrix that SciPy saved in it."""
    variables = {}
    with wrap_read_errors(path, *_NPZ_ERRORS), zipfile.ZipFile(path) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            return {UNNAMED_VARIABLE: _describe_sparse_matrix(path, archive)}
        for member in archive.namelist():
            with archive.open(member) as file:
                shape, _, dtype = _read_npy_header(file)
            variables[member.removesuffix(".npy")] = _describe_member(
                context, path, member, shape, dtype
            )
    return variables


def list_idx_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the one array of an IDX file, MNIST's format, which may be gzipped."""
    is_compressed = path.lower().endswith(".gz")
    with wrap_read_errors(path, *_IDX_ERRORS):
        if is_compressed:
            with gzip.open(path) as stream:
                array = _map_idx(_copy_to_temporary_file(context, stream))
        else:
            array = _map_idx(path)
    variable = Variable(array.shape, lambda _: array, STREAMED, is_local=is_compressed)
    return {UNNAMED_VARIABLE: variable}


def _describe_sparse_matrix(path: str, archive: zipfile.ZipFile) -> Variable:
    def load_matrix(sample_axis: int) -> Any:
        from scipy.sparse import load_npz

        with wrap_read_errors(path, *_NPZ_ERRORS):
            return load_npz(path)

    with archive.open("shape.npy") as file:
        shape = tuple(np.lib.format.read_array(file).tolist())
    if len(shape) != 2:
        raise InputError(
            f"{get_file_name(path)} holds a sparse array of shape {shape}; reshape it to a matrix"
        )
    with archive.open("format.npy") as file:
        is_csr = np.lib.format.read_array(file).item() in ("csr", b"csr")
    with archive.open("data.npy") as file:
        data_shape, _, dtype = _read_npy_header(file)
    working_dtype = get_working_dtype(dtype)
    loaded_bytes = sum(member.file_size for member in archive.infolist())
    cost = ReadCost.from_sparse(math.prod(data_shape), shape[0], working_dtype)
    # SciPy keeps 64-bit indices. Another format or dtype is converted beside the loaded arrays.
    extra_value_bytes = math.prod(data_shape) * (working_dtype.itemsize - dtype.itemsize)
    resident_bytes = loaded_bytes + extra_value_bytes if is_csr else cost.resident_bytes
    cost = replace(cost, open_bytes=loaded_bytes + resident_bytes, resident_bytes=resident_bytes)
    return Variable(shape, load_matrix, cost, is_local=True)


def _describe_member(
    context: ExecutionContext, path: str, member: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Variable:
    def extract_member(sample_axis: int) -> MappedArray:
        with (
            wrap_read_errors(path, *_NPZ_ERRORS),
            zipfile.ZipFile(path) as archive,
            archive.open(member) as stream,
        ):
            return _map_npy(
                _copy_to_temporary_file(context, stream), f"{member} in {get_file_name(path)}"
            )

    return Variable(shape, extract_member, STREAMED, dtype.kind in NUMERIC_KINDS, is_local=True)


def _map_npy(path: str, description: str) -> MappedArray:
    with open_location(path) as file:
        shape, is_column_major, dtype = _read_npy_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise InputError(f"{description} holds pickled Python objects; save it as plain numbers")
    return _map_complete_array(path, shape, dtype, offset, is_column_major)


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major_version, _ = np.lib.format.read_magic(file)
    if major_version == 1:
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _map_complete_array(
    path: str, shape: tuple[int, ...], dtype: Any, offset: int, is_column_major: bool = False
) -> MappedArray:
    if get_file_size(path) < offset + math.prod(shape) * np.dtype(dtype).itemsize:
        raise ValueError("it is shorter than its header declares")
    if not is_column_major:
        return map_file(path, shape, dtype, offset)
    return MappedArray(path, shape, dtype, offset, map_file(path, shape[::-1], dtype).strides[::-1])


def _map_idx(path: str) -> MappedArray:
    with open(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in _IDX_DTYPES:
            raise ValueError("it does not start with an IDX header")
        axis_count = magic[3]
        shape = tuple(np.frombuffer(file.read(4 * axis_count), ">u4").tolist())
    return _map_complete_array(path, shape, _IDX_DTYPES[magic[2]], 4 + 4 * axis_count)


def _copy_to_temporary_file(context: ExecutionContext, stream: Any) -> str:
    """Copy a decompressing stream to a file, which allows random access, and return its path."""
    path = create_temporary_path(context)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, 2**22)
    return str(path)
