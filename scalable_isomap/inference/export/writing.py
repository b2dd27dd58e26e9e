"""Fitting a compact model, and writing it in the format that a path's extension names."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from scalable_isomap.config.commands import MAX_SIZE, TOLERANCE
from scalable_isomap.config.settings import FALSE_ALARM_RATE
from scalable_isomap.config.types import parse_size
from scalable_isomap.errors import InputError
from scalable_isomap.inference.export.compact import CompactModel
from scalable_isomap.io.export import ExportTarget
from scalable_isomap.io.staged_file import StagedFile
from scalable_isomap.methods.model import Model
from scalable_isomap.runtime.context import ExecutionContext

#: A value takes between these many bytes in either format, and the rest of a file at most this.
MIN_VALUE_BYTES = 4
MAX_VALUE_BYTES = 32
MAX_OVERHEAD_BYTES = 2**16

type Renderer = Callable[[CompactModel], dict[Path, bytes]]


@dataclass(frozen=True)
class ExportSummary:
    """What `export_model` wrote, and how closely it reproduces the model.

    Attributes
    ----------
    paths : tuple of Path
        The ONNX file, or the C file and its header.
    size : int
        Their size together, in bytes.
    prototype_count : int
        The number of prototypes.
    error : float
        The root-mean-square distance from ``transform`` on held-out training rows, as a fraction
        of the embedding's radius.
    detection_rate : float or None
        None if the export computes the model's own novelty score. Otherwise it approximates that,
        and this is the fraction that it flags of the test points that the model scores above 3.
    """

    paths: tuple[Path, ...]
    size: int
    prototype_count: int
    error: float
    detection_rate: float | None


@dataclass(frozen=True)
class ExportOptions:
    """The parameters of `export_model`."""

    tolerance: float
    max_size: int | str
    false_alarm_rate: float
    overwrite: bool

    def __post_init__(self) -> None:
        for option in (TOLERANCE, MAX_SIZE, FALSE_ALARM_RATE):
            option.validate_value(getattr(self, option.name))


def write_model(
    context: ExecutionContext, model: Model, path: Path, options: ExportOptions
) -> ExportSummary:
    """Write the export of `model` to `path`, or nothing if it cannot meet `options`."""
    from scalable_isomap.inference.export.fitting import fit_compact_model

    render = _choose_renderer(path)
    max_bytes = parse_size(options.max_size) or 0

    def is_small_enough(compact: CompactModel) -> bool:
        if MIN_VALUE_BYTES * compact.value_count > max_bytes:
            return False
        overhead_bytes = MAX_OVERHEAD_BYTES + 64 * compact.input_count
        overhead_bytes += 12 * sum(map(len, compact.column_names))
        if MAX_VALUE_BYTES * compact.value_count + overhead_bytes <= max_bytes:
            return True
        return sum(map(len, render(compact).values())) <= max_bytes

    fit = fit_compact_model(
        context, model, options.tolerance, options.false_alarm_rate, is_small_enough
    )
    contents = render(fit.model)
    with ExitStack() as stack:  # no file is replaced until all have been accepted
        for target, content in contents.items():
            staged = stack.enter_context(StagedFile(target))
            with staged.open_stream() as file:
                file.write(content)
            if not options.overwrite and staged.is_target_different():
                raise ExportTarget(target).make_refusal_error()
    size = sum(map(len, contents.values()))
    prototype_count = len(fit.model.prototypes)
    return ExportSummary(tuple(contents), size, prototype_count, fit.error, fit.detection_rate)


def _choose_renderer(path: Path) -> Renderer:
    """Return the function from a compact model to its files, or raise if `path` is unusable."""
    if not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a directory; create it first")
    if path.suffix.lower() == ".onnx":
        try:
            from scalable_isomap.inference.export.onnx_graph import render_onnx
        except ImportError as error:
            raise InputError(
                'writing ONNX needs `pip install "scalable-isomap[onnx]"`; a .c file needs nothing'
            ) from error
        return lambda compact: {path: render_onnx(compact)}
    if path.suffix.lower() != ".c":
        raise InputError(f"cannot export a model to {path}; end its name in .onnx or .c")
    if not re.fullmatch(r"[\w .+-]+", path.stem, flags=re.ASCII):
        raise InputError(
            f"the name {path.name!r} appears in the C source; use only ASCII letters, digits, "
            "spaces and _ . + -"
        )
    from scalable_isomap.inference.export.c_source import render_c

    header = path.with_suffix(".h")
    return lambda compact: dict(zip((path, header), render_c(compact, header.name), strict=True))
