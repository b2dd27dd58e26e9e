"""Reading, writing, listing and deleting keys, in a local directory or at an fsspec URL.

Both backends write a key atomically, and treat every path literally.
"""

import glob
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.storage import FsspecStore, LocalStore

from scalable_isomap.errors import StoreError

#: What a file system raises for a key or a directory that does not exist.
_NOT_FOUND_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


class LocalBackend:
    """The keys below a local directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.zarr_store = LocalStore(directory)

    def read(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if it does not exist."""
        with suppress(*_NOT_FOUND_ERRORS):
            return (self.directory / key).read_bytes()
        return None

    def write(self, key: str, value: bytes) -> None:
        self.zarr_store.set_sync(key, cpu.Buffer.from_bytes(value))

    def copy_key(self, source_key: str, target_key: str) -> None:
        source = self.directory / source_key
        target = self.directory / target_key
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.hardlink_to(source)  # safe, since a write replaces a file and never changes it
        except OSError:  # the file system has no hard links
            shutil.copyfile(source, target)

    def list_children(self, path: str) -> list[str]:
        with suppress(*_NOT_FOUND_ERRORS):
            return [child.name for child in (self.directory / path).iterdir()]
        return []

    def delete_key(self, key: str) -> None:
        with suppress(*_NOT_FOUND_ERRORS):
            (self.directory / key).unlink()

    def delete_tree(self, path: str) -> None:
        with suppress(*_NOT_FOUND_ERRORS):
            shutil.rmtree(self.directory / path)


class UrlBackend:
    """The keys below an fsspec URL. A request that fails raises StoreError."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url = url
        try:
            self.file_system, self.root = fsspec.url_to_fs(url)
            self.zarr_store = _ErrorWrappingStore.from_url(url)
        except (ImportError, ValueError) as error:
            raise StoreError(f"cannot open {url}: {error}") from error

    def read(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if it does not exist."""
        with _wrap_request_errors(self.url), suppress(*_NOT_FOUND_ERRORS):
            return bytes(self.file_system.cat_file(f"{self.root}/{key}"))
        return None

    def write(self, key: str, value: bytes) -> None:
        with _wrap_request_errors(self.url):
            self.file_system.pipe_file(f"{self.root}/{key}", value)

    def copy_key(self, source_key: str, target_key: str) -> None:
        if (value := self.read(source_key)) is None:
            raise FileNotFoundError(source_key)
        self.write(target_key, value)

    def list_children(self, path: str) -> list[str]:
        directory = f"{self.root}/{path}".rstrip("/")
        self.file_system.invalidate_cache()  # Zarr and the workers write through other instances
        with _wrap_request_errors(self.url), suppress(*_NOT_FOUND_ERRORS):
            entries = self.file_system.ls(directory, detail=False)
            names = {entry.removeprefix(directory).strip("/") for entry in entries}
            return sorted(names - {""})
        return []

    def delete_key(self, key: str) -> None:
        with _wrap_request_errors(self.url), suppress(*_NOT_FOUND_ERRORS):
            self.file_system.rm_file(f"{self.root}/{key}")

    def delete_tree(self, path: str) -> None:
        directory = f"{self.root}/{path}"
        self.file_system.invalidate_cache()
        with _wrap_request_errors(self.url), suppress(*_NOT_FOUND_ERRORS):
            # `rm` deletes in batches, but expands `[`, `*` and `?` into other stores' keys.
            if glob.escape(directory) == directory:
                self.file_system.rm(directory, recursive=True)
                return
            for file in self.file_system.find(directory):
                self.file_system.rm_file(file)


class _ErrorWrappingStore(FsspecStore):
    """A Zarr store whose failed requests raise StoreError."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Buffer | None:
        with _wrap_request_errors(self.path):
            return await super().get(key, *args, **kwargs)

    async def set(self, key: str, *args: Any, **kwargs: Any) -> None:
        with _wrap_request_errors(self.path):
            await super().set(key, *args, **kwargs)

    async def exists(self, key: str) -> bool:
        with _wrap_request_errors(self.path):
            return await super().exists(key)


@contextmanager
def _wrap_request_errors(location: str) -> Iterator[None]:
    """Convert the exception of a failed fsspec request into StoreError.

    Each client library has exception types of its own, and botocore's are not OSError, so only
    the request itself may run inside this block.
    """
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise StoreError(
            f"a request to the store {location} failed ({type(error).__name__}: {error}); "
            "check the connection and the permissions, then run it again"
        ) from error
