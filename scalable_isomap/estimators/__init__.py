"""The scikit-learn classes: parameters and attributes, and no mathematics."""

from scalable_isomap.estimators.ensemble import EnsembleIsomap
from scalable_isomap.estimators.exporting import export_model
from scalable_isomap.estimators.isomap import Isomap
from scalable_isomap.estimators.kmanifolds import KManifolds
from scalable_isomap.estimators.lle import LocallyLinearEmbedding
from scalable_isomap.estimators.loading import load, migrate_pickle
from scalable_isomap.estimators.neighbors_transformer import KNeighborsTransformer
from scalable_isomap.estimators.parallel_field import ParallelFieldEmbedding
from scalable_isomap.estimators.spectral import SpectralEmbedding
from scalable_isomap.estimators.tsne import TSNE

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
    "migrate_pickle",
]
