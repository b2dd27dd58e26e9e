"""Rows on a PyTorch device, and the selection of candidates by lower bounds on their distance."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scalable_isomap.neighbors.centering import (
    MAX_COORDINATE,
    MAX_UNDERFLOW_ERROR,
    CenterAndScale,
)
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.device import get_free_device_memory, open_device, upload_array

#: The fraction of the device's free memory for one tile of scores or rows.
TILE_MEMORY_FRACTION = 0.05
#: The fraction for rows that stay on the device between searches.
CACHE_MEMORY_FRACTION = 0.5
#: A tile's row count is padded to a multiple of this, so that its scores form equal groups.
MAX_GROUP_SIZE = 256
#: Tensor cores need the column count to be a multiple of this.
COLUMN_ALIGNMENT = 8
_device_lock = threading.Lock()


@dataclass(frozen=True)
class Tile:
    """Centered and scaled rows on the device, and their half norms. Padding has infinite norms."""

    rows: Any
    half_norms: Any


class DeviceRows:
    """An index's rows, of which as many as fit are cached on the device between searches."""

    def __init__(self, points: BlockArray, device_name: str) -> None:
        self.points = points
        self.device_name = device_name
        sample = points.take(np.linspace(0, len(points) - 1, 16).astype(int))
        self.scaling = CenterAndScale.from_rows(sample)
        self.cached_tiles: dict[int, Tile] = {}

    @cached_property
    def device(self) -> Any:
        return open_device(self.device_name)

    @cached_property
    def float64_device(self) -> Any:
        return open_device("cpu") if self.device.type == "mps" else self.device

    @cached_property
    def available_bytes(self) -> float:
        return get_free_device_memory(self.device) or blocks.BLOCK_BYTES / TILE_MEMORY_FRACTION

    @property
    def padded_column_count(self) -> int:
        return _round_up(self.points.shape[1], COLUMN_ALIGNMENT)

    def find_candidates(self, queries: Array, count: int, uses_tf32: bool) -> tuple[Array, Array]:
        """Upload `queries`, and download the result of `select_candidates`."""
        nodes, bounds = self.select_candidates(self.upload_rows(queries), count, uses_tf32)
        return nodes.int().cpu().numpy(), bounds.cpu().numpy()

    def upload_rows(self, values: Array) -> Any:
        """Return `values` in their own dtype, on the device if it has float64."""
        return upload_array(values, self.float64_device)

    def select_candidates(self, queries: Any, count: int, uses_tf32: bool) -> tuple[Any, Any]:
        """Return each query's `count` candidates, and a bound on the others' squared distances.

        The candidates are the nodes with the smallest lower bounds. With `uses_tf32`, products may
        run on tensor cores, and the bounds are loosened to match.
        """
        import torch

        # In TF32 each factor may lose all but 10 bits, and each addition its last bit.
        norm_factor = 1 - uses_tf32 * (2**-9 + self.padded_column_count * 2**-23)
        query_tile = self._build_tile([queries], len(queries))
        negated_queries = query_tile.rows.neg_()
        scores = negated_queries.new_full((len(queries), count), torch.inf)
        nodes = torch.zeros(scores.shape, dtype=torch.int64, device=self.device)
        # One thread at a time, since tiles are large and the precision is process-wide.
        with _device_lock, _set_matmul_precision(self.device, uses_tf32):
            for first_node, tile in self._iter_tiles():
                half_norms = tile.half_norms * norm_factor
                for batch in self.split_rows(len(queries), 4 * len(half_norms)):
                    smallest, columns = _select_smallest_scores(
                        torch.addmm(half_norms, negated_queries[batch], tile.rows.T), count
                    )
                    if first_node:
                        columns = torch.hstack([nodes[batch], columns + first_node])
                        smallest, ranks = torch.hstack([scores[batch], smallest]).topk(
                            count, largest=False, sorted=False
                        )
                        columns = columns.gather(1, ranks)
                    scores[batch, : columns.shape[1]] = smallest
                    nodes[batch, : columns.shape[1]] = columns
        half_norms = query_tile.half_norms.to(self.float64_device).double()
        last_scores = scores.amax(dim=1).to(self.float64_device)
        bounds = last_scores + half_norms * norm_factor - MAX_UNDERFLOW_ERROR
        return nodes.to(self.float64_device), bounds * (2 / self.scaling.scale**2)

    def split_rows(self, row_count: int, row_bytes: float) -> Blocks:
        """Split rows into blocks that each fill a tile."""
        return Blocks(
            row_count, max(int(TILE_MEMORY_FRACTION * self.available_bytes / row_bytes), 1)
        )

    @cached_property
    def _center(self) -> Any:
        return self.upload_rows(self.scaling.center)

    def _iter_tiles(self) -> Iterator[tuple[int, Tile]]:
        """Yield each tile of rows with its first node, uploading those that are not cached."""
        row_bytes = 4 * self.padded_column_count
        cache_bytes = CACHE_MEMORY_FRACTION * self.available_bytes
        for block in self.split_rows(len(self.points), row_bytes):
            tile = self.cached_tiles.get(block.start) or self._upload_tile(block)
            if self.device.type != "cpu" and block.stop * row_bytes <= cache_bytes:
                self.cached_tiles[block.start] = tile
            yield block.start, tile

    def _upload_tile(self, block: slice) -> Tile:
        row_count = block.stop - block.start
        batches = (
            self.upload_rows(self.points[block.start + batch.start : block.start + batch.stop])
            for batch in Blocks.from_row_bytes(row_count, self.points.row_bytes)
        )
        return self._build_tile(batches, _round_up(row_count, MAX_GROUP_SIZE))

    def _build_tile(self, batches: Iterable[Any], padded_row_count: int) -> Tile:
        """Stack uploaded rows, as `CenterAndScale.transform_rows` maps them."""
        import torch

        shape = padded_row_count, self.padded_column_count
        rows = torch.zeros(shape, dtype=torch.float32, device=self.device)
        half_norms = rows.new_full((padded_row_count,), torch.inf)
        batch = slice(0, 0)
        for values in batches:
            batch = slice(batch.stop, batch.stop + len(values))
            centered = (values - self._center).mul_(self.scaling.scale)
            centered.clamp_(-MAX_COORDINATE, MAX_COORDINATE)
            rows[batch, : len(self._center)] = centered.float()
            squared_norms = centered.square_().sum(dim=1)
            half_norms[batch] = (squared_norms * self.scaling.half_norm_factor).float()
        return Tile(rows, half_norms)


