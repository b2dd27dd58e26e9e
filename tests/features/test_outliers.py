import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from scalable_isomap import Isomap
from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.views import RowView
from scalable_isomap.datasets import swiss_roll
from scalable_isomap.errors import EmbeddingWarning, InputError
from scalable_isomap.features.pipeline import fit_features
from scalable_isomap.features.transformers import (
    Log1p,
    NormalizeRows,
    Spectrum,
    Standardize,
    StreamingPCA,
)
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.context import ExecutionContext
from tests.cases import compute_min_r2

ROLL = swiss_roll(2000)[0]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)


def make_fault_cluster(rng, size, offset):
    X = rng.normal(size=(3000, 6))
    X[rng.choice(3000, size, replace=False), :2] += offset
    return X


def make_rare_columns(rng):
    X = rng.normal(size=(3000, 6))
    X[:, 3:] = 0
    X[7, 3] = 1
    X[rng.choice(3000, 60), 4] = [1] * 59 + [20]
    X[rng.choice(3000, 20), 5] = rng.uniform(0, 1000, 20)
    return X


def make_border_pixels(rng):
    X = rng.integers(0, 256, (3000, 12))
    X[:, :4] = 255 - (rng.random((3000, 4)) < 0.02)
    X[[3, 50, 900, 2000], [0, 1, 2, 3]] = 0
    return X.astype(np.uint8)


ORDINARY_DATA = {
    "cauchy": lambda rng: rng.standard_cauchy((3000, 20)),
    "lognormal": lambda rng: rng.lognormal(0, 3, (3000, 20)),
    "pareto": lambda rng: rng.pareto(0.7, (3000, 20)),
    "counts": lambda rng: rng.negative_binomial(0.05, rng.uniform(0.02, 0.9, 60), (1000, 60)),
    "rare columns": make_rare_columns,
    "border pixels": make_border_pixels,
    "digits": lambda rng: load_digits().data,
    "cluster of 5": lambda rng: make_fault_cluster(rng, 5, 300),
    "cluster of 30": lambda rng: make_fault_cluster(rng, 30, 5000),
    "few rows": lambda rng: rng.normal(size=(9, 40)),
}


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("name", ORDINARY_DATA)
def test_ordinary_data_is_fitted_on_all_rows(name, container):
    X = ORDINARY_DATA[name](np.random.default_rng(0))
    expected = StandardScaler(with_mean=container is np.array).fit_transform(X.astype(float))
    with warnings.catch_warnings(action="error"):
        actual = Standardize().fit_transform(container(X))
        assert StreamingPCA(2).fit(container(X)).outlier_rows_.size == 0
    assert_allclose(sparse.csr_array(actual).toarray(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(999, "f8"), (-9999, "f4"), (9.97e36, "f8"), (-3.4e38, "f4"), (-1.79e308, "f8")],
)
def test_extreme_cell_does_not_change_other_rows(value, dtype, container):
    X = ROLL.astype(dtype)
    X[700, 1] = value
    other_rows = np.delete(X, 700, axis=0).astype(float)
    scaler = StandardScaler(with_mean=container is np.array)
    for transformer, reference in [(Standardize(), scaler), (StreamingPCA(2), PCA(2))]:
        with pytest.warns(EmbeddingWarning, match="row 700 holds .* in column 1 ") as caught:
            actual = sparse.csr_array(transformer.fit_transform(container(X))).toarray()
        assert len(caught) == 1
        assert_array_equal(transformer.outlier_rows_, [700])
        expected = reference.fit_transform(other_rows)
        assert_allclose(np.delete(actual, 700, axis=0), expected, atol=1e-4)
        assert np.abs(actual).max() <= 1e30


@pytest.mark.parametrize("column_count", [1500, 9000])
def test_extreme_cell_does_not_change_iterative_pca(column_count, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**20)
    X = (ROLL[:150] @ np.random.default_rng(0).normal(size=(3, column_count))).astype("f4")
    X[0, 40] = 9.97e36
    with pytest.warns(EmbeddingWarning, match=r"row 0 holds 9.97e\+36 in column 40 "):
        actual = StreamingPCA(3).fit_transform(X)
    expected = PCA(3, random_state=0).fit_transform(X[1:].astype(float))
    assert_allclose(actual[1:], expected, atol=1e-4 * expected.max())


