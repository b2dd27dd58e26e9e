"""Choosing the level of the graph by evidence.

A level that is too fine follows the sampling pattern, and one that is too coarse joins layers.
Both raise the residual variance of a pilot embedding. docs/graph-size.md states the rules.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from scalable_isomap.data.rows import Rows
from scalable_isomap.errors import ConvergenceError
from scalable_isomap.graph.sampling_defects import (
    SamplingDefect,
    compute_variance_ratio,
    find_sampling_defect,
    measure_thickness,
    probe_neighborhoods,
)
from scalable_isomap.methods.isomap.fitting import (
    MAX_FLAT_RESIDUAL_VARIANCE,
    RESIDUAL_DIMENSION_COUNT,
)
from scalable_isomap.methods.multiscale.distortion import measure_distortion
from scalable_isomap.methods.multiscale.levels import MIN_PROTOTYPE_COUNT, Hierarchy, Level
from scalable_isomap.neighbors.selection import MAX_TREE_COLUMN_COUNT
from scalable_isomap.runtime.context import ExecutionContext

#: A level is as good as the best if its residual variance is within this factor of the best's.
MAX_RESIDUAL_RATIO = 3
#: A residual variance under this is the error of measuring geodesics along a graph.
NEGLIGIBLE_RESIDUAL_VARIANCE = 0.001
#: A large input starts from the finest level with up to this many prototypes.
MAX_INITIAL_SIZE = 2**14
#: The same for rows too wide for a tree, where each row's search grows faster with the size.
MAX_WIDE_INITIAL_SIZE = 6000
#: Below a level of up to this many prototypes, each size is `SMALL_LEVEL_RATIO` times the last.
MAX_SMALL_LEVEL_SIZE = 4096
SMALL_LEVEL_RATIO = 0.8
#: Under this `measure_thickness`, a level's neighborhoods lie within one layer.
MAX_LAYER_THICKNESS = 0.05
#: Thirty times the nodes halve the size of a five-dimensional neighborhood. So a finer level
#: resolves no layers where there are more than this many dimensions beyond the embedding's.
MAX_EXCESS_DIMENSION_COUNT = 2
#: Such a dimension counts if its principal variance is over this fraction of the first.
MIN_EXCESS_VARIANCE_RATIO = 0.1
#: The sample replaces its prototypes if it lowers their residual variance by this factor.
MIN_REFINEMENT_GAIN = 1.5
#: On up to this many nodes, chords would be too long to straighten a weak axis.
MAX_UNCHORDED_SIZE = 4096
#: An axis is weak if it leaves more than this fraction of the residual variance.
MIN_WEAK_AXIS_RATIO = 0.05
#: An eigenproblem on up to this many nodes is solved before those of coarser levels.
MAX_QUICK_SOLVE_SIZE = 2**15
#: Above this distortion an embedding is bent or has lost an axis, and every level is tried.
MAX_DISTORTION = 0.15
#: Under this distortion no other level can be noticeably better.
NEGLIGIBLE_DISTORTION = 0.001
#: A level replaces one that precedes it only if it lowers the distortion by this factor.
MIN_DISTORTION_GAIN = 1.5


@dataclass(frozen=True)
class Selection:
    """The level that is embedded."""

    level: Level
    #: Why it was chosen, as a phrase for the summary and the report.
    reason: str
    #: Whether the level is a sample that may still join layers, so that a larger one is needed.
    is_provisional: bool = False


@dataclass(frozen=True)
class UnsampledRows:
    """The input, where the hierarchy has only a sample of its distinct rows."""

    #: Runs a pass over `rows`.
    context: ExecutionContext
    rows: Rows
    #: The level that a smaller sample gave, if there was one.
    provisional: Level | None = None


def select_level(hierarchy: Hierarchy, unsampled: UnsampledRows | None = None) -> Selection:
    """Choose among the levels."""
    selection = _select_by_residual_variance(hierarchy, unsampled)
    if selection.is_provisional:
        return selection
    return _straighten_paths(hierarchy, _select_by_distortion(hierarchy, selection))


def _select_by_residual_variance(
    hierarchy: Hierarchy, unsampled: UnsampledRows | None
) -> Selection:
    sizes = hierarchy.list_sizes()
    coarse = unsampled.provisional if unsampled else None
    if unsampled and coarse is None and sizes:
        coarse = hierarchy.build_prototype_level(_get_initial_size(hierarchy))
        if _is_flat_layer(coarse):
            return Selection(coarse, "prototypes of a sample, whose graph is flat")
        if _is_high_dimensional(coarse):
            return Selection(coarse, "prototypes of a sample, whose intrinsic dimension is high")
    if unsampled is None and (selection := _select_cheaper_level(hierarchy)):
        return selection
    finest = hierarchy.build_row_level()
    dimension_count = _get_dimension_count(finest)
    defect = find_sampling_defect(finest.unpruned_graph, dimension_count) if sizes else None
    if defect and (level := _find_sound_level(hierarchy, defect)):
        reason = f"prototypes, since in the graph of the rows {defect.value}"
        return Selection(level, reason)
    if unsampled is None or coarse is None:
        return Selection(finest, "every distinct row")
    is_better = _is_better_refinement(finest, coarse)
    needs_more_rows = (is_better and not _is_flat_layer(finest)) or _joins_layers(finest, unsampled)
    if is_better or needs_more_rows or unsampled.provisional is not None:
        reason = "a sample of the rows, since a smaller graph joins its layers"
        return Selection(finest, reason, is_provisional=needs_more_rows)
    return Selection(coarse, "prototypes of a sample, whose own graph is no better")


def _select_cheaper_level(hierarchy: Hierarchy) -> Selection | None:
    """Return prototypes that do as well as all rows, where the method is slow on those."""
    node_count = len(hierarchy.index)
    # Quantizing wide rows costs too much for an attempt that usually fails.
    is_narrow = hierarchy.column_count <= MAX_TREE_COLUMN_COUNT
    if is_narrow and node_count > hierarchy.method.max_flat_node_count:
        level = hierarchy.build_prototype_level(_get_initial_size(hierarchy))
        if _is_flat_layer(level):
            return Selection(level, "prototypes, whose graph is flat")
    if not is_narrow and node_count > hierarchy.method.max_high_dimensional_node_count:
        level = hierarchy.build_prototype_level(node_count // 4)
        if _is_high_dimensional(level) and level.residual_variance > MAX_FLAT_RESIDUAL_VARIANCE:
            return Selection(level, "prototypes, whose intrinsic dimension is high")
    return None


def _straighten_paths(hierarchy: Hierarchy, selection: Selection) -> Selection:
    """Add chords to a flat graph of prototypes or of a thin strip, if they make it flatter."""
    level = selection.level
    is_row_level = level.seed_nodes is None
    if not level.method.uses_shortest_paths or (is_row_level and not _has_weak_axis(level)):
        return selection
    if level.residual_variance > MAX_FLAT_RESIDUAL_VARIANCE:
        return selection
    chorded = hierarchy.add_chords(level)
    if chorded is None or chorded.residual_variance >= level.residual_variance:
        return selection
    return Selection(chorded, f"{selection.reason}, with chords that straighten its paths")


def _has_weak_axis(level: Level) -> bool:
    """Whether a large graph's last axis is real, but not much stronger than its paths' errors."""
    dimension_count = _get_dimension_count(level)
    if len(level) <= MAX_UNCHORDED_SIZE or not 1 < dimension_count <= RESIDUAL_DIMENSION_COUNT:
        return False
    without_axis, with_axis = level.pilot.residual_variance[dimension_count - 2 : dimension_count]
    return bool(MIN_WEAK_AXIS_RATIO * without_axis < with_axis < without_axis / MIN_REFINEMENT_GAIN)


def _get_initial_size(hierarchy: Hierarchy) -> int:
    is_wide = hierarchy.column_count > MAX_TREE_COLUMN_COUNT
    max_size = MAX_WIDE_INITIAL_SIZE if is_wide else MAX_INITIAL_SIZE
    sizes = hierarchy.list_sizes()
    return next((size for size in sizes if size <= max_size), sizes[-1])


def _get_dimension_count(level: Level) -> int:
    """Return the requested dimensions, or 2 while they are still to be chosen."""
    return 2 if level.settings.chooses_dimensions else level.settings.dimension_count


def _is_sound(level: Level) -> bool:
    """Prototypes follow the density by design, so a dense core is no defect of theirs."""
    defect = find_sampling_defect(level.unpruned_graph, _get_dimension_count(level))
    return defect in (None, SamplingDefect.DENSE_CORE)


def _is_thin(level: Level) -> bool:
    """Whether the neighborhoods have no more dimensions than the pilot embedding needs."""
    dimension_count = _get_dimension_count(level)
    return measure_thickness(level.unpruned_graph, dimension_count) < MAX_LAYER_THICKNESS


def _is_flat_layer(level: Level) -> bool:
    """Whether no finer level can be better: this one is flat, both globally and locally."""
    return (
        _is_sound(level)
        and level.residual_variance <= NEGLIGIBLE_RESIDUAL_VARIANCE
        and _is_thin(level)
    )


def _is_high_dimensional(level: Level) -> bool:
    """Whether the neighborhoods have so many dimensions that more nodes hardly shrink them."""
    rank = _get_dimension_count(level) + MAX_EXCESS_DIMENSION_COUNT
    thickness = measure_thickness(level.unpruned_graph, rank)
    return thickness > MIN_EXCESS_VARIANCE_RATIO and _is_sound(level)


def _joins_layers(level: Level, unsampled: UnsampledRows) -> bool:
    """Whether a sample's graph is not flat because it is thicker than the graph of all rows."""
    index = level.unpruned_graph.index
    if index.is_sparse or not index.metric.is_euclidean:
        return False
    if level.residual_variance <= MAX_FLAT_RESIDUAL_VARIANCE or _is_thin(level):
        return False
    neighborhoods = probe_neighborhoods(unsampled.context, index, unsampled.rows)
    dimension_count = _get_dimension_count(level)
    last_ratio = compute_variance_ratio(neighborhoods, dimension_count - 1)
    excess_ratio = compute_variance_ratio(neighborhoods, dimension_count)
    return excess_ratio < MAX_LAYER_THICKNESS * last_ratio and last_ratio > MAX_LAYER_THICKNESS


