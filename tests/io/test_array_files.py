import gzip
import io
import struct
import zlib

import h5py
import numpy as np
import pytest
import soundfile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.io import savemat

from scalable_isomap import cli
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files

CUBE = np.arange(120, dtype=np.uint8).reshape(10, 4, 3)
ROWS = CUBE.reshape(10, 12)


def read_values(path, **options):
    rows = read_files(path, **options).rows
    return rows.read(slice(0, len(rows)))


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["group/cube"] = CUBE
        file["group/cube"].dims[1].label = "time"


def save_idx(path):
    header = bytes([0, 0, 8, 3]) + np.array(CUBE.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + CUBE.tobytes()))


WRITERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(CUBE)),
    "a.npz": lambda path: np.savez_compressed(path, cube=CUBE, scalar=1),
    "a.zarr": lambda path: zarr.create_array(path, data=CUBE),
    "a.h5": save_hdf5,
    "a.mat": lambda path: savemat(path, {"cube": CUBE, "note": "text"}),
    "struct.mat": lambda path: savemat(path, {"run": {"cube": CUBE, "rate": 5}}),
    "a-idx3-ubyte.gz": save_idx,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_flattens_the_axes_after_the_samples(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_array_equal(read_values(tmp_path / name), ROWS)
    assert_array_equal(read_values(tmp_path / name, sample_axis=-1), CUBE.reshape(40, 3).T)


@pytest.mark.parametrize(
    "name", ["a.npy", "a.npz", "a.h5", "a.mat", "struct.mat", "a-idx3-ubyte.gz"]
)
def test_a_truncated_file_is_named(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"cannot read {name}"):
        read_values(path)


def test_the_sample_axis_may_be_a_dimensions_name(tmp_path):
    save_hdf5(tmp_path / "a.h5")
    assert_array_equal(read_values(tmp_path / "a.h5", sample_axis="time")[1], CUBE[:, 1].ravel())


def test_sparse_files_stay_sparse(tmp_path):
    for name in ("a.npz", "b.npz"):
        sparse.save_npz(tmp_path / name, sparse.csr_array(ROWS))
    assert_array_equal(read_values(tmp_path).toarray(), np.vstack([ROWS, ROWS]))


def test_several_candidates_are_listed_and_a_pattern_selects_one(tmp_path):
    savemat(tmp_path / "a.mat", {"X1_DE": ROWS[:3], "Y": ROWS})
    with pytest.raises(InputError, match=r"X1_DE \(3 x 12\), Y \(10 x 12\)"):
        read_files(tmp_path / "a.mat")
    assert_array_equal(read_values(tmp_path / "a.mat", variable="*DE"), ROWS[:3].T)


def test_files_of_different_widths_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    np.save(tmp_path / "b.npy", ROWS[:, :5])
    with pytest.raises(InputError, match=r"b\.npy has samples of 5"):
        read_files(tmp_path)


def test_a_column_that_is_missing_throughout_is_dropped(tmp_path):
    np.save(tmp_path / "a.npy", np.insert(ROWS.astype(float), 2, np.nan, axis=1))
    assert_array_equal(read_values(tmp_path / "a.npy"), ROWS)


@pytest.mark.parametrize("depth", ["PCM_16", "PCM_24", "FLOAT"])
def test_wav_files_have_one_scale_at_every_depth(tmp_path, depth):
    soundfile.write(tmp_path / "a.wav", ROWS[:, :2] / 128, 8000, depth)
    assert_allclose(read_values(tmp_path / "a.wav"), ROWS[:, :2] / 128, atol=1e-4)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("byte_order", ["FILE", "BIG"])
def test_a_truncated_wav_file_is_refused(tmp_path, container, byte_order):
    path = tmp_path / "a.wav"
    endian = byte_order if container == "WAV" else "FILE"
    soundfile.write(path, np.zeros(8000), 8000, "PCM_16", endian, container)
    assert read_values(path).shape == (8000, 1)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=r"a\.wav is truncated.*16,000 bytes.*14,000"):
        read_files(path)


@pytest.mark.parametrize("placeholder", [0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_file_that_was_written_to_a_pipe_is_read_whole(tmp_path, placeholder):
    path = tmp_path / "a.wav"
    soundfile.write(path, ROWS[:, :2] / 128, 8000, "PCM_16")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"data") + 4, placeholder)
    path.write_bytes(content)
    assert_allclose(read_values(path), ROWS[:, :2] / 128, atol=1e-4)


def test_samples_with_transposed_axes_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    np.save(tmp_path / "b.npy", CUBE.transpose(0, 2, 1))
    with pytest.raises(InputError, match=r"b\.npy has samples of 3 x 4, and a\.npy of 4 x 3"):
        read_files(tmp_path)


