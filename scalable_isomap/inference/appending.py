"""Updating a model together with what its store records of the input."""

from dataclasses import replace

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.provenance_merging import append_provenance, describe_array
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import StoreError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.io.typed_columns import describe_sample_coordinates
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.updating.solving import update_model
from scalable_isomap.runtime.context import ExecutionContext

#: The source, and the label if files give the labels, of rows that are added from memory.
ARRAY_NAME = "partial_fit"


def append_rows(
    context: ExecutionContext,
    model: Model,
    raw_rows: Rows,
    rows: Rows,
    provenance: RowProvenance | None,
) -> Model:
    """Return `model` with `raw_rows` added, whose features are `rows`.

    They have a `provenance` if the model's own rows do.
    """
    metadata = model.input_metadata
    run = context.resources.run
    if isinstance(metadata, FileInputMetadata) and provenance:
        provenance = append_provenance(context, metadata.provenance, provenance)
        features = metadata.features
        norms = features.compute_residual_norms(context, raw_rows)
        if features.residual_sample and norms is not None:
            sample = features.residual_sample.add_rows(model.row_count, norms)
            features = replace(features, residual_sample=sample)
        metadata = replace(metadata, provenance=provenance, features=features)
        if run:
            run.sample_coordinates = describe_sample_coordinates(provenance, metadata.layout.kind)
    if run:
        run.job_attributes = (run.find_result() or {}).get("job", {})
    return update_model(context, model, rows, metadata)


def append_array(context: ExecutionContext, model: Model, raw_rows: Rows) -> Model:
    """Return `model` with rows from memory added, which have not been through its features."""
    if not context.resources.settings.overwrite:
        _check_store(context, model)
    provenance = model.provenance and describe_array(model.provenance, raw_rows, ARRAY_NAME)
    rows = model.features.transform_rows(raw_rows)
    return append_rows(context, model, raw_rows, rows, provenance)


def _check_store(context: ExecutionContext, model: Model) -> None:
    """Raise StoreError if the store has a run other than `model`, which an update would lose."""
    run = context.resources.run
    if run is None or run.find_result() is None:
        return
    stored = run.store.open_array("embedding")
    last_rows = slice(max(model.row_count - 16, 0), model.row_count)
    if stored.shape != model.embedding.shape or (
        np.asarray(stored[last_rows]).tobytes() != model.embedding[last_rows].tobytes()
    ):
        raise StoreError(
            f"{run.store.url} holds another run than this estimator's; load that one, choose "
            f"another {format_option('store')}, or replace it with "
            f"{format_option('overwrite', True)}"
        )
