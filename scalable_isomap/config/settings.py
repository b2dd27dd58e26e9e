"""The parameters of a fit, declared once for the estimators, the command line and job files."""

from dataclasses import dataclass
from typing import Any

from scalable_isomap.config import types
from scalable_isomap.config.methods import METHOD_PACKAGES
from scalable_isomap.config.options import Option, OptionGroup, declare_option, format_option
from scalable_isomap.config.types import Choice, Integer, is_integer
from scalable_isomap.errors import InputError

#: The most neighbors that a row may have, whether `n_neighbors` or `radius` selects them.
MAX_NEIGHBOR_COUNT = 2048
#: The parameters that affect how a result is computed and stored, and not the result.
EXECUTION_PARAMETERS = (
    "memory_limit",
    "store",
    "overwrite",
    "tmp_dir",
    "client",
    "n_jobs",
    "verbose",
)

DEFAULT_FALSE_ALARM_RATE = 0.01
#: The parameter of `novelty`, and a flag of the `transform` command.
FALSE_ALARM_RATE = Option(
    "false_alarm_rate",
    DEFAULT_FALSE_ALARM_RATE,
    types.Fraction(),
    "fraction of in-distribution rows that are flagged as novel",
)


@dataclass(frozen=True)
class Settings(OptionGroup):
    """The validated parameters of one fit."""

    method: str = declare_option("isomap", Choice(*METHOD_PACKAGES), "the embedding method")
    n_neighbors: int | str | None = declare_option(
        12,
        Choice("connected", None, otherwise=Integer(maximum=MAX_NEIGHBOR_COUNT)),
        "neighbors of each row; 'connected' takes the smallest number that connects the graph",
        aliases=("-k",),
    )
    radius: float | None = declare_option(
        None,
        Choice(None, otherwise=types.Distance()),
        "take every row within this distance as a neighbor, instead of the k nearest",
    )
    n_components: Any = declare_option(
        2,
        Choice("auto", otherwise=types.Dimensions()),
        "dimensions of the embedding; 'auto' takes the elbow of the residual variance, and a "
        "fraction takes the first dimension whose residual variance is below it; kmanifolds takes "
        "one for each manifold, as in 1,2",
        aliases=("-d",),
    )
    metric: Any = declare_option(
        "euclidean",
        types.TextOrObject("a metric name", "a function", required_attribute="__call__"),
        "distance between rows, by its scikit-learn name, or 'precomputed'",
    )
    metric_params: dict[str, Any] | None = declare_option(
        None, Choice(None, otherwise=types.Dictionary()), "the metric's parameters, as JSON"
    )
    neighbors_algorithm: str = declare_option(
        "auto",
        Choice("auto", "exact", "partition", "pynndescent", "brute", "kd_tree", "ball_tree"),
        "the neighbor search algorithm",
    )
    device: str | None = declare_option(
        None,
        Choice(None, otherwise=types.Text("a device name")),
        "PyTorch device, such as cuda or mps, for the exact search of high-dimensional rows",
    )
    disconnected: str = declare_option(
        "auto",
        Choice("auto", "separate", "bridge", "raise"),
        "what to do with a neighbor graph of several connected components",
    )
    n_landmarks: int | str = declare_option(
        "auto",
        Choice("auto", "all", otherwise=Integer(minimum=2)),
        "rows on which the method is solved before it is extended to the others; 'all' is exact",
        aliases=("--landmarks",),
    )
    graph_size: int | str = declare_option(
        "auto",
        Choice("auto", "all", otherwise=Integer(minimum=2)),
        "nodes of the neighbor graph: every distinct row, or this many prototypes between which "
        "the rows are interpolated; 'auto' chooses from the data",
    )
    prune_shortcuts: bool | str = declare_option(
        "auto",
        Choice("auto", True, False),
        "remove short-circuit edges; 'auto' does so only where that clearly improves the fit",
    )
    reg: float | str = declare_option(
        "auto",
        Choice("auto", otherwise=types.Number(allows_zero=True)),
        "regularization of the local weights, as a fraction of the local Gram matrix's trace",
    )
    laplacian_weight: float | str = declare_option(
        "auto",
        Choice("auto", otherwise=types.Number(allows_zero=True)),
        "regularization against localized eigenvectors, in the LLE family and Laplacian eigenmaps; "
        "0 is the published method, and 'auto' takes the smallest that is needed",
    )
    select_eigenvectors: bool | str = declare_option(
        "auto",
        Choice("auto", True, False),
        "let the LLE family combine further eigenvectors if the smallest distort a flat manifold; "
        "'auto' does so only where a smaller graph is no remedy",
    )
    affinity: str = declare_option(
        "nearest_neighbors",
        Choice("nearest_neighbors", "heat"),
        "edge weights of Laplacian eigenmaps",
    )
    eigen_solver: str = declare_option(
        "auto",
        Choice("auto", "dense", "arpack", "lobpcg", "amg"),
        "the eigensolver's algorithm; 'amg' is a synonym of 'auto'",
    )
    tol: float | str = declare_option(
        "auto",
        Choice("auto", otherwise=types.Number(allows_zero=True)),
        "relative tolerance of the eigensolver; 0 is machine precision",
    )
    max_iter: int | None = declare_option(
        None, Choice(None, otherwise=Integer()), "iteration limit of the eigensolver or of t-SNE"
    )
    perplexity: float | None = declare_option(
        None,
        Choice(None, otherwise=types.Number()),
        "effective neighbor count of t-SNE's Gaussian affinities; by default the k nearest "
        "neighbors have equal affinities",
    )
    exaggeration: float | str = declare_option(
        "auto",
        Choice("auto", otherwise=types.Number()),
        "factor on t-SNE's attractive forces; 1 is the published method, and more gives tighter "
        "clusters and a better global layout",
    )
    n_members: int = declare_option(
        8,
        Integer(maximum=64),
        "number of values of k that an ensemble tries, from 4 up to -k",
        aliases=("--members",),
    )
    n_manifolds: int = declare_option(
        2,
        Integer(maximum=64),
        "number of manifolds that kmanifolds assigns the rows to",
        aliases=("--manifolds",),
    )
    random_state: int = declare_option(
        0,
        Integer(minimum=0, maximum=2**32 - 1),
        "seed of every random choice",
        aliases=("--seed",),
    )
    memory_limit: int | str = declare_option(
        "auto",
        Choice("auto", otherwise=types.Size()),
        "maximum memory of the whole process, such as 2GB; 'auto' is a fraction of the free memory",
    )
    store: Any = declare_option(
        None,
        types.FilePath("a path or a URL"),
        "path or URL of the Zarr store for the run",
        aliases=("-o",),
    )
    overwrite: bool = declare_option(
        False, types.Switch(), "replace a finished run that was made from other input"
    )
    tmp_dir: Any = declare_option(
        None, types.FilePath(), "directory for temporary arrays that do not fit in memory"
    )
    client: Any = declare_option(
        None,
        Choice(
            None,
            otherwise=types.TextOrObject(
                "a scheduler address",
                "a dask.distributed.Client",
                required_attribute="scheduler_info",
            ),
        ),
        "address of the Dask scheduler whose workers run the tasks",
        long_flag="--scheduler",
    )
    n_jobs: int | None = declare_option(
        -1, Choice(None, otherwise=types.ThreadCount()), "threads; -1 is one for each core"
    )
    verbose: bool = declare_option(
        False, types.Verbosity(), "show each stage's progress", negative_flags=("-q", "--quiet")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_neighbors is None and self.radius is None:
            raise InputError(
                f"{format_option('n_neighbors', None)} requires {format_option('radius')}; "
                "set one of them to a number"
            )

    @property
    def chooses_dimensions(self) -> bool:
        """Whether the fit chooses the dimension count, from "auto" or a residual variance."""
        return not (is_integer(self.n_components) or isinstance(self.n_components, list | tuple))

    @property
    def dimension_count(self) -> int:
        """The largest count in `n_components`. It is 1 while the fit has yet to choose one."""
        if isinstance(self.n_components, list | tuple):
            return int(max(self.n_components))
        return 1 if self.chooses_dimensions else int(self.n_components)


#: The parameters that determine the embedding.
RESULT_PARAMETERS = tuple(
    name for name in Settings.get_options() if name not in EXECUTION_PARAMETERS
)
