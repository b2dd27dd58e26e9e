"""Metrics of local linear fits: the embedding's Jacobian, and LLE's reconstruction error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.diagnostics.inputs import (
    create_model_context,
    is_model,
    open_temporary_context,
    prepare_model,
    to_dense,
    validate_embedding,
)
from scalable_isomap.diagnostics.sampling import get_stored_column_count, sample_indices
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.inference.row_arrays import resolve_row_indices
from scalable_isomap.methods.lle.alignment import gather_neighborhoods
from scalable_isomap.methods.lle.local_models import DEFAULT_REG, compute_barycentric_weights
from scalable_isomap.methods.lle.method import LLEResult
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.preparation import build_unpruned_graph
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: A radius neighborhood is truncated to this many neighbors.
MAX_RADIUS_NEIGHBORS = 32
#: The reconstruction error is exact up to this row count, and uses a sample of this size above it.
MAX_RECONSTRUCTED_ROWS = 4096
#: A scatter matrix is singular if its smallest eigenvalue is at most this fraction of its largest.
RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class LocalDistortion:
    """The result of `local_distortion`: the SVD of the Jacobian J at each row.

    J maps embedding offsets to input offsets. All values are NaN for a row whose neighbors do not
    span the embedding's dimensions.

    Attributes
    ----------
    stretches : ndarray of shape (n_rows, n_components)
        The singular values of J in descending order: input length per unit of embedded length.
    directions : ndarray of shape (n_rows, n_components, n_components)
        ``directions[row, i]`` is the unit vector in the embedding for ``stretches[row, i]``.
    input_directions : ndarray of shape (n_rows, n_components, n_features) or None
        The corresponding unit vectors in the input space, if they were requested.
    """

    stretches: Array
    directions: Array
    input_directions: Array | None

    @property
    def magnification(self) -> Array:
        """√det(JᵀJ) for each row: input area, or volume, per unit of embedded area."""
        return np.asarray(self.stretches.prod(axis=1))


def local_distortion(
    X: Any, Y: Any = None, *, rows: Any = None, input_directions: bool = False, **parameters: Any
) -> LocalDistortion:
    r"""Estimate the magnification and principal directions of an embedding at each row.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), fitted estimator or path
        The input, or a model whose neighbor graph and embedding are reused.
    Y : array-like of shape (n_samples, n_components), optional
        The embedding of `X`. Required unless `X` is a model.
    rows : array-like, optional
        Indices or a Boolean mask of the rows to evaluate. The default is all rows.
    input_directions : bool, default=False
        Whether to compute the principal directions in the input space too.
    **parameters
        Estimator parameters for the neighbor search, such as `n_neighbors`.

    Returns
    -------
    LocalDistortion
        The singular values and vectors of each row's Jacobian.

    Notes
    -----
    The Jacobian at row :math:`i` is the least-squares fit over its neighbors :math:`N(i)`,

    .. math:: J_i = \arg\min_J \sum_{j \in N(i)} \|(x_j - x_i) - J (y_j - y_i)\|^2,

    and the magnification is :math:`\sqrt{\det(J_i^\top J_i)}`. In a graph of prototypes, a row has
    the Jacobian of its nearest prototype.

    References
    ----------
    C. M. Bishop, M. Svensén and C. K. I. Williams, "Magnification factors for the GTM algorithm",
    IEE Fifth International Conference on Artificial Neural Networks, 1997.
    """
    with open_temporary_context(parameters, X) as (context, settings):
        if Y is None or is_model(X):
            model = prepare_model(context, X, measures_rows=rows is None)
            neighbor_graph = model.graph
            coordinates = model.result.coordinates[:]
        else:
            input_rows, embedding, _ = validate_embedding(X, Y)
            neighbor_graph = build_unpruned_graph(context, input_rows, settings)
            coordinates = embedding[neighbor_graph.index.node_mapping.node_to_row[:]]
        row_to_node = neighbor_graph.index.node_mapping.row_to_node
        if rows is None:
            nodes = row_to_node[:]
        else:
            nodes = row_to_node.take(resolve_row_indices(rows, len(row_to_node)))
        return compute_distortion(context, neighbor_graph, coordinates, nodes, input_directions)


def compute_distortion(
    context: ExecutionContext,
    neighbor_graph: NeighborGraph,
    coordinates: Array,
    nodes: Array,
    with_input_directions: bool = False,
) -> LocalDistortion:
    """Decompose the Jacobian at `nodes`, given the `coordinates` of all nodes.

    A node of -1, which marks an excluded row, gets NaN.
    """
    _require_stored_rows(neighbor_graph)
    index = neighbor_graph.index
    k = _get_neighbor_count(neighbor_graph)
    # In node order, the neighbors of one block are close together in the store.
    nodes, inverse_indices = np.unique(nodes, return_inverse=True)
    shape = (len(nodes), coordinates.shape[1])
    stretches = np.full(shape, np.nan)
    directions = np.full((*shape, shape[1]), np.nan)
    input_directions = None
    if with_input_directions:
        input_directions = np.full((*shape, get_stored_column_count(index)), np.nan)
    order = np.flatnonzero(nodes >= 0)

    def decompose_block(block: slice) -> None:
        block_nodes = nodes[order[block]]
        lists = neighbor_graph.neighbors.get_padded_lists(block_nodes, k)
        neighbor_indices, _ = _replace_padding(lists, block_nodes)
        centers = index.get_rows(block_nodes)
        offsets = np.nan_to_num(coordinates[neighbor_indices] - coordinates[block_nodes, None])
        has_full_rank, inverses = _compute_pseudo_inverses(offsets)
        grams = gather_neighborhoods(index, centers, neighbor_indices).gram_matrices
        eigenvalues, eigenvectors = np.linalg.eigh(inverses @ grams @ inverses.mT)  # of JᵀJ
        singular_values = np.sqrt(np.maximum(eigenvalues[:, ::-1], 0))
        right_vectors = eigenvectors.mT[:, ::-1]
        output_indices = order[block][has_full_rank]
        stretches[output_indices] = singular_values[has_full_rank]
        directions[output_indices] = right_vectors[has_full_rank]
        if input_directions is not None:
            neighbor_rows = to_dense(index.get_rows(neighbor_indices.ravel()))
            neighbor_rows = neighbor_rows.reshape(*neighbor_indices.shape, -1)
            input_offsets = neighbor_rows - to_dense(centers)[:, None].astype(np.float64)
            left_vectors = right_vectors @ inverses @ input_offsets
            left_vectors /= np.where(singular_values, singular_values, 1)[..., None]
            input_directions[output_indices] = left_vectors[has_full_rank]

    blocks = _make_blocks(index, k, len(order))
    context.thread_executor.map(decompose_block, list(blocks))
    return LocalDistortion(
        stretches[inverse_indices],
        directions[inverse_indices],
        None if input_directions is None else input_directions[inverse_indices],
    )


def reconstruction_error(model: Any) -> float:
    r"""Measure the mean squared error of reconstructing each row from its neighbors, as LLE does.

    Parameters
    ----------
    model : fitted estimator or path
        A model of any method that was fitted on rows, not on precomputed distances.

    Returns
    -------
    float
        The error, summed over the columns. Above 4,096 rows it is the mean over that many.

    Notes
    -----
    With LLE's regularized barycenter weights :math:`w_{ij}`, which sum to 1 for each row, it is

    .. math:: \frac{1}{n} \sum_i \Big\| x_i - \sum_{j \in N(i)} w_{ij} x_j \Big\|^2.

    It depends on the input and the neighbor graph, and not on the embedding. For a model of
    prototypes, the neighbors are searched among the rows that it keeps.

    References
    ----------
    S. T. Roweis and L. K. Saul, "Nonlinear dimensionality reduction by locally linear embedding",
    Science 290, 2000.
    """
    return compute_reconstruction_error(prepare_model(create_model_context(model), model))


def compute_reconstruction_error(model: Model) -> float:
    """Return the mean squared barycentric reconstruction error over a sample of the rows."""
    neighbor_graph = model.graph
    _require_stored_rows(neighbor_graph)
    index = model.row_index
    k = _get_neighbor_count(neighbor_graph)
    reg = model.result.reg if isinstance(model.result, LLEResult) else DEFAULT_REG
    nodes = index.node_mapping.row_to_node[:]
    nodes = np.sort(sample_indices(nodes[nodes >= 0], MAX_RECONSTRUCTED_ROWS, seed=0))
    total_error = 0.0
    for block in _make_blocks(index, k, len(nodes)):
        if model.quantization:
            lists = index.find_node_neighbors(
                nodes[block], min(k, len(index) - 1), model.row_search_parameters
            ).indices
        else:
            lists = neighbor_graph.neighbors.get_padded_lists(nodes[block], k)
        neighbor_indices, is_neighbor = _replace_padding(lists, nodes[block])
        neighborhoods = gather_neighborhoods(index, index.get_rows(nodes[block]), neighbor_indices)
        grams = neighborhoods.gram_matrices.copy()  # solving for the weights can overwrite them
        weights = compute_barycentric_weights(neighborhoods, reg, is_neighbor)
        total_error += np.einsum("ni,nij,nj->", weights, grams, weights)
    return float(total_error / len(nodes))


def _compute_pseudo_inverses(offsets: Array) -> tuple[Array, Array]:
    """Return which k × d matrices in `offsets` have rank d, and their pseudo-inverses.

    The inverse of a rank-deficient matrix is finite but meaningless.
    """
    scatter = offsets.mT @ offsets
    eigenvalues = np.linalg.eigvalsh(scatter)
    has_full_rank = eigenvalues[:, 0] > RANK_TOLERANCE * eigenvalues[:, -1]
    scatter[~has_full_rank] = np.eye(offsets.shape[2])
    return has_full_rank, np.linalg.inv(scatter) @ offsets.mT


def _get_neighbor_count(neighbor_graph: NeighborGraph) -> int:
    return neighbor_graph.neighbor_count or MAX_RADIUS_NEIGHBORS


def _replace_padding(lists: Array, nodes: Array) -> tuple[Array, Array]:
    """Return the neighbor `lists` of `nodes`, and the mask of the entries that are not padding.

    The padding of -1 is replaced by the list's own node, whose offset is zero.
    """
    return np.where(lists < 0, nodes[:, None], lists).astype(np.int32), lists >= 0


def _make_blocks(index: NeighborIndex, k: int, node_count: int) -> Blocks:
    """Split `node_count` nodes into blocks sized for their k neighbor rows and Gram matrices."""
    return Blocks.from_row_bytes(node_count, k * index.row_bytes + 16 * k * k)


def _require_stored_rows(neighbor_graph: NeighborGraph) -> None:
    if not neighbor_graph.index.stores_rows:
        raise InputError(
            'this metric needs feature rows, which a fit with metric="precomputed" does not have; '
            "fit on the rows instead of their distances"
        )
