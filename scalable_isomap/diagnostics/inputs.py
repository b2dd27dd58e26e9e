"""Validation and conversion of the arguments that the diagnostics share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Matrix, Rows
from scalable_isomap.errors import InputError
from scalable_isomap.features.overflow import get_entries, locate_entries
from scalable_isomap.inference.resources import (
    estimate_graph_pass,
    estimate_model_index_bytes,
    get_resource_parameters,
    reserve_query_memory,
)
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.storage import load_model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext, open_context

#: The most that a diagnostic holds for each node, each entry of the graph and each input row.
BYTES_PER_NODE = 100
BYTES_PER_EDGE = 16
BYTES_PER_ROW = 48
#: The most that it holds for its samples, such as the distances between 2,048 nodes.
SAMPLE_BYTES = 100_000_000


def is_model(argument: Any) -> bool:
    """Return whether `argument` is a model, an estimator or a path, as opposed to an array."""
    return isinstance(argument, Model | str | os.PathLike) or hasattr(argument, "fit")


def resolve_model(context: ExecutionContext, argument: Any) -> Model:
    """Return the model of a fitted estimator, or load the model at the path of a stored run."""
    if isinstance(argument, str | os.PathLike):
        return load_model(context, argument)
    model = getattr(argument, "model_", argument)
    if not isinstance(model, Model):
        raise InputError(
            "expected a fitted estimator or the path of a stored run, got an object of type "
            f"{type(argument).__name__} that is neither; call fit first"
        )
    return model


def create_model_context(argument: Any) -> ExecutionContext:
    """Return a local context, with the limits of `argument` if that is an estimator."""
    return ExecutionContext(Settings(**get_resource_parameters(argument)))


def prepare_model(context: ExecutionContext, argument: Any, measures_rows: bool = False) -> Model:
    """Resolve a model, and reserve the memory of a diagnostic on its graph, or on all its rows."""
    model = resolve_model(context, argument)
    graph = model.graph
    work_bytes = (
        min(SAMPLE_BYTES, 24 * model.node_count**2)
        + BYTES_PER_NODE * model.node_count
        + BYTES_PER_EDGE * len(graph.adjacency.indices)
        + BYTES_PER_ROW * model.row_count * measures_rows
        + estimate_model_index_bytes(model)
    )
    reserve_query_memory(context, estimate_graph_pass("diagnostic", graph, work_bytes), model)
    return model


@contextmanager
def open_temporary_context(
    parameters: dict[str, Any], argument: Any = None
) -> Iterator[tuple[ExecutionContext, Settings]]:
    """Validate estimator `parameters`, and open an execution context that has no store.

    If `argument` is an estimator, its own limits are the defaults.
    """
    settings = replace(Settings(**get_resource_parameters(argument) | parameters), store=None)
    with open_context(settings) as context:
        yield context, settings


def validate_embedding(X: Any, Y: Any) -> tuple[Rows, Array, Array]:
    """Check that `Y` has one row for each row of `X`.

    Return the rows of `X`, `Y` as a dense array, and the indices of the finite rows of `Y`. A fit
    gives NaN coordinates to the rows that it excluded.
    """
    rows = as_rows(X)
    embedded_rows = as_rows(Y)
    embedding = to_dense(embedded_rows.read(slice(0, len(embedded_rows))))
    if len(rows) != len(embedding):
        raise InputError(
            f"the first array has {len(rows):,} rows and Y has {len(embedding):,}; "
            "pass the same rows in the same order"
        )
    finite_indices = np.flatnonzero(np.isfinite(embedding).all(axis=1))
    if len(finite_indices) < 3:
        raise InputError(
            f"Y has only {len(finite_indices)} rows with finite coordinates; pass at least 3"
        )
    return rows, embedding, finite_indices


def to_dense(values: Matrix) -> Array:
    """Convert a sparse or dense matrix to a NumPy array."""
    return np.asarray(values.toarray() if issparse(values) else values)


def take_finite_matrix(rows: Rows, indices: Array) -> Matrix:
    """Read `rows` at `indices`. Raise `InputError` for a non-finite value."""
    values = rows.take(indices)
    entries = get_entries(values)
    if entries.dtype.kind == "f" and not (is_finite := np.isfinite(entries)).all():
        row = indices[locate_entries(values, np.flatnonzero(~is_finite)[:1])[0][0]]
        raise InputError(f"row {row:,} contains NaN or infinity; drop it from both arrays")
    return values


def take_finite_rows(rows: Rows, indices: Array) -> Array:
    """Return the result of `take_finite_matrix` as a dense array."""
    return to_dense(take_finite_matrix(rows, indices))
