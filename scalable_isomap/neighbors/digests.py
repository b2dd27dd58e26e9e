"""The digest of an input, from the hashes of its rows. A store files a fit's stages under it.

An indexed input has the SHA-256 of all hashes in order. A sampled input has a weighted sum of them
instead, which each task reduces by itself, so that the client receives nothing for each row.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from scalable_isomap.data.rows import Rows
from scalable_isomap.runtime.arrays import Array

#: The start of a digest of sums, with which no hexadecimal digest starts.
_SUM_PREFIX = "s"
_DIGEST_LENGTH = 24


def compute_sequence_digest(rows: Rows, hash_blocks: Iterable[Array]) -> str:
    """Return the digest of the shape of `rows` and of their hashes, in consecutive blocks."""
    digest = hashlib.sha256(repr((rows.shape, rows.is_sparse)).encode())
    for hashes in hash_blocks:
        digest.update(hashes.data)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def sum_hashes(hashes: Array, block: slice) -> Array:
    """Sum a block's hashes modulo 2⁶⁴, each times an odd pseudorandom weight of its row index."""
    weights = np.arange(block.start, block.stop, dtype=np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        weights *= np.uint64(multiplier)
        weights ^= weights >> np.uint64(31)
    weights |= np.uint64(1)
    return np.asarray(weights @ hashes)


def compute_sum_digest(rows: Rows, block_sums: Iterable[Array]) -> str:
    """Return the digest of the `sum_hashes` of all blocks, which is the same for any blocks."""
    return _SUM_PREFIX + compute_sequence_digest(rows, [np.sum(list(block_sums), axis=0)])


def is_sum_digest(digest: str) -> bool:
    return digest.startswith(_SUM_PREFIX)
