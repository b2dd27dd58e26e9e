"""How unlike the training rows a new row is, measured in feature space.

A row's *k-NN distance* is its mean distance to its nearest training rows. Its score is the ratio
of its own to theirs, so that a sparse region of the data has a looser threshold than a dense one.
"""

from functools import cached_property
from typing import Any

import numpy as np

from scalable_isomap.config.settings import FALSE_ALARM_RATE
from scalable_isomap.data.passes import map_row_blocks
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.windows import Windows
from scalable_isomap.features.residuals import ResidualSample
from scalable_isomap.inference.resources import (
    BLOCKS_PER_TASK,
    drop_row_nodes,
    estimate_model_index_bytes,
    estimate_row_pass,
    materialize_new_rows,
    open_row_pass,
    reserve_query_memory,
)
from scalable_isomap.methods.extension import prepare_queries
from scalable_isomap.methods.model import Model
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import BLOCK_BYTES
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import ThreadExecutor

#: The neighbors that a k-NN distance is averaged over.
NEIGHBOR_COUNT = 8
#: The training rows whose leave-one-out scores set the threshold.
CALIBRATION_ROW_COUNT = 4096


class NoveltyDetector:
    """A model's novelty scores. Constructing one calibrates it on a sample of the training rows."""

    def __init__(
        self,
        context: ExecutionContext,
        model: Model,
        windows: Windows | None,
        pca_residuals: ResidualSample | None,
    ) -> None:
        reserve_query_memory(context, estimate_calibration(model), model)
        # Only parts of the model are kept, since a detector is sent to workers.
        self.index = model.row_index
        self.sample_rows = model.sample_rows
        #: The fit's own lists stand in for precomputed distances, which a model does not keep.
        self.neighbor_lists = None if self.index.stores_rows else model.graph.neighbors
        self.search_parameters = model.row_search_parameters
        self.windows = windows
        self.pca_residuals = pca_residuals
        self.neighbor_count = min(NEIGHBOR_COUNT, len(self.index) - 1)
        if not self.index.stores_rows:
            self.neighbor_count = min(
                self.neighbor_count, model.neighbor_count or self.neighbor_count
            )
        executor = context.thread_executor
        nodes, residuals = self._sample_calibration_nodes(pca_residuals)
        neighbors = self._search_nodes(executor, nodes)
        # PCA's residual is Euclidean. Another metric scales it to match the median k-NN distance.
        self.residual_scale = 1.0
        if self.index.metric.name != "euclidean" and np.median(residuals) > 0:
            median_distance = np.median(_average_finite(neighbors.distances))
            self.residual_scale = float(median_distance / np.median(residuals))
        self.median_residual = self.residual_scale * float(np.median(residuals))
        ratios = self._compute_ratios(*self._measure_neighbors(executor, neighbors), residuals)
        self.training_ratios = ratios[np.isfinite(ratios)]

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"index": drop_row_nodes(self.index)}
        state.pop("knn_distances", None)
        return state

    @cached_property
    def knn_distances(self) -> Array:
        """The k-NN distance of each node, which is NaN until it is first needed."""
        return np.full(len(self.index), np.nan, np.float32)

    def score_rows(
        self,
        context: ExecutionContext,
        rows: Rows,
        pca_residuals: Array | None,
        false_alarm_rate: float,
    ) -> tuple[Array, Array]:
        """Return each row's score in units of the threshold, and its nearest training row.

        `pca_residuals` holds each row's distance from the principal subspace. A row with missing
        values gets NaN and -1.
        """
        threshold = self.compute_threshold(false_alarm_rate)
        blocks = list(self.index.make_query_blocks(len(rows), self.neighbor_count))
        model_parts = self.index, self.sample_rows, self.neighbor_lists
        with open_row_pass(context, len(blocks), *model_parts):
            estimate = estimate_row_pass(context, "novelty", rows, 24 * len(rows), [self.index])
            reserve_query_memory(context, estimate, *model_parts)
            rows = self.index.prepare_queries(context, rows)
            rows = materialize_new_rows(context, rows, len(blocks))
            scores = np.full(len(rows), np.nan)
            nearest_rows = np.full(len(rows), -1)
            results = map_row_blocks(context, "novelty", self._measure_block, rows, blocks)
            for indices, observed, expected, nearest in results:
                residuals = np.zeros(1) if pca_residuals is None else pca_residuals[indices]
                scores[indices] = self._compute_ratios(observed, expected, residuals) / threshold
                nearest_rows[indices] = nearest
        return scores, nearest_rows

    def _measure_block(self, rows: Rows, block: slice) -> tuple[Array, Array, Array, Array]:
        """Return the indices of the complete rows, their two k-NN distances, and nearest rows."""
        neighbors = self._search_new_rows(rows, block)
        complete = np.flatnonzero(neighbors.indices[:, 0] >= 0)
        neighbors = SearchResult(neighbors.indices[complete], neighbors.distances[complete])
        observed, expected = self._measure_neighbors(ThreadExecutor(1), neighbors)
        nearest_rows = self._get_input_rows(neighbors.indices[:, 0])
        return block.start + complete, observed, expected, nearest_rows

    def compute_threshold(self, false_alarm_rate: float) -> float:
        """Return the ratio of k-NN distances above which a row is novel."""
        FALSE_ALARM_RATE.validate_value(false_alarm_rate)
        if len(self.training_ratios) == 0:
            return np.inf
        return float(np.quantile(self.training_ratios, 1 - false_alarm_rate, method="higher"))

    def compute_knn_distances(self, context: ExecutionContext, nodes: Array) -> Array:
        """Return the k-NN distances of these nodes of the index."""
        self._fill_knn_distances(context.thread_executor, nodes)
        return self.knn_distances[nodes]

    def _fill_knn_distances(self, executor: ThreadExecutor, nodes: Array) -> None:
        # Two threads may compute the same entry, and then write the same value.
        pending = np.unique(nodes[(nodes >= 0) & np.isnan(self.knn_distances[nodes])])
        for block in self.index.make_query_blocks(len(pending), 1):
            distances = self._search_nodes(executor, pending[block]).distances
            means = _average_finite(distances)
            if self.pca_residuals and len(self.pca_residuals.added_rows):
                # Beside rows that an update added off the principal subspace, that is expected.
                rows = self._get_input_rows(pending[block])
                excess_norms = self.pca_residuals.get_excess_norms(rows)
                means = np.hypot(means, self.residual_scale * excess_norms)
            self.knn_distances[pending[block]] = means

    def _measure_neighbors(
        self, executor: ThreadExecutor, neighbors: SearchResult
    ) -> tuple[Array, Array]:
        """Return each query's k-NN distance, and the mean of its neighbors' k-NN distances."""
        self._fill_knn_distances(executor, neighbors.indices)
        neighbor_distances = self.knn_distances[neighbors.indices]
        expected = _average_finite(np.where(neighbors.indices < 0, np.inf, neighbor_distances))
        return _average_finite(neighbors.distances), expected

    def _compute_ratios(self, observed: Array, expected: Array, residuals: Array) -> Array:
        """Return the ratios of k-NN distances, each combined with a PCA residual."""
        expected = np.hypot(expected, self.median_residual)
        observed = np.hypot(observed, self.residual_scale * residuals)
        with np.errstate(invalid="ignore"):
            return np.asarray(observed / np.maximum(expected, 1e-300))

    def _sample_calibration_nodes(
        self, pca_residuals: ResidualSample | None
    ) -> tuple[Array, Array]:
        """Return nodes and their PCA residuals, which are known only for a stored sample."""
        if pca_residuals is None or self.sample_rows is not None:
            count = min(CALIBRATION_ROW_COUNT, len(self.index))
            nodes = np.random.default_rng(0).choice(len(self.index), count, replace=False)
            norms = np.zeros(count)
            if pca_residuals is not None:
                # The index and the residuals are separate samples, so they are paired arbitrarily.
                norms = np.resize(pca_residuals.norms[np.isfinite(pca_residuals.norms)], count)
            return np.sort(nodes).astype(np.int32), norms
        nodes = self.index.node_mapping.row_to_node.take(pca_residuals.row_indices)
        nodes, first_indices = np.unique(nodes, return_index=True)
        return nodes[nodes >= 0], pca_residuals.norms[first_indices[nodes >= 0]]

    @property
    def _overlapping_window_count(self) -> int:
        return 2 * ((self.windows.length - 1) // self.windows.step) if self.windows else 0

    def _get_input_rows(self, nodes: Array) -> Array:
        rows = self.index.node_mapping.node_to_row.take(nodes)
        return rows if self.sample_rows is None else self.sample_rows.take(rows)

    def _search_new_rows(self, rows: Rows, block: slice) -> SearchResult:
        complete, queries = prepare_queries(self.index, rows, block)
        neighbors = SearchResult.from_shape(block.stop - block.start, self.neighbor_count)
        if len(complete):
            result = self.index.find_nearest(queries, self.neighbor_count, self.search_parameters)
            neighbors.indices[complete] = result.indices
            neighbors.distances[complete] = result.distances
        return neighbors

    def _search_nodes(self, executor: ThreadExecutor, nodes: Array) -> SearchResult:
        blocks = self.index.make_query_blocks(
            len(nodes), self.neighbor_count + self._overlapping_window_count
        )
        search = self._search_node_block if self.index.stores_rows else self._read_neighbor_lists
        return _stack_results(executor.map(search, [nodes[block] for block in blocks]))

    def _search_node_block(self, nodes: Array) -> SearchResult:
        """Find the nearest other nodes, except windows that share samples with the node's own."""
        count = min(self.neighbor_count + self._overlapping_window_count, len(self.index) - 1)
        neighbors = self.index.find_node_neighbors(nodes, count, self.search_parameters)
        if self.windows:
            listed_nodes = np.column_stack([nodes, np.maximum(neighbors.indices, 0)])
            rows = self._get_input_rows(listed_nodes.ravel())
            starts = self.windows.get_start_samples(rows).reshape(listed_nodes.shape)
            neighbors = neighbors.filter_entries(
                np.abs(starts[:, 1:] - starts[:, :1]) >= self.windows.length
            )
        return neighbors.select_nearest(self.neighbor_count)

    def _read_neighbor_lists(self, nodes: Array) -> SearchResult:
        lists = self.neighbor_lists
        assert lists is not None
        return SearchResult(
            lists.get_padded_lists(nodes, self.neighbor_count),
            lists.get_padded_distances(nodes, self.neighbor_count),
        )


def estimate_calibration(model: Model) -> ResourceEstimate:
    """Estimate the memory of calibration, and of later passes of both novelty and transform.

    So the limit that a refusal names is enough for a command that does all three.
    """
    return ResourceEstimate(
        "novelty",
        shared_bytes=estimate_model_index_bytes(model) + 4 * len(model.row_index) + BLOCK_BYTES,
        thread_bytes=BLOCKS_PER_TASK * BLOCK_BYTES,
    )


def _stack_results(results: list[SearchResult]) -> SearchResult:
    return SearchResult(
        np.vstack([result.indices for result in results]),
        np.vstack([result.distances for result in results]),
    )


def _average_finite(distances: Array) -> Array:
    """Return the mean of each row's finite entries, or infinity if it has none."""
    is_finite = np.isfinite(distances)
    counts = is_finite.sum(axis=1)
    sums = distances.sum(axis=1, where=is_finite, dtype=float)
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.inf)
