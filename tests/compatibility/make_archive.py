"""Write the stores and pickles of the installed release into an archive for the tests.

Run it once for each store format, with the release that writes that format:

    python tests/compatibility/make_archive.py archives/format-N-models
    python tests/compatibility/make_archive.py archives/format-N-landmarks

It uses documented names only. `expected.json` holds what that release computed from each file.
"""

import json
import pickle
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import joblib
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline

import scalable_isomap
from scalable_isomap import (
    EnsembleIsomap,
    Isomap,
    KManifolds,
    LocallyLinearEmbedding,
    SpectralEmbedding,
)
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet, turn_into
from scalable_isomap.features.transformers import Standardize, StreamingPCA


def describe_results(model, rows):
    is_sparse = hasattr(rows, "toarray")
    results = {
        "rows": (rows.toarray() if is_sparse else rows).tolist(),
        "is_sparse": is_sparse,
        "coordinates": model.transform(rows).tolist(),
    }
    if hasattr(model, "novelty"):
        results["novelty"] = model.novelty(rows).tolist()
    return results


def make_chirp(sample_count, seed):
    time = np.arange(sample_count) / 1600
    noise = np.random.default_rng(seed).normal(0, 0.01, sample_count)
    return np.sin(2 * np.pi * (60 + 250 * time) * time) + noise


def write_stores():
    stores = {}
    np.save("chirp.npy", make_chirp(1600, seed=0))
    for name, options in {
        "spectrum": "--features spectrum --log1p --normalize-rows",
        "wavelet": "--features wavelet-energy --level 3 --standardize",
    }.items():
        assert main(f"embed chirp.npy -o {name} --window 64 --step 16 -q {options}".split()) == 0
        signal = make_chirp(128, seed=1)[:, None]
        stores[name] = describe_results(scalable_isomap.load(name), signal)
    Path("chirp.npy").unlink()

    X = bent_sheet(80)[0]
    new_rows = bent_sheet(4, seed=1)[0]
    distances = cdist(new_rows, X)
    model = Isomap(metric="precomputed", n_landmarks=10, store="distances").fit(cdist(X, X))
    stores["distances"] = describe_results(model, distances)
    graph = kneighbors_graph(X, 12, mode="distance")
    model = Isomap(metric="precomputed", n_landmarks=10, store="graph").fit(graph)
    is_near = distances <= np.sort(distances, axis=1)[:, [11]]
    stores["graph"] = describe_results(model, csr_array(distances * is_near))
    return stores


def write_pickles():
    X = bent_sheet(80)[0]
    new_rows = bent_sheet(4, seed=1)[0]
    estimators = {
        "isomap.pickle": Isomap(n_landmarks=10),
        "ltsa.pickle": LocallyLinearEmbedding(method="ltsa"),
        "lle.pickle": LocallyLinearEmbedding(),
        "spectral.pickle": SpectralEmbedding(affinity="heat"),
        "ensemble.pickle": EnsembleIsomap(n_landmarks=10, n_members=3),
        "kmanifolds.pickle": KManifolds(n_landmarks=10),
    }
    cases = {name: (model.fit(X), new_rows) for name, model in estimators.items()}
    wide_rows = turn_into(np.vstack([X, new_rows]), 10)
    pipeline = make_pipeline(Standardize(), StreamingPCA(8), Isomap(n_landmarks=10))
    cases["pipeline.joblib"] = pipeline.fit(wide_rows[:-4]), wide_rows[-4:]
    cases["loaded.pickle"] = scalable_isomap.load("spectrum"), make_chirp(128, seed=1)[:, None]
    for name, (model, _) in cases.items():
        if name.endswith(".joblib"):
            joblib.dump(model, name, compress=3)
        else:
            Path(name).write_bytes(pickle.dumps(model))
    return {name: describe_results(*case) for name, case in cases.items()}


def write_landmark_models():
    """Write a store and a pickle of each eigenvector method that is solved on fewer rows."""
    X = bent_sheet(200)[0]
    new_rows = bent_sheet(4, seed=1)[0]
    estimators = {
        "lle": LocallyLinearEmbedding(),
        "ltsa": LocallyLinearEmbedding(method="ltsa"),
        "spectral": SpectralEmbedding(),
    }
    for name, model in estimators.items():
        model.set_params(n_landmarks=80, store=name).fit(X)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
    return {name: describe_results(model, new_rows) for name, model in estimators.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    archive_path = Path(__file__).resolve().parent / sys.argv[1]
    with tempfile.TemporaryDirectory(prefix="archive") as directory, chdir(directory):
        if archive_path.name.endswith("landmarks"):
            expected = write_landmark_models()
        else:
            expected = {"stores": write_stores(), "pickles": write_pickles()}
        Path("expected.json").write_text(json.dumps(expected))
        shutil.make_archive(str(archive_path), "xztar", owner="root", group="root")
