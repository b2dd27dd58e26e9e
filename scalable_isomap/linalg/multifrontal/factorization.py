"""The numeric multifrontal factorization: Cholesky for a symmetric matrix, and otherwise LU.

Each front is a dense matrix [[P, R], [Cᵀ, S]] over its pivots and its update indices. Eliminating
P leaves the update matrix S - CᵀP⁻¹R, which is added into the parent's front. P, R and C are
stored consecutively, each in Fortran order. A symmetric front fills only the upper triangles of P
and S, and has no C.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.typed import List
from scipy.sparse import csr_array

from scalable_isomap.linalg.multifrontal import lapack
from scalable_isomap.linalg.multifrontal.dissection import invert_permutation
from scalable_isomap.linalg.multifrontal.lapack import INFO, PIVOT_COUNT, UPDATE_SIZE, get_address
from scalable_isomap.linalg.multifrontal.substitution import FactorStructure, substitute_fronts
from scalable_isomap.linalg.multifrontal.symbolic import SymbolicFactorization
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.executor import ThreadExecutor, serial_blas
from scalable_isomap.runtime.jit import as_unsigned, inner_kernel, kernel

#: A solve with a smaller factor finishes before threads could help.
MIN_PARALLEL_FACTOR_BYTES = 2**26

#: A CSR matrix's `indptr`, `indices` and `data`.
type CsrArrays = tuple[Array, Array, Array]


class FactorChunk(NamedTuple):
    """A range of consecutive fronts, and their blocks of the factor."""

    fronts: Array
    values: BlockArray


class MultifrontalFactor:
    """The factorization of `matrix` plus `diagonal`. A singular pivot block raises LinAlgError.

    Each finished chunk of the factor is passed to `store_chunk`, which may write it to disk.
    """

    def __init__(
        self,
        matrix: csr_array,
        diagonal: Array,
        symbolic: SymbolicFactorization,
        threads: ThreadExecutor,
        store_chunk: Callable[[Array], BlockArray],
    ) -> None:
        tree = symbolic.tree
        offsets = symbolic.offsets
        self.permutation = tree.permutation
        self.is_symmetric = symbolic.is_symmetric
        self.structure = (tree.pivot_indptr, tree.update_indptr, tree.update_indices, offsets)
        #: LAPACK's 1-based `ipiv` of each front, concatenated.
        self.row_swaps = np.zeros(len(self.permutation), np.int32)
        rows = _to_csr_arrays(matrix)
        columns = rows if self.is_symmetric else _to_csr_arrays(matrix.T.tocsr())
        positions = invert_permutation(self.permutation)
        updates = _make_update_list(len(tree.children))
        store_lock = threading.Lock()

        def factorize_fronts(fronts: Array) -> list[FactorChunk]:
            chunks = []
            for chunk_fronts in symbolic.split_into_chunks(fronts):
                values = np.zeros(offsets[chunk_fronts[-1] + 1] - offsets[chunk_fronts[0]])
                is_nonsingular = _eliminate_fronts(
                    fronts=chunk_fronts,
                    is_symmetric=self.is_symmetric,
                    rows=rows,
                    columns=columns,
                    diagonal=diagonal,
                    permutation=self.permutation,
                    positions=positions,
                    structure=self.structure,
                    children=tree.children,
                    values=values,
                    row_swaps=self.row_swaps,
                    updates=updates,
                    scalars=lapack.make_scalar_buffer(),
                )
                if not is_nonsingular:
                    raise np.linalg.LinAlgError("the matrix is singular")
                with store_lock:
                    stored = store_chunk(values) if len(values) else BlockArray.from_array(values)
                chunks.append(FactorChunk(chunk_fronts, stored))
            return chunks

        self.subtree_chunks: list[list[FactorChunk]] = (
            threads.map(factorize_fronts, symbolic.subtrees) if symbolic.subtrees else []
        )
        self.top_chunks = factorize_fronts(symbolic.top_fronts)
        self.threads = (
            threads if symbolic.factor_bytes >= MIN_PARALLEL_FACTOR_BYTES else ThreadExecutor(1)
        )

    @serial_blas
    def solve(self, vector: Array, transposed: bool = False) -> Array:
        """Return x with Ax = `vector`, or with Aᵀx = `vector` if `transposed`.

        Forward substitution runs from the leaves to the root, and backward substitution returns.
        """
        permuted = vector[self.permutation]
        substitute = partial(self._substitute_chunks, vector=permuted, transposed=transposed)
        substitute_forward = partial(substitute, is_forward=True)
        substitute_backward = partial(substitute, is_forward=False)
        for positions, updates in self.threads.map(substitute_forward, self.subtree_chunks):
            permuted[positions] += updates
        substitute_forward(self.top_chunks)
        substitute_backward(self.top_chunks)
        self.threads.map(substitute_backward, self.subtree_chunks)
        solution = np.empty(len(vector))
        solution[self.permutation] = permuted
        return solution

    def _substitute_chunks(
        self, chunks: list[FactorChunk], vector: Array, is_forward: bool, transposed: bool
    ) -> tuple[Array, Array]:
        """Apply one subtree's forward or backward substitution to `vector`, in place.

        Returns the update indices of the subtree's root, which other subtrees share, and the values
        that the caller must add to `vector` there.
        """
        pivot_indptr, update_indptr, update_indices, _ = self.structure
        root = chunks[-1].fronts[-1]
        shared_positions = update_indices[update_indptr[root] : update_indptr[root + 1]]
        shared_updates = np.empty(len(vector))
        shared_updates[shared_positions] = 0
        for chunk in chunks if is_forward else chunks[::-1]:
            substitute_fronts(
                fronts=chunk.fronts,
                is_forward=is_forward,
                is_symmetric=self.is_symmetric,
                transposed=transposed,
                structure=self.structure,
                values=chunk.values[:],
                row_swaps=self.row_swaps,
                vector=vector,
                shared_start=pivot_indptr[root + 1],
                shared_updates=shared_updates,
            )
        return shared_positions, shared_updates[shared_positions]


def _to_csr_arrays(matrix: csr_array) -> CsrArrays:
    """Return the matrix's arrays with fixed index types, so that the kernels compile only once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


