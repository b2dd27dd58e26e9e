"""The metrics that a report shows for each run and for the PCA baseline."""

from dataclasses import dataclass, replace

import numpy as np

from scalable_isomap.data.sparse_columns import take_columns
from scalable_isomap.diagnostics import ranks
from scalable_isomap.diagnostics.correlations import CoordinateCorrelations, find_correlated_columns
from scalable_isomap.diagnostics.dimension import (
    estimate_graph_dimension,
    estimate_prototype_dimension,
)
from scalable_isomap.diagnostics.distortion import compute_distortion, compute_reconstruction_error
from scalable_isomap.diagnostics.geodesic import GeodesicPairs, resolve_landmark_mds
from scalable_isomap.diagnostics.inputs import to_dense
from scalable_isomap.diagnostics.separation import (
    compute_neighbor_accuracy,
    compute_within_class_distance,
)
from scalable_isomap.methods.base import get_method
from scalable_isomap.methods.isomap.landmark_mds import triangulate_nodes
from scalable_isomap.methods.isomap.residual import compute_residual_variance
from scalable_isomap.methods.model import Model
from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: Neighborhood size of the trustworthiness and continuity.
RANK_NEIGHBOR_COUNT = 10
#: Number of sampled rows that are queries of the rank metrics.
RANK_QUERY_COUNT = 500


@dataclass(frozen=True)
class EmbeddingMetrics:
    """One embedding of the sample, with its metrics. A metric that does not apply is None."""

    name: str
    coordinates: Array
    #: Geodesic distances, with this embedding's coordinates of their ends.
    pairs: GeodesicPairs
    #: The residual variance in the first 1, 2, … of the coordinates.
    residual_curve: Array | None
    geodesic_error: float | None
    trustworthiness: ranks.Estimate | None = None
    continuity: ranks.Estimate | None = None
    rnx_curve: ranks.RnxCurve | None = None
    within_class_distance: float | None = None
    accuracy: float | None = None

    @property
    def residual_variance(self) -> float | None:
        """The residual variance in all of the coordinates."""
        return None if self.residual_curve is None else float(self.residual_curve[-1])


@dataclass(frozen=True)
class RunMetrics:
    """The metrics of one run's embedding and of its neighbor graph."""

    model: Model
    embedding: EmbeddingMetrics
    #: Isomap's residual variance on the run's graph, in 1, 2, … dimensions.
    residual_curve: Array
    intrinsic_dimension: float
    #: None for precomputed distances.
    reconstruction_error: float | None
    #: One entry for each coordinate. Empty for precomputed distances.
    correlations: list[CoordinateCorrelations]
    #: The coordinates of each plotted row.
    plotted_coordinates: Array
    #: The connected component of each plotted row.
    component_labels: Array
    #: The magnification at each plotted row. None for precomputed distances.
    magnification: Array | None
    #: The plotted rows' first three Isomap coordinates, only for precomputed distances.
    isomap_coordinates: Array | None

    @property
    def dimension_count(self) -> int:
        """The number of dimensions of the embedding."""
        return int(self.embedding.coordinates.shape[1])


