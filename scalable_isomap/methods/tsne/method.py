"""t-SNE: neighbor lists → joint probabilities → gradient descent from Isomap's coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Matrix
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.methods.isomap.fitting import LandmarkMDS, select_inliers
from scalable_isomap.methods.isomap.landmark_mds import triangulate_all_nodes
from scalable_isomap.methods.layout import align_and_pack_components
from scalable_isomap.methods.model import EmbeddingResult
from scalable_isomap.neighbors.index import SearchResult
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize, estimate_sklearn_import_bytes
from scalable_isomap.runtime.stages import stage
from scalable_isomap.runtime.storage.serialization import serializable

#: A Gaussian has negligible mass beyond this many neighbors for each unit of its perplexity.
NEIGHBORS_PER_PERPLEXITY = 3
#: The customary exaggeration of the first phase, in which clusters form and pass each other.
EARLY_EXAGGERATION = 12
#: That phase's fraction of the iterations.
EARLY_ITERATION_FRACTION = 0.25
#: The customary standard deviation of the initial coordinates' first axis.
INITIAL_SCALE = 1e-4
#: Noise of this fraction of that scale separates nodes that Isomap maps to one point or one line.
JITTER_FRACTION = 0.01
#: Initial coordinates are clipped to this many standard deviations, so outliers stay in the plot.
MAX_INITIAL_DEVIATION = 10
#: From this many nodes, repulsion by FFT on a grid is faster than by Barnes and Hut's tree.
MIN_FFT_NODE_COUNT = 4000
#: The width of a grid cell, in units of the kernel's radius. It has three interpolation points.
GRID_CELL_WIDTH = 1.5
#: The memory of the grid's transforms, for an embedding that is 300 units wide.
GRID_BYTES = 80e6
#: The number of steps of Weiszfeld's algorithm that embed a new row.
MEDIAN_STEP_COUNT = 8


@serializable("tsne_result")
@dataclass(frozen=True)
class TSNEResult(EmbeddingResult):
    """t-SNE's coordinates. Its `eigenvalues` are the sums of squares along the axes."""

    kl_divergence: float
    exaggeration: float
    iteration_count: int

    def extend_embedding(
        self, graph: NeighborGraph, queries: Matrix, neighbors: SearchResult
    ) -> Array:
        """Embed new rows at their neighbors' geometric median, weighted by distance⁻⁴.

        A mean would put a row whose neighbors are in two clusters into the gap between them.
        """
        nodes = neighbors.indices
        gathered, indices = self.coordinates.gather(np.where(nodes < 0, nodes[:, :1], nodes))
        points = gathered[indices]
        weights = (neighbors.distances[:, :1] / neighbors.distances) ** 4
        step_weights = weights
        for _ in range(MEDIAN_STEP_COUNT):
            medians = step_weights[:, None] @ points / step_weights.sum(axis=1)[:, None, None]
            step_weights = weights / (np.linalg.norm(points - medians, axis=2) + 1e-9)
        return np.asarray(medians[:, 0])

    def describe_fit(self) -> dict[str, str]:
        return {"KL divergence": f"{self.kl_divergence:.3f}"}


