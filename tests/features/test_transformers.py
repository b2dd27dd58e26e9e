import numpy as np
import pandas as pd
import pytest
import pywt
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.estimator_checks import check_estimator

from scalable_isomap.errors import InputError
from scalable_isomap.features.transformers import (
    Log1p,
    NormalizeRows,
    SlidingWindows,
    Spectrum,
    Standardize,
    StreamingPCA,
    WaveletPackets,
)
from scalable_isomap.runtime import blocks

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(0.4, (200, 30)).astype(float)
SIGNAL = RNG.normal(size=(1000, 2))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**13)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_scalings_equal_their_references_and_keep_sparse_input_sparse(container):
    standard = StandardScaler(with_mean=container is np.array).fit_transform(COUNTS)
    expected = {Log1p: np.log1p(COUNTS), NormalizeRows: normalize(COUNTS), Standardize: standard}
    for transformer, values in expected.items():
        actual = transformer().fit_transform(container(COUNTS))
        assert sparse.issparse(actual) == (container is not np.array)
        assert_allclose(sparse.csr_array(actual).toarray(), values, atol=1e-12)


@pytest.mark.parametrize("column_count", [20, 1500])
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("container", ["offset", "float32", "sparse"])
def test_pca_equals_scikit_learns(column_count, noise, container, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**19)
    X = RNG.normal(size=(150, 5)) * [9, 7, 5, 3, 1] @ RNG.normal(size=(5, column_count))
    X += noise * RNG.normal(size=X.shape) + 3
    rows = {"offset": X + 1e8, "float32": X.astype("f4"), "sparse": sparse.csr_array(X)}[container]
    expected = PCA(7, svd_solver="full").fit_transform(X)
    actual = StreamingPCA(7).fit_transform(rows)
    assert_allclose(abs(actual[:, :5]), abs(expected[:, :5]), atol=1e-4 * expected.max())
    assert abs(actual[:, 5:]).max() < 2 * abs(expected[:, 5:]).max() + 1e-3


@pytest.mark.parametrize(
    "transformer", [Standardize(), NormalizeRows(), StreamingPCA(1), Spectrum()]
)
def test_scikit_learns_estimator_checks_pass(transformer):
    check_estimator(transformer, on_skip=None)


def test_missing_row_stays_missing_and_does_not_affect_other_rows():
    pipeline = make_pipeline(NormalizeRows(), Standardize(), StreamingPCA(3))
    actual = clone(pipeline).fit_transform(np.vstack([np.full(30, np.nan), COUNTS]))
    assert np.isnan(actual[0]).all()
    assert_allclose(actual[1:], pipeline.fit_transform(COUNTS), atol=1e-9)


@pytest.mark.parametrize("step", [1, 40, 150])
def test_windows_restart_after_missing_samples(step):
    signal = SIGNAL.copy()
    signal[500:520, 1] = np.nan
    starts = [*range(0, 401, step), *range(520, 901, step)]
    expected = [SIGNAL[start : start + 100].T.ravel() for start in starts]
    assert_array_equal(SlidingWindows(100, step).fit_transform(signal), expected)


def test_wavelet_features_equal_those_of_pywavelets_packet_tree():
    windows = SlidingWindows(64).fit_transform(SIGNAL)
    tree = pywt.WaveletPacket(SIGNAL[64:128, 1], "db4", "periodization", maxlevel=3)
    energy = np.array([np.sum(node.data**2) for node in tree.get_level(3, "freq")])
    fraction = energy / energy.sum()
    for kind, expected in [("energy", np.log(energy)), ("entropy", -fraction * np.log(fraction))]:
        actual = WaveletPackets(kind, level=3, n_channels=2).fit_transform(windows)
        assert_allclose(actual[1, 8:], expected)
        assert np.isfinite(WaveletPackets(kind, level=3).fit_transform(np.zeros((2, 64)))).all()


def test_a_sine_peaks_at_its_frequency_and_amplitude():
    spectrum = Spectrum().fit_transform(3 * np.sin(2 * np.pi * 5 * np.arange(64) / 64)[None])[0]
    assert (spectrum.argmax(), spectrum.max()) == (5, pytest.approx(3))


