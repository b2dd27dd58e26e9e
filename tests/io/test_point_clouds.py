from functools import partial

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from tests.io.reading import read_column, read_values

POSITIONS = np.random.default_rng(0).integers(-4000, 4000, (900, 3)) / 4
INTENSITIES = np.arange(900) % 7
RECORDS = np.rec.fromarrays(
    [*POSITIONS.T, INTENSITIES], [("x", "f4"), ("y", "f4"), ("z", "f4"), ("intensity", "u2")]
)


def save_las(path):
    header = laspy.LasHeader(point_format=3)
    header.scales = [0.01] * 3
    header.offsets = [500, -200, 0]
    cloud = laspy.LasData(header)
    cloud.xyz = POSITIONS
    cloud.intensity = INTENSITIES
    cloud.write(path)


def save_pcd(path, encoding, records=RECORDS):
    names = records.dtype.names
    types = [records.dtype[name] for name in names]
    cloud = pypcd4.PointCloud.from_points([records[name] for name in names], names, types)
    cloud.save(path, pypcd4.Encoding(encoding))


def save_ply(path, face_count=0, **options):
    faces = np.zeros(face_count, [("vertex_indices", "i4", 3)])
    elements = map(plyfile.PlyElement.describe, (RECORDS, faces), ("vertex", "face"), strict=True)
    plyfile.PlyData(list(elements), comments=["element of a scan 3"], **options).write(path)


WRITERS = {
    "a.las": save_las,
    "a.laz": save_las,
    "text.pcd": partial(save_pcd, encoding="ascii"),
    "binary.pcd": partial(save_pcd, encoding="binary"),
    "compressed.pcd": partial(save_pcd, encoding="binary_compressed"),
    "text.ply": partial(save_ply, face_count=2, text=True),
    "big-endian.ply": partial(save_ply, face_count=2, byte_order=">"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_positions_are_the_features_and_other_fields_are_named(tmp_path, name, small_blocks):
    path = tmp_path / name
    WRITERS[name](path)
    assert_allclose(read_values(path), POSITIONS, atol=1e-9)
    expected = np.column_stack([POSITIONS[:, 2], INTENSITIES])
    assert_allclose(read_values(path, columns="z,intensity"), expected, atol=1e-9)
    assert read_column(path, "label", label="intensity") == list(map(str, INTENSITIES))


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_cloud_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:-1400])
    with pytest.raises(InputError, match=f"cannot read {name}"):
        read_files(path)


def test_missed_points_are_rows_of_nan_even_if_they_are_most(tmp_path):
    records = RECORDS.copy()
    for name in "xyz":
        records[name][:600] = np.nan
    save_pcd(tmp_path / "a.pcd", "binary", records)
    values = read_values(tmp_path / "a.pcd")
    assert np.isnan(values[:600]).all()
    assert_array_equal(values[600:], POSITIONS[600:])
