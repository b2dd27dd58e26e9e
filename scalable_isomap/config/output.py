"""The options that select a job's output files."""

from dataclasses import dataclass

from scalable_isomap.config.options import OptionGroup, declare_option
from scalable_isomap.config.types import FilePath


@dataclass(frozen=True)
class OutputOptions(OptionGroup):
    """The files that a job writes in addition to its store."""

    export: str | None = declare_option(
        None, FilePath(), "a .csv, .parquet, .nc, .npy or .mat file for the embedding"
    )
