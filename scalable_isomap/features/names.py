"""Names of the columns that a model was fitted on, in the terms of the user's input."""

from collections.abc import Sequence

import numpy as np

from scalable_isomap.data.coordinates import ColumnCoordinates
from scalable_isomap.data.layout import FileLayout
from scalable_isomap.features.input_metadata import FileInputMetadata, InputMetadata
from scalable_isomap.features.pca import PcaStep
from scalable_isomap.features.spectra import SpectrumStep, WaveletStep


def get_feature_name(metadata: InputMetadata, index: int) -> str:
    """Return the name of the feature at zero-based `index`, such as "channel 2, 375–469 Hz"."""
    if not isinstance(metadata, FileInputMetadata):
        if metadata.column_names:
            return str(metadata.column_names[index])
        return _format_coordinates(metadata.coordinates, index) or f"column {index + 1}"
    steps = metadata.features.steps
    windows = metadata.provenance.windows
    layout = metadata.layout
    if any(isinstance(step, PcaStep) for step in steps):
        return f"principal component {index + 1}"
    if windows is None:
        return _get_column_name(layout, index, "column")
    rate = layout.sample_rate
    match steps:
        case [SpectrumStep(), *_]:
            channel, frequency_bin = divmod(index, windows.length // 2 + 1)
            detail = _format_frequencies([frequency_bin], 1 / windows.length, rate)
        case [WaveletStep(level=level), *_]:
            channel, band = divmod(index, 2**level)
            detail = _format_frequencies([band, band + 1], 0.5 / 2**level, rate)
        case _:
            channel, sample = divmod(index, windows.length)
            detail = f"sample {sample + 1}"
    return f"{_get_column_name(layout, channel, 'channel')}, {detail}"


def _get_column_name(layout: FileLayout, index: int, noun: str) -> str:
    """Name the file's column that became column `index`. An unnamed one is `noun` and a number."""
    if layout.columns:
        name = layout.columns[index]
        return f"{noun} {name}" if name.isdigit() else name
    if layout.feature_indices:
        index = layout.feature_indices[index]
    if name := _format_coordinates(layout.coordinates, index):
        return name
    if noun == "column" and len(layout.sample_shape) > 1:
        position = ", ".join(str(i + 1) for i in np.unravel_index(index, layout.sample_shape))
        return f"{'pixel' if layout.kind == 'images' else 'element'} ({position})"
    return f"{noun} {index + 1}"


def _format_coordinates(coordinates: ColumnCoordinates | None, index: int) -> str:
    """Return the labels of column `index`, such as "lat 45, lon 8", or "" if it has none."""
    if coordinates is None:
        return ""
    if coordinates.feature_mask is not None:
        index = np.flatnonzero(coordinates.feature_mask)[index]
    return ", ".join(
        labels[index] if isinstance(labels, tuple) else f"{name} {labels[index]:g}"
        for name, labels in coordinates.labels.items()
    )


def _format_frequencies(multiples: Sequence[int], spacing: float, sample_rate: float | None) -> str:
    """Format `multiples` of `spacing`, which is in cycles per sample, as a frequency or a band."""
    spacing *= sample_rate or 1
    # Two significant digits of the spacing distinguish neighboring frequencies.
    decimal_count = max(1 - int(np.floor(np.log10(spacing))), 0)
    text = "–".join(f"{multiple * spacing:.{decimal_count}f}" for multiple in multiples)
    return f"{text} {'Hz' if sample_rate else 'cycles/sample'}"
