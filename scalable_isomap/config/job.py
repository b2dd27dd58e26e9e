"""A job: input files and options, from flags or from a TOML job file."""

import difflib
import glob
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.config.interface import format_literal
from scalable_isomap.config.output import OutputOptions
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.config.registry import JOB_OPTIONS
from scalable_isomap.config.settings import Settings
from scalable_isomap.config.types import FilePath
from scalable_isomap.errors import InputError

#: A job file may spell an option as its name or as any of its flags.
_OPTION_NAMES_BY_KEY = {"input": "input"} | {
    key.lstrip("-").replace("-", "_"): name
    for name, option in JOB_OPTIONS.items()
    for key in (name, *option.flags)
}


@dataclass(frozen=True)
class Job:
    """The input paths or patterns of a command, and its validated options."""

    inputs: tuple[str, ...]
    settings: Settings
    reading: ReadOptions
    features: FeatureOptions
    output: OutputOptions


def make_job(inputs: Sequence[str], values: Mapping[str, Any]) -> Job:
    """Return the job with the option `values`, by name, and the defaults of the other options."""

    def make_group(group: Any) -> Any:
        return group(**{f.name: values[f.name] for f in fields(group) if f.name in values})

    return Job(
        inputs=tuple(inputs),
        settings=make_group(Settings),
        reading=make_group(ReadOptions),
        features=make_group(FeatureOptions),
        output=make_group(OutputOptions),
    )


def read_job(path: Path, overrides: Mapping[str, Any]) -> Job:
    """Return the job in the TOML file `path`, with `overrides` replacing the file's values.

    Paths in the file are relative to its directory.
    """
    values = _normalize_keys(_read_toml(path), path)
    inputs = values.pop("input", None)
    inputs = inputs if isinstance(inputs, list) else [inputs]
    if not inputs or not all(map(FilePath().is_valid, inputs)):
        raise InputError(f'{path} names no input; add a line such as input = "data/*.csv"')
    for name, value in values.items():
        value_type = JOB_OPTIONS[name].value_type
        if isinstance(value_type, FilePath) and value_type.is_valid(value) and "://" not in value:
            values[name] = str(path.parent / _expand_path(value))
    return make_job(
        [_resolve_input(pattern, path.parent) for pattern in inputs],
        {"verbose": True, **values, **overrides},
    )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        # The repr shows invisible characters, such as a pasted no-break space.
        line = error.doc.split("\n")[error.lineno - 1]
        raise InputError(
            f"{path} is not valid TOML: {error}: {line!r}; write key = value, with text in "
            "straight quotes, Windows paths in single quotes, and true or false in lowercase"
        ) from error


def _normalize_keys(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return the values of the job file `path` by option name. An option may have only one key."""
    keys_by_name: dict[str, str] = {}
    for key in table:
        first_key = keys_by_name.setdefault(_get_option_name(key, path), key)
        if first_key != key:
            raise InputError(f'"{first_key}" and "{key}" in {path} are one option; remove one')
    return {name: table[key] for name, key in keys_by_name.items()}


def _get_option_name(key: str, path: Path) -> str:
    normalized_key = key.replace("-", "_")
    if normalized_key in _OPTION_NAMES_BY_KEY:
        return _OPTION_NAMES_BY_KEY[normalized_key]
    similar_keys = difflib.get_close_matches(normalized_key.lower(), _OPTION_NAMES_BY_KEY, n=1)
    hint = "the keys are the options of `embed --help`"
    if similar_keys:
        hint = f'did you mean "{similar_keys[0]}"?'
    raise InputError(f'{path} has an unknown key "{key}"; {hint}')


def _expand_path(text: str) -> str:
    """Expand "~" in a job file's path, and refuse one whose backslashes were read as escapes."""
    if any(character < " " for character in text):
        raise InputError(
            f"the path {format_literal(text)} contains a control character, because a backslash "
            "in double quotes starts a TOML escape; put the path in single quotes"
        )
    return os.path.expanduser(text)


def _resolve_input(pattern: str, job_directory: Path) -> str:
    """Return the path or glob `pattern`, which is relative to `job_directory`, as a usable one."""
    pattern = _expand_path(pattern)
    if "://" in pattern:
        return pattern
    literal_path = job_directory / pattern
    if literal_path.exists():
        return str(literal_path)
    # Brackets in the directory's name are not part of the pattern.
    return str(Path(glob.escape(str(job_directory)), pattern))
