"""The interpolation of `methods.interpolation` on a PyTorch device."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scalable_isomap.methods.interpolation import (
    FIRST_WEIGHT_FLOOR,
    MAX_SEPARATION_RATIO,
    InterpolatedRows,
    Interpolator,
)
from scalable_isomap.neighbors.indexes.brute_force import BruteForceIndex
from scalable_isomap.neighbors.indexes.device_rows import CACHE_MEMORY_FRACTION, DeviceRows
from scalable_isomap.runtime.arrays import Array

#: The prototypes whose distances are measured, beyond those that the interpolation needs.
EXTRA_CANDIDATE_COUNT = 4


class _PrototypeTensors(NamedTuple):
    points: Any
    coordinates: Any
    jacobians: Any
    radii: Any


class DeviceInterpolator(Interpolator):
    """Gives the result of `interpolator` to rounding. Its index must be a brute-force one."""

    def __init__(self, interpolator: Interpolator, device_name: str) -> None:
        super().__init__(interpolator.graph, interpolator.coordinates, interpolator.interpolation)
        assert isinstance(self.graph.index, BruteForceIndex)
        self.device_rows = DeviceRows(self.graph.index.points, device_name)

    def interpolate_queries(self, queries: Array) -> InterpolatedRows:
        """Interpolate on the device, and on the CPU where its bounds do not prove the nearest."""
        device_rows = self.device_rows
        model_bytes = device_rows.points.nbytes + self.interpolation.jacobians.nbytes
        if device_rows.device.type != "cpu" and (
            2 * model_bytes > CACHE_MEMORY_FRACTION * device_rows.available_bytes
        ):
            return super().interpolate_queries(queries)
        candidate_count = min(self.searched_count + EXTRA_CANDIDATE_COUNT, len(self.graph.index))
        # Two float64 copies of the offsets to the candidates and of the blended Jacobians.
        row_bytes = 16 * queries.shape[1] * (candidate_count + 3 * self.coordinates.shape[1])
        table = np.vstack(
            [
                self._interpolate_batch(queries[batch], candidate_count)
                for batch in device_rows.split_rows(len(queries), row_bytes)
            ]
        )
        result = InterpolatedRows(table[:, :-3], table[:, -3].astype(np.int32), table[:, -2])
        if len(unresolved := np.flatnonzero(table[:, -1])):
            result.assign_rows(unresolved, super().interpolate_queries(queries[unresolved]))
        return result

    @cached_property
    def _prototypes(self) -> _PrototypeTensors:
        arrays = (
            self.device_rows.points,
            self.coordinates,
            self.interpolation.jacobians,
            self.interpolation.radii,
        )
        return _PrototypeTensors(*(self.device_rows.upload_rows(array[:]) for array in arrays))

    def _interpolate_batch(self, queries: Array, candidate_count: int) -> Array:
        """Return the columns of `InterpolatedRows` and a flag for unresolved rows, in one copy."""
        import torch

        values = self.device_rows.upload_rows(queries)
        candidates, bounds = self.device_rows.select_candidates(values, candidate_count, False)
        candidates = candidates.sort(dim=1).values  # so that ties go to the lower node
        offsets = values.double()[:, None] - self._prototypes.points[candidates]
        lengths, ranks = torch.linalg.vector_norm(offsets, dim=2).sort(dim=1, stable=True)
        squared_distances = lengths[:, : self.searched_count].square()
        distances = self.graph.index.metric.convert_squared_distances(squared_distances)
        ranks = ranks[:, : max(self.searched_count - 1, 1)]
        nodes = candidates.gather(1, ranks)
        offsets = offsets.take_along_dim(ranks[:, :, None], dim=1)
        coordinates = self._blend_affine_maps(nodes, offsets, distances)
        nearest_distances: Any = distances[:, 0]
        is_unresolved = bounds <= squared_distances[:, -1]
        columns = coordinates, nodes[:, 0].double(), nearest_distances, is_unresolved.double()
        return np.asarray(torch.column_stack(columns).cpu())

    def _blend_affine_maps(self, nodes: Any, offsets: Any, distances: Any) -> Any:
        """Evaluate the formula of `methods.interpolation`."""
        import torch

        prototypes = self._prototypes
        ratios = (distances[:, :1] / distances).nan_to_num(1.0)
        weights = (ratios[:, : nodes.shape[1]] - ratios[:, -1:]).square()
        weights[:, 0] += FIRST_WEIGHT_FLOOR
        coordinates = prototypes.coordinates[nodes]
        radii = prototypes.radii[nodes]
        separations = torch.linalg.vector_norm(coordinates - coordinates[:, :1], dim=2)
        weights *= separations <= MAX_SEPARATION_RATIO * (radii[:, :1] + radii)
        mapped = coordinates + (prototypes.jacobians[nodes] * offsets[:, :, None]).sum(dim=3)
        return (weights[:, :, None] * mapped).sum(dim=1) / weights.sum(dim=1, keepdim=True)