def test_dropping_a_sparse_column_equals_saving_the_matrix_without_it(tmp_path):
    matrix = sparse.random_array((200, 12), density=0.6, format="csr", rng=0)
    sparse.save_npz(tmp_path / "all.npz", matrix)
    sparse.save_npz(tmp_path / "rest.npz", matrix[:, 1:])
    for name, flags in (("all", ["--drop", "1"]), ("rest", [])):
        stem = tmp_path / name
        arguments = ["embed", f"{stem}.npz", "-o", f"{stem}.zarr", "--export", f"{stem}.npy"]
        assert cli.main([*arguments, "-q", *flags]) == 0
    assert_array_equal(np.load(tmp_path / "all.npy"), np.load(tmp_path / "rest.npy"))


def test_a_zarr_dimension_may_have_no_name(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=ROWS, dimension_names=(None, "channel"))
    assert_array_equal(read_values(tmp_path / "a.zarr"), ROWS)
    assert_array_equal(read_values(tmp_path / "a.zarr", sample_axis="channel"), ROWS.T)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_corrupt_zarr_chunk_names_the_store(tmp_path, zarr_format):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=ROWS, chunks=(2, 12), zarr_format=zarr_format)
    (path / ("3.0" if zarr_format == 2 else "c/3/0")).write_bytes(b"corrupt" * 5)
    with pytest.raises(InputError, match=r"cannot read a\.zarr"):
        read_values(path)


@pytest.mark.parametrize("content", ["{", '{"zarr_format": 3, "node_type": "array"}'])
def test_corrupt_zarr_metadata_names_the_store(tmp_path, content):
    zarr.create_array(tmp_path / "a.zarr", data=ROWS)
    (tmp_path / "a.zarr/zarr.json").write_text(content)
    with pytest.raises(InputError, match=r"cannot read a\.zarr"):
        read_files(tmp_path / "a.zarr")


@pytest.mark.parametrize(
    "layout", [{"chunks": (2, 12)}, {"chunks": (2, 4)}, {"chunks": (1, 4), "shards": (2, 12)}]
)
def test_a_lost_zarr_chunk_is_refused(tmp_path, layout):
    zarr.create_array(tmp_path / "a.zarr", data=ROWS, **layout)
    (tmp_path / "a.zarr/c/3/0").unlink()
    with pytest.raises(InputError, match=r"a\.zarr lacks 1 chunk\(s\), the first at \[6:8, 0:"):
        read_values(tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("region", "chunks", "fill_value"),
    [
        (np.s_[3:8], (2, 12), 0),
        (np.s_[:, 5], (5, 1), 0),
        (np.s_[2, 3:9], (1, 4), 0),
        (np.s_[4:6], (2, 12), np.nan),
    ],
    ids=["constant rows", "constant column", "blank tile", "missing rows"],
)
def test_zarr_chunks_that_hold_only_the_fill_value_may_be_absent(
    tmp_path, region, chunks, fill_value
):
    expected = ROWS + 1.0
    expected[region] = fill_value
    path = tmp_path / "a.zarr"
    array = zarr.create_array(path, data=expected, chunks=chunks, fill_value=fill_value)
    assert array.nchunks_initialized < array.nchunks
    assert_array_equal(read_values(path), expected)


