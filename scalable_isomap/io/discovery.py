"""Expanding the paths, directories and patterns that a user gives into files of one kind."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from scalable_isomap.config.options import format_option
from scalable_isomap.data.locations import (
    is_file,
    is_url,
    list_url_directory,
    list_url_matches,
    normalize_location,
    redact_location,
)
from scalable_isomap.errors import InputError
from scalable_isomap.io.readers.registry import (
    TypedPath,
    find_format,
    get_format,
    is_zarr_directory,
)


@dataclass(frozen=True)
class Discovery:
    """The files that a command's inputs name."""

    #: Absolute paths or URLs, in natural order.
    files: list[str]
    #: The command's outputs that a directory or pattern also named, and `files` omits.
    skipped_outputs: set[str]


def find_files(inputs: Iterable[Any], format_name: str | None = None) -> list[str]:
    """List the files that `inputs` name, in natural order."""
    return discover_files(inputs, (), format_name).files


def discover_files(
    inputs: Iterable[Any], outputs: Iterable[Any], format_name: str | None = None
) -> Discovery:
    """List the files that `inputs` name. Directories and patterns skip the paths in `outputs`.

    With `format_name`, every file has that format, whatever its extension.
    """
    walker = _Walker(outputs, format_name)
    files = {file for given in inputs for file in _expand_input(os.fspath(given), walker)}
    if not files:
        raise InputError("there is no input; name a file, a directory or a pattern")
    examples = {get_format(file).kind: os.path.basename(file) for file in files}
    if len(examples) > 1:
        raise InputError(
            f"{' and '.join(sorted(examples.values()))} are different kinds of input; "
            "give files of one kind, as with a pattern such as 'data/*.csv'"
        )
    ordered = sorted(files, key=lambda file: (_make_natural_sort_key(file), file))
    return Discovery(ordered, walker.skipped_outputs)


class _Walker:
    """Lists the files of known formats below a path, except a command's existing outputs."""

    def __init__(self, outputs: Iterable[Any], format_name: str | None) -> None:
        self.format_name = format_name
        #: Each output, with its file name between separators.
        outputs = list(map(os.fspath, outputs))
        self.outputs = {
            path: os.sep + os.path.basename(os.path.abspath(path)) + os.sep
            for path in outputs
            if os.path.exists(path)
        }
        self.output_urls = set(filter(is_url, outputs))
        self.skipped_outputs: set[str] = set()

    def iter_files(self, path: str) -> Iterator[str]:
        if output := self._match_output(path):
            self.skipped_outputs.add(output)
        elif os.path.isdir(path) and not is_zarr_directory(path):
            for name in os.listdir(path):
                if not _is_hidden(name):
                    yield from self.iter_files(os.path.join(path, name))
        elif path_with_format := self._select_file(path):
            yield path_with_format

    def iter_urls(self, url: str, is_directory: bool) -> Iterator[str]:
        if output := next((o for o in self.output_urls if f"{url}/".startswith(f"{o}/")), None):
            self.skipped_outputs.add(output)
        elif is_directory and not is_zarr_directory(url):
            for name, is_subdirectory in list_url_directory(url).items():
                if not _is_hidden(name):
                    yield from self.iter_urls(f"{url}/{name}", is_subdirectory)
        elif url_with_format := self._select_file(url):
            yield url_with_format

    def apply_format(self, path: str) -> str:
        return TypedPath.from_format_name(path, self.format_name) if self.format_name else path

    def _select_file(self, path: str) -> str | None:
        """Return `path` if it has a format, and is not the lock file of an open workbook."""
        path = self.apply_format(path)
        return path if find_format(path) and not os.path.basename(path).startswith("~$") else None

    def _match_output(self, path: str) -> str | None:
        """Return the output that `path` is or lies in, if any."""
        for output, name in self.outputs.items():
            # Comparing names first saves a system call for each of a million images.
            parent, is_found, _ = (path + os.sep).rpartition(name)
            candidate = parent + name[:-1]
            if is_found and os.path.exists(candidate) and os.path.samefile(candidate, output):
                return output
        return None


def _expand_input(given: str, walker: _Walker) -> list[str]:
    """List the files that one path, directory or pattern names."""
    location = normalize_location(given)
    is_remote = is_url(location)
    if is_file(location) or is_zarr_directory(location):
        location = walker.apply_format(location)
        get_format(location)  # a file that is named explicitly is never skipped
        return [location]
    files = _match_url(location, walker) if is_remote else _match_path(given, walker)
    given = redact_location(given)
    if files is None:
        raise InputError(f"{given} does not exist, and matches no file; check the path")
    if not files and walker.skipped_outputs:
        raise InputError(
            f"{given} names no file but {min(walker.skipped_outputs)}, which cannot be both "
            "an input and an output; choose another path"
        )
    if not files:
        raise InputError(
            f"{given} holds no file of a known format; check the path, or give "
            f"{format_option('format')}"
        )
    files = [file for file in files if not get_format(file).is_incidental] or files
    # A directory of images often has a few text files as well, such as lists of labels.
    images = [file for file in files if get_format(file).kind == "images"]
    return images if 2 * len(images) > len(files) else files


def _match_path(given: str, walker: _Walker) -> list[str] | None:
    """List the files below a directory or a pattern's matches. None if nothing matches."""
    path = os.path.expanduser(given.removeprefix("file://"))
    # Windows shells and job files leave patterns to the program.
    matches = [path] if os.path.isdir(path) else glob.glob(path, recursive=True)
    files = [file for match in matches for file in walker.iter_files(os.path.abspath(match))]
    return files if matches else None


def _match_url(pattern: str, walker: _Walker) -> list[str] | None:
    matches = list_url_matches(pattern)
    files = [file for match in matches.items() for file in walker.iter_urls(*match)]
    return files if matches else None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _make_natural_sort_key(path: str) -> str:
    """Return a key that sorts run2 before run10, by prefixing each number with its length.

    As one short string each, the keys of a million images stay small.
    """
    tokens = re.split(r"(\d+)", path.lower().replace(os.sep, "/").replace("/", "\0"))
    numbers = (str(int(digits)) for digits in tokens[1::2])
    tokens[1::2] = [f"{len(number):02}{number}" for number in numbers]
    return "".join(tokens)
