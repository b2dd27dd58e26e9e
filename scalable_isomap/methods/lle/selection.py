"""Selecting the axes among more eigenvectors, when the smallest ones distort a flat manifold.

Standard LLE's weights reconstruct every harmonic function almost as well as a linear one, so its
smallest eigenvectors mix the two at any graph size. Under noise, the other variants give harmonics
along a sheet's length smaller eigenvalues than its width.
"""

import numpy as np

from scalable_isomap.errors import ConvergenceError
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.linalg.eigensolver import Eigenpairs, Eigensolver
from scalable_isomap.methods.multiscale.distortion import measure_distortion
from scalable_isomap.runtime.arrays import Array, BlockArray

#: The axes are selected within the span of up to this many eigenvectors.
MAX_EIGENVECTOR_COUNT = 16
#: Up to this distortion the axes are kept. On a roll, it is an R² of about 0.96.
MAX_ACCEPTED_DISTORTION = 0.15
#: Selected axes replace the smallest eigenvectors only if they lower the distortion by this factor.
MIN_DISTORTION_GAIN = 1.5
#: In a smaller component the candidates would span nearly any function.
MIN_NODE_COUNT = 8 * MAX_EIGENVECTOR_COUNT


def select_eigenvectors(
    solver: Eigensolver,
    smallest: Eigenpairs,
    graph: NeighborGraph,
    nodes: Array,
    is_localized: bool,
) -> tuple[Eigenpairs, int]:
    """Return the axes of the flat component `nodes`, and the number of eigenvectors they combine.

    That number doubles until the span has undistorted axes. Within a span, the axes are those that
    are nearest the solver's pilot coordinates. `is_localized` says that `smallest` is unusable.
    """
    dimension_count = len(smallest.values)
    coordinates = np.zeros((len(graph.index), dimension_count))

    def measure_axes(eigenpairs: Eigenpairs) -> float:
        coordinates[nodes] = eigenpairs.vectors
        return measure_distortion(graph, BlockArray.from_array(coordinates), nodes)

    best = (smallest, dimension_count)
    if len(nodes) < MIN_NODE_COUNT:
        return best
    required_distortion = MAX_ACCEPTED_DISTORTION
    if not is_localized:
        distortion = measure_axes(smallest)
        if distortion <= MAX_ACCEPTED_DISTORTION:
            return best
        required_distortion = distortion / MIN_DISTORTION_GAIN
    try:
        candidates = solver.compute_smallest_eigenpairs(MAX_EIGENVECTOR_COUNT)
    except ConvergenceError:
        return best
    count = dimension_count
    while count < MAX_EIGENVECTOR_COUNT:
        count = min(2 * count, MAX_EIGENVECTOR_COUNT)
        axes = _project_onto_eigenvectors(
            solver.coordinates[:, :dimension_count], candidates, count
        )
        distortion = measure_axes(axes)
        if distortion < required_distortion:
            best = (axes, count)
            required_distortion = distortion
            if distortion <= MAX_ACCEPTED_DISTORTION:
                break
    return best


def _project_onto_eigenvectors(
    reference_axes: Array, eigenpairs: Eigenpairs, count: int
) -> Eigenpairs:
    """Return the Ritz pairs in the span of `reference_axes` projected onto `count` eigenvectors."""
    vectors = eigenpairs.vectors[:, :count]
    basis = np.linalg.qr(vectors.T @ (reference_axes - reference_axes.mean(axis=0, dtype=float)))[0]
    values, rotation = np.linalg.eigh(basis.T * eigenpairs.values[:count] @ basis)
    return Eigenpairs(values, vectors @ (basis @ rotation))
