"""Indexes and times are metadata, not features, and timestamps locate a signal's gaps."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import ReadRequest
from scalable_isomap.io.files import read_dataset, read_files
from scalable_isomap.io.readers.tables import delimited
from scalable_isomap.runtime.context import ExecutionContext

FRAME = pd.DataFrame(np.random.default_rng(0).normal(0, 50, (200, 3)), columns=list("xyz"))
#: Hourly, with an outage of exactly two days before row 120.
TIMES = pd.date_range("2024-02-27", periods=248, freq="h").delete(range(120, 168))
SERIAL_DATES = (TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
DATE_PARTS = {"YY": TIMES.year, "MM": TIMES.month, "DD": TIMES.day, "hh": TIMES.hour, "mm": 0}


def write_frame(path, frame, **options):
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, **options)
    return path


def read_signal(path):
    return read_dataset(ReadRequest(ExecutionContext(), ReadOptions(), is_signal=True), [str(path)])


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(
    "frame",
    [
        FRAME.drop(index=[5, 70]),
        FRAME.sample(frac=1, random_state=0),
        FRAME.sample(frac=1, random_state=0).reset_index(),
        FRAME.drop(index=[5, 70]).rename_axis("sample"),
        FRAME.set_index([np.arange(200) // 10, np.arange(200) % 10]),
    ],
)
def test_a_pandas_index_is_not_a_feature(tmp_path, name, frame):
    dataset = read_files(write_frame(tmp_path / name, frame))
    assert dataset.layout.columns == ("x", "y", "z")
    metadata = dataset.metadata.take(np.array([9])).to_pylist()[0]
    expected = frame["index"] if "index" in frame else frame.index.get_level_values(-1)
    assert str(expected.array[9]) in metadata.values()


def test_date_parts_compose_the_time(tmp_path):
    dataset = read_files(write_frame(tmp_path / "t.csv", FRAME.assign(**DATE_PARTS), index=False))
    assert dataset.layout.columns == ("x", "y", "z")
    expected = {"time": "2024-03-01 01:00:00", "YY": "2024", "MM": "3", "DD": "1", "hh": "1"}
    assert dataset.metadata.take(np.array([73])).to_pylist() == [expected | {"mm": "0"}]


def test_named_serial_dates_are_the_time(tmp_path):
    path = write_frame(tmp_path / "t.csv", FRAME.assign(Date=SERIAL_DATES), index=False)
    layout = read_files(path).layout
    assert (layout.columns, layout.time) == (("x", "y", "z"), "Date")


@pytest.mark.parametrize(
    ("columns", "drop"),
    [
        ({"Jahr": TIMES.year, "Monat": TIMES.month, "Tag": TIMES.day}, ["Jahr", "Monat", "Tag"]),
        ({"when": SERIAL_DATES}, "when"),
        ({"sample_id": np.random.default_rng(0).permutation(200)}, "sample_id"),
    ],
)
def test_a_column_that_may_be_metadata_raises_with_a_hint(tmp_path, columns, drop):
    path = write_frame(tmp_path / "t.csv", FRAME.assign(**columns), index=False)
    with pytest.raises(InputError, match=re.escape(f"pass drop={json.dumps(drop)}")):
        read_files(path)
    assert read_files(path, drop=drop).layout.columns == ("x", "y", "z")


def test_measurements_that_resemble_date_parts_are_features(tmp_path):
    generator = np.random.default_rng(0)
    ranges = {"year": (1970, 1983), "cylinders": (3, 9), "gears": (3, 7), "min": (0, 50)}
    frame = FRAME.assign(**{name: generator.integers(*ranges[name], 200) for name in ranges})
    assert read_files(write_frame(tmp_path / "t.csv", frame)).layout.columns == tuple(frame)


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {"at": TIMES.strftime(timestamp_format)}
            for timestamp_format in (
                "%Y-%m-%dT%H:%M:%SZ",
                "%Y-%m-%d %H:%M",
                "%m/%d/%y %I:%M:%S %p",
                "%d/%m/%Y %H:%M:%S",
                "%d.%m.%y %H:%M:%S,250",
                "%d-%b-%Y %I:%M%p",
                "%B %d, %Y %H:%M",
                "%a %b %d %H:%M:%S %Y",
                "%Y%m%d:%H%M",
                "%Y/%m/%d %H:%M:%S +0100",
            )
        ),
        {"day": TIMES.strftime("%d/%m/%Y"), "clock": TIMES.strftime("%H:%M")},
        DATE_PARTS,
    ],
)
def test_an_outage_of_whole_days_is_the_only_gap(tmp_path, monkeypatch, columns):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 1000)
    dataset = read_signal(write_frame(tmp_path / "t.csv", FRAME.assign(**columns), index=False))
    assert list(dataset.gap_indices) == [120]
    assert dataset.layout.sample_rate == pytest.approx(1 / 3600)


def test_midnight_and_daylight_saving_are_not_gaps(tmp_path):
    times = pd.date_range("2024-03-30", periods=200, freq="20min", tz="Europe/Berlin")
    for name, cells in [("t.parquet", times), ("t.csv", times), ("u.csv", TIMES.time)]:
        assert not read_signal(write_frame(tmp_path / name, FRAME.assign(at=cells))).gap_indices
