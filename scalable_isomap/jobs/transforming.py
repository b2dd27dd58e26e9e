"""Transforming the rows of new files with a stored run, and scoring their novelty."""

import sys
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from scalable_isomap.config.commands import STANDARD_STREAM
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.config.settings import DEFAULT_FALSE_ALARM_RATE, Settings
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.views import SlicedRows
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.inference.novelty import NoveltyDetector, estimate_calibration
from scalable_isomap.inference.transform import compute_new_row_columns, transform_rows
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.io.discovery import find_files
from scalable_isomap.io.export import (
    ExportBatch,
    estimate_export,
    import_writer,
    write_csv_stream,
    write_export,
)
from scalable_isomap.io.files import import_reader, read_dataset
from scalable_isomap.jobs.datasets import extract_windows, record_provenance
from scalable_isomap.jobs.exporting import add_input_columns
from scalable_isomap.jobs.outputs import discover_transform_paths
from scalable_isomap.jobs.ranking import describe_file_ranking
from scalable_isomap.jobs.spans import describe_spans, find_spans
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.storage import load_model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext, open_context


@dataclass(frozen=True)
class NoveltyCriteria:
    """The criteria for reporting novel rows."""

    #: The fraction of rows like the training rows whose novelty score exceeds 1.
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    #: The fewest consecutive novel rows that count as a span.
    min_span: int = 1


@dataclass(frozen=True)
class TransformSummary:
    """Messages about the new rows, and the number of spans of novel rows."""

    notes: list[str]
    span_count: int


def transform_files(
    run: str,
    inputs: list[str],
    export_path: Path,
    settings: Settings,
    read_overrides: dict[str, Any],
    criteria: NoveltyCriteria,
) -> TransformSummary:
    """Export the coordinates and novelty of the rows of `inputs`, under the model in `run`.

    The files are read with the run's `ReadOptions`, except for the fields in `read_overrides`.
    """
    if str(export_path) == STANDARD_STREAM:
        paths, export = find_files(inputs, read_overrides.get("format")), None
    else:
        paths, export = discover_transform_paths(
            run, inputs, export_path, settings.overwrite, read_overrides.get("format")
        )
    import_reader(paths)
    import_writer(export)
    with open_context(settings) as context:
        model = load_model(context, run)
        dataset, raw_rows, provenance = read_new_rows(context, model, paths, read_overrides)
        features = model.features
        rows = features.transform_rows(raw_rows)
        scores = np.empty(len(raw_rows))
        context.budget.baseline_bytes += scores.nbytes
        detector = NoveltyDetector(context, model, model.windows, features.residual_sample)

        def transform_block(block: slice) -> list[ExportBatch]:
            block_rows = SlicedRows(rows, block).materialize(context)
            residuals = features.compute_residual_norms(context, SlicedRows(raw_rows, block))
            coordinates = transform_rows(context, model, block_rows)
            scores[block], nearest_rows = detector.score_rows(
                context, block_rows, residuals, criteria.false_alarm_rate
            )

            def compute_columns() -> dict[str, Any]:
                method_columns = compute_new_row_columns(context, model, block_rows)
                return build_novelty_columns(model, method_columns, scores[block], nearest_rows)

            return add_input_columns(ExportBatch(coordinates, compute_columns), provenance, block)

        # Each call scans the training rows once, so it takes four blocks of new rows.
        blocks = Blocks.from_row_bytes(len(rows), rows.row_bytes / 4)
        batches = chain.from_iterable(map(transform_block, blocks))
        if export:
            estimate = estimate_export(export, len(rows), model.embedding.shape[1], provenance)
            context.reserve_memory([estimate], in_addition=True)
            write_export(export, len(rows), batches)
        else:
            write_csv_stream(sys.stdout.buffer, batches)
        spans = find_spans(scores, provenance, criteria.min_span)
        notes = [*dataset.notes, *_describe_scores(scores, export_path, criteria, len(spans))]
        notes += describe_spans(spans, provenance)
        notes += describe_file_ranking(scores, provenance, "novel")
        return TransformSummary(notes, len(spans))


def build_novelty_columns(
    model: Model, method_columns: dict[str, Array], scores: Array, nearest_rows: Array
) -> dict[str, Any]:
    """Return the export columns of the method, of novelty, and of the nearest training row."""
    import pyarrow as pa

    novelty_columns = {"novelty": scores, "is_novel": scores > 1, "nearest_row": nearest_rows}
    columns = {
        name: pa.array(values) for name, values in (method_columns | novelty_columns).items()
    }
    if model.provenance:
        labels = model.provenance.read_labels(nearest_rows)
        if labels is not None:
            columns["nearest_label"] = labels
    return columns


def _describe_scores(
    scores: Array, export_path: Path, criteria: NoveltyCriteria, span_count: int
) -> list[str]:
    """Return summary lines on the number of exported, missing and novel rows."""
    missing_count = np.count_nonzero(np.isnan(scores))
    novel_count = np.count_nonzero(scores > 1)
    missing = f" ({missing_count:,} with missing values, as NaN)" if missing_count else ""
    length = f" of at least {criteria.min_span:,}" if criteria.min_span > 1 else ""
    return [
        f"{len(scores):,} rows{missing} written to {export_path}",
        f"{novel_count:,} of them ({novel_count / len(scores):.1%}) are unlike the training rows, "
        f"where {100 * criteria.false_alarm_rate:g}% would be by chance; "
        f"{span_count:,} span(s){length}",
    ]


def read_new_rows(
    context: ExecutionContext, model: Model, paths: list[str], read_overrides: dict[str, Any]
) -> tuple[Dataset, Rows, RowProvenance]:
    """Read `paths` as the model's input was read, into rows or windows before any feature step."""
    request = make_read_request(context, model, read_overrides)
    request = replace(request, estimate_later_stages=partial(_estimate_scoring, model))
    dataset = read_dataset(request, paths)
    rows = dataset.rows
    windows = model.windows
    if windows:
        rows, windows = extract_windows(request, dataset, windows.length, windows.step)
    label_from = request.options.label_from or (
        model.provenance.label_from if model.provenance else None
    )
    return dataset, rows, record_provenance(dataset, label_from, windows)


def _estimate_scoring(model: Model, rows: Rows) -> list[ResourceEstimate]:
    """Estimate the stages that follow the reading, during which the scores are held."""
    estimate = estimate_calibration(model)
    return [replace(estimate, shared_bytes=estimate.shared_bytes + 8 * len(rows))]


def make_read_request(
    context: ExecutionContext, model: Model, read_overrides: dict[str, Any]
) -> ReadRequest:
    """Return the request that reads new input as the model's was, but for `read_overrides`."""
    metadata = model.input_metadata
    if isinstance(metadata, FileInputMetadata):
        options = metadata.options
        layout = metadata.layout
    else:  # fitted from Python, on an array or a data frame
        options = asdict(ReadOptions())
        names = metadata.column_names or ()
        mask = metadata.coordinates.feature_mask if metadata.coordinates else None
        layout = FileLayout(
            "table" if names else "array",
            (model.column_count if mask is None else len(mask),),
            names,
            feature_indices=None if mask is None else tuple(np.flatnonzero(mask).tolist()),
            coordinates=metadata.coordinates,
        )
    if layout.headerless_column_count:
        options = options | {"header": "no"}
    read_options = ReadOptions(**options | read_overrides)
    inherited = frozenset(options.keys() - read_overrides.keys())
    return ReadRequest(
        context, read_options, layout, is_signal=bool(model.windows), inherited_options=inherited
    )
