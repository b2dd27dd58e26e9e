"""A pytest plugin that runs scikit-learn's installed manifold tests against this package.

pytest -n0 -p tests.scikit_learn_plugin --pyargs sklearn.manifold.tests.test_isomap
"""

import pytest
import sklearn.manifold

import scalable_isomap

REPLACED_NAMES = (
    "Isomap",
    "LocallyLinearEmbedding",
    "SpectralEmbedding",
    "locally_linear_embedding",
    "spectral_embedding",
)
#: Prefixes of the tests that fail for a deliberate difference, which docs/coming-from.md lists.
EXPECTED_FAILURES = (
    "test_isomap_raise_error_when_neighbor_and_radius_both_set",
    "test_multiple_connected_components",
    "test_singular_matrix",
    "test_fallback_amg",
    "test_spectral_embedding_preserves_dtype[float32",
    "test_spectral_eigen_tol_auto",
)


def pytest_configure():
    for name in REPLACED_NAMES:
        setattr(sklearn.manifold, name, getattr(scalable_isomap, name))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith(EXPECTED_FAILURES):
            item.add_marker(pytest.mark.xfail(reason="a deliberate difference", strict=True))
