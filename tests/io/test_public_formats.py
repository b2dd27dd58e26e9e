"""Real files, against the reading of each format's own library."""

import edfio
import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from scipy.sparse import csc_array

from tests.io.reading import read_column, read_values


@pytest.fixture
def directory(public_data):
    return public_data / "formats"


def test_an_edf_recording_has_the_values_of_edfio(directory):
    path = directory / "test_generator_2.edf"
    expected = np.column_stack([signal.data for signal in edfio.read_edf(path).signals])
    assert_array_equal(read_values(path), expected)


def test_a_tiff_stack_has_the_values_of_tifffile(directory):
    expected = tifffile.imread(directory / "stuck.tif").reshape(5, -1) / 257
    assert_allclose(read_values(directory / "stuck.tif"), expected, rtol=1e-6)


def test_a_masked_grid_has_the_complete_cells_of_xarray(directory):
    path = directory / "basin_mask.nc"
    expected = xr.load_dataset(path).basin.stack(cell=("Y", "X")).dropna("cell")
    assert_array_equal(read_values(path, drop_incomplete=True), expected)
    assert_array_equal(read_column(path, "Z", drop_incomplete=True), expected.Z)


def test_a_struct_array_has_the_values_of_scipy(directory):
    path = directory / "RM3_matlabWorkspace_structure.mat"
    expected = loadmat(path, simplify_cells=True)["output"]["bodies"][1]["position"]
    assert_array_equal(read_values(path, variable="output/bodies/2/position"), expected)


def test_single_cell_matrices_have_the_values_of_h5py(directory):
    path = directory / "filtered_feature_bc_matrix.h5"
    with h5py.File(path) as file:
        arrays = tuple(file["matrix"][name][:] for name in ("data", "indices", "indptr"))
    assert_array_equal(read_values(path).toarray(), csc_array(arrays, (507, 1107)).toarray().T)
    path = directory / "10x_pbmc68k_reduced.h5ad"
    with h5py.File(path) as file:
        assert_array_equal(read_values(path), file["X"])
        labels = file["uns/bulk_labels_categories"][:][file["obs"]["bulk_labels"]]
    assert read_column(path, "label", label="obs/bulk_labels") == labels.astype(str).tolist()
