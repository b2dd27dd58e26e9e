"""Assembling the nodes' local models into one sparse matrix."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from scalable_isomap.methods.lle.variants import LocalModelSpec
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.executor import ThreadExecutor
from scalable_isomap.runtime.jit import as_unsigned, kernel

#: The alignment matrix couples neighbors of neighbors, so a row has about this many entries for
#: each neighbor. The fit checks the budget again once it has counted them.
ALIGNMENT_ENTRIES_PER_NEIGHBOR = 3.5


def assemble_residual_matrix(neighbors: NeighborLists, weights: BlockArray) -> csr_array:
    """Return standard LLE's I - W, which maps coordinates to their reconstruction residuals."""
    # Pruning can empty a node's list, and its row must still sum to zero.
    has_neighbors = np.diff(neighbors.get_indptr(slice(0, len(neighbors)))) > 0
    return diags_array(has_neighbors.astype(float), format="csr") - neighbors.to_csr(weights[:])


def estimate_assembly_bytes(size: ProblemSize, model_bytes: float) -> float:
    """Return the memory that `assemble_alignment_matrix` needs in addition to its result."""
    return 5 * size.estimate_block_bytes(model_bytes, 2)


def assemble_alignment_matrix(
    threads: ThreadExecutor,
    neighbors: NeighborLists,
    models: BlockArray,
    spec: LocalModelSpec,
    is_included: Array,
) -> csr_array:
    """Return the sum of the local matrices of the nodes in the mask `is_included`."""
    node_count = len(neighbors)
    neighbor_counts = np.diff(neighbors.get_indptr(slice(0, node_count)))
    offsets = spec.compute_offsets(neighbor_counts)
    is_included = is_included & (neighbor_counts >= spec.min_neighbor_count)
    adjacency = neighbors.to_csr(np.repeat(is_included, neighbor_counts))
    matrix = _allocate_alignment_matrix(threads, adjacency)
    list_heads = np.zeros(node_count, np.int32)
    entry_by_column = np.empty(node_count, np.int64)
    for block in Blocks.from_row_bytes(node_count, models.nbytes / node_count / 2):
        start, stop = offsets[[block.start, block.stop]].tolist()
        _add_local_matrices(
            first_node=block.start,
            neighbor_indptr=adjacency.indptr[block.start : block.stop + 1],
            neighbor_indices=adjacency.indices,
            is_included=is_included[block],
            models=models[start:stop],
            offsets=offsets[block] - start,
            indptr=matrix.indptr,
            indices=matrix.indices,
            data=matrix.data,
            list_heads=list_heads,
            entry_by_column=entry_by_column,
        )
    matrix.eliminate_zeros()
    return matrix


def _allocate_alignment_matrix(threads: ThreadExecutor, adjacency: csr_array) -> csr_array:
    """Return a matrix with an explicit zero for each pair of nodes that share a neighborhood."""
    node_count = adjacency.shape[0]
    membership = adjacency + eye_array(node_count, dtype=bool, format="csr")
    transposed = membership.T.tocsr()
    blocks = list(Blocks.from_row_bytes(node_count, 16 * membership.nnz / node_count))
    pattern = vstack(threads.map(lambda block: transposed[block] @ membership, blocks))
    return csr_array((np.zeros(pattern.nnz), pattern.indices, pattern.indptr), pattern.shape)


@kernel
def _add_local_matrices(
    first_node: int,
    neighbor_indptr: Array,
    neighbor_indices: Array,
    is_included: Array,
    models: Array,
    offsets: Array,
    indptr: Array,
    indices: Array,
    data: Array,
    list_heads: Array,
    entry_by_column: Array,
) -> None:
    """Add a block's local matrices into the CSR matrix (`indptr`, `indices`, `data`).

    The rows of the local matrices are put in one linked list for each matrix row that they add to,
    so that each matrix row's columns are indexed only once. `list_heads` and `entry_by_column` are
    scratch, with an entry for each node. `list_heads` is all zeros on entry and on exit.
    """
    max_link_count = neighbor_indptr[-1] - neighbor_indptr[0] + len(is_included)
    # A link holds a center, a row of its local matrix, and the next link. Link 0 ends a list.
    links = np.empty((max_link_count + 1, 3), np.int32)
    rows = np.empty(max_link_count, np.int32)
    link_count = 0
    row_count = 0
    for center in range(len(is_included)):
        if not is_included[center]:
            continue
        start = neighbor_indptr[center]
        for local_row in range(neighbor_indptr[center + 1] - start + 1):
            row = neighbor_indices[start + local_row - 1] if local_row else first_node + center
            link_count += 1
            links[link_count, 0] = center
            links[link_count, 1] = local_row
            links[link_count, 2] = list_heads[row]
            rows[row_count] = row
            row_count += list_heads[row] == 0
            list_heads[row] = link_count
    for row in rows[:row_count]:
        for entry in range(as_unsigned(indptr[row]), as_unsigned(indptr[row + 1])):
            entry_by_column[as_unsigned(indices[entry])] = entry
        link = list_heads[row]
        list_heads[row] = 0
        while link:
            center = links[link, 0]
            local_row = links[link, 1]
            link = links[link, 2]
            start = neighbor_indptr[center]
            k = neighbor_indptr[center + 1] - start
            offset = offsets[center] + local_row * (k + 1)
            data[entry_by_column[first_node + center]] += models[offset]
            for neighbor in range(k):
                column = as_unsigned(neighbor_indices[as_unsigned(start + neighbor)])
                data[as_unsigned(entry_by_column[column])] += models[
                    as_unsigned(offset + 1 + neighbor)
                ]
