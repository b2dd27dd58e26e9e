"""Access to input files by local path or by fsspec URL. fsspec is imported only for a URL."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from scalable_isomap.errors import InputError

#: Sequential reads of a URL fetch up to this much at once, which hides a request's latency.
URL_BUFFER_BYTES = 2**22
#: The entries of fsspec's `info` that change when a file is rewritten, on one backend or another.
_VERSION_KEYS = ("etag", "generation", "lastmodified", "last_modified", "mtime", "created")


def is_url(location: str) -> bool:
    return "://" in location


def normalize_location(given: str | os.PathLike[str]) -> str:
    """Return a remote URL without a final slash, and anything else as an absolute path."""
    location = os.fspath(given).removeprefix("file://")
    return (
        location.rstrip("/") if is_url(location) else os.path.abspath(os.path.expanduser(location))
    )


def redact_location(location: str) -> str:
    """Return `location` without any password, for a message or a stored run."""
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", location)


@contextmanager
def connect_to_url(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the file system of `url` and the path in it, under `wrap_request_errors`."""
    import fsspec

    with wrap_request_errors(url):
        yield fsspec.url_to_fs(url)


@contextmanager
def wrap_request_errors(url: str) -> Iterator[None]:
    """Report a failure as an InputError.

    Each client library has exception types of its own, so only requests may run in this block.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = redact_location(f"{url} ({type(error).__name__}: {error})")
        raise InputError(
            f"cannot read {cause}; check the URL, the connection and the permissions"
        ) from error


def open_location(location: str) -> IO[bytes]:
    """Open a file for reading."""
    if not is_url(location):
        return open(location, "rb")
    return io.BufferedReader(_UrlFile(location), 2**16)


def list_url_matches(pattern: str) -> dict[str, bool]:
    """Return the URLs that a glob `pattern` matches, each with whether it is a directory."""
    with connect_to_url(pattern) as (file_system, path):
        file_system.invalidate_cache()
        matches = file_system.glob(path, detail=True)
    prefix = pattern.removesuffix(path.lstrip("/"))
    return {prefix + name.strip("/"): info["type"] == "directory" for name, info in matches.items()}


def list_url_directory(url: str) -> dict[str, bool]:
    """Return the names in the directory at `url`, each with whether it is a directory."""
    with connect_to_url(url) as (file_system, path):
        entries = file_system.ls(path, detail=True)
    return {
        entry["name"].rstrip("/").rpartition("/")[2]: entry["type"] == "directory"
        for entry in entries
        if entry["name"].strip("/") != path.strip("/")  # an object store's directory marker
    }


def read_byte_range(url: str, start: int, stop: int) -> bytes:
    """Fetch the bytes from `start` to `stop` in one request."""
    with connect_to_url(url) as (file_system, path):
        return bytes(file_system.cat_file(path, start=start, end=stop))


def is_file(location: str) -> bool:
    if not is_url(location):
        return os.path.isfile(location)
    with connect_to_url(location) as (file_system, path):
        try:  # `isfile` would report a failed connection as an absent file
            return bool(file_system.info(path)["type"] == "file")
        except FileNotFoundError:
            return False


def get_file_size(location: str) -> int:
    if not is_url(location):
        return os.path.getsize(location)
    with connect_to_url(location) as (file_system, path):
        return int(file_system.size(path))


def get_file_version(location: str) -> str | None:
    """Return text that changes when the file does, or None if its file system gives none."""
    if not is_url(location):
        status = os.stat(location)
        # A copy can preserve the modification time, but not the time of the status change.
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with connect_to_url(location) as (file_system, path):
        file_system.invalidate_cache()
        info = {key.lower(): value for key, value in file_system.info(path).items()}
    values = [info[key] for key in _VERSION_KEYS if info.get(key)]
    return " ".join(map(str, [info["size"], *values])) if values else None


def download_file(url: str, directory: Path) -> str:
    """Copy `url` to a file of the same name in the new `directory`, and return its path."""
    directory.mkdir()
    path = directory / Path(url).name
    with open_location(url) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target, URL_BUFFER_BYTES)
    return str(path)


class _UrlFile(io.RawIOBase):
    """A file at a URL with its own position, whose failed requests raise InputError.

    fsspec's file objects leak their backend's exceptions through the parsers, and those of
    `memory://` share one position among all threads.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self.size = get_file_size(url)
        self.position = 0
        self.buffer = b""
        self.buffer_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, target: Any) -> int:
        if self.position >= self.size:
            return 0
        offset = self.position - self.buffer_start
        if not 0 <= offset < len(self.buffer):
            # The read-ahead doubles while reads are sequential, so a header is a small request.
            is_sequential = offset == len(self.buffer)
            length = max(min(2 * offset, URL_BUFFER_BYTES) if is_sequential else 0, len(target))
            stop = min(self.position + length, self.size)
            self.buffer = read_byte_range(self.url, self.position, stop)
            self.buffer_start = self.position
            offset = 0
        data = memoryview(self.buffer)[offset : offset + len(target)]
        target[: len(data)] = data
        self.position += len(data)
        return len(data)
