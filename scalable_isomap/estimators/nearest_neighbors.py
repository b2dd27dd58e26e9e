"""The attribute `nbrs_`, which scikit-learn's Isomap and LLE have."""

from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

from scalable_isomap.errors import InputError
from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.runtime.budget import ResourceEstimate

if TYPE_CHECKING:
    from sklearn.neighbors import NearestNeighbors


def fit_nearest_neighbors(estimator: ManifoldEstimator) -> NearestNeighbors:
    """Return scikit-learn's `NearestNeighbors` on the training rows, fitted on first use."""
    # Imported on demand, because a fit does not need it.
    from sklearn.neighbors import NearestNeighbors

    check_is_fitted(estimator)
    if "nbrs" in estimator._on_demand:
        return estimator._on_demand["nbrs"]
    model = estimator.model_
    if model.missing_row_count:
        raise InputError("nbrs_ cannot index rows with missing values; use neighbor_graph()")
    index = model.row_index
    if index.stores_rows:
        # The rows, and scikit-learn's copy of them.
        row_bytes = 3 * index.row_bytes if index.is_sparse else 16 * model.column_count
        byte_count = model.row_count * row_bytes
        estimate = ResourceEstimate("nbrs_", byte_count, hint="use KNeighborsTransformer")
        estimator._create_context().reserve_memory([estimate])
        if model.sample_rows is not None:
            index = estimator._build_row_graph().index
        # An angular metric's index holds unit rows with one more column.
        rows = index.get_rows(index.node_mapping.row_to_node[:])[:, : model.column_count]
    else:
        rows = estimator.neighbor_graph()
    metric, metric_params = index.metric.resolve_aliases()
    estimator._on_demand["nbrs"] = NearestNeighbors(
        n_neighbors=model.neighbor_count,
        radius=model.parameters["radius"],
        metric=metric,
        p=metric_params.pop("p", 2) if metric == "minkowski" else 2,
        metric_params=metric_params or None,
        n_jobs=estimator.n_jobs,
    ).fit(rows)
    return estimator._on_demand["nbrs"]
