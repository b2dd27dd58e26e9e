"""The arrays in a MATLAB v7.3 file, which is HDF5 with the axes of each array reversed."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import h5py
import numpy as np
from scipy.sparse import csc_array, get_index_dtype

from scalable_isomap.data.decoding import get_text_attribute
from scalable_isomap.data.lazy_arrays import TransposedArray, open_hdf5
from scalable_isomap.data.read_cost import STREAMED, ReadCost
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.io.readers.hdf5 import HDF5_ERRORS, Hdf5FileArray
from scalable_isomap.io.readers.matlab_tree import Node, NodeCounter
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

_NUMERIC_CLASSES = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_v73_tree(context: ExecutionContext, path: str) -> dict[str, Node]:
    """Return the variables of a file, without loading any values."""
    counter = NodeCounter(context, path)

    def read_node(node: Any, key: Any) -> Node:
        """`key` is the node's path, or an object reference if it is in a cell or struct array."""
        matlab_class = get_text_attribute(node.attrs, "MATLAB_class")
        if "MATLAB_empty" in node.attrs:
            return _EmptyArray()
        if matlab_class == "cell":
            return read_elements(node)
        if matlab_class in _NUMERIC_CLASSES and "MATLAB_sparse" in node.attrs:
            shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
            return _SparseArray(path, key, shape, int(node["jc"][-1]))
        if matlab_class in _NUMERIC_CLASSES or matlab_class == "char":
            kind: Any = "text" if matlab_class == "char" else "dense"
            return _DenseArray(Hdf5FileArray(path, key, node), kind)
        if not isinstance(node, h5py.Group) or matlab_class not in ("struct", ""):
            return None
        fields = dict(node.items())
        if fields and all(map(_is_field_of_struct_array, fields.values())):
            rows = zip(*map(read_elements, fields.values()), strict=True)
            return [dict(zip(fields, values, strict=True)) for values in rows]
        return {
            name: read_node(field, f"{key}/{name}" if isinstance(key, str) else field.ref)
            for name, field in fields.items()
        }

    def read_elements(references: Any) -> list[Node]:
        counter.add_nodes(2 * references.size)
        return [read_node(file[reference], reference) for reference in references[...].flat]

    with wrap_read_errors(path, *HDF5_ERRORS), open_hdf5(path) as file:
        return {name: read_node(file[name], name) for name in file if not name.startswith("#")}


def _is_field_of_struct_array(node: Any) -> bool:
    is_references = isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype)
    return bool(is_references) and "MATLAB_class" not in node.attrs


class _Hdf5Array:
    """The base of the arrays of a v7.3 file, which hold no buffers."""

    def release_buffers(self) -> None:
        pass


@dataclass(frozen=True)
class _DenseArray(_Hdf5Array):
    stored: Hdf5FileArray
    kind: Literal["dense", "text"]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[::-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.stored.dtype)

    def describe_variable(self) -> Variable:
        if self.kind == "text":  # each row is one string
            cost = ReadCost(16 * math.prod(self.shape))
            return Variable(
                self.shape[:1], lambda _: self.read_values(), cost, False, is_local=True
            )
        array = TransposedArray(self.stored, tuple(reversed(range(len(self.shape)))))
        cost = ReadCost.from_chunks(self.stored.chunks, self.dtype)
        is_local = not isinstance(self.stored.name, str)
        return Variable(self.shape, lambda _: array, cost, is_local=is_local)

    def read_values(self) -> Array:
        values = self.stored[...].T
        if self.kind == "dense":
            return values
        rows = (row.astype("<u2").tobytes() for row in values)
        return np.array([row.decode("utf-16-le", "replace") for row in rows])


class _EmptyArray(_Hdf5Array):
    shape = (0, 0)
    kind: Literal["dense"] = "dense"
    dtype = np.dtype(float)

    def describe_variable(self) -> Variable:
        return Variable(self.shape, lambda _: self.read_values(), STREAMED, is_data=False)

    def read_values(self) -> Array:
        return np.empty(self.shape)


@dataclass(frozen=True)
class _SparseArray(_Hdf5Array):
    path: str
    key: Any
    shape: tuple[int, int]
    nonzero_count: int
    kind: Literal["other"] = "other"
    dtype = np.dtype(float)

    def describe_variable(self) -> Variable:
        cost = ReadCost.from_sparse(self.nonzero_count, self.shape[0], self.dtype)
        return Variable(self.shape, lambda _: self.read_values(), cost, is_local=True)

    def read_values(self) -> Any:
        if not self.nonzero_count:  # the group then has no datasets of values
            return csc_array(self.shape)
        with wrap_read_errors(self.path, *HDF5_ERRORS), open_hdf5(self.path) as file:
            group = file[self.key]
            index_dtype = get_index_dtype(maxval=max(self.nonzero_count, *self.shape))
            indices, indptr = (group[name].astype(index_dtype)[:] for name in ("ir", "jc"))
            matrix = csc_array((group["data"][:], indices, indptr), self.shape)
            matrix.check_format()
            return matrix
