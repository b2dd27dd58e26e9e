"""Validation of Python values."""

from pathlib import Path

import numpy as np
import pytest

from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.config.settings import Settings
from scalable_isomap.config.types import parse_size
from scalable_isomap.errors import InputError


@pytest.mark.parametrize(
    "size", [0.5, "0.5", 1, 8, "512", 16_000.0, "0.5B", "0GB", -1, np.inf, "1e999", True]
)
def test_a_memory_limit_that_is_not_a_byte_count_is_refused(size):
    with pytest.raises(InputError, match=r"memory_limit must be a size with a unit, such as 2GB"):
        Settings(memory_limit=size)


@pytest.mark.parametrize(
    ("size", "byte_count"),
    [("0.5GB", 5 * 10**8), ("2e9", 2 * 10**9), (1e16, 10**16), (np.int64(2**30), 2**30)],
)
def test_a_size_with_a_unit_or_a_large_byte_count_is_accepted(size, byte_count):
    assert parse_size(Settings(memory_limit=size).memory_limit) == byte_count


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", np.int32(2048)),
        ("n_components", np.float32(0.05)),
        ("radius", np.float64(1.5)),
        ("metric", np.hypot),
        ("random_state", 2**32 - 1),
        ("store", Path("run.zarr")),
        ("n_jobs", None),
        ("verbose", 2),
    ],
)
def test_a_valid_value_is_stored_unchanged(name, value):
    assert getattr(Settings(**{name: value}), name) is value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", 2049),
        ("n_neighbors", True),
        ("n_neighbors", 12.0),
        ("n_neighbors", "12"),
        ("n_neighbors", np.array([5, 6])),
        ("n_components", 1.0),
        ("n_components", []),
        ("radius", np.nan),
        ("prune_shortcuts", 1),
        ("n_landmarks", 1),
        ("random_state", 2**32),
        ("metric_params", [1]),
        ("method", None),
        ("store", ""),
        ("overwrite", "no"),
        ("n_jobs", 0),
    ],
)
def test_an_invalid_value_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"^{name} must be "):
        Settings(**{name: value})


def test_none_is_valid_only_for_an_option_that_is_unset_by_default():
    assert FeatureOptions(pca=None) == FeatureOptions()
    with pytest.raises(InputError, match="level must be a positive integer, not None"):
        FeatureOptions(level=None)
