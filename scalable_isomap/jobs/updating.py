"""Adding the rows of new files to a stored run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.errors import InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.inference.appending import append_rows
from scalable_isomap.io.discovery import discover_files
from scalable_isomap.io.files import import_reader
from scalable_isomap.jobs.repeated_files import find_repeated_files
from scalable_isomap.jobs.transforming import read_new_rows
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.storage import load_model
from scalable_isomap.methods.updating.solving import check_updatable
from scalable_isomap.runtime.context import open_context
from scalable_isomap.runtime.storage.run import Run
from scalable_isomap.runtime.storage.store import resolve_local_directory

#: The most skipped files that are named.
MAX_LISTED_FILE_COUNT = 20
#: The movement of the earlier rows is measured on this many.
MOVEMENT_ROW_COUNT = 4096


@dataclass(frozen=True)
class UpdateResult:
    """The updated model, or None if there was nothing to add, and messages about the update."""

    model: Model | None
    notes: list[str]


def update_run(
    inputs: list[str], settings: Settings, read_overrides: dict[str, Any]
) -> UpdateResult:
    """Add the files of `inputs` that the run in `settings.store` does not have yet."""
    Run(settings.store).read_result()  # a mistyped path must not create a store
    paths = discover_files(inputs, filter(None, [resolve_local_directory(settings.store)])).files
    import_reader(paths)
    with open_context(settings) as context:
        model = load_model(context, settings.store)
        check_updatable(model)
        if not isinstance(model.input_metadata, FileInputMetadata):
            raise InputError(
                "the run was fitted in Python, so it does not record which files it has; add rows "
                "with partial_fit, on an estimator whose store is the run"
            )
        notes: list[str] = []
        while True:
            dataset, raw_rows, provenance = read_new_rows(context, model, paths, read_overrides)
            rows = model.features.transform_rows(raw_rows).materialize(context)
            repeats = {} if notes else find_repeated_files(model, rows, provenance)
            if not repeats:
                break
            notes = _describe_repeats(repeats, provenance.files)
            paths = [path for index, path in enumerate(dataset.files) if index not in repeats]
            if not paths:
                return UpdateResult(None, [*notes, "there is nothing to add; the run is unchanged"])
        compared = np.linspace(0, model.row_count - 1, MOVEMENT_ROW_COUNT, dtype=int)
        before = model.embedding.take(compared)
        updated = append_rows(context, model, raw_rows, rows, provenance)
        squared_shifts = np.square(updated.embedding.take(compared) - before).sum(axis=1)
        movement = np.sqrt(np.nanmean(squared_shifts) / (np.nanvar(before, axis=0).sum() or 1))
        summary = (
            f"added {len(rows):,} {'window' if model.windows else 'row'}(s) from {len(paths):,} "
            f"file(s); the earlier ones moved by {movement:.1%} of the map's radius"
        )
        return UpdateResult(updated, [*notes, *dataset.notes, summary])


def _describe_repeats(repeats: dict[int, str], files: list[str]) -> list[str]:
    notes = [
        f"skipped {files[index]}, whose rows are those of {repeats[index]}"
        for index in sorted(repeats)[:MAX_LISTED_FILE_COUNT]
    ]
    if len(repeats) > len(notes):
        notes.append(f"and {len(repeats) - len(notes):,} more files that the run has")
    return notes
