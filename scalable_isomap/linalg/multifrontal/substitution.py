"""Forward and backward substitution with the fronts of a factor.

Most fronts are so small that a BLAS call would cost more than these loops.
"""

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import as_unsigned, inline_vector_kernel, vector_kernel

#: A factor's `pivot_indptr`, `update_indptr`, `update_indices` and `offsets`.
type FactorStructure = tuple[Array, Array, Array, Array]


@vector_kernel
def substitute_fronts(
    fronts: Array,
    is_forward: bool,
    is_symmetric: bool,
    transposed: bool,
    structure: FactorStructure,
    values: Array,
    row_swaps: Array,
    vector: Array,
    shared_start: int,
    shared_updates: Array,
) -> None:
    """Apply forward or backward substitution with the consecutive `fronts` to `vector`, in place.

    Positions from `shared_start` on are shared with other threads, so forward substitution
    accumulates their updates in `shared_updates`. factorization.py defines the blocks P, R and C.
    """
    pivot_indptr, update_indptr, update_indices, offsets = structure
    base_offset = offsets[fronts[0]]
    uses_block_c = not is_symmetric and is_forward != transposed
    for step in range(len(fronts)):
        front = fronts[step if is_forward else len(fronts) - 1 - step]
        start = pivot_indptr[front]
        size = pivot_indptr[front + 1] - start
        update_start = update_indptr[front]
        update_size = update_indptr[front + 1] - update_start
        offset = offsets[front] - base_offset
        coupling_offset = offset + size * (size + uses_block_c * update_size)
        if not is_forward:
            for index in range(update_size):
                solved = vector[as_unsigned(update_indices[as_unsigned(update_start + index)])]
                _subtract_column(
                    values, coupling_offset + index * size, solved, vector, start, size
                )
        if is_symmetric:
            _solve_triangular(values, offset, vector, start, size, True, is_forward)
        elif uses_block_c:
            if not transposed:
                for index in range(start, start + size):
                    _swap_entries(vector, index, start + row_swaps[index] - 1)
            _solve_triangular(values, offset, vector, start, size, transposed, transposed)
            _solve_triangular(values, offset, vector, start, size, not transposed, transposed)
            if transposed:
                for index in range(start + size - 1, start - 1, -1):
                    _swap_entries(vector, index, start + row_swaps[index] - 1)
        if is_forward:
            for index in range(update_size):
                position = update_indices[as_unsigned(update_start + index)]
                update = _compute_dot(values, coupling_offset + index * size, vector, start, size)
                if position < shared_start:
                    vector[as_unsigned(position)] -= update
                else:
                    shared_updates[as_unsigned(position)] -= update


@inline_vector_kernel
def _solve_triangular(
    values: Array,
    offset: int,
    vector: Array,
    start: int,
    size: int,
    is_upper: bool,
    transposed: bool,
) -> None:
    """Solve in place for `vector[start : start + size]` with a triangle of the block at `offset`.

    The lower triangle has an implicit unit diagonal.
    """
    for step in range(size):
        index = step if is_upper == transposed else size - 1 - step
        first_row = 0 if is_upper else index + 1
        row_count = index if is_upper else size - 1 - index
        column = offset + index * size
        value = vector[as_unsigned(start + index)]
        if transposed:
            value -= _compute_dot(values, column + first_row, vector, start + first_row, row_count)
        if is_upper:
            value /= values[as_unsigned(column + index)]
        vector[as_unsigned(start + index)] = value
        if not transposed:
            _subtract_column(
                values, column + first_row, value, vector, start + first_row, row_count
            )


@inline_vector_kernel
def _compute_dot(values: Array, offset: int, vector: Array, start: int, count: int) -> float:
    """Return `values[offset : offset + count] @ vector[start : start + count]`."""
    total = 0.0
    for row in range(count):
        total += values[as_unsigned(offset + row)] * vector[as_unsigned(start + row)]
    return total


@inline_vector_kernel
def _subtract_column(
    values: Array, offset: int, scale: float, vector: Array, start: int, count: int
) -> None:
    """Subtract `scale * values[offset : offset + count]` from `vector[start : start + count]`."""
    for row in range(count):
        vector[as_unsigned(start + row)] -= scale * values[as_unsigned(offset + row)]


@inline_vector_kernel
def _swap_entries(vector: Array, first: int, second: int) -> None:
    vector[as_unsigned(first)], vector[as_unsigned(second)] = (
        vector[as_unsigned(second)],
        vector[as_unsigned(first)],
    )
