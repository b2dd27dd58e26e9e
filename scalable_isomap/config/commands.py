"""The options of single commands. They are not keys of a job file."""

from scalable_isomap.config.options import Option
from scalable_isomap.config.types import Integer, IntegerList, Number, Size, Switch

#: The exit status of `transform --fail-on-novel`. 1 is an error, and 2 an invalid command line.
NOVEL_EXIT_STATUS = 3

#: As an input it is standard input, and as an export standard output.
STANDARD_STREAM = "-"
#: The error of an exported model, as a fraction of the embedding's radius.
DEFAULT_TOLERANCE = 0.01
DEFAULT_MAX_SIZE = "16MB"
#: These override the run's, since new files may be saved differently. The selection of columns
#: cannot change.
NEW_INPUT_OPTIONS = (
    "format",
    "variable",
    "sheet",
    "sample_axis",
    "label_from",
    "missing_values",
    "delimiter",
    "skip_rows",
    "skip_footer",
    "header",
    "decimal",
    "encoding",
    "skip_bad",
    "rate",
    "resize",
)

MIN_SPAN = Option("min_span", 1, Integer(), "minimum number of consecutive novel rows in a span")
FAIL_ON_NOVEL = Option(
    "fail_on_novel",
    False,
    Switch(),
    f"exit with status {NOVEL_EXIT_STATUS} if there is a span of novel rows",
)
NEIGHBOR_COUNTS = Option(
    "ks", None, IntegerList(), "the values of k to try, instead of -k (default: ten from 5 to 30)"
)
TOLERANCE = Option(
    "tolerance",
    DEFAULT_TOLERANCE,
    Number(),
    "the largest root-mean-square error, as a fraction of the embedding's radius",
)
MAX_SIZE = Option("max_size", DEFAULT_MAX_SIZE, Size(), "the largest file size, such as 200KB")
WORKER_COUNT = Option("workers", None, Integer(), "plan for a cluster of this many workers")
WORKER_MEMORY = Option("worker_memory", None, Size(), "each worker's memory limit, such as 8GB")
