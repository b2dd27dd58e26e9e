import sys

import edfio
import nptdms
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scalable_isomap import cli
from scalable_isomap.errors import InputError
from scalable_isomap.io.files import read_files
from scalable_isomap.io.readers import edf
from tests.io.reading import read_column, read_values

SIGNALS = np.random.default_rng(0).normal(size=(3, 600))


def save_edf(path, labels=("Fp1", "ECG", "EMG"), signals=SIGNALS, slow_signals=()):
    fast = [edfio.EdfSignal(x, 100, label=label) for x, label in zip(signals, labels, strict=True)]
    edfio.Edf([*fast, *slow_signals], annotations=[]).write(path)
    return np.column_stack([signal.data for signal in edfio.read_edf(path).signals[:3]])


def test_edf_channels_are_read_in_physical_units_and_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(edf, "MAX_MAPPED_BYTES", 1000)
    expected = save_edf(tmp_path / "a.edf")
    dataset = read_files(tmp_path / "a.edf")
    assert_array_equal(dataset.rows.read(slice(37, 555)), expected[37:555])
    assert dataset.layout.sample_rate == 100
    assert 'columns used: "Fp1", "ECG", "EMG"' in dataset.notes
    assert_array_equal(read_values(tmp_path / "a.edf", columns="EMG,Fp1"), expected[:, [2, 0]])
    assert_array_equal(read_values(tmp_path / "a.edf", drop="ECG"), expected[:, [0, 2]])


def test_edf_channels_of_different_rates_are_different_variables(tmp_path):
    oxygen = edfio.EdfSignal(np.arange(6.0), 1, label="SpO2")
    expected = save_edf(tmp_path / "a.edf", slow_signals=[oxygen])
    with pytest.raises(InputError, match=r"100Hz \(600 x 3\), 1Hz \(6 x 1\)"):
        read_files(tmp_path / "a.edf")
    assert_array_equal(read_values(tmp_path / "a.edf", variable="100Hz"), expected)
    assert_allclose(read_values(tmp_path / "a.edf", columns="SpO2")[:, 0], range(6), atol=1e-3)


def test_recordings_are_matched_by_channel_name(tmp_path):
    expected = save_edf(tmp_path / "a.edf")
    save_edf(tmp_path / "b.edf", ("EMG", "ECG", "Fp1"), SIGNALS[::-1])
    assert_array_equal(read_values(tmp_path), np.vstack([expected, expected]))
    save_edf(tmp_path / "c.edf", ("Fp1", "ECG", "EOG"))
    with pytest.raises(InputError, match=r"the columns of 100Hz in c\.edf.*'EOG'"):
        read_files(tmp_path)


def test_a_truncated_edf_file_is_refused(tmp_path):
    save_edf(tmp_path / "a.edf")
    (tmp_path / "a.edf").write_bytes((tmp_path / "a.edf").read_bytes()[:-900])
    with pytest.raises(InputError, match="declares 6 records"), pytest.warns(UserWarning):
        read_files(tmp_path / "a.edf")


def test_windows_of_a_recording_are_exported_with_their_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_edf("a.edf")
    command = "embed a.edf -o run.zarr --window 10 --step 10 --export map.csv -q"
    assert cli.main(command.split()) == 0
    assert_allclose(pd.read_csv("map.csv").time, np.arange(60) / 10)


def test_a_missing_library_is_reported_with_its_extra(tmp_path, monkeypatch):
    save_edf(tmp_path / "a.edf")
    monkeypatch.setitem(sys.modules, "edfio", None)
    monkeypatch.delitem(sys.modules, edf.__name__)
    monkeypatch.delattr("scalable_isomap.io.readers.edf")
    with pytest.raises(InputError, match=r'pip install "scalable-isomap\[signals\]"'):
        read_files(tmp_path / "a.edf")


def save_tdms(path, channels, interval=None):
    properties = {"wf_increment": interval} if interval else {}
    with nptdms.TdmsWriter(path) as writer:
        for part in (slice(250), slice(250, None)):
            writer.write_segment(
                [nptdms.ChannelObject("rig", k, v[part], properties) for k, v in channels.items()]
            )


def test_tdms_channels_have_their_names_and_rate(tmp_path):
    save_tdms(tmp_path / "a.tdms", dict(zip("uvw", SIGNALS, strict=True)), interval=0.002)
    assert read_files(tmp_path / "a.tdms").layout.sample_rate == 500
    assert_array_equal(read_values(tmp_path / "a.tdms", columns="w,u"), SIGNALS[[2, 0]].T)


def test_a_tdms_clock_is_the_time_and_not_a_feature(tmp_path):
    dates = pd.date_range("2024-05-01", periods=600, freq="s")
    seconds = np.arange(600) / 4
    for name, clock, expected in (
        ("when", dates.to_numpy(), list(map(str, dates))),
        ("Time (s)", seconds, seconds.tolist()),
    ):
        save_tdms(tmp_path / "a.tdms", {name: clock, "u": SIGNALS[0], "v": SIGNALS[1]})
        assert_array_equal(read_values(tmp_path / "a.tdms"), SIGNALS[:2].T)
        assert read_column(tmp_path / "a.tdms", "time") == expected


def test_a_truncated_tdms_file_is_refused(tmp_path):
    save_tdms(tmp_path / "a.tdms", {"u": SIGNALS[0], "v": SIGNALS[1]})
    (tmp_path / "a.tdms").write_bytes((tmp_path / "a.tdms").read_bytes()[:-80])
    with pytest.raises(InputError, match="ends within a segment"):
        read_files(tmp_path / "a.tdms")
