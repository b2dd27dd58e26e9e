"""Closed loops, from the persistent homology of geodesic distances between landmarks."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from scalable_isomap.data.adapters import as_rows
from scalable_isomap.diagnostics.inputs import is_model, open_temporary_context, prepare_model
from scalable_isomap.diagnostics.sampling import sample_indices
from scalable_isomap.graph.neighbor_graph import NeighborGraph, build_graph_from_neighbors
from scalable_isomap.graph.shortest_paths import compute_distances
from scalable_isomap.methods.eigenproblem import compute_pilot_coordinates
from scalable_isomap.methods.isomap.fitting import fit_pilot_embedding
from scalable_isomap.methods.preparation import build_unpruned_graph
from scalable_isomap.methods.pruning import prune_short_circuits
from scalable_isomap.neighbors.search import NeighborLists, truncate_neighbors
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.jit import kernel

#: The graph is coarsened to this many Voronoi cells, by one multi-source search.
MAX_CELL_COUNT = 1500
#: A component of fewer cells is not searched for loops.
MIN_COMPONENT_CELLS = 8
#: Number of farthest-point landmarks whose distances go to ripser.
MAX_LANDMARK_COUNT = 256

# A loop's persistence must exceed all three thresholds. Holes due to random sampling do not.
#: As a fraction of the component's diameter.
MIN_PERSISTENCE_FRACTION = 0.07
#: As a multiple of the landmarks' covering radius.
MIN_PERSISTENCE_RADII = 2
#: As a multiple of the upper quartile of the edge lengths.
MIN_PERSISTENCE_EDGES = 2.5

# An evenly sampled curve passes both thresholds. Random points on a surface have 0.69 and 0.55.
#: The fraction of the nodes' two nearest neighbors that are mutual.
MIN_MUTUAL_FRACTION = 0.75
#: The fraction of the nodes whose two nearest neighbors lie on opposite sides.
MIN_COLLINEAR_FRACTION = 0.7
#: Those fractions are measured on this many nodes.
CURVE_SAMPLE_SIZE = 2048
#: Such a curve is also searched at these values of k, at which it has few short circuits.
CURVE_NEIGHBOR_COUNTS = (2, 3, 4)
#: A curve may touch itself once. More loops at those values of k are gaps between scan lines.
MAX_CURVE_LOOP_COUNT = 2

#: Isomap embeds a ring as a circle: 99% of the nodes lie beyond this fraction of the median radius.
MIN_INNER_RADIUS_FRACTION = 0.3


class LoopCount(int):
    """The result of `count_loops`: an `int` that also describes the loops.

    Attributes
    ----------
    lengths : tuple of float
        The approximate geodesic length of each loop, longest first.
    angles : ndarray of shape (n_samples,) or None
        Each row's angle from 0 to 2π if the manifold is a single ring, and otherwise None. In a
        graph of prototypes, it is the angle of the row's nearest prototype.
    """

    lengths: tuple[float, ...] = ()
    angles: Array | None = None


def count_loops(X: Any, **parameters: Any) -> LoopCount:
    r"""Count the independent closed loops of a manifold: 1 for a ring, 2 for a torus.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), fitted estimator or path
        The input, or a model whose neighbor graph is reused.
    **parameters
        Estimator parameters for the neighbor graph, such as `n_neighbors` or `prune_shortcuts`.

    Returns
    -------
    LoopCount
        An estimate of the first Betti number, with the loops' lengths. A loop that is much shorter
        than the manifold's diameter is not counted.

    Notes
    -----
    Ripser computes the one-dimensional Vietoris-Rips persistence diagram of the geodesic distances
    between 256 farthest-point landmarks. A class with birth :math:`b` and death :math:`d` counts if

    .. math:: d - b > \max(0.07 D,\; 2 \rho,\; 2.5 e),

    where :math:`D` is the component's diameter, :math:`\rho` the landmarks' covering radius and
    :math:`e` the upper quartile of the edge lengths. Its length is :math:`3 d`.

    A coarsely sampled curve, such as the views of a rotating object, loses its loop to short
    circuits at the usual `n_neighbors`. So if an evenly sampled curve has no loop, it is searched
    again with 2, 3 and 4 neighbors.

    References
    ----------
    U. Bauer, "Ripser: efficient computation of Vietoris-Rips persistence barcodes", Journal of
    Applied and Computational Topology 5, 2021.

    M. Adamaszek and H. Adams, "The Vietoris-Rips complexes of a circle", Pacific Journal of
    Mathematics 290, 2017.
    """
    with open_temporary_context(parameters, X) as (context, settings):
        seed = settings.random_state
        if is_model(X):
            neighbor_graph = full_graph = prepare_model(context, X).graph
        else:
            neighbor_graph = full_graph = build_unpruned_graph(context, as_rows(X), settings)
            if settings.prune_shortcuts is not False:
                neighbor_graph, _ = prune_short_circuits(
                    context, neighbor_graph, settings.prune_shortcuts, seed
                )
        lengths = find_loop_lengths(neighbor_graph, seed)
        if not lengths and _is_evenly_sampled_curve(full_graph.neighbors, seed):
            neighbor_graph, lengths = _find_curve_loops(context, full_graph, seed)
        loop_count = LoopCount(len(lengths))
        loop_count.lengths = lengths
        if len(lengths) == 1 and neighbor_graph.components.merged_component_count == 1:
            loop_count.angles = _compute_ring_angles(context, neighbor_graph, seed)
        return loop_count


def find_loop_lengths(neighbor_graph: NeighborGraph, seed: int) -> tuple[float, ...]:
    """Return the approximate length of each persistent loop of the graph, longest first."""
    coarse_graph = _coarsen_graph(neighbor_graph, seed)
    edge_lengths = neighbor_graph.adjacency.distances.load_all()
    sampled_lengths = edge_lengths[:: len(edge_lengths) // 10_000 + 1]
    edge_scale = float(np.quantile(sampled_lengths, 0.75)) if len(edge_lengths) else 0.0
    _, component_labels = connected_components(coarse_graph)
    loop_lengths = []
    for component in np.flatnonzero(np.bincount(component_labels) >= MIN_COMPONENT_CELLS):
        cells = np.flatnonzero(component_labels == component)
        distances, covering_radius = compute_landmark_distances(
            coarse_graph[cells][:, cells], MAX_LANDMARK_COUNT
        )[1:]
        loop_lengths += find_persistent_loops(distances, covering_radius, edge_scale)
    return tuple(sorted(loop_lengths, reverse=True))


def find_persistent_loops(
    distances: Array, covering_radius: float, edge_scale: float
) -> list[float]:
    """Return the lengths of the loops, among landmarks, that pass the persistence thresholds."""
    # Ripser's extension module. Its Python wrapper would import scikit-learn into every command.
    from pyRipser import doRipsFiltrationDM

    unit = distances.max() or 1.0
    upper_triangle = (distances[np.triu_indices(len(distances), 1)] / unit).astype(np.float32)
    max_dimension = 1
    modulus = 2
    diagrams = doRipsFiltrationDM(upper_triangle, max_dimension, np.inf, modulus, False)
    births, deaths = unit * np.reshape(diagrams["births_and_deaths_by_dim"][1], (-1, 2)).T
    min_persistence = max(
        MIN_PERSISTENCE_FRACTION * distances.max(),
        MIN_PERSISTENCE_RADII * covering_radius,
        MIN_PERSISTENCE_EDGES * edge_scale,
    )
    # The class of a geodesic circle dies at a third of its length (Adamaszek and Adams, 2017).
    return list(map(float, 3 * deaths[deaths - births > min_persistence]))


def compute_landmark_distances(graph: csr_array, max_count: int) -> tuple[Array, Array, float]:
    """Return farthest-point landmarks, their geodesic distances, and their covering radius."""
    nearest_landmark_distances = np.full(graph.shape[0], np.inf)
    landmarks = []
    distance_rows = []
    for _ in range(min(max_count, graph.shape[0])):
        landmarks.append(int(nearest_landmark_distances.argmax()))
        distance_rows.append(dijkstra(graph, indices=landmarks[-1]))
        nearest_landmark_distances = np.minimum(nearest_landmark_distances, distance_rows[-1])
    distances = np.array(distance_rows)[:, landmarks]
    covering_radius = float(nearest_landmark_distances.max())
    return np.array(landmarks), np.minimum(distances, distances.T), covering_radius


def _is_evenly_sampled_curve(neighbors: NeighborLists, seed: int) -> bool:
    """Return whether most nodes' two nearest neighbors are their predecessor and successor."""
    if (neighbors.k or 0) <= max(CURVE_NEIGHBOR_COUNTS):
        return False
    nodes = sample_indices(len(neighbors), CURVE_SAMPLE_SIZE, seed)
    first, second = neighbors.indices.take(nodes)[:, :2].T
    first_lists = neighbors.indices.take(first)
    nearest_lists = np.stack([first_lists[:, :2], neighbors.indices.take(second)[:, :2]])
    is_mutual = (nearest_lists == nodes[:, None]).any(axis=2)
    # The two lie on one side if they are nearer to each other than the second is to the node.
    is_near_first = neighbors.distances.take(first) <= neighbors.distances.take(nodes)[:, 1:2]
    is_collinear = ~(is_near_first & (first_lists == second[:, None])).any(axis=1)
    return bool(
        is_mutual.mean() >= MIN_MUTUAL_FRACTION and is_collinear.mean() >= MIN_COLLINEAR_FRACTION
    )


