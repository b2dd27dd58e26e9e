"""scikit-learn's parameters that are synonyms of settings, or that cannot change a result."""

import warnings
from numbers import Real
from typing import Any

from scalable_isomap.config.options import Option
from scalable_isomap.config.settings import Settings
from scalable_isomap.config.types import Choice, Number
from scalable_isomap.errors import EmbeddingWarning, InputError

#: The values of `affinity` with which the input has a column for each row.
PAIRWISE_AFFINITIES = ("precomputed", "precomputed_nearest_neighbors")
_GRAPH_AFFINITIES = ("nearest_neighbors", "heat")
_AFFINITY = Option(
    "affinity", "nearest_neighbors", Choice(*_GRAPH_AFFINITIES, "rbf", *PAIRWISE_AFFINITIES), ""
)
#: These are validated, and are no settings. All but `gamma` are then ignored.
_ESTIMATOR_OPTIONS = (
    Option("gamma", None, Number(allows_zero=True), "the coefficient of the RBF kernel"),
    Option("path_method", "auto", Choice("auto", "FW", "D"), "the shortest-path algorithm"),
    Option("hessian_tol", 1e-4, Number(allows_zero=True), "a threshold of Hessian LLE"),
    Option("modified_tol", 1e-12, Number(allows_zero=True), "a threshold of modified LLE"),
    Option("leaf_size", 30, Number(), "the size of a search tree's leaves"),
)
_EIGEN_TOL = Option(
    "eigen_tol", "auto", Choice("auto", otherwise=Number(allows_zero=True)), "a synonym of tol"
)


def translate_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's `parameters` under the names of `Settings`."""
    parameters = dict(parameters)
    for option in _ESTIMATOR_OPTIONS:
        if option.name in parameters:
            option.validate_value(parameters.pop(option.name))
    if "eigen_tol" in parameters:
        _EIGEN_TOL.validate_value(parameters["eigen_tol"])
        parameters["tol"] = parameters.pop("eigen_tol")
    if parameters.get("eigen_solver", "auto") is None:
        parameters["eigen_solver"] = "auto"
    if "affinity" in parameters and is_matrix_affinity(parameters["affinity"]):
        del parameters["affinity"]
    _warn_of_unused_neighbor_count(parameters)
    if "p" in parameters:
        parameters |= _translate_minkowski_power(parameters.pop("p"), parameters)
    return parameters


def is_matrix_affinity(affinity: Any) -> bool:
    """Return whether a valid `affinity` gives a matrix, and not the neighbor graph's weights."""
    if not callable(affinity):
        _AFFINITY.validate_value(affinity)
    return affinity not in _GRAPH_AFFINITIES


def _warn_of_unused_neighbor_count(parameters: dict[str, Any]) -> None:
    """Warn where scikit-learn raises: `radius` replaces an `n_neighbors` that was also set."""
    neighbor_count = parameters["n_neighbors"]
    if parameters.get("radius") is not None and neighbor_count not in (None, Settings.n_neighbors):
        warnings.warn(
            f"n_neighbors={neighbor_count!r} is ignored, because radius={parameters['radius']!r} "
            "defines the neighbors; remove one of them",
            EmbeddingWarning,
            stacklevel=5,
        )


def _translate_minkowski_power(p: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the `metric` and `metric_params` that `p` implies, or nothing if it has no effect."""
    if not isinstance(p, Real) or not float(p) >= 1:
        raise InputError(f"p must be a number of at least 1, not {p!r}")
    metric_params = parameters["metric_params"] or {}
    # The default metric stands for scikit-learn's default, which is "minkowski".
    is_minkowski = parameters["metric"] in ("euclidean", "minkowski")
    if p == 2 or not is_minkowski or not isinstance(metric_params, dict):
        return {}
    return {"metric": "minkowski", "metric_params": {"p": p} | metric_params}
