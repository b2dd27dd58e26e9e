"""Write a stored run as ONNX or C, for a controller."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from scalable_isomap.cli.flags import add_flag, add_flags, get_command_options
from scalable_isomap.config.commands import MAX_SIZE, TOLERANCE
from scalable_isomap.config.registry import OPTIONS
from scalable_isomap.config.settings import FALSE_ALARM_RATE, Settings
from scalable_isomap.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN.zarr -o FILE [options]"
    parser.add_argument("fitted", metavar="RUN.zarr")
    help = "a .onnx file, or a .c file, which gets a header beside it"
    parser.add_argument("-o", dest="path", required=True, type=Path, metavar="FILE", help=help)
    for option in (TOLERANCE, MAX_SIZE, FALSE_ALARM_RATE):
        add_flag(parser, option)
    add_flag(parser, replace(OPTIONS["overwrite"], help="replace a file with other content"))
    add_flags(parser, ("memory_limit", "n_jobs", "verbose"))


def run(arguments: Namespace) -> None:
    from scalable_isomap.inference.export.writing import ExportOptions, write_model
    from scalable_isomap.methods.storage import load_model
    from scalable_isomap.runtime.context import open_context
    from scalable_isomap.runtime.storage.overlap import is_within_directory
    from scalable_isomap.runtime.storage.store import resolve_local_directory

    path = arguments.path.expanduser()
    run_directory = resolve_local_directory(arguments.fitted)
    if run_directory and is_within_directory(path, run_directory):
        raise InputError(f"{path} is inside the run {run_directory}; choose a path outside it")
    settings = Settings(**get_command_options(arguments))
    options = ExportOptions(
        arguments.tolerance, arguments.max_size, arguments.false_alarm_rate, settings.overwrite
    )
    with open_context(settings) as context:
        summary = write_model(context, load_model(context, arguments.fitted), path, options)
    novelty = "the run's own score"
    if summary.detection_rate is not None:
        novelty = f"approximate; flags {summary.detection_rate:.1%} of clearly novel test points"
    lines = {
        "prototypes": f"{summary.prototype_count:,}",
        "error": f"{summary.error:.2%} of the embedding's radius, on held-out training rows",
        "novelty": novelty,
        "size": f"{summary.size / 1000:,.1f} KB",
        "export": ", ".join(map(str, summary.paths)),
    }
    for title, value in lines.items():
        print(f"{title:<19}{value}")
