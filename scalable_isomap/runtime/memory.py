"""Measuring the memory that the process uses, and the memory that is free for it."""

import ctypes
import gc
import re
import sys
from pathlib import Path
from typing import Any

import psutil

from scalable_isomap.config.types import parse_size
from scalable_isomap.runtime.cgroups import list_cgroup_directories

#: `memory_limit="auto"` leaves the rest of the free memory to other programs and the page cache.
AUTO_LIMIT_FRACTION = 0.7
#: For cgroup v2 and v1: the limit's file, the usage's file, and the key prefix in memory.stat.
_CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
#: The keys in memory.stat of the page cache, which counts as usage but is reclaimable.
_PAGE_CACHE_KEYS = ("inactive_file", "active_file")


def format_size(size: float) -> str:
    """Format a byte count in the decimal units that `memory_limit` accepts."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def get_resident_memory() -> int:
    """Return this process's current resident set size, in bytes."""
    return int(psutil.Process().memory_info().rss)


def get_peak_memory() -> int:
    """Return this process's peak resident set size, in bytes."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    elif sys.platform == "linux":  # noqa: RET505  (mypy follows platforms only through elif)
        # getrusage would report the parent's peak here, since Linux keeps it across exec.
        return 1024 * _read_counter("VmHWM:", Path("/proc/self/status"))
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_free_memory() -> int:
    """Return garbage and the allocator's free pages to the system. Returns the bytes released."""
    resident_bytes = get_resident_memory()
    gc.collect()
    trim_heap()
    return max(resident_bytes - get_resident_memory(), 0)


def trim_heap() -> None:
    """Return the pages that glibc's allocator retains after they are freed."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def resolve_memory_limit(memory_limit: Any) -> int:
    """Convert `memory_limit` to the bytes that the whole process may use."""
    explicit_limit = parse_size(memory_limit)
    return explicit_limit or get_resident_memory() + int(AUTO_LIMIT_FRACTION * get_free_memory())


def get_free_memory() -> int:
    """Return the system's available bytes, or those under a cgroup's limit if that is less."""
    system_memory = psutil.virtual_memory()
    free_bytes = int(system_memory.available)
    for directory in list_cgroup_directories("memory"):
        for limit_file, usage_file, key_prefix in _CGROUP_FILES:
            try:
                limit = int((directory / limit_file).read_text())
                if limit >= system_memory.total:  # version 1 spells no limit as a huge number
                    continue
                used_bytes = int((directory / usage_file).read_text())
                for key in _PAGE_CACHE_KEYS:
                    used_bytes -= _read_counter(key_prefix + key, directory / "memory.stat")
            except OSError, ValueError:  # the other cgroup version, or the limit "max"
                continue
            free_bytes = min(free_bytes, limit - used_bytes)
    return max(free_bytes, 0)


def _read_counter(key: str, file: Path) -> int:
    """Read the integer on the line of `file` that starts with `key`. 0 if there is none."""
    match = re.search(rf"^{key}\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(match[1]) if match else 0
