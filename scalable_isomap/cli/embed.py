"""Embed files, and save the run in a store."""

from argparse import ArgumentParser, Namespace

from scalable_isomap.cli.flags import add_inputs, add_job_flags, make_job_from_arguments
from scalable_isomap.cli.summary import run_and_summarize


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT... -o RUN.zarr [options]"
    add_inputs(parser)
    add_job_flags(parser)


def run(arguments: Namespace) -> None:
    run_and_summarize(make_job_from_arguments(arguments))
