"""The sizes from which each stage estimates its memory and disk before a fit starts."""

import sys
from dataclasses import dataclass

from scalable_isomap.runtime import blocks

#: What importing scikit-learn adds to a process that has SciPy.
SKLEARN_BYTES = 70_000_000


def estimate_sklearn_import_bytes() -> int:
    return 0 if "sklearn" in sys.modules else SKLEARN_BYTES


def estimate_block_bytes(total_bytes: float, row_count: int, multiple: float = 1) -> float:
    """Return the size of `multiple` blocks of an array, between one row and the whole array."""
    return max(min(multiple * blocks.BLOCK_BYTES, total_bytes), total_bytes / row_count)


@dataclass(frozen=True)
class ProblemSize:
    """The dimensions of a fit, assuming that every row is distinct."""

    row_count: int
    column_count: int
    #: The size of one row as the neighbor search holds it.
    row_bytes: float
    #: The entries of all neighbor lists together.
    edge_count: float
    #: The dimensions of the embedding, or the most that may be chosen.
    dimension_count: int
    #: The memory that the neighbor index holds while later stages read rows from it.
    index_bytes: float

    @property
    def neighbor_count(self) -> float:
        return self.edge_count / self.row_count

    def estimate_block_bytes(self, total_bytes: float, multiple: float = 1) -> float:
        """Return the size of `multiple` blocks of an array with an entry for each row."""
        return estimate_block_bytes(total_bytes, self.row_count, multiple)