def compute_run_metrics(
    context: ExecutionContext,
    report_input: ReportInput,
    plotted_rows: Array,
    plotted_coordinates: Array,
    model: Model,
    name: str,
) -> RunMetrics:
    """Compute every metric of `model`, on the sample of `report_input` or on the whole graph."""
    neighbor_graph, landmark_mds = resolve_landmark_mds(context, model)
    seed = model.parameters["random_state"]
    values = report_input.sample.values
    nodes = neighbor_graph.index.node_mapping.row_to_node.take(plotted_rows)
    coordinates = model.result.coordinates[:]
    sample_coordinates = plotted_coordinates[
        plotted_rows.searchsorted(report_input.sample.row_indices)
    ]
    if model.quantization:
        # The rows' own neighbors can be repeats or a scan line, which the graph avoids.
        dimension = estimate_prototype_dimension(context, neighbor_graph.index, seed)
    else:
        dimension = estimate_graph_dimension(context, neighbor_graph, seed=seed)
    pairs = GeodesicPairs.from_landmark_mds(neighbor_graph, landmark_mds, seed)

    isomap_coordinates = None
    magnification = None
    correlations = []
    reconstruction_error = None
    if values is None:
        isomap_coordinates = triangulate_nodes(
            landmark_mds.landmark_distances,
            landmark_mds.triangulation.truncate_dimensions(3),
            nodes,
            neighbor_graph.components.merged_labels.take(nodes),
        )
    else:
        magnification = compute_distortion(
            context, neighbor_graph, coordinates, nodes
        ).magnification
        column_names = report_input.column_names
        correlations = find_correlated_columns(values, sample_coordinates, column_names, top=3)
        reconstruction_error = compute_reconstruction_error(model)

    embedding = _compute_embedding_metrics(
        report_input, name, sample_coordinates, pairs.assign_coordinates(coordinates.__getitem__)
    )
    if not get_method(model.parameters["method"]).has_single_chart:
        embedding = replace(embedding, residual_curve=None, geodesic_error=None)
    return RunMetrics(
        model=model,
        embedding=embedding,
        residual_curve=landmark_mds.residual_variance,
        intrinsic_dimension=dimension,
        reconstruction_error=reconstruction_error,
        correlations=correlations,
        plotted_coordinates=plotted_coordinates,
        component_labels=neighbor_graph.components.labels.take(nodes),
        magnification=magnification,
        isomap_coordinates=isomap_coordinates,
    )


def compute_pca_metrics(report_input: ReportInput, run: RunMetrics) -> EmbeddingMetrics | None:
    """Score PCA in the dimensions of `run`, against its geodesics. None for distance input."""
    sample = report_input.sample
    if sample.values is None:
        return None

    column_count = len(sample.column_indices)

    def project_nodes(nodes: Array) -> Array:
        index = run.model.graph.index
        scores = []
        for block in Blocks.from_row_bytes(len(nodes), 8 * index.row_bytes + 16 * column_count):
            rows = take_columns(index.get_rows(nodes[block]), sample.column_indices)
            scores.append(report_input.pca(to_dense(rows))[:, : run.dimension_count])
        return np.vstack(scores)

    coordinates = report_input.pca(sample.values)[:, : run.dimension_count]
    pairs = run.embedding.pairs.assign_coordinates(project_nodes)
    return _compute_embedding_metrics(report_input, "PCA", coordinates, pairs)


def _compute_embedding_metrics(
    report_input: ReportInput, name: str, coordinates: Array, pairs: GeodesicPairs
) -> EmbeddingMetrics:
    """Score the sample's `coordinates`. `pairs` must have coordinates of the same embedding."""
    metrics = EmbeddingMetrics(
        name=name,
        coordinates=coordinates,
        pairs=pairs,
        residual_curve=compute_residual_variance(
            pairs.distances, pairs.landmark_indices, pairs.sources, pairs.targets
        ),
        geodesic_error=pairs.compute_geodesic_error(),
    )
    values = report_input.sample.values
    if values is not None and len(values) > 2:
        k = min(RANK_NEIGHBOR_COUNT, (len(values) - 1) // 2)
        options = {"n_neighbors": k, "n_queries": RANK_QUERY_COUNT}
        metrics = replace(
            metrics,
            trustworthiness=ranks.trustworthiness(values, coordinates, **options),
            continuity=ranks.continuity(values, coordinates, **options),
            rnx_curve=ranks.rnx_curve(values, coordinates, n_queries=RANK_QUERY_COUNT),
        )
    class_indices = report_input.class_indices
    # Labels with fewer than two rows per class on average are identifiers, not classes.
    if class_indices is not None and 1 < len(report_input.class_names) <= len(class_indices) / 2:
        metrics = replace(
            metrics,
            within_class_distance=compute_within_class_distance(coordinates, class_indices),
            accuracy=compute_neighbor_accuracy(coordinates, class_indices),
        )
    return metrics
