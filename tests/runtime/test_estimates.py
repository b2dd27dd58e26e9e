"""Every registered method and index allocates no more than it reserves.

A stage that is added without an estimate fails here, since the registries give the cases.
"""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from scalable_isomap.config.methods import METHOD_PACKAGES
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.methods.pipeline import fit_model
from scalable_isomap.methods.plan import make_plan
from scalable_isomap.neighbors.selection import IndexType
from scalable_isomap.runtime.budget import Budget
from scalable_isomap.runtime.context import open_context

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

#: Buffers that do not grow with the input, which the budget's margin covers.
FIXED_BYTES = 25_000_000


def make_banded_matrix(row_count, column_count=2**26, entry_count=400):
    """Return sparse rows, each of which shares most of its columns with the next."""
    columns = 50 * (20 * np.arange(row_count)[:, None] + np.arange(entry_count)) % column_count
    values = np.random.default_rng(0).uniform(1, 2, columns.size)
    indptr = entry_count * np.arange(row_count + 1)
    return csr_array((values, columns.ravel(), indptr), (row_count, column_count))


def make_wide_roll(row_count):
    return turn_into(swiss_roll(row_count)[0], 200)


def make_distances(row_count):
    X = swiss_roll(row_count)[0]
    return cdist(X, X)


INDEX_CASES = {
    IndexType.KD_TREE: (lambda count: swiss_roll(count)[0], 100_000, {}),
    IndexType.BRUTE_FORCE: (make_wide_roll, 8000, {"neighbors_algorithm": "exact"}),
    IndexType.IVF: (make_wide_roll, 20_000, {"neighbors_algorithm": "partition"}),
    IndexType.SPARSE: (make_banded_matrix, 6000, {"metric": "cosine"}),
    IndexType.GENERAL_METRIC: (lambda count: swiss_roll(count)[0], 10_000, {"metric": "l1"}),
    IndexType.PRECOMPUTED: (make_distances, 2500, {"metric": "precomputed"}),
}


def check_allocations(make_input, row_count, settings, monkeypatch):
    """Assert that a fit's traced peak is within its largest estimate and its resident arrays."""
    with open_context(settings) as context:  # imports and compiled code are not traced
        fit_model(context, as_rows(make_input(400)))
    cached_sizes = [0]
    try_cache_array = Budget.try_cache_array

    def record_cached_size(budget, array):
        try_cache_array(budget, array)
        cached_sizes.append(budget.cached_bytes)

    monkeypatch.setattr(Budget, "try_cache_array", record_cached_size)
    rows = as_rows(make_input(row_count))
    with open_context(settings) as context:
        tracemalloc.start()
        try:
            fit_model(context, rows)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    reserved_bytes = max(estimate.estimate_peak_bytes(1) for estimate in context.budget.estimates)
    assert peak_bytes <= reserved_bytes + max(cached_sizes) + FIXED_BYTES
    return rows


@pytest.mark.parametrize("method", METHOD_PACKAGES)
def test_a_method_allocates_no_more_than_it_reserves(method, monkeypatch):
    # t-SNE and k-manifolds iterate, and take far longer for each row.
    row_count = 2000 if method in ("tsne", "kmanifolds") else 20_000
    settings = Settings(method=method, graph_size="all", n_jobs=1)
    check_allocations(lambda count: swiss_roll(count)[0], row_count, settings, monkeypatch)


@pytest.mark.parametrize("index_type", IndexType, ids=lambda index_type: index_type.name)
def test_an_index_allocates_no_more_than_it_reserves(index_type, monkeypatch):
    make_input, row_count, parameters = INDEX_CASES[index_type]
    settings = Settings(graph_size="all", n_landmarks=32, n_jobs=1, **parameters)
    rows = check_allocations(make_input, row_count, settings, monkeypatch)
    assert make_plan(rows, settings).index_type is index_type
