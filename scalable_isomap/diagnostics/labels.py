"""Validating and encoding class labels."""

from typing import Any

import numpy as np

from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array


def validate_labels(labels: Any, row_count: int) -> Array:
    """Return `labels` as a vector. Raise `InputError` unless it has `row_count` entries."""
    labels = np.asarray(labels)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise InputError(
            f"the labels have shape {labels.shape}, expected ({row_count},); "
            "pass one label for each row"
        )
    return np.asarray(labels.ravel())


def encode_labels(labels: Array) -> tuple[list[str], Array]:
    """Return the sorted class names, and each label's index among them.

    Names that consist of digits come first, and sort by length so that they are in numeric order.
    """
    label_strings = ["(none)" if label is None else str(label) for label in labels.tolist()]
    class_names = sorted(
        set(label_strings), key=lambda name: (not name.isdigit(), name.isdigit() * len(name), name)
    )
    index_by_name = {name: index for index, name in enumerate(class_names)}
    return class_names, np.array([index_by_name[name] for name in label_strings])
