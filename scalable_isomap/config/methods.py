"""The registry of methods. It holds names only, so that `--help` imports no method."""

#: For each value of `method`, the package in `methods/` whose `definition.METHODS` holds it.
METHOD_PACKAGES = {
    "isomap": "isomap",
    "lle": "lle",
    "modified": "lle",
    "ltsa": "lle",
    "hessian": "lle",
    "spectral": "laplacian",
    "parallel-field": "parallel_field",
    "tsne": "tsne",
    "ensemble": "ensemble",
    "kmanifolds": "kmanifolds",
}
