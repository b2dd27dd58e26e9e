"""The measurements of one assessment, each computed only if a check needs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from scalable_isomap.diagnostics import ranks
from scalable_isomap.diagnostics.assessment.axes import measure_axes
from scalable_isomap.diagnostics.assessment.cells import Cells
from scalable_isomap.diagnostics.assessment.references import (
    FlatReference,
    GeodesicReference,
    compute_min_r2,
)
from scalable_isomap.diagnostics.assessment.results import AxisAssessment
from scalable_isomap.diagnostics.assessment.sample import Sample
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.methods.base import Method, get_method
from scalable_isomap.methods.model import Model

#: The scales at which the manifold is measured. Coarser cells average out more noise.
CELL_COUNTS = (1024, 256, 64)
#: The scale that is tried last, since it costs the most.
MAX_CELL_COUNT = 4096
#: Flat coordinates are sought in up to this many dimensions, beyond which the cells are too few.
MAX_FLAT_DIMENSION_COUNT = 4
#: Flat coordinates are the truth if their edge length error is at most this.
MAX_FLAT_ERROR = 0.03
#: A graph of cells represents the manifold if it connects this fraction of the sample.
MIN_COVERAGE = 0.95
#: The rank metrics compare this many neighbors of `RANK_QUERY_COUNT` among `RANK_NODE_COUNT` nodes.
RANK_NEIGHBOR_COUNT = 10
RANK_QUERY_COUNT = 256
RANK_NODE_COUNT = 4096


@dataclass
class Evidence:
    """A model, and what a sample of its nodes shows."""

    model: Model
    sample: Sample

    @property
    def method(self) -> Method:
        return get_method(self.model.parameters["method"])

    @property
    def axis_count(self) -> int:
        return int(self.sample.coordinates.shape[1])

    @property
    def has_geometry(self) -> bool:
        """Whether there is one coordinate system, with more nodes than it fits exactly."""
        return self.method.has_single_chart and len(self.sample) > self.axis_count + 1

    @cached_property
    def scales(self) -> list[Cells]:
        """The graphs of cells, finest first. A small sample is itself the finest."""
        coarser_counts = [count for count in CELL_COUNTS[1:] if 2 * count <= len(self.sample)]
        return [
            Cells.from_sample(self.sample, count) for count in [CELL_COUNTS[0], *coarser_counts]
        ]

    @cached_property
    def thinnest_cells(self) -> Cells:
        """The finest connected scale of the lowest dimension, at which noise adds none.

        The coarsest scale is left out, since curvature raises its dimension.
        """
        return min(
            self.scales[:2], key=lambda cells: (cells.coverage < MIN_COVERAGE, cells.dimension)
        )

    @property
    def cells(self) -> Cells:
        """The scale that shows the manifold best."""
        return self.flat_reference.cells if self.flat_reference else self.thinnest_cells

    @property
    def manifold_dimension(self) -> int:
        return self.flat_reference.dimension_count if self.flat_reference else self.cells.dimension

    @property
    def can_be_flat(self) -> bool:
        """Whether flat coordinates would have been found, if the manifold had any."""
        return self.sample.has_rows and self.manifold_dimension <= MAX_FLAT_DIMENSION_COUNT

    @cached_property
    def flat_reference(self) -> FlatReference | None:
        """The manifold's true coordinates, if it is flat at some scale."""
        dimension_counts = [self.thinnest_cells.dimension]
        # A thin strip is a curve at a coarse scale, so the embedding's dimension is tried first,
        # unless it is that of the input: any noisy input is flat in all of its columns.
        if self.axis_count < self.sample.points.shape[1]:
            dimension_counts.insert(0, self.axis_count)
        for dimension_count in dict.fromkeys(dimension_counts):
            for cells in self._iter_plausible_scales(dimension_count):
                reference = FlatReference.from_cells(self.sample, cells, dimension_count)
                if reference.edge_length_error <= MAX_FLAT_ERROR:
                    return reference
        return None

    @cached_property
    def min_r2(self) -> float:
        """The least R² of a true coordinate on the embedding. NaN unless the manifold is flat."""
        if not (self.has_geometry and (reference := self.flat_reference)):
            return float("nan")
        return compute_min_r2(reference.coordinates, reference.true_coordinates)

    @cached_property
    def geodesic_reference(self) -> GeodesicReference:
        return GeodesicReference.from_cells(self.cells)

    @cached_property
    def axes(self) -> tuple[AxisAssessment, ...]:
        if not self.has_geometry:
            return ()
        return measure_axes(
            self.sample.coordinates, self.cells, self.manifold_dimension, self.flat_reference
        )

    @cached_property
    def rank_scores(self) -> tuple[float, float]:
        """The trustworthiness and the continuity."""
        nodes = sample_indices(len(self.sample), RANK_NODE_COUNT, seed=0)
        spaces = self.sample.values[nodes], self.sample.embedding[nodes]
        k = min(RANK_NEIGHBOR_COUNT, (len(nodes) - 1) // 2)
        options = {"n_neighbors": k, "n_queries": RANK_QUERY_COUNT, "n_jobs": 1}
        return ranks.trustworthiness(*spaces, **options), ranks.continuity(*spaces, **options)

    def _iter_plausible_scales(self, dimension_count: int) -> Iterator[Cells]:
        """Yield the scales whose neighborhoods have `dimension_count` dimensions."""
        if not self.sample.has_rows or dimension_count > MAX_FLAT_DIMENSION_COUNT:
            return
        for cells in self.scales:
            if cells.coverage >= MIN_COVERAGE and cells.dimension == dimension_count:
                yield cells
        # A tightly wound surface bends too much within each of the usual cells.
        is_surface = self.scales[0].dimension == dimension_count == 2
        if is_surface and len(self.sample) > 2 * CELL_COUNTS[0]:
            cells = Cells.from_sample(self.sample, MAX_CELL_COUNT)
            if cells.coverage >= MIN_COVERAGE and cells.dimension == dimension_count:
                yield cells
