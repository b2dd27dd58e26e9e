"""A compact model as an ONNX graph of standard operators."""

import json
import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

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

#: The first operator set with DFT, and its file format, so that older runtimes open the file.
OPSET_VERSION = 17
IR_VERSION = 8
#: A search by matrix products runs in float64 if points are this many spacings from the origin.
MAX_FLOAT32_NORM_RATIO = 300


class _Graph:
    """The nodes and constants of a graph. A tensor is referred to by its name."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add_constant(self, value: Any) -> str:
        """Add a constant: int64 for integers, and otherwise float32."""
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its last output. An input that is no name becomes a constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = f"{operator.lower()}_{len(self.nodes)}"
        outputs = [f"{output}_values", output] if operator == "TopK" else [output]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return output

    def sum_squares(self, values: str, keepdims: int = 0) -> str:
        return self.add_node("ReduceSumSquare", values, axes=[-1], keepdims=keepdims)

    def divide_unless_zero(self, values: str, divisors: str) -> str:
        is_zero = self.add_node("Equal", divisors, 0.0)
        return self.add_node("Div", values, self.add_node("Where", is_zero, 1.0, divisors))


def render_onnx(model: CompactModel) -> bytes:
    """Return the serialized graph from `input` to `embedding` and `novelty`."""
    graph = _Graph()
    add = graph.add_node
    values = "input"
    squared_residuals = graph.add_constant(0.0)
    for step, width in zip(model.steps, model.list_widths(), strict=False):
        if isinstance(step, PcaStep):
            values, squared_residuals = _add_pca(graph, step, values)
        else:
            values = _add_step(graph, step, values, width)

    # NaN for a row with a missing or infinite value, and otherwise 0.
    is_missing = add("IsNaN", values)
    missing = add(
        "Add",
        add("ReduceSum", add("Sub", "input", "input"), [1]),
        add("ReduceSum", add("Where", is_missing, values, 0.0), [1]),
    )
    values = add("Where", is_missing, 0.0, add("Sub", values, model.origin))
    points = add("Unsqueeze", add("Clip", values, -MAX_MAGNITUDE, MAX_MAGNITUDE), [1])

    spacing = float(np.median(model.novelty.scales))
    nearest, offsets = _add_search(graph, points, model.prototypes, 1, spacing)
    cells = add("Squeeze", nearest, [1])
    displacements = add(
        "ReduceSum", add("Mul", add("Gather", model.jacobians, cells), offsets), [2], keepdims=0
    )
    embedding = add(
        "Add", add("Add", add("Gather", model.coordinates, cells), displacements), missing
    )

    novelty = model.novelty
    if isinstance(novelty, NeighborNovelty):
        nearest, offsets = _add_search(graph, points, novelty.rows, novelty.neighbor_count, spacing)
        distances = add("Sqrt", graph.sum_squares(offsets))
        observed = graph.sum_squares(add("ReduceMean", distances, axes=[1]), keepdims=1)
    else:
        tangents = add(
            "ReduceSum", add("Mul", add("Gather", novelty.bases, cells), offsets), [2], keepdims=0
        )
        observed = add(
            "Relu", add("Sub", graph.sum_squares(offsets), graph.sum_squares(tangents, keepdims=1))
        )
    scales = add("ReduceMean", add("Gather", novelty.scales, nearest), axes=[1])
    expected = add("Add", add("Mul", scales, scales), (model.median_residual or 0.0) ** 2)
    ratios = add("Sqrt", add("Div", add("Add", observed, squared_residuals), expected))
    scores = add("Squeeze", add("Add", add("Div", ratios, novelty.threshold), missing), [1])
    return _serialize_graph(graph, model, embedding, scores)


def _serialize_graph(graph: _Graph, model: CompactModel, embedding: str, scores: str) -> bytes:
    def declare_tensor(name: str, *shape: int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    renamings = [
        helper.make_node("Identity", [embedding], ["embedding"]),
        helper.make_node("Identity", [scores], ["novelty"]),
    ]
    outputs = [declare_tensor("embedding", model.coordinates.shape[1]), declare_tensor("novelty")]
    inputs = [declare_tensor("input", model.input_count)]
    proto = helper.make_model(
        helper.make_graph(graph.nodes + renamings, "embedding", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        ir_version=IR_VERSION,
        producer_name="scalable-isomap",
        producer_version=__version__,
    )
    properties = {"input": model.describe_input(), "columns": json.dumps(model.column_names)}
    helper.set_model_props(proto, properties)
    return bytes(proto.SerializeToString())


def _add_search(
    graph: _Graph, points: str, references: Array, count: int, spacing: float
) -> tuple[str, str]:
    """Return the indices of each point's `count` nearest references, and its offsets from them."""
    add = graph.add_node
    table = graph.add_constant(references)
    searched = table
    queries = add("Squeeze", points, [1])
    if np.linalg.norm(references, axis=1).max() > MAX_FLOAT32_NORM_RATIO * spacing:
        searched = add("Cast", table, to=TensorProto.DOUBLE)
        queries = add("Cast", queries, to=TensorProto.DOUBLE)
    products = add("MatMul", add("Add", queries, queries), add("Transpose", searched))
    indices = add("TopK", add("Sub", products, graph.sum_squares(searched)), [count])
    return indices, add("Sub", points, add("Gather", table, indices))


