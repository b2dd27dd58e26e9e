"""Rank-based quality metrics: trustworthiness, continuity and the R_NX curve."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Rows
from scalable_isomap.diagnostics.inputs import validate_embedding
from scalable_isomap.diagnostics.rank_search import (
    MAX_TASK_COUNT,
    RowSubset,
    compute_ranks,
    find_query_neighbors,
    sort_query_neighbors,
)
from scalable_isomap.diagnostics.sampling import compute_sample_size, sample_indices
from scalable_isomap.diagnostics.sparse_distances import is_very_sparse
from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import BLOCK_BYTES
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

#: Up to this row count every row is a query, and R_NX is computed for every k.
MAX_EXACT_ROWS = 3000
#: Number of query rows above `MAX_EXACT_ROWS`.
DEFAULT_QUERY_COUNT = 1000
#: Above `MAX_EXACT_ROWS`, R_NX is computed from neighbor lists of this length.
RNX_NEIGHBOR_COUNT = 128
#: Each further level of the R_NX curve searches this many times fewer rows.
RNX_SUBSAMPLING_FACTOR = 8


class Estimate(float):
    """A `float` that carries the standard error of the sample that it was computed from.

    Attributes
    ----------
    error : float
        The standard error. It is 0 if the value is exact.
    """

    error: float = 0.0

    @classmethod
    def from_sample(cls, values: Array, population_size: int) -> Self:
        """Estimate a population mean, with the finite population correction.

        Parameters
        ----------
        values : ndarray of shape (n_values,)
            A sample that was drawn without replacement.
        population_size : int
            The size of the population.

        Returns
        -------
        Estimate
            The sample mean and its standard error.
        """
        count = len(values)
        estimate = cls(values.mean())
        estimate.error = float(values.std(ddof=1) * np.sqrt((1 - count / population_size) / count))
        return estimate


@dataclass(frozen=True)
class RnxCurve:
    """The result of `rnx_curve`.

    Attributes
    ----------
    ks : ndarray of shape (n_sizes,)
        Neighborhood sizes, in ascending order.
    values : ndarray of shape (n_sizes,)
        R_NX at each size: 1 if all neighbors are preserved, and 0 for a random embedding.
    area : Estimate
        The normalized area under the curve over log k.
    """

    ks: Array
    values: Array
    area: Estimate


def trustworthiness(
    X: Any,
    Y: Any,
    *,
    n_neighbors: int = 5,
    n_queries: int | None = None,
    random_state: int = 0,
    memory_limit: int | str = "auto",
    n_jobs: int | None = -1,
) -> Estimate:
    r"""Measure to what extent neighbors in the embedding are also neighbors in the input.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The input.
    Y : array-like of shape (n_samples, n_components)
        The embedding of `X`. Rows with non-finite coordinates are ignored.
    n_neighbors : int, default=5
        The neighborhood size k. It must be less than ``n_samples / 2``.
    n_queries : int, optional
        Number of sampled rows that are ranked against all rows. The default is every row up to
        3,000 rows. Above that it is 1,000, or fewer if `X` is very wide.
    random_state : int, default=0
        Seed of the query sample.
    memory_limit : str or int, default="auto"
        Maximum memory of the whole process, such as "2GB".
    n_jobs : int, default=-1
        Number of threads. -1 uses one for each core.

    Returns
    -------
    Estimate
        From 0 to 1, which is perfect, with the standard error of the sample as `error`.

    Notes
    -----
    Let :math:`N_k^Y(i)` be the k nearest neighbors of row :math:`i` in the embedding, and
    :math:`r_X(i, j)` the rank of :math:`j` among the neighbors of :math:`i` in the input:

    .. math:: T(k) = 1 - \frac{2}{n k (2 n - 3 k - 1)}
              \sum_{i=1}^{n} \sum_{j \in N_k^Y(i)} \max(0, r_X(i, j) - k).

    Distances are Euclidean, and tied rows share the lowest rank.

    References
    ----------
    J. Venna and S. Kaski, "Neighborhood preservation in nonlinear projection methods: an
    experimental study", ICANN, 2001.
    """
    settings = Settings(memory_limit=memory_limit, n_jobs=n_jobs)
    input_space, embedded_space, queries = _prepare_spaces(
        X, Y, n_queries, n_neighbors, random_state, settings
    )
    return _compute_rank_score(embedded_space, input_space, queries, n_neighbors)


def continuity(
    X: Any,
    Y: Any,
    *,
    n_neighbors: int = 5,
    n_queries: int | None = None,
    random_state: int = 0,
    memory_limit: int | str = "auto",
    n_jobs: int | None = -1,
) -> Estimate:
    r"""Measure to what extent neighbors in the input remain neighbors in the embedding.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The input.
    Y : array-like of shape (n_samples, n_components)
        The embedding of `X`. Rows with non-finite coordinates are ignored.
    n_neighbors : int, default=5
        The neighborhood size k. It must be less than ``n_samples / 2``.
    n_queries : int, optional
        Number of sampled rows that are ranked against all rows, as in `trustworthiness`.
    random_state : int, default=0
        Seed of the query sample.
    memory_limit : str or int, default="auto"
        Maximum memory of the whole process, such as "2GB".
    n_jobs : int, default=-1
        Number of threads. -1 uses one for each core.

    Returns
    -------
    Estimate
        From 0 to 1, which is perfect, with the standard error of the sample as `error`.

    Notes
    -----
    It is `trustworthiness` with the two spaces exchanged:

    .. math:: C(k) = 1 - \frac{2}{n k (2 n - 3 k - 1)}
              \sum_{i=1}^{n} \sum_{j \in N_k^X(i)} \max(0, r_Y(i, j) - k).

    References
    ----------
    J. Venna and S. Kaski, "Neighborhood preservation in nonlinear projection methods: an
    experimental study", ICANN, 2001.
    """
    settings = Settings(memory_limit=memory_limit, n_jobs=n_jobs)
    input_space, embedded_space, queries = _prepare_spaces(
        X, Y, n_queries, n_neighbors, random_state, settings
    )
    return _compute_rank_score(input_space, embedded_space, queries, n_neighbors)


def rnx_curve(
    X: Any,
    Y: Any,
    *,
    n_queries: int | None = None,
    random_state: int = 0,
    memory_limit: int | str = "auto",
    n_jobs: int | None = -1,
) -> RnxCurve:
    r"""Measure the chance-corrected fraction of preserved neighbors at every neighborhood size.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The input.
    Y : array-like of shape (n_samples, n_components)
        The embedding of `X`. Rows with non-finite coordinates are ignored.
    n_queries : int, optional
        Number of sampled rows whose neighbors are compared, as in `trustworthiness`.
    random_state : int, default=0
        Seed of the query sample and of the subsamples.
    memory_limit : str or int, default="auto"
        Maximum memory of the whole process, such as "2GB".
    n_jobs : int, default=-1
        Number of threads. -1 uses one for each core.

    Returns
    -------
    RnxCurve
        The curve and the area under it.

    Notes
    -----
    With :math:`Q_{NX}(k)` the mean fraction of a row's k nearest neighbors that both spaces share,

    .. math:: R_{NX}(k) = \frac{(n - 1) Q_{NX}(k) - k}{n - 1 - k}, \qquad
              \text{area} = \frac{\sum_{k=1}^{n-2} R_{NX}(k) / k}{\sum_{k=1}^{n-2} 1 / k}.

    Above 3,000 rows, values for k over 128 are estimated on random subsamples of the rows, and
    ``area.error`` does not include the error of that.

    References
    ----------
    J. A. Lee, D. H. Peluffo-Ordóñez and M. Verleysen, "Multi-scale similarities in stochastic
    neighbour embedding: reducing dimensionality while preserving local structure",
    Neurocomputing 169, 2015.
    """
    settings = Settings(memory_limit=memory_limit, n_jobs=n_jobs)
    input_space, embedded_space, queries = _prepare_spaces(
        X, Y, n_queries, None, random_state, settings
    )
    row_count = len(input_space)
    ks, overlaps = _compute_multiscale_overlaps(input_space, embedded_space, queries, random_state)
    scores = ((row_count - 1) * overlaps - ks) / (row_count - 1 - ks)
    # Each k represents the integers j after the previous k, and each j has the weight 1 / j.
    weights = np.diff(np.cumsum(1 / np.arange(1, ks[-1] + 1))[ks - 1], prepend=0)
    area = Estimate.from_sample(scores @ weights / weights.sum(), row_count)
    return RnxCurve(ks, scores.mean(axis=0), area)


def _prepare_spaces(
    X: Any, Y: Any, n_queries: int | None, k: int | None, seed: int, settings: Settings
) -> tuple[RowSubset, RowSubset, Array]:
    """Return `X` and `Y` without the rows where `Y` is not finite, and the query indices.

    This reserves the memory for lists of `k` neighbors, or for an R_NX curve if `k` is None.
    """
    if n_queries is not None and n_queries < 2:
        raise InputError(f"n_queries must be at least 2, got {n_queries}")
    rows = as_rows(X)
    embedded_rows = as_rows(Y)
    context = ExecutionContext(settings)
    query_count = _choose_query_count(len(rows), rows.shape[1], n_queries)
    context.reserve_memory([_estimate_resources(rows, embedded_rows, query_count, k)])
    rows, embedding, finite_indices = validate_embedding(rows, embedded_rows)
    row_count = len(finite_indices)
    query_count = _choose_query_count(row_count, rows.shape[1], n_queries)
    return (
        RowSubset(rows, finite_indices, context.thread_executor),
        RowSubset(as_rows(embedding), finite_indices, context.thread_executor),
        sample_indices(row_count, query_count, seed),
    )


def _choose_query_count(row_count: int, column_count: int, n_queries: int | None) -> int:
    if n_queries is None and row_count > MAX_EXACT_ROWS:
        n_queries = compute_sample_size(column_count, DEFAULT_QUERY_COUNT)
    return min(n_queries or row_count, row_count)


def _estimate_resources(
    rows: Rows, embedding: Rows, query_count: int, k: int | None
) -> ResourceEstimate:
    """Estimate the memory of a rank measure, from the shapes of its arguments."""
    row_count = len(rows)
    # A stored value of a sparse row takes about as much as two dense ones.
    column_count = rows.row_bytes / 4 if is_very_sparse(rows) else rows.shape[1]
    resident_bytes: float = row_count * (8 + embedding.shape[1]) + 24 * query_count * column_count
    if not embedding.is_in_memory:
        resident_bytes += row_count * embedding.row_bytes
    if k is None:
        # A permutation, the candidates and their input rows, and then a full sort of a few rows.
        is_exact = row_count <= MAX_EXACT_ROWS
        sorted_count = row_count if is_exact else RNX_NEIGHBOR_COUNT * RNX_SUBSAMPLING_FACTOR
        resident_bytes += 32 * row_count + sorted_count * (12 * column_count + 40 * query_count)
    is_valid = isinstance(k, Integral) and 1 <= k < row_count  # another k is refused later
    list_bytes = 12 * query_count * (k + 1 if k and is_valid else RNX_NEIGHBOR_COUNT)
    block_bytes = min(
        BLOCK_BYTES, 8 * row_count * max(column_count, (1 + rows.is_sparse) * query_count)
    )
    return ResourceEstimate(
        "ranks",
        shared_bytes=resident_bytes + 3 * MAX_TASK_COUNT * list_bytes + 2 * block_bytes,
        thread_bytes=8 * query_count * column_count + 2 * block_bytes + rows.read_bytes,
        hint="lower n_queries",
    )


def _compute_rank_score(
    neighbor_space: RowSubset, rank_space: RowSubset, queries: Array, k: int
) -> Estimate:
    """Score the `k` neighbors in `neighbor_space` by how far their `rank_space` ranks exceed k."""
    row_count = len(neighbor_space)
    if not (isinstance(k, Integral) and 1 <= k < row_count / 2):
        raise InputError(
            f"n_neighbors must be an integer from 1 to under half of the {row_count:,} rows, "
            f"got {k}"
        )
    ranks = compute_ranks(rank_space, queries, find_query_neighbors(neighbor_space, queries, k))
    penalties = np.maximum(ranks - k, 0).sum(axis=1)
    return Estimate.from_sample(1 - 2 * penalties / (k * (2 * row_count - 3 * k - 1)), row_count)


def _compute_multiscale_overlaps(
    input_space: RowSubset, embedded_space: RowSubset, queries: Array, seed: int
) -> tuple[Array, Array]:
    """Return neighborhood sizes k, and each query's Q_NX at those sizes.

    The k nearest rows in a 1 / m subsample approximate the k·m nearest of all rows, which keeps
    the neighbor lists short.
    """
    row_count = len(input_space)
    permutation = np.random.default_rng([seed, 1]).permutation(row_count)
    spaces = (input_space, embedded_space)
    level_ks = [np.zeros(1, np.int64)]
    level_overlaps = []
    subsample_size = row_count
    max_sorted_rows = MAX_EXACT_ROWS
    while True:
        is_last_level = subsample_size <= max_sorted_rows
        candidates = np.sort(permutation[:subsample_size])
        input_neighbors, embedded_neighbors = (
            sort_query_neighbors(space, queries, candidates)
            if is_last_level
            else find_query_neighbors(space, queries, RNX_NEIGHBOR_COUNT, candidates)
            for space in spaces
        )
        ks = np.arange(1, input_neighbors.shape[1] + 1) * (row_count - 1) // (subsample_size - 1)
        is_new = ks > level_ks[-1][-1]
        level_ks.append(ks[is_new])
        level_overlaps.append(
            _compute_prefix_overlaps(input_neighbors, embedded_neighbors, row_count)[:, is_new]
        )
        if is_last_level:
            return np.concatenate(level_ks[1:]), np.hstack(level_overlaps)
        subsample_size //= RNX_SUBSAMPLING_FACTOR
        max_sorted_rows = RNX_NEIGHBOR_COUNT * RNX_SUBSAMPLING_FACTOR


def _compute_prefix_overlaps(first_lists: Array, second_lists: Array, row_count: int) -> Array:
    """Return, for each pair of lists and each k, the shared fraction of their first k entries."""
    length = first_lists.shape[1]
    second_positions = np.full(row_count, length)  # `length` marks a row that is not in the list
    overlaps = np.empty(first_lists.shape)
    for query, (first, second) in enumerate(zip(first_lists, second_lists, strict=True)):
        second_positions[second] = np.arange(length)
        later_positions = np.maximum(second_positions[first], np.arange(length))
        overlaps[query] = np.bincount(later_positions, minlength=length)[:length].cumsum()
        second_positions[second] = length
    overlaps /= np.arange(1, length + 1)
    return overlaps
