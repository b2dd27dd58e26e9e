"""Running a job: reading its files, fitting features and a model, and exporting the embedding."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial

from scalable_isomap.config.job import Job
from scalable_isomap.config.options import format_option
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.windows import Windows
from scalable_isomap.errors import InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.features.pca import PcaStep
from scalable_isomap.features.pipeline import create_stateless_steps
from scalable_isomap.io.dataset import Dataset, ReadRequest
from scalable_isomap.io.export import ExportTarget, hash_file, import_writer, stage_export
from scalable_isomap.io.files import import_reader, read_dataset
from scalable_isomap.io.typed_columns import describe_sample_coordinates
from scalable_isomap.jobs.datasets import extract_windows, record_provenance
from scalable_isomap.jobs.estimates import check_export_memory, estimate_job
from scalable_isomap.jobs.exporting import create_export_tasks
from scalable_isomap.jobs.job_features import compute_features
from scalable_isomap.jobs.outputs import (
    CommandPaths,
    check_job_outputs,
    describe_job,
    discover_job_paths,
)
from scalable_isomap.methods.base import resolve_method
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.pipeline import fit_model
from scalable_isomap.runtime.context import ExecutionContext, open_context


@dataclass(frozen=True)
class JobResult:
    """A fitted model, and messages that say how its input was read."""

    model: Model
    notes: list[str]


def run_job(job: Job) -> JobResult:
    """Read the job's files, fit its features and model, publish the run, and export it."""
    if job.settings.store is None:
        raise InputError(f"the run needs a store; set {format_option('store', 'RUN.zarr')}")
    paths = _prepare_job(job)
    check_job_outputs(job, paths)
    import_writer(paths.export)
    with open_context(job.settings) as context:
        assert context.resources.run
        context.resources.run.job_attributes = describe_job(job)
        dataset, rows, windows = read_rows(context, job, paths.input_files)
        features, rows = compute_features(context, job, dataset, rows)
        provenance = record_provenance(dataset, job.reading.label_from, windows)
        context.resources.run.sample_coordinates = describe_sample_coordinates(
            provenance, dataset.layout.kind
        )
        metadata = FileInputMetadata(asdict(job.reading), dataset.layout, features, provenance)
        notes = dataset.notes + _describe_features(metadata)
        del dataset
        if paths.export:
            check_export_memory(context, paths.export, rows, provenance)
        guard = partial(_export_with_publication, context, paths.export)
        model = fit_model(context, rows, metadata, publication_guard=guard)
    return JobResult(model, notes)


def find_inputs(job: Job) -> list[str]:
    """Validate the options that need no data, and list the job's input files."""
    return _prepare_job(job).input_files


def read_rows(
    context: ExecutionContext, job: Job, paths: list[str], is_preview: bool = False
) -> tuple[Dataset, Rows, Windows | None]:
    """Read `paths`. Returns the data set, its rows or windows before any feature step, and the
    windows' positions if the job has `window`."""
    length = job.features.window
    request = ReadRequest(
        context,
        job.reading,
        is_signal=bool(length),
        is_preview=is_preview,
        estimate_later_stages=partial(estimate_job, context, job),
    )
    dataset = read_dataset(request, paths)
    if not length:
        return dataset, dataset.rows, None
    step = job.features.step or length
    return dataset, *extract_windows(request, dataset, length, step)


def _prepare_job(job: Job) -> CommandPaths:
    """Validate the options, find the job's paths, and import their reader."""
    resolve_method(job.settings)
    create_stateless_steps(job.features)
    paths = discover_job_paths(job)
    import_reader(paths.input_files)
    return paths


@contextmanager
def _export_with_publication(
    context: ExecutionContext, export: ExportTarget | None, model: Model
) -> Iterator[None]:
    """Stage the export before the run is published, and rename it afterwards.

    So an export that fails or is refused leaves the earlier run, and a failed publication leaves
    the earlier export.
    """
    assert context.resources.run
    with ExitStack() as stack:
        if export:
            with context.progress.track_step("exporting"):
                batches = create_export_tasks(context, export, model)
                staging = stage_export(export, len(model.embedding), batches)
                digest = hash_file(stack.enter_context(staging))
            context.resources.run.job_attributes["export_sha256"] = digest
        yield


def _describe_features(metadata: FileInputMetadata) -> list[str]:
    """Return summary lines on the stacked files, the windows and the principal components."""
    notes = []
    if len(metadata.provenance.files) > 1:
        notes.append(f"{len(metadata.provenance.files):,} files, stacked in natural order")
    if windows := metadata.provenance.windows:
        notes.append(f"windows of {windows.length:,} samples, every {windows.step:,}")
    for step in metadata.features.steps:
        if isinstance(step, PcaStep):
            notes.append(
                f"{step.axes.shape[1]} principal components of {len(step.axes):,} columns hold "
                f"{step.explained_variance_ratio:.1%} of the variance"
            )
    return notes
