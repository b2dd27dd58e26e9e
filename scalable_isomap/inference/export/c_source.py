"""A compact model as one C99 file and its header.

The files of `routines/` are copied into the source when a step uses them.
"""

import math
import re
import textwrap
from importlib.resources import files
from typing import Any

import numpy as np

from scalable_isomap import __version__
from scalable_isomap.features.pca import PcaStep
from scalable_isomap.features.scaling import Log1pStep, NormalizeRowsStep, StandardizeStep
from scalable_isomap.features.spectra import (
    MIN_ENERGY,
    MIN_ENERGY_FRACTION,
    SpectrumStep,
    WaveletStep,
)
from scalable_isomap.features.steps import Step
from scalable_isomap.inference.export.compact import (
    MAX_MAGNITUDE,
    CenterRowsStep,
    CompactModel,
    MaskCodeStep,
    NeighborNovelty,
)
from scalable_isomap.runtime.arrays import Array

#: The most points in a leaf of a k-d tree.
LEAF_SIZE = 8
#: A larger workspace is static, since a microcontroller's stack is small.
MAX_STACK_BYTES = 2048
VALUES_PER_LINE = 7
_SPECIAL_LITERALS = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
MAX_LISTED_COLUMN_COUNT = 256
#: Other characters of a column name could end a comment, or form a trigraph or a line splice.
_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9 _.,:()\[\]%+=-]")

_HEADER = """\
/* An embedding and its novelty score, exported by scalable-isomap {version}. */
#ifndef {macro}_EXPORT_H
#define {macro}_EXPORT_H

#define {macro}_INPUT_COUNT {input_count}
#define {macro}_DIMENSION_COUNT {dimension_count}

#ifdef __cplusplus
extern "C" {{
#endif

/*
{description}
 */
void {prefix}_transform(const float input[{macro}_INPUT_COUNT],
    float embedding[{macro}_DIMENSION_COUNT], float *novelty);

#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
/* Exported by scalable-isomap {version}. It needs only libm. Do not compile with -ffast-math. */
#include "{header_name}"

#include <math.h>
#include <stdint.h>

#define FEATURE_COUNT {feature_count}
#define LEAF_SIZE {leaf_size}
#define MAX_MAGNITUDE {max_magnitude}

{routines}
{tables}
void {prefix}_transform(const float input[{macro}_INPUT_COUNT],
    float embedding[{macro}_DIMENSION_COUNT], float *novelty)
{{
    {storage}float workspace[{workspace_size}];
    float *values = workspace;
    float squared_residual = 0.0f;
    float observed, expected;
    int32_t cell;
    int is_complete = copy_finite(input, values, {macro}_INPUT_COUNT);

{feature_statements}
    if (!is_complete || !center_features(values, {origin})) {{
        for (int32_t axis = 0; axis < {macro}_DIMENSION_COUNT; axis++)
            embedding[axis] = NAN;
        *novelty = NAN;
        return;
    }}

{statements}
    *novelty = sqrtf((observed * observed + squared_residual)
        / (expected * expected + {squared_median_residual})) / {threshold};
}}
"""


class _Program:
    """The routines and constant tables of a source file."""

    def __init__(self) -> None:
        self.routines: dict[str, None] = dict.fromkeys(["copy_finite", "center_features"])
        self.tables: list[str] = []

    def add_table(self, name: str, values: Array) -> str:
        """Add a constant array, and return its name."""
        name = f"{name}_{len(self.tables)}"
        is_integer = values.dtype.kind == "i"
        literals = values.ravel().astype(str).tolist() if is_integer else _format_floats(values)
        lines = (
            ",".join(literals[start : start + VALUES_PER_LINE])
            for start in range(0, len(literals), VALUES_PER_LINE)
        )
        declaration = f"static const {'int32_t' if is_integer else 'float'} {name}[{values.size}]"
        self.tables.append(f"{declaration} = {{\n" + ",\n".join(lines) + "\n};\n")
        return name

    def format_call(self, routine: str, *arguments: Any) -> str:
        """Return a call of `routine`, which is added to the source."""
        self.routines[routine] = None
        texts = (_format_float(a) if isinstance(a, float) else str(a) for a in arguments)
        return f"{routine}({', '.join(texts)})"


