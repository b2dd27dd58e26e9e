"""The first pass over the input: validate its values, find duplicate rows, compute its digest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.data.passes import map_row_blocks
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.digests import (
    compute_sequence_digest,
    compute_sum_digest,
    is_sum_digest,
    sum_hashes,
)
from scalable_isomap.neighbors.metric import PreparedRows
from scalable_isomap.neighbors.value_range import (
    MAX_EXTREME_ROW_FRACTION,
    MAX_ORDINARY_MAGNITUDE,
    MIN_LARGEST_MAGNITUDE,
    find_extreme_entries,
    get_stored_values,
    mask_missing_rows,
)
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks, floor_power_of_two
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import estimate_block_bytes
from scalable_isomap.runtime.intrinsics import prefetch
from scalable_isomap.runtime.jit import as_unsigned, inner_kernel, kernel
from scalable_isomap.runtime.storage.serialization import InputReference, serializable


@serializable("node_mapping")
@dataclass(frozen=True)
class NodeMapping:
    """The mapping between input rows and graph nodes, which are the distinct rows.

    The index numbers the nodes so that nearby points tend to have nearby numbers.
    """

    #: The first row that has each node's values.
    node_to_row: BlockArray
    #: Each row's node, or -1 for a row that is excluded because it has missing values.
    row_to_node: BlockArray

    def count_rows(self) -> Array:
        """Return the number of rows of each node, reading `row_to_node` in blocks."""
        counts = np.zeros(len(self.node_to_row) + 1, int)
        for block in self.row_to_node.list_row_blocks():
            np.add.at(counts, self.row_to_node[block], 1)
        return counts[:-1]  # the last entry counts the rows of node -1

    def __len__(self) -> int:
        return len(self.node_to_row)


@dataclass(frozen=True)
class UniqueRows(InputReference):
    """The result of deduplicating the input rows."""

    #: A hash of the input's shape and values, under which a store keeps the fit's stages.
    digest: str
    #: For each row, the first row with the same values, or -1 if it has missing values.
    first_occurrence: BlockArray
    #: The number of distinct rows.
    count: int
    #: Whether every value is an integer from 0 to 255, as pixels are, whatever the dtype.
    fits_uint8: bool = False
    #: The rows to index instead of the input, if the input is a triangle that was mirrored.
    mirrored_rows: Rows | None = None

    def get_row_indices(self) -> Array:
        """Return the index of each distinct row's first occurrence, in ascending order."""
        first_occurrence = self.first_occurrence[:]
        is_first = first_occurrence == np.arange(len(first_occurrence), dtype="i4")
        return np.flatnonzero(is_first).astype("i4")

    def build_node_mapping(self, context: ExecutionContext, node_to_row: Array) -> NodeMapping:
        """Number the distinct rows in the order of `node_to_row`."""
        # The extra last entry maps a first occurrence of -1 to node -1.
        first_row_to_node = np.full(len(self.first_occurrence) + 1, -1, np.int32)
        first_row_to_node[node_to_row] = np.arange(len(node_to_row), dtype=np.int32)
        row_to_node = first_row_to_node[self.first_occurrence[:]]
        return NodeMapping(
            context.persist_array("row_of_node", node_to_row),
            context.persist_array("node_of_row", row_to_node),
        )


@dataclass(frozen=True)
class BlockSummary:
    """What hashing a block of rows shows about its values."""

    largest_magnitude: float
    fits_uint8: bool = False
    #: The number of rows with a value above MAX_ORDINARY_MAGNITUDE.
    extreme_row_count: int = 0
    #: The description of the first such value.
    first_extreme_entry: str = ""
    missing_row_count: int = 0


def estimate_deduplication(rows: PreparedRows, copied_bytes: float) -> ResourceEstimate:
    """Estimate the resources of `find_unique_rows`, and of an input copy of `copied_bytes`."""
    row_count = len(rows)
    input_block_bytes = estimate_block_bytes(row_count * rows.row_bytes, row_count)
    return ResourceEstimate(
        "distinct rows",
        serial_bytes=44 * row_count,
        thread_bytes=4 * input_block_bytes + estimate_block_bytes(32 * row_count, row_count),
        disk_bytes=20 * row_count + copied_bytes,
        pass_count=1,
    )


