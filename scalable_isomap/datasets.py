"""Synthetic manifolds whose true coordinates are known."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]


def swiss_roll(n: int, noise: float = 0.0, seed: int = 0) -> tuple[Array, Array]:
    r"""Generate a Swiss roll.

    Parameters
    ----------
    n : int
        Number of rows.
    noise : float, default=0.0
        Standard deviation of the Gaussian noise that is added to every column.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    X : ndarray of shape (n, 3)
        The points :math:`(t \cos t, h, t \sin t)`, with :math:`t` uniform on
        :math:`[1.5 \pi, 4.5 \pi)` and :math:`h` uniform on :math:`[0, 21)`.
    truth : ndarray of shape (n, 2)
        The isometric coordinates: arc length along the spiral, and height.
    """
    rng = np.random.default_rng(seed)
    angle = 1.5 * np.pi * (1 + 2 * rng.random(n))
    height = 21 * rng.random(n)
    X = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    arc_length = (angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2
    if noise:
        X += noise * rng.standard_normal(X.shape)
    return X, np.column_stack([arc_length, height])


def bent_sheet(n: int = 800, seed: int = 0) -> tuple[Array, Array]:
    """Generate a 6 × 3 rectangle that is bent into three quarters of a cylinder.

    Parameters
    ----------
    n : int, default=800
        Number of rows.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    X : ndarray of shape (n, 3)
        Uniformly distributed points on the cylinder patch.
    truth : ndarray of shape (n, 2)
        Their isometric coordinates in the rectangle.
    """
    truth = np.random.default_rng(seed).random((n, 2)) * [6, 3]
    radius = 4 / np.pi
    angle = truth[:, 0] / radius
    return np.column_stack([radius * np.cos(angle), truth[:, 1], radius * np.sin(angle)]), truth


def ring(n: int = 400, seed: int = 0) -> tuple[Array, Array]:
    r"""Generate a closed curve in three dimensions.

    Parameters
    ----------
    n : int, default=400
        Number of rows.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    X : ndarray of shape (n, 3)
        The points :math:`(\cos t, \sin t, 0.2 \sin 2t)` in ascending order of :math:`t`, with one
        random angle in each of `n` equal arcs.
    truth : ndarray of shape (n, 2)
        The points :math:`(\cos t, \sin t)` on the unit circle.
    """
    angle = 2 * np.pi * (np.arange(n) + np.random.default_rng(seed).random(n)) / n
    truth = np.column_stack([np.cos(angle), np.sin(angle)])
    return np.column_stack([truth, 0.2 * np.sin(2 * angle)]), truth


def turn_into(X: Array, columns: int, seed: int = 0) -> Array:
    """Embed rows isometrically in more dimensions, by a random orthonormal basis.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    columns : int
        Number of output columns, at least `n_features`.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    ndarray of shape (n_samples, columns)
        Rows with the same pairwise distances as those of `X`.
    """
    basis, _ = np.linalg.qr(np.random.default_rng(seed).standard_normal((columns, X.shape[1])))
    return X @ basis.T
