"""Selecting each query's nearest points in the inverted lists that it probes.

Points are ranked by float32 products, without the exact measurement of `ProductSearch`. Each query
collects its candidates unsorted, and discards the furthest only when its buffer overflows.
"""

from typing import Any

import numpy as np

from scalable_isomap.neighbors.kernels import compute_squared_distance
from scalable_isomap.neighbors.value_range import MAX_FLOAT32
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.intrinsics import MASK_WIDTH, find_lowest_bit, mask_differences
from scalable_isomap.runtime.jit import (
    as_unsigned,
    inline_kernel,
    inline_vector_kernel,
    kernel,
    vector_kernel,
)

#: A list is multiplied by this many queries at a time, so that the products stay in the cache.
QUERY_TILE_SIZE = 128
#: Under this fraction of the query's squared norm, products are too imprecise for a distance.
MIN_PRECISE_FRACTION = 1e-3
#: A key has a distance's float32 bits above a point's index, so keys order as distances do.
#: Padding sorts last, and has the index -1.
_PADDING_KEY = np.iinfo(np.int64).max


def scan_lists(
    points: BlockArray, list_offsets: Array, queries: Array, lists: Array, count: int
) -> Array:
    """Return each query's `count` nearest `points` in its `lists`, nearest first, padded with -1.

    Only as many columns of `points` count as `queries` has. Each query's nearest list comes first.
    """
    nearest = np.empty((len(queries), count), np.int32)
    for block in Blocks.from_row_bytes(len(queries), 16 * (count + lists.shape[1])):
        block_queries = np.ascontiguousarray(queries[block])
        keys = np.empty((len(block_queries), 2 * count), np.int64)
        key_counts = np.zeros(len(keys), np.int32)
        bounds = np.full(len(keys), MAX_FLOAT32, np.float32)
        # The bound from the nearest list rules out most points of the others.
        for probed in filter(np.size, (lists[block, :1], lists[block, 1:])):
            indptr, members = _group_queries(np.ascontiguousarray(probed), len(list_offsets) - 1)
            needed = _sample_probed_chunks(points, list_offsets, np.diff(indptr) > 0)
            for first_point, chunk in points.iter_chunks(needed):
                _scan_chunk(
                    queries=block_queries,
                    indptr=indptr,
                    members=members,
                    points=chunk,
                    offsets=np.clip(list_offsets - first_point, 0, len(chunk)),
                    first_point=first_point,
                    keys=keys,
                    key_counts=key_counts,
                    bounds=bounds,
                )
        keys[np.arange(2 * count) >= key_counts[:, None]] = _PADDING_KEY
        keys.sort(axis=1)
        nearest[block] = keys[:, :count]  # the cast keeps the low half
    return nearest


def rank_points(points: Array, queries: Array, count: int) -> Array:
    """Return each query's `count` nearest `points`, which are in memory."""
    lists = np.zeros((len(queries), 1), np.int32)
    offsets = np.array([0, len(points)])
    return scan_lists(BlockArray.from_array(points), offsets, queries, lists, count)


def _sample_probed_chunks(points: BlockArray, list_offsets: Array, is_probed: Array) -> Array:
    """Return at least one point of each chunk that a probed list overlaps."""
    chunk_starts = np.arange(0, len(points), points.chunks[0])
    chunk_lists = np.searchsorted(list_offsets, chunk_starts, side="right") - 1
    return np.concatenate([list_offsets[:-1][is_probed], chunk_starts[is_probed[chunk_lists]]])


@kernel
def _group_queries(lists: Array, list_count: int) -> tuple[Array, Array]:
    """Return the queries that probe each list, as a CSR `indptr` and `indices`."""
    indptr = np.zeros(list_count + 2, np.int64)
    for list_index in lists.flat:
        indptr[list_index + 2] += 1
    for list_index in range(list_count):
        indptr[list_index + 2] += indptr[list_index + 1]
    members = np.empty(lists.size, np.int32)
    for query in range(len(lists)):
        for list_index in lists[query]:
            members[indptr[list_index + 1]] = query
            indptr[list_index + 1] += 1
    return indptr[:-1], members


