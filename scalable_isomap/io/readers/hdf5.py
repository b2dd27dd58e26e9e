"""The datasets in an HDF5 file, under every name that a hard, soft or external link gives them."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
from scipy.sparse import csc_array, csr_array, get_index_dtype

from scalable_isomap.data.decoding import get_text_attribute, select_cf_attributes
from scalable_isomap.data.lazy_arrays import open_hdf5
from scalable_isomap.data.read_cost import STREAMED, ReadCost
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import NUMERIC_KINDS, Variable, decode_texts
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: What h5py raises on a corrupt file.
HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError)
#: The datasets of a group that stores a compressed sparse matrix, in SciPy's order.
_SPARSE_DATASETS = ("data", "indices", "indptr")
#: The attributes by which such a group says "csr" or "csc".
_SPARSE_FORMAT_ATTRIBUTES = ("encoding-type", "h5sparse_format", "format")


class Hdf5FileArray:
    """A dataset whose file is open only during a read, so that thousands can be concatenated.

    `name` is its path in the file, or an object reference, which cannot be pickled.
    """

    def __init__(self, path: str, name: Any, dataset: Any) -> None:
        self.path = path
        self.name = name
        self.shape = dataset.shape
        self.dtype = dataset.dtype
        self.chunks = dataset.chunks

    def __getitem__(self, region: Any) -> Array:
        with wrap_read_errors(self.path, *HDF5_ERRORS), open_hdf5(self.path) as file:
            return file[self.name][region]


def list_hdf5_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the datasets and sparse matrices of an HDF5 file by their paths within it."""
    variables: dict[str, Variable] = {}
    first_names: dict[Any, str] = {}
    with wrap_read_errors(path, *HDF5_ERRORS), open_hdf5(path) as file:
        for name, node in _walk_links(file, "", (file,)):
            if isinstance(node, h5py.SoftLink | h5py.ExternalLink):
                variables[name] = _describe_broken_link(node)
            elif isinstance(node, h5py.Dataset) and node.shape is not None:
                first_name = first_names.setdefault(node, name)
                alias_of = None if first_name == name else first_name
                variables[name] = replace(_describe_dataset(path, name, node), alias_of=alias_of)
        for name in [name for name in variables if posixpath.basename(name) == "indptr"]:
            _merge_sparse_group(path, file, posixpath.dirname(name), variables)
    return variables


def _merge_sparse_group(
    path: str, file: Any, group_name: str, variables: dict[str, Variable]
) -> None:
    """Replace the members of a group that stores a sparse matrix by one variable."""
    members = [posixpath.join(group_name, member) for member in _SPARSE_DATASETS]
    if not all(member in variables and not variables[member].error for member in members):
        return
    for member in (*members, posixpath.join(group_name, "shape")):
        variables.pop(member, None)
    name = group_name or "matrix"
    variables[name] = _describe_sparse_group(path, file[group_name or "/"])
    barcodes = variables.get(posixpath.join(group_name, "barcodes"))
    if barcodes and barcodes.shape == variables[name].shape[:1]:
        array = barcodes.open_array(0)
        variables[name] = replace(
            variables[name],
            read_sample_columns=lambda block: {"barcode": decode_texts(array[block])},
        )


def _describe_sparse_group(path: str, group: Any) -> Variable:
    """Return the matrix that `group` stores as AnnData, 10x Genomics or SciPy's arrays do."""
    attributes = group.attrs
    shape = attributes.get("shape", attributes.get("h5sparse_shape", group.get("shape")))
    if shape is None or len(shape) != 2:
        error = 'it is a sparse matrix without a shape; give the group an attribute "shape"'
        return Variable((), lambda _: None, STREAMED, error=error)
    shape = tuple(map(int, shape))
    declared = " ".join(get_text_attribute(attributes, name) for name in _SPARSE_FORMAT_ATTRIBUTES)
    if "barcodes" in group:
        # 10x Genomics stores features x cells as CSC, which is cells x features as CSR.
        declared = "csr"
        shape = shape[::-1]
    matrix_types = [
        matrix_type
        for name, matrix_type, size in (("csr", csr_array, shape[0]), ("csc", csc_array, shape[1]))
        if name in declared or ("cs" not in declared and len(group["indptr"]) == size + 1)
    ]
    if len(matrix_types) != 1:
        error = 'it may be stored by row or by column; set its attribute "format" to csr or csc'
        return Variable((), lambda _: None, STREAMED, error=error)
    cost = ReadCost.from_sparse(group["data"].size, shape[0], group["data"].dtype)
    load_matrix = partial(_load_sparse, path, group.name, matrix_types[0], shape)
    return Variable(shape, load_matrix, cost, is_local=True)