def render_c(model: CompactModel, header_name: str) -> tuple[bytes, bytes]:
    """Return the source and the header. Their public names start with the header's stem."""
    prefix = re.sub(r"\W", "_", header_name.removesuffix(".h"), flags=re.ASCII)
    prefix = prefix if prefix[0].isalpha() else f"model_{prefix}"
    program = _Program()
    widths = model.list_widths()
    feature_statements = []
    scratch_size = 0
    scratch = f"workspace + {max(widths)}"
    for step, width in zip(model.steps, widths, strict=False):
        statement, step_scratch_size = _format_step(program, step, width, scratch)
        feature_statements.append(statement)
        scratch_size = max(scratch_size, step_scratch_size)
    statements = _format_queries(program, model)
    workspace_size = max(widths) + scratch_size
    is_static = 4 * workspace_size > MAX_STACK_BYTES
    names = {"version": __version__, "prefix": prefix, "macro": prefix.upper()}
    origin = program.add_table("origin", model.origin)
    source = _SOURCE.format(
        **names,
        header_name=header_name,
        feature_count=widths[-1],
        leaf_size=LEAF_SIZE,
        max_magnitude=_format_float(MAX_MAGNITUDE),
        routines="\n".join(map(_read_routine, program.routines)),
        tables="\n".join(program.tables),
        storage="static " if is_static else "",
        workspace_size=workspace_size,
        feature_statements=_indent_statements(feature_statements),
        origin=origin,
        statements=_indent_statements(statements),
        squared_median_residual=_format_float((model.median_residual or 0.0) ** 2),
        threshold=_format_float(model.novelty.threshold),
    )
    header = _HEADER.format(
        **names,
        input_count=model.input_count,
        dimension_count=model.coordinates.shape[1],
        description=_describe_function(model, 4 * workspace_size, is_static),
    )
    return source.encode("ascii"), header.encode("ascii")