@stage
def fit_tsne(
    context: ExecutionContext,
    graph: NeighborGraph,
    pilot: LandmarkMDS,
    dimension_count: int,
    perplexity: float | None,
    exaggeration: float,
    iteration_count: int,
    seed: int,
) -> TSNEResult:
    """Embed every node of `graph`, starting from its `pilot` embedding.

    References
    ----------
    van der Maaten and Hinton, "Visualizing data using t-SNE", JMLR 9, 2008.

    Poličar, Stražar and Zupan, "openTSNE: a modular Python library for t-SNE dimensionality
    reduction and embedding", Journal of Statistical Software 109(3), 2024.
    """
    from openTSNE import TSNEEmbedding
    from openTSNE.affinity import PrecomputedAffinities

    uses_fft = len(graph.index) >= MIN_FFT_NODE_COUNT and dimension_count <= 2
    early_count = int(EARLY_ITERATION_FRACTION * iteration_count)
    phases = (
        (early_count, max(EARLY_EXAGGERATION, exaggeration)),
        (iteration_count - early_count, exaggeration),
    )
    embedding = TSNEEmbedding(
        _compute_initial_coordinates(context, graph, pilot, dimension_count, seed),
        PrecomputedAffinities(compute_affinities(graph, perplexity)),
        negative_gradient_method="fft" if uses_fft else "bh",
        ints_in_interval=GRID_CELL_WIDTH,
        min_num_intervals=20,
        n_jobs=context.thread_executor.thread_count,
    )
    with context.progress.track_step("gradient descent"):
        for count, factor in phases:
            embedding.optimize(count, exaggeration=factor, inplace=True)
    coordinates = np.array(embedding)
    return TSNEResult(
        coordinates=context.persist_array("coordinates", coordinates),
        eigenvalues=np.square(coordinates).sum(axis=0),
        warnings=(),
        kl_divergence=float(embedding.kl_divergence),
        exaggeration=exaggeration,
        iteration_count=iteration_count,
    )


def compute_affinities(graph: NeighborGraph, perplexity: float | None) -> csr_array:
    """Return P + Pᵀ, where each row of P is a distribution over a node's neighbors.

    It is the Gaussian of that `perplexity`, or uniform if that is None.
    """
    from openTSNE.affinity import joint_probabilities_nn

    neighbors = graph.neighbors
    list_lengths = np.diff(neighbors.get_indptr(slice(0, len(neighbors))))
    if perplexity is None:
        conditional = neighbors.to_csr(1 / np.repeat(list_lengths, list_lengths))
        return conditional + conditional.T
    nodes = np.arange(len(neighbors), dtype=np.int32)
    indices = neighbors.get_padded_lists(nodes, list_lengths.max())
    distances = neighbors.get_padded_distances(nodes, list_lengths.max()).astype(np.float64)
    is_padding = indices < 0
    # The search for a bandwidth starts from 1, and its terms underflow in other units.
    distances[is_padding] = 0
    distances /= distances.max(axis=1, keepdims=True) + 1e-300
    distances[is_padding] = 1e3
    indices = np.where(is_padding, nodes[:, None], indices)
    perplexity = max(min(perplexity, indices.shape[1] / NEIGHBORS_PER_PERPLEXITY), 1)
    return csr_array(joint_probabilities_nn(indices, distances, [perplexity]))


def estimate_tsne_resources(size: ProblemSize) -> ResourceEstimate:
    """Estimate the memory and disk of `fit_tsne`."""
    node_count = size.row_count
    # The conditional and joint probabilities, and the optimizer's vectors and interpolants.
    peak_bytes = 80 * size.edge_count + node_count * (80 * size.dimension_count + 200)
    return ResourceEstimate(
        "gradient descent",
        peak_bytes
        + GRID_BYTES * (node_count >= MIN_FFT_NODE_COUNT)
        + estimate_sklearn_import_bytes(),
        disk_bytes=8 * node_count * size.dimension_count,
        hint=f"lower {format_option('graph_size')}",
    )


def _compute_initial_coordinates(
    context: ExecutionContext,
    graph: NeighborGraph,
    pilot: LandmarkMDS,
    dimension_count: int,
    seed: int,
) -> Array:
    """Return Isomap's coordinates, at the small scale from which t-SNE starts."""
    coordinates = triangulate_all_nodes(
        context.create_scratch_context(),
        pilot.landmark_distances,
        pilot.triangulation.truncate_dimensions(dimension_count),
        graph.components.merged_labels,
    )[:]
    is_inlier = select_inliers(graph)
    node_to_row = graph.index.node_mapping.node_to_row[:]
    align_and_pack_components(coordinates, graph.components, node_to_row, is_inlier)
    coordinates /= coordinates[is_inlier, 0].std() or 1
    coordinates = coordinates.clip(-MAX_INITIAL_DEVIATION, MAX_INITIAL_DEVIATION)
    coordinates += np.random.default_rng(seed).normal(0, JITTER_FRACTION, coordinates.shape)
    return np.asarray(INITIAL_SCALE * coordinates)
