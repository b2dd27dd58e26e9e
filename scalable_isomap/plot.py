"""Matplotlib figures of embeddings and their diagnostics.

Each function draws on `ax`, or on the axes of a new figure, and returns those axes.
"""

from datetime import date, datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.legend import Legend

from scalable_isomap.diagnostics.distortion import local_distortion
from scalable_isomap.diagnostics.geodesic import GeodesicPairs, resolve_landmark_mds
from scalable_isomap.diagnostics.inputs import is_model, resolve_model
from scalable_isomap.diagnostics.labels import encode_labels, validate_labels
from scalable_isomap.diagnostics.plane import has_separate_embeddings, project_to_plane
from scalable_isomap.diagnostics.ranks import RnxCurve
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.diagnostics.sweep import Sweep
from scalable_isomap.errors import InputError
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.context import ExecutionContext

__all__ = ["distances", "embedding", "magnification", "residual_curve", "rnx_curve", "sweep"]

#: Further points would only overlap, so a scatter plot shows a random sample of this size.
MAX_POINT_COUNT = 50_000
#: Integers with at most this many distinct values are classes. More classes get no legend.
MAX_CLASS_COUNT = 20


def embedding(model: Any, color: Any = None, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a scatter plot of the first two coordinates of an embedding.

    Parameters
    ----------
    model : fitted estimator, path, or array-like of shape (n_samples, n_components)
        The model or its embedding. Above 50,000 rows, a random sample is drawn.
    color : array-like of shape (n_samples,), optional
        A label or number for each row. Floats, times, and integers with over 20 distinct values
        get a color bar. Other values are classes, with a legend beside the axes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    **style
        Passed to ``Axes.scatter``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = _resolve_axes(ax)
    fitted = resolve_model(ExecutionContext(), model) if is_model(model) else None
    coordinates = fitted.embedding if fitted else BlockArray.from_array(np.asarray(model))
    rows, points = _sample_points(coordinates)
    values = (
        None if color is None else _convert_times(validate_labels(color, len(coordinates))[rows])
    )
    style = _choose_marker_style(len(rows)) | style
    if values is None:
        ax.scatter(points[:, 0], points[:, 1], **style)
    elif _is_continuous(values):
        _draw_continuous(ax, points, values, style)
    else:
        _draw_classes(ax, points, values, style)
    _configure_embedding_axes(ax, fitted)
    return ax


def magnification(
    model: Any, *, ax: Axes | None = None, n_directions: int = 150, **style: Any
) -> Axes:
    """Draw an embedding colored by the magnification from `diagnostics.local_distortion`.

    Parameters
    ----------
    model : fitted estimator or path
        A model that was fitted on rows, not on precomputed distances.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    n_directions : int, default=150
        Number of random rows at which a segment shows the direction of largest stretch.
    **style
        Passed to ``Axes.scatter``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = _resolve_axes(ax)
    fitted = resolve_model(ExecutionContext(), model)
    rows, points = _sample_points(fitted.embedding)
    distortion = local_distortion(fitted, rows=rows)
    style = _choose_marker_style(len(rows)) | {"norm": LogNorm()} | style
    markers = ax.scatter(points[:, 0], points[:, 1], c=distortion.magnification, **style)
    ax.figure.colorbar(markers, ax=ax, label="magnification")
    marked = sample_indices(np.flatnonzero(np.isfinite(distortion.magnification)), n_directions, 0)
    offsets = project_to_plane(distortion.directions[marked, 0]) * np.ptp(points, axis=0).max() / 80
    segments = np.stack([points[marked] - offsets, points[marked] + offsets], axis=1)
    ax.add_collection(LineCollection(list(segments), colors="black", linewidths=0.8))
    _configure_embedding_axes(ax, fitted)
    return ax


def residual_curve(model: Any, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Plot Isomap's residual variance against the number of dimensions.

    Parameters
    ----------
    model : fitted estimator or path
        A model of any method. The curve is computed on its neighbor graph.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    **style
        Passed to ``Axes.plot``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = _resolve_axes(ax)
    context = ExecutionContext()
    _, landmark_mds = resolve_landmark_mds(context, resolve_model(context, model))
    curve = landmark_mds.residual_variance
    dimensions = np.arange(1, len(curve) + 1)
    style.setdefault("marker", "o")
    ax.plot(dimensions, curve, **style)
    ax.set(xlabel="dimensions", ylabel="residual variance", xticks=dimensions)
    return ax


def distances(model: Any, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw a Shepard diagram: embedded against geodesic distance, for connected pairs of rows.

    Parameters
    ----------
    model : fitted estimator or path
        A model of any method but k-manifolds.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    **style
        Passed to ``Axes.scatter``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = _resolve_axes(ax)
    geodesic, embedded, _ = GeodesicPairs.from_model(model).compute_pair_distances()
    sampled = sample_indices(len(geodesic), MAX_POINT_COUNT, seed=0)
    ax.scatter(geodesic[sampled], embedded[sampled], **_choose_marker_style(len(sampled)) | style)
    ax.set(xlabel="geodesic distance", ylabel="embedded distance")
    return ax


def rnx_curve(curve: RnxCurve, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Plot R_NX against the neighborhood size, on a logarithmic axis.

    Parameters
    ----------
    curve : RnxCurve
        The result of `diagnostics.rnx_curve`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    **style
        Passed to ``Axes.plot``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = _resolve_axes(ax)
    ax.plot(curve.ks, curve.values, **style)
    ax.set(xscale="log", xlabel="neighbors", ylabel="$R_{NX}$", ylim=(0, 1.02))
    return ax


def sweep(
    result: Sweep, measure: str = "residual_variance", *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Plot one metric of a sweep against k, with a vertical line at the recommended k.

    Parameters
    ----------
    result : Sweep
        The result of `diagnostics.sweep_neighbors`.
    measure : str, default="residual_variance"
        An attribute of its trials, such as "trustworthiness", "accuracy" or "components".
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    **style
        Passed to ``Axes.plot``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    values: list[Any] = [getattr(trial, measure, None) for trial in result.trials]
    if None in values:
        raise InputError(
            f'this sweep has no measure {measure!r}; try "residual_variance" or "components"'
        )
    ax = _resolve_axes(ax)
    style.setdefault("marker", "o")
    ax.plot([trial.k for trial in result.trials], values, **style)
    ax.axvline(result.recommended, color="gray", linestyle=":")
    ax.set(xlabel="neighbors", ylabel=measure.replace("_", " "))
    return ax


def _resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # deferred, because a caller with its own axes needs no backend

    return pyplot.subplots(layout="constrained")[1]


def _sample_points(coordinates: BlockArray) -> tuple[Array, Array]:
    """Sample up to `MAX_POINT_COUNT` rows. Return the finite ones, and their 2-D points."""
    rows = sample_indices(len(coordinates), MAX_POINT_COUNT, seed=0)
    points = coordinates.take(rows)
    is_finite = np.isfinite(points).all(axis=1)
    return rows[is_finite], project_to_plane(points[is_finite])


def _choose_marker_style(point_count: int) -> dict[str, Any]:
    """Return `scatter` arguments: many points get small markers, and are rasterized."""
    size = np.clip(20_000 / point_count, 1, 20)
    return {"s": size, "linewidths": 0, "rasterized": point_count > 5000}


def _is_continuous(values: Array) -> bool:
    """Return whether `values` should be drawn with a color bar, as opposed to as classes."""
    kind = values.dtype.kind
    return kind in "fmM" or (kind in "iu" and len(np.unique(values)) > MAX_CLASS_COUNT)


def _convert_times(values: Array) -> Array:
    """Return Python's or pandas's dates as `datetime64` in their own zone, and others unchanged."""
    if values.dtype != object:
        return values
    # Of the missing values, only NaT is a date, and it differs from itself.
    present = [None if isinstance(v, date) and v != v else v for v in values.tolist()]
    if {isinstance(value, date) for value in present if value is not None} != {True}:
        return values
    naive = [time.replace(tzinfo=None) if isinstance(time, datetime) else time for time in present]
    return np.array(naive, "datetime64[us]")


def _draw_continuous(ax: Axes, points: Array, values: Array, style: dict[str, Any]) -> None:
    """Draw points with a color bar of numbers, dates or durations."""
    bar_options: dict[str, Any] = {}
    if values.dtype.kind == "M":
        values = date2num(values)
        locator = AutoDateLocator()
        bar_options = {"ticks": locator, "format": ConciseDateFormatter(locator)}
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
        bar_options = {"label": "seconds"}
    markers = ax.scatter(points[:, 0], points[:, 1], c=values, **style)
    ax.figure.colorbar(markers, ax=ax, **bar_options)


def _draw_classes(ax: Axes, points: Array, labels: Array, style: dict[str, Any]) -> None:
    names, class_indices = encode_labels(labels)
    color_count = 10 if len(names) <= 10 else 20
    style = {"cmap": f"tab{color_count}", "vmin": -0.5, "vmax": color_count - 0.5, **style}
    colors = class_indices % color_count
    # One call for all classes, because with one call each the last class would hide the others.
    markers = ax.scatter(points[:, 0], points[:, 1], c=colors, **style)
    if len(names) <= MAX_CLASS_COUNT:
        # The names are set afterward, so that Matplotlib does not interpret "_" or "$" in them.
        handles, _ = markers.legend_elements(num=None)  # type: ignore[arg-type]
        legend = ax.legend(
            handles, [" "] * len(names), fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)
        _fit_legend_in_figure(ax, legend)


def _fit_legend_in_figure(ax: Axes, legend: Legend) -> None:
    """Narrow `ax` by the width of the legend beside it, unless a layout engine will."""
    figure = ax.get_figure(root=True)
    if figure is None or figure.get_layout_engine() is not None:
        return
    left, bottom, width, height = ax.get_position(original=True).bounds
    legend_width = legend.get_window_extent().width / ax.figure.bbox.width
    ax.set_position((left, bottom, max(width - legend_width, width / 2), height))
    ax.set_in_layout(True)  # `set_position` would exclude it from a later `tight_layout`


def _configure_embedding_axes(ax: Axes, model: Model | None) -> None:
    """Label the axes, equalize their scales, and add a caption for side-by-side embeddings."""
    ax.set(xlabel="coordinate 1", ylabel="coordinate 2")
    ax.set_aspect("equal", adjustable="datalim")
    if model and has_separate_embeddings(model):
        note = "Distances between components are arbitrary."
        ax.text(0.5, 0.02, note, transform=ax.transAxes, ha="center", fontsize="small")
