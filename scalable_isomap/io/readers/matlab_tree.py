"""MATLAB's nested structs and cells as variables, whatever the version of the file.

A field is `run/signal`, and an element is `trials/3`, from 1. The elements of a cell, or one
field of a struct array's elements, are also stacked as `trials` or `bodies/position`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np

from scalable_isomap.data.read_cost import ReadCost, reserve_read_memory
from scalable_isomap.data.spool import Spool
from scalable_isomap.io.dataset import get_file_name
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: So few elements are too few to be the samples, so they are offered instead of their stack.
MAX_OFFERED_ELEMENT_COUNT = 12
#: A longer cell or struct array is available only as a stack.
MAX_NAMED_ELEMENT_COUNT = 1000
#: The memory that describes one element or field while a file is listed.
NODE_BYTES = 400


class MatlabArray(Protocol):
    """An array that is not a struct or a cell, of which only the header has been read."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def kind(self) -> Literal["dense", "text", "other"]: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """The stored dtype of a dense array."""

    def describe_variable(self) -> Variable: ...

    def read_values(self) -> Array:
        """Load a dense array, or the strings of a character array."""

    def release_buffers(self) -> None: ...


#: A scalar struct is a dictionary, and a cell or struct array is a list. An object is None.
type Node = MatlabArray | dict[str, Node] | list[Node] | None


class NodeCounter:
    """Reserves the memory of a file's nodes before they are listed."""

    def __init__(self, context: ExecutionContext, path: str) -> None:
        self.context = context
        self.path = path
        self.node_count = 0

    def add_nodes(self, count: int) -> None:
        self.node_count += count
        cost = ReadCost(self.node_count * NODE_BYTES, hint="save the elements as one matrix")
        reserve_read_memory(self.context, get_file_name(self.path), cost)


def list_tree_variables(context: ExecutionContext, root: dict[str, Node]) -> dict[str, Variable]:
    """Return the arrays at any depth of a file's variables."""
    variables: dict[str, Variable] = {}
    plain_names = []

    def add_node(name: str, node: Node, is_offered: bool, is_in_list: bool) -> None:
        if isinstance(node, dict):
            for field, value in node.items():
                add_node(f"{name}/{field}", value, is_offered, is_in_list)
        elif isinstance(node, list):
            stacks = _list_stacks(context, name, node)
            is_few = len(node) <= MAX_OFFERED_ELEMENT_COUNT
            for stack_name, stack in stacks.items():
                is_data = stack.is_data and is_offered and not is_few
                variables[stack_name] = replace(stack, is_data=is_data)
            for number, element in enumerate(node * (len(node) <= MAX_NAMED_ELEMENT_COUNT), 1):
                add_node(f"{name}/{number}", element, is_offered and (is_few or not stacks), True)
        elif node is not None:
            variable = node.describe_variable()
            variables[name] = variable if is_offered else replace(variable, is_data=False)
            if variable.is_data and not is_in_list and math.prod(variable.shape) > 1:
                plain_names.append(name)

    for name, node in root.items():
        add_node(name, node, True, False)
    # Smaller cells and struct arrays beside one matrix are its annotations.
    sizes = [math.prod(variable.shape) for variable in variables.values() if variable.is_data]
    if len(plain_names) == 1 and math.prod(variables[plain_names[0]].shape) == max(sizes):
        variables[plain_names[0]] = replace(variables[plain_names[0]], is_default=True)
    return variables


def _list_stacks(
    context: ExecutionContext, name: str, elements: Sequence[Any]
) -> dict[str, Variable]:
    """Return the stack of `elements`, or of each field if they are structs, where shapes allow."""
    if elements and all(isinstance(element, dict) for element in elements):
        stacks: dict[str, Variable] = {}
        for field in elements[0]:
            values = [element.get(field) for element in elements]
            stacks |= _list_stacks(context, f"{name}/{field}", values)
        return stacks
    if not elements or any(e is None or isinstance(e, dict | list) for e in elements):
        return {}
    kinds = {element.kind for element in elements}
    if "text" in kinds and "other" not in kinds:
        is_label = all(e.kind == "text" or math.prod(e.shape) <= 1 for e in elements)
        read_labels = partial(_read_labels, elements)
        cost = ReadCost(len(elements) * NODE_BYTES)
        labels = Variable((len(elements), 1), read_labels, cost, is_data=False, is_local=True)
        return {name: labels} if is_label else {}
    shape = _find_stack_shape([element.shape for element in elements])
    if kinds != {"dense"} or shape is None:
        return {}
    # An element is held as read, and in row-major order.
    cost = ReadCost(3 * 8 * max(math.prod(element.shape) for element in elements))
    copy_stack = partial(_copy_stack, context, elements, shape)
    return {name: Variable(shape, copy_stack, cost, is_local=True)}


def _find_stack_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...] | None:
    """Return the shape of one sample for each element, or else of the elements' rows in turn."""
    if len(set(shapes)) == 1:
        sizes = [size for size in shapes[0] if size != 1] or [1]
        return (len(shapes), *sizes) if all(sizes) else None
    row_shapes = {shape[1:] for shape in shapes}
    return (sum(shape[0] for shape in shapes), *shapes[0][1:]) if len(row_shapes) == 1 else None


def _copy_stack(
    context: ExecutionContext,
    elements: Sequence[MatlabArray],
    shape: tuple[int, ...],
    sample_axis: int,
) -> Any:
    spool = Spool(context, np.result_type(*{element.dtype for element in elements}), shape[1:])
    for element in elements:
        spool.append(element.read_values().reshape(-1, *shape[1:]))
    elements[-1].release_buffers()
    return spool.map_array()


def _read_labels(elements: Sequence[MatlabArray], sample_axis: int) -> Array:
    values = [element.read_values() if all(element.shape) else "" for element in elements]
    elements[-1].release_buffers()
    return np.array([[" ".join(map(str, np.ravel(value)))] for value in values])
