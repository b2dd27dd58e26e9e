"""How figures and reports show an embedding in a plane."""

import numpy as np

from scalable_isomap.methods.base import get_method
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.arrays import Array


def project_to_plane(coordinates: Array) -> Array:
    """Return the first two coordinates, with zeros as the second of a 1-D embedding."""
    return np.pad(coordinates[:, :2], [(0, 0), (0, max(2 - coordinates.shape[1], 0))])


def has_separate_embeddings(model: Model) -> bool:
    """Return whether the embedding consists of independent embeddings arranged side by side."""
    is_disconnected = model.graph.components.merged_component_count > 1
    return is_disconnected or not get_method(model.parameters["method"]).has_single_chart
