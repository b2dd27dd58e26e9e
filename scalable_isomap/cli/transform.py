"""Embed the rows of new files with a stored run, and flag the novel ones."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from scalable_isomap.cli.flags import add_flag, add_flags, add_inputs, get_command_options
from scalable_isomap.cli.imports import exempt_imports_from_collection
from scalable_isomap.config.commands import (
    FAIL_ON_NOVEL,
    MIN_SPAN,
    NEW_INPUT_OPTIONS,
    NOVEL_EXIT_STATUS,
    STANDARD_STREAM,
)
from scalable_isomap.config.settings import FALSE_ALARM_RATE, Settings
from scalable_isomap.errors import InputError

#: The shell's exit status for SIGPIPE.
BROKEN_PIPE_EXIT_STATUS = 141
_EXECUTION_OPTIONS = ("memory_limit", "n_jobs", "tmp_dir", "client", "overwrite", "verbose")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN.zarr INPUT... -o FILE [options]"
    parser.epilog = "With - as INPUT, each row or window of standard input is written as it ends."
    parser.add_argument("fitted", metavar="RUN.zarr")
    add_inputs(parser)
    help = "a .csv, .parquet, .nc, .npy or .mat file for the new rows, or - for standard output"
    parser.add_argument("-o", "--export", required=True, type=Path, metavar="FILE", help=help)
    add_flags(parser, (*_EXECUTION_OPTIONS, *NEW_INPUT_OPTIONS))
    novelty = parser.add_argument_group("novelty")
    for option in (FALSE_ALARM_RATE, MIN_SPAN, FAIL_ON_NOVEL):
        add_flag(novelty, option)


def run(arguments: Namespace) -> None:
    with exempt_imports_from_collection():
        from scalable_isomap.jobs.transforming import NoveltyCriteria, transform_files

    reading = get_command_options(arguments)
    export = reading.pop("export").expanduser()
    settings = Settings(
        **{name: reading.pop(name) for name in _EXECUTION_OPTIONS if name in reading}
    )
    criteria = NoveltyCriteria(arguments.false_alarm_rate, arguments.min_span)
    try:
        if STANDARD_STREAM not in arguments.inputs:
            result = transform_files(
                arguments.fitted, arguments.inputs, export, settings, reading, criteria
            )
        elif len(arguments.inputs) == 1:
            from scalable_isomap.jobs.streaming import transform_standard_input

            result = transform_standard_input(arguments.fitted, export, settings, reading, criteria)
        else:
            raise InputError("give either files or - for standard input, not both")
    except BrokenPipeError:  # the consumer has ended, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        raise SystemExit(BROKEN_PIPE_EXIT_STATUS) from None
    summary_file = sys.stderr if str(export) == STANDARD_STREAM else sys.stdout
    print("\n".join(result.notes), file=summary_file)
    if arguments.fail_on_novel and result.span_count:
        raise SystemExit(NOVEL_EXIT_STATUS)