def _is_better_refinement(fine: Level, coarse: Level) -> bool:
    floor = NEGLIGIBLE_RESIDUAL_VARIANCE
    is_flatter = coarse.residual_variance > max(MIN_REFINEMENT_GAIN * fine.residual_variance, floor)
    return is_flatter or (_is_thin(fine) and not _is_thin(coarse))


def _find_sound_level(hierarchy: Hierarchy, defect: SamplingDefect) -> Level | None:
    """Return the finest sound level that is about as flat as any, or None if none is credible."""
    sizes = hierarchy.list_sizes()
    if defect is SamplingDefect.REPEATS:  # merging the repeats may be all that is needed
        sizes.insert(0, len(hierarchy.index))
    elif defect is SamplingDefect.DENSE_CORE:  # a finer level still has the core
        sizes = [size for size in sizes if size <= MAX_INITIAL_SIZE]
    levels = []
    for level in filter(_is_sound, map(hierarchy.build_prototype_level, sizes)):
        if level.residual_variance <= NEGLIGIBLE_RESIDUAL_VARIANCE / MAX_RESIDUAL_RATIO:
            return level
        levels.append(level)
    if not levels:
        return None
    least = min(level.residual_variance for level in levels)
    if least > MAX_FLAT_RESIDUAL_VARIANCE and not defect.is_conclusive:
        return None
    return next(level for level in levels if level.residual_variance <= MAX_RESIDUAL_RATIO * least)


