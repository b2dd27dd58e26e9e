"""Opening a stored run, or a pickle of an earlier release, as a fitted estimator."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from scalable_isomap.config.settings import Settings
from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.estimators.ensemble import EnsembleIsomap
from scalable_isomap.estimators.isomap import Isomap
from scalable_isomap.estimators.kmanifolds import KManifolds
from scalable_isomap.estimators.lle import VARIANTS, LocallyLinearEmbedding
from scalable_isomap.estimators.parallel_field import ParallelFieldEmbedding
from scalable_isomap.estimators.spectral import SpectralEmbedding
from scalable_isomap.estimators.tsne import TSNE
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.storage import load_model
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.migrations import load_format_1_pickle

#: For each method's name, the constructor of its estimator.
_CONSTRUCTORS: dict[str, Callable[..., ManifoldEstimator]] = {
    **{
        cls._method.name: cls
        for cls in (
            Isomap,
            SpectralEmbedding,
            ParallelFieldEmbedding,
            TSNE,
            EnsembleIsomap,
            KManifolds,
        )
    },
    **{
        method.name: partial(LocallyLinearEmbedding, method=variant)
        for variant, method in VARIANTS.items()
    },
}


def load(store: Any, *, memory_limit: int | str = "auto") -> ManifoldEstimator:
    """Open a stored run as a fitted estimator. The run's input is not needed.

    Parameters
    ----------
    store : path or URL
        A finished run, written from Python or by the command line, by this or any earlier release.
    memory_limit : str or int, default="auto"
        The maximum memory of the whole process. Arrays that do not fit are read when they are used.

    Returns
    -------
    estimator : ManifoldEstimator
        The estimator of the run's method, with the run's parameters.
    """
    model = load_model(ExecutionContext(Settings(memory_limit=memory_limit)), store)
    return create_estimator(model, memory_limit)


def create_estimator(model: Model, memory_limit: int | str = "auto") -> ManifoldEstimator:
    """Return the fitted estimator of the method and the parameters of `model`."""
    parameters: dict[str, Any] = dict(model.parameters, memory_limit=memory_limit)
    parameters["eigen_tol"] = parameters.get("tol", "auto")  # its name in SpectralEmbedding
    constructor = _CONSTRUCTORS[parameters.pop("method")]
    accepted_names = inspect.signature(constructor).parameters.keys() & parameters.keys()
    estimator = constructor(**{name: parameters[name] for name in accepted_names})
    return estimator._set_fitted_attributes(model)


def migrate_pickle(path: str | os.PathLike[str]) -> Any:
    """Open a pickle that release 0.1.0 wrote. Like any pickle, it must come from a trusted source.

    Parameters
    ----------
    path : path
        A file written by ``pickle.dump`` or ``joblib.dump``. It is not modified.

    Returns
    -------
    estimator : object
        The pickled estimator, or the object that contains it, such as a ``Pipeline``. Once it is
        pickled again, ``pickle.load`` opens it.
    """
    return load_format_1_pickle(path)
