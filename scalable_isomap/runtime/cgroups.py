"""The control groups that limit this process, as a container's do."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

#: For cgroup v2 and v1: the files that hold the CPU quota and then its period.
_CPU_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def list_cgroup_directories(controller: str) -> set[Path]:
    """List this process's control groups and their ancestors, any of which may set a limit."""
    membership_file = Path("/proc/self/cgroup")
    if not membership_file.exists():
        return set()
    groups = re.findall(r"^\d+:([^:]*):/(.*)$", membership_file.read_text(), re.MULTILINE)
    return {
        Path("/sys/fs/cgroup", controllers, directory)
        for controllers, group in groups
        if not controllers or controller in controllers.split(",")
        for directory in (Path(group), *Path(group).parents)
    }


@cache
def get_cpu_count() -> int:
    """Return the cores that this process may use. Dask's count would import all of Dask."""
    count = os.process_cpu_count() or 1
    for directory in list_cgroup_directories("cpu"):
        for names in _CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # the other cgroup version, or the quota "max"
                text = " ".join((directory / name).read_text() for name in names)
                quota, period = map(int, text.split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
