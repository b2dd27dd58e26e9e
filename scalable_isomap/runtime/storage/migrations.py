"""Reading stores and pickles of format 1. No other module knows that format's names.

Format 1 stored each dataclass under its Python class name and field names.
"""

import inspect
import os
import pickle
from typing import Any, BinaryIO

from scalable_isomap.errors import StoreError
from scalable_isomap.runtime.arrays import unpickle_array
from scalable_isomap.runtime.storage.serialization import get_record_binding

#: For each class of format 1, its record type in format 2, and the fields that were renamed.
_RECORD_TYPES: dict[str, tuple[str, dict[str, str]]] = {
    "ArraySource": ("array_input_metadata", {}),
    "BlockIndex": ("brute_force_index", {"nodes": "node_mapping"}),
    "Carried": ("metadata_columns", {"first_rows": "row_offsets", "first_bytes": "byte_offsets"}),
    "CellIndex": (
        "ivf_index",
        {"nodes": "node_mapping", "proxies": "projected_points", "starts": "list_offsets"},
    ),
    "Chart": (
        "chart",
        {
            "geodesics": "landmark_distances",
            "weights": "landmark_weights",
            "anchors": "landmark_coordinates",
        },
    ),
    "Components": (
        "components",
        {
            "parts": "merged_labels",
            "n_parts": "merged_component_count",
            "in_body": "is_major_component",
        },
    ),
    "Dropped": ("residual_sample", {"rows": "row_indices", "lengths": "norms"}),
    "Edges": ("edges", {"heads": "sources", "tails": "targets", "lengths": "distances"}),
    "Effort": ("search_parameters", {"probes": "probe_count", "oversampling": "refine_factor"}),
    "EnsembleSolution": (
        "ensemble_result",
        {"notes": "warnings", "tried": "candidate_neighbor_counts", "spread": "rms_deviation"},
    ),
    "Features": ("feature_pipeline", {"n_columns": "column_count", "dropped": "residual_sample"}),
    "FileLayout": (
        "file_layout",
        {
            "headerless_width": "headerless_column_count",
            "kept": "feature_indices",
            "rate": "sample_rate",
        },
    ),
    "Flats": ("tangent_spaces", {"centres": "centers"}),
    "GeneralIndex": (
        "general_metric_index",
        {"nodes": "node_mapping", "n_columns": "column_count"},
    ),
    "Geodesics": ("landmark_distances", {"rounds": "batches"}),
    "Graph": ("adjacency_graph", {"starts": "indptr", "nodes": "indices", "lengths": "distances"}),
    "IsomapSolution": ("isomap_result", {"notes": "warnings", "geodesics": "landmark_distances"}),
    "KManifoldsSolution": (
        "kmanifolds_result",
        {
            "notes": "warnings",
            "surfaces": "tangents",
            "scale": "temperature",
            "layout": "transforms",
        },
    ),
    "Landmarks": ("landmarks", {"starts": "indptr"}),
    "Layout": (
        "component_transforms",
        {"maps": "matrices", "shifts": "offsets", "squares": "sums_of_squares"},
    ),
    "LocalSolution": ("lle_result", {"notes": "warnings", "placing_reg": "transform_reg"}),
    "Log1pStep": ("log1p_step", {}),
    "Manifold": (
        "neighbor_graph",
        {"graph": "adjacency", "k": "neighbor_count", "n_pruned": "pruned_edge_count"},
    ),
    "Member": ("ensemble_member", {"k": "neighbor_count", "geodesics": "landmark_distances"}),
    "Metric": ("metric", {}),
    "Model": (
        "model",
        {
            "n_columns": "column_count",
            "manifold": "graph",
            "solution": "result",
            "notes": "warnings",
            "source": "input_metadata",
        },
    ),
    "Neighbors": (
        "neighbor_lists",
        {
            "nodes": "indices",
            "lengths": "distances",
            "starts": "indptr",
            "effort": "search_parameters",
            "n_alone": "isolated_count",
        },
    ),
    "Nodes": ("node_mapping", {"row_of_node": "node_to_row", "node_of_row": "row_to_node"}),
    "Origins": (
        "row_provenance",
        {
            "root": "root_directory",
            "packed_files": "packed_paths",
            "file_starts": "file_offsets",
            "rate": "sample_rate",
            "carried": "metadata",
        },
    ),
    "PcaStep": ("pca_step", {"variance_share": "explained_variance_ratio"}),
    "PrecomputedIndex": ("precomputed_index", {"nodes": "node_mapping"}),
    "Projection": ("pca_projection", {"centre": "center"}),
    "Source": ("file_input_metadata", {"origins": "provenance"}),
    "SparseIndex": ("sparse_index", {"nodes": "node_mapping", "n_columns": "column_count"}),
    "SpectralSolution": (
        "laplacian_result",
        {
            "notes": "warnings",
            "widths": "bandwidths",
            "origins": "offsets",
            "dampings": "nystrom_eigenvalues",
        },
    ),
    "SpectrumStep": ("spectrum_step", {}),
    "StandardStep": ("standardize_step", {}),
    "Surfaces": ("manifold_tangents", {"flats": "tangent_spaces"}),
    "Timing": ("step_timing", {}),
    "TreeIndex": ("kd_tree_index", {"nodes": "node_mapping"}),
    "Triangulation": (
        "triangulation",
        {"axes": "coefficients", "starts": "indptr", "shifts": "offsets"},
    ),
    "UnitRowsStep": ("normalize_rows_step", {}),
    "WaveletStep": ("wavelet_step", {}),
    "Windows": ("windows", {"run_starts": "segment_starts", "first_windows": "segment_indptr"}),
}
#: The fields of format 2 whose value for a record of format 1 is not their default.
_ADDED_FIELDS = {"FileLayout": {"unpacks_values": False}}


