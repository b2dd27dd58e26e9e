"""Write one HTML file that assesses and plots stored runs."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from scalable_isomap.cli.flags import add_flag, add_flags, get_command_options
from scalable_isomap.config.commands import NEW_INPUT_OPTIONS
from scalable_isomap.config.registry import OPTIONS
from scalable_isomap.config.settings import FALSE_ALARM_RATE
from scalable_isomap.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN.zarr... -o FILE.html [--new INPUT...] [options]"
    parser.add_argument("runs", nargs="+", metavar="RUN.zarr", help="runs on the same input")
    parser.add_argument(
        "-o",
        dest="output_path",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="the file to write (default: report.html)",
    )
    add_flag(parser, replace(OPTIONS["overwrite"], help="replace a file that is not a report"))
    add_flags(parser, ("memory_limit", "n_jobs", "tmp_dir", "verbose"))
    new_rows = parser.add_argument_group("new rows")
    new_rows.add_argument(
        "--new",
        dest="new_inputs",
        nargs="+",
        action="extend",
        metavar="INPUT",
        help="overlay the rows of these files, directories or patterns, with their novelty",
    )
    add_flag(new_rows, FALSE_ALARM_RATE)
    add_flags(new_rows, NEW_INPUT_OPTIONS)


def run(arguments: Namespace) -> None:
    options = get_command_options(arguments)
    read_overrides = {name: options.pop(name) for name in NEW_INPUT_OPTIONS if name in options}
    if arguments.new_inputs:
        from scalable_isomap.jobs.reporting import report_new_files

        lines = report_new_files(
            arguments.runs,
            arguments.new_inputs,
            arguments.output_path,
            options,
            read_overrides,
            arguments.false_alarm_rate,
        )
    elif read_overrides:
        flag = OPTIONS[next(iter(read_overrides))].flags[-1]
        raise InputError(f"{flag} applies only to the files of --new; remove it, or name those")
    else:
        from scalable_isomap.report import write_report

        lines = write_report(arguments.runs, arguments.output_path, **options)
    print(*lines, f"report: {arguments.output_path}", sep="\n")
