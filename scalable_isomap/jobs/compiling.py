"""Filling the cache of compiled kernels, by small fits of every method, index and dtype."""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.sparse import random_array

from scalable_isomap.config.methods import METHOD_PACKAGES
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.diagnostics import assess
from scalable_isomap.estimators.loading import create_estimator
from scalable_isomap.graph.coarsening import MIN_PARTITIONED_COUNT
from scalable_isomap.methods.pipeline import fit_model
from scalable_isomap.runtime.context import open_context
from scalable_isomap.runtime.progress import Progress

#: Enough rows for the sparse factorization, and for an inverted file of prototypes.
ROW_COUNT = 3000
#: Too many columns for a k-d tree.
WIDE_COLUMN_COUNT = 40


def compile_kernels(verbose: bool) -> None:
    """Run each fit, and the queries on its model."""
    fits = list(_iter_fits())
    with (
        Progress(verbose).track_step("compiling", len(fits)) as advance,
        warnings.catch_warnings(action="ignore"),
    ):
        for X, parameters in fits:
            with open_context(Settings(**parameters)) as context:
                estimator = create_estimator(fit_model(context, as_rows(X[100:])))
            estimator.transform(X)
            estimator.novelty(X[:100])
            assess(estimator)
            advance()


def _iter_fits() -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield inputs with parameters. A kernel is compiled again for each dtype of its rows."""
    roll = swiss_roll(ROW_COUNT, noise=0.1)[0]
    wide_roll = turn_into(roll, WIDE_COLUMN_COUNT)
    pixels = np.round(255 * (wide_roll - wide_roll.min()) / np.ptp(wide_roll)).astype(np.uint8)
    sparse_rows = random_array((ROW_COUNT // 4, 1000), density=0.02, format="csr", rng=0)
    for method in METHOD_PACKAGES:
        if method != "tsne" or find_spec("openTSNE"):
            yield roll, {"method": method}
    yield roll, {"n_neighbors": None, "radius": 2.0}
    for X in (roll, roll.astype(np.float32), wide_roll, wide_roll.astype(np.float32), pixels):
        yield X, {"graph_size": MIN_PARTITIONED_COUNT}
        yield X, {"method": "lle", "graph_size": "all"}
    for X in (wide_roll, wide_roll.astype(np.float32), pixels):
        yield X, {"neighbors_algorithm": "partition"}
    for X in (sparse_rows, sparse_rows.astype(np.float32)):
        yield X, {"metric": "cosine"}
        yield X, {"method": "lle"}