@vector_kernel
def _scan_chunk(
    queries: Array,
    indptr: Array,
    members: Array,
    points: Array,
    offsets: Array,
    first_point: int,
    keys: Array,
    key_counts: Array,
    bounds: Array,
) -> None:
    """Add the keys of each list's `points` to those of the queries that probe it.

    A query's bound is the largest half squared distance that can still be among its nearest.
    """
    column_count = queries.shape[1]
    count = keys.shape[1] // 2
    tile = np.empty((QUERY_TILE_SIZE, column_count), np.float32)
    tile_norms = np.empty(QUERY_TILE_SIZE, np.float32)
    for list_index in range(len(offsets) - 1):
        start = offsets[list_index]
        size = offsets[list_index + 1] - start
        member_count = indptr[list_index + 1] - indptr[list_index]
        if size == 0 or member_count == 0:
            continue
        # Products are taken about a point of the list, so that an offset costs no precision.
        origin = start + size // 2
        centered = np.empty((size, column_count), np.float32)
        # The last mask of a row reads past its end, where infinite norms clear the bits.
        norms = np.empty(size + MASK_WIDTH, np.float32)
        products = np.empty(min(member_count, QUERY_TILE_SIZE) * size + MASK_WIDTH, np.float32)
        for point in range(size):
            norms[point] = _center_row(points, start + point, points, origin, centered, point)
        for point in range(size, len(norms)):
            norms[point] = np.inf
        for first_member in range(indptr[list_index], indptr[list_index + 1], QUERY_TILE_SIZE):
            tile_size = min(QUERY_TILE_SIZE, indptr[list_index + 1] - first_member)
            for row in range(tile_size):
                query = np.int64(members[first_member + row])
                tile_norms[row] = _center_row(queries, query, points, origin, tile, row)
            tile_products = products[: tile_size * size].reshape(tile_size, size)
            np.dot(tile[:tile_size], centered.T, tile_products)
            for row in range(tile_size):
                query = np.int64(members[first_member + row])
                norm = tile_norms[row]
                bound = bounds[as_unsigned(query)]
                key_count = np.int64(key_counts[as_unsigned(query)])
                min_precise = np.float32(MIN_PRECISE_FRACTION) * norm
                for group in range(0, size, MASK_WIDTH):
                    max_score = max(bound, min_precise) - norm
                    mask = mask_differences(norms, group, products, row * size + group, max_score)
                    while mask:
                        point = group + find_lowest_bit(mask)
                        mask &= mask - 1
                        score = (
                            norms[as_unsigned(point)] - products[as_unsigned(row * size + point)]
                        )
                        distance = score + norm
                        if distance < min_precise:
                            squared = compute_squared_distance(
                                queries, query, points, start + point
                            )
                            distance = np.float32(squared / 2)
                        bits = np.int64(np.float32(distance).view(np.int32))
                        key = (bits << 32) | (first_point + start + point)
                        keys[as_unsigned(query), as_unsigned(key_count)] = key
                        key_count += distance <= bound
                        if key_count == 2 * count:
                            last_key = _select_smaller_half(keys, as_unsigned(query))
                            bound = np.int32(last_key >> 32).view(np.float32)
                            key_count = count
                bounds[as_unsigned(query)] = bound
                key_counts[as_unsigned(query)] = key_count


@inline_kernel
def _select_smaller_half(keys: Array, row: int) -> int:
    """Move the smaller half of a row's distinct keys to its front, and return their largest.

    This is quickselect, with a partition that has no branch to mispredict.
    """
    start = 0
    stop = keys.shape[1]
    while True:
        middle = as_unsigned((start + stop) // 2)
        last = as_unsigned(stop - 1)
        pivot = keys[row, middle]
        keys[row, middle] = keys[row, last]
        boundary = as_unsigned(start)
        for position in range(as_unsigned(start), last):
            key = keys[row, position]
            keys[row, position] = keys[row, boundary]
            keys[row, boundary] = key
            boundary += as_unsigned(key < pivot)
        keys[row, last] = keys[row, boundary]
        keys[row, boundary] = pivot
        smaller_count: Any = np.int64(boundary)
        if 2 * (smaller_count + 1) == keys.shape[1]:
            return pivot  # type: ignore[no-any-return]
        if 2 * smaller_count < keys.shape[1]:
            start = smaller_count + 1
        else:
            stop = smaller_count


@inline_vector_kernel
def _center_row(
    rows: Array, row: int, origins: Array, origin: int, target: Array, target_row: int
) -> float:
    """Write `rows[row] - origins[origin]` to a row of `target`. Return half its squared norm."""
    total = np.float32(0)
    for column in range(target.shape[1]):
        value = rows[as_unsigned(row), column] - origins[as_unsigned(origin), column]
        target[as_unsigned(target_row), column] = value
        total += value * value
    return total / np.float32(2)  # type: ignore[return-value]