def _find_curve_loops(
    context: ExecutionContext, graph: NeighborGraph, seed: int
) -> tuple[NeighborGraph, tuple[float, ...]]:
    """Return the sparser, connected graph with the fewest loops above 0, and their lengths."""
    candidates = []
    for k in CURVE_NEIGHBOR_COUNTS:
        neighbors = truncate_neighbors(context, graph.neighbors, k)
        sparser = build_graph_from_neighbors(context, graph.index, neighbors, k, "separate")
        if sparser.components.count == graph.components.count:
            lengths = find_loop_lengths(sparser, seed)
            if 0 < len(lengths) <= MAX_CURVE_LOOP_COUNT:
                candidates.append((sparser, lengths))
    return min(candidates, key=lambda candidate: len(candidate[1]), default=(graph, ()))


def _coarsen_graph(neighbor_graph: NeighborGraph, seed: int) -> csr_array:
    """Build a graph of random centers, with an edge wherever two geodesic Voronoi cells touch."""
    graph = neighbor_graph.adjacency
    major_nodes = np.flatnonzero(neighbor_graph.components.is_major_component[:])
    centers = sample_indices(major_nodes, MAX_CELL_COUNT, seed)
    (center_distances,) = compute_distances(graph, [centers])
    cell_labels = np.full(len(graph), -1, np.int32)
    cell_labels[centers] = np.arange(len(centers))
    cell_distances = np.full((len(centers), len(centers)), np.inf)
    indptr, indices, distances = graph.load_arrays()
    _connect_voronoi_cells(
        indptr=indptr,
        indices=indices,
        distances=distances,
        center_distances=center_distances,
        order=np.argsort(center_distances),
        cell_labels=cell_labels,
        cell_distances=cell_distances,
    )
    sources, targets = np.nonzero(np.isfinite(cell_distances))
    return csr_array((cell_distances[sources, targets], (sources, targets)), cell_distances.shape)


