"""A TDMS file as one signal of samples by channels for each group and sampling rate."""

import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.common import toc_properties

from scalable_isomap.data.lazy_arrays import MappedArray, TransposedArray
from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.data.spool import Spool, map_file
from scalable_isomap.errors import InputError
from scalable_isomap.io.dataset import get_file_name, wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

#: What npTDMS raises on a corrupt file.
_TDMS_ERRORS = (ValueError, KeyError, EOFError, NotImplementedError, struct.error)
#: A numeric channel of such a name is the clock, which would determine every distance.
_TIME_NAME = re.compile(r"time(stamp)?\W*(\W\w{1,7}\W?)?", re.IGNORECASE)
#: npTDMS holds a chunk as read, as gathered and as scaled, and the copy converts it.
CHUNK_COPY_COUNT = 4


@dataclass(frozen=True)
class _Source:
    """A file, and how much npTDMS decodes to read any part of one channel."""

    context: ExecutionContext
    path: str
    batch_size: int
    cost: ReadCost

    def copy_channels(self, group: str, names: Sequence[str], dtype: Any) -> MappedArray:
        """Copy channels of equal length to a temporary array of channels by samples."""
        spool = Spool(self.context, dtype)
        with wrap_read_errors(self.path, *_TDMS_ERRORS), TdmsFile.open(self.path) as file:
            for name in names:
                channel = file[group][name]
                for block in Blocks(len(channel), self.batch_size):
                    spool.append(channel.read_data(block.start, block.stop - block.start))
        return map_file(spool.path, (len(names), spool.row_count // len(names)), dtype)


def list_tdms_variables(context: ExecutionContext, path: str) -> dict[str, Variable]:
    """Return each group's numeric channels, as `group`, or as `group/100Hz` if rates differ."""
    variables: dict[str, Variable] = {}
    with wrap_read_errors(path, *_TDMS_ERRORS), TdmsFile.open(path) as file:
        if file.file_status.incomplete_final_segment:
            raise InputError(
                f"{get_file_name(path)} ends within a segment; copy it again, or keep the samples "
                "that it has with nptdms.TdmsWriter.defragment"
            )
        source = _describe_source(context, path, file)
        for group in file.groups():
            variables |= _list_signals(source, group)
    return variables


def _describe_source(context: ExecutionContext, path: str, file: Any) -> _Source:
    """Measure the file's chunks, which npTDMS decodes whole and has no public list of."""
    chunk_size = 0
    interleaved_count = 0
    interleaved_flags = toc_properties["kTocInterleavedData"] | toc_properties["kTocDAQmxRawData"]
    for segment in file._reader._segments:
        sizes = [entry.number_values for entry in segment.ordered_objects if entry.has_data]
        chunk_size = max(chunk_size, *sizes, 0)
        if segment.toc_mask & interleaved_flags:  # reading one channel then reads them all
            interleaved_count = max(interleaved_count, len(sizes))
    sample_bytes = 8 * (CHUNK_COPY_COUNT + 2 * interleaved_count)
    batch_size = max(Blocks.from_row_bytes(0, sample_bytes).size, chunk_size)
    cost = ReadCost(batch_size * sample_bytes, hint="write it in smaller segments")
    return _Source(context, path, batch_size, cost)


def _list_signals(source: _Source, group: Any) -> dict[str, Variable]:
    channels = [channel for channel in group.channels() if len(channel)]
    clocks = [channel for channel in channels if _is_clock(channel)]
    channels_by_timing = defaultdict(list)
    for channel in channels:
        if channel.dtype.kind in "biuf" and not _is_clock(channel):
            interval = channel.properties.get("wf_increment")
            channels_by_timing[1 / interval if interval else None, len(channel)].append(channel)
    rates = [rate for rate, _ in channels_by_timing]
    variables = {}
    for (rate, length), members in channels_by_timing.items():
        suffix = f"{rate:g}Hz" if rate and rates.count(rate) == 1 else members[0].name
        name = group.name if len(rates) == 1 else f"{group.name}/{suffix}"
        clock = next((clock for clock in clocks if len(clock) == length), None)
        variables[name] = _describe_signal(source, members, rate, clock)
    return variables


def _is_clock(channel: Any) -> bool:
    kind = channel.dtype.kind
    return kind == "M" or (kind in "iuf" and _TIME_NAME.fullmatch(channel.name) is not None)


def _describe_signal(
    source: _Source, channels: Sequence[Any], rate: float | None, clock: Any
) -> Variable:
    group = channels[0].group_name
    names = tuple(channel.name for channel in channels)
    dtype = np.result_type(*(channel.dtype for channel in channels))
    read_times = None
    if clock is not None:
        is_date = clock.dtype.kind == "M"  # which Python's buffers cannot hold
        clock_dtype = np.dtype(np.int64) if is_date else clock.dtype
        open_times = cache(partial(source.copy_channels, group, (clock.name,), clock_dtype))
        read_times = partial(_read_times, open_times, clock.dtype)
    return Variable(
        (len(channels[0]), len(channels)),
        lambda _: TransposedArray(source.copy_channels(group, names, dtype), (1, 0)),
        source.cost,
        dimensions=("time", "channel"),
        sample_rate=rate,
        is_local=True,
        column_names=names,
        read_sample_columns=read_times,
    )


def _read_times(open_times: Any, dtype: Any, block: slice) -> dict[str, Any]:
    return {"time": open_times()[0, block].view(dtype)}
