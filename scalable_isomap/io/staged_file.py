"""Writing a file under a temporary name, and renaming it once it is complete."""

import filecmp
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


class StagedFile:
    """A hidden file beside `target`, which replaces it if the `with` block succeeds."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")

    def __enter__(self) -> StagedFile:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                if self.target.exists():
                    _copy_permissions(self.target, self.path)
                self.path.replace(self.target)
        finally:
            self.path.unlink(missing_ok=True)

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Create the file. If the target exists, only the owner has access until the rename."""
        mode = self.target.stat().st_mode & 0o600 if self.target.exists() else 0o666
        with open(self.path, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            yield file

    def is_target_different(self) -> bool:
        """Whether the target exists with other content than was written."""
        return self.target.exists() and not filecmp.cmp(self.path, self.target, shallow=False)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the group, the mode and any access control list of `source`."""
    status = source.stat()
    if status.st_gid != destination.stat().st_gid:
        try:
            shutil.chown(destination, group=status.st_gid)
        except OSError:  # the group's permissions must not pass to another group
            destination.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
            return
    shutil.copystat(source, destination)
    os.utime(destination)
