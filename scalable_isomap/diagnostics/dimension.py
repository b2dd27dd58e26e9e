"""Intrinsic dimension, estimated from nearest-neighbor distances."""

from typing import Any

import numpy as np

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.diagnostics.inputs import is_model, open_temporary_context, prepare_model
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.errors import InputError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.neighbors.products import find_nearest_rows
from scalable_isomap.neighbors.search import find_exact_neighbors
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: A larger k is more biased by boundary and curvature, and a smaller k by noise.
DEFAULT_NEIGHBOR_COUNT = 10
#: With this many query rows the standard error is 2% for TwoNN, and 0.7% for Levina-Bickel.
MAX_QUERY_COUNT = 2048
#: Wide query rows are limited to this many bytes in total, down to `MIN_QUERY_COUNT` rows.
MAX_QUERY_BYTES = 2**25
#: `MAX_QUERY_BYTES` never reduces the queries below this count.
MIN_QUERY_COUNT = 256
#: Data is noise if its dimension is at least this fraction of its dimension after shuffling.
NOISE_DIMENSION_FRACTION = 0.93
#: From this dimension on the estimates have a high variance, so a lower fraction applies.
HIGH_DIMENSION = 25
#: Replaces `NOISE_DIMENSION_FRACTION` from `HIGH_DIMENSION` on.
HIGH_NOISE_DIMENSION_FRACTION = 0.5


def intrinsic_dimension(X: Any, *, estimator: str = "levina-bickel", **parameters: Any) -> float:
    r"""Estimate the dimension of the manifold on which the distinct rows of `X` lie.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), fitted estimator or path
        The input, or a model whose neighbor lists are reused. A model of prototypes searches the
        rows that it keeps.
    estimator : {"levina-bickel", "twonn"}, default="levina-bickel"
        The maximum-likelihood estimator from `n_neighbors` neighbors, or from two.
    **parameters
        Estimator parameters, such as `n_neighbors` (default 10), `metric` or `memory_limit`.

    Returns
    -------
    float
        The estimate, which is not rounded. NaN if the distances do not determine it.

    Notes
    -----
    Let :math:`T_j(x)` be the distance from :math:`x` to its j-th neighbor. Over :math:`m` sampled
    rows, averaging the inverse estimates as MacKay and Ghahramani recommend,

    .. math:: \hat d = \left[\frac{1}{m (k - 1)} \sum_{i=1}^{m} \sum_{j=1}^{k-1}
              \log \frac{T_k(x_i)}{T_j(x_i)}\right]^{-1}.

    TwoNN is the case :math:`k = 2`.

    References
    ----------
    E. Levina and P. J. Bickel, "Maximum likelihood estimation of intrinsic dimension", NIPS, 2004.

    D. J. C. MacKay and Z. Ghahramani, "Comments on 'Maximum likelihood estimation of intrinsic
    dimension' by E. Levina and P. Bickel", 2005.

    E. Facco, M. d'Errico, A. Rodriguez and A. Laio, "Estimating the intrinsic dimension of
    datasets by a minimal neighborhood information", Scientific Reports 7, 2017.
    """
    if estimator not in ("levina-bickel", "twonn"):
        raise InputError(f"estimator must be 'levina-bickel' or 'twonn', got {estimator!r}")
    parameters = {"n_neighbors": DEFAULT_NEIGHBOR_COUNT} | parameters
    with open_temporary_context(parameters, X) as (context, settings):
        k = 2 if estimator == "twonn" else settings.n_neighbors
        if not isinstance(k, int | np.integer) or k < 2:
            raise InputError(f"n_neighbors must be an integer of at least 2, got {k!r}")
        seed = settings.random_state
        if is_model(X):
            model = prepare_model(context, X)
            if model.quantization is None:
                return estimate_graph_dimension(context, model.graph, k, seed)
            index = model.row_index
        else:
            index = index_rows(context, as_rows(X), settings)
        return _estimate_from_distances(_sample_neighbor_distances(context, index, k, seed))


def estimate_graph_dimension(
    context: ExecutionContext,
    neighbor_graph: NeighborGraph,
    k: int = DEFAULT_NEIGHBOR_COUNT,
    seed: int = 0,
) -> float:
    """Estimate the intrinsic dimension from a graph's neighbor lists, or else by a new search.

    Return NaN if the lists vary in length (pruned or by radius) and the index stores no rows.
    """
    neighbors = neighbor_graph.neighbors
    if (neighbors.k or 0) >= 2:
        # Stored lists need no search, so a larger sample is affordable.
        nodes = sample_indices(len(neighbors), 8 * MAX_QUERY_COUNT, seed)
        return _estimate_from_distances(neighbors.distances.take(nodes)[:, :k])
    if not neighbor_graph.index.stores_rows:
        return np.nan
    return _estimate_from_distances(
        _sample_neighbor_distances(context, neighbor_graph.index, k, seed)
    )


def estimate_prototype_dimension(
    context: ExecutionContext, index: NeighborIndex, seed: int
) -> float:
    """Estimate the intrinsic dimension at the scale of the prototypes in `index`.

    Prototypes are more evenly spaced than random rows, which biases the maximum-likelihood
    estimate upward. The growth of the radius from k / 2 to k neighbors is much less affected.
    """
    distances = _sample_neighbor_distances(context, index, DEFAULT_NEIGHBOR_COUNT, seed)
    k = distances.shape[1]
    half_k = (k + 1) // 2
    distances = distances[distances[:, half_k - 1] > 0]
    log_ratios = np.log(distances[:, -1] / distances[:, half_k - 1])
    return float(np.log(k / half_k) / log_ratios.mean()) if log_ratios.any() else np.nan


def is_unstructured(values: Array) -> bool:
    """Return whether permuting each column independently barely raises the intrinsic dimension."""
    values = values[sample_indices(len(values), MAX_QUERY_COUNT, seed=0)]
    shuffled = np.random.default_rng(0).permuted(values, axis=0)
    dimension = _estimate_sample_dimension(values)
    is_low = dimension < HIGH_DIMENSION
    fraction = NOISE_DIMENSION_FRACTION if is_low else HIGH_NOISE_DIMENSION_FRACTION
    return bool(dimension >= fraction * _estimate_sample_dimension(shuffled))


def _estimate_sample_dimension(values: Array) -> float:
    """Estimate the intrinsic dimension of an in-memory sample by brute-force search."""
    k = min(DEFAULT_NEIGHBOR_COUNT + 1, len(values))  # each row finds itself first
    squared_distances = find_nearest_rows(np.ascontiguousarray(values), values, k).distances
    return _estimate_from_distances(np.sqrt(squared_distances[:, 1:]))


def _sample_neighbor_distances(
    context: ExecutionContext, index: NeighborIndex, k: int, seed: int
) -> Array:
    """Return the exact distances from a random sample of nodes to their k nearest neighbors."""
    query_count = max(MAX_QUERY_BYTES // int(index.row_bytes), MIN_QUERY_COUNT)
    queries = sample_indices(len(index), min(MAX_QUERY_COUNT, query_count), seed)
    return find_exact_neighbors(
        context, index, queries.astype(np.int32), min(k, len(index) - 1)
    ).distances


def _estimate_from_distances(distances: Array) -> float:
    """Return the maximum-likelihood dimension for rows of ascending neighbor distances.

    In d dimensions, the log ratio of the k-th distance to a smaller one has the mean 1 / d.
    """
    is_usable = (distances[:, 0] > 0) & np.isfinite(distances[:, -1])
    distances = distances[is_usable].astype(np.float64)
    log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
    return float(1 / log_ratios.mean()) if log_ratios.any() else np.nan