@kernel
def _connect_voronoi_cells(
    indptr: Array,
    indices: Array,
    distances: Array,
    center_distances: Array,
    order: Array,
    cell_labels: Array,
    cell_distances: Array,
) -> None:
    """Fill in `cell_labels`, and `cell_distances` between the centers of adjacent cells.

    `order` sorts the nodes by `center_distances`, so that each node can take the label of its
    predecessor on the shortest path from a center.
    """
    for node in order:
        if cell_labels[node] < 0:
            shortest = np.inf
            for edge in range(indptr[node], indptr[node + 1]):
                neighbor = indices[edge]
                if (
                    cell_labels[neighbor] >= 0
                    and center_distances[neighbor] + distances[edge] < shortest
                ):
                    shortest = center_distances[neighbor] + distances[edge]
                    cell_labels[node] = cell_labels[neighbor]
    for node in range(len(cell_labels)):
        for edge in range(indptr[node], indptr[node + 1]):
            source = cell_labels[node]
            target = cell_labels[indices[edge]]
            if source != target and min(source, target) >= 0:
                length = center_distances[node] + distances[edge] + center_distances[indices[edge]]
                cell_distances[source, target] = min(cell_distances[source, target], length)


def _compute_ring_angles(
    context: ExecutionContext, neighbor_graph: NeighborGraph, seed: int
) -> Array | None:
    """Return each row's polar angle in the pilot embedding, or None if that is not an annulus."""
    pilot = fit_pilot_embedding(context, neighbor_graph, seed)
    points = compute_pilot_coordinates(context, neighbor_graph, pilot)[:, :2].astype(np.float64)
    # Unlike the mean, the midpoint of the range is not biased toward a densely sampled arc.
    points -= np.quantile(points, [0.005, 0.995], axis=0).mean(axis=0)
    inner_radius, median_radius = np.quantile(np.hypot(*points.T), [0.01, 0.5])
    if inner_radius < MIN_INNER_RADIUS_FRACTION * median_radius:
        return None
    nodes = neighbor_graph.index.node_mapping.row_to_node[:]
    angles = np.arctan2(points[:, 1], points[:, 0]) % (2 * np.pi)
    return np.asarray(np.r_[angles, np.nan][nodes])  # node -1 selects the NaN