def test_a_corrupt_hdf5_chunk_names_the_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("X", data=ROWS, compression="gzip", chunks=(2, 12))
        offset = dataset.id.get_chunk_info(3).byte_offset
    with open(tmp_path / "a.h5", "r+b") as file:
        file.seek(offset)
        file.write(bytes(10))
    with pytest.raises(InputError, match=r"cannot read a\.h5"):
        read_values(tmp_path / "a.h5")


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_hdf5_file_may_be_open_in_this_process(tmp_path, mode):
    save_hdf5(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", mode):
        assert_array_equal(read_values(tmp_path / "a.h5"), ROWS)


@pytest.mark.parametrize("variable", [None, "entry/data", "hard", "soft", "group/data", "*d*"])
def test_all_links_to_an_hdf5_dataset_are_one_variable(tmp_path, variable):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/data"] = ROWS
        file["hard"] = file["entry/data"]
        file["soft"] = h5py.SoftLink("/entry/data")
        file["group"] = h5py.SoftLink("/entry")
        file["entry/cycle"] = file["/"]
    assert_array_equal(read_values(tmp_path / "a.h5", variable=variable), ROWS)


@pytest.mark.parametrize("is_virtual", [False, True])
def test_hdf5_data_in_another_file_is_read_or_reported_as_absent(tmp_path, is_virtual):
    path = tmp_path / "master.h5"
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file["X"] = ROWS
    with h5py.File(path, "w") as file:
        file["calibration"] = ROWS[:8]
        if is_virtual:
            layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
            layout[:] = h5py.VirtualSource("frames.h5", "X", ROWS.shape)
            file.create_virtual_dataset("data", layout)
        else:
            file["data"] = h5py.ExternalLink("frames.h5", "/X")
    assert_array_equal(read_values(path, variable="data"), ROWS)
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(InputError, match=r"several arrays.*calibration.*data"):
        read_files(path)
    with pytest.raises(InputError, match=r"cannot read data in master\.h5.*frames\.h5"):
        read_files(path, variable="data")


def encode_matlab_element(data_type, content):
    return struct.pack("<II", data_type, len(content)) + content + bytes(-len(content) % 8)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_matlab_string_variable_is_skipped(tmp_path, is_compressed):
    buffer = io.BytesIO()
    savemat(buffer, {"X": ROWS}, do_compression=is_compressed)
    # An opaque variable has array flags of class 17, and then names where others have a shape.
    flags = encode_matlab_element(6, struct.pack("<II", 17, 0))
    names = b"".join(encode_matlab_element(1, name) for name in (b"title", b"MCOS", b"string"))
    opaque = encode_matlab_element(14, flags + names + encode_matlab_element(14, b""))
    if is_compressed:
        compressed = zlib.compress(opaque)
        opaque = struct.pack("<II", 15, len(compressed)) + compressed
    content = buffer.getvalue()
    (tmp_path / "a.mat").write_bytes(content[:128] + opaque + content[128:])
    assert_array_equal(read_values(tmp_path / "a.mat"), ROWS)


def test_a_sparse_logical_matlab_matrix_is_not_sized_as_dense(tmp_path):
    identity = sparse.eye_array(1_000_000, dtype=bool, format="csc")
    savemat(tmp_path / "a.mat", {"A": identity})
    assert (read_values(tmp_path / "a.mat") != identity).nnz == 0


def test_a_matlab_v4_file_is_read(tmp_path):
    savemat(tmp_path / "a.mat", {"X": ROWS.astype(float)}, format="4")
    assert_array_equal(read_values(tmp_path / "a.mat"), ROWS)


COUNTS = np.array([[0, 2, 0, 1], [3, 0, 0, 0], [0, 0, 5, 4], [1, 1, 0, 0], [0, 6, 0, 0]])


def save_sparse_group(file, name, matrix):
    group = file.create_group(name)
    for member in ("data", "indices", "indptr"):
        group[member] = getattr(matrix, member)
    return group


@pytest.mark.parametrize("matrix_format", ["csr", "csc"])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_an_anndata_sparse_group_is_one_matrix(tmp_path, matrix_format, is_legacy):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        group = save_sparse_group(file, "X", sparse.coo_array(COUNTS).asformat(matrix_format))
        if is_legacy:
            group.attrs.update(h5sparse_format=matrix_format, h5sparse_shape=COUNTS.shape)
        else:
            group.attrs.update({"encoding-type": f"{matrix_format}_matrix", "shape": COUNTS.shape})
    assert_array_equal(read_values(tmp_path / "a.h5ad").toarray(), COUNTS)


def test_a_10x_matrix_has_a_row_for_each_cell(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = save_sparse_group(file, "matrix", sparse.csc_array(COUNTS.T))
        group["shape"] = COUNTS.T.shape
        group["barcodes"] = [b"AAC", b"AAG", b"AAT", b"ACA", b"ACC"]
    assert_array_equal(read_values(tmp_path / "a.h5").toarray(), COUNTS)


def test_a_sparse_group_with_an_index_out_of_range_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        group = save_sparse_group(file, "X", sparse.csr_array(COUNTS))
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (5, 2)})
    with pytest.raises(InputError, match=r"cannot read .*a\.h5ad"):
        read_values(tmp_path / "a.h5ad")


def test_a_variable_name_that_differs_between_files_gets_a_working_pattern(tmp_path):
    for index in (1, 2):
        np.savez(tmp_path / f"{index}.npz", **{f"X{index}_DE": ROWS, f"X{index}_FE": ROWS + 1})
    with pytest.raises(InputError, match=r"a pattern such as '\*_DE'"):
        read_files(tmp_path, variable="X1_DE")
    assert_array_equal(read_values(tmp_path, variable="*_DE"), np.vstack([ROWS, ROWS]))


def test_a_labview_file_is_read_below_its_headers(tmp_path):
    header = "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\n"
    header += "Channels\t2\t\t\nSamples\t20\t20\t\nDelta_X\t0.001\t0.001\t\n"
    header += "***End_of_Header***\t\t\t\nX_Value\tforce\tstrain\tComment\n"
    values = np.random.default_rng(0).random((20, 2))
    lines = [f"\t{force}\t{strain}\n" for force, strain in values]
    (tmp_path / "a.lvm").write_text(header + "".join(lines))
    assert_allclose(read_values(tmp_path / "a.lvm"), values)
