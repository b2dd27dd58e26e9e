"""The registry of indexes, and the choice among them, which depends on the data alone."""

from enum import Enum

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import InputError
from scalable_isomap.neighbors import nn_descent
from scalable_isomap.neighbors.deduplication import UniqueRows
from scalable_isomap.neighbors.index import IndexSpec, NeighborIndex, SearchEstimate
from scalable_isomap.neighbors.indexes import (
    brute_force,
    general_metric,
    ivf,
    kd_tree,
    precomputed,
    sparse,
)
from scalable_isomap.neighbors.metric import Metric, PreparedRows
from scalable_isomap.neighbors.value_range import MAX_FLOAT32
from scalable_isomap.runtime.context import ExecutionContext

#: A k-d tree is fastest up to this column count, or up to this intrinsic dimension.
MAX_TREE_DIMENSION = 7
#: With more columns, a k-d tree is not considered whatever the intrinsic dimension.
MAX_TREE_COLUMN_COUNT = 32
#: Up to this many rows, a k-d tree on more than MAX_TREE_DIMENSION columns saves no time.
MAX_SMALL_ROW_COUNT = 2048
#: Brute-force search takes under a second up to this many multiplications.
MAX_BRUTE_FORCE_MULTIPLICATIONS = 4e10
#: The cost of filtering one pair's product, as a number of multiplications.
FILTER_MULTIPLICATIONS_PER_PAIR = 50


class IndexType(Enum):
    """The registered indexes. A member's value is its name in a plan."""

    spec: IndexSpec

    def __new__(cls, spec: IndexSpec) -> IndexType:
        member = object.__new__(cls)
        member._value_ = spec.name
        member.spec = spec
        return member

    KD_TREE = kd_tree.SPEC
    BRUTE_FORCE = brute_force.SPEC
    IVF = ivf.SPEC
    SPARSE = sparse.SPEC
    GENERAL_METRIC = general_metric.SPEC
    PRECOMPUTED = precomputed.SPEC


def prepare_rows(rows: Rows, settings: Settings, fits_uint8: bool = False) -> PreparedRows:
    """Return a view of `rows` in the form in which an index for `settings.metric` holds them."""
    metric = Metric.from_parameters(settings.metric, settings.metric_params)
    return PreparedRows(rows, metric, metric.should_stay_sparse(rows), fits_uint8)


def choose_index_type(rows: PreparedRows, settings: Settings) -> IndexType:
    """Return the index type for `rows`, or raise InputError if the settings conflict."""
    metric = rows.metric
    row_count, column_count = rows.shape
    algorithm = settings.neighbors_algorithm
    if settings.device:
        _check_device_search(rows, settings)
        algorithm = "exact"
    if metric.name == "precomputed":
        return IndexType.PRECOMPUTED
    if algorithm == "pynndescent" and not nn_descent.supports_metric(metric):
        raise InputError(
            f"{format_option('neighbors_algorithm', algorithm)} does not support "
            f"{format_option('metric', metric.name)} with {format_option('metric_params')} "
            f"{sorted(metric.params or ())}; leave out {format_option('neighbors_algorithm')}"
        )
    if rows.is_sparse or not metric.is_euclidean:
        if algorithm == "partition":
            raise InputError(
                f"{format_option('neighbors_algorithm', algorithm)} needs dense rows and a "
                'Euclidean, cosine or correlation metric; use "pynndescent" or "auto"'
            )
        return IndexType.SPARSE if metric.is_euclidean else IndexType.GENERAL_METRIC
    if algorithm in ("partition", "pynndescent"):
        return IndexType.IVF if algorithm == "partition" else IndexType.BRUTE_FORCE
    if column_count <= MAX_TREE_DIMENSION or (
        column_count <= MAX_TREE_COLUMN_COUNT
        and row_count > MAX_SMALL_ROW_COUNT
        and _has_low_intrinsic_dimension(rows)
    ):
        return IndexType.KD_TREE
    multiplication_count = row_count**2 * (column_count + FILTER_MULTIPLICATIONS_PER_PAIR)
    is_small = multiplication_count <= MAX_BRUTE_FORCE_MULTIPLICATIONS
    return IndexType.BRUTE_FORCE if is_small or algorithm != "auto" else IndexType.IVF


def estimate_search_resources(
    index_type: IndexType, rows: PreparedRows, edge_count: float
) -> SearchEstimate:
    """Estimate the resources for indexing `rows` and finding `edge_count` neighbors in total."""
    return index_type.spec.estimate_resources(rows, edge_count)


def build_index(
    context: ExecutionContext,
    index_type: IndexType,
    rows: PreparedRows,
    unique_rows: UniqueRows,
    seed: int,
) -> NeighborIndex:
    """Build an index of the distinct rows."""
    spec = index_type.spec
    # A deterministic index does not get the seed, so that a store reuses it for any seed.
    seed_argument = (seed,) if spec.is_randomized else ()
    return spec.build(context, rows, unique_rows, rows.metric, *seed_argument)


def _check_device_search(rows: PreparedRows, settings: Settings) -> None:
    if rows.is_sparse or not rows.metric.is_euclidean:
        requirement = "dense rows and a Euclidean, cosine or correlation metric"
    elif settings.radius is not None:
        requirement = f"{format_option('n_neighbors')} instead of {format_option('radius')}"
    elif settings.neighbors_algorithm in ("partition", "pynndescent"):
        requirement = " or ".join(
            format_option("neighbors_algorithm", algorithm) for algorithm in ("auto", "exact")
        )
    else:
        return
    raise InputError(
        f"search on a device needs {requirement}; otherwise leave out {format_option('device')}"
    )


def _has_low_intrinsic_dimension(rows: PreparedRows) -> bool:
    """Compare Levina and Bickel's estimate on 16 slices of rows with MAX_TREE_DIMENSION."""
    from scipy.spatial.distance import cdist

    if rows.rows.is_lazy:  # the index type is chosen again once there is a copy to sample
        return False
    starts = np.linspace(0, len(rows) - 128, 16).astype(int)
    sample = np.vstack([rows.read(slice(start, start + 128)) for start in starts.tolist()])
    sample = np.unique(sample[(np.abs(sample) <= MAX_FLOAT32).all(axis=1)], axis=0)
    if len(sample) < 32:
        return True
    distances = np.sort(cdist(sample[:: len(sample) // 64 + 1], sample), axis=1)[:, 1:12]
    return bool(np.log(distances[:, -1:] / distances[:, :-1]).mean() * MAX_TREE_DIMENSION >= 1)
