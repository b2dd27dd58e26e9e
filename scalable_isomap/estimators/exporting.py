"""Exporting a fitted estimator for a controller."""

import os
from pathlib import Path

from sklearn.utils.validation import check_is_fitted

from scalable_isomap.config.commands import DEFAULT_MAX_SIZE, DEFAULT_TOLERANCE
from scalable_isomap.config.settings import DEFAULT_FALSE_ALARM_RATE
from scalable_isomap.errors import InputError
from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.inference.export.writing import ExportOptions, ExportSummary, write_model


def export_model(
    model: ManifoldEstimator,
    path: str | os.PathLike[str],
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    max_size: int | str = DEFAULT_MAX_SIZE,
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    overwrite: bool = False,
) -> ExportSummary:
    """Write a model as ONNX or C that maps one row or window to its coordinates and novelty.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package, or a run opened by `load`, with its feature steps.
    path : path
        A file that ends in .onnx, or in .c, which gets a header beside it.
    tolerance : float, default=0.01
        The largest root-mean-square distance from ``transform`` on held-out training rows, as a
        fraction of the embedding's root-mean-square radius.
    max_size : str or int, default="16MB"
        The largest size of the files. If no model within it meets `tolerance`, ``InputError`` is
        raised and nothing is written.
    false_alarm_rate : float, default=0.01
        As in ``novelty``.
    overwrite : bool, default=False
        Whether to replace a file with other content.

    Returns
    -------
    summary : scalable_isomap.inference.export.writing.ExportSummary
        The files, their size and the measured error.
    """
    if not isinstance(model, ManifoldEstimator):
        raise InputError(
            f"model is a {type(model).__name__}; give a fitted estimator, or load(RUN) for a run"
        )
    check_is_fitted(model)
    options = ExportOptions(tolerance, max_size, false_alarm_rate, overwrite)
    return write_model(model._create_context(), model.model_, Path(path).expanduser(), options)
