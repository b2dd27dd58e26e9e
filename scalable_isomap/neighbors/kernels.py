"""The inner loops that the Euclidean indexes share."""

import numpy as np

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import as_unsigned, inline_kernel, vector_kernel

#: In longer lists, an insertion is faster with vector instructions than with a scalar loop.
MAX_SCALAR_LIST_LENGTH = 24
#: So many squared differences of bytes cannot overflow an int32.
MAX_INT32_COLUMN_COUNT = 2**15


@vector_kernel
def compute_squared_distance(first: Array, first_row: int, second: Array, second_row: int) -> float:
    """Sum squared differences over the columns of `first`. In float64, an offset costs nothing."""
    if first.itemsize == second.itemsize == 1 and first.shape[1] <= MAX_INT32_COLUMN_COUNT:
        # Bytes give the same sum in int32, of which a vector holds twice as many.
        byte_total = np.int32(0)
        for column in range(first.shape[1]):
            step = np.int16(
                np.int16(first[as_unsigned(first_row), column])
                - np.int16(second[as_unsigned(second_row), column])
            )
            byte_total = np.int32(byte_total + np.int32(step) * np.int32(step))
        return np.float64(byte_total)
    total = 0.0
    for column in range(first.shape[1]):
        difference = np.float64(first[as_unsigned(first_row), column]) - np.float64(
            second[as_unsigned(second_row), column]
        )
        total += difference * difference
    return total


@inline_kernel
def insert_candidate(
    indices: Array, distances: Array, query: int, node: int, distance: float
) -> None:
    """Insert `node` in the query's sorted list if it is near enough. Ties go to the lower node."""
    row = as_unsigned(query)
    rank = indices.shape[1]
    if rank > MAX_SCALAR_LIST_LENGTH:
        farther_count = 0
        for entry in range(rank):
            farther_count += distances[row, entry] > distance
        for step in range(farther_count - 1):
            distances[row, as_unsigned(rank - 1 - step)] = distances[
                row, as_unsigned(rank - 2 - step)
            ]
        for step in range(farther_count - 1):
            indices[row, as_unsigned(rank - 1 - step)] = indices[row, as_unsigned(rank - 2 - step)]
        rank -= farther_count
    while rank > 0 and (
        distance < distances[row, as_unsigned(rank - 1)]
        or (
            distance == distances[row, as_unsigned(rank - 1)]
            and node < indices[row, as_unsigned(rank - 1)]
        )
    ):
        rank -= 1
        if rank + 1 < indices.shape[1]:
            distances[row, as_unsigned(rank + 1)] = distances[row, as_unsigned(rank)]
            indices[row, as_unsigned(rank + 1)] = indices[row, as_unsigned(rank)]
    if rank < indices.shape[1]:
        distances[row, as_unsigned(rank)] = distance
        indices[row, as_unsigned(rank)] = node
