"""The base class of the estimators, and the docstring entries that they share."""

import inspect
import re
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_isomap.config.settings import DEFAULT_FALSE_ALARM_RATE, Settings
from scalable_isomap.data.adapters import as_rows, get_library_name
from scalable_isomap.data.alignment import align_columns, open_training_rows, restore_masked_columns
from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.data.rows import Rows
from scalable_isomap.data.xarray_input import attach_sample_index, read_sample_coordinates
from scalable_isomap.estimators.sklearn_parameters import translate_parameters
from scalable_isomap.features.input_metadata import ArrayInputMetadata, FileInputMetadata
from scalable_isomap.graph.neighbor_graph import NeighborGraph
from scalable_isomap.inference.appending import append_array
from scalable_isomap.inference.inverse import InverseMap
from scalable_isomap.inference.lazy_transform import transform_dask_rows
from scalable_isomap.inference.new_input import convert_to_raw_rows
from scalable_isomap.inference.novelty import NoveltyDetector
from scalable_isomap.inference.outliers import compute_outlier_scores
from scalable_isomap.inference.queries import build_distance_matrix, build_row_graph
from scalable_isomap.inference.resources import create_query_context
from scalable_isomap.inference.row_arrays import read_row_array
from scalable_isomap.inference.stream import Stream
from scalable_isomap.inference.transform import transform_rows
from scalable_isomap.methods.base import Method, resolve_method
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.pipeline import fit_model
from scalable_isomap.methods.updating.solving import can_update
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext, open_context

#: The private attributes that `_set_fitted_attributes` sets, which a pickle omits.
_DERIVED_ATTRIBUTES = ("_on_demand", "_n_features_out")

SHARED_PARAMETERS = """\
n_neighbors : int or "connected", default=12
    Number of neighbors of each row, limited to what the number of distinct rows allows.
    "connected" selects the smallest number that connects the neighbor graph.
radius : float, optional
    Use every row within this distance as a neighbor, instead of `n_neighbors`.
n_components : int, float or "auto", default=2
    Dimension of the embedding. "auto" selects the elbow of Isomap's residual variance, and a
    fraction selects the lowest dimension whose residual variance is below it.
graph_size : int, "auto" or "all", default="auto"
    The nodes of the neighbor graph. "all" is every distinct row. A number is that many
    vector-quantization prototypes, between which the rows are interpolated. "auto" takes
    prototypes if the rows are oversampled, or if there are over 250,000, and LLE also if
    they distort a flat manifold less. It keeps every row with ``n_landmarks="all"``, `radius`
    or precomputed distances, and in `KManifolds`.
prune_shortcuts : bool or "auto", default="auto"
    Whether to remove short circuits: edges between different folds of the manifold. "auto"
    removes them only if that clearly improves the embedding.
neighbors_algorithm : {"auto", "exact", "partition", "pynndescent"}, default="auto"
    Neighbor search algorithm. An approximate search is refined until its measured recall is at
    least 0.95. scikit-learn's "brute", "kd_tree" and "ball_tree" mean "exact".
device : str, optional
    A PyTorch device, such as "cuda" or "mps", for exact search, quantization and interpolation of
    high-dimensional rows.
disconnected : {"auto", "separate", "bridge", "raise"}, default="auto"
    How to handle a graph of several connected components. "auto" bridges those that hold under
    10% of the distinct rows, and embeds each of the others separately, side by side.
eigen_solver : {"auto", "dense", "arpack", "lobpcg", "amg"}, default="auto"
    The eigensolver's algorithm. "auto", "amg" and None choose the fastest. A matrix of up to 200
    rows is always decomposed densely.
tol : float or "auto", default="auto"
    The eigensolver's relative tolerance. 0 is machine precision.
max_iter : int, optional
    The limit on the eigensolver's iterations or restarts, at which it raises `ConvergenceError`.
memory_limit : str or int, default="auto"
    Maximum memory of the whole process, such as "2GB". "auto" is 70% of the available memory.
store : path or URL, optional
    A Zarr store in which the run is saved, so that it can be resumed, reused and loaded.
overwrite : bool, default=False
    Whether to replace a finished run of different input in `store`.
tmp_dir : path, optional
    The directory for arrays that do not fit in memory, if there is no `store`.
client : dask.distributed.Client, optional
    The client of the cluster that runs the tasks.
n_jobs : int, default=-1
    Number of threads. -1 uses one for each core.
random_state : int, RandomState or None, default=0
    Seed of all random draws. The same input and seed give the same output.
verbose : bool, default=False
    Whether to show the progress of each stage."""

