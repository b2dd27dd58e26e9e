"""How far each training row lies from the bulk of the others, alone or in a small group.

At one *level*, a row's ratio is its distance to its k-th nearest reference row, over the lower
quartile of that distance among those neighbors: a simplified local outlier factor (Breunig et al.,
2000). The rows of a group of over k hide each other, so coarser levels take subsamples as their
references, in which a small group has few rows. The score is the largest ratio, in units of its
level's threshold.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.landmarks import read_kth_distances
from scalable_isomap.inference.resources import reserve_query_memory
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.multiscale.streaming import UNCOVERED_DISTANCE_RATIO
from scalable_isomap.methods.point_index import index_points
from scalable_isomap.neighbors.index import NeighborIndex, SearchParameters, SearchResult
from scalable_isomap.neighbors.indexes.ivf import IVFIndex
from scalable_isomap.neighbors.search import calibrate_search
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import BLOCK_BYTES, Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext

NEIGHBOR_COUNT = 16
#: A group with this fraction of the rows is a state of its own, and no group of outliers.
MAX_GROUP_FRACTION = 0.1
#: The reference rows of the coarser levels. In the first, such a group is 3/4 of a neighborhood.
SUBSAMPLE_SIZES = (120, 360, 1080, 3240)
#: From this size a subsample is searched approximately, if the training rows are.
MIN_PARTITIONED_SIZE = 360
#: The rows whose ratios set a level's threshold.
CALIBRATION_ROW_COUNT = 1024
#: The threshold is this many interquartile ranges above the upper quartile of the log ratios.
FENCE_RATIO = 3
#: The least threshold, since the ratios of a regular grid have no spread.
MIN_THRESHOLD = 1.5


class OutlierDetector:
    """A model's outlier scores. Constructing one calibrates it on a sample of the training rows."""

    def __init__(self, context: ExecutionContext, model: Model) -> None:
        self.model = model
        context = context.create_local_context()
        index = model.row_index
        parameters = model.row_search_parameters
        settings = Settings(metric=index.metric.name, metric_params=index.metric.params)
        column_count = model.column_count
        if not index.stores_rows:  # the embedding stands in for precomputed distances
            settings = Settings()
            index = index_points(context, model.result.coordinates[:], settings)
            parameters = None
            column_count = model.result.coordinates.shape[1]
        calibration_points = index.get_rows(_space_evenly(len(index), CALIBRATION_ROW_COUNT))
        self.levels = [_Level(context, index, parameters, calibration_points)]
        for size in SUBSAMPLE_SIZES:
            if size < len(index):
                # An angular metric's index has one more column than the input, and adds it again.
                references = index.get_rows(_space_evenly(len(index), size))[:, :column_count]
                is_partitioned = isinstance(index, IVFIndex) and size >= MIN_PARTITIONED_SIZE
                algorithm = "partition" if is_partitioned else "auto"
                subsample = index_points(
                    context, references, replace(settings, neighbors_algorithm=algorithm)
                )
                parameters = calibrate_search(context, subsample, NEIGHBOR_COUNT, 0)
                self.levels.append(_Level(context, subsample, parameters, calibration_points))

    def score_rows(self, rows: Array) -> Array:
        """Return the scores of the training rows at the indices `rows`. Above 1 is an outlier.

        A row with missing values gets NaN. One that the model did not keep gets its prototype's,
        unless it is far from that.
        """
        model = self.model
        nodes = model.graph.index.node_mapping.row_to_node.take(rows)
        kept_nodes = self._find_kept_nodes(rows)
        scores = np.full(len(rows), np.nan)
        is_kept = kept_nodes >= 0
        is_omitted = ~is_kept & (nodes >= 0)
        scores[is_kept] = self._score_nodes(model.row_index, kept_nodes[is_kept], self._kept_scores)
        scores[is_omitted] = self._score_nodes(
            model.graph.index, nodes[is_omitted], self._prototype_scores
        )
        if model.quantization and len(model.quantization.uncovered_rows):
            uncovered_scores = self._score_uncovered_rows(rows[is_omitted], nodes[is_omitted])
            scores[is_omitted] = np.maximum(scores[is_omitted], uncovered_scores)
        # An index holds duplicates once, so it takes a frequent state for a lone row.
        return np.where(self._is_frequent[nodes], np.minimum(scores, 1), scores)

    def _score_uncovered_rows(self, rows: Array, nodes: Array) -> Array:
        """Return a score above 1 for a row that the fit found far from its prototype, or else 0."""
        quantization = self.model.quantization
        assert quantization
        uncovered = quantization.uncovered_rows
        positions = np.minimum(np.searchsorted(uncovered, rows), len(uncovered) - 1)
        radii = UNCOVERED_DISTANCE_RATIO * read_kth_distances(self.model.graph.neighbors)[nodes]
        ratios = quantization.uncovered_distances[positions] / np.maximum(radii, 1e-30)
        return np.where(uncovered[positions] == rows, ratios, 0)

    @cached_property
    def _kept_scores(self) -> Array:
        return np.full(len(self.model.row_index), np.nan)

    @cached_property
    def _prototype_scores(self) -> Array:
        return np.full(self.model.node_count, np.nan)

    @cached_property
    def _is_frequent(self) -> Array:
        """Whether each graph node has `MAX_GROUP_FRACTION` of the rows or more."""
        row_to_node = self.model.graph.index.node_mapping.row_to_node
        counts = np.zeros(self.model.node_count + 1, int)
        for block in Blocks(len(row_to_node), 2**22):
            counts += np.bincount(row_to_node[block].astype(int) + 1, minlength=len(counts))
        return counts[1:] >= max(MAX_GROUP_FRACTION * counts[1:].sum(), NEIGHBOR_COUNT)

    @cached_property
    def _sample_rows(self) -> Array | None:
        return None if self.model.sample_rows is None else self.model.sample_rows[:]

    def _find_kept_nodes(self, rows: Array) -> Array:
        """Return the node of `model.row_index` for each of `rows`, or -1 if it has none."""
        row_to_node = self.model.row_index.node_mapping.row_to_node
        sample_rows = self._sample_rows
        if sample_rows is None:
            return row_to_node.take(rows)
        order = np.argsort(sample_rows, kind="stable")
        positions = order[np.minimum(np.searchsorted(sample_rows[order], rows), len(order) - 1)]
        return np.where(sample_rows[positions] == rows, row_to_node.take(positions), -1)

    def _score_nodes(self, index: NeighborIndex, nodes: Array, cached_scores: Array) -> Array:
        """Return the scores of `nodes` of `index`, and add the new ones to `cached_scores`."""
        pending = np.unique(nodes[np.isnan(cached_scores[nodes])]).astype(np.int32)
        for block in Blocks.from_row_bytes(len(pending), index.row_bytes + 48 * NEIGHBOR_COUNT):
            if index.stores_rows:
                points = index.get_rows(pending[block])
            else:
                points = self.model.result.coordinates.take(pending[block])
            ratios = [level.compute_ratios(points) / level.threshold for level in self.levels]
            cached_scores[pending[block]] = np.max(ratios, axis=0)
        return cached_scores[nodes]