def _add_step(graph: _Graph, step: Step, values: str, width: int) -> str:
    """Add a feature step whose input has `width` columns."""
    add = graph.add_node
    match step:
        case MaskCodeStep():
            return add("Where", add("Equal", values, step.codes), math.nan, values)
        case SpectrumStep():
            windows = add("Reshape", values, [-1, step.length, 1])
            spectra = add("DFT", add("Mul", windows, step.taper[:, None]), axis=1, onesided=1)
            amplitudes = add("Sqrt", graph.sum_squares(spectra))
            return add("Reshape", amplitudes, [-1, width // step.length * (step.length // 2 + 1)])
        case WaveletStep():
            features = _add_wavelet_features(graph, step, values)
            return add("Reshape", features, [-1, width // step.length * 2**step.level])
        case Log1pStep():
            # Kahan's correction, since 1 + x rounds away most of a small x.
            sums = add("Add", values, 1.0)
            rounded = add("Sub", sums, 1.0)
            corrected = add("Mul", add("Log", sums), graph.divide_unless_zero(values, rounded))
            return add("Where", add("Equal", rounded, 0.0), values, corrected)
        case CenterRowsStep():
            return add("Sub", values, add("ReduceMean", values, axes=[1]))
        case NormalizeRowsStep():
            norms = add("Sqrt", graph.sum_squares(values, keepdims=1))
            return graph.divide_unless_zero(values, norms)
        case StandardizeStep():
            centered = values if step.mean is None else add("Sub", values, step.mean)
            return add("Div", centered, step.scale)
    raise NotImplementedError(f"{type(step).__name__} has no ONNX form")


def _add_pca(graph: _Graph, step: PcaStep, values: str) -> tuple[str, str]:
    """Return the principal scores, and the squared norms of the residuals."""
    add = graph.add_node
    axes = graph.add_constant(step.axes)
    centered = add("Sub", values, step.mean)
    scores = add("MatMul", centered, axes)
    residuals = add("Sub", centered, add("Gemm", scores, axes, transB=1))
    return scores, graph.sum_squares(residuals, keepdims=1)


def _add_wavelet_features(graph: _Graph, step: WaveletStep, values: str) -> str:
    """Return the features of each channel's window, from a strided convolution at each level."""
    add = graph.add_node
    filters = step.filters
    tap_count = filters.shape[1]
    kernels = graph.add_constant(filters[:, None, ::-1])
    length = step.length
    for _ in range(step.level):
        period = length + length % 2  # an odd length repeats its last sample
        positions = np.arange(period + tap_count - 2) + 1 - tap_count // 2
        indices = np.minimum(positions % period, length - 1)
        extended = add("Gather", add("Reshape", values, [-1, 1, length]), indices, axis=2)
        values = add("Conv", extended, kernels, strides=[2])
        length = period // 2
    bands = add("Reshape", values, [-1, 2**step.level, length])
    order = np.arange(2**step.level)
    energies = add("Gather", graph.sum_squares(bands), order ^ (order >> 1), axis=1)
    totals = add("ReduceSum", energies, [1])
    if step.is_entropy:
        fractions = graph.divide_unless_zero(energies, totals)
        logarithms = add("Log", add("Where", add("Equal", fractions, 0.0), 1.0, fractions))
        return add("Neg", add("Mul", fractions, logarithms))
    floors = add("Add", add("Log", totals), math.log(MIN_ENERGY_FRACTION))
    return add("Max", add("Log", energies), floors, math.log(MIN_ENERGY))