def upgrade_encoded_value(encoded: Any) -> Any:
    """Return JSON of format 1 or 2 as format 2. The arrays that it refers to need no change."""
    match encoded:
        case list():
            return [upgrade_encoded_value(item) for item in encoded]
        case {"mapping": items}:
            return {"mapping": {key: upgrade_encoded_value(item) for key, item in items.items()}}
        case {"blocks": reference}:
            return {"lazy_array": reference}
        case {"record": class_name, "fields": old_fields}:
            old_fields = {name: upgrade_encoded_value(item) for name, item in old_fields.items()}
            type_name, stored_fields = _upgrade_record(class_name, old_fields)
            return {"type": type_name, "fields": stored_fields}
    return encoded


def _upgrade_record(class_name: str, old_fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a record's type and fields in format 2. Missing fields take their defaults."""
    type_name, new_names = _RECORD_TYPES[class_name]
    stored_fields = {new_names.get(name, name): value for name, value in old_fields.items()}
    return type_name, stored_fields | _ADDED_FIELDS.get(class_name, {})


def load_format_1_pickle(path: str | os.PathLike[str]) -> Any:
    """Return the object that `pickle.dump` or `joblib.dump` wrote, with its records upgraded.

    The classes of the records must have been imported.
    """
    from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap as open_compressed

    path = os.fspath(path)
    with open(path, "rb") as raw_file, open_compressed(raw_file, path) as (file, _):
        try:
            return _create_unpickler(path, file).load()
        except (pickle.UnpicklingError, EOFError, KeyError) as error:
            raise StoreError(
                f"{path} is not a complete pickle ({error!r}); give the file that pickle.dump or "
                "joblib.dump wrote"
            ) from error


def _create_unpickler(path: str, file: BinaryIO) -> Any:
    """Return joblib's unpickler, which reads plain pickles too, extended to upgrade records."""
    from joblib.numpy_pickle import NumpyUnpickler  # joblib is slow to import

    old_class_names: dict[type, str] = {}

    class Unpickler(NumpyUnpickler):
        def find_class(self, module_name: str, name: str) -> Any:
            if module_name.startswith("scalable_isomap.") and name == "_from_pickle":
                return unpickle_array
            if module_name.startswith("scalable_isomap.") and name in _RECORD_TYPES:
                cls = get_record_binding(_RECORD_TYPES[name][0]).cls
                old_class_names[cls] = name
                return cls
            return super().find_class(module_name, name)

        def load_build(self) -> None:
            """Give the object below the top of the stack the state on top of it."""
            if class_name := old_class_names.get(type(self.stack[-2])):
                state = self.stack.pop()
                _initialize_record(self.stack[-1], class_name, state)
            else:
                super().load_build()
                _add_new_parameters(self.stack[-1])

        dispatch = NumpyUnpickler.dispatch | {pickle.BUILD[0]: load_build}

    return Unpickler(path, file, ensure_native_byte_order=True)


def _add_new_parameters(instance: Any) -> None:
    """Give an estimator of this package the defaults of the parameters that its pickle lacks."""
    cls = type(instance)
    if cls.__module__.startswith("scalable_isomap.") and hasattr(cls, "get_params"):
        for name, parameter in inspect.signature(cls).parameters.items():
            vars(instance).setdefault(name, parameter.default)


def _initialize_record(record: Any, class_name: str, state: dict[str, Any]) -> None:
    type_name, stored_fields = _upgrade_record(class_name, state)
    binding = get_record_binding(type_name)
    # The state also has the values of cached properties, which are recomputed on demand.
    names = stored_fields.keys() & binding.attribute_names.keys()
    record.__init__(**binding.to_attributes({name: stored_fields[name] for name in names}))
