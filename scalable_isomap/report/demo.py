"""The figure of the demo command."""

from typing import IO, Any

import numpy as np
from matplotlib.figure import Figure

from scalable_isomap.runtime.arrays import Array

#: Further points would only overlap, and slow down the rendering.
MAX_POINT_COUNT = 15_000


def write_demo_figure(
    file: IO[bytes], X: Array, color_values: Array, embedding: Array, residual_variance: Any
) -> None:
    """Write a PNG of the Swiss roll `X`, its embedding and its residual variance by dimension."""
    figure = Figure(figsize=(14, 4.4))
    figure.subplots_adjust(left=0.01, right=0.98, bottom=0.13, wspace=0.22)
    grid = figure.add_gridspec(1, 3, width_ratios=(1, 1.5, 0.9))
    plotted = slice(MAX_POINT_COUNT)
    style: dict[str, Any] = {"c": color_values[plotted], "s": 4, "linewidths": 0, "cmap": "viridis"}

    input_axes: Any = figure.add_subplot(grid[0], projection="3d", elev=12, azim=-75)
    input_axes.scatter(*X[plotted].T, depthshade=False, **style)
    input_axes.set_title(f"Swiss roll, {len(X):,} rows")

    embedding_axes = figure.add_subplot(grid[1], aspect="equal", adjustable="datalim")
    embedding_axes.scatter(embedding[plotted, 0], embedding[plotted, 1], **style)
    embedding_axes.set(title="Isomap embedding", xlabel="dimension 1", ylabel="dimension 2")

    dimensions = np.arange(1, len(residual_variance) + 1)
    residual_axes = figure.add_subplot(grid[2])
    residual_axes.plot(dimensions, residual_variance, marker="o")
    residual_axes.set(title="Residual variance", xlabel="dimensions", xticks=dimensions)
    figure.savefig(file, format="png", dpi=100)
