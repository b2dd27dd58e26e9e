"""Rank a stored run's own files and spans by how anomalous they are."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from scalable_isomap.cli.flags import add_flag, add_flags, get_command_options
from scalable_isomap.config.commands import MIN_SPAN
from scalable_isomap.config.settings import Settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN.zarr [options]"
    parser.add_argument("fitted", metavar="RUN.zarr")
    add_flag(parser, replace(MIN_SPAN, help="minimum number of consecutive outliers in a span"))
    add_flags(parser, ("memory_limit", "n_jobs", "tmp_dir", "verbose"))


def run(arguments: Namespace) -> None:
    from scalable_isomap.jobs.ranking import rank_outliers

    settings = Settings(**get_command_options(arguments))
    print("\n".join(rank_outliers(arguments.fitted, settings, arguments.min_span)))