def _format_step(program: _Program, step: Step, width: int, scratch: str) -> tuple[str, int]:
    """Return the call that applies `step` to `width` values in place, and the scratch it needs."""
    call = program.format_call
    table = program.add_table
    match step:
        case MaskCodeStep():
            check = call("lacks_codes", "values", width, table("codes", step.codes))
            return f"is_complete &= {check}", 0
        case SpectrumStep():
            angles = 2 * np.pi * np.arange(step.length) / step.length
            roots = table("roots", np.column_stack([np.cos(angles), -np.sin(angles)]))
            arguments = (width // step.length, step.length, table("taper", step.taper), roots)
            return call("compute_spectra", "values", *arguments, scratch), 4 * step.length
        case WaveletStep():
            filters = step.filters
            shape = (width // step.length, step.length, step.level)
            bank = (table("filters", filters), filters.shape[1], int(step.is_entropy))
            floors = math.log(MIN_ENERGY_FRACTION), math.log(MIN_ENERGY)
            padded_length = math.ceil(step.length / 2**step.level) * 2**step.level
            statement = call("compute_wavelet_features", "values", *shape, *bank, *floors, scratch)
            return statement, 2 * padded_length
        case Log1pStep():
            return call("apply_log1p", "values", width), 0
        case CenterRowsStep():
            return call("subtract_mean", "values", width), 0
        case NormalizeRowsStep():
            return call("normalize_row", "values", width), 0
        case StandardizeStep():
            mean = table("mean", np.zeros(width) if step.mean is None else step.mean)
            return call("standardize_row", "values", width, mean, table("scale", step.scale)), 0
        case PcaStep():
            count = step.axes.shape[1]
            tables = table("mean", step.mean), table("axes", step.axes)
            projection = call("project_row", "values", width, count, *tables, scratch)
            return f"squared_residual = {projection}", count
    raise NotImplementedError(f"{type(step).__name__} has no C form")


def _format_queries(program: _Program, model: CompactModel) -> list[str]:
    """Return the statements that set `embedding`, `observed` and `expected` from the features."""
    call = program.format_call
    table = program.add_table
    order, tree = _add_tree(program, "prototypes", model.prototypes)
    prototype = f"{tree[0]} + cell * FEATURE_COUNT"
    maps = table("coordinates", model.coordinates[order]), table("maps", model.jacobians[order])
    dimension_count = model.coordinates.shape[1]
    statements = [
        call("find_nearest", "values", *tree, 1, "&cell", "&observed"),
        call("apply_affine_map", "values", prototype, "cell", dimension_count, *maps, "embedding"),
    ]
    novelty = model.novelty
    if isinstance(novelty, NeighborNovelty):
        order, tree = _add_tree(program, "rows", novelty.rows)
        count = novelty.neighbor_count
        scales = table("scales", novelty.scales[order])
        return [
            *statements,
            f"int32_t neighbors[{count}]",
            f"float squared_distances[{count}]",
            call("find_nearest", "values", *tree, count, "neighbors", "squared_distances"),
            call(
                "average_neighbors",
                *("neighbors", "squared_distances", count, scales, "&observed", "&expected"),
            ),
        ]
    arguments = ("cell", novelty.bases.shape[1], table("bases", novelty.bases[order]), "observed")
    return [
        *statements,
        f"observed = {call('measure_patch_distance', 'values', prototype, *arguments)}",
        f"expected = {table('scales', novelty.scales[order])}[cell]",
    ]


def _add_tree(program: _Program, name: str, points: Array) -> tuple[Array, tuple[Any, ...]]:
    """Add a balanced k-d tree. Return the order of its points, and `find_nearest`'s arguments."""
    node_count = 2 ** max(math.ceil(math.log2(len(points) / LEAF_SIZE)), 0)
    axes = np.zeros(node_count, int)
    splits = np.zeros(node_count, np.float32)
    order = np.arange(len(points))
    pending = [(1, 0, len(points))]
    while pending:
        node, start, stop = pending.pop()
        if stop - start > LEAF_SIZE:
            subset = order[start:stop]
            axes[node] = points[subset].var(axis=0).argmax()
            order[start:stop] = subset[np.argsort(points[subset, axes[node]], kind="stable")]
            middle = (start + stop) // 2
            splits[node] = points[order[middle], axes[node]]
            pending += [(2 * node, start, middle), (2 * node + 1, middle, stop)]
    tables = {name: points[order], "split_axes": axes, "splits": splits}
    return order, (*(program.add_table(*item) for item in tables.items()), len(points))


def _describe_function(model: CompactModel, workspace_bytes: int, is_static: bool) -> str:
    """Return the lines of the header's comment, in which column names are inert."""
    names = [_UNSAFE_CHARACTERS.sub("_", name)[:60] for name in model.column_names]
    listed = ", ".join(f'"{name}"' for name in names[:MAX_LISTED_COLUMN_COUNT])
    omitted = " and more" if len(names) > MAX_LISTED_COLUMN_COUNT else ""
    storage = "static memory, so it is not reentrant" if is_static else "stack"
    paragraphs = [
        f"input: {model.describe_input()}: {listed}{omitted}.",
        "embedding: receives the coordinates.",
        "novelty: receives the score. Above 1 is novel.",
        "Both are NaN if a value is missing or infinite.",
        f"Its workspace is {workspace_bytes} bytes of {storage}.",
    ]
    lines = (line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 96))
    return "\n".join(f" * {line}" for line in lines)


def _read_routine(name: str) -> str:
    return (files(__package__) / "routines" / f"{name}.c").read_text("ascii")


def _indent_statements(statements: list[str]) -> str:
    return "\n".join(f"    {statement};" for statement in statements)


def _format_floats(values: Array) -> list[str]:
    """Return the shortest literals that give the same float32 values."""
    texts = values.ravel().astype(np.float32).astype(str).tolist()
    return [_SPECIAL_LITERALS.get(text) or f"{text}f" for text in texts]


def _format_float(value: float) -> str:
    return _format_floats(np.array(value))[0]
