"""A sprite sheet with a thumbnail of each plotted row, for input whose rows are images."""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from scalable_isomap.report.inputs import ReportInput
from scalable_isomap.report.new_rows import NewRows
from scalable_isomap.report.plotted_rows import PlottedRows
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks

#: Limit on the longer side of a thumbnail, in pixels.
MAX_THUMBNAIL_SIDE = 64
#: Limit on the pixels of all thumbnails, which take up to about 5 MB as JPEG.
MAX_TOTAL_PIXELS = 9e6
#: A sample with a shorter side is more likely a small matrix than an image.
MIN_IMAGE_SIDE = 8


def build_sprite_sheet(
    report_input: ReportInput, plotted: PlottedRows, new: NewRows | None
) -> dict[str, Any] | None:
    """Return the sheet's data URL, thumbnail size and column count. None if rows are not images."""
    image_shape = _infer_image_shape(report_input)
    values = plotted.values
    if image_shape is None or values is None:
        return None
    if new and new.values is not None:
        # An index stores whole-numbered pixels as bytes, whatever the type that they were read in.
        fits_type = np.array_equal(new.values.clip(0, 255).astype(np.uint8), new.values)
        values = np.concatenate([values, new.values.astype(np.uint8) if fits_type else new.values])
    height, width = _compute_thumbnail_shape(image_shape[:2], len(values))
    column_count = math.isqrt(len(values)) + 1
    mode = "L" if len(image_shape) == 2 else "RGB"
    sheet = Image.new(mode, (column_count * width, column_count * height))
    for block in Blocks.from_row_bytes(len(values), 8 * math.prod(image_shape)):
        images = _scale_to_uint8(_reconstruct_pixels(report_input, values[block]))
        for index, pixels in enumerate(images, block.start):
            if index < len(plotted.has_values) and not plotted.has_values[index]:
                continue
            image = Image.fromarray(pixels.reshape(image_shape))
            row, column = divmod(index, column_count)
            thumbnail = image.resize((width, height), Image.Resampling.BOX)
            sheet.paste(thumbnail, (column * width, row * height))
    buffer = io.BytesIO()
    sheet.save(buffer, "JPEG", quality=70)
    url = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return {"url": url, "width": width, "height": height, "columnCount": column_count}


def _compute_thumbnail_shape(image_shape: tuple[int, ...], image_count: int) -> tuple[int, ...]:
    """Scale `(height, width)` down to the limits on side length and total pixels."""
    side_scale = MAX_THUMBNAIL_SIDE / max(image_shape)
    area_scale = (MAX_TOTAL_PIXELS / image_count / math.prod(image_shape)) ** 0.5
    scale = min(side_scale, area_scale, 1)
    return tuple(max(round(side * scale), 1) for side in image_shape)


def _infer_image_shape(report_input: ReportInput) -> tuple[int, ...] | None:
    """Return `(height, width)` or `(height, width, 3)`, or None if the rows are not images."""
    metadata = report_input.file_metadata
    values = report_input.sample.values
    if values is None or report_input.model.graph.index.is_sparse:
        return None
    if metadata and (
        metadata.provenance.windows
        or metadata.layout.feature_indices
        or metadata.layout.kind == "table"
    ):
        return None
    shape = metadata.layout.sample_shape if metadata else (report_input.model.column_count,)
    if len(shape) == 1 and values.dtype == np.uint8 and math.isqrt(shape[0]) ** 2 == shape[0]:
        shape = (math.isqrt(shape[0]),) * 2  # a square number of bytes is a flattened image
    if shape[2:] == (1,):
        shape = shape[:2]
    is_image = len(shape) >= 2 and shape[2:] in ((), (3,)) and min(shape[:2]) >= MIN_IMAGE_SIDE
    return tuple(shape) if is_image else None


def _reconstruct_pixels(report_input: ReportInput, values: Array) -> Array:
    """Invert the run's feature steps, which recovers the pixels up to their contrast."""
    values = values[:, : report_input.model.column_count]  # an angular metric appends a column
    metadata = report_input.file_metadata
    return metadata.features.invert(values) if metadata else values


def _scale_to_uint8(values: Array) -> Array:
    """Rescale each row to the range 0 to 255, unless `values` is already uint8."""
    if values.dtype == np.uint8:
        return values
    values = values - values.min(axis=1, keepdims=True)
    maxima = values.max(axis=1, keepdims=True)
    return np.asarray(255 * values / np.where(maxima > 0, maxima, 1), np.uint8)
