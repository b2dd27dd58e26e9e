"""Every declared option, by name."""

from scalable_isomap.config import commands
from scalable_isomap.config.features import FeatureOptions
from scalable_isomap.config.output import OutputOptions
from scalable_isomap.config.reading import ReadOptions
from scalable_isomap.config.settings import FALSE_ALARM_RATE, Settings

#: The options of a job, by the title of their section in `--help`.
JOB_OPTION_GROUPS = {
    "embedding": Settings.get_options(),
    "reading": ReadOptions.get_options(),
    "features, in the order in which they run": FeatureOptions.get_options(),
    "output": OutputOptions.get_options(),
}
#: The options that are both flags of `embed` and keys of a job file.
JOB_OPTIONS = {name: group[name] for group in JOB_OPTION_GROUPS.values() for name in group}
_COMMAND_OPTIONS = (
    FALSE_ALARM_RATE,
    commands.MIN_SPAN,
    commands.FAIL_ON_NOVEL,
    commands.TOLERANCE,
    commands.MAX_SIZE,
    commands.NEIGHBOR_COUNTS,
    commands.WORKER_COUNT,
    commands.WORKER_MEMORY,
)
OPTIONS = JOB_OPTIONS | {option.name: option for option in _COMMAND_OPTIONS}
