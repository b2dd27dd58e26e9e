"""Indexing rows that are in memory, for a query or an update that builds no graph of them."""

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.data.rows import Matrix
from scalable_isomap.methods.plan import make_index_plan
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.index import NeighborIndex
from scalable_isomap.runtime.context import ExecutionContext


def index_points(context: ExecutionContext, points: Matrix, settings: Settings) -> NeighborIndex:
    """Index the distinct rows of `points`, and reserve only the memory that this takes."""
    rows = as_rows(points)
    plan = make_index_plan(rows, settings)
    context.reserve_memory(plan.estimates, in_addition=True)
    return index_rows(context, rows, settings, plan)
