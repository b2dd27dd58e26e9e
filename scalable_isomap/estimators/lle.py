"""The estimator of LLE and its variants."""

from typing import Any, Self

from scipy.sparse import csr_array

from scalable_isomap.errors import InputError
from scalable_isomap.estimators.base import ManifoldEstimator
from scalable_isomap.estimators.nearest_neighbors import fit_nearest_neighbors
from scalable_isomap.inference.queries import build_row_matrix
from scalable_isomap.methods.base import Method
from scalable_isomap.methods.lle.definition import HESSIAN_LLE, LTSA, MODIFIED_LLE, STANDARD_LLE
from scalable_isomap.methods.lle.method import LLEResult, fit_standard_weights
from scalable_isomap.methods.model import Model

#: The method for each of scikit-learn's values of `method`.
VARIANTS: dict[str, Method] = {
    "standard": STANDARD_LLE,
    "modified": MODIFIED_LLE,
    "ltsa": LTSA,
    "hessian": HESSIAN_LLE,
}


class LocallyLinearEmbedding(ManifoldEstimator):
    """Locally linear embedding: coordinates that preserve each neighborhood's linear structure.

    Parameters
    ----------
    method : {"standard", "modified", "ltsa", "hessian"}, default="standard"
        The local model. In d dimensions they need at least 1, d + 1, d + 2 and
        d (d + 3) / 2 + 1 neighbors.
    reg : float or "auto", default="auto"
        Regularization of the weights, as a fraction of the local Gram matrix's trace. "auto"
        follows the data's curvature and noise, from 1e-3 down, since 1e-3 folds large inputs.
    laplacian_weight : float or "auto", default="auto"
        The multiple of the graph Laplacian that is added to M. "auto" takes the smallest of 0,
        1e-4, 1e-2, 1 and 100 at which no eigenvector is localized on a few rows. With 0,
        ``graph_size="all"`` and a number for `reg`, each variant is the published method.
    select_eigenvectors : bool or "auto", default="auto"
        Whether the axes may combine up to 16 eigenvectors if the smallest ones distort a flat
        manifold. "auto" allows it where a graph of prototypes is no remedy, unless
        `laplacian_weight` is 0 or the weights have a number for `reg`.
    n_landmarks : int, "auto" or "all", default="auto"
        The nodes on which the eigenproblem is solved. It is the value of `graph_size` if that is
        "auto".
    hessian_tol : float, default=1e-4
        Validated for compatibility with scikit-learn. It cannot change the result.
    modified_tol : float, default=1e-12
        The same.
    {shared parameters}

    Attributes
    ----------
    {shared attributes}
    eigenvalues_ : ndarray of shape (n_components,)
        The smallest eigenvalues in the largest component, after that of the constant vector.
    reconstruction_error_ : float
        The sum of the local models' squared errors on the largest component's embedding.
    reg_ : float
        The regularization that was used.
    laplacian_weight_ : float
        The multiple of the graph Laplacian that was added: the largest in any component. None in
        a model of release 0.1.0.
    n_eigenvectors_ : int
        The number of smallest eigenvectors that the axes combine. It is `n_components` unless they
        were selected, and None in a model of release 0.1.0.

    Notes
    -----
    The embedding Y minimizes tr(Yᵀ M Y) subject to YᵀY = I and Yᵀ1 = 0. For standard LLE,
    M = (I - W)ᵀ(I - W), where row i of W sums to 1 and minimizes ‖xᵢ - Σⱼ Wᵢⱼ xⱼ‖² over the
    neighbors of xᵢ. The other variants sum one matrix for each neighborhood: several weight
    vectors, the projection off the tangent coordinates, or an estimate of the Hessian.

    References
    ----------
    Roweis and Saul (2000). Nonlinear dimensionality reduction by locally linear embedding.

    Donoho and Grimes (2003). Hessian eigenmaps.

    Zhang and Zha (2004). Principal manifolds and nonlinear dimensionality reduction via tangent
    space alignment.

    Zhang and Wang (2006). MLLE: modified locally linear embedding using multiple weights.
    """

    method: str

    def __init__(
        self,
        *,
        n_neighbors: int | str | None = 12,
        radius: float | None = None,
        n_components: int | float | str = 2,
        method: str = "standard",
        reg: float | str = "auto",
        laplacian_weight: float | str = "auto",
        select_eigenvectors: bool | str = "auto",
        eigen_solver: str | None = "auto",
        tol: float | str = "auto",
        max_iter: int | None = None,
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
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

    @property
    def nbrs_(self) -> Any:
        """scikit-learn's ``NearestNeighbors`` on the training rows, fitted on first use."""
        return fit_nearest_neighbors(self)

    @property
    def weights_(self) -> csr_array:
        """The weights W of standard LLE, such that ``W[[i]] @ X`` reconstructs row i."""
        result = self.model_.result
        if not isinstance(result, LLEResult) or result.weights is None:
            raise AttributeError('only method="standard" has weights_')
        if self.model_.quantization is None:
            return build_row_matrix(self.model_.graph, result.weights[:])
        graph = self._build_row_graph()
        dimension_count = result.coordinates.shape[1]
        weights = fit_standard_weights(self._create_context(), graph, dimension_count, result.reg)
        return build_row_matrix(graph, weights[:])

    def _get_method(self) -> Method:
        if not isinstance(self.method, str) or self.method not in VARIANTS:
            choices = " or ".join(map(repr, VARIANTS))
            raise InputError(f"method must be {choices}, not {self.method!r}")
        return VARIANTS[self.method]

    def _set_fitted_attributes(self, model: Model) -> Self:
        assert isinstance(model.result, LLEResult)
        self.reconstruction_error_ = model.result.reconstruction_error
        self.reg_ = model.result.reg
        self.laplacian_weight_ = model.result.laplacian_weight
        self.n_eigenvectors_ = model.result.eigenvector_count
        return super()._set_fitted_attributes(model)
