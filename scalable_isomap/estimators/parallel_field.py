"""The estimator of parallel field embedding."""

from typing import Any, Self

from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.methods.model import Model
from scalable_isomap.methods.parallel_field.definition import PARALLEL_FIELD
from scalable_isomap.methods.parallel_field.method import ParallelFieldResult


class ParallelFieldEmbedding(ManifoldEstimator):
    """Parallel field embedding: the true coordinates of a flat manifold, in the input's units.

    Unlike Isomap, it does not need a convex manifold, so it preserves holes, notches and thin
    strips. It does not suit a manifold that is intrinsically curved or closed.

    Parameters
    ----------
    n_landmarks : int, "auto" or "all", default="auto"
        The nodes on which the field is solved. It is the value of `graph_size` if that is "auto".
    {shared parameters}

    Attributes
    ----------
    {shared attributes}
    edge_length_error_ : float
        The mean absolute error of the graph's edge lengths in the embedding, divided by their mean
        length. It is near 0 on a flat manifold, and grows with intrinsic curvature and with noise.
    eigenvalues_ : ndarray of shape (n_components,)
        The sum of squares of the largest component's nodes along each axis, as in Isomap.

    Notes
    -----
    Local PCA gives each node a tangent basis, and each edge the orthogonal matrix that best aligns
    the bases of its ends. Inverse iteration with that connection Laplacian gives an orthonormal
    frame at each node. Each edge is expressed in the frames of its ends, and one solve with the
    graph Laplacian integrates those vectors.

    References
    ----------
    Lin, He, Zhang and Ji (2013). Parallel vector field embedding.
    """

    _method = PARALLEL_FIELD

    def __init__(
        self,
        *,
        n_neighbors: int | str | None = 12,
        radius: float | None = None,
        n_components: int | float | str = 2,
        n_landmarks: int | str = "auto",
        graph_size: int | str = "auto",
        prune_shortcuts: bool | str = "auto",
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
        assert isinstance(model.result, ParallelFieldResult)
        self.edge_length_error_ = model.result.edge_length_error
        return super()._set_fitted_attributes(model)
