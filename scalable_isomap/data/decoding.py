"""Missing values and packing that an array declares, by a mask or by CF attributes.

The attributes are those of the Climate and Forecast (CF) conventions, sections 2.5.1 and 8.1.
xarray and netCDF write them, and neither h5py nor Zarr applies them.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_isomap.errors import InputError
from scalable_isomap.runtime.arrays import Array

_MISSING_VALUE_ATTRIBUTES = ("_FillValue", "missing_value")
_PACKING_ATTRIBUTES = ("scale_factor", "add_offset")
_TEXT_ATTRIBUTES = ("units", "calendar", "bounds", "coordinates")


def select_cf_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `attributes` that decode values and times, or name coordinates."""
    names = (*_MISSING_VALUE_ATTRIBUTES, *_PACKING_ATTRIBUTES, "_Unsigned", *_TEXT_ATTRIBUTES)
    return {name: attributes[name] for name in names if name in attributes}


def get_text_attribute(attributes: Mapping[str, Any], name: str) -> str:
    """Return an attribute that h5py may give as bytes, or "" if it is absent or not text."""
    value = attributes.get(name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str) else ""


@dataclass(frozen=True)
class Encoding:
    """The mapping from stored values to measurements: stored * scale_factor + add_offset."""

    #: The dtype of the decoded values, which can hold NaN.
    dtype: np.dtype[Any]
    #: The stored values that decode to NaN, in the stored dtype.
    missing_values: Array
    scale_factor: float = 1.0
    add_offset: float = 0.0
    #: The signed integers stand for unsigned ones, which netCDF-3 has no dtype for.
    is_unsigned: bool = False

    @classmethod
    def from_attributes(
        cls,
        attributes: Mapping[str, Any],
        stored_dtype: np.dtype[Any],
        description: str,
        unpacks_values: bool = True,
    ) -> Encoding | None:
        """Parse an array's CF attributes. Return None if they leave every value unchanged.

        `description` names the array in error messages. With `unpacks_values=False`, only the
        missing values are applied.
        """
        if not attributes or stored_dtype.kind not in "iuf":
            return None
        unsigned_flag = np.ravel(attributes.get("_Unsigned", "")).astype(str)
        is_unsigned = stored_dtype.kind == "i" and "true" in np.char.lower(unsigned_flag)
        missing_values = _parse_missing_values(attributes, stored_dtype, is_unsigned)
        packing = {
            name: _parse_scalar(attributes[name], f"{name} of {description}")
            for name in _PACKING_ATTRIBUTES
            if unpacks_values and name in attributes
        }
        is_unsigned = is_unsigned and unpacks_values
        scale_factor = float(packing.get("scale_factor", 1))
        add_offset = float(packing.get("add_offset", 0))
        if scale_factor == 1 and add_offset == 0:
            if not (len(missing_values) or is_unsigned):
                return None
            packing = {}
        dtype = np.result_type(stored_dtype, np.float32, *packing.values())
        return cls(dtype, missing_values, scale_factor, add_offset, is_unsigned)

    def decode(self, stored: Any) -> Array:
        """Return the measurements for a block of stored values, with NaN where one is missing."""
        is_masked = np.ma.getmask(stored)
        stored = np.asarray(stored)
        is_missing = np.isin(stored, self.missing_values) | is_masked
        if self.is_unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        values = stored.astype(self.dtype)
        values[is_missing] = np.nan
        if self.scale_factor != 1:
            values *= self.scale_factor
        if self.add_offset != 0:
            values += self.add_offset
        return values

    def describe_decoding(self) -> str:
        """Return a phrase for the run's summary that lists what `decode` applies."""
        phrases = [f"{value} is missing" for value in self.missing_values]
        if self.is_unsigned:
            phrases.append("the integers are unsigned")
        if self.scale_factor != 1:
            phrases.append(f"scale_factor is {self.scale_factor:g}")
        if self.add_offset != 0:
            phrases.append(f"add_offset is {self.add_offset:g}")
        return ", ".join(phrases)


class DecodedArray:
    """A lazy array that applies `encoding` to each region that is read from `array`."""

    def __init__(self, array: Any, encoding: Encoding) -> None:
        self.array = array
        self.encoding = encoding
        self.shape = array.shape
        self.dtype = encoding.dtype
        self.chunks = getattr(array, "chunks", None)

    def __getitem__(self, region: Any) -> Array:
        return self.encoding.decode(self.array[region])


def fill_masked(values: Any, dtype: Any) -> Array:
    """Return `values` as an ndarray of `dtype`, with NaN in place of masked elements."""
    if not np.ma.is_masked(values):
        return np.asarray(values, dtype)
    if np.dtype(dtype).kind != "f":
        raise InputError(
            f"the input has masked elements, which its dtype {np.dtype(dtype)} cannot hold as "
            "NaN; fill them, or convert the input with astype(float)"
        )
    return np.asarray(values.astype(dtype).filled(np.nan))


def _parse_missing_values(
    attributes: Mapping[str, Any], stored_dtype: np.dtype[Any], is_unsigned: bool
) -> Array:
    """Return the declared missing values that `stored_dtype` can represent, other than NaN."""
    missing_values = []
    for name in _MISSING_VALUE_ATTRIBUTES:
        for value in np.ravel(attributes.get(name, ())):
            # No stored number equals a value such as "N/A".
            with suppress(TypeError, ValueError), np.errstate(all="ignore"):
                number = np.array(value if isinstance(value, np.number) else float(value))
                stored = number.astype(stored_dtype)
                # A float64 attribute stands for the nearest float32. An integer must be exact.
                is_exact = stored == number or (is_unsigned and number >= 0)
                if not np.isnan(number) and (stored_dtype.kind == "f" or is_exact):
                    missing_values.append(stored)
    return np.unique(np.array(missing_values, stored_dtype))


def _parse_scalar(value: Any, description: str) -> Array:
    """Return an attribute as a finite floating-point scalar, which keeps a float32's dtype."""
    with suppress(TypeError, ValueError):
        scalar = np.reshape(value, ())
        scalar = scalar if scalar.dtype.kind == "f" else scalar.astype(float)
        if np.isfinite(scalar):
            return scalar
    raise InputError(
        f"{description} is {value!r}, not one finite number; correct or remove the attribute"
    )
