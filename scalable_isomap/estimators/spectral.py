"""The estimator of Laplacian eigenmaps."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_isomap.config.settings import MAX_NEIGHBOR_COUNT, Settings
from scalable_isomap.config.types import is_integer
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import InputError
from scalable_isomap.estimators.base import ManifoldEstimator, _validate_columns
from scalable_isomap.estimators.sklearn_parameters import PAIRWISE_AFFINITIES, is_matrix_affinity
from scalable_isomap.inference.queries import build_row_matrix
from scalable_isomap.linalg.options import SolverControls
from scalable_isomap.methods.laplacian.affinity import symmetrize_weights, weigh_neighbor_lists
from scalable_isomap.methods.laplacian.affinity_matrix import (
    embed_affinity_matrix,
    read_affinity_matrix,
    reserve_dense_affinities,
)
from scalable_isomap.methods.laplacian.definition import LAPLACIAN_EIGENMAPS
from scalable_isomap.methods.laplacian.method import LaplacianResult
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.context import ExecutionContext, open_context

#: The parameters of the neighbor graph and of its run, which an affinity matrix does not have.
_GRAPH_PARAMETERS = (
    "radius",
    "metric",
    "metric_params",
    "n_landmarks",
    "graph_size",
    "device",
    "disconnected",
    "store",
    "client",
)


class SpectralEmbedding(ManifoldEstimator):
    """Laplacian eigenmaps: coordinates that vary as little as possible between neighbors.

    Parameters
    ----------
    n_neighbors : int, "connected" or None, default=12
        Number of neighbors of each row. "connected" selects the smallest number that connects the
        neighbor graph. None without a `radius` is a tenth of the rows, up to 2,048.
    affinity : str or callable, default="nearest_neighbors"
        Two affinities weigh the edges of the neighbor graph. "nearest_neighbors" is scikit-learn's
        (A + Aᵀ) / 2, in which a row counts among its own neighbors. "heat" gives each edge the
        weight exp(-(distance / bandwidth)²), with the bandwidth estimated from the data.

        The others give a matrix that is embedded as it is, in memory. "rbf" is the dense kernel
        exp(-gamma distance²). With "precomputed", `X` is the matrix. With
        "precomputed_nearest_neighbors", `X` holds distances, of which each row's `n_neighbors`
        smallest are edges. A callable takes `X` and returns the matrix. As in scikit-learn, such
        a fit cannot embed new rows.
    gamma : float, optional
        The coefficient of ``affinity="rbf"``. The default is ``1 / n_features``.
    laplacian_weight : float or "auto", default="auto"
        If an eigenvector is localized on a few rows, their masses are divided by 1 plus this, so
        that they follow their neighbors. If localization persists, degrees and masses are equalized
        by up to that factor. "auto" is 1,000 if either is needed, and otherwise 0. The number 0
        gives the published method, on every node of the graph.
    eigen_tol : float or "auto", default="auto"
        The eigensolver's relative tolerance. 0 is machine precision.
    metric : str or callable, default="euclidean"
        The distance between rows, as in scikit-learn. "precomputed" takes a dense matrix or a
        sparse neighbor graph.
    metric_params : dict, optional
        Keyword arguments of the metric.
    n_landmarks : int, "auto" or "all", default="auto"
        The nodes on which the eigenproblem is solved. It is the value of `graph_size` if that is
        "auto".
    disconnected : {"auto", "separate", "bridge", "raise"}, default="auto"
        How to handle a graph of several connected components. "auto" bridges those that hold under
        1% of the distinct rows, and embeds the others separately, so far apart that k-means finds
        them.
    {shared parameters}

    Attributes
    ----------
    {shared attributes}
    eigenvalues_ : ndarray of shape (n_components,)
        The smallest non-zero eigenvalues of the largest component's normalized Laplacian.
    laplacian_weight_ : float or None
        The `laplacian_weight` that was used. It is None for a model of release 0.1.0.
    gamma_ : float
        The `gamma` that ``affinity="rbf"`` used.

    Notes
    -----
    With the affinity matrix W and its diagonal matrix of row sums D, each coordinate y solves
    (D - W) y = λ D y for one of the smallest non-zero λ.

    References
    ----------
    Belkin and Niyogi (2003). Laplacian eigenmaps for dimensionality reduction and data
    representation.
    """

    _method = LAPLACIAN_EIGENMAPS
    n_neighbors: int | str | None
    radius: float | None
    affinity: Any
    gamma: float | None

    def __init__(
        self,
        n_components: int | float | str = 2,
        *,
        n_neighbors: int | str | None = 12,
        radius: float | None = None,
        affinity: Any = "nearest_neighbors",
        gamma: float | None = None,
        laplacian_weight: float | str = "auto",
        eigen_solver: str | None = "auto",
        eigen_tol: float | str = "auto",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | str = "auto",
        graph_size: int | str = "auto",
        prune_shortcuts: bool | str = "auto",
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the embedding of the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples, n_samples)
            The rows, in any container that `Isomap.fit` accepts, or a precomputed matrix.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if self.n_neighbors is None and self.radius is None:
            neighbor_count = min(max(len(as_rows(X)) // 10, 1), MAX_NEIGHBOR_COUNT)
            fitted = clone(self).set_params(n_neighbors=neighbor_count).fit(X)
            parameters = self.get_params(deep=False)
            self._clear_fitted_attributes()
            self.__dict__.update(vars(fitted) | parameters)
            return self
        if not is_matrix_affinity(self.affinity):
            return super().fit(X)
        settings = self._build_settings()
        with open_context(settings) as context:
            affinities = self._compute_affinities(context, X)
            eigenpairs = embed_affinity_matrix(
                context,
                read_affinity_matrix(context, as_rows(affinities)),
                settings.dimension_count,
                SolverControls.from_settings(settings),
            )
        self._clear_fitted_attributes()
        _validate_columns(self, X, as_rows(X), reset=True)
        self.affinity_matrix_ = affinities
        self.embedding_ = eigenpairs.vectors
        self.eigenvalues_ = eigenpairs.values
        self.laplacian_weight_: float | None = 0.0
        self._n_features_out = settings.dimension_count
        if self.affinity == "rbf":
            self.gamma_ = self._resolve_gamma(self.n_features_in_)
        return self

    @cached_property
    def affinity_matrix_(self) -> Any:
        """The affinities between all training rows. A graph's are computed on first use."""
        check_is_fitted(self)
        graph = self._build_row_graph()
        affinity = self.model_.parameters["affinity"]
        directed = build_row_matrix(graph, weigh_neighbor_lists(graph, affinity))
        return symmetrize_weights(directed, has_self_loops=affinity == "nearest_neighbors")

    @cached_property
    def model_(self) -> Model:  # type: ignore[override]
        """The fitted model of the neighbor graph. A fit on an affinity matrix has none."""
        check_is_fitted(self)
        raise AttributeError(
            "this needs a neighbor graph, and the fit embedded an affinity matrix; use "
            'affinity="nearest_neighbors" or "heat", with metric="precomputed" for distances'
        )

    def _build_settings(self) -> Settings:
        settings = super()._build_settings()
        if not is_matrix_affinity(self.affinity):
            return settings
        names = [name for name in _GRAPH_PARAMETERS if settings.is_set(name)]
        if settings.laplacian_weight not in ("auto", 0):
            names.append("laplacian_weight")
        names += [
            name
            for name in ("n_components", "n_neighbors")
            if not is_integer(getattr(settings, name))
        ]
        if names:
            raise InputError(
                f"{names[0]}={getattr(settings, names[0])!r} needs a neighbor graph; remove it, "
                'or use affinity="nearest_neighbors" or "heat"'
            )
        return settings

    def _resolve_gamma(self, column_count: int) -> float:
        return 1 / column_count if self.gamma is None else self.gamma

    def _compute_affinities(self, context: ExecutionContext, X: Any) -> Matrix:
        """Return the matrix that `affinity` defines."""
        # Imported on demand, because a fit on the neighbor graph needs neither.
        from sklearn.metrics.pairwise import rbf_kernel
        from sklearn.neighbors import NearestNeighbors

        if self.affinity == "precomputed":
            return X
        if self.affinity == "rbf":
            reserve_dense_affinities(context, len(as_rows(X)))
        values = validate_data(clone(self), X, accept_sparse="csr", ensure_min_samples=2)
        if callable(self.affinity):
            return self.affinity(values)
        if self.affinity == "rbf":
            gamma = self._resolve_gamma(values.shape[1])
            return rbf_kernel(values.astype(np.float64, copy=False), gamma=gamma)
        search = NearestNeighbors(n_neighbors=self.n_neighbors, metric="precomputed").fit(values)
        return symmetrize_weights(search.kneighbors_graph(values))

    def _clear_fitted_attributes(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_on_demand"]:
            delattr(self, name)

    def _set_fitted_attributes(self, model: Model) -> Self:
        assert isinstance(model.result, LaplacianResult)
        self._clear_fitted_attributes()
        self.laplacian_weight_ = model.result.laplacian_weight
        return super()._set_fitted_attributes(model)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state if "model_" in state else vars(self) | state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise |= self.affinity in PAIRWISE_AFFINITIES
        return tags
