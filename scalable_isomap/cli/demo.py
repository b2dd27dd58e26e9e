"""Unroll a generated Swiss roll, and save a plot and a report of it."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from scalable_isomap.cli.flags import add_flags, get_command_options
from scalable_isomap.cli.summary import print_summary
from scalable_isomap.config.settings import Settings

ROW_COUNT = 50_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        dest="output_directory",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="the directory for swiss_roll.png and swiss_roll.html (default: the current one)",
    )
    add_flags(parser, ("overwrite", "verbose"))


def run(arguments: Namespace) -> None:
    start = time.perf_counter()
    from scalable_isomap.data.adapters import as_rows
    from scalable_isomap.datasets import swiss_roll
    from scalable_isomap.io.export import open_atomic_file
    from scalable_isomap.methods.pipeline import fit_model
    from scalable_isomap.report.demo import write_demo_figure
    from scalable_isomap.report.writing import check_report_path, write_report
    from scalable_isomap.runtime.context import open_context

    options = get_command_options(arguments)
    settings = Settings(**options)
    picture = arguments.output_directory / "swiss_roll.png"
    report = arguments.output_directory / "swiss_roll.html"
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    check_report_path(report, settings.overwrite)
    X, truth = swiss_roll(ROW_COUNT)
    with open_context(settings) as context:
        model = fit_model(context, as_rows(X))
        with (
            context.progress.track_step("drawing"),
            open_atomic_file(picture, settings.overwrite) as file,
        ):
            write_demo_figure(file, X, truth[:, 0], model.embedding[:], model.residual_variance)
    write_report(model, report, **options)
    print_summary(model, start, {"picture": picture, "report": report})
