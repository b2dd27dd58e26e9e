"""argparse flags that are generated from option declarations."""

import argparse
from collections.abc import Iterable
from functools import partial
from typing import Any

from scalable_isomap.config.job import Job, make_job
from scalable_isomap.config.options import Option
from scalable_isomap.config.registry import JOB_OPTION_GROUPS, JOB_OPTIONS
from scalable_isomap.config.types import Switch

type FlagContainer = argparse.ArgumentParser | argparse._ArgumentGroup


def add_inputs(parser: argparse.ArgumentParser) -> None:
    """Add the positional arguments that name the input files."""
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, directories or patterns, as paths or URLs",
    )


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of every job option, in one section of `--help` for each group."""
    for title, options in JOB_OPTION_GROUPS.items():
        add_flags(parser.add_argument_group(title), options)


def add_flags(parser: FlagContainer, names: Iterable[str]) -> None:
    """Add the flags of the job options `names`."""
    for name in names:
        add_flag(parser, JOB_OPTIONS[name])


def add_flag(parser: FlagContainer, option: Option) -> None:
    """Add the flags of `option`.

    A job option that is not given is absent from the parsed arguments, so that it does not
    override a job file. Any other option has its default.
    """
    default = argparse.SUPPRESS if option.name in JOB_OPTIONS else option.default
    add_argument = partial(parser.add_argument, dest=option.name, default=default)
    if option.negative_flags:
        add_argument(*option.negative_flags, action="store_false", help=f"do not {option.help}")
        add_argument(*option.flags, action="store_true", help=f"{option.help} (the default)")
    elif isinstance(option.value_type, Switch):
        add_argument(*option.flags, action="store_true", help=option.help)
    else:
        default_note = "" if option.default is None else f" (default: {option.default})"
        add_argument(
            *option.flags,
            type=partial(_parse_flag_value, option),
            metavar=option.value_type.metavar,
            help=(option.help + default_note).replace("%", "%%"),
        )


def get_explicit_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the job options that were given on the command line, by name."""
    return {name: value for name, value in vars(arguments).items() if name in JOB_OPTIONS}


def get_command_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the explicit options, with `verbose` on unless --quiet was given."""
    return {"verbose": True, **get_explicit_options(arguments)}


def make_job_from_arguments(arguments: argparse.Namespace) -> Job:
    """Return the job that the parsed command line describes."""
    return make_job(arguments.inputs, get_command_options(arguments))


def _parse_flag_value(option: Option, text: str) -> Any:
    try:
        return option.parse_text(text)
    except ValueError:
        message = f"must be {option.value_type.description}, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None