SHARED_ATTRIBUTES = """\
embedding_ : ndarray of shape (n_samples, n_components)
    The coordinates of the training rows. Duplicate rows have equal coordinates. It is a Dask array
    if it was interpolated from prototypes and does not fit in `memory_limit`.
component_labels_ : ndarray of shape (n_samples,)
    Each row's connected component in the neighbor graph before bridging. The largest is 0.
graph_size_ : int
    The number of nodes in the graph that was embedded.
n_neighbors_ : int or None
    The number of neighbors that was used, or None with `radius`.
n_pruned_edges_ : int
    The number of edges that were removed as short circuits.
neighbor_recall_ : float
    The fraction of true neighbors found, measured on a sample. It is 1 for exact search."""


class ManifoldEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Adapts `fit` and `transform` to scikit-learn's interface."""

    _method: ClassVar[Method]
    model_: Model
    memory_limit: int | str
    n_jobs: int | None
    client: Any

    def __init_subclass__(cls, **options: Any) -> None:
        """Expand the placeholders for shared entries in a subclass's docstring."""
        super().__init_subclass__(**options)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{shared parameters}", _format_shared_parameters(cls))
            cls.__doc__ = cls.__doc__.replace("{shared attributes}", SHARED_ATTRIBUTES)

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the embedding of the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A NumPy array or memory map, a pandas or xarray object, a SciPy sparse matrix, or a
            Zarr, Dask, h5py or netCDF4 array. A lazy array is read in blocks. The attributes
            ``scale_factor`` and ``add_offset`` are applied. NaN, a masked element, or a value
            declared by ``_FillValue`` or ``missing_value`` is an error. An xarray DataArray or
            Dataset may have any dimensions, of which the first counts the samples, and its cells
            that are missing in every sample are left out.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        settings = self._build_settings()
        if settings.store is not None:
            # Imported on demand, because Zarr is slow to import.
            from scalable_isomap.runtime.storage.overlap import check_input_outside_store

            check_input_outside_store(X, settings.store)
        rows, coordinates = open_training_rows(X)
        metadata = _describe_input(X, rows, coordinates)
        with open_context(settings) as context:
            if run := context.resources.run:
                run.sample_coordinates = read_sample_coordinates(X)
            model = fit_model(context, rows, metadata)
        self._set_fitted_attributes(model)
        if model.sample_rows is not None:  # a query on all rows must read them again
            self._on_demand["training_rows"] = rows
        return self

    @available_if(lambda self: can_update(self._get_method(), getattr(self, "metric", None)))
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the rows of `X` to the embedding, without the earlier input. The first call fits.

        The new rows follow the earlier ones in ``embedding_``. If the map does not cover them, it
        is solved again and aligned with the earlier one. The run in `store` is replaced atomically.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows, in any form that `transform` accepts.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated estimator.
        """
        if not hasattr(self, "model_"):
            return self.fit(X)
        raw_rows = self._convert_to_raw_rows(X)
        with open_context(self._build_settings()) as context:
            model = append_array(context, self.model_, raw_rows)
        return self._set_fitted_attributes(model)

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Compute the embedding of the rows of `X`, and return it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any container that `fit` accepts.
        y : None
            Ignored.

        Returns
        -------
        embedding : ndarray of shape (n_samples, n_components)
            The attribute ``embedding_``.
        """
        return attach_sample_index(self, self.fit(X).embedding_, X, None)

    def transform(self, X: Any) -> Array:
        """Embed new rows by out-of-sample extension.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The new rows. The columns of a DataArray are aligned with the training columns by
            their coordinates. A run that was fitted on windows takes a signal of shape
            (time, channel), or windows of shape (n_queries, time, channel).

        Returns
        -------
        embedding : ndarray of shape (n_queries, n_components)
            The coordinates. A row that equals a training row gets that row's coordinates.
            For a Dask array the result is a lazy Dask array.
        """
        check_is_fitted(self)
        rows = self._convert_to_feature_rows(X)
        if get_library_name(X) == "dask":
            return cast(Array, transform_dask_rows(self._create_context(), self.model_, rows))
        embedding = transform_rows(self._create_context(), self.model_, rows)
        coordinates = self.model_.input_metadata.get_column_coordinates()
        return attach_sample_index(self, embedding, X, coordinates)

    def inverse_transform(self, X: Any) -> Array:
        """Reconstruct input rows from points of the embedding.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_components)
            The points. One in a gap of the embedded training data, or outside it, gets the
            nearest training row and causes a warning.

        Returns
        -------
        rows : ndarray of shape (n_queries, n_features)
            The reconstructed rows. Those of xarray input have all its cells, with NaN in those
            that the fit left out.
        """
        check_is_fitted(self)
        context = self._create_context()
        points = as_rows(X).with_missing_allowed(
            isinstance(self.model_.input_metadata, FileInputMetadata)
        )
        if "inverse" not in self._on_demand:
            self._on_demand["inverse"] = InverseMap(context, self.model_)
        rows = self.model_.features.invert(
            self._on_demand["inverse"].reconstruct_rows(context, points)
        )
        return restore_masked_columns(rows, self.model_.input_metadata.get_column_coordinates())

    def novelty(self, X: Any, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> Array:
        """Score how much each new row differs from the training rows.

        The score is the row's distance to its nearest training rows, in feature space, divided
        by those rows' own neighbor distances, and then by a calibrated threshold.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The new rows, in any form that `transform` accepts.
        false_alarm_rate : float, default=0.01
            The approximate fraction of rows from the training distribution that score above 1.

        Returns
        -------
        scores : ndarray of shape (n_queries,)
            The scores. A row that scores above 1 is novel.
        """
        check_is_fitted(self)
        context = self._create_context()
        features = self.model_.features
        raw_rows = self._convert_to_raw_rows(X)
        if "detector" not in self._on_demand:
            windows = self.model_.windows
            self._on_demand["detector"] = NoveltyDetector(
                context, self.model_, windows, features.residual_sample
            )
        detector: NoveltyDetector = self._on_demand["detector"]
        rows = features.transform_rows(raw_rows)
        pca_residuals = features.compute_residual_norms(context, raw_rows)
        return detector.score_rows(context, rows, pca_residuals, false_alarm_rate)[0]

    def stream(
        self, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE, min_span: int = 1
    ) -> Stream:
        """Start embedding and scoring live rows, or the windows of a live signal.

        Parameters
        ----------
        false_alarm_rate : float, default=0.01
            As in `novelty`.
        min_span : int, default=1
            The number of consecutive novel rows that opens an alarm.

        Returns
        -------
        stream : scalable_isomap.inference.stream.Stream
            Its ``push`` takes samples in chunks of any size. It keeps the model as it is now.
        """
        check_is_fitted(self)
        return Stream(self._create_context(), self.model_, false_alarm_rate, min_span)

    def outlier_scores(self) -> Array:
        """Score how far each training row lies from the bulk of the others.

        Unlike `novelty`, it finds small groups of rows, such as one faulty recording, as well as
        lone rows. A group with a tenth of the rows or more is ordinary.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The scores. A row that scores above 1 is an outlier. In a fit that sampled its input,
            a row that the model did not keep has the score of its nearest prototype.
        """
        check_is_fitted(self)
        return compute_outlier_scores(self._create_context(), self.model_)

    def neighbor_graph(self) -> csr_array:
        """Return the neighbor graph of the training rows.

        Returns
        -------
        graph : scipy.sparse.csr_array of shape (n_samples, n_samples)
            Each row's distances to its neighbors. A neighbor that has duplicates appears in the
            column of its first occurrence.
        """
        check_is_fitted(self)
        return build_distance_matrix(self._build_row_graph())

    def _build_row_graph(self) -> NeighborGraph:
        rows = self._on_demand.get("training_rows")
        return build_row_graph(self._create_context(), self.model_, rows)

    def _get_method(self) -> Method:
        return self._method

    def _build_settings(self) -> Settings:
        """Return the validated parameters, with an integer seed."""
        parameters = translate_parameters(self.get_params(deep=False))
        parameters["method"] = self._get_method().name
        random_state = parameters["random_state"]
        if random_state is None or isinstance(random_state, np.random.RandomState):
            parameters["random_state"] = check_random_state(random_state).randint(2**31)
        settings = Settings(**parameters)
        resolve_method(settings)
        return settings

    def _create_context(self) -> ExecutionContext:
        return create_query_context(self)

    def _convert_to_feature_rows(self, X: Any) -> Rows:
        """Convert new input to rows of the features that the model was fitted on."""
        rows = self._convert_to_raw_rows(X)
        metadata = self.model_.input_metadata
        return (
            metadata.features.transform_rows(rows)
            if isinstance(metadata, FileInputMetadata)
            else rows
        )

    def _convert_to_raw_rows(self, X: Any) -> Rows:
        """Convert new input to rows with the training input's columns, before feature steps."""
        metadata = self.model_.input_metadata
        if isinstance(metadata, FileInputMetadata):  # fitted on files
            return convert_to_raw_rows(metadata, X)
        rows = align_columns(X, metadata.get_column_coordinates())
        _validate_columns(self, X, rows, reset=False)
        return rows

    def _set_fitted_attributes(self, model: Model) -> Self:
        """Set the fitted attributes from `model`."""
        self.embedding_ = read_row_array(model, self.memory_limit, model.embedding.__getitem__)
        self.component_labels_ = read_row_array(
            model, self.memory_limit, model.read_component_labels
        )
        self.graph_size_ = model.node_count
        self.eigenvalues_ = model.eigenvalues
        self.n_neighbors_ = model.neighbor_count
        self.neighbor_recall_ = model.recall
        self.n_pruned_edges_ = model.graph.pruned_edge_count
        self.model_ = model
        self.n_features_in_ = model.column_count
        # What queries need and a pickle omits, such as the inverse map and the novelty detector.
        self._on_demand: dict[str, Any] = {}
        self._n_features_out = self.embedding_.shape[1]
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        if (
            isinstance(model.input_metadata, ArrayInputMetadata)
            and model.input_metadata.column_names
        ):
            self.feature_names_in_ = np.array(model.input_metadata.column_names, dtype=object)
        return self

    def __sklearn_clone__(self) -> Self:
        # A client is a connection, which cannot be copied.
        parameters = self.get_params(deep=False)
        copies = {
            name: clone(value, safe=False) for name, value in parameters.items() if name != "client"
        }
        estimator = type(self)(**copies, client=self.client)
        if hasattr(self, "_sklearn_output_config"):
            estimator._sklearn_output_config = dict(self._sklearn_output_config)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """Return the parameters and the model, from which the other fitted attributes follow."""
        state = {
            name: value
            for name, value in super().__getstate__().items()
            if name == "model_" or not (name.endswith("_") or name in _DERIVED_ATTRIBUTES)
        }
        state["client"] = self.client if isinstance(self.client, str) else None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self._set_fitted_attributes(self.model_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = getattr(self, "metric", None) == "precomputed"
        tags.input_tags.positive_only = tags.input_tags.pairwise
        return tags


def _format_shared_parameters(cls: Any) -> str:
    """Return the shared entries for the parameters that `cls` takes and does not document."""
    parameters = inspect.signature(cls.__init__).parameters
    entries = {entry.split()[0]: entry for entry in re.split(r"\n(?=\w)", SHARED_PARAMETERS)}
    return "\n".join(
        entry
        for name, entry in entries.items()
        if name in parameters and f"\n{name} :" not in cls.__doc__
    )


def _describe_input(
    X: Any, rows: Rows, coordinates: ColumnCoordinates | None
) -> ArrayInputMetadata:
    """Return the record of the column names or coordinates of the training input `X`."""
    if coordinates:
        return ArrayInputMetadata(None, coordinates)
    # Validation sets attributes, and a fit that fails must leave the estimator's unchanged.
    placeholder = BaseEstimator()
    _validate_columns(placeholder, X, rows, reset=True)
    column_names = getattr(placeholder, "feature_names_in_", None)
    return ArrayInputMetadata(None if column_names is None else tuple(column_names))


def _validate_columns(estimator: BaseEstimator, X: Any, rows: Rows, reset: bool) -> None:
    """Check only the column names and count, since `check_array` would load a lazy array."""
    header = X if hasattr(X, "columns") else np.empty((0, rows.shape[1]))
    validate_data(estimator, header, reset=reset, skip_check_array=True)