def _select_by_distortion(hierarchy: Hierarchy, selection: Selection) -> Selection:
    """Let a method that can judge its result on a flat manifold choose among coarser levels."""
    finest = selection.level
    if not finest.method.can_measure_distortion(finest.settings):
        return selection
    if finest.residual_variance > MAX_FLAT_RESIDUAL_VARIANCE:
        return selection
    coarser = _iter_equivalent_levels(hierarchy, finest)
    # The finest level of a large graph is by far the slowest to solve, so it comes last.
    if len(finest) > MAX_QUICK_SOLVE_SIZE:
        level = _minimize_distortion(chain(coarser, [finest]))
    else:
        level = _minimize_distortion(chain([finest], coarser))
    settings = finest.method.get_fallback_settings(finest.settings)
    if settings and measure_distortion(level.graph, level.result.coordinates) > MAX_DISTORTION:
        fallback = replace(finest, settings=settings)
        # It comes first, since its errors are local, and those of a distorted level are global.
        if _minimize_distortion([fallback, level]) is fallback:
            return replace(selection, level=fallback)
    if level is finest:
        return selection
    return Selection(level, "prototypes, on which the embedding is least distorted")


def _iter_equivalent_levels(hierarchy: Hierarchy, finest: Level) -> Iterator[Level]:
    """Yield the coarser levels while they are as flat as `finest`."""
    limit = max(MAX_RESIDUAL_RATIO * finest.residual_variance, NEGLIGIBLE_RESIDUAL_VARIANCE)
    component_count = finest.graph.components.merged_component_count
    for size in _list_coarser_sizes(hierarchy, finest):
        level = hierarchy.build_prototype_level(size)
        is_connected_alike = level.graph.components.merged_component_count == component_count
        if not (is_connected_alike and level.residual_variance <= limit and _is_sound(level)):
            return
        yield level