@pytest.mark.parametrize("transformer", [Spectrum, WaveletPackets])
@pytest.mark.parametrize("channel_count", [4, 11])
def test_channel_count_must_divide_column_count(transformer, channel_count):
    with pytest.raises(InputError, match=f"10 columns, which n_channels={channel_count} does not"):
        transformer(n_channels=channel_count).fit(COUNTS[:, :10])


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        (Spectrum(n_channels=0), "n_channels must be a positive integer, not 0"),
        (Spectrum(n_channels=2.5), "n_channels must be a positive integer, not 2.5"),
        (StreamingPCA(2.7), "n_components must be a positive integer, not 2.7"),
        (WaveletPackets(level=1.5), "level must be a positive integer, not 1.5"),
        (WaveletPackets("power"), "kind must be"),
        (SlidingWindows(None), "window must be a positive integer, not None"),
        (SlidingWindows(8, 0), "step must be a positive integer, not 0"),
    ],
)
def test_invalid_parameter_is_named(transformer, message):
    with pytest.raises(InputError, match=message):
        transformer.fit(COUNTS)


def test_sliding_windows_reject_different_channels():
    frame = pd.DataFrame(SIGNAL, columns=["x", "y"])
    with pytest.raises(ValueError, match="same order"):
        SlidingWindows(64).fit(frame).transform(frame[["y", "x"]])
    with pytest.raises(ValueError, match="expecting 2 features"):
        SlidingWindows(64).fit(SIGNAL).transform(SIGNAL[:, 0])


@pytest.mark.parametrize(
    ("transformer", "expected_columns"),
    [
        (Log1p(), list("abcd")),
        (NormalizeRows(), list("abcd")),
        (Standardize(), list("abcd")),
        (StreamingPCA(2), ["streamingpca0", "streamingpca1"]),
        (Spectrum(), ["spectrum0", "spectrum1", "spectrum2"]),
        (WaveletPackets(level=1), ["waveletpackets0", "waveletpackets1"]),
    ],
)
def test_pandas_output_has_feature_names_and_input_index(transformer, expected_columns):
    frame = pd.DataFrame(COUNTS[:, :4], columns=list("abcd"), index=np.arange(200) * 3 + 7)
    actual = clone(transformer).set_output(transform="pandas").fit_transform(frame)
    assert list(actual.columns) == expected_columns
    assert actual.index.equals(frame.index)
    assert_array_equal(actual, transformer.fit_transform(COUNTS[:, :4]))


@pytest.mark.parametrize("columns", ["x", ["x", "y"]])
def test_pandas_output_labels_each_window_by_its_first_sample(columns):
    times = pd.date_range("2024-01-01", periods=1000, freq="s")
    signal = pd.DataFrame(SIGNAL, columns=["x", "y"], index=times)[columns]
    actual = SlidingWindows(100, 300).set_output(transform="pandas").fit_transform(signal)
    assert list(actual.index) == list(times[[0, 300, 600, 900]])
    assert actual.columns[-1] == f"slidingwindows{100 * len(columns) - 1}"
    assert_array_equal(actual.iloc[1, :100], SIGNAL[300:400, 0])


@pytest.mark.parametrize("transformer", [Standardize(), StreamingPCA(2), SlidingWindows(4)])
def test_a_data_array_is_aligned_by_its_coordinate(transformer):
    values = np.random.default_rng(0).random((40, 3)) * [1, 10, 100]
    X = xr.DataArray(values, dims=("time", "depth"), coords={"depth": [5, 10, 20]})
    expected = clone(transformer).fit_transform(values)
    fitted = clone(transformer).fit(X)
    assert_allclose(fitted.transform(X[:, ::-1]), expected)
    assert_allclose(fitted.transform(X[:, [1, 2, 0]].T), expected)
    with pytest.raises(InputError, match="coordinate 'depth'"):
        fitted.transform(X.assign_coords(depth=[5, 10, 30]))
