"""Projection onto the leading principal components, on which wide rows are searched cheaply."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.neighbors.centering import CenterAndScale, compute_max_deviations
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.storage.serialization import serializable

#: On images, more components than this cost more in products than they save in candidates.
MAX_COMPONENT_COUNT = 128
#: The smallest components are dropped while their total is under this fraction of the variance.
MAX_DROPPED_VARIANCE_FRACTION = 1e-6
#: The sample is clipped at this multiple of the 99th percentile of its rows' deviations, so that
#: an extreme value cannot take all the variance.
MAX_DEVIATION_RATIO = 100


@serializable("pca_projection")
@dataclass(frozen=True)
class PCAProjection:
    """The map `clip((row - center) * scale) @ axes`."""

    center: Array
    scale: float
    axes: Array

    @classmethod
    def from_sample(cls, sample: Array, rng: np.random.Generator) -> PCAProjection:
        """Fit by a randomized range finder with one power iteration (Halko et al., 2011)."""
        # One extreme row would move a mean so far that float32 could not resolve the others.
        center = np.median(sample[:: len(sample) // 128 + 1], axis=0).astype(np.float64)
        deviations = compute_max_deviations(sample, center)
        max_deviation = MAX_DEVIATION_RATIO * np.quantile(deviations, 0.99, method="lower")
        scale = 1 / (float(min(deviations.max(), max_deviation)) or 1.0)
        centered = CenterAndScale(center, scale).transform_rows(sample)[0]
        centered.clip(-1, 1, out=centered)
        axes = rng.standard_normal(
            (sample.shape[1], min(MAX_COMPONENT_COUNT, sample.shape[1])), "f4"
        )
        for _ in range(2):
            axes = np.linalg.qr(centered.T @ (centered @ axes))[0]
        scores = (centered @ axes).astype(np.float64)
        variances, rotation = np.linalg.eigh(scores.T @ scores)
        dropped_count = np.searchsorted(
            np.cumsum(variances), MAX_DROPPED_VARIANCE_FRACTION * variances.sum()
        )
        kept_count = -(-(len(variances) - dropped_count) // 8) * 8  # whole vector registers
        return cls(center, scale, (axes @ rotation[:, ::-1][:, :kept_count]).astype(np.float32))

    def project_rows(self, rows: Array, component_count: int | None = None) -> Array:
        """Return the float32 scores of `rows` on the leading components, by default on all."""
        axes = self.axes[:, :component_count]
        scores = np.empty((len(rows), axes.shape[1]), np.float32)
        scaling = CenterAndScale(self.center, self.scale)
        for block in Blocks.from_row_bytes(len(rows), 32 * rows.shape[1]):
            np.matmul(scaling.transform_rows(rows[block])[0], axes, out=scores[block])
        return scores
