"""Comparison of an embedding with known true coordinates."""

from typing import Any

import numpy as np

from scalable_isomap.diagnostics.correlations import compute_correlation_matrix
from scalable_isomap.diagnostics.inputs import take_finite_rows, validate_embedding
from scalable_isomap.linalg.procrustes import compute_procrustes_disparity
from scalable_isomap.runtime.arrays import Array


def coordinate_correlation(truth: Any, Y: Any) -> Array:
    r"""Measure how well a single embedding coordinate recovers each true coordinate.

    Parameters
    ----------
    truth : array-like of shape (n_samples,) or (n_samples, n_true_coordinates)
        The true coordinates.
    Y : array-like of shape (n_samples, n_components)
        The embedding. Rows with non-finite coordinates are ignored.

    Returns
    -------
    ndarray of shape (n_true_coordinates,)
        For each true coordinate :math:`t_i`, :math:`\max_j \lvert r(t_i, y_j) \rvert`, where
        :math:`r` is Pearson's correlation. 1 is perfect.
    """
    correlations = compute_correlation_matrix(*_select_embedded_rows(truth, Y))
    return np.asarray(np.abs(correlations).max(axis=1))


def procrustes_disparity(truth: Any, Y: Any) -> float:
    r"""Measure the misfit of an embedding after the best similarity transform onto the truth.

    Parameters
    ----------
    truth : array-like of shape (n_samples,) or (n_samples, n_true_coordinates)
        The true coordinates.
    Y : array-like of shape (n_samples, n_components)
        The embedding. Rows with non-finite coordinates are ignored.

    Returns
    -------
    float
        The fraction of the variance of `truth` that remains after `Y` is translated, rotated,
        reflected and uniformly scaled to fit it. 0 is perfect.

    Notes
    -----
    For centered :math:`T` and :math:`Y`, with the nuclear norm :math:`\|\cdot\|_*`, it is

    .. math:: 1 - \left(\frac{\|T^\top Y\|_*}{\|T\|_F \, \|Y\|_F}\right)^2,

    which equals the disparity of ``scipy.spatial.procrustes``.

    References
    ----------
    J. C. Gower, "Generalized Procrustes analysis", Psychometrika 40, 1975.
    """
    return compute_procrustes_disparity(*_select_embedded_rows(truth, Y))


def _select_embedded_rows(truth: Any, Y: Any) -> tuple[Array, Array]:
    """Return `truth` and `Y` as float64, without the rows where `Y` is not finite."""
    rows, embedding, finite_indices = validate_embedding(np.reshape(truth, (len(truth), -1)), Y)
    true_coordinates = take_finite_rows(rows, finite_indices)
    return true_coordinates.astype(np.float64), embedding[finite_indices].astype(np.float64)
