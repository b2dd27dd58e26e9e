"""Estimator factories and assertions that several test files share."""

from functools import partial

import numpy as np

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.methods.multiscale import policy
from scalable_isomap.methods.preparation import build_unpruned_graph
from scalable_isomap.runtime.context import ExecutionContext

ESTIMATORS = {
    "isomap": Isomap,
    "lle": LocallyLinearEmbedding,
    "modified": partial(LocallyLinearEmbedding, method="modified"),
    "ltsa": partial(LocallyLinearEmbedding, method="ltsa"),
    "hessian": partial(LocallyLinearEmbedding, method="hessian"),
    "spectral": SpectralEmbedding,
    "heat": partial(SpectralEmbedding, affinity="heat"),
}


def build_test_graph(X, **parameters):
    """Return the neighbor graph of `X`, without pruning."""
    settings = Settings(**parameters)
    context = ExecutionContext(settings)
    return build_unpruned_graph(context, as_rows(X), settings)


def assert_close(actual, expected, range_fraction=1e-6):
    """Assert equality to within `range_fraction` of the range of `expected`."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=range_fraction * np.ptp(expected))


def match_signs(reference, embedding):
    """Return `embedding` with each axis oriented as in `reference`."""
    return embedding * np.sign((embedding * reference).sum(axis=0))


def limit_sample_size(monkeypatch, row_count):
    """Make a fit sample `row_count` rows of any larger input, and stream the rest."""
    monkeypatch.setattr(policy, "MAX_INDEXED_ROW_COUNT", row_count)
    monkeypatch.setattr(policy, "MIN_SAMPLE_SIZE", row_count)