@kernel
def _make_update_list(front_count: int) -> Any:
    """Return a typed list with an empty slot for each front's update matrix."""
    updates = List()
    empty = np.empty(0)
    for _ in range(front_count):
        updates.append(empty)
    return updates


@kernel
def _eliminate_fronts(
    fronts: Array,
    is_symmetric: bool,
    rows: CsrArrays,
    columns: CsrArrays,
    diagonal: Array,
    permutation: Array,
    positions: Array,
    structure: FactorStructure,
    children: Array,
    values: Array,
    row_swaps: Array,
    updates: Any,
    scalars: Array,
) -> bool:
    """Assemble and factorize the consecutive `fronts` into `values`. Return False if singular.

    Each front's update matrix stays in `updates` until its parent has added it.
    """
    pivot_indptr, update_indptr, update_indices, offsets = structure
    # Each position's index in the current front: the pivots first, and then the update indices.
    local_indices = np.empty(len(permutation), np.int32)
    base_offset = offsets[fronts[0]]
    for front in fronts:
        start = pivot_indptr[front]
        pivot_count = pivot_indptr[front + 1] - start
        update_positions = update_indices[update_indptr[front] : update_indptr[front + 1]]
        update_size = len(update_positions)
        for index in range(pivot_count):
            local_indices[start + index] = index
        for index in range(update_size):
            local_indices[update_positions[index]] = pivot_count + index
        blocks = values[offsets[front] - base_offset : offsets[front + 1] - base_offset]
        update = np.zeros(update_size**2)
        updates[front] = update

        for index in range(pivot_count):
            row = permutation[start + index]
            blocks[index * pivot_count + index] = diagonal[row]
            _scatter_row(rows, row, positions, start, local_indices, blocks, index, pivot_count)
            if not is_symmetric:
                _scatter_row(
                    matrix=columns,
                    row=row,
                    positions=positions,
                    min_position=start + pivot_count,
                    local_indices=local_indices,
                    blocks=blocks,
                    offset=index + pivot_count * update_size,
                    stride=pivot_count,
                )
        for child in children[front]:
            if child >= 0:
                child_positions = update_indices[update_indptr[child] : update_indptr[child + 1]]
                _add_child_update(
                    child_update=updates[child],
                    indices=local_indices[child_positions],
                    is_symmetric=is_symmetric,
                    pivot_count=pivot_count,
                    update_size=update_size,
                    blocks=blocks,
                    update=update,
                )
                updates[child] = np.empty(0)
        scalars[PIVOT_COUNT // 4] = pivot_count
        scalars[UPDATE_SIZE // 4] = update_size
        if pivot_count and not _factorize_front(
            is_symmetric, blocks, row_swaps[start:], update, scalars
        ):
            return False
    return True


@inner_kernel
def _scatter_row(
    matrix: CsrArrays,
    row: int,
    positions: Array,
    min_position: int,
    local_indices: Array,
    blocks: Array,
    offset: int,
    stride: int,
) -> None:
    """Add the row's entries from `min_position` on to `blocks[offset + stride * local index]`."""
    indptr, indices, data = matrix
    for entry in range(indptr[row], indptr[row + 1]):
        position = positions[as_unsigned(indices[as_unsigned(entry)])]
        if position >= min_position:
            blocks[as_unsigned(offset + stride * local_indices[as_unsigned(position)])] += data[
                as_unsigned(entry)
            ]


@inner_kernel
def _add_child_update(
    child_update: Array,
    indices: Array,
    is_symmetric: bool,
    pivot_count: int,
    update_size: int,
    blocks: Array,
    update: Array,
) -> None:
    """Extend-add `child_update`, whose rows and columns have the ascending local `indices`."""
    size = len(indices)
    pivot_stop = 0
    while pivot_stop < size and indices[pivot_stop] < pivot_count:
        pivot_stop += 1
    for column in range(size):
        index = indices[column]
        stop = column + 1 if is_symmetric else size
        for row in range(min(pivot_stop, stop)):  # blocks P and R
            blocks[as_unsigned(index * pivot_count + indices[row])] += child_update[
                as_unsigned(column * size + row)
            ]
        if index >= pivot_count:  # block S
            offset = (index - pivot_count) * update_size - pivot_count
            for row in range(as_unsigned(pivot_stop), as_unsigned(stop)):
                update[as_unsigned(offset + indices[row])] += child_update[
                    as_unsigned(column * size) + row
                ]
        else:  # block C
            for row in range(pivot_stop, stop):
                target = as_unsigned(
                    (update_size + indices[as_unsigned(row)]) * pivot_count + index
                )
                blocks[target] += child_update[as_unsigned(column * size + row)]


@inner_kernel
def _factorize_front(
    is_symmetric: bool, blocks: Array, row_swaps: Array, update: Array, scalars: Array
) -> bool:
    """Eliminate an assembled front's pivots in place. Return False if P is singular.

    Cholesky leaves U, where P = UᵀU, and U⁻ᵀR. LU leaves the factors of P, then P⁻¹R and C.
    """
    pivot_count = scalars[PIVOT_COUNT // 4]
    update_size = scalars[UPDATE_SIZE // 4]
    # These variables are addresses. P is m × m, R and C are m × n, and S is n × n.
    p = get_address(blocks, 0)
    r = get_address(blocks, pivot_count * pivot_count)
    c = get_address(blocks, pivot_count * (pivot_count + update_size))
    s = get_address(update, 0)
    swaps = get_address(row_swaps, 0)
    base = get_address(scalars, 0)
    m = base + PIVOT_COUNT
    n = base + UPDATE_SIZE
    info = base + INFO
    one = base + lapack.ONE
    minus_one = base + lapack.MINUS_ONE
    no = base + lapack.NO
    transposed = base + lapack.TRANSPOSED
    upper = base + lapack.UPPER
    left = base + lapack.LEFT

    if is_symmetric:
        lapack.potrf(upper, m, p, m, info)
    else:
        lapack.getrf(m, m, p, m, swaps, info)
    if scalars[INFO // 4] != 0:
        return False
    if update_size and is_symmetric:
        lapack.trsm(left, upper, transposed, no, m, n, one, p, m, r, m)
        lapack.syrk(upper, transposed, n, m, minus_one, r, m, one, s, n)
    elif update_size:
        lapack.getrs(no, m, n, p, m, swaps, r, m, info)
        lapack.gemm(transposed, no, n, n, m, minus_one, c, m, r, m, one, s, n)
    return True
