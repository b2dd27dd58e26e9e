"""The feature steps as scikit-learn transformers.

They accept the same arrays as the estimators, and read lazy ones in blocks. A row that contains
NaN does not affect the fit, and its output contains NaN. The columns of an xarray DataArray are
matched to the training columns by coordinate.
"""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.data.alignment import align_columns, open_training_rows
from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.data.views import concatenate_blocks
from scalable_isomap.data.windows import WindowRows, locate_windows
from scalable_isomap.data.xarray_input import attach_sample_index, get_output_container
from scalable_isomap.errors import InputError
from scalable_isomap.features.pipeline import fit_features
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext


class _AlignedTransformer(TransformerMixin, BaseEstimator):
    """A transformer that matches the columns of new input to those of its training input."""

    _column_coordinates: ColumnCoordinates | None = None

    def _validate_rows(self, X: Any, reset: bool) -> Rows:
        """Return `X` as Rows. Record its columns if `reset`, and otherwise align and check them."""
        if reset:
            rows, self._column_coordinates = open_training_rows(X)
        else:
            rows = align_columns(X, self._column_coordinates)
        has_names = hasattr(X, "columns")
        validate_data(self, X if has_names else rows, reset=reset, skip_check_array=True)
        return rows


class _FeatureTransformer(_AlignedTransformer):
    """A transformer that fits and applies the steps that `_create_options` describes."""

    def _create_options(self, column_count: int) -> FeatureOptions:
        """Validate the parameters for input with `column_count` columns, and convert them."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the transformer.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        rows = self._validate_rows(X, reset=True)
        options = self._create_options(rows.shape[1])
        self.features_, transformed = fit_features(ExecutionContext(), rows, options)
        self._n_features_out = transformed.shape[1]
        return self

    def transform(self, X: Any) -> Matrix:
        """Compute the features of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows with the columns of the training rows.

        Returns
        -------
        X_new : ndarray or sparse array of shape (n_samples, n_features_out)
            The features, in memory.
        """
        check_is_fitted(self)
        rows = self.features_.transform_rows(self._validate_rows(X, reset=False))
        values = concatenate_blocks(
            ExecutionContext().thread_executor.map(rows.read, list(rows.get_blocks()))
        )
        return attach_sample_index(self, values, X, self._column_coordinates)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


class Log1p(OneToOneFeatureMixin, _FeatureTransformer):
    """Map every value x, which must exceed -1, to ln(1 + x). Sparse input stays sparse."""

    def _create_options(self, column_count: int) -> FeatureOptions:
        return FeatureOptions(log1p=True)


class NormalizeRows(OneToOneFeatureMixin, _FeatureTransformer):
    """Scale each nonzero row to Euclidean norm 1. Sparse input stays sparse."""

    def _create_options(self, column_count: int) -> FeatureOptions:
        return FeatureOptions(normalize_rows=True)


class _MomentTransformer(_FeatureTransformer):
    """A transformer that is fitted on the means and variances of the rows."""

    @property
    def outlier_rows_(self) -> Array:
        """The indices of the training rows that were excluded from the fit as outliers."""
        return np.array(self.features_.outlier_rows, np.int64)


class Standardize(OneToOneFeatureMixin, _MomentTransformer):
    """Scale each column to variance 1, and center it unless the input is sparse.

    The result equals that of scikit-learn's ``StandardScaler`` on the rows that are fitted. A
    constant column is not scaled.

    Parameters
    ----------
    exclude_outliers : bool, default=True
        Whether to fit without the few rows that have an extreme cell, such as a fill value, so
        that it cannot change the scale of the other rows. Those rows are still transformed, and
        an ``EmbeddingWarning`` names the first such cell.

    References
    ----------
    Chan, T. F., Golub, G. H. and LeVeque, R. J. (1983). Algorithms for computing the sample
    variance: analysis and recommendations. The American Statistician 37(3), 242-247.
    """

    def __init__(self, *, exclude_outliers: bool = True) -> None:
        self.exclude_outliers = exclude_outliers

    def _create_options(self, column_count: int) -> FeatureOptions:
        return FeatureOptions(standardize=True, exclude_outliers=bool(self.exclude_outliers))


class StreamingPCA(ClassNamePrefixFeaturesOutMixin, _MomentTransformer):
    r"""Project rows onto their leading principal axes, which are found in passes over blocks.

    Parameters
    ----------
    n_components : int, default=2
        The number of axes, at most the number of rows and the number of columns.
    exclude_outliers : bool, default=True
        Whether to fit without the few rows that have an extreme cell, such as a fill value, so
        that it cannot determine an axis. Those rows are still transformed, and an
        ``EmbeddingWarning`` names the first such cell.

    Notes
    -----
    The scores of a row :math:`x` are :math:`V^T (x - \mu)`, where :math:`\mu` is the mean and
    :math:`V` holds the leading eigenvectors of :math:`S = \sum_i (x_i - \mu)(x_i - \mu)^T`.
    They are exact for up to 1,024 columns. Beyond that, subspace iteration on a sample gives a
    basis :math:`Q`, and :math:`S` is replaced by its Nyström approximation
    :math:`S Q (Q^T S Q)^{-1} Q^T S`.

    References
    ----------
    Halko, N., Martinsson, P. G. and Tropp, J. A. (2011). Finding structure with randomness.
    SIAM Review 53(2), 217-288.
    """

    def __init__(self, n_components: int = 2, *, exclude_outliers: bool = True) -> None:
        self.n_components = n_components
        self.exclude_outliers = exclude_outliers

    def _create_options(self, column_count: int) -> FeatureOptions:
        return FeatureOptions(
            pca=_validate_count("n_components", self.n_components),
            exclude_outliers=bool(self.exclude_outliers),
        )


class _WindowTransformer(ClassNamePrefixFeaturesOutMixin, _FeatureTransformer):
    """A transformer of dense rows that concatenate one window for each of `n_channels`."""

    n_channels: int

    def _compute_window_length(self, column_count: int) -> int:
        channel_count = _validate_count("n_channels", self.n_channels)
        if column_count % channel_count:
            raise InputError(
                f"X has {column_count:,} columns, which n_channels={channel_count} does not divide "
                "into windows of equal length; set n_channels to the number of windows in a row"
            )
        return column_count // channel_count

    def _validate_rows(self, X: Any, reset: bool) -> Rows:
        rows = super()._validate_rows(X, reset)
        if rows.is_sparse:
            raise InputError("windows of a signal cannot be sparse; pass X.toarray()")
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


class Spectrum(_WindowTransformer):
    r"""Compute the amplitude spectrum of each window in a row.

    Parameters
    ----------
    n_channels : int, default=1
        The number of windows that are concatenated in each row, as `SlidingWindows` returns them.
        It must divide the number of columns.

    Notes
    -----
    A window :math:`x` of :math:`N` samples gives the :math:`\lfloor N/2 \rfloor + 1` values
    :math:`2 |\sum_t w_t x_t e^{-2 \pi i k t / N}| / \sum_t w_t`, where :math:`w` is the periodic
    Hann taper. A sine at one of these frequencies peaks at its amplitude.
    """

    def __init__(self, n_channels: int = 1) -> None:
        self.n_channels = n_channels

    def _create_options(self, column_count: int) -> FeatureOptions:
        return FeatureOptions(window=self._compute_window_length(column_count), features="spectrum")


class WaveletPackets(_WindowTransformer):
    r"""Compute the energy or entropy of each wavelet packet band of each window in a row.

    Parameters
    ----------
    kind : {"energy", "entropy"}, default="energy"
        For a band of energy :math:`E`, "energy" gives :math:`\ln E`. "entropy" gives
        :math:`-p \ln p` with :math:`p = E / \sum E`, which does not depend on the amplitude.
    wavelet : str, default="db4"
        The name of a discrete wavelet in PyWavelets.
    level : int, default=6
        The depth of the decomposition. Each window gives ``2**level`` bands in order of
        frequency, and must have at least that many samples.
    n_channels : int, default=1
        The number of windows that are concatenated in each row, as `SlidingWindows` returns them.
        It must divide the number of columns.

    References
    ----------
    Coifman, R. R. and Wickerhauser, M. V. (1992). Entropy-based algorithms for best basis
    selection. IEEE Transactions on Information Theory 38(2), 713-718.
    """

    def __init__(
        self, kind: str = "energy", wavelet: str = "db4", level: int = 6, n_channels: int = 1
    ) -> None:
        self.kind = kind
        self.wavelet = wavelet
        self.level = level
        self.n_channels = n_channels

    def _create_options(self, column_count: int) -> FeatureOptions:
        if self.kind not in ("energy", "entropy"):
            raise InputError(f'kind must be "energy" or "entropy", not {self.kind!r}')
        return FeatureOptions(
            window=self._compute_window_length(column_count),
            features=f"wavelet-{self.kind}",
            wavelet=self.wavelet,
            level=_validate_count("level", self.level),
        )


class SlidingWindows(ClassNamePrefixFeaturesOutMixin, _AlignedTransformer):
    """Convert a signal to one row for each window. No window includes a sample with NaN.

    Parameters
    ----------
    window : int, default=1024
        The number of samples in a window.
    step : int or None, default=None
        The number of samples between the starts of consecutive windows. None means `window`.
    """

    def __init__(self, window: int = 1024, step: int | None = None) -> None:
        self.window = window
        self.step = step

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the parameters, and record the channels of the signal.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_channels)
            The signal.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        length, _ = self._validate_parameters()
        self._n_features_out = length * self._validate_signal(X, reset=True).shape[1]
        return self

    def transform(self, X: Any) -> Matrix:
        """Extract the windows of a signal.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_channels)
            A signal with the channels of the fitted one.

        Returns
        -------
        windows : ndarray of shape (n_windows, n_channels * window)
            Each window's channels, concatenated. With ``set_output(transform="pandas")`` and
            pandas input, a window has the index label of its first sample.
        """
        signal = self._validate_signal(X, reset=False)
        length, step = self._validate_parameters()
        boundaries = np.array([0, len(signal)])
        windows = locate_windows(signal, boundaries, length, step, ExecutionContext())
        rows = WindowRows(signal, windows).read(slice(0, len(windows)))
        rows = np.require(rows, requirements="W")
        if not (hasattr(X, "iloc") and get_output_container(self) == "pandas"):
            return rows
        # scikit-learn would assign the index of the samples, which are more than the windows.
        import pandas as pd

        index = X.index[windows.get_start_samples(np.arange(len(windows)))]
        return pd.DataFrame(rows, index=index, copy=False)

    def _validate_parameters(self) -> tuple[int, int]:
        """Return the window length and the step."""
        length = _validate_count("window", self.window)
        return length, length if self.step is None else _validate_count("step", self.step)

    def _validate_signal(self, X: Any, reset: bool) -> Rows:
        return self._validate_rows(np.asarray(X)[:, None] if len(np.shape(X)) == 1 else X, reset)


def _validate_count(name: str, value: object) -> int:
    """Return the parameter `name` as an int, or raise unless it is a positive whole number."""
    if not (isinstance(value, Real) and float(value) >= 1 and float(value).is_integer()):
        raise InputError(f"{name} must be a positive integer, not {value!r}")
    return int(float(value))
