"""A uniform sample of the distinct rows, drawn in the pass that validates and hashes the input.

The sample is the rows with the smallest hash keys (a bottom-k sketch). So it does not depend on
the rows' order, on their number of duplicates, or on how the pass is divided.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.data.views import compute_offsets, concatenate_blocks
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.deduplication import BlockSummary, check_magnitudes, hash_rows
from scalable_isomap.neighbors.digests import compute_sum_digest, sum_hashes
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import BLOCK_BYTES
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: The tasks of one batch return up to this many bytes of candidate rows.
BATCH_BYTES = 2**26
#: A single batch returns this multiple of the sample, which allows for some repeated rows.
BOUND_MARGIN = 1.25
_MAX_KEY = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class HashSample:
    """Distinct rows of the input with their keys, in input order."""

    keys: Array
    #: The first input row with each row's values.
    row_indices: Array
    rows: Matrix

    def take(self, positions: Array) -> HashSample:
        return HashSample(self.keys[positions], self.row_indices[positions], self.rows[positions])


@dataclass(frozen=True)
class InputScan:
    """What one pass over the input shows."""

    #: A hash of the input's shape and values.
    digest: str
    sample: HashSample
    #: Whether the sample holds every distinct row.
    is_complete: bool
    missing_row_count: int


@dataclass(frozen=True)
class _BlockScan:
    hash_sums: Array
    summary: BlockSummary
    candidates: HashSample


def scan_input(context: ExecutionContext, rows: Rows, sample_size: int, seed: int) -> InputScan:
    """Validate and hash `rows`, and sample up to `sample_size` distinct ones."""
    multiplier = np.random.default_rng(seed).integers(_MAX_KEY, dtype=np.uint64) | np.uint64(1)
    blocks = list(rows.get_blocks())
    # One more than the sample shows whether the input has more distinct rows.
    scanner = _Scanner(context, rows, multiplier, sample_size + 1)
    scanner.scan_blocks(blocks[:1], _MAX_KEY)
    if not scanner.try_scan_as_distinct(blocks[1:]):
        scanner.scan_in_batches(blocks[1:])
    check_magnitudes(scanner.summaries, len(rows))
    is_complete = len(_keep_smallest(scanner.samples, scanner.count)) <= sample_size
    _keep_smallest(scanner.samples, sample_size)
    return InputScan(
        digest=compute_sum_digest(rows, scanner.hash_sums),
        sample=_concatenate_samples(scanner.samples),
        is_complete=is_complete,
        missing_row_count=sum(summary.missing_row_count for summary in scanner.summaries),
    )


class _Scanner:
    """Collects the rows with the `count` smallest keys. Tasks return only those under a bound."""

    def __init__(
        self, context: ExecutionContext, rows: Rows, multiplier: np.uint64, count: int
    ) -> None:
        self.context = context
        self.rows = rows
        self.multiplier = multiplier
        self.count = count
        #: These have an entry for each block that has been scanned.
        self.hash_sums: list[Array] = []
        self.summaries: list[BlockSummary] = []
        self.samples: list[HashSample] = []

    def scan_blocks(self, blocks: list[slice], max_key: int) -> None:
        """Scan the next `blocks`, and keep their rows with a key of up to `max_key`."""
        task = partial(_scan_block, self.rows, self.multiplier, max_key, self.count)
        for scan in self.context.map_grouped("sampling", task, blocks):
            if isinstance(scan, InputError):
                raise scan
            self.hash_sums.append(scan.hash_sums)
            self.summaries.append(scan.summary)
            self.samples.append(scan.candidates)

    def try_scan_as_distinct(self, blocks: list[slice]) -> bool:
        """Scan in one batch, under the bound that suffices if nearly all rows are distinct.

        Return False, with only the first block scanned, if the rows repeat too often for that.
        """
        has_repeats = len(self.samples[0].keys) < min(self.rows.get_blocks().size, self.count)
        if has_repeats or not blocks:
            return False
        max_key = min(int(BOUND_MARGIN * self.count / len(self.rows) * _MAX_KEY), _MAX_KEY)
        self.scan_blocks(blocks, max_key)
        keys = np.concatenate([sample.keys for sample in self.samples])
        kept = _find_smallest_keys(keys[keys <= max_key], self.count)
        if len(kept) == self.count or max_key == _MAX_KEY:
            return True
        del self.hash_sums[1:], self.summaries[1:], self.samples[1:]
        return False

    def scan_in_batches(self, blocks: list[slice]) -> None:
        """Scan in batches, each under the largest key that is in the sample so far."""
        while blocks:
            keys = _keep_smallest(self.samples, self.count)
            max_key = int(keys.max()) if len(keys) == self.count else _MAX_KEY
            row_bytes = (32 + self.rows.row_bytes) * (max_key + 1) / _MAX_KEY
            batch_size = max(int(BATCH_BYTES / (row_bytes * self.rows.get_blocks().size)), 2)
            self.scan_blocks(blocks[:batch_size], max_key)
            blocks = blocks[batch_size:]


def estimate_scan(rows: Rows, sample_size: int, copied_bytes: float) -> ResourceEstimate:
    """Estimate the resources of `scan_input`, and of an input copy of `copied_bytes`."""
    # The sample and a batch, and then their concatenation and the new sample.
    peak_bytes = 2 * (sample_size * (rows.row_bytes + 32) + BATCH_BYTES)
    return ResourceEstimate(
        "sampling",
        serial_bytes=peak_bytes,
        shared_bytes=peak_bytes / 2,
        thread_bytes=2 * BLOCK_BYTES
        + max(BLOCK_BYTES, rows.get_blocks().size * (rows.row_bytes + 64)),
        disk_bytes=copied_bytes,
        pass_count=1,
    )


def _scan_block(
    rows: Rows, multiplier: np.uint64, max_key: int, max_count: int, block: slice
) -> _BlockScan | InputError:
    """Return an InputError instead of raising it, so that the first invalid row is reported."""
    try:
        values = rows.read(block)
        hashes, summary = hash_rows(values, block, rows.allows_missing)
    except InputError as error:
        return error
    keys = hashes[:, 0] * multiplier
    selected = np.flatnonzero(keys <= max_key)
    selected = selected[hashes[selected].any(axis=1)]  # a row with missing values has zeros
    selected = selected[_find_smallest_keys(keys[selected], max_count)]
    candidates = HashSample(keys[selected], block.start + selected, values[selected])
    return _BlockScan(sum_hashes(hashes, block), summary, candidates)


def _keep_smallest(samples: list[HashSample], count: int) -> Array:
    """Reduce `samples` to the rows with the `count` smallest keys of all, and return those keys."""
    keys = np.concatenate([sample.keys for sample in samples])
    kept = _find_smallest_keys(keys, count)
    offsets = compute_offsets([len(sample.keys) for sample in samples])
    for index, positions in enumerate(np.split(kept, np.searchsorted(kept, offsets[1:-1]))):
        if len(positions) < len(samples[index].keys):
            samples[index] = samples[index].take(positions - offsets[index])
    return np.asarray(keys[kept])


def _find_smallest_keys(keys: Array, count: int) -> Array:
    """Return the first index of each of the `count` smallest distinct keys, in ascending order."""
    sorted_keys = np.sort(keys)  # several times faster than sorting indices
    is_repeat = sorted_keys[1:] == sorted_keys[:-1]
    distinct_keys = np.delete(sorted_keys, np.flatnonzero(is_repeat))[:count]
    indices = np.flatnonzero(keys <= distinct_keys.max(initial=0))
    if len(indices) == len(distinct_keys):
        return indices
    order = np.argsort(keys[indices])
    run_starts = np.searchsorted(sorted_keys, distinct_keys)
    return np.sort(indices[np.minimum.reduceat(order, run_starts)])


def _concatenate_samples(samples: list[HashSample]) -> HashSample:
    return HashSample(
        np.concatenate([sample.keys for sample in samples]),
        np.concatenate([sample.row_indices for sample in samples]),
        concatenate_blocks([sample.rows for sample in samples]),
    )
