"""What the point cloud formats share: records of named fields, which are decoded in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from scalable_isomap.data.lazy_arrays import MappedArray
from scalable_isomap.data.read_cost import STREAMED, ReadCost
from scalable_isomap.data.spool import Spool
from scalable_isomap.io.dataset import wrap_read_errors
from scalable_isomap.io.readers.containers import Variable
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import ExecutionContext

POSITION_FIELDS = ("x", "y", "z")
#: A value takes about this much as text in a list of lines, and less in any binary form.
VALUE_BYTES = 32


@dataclass(frozen=True)
class PointCloud:
    """The header of a point cloud file."""

    path: str
    point_count: int
    #: The dtype of each field that holds one number for a point.
    fields: Mapping[str, np.dtype[Any]]
    #: Takes a batch size, and yields consecutive points that can be indexed by a field's name.
    iter_batches: Callable[[int], Iterator[Any]]
    #: What decoding a corrupt file raises.
    exception_types: tuple[type[Exception], ...]
    cost: ReadCost = STREAMED

    def list_variables(self, context: ExecutionContext) -> dict[str, Variable]:
        """Return `xyz`, which is the default, `points` with every field, and each field."""

        def describe_fields(names: Sequence[str], **options: Any) -> Variable:
            return Variable(
                (self.point_count, len(names)),
                partial(self._copy_fields, context, names),
                self.cost,
                dimensions=("point", "field"),
                is_local=True,
                column_names=tuple(names),
                **options,
            )

        variables = {name: describe_fields([name], is_data=False) for name in self.fields}
        if set(POSITION_FIELDS) <= set(self.fields):
            variables["xyz"] = describe_fields(POSITION_FIELDS, is_default=True)
        return variables | {"points": describe_fields(list(self.fields))}

    def _copy_fields(
        self, context: ExecutionContext, names: Sequence[str], sample_axis: int
    ) -> MappedArray:
        spool = Spool(context, np.result_type(*map(self.fields.__getitem__, names)), (len(names),))
        batch_size = Blocks.from_row_bytes(0, VALUE_BYTES * len(self.fields)).size
        with wrap_read_errors(self.path, *self.exception_types):
            for points in self.iter_batches(batch_size):
                spool.append(np.column_stack([np.asarray(points[name]) for name in names]))
            if spool.row_count != self.point_count:
                raise ValueError(
                    f"it holds {spool.row_count:,} of the {self.point_count:,} points that its "
                    "header declares"
                )
        return spool.map_array()


def read_header_lines(file: IO[bytes], last_keyword: bytes) -> list[bytes]:
    """Return the lines of a text header, up to the one that starts with `last_keyword`."""
    lines = []
    # A file of another format need not have line breaks, so both sizes are limited.
    for line in islice(iter(partial(file.readline, 2**14), b""), 2**12):
        lines.append(line)
        if line.startswith(last_keyword):
            return lines
    raise ValueError(f"its header has no line {last_keyword.decode()}")


def iter_records(
    path: str, offset: int, dtype: np.dtype[Any], count: int, is_text: bool, batch_size: int
) -> Iterator[Array]:
    """Yield up to `count` records from `offset`, which are packed bytes or one line each."""
    with open(path, "rb") as file:
        file.seek(offset)
        for block in Blocks(count, batch_size):
            size = block.stop - block.start
            if not is_text:
                records = np.fromfile(file, dtype, size)
            elif lines := list(islice(filter(bytes.strip, file), size)):
                records = np.loadtxt(lines, dtype, ndmin=1)
            else:
                return
            yield records
            if len(records) < size:
                return