def _list_coarser_sizes(hierarchy: Hierarchy, finest: Level) -> list[int]:
    """Return sizes that differ fourfold, or closely spaced ones below a small set of prototypes.

    Between scan lines that are resolved and layers that are joined, few sizes are right.
    """
    if finest.seed_nodes is not None and len(finest) <= MAX_SMALL_LEVEL_SIZE:
        sizes = (int(len(finest) * SMALL_LEVEL_RATIO**step) for step in range(1, 8))
        return [size for size in sizes if size >= MIN_PROTOTYPE_COUNT]
    max_size = min(len(finest) / 3, MAX_INITIAL_SIZE)
    return [size for size in hierarchy.list_sizes() if size <= max_size][::2]


def _minimize_distortion(levels: Iterable[Level]) -> Level:
    """Return the first level whose distortion the next one does not clearly lower."""
    best = None
    least = float("inf")
    failure = None
    gains_by_averaging = False
    for level in levels:
        # If a coarser level beat a finer one, the rows' own graph is noisier than both.
        if level.seed_nodes is None and gains_by_averaging and least <= MAX_DISTORTION:
            break
        try:
            distortion = measure_distortion(level.graph, level.result.coordinates)
        except ConvergenceError as error:
            failure = error
            continue
        is_better = distortion * MIN_DISTORTION_GAIN < least
        if is_better:
            gains_by_averaging = best is not None
            best = level
            least = distortion
        # The rows' own graph needs no interpolation, so it is replaced only if it fails.
        could_improve = is_better and level.seed_nodes is not None
        if least <= (NEGLIGIBLE_DISTORTION if could_improve else MAX_DISTORTION):
            break
    if best is None:
        raise failure or AssertionError("there is no level")
    return best