def _load_sparse(
    path: str, name: str, matrix_type: Any, shape: tuple[int, ...], sample_axis: int
) -> Any:
    with wrap_read_errors(path, *HDF5_ERRORS), open_hdf5(path) as file:
        data, indices, indptr = (file[name][member] for member in _SPARSE_DATASETS)
        # Files often have 64-bit indices, which SciPy would keep.
        index_dtype = get_index_dtype(maxval=max(data.size, *shape))
        arrays = (data[...], indices.astype(index_dtype)[...], indptr.astype(index_dtype)[...])
        matrix = matrix_type(arrays, shape=shape)
        matrix.check_format()  # the constructor does not check that the indices are in range
        return matrix


def _walk_links(group: Any, prefix: str, ancestors: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yield the path and target of each link below `group`, or the link itself if it is broken.

    h5py's `visititems` would skip soft links, external links and second hard links.
    """
    for name in group:
        link = group.get(name, getlink=True)
        node = group[name] if isinstance(link, h5py.HardLink) else group.get(name, link)
        if not isinstance(node, h5py.Group):
            yield prefix + name, node
        elif node not in ancestors:
            yield from _walk_links(node, f"{prefix}{name}/", (*ancestors, node))


def _describe_broken_link(link: Any) -> Variable:
    target = f"{link.path} in {link.filename}" if isinstance(link, h5py.ExternalLink) else link.path
    error = f"it links to {target}, which cannot be opened; restore that"
    return Variable((), lambda _: None, STREAMED, error=error)


def _describe_dataset(path: str, name: str, dataset: Any) -> Variable:
    array = Hdf5FileArray(path, name, dataset)
    absent_source = _find_absent_source(dataset)
    # netCDF stores a dimension that has no coordinates as a scale that is never written.
    has_values = dataset.id.get_storage_size() > 0
    return Variable(
        dataset.shape,
        lambda _: array,
        ReadCost.from_chunks(dataset.chunks, dataset.dtype, dataset.id.get_storage_size()),
        is_data=dataset.dtype.kind in NUMERIC_KINDS and not dataset.is_scale,
        dimensions=tuple(map(_get_dimension_name, dataset.dims)),
        is_coordinate=dataset.is_scale and has_values,
        attributes=select_cf_attributes(dataset.attrs),
        error=absent_source and f"its values are in {absent_source}, which is absent; restore it",
    )


def _find_absent_source(dataset: Any) -> str | None:
    """Return a file that a virtual dataset needs, and whose values would be read as fill values."""
    if not dataset.is_virtual or os.environ.get("HDF5_VDS_PREFIX"):
        return None
    directory = os.path.dirname(dataset.file.filename)
    for source in dataset.virtual_sources():
        name = source.file_name
        # HDF5 tries these paths. A name with "%" is a pattern for any number of files.
        paths = (
            name,
            os.path.join(directory, name),
            os.path.join(directory, os.path.basename(name)),
        )
        if "%" not in name and not any(map(os.path.exists, paths)):
            return str(name)
    return None


def _get_dimension_name(dimension: Any) -> str:
    # netCDF names a dimension by the scale that is attached to it.
    return str(dimension.label or (dimension[0].name.rpartition("/")[2] if len(dimension) else ""))