def test_several_extreme_cells_are_excluded_from_standardization_and_pca():
    X = np.column_stack([ROLL * [1, 1000, 0.001], np.arange(2000) % 10 == 0])
    X[[3, 4, 1500], 0] = -9999
    X[800, 2] = 99
    X[900, 3] = 1e20
    X[1999] = 9.97e36
    X[10] = np.nan
    outlier_rows = [3, 4, 800, 900, 1500, 1999]
    with pytest.warns(EmbeddingWarning, match="row 3 holds -9999 in column 0 .* 6 row"):
        features, rows = fit_features(
            ExecutionContext(), as_rows(X), FeatureOptions(standardize=True, pca=3)
        )
    assert list(features.outlier_rows) == outlier_rows
    is_kept = ~np.isin(np.arange(2000), [10, *outlier_rows])
    expected = make_pipeline(StandardScaler(), PCA(3)).fit_transform(X[is_kept])
    actual = rows.read(slice(0, 2000))
    assert_allclose(actual[is_kept], expected, atol=1e-8)
    assert np.isnan(actual[10]).all()
    assert np.abs(actual[outlier_rows]).max() <= 1e30


def test_extreme_cell_in_constant_column_is_standardized_but_excluded_from_pca():
    X = np.column_stack([ROLL, np.zeros(2000)])
    X[5, 3] = -9999
    assert_allclose(Standardize().fit_transform(X), StandardScaler().fit_transform(X), atol=1e-9)
    with pytest.warns(EmbeddingWarning, match="row 5 holds -9999 in column 3 "):
        actual = StreamingPCA(2).fit_transform(X)
    expected = PCA(2).fit_transform(np.delete(X, 5, axis=0))
    assert_allclose(np.delete(actual, 5, axis=0), expected, atol=1e-9)


@pytest.mark.parametrize("transformer", [Standardize(), StreamingPCA(3)])
@pytest.mark.parametrize("value", [-9999, 9.97e36])
def test_isomap_unrolls_features_of_data_with_extreme_cell(transformer, value, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**24)
    X, truth = swiss_roll(2000)
    X[0, 0] = value
    with pytest.warns(EmbeddingWarning, match="row 0 holds"):
        embedding = make_pipeline(transformer, Isomap()).fit_transform(X)
    assert compute_min_r2(embedding[1:], truth[1:]) > 0.99


def test_exclude_outliers_false_fits_all_rows():
    X = ROLL.copy()
    X[0, 0] = -9999
    actual = Standardize(exclude_outliers=False).fit_transform(X)
    assert_allclose(actual, StandardScaler().fit_transform(X), atol=1e-9)


def test_standardization_reads_ordinary_data_once():
    read_counts = np.zeros(len(ROLL), int)

    class CountingRows(RowView):
        def read(self, block):
            read_counts[block] += 1
            return self.inner.read(block)

    Standardize().fit(CountingRows(as_rows(ROLL), ROLL.shape))
    assert_array_equal(read_counts[1:], 1)  # the first row also gives the output's shape


@pytest.mark.parametrize(
    ("transformer", "scale", "value", "text"),
    [
        (Standardize(), 1, np.inf, "infinity"),
        (StreamingPCA(2), 1, -np.inf, "infinity"),
        (NormalizeRows(), 1, np.inf, "infinity"),
        (Log1p(), 1, np.inf, "infinity"),
        (NormalizeRows(), 1, 1e200, r"1e\+200"),
        (Spectrum(), 1, 9.97e36, r"9.97e\+36"),
        (Standardize(), 1e200, 5e201, r"5e\+201"),
        (StreamingPCA(2), 1e200, 5e201, r"5e\+201"),
        (StreamingPCA(2, exclude_outliers=False), 1, 1e200, r"1e\+200"),
    ],
)
def test_overflow_error_names_input_cell(transformer, scale, value, text):
    X = np.abs(ROLL) * scale
    X[1234, 1] = value
    with pytest.raises(InputError, match=f"row 1,234 holds {text} in column 1 "):
        transformer.fit_transform(X)


def test_pca_of_uniformly_huge_values_is_refused_and_not_clipped():
    with pytest.raises(InputError, match="overflow; rescale the data"):
        StreamingPCA(2).fit_transform(ROLL * 1e35)
