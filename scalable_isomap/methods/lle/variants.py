"""The table of LLE variants, and the parameters of one fit's local models."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scalable_isomap.methods.lle.local_models import (
    EPSILON,
    Neighborhoods,
    compute_barycentric_weights,
    compute_hessian_matrices,
    compute_ltsa_matrices,
    compute_modified_matrices,
    compute_residual_ratios,
)
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable

#: A neighborhood is an outlier if its residual ratio exceeds this multiple of the median.
OUTLIER_RATIO_MULTIPLE = 10


@dataclass(frozen=True)
class LLEVariant:
    """What distinguishes one member of the LLE family from the others."""

    #: Returns one local model for each neighborhood of a batch.
    compute_local_models: Callable[[Neighborhoods, LocalModelSpec], Array]
    #: Whether a local model is a vector of k weights, rather than a (k + 1) × (k + 1) matrix.
    has_weight_vectors: bool
    #: Whether the local models depend on `reg`.
    uses_reg: bool
    #: Returns the minimum `n_neighbors` for an embedding with a given number of dimensions.
    get_min_neighbor_count: Callable[[int], int]
    #: Whether the published local models depend on the median residual ratio.
    uses_residual_ratio: bool = False


VARIANTS: dict[str, LLEVariant] = {
    "lle": LLEVariant(
        compute_local_models=lambda batch, spec: compute_barycentric_weights(batch, spec.reg),
        has_weight_vectors=True,
        uses_reg=True,
        get_min_neighbor_count=lambda dimension_count: 1,
    ),
    "modified": LLEVariant(
        compute_local_models=lambda batch, spec: compute_modified_matrices(
            batch, spec.median_residual_ratio, spec.reg
        ),
        has_weight_vectors=False,
        uses_reg=True,
        get_min_neighbor_count=lambda dimension_count: dimension_count + 1,
        uses_residual_ratio=True,
    ),
    "ltsa": LLEVariant(
        compute_local_models=lambda batch, spec: compute_ltsa_matrices(batch, spec.dimension_count),
        has_weight_vectors=False,
        uses_reg=False,
        get_min_neighbor_count=lambda dimension_count: dimension_count + 2,
    ),
    "hessian": LLEVariant(
        compute_local_models=lambda batch, spec: compute_hessian_matrices(
            batch, spec.dimension_count, spec.hessian_ltsa_weight
        ),
        has_weight_vectors=False,
        uses_reg=False,
        get_min_neighbor_count=lambda dimension_count: (
            dimension_count * (dimension_count + 3) // 2 + 1
        ),
    ),
}


@serializable("local_model_spec")
@dataclass(frozen=True)
class LocalModelSpec:
    """A variant's name, with the parameter values that one fit uses for its local models."""

    #: A key of `VARIANTS`.
    variant_name: str
    dimension_count: int
    #: A node with fewer neighbors has no local matrix.
    min_neighbor_count: int
    reg: float
    #: The median of `compute_residual_ratios` over a sample of the neighborhoods.
    median_residual_ratio: float
    #: Whether the data has outlier rows, which a neighborhood with a high residual ratio is
    #: then assumed to contain.
    excludes_outlier_neighborhoods: bool
    #: The multiple of LTSA's local matrices that Hessian LLE adds to its own.
    hessian_ltsa_weight: float = 0.0

    @property
    def variant(self) -> LLEVariant:
        return VARIANTS[self.variant_name]

    def compute_offsets(self, neighbor_counts: Array) -> Array:
        """Return the offset of each node's model in the concatenated models, and their length."""
        sizes = neighbor_counts
        if not self.variant.has_weight_vectors:
            sizes = (neighbor_counts + 1) ** 2 * (neighbor_counts >= self.min_neighbor_count)
        return np.r_[0, np.cumsum(sizes)]

    def compute_models(self, neighborhoods: Neighborhoods) -> Array:
        """Return a batch's local models, with zero matrices for the excluded neighborhoods."""
        models = self.variant.compute_local_models(neighborhoods, self)
        if self.excludes_outlier_neighborhoods and not self.variant.has_weight_vectors:
            max_ratio = OUTLIER_RATIO_MULTIPLE * self.median_residual_ratio + EPSILON
            models[compute_residual_ratios(neighborhoods, self.dimension_count) > max_ratio] = 0
        return models
