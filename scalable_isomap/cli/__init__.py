"""The scalable-isomap command.

A subcommand is a module in COMMANDS with a docstring, `add_arguments(parser)` and
`run(arguments)`. It imports NumPy and its dependents inside `run`, so that `--help` is instant.
"""

import argparse
import atexit
import errno
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from scalable_isomap import __version__
from scalable_isomap.cli import (
    compile,
    demo,
    embed,
    export_model,
    outliers,
    plan,
    report,
    run,
    transform,
    tune,
    update,
)
from scalable_isomap.config.interface import Interface, use_interface
from scalable_isomap.config.options import format_option
from scalable_isomap.errors import EmbeddingWarning, ScalableIsomapError

COMMANDS = (
    embed,
    transform,
    update,
    outliers,
    export_model,
    run,
    plan,
    tune,
    report,
    demo,
    compile,
)
#: The shell's exit status for SIGINT.
INTERRUPTED_EXIT_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return the exit status."""
    with use_interface(Interface.COMMAND_LINE):
        arguments = build_parser().parse_args(argv)
        if argv is None:  # the command owns the process
            # Imports create a million long-lived objects, and collecting them takes two seconds.
            gc.set_threshold(200_000)
            atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # The encoding of a Windows pipe may lack a character of a column name.
            sys.stdout.reconfigure(errors="replace")
        return _run_command(arguments)


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser, with a subparser for each module in COMMANDS."""
    parser = argparse.ArgumentParser(
        prog="scalable-isomap", description="Isomap, LLE and their relatives, from files."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        subparser = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _run_command(arguments: argparse.Namespace) -> int:
    """Run a subcommand, print any expected error as one line, and return the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", EmbeddingWarning)
            warnings.showwarning = _print_warning
            arguments.run(arguments)
    except ScalableIsomapError as error:
        _print_error(str(error))
    except OSError as error:
        _print_error(_describe_os_error(error))
    except MemoryError:
        _print_error(f"out of memory; set {format_option('memory_limit')} to the free memory")
    except KeyboardInterrupt:
        _print_error("interrupted; run the same command again to resume")
        return INTERRUPTED_EXIT_STATUS
    else:
        return 0
    return 1


def _describe_os_error(error: OSError) -> str:
    prefix = f"{error.filename}: " if error.filename else ""
    hint = "check the path and its permissions"
    if error.errno == errno.ENOSPC:
        hint = (
            f"free some disk space or choose another {format_option('tmp_dir')}, "
            "then run the same command again"
        )
    return f"{prefix}{error.strerror or error}; {hint}"


def _print_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _print_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
