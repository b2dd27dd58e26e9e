"""JSON encodings of the columns that static/data.js decodes. Arrays are bytes in Base64."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from scalable_isomap.diagnostics.labels import encode_labels
from scalable_isomap.runtime.arrays import Array

#: A color scale clips this fraction of the values at each end, so that outliers do not set it.
CLIPPED_FRACTION = 0.01
#: A column's distinct texts are truncated if they have more characters than this in total.
MAX_TEXT_LENGTH = 2_000_000

type JsonObject = dict[str, Any]


def encode_array(values: Array, dtype: str) -> str:
    """Encode `values` as `dtype`, which must be little-endian."""
    return base64.b64encode(np.ascontiguousarray(values, dtype).data).decode()


def encode_numbers(
    title: str, values: Array, *, is_exact: bool = False, **attributes: Any
) -> JsonObject:
    """Encode a numeric column, in which NaN is a missing value.

    Unless `is_exact`, it is float32 after an offset and a scale, which keep the precision of values
    that are far from 0 and the range of float64. `attributes` replace those of the column.
    """
    values = np.asarray(values, np.float64)
    finite = values[np.isfinite(values)]
    finite = finite if len(finite) else np.zeros(1)
    offset = 0.0 if is_exact else float(np.clip(0, finite.min(), finite.max()))
    scale = 2.0 ** (int(np.frexp(np.abs(finite - offset).max())[1]) - 1)
    return {
        "title": title,
        "values": encode_array((values - offset) / scale, "<f8" if is_exact else "<f4"),
        "isExact": is_exact,
        "offset": offset,
        "scale": scale,
        "colorLimits": np.quantile(finite, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION]).tolist(),
    } | attributes


def encode_texts(title: str, texts: Sequence[Any], **attributes: Any) -> JsonObject:
    """Encode a categorical column, in which None is a missing value."""
    values = np.fromiter(texts, object)
    is_known = np.array([text is not None for text in texts])
    indices = np.full(len(values), -1)
    names, indices[is_known] = encode_labels(values[is_known])
    if sum(map(len, names)) > MAX_TEXT_LENGTH:
        length = MAX_TEXT_LENGTH // len(names)
        names = [name if len(name) <= length else f"{name[:length]}…" for name in names]
    return {"title": title, "names": names, "values": encode_array(indices, "<i4")} | attributes


def encode_density(counts: Array, lower_bounds: Array, upper_bounds: Array) -> JsonObject:
    """Encode the square root of `counts[x_bin, y_bin]` as one byte per pixel, bottom row first."""
    max_count = np.quantile(counts[counts > 0], 1 - CLIPPED_FRACTION)
    return {
        "values": encode_array(255 * np.sqrt(np.minimum(counts.T / max_count, 1)), "u1"),
        "shape": counts.T.shape,
        "lowerBounds": lower_bounds[:2].tolist(),
        "upperBounds": upper_bounds[:2].tolist(),
    }
