"""Finding a command's input files, and refusing outputs that would destroy any of them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from scalable_isomap.config.job import Job
from scalable_isomap.data.locations import is_url, normalize_location, redact_location
from scalable_isomap.errors import InputError
from scalable_isomap.io.discovery import Discovery, discover_files
from scalable_isomap.io.export import ExportTarget, check_export_path, hash_file
from scalable_isomap.io.readers.registry import ZARR_FORMAT, get_format
from scalable_isomap.runtime.storage.overlap import is_within_directory
from scalable_isomap.runtime.storage.run import Run
from scalable_isomap.runtime.storage.store import resolve_local_directory


@dataclass(frozen=True)
class CommandPaths:
    """The files that a command reads, and the export that it writes."""

    input_files: list[str]
    export: ExportTarget | None


def describe_job(job: Job) -> dict[str, Any]:
    """Return what a run records of `job`, by which a later job recognizes its own outputs."""
    row_options = {
        field.name: str(value)
        for group in (job.reading, job.features)
        for field in fields(group)
        if (value := getattr(group, field.name)) != field.default
    }
    inputs = sorted(redact_location(normalize_location(given)) for given in job.inputs)
    return {"inputs": inputs, "row_options": row_options}


def discover_job_paths(job: Job) -> CommandPaths:
    """Find a job's input files. A directory or pattern skips only the job's own outputs."""
    export_path = Path(job.output.export).expanduser() if job.output.export else None
    store = _resolve_store(job.settings.store) if job.settings.store else None
    discovery = discover_files(job.inputs, filter(None, [store, export_path]), job.reading.format)
    if store in discovery.skipped_outputs:
        _check_skipped_store(job, discovery)
    if export_path is None:
        return CommandPaths(discovery.files, None)
    is_skipped = str(export_path) in discovery.skipped_outputs
    may_be_input = is_skipped and not _is_own_export(job, export_path)
    export = ExportTarget(export_path, job.settings.overwrite, may_be_input)
    return CommandPaths(discovery.files, export)


def check_job_outputs(job: Job, paths: CommandPaths) -> None:
    """Raise InputError if the job's store or export cannot be written, before any work."""
    store_directory = resolve_local_directory(job.settings.store)
    if store_directory:
        _check_no_overlap(store_directory, _select_zarr_paths(paths.input_files))
    else:
        _check_no_url_overlap(_resolve_store(job.settings.store), paths.input_files)
    if export := paths.export:
        _check_export(export, paths.input_files, store_directory)
        # Only beside a finished run can a protected file turn out to have the same bytes.
        if export.path.exists() and export.is_protected and not _find_result(job):
            raise export.make_refusal_error()


def discover_transform_paths(
    run: str, inputs: list[str], export_path: Path, overwrite: bool, format_name: str | None = None
) -> tuple[list[str], ExportTarget]:
    """Find the input files of `transform`, and check that its export destroys none of them."""
    run_directory = resolve_local_directory(run)
    discovery = discover_files(inputs, [_resolve_store(run), export_path], format_name)
    export = ExportTarget(export_path, overwrite, str(export_path) in discovery.skipped_outputs)
    _check_export(export, discovery.files, run_directory)
    return discovery.files, export


def _resolve_store(location: Any) -> str:
    return str(resolve_local_directory(location) or normalize_location(location))


def _find_result(job: Job) -> dict[str, Any] | None:
    return Run(job.settings.store).find_result() if job.settings.store else None


def _is_own_export(job: Job, path: Path) -> bool:
    """Whether the job's finished run recorded the digest of the file at `path` as its export.

    False if the run recorded no job, so that only the new export's bytes can tell. In every other
    case the file is an input, and InputError is raised.
    """
    result = _find_result(job)
    if result and "job" not in result:
        return False
    if result and path.is_file() and result["job"].get("export_sha256") == hash_file(path):
        return True
    raise ExportTarget(path, may_be_input=True).make_refusal_error()


def _check_skipped_store(job: Job, discovery: Discovery) -> None:
    """Raise InputError if the job reads stored runs, and its store is another job's run."""
    result = _find_result(job)
    if not result or result.get("job", {}).get("inputs") == describe_job(job)["inputs"]:
        return
    if any(Run(path).exists() for path in discovery.files if get_format(path) is ZARR_FORMAT):
        raise InputError(
            f"{job.settings.store} is an input, since a directory or pattern names it with other "
            "runs, and an input is never overwritten; choose another path"
        )


def _check_export(export: ExportTarget, input_files: list[str], run_directory: Path | None) -> None:
    path = export.path
    check_export_path(path)
    if path.exists() and any(path.samefile(file) for file in input_files if not is_url(file)):
        raise InputError(f"{path} is an input, which is never overwritten; choose another path")
    _check_no_overlap(path, _select_zarr_paths(input_files))
    if run_directory and is_within_directory(path, run_directory):
        raise InputError(f"{path} is inside the run {run_directory}; choose a path outside it")


def _check_no_overlap(output: Path, zarr_inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` is, contains or lies in one of the Zarr directories."""
    for directory in zarr_inputs:
        if is_within_directory(output, directory) or is_within_directory(directory, output):
            raise _make_overlap_error(output, directory)


def _check_no_url_overlap(store_url: str, input_files: list[str]) -> None:
    for file in input_files:
        if f"{store_url}/".startswith(f"{file}/") or file.startswith(f"{store_url}/"):
            raise _make_overlap_error(redact_location(store_url), redact_location(file))


def _make_overlap_error(output: Path | str, location: Path | str) -> InputError:
    return InputError(
        f"writing {output} would change the input {location}, and an input is never "
        "overwritten; choose a path outside it"
    )


def _select_zarr_paths(input_files: list[str]) -> list[Path]:
    local_files = (file for file in input_files if not is_url(file))
    return [Path(file) for file in local_files if get_format(file) is ZARR_FORMAT]