class _Level:
    """The ratios of points to the reference rows of `index`."""

    def __init__(
        self,
        context: ExecutionContext,
        index: NeighborIndex,
        parameters: SearchParameters | None,
        calibration_points: Matrix,
    ) -> None:
        self.context = context
        self.index = index
        self.parameters = parameters
        self.neighbor_count = min(
            NEIGHBOR_COUNT, NEIGHBOR_COUNT * len(index) // SUBSAMPLE_SIZES[0] + 1
        )
        #: Each reference row's distance to its k-th neighbor, computed when it is first needed.
        self.kth_distances = np.full(len(index), np.nan)
        #: The least denominator, so that the rows beside a dense core are no outliers.
        self.typical_distance = float(np.median(self._search(calibration_points).distances[:, -1]))
        ratios = np.maximum(self.compute_ratios(calibration_points), 1e-300)
        lower, upper = np.quantile(ratios, [0.25, 0.75])
        self.threshold = max(upper * (upper / lower) ** FENCE_RATIO, MIN_THRESHOLD)

    def compute_ratios(self, points: Matrix) -> Array:
        """Return each point's k-th neighbor distance over the lower quartile of its neighbors'."""
        neighbors = self._search(points)
        nodes = np.maximum(neighbors.indices, 0)
        pending = np.unique(nodes[np.isnan(self.kth_distances[nodes])])
        for block in Blocks.from_row_bytes(len(pending), self.index.row_bytes):
            references = self.index.get_rows(pending[block])
            self.kth_distances[pending[block]] = self._search(references).distances[:, -1]
        quartiles = np.sort(self.kth_distances[nodes], axis=1)[:, (nodes.shape[1] - 1) // 4]
        expected = np.maximum(quartiles, self.typical_distance)
        return np.asarray(neighbors.distances[:, -1] / np.maximum(expected, 1e-300))

    def _search(self, points: Matrix) -> SearchResult:
        """Find each point's nearest references but the first, which may be the point itself."""
        count = min(self.neighbor_count + 1, len(self.index))
        result = SearchResult.from_shape(points.shape[0], count)

        def search_block(block: slice) -> None:
            result.assign_rows(
                block, self.index.find_nearest(points[block], count, self.parameters)
            )

        blocks = self.index.make_query_blocks(points.shape[0], count)
        self.context.thread_executor.map(search_block, list(blocks))
        return SearchResult(result.indices[:, 1:], result.distances[:, 1:])


def compute_outlier_scores(context: ExecutionContext, model: Model) -> Array:
    """Return the outlier score of every training row."""
    # The scores, each kept row's cached values, and a block's searches.
    array_bytes = 8 * model.row_count + 32 * len(model.row_index)
    block_bytes = min(4 * BLOCK_BYTES, 4096 * model.row_count)
    estimate = ResourceEstimate("outliers", serial_bytes=array_bytes + block_bytes)
    reserve_query_memory(context, estimate, model)
    detector = OutlierDetector(context, model)
    scores = np.empty(model.row_count)
    for block in Blocks(model.row_count, 2**19):
        scores[block] = detector.score_rows(np.arange(block.start, block.stop))
    return scores


def _space_evenly(node_count: int, max_count: int) -> Array:
    """Return evenly spaced nodes, among which a group has nearly its share of the rows."""
    count = min(max_count, node_count)
    return ((np.arange(count) + 0.5) * node_count / count).astype(np.int32)
