"""The estimator that averages Isomap over several numbers of neighbours."""

from functools import partial
from typing import Any, Self

import numpy as np

from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.inference.row_arrays import read_row_array
from scalable_isomap.methods.ensemble.definition import ENSEMBLE_ISOMAP
from scalable_isomap.methods.ensemble.method import EnsembleResult
from scalable_isomap.methods.model import Model


class EnsembleIsomap(ManifoldEstimator):
    """Isomap at several k up to `n_neighbors`, aligned and averaged, with each row's deviation.

    Parameters
    ----------
    n_members : int, default=8
        The number of values of k, in geometric progression from 4 to `n_neighbors`.
    n_landmarks : int, "auto" or "all", default="auto"
        As in `Isomap`, for each member.
    metric : str or callable, default="euclidean"
        The distance between rows, as in scikit-learn. "precomputed" takes a dense matrix.
    metric_params : dict, optional
        Keyword arguments of the metric.
    {shared parameters}

    Attributes
    ----------
    {shared attributes}
    spread_ : ndarray of shape (n_samples,)
        Each row's root mean square distance from its mean position, over the kept members.
    tried_neighbors_ : ndarray
        The values of k of all members.
    kept_neighbors_ : ndarray
        The values of k of the members that were averaged.
    residual_variance_ : ndarray of shape (10,)
        That of the reference member, in 1 to 10 dimensions.

    Notes
    -----
    The member with the least residual variance r is the reference. A member is kept if its
    Procrustes disparity from the reference is at most max(0.01, r), so an `n_neighbors` that gives
    Isomap short circuits does no harm. The embedding is the mean of Yₖ Aₖ + bₖ over the kept
    members Yₖ, where the similarity transform (Aₖ, bₖ) aligns Yₖ with the reference.
    """

    _method = ENSEMBLE_ISOMAP

    def __init__(
        self,
        *,
        n_neighbors: int | str = 12,
        n_components: int | float | str = 2,
        n_members: int = 8,
        n_landmarks: int | str = "auto",
        graph_size: int | str = "auto",
        prune_shortcuts: bool | str = "auto",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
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

    def _set_fitted_attributes(self, model: Model) -> Self:
        result = model.result
        assert isinstance(result, EnsembleResult)
        self.spread_ = read_row_array(
            model, self.memory_limit, partial(model.expand_to_rows, result.rms_deviation, np.nan)
        )
        self.tried_neighbors_ = result.candidate_neighbor_counts
        self.kept_neighbors_ = np.array([member.neighbor_count for member in result.members])
        self.residual_variance_ = result.residual_variance
        return super()._set_fitted_attributes(model)