def find_unique_rows(context: ExecutionContext, rows: Rows) -> UniqueRows:
    """Find duplicate rows by a 128-bit hash of their values, whatever their dtype or layout."""
    blocks = rows.get_blocks()
    hash_array = context.create_array("hashes", (len(rows), 2), np.uint64, blocks)
    summaries = []
    for outcome in context.map("distinct rows", _hash_block, blocks, hash_array, rows):
        if isinstance(outcome, InputError):
            raise outcome
        summaries.append(outcome)
    check_magnitudes(summaries, len(rows))
    hashes = hash_array[:]
    first_occurrence = np.empty(len(rows), np.int32)
    table = np.full(4 * floor_power_of_two(len(rows)), -1, np.int32)
    unique_count = _find_first_occurrences(hashes, table, first_occurrence)
    return UniqueRows(
        compute_sequence_digest(rows, [hashes]),
        context.persist_array("first_occurrence", first_occurrence),
        unique_count,
        all(summary.fits_uint8 for summary in summaries),
    )


def has_digest(context: ExecutionContext, rows: Rows, digest: str) -> bool:
    """Return whether `digest`, of either kind, is that of `rows`. This takes a pass over them."""
    blocks = list(rows.get_blocks())
    hashes = map_row_blocks(context, "comparing with the stored run", _read_hashes, rows, blocks)
    if is_sum_digest(digest):
        return compute_sum_digest(rows, map(sum_hashes, hashes, blocks, strict=True)) == digest
    return compute_sequence_digest(rows, hashes) == digest


def _read_hashes(rows: Rows, block: slice) -> Array:
    return hash_rows(rows.read(block), block, rows.allows_missing)[0]


def find_missing_rows(values: Matrix, first_row: int, allows_missing: bool) -> Array:
    """Return a mask of the rows with NaN in a block that starts at row `first_row`.

    Raise InputError for values beyond float32's range, and for NaN unless `allows_missing`.
    """
    stored = get_stored_values(values)
    largest = max(float(stored.max(initial=0)), -float(stored.min(initial=0)))
    if largest <= MAX_ORDINARY_MAGNITUDE:  # false for NaN
        return np.zeros(values.shape[0], bool)
    entries = find_extreme_entries(values)
    return mask_missing_rows(entries, values.shape[0], first_row, allows_missing)


def check_magnitudes(summaries: list[BlockSummary], row_count: int) -> None:
    """Raise InputError if the input as a whole is too small or too large for float32."""
    largest = max(summary.largest_magnitude for summary in summaries)
    if 0 < largest < MIN_LARGEST_MAGNITUDE:
        raise InputError(
            f"no value exceeds {largest:.3g} in magnitude, which is too small; rescale the data "
            f"so that the largest is at least {MIN_LARGEST_MAGNITUDE:g}"
        )
    extreme_row_count = sum(summary.extreme_row_count for summary in summaries)
    if extreme_row_count > MAX_EXTREME_ROW_FRACTION * row_count:
        entry = next(s.first_extreme_entry for s in summaries if s.extreme_row_count)
        raise InputError(
            f"{entry}, and {extreme_row_count:,} of {row_count:,} rows exceed "
            f"{MAX_ORDINARY_MAGNITUDE:g}; rescale the data, or drop those rows"
        )


def _hash_block(hash_array: BlockArray, rows: Rows, block: slice) -> BlockSummary | InputError:
    """Return an InputError instead of raising it, so that the first invalid row is reported."""
    try:
        hash_array[block], summary = hash_rows(rows.read(block), block, rows.allows_missing)
    except InputError as error:
        return error
    return summary


def hash_rows(values: Matrix, block: slice, allows_missing: bool) -> tuple[Array, BlockSummary]:
    """Validate a block of rows and return their hashes, with zero for a row with missing values."""
    hashes = np.ones((values.shape[0], 2), np.uint64)
    if issparse(values):
        largest_bits = _hash_sparse_rows(values.indptr, values.indices, values.data, hashes)
    else:
        largest_bits = _hash_dense_rows(values, hashes)
    largest = float(np.uint64(largest_bits).view(np.float64))
    if largest <= MAX_ORDINARY_MAGNITUDE:
        fits_uint8 = largest <= 255 and not issparse(values) and _has_only_uint8_values(values)
        return hashes, BlockSummary(largest, fits_uint8)
    is_missing, summary = _summarize_extreme_block(values, block, allows_missing)
    hashes[is_missing] = 0
    return hashes, summary


