"""Temporary stores, for arrays that do not fit in memory when the fit has no `store`."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import psutil

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import BudgetError, StoreError
from scalable_isomap.runtime.memory import format_size
from scalable_isomap.runtime.storage.store import METADATA_KEY, Store

#: The start of every temporary store's directory name.
DIRECTORY_PREFIX = "scalable-isomap-temporary-"
#: The file that the creating process keeps locked.
_LOCK_FILE_NAME = "owner.lock"


class TemporaryStore(Store):
    """A store that is deleted with the last array that refers to it, or by `remove`."""

    directory: Path

    def __init__(self, tmp_dir: Any = None) -> None:
        parent = resolve_temporary_directory(tmp_dir)
        try:
            parent.mkdir(parents=True, exist_ok=True)
            _delete_abandoned_stores(parent)
            directory = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=parent))
        except OSError as error:
            raise StoreError(
                f"cannot write in {parent} ({error}); set {format_option('tmp_dir')}"
            ) from error
        super().__init__(directory)
        lock = filelock.FileLock(directory / _LOCK_FILE_NAME, thread_local=False)
        lock.acquire()
        self.remove = weakref.finalize(self, _delete_store, directory, lock, os.getpid())


def resolve_temporary_directory(tmp_dir: Any = None) -> Path:
    """Return `tmp_dir`, or else the system's temporary directory unless it is a RAM disk."""
    if tmp_dir is not None:
        return Path(tmp_dir).expanduser()
    directory = Path(tempfile.gettempdir()).resolve()
    mounts = [
        mount
        for mount in psutil.disk_partitions(all=True)
        if directory.is_relative_to(mount.mountpoint)
    ]
    innermost = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    if innermost and innermost.fstype in ("tmpfs", "ramfs"):
        return Path.home() / ".cache" / "scalable-isomap"
    return directory


def check_disk_space(directory: Path, required_bytes: float, hint: str) -> None:
    """Raise BudgetError, ending in `hint`, unless `directory` has `required_bytes` free."""
    existing = next(path for path in (directory, *directory.resolve().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    if required_bytes > free_bytes:
        raise BudgetError(
            f"this job needs {format_size(required_bytes)} more of disk in {directory}, which has "
            f"{format_size(free_bytes)} free; free some, or {hint}"
        )


def _delete_store(directory: Path, lock: filelock.BaseFileLock, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not delete its parent's arrays
        lock.release()
        shutil.rmtree(directory, ignore_errors=True)


def _delete_abandoned_stores(parent: Path) -> None:
    """Delete the stores of killed processes, whose locks the operating system has released."""
    for directory in parent.glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError):  # still locked, or another user's
            if (directory / METADATA_KEY).exists():  # written only once the owner has the lock
                lock = filelock.FileLock(directory / _LOCK_FILE_NAME, blocking=False)
                lock.acquire()
                _delete_store(directory, lock, os.getpid())
