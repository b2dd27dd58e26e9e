"""A whole fit, as the list of its stages."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import CorruptChunkError, EmbeddingWarning
from scalable_isomap.features.input_metadata import ArrayInputMetadata, InputMetadata
from scalable_isomap.graph.neighbor_graph import format_graph_warnings
from scalable_isomap.methods.base import get_result_parameters, resolve_method
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.multiscale.fitting import embed_rows
from scalable_isomap.methods.storage import publish_model
from scalable_isomap.runtime.context import ExecutionContext

#: Each corrupt stage of a stored run costs one more attempt, in which it is recomputed.
MAX_ATTEMPT_COUNT = 16


def fit_model(
    context: ExecutionContext,
    rows: Rows,
    input_metadata: InputMetadata | None = None,
    publication_guard: Callable[[Model], AbstractContextManager[object]] = nullcontext,
) -> Model:
    """Embed `rows` with the context's settings, and publish the model in the context's store.

    The model is published inside `publication_guard(model)`.
    """
    run = context.resources.run
    for attempt in range(1, MAX_ATTEMPT_COUNT + 1):
        try:
            model = _run_stages(context, rows, input_metadata or ArrayInputMetadata())
            with publication_guard(model):
                if run:
                    publish_model(context, model)
            break
        except CorruptChunkError as error:
            if attempt == MAX_ATTEMPT_COUNT or not (run and run.discard_stage(error.path)):
                raise
            context.progress.log_message(f"{error.path} is corrupt, and will be recomputed")
    for message in model.warnings:
        warnings.warn(message, EmbeddingWarning, stacklevel=2)
    return model


def _run_stages(context: ExecutionContext, rows: Rows, input_metadata: InputMetadata) -> Model:
    settings = context.resources.settings
    method = resolve_method(settings)
    embedded = embed_rows(context, rows, method, settings)
    graph = embedded.graph
    return Model(
        parameters=get_result_parameters(method, settings),
        column_count=rows.shape[1],
        graph=replace(graph, index=graph.index.drop_input()),
        result=embedded.result,
        warnings=(*format_graph_warnings(graph), *embedded.result.warnings),
        timings=tuple(context.progress.timings.values()),
        input_metadata=input_metadata,
        graph_size_reason=embedded.reason,
        quantization=embedded.quantization,
    )