def _summarize_extreme_block(
    values: Matrix, block: slice, allows_missing: bool
) -> tuple[Array, BlockSummary]:
    """Return the missing-row mask and the summary of a block with NaN or extreme values."""
    entries = find_extreme_entries(values)
    is_missing = mask_missing_rows(entries, values.shape[0], block.start, allows_missing)
    extreme = np.flatnonzero(~is_missing[entries.rows])
    return is_missing, BlockSummary(
        MAX_ORDINARY_MAGNITUDE,
        extreme_row_count=len(np.unique(entries.rows[extreme])),
        first_extreme_entry=entries.describe_entry(extreme[0], block.start) if len(extreme) else "",
        missing_row_count=int(np.count_nonzero(is_missing)),
    )


def _has_only_uint8_values(values: Array) -> bool:
    """Test a few rows at a time, which stay in the CPU cache. The first rule out most inputs."""
    subsets = (values[rows] for rows in Blocks(len(values), 2**15 // values.shape[1] + 1))
    return all((subset == subset.astype(np.int16).astype(np.uint8)).all() for subset in subsets)


@inner_kernel
def _hash_entry(value: float, column: int) -> tuple[Any, Any, np.uint64]:
    """Return an entry's two terms in its row's hash, and the bits of its magnitude.

    Both terms are 0 for a zero, so that dense and sparse rows have the same hash.
    """
    bits = np.float64(value).view(np.uint64)
    magnitude = bits & as_unsigned(2**63 - 1)
    mixed = (bits ^ (bits >> as_unsigned(32))) * as_unsigned(0xBF58476D1CE4E5B9) + as_unsigned(
        column
    ) * as_unsigned(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> as_unsigned(31))) * as_unsigned(0x94D049BB133111EB)
    mixed = (mixed ^ (mixed >> as_unsigned(29))) * as_unsigned(magnitude != 0)
    return mixed, mixed * (mixed >> as_unsigned(27)), magnitude


@kernel
def _hash_dense_rows(values: Array, hashes: Array) -> int:
    """Write each row's hash, and return the bits of the largest magnitude."""
    largest = as_unsigned(0)
    for row in range(values.shape[0]):
        first_sum = as_unsigned(1)
        second_sum = as_unsigned(1)
        for column in range(values.shape[1]):
            first_term, second_term, magnitude = _hash_entry(values[row, column], column)
            first_sum += first_term
            second_sum += second_term
            largest = max(largest, magnitude)
        hashes[row, 0] = first_sum
        hashes[row, 1] = second_sum
    return largest


@kernel
def _hash_sparse_rows(indptr: Array, indices: Array, values: Array, hashes: Array) -> int:
    """Add each CSR row's terms to `hashes`, and return the bits of the largest magnitude."""
    largest = as_unsigned(0)
    for row in range(len(hashes)):
        for entry in range(indptr[row], indptr[row + 1]):
            first_term, second_term, magnitude = _hash_entry(values[entry], indices[entry])
            hashes[row, 0] += first_term
            hashes[row, 1] += second_term
            largest = max(largest, magnitude)
    return largest


@kernel
def _find_first_occurrences(hashes: Array, table: Array, first_occurrence: Array) -> int:
    """Look up each row in an open-addressing hash table, and return the distinct row count."""
    mask = as_unsigned(len(table) - 1)
    last_row = len(hashes) - 1
    unique_count = 0
    for row in range(len(hashes)):
        prefetch(table, np.int64(hashes[min(row + 16, last_row), 0] & mask))
        first_word = hashes[row, 0]
        second_word = hashes[row, 1]
        if first_word == 0 and second_word == 0:
            first_occurrence[row] = -1
            continue
        slot = first_word & mask
        while table[slot] >= 0 and (
            hashes[table[slot], 0] != first_word or hashes[table[slot], 1] != second_word
        ):
            slot = (slot + as_unsigned(1)) & mask
        if table[slot] < 0:
            table[slot] = row
            unique_count += 1
        first_occurrence[row] = table[slot]
    return unique_count
