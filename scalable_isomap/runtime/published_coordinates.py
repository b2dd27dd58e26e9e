"""The arrays beside a run's embedding, which xarray opens as the coordinates of its rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from scalable_isomap.errors import CorruptChunkError, StoreError
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.sample_coordinates import (
    SampleCoordinates,
    encode_cf_values,
    make_variable_names,
)
from scalable_isomap.runtime.storage.store import METADATA_KEY, Store

#: The attribute that distinguishes a coordinate from an array that a user added to the store.
MARKER_KEY = "scalable_isomap_coordinate"
#: The rows in a chunk, few enough that a chunk of strings stays small.
CHUNK_ROW_COUNT = 2**17


@dataclass(frozen=True)
class StagedCoordinates:
    """Coordinates whose chunks are written, and whose metadata is not yet."""

    store: Store
    dimension: str
    names: list[str]
    earlier_names: list[str]

    def hide_earlier_coordinates(self) -> None:
        """Call it before the embedding is replaced, so that no reader pairs it with stale ones."""
        for name in self.earlier_names:
            self.store.delete_key(f"{name}/{METADATA_KEY}")


def is_coordinate(store: Store, name: str) -> bool:
    """Return whether the root's entry `name` is a coordinate that a run published."""
    with suppress(CorruptChunkError):
        return "." not in name and MARKER_KEY in (store.read_attributes(name) or {})
    return False


@contextmanager
def stage_coordinates(
    store: Store, coordinates: SampleCoordinates, row_count: int
) -> Iterator[StagedCoordinates]:
    """Write the chunks of `coordinates`, and publish them if the block succeeds."""
    children = [name for name in store.list_children() if "." not in name]
    others = [name for name in children if name not in ("embedding", "work")]
    earlier_names = [name for name in others if is_coordinate(store, name)]
    foreign_names = [
        name
        for name in others
        if name not in earlier_names and store.read(f"{name}/{METADATA_KEY}") is not None
    ]
    input_names = coordinates.read_block(slice(0, 1))
    names = make_variable_names([coordinates.dimension, *input_names], foreign_names)
    dimension = names[coordinates.dimension]
    with ExitStack() as stack:
        arrays: dict[str, Any] = {}
        for block in Blocks(row_count if input_names else 0, CHUNK_ROW_COUNT):
            for name, values in coordinates.read_block(block).items():
                values, attributes = encode_cf_values(values)
                if name not in arrays:
                    replacement = store.replace_array(
                        names[name],
                        (row_count,),
                        (min(row_count, CHUNK_ROW_COUNT),),
                        {**coordinates.attributes.get(name, {}), **attributes, MARKER_KEY: True},
                        (dimension,),
                        values.dtype,
                    )
                    arrays[name] = stack.enter_context(replacement)
                arrays[name][block] = values
        staged = StagedCoordinates(store, dimension, [names[n] for n in arrays], earlier_names)
        yield staged
    with suppress(OSError, StoreError):  # without their metadata they are invisible
        for name in set(earlier_names) - set(staged.names):
            store.delete_node(name)
