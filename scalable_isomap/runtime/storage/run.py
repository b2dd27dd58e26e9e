"""A persistent run: its format version, its published embedding, and the groups of its stages."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scalable_isomap.config.options import format_option
from scalable_isomap.config.registry import OPTIONS
from scalable_isomap.errors import CorruptChunkError, InputError, StoreError
from scalable_isomap.runtime.arrays import BlockArray, choose_chunk_shape
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.published_coordinates import is_coordinate, stage_coordinates
from scalable_isomap.runtime.sample_coordinates import AXIS_DIMENSION, SampleCoordinates
from scalable_isomap.runtime.storage.lock import LOCK_PATH, create_lock
from scalable_isomap.runtime.storage.schema import FORMAT_VERSION
from scalable_isomap.runtime.storage.store import EMBEDDING, METADATA_KEY, SOURCE_KEY, Store

#: The root group's attribute that holds the format.
FORMAT_KEY = "scalable_isomap_format"
#: The group with one subgroup of stages for each input digest.
WORK = "work"
#: The group of arrays that only the running fit needs.
SCRATCH = f"{WORK}/scratch"
#: The group of parsed tables or decoded images, with a subgroup for each digest of their files.
PARSED = f"{WORK}/parsed"
#: A failed cleanup must not change a fit's outcome. The next fit deletes what is left.
_CLEANUP_ERRORS = (OSError, StoreError)


class Run:
    """The layout of a store that the user keeps."""

    def __init__(self, location: Any) -> None:
        self.store = Store(location)
        self.lock = create_lock(self.store)
        #: The group of the current input's stages. Empty until `start_input`.
        self.input_path = ""
        #: The group of the files that this fit has parsed or reused, if any.
        self.parsed_path = ""
        #: The arrays of finished stages whose every chunk this fit has written or verified.
        self.verified_paths: set[str] = set()
        #: What a command records of its job, which is published as the attribute `job`.
        self.job_attributes: dict[str, Any] = {}
        #: The coordinates of the input's rows, which are published beside the embedding.
        self.sample_coordinates = SampleCoordinates()

    def exists(self) -> bool:
        """Whether the location holds a run, finished or not, even one with a corrupt root."""
        try:
            return self._read_format() is not None
        except CorruptChunkError:
            return True

    def read_result(self) -> dict[str, Any]:
        """Read the published embedding's attributes, or raise StoreError if there are none."""
        if self._read_format() is None:
            raise StoreError(f"there is no stored run at {self.store.url}; check the path")
        attributes = self.store.read_attributes(EMBEDDING)
        if attributes is None:
            raise StoreError(
                f"the run in {self.store.url} is not finished; run the same command or fit again "
                "to resume it"
            )
        return attributes

    def find_result(self) -> dict[str, Any] | None:
        """Read the published embedding's attributes. None if they are missing or corrupt."""
        try:
            return self.store.read_attributes(EMBEDDING)
        except CorruptChunkError:
            return None

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Create the store or repair its metadata, and lock it against other runs."""
        directory = self.store.directory
        is_new_directory = bool(directory and not directory.exists())
        is_new = not self.exists()
        if is_new:
            self._check_location_is_empty()
            self._write_root()
        should_delete = False
        try:
            with self.lock:
                self._repair_layout()
                # Another run may have used the store between its creation and the lock.
                is_new = is_new and not self._list_input_digests()
                self.store.delete_node(SCRATCH)
                earlier_parsed = self.store.list_children(PARSED)
                failure = None
                try:
                    yield
                except BaseException as error:
                    failure = error
                    raise
                finally:
                    with suppress(*_CLEANUP_ERRORS):
                        self.lock.check_ownership()
                        should_delete = is_new and self._has_nothing_to_resume(failure)
                        self.store.delete_node(SCRATCH)
                        if isinstance(failure, InputError | StoreError) and not self.input_path:
                            self._delete_parsed_except(earlier_parsed)  # the input was refused
                    del failure  # its traceback refers to this frame
        finally:
            if should_delete:
                self._delete_store(is_new_directory)

    def start_input(self, digest: str, overwrite: bool) -> None:
        """Start or resume work on the input with this `digest`."""
        self.lock.check_ownership()
        result = self.find_result()
        if result and result["input"] != digest and not overwrite:
            raise StoreError(
                f"{self.store.url} holds a finished run {self._describe_difference(result)}; "
                f"choose another path, or replace it with {format_option('overwrite', True)}"
            )
        self.input_path = f"{WORK}/{digest}"
        self._delete_inputs_except(digest, result["input"] if result else digest)
        self._delete_parsed_except([self.parsed_path.removeprefix(f"{PARSED}/")])
        self.store.write_group(self.input_path, {})

    def open_stage(self, name: str) -> str:
        """Return the path of the stage `name`, and create its group if it has none.

        The path has a random suffix, so that a model never reads a stage that was recomputed
        after the model was loaded.
        """
        for child in self.store.list_children(self.input_path):
            if child.startswith(f"{name}-"):
                return f"{self.input_path}/{child}"
        path = f"{self.input_path}/{name}-{uuid.uuid4().hex[:8]}"
        self.store.write_group(path, {})
        return path

    def finish_stage(self, stage_path: str, result: Any, array_paths: set[str]) -> None:
        """Record a stage's encoded `result`, then delete its arrays outside `array_paths`."""
        self.lock.check_ownership()
        self.store.write_group(stage_path, {"result": result})
        self.verified_paths |= array_paths
        for child in self.store.list_children(stage_path):
            if "." not in child and f"{stage_path}/{child}" not in array_paths:
                self.store.delete_node(f"{stage_path}/{child}")

    def has_array(self, array: BlockArray, group_path: str = "") -> bool:
        """Whether `array` is stored in one of the current input's stages, or in `group_path`."""
        is_in_store = array.store is not None and array.store.url == self.store.url
        return is_in_store and array.path.startswith((f"{self.input_path}/", f"{group_path}/"))

    def discard_stage(self, path: str) -> bool:
        """Delete the stage that contains `path`, so that it is recomputed. False if none does."""
        is_in_stage = bool(self.input_path) and path.startswith(f"{self.input_path}/")
        if is_in_stage:
            self.lock.check_ownership()
            self.store.delete_node("/".join(path.split("/")[:3]))
        return is_in_stage

    def publish_embedding(
        self, model_path: str, embedding: BlockArray, attributes: dict[str, Any]
    ) -> None:
        """Atomically replace the run's embedding, then delete what only earlier models needed.

        An `embedding` that a stage has stored is moved, so that the store does not hold it twice.
        """
        digest = self.input_path.removeprefix(f"{WORK}/")
        attributes = attributes | {"input": digest}
        if self.job_attributes:
            attributes["job"] = self.job_attributes
        chunks = choose_chunk_shape(embedding.shape, embedding.dtype)
        if is_moved := self.has_array(embedding):
            attributes[SOURCE_KEY] = embedding.path
            chunks = embedding.chunks
        previous_source = (self.find_result() or {}).get(SOURCE_KEY, "")
        is_upgrade = self._read_format() != FORMAT_VERSION
        self.lock.check_ownership()
        with (
            stage_coordinates(self.store, self.sample_coordinates, len(embedding)) as staged,
            self.store.replace_array(
                EMBEDDING,
                embedding.shape,
                chunks,
                attributes | ({"coordinates": " ".join(staged.names)} if staged.names else {}),
                (staged.dimension, AXIS_DIMENSION),
            ) as array,
        ):
            if is_moved:
                self.store.copy_chunks(embedding.path, array)
            else:
                for rows in Blocks.from_chunks(len(embedding), chunks[0], embedding.row_bytes):
                    array[rows] = embedding[rows]
                    self.lock.check_ownership()
            self.lock.check_ownership()
            staged.hide_earlier_coordinates()
            if is_upgrade:  # as late as possible, since the earlier release then refuses the store
                self._write_root()
        with suppress(*_CLEANUP_ERRORS):
            self.lock.check_ownership()
            if is_moved:
                embedding.close()
                self.store.delete_node(embedding.path)
            if previous_source != embedding.path:
                self.discard_stage(previous_source)  # its embedding has just been replaced
            self._delete_inputs_except(digest)
            self._delete_obsolete_stages(model_path, is_upgrade)

    def _delete_obsolete_stages(self, model_path: str, is_upgrade: bool) -> None:
        """Delete earlier models, and after a format upgrade every stage that is not in use."""
        used_paths = {model_path, *(path.rpartition("/")[0] for path in self.verified_paths)}
        for child in self.store.list_children(self.input_path):
            path = f"{self.input_path}/{child}"
            is_obsolete = child.startswith("model-") or (is_upgrade and "." not in child)
            if is_obsolete and path not in used_paths:
                self.store.delete_node(path)

    def measure_size(self) -> int:
        """Return the bytes that a run on a local disk occupies."""
        return sum(file.stat().st_size for file in Path(self.store.url).rglob("*"))

    def _read_format(self) -> int | None:
        """Return the store's format, or None if the location holds no run.

        Raises CorruptChunkError if a run's root metadata is missing or corrupt.
        """
        try:
            attributes = self.store.read_attributes()
        except CorruptChunkError:
            attributes = None
        if attributes is None:
            if self._has_run_layout():
                raise self.store.make_corruption_error("", f"{METADATA_KEY} is missing or invalid")
            return None
        version: int | None = attributes.get(FORMAT_KEY)
        if version is not None and version > FORMAT_VERSION:
            raise StoreError(
                f"{self.store.url} has store format {version}, and this release reads up to "
                f"format {FORMAT_VERSION}; upgrade scalable-isomap"
            )
        return version

    def _has_run_layout(self) -> bool:
        """Whether the location has a run's lock array, and nothing else that a run lacks."""
        names = {name for name in self._list_root_entries() if not is_coordinate(self.store, name)}
        is_subset = WORK in names and names <= {METADATA_KEY, EMBEDDING, WORK}
        return is_subset and METADATA_KEY in self.store.list_children(LOCK_PATH)

    def _list_root_entries(self) -> list[str]:
        """List the root's entries, except Zarr's temporary files from an interrupted write."""
        return [
            name
            for name in self.store.list_children()
            if not (name.startswith("zarr.") and name.endswith(".partial"))
        ]

    def _check_location_is_empty(self) -> None:
        if (self.store.directory and self.store.directory.is_file()) or self._list_root_entries():
            raise StoreError(
                f"{self.store.url} exists and is not a scalable-isomap run, so it is left alone; "
                "choose another path"
            )

    def _write_root(self) -> None:
        self.store.write_group("", {FORMAT_KEY: FORMAT_VERSION})

    def _repair_layout(self) -> None:
        """Write the metadata of the root, `work` and the lock array, if missing or corrupt."""
        try:
            self._read_format()
        except CorruptChunkError:
            self._write_root()
        self.store.write_group(WORK, {})
        try:
            self.store.open_array(LOCK_PATH)
        except CorruptChunkError:
            self.store.delete_key(f"{LOCK_PATH}/{METADATA_KEY}")
            self.store.create_array(LOCK_PATH, (0,), bool, (1,), overwrite=False)

    def _has_nothing_to_resume(self, failure: BaseException | None) -> bool:
        """Whether a fit failed before it started a stage, or on bad input before it ended one."""
        if isinstance(failure, InputError):
            return not self.verified_paths
        return failure is not None and not self.input_path

    def _delete_store(self, is_new_directory: bool) -> None:
        with suppress(*_CLEANUP_ERRORS):
            self.store.delete_node(WORK)
            self.store.delete_key(METADATA_KEY)
            if is_new_directory:
                Path(self.store.url).rmdir()

    def _describe_difference(self, result: dict[str, Any]) -> str:
        """Name what may have made the rows of the finished `result` differ from this fit's."""
        if not self.job_attributes:
            return "of other input"
        if "job" not in result:
            return "whose input, or whose options for reading it or for its features, differ"
        old = result["job"]["row_options"]
        new = self.job_attributes["row_options"]
        changed = sorted(name for name in OPTIONS if old.get(name) != new.get(name))
        if not changed:
            return "of other input"
        return f"with other values of {', '.join(map(format_option, changed))}"

    def _list_input_digests(self) -> list[str]:
        return [
            child
            for child in self.store.list_children(WORK)
            if "." not in child and f"{WORK}/{child}" not in (LOCK_PATH, SCRATCH, PARSED)
        ]

    def _delete_parsed_except(self, kept_names: list[str]) -> None:
        names = set(self.store.list_children(PARSED)) - {METADATA_KEY}
        for name in names.difference(kept_names):
            self.store.delete_node(f"{PARSED}/{name}")
        if names and names.isdisjoint(kept_names):
            self.store.delete_node(PARSED)

    def _delete_inputs_except(self, *kept_digests: str) -> None:
        for digest in self._list_input_digests():
            if digest not in kept_digests:
                self.store.delete_node(f"{WORK}/{digest}")
