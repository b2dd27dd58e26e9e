"""The estimator of t-SNE."""

from typing import Any, Self

from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.tsne.definition import T_SNE
from scalable_isomap.methods.tsne.method import TSNEResult


class TSNE(ManifoldEstimator):
    """t-SNE: a picture in which neighbors stay together and clusters separate.

    It runs openTSNE, which the extra ``[tsne]`` installs, on the neighbor graph, starting from
    Isomap's coordinates. The sizes of clusters and the gaps between them are not measurements.

    Parameters
    ----------
    n_components : {1, 2, 3}, default=2
        Dimension of the embedding.
    perplexity : float, optional
        The effective neighbor count of Gaussian affinities, which raises `n_neighbors` to at least
        three times as many. By default the `n_neighbors` nearest rows have equal affinities, which
        is faster and gives much the same picture as a perplexity of 30.
    exaggeration : float or "auto", default="auto"
        The factor on the attractive forces after the first quarter of the iterations. 1 is the
        published method. More gives tighter clusters and keeps more of the global layout. "auto"
        is 1 up to 5,000 nodes, and 1 more for each tenfold increase.
    max_iter : int, optional
        The number of steps of gradient descent. The default is 300.
    metric : str or callable, default="euclidean"
        The distance between rows, as in scikit-learn. "precomputed" takes a dense matrix or a
        sparse neighbor graph.
    metric_params : dict, optional
        Keyword arguments of the metric.
    n_landmarks : int, "auto" or "all", default="auto"
        The nodes that t-SNE embeds. It is the value of `graph_size` if that is "auto".
    disconnected : {"auto", "separate", "bridge", "raise"}, default="auto"
        How the initial coordinates handle a graph of several connected components. "auto" bridges
        those under 1% of the nodes, and starts the others side by side. "bridge" joins all.
    {shared parameters}

    Attributes
    ----------
    {shared attributes}
    kl_divergence_ : float
        The Kullback-Leibler divergence of the nodes' embedding, without exaggeration.
    exaggeration_ : float
        The `exaggeration` that was used.
    n_iter_ : int
        The number of steps of gradient descent.

    References
    ----------
    van der Maaten and Hinton (2008). Visualizing data using t-SNE.

    Poličar, Stražar and Zupan (2024). openTSNE: a modular Python library for t-SNE dimensionality
    reduction and embedding.
    """

    _method = T_SNE

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | str | None = 12,
        radius: float | None = None,
        perplexity: float | None = None,
        exaggeration: float | str = "auto",
        max_iter: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | str = "auto",
        graph_size: int | str = "auto",
        neighbors_algorithm: str = "auto",
        device: str | None = None,
        disconnected: str = "auto",
        memory_limit: int | str = "auto",
        store: Any = None,
        overwrite: bool = False,
        tmp_dir: Any = None,
        client: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _set_fitted_attributes(self, model: Model) -> Self:
        assert isinstance(model.result, TSNEResult)
        self.kl_divergence_ = model.result.kl_divergence
        self.exaggeration_ = model.result.exaggeration
        self.n_iter_ = model.result.iteration_count
        return super()._set_fitted_attributes(model)
