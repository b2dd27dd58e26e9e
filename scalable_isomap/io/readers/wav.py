"""A WAV file as an array of frames by channels."""

import os
from typing import Literal

import numpy as np
import soundfile

from scalable_isomap.data.read_cost import STREAMED
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import UNNAMED_VARIABLE, FileArray, Variable
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.context import ExecutionContext

#: A program that writes to a pipe cannot know the size of its data. It declares a placeholder
#: within this many bytes of 2 GiB (SoX, arecord) or 4 GiB (FFmpeg).
PLACEHOLDER_SIZE_TOLERANCE = 2**16


def list_wav_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return the one signal of a WAV file."""
    with wrap_read_errors(path, soundfile.SoundFileError):
        signal = WavArray(path)
    _check_not_truncated(path)
    array = FileArray(signal, path, (soundfile.SoundFileError,))
    variable = Variable(
        array.shape,
        lambda _: array,
        STREAMED,
        dimensions=("time", "channel"),
        sample_rate=signal.sample_rate,
    )
    return {UNNAMED_VARIABLE: variable}


class WavArray:
    """A WAV file's frames by channels, scaled so that every bit depth spans -1 to 1."""

    dtype = np.dtype(np.float32)

    def __init__(self, path: str) -> None:
        info = soundfile.info(path)
        self.path = path
        self.shape = (info.frames, info.channels)
        self.sample_rate = info.samplerate

    def __getitem__(self, region: slice | tuple[slice, slice]) -> Array:
        frames, channels = region if isinstance(region, tuple) else (region, slice(None))
        values, _ = soundfile.read(
            self.path, start=frames.start or 0, stop=frames.stop, dtype="float32", always_2d=True
        )
        return values[:, channels]


def _check_not_truncated(path: str) -> None:
    """Raise if the file ends within its data chunk, which libsndfile would silently shorten."""
    declared_size, offset = _find_data_chunk(path)
    actual_size = os.path.getsize(path) - offset
    is_placeholder = any(
        abs(declared_size - limit) <= PLACEHOLDER_SIZE_TOLERANCE for limit in (2**31, 2**32)
    )
    if actual_size < declared_size and not is_placeholder:
        raise InputError(
            f"{get_file_name(path)} is truncated: its header declares {declared_size:,} bytes of "
            f"samples, and it holds {actual_size:,}; copy it again, or save the remaining "
            "samples as a new file"
        )


def _find_data_chunk(path: str) -> tuple[int, int]:
    """Return the declared size and the offset of the samples, or zeros if there is no chunk."""
    with open(path, "rb") as file:
        signature = file.read(12)[:4]
        byte_order: Literal["big", "little"] = "big" if signature == b"RIFX" else "little"
        rf64_size = None
        while signature in (b"RIFF", b"RIFX", b"RF64") and len(header := file.read(8)) == 8:
            size = int.from_bytes(header[4:], byte_order)
            offset = file.tell()
            if header[:4] == b"data":
                return rf64_size or size, offset
            if header[:4] == b"ds64":  # 64-bit sizes of the whole file, and then of the samples
                rf64_size = int.from_bytes(file.read(16)[8:], byte_order)
            file.seek(offset + size + size % 2)
    return 0, 0
