"""Run a TOML job file. An option on the command line overrides the file's."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from scalable_isomap.cli.flags import add_job_flags, get_explicit_options
from scalable_isomap.cli.summary import run_and_summarize
from scalable_isomap.config.interface import Interface, use_interface
from scalable_isomap.config.job import read_job


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s JOB.toml [options]"
    parser.add_argument("job", type=Path, metavar="JOB.toml")
    add_job_flags(parser)


def run(arguments: Namespace) -> None:
    with use_interface(Interface.JOB_FILE):
        run_and_summarize(read_job(arguments.job, get_explicit_options(arguments)))
