"""Metrics, and the conversion of rows to the form in which an index holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable

#: Sparse rows of up to this many columns are searched as dense rows.
MAX_DENSIFIED_COLUMN_COUNT = 64
#: So are sparse rows with at least this fraction of non-zero entries.
MIN_DENSIFIED_NONZERO_FRACTION = 0.05

_ANGULAR_METRICS = ("cosine", "correlation")
_SPARSE_METRICS = ("euclidean", "cosine", "manhattan", "cityblock", "l1")
#: Names that only some of scikit-learn's and pynndescent's code paths accept.
_ALIASES = {"infinity": "chebyshev", "p": "minkowski", "l1": "manhattan", "cityblock": "manhattan"}


@serializable("metric")
@dataclass(frozen=True)
class Metric:
    """A metric, given as a scikit-learn name or a function, and its parameters."""

    name: Any = "euclidean"
    params: dict[str, Any] | None = None

    @classmethod
    def from_parameters(cls, name: Any, params: dict[str, Any] | None) -> Metric:
        """Return the metric for `metric` and `metric_params`, with Euclidean aliases resolved."""
        is_minkowski_2 = name in ("minkowski", "p") and (params or {}) in ({}, {"p": 2})
        return cls() if is_minkowski_2 or name == "l2" else cls(name, params or None)

    @property
    def is_euclidean(self) -> bool:
        """Whether it ranks rows as the Euclidean distance does, after `normalize_rows`."""
        return not self.params and self.name in ("euclidean", "sqeuclidean", *_ANGULAR_METRICS)

    def resolve_aliases(self) -> tuple[Any, dict[str, Any]]:
        """Return the metric's canonical name, or its function, and a copy of its parameters."""
        params = dict(self.params or {})
        if callable(self.name):
            return self.name, params
        name = _ALIASES.get(self.name, self.name)
        if name == "pyfunc" and "func" in params:
            return params.pop("func"), params
        if name == "minkowski" and params.keys() == {"p"} and params["p"] in (1, np.inf):
            return "manhattan" if params["p"] == 1 else "chebyshev", {}
        return name, params

    def normalize_rows(self, values: Matrix) -> Matrix:
        """Scale rows to unit length for an angular metric. Other metrics leave them unchanged."""
        if self.name not in _ANGULAR_METRICS:
            return values
        values = values.astype(np.float64)
        if self.name == "correlation":
            values -= values.mean(axis=1, keepdims=True)
        norms = np.sqrt((values * values).sum(axis=1))[:, None]
        # A zero row becomes a unit vector in an extra column, at distance 1 from all other rows.
        is_zero = (norms == 0).astype(np.float64)
        if sparse.issparse(values):
            return sparse.hstack([values / (norms + is_zero), sparse.csr_array(is_zero)], "csr")
        return np.hstack([values / (norms + is_zero), is_zero])

    def convert_squared_distances(self, squared_distances: Array) -> Array:
        """Convert squared Euclidean distances between prepared rows to this metric."""
        if self.name == "euclidean":
            return squared_distances**0.5  # also for a tensor
        return squared_distances / 2 if self.name in _ANGULAR_METRICS else squared_distances

    def should_stay_sparse(self, rows: Rows) -> bool:
        """Return whether to search `rows` as sparse rows, instead of densifying each block."""
        if not rows.is_sparse or self.name == "precomputed":
            return rows.is_sparse
        column_count = rows.shape[1]
        nonzeros_per_row = rows.row_bytes / 12
        return (
            column_count > MAX_DENSIFIED_COLUMN_COUNT
            and nonzeros_per_row < MIN_DENSIFIED_NONZERO_FRACTION * column_count
            and self.name in _SPARSE_METRICS
        )


class PreparedRows(Rows):
    """A view of `rows` as an index holds them: sparse or dense, and normalized for its metric."""

    def __init__(
        self, rows: Rows, metric: Metric, is_sparse: bool, fits_uint8: bool = False
    ) -> None:
        self.rows = rows
        self.metric = metric
        self.is_sparse = is_sparse
        self.is_in_memory = rows.is_in_memory
        self.allows_missing = rows.allows_missing
        is_angular = metric.name in _ANGULAR_METRICS
        self.shape = len(rows), rows.shape[1] + is_angular
        self.dtype = np.dtype(np.float64 if is_angular else np.uint8 if fits_uint8 else rows.dtype)

    @property
    def row_bytes(self) -> float:
        if self.is_sparse and self.rows.is_sparse:
            return self.rows.row_bytes
        # A row has the input's dtype while it is being read.
        return self.shape[1] * max(self.dtype.itemsize, self.rows.dtype.itemsize)

    def read(self, block: slice) -> Matrix:
        return self.convert_rows(self.rows.read(block))

    def take(self, indices: Array) -> Matrix:
        return self.convert_rows(self.rows.take(indices))

    def convert_rows(self, values: Matrix) -> Matrix:
        """Convert a block of input rows to the index's layout, normalization and dtype."""
        if sparse.issparse(values) != self.is_sparse:
            values = sparse.csr_array(values) if self.is_sparse else values.toarray()
        return self.metric.normalize_rows(values).astype(self.dtype, copy=False)
