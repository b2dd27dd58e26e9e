"""Correlations between the embedding's coordinates and the input's columns."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.diagnostics.inputs import take_finite_rows, validate_embedding
from scalable_isomap.diagnostics.sampling import compute_sample_size, sample_indices
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.runtime.arrays import Array

#: A coordinate tracks the row sum only if the sum explains more than this fraction of its variance.
MIN_ROW_SUM_R2 = 0.5
#: The row sum is a common factor only if its variance is over this multiple of the sum of the
#: column variances. Otherwise it is an arbitrary direction, which a coordinate follows by chance.
MIN_COMMON_FACTOR_RATIO = 3.5


@dataclass(frozen=True)
class CoordinateCorrelations:
    """The input columns that correlate most with one coordinate; see `explain_coordinates`.

    Attributes
    ----------
    columns : tuple of int
        Zero-based column indices, in descending order of absolute correlation.
    names : tuple of str
        The names of those columns.
    correlations : tuple of float
        Pearson's r between the coordinate and each of those columns.
    sum_correlation : float
        Pearson's r between the coordinate and the row sum.
    tracks_sum : bool
        Whether the row sum is a common factor of the columns that explains most of the coordinate.
    """

    columns: tuple[int, ...]
    names: tuple[str, ...]
    correlations: tuple[float, ...]
    sum_correlation: float
    tracks_sum: bool


def explain_coordinates(
    X: Any, Y: Any, *, names: Sequence[str] | None = None, top: int = 5, random_state: int = 0
) -> list[CoordinateCorrelations]:
    r"""Find the input columns that correlate most with each coordinate of an embedding.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The input.
    Y : array-like of shape (n_samples, n_components)
        The embedding of `X`. Rows with non-finite coordinates are ignored.
    names : sequence of str, optional
        One name for each column of `X`. The default is a data frame's column names, or else the
        column indices.
    top : int, default=5
        Number of columns to list for each coordinate.
    random_state : int, default=0
        Seed of the sample, which has up to 20,000 rows, and fewer if `X` is wide.

    Returns
    -------
    list of CoordinateCorrelations
        One entry for each coordinate of `Y`.

    Warns
    -----
    EmbeddingWarning
        If a coordinate tracks the row sum, such as image brightness or sequencing depth.

    Notes
    -----
    With columns :math:`x_j` and row sum :math:`s = \sum_j x_j`, a coordinate :math:`y` tracks the
    row sum if

    .. math:: r(y, s)^2 > 0.5 \quad\text{and}\quad
              \operatorname{var}(s) > 3.5 \sum_j \operatorname{var}(x_j).
    """
    rows, embedding, finite_indices = validate_embedding(X, Y)
    column_count = rows.shape[1]
    if names is None:
        names = list(map(str, getattr(X, "columns", range(column_count))))
    if len(names) != column_count:
        raise InputError(
            f"names has {len(names):,} entries and X has {column_count:,} columns; "
            "pass one name for each column"
        )
    sampled = sample_indices(finite_indices, compute_sample_size(column_count), random_state)
    results = find_correlated_columns(
        take_finite_rows(rows, sampled), embedding[sampled], list(names), top
    )
    for axis, result in enumerate(results, 1):
        if result.tracks_sum:
            warnings.warn(
                f"coordinate {axis} mostly tracks the sum of the row (r = "
                f"{result.sum_correlation:.2f}), such as brightness or sequencing depth; if that "
                "is a nuisance factor, normalize each row to unit length before fitting",
                EmbeddingWarning,
                stacklevel=2,
            )
    return results


def find_correlated_columns(
    values: Array, embedding: Array, names: Sequence[Any], top: int
) -> list[CoordinateCorrelations]:
    """Return, for each coordinate of `embedding`, the `top` most correlated columns of `values`."""
    row_sums = values.sum(axis=1, dtype=np.float64)
    total_variance = values.var(axis=0, dtype=np.float64).sum()
    sum_correlations, tracks_sum = correlate_with_row_sums(embedding, row_sums, total_variance)
    column_correlations = compute_correlation_matrix(embedding, values)
    results = []
    for axis, correlations in enumerate(column_correlations):
        top_columns = np.argsort(-np.abs(correlations), kind="stable")[:top].tolist()
        results.append(
            CoordinateCorrelations(
                columns=tuple(top_columns),
                names=tuple(str(names[column]) for column in top_columns),
                correlations=tuple(correlations[top_columns].tolist()),
                sum_correlation=float(sum_correlations[axis]),
                tracks_sum=bool(tracks_sum[axis]),
            )
        )
    return results


def correlate_with_row_sums(
    embedding: Array, row_sums: Array, total_variance: float
) -> tuple[Array, Array]:
    """Return each coordinate's correlation with `row_sums`, and whether it mostly tracks them."""
    has_common_factor = row_sums.var() > MIN_COMMON_FACTOR_RATIO * total_variance
    correlations = compute_correlation_matrix(embedding, row_sums[:, None])[:, 0]
    return correlations, has_common_factor & (correlations**2 > MIN_ROW_SUM_R2)


def compute_correlation_matrix(first: Array, second: Array) -> Array:
    """Return Pearson's r of each column of `first` with each of `second`; 0 for a constant one."""
    first = first - first.mean(axis=0, dtype=np.float64)
    second = second - second.mean(axis=0, dtype=np.float64)
    first_norms = np.sqrt(np.einsum("ij,ij->j", first, first))
    second_norms = np.sqrt(np.einsum("ij,ij->j", second, second))
    norms = np.outer(first_norms, second_norms)
    return np.asarray(np.clip(first.T @ second / np.where(norms > 0, norms, np.inf), -1, 1))
