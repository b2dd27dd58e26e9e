"""The interface through which every stage reads its input: rows, in blocks."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.data.read_cost import MAX_UNCHECKED_BYTES
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import InputReference, compute_fingerprint

#: A block of rows: a C-ordered array or a canonical CSR array, of uint8, float32 or float64.
Matrix = Any


def get_working_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the smallest dtype that the kernels are compiled for and that can hold `dtype`."""
    for candidate in (np.uint8, np.float32):
        if np.can_cast(dtype, candidate):
            return np.dtype(candidate)
    return np.dtype(np.float64)


class Rows(InputReference, ABC):
    """A numeric matrix that any thread or worker can read in blocks, any number of times.

    On a cluster it is pickled, so it should hold paths rather than open files or data.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    is_sparse = False
    #: Rows that hold NaN are excluded from a fit and embedded as NaN. Otherwise they are an error.
    allows_missing = False
    #: Reading computes or decodes, so a fit reads once and keeps a copy.
    is_lazy = False
    #: Only this process can read the data, so a cluster needs a copy in the store.
    is_in_memory = False
    #: The memory that one read needs besides its result, as to decode a chunk or an image.
    read_bytes: float = 0
    #: An object that must outlive the rows, such as the temporary store that holds their data.
    owner: object = None

    @abstractmethod
    def read(self, block: slice) -> Matrix:
        """Read consecutive rows.

        Parameters
        ----------
        block : slice
            The range of rows, with an explicit start and stop.

        Returns
        -------
        rows : ndarray or scipy.sparse.csr_array
            The rows, in `dtype`. Callers must not modify them.
        """

    @property
    def row_bytes(self) -> float:
        """The mean size of a row in memory."""
        return self.shape[1] * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def with_missing_allowed(self, allows_missing: bool = True) -> Self:
        """Return rows of the same data with `allows_missing` set. These rows are unchanged."""
        rows = copy.copy(self)
        rows.allows_missing = allows_missing
        return rows

    def with_owner(self, owner: object) -> Self:
        """Return rows of the same data that keep `owner` from being garbage-collected."""
        rows = copy.copy(self)
        rows.owner = owner
        return rows

    def get_blocks(self) -> Blocks:
        """Return the slices in which the rows should be read."""
        return Blocks.from_row_bytes(len(self), self.row_bytes)

    def take(self, indices: Array) -> Matrix:
        """Return the rows at `indices`, reading each block that contains any of them once."""
        values = np.empty((len(indices), self.shape[1]), self.dtype)
        order = np.argsort(indices, kind="stable")
        block_boundaries = np.flatnonzero(np.diff(indices[order] // self.get_blocks().size)) + 1
        for positions in np.split(order, block_boundaries):
            row_indices = indices[positions]
            block = slice(int(row_indices[0]), int(row_indices[-1]) + 1)
            values[positions] = self.read(block)[row_indices - block.start]
        return values

    def compute_sample_digest(self) -> str:
        """Return a digest of the first and last rows, to check that a worker reads this data."""
        samples = [self.read(slice(index, index + 1)) for index in (0, len(self) - 1)]
        return compute_fingerprint(
            [sample.data if self.is_sparse else sample for sample in samples]
        )

    def needs_copy(self, on_cluster: bool) -> bool:
        """Whether `materialize` copies the rows."""
        return not self.is_sparse and (self.is_lazy or (self.is_in_memory and on_cluster))

    def materialize(self, context: ExecutionContext) -> Rows:
        """Return the same rows in a form that every task can read repeatedly at low cost."""
        if not self.needs_copy(bool(context.resources.cluster)):
            return self
        return StoredRows(self.copy(context), allows_missing=self.allows_missing)

    def copy(self, context: ExecutionContext) -> BlockArray:
        """Copy the rows into a new array of `context`, or raise BudgetError."""
        if self.read_bytes > MAX_UNCHECKED_BYTES:
            estimate = self.estimate_copy()
            if all(
                other.thread_bytes < estimate.thread_bytes for other in context.budget.estimates
            ):
                context.reserve_memory([estimate], in_addition=True)
        return self._write_copy(context)

    def estimate_copy(self) -> ResourceEstimate:
        """Estimate the memory of `copy`, whose tasks each read a block and encode it."""
        block_bytes = min(self.get_blocks().size, len(self)) * self.row_bytes
        return ResourceEstimate("reading", thread_bytes=self.read_bytes + 3 * block_bytes)

    def _write_copy(self, context: ExecutionContext) -> BlockArray:
        blocks = self.get_blocks()
        target = context.create_array("input", self.shape, self.dtype, blocks)
        if self.is_in_memory:
            context.thread_executor.map(
                lambda block: _copy_block(self, target, block), list(blocks)
            )
        else:
            context.map("reading", _copy_block, blocks, self, target)
        return target


class StoredRows(Rows):
    """The rows of a BlockArray."""

    def __init__(self, values: BlockArray, *, allows_missing: bool = False) -> None:
        self.values = values
        self.shape = (values.shape[0], values.shape[1])
        self.dtype = values.dtype
        self.is_in_memory = values.is_resident
        self.allows_missing = allows_missing

    def read(self, block: slice) -> Array:
        return self.values[block]

    def take(self, indices: Array) -> Array:
        return self.values.take(indices)


class SparseRows(Rows):
    """The rows of a SciPy sparse matrix. Sparse input reaches a fit only as this class."""

    is_sparse = True
    is_in_memory = True

    def __init__(self, matrix: Any, *, allows_missing: bool = False) -> None:
        self.dtype = get_working_dtype(matrix.dtype)
        self.matrix = csr_array(matrix, dtype=self.dtype)
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()
            self.matrix.sum_duplicates()
        self.shape = self.matrix.shape
        self.allows_missing = allows_missing

    @property
    def row_bytes(self) -> float:
        return 8 + 12 * self.matrix.nnz / max(len(self), 1)

    def read(self, block: slice) -> Matrix:
        return self.matrix[block]

    def take(self, indices: Array) -> Matrix:
        return self.matrix[indices]


def _copy_block(rows: Rows, target: BlockArray, block: slice) -> None:
    target[block] = rows.read(block)
