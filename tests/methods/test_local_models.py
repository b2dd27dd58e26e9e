import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalable_isomap.methods.lle.assembly import assemble_alignment_matrix
from scalable_isomap.methods.lle.local_models import Neighborhoods, compute_barycentric_weights
from scalable_isomap.methods.lle.variants import VARIANTS, LocalModelSpec
from scalable_isomap.neighbors.search import NeighborLists
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.executor import ThreadExecutor


@pytest.mark.parametrize("column_count", [3, 256, 700])
def test_gram_matrices_are_the_products_of_the_offsets(column_count):
    rng = np.random.default_rng(0)
    X = rng.random((20, column_count), np.float32)
    indices = rng.integers(20, size=(20, 5), dtype=np.int32)
    offsets = X[indices].astype(float) - X[:, None]
    np.testing.assert_allclose(
        Neighborhoods(X, X, indices).gram_matrices, offsets @ offsets.mT, atol=1e-11
    )


@given(st.integers(4, 40), st.integers(1, 6), st.sampled_from([1e-3, 1e-6]), st.booleans())
def test_weights_solve_the_regularized_system(k, column_count, reg, is_flat):
    rng = np.random.default_rng(k)
    points = rng.random((50, column_count))
    centers = rng.random((6, column_count))
    points[:, 0] *= not is_flat  # The centers then lie off their neighbors' hyperplane.
    indices = rng.integers(50, size=(6, k), dtype=np.int32)
    is_used = rng.random((6, k)) < 0.8
    is_used[:, 0] = True
    weights = compute_barycentric_weights(Neighborhoods(centers, points, indices), reg, is_used)
    for center, nodes, mask, actual in zip(centers, indices, is_used, weights, strict=True):
        offsets = points[nodes[mask]] - center
        gram = offsets @ offsets.T
        expected = np.linalg.inv(gram + reg * gram.trace() * np.eye(len(gram))).sum(axis=1)
        np.testing.assert_allclose(actual[mask], expected / expected.sum(), atol=1e-7)
        assert not actual[~mask].any()


@pytest.mark.parametrize("name", ["modified", "ltsa", "hessian"])
@pytest.mark.parametrize("dimension_count", [1, 2, 3])
def test_local_matrix_at_the_minimum_neighbor_count_annihilates_affine_functions(
    name, dimension_count
):
    k = VARIANTS[name].get_min_neighbor_count(dimension_count)
    points = np.random.default_rng(0).random((k + 1, dimension_count))
    neighborhoods = Neighborhoods(points[:1], points, np.arange(1, k + 1, dtype=np.int32)[None])
    spec = LocalModelSpec(name, dimension_count, k, 1e-12, 0.0, False)
    matrix = spec.compute_models(neighborhoods)[0]
    np.testing.assert_allclose(matrix @ np.column_stack([np.ones(k + 1), points]), 0, atol=1e-6)
    assert matrix.trace() > 0.5


@given(st.integers(0, 99), st.sampled_from([2**10, 2**24]))
def test_alignment_matrix_is_the_sum_of_the_included_local_matrices(seed, block_bytes):
    rng = np.random.default_rng(seed)
    size = 40
    neighbor_counts = rng.integers(1, 9, size)
    is_included = rng.random(size) < 0.8
    neighbor_lists = [
        (node + 1 + rng.permutation(size - 1)[:k]) % size for node, k in enumerate(neighbor_counts)
    ]
    spec = LocalModelSpec("ltsa", 1, 3, 0, 0, False)
    models = []
    expected = np.zeros((size, size))
    for node in np.flatnonzero(neighbor_counts >= spec.min_neighbor_count):
        members = np.r_[node, neighbor_lists[node]]
        models.append(rng.random((len(members), len(members))))
        expected[np.ix_(members, members)] += is_included[node] * models[-1]
    indices = np.concatenate(neighbor_lists, dtype=np.int32)
    indptr = np.r_[0, np.cumsum(neighbor_counts)]
    neighbors = NeighborLists(*map(BlockArray.from_array, (indices, np.ones(len(indices)), indptr)))
    entries = BlockArray.from_array(np.concatenate(models, axis=None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        actual = assemble_alignment_matrix(ThreadExecutor(2), neighbors, entries, spec, is_included)
    np.testing.assert_allclose(actual.toarray(), expected)
    assert actual.nnz == np.count_nonzero(expected)
