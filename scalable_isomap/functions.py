"""The functions of `sklearn.manifold`, under the same names and with the same parameters."""

from typing import Any

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.estimators.lle import LocallyLinearEmbedding
from scalable_isomap.estimators.spectral import SpectralEmbedding
from scalable_isomap.linalg.options import SolverControls
from scalable_isomap.methods.laplacian.affinity_matrix import (
    embed_affinity_matrix,
    read_affinity_matrix,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext, open_context

#: scikit-learn's `trustworthiness` holds the distances, their order and their ranks.
TRUSTWORTHINESS_BYTES_PER_PAIR = 24


def locally_linear_embedding(
    X: Any, *, n_neighbors: int, n_components: int, **parameters: Any
) -> tuple[Array, float]:
    """Compute a locally linear embedding.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows.
    n_neighbors : int
        Number of neighbors of each row.
    n_components : int
        Dimension of the embedding.
    **parameters
        Further parameters of `LocallyLinearEmbedding`, such as `method` and `reg`.

    Returns
    -------
    embedding : ndarray of shape (n_samples, n_components)
        The coordinates.
    reconstruction_error : float
        The sum of the local models' squared errors.
    """
    model = LocallyLinearEmbedding(n_neighbors=n_neighbors, n_components=n_components, **parameters)
    return model.fit(X).embedding_, model.reconstruction_error_


def spectral_embedding(
    adjacency: Any,
    *,
    n_components: int = 8,
    eigen_solver: str | None = None,
    random_state: Any = None,
    eigen_tol: float | str = "auto",
    norm_laplacian: bool = True,
    drop_first: bool = True,
    memory_limit: int | str = "auto",
) -> Array:
    """Compute the smallest eigenvectors of a graph's Laplacian.

    Parameters
    ----------
    adjacency : array-like or sparse matrix of shape (n_samples, n_samples)
        The non-negative edge weights. The diagonal is ignored.
    n_components : int, default=8
        The number of eigenvectors.
    eigen_solver : {"dense", "arpack", "lobpcg", "amg"}, optional
        The eigensolver's algorithm. None and "amg" choose the fastest.
    random_state : int, RandomState or None, optional
        Validated for scikit-learn's sake. The solver is deterministic.
    eigen_tol : float or "auto", default="auto"
        The eigensolver's relative tolerance. 0 is machine precision.
    norm_laplacian : bool, default=True
        Whether to solve (D - W) y = λ D y, instead of (D - W) y = λ y.
    drop_first : bool, default=True
        Whether to omit the constant eigenvector.
    memory_limit : str or int, default="auto"
        Maximum memory of the whole process, such as "2GB".

    Returns
    -------
    embedding : ndarray of shape (n_samples, n_components)
        The eigenvectors, in ascending order of λ. The largest entry of each is positive.
    """
    settings = SpectralEmbedding(
        n_components,
        affinity="precomputed",
        eigen_solver=eigen_solver,
        eigen_tol=eigen_tol,
        memory_limit=memory_limit,
        random_state=random_state,
    )._build_settings()
    with open_context(settings) as context:
        return embed_affinity_matrix(
            context,
            read_affinity_matrix(context, as_rows(adjacency)),
            n_components,
            SolverControls.from_settings(settings),
            is_normalized=bool(norm_laplacian),
            drops_first=bool(drop_first),
        ).vectors


def trustworthiness(
    X: Any, X_embedded: Any, *, n_neighbors: int = 5, metric: Any = "euclidean"
) -> float:
    """Measure to what extent neighbors in the embedding are also neighbors in the input.

    It is exact, so its time is quadratic. `diagnostics.trustworthiness` estimates it on a sample.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features) or (n_samples, n_samples)
        The input, or its distances with ``metric="precomputed"``.
    X_embedded : array-like of shape (n_samples, n_components)
        The embedding of `X`.
    n_neighbors : int, default=5
        The neighborhood size. It must be less than ``n_samples / 2``.
    metric : str or callable, default="euclidean"
        The distance between rows of `X`. Any other than "euclidean" needs dense matrices of all
        pairs, and raises `BudgetError` if they do not fit in memory.

    Returns
    -------
    trustworthiness : float
        From 0 to 1, which is perfect.
    """
    # Imported on demand, because the other functions need neither.
    from sklearn import manifold

    from scalable_isomap import diagnostics

    row_count = len(as_rows(X_embedded))
    if metric == "euclidean":
        return float(
            diagnostics.trustworthiness(X, X_embedded, n_neighbors=n_neighbors, n_queries=row_count)
        )
    byte_count = TRUSTWORTHINESS_BYTES_PER_PAIR * row_count**2
    estimate = ResourceEstimate("ranks of all pairs", byte_count, hint="pass a sample of the rows")
    ExecutionContext(Settings()).reserve_memory([estimate])
    return float(manifold.trustworthiness(X, X_embedded, n_neighbors=n_neighbors, metric=metric))
