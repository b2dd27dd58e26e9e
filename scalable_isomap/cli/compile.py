"""Compile the kernels now and cache them, as for a container image or a read-only install."""

import time
from argparse import ArgumentParser, Namespace

from scalable_isomap.cli.flags import add_flags, get_command_options


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, ("verbose",))


def run(arguments: Namespace) -> None:
    from scalable_isomap.jobs.compiling import compile_kernels

    start = time.perf_counter()
    compile_kernels(get_command_options(arguments)["verbose"])
    print(f"compiled in {time.perf_counter() - start:.0f} s")
