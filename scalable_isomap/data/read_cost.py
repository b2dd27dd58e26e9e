"""The memory that opening and reading an input takes, which every reader must declare."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: A chunk is in memory as decompressed and as filtered or copied to the result, and as stored.
CHUNK_COPY_COUNT = 2
#: The budget's overhead covers a cost up to this size, so a small file is never refused.
MAX_UNCHECKED_BYTES = 2**24


@dataclass(frozen=True)
class ReadCost:
    """The memory that a reader needs, estimated from a file's header."""

    #: The peak while the input is opened, including `resident_bytes`.
    open_bytes: float = 0
    #: What the opened input holds for as long as it exists.
    resident_bytes: float = 0
    #: What one read needs besides the values that it returns, however few they are.
    read_bytes: float = 0
    #: How to save the file so that it needs less, such as "save it with smaller chunks".
    hint: str = ""
    #: The stored values of a sparse matrix, from which the fit's memory is estimated.
    nonzero_count: int = 0

    @classmethod
    def from_chunks(
        cls, chunks: tuple[int, ...] | None, dtype: Any, stored_bytes: float = math.inf
    ) -> ReadCost:
        """Return the cost of an array of `stored_bytes`, whose chunks are decoded whole."""
        if not chunks:
            return STREAMED
        chunk_bytes = math.prod(chunks) * np.dtype(dtype).itemsize
        read_bytes = CHUNK_COPY_COUNT * chunk_bytes + min(chunk_bytes, stored_bytes)
        return cls(read_bytes=read_bytes, hint="save it with smaller chunks")

    @classmethod
    def from_sparse(cls, nonzero_count: int, row_count: int, dtype: Any) -> ReadCost:
        """Return the cost of loading a compressed sparse matrix, and converting it to CSR."""
        index_bytes = 4 if max(nonzero_count, row_count) < 2**31 else 8
        matrix_bytes = nonzero_count * (max(np.dtype(dtype).itemsize, 4) + index_bytes)
        matrix_bytes += row_count * index_bytes
        return cls(2 * matrix_bytes, matrix_bytes, nonzero_count=nonzero_count)


#: The cost of an input that is read in any region, without decoding more than that region.
STREAMED = ReadCost()


def reserve_read_memory(context: ExecutionContext, description: str, cost: ReadCost) -> None:
    """Raise BudgetError unless the input called `description` can be opened and read.

    Call it before any of the memory is allocated. `cost.resident_bytes` stays reserved.
    """
    peak_bytes = max(cost.open_bytes, cost.resident_bytes + cost.read_bytes)
    if peak_bytes > MAX_UNCHECKED_BYTES:
        estimate = ResourceEstimate(f"reading of {description}", peak_bytes, hint=cost.hint)
        context.reserve_memory([estimate])
    if cost.resident_bytes:
        context.budget.baseline_bytes += int(cost.resident_bytes)
