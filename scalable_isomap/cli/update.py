"""Add the rows of new files to a stored run."""

import time
from argparse import ArgumentParser, Namespace

from scalable_isomap.cli.flags import add_flags, add_inputs, get_command_options
from scalable_isomap.cli.summary import print_summary
from scalable_isomap.config.commands import NEW_INPUT_OPTIONS
from scalable_isomap.config.settings import Settings

_EXECUTION_OPTIONS = ("memory_limit", "n_jobs", "tmp_dir", "verbose")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN.zarr INPUT... [options]"
    parser.add_argument("fitted", metavar="RUN.zarr")
    add_inputs(parser)
    # All rows of a run are labeled in one way.
    format_options = [name for name in NEW_INPUT_OPTIONS if name != "label_from"]
    add_flags(parser, (*_EXECUTION_OPTIONS, *format_options))


def run(arguments: Namespace) -> None:
    start_time = time.perf_counter()
    from scalable_isomap.jobs.updating import update_run

    reading = get_command_options(arguments)
    execution = {name: reading.pop(name) for name in _EXECUTION_OPTIONS if name in reading}
    result = update_run(arguments.inputs, Settings(store=arguments.fitted, **execution), reading)
    print("\n".join(result.notes))
    if result.model:
        print_summary(result.model, start_time, {"run": arguments.fitted})
