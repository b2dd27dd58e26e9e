"""Graph Laplacians, and the edge weights of Laplacian eigenmaps."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from scalable_isomap.graph.components import Components
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.problems import SymmetricProblem
from scalable_isomap.methods.isomap.fitting import select_inliers
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime.arrays import Array

#: A lower heat kernel weight would nearly disconnect a node, and localize an eigenvector on it.
MIN_EDGE_WEIGHT = 1e-2
#: The heat kernel's bandwidth is this quantile of the positive neighbor distances.
BANDWIDTH_QUANTILE = 0.9


def compute_bandwidths(graph: NeighborGraph, affinity: str) -> Array | None:
    """Return each merged component's heat kernel bandwidth, or None for another `affinity`."""
    if affinity != "heat":
        return None
    inlier_groups = graph.components.group_nodes(select_inliers(graph))
    distance_matrix = _make_distance_matrix(graph.neighbors)
    bandwidths = np.ones(len(inlier_groups))
    for label, nodes in enumerate(inlier_groups):
        distances = distance_matrix[nodes].data
        if distances.any():
            bandwidths[label] = np.quantile(distances[distances > 0], BANDWIDTH_QUANTILE)
    return bandwidths


def compute_edge_weights(distances: Array, bandwidths: Array | None, merged_labels: Array) -> Array:
    """Return exp(-(distance / bandwidth)²) for each edge, or 1 if `bandwidths` is None.

    `merged_labels` selects each edge's bandwidth. An infinite distance is padding, with weight 0.
    """
    if bandwidths is None:
        return np.isfinite(distances).astype(np.float64)
    weights = np.exp(-np.square(distances / bandwidths[merged_labels]))
    return np.asarray(np.maximum(weights, MIN_EDGE_WEIGHT) * np.isfinite(distances))


def weigh_neighbor_lists(graph: NeighborGraph, affinity: str) -> Array:
    """Return the weight of each entry of the neighbor lists."""
    directed = _make_distance_matrix(graph.neighbors)
    merged_labels = graph.components.merged_labels.take(directed.indices)
    return compute_edge_weights(directed.data, compute_bandwidths(graph, affinity), merged_labels)


def symmetrize_weights(directed: csr_array, has_self_loops: bool = False) -> csr_array:
    """Return (A + Aᵀ) / 2, plus the identity if `has_self_loops`."""
    weights = (directed + directed.T) / 2
    return weights + eye_array(weights.shape[0]) if has_self_loops else weights


def build_affinity_matrix(
    neighbors: NeighborLists, components: Components, bandwidths: Array | None
) -> csr_array:
    """Return (A + Aᵀ) / 2, where A has the weights of the directed neighbor edges and bridges."""
    merged_labels = components.merged_labels[:]
    bridges = components.bridges
    directed = _make_distance_matrix(neighbors)
    directed.data = (
        compute_edge_weights(directed.data, bandwidths, merged_labels.take(directed.indices)) / 2
    )
    if len(bridges.sources):
        weights = compute_edge_weights(
            bridges.distances, bandwidths, merged_labels[bridges.sources]
        )
        directed = directed + csr_array(
            (weights / 2, (bridges.sources, bridges.targets)), directed.shape
        )
    return directed + directed.T


def equalize_degrees(affinities: csr_array, max_factor: float) -> tuple[csr_array, Array]:
    """Weaken the edges of hubs, and return the mass fractions that give all nodes one mass.

    An edge's weight is divided by the larger degree of its ends, relative to the median degree.
    Hubs otherwise tie the whole graph together, which leaves only peripheral nodes free to vary. No
    weight or mass changes by more than `max_factor`.
    """
    degrees = affinities.sum(axis=1)
    relative_degrees = (degrees / np.median(degrees)).clip(1 / max_factor, max_factor)
    equalized = affinities.copy()
    equalized.data /= np.maximum(
        np.repeat(relative_degrees, np.diff(affinities.indptr)),
        relative_degrees[affinities.indices],
    )
    degrees = equalized.sum(axis=1)
    return equalized, (degrees.mean() / degrees).clip(1 / max_factor, max_factor)


def build_normalized_laplacian(
    affinities: csr_array, mass_fractions: Array, component_labels: Array | None = None
) -> tuple[SymmetricProblem, Array]:
    """Return the eigenproblem of M^-½ (D - W) M^-½, and the diagonal of M^½.

    W is `affinities`, D holds its degrees, and the masses M are the degrees times `mass_fractions`.
    Dividing the eigenvectors by M^½ gives the solutions of (D - W) y = λ M y.
    """
    degrees = affinities.sum(axis=1)
    sqrt_masses = np.sqrt(mass_fractions * np.where(degrees > 0, degrees, 1))
    scaled_weights = (
        affinities.data
        / np.repeat(sqrt_masses, np.diff(affinities.indptr))
        / sqrt_masses.take(affinities.indices)
    )
    matrix = diags_array(1 / mass_fractions, format="csr") - csr_array(
        (scaled_weights, affinities.indices, affinities.indptr), affinities.shape
    )
    null_vector = sqrt_masses / np.linalg.norm(sqrt_masses)
    return SymmetricProblem(matrix, null_vector, component_labels), sqrt_masses


def _make_distance_matrix(neighbors: NeighborLists) -> csr_array:
    """Return the directed neighbor graph, with distances as its entries."""
    return neighbors.to_csr(neighbors.read_flat(neighbors.distances, slice(0, len(neighbors))))
