"""Publishing a model in its store, and loading it again."""

import uuid
from typing import Any

from scalable_isomap import __version__
from scalable_isomap.methods.base import get_method
from scalable_isomap.methods.model import Model
from scalable_isomap.neighbors import selection  # noqa: F401  (imports the classes of every index)
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.stages import create_stage_context, restore_value, save_value
from scalable_isomap.runtime.storage.migrations import upgrade_encoded_value


def publish_model(context: ExecutionContext, model: Model) -> None:
    """Replace the run's embedding atomically, with the encoded `model` in its attributes."""
    run = context.resources.run
    assert run
    with context.progress.track_step("saving"):
        model_context = create_stage_context(context, "model", uuid.uuid4().hex)
        encoded, _ = save_value(model_context, run, model)
        attributes = {
            "parameters": encoded["fields"]["parameters"]["mapping"],
            "written_by": __version__,
            "model": encoded,
        }
        run.publish_embedding(model_context.stage_path, model.embedding, attributes)


def load_model(context: ExecutionContext, location: Any) -> Model:
    """Load the model of the finished run at `location`. Large arrays are read on first use."""
    from scalable_isomap.runtime.storage.run import Run  # Zarr is slow to import

    run = Run(location)
    attributes = run.read_result()
    get_method(attributes["parameters"]["method"])  # imports the classes of its result
    model: Model = restore_value(context, run.store, upgrade_encoded_value(attributes["model"]))
    return model
