"""Landmark MDS (de Silva and Tenenbaum, 2004).

Let Δ hold the squared geodesics among the landmarks, μ its row means and H the centering matrix.
Classical MDS takes the leading eigenpairs (λ, v) of B = -½ H Δ H. Any node, with squared
geodesics δ to the landmarks, then has the coordinates y = -½ vᵀ(δ - μ) / √λ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.graph.landmarks import Landmarks
from scalable_isomap.graph.shortest_paths import (
    LandmarkBlock,
    LandmarkDistances,
    estimate_landmark_block_bytes,
)
from scalable_isomap.linalg.krylov import (
    FLOAT32_TOLERANCE,
    compute_largest_eigenpairs,
    compute_largest_eigenpairs_dense,
    is_dense_faster,
)
from scalable_isomap.linalg.options import DEFAULT_CONTROLS, SolverControls
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.estimates import ProblemSize
from scalable_isomap.runtime.executor import serial_blas
from scalable_isomap.runtime.jit import as_unsigned, vector_kernel
from scalable_isomap.runtime.storage.serialization import serializable

#: An eigenvalue below this fraction of the largest is the rounding error of float32 geodesics.
MIN_EIGENVALUE_FRACTION = 1e-6
#: Up to this many landmarks Δ is held in memory. Beyond, each product streams the geodesics.
MAX_IN_MEMORY_LANDMARK_COUNT = 2048
#: Geodesics are float32, so a larger coordinate is the rounding error of an extreme outlier.
MAX_COORDINATE = 1e37
#: The nodes whose partial sums stay in the L1 cache while every landmark's term is added.
NODES_PER_TILE = 1024


@serializable("triangulation")
@dataclass(frozen=True)
class Triangulation:
    """The affine map from squared geodesics δ to coordinates y, for each merged component."""

    #: -½ v / √λ, with one row for each landmark.
    coefficients: Array
    #: The landmarks of merged component c are the rows `indptr[c]:indptr[c + 1]`.
    indptr: Array
    #: ½ vᵀμ / √λ, with one row for each merged component.
    offsets: Array

    def compute_coordinates(self, distances: Array, merged_labels: Array) -> Array:
        """Return the coordinates for `distances`, which has a row for each landmark index."""
        coordinates = self.offsets[merged_labels]
        self.add_landmark_terms(coordinates, distances, 0, merged_labels)
        return _clip_coordinates(coordinates)

    def add_landmark_terms(
        self, coordinates: Array, distances: Array, first_landmark: int, merged_labels: Array
    ) -> None:
        """Add to `coordinates` the terms of consecutive landmarks from `first_landmark`."""
        _add_squared_distances(
            coordinates=coordinates,
            distances=np.ascontiguousarray(distances),
            first_landmark=first_landmark,
            merged_labels=merged_labels,
            coefficients=self.coefficients,
            indptr=self.indptr,
        )

    def compose_with(self, matrices: Array, offsets: Array) -> Triangulation:
        """Return this map followed by an affine map of its first `matrices.shape[1]` axes."""
        axis_count = matrices.shape[1]
        coefficients = [
            self.coefficients[start:stop, :axis_count] @ matrix
            for start, stop, matrix in zip(self.indptr, self.indptr[1:], matrices, strict=False)
        ]
        offsets = offsets + np.einsum("pi,pij->pj", self.offsets[:, :axis_count], matrices)
        return Triangulation(np.vstack(coefficients), self.indptr, offsets)

    def truncate_dimensions(self, dimension_count: int) -> Triangulation:
        """Return the map to the first `dimension_count` coordinates."""
        return Triangulation(
            np.ascontiguousarray(self.coefficients[:, :dimension_count]),
            self.indptr,
            np.ascontiguousarray(self.offsets[:, :dimension_count]),
        )


@serial_blas  # its products are small, and idle BLAS threads would spin through the next stage
def fit_triangulation(
    context: ExecutionContext,
    distances: LandmarkDistances,
    landmarks: Landmarks,
    dimension_count: int,
    accurate_count: int,
    controls: SolverControls = DEFAULT_CONTROLS,
) -> Triangulation:
    """Apply classical MDS to the landmarks of each merged component.

    Only positive eigenvalues give coordinates. The first `accurate_count` are computed to the
    precision of the geodesics.
    """
    coefficients = np.zeros((len(landmarks.nodes), dimension_count))
    offsets = np.zeros((len(landmarks.indptr) - 1, dimension_count))
    for label, start in enumerate(landmarks.indptr[:-1]):
        nodes = landmarks.get_component_landmarks(label)
        values, vectors, means = _decompose_gram_matrix(
            context, distances, nodes, dimension_count, accurate_count, controls
        )
        rank = count_positive_eigenvalues(values)
        scaled_vectors = -0.5 * _center_columns(vectors[:, :rank]) / np.sqrt(values[:rank])
        coefficients[start : start + len(nodes), :rank] = scaled_vectors
        offsets[label, :rank] = -means @ scaled_vectors
    return Triangulation(coefficients, landmarks.indptr, offsets)


def count_positive_eigenvalues(descending_values: Array) -> int:
    """Count the eigenvalues that are positive by more than rounding error."""
    threshold = MIN_EIGENVALUE_FRACTION * max(descending_values[0], 0)
    return int(np.count_nonzero(descending_values > threshold))


def triangulate_nodes(
    distances: LandmarkDistances, triangulation: Triangulation, nodes: Array, merged_labels: Array
) -> Array:
    """Return the coordinates of a few nodes."""
    coordinates = triangulation.offsets[merged_labels]
    for landmark_block in distances.iterate_blocks():
        triangulation.add_landmark_terms(
            coordinates,
            distances.take(landmark_block, nodes),
            landmark_block.first_landmark,
            merged_labels,
        )
    return _clip_coordinates(coordinates)


def triangulate_all_nodes(
    context: ExecutionContext,
    distances: LandmarkDistances,
    triangulation: Triangulation,
    merged_labels: BlockArray,
) -> BlockArray:
    """Return the coordinates of every node."""
    blocks = Blocks(len(merged_labels), max(batch.chunks[1] for batch in distances.batches))
    shape = len(merged_labels), triangulation.coefficients.shape[1]
    coordinates = context.create_array("unaligned", shape, np.float64, (blocks.size, shape[1]))
    arguments = (distances, triangulation, merged_labels)
    context.fill_array("embedding", coordinates, _triangulate_block, blocks, *arguments)
    return coordinates


def estimate_triangulation_resources(size: ProblemSize, landmark_count: int) -> ResourceEstimate:
    """Estimate the resources of `fit_triangulation` and `triangulate_all_nodes`."""
    dimension_count = size.dimension_count
    block_bytes = estimate_landmark_block_bytes(size, landmark_count)
    # Δ and a copy of it, and the Lanczos basis with its images.
    mds_bytes = 16 * min(landmark_count, MAX_IN_MEMORY_LANDMARK_COUNT) ** 2
    mds_bytes += 400 * landmark_count * (max(dimension_count, 10) + 4)
    # Three copies of the coordinates and the node indices, while they are aligned.
    alignment_bytes = size.row_count * (24 * dimension_count + 44)
    return ResourceEstimate(
        "embedding",
        serial_bytes=max(mds_bytes + 3 * block_bytes, alignment_bytes),
        shared_bytes=mds_bytes,
        thread_bytes=3 * block_bytes + 24 * dimension_count * min(size.row_count, 2**17),
        disk_bytes=24 * size.row_count * dimension_count,
        hint=f"lower {format_option('n_components')} or {format_option('n_landmarks')}",
    )


def _center_columns(vectors: Array) -> Array:
    return np.asarray(vectors - vectors.mean(axis=0))


def _clip_coordinates(coordinates: Array) -> Array:
    return np.asarray(coordinates.clip(-MAX_COORDINATE, MAX_COORDINATE, out=coordinates))


def _decompose_gram_matrix(
    context: ExecutionContext,
    distances: LandmarkDistances,
    nodes: Array,
    count: int,
    accurate_count: int,
    controls: SolverControls,
) -> tuple[Array, Array, Array]:
    """Return the `count` leading eigenvalues and eigenvectors of B, and μ."""
    size = len(nodes)
    is_dense = controls.algorithm == "dense" or is_dense_faster(size, count)
    if controls.algorithm == "dense":
        hint = f"set {format_option('eigen_solver', 'auto')}"
        estimate = ResourceEstimate("dense eigenproblem", 20 * size**2, hint=hint)
        context.reserve_memory([estimate], in_addition=True)
    multiply_delta: Callable[[Array], Array]
    if is_dense or size <= MAX_IN_MEMORY_LANDMARK_COUNT:
        delta = np.square(distances.take_submatrix(nodes, np.arange(size)), dtype=np.float64)
        if is_dense:
            means = delta.mean(axis=1)
            delta -= means[:, None]
            delta -= delta.mean(axis=0)
            delta *= -0.5
            return *compute_largest_eigenpairs_dense(delta, count), means
        multiply_delta = delta.__matmul__
    else:
        multiply_delta = partial(_multiply_streamed, context, distances, nodes)

    def multiply_gram(vectors: Array) -> Array:
        return -0.5 * _center_columns(multiply_delta(_center_columns(vectors)))

    hint = f"lower {format_option('n_landmarks')} or {format_option('n_components')}"
    if controls.max_iteration_count:
        hint = f"raise {format_option('max_iter')}"
    values, vectors = compute_largest_eigenpairs(
        multiply_gram,
        size,
        count,
        accurate_count,
        tolerance=max(controls.tolerance or 0, FLOAT32_TOLERANCE),
        max_iteration_count=controls.max_iteration_count,
        convergence_hint=hint,
    )
    return values, vectors, multiply_delta(np.full((size, 1), 1 / size))[:, 0]


def _multiply_streamed(
    context: ExecutionContext, distances: LandmarkDistances, nodes: Array, vectors: Array
) -> Array:
    """Return Δ @ `vectors`, reading the geodesics one block of landmarks at a time."""
    blocks = [block for block in distances.iterate_blocks() if block.first_landmark < len(nodes)]
    products = context.map("scaling", _multiply_block, blocks, distances, nodes, vectors)
    return np.vstack(products)[: len(nodes)]


def _multiply_block(
    distances: LandmarkDistances, nodes: Array, vectors: Array, block: LandmarkBlock
) -> Array:
    values = distances.read(block)
    if len(nodes) < values.shape[1] or (np.diff(nodes) < 0).any():
        values = values.take(nodes, axis=1)
    # A few rows at a time, so that their squares stay in the cache.
    tiles = Blocks(len(values), 32)
    return np.vstack([np.square(values[tile], dtype=np.float64) @ vectors for tile in tiles])


def _triangulate_block(
    output: BlockArray,
    distances: LandmarkDistances,
    triangulation: Triangulation,
    merged_labels: BlockArray,
    block: slice,
) -> None:
    block_labels = merged_labels[block]
    coordinates = triangulation.offsets[block_labels]
    for landmark_block in distances.iterate_blocks(block.stop - block.start):
        triangulation.add_landmark_terms(
            coordinates,
            distances.read(landmark_block, block),
            landmark_block.first_landmark,
            block_labels,
        )
    output[block] = _clip_coordinates(coordinates)


@vector_kernel
def _add_squared_distances(
    coordinates: Array,
    distances: Array,
    first_landmark: int,
    merged_labels: Array,
    coefficients: Array,
    indptr: Array,
) -> None:
    """Add coefficient × distance² for each landmark, over tiles of nodes with one label."""
    dimension_count = coefficients.shape[1]
    sums = np.empty((dimension_count, NODES_PER_TILE))
    start = 0
    while start < len(merged_labels):
        label = merged_labels[start]
        max_count = min(NODES_PER_TILE, len(merged_labels) - start)
        count = 1
        while count < max_count and merged_labels[start + count] == label:
            count += 1
        for axis in range(dimension_count):
            for node in range(count):
                sums[axis, node] = coordinates[start + node, axis]
        first_row = indptr[label] + first_landmark
        for landmark in range(min(len(distances), indptr[label + 1] - first_row)):
            for axis in range(dimension_count):
                coefficient = coefficients[first_row + landmark, axis]
                for node in range(count):
                    distance = np.float64(distances[landmark, as_unsigned(start + node)])
                    sums[axis, node] += coefficient * distance**2
        for axis in range(dimension_count):
            for node in range(count):
                coordinates[start + node, axis] = sums[axis, node]
        start += count
