import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from scalable_isomap.io.readers.matlab import list_matlab_variables
from scalable_isomap.runtime.context import ExecutionContext
from tests.io.reading import read_column, read_values

VALUES = np.random.default_rng(0).normal(size=(30, 4))
NAMES = [f"trial é{index}" for index in range(30)]
MATRIX = sparse.random_array((7, 5), density=0.4, format="csr", rng=0)


def make_cell(elements):
    cell = np.empty((1, len(elements)), object)
    for index, element in enumerate(elements):
        cell[0, index] = element
    return cell


def make_structs(**fields):
    structs = np.empty((1, len(next(iter(fields.values())))), [(name, object) for name in fields])
    for name, values in fields.items():
        structs[name] = make_cell(values)
    return structs


def add_v73_value(group, name, value):
    """Write a value as MATLAB's -v7.3 does."""

    def make_references(parent, name, elements):
        targets = group.file.require_group("#refs#")
        references = [add_v73_value(targets, str(len(targets)), item).ref for item in elements.flat]
        return parent.create_dataset(name, data=np.array([references], h5py.ref_dtype).T)

    if isinstance(value, str):
        node = group.create_dataset(name, data=np.array([list(map(ord, value))], "u2").T)
        matlab_class = "char"
    elif value.dtype.names:
        node = group.create_group(name)
        for field in value.dtype.names:
            make_references(node, field, value[field])
        matlab_class = "struct"
    elif value.dtype == object:
        node = make_references(group, name, value)
        matlab_class = "cell"
    else:
        node = group.create_dataset(name, data=np.atleast_2d(value).T)
        matlab_class = "double"
    node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return node


@pytest.fixture(params=["v6", "v7", "v7.3"])
def save_matlab(request, tmp_path):
    def save_variables(**variables):
        path = tmp_path / "a.mat"
        if request.param != "v7.3":
            scipy.io.savemat(path, variables, do_compression=request.param == "v7")
            return path
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                add_v73_value(file, name, value)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
        return path

    return save_variables


def test_a_field_of_a_long_struct_array_has_a_row_for_each_element(save_matlab):
    path = save_matlab(trials=make_structs(features=VALUES, name=NAMES))
    assert_array_equal(read_values(path), VALUES)
    assert read_column(path, "label", label="trials/name") == NAMES


def test_the_elements_of_a_short_struct_array_are_offered_by_number(save_matlab):
    path = save_matlab(bodies=make_structs(position=[VALUES, -VALUES]))
    with pytest.raises(InputError, match=r"bodies/1/position \(30 x 4\), bodies/2/position"):
        read_files(path)
    assert_array_equal(read_values(path, variable="bodies/2/position"), -VALUES)
    side_by_side = read_values(path, variable="bodies/position", sample_axis=1)
    assert_array_equal(side_by_side, np.hstack([VALUES, -VALUES]))


def test_a_cell_stacks_equal_matrices_as_samples_and_others_as_rows(save_matlab):
    path = save_matlab(
        images=make_cell(VALUES.reshape(30, 2, 2)), runs=make_cell([VALUES[:9], VALUES[9:]])
    )
    assert_array_equal(read_values(path, variable="images"), VALUES)
    assert_array_equal(read_values(path, variable="runs"), VALUES)


def test_a_matrix_is_selected_over_its_smaller_annotations(save_matlab):
    path = save_matlab(X=VALUES, weights=make_cell(VALUES[:, :1]), names=make_cell(NAMES))
    assert_array_equal(read_values(path), VALUES)
    assert read_column(path, "label", label="names") == NAMES


def test_a_long_cell_of_labels_and_a_sparse_field_are_read(tmp_path):
    labels = list("ab") * 600
    matrix = sparse.eye_array(1200, 5, format="csc")
    scipy.io.savemat(tmp_path / "a.mat", {"s": {"X": matrix, "y": make_cell(labels)}})
    assert_array_equal(read_values(tmp_path / "a.mat").toarray(), matrix.toarray())
    assert read_column(tmp_path / "a.mat", "label", label="s/y") == labels


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_small_field_is_read_without_loading_the_large_ones(tmp_path, is_compressed):
    fields = {"before": np.ones((2000, 1000)), "small": VALUES, "after": np.ones((2000, 1000))}
    scipy.io.savemat(tmp_path / "a.mat", {"run": fields}, do_compression=is_compressed)
    read_files(tmp_path / "a.mat", variable="run/small")  # imports the reader
    tracemalloc.start()
    try:
        assert_array_equal(read_values(tmp_path / "a.mat", variable="run/small"), VALUES)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


def test_files_that_matlab_wrote_are_read_as_scipy_reads_them():
    directory = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"
    patterns = ("teststruct*", "testcell*", "testsparse_[67]*", "test3dmatrix*")
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    if not paths:
        pytest.skip("SciPy is installed without its test files")
    for path in paths:
        variables = list_matlab_variables(ExecutionContext(), str(path))
        elements = {name: variable for name, variable in variables.items() if variable.is_data}
        assert elements
        for name, variable in elements.items():
            first, *keys = name.split("/")
            expected = scipy.io.loadmat(path, spmatrix=False)[first]
            for key in keys:
                expected = expected.T.flat[int(key) - 1] if key.isdigit() else expected[key]
                if expected.dtype == object and expected.size == 1 and not key.isdigit():
                    expected = expected.flat[0]
            actual = variable.open_array(0)
            if sparse.issparse(actual):
                assert_array_equal(actual.toarray(), expected.toarray())
            else:
                assert_array_equal(actual[...], expected)


def save_sparse_group(group, matrix):
    for member in ("data", "indices", "indptr"):
        group[member] = getattr(matrix, member)


@pytest.mark.parametrize("matrix_format", ["csr", "csc"])
def test_a_sparse_group_needs_only_a_shape_and_hides_its_members(tmp_path, matrix_format):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        save_sparse_group(file.create_group("m"), MATRIX.asformat(matrix_format))
        file["m/shape"] = MATRIX.shape
    assert_array_equal(read_values(tmp_path / "a.h5").toarray(), MATRIX.toarray())
    with pytest.raises(InputError, match=r"no array like 'm/data'.*: m \(7 x 5\)$"):
        read_files(tmp_path / "a.h5", variable="m/data")


def test_a_square_sparse_group_without_a_format_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        save_sparse_group(file, MATRIX[:5])
        file.attrs["shape"] = (5, 5)
    with pytest.raises(InputError, match="by row or by column"):
        read_files(tmp_path / "a.h5")


def test_anndata_gives_x_with_its_observation_names_and_categories(tmp_path):
    path = tmp_path / "a.h5ad"
    with h5py.File(path, "w") as file:
        file["X"] = VALUES
        file["obsm/X_pca"] = VALUES[:, :2]
        file["obs/cell"] = NAMES
        file["obs"].attrs["_index"] = "cell"
        file["obs/type/categories"] = ["B", "T"]
        file["obs/type/codes"] = [1, 0, -1] * 10
    assert_array_equal(read_values(path), VALUES)
    assert_array_equal(read_values(path, variable="obsm/X_pca"), VALUES[:, :2])
    assert read_column(path, "obs_name") == NAMES
    assert read_column(path, "label", label="obs/type") == ["T", "B", ""] * 10
    with pytest.raises(InputError, match="one of: obs/cell, obs/type, a column"):
        read_files(path, label="type")
