"""How many nodes the graph may have, and whether the input is sampled, from its shape alone."""

from numbers import Integral

from scalable_isomap.config.options import format_option
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import InputError
from scalable_isomap.methods.base import Method

#: Up to this many rows are all indexed. A larger input is sampled, and then streamed.
MAX_INDEXED_ROW_COUNT = 250_000
#: A sample has fewer rows if they would exceed this size, but never under `MIN_SAMPLE_SIZE`.
MAX_SAMPLE_BYTES = 2**26
MIN_SAMPLE_SIZE = 2**12
#: Sparse rows are searched exhaustively, so each new row's novelty costs the size of the sample.
MAX_SPARSE_SAMPLE_SIZE = 2**15
#: A requested number of prototypes is quantized from at least this many rows for each.
SAMPLE_ROWS_PER_PROTOTYPE = 4


def resolve_graph_size(method: Method, settings: Settings, row_count: int) -> int | str:
    """Return a number of prototypes, "all", or "auto" if the data is to decide."""
    graph_size = settings.graph_size
    if graph_size == "auto":
        graph_size = method.get_default_graph_size(settings, row_count)
    if settings.metric == "precomputed":
        if not isinstance(graph_size, str):
            name = "graph_size" if settings.graph_size != "auto" else "n_landmarks"
            raise InputError(f"prototypes need rows, not distances; remove {format_option(name)}")
        return "all"
    # A radius is a scale that the user chose for the rows.
    if graph_size == "auto" and settings.radius is not None:
        return "all"
    if isinstance(graph_size, str):
        return graph_size
    if graph_size >= row_count:
        return "all"
    if settings.graph_size != "auto":
        _check_graph_size(graph_size, settings)
    return graph_size


def resolve_input_graph_size(method: Method, settings: Settings, rows: Rows) -> int | str:
    """Return `resolve_graph_size` for the input `rows`, whose width may decide it."""
    graph_size = resolve_graph_size(method, settings, len(rows))
    if graph_size != "auto" or not method.needs_finest_graph:
        return graph_size
    sample_size = choose_sample_size(rows, graph_size)
    return sample_size // SAMPLE_ROWS_PER_PROTOTYPE if sample_size else "all"


def _check_graph_size(graph_size: int, settings: Settings) -> None:
    """Raise InputError unless each prototype can have its neighbors, and span the embedding."""
    name = "n_components"
    min_size = settings.dimension_count + 2
    neighbor_count = settings.n_neighbors if settings.radius is None else None
    if isinstance(neighbor_count, Integral) and neighbor_count >= min_size:
        name = "n_neighbors"
        min_size = int(neighbor_count) + 1
    if graph_size < min_size:
        raise InputError(
            f"{format_option('graph_size', graph_size)} is too small for "
            f"{format_option(name, getattr(settings, name))}; set it to at least {min_size}"
        )


def choose_sample_size(rows: Rows, graph_size: int | str) -> int | None:
    """Return the number of rows to sample, or None if every row is indexed."""
    if graph_size == "all" or len(rows) <= MAX_INDEXED_ROW_COUNT:
        return None
    # The size of a value is taken as fixed, so that the result does not depend on the dtype.
    row_bytes = rows.row_bytes if rows.is_sparse else 4 * rows.shape[1]
    size = max(min(MAX_INDEXED_ROW_COUNT, int(MAX_SAMPLE_BYTES / row_bytes)), MIN_SAMPLE_SIZE)
    size = min(size, MAX_SPARSE_SAMPLE_SIZE) if rows.is_sparse else size
    if graph_size != "auto":
        size = max(size, SAMPLE_ROWS_PER_PROTOTYPE * int(graph_size))
    return size if size < len(rows) else None
