"""Stages: functions whose results a run stores, and reuses in later fits."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate

from scalable_isomap import __version__
from scalable_isomap.errors import CorruptChunkError
from scalable_isomap.runtime import blocks
from scalable_isomap.runtime.arrays import Array, BlockArray, release_loaded_arrays, write_array
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.storage.serialization import (
    compute_fingerprint,
    decode_value,
    encode_value,
)

if TYPE_CHECKING:
    from scalable_isomap.runtime.storage.run import Run
    from scalable_isomap.runtime.storage.store import Store


def stage[**P, R](
    function: Callable[Concatenate[ExecutionContext, P], R],
) -> Callable[Concatenate[ExecutionContext, P], R]:
    """Decorate a function of serializable arguments, so that a run stores and reuses its result.

    The result is keyed by the function's name and a digest of its arguments, so it must depend on
    nothing else.
    """
    return _wrap_stage(function, relocates_arrays=False)


def relocating_stage[**P, R](
    function: Callable[Concatenate[ExecutionContext, P], R],
) -> Callable[Concatenate[ExecutionContext, P], R]:
    """Like `stage`, for a function that computes its result in a scratch context.

    The result's arrays move to the stage, so that they outlive the run's scratch space.
    """
    return _wrap_stage(function, relocates_arrays=True)


def _wrap_stage[**P, R](
    function: Callable[Concatenate[ExecutionContext, P], R], relocates_arrays: bool
) -> Callable[Concatenate[ExecutionContext, P], R]:
    @wraps(function)
    def run_or_reuse_stage(context: ExecutionContext, /, *args: P.args, **kwargs: P.kwargs) -> R:
        run = context.resources.run
        name = function.__name__.strip("_")
        try:
            if not (run and run.input_path and context.persists_stages):
                return function(context, *args, **kwargs)
            stage_context = create_stage_context(context, name, [args, kwargs])
            try:
                attributes = run.store.read_attributes(stage_context.stage_path) or {}
                if encoded := attributes.get("result"):
                    result: R = load_verified_result(stage_context, run, encoded)
                    context.progress.log_message(f"{name.replace('_', ' ')}: reused")
                    return result
            except CorruptChunkError as error:
                context.progress.log_message(f"{error.path} is damaged, and will be recomputed")
                run.discard_stage(error.path)
                run.discard_stage(stage_context.stage_path)
                stage_context = create_stage_context(context, name, [args, kwargs])
            result = function(stage_context, *args, **kwargs)
            encoded, array_paths = save_value(stage_context, run, result, relocates_arrays)
            run.finish_stage(stage_context.stage_path, encoded, array_paths)
            return result
        finally:
            release_loaded_arrays()
            if context.resources.has_budget:
                context.budget.trim_if_tight()

    return run_or_reuse_stage


def create_stage_context(context: ExecutionContext, name: str, arguments: Any) -> ExecutionContext:
    """Return the context whose group in the store is that of stage `name` on `arguments`."""
    assert context.resources.run
    digest = compute_fingerprint([__version__, blocks.BLOCK_BYTES, arguments])
    stage_context = copy.copy(context)
    stage_context.stage_path = context.resources.run.open_stage(f"{name}-{digest}")
    return stage_context


def save_value(
    context: ExecutionContext, run: Run, value: Any, relocates_arrays: bool = False
) -> tuple[Any, set[str]]:
    """Encode `value` as JSON, and return that with the paths of the arrays that it refers to.

    Arrays that the run does not have yet are written to the context's stage. With
    `relocates_arrays`, the block arrays of `value` are read from there afterwards.
    """
    paths: list[str] = []

    def save_array(array: Array | BlockArray) -> dict[str, Any]:
        if not (isinstance(array, BlockArray) and run.has_array(array, context.stage_path)):
            path = f"{context.stage_path}/value{len(paths)}"
            if relocates_arrays and isinstance(array, BlockArray):
                array.relocate(run.store, path)
            else:
                array = write_array(array, run.store, path)
        paths.append(array.path)
        return {
            "path": array.path,
            "shape": array.shape,
            "dtype": array.dtype.str,
            "chunks": array.chunks,
        }

    return encode_value(value, save_array), set(paths)


def restore_value(
    context: ExecutionContext,
    store: Store,
    encoded: Any,
    verify_array: Callable[[BlockArray], None] | None = None,
) -> Any:
    """Decode what `save_value` returned. Its block arrays are read when they are first used."""

    def open_array(reference: dict[str, Any]) -> BlockArray:
        array = BlockArray(
            shape=tuple(reference["shape"]),
            dtype=reference["dtype"],
            chunks=tuple(reference["chunks"]),
            store=store,
            path=reference["path"],
        )
        if verify_array:
            verify_array(array)
        context.budget.try_cache_array(array)
        return array

    return decode_value(encoded, open_array)


def load_verified_result(context: ExecutionContext, run: Run, encoded: Any) -> Any:
    """Decode a stage's result and verify every chunk, so a successful fit leaves a valid store."""

    def verify_array(array: BlockArray) -> None:
        if array.path not in run.verified_paths:
            context.resources.executor.map(
                partial(BlockArray.verify_chunks, array), array.list_row_blocks()
            )
            run.verified_paths.add(array.path)

    return restore_value(context, run.store, encoded, verify_array)
