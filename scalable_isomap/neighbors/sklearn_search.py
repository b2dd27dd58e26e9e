"""One definition of a metric for scikit-learn's neighbor search and its pairwise distances.

The two accept different names and parameters, and the search changes its implementation with the
shape of the data.
"""

from typing import Any

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.neighbors.metric import Metric
from scalable_isomap.runtime.arrays import Array

#: The size of the distance blocks in scikit-learn's brute-force search, in MiB.
WORKING_MEMORY_MIB = 16
#: Metrics that `pairwise_distances` lacks, or defines differently from `NearestNeighbors`.
_TREE_DEFINED_METRICS = ("braycurtis", "sokalmichener")
#: The parameter that each of these metrics cannot do without, and its meaning.
_REQUIRED_PARAMETERS = {
    "seuclidean": ("V", "the variance of each column"),
    "mahalanobis": ("VI", "the inverse covariance matrix, or 'V', the covariance matrix"),
}


class SklearnSearch:
    """Nearest neighbors among `rows` and pairwise distances, both by `metric`.

    Construction tries both, and raises InputError if scikit-learn rejects the metric.
    """

    def __init__(self, metric: Metric, rows: Matrix) -> None:
        try:
            self.metric, self.params = _convert_parameters(metric)
            self.estimator = self._make_estimator().fit(rows)
            self.find_nearest(rows[:1], 1)
            self.compute_distances(rows[:1], rows[:2])
        except (TypeError, ValueError) as error:
            option = format_option("metric_params")
            keys = f"{option} {sorted(metric.params)}" if metric.params else f"no {option}"
            raise InputError(
                f"{format_option('metric', metric.name)} cannot be used with {keys} on "
                f"{rows.shape[1]:,} columns: {error}"
            ) from error

    def find_nearest(self, queries: Matrix, k: int) -> SearchResult:
        """Find each query's k nearest rows. The order of ties is unspecified."""
        from sklearn import config_context

        with config_context(working_memory=WORKING_MEMORY_MIB):
            distances, indices = self.estimator.kneighbors(queries, k)
        return SearchResult(indices.astype(np.int32), distances)

    def compute_distances(self, queries: Matrix, rows: Matrix) -> Array:
        """Return the matrix of distances from `queries` to `rows`."""
        from sklearn.metrics import DistanceMetric, pairwise_distances

        if self.metric in _TREE_DEFINED_METRICS:
            return DistanceMetric.get_metric(self.metric, **self.params).pairwise(queries, rows)
        return pairwise_distances(queries, rows, self.metric, **self.params)

    def _make_estimator(self) -> Any:
        from sklearn.neighbors import VALID_METRICS, NearestNeighbors

        params = dict(self.params)
        power = params.pop("p", 2) if self.metric == "minkowski" else None
        needs_tree = (
            self.metric in VALID_METRICS["ball_tree"] and self.metric not in VALID_METRICS["brute"]
        )
        return NearestNeighbors(
            algorithm="ball_tree" if needs_tree else "auto",
            metric=self.metric,
            p=power,
            metric_params=params or None,
        )


def _convert_parameters(metric: Metric) -> tuple[Any, dict[str, Any]]:
    """Return the name and parameters in the form that every scikit-learn code path accepts."""
    name, params = metric.resolve_aliases()
    if callable(name):
        return name, params
    # JSON gives lists, and a store gives tuples.
    for key in params.keys() & {"V", "VI", "w"}:
        if params[key] is not None:
            params[key] = np.array(params[key], np.float64, order="C")
    if name == "mahalanobis" and "V" in params:
        covariance = params.pop("V")
        if params.get("VI") is None:
            params["VI"] = np.linalg.inv(covariance)
    if name in _REQUIRED_PARAMETERS:
        key, meaning = _REQUIRED_PARAMETERS[name]
        if params.get(key) is None:
            raise ValueError(f"give {format_option('metric_params')} the key {key!r}, {meaning}")
    return name, params
