"""Isomap, LLE and their relatives for data that other libraries cannot hold."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scalable_isomap.estimators import (
        TSNE,
        EnsembleIsomap,
        Isomap,
        KManifolds,
        KNeighborsTransformer,
        LocallyLinearEmbedding,
        ParallelFieldEmbedding,
        SpectralEmbedding,
        export_model,
        load,
        migrate_pickle,
    )
    from scalable_isomap.functions import (
        locally_linear_embedding,
        spectral_embedding,
        trustworthiness,
    )

__version__ = "0.2.0"
__all__ = [
    "TSNE",
    "EnsembleIsomap",
    "Isomap",
    "KManifolds",
    "KNeighborsTransformer",
    "LocallyLinearEmbedding",
    "ParallelFieldEmbedding",
    "SpectralEmbedding",
    "export_model",
    "load",
    "locally_linear_embedding",
    "migrate_pickle",
    "spectral_embedding",
    "trustworthiness",
]
_FUNCTION_NAMES = ("locally_linear_embedding", "spectral_embedding", "trustworthiness")


def __getattr__(name: str) -> Any:
    # scikit-learn and Numba take over a second to import, which `--help` should not pay.
    if name in _FUNCTION_NAMES:
        return getattr(import_module("scalable_isomap.functions"), name)
    if name in __all__:
        return getattr(import_module("scalable_isomap.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
