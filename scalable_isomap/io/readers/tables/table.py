"""The interface of a file of named columns that is read in batches."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from scalable_isomap.data.locations import get_file_size
from scalable_isomap.data.read_cost import ReadCost
from scalable_isomap.io.dataset import get_file_name


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table."""

    #: An Arrow array for each column name.
    columns: dict[str, Any]
    #: Each row's line in a text file, from 1.
    line_numbers: Sequence[int] = ()

    @classmethod
    def from_arrow(cls, table: Any, line_numbers: Sequence[int] = ()) -> Batch:
        arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
        return cls(dict(zip(table.column_names, arrays, strict=True)), line_numbers)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


class Table(ABC):
    """A file of columns, or a segment of one. A column without a name has its number from 1.

    It is pickled for a worker, so it should hold no open file.
    """

    column_names: list[str]
    #: The columns that the file marks as the index of a data frame.
    index_names: Sequence[str] = ()
    #: The columns whose cells are lists or structs, which cannot be read.
    nested_names: Sequence[str] = ()
    #: The lines below the last row of a text file, once it has been read to the end.
    footer_line_count = 0
    has_header = True
    has_decimal_commas = False
    #: The file's schema states which columns are numeric.
    is_typed = False
    #: Exact for Parquet, and extrapolated from the file size for text.
    estimated_row_count: int
    #: This is a segment other than the first of its file.
    is_continuation = False
    #: What to add to a segment's line numbers, once `align_after` has found its first line.
    line_offset = 0
    #: The columns that are expected to hold only numbers, and whose text is not needed.
    numeric_names: Collection[str] = ()
    #: Only the first batch will be used.
    is_preview = False

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = get_file_name(path)
        #: The amount of parsing, by which files are divided among tasks.
        self.size_bytes = get_file_size(path)

    @abstractmethod
    def estimate_cost(self, names: Sequence[str]) -> ReadCost:
        """Estimate, as `read_bytes`, the peak memory of reading and converting these columns."""

    @abstractmethod
    def read_batches(self, names: Sequence[str]) -> Generator[Batch]:
        """Yield nonempty batches of the columns `names`."""

    def copy_for_reading(self, numeric_names: Collection[str], is_preview: bool) -> Self:
        """Return a copy that holds the state of one read."""
        table = copy.copy(self)
        table.numeric_names = numeric_names
        table.is_preview = is_preview
        return table

    def split(self, segment_bytes: int) -> list[Table]:
        """Return consecutive segments of about `segment_bytes`, if the format allows that."""
        return [self]

    def align_after(self, previous: Self, needs_line_numbers: bool) -> Table | None:
        """Return a segment to read instead, unless this one started where `previous` ended."""
        return None

    def extend(self, segment: Self) -> None:  # noqa: B027  (few formats have such state)
        """Add what the read of the next segment recorded for `describe_skipped_lines`."""

    def describe_skipped_lines(self) -> list[str]:
        """Return summary notes on the lines that the last read did not yield as rows."""
        return []
