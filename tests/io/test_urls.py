"""Inputs at fsspec URLs."""

import gzip
import io
import uuid

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

from scalable_isomap.cli import main
from scalable_isomap.config.job import read_job
from scalable_isomap.data.locations import redact_location
from scalable_isomap.datasets import swiss_roll
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files

X = swiss_roll(300)[0].round(4)
FRAME = pd.DataFrame(X, columns=list("xyz"))
WRITERS = {
    "a.npy": lambda file: np.save(file, X),
    "column_major.npy": lambda file: np.save(file, np.asfortranarray(X)),
    "a.npz": lambda file: np.savez_compressed(file, X=X),
    "a.csv": lambda file: FRAME.to_csv(file, index=False),
    "a.csv.gz": lambda file: file.write(gzip.compress(FRAME.to_csv(index=False).encode())),
    "a.parquet": FRAME.to_parquet,
}


@pytest.fixture
def directory_url():
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").mkdir(url)
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


def upload_file(url, write):
    buffer = io.BytesIO()
    write(buffer)
    file_system, path = fsspec.url_to_fs(url)
    file_system.pipe_file(path, buffer.getvalue())


def read_values(inputs):
    rows = read_files(inputs).rows
    return rows.read(slice(0, len(rows)))


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_at_a_url_gives_its_values(name, directory_url):
    upload_file(f"{directory_url}/{name}", WRITERS[name])
    assert_array_equal(read_values(f"{directory_url}/{name}"), X)


def test_directories_and_patterns_list_files_and_zarr_arrays_in_natural_order(directory_url):
    upload_file(f"{directory_url}/part10.npy", lambda file: np.save(file, X[200:]))
    zarr.create_array(f"{directory_url}/part2", data=X[100:200])
    upload_file(f"{directory_url}/part1.npy", lambda file: np.save(file, X[:100]))
    upload_file(f"{directory_url}/.hidden.npy", WRITERS["a.npy"])
    assert_array_equal(read_values(f"{directory_url}/"), X)
    assert_array_equal(read_values(f"{directory_url}/part*"), X)


def test_images_at_a_url_give_their_pixels(directory_url):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    for index, image in enumerate(map(Image.fromarray, pixels)):
        upload_file(f"{directory_url}/{index}.png", lambda f, image=image: image.save(f, "PNG"))
    assert_array_equal(read_values(directory_url), pixels.reshape(2, -1))


@pytest.mark.parametrize(
    ("url", "message"), [("memory://absent/*.csv", "matches no file"), ("nfs9://a.csv", "nfs9")]
)
def test_an_unreadable_url_is_an_input_error(url, message):
    with pytest.raises(InputError, match=message):
        read_files(url)


def test_a_store_among_the_inputs_is_skipped_and_never_inside_one(directory_url, tmp_path, capsys):
    upload_file(f"{directory_url}/data/a.csv", WRITERS["a.csv"])
    command = ["embed", f"{directory_url}/data", "-o", f"{directory_url}/data/run.zarr", "-q"]
    assert main(command) == 0
    assert main([*command, "--export", str(tmp_path / "out.csv")]) == 0
    assert set(pd.read_csv(tmp_path / "out.csv")["source"]) == {"a.csv"}
    zarr.create_array(f"{directory_url}/a.zarr", data=X)
    assert main(["embed", f"{directory_url}/a.zarr", "-o", f"{directory_url}/a.zarr/run"]) != 0
    assert "would change the input" in capsys.readouterr().err


def test_a_job_file_keeps_its_input_url(tmp_path):
    (tmp_path / "job.toml").write_text('input = "memory://data/*.csv"')
    assert read_job(tmp_path / "job.toml", {}).inputs == ("memory://data/*.csv",)


def test_a_password_is_removed_from_a_url():
    assert redact_location("sftp://name:p@ss@host:22/a@b.csv") == "sftp://name@host:22/a@b.csv"


@pytest.mark.slow
def test_workers_parse_tables_on_s3_and_format_the_export(tmp_path, monkeypatch, sampled_input):
    from distributed import Client, LocalCluster, get_task_stream
    from moto.server import ThreadedMotoServer

    from scalable_isomap.io.readers.tables import tasks

    monkeypatch.setattr(tasks, "TASK_BYTES", 2**14)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    frame = pd.DataFrame(swiss_roll(2000)[0], columns=list("xyz"))
    frame["name"] = [f"row {index}" for index in range(len(frame))]
    monkeypatch.chdir(tmp_path)
    try:
        fsspec.filesystem("s3").mkdir("inputs")  # moto keeps buckets for the whole process
        upload_file("s3://inputs/data/1.csv", frame[:1500].to_csv)
        upload_file("s3://inputs/data/2.csv", frame[1500:].to_csv)
        command = ["embed", "s3://inputs/data", "-q"]
        assert main([*command, "-o", "threads.zarr", "--export", "threads.parquet"]) == 0
        with (
            LocalCluster(
                1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
            get_task_stream(client) as stream,
        ):
            client.run(lambda: __import__("fsspec").config.conf.update(s3=options))
            command += ["--scheduler", cluster.scheduler_address]
            assert main([*command, "-o", "workers.zarr", "--export", "workers.parquet"]) == 0
        with pytest.raises(InputError, match="no-bucket"):
            read_files("s3://no-bucket/a.csv")
    finally:
        server.stop()
    task_names = {task["key"][0].partition("-")[0] for task in stream.data}
    assert {"parse_tables", "encode_block"} <= task_names
    assert (tmp_path / "workers.parquet").read_bytes() == (
        tmp_path / "threads.parquet"
    ).read_bytes()
    assert list(pd.read_parquet("workers.parquet")["name"]) == list(frame["name"])
