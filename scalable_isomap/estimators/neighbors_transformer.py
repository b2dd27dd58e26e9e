"""The neighbor search as a transformer, for estimators that take a precomputed graph."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from scalable_isomap.config.options import Option
from scalable_isomap.config.settings import MAX_NEIGHBOR_COUNT, Settings
from scalable_isomap.config.types import Choice, Integer
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.errors import InputError
from scalable_isomap.estimators.base import _validate_columns
from scalable_isomap.estimators.sklearn_parameters import translate_parameters
from scalable_isomap.inference.row_neighbors import NodeMembers
from scalable_isomap.methods.extension import prepare_queries
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.index import SearchResult, to_node_indices
from scalable_isomap.neighbors.search import calibrate_search, find_neighbors
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext, open_context

_OPTIONS = (
    Option("mode", "distance", Choice("distance", "connectivity"), "the graph's values"),
    Option("n_neighbors", 5, Integer(maximum=MAX_NEIGHBOR_COUNT), "neighbors of each row"),
    Option("algorithm", "auto", Settings.get_options()["neighbors_algorithm"].value_type, "search"),
)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transform rows to the sparse graph of their nearest training rows.

    It replaces scikit-learn's class of the same name. The search is exact for small or narrow
    input, and otherwise refined until its measured recall is at least 0.95.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether an edge's value is its distance or 1.
    n_neighbors : int, default=5
        Number of neighbors of each row. A training row is its own first neighbor, so
        ``mode="distance"`` stores one more, as scikit-learn does.
    algorithm : {"auto", "exact", "partition", "pynndescent"}, default="auto"
        Neighbor search algorithm. scikit-learn's "brute", "kd_tree" and "ball_tree" mean "exact".
    leaf_size : int, default=30
        Validated for scikit-learn's sake. It cannot change the result.
    metric : str or callable, default="minkowski"
        The distance between rows, as in scikit-learn, except "precomputed".
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, optional
        Keyword arguments of the metric.
    device : str, optional
        A PyTorch device, such as "cuda" or "mps", for the exact search of `fit_transform`.
    memory_limit : str or int, default="auto"
        Maximum memory of the whole process, such as "2GB". "auto" is 70% of the available memory.
    n_jobs : int, default=-1
        Number of threads. -1 uses one for each core.
    random_state : int, default=0
        Seed of the approximate search.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of training rows, which is the graph's number of columns.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
        memory_limit: int | str = "auto",
        n_jobs: int | None = -1,
        random_state: int = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.device = device
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any container that `Isomap.fit` accepts.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        with open_context(self._build_settings()) as context:
            self._index_rows(context, X)
            self._search_parameters = calibrate_search(
                context, self._index, self._get_list_length(), self.random_state
            )
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Index the rows of `X`, and return their own neighbor graph.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        graph : sparse matrix of shape (n_samples, n_samples)
            Each row's neighbors in ascending order of distance, starting with the row itself.
        """
        settings = self._build_settings()
        with open_context(settings) as context:
            self._index_rows(context, X)
            index = self._index
            k = min(max(self._get_list_length() - 1, 1), len(index) - 1)
            algorithm = settings.neighbors_algorithm
            neighbors = find_neighbors(context, index, k, algorithm, self.random_state, self.device)
            self._search_parameters = neighbors.search_parameters

            def read_lists(block: slice) -> SearchResult:
                nodes = index.node_mapping.row_to_node[block]
                return SearchResult(
                    np.column_stack([nodes, neighbors.indices.take(nodes)]),
                    np.column_stack([np.zeros(len(nodes)), neighbors.distances.take(nodes)]),
                )

            return self._build_graph(context, self.n_samples_fit_, read_lists, is_training=True)

    def transform(self, X: Any) -> Any:
        """Find the nearest training rows of each row of `X`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The new rows.

        Returns
        -------
        graph : sparse matrix of shape (n_queries, n_samples)
            Each row's neighbors in ascending order of distance.
        """
        check_is_fitted(self)
        context = ExecutionContext(self._build_settings())
        rows = as_rows(X)
        _validate_columns(self, X, rows, reset=False)
        rows = rows.materialize(context)
        k = min(self._get_list_length(), len(self._index))

        def search_lists(block: slice) -> SearchResult:
            queries = prepare_queries(self._index, rows, block)[1]
            return self._index.find_nearest(queries, k, self._search_parameters)

        return self._build_graph(context, len(rows), search_lists, is_training=False)

    def _build_settings(self) -> Settings:
        for option in _OPTIONS:
            option.validate_value(getattr(self, option.name))
        if self.metric == "precomputed":
            raise InputError('metric="precomputed" leaves nothing to search; pass the rows')
        parameters = translate_parameters(self.get_params(deep=False))
        del parameters["mode"]
        algorithm = parameters.pop("algorithm")
        is_exact = algorithm in ("brute", "kd_tree", "ball_tree")
        # The plan includes an embedding, which these values make negligible.
        return Settings(
            neighbors_algorithm="exact" if is_exact else algorithm,
            n_components=1,
            n_landmarks=2,
            **parameters,
        )

    def _get_list_length(self) -> int:
        return self.n_neighbors + (self.mode == "distance")

    def _index_rows(self, context: ExecutionContext, X: Any) -> None:
        rows = as_rows(X)
        self._index = index_rows(context, rows, context.resources.settings).drop_input()
        _validate_columns(self, X, rows, reset=True)
        self.n_samples_fit_ = len(rows)
        self._n_features_out = len(rows)

    def _build_graph(
        self,
        context: ExecutionContext,
        query_count: int,
        get_node_lists: Callable[[slice], SearchResult],
        is_training: bool,
    ) -> Any:
        """Return the CSR matrix of the rows in the node lists of each block of queries."""
        length = self._get_list_length()
        if length > self.n_samples_fit_:
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs {length} training rows, and there are "
                f"{self.n_samples_fit_}; lower it"
            )
        byte_count = 12 * query_count * length + 32 * self.n_samples_fit_
        estimate = ResourceEstimate("sparse graph", byte_count, hint="lower n_neighbors")
        context.reserve_memory([estimate], in_addition=True)
        members = NodeMembers(self._index.node_mapping)
        graph = SearchResult.from_shape(query_count, length)

        def fill_block(block: slice) -> None:
            own_rows = to_node_indices(block) if is_training else None
            graph.assign_rows(block, members.expand_lists(get_node_lists(block), length, own_rows))

        blocks = self._index.make_query_blocks(query_count, length)
        context.thread_executor.map(fill_block, list(blocks))
        if self.mode == "connectivity":
            graph.distances[:] = 1
        index_type = np.int32 if graph.indices.size < 2**31 else np.int64
        indptr = np.arange(query_count + 1, dtype=index_type) * length
        container = csr_matrix if get_config()["sparse_interface"] == "spmatrix" else csr_array
        shape = query_count, self.n_samples_fit_
        return container((graph.distances.ravel(), graph.indices.ravel(), indptr), shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
