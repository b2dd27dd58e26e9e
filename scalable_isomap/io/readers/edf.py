"""An EDF or EDF+ recording as one signal of samples by channels for each sampling rate."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import edfio
import numpy as np

from scalable_isomap.data.read_cost import STREAMED
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import FileArray, Variable, make_unique_names
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: What edfio raises on a corrupt header.
_EDF_ERRORS = (ValueError, IndexError, ArithmeticError)
#: The header's field that gives the number of data records, or -1 while recording.
_RECORD_COUNT_FIELD = slice(236, 244)
#: The file is mapped anew after this much is read, since mapped pages count as memory in use.
MAX_MAPPED_BYTES = 2**23


def list_edf_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the channels of each sampling rate as a variable with a name such as `200Hz`."""
    with wrap_read_errors(path, *_EDF_ERRORS):
        recording = _open_recording(path)
        _check_complete(path, recording)
        names = make_unique_names(recording.labels)
        indices_by_rate = defaultdict(list)
        for index, signal in enumerate(recording.signals):
            indices_by_rate[signal.sampling_frequency].append(index)
    return {
        f"{rate:g}Hz": _describe_signal(EdfArray(path, recording, indices), names)
        for rate, indices in indices_by_rate.items()
    }


class EdfArray:
    """The channels at `signal_indices`, which have one rate, in their physical units."""

    dtype = np.dtype(np.float64)

    def __init__(self, path: str, recording: Any, signal_indices: Sequence[int]) -> None:
        first = recording.signals[signal_indices[0]]
        self.path = path
        self.signal_indices = signal_indices
        self.sample_rate = first.sampling_frequency
        sample_count = recording.num_data_records * first.samples_per_data_record
        self.shape = (sample_count, len(signal_indices))
        self.samples_per_map = max(sample_count * MAX_MAPPED_BYTES // os.path.getsize(path), 1)

    def __getitem__(self, region: slice | tuple[slice, slice]) -> Array:
        samples, channels = region if isinstance(region, tuple) else (region, slice(None))
        first, end, _ = samples.indices(self.shape[0])
        signal_indices = self.signal_indices[channels]
        values = np.empty((end - first, len(signal_indices)))
        for start in range(first, end, self.samples_per_map):
            stop = min(start + self.samples_per_map, end)
            signals = _open_recording(self.path).signals
            for column, index in enumerate(signal_indices):
                values[start - first : stop - first, column] = signals[index].get_data_slice(
                    start / self.sample_rate, stop / self.sample_rate
                )
        return values


def _open_recording(path: str) -> Any:
    # The standard says ASCII, and devices write "µV" in Latin-1.
    return edfio.read_edf(path, lazy_load_data=True, header_encoding="latin-1")


def _describe_signal(signal: EdfArray, names: Sequence[str]) -> Variable:
    array = FileArray(signal, signal.path, _EDF_ERRORS)
    return Variable(
        signal.shape,
        lambda _: array,
        STREAMED,
        dimensions=("time", "channel"),
        sample_rate=signal.sample_rate,
        column_names=tuple(names[index] for index in signal.signal_indices),
    )


def _check_complete(path: str, recording: Any) -> None:
    """Raise if records are absent, at the end of the file or between two others."""
    with open(path, "rb") as file:  # edfio replaces the declared count by the actual one
        declared_count = int(file.read(_RECORD_COUNT_FIELD.stop)[_RECORD_COUNT_FIELD])
    if recording.num_data_records < declared_count:
        raise InputError(
            f"{get_file_name(path)} is truncated: its header declares {declared_count:,} records, "
            f"and it holds {recording.num_data_records:,}; copy it again"
        )
    if recording.reserved.startswith("EDF+D") and not recording.is_continuous:
        raise InputError(
            f"{get_file_name(path)} is a discontinuous recording (EDF+D), so its samples are not "
            "evenly spaced; save each continuous part as a file"
        )
