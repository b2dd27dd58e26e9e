"""The estimator for rows that lie on several manifolds, which may cross."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.inference.row_arrays import read_row_array
from scalable_isomap.inference.transform import extend_to_rows
from scalable_isomap.methods.kmanifolds.definition import K_MANIFOLDS
from scalable_isomap.methods.kmanifolds.method import KManifoldsResult, assign_labels
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array


class KManifolds(ManifoldEstimator):
    """Cluster rows into manifolds that may cross, and embed each manifold separately.

    Parameters
    ----------
    n_manifolds : int, default=2
        The number of manifolds.
    n_components : int or list of int, default=2
        The dimension of every manifold, or of each.
    n_landmarks : int, "auto" or "all", default="auto"
        The landmarks on each manifold. "auto" is 64, and the maximum is 2,048.
    {shared parameters}

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's manifold.
    memberships_ : ndarray of shape (n_samples, n_manifolds)
        The soft assignment. Each row sums to 1.
    embedding_ : ndarray of shape (n_samples, max(n_components))
        Each row's coordinates in its own manifold. The manifolds are packed without overlap.

    Notes
    -----
    The fit alternates two steps. Each manifold c gets node-weighted Landmark MDS. Then row i gets
    the memberships softmax(-(r(i, c) / T)²), where r(i, c) combines the error of its geodesic
    distances in that chart with its distance from the manifold's tangent spaces, and T is twice the
    median residual.

    References
    ----------
    Souvenir and Pless (2005). Manifold clustering.
    """

    _method = K_MANIFOLDS

    def __init__(
        self,
        *,
        n_manifolds: int = 2,
        n_components: int | Sequence[int] = 2,
        n_neighbors: int | str | None = 12,
        radius: float | None = None,
        n_landmarks: int | str = "auto",
        graph_size: int | str = "auto",
        neighbors_algorithm: str = "auto",
        device: str | None = None,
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

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Cluster and embed the rows of `X`, and return their labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any container that `fit` accepts.
        y : None
            Ignored.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The attribute ``labels_``.
        """
        return self.fit(X).labels_

    def predict(self, X: Any) -> Array:
        """Assign new rows to manifolds.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The new rows.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            The most probable manifold of each row.
        """
        return assign_labels(self.memberships(X))

    def memberships(self, X: Any) -> Array:
        """Compute the soft assignment of new rows.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The new rows.

        Returns
        -------
        memberships : ndarray of shape (n_queries, n_manifolds)
            Each row sums to 1.
        """
        check_is_fitted(self)
        result = self.model_.result
        assert isinstance(result, KManifoldsResult)
        extension = result.membership_extension
        return extend_to_rows(
            self._create_context(), self.model_, extension, self._convert_to_feature_rows(X)
        )

    def _set_fitted_attributes(self, model: Model) -> Self:
        assert isinstance(model.result, KManifoldsResult)
        read_block = partial(model.expand_to_rows, model.result.memberships, np.nan)
        self.memberships_ = read_row_array(model, self.memory_limit, read_block)
        self.labels_ = assign_labels(self.memberships_)
        return super()._set_fitted_attributes(model)
