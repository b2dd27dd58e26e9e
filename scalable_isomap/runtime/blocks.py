"""Partitioning rows into blocks.

Block sizes depend only on the data's shape, never on the memory limit or the thread count. So a
run can resume under another limit, and every way of running it gives the same numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

#: Large enough to hide a task's overhead, and small enough that many threads fit on a laptop.
BLOCK_BYTES = 16 * 2**20


def floor_power_of_two(limit: float) -> int:
    """Return the largest power of two that is at most `limit`, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)


@dataclass(frozen=True)
class Blocks:
    """The consecutive slices, of `size` rows each, that cover `total` rows."""

    total: int
    size: int

    @classmethod
    def from_row_bytes(cls, total: int, row_bytes: float, max_rows: float = 2**17) -> Blocks:
        """Create blocks of at most BLOCK_BYTES and `max_rows` rows.

        Their size is a power of two, so that the blocks of different stages nest.
        """
        return cls(total, floor_power_of_two(min(BLOCK_BYTES / max(row_bytes, 1), max_rows)))

    @classmethod
    def from_chunks(cls, total: int, chunk_rows: int, row_bytes: float) -> Blocks:
        """Create blocks of about BLOCK_BYTES that consist of whole chunks of `chunk_rows` rows."""
        chunks_per_block = cls.from_row_bytes(0, row_bytes * chunk_rows).size
        return cls(total, chunks_per_block * chunk_rows)

    def __len__(self) -> int:
        return -(-self.total // self.size)

    def __iter__(self) -> Iterator[slice]:
        for start in range(0, self.total, self.size):
            yield slice(start, min(start + self.size, self.total))
