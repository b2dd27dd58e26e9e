"""Try several neighbor counts on one search, or all methods on one graph, and recommend one."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from scalable_isomap.cli.flags import add_flag, add_inputs, make_job_from_arguments
from scalable_isomap.config.commands import NEIGHBOR_COUNTS
from scalable_isomap.config.methods import METHOD_PACKAGES
from scalable_isomap.config.registry import JOB_OPTION_GROUPS, JOB_OPTIONS
from scalable_isomap.config.types import Choice
from scalable_isomap.errors import InputError

METHOD = replace(
    JOB_OPTIONS["method"],
    value_type=Choice(*METHOD_PACKAGES, "all"),
    help="the embedding method; 'all' compares the methods at one -k",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT... [--ks K,K,... | --method all] [options]"
    add_inputs(parser)
    add_flag(parser, NEIGHBOR_COUNTS)
    options = {**JOB_OPTIONS, METHOD.name: METHOD}
    for title, names in JOB_OPTION_GROUPS.items():
        group = parser.add_argument_group(title)
        for name in names:
            add_flag(group, options[name])


def run(arguments: Namespace) -> None:
    from scalable_isomap.jobs.tuning import compare_job_methods, tune_job

    result: object
    if getattr(arguments, "method", None) == "all":
        if arguments.ks is not None:
            raise InputError("--method all compares the methods on one graph; replace --ks by -k")
        del arguments.method
        result, notes = compare_job_methods(make_job_from_arguments(arguments))
    else:
        result, notes = tune_job(make_job_from_arguments(arguments), arguments.ks)
    print(*notes, result, sep="\n")
