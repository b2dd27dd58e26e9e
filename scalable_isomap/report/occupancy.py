"""Where all the rows of an embedding lie, from one pass that holds one block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: Number of bins along the longer side of the density image.
DENSITY_BIN_COUNT = 320
#: Strata divide up to this many leading coordinates. More would leave two intervals on each.
MAX_STRATIFIED_DIMENSIONS = 3
#: Each stratum records up to this many of its rows, which is enough to show a rare region.
REPRESENTATIVE_COUNT = 4
#: The grids exceed the nodes' range by this fraction, since interpolated rows can lie beyond it.
MARGIN_FRACTION = 0.05
#: The temporary arrays of a block are this many times the size of its coordinates.
BLOCK_COPY_COUNT = 4


@dataclass(frozen=True)
class Grid:
    """Equal cells over the leading coordinates, which are numbered in C order."""

    lower_bounds: Array
    upper_bounds: Array
    shape: tuple[int, ...]

    def find_cells(self, columns: Array) -> Array:
        """Return the nearest cell to each point. `columns` has one row for each coordinate."""
        cells = np.zeros(columns.shape[1], np.int32)
        for axis, size in enumerate(self.shape):
            scale = size / (self.upper_bounds[axis] - self.lower_bounds[axis] or np.inf)
            positions = columns[axis] - self.lower_bounds[axis]
            positions *= scale
            cells *= size
            cells += positions.clip(0, size - 1, out=positions).astype(np.int32)
        return cells


@dataclass(frozen=True)
class Occupancy:
    """Row counts of an embedding on a coarse grid of strata, and on a fine one in the plane."""

    strata: Grid
    stratum_counts: Array
    #: Some rows of each stratum, in descending order and padded with -1.
    representative_rows: Array
    #: The rows with the least and the greatest value of each coordinate.
    extreme_rows: Array
    #: Counts with `density[x_bin, y_bin]` between the bounds of `strata`. None without a plane.
    density: Array | None


class CoordinateCache:
    """The coordinates of some embedded rows, since a scattered read costs a pass over the store."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._coordinates: dict[int, list[float]] = {}

    def add_from_block(self, rows: Array, block_rows: Array, columns: Array) -> None:
        """Keep the coordinates of those of the embedded `rows` that lie in a block."""
        rows = rows[(rows >= block_rows[0]) & (rows <= block_rows[-1])]
        coordinates = columns[:, block_rows.searchsorted(rows)].T
        self._coordinates.update(zip(rows.tolist(), coordinates.tolist(), strict=True))

    def take(self, rows: Array) -> Array:
        """Return the coordinates of embedded `rows`, reading those that are not cached."""
        model = self.model
        if missing := [row for row in rows.tolist() if row not in self._coordinates]:
            if model.quantization:
                coordinates = model.embedding.take(np.array(missing))
            else:
                nodes = model.graph.index.node_mapping.row_to_node.take(np.array(missing))
                coordinates = model.result.coordinates.take(nodes)
            self._coordinates.update(zip(missing, coordinates.tolist(), strict=True))
        return np.array([self._coordinates[row] for row in rows.tolist()])


def measure_occupancy(
    cache: CoordinateCache, max_stratum_count: int, cached_rows: Array
) -> Occupancy:
    """Count the embedded rows of `cache.model` in up to `max_stratum_count` strata.

    The coordinates of `cached_rows`, and of the rows that the result names, are added to `cache`.
    """
    lower_bounds, upper_bounds = _estimate_bounds(cache.model)
    dimension_count = min(len(lower_bounds), MAX_STRATIFIED_DIMENSIONS)
    side_count = max(int(max_stratum_count ** (1 / dimension_count)), 1)
    strata = Grid(lower_bounds, upper_bounds, (side_count,) * dimension_count)
    extents = (upper_bounds - lower_bounds)[:2]
    has_plane = len(extents) == 2 and extents.min() > 0
    bin_counts = np.ceil(DENSITY_BIN_COUNT * extents / extents.max()) if has_plane else [1]
    bins = Grid(lower_bounds, upper_bounds, tuple(map(int, bin_counts)))

    stratum_counts = np.zeros(np.prod(strata.shape), int)
    representative_rows = np.full((len(stratum_counts), REPRESENTATIVE_COUNT), -1)
    density = np.zeros(np.prod(bins.shape), int)
    block_extremes = []
    for rows, columns in _iter_blocks(cache.model):
        cells = strata.find_cells(columns)
        stratum_counts += np.bincount(cells, minlength=len(stratum_counts))
        representative_rows[cells, rows % REPRESENTATIVE_COUNT] = rows
        density += np.bincount(bins.find_cells(columns), minlength=len(density))
        block_extremes.append(_find_extreme_rows(rows, columns))
        kept_rows = np.r_[cached_rows, block_extremes[-1], representative_rows.ravel()]
        cache.add_from_block(kept_rows, rows, columns)
    candidates = np.concatenate(block_extremes)
    return Occupancy(
        strata=strata,
        stratum_counts=stratum_counts,
        representative_rows=-np.sort(-representative_rows),
        extreme_rows=_find_extreme_rows(candidates, cache.take(candidates).T),
        density=density.reshape(bins.shape) if has_plane else None,
    )


def _estimate_bounds(model: Model) -> tuple[Array, Array]:
    """Return the range of each coordinate among the graph's nodes, with a margin."""
    coordinates = model.result.coordinates
    block_bounds = [
        (values.min(axis=0), values.max(axis=0))
        for values in map(coordinates.__getitem__, coordinates.list_row_blocks())
    ]
    lower_bounds = np.min(block_bounds, axis=(0, 1))
    upper_bounds = np.max(block_bounds, axis=(0, 1))
    margins = MARGIN_FRACTION * (upper_bounds - lower_bounds)
    return lower_bounds - margins, upper_bounds + margins


def _find_extreme_rows(rows: Array, columns: Array) -> Array:
    """Return those of `rows` that have the least or the greatest value of a coordinate."""
    return np.asarray(rows[np.r_[columns.argmin(axis=1), columns.argmax(axis=1)]])


def _iter_blocks(model: Model) -> Iterator[tuple[Array, Array]]:
    """Yield the indices of embedded rows, and their coordinates with one row for each axis."""
    coordinates = model.result.coordinates
    row_bytes = BLOCK_COPY_COUNT * coordinates.row_bytes
    for block in Blocks.from_row_bytes(model.row_count, row_bytes, max_rows=np.inf):
        if model.quantization:
            values = model.embedding[block]
        else:
            values = model.expand_to_rows(coordinates, np.nan, block)
        indices = np.flatnonzero(~np.isnan(values[:, 0]))
        if len(indices):
            yield block.start + indices, values.T.take(indices, axis=1)
