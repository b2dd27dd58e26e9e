"""The variables in a MATLAB file of any version, with the shapes that MATLAB shows."""

import math
import os
from functools import partial
from typing import Any

from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.io.readers.matlab_tree import list_tree_variables
from scalable_isomap.io.readers.matlab_v5 import MATLAB_ERRORS, read_v5_tree
from scalable_isomap.runtime.context import ExecutionContext


def list_matlab_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the arrays of a .mat file, at any depth of its structs and cells."""
    with wrap_read_errors(path, *MATLAB_ERRORS):
        major_version, _ = matfile_version(path)
        if major_version == 0:
            return {name: _describe_v4_variable(path, name, *rest) for name, *rest in whosmat(path)}
    if major_version == 1:
        return list_tree_variables(context, read_v5_tree(context, path))
    from scalable_isomap.io.readers.matlab_v73 import read_v73_tree

    return list_tree_variables(context, read_v73_tree(context, path))


def _describe_v4_variable(
    path: str, name: str, shape: tuple[int, ...], matlab_class: str
) -> Variable:
    size = min(8 * math.prod(shape), os.path.getsize(path))
    cost = ReadCost(2 * size, size, hint="save the file with -v7, which is read in blocks")
    load_variable = partial(_load_v4_variable, path, name)
    return Variable(shape, load_variable, cost, is_data=matlab_class != "char", is_local=True)


def _load_v4_variable(path: str, name: str, sample_axis: int) -> Any:
    with wrap_read_errors(path, *MATLAB_ERRORS):
        return loadmat(path, variable_names=[name], spmatrix=False)[name]
