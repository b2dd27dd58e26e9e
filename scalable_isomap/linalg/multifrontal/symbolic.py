"""The symbolic factorization: a factor's layout, size and flop count, and its parallel tasks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalable_isomap.linalg.multifrontal.dissection import PARALLEL_DEPTH, EliminationTree
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.estimates import estimate_block_bytes

#: A factorization with fewer flops finishes before threads could start.
MIN_PARALLEL_FLOPS = 2e8
#: The fixed cost of one front, however small, expressed in flops.
FRONT_OVERHEAD_FLOPS = 1e5


def estimate_factorization_bytes(row_count: int, entry_count: float) -> float:
    """Estimate the working memory of a factorization on disk, before the ordering is known."""
    # On a surface, the pending update matrices grow as the square of the separator size.
    update_bytes = 0.3 * entry_count**2 / row_count
    return estimate_block_bytes(40 * entry_count, row_count, 4) + update_bytes


@dataclass(frozen=True)
class SymbolicFactorization:
    """What the ordering determines about a Cholesky factor, or an LU factor if not symmetric."""

    tree: EliminationTree
    is_symmetric: bool

    @cached_property
    def offsets(self) -> Array:
        """The offset of each front's blocks in the factor's values, and the total length."""
        pivot_counts = self.tree.pivot_counts
        coupling_sizes = self.tree.update_sizes * (1 if self.is_symmetric else 2)
        return np.r_[0, np.cumsum(pivot_counts * (pivot_counts + coupling_sizes))]

    @cached_property
    def subtrees(self) -> list[Array]:
        """The fronts of each subtree that is one thread's task, the largest subtree first."""
        fronts = np.flatnonzero(self._is_in_subtree)
        stops = np.flatnonzero(self.tree.depths[fronts] == PARALLEL_DEPTH) + 1
        return sorted(np.split(fronts, stops)[:-1], key=len, reverse=True)

    @property
    def top_fronts(self) -> Array:
        """The fronts above the subtrees, which use multithreaded BLAS."""
        return np.flatnonzero(~self._is_in_subtree)

    @property
    def _is_in_subtree(self) -> Array:
        total_flops = self.flops + FRONT_OVERHEAD_FLOPS * len(self.tree.depths)
        return (self.tree.depths >= PARALLEL_DEPTH) & (total_flops >= MIN_PARALLEL_FLOPS)

    @property
    def factor_bytes(self) -> int:
        return 8 * int(self.offsets[-1])

    @property
    def flops(self) -> float:
        return self.tree.cholesky_flops * (1 if self.is_symmetric else 2)

    def split_into_chunks(self, fronts: Array) -> list[Array]:
        """Split `fronts` into consecutive ranges that each hold about BLOCK_BYTES of the factor."""
        block_indices = 8 * self.offsets[fronts] // blocks.BLOCK_BYTES
        is_boundary = (np.diff(fronts) > 1) | (np.diff(block_indices) > 0)
        return np.split(fronts, np.flatnonzero(is_boundary) + 1)

    def estimate_peak_bytes(self, thread_count: int, is_in_memory: bool) -> int:
        """Return the peak memory of the factorization.

        That is the whole factor if `is_in_memory`, and otherwise the chunks in use, plus the update
        matrices that have not yet been added into their parents.
        """
        # The appended zero is the size for the child index -1.
        allocated_sizes = np.r_[self.tree.update_sizes**2, 0]
        freed_sizes = allocated_sizes[self.tree.children].sum(axis=1)

        def compute_peak_size(fronts: Array) -> int:
            pending_sizes = np.cumsum(allocated_sizes[fronts] - freed_sizes[fronts])
            return int((pending_sizes + freed_sizes[fronts]).max())

        root_size = sum(int(allocated_sizes[subtree[-1]]) for subtree in self.subtrees)
        concurrent_size = sum(sorted(map(compute_peak_size, self.subtrees))[-thread_count:])
        update_bytes = 8 * (root_size + max(concurrent_size, compute_peak_size(self.top_fronts)))
        if is_in_memory:
            return self.factor_bytes + update_bytes
        chunk_bytes = blocks.BLOCK_BYTES + 8 * int(np.diff(self.offsets).max())
        return (thread_count + 2) * chunk_bytes + update_bytes