def _select_smallest_scores(scores: Any, count: int) -> tuple[Any, Any]:
    """Return each row's `count` smallest scores and their columns.

    They lie in the `count` groups of columns with the smallest minima. Finding those groups reads
    the scores once, whereas `topk` reads them many times.
    """
    import torch

    row_count, column_count = scores.shape
    group_size = min(blocks.floor_power_of_two((column_count / count) ** 0.5), MAX_GROUP_SIZE)
    group_count = column_count // group_size
    minima = scores.view(row_count, group_size, group_count).amin(dim=1)
    groups = minima.topk(min(count, group_count), largest=False, sorted=False).indices
    member_offsets = torch.arange(0, column_count, group_count, device=scores.device)
    columns = (groups[:, :, None] + member_offsets).flatten(1)
    smallest = scores.gather(1, columns).topk(min(count, column_count), largest=False, sorted=False)
    return smallest.values, columns.gather(1, smallest.indices)


@contextmanager
def _set_matmul_precision(device: Any, uses_tf32: bool) -> Iterator[None]:
    """Run products at the precision that the bounds assume, whatever the caller has set."""
    import torch

    matmul = (torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn).matmul
    previous_precision = matmul.fp32_precision
    matmul.fp32_precision = "tf32" if uses_tf32 else "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        matmul.fp32_precision = previous_precision


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
