"""Parsed tables in a store. A run keeps them, so that a rerun does not parse unchanged files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from scalable_isomap.data.metadata_columns import MetadataColumns
from scalable_isomap.data.rows import Rows, StoredRows
from scalable_isomap.data.views import PlaceholderRows, concatenate_rows
from scalable_isomap.errors import CorruptChunkError
from scalable_isomap.io.dataset import ReadRequest, compute_read_digest
from scalable_isomap.io.readers.tables.scan import Part
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.run import PARSED
from scalable_isomap.runtime.storage.store import METADATA_KEY, Store


@dataclass(frozen=True)
class ParsedTables:
    """What a dataset needs of a validated scan. Its fields are JSON values."""

    #: All columns of the first file, and whether it names them.
    column_names: Sequence[str]
    has_header: bool
    features: Sequence[str]
    label: str | None
    time: str | None
    row_counts: Sequence[int]
    rates: Sequence[float | None]
    gap_indices: Sequence[int]
    may_have_codes: bool
    notes: Sequence[str]
    feature_parts: Sequence[Part]
    metadata_parts: Sequence[Part]
    metadata_batch_sizes: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class ParsedGroup:
    """The group in a store that holds the arrays of parsed tables."""

    context: ExecutionContext
    store: Store
    path: str
    #: The group is named by a digest of the files and the options, and outlives the fit.
    is_persistent: bool

    @classmethod
    def from_request(cls, request: ReadRequest, paths: Sequence[str]) -> ParsedGroup:
        context = request.context
        run = context.resources.run
        digest = (
            compute_read_digest(paths, request.options, request.is_signal)
            if run and not request.layout
            else None
        )
        if not (run and digest):
            return cls(context, *context.resources.allocate_scratch_path("parsed"), False)
        run.parsed_path = f"{PARSED}/{digest}"
        return cls(context, run.store, run.parsed_path, True)

    def load_result(self, request: ReadRequest) -> ParsedTables | None:
        """Return what an earlier fit saved, or None if that is absent or corrupt."""
        if not self.is_persistent:
            return None
        try:
            fields = (self.store.read_attributes(self.path) or {}).get("result")
            if fields is None:
                return None
            parsed = ParsedTables(**fields)
            arrays = [*self._open_features(parsed), *self._open_metadata(parsed)]
            part_bytes = max(array.nbytes for array in arrays)
            rows = PlaceholderRows((sum(parsed.row_counts), len(parsed.features)), float)
            request.reserve_memory(ResourceEstimate("reading", thread_bytes=2 * part_bytes), rows)
            self.context.map("verifying parsed tables", _verify_part, range(len(arrays)), arrays)
        except CorruptChunkError, TypeError:
            self.context.progress.log_message(f"{self.path} is damaged, and will be recomputed")
            return None
        self.context.progress.log_message("parsing: reused")
        return parsed

    def create_empty(self) -> None:
        self.store.delete_node(self.path)
        self.store.write_group(self.path, {})

    def save_result(self, parsed: ParsedTables) -> None:
        """Record `parsed`, and delete the arrays of tasks that were repeated."""
        used_names = {name for name, _ in (*parsed.feature_parts, *parsed.metadata_parts)}
        for name in set(self.store.list_children(self.path)) - used_names - {METADATA_KEY}:
            self.store.delete_node(f"{self.path}/{name}")
        if self.is_persistent:
            self.store.write_group(self.path, {"result": asdict(parsed)})

    def open_rows(self, parsed: ParsedTables) -> Rows:
        arrays = self._open_features(parsed)
        on_cluster = bool(self.context.resources.cluster)
        if not on_cluster and sum(array.nbytes for array in arrays) <= blocks.BLOCK_BYTES:
            for array in arrays:
                self.context.budget.try_cache_array(array)
        rows = concatenate_rows([StoredRows(array) for array in arrays])
        rows.is_in_memory = not on_cluster  # another cluster may not reach this store
        return rows

    def copy_metadata(self, parsed: ParsedTables) -> MetadataColumns | None:
        if not parsed.metadata_parts:
            return None
        parts = self._open_metadata(parsed)
        return MetadataColumns.from_parts(self.context, parts, parsed.metadata_batch_sizes)

    def _open_features(self, parsed: ParsedTables) -> list[BlockArray]:
        width = len(parsed.features)
        return [self._open_part(name, (size, width), float) for name, size in parsed.feature_parts]

    def _open_metadata(self, parsed: ParsedTables) -> list[BlockArray]:
        return [self._open_part(name, (size,), np.uint8) for name, size in parsed.metadata_parts]

    def _open_part(self, name: str, shape: tuple[int, ...], dtype: type) -> BlockArray:
        return BlockArray(shape, dtype, shape, store=self.store, path=f"{self.path}/{name}")


def _verify_part(arrays: Sequence[BlockArray], index: int) -> None:
    arrays[index].verify_chunks(slice(None))
