"""Estimate the memory and disk space that embed would need, without running it."""

from argparse import ArgumentParser, Namespace

from scalable_isomap.cli.flags import add_flag, add_inputs, add_job_flags, make_job_from_arguments
from scalable_isomap.config.commands import WORKER_COUNT, WORKER_MEMORY


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT... [options]"
    add_inputs(parser)
    add_flag(parser, WORKER_COUNT)
    add_flag(parser, WORKER_MEMORY)
    add_job_flags(parser)


def run(arguments: Namespace) -> None:
    from scalable_isomap.jobs.planning import plan_job

    print(plan_job(make_job_from_arguments(arguments), arguments.workers, arguments.worker_memory))
