"""A model's arrays with an entry for each training row, in memory or as Dask arrays."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from scalable_isomap.errors import InputError
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import Budget
from scalable_isomap.runtime.memory import resolve_memory_limit

#: The arrays are loaded if they take up to this fraction of what the memory limit leaves.
MAX_MEMORY_FRACTION = 0.5


def read_row_array(
    model: Model, memory_limit: int | str, read_block: Callable[[slice], Array]
) -> Any:
    """Return `read_block` of all rows, as a Dask array if the embedding does not fit in memory."""
    embedding = model.embedding
    if not embedding.is_resident:
        # Beside the embedding are the component labels, and two temporary arrays of their size.
        required_bytes = embedding.nbytes + 12 * len(embedding)
        available_bytes = Budget(resolve_memory_limit(memory_limit)).available_bytes
        if required_bytes > MAX_MEMORY_FRACTION * available_bytes:
            blocks = Blocks.from_row_bytes(len(embedding), embedding.row_bytes, 2**20)
            first_row = read_block(slice(0, 1))
            return _to_dask_array(read_block, blocks, first_row.shape[1:], first_row.dtype)
    return read_block(slice(0, len(embedding)))


def resolve_row_indices(rows: Any, row_count: int) -> Array:
    """Return the non-negative indices that `rows` selects, as a NumPy index would."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(row_count))
    indices = np.atleast_1d(rows) if np.size(rows) else np.empty(0, int)
    try:
        np.broadcast_to(False, row_count)[indices]  # checks the type and the bounds
    except IndexError as error:
        raise InputError(
            f"give the indices of training rows, from 0 to {row_count - 1:,}"
        ) from error
    return np.flatnonzero(indices) if indices.dtype == bool else indices.astype(int) % row_count


def _to_dask_array(
    read_block: Callable[[slice], Array], blocks: Blocks, row_shape: tuple[int, ...], dtype: Any
) -> Any:
    import dask
    import dask.array

    # Named explicitly, since Dask would otherwise hash the whole model.
    read = dask.delayed(read_block, name=f"read-{uuid.uuid4().hex}", pure=False)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(read(block), (block.stop - block.start, *row_shape), dtype)
            for block in blocks
        ]
    )
