"""Reading again the files that a model was fitted on."""

from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.windows import WindowRows
from scalable_isomap.errors import InputError
from scalable_isomap.features.input_metadata import FileInputMetadata
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.context import ExecutionContext


def reopen_training_rows(context: ExecutionContext, model: Model) -> Rows | None:
    """Return the features of the training files, or None if they are gone or differ in length."""
    from scalable_isomap.io.files import ReadRequest, read_dataset

    metadata = model.input_metadata
    if not isinstance(metadata, FileInputMetadata):
        return None
    provenance = metadata.provenance
    root = provenance.root_directory
    paths = [f"{root}/{file}" if root else file for file in provenance.files]
    options = ReadOptions(**metadata.options)
    try:
        rows = read_dataset(ReadRequest(context, options, None, bool(model.windows)), paths).rows
    except InputError, OSError:
        return None
    if len(rows) != provenance.file_offsets[-1]:
        return None
    rows = WindowRows(rows, model.windows) if model.windows else rows
    return metadata.features.transform_rows(rows)
