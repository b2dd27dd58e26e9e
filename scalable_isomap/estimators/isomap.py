"""The Isomap estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.estimators.nearest_neighbors import fit_nearest_neighbors
from scalable_isomap.inference.dense_geodesics import (
    compute_geodesic_matrix,
    compute_reconstruction_error,
)
from scalable_isomap.inference.queries import compute_geodesic_distances, find_geodesic_path
from scalable_isomap.methods.isomap.definition import ISOMAP
from scalable_isomap.methods.isomap.method import IsomapResult
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array


class Isomap(ManifoldEstimator):
    """Isomap: coordinates whose distances match shortest paths in the neighbor graph.

    Parameters
    ----------
    n_landmarks : int, "auto" or "all", default="auto"
        The sources of shortest paths in each component. "all" is exact Isomap. "auto" is exact up
        to 2,000 rows, and beyond that doubles the count until the embedding converges. A graph of
        prototypes has 128, or 16 for each dimension if that is more.
    metric : str or callable, default="euclidean"
        The distance between rows, as in scikit-learn. "precomputed" takes a dense matrix or a
        sparse neighbor graph.
    metric_params : dict, optional
        Keyword arguments of the metric.
    p : float, default=2
        The power of the Minkowski metric. It applies if `metric` is "minkowski" or the default.
    path_method : {"auto", "FW", "D"}, default="auto"
        Validated for scikit-learn's sake. Every algorithm finds the same shortest paths.
    eigen_solver : {"auto", "arpack", "dense"}, default="auto"
        "dense" decomposes the landmarks' whole Gram matrix. The others use block Lanczos, unless
        the matrix is small.
    tol : float or "auto", default="auto"
        The eigensolver's relative tolerance. Under 1e-7, the precision of the geodesics, it is
        taken as that.
    {shared parameters}

    Attributes
    ----------
    {shared attributes}
    eigenvalues_ : ndarray of shape (n_components,)
        The sum of squares along each axis, over the distinct rows of the largest component.
    landmarks_ : ndarray of shape (n_landmarks,)
        The indices of the rows that are landmarks.
    residual_variance_ : ndarray of shape (10,)
        1 - R² between geodesic and embedded distances, in 1 to 10 dimensions.

    Notes
    -----
    Let Δ hold the squared geodesic distances among the landmarks, μ its row means and H the
    centering matrix, and let (λ, v) be a leading eigenpair of -½ H Δ H. A row with squared geodesic
    distances δ to the landmarks has the coordinate y = -½ vᵀ(δ - μ) / √λ.

    References
    ----------
    Tenenbaum, de Silva and Langford (2000). A global geometric framework for nonlinear
    dimensionality reduction.

    de Silva and Tenenbaum (2004). Sparse multidimensional scaling using landmark points.
    """

    _method = ISOMAP

    def __init__(
        self,
        *,
        n_neighbors: int | str | None = 12,
        radius: float | None = None,
        n_components: int | float | str = 2,
        n_landmarks: int | str = "auto",
        graph_size: int | str = "auto",
        prune_shortcuts: bool | str = "auto",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        p: float = 2,
        path_method: str = "auto",
        eigen_solver: str = "auto",
        tol: float | str = "auto",
        max_iter: int | None = None,
        neighbors_algorithm: str = "auto",
        device: str | None = None,
        disconnected: str = "auto",
        memory_limit: int | str = "auto",
        store: Any = None,
        overwrite: bool = False,
        tmp_dir: Any = None,
        client: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    @property
    def dist_matrix_(self) -> Array:
        """The geodesic distances between all training rows, computed on first use.

        It raises `BudgetError` if the dense matrix does not fit in `memory_limit`.
        """
        check_is_fitted(self)
        if "distances" not in self._on_demand:
            context = self._create_context()
            self._on_demand["distances"] = compute_geodesic_matrix(context, self.model_)
        return self._on_demand["distances"]

    @property
    def nbrs_(self) -> Any:
        """scikit-learn's ``NearestNeighbors`` on the training rows, fitted on first use."""
        return fit_nearest_neighbors(self)

    def reconstruction_error(self) -> float:
        """Compute Isomap's cost function from ``dist_matrix_``.

        Returns
        -------
        error : float
            ‖K(D) - K(E)‖ / n_samples in the Frobenius norm, where D and E hold the geodesic and
            embedded distances, K(D) = -½ H D² H, and H centers each separately embedded component.
        """
        distances = self.dist_matrix_
        return compute_reconstruction_error(self.model_, distances)

    def geodesic_distances(self, rows: ArrayLike) -> Array:
        """Compute shortest-path distances in the neighbor graph.

        Parameters
        ----------
        rows : int or array-like of shape (n_sources,)
            The indices of the training rows to start from.

        Returns
        -------
        distances : ndarray of shape (n_sources, n_samples) or (n_samples,)
            The distances to every training row. They are infinite between components that were
            embedded separately.
        """
        check_is_fitted(self)
        return compute_geodesic_distances(self._create_context(), self.model_, rows)

    def geodesic_path(self, i: int, j: int) -> Array:
        """Find a shortest path in the neighbor graph.

        Parameters
        ----------
        i, j : int
            The indices of two training rows.

        Returns
        -------
        path : ndarray of shape (n_steps + 1,)
            The indices of the training rows on the path, from `i` to `j` inclusive.
        """
        check_is_fitted(self)
        return find_geodesic_path(self._create_context(), self.model_, i, j)

    def _set_fitted_attributes(self, model: Model) -> Self:
        assert isinstance(model.result, IsomapResult)
        self.landmarks_ = model.graph.index.node_mapping.node_to_row.take(
            model.result.landmarks.nodes
        )
        self.residual_variance_ = model.result.residual_variance
        return super()._set_fitted_attributes(model)
