"""Times that the CF conventions encode as a count of units since a reference date."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from scalable_isomap.data.decoding import get_text_attribute
from scalable_isomap.runtime.arrays import Array

#: The calendars that agree with NumPy's, at least from the Gregorian reform.
_GREGORIAN_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_FIRST_GREGORIAN_YEAR = 1583


@dataclass(frozen=True)
class TimeEncoding:
    """The `units` and `calendar` of a coordinate of times."""

    units: str
    calendar: str
    #: The stored counts in one of `units`. cftime has no unit below the microsecond.
    divisor: int = 1

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> TimeEncoding | None:
        """Return None unless the attributes declare times that cftime can decode."""
        units = get_text_attribute(attributes, "units")
        if " since " not in units:
            return None
        import cftime

        calendar = get_text_attribute(attributes, "calendar").lower() or "standard"
        divisor = 1000 if units.startswith("nanoseconds") else 1
        units = units.replace("nanoseconds", "microseconds")
        with suppress(ValueError, TypeError):  # "months since" has no fixed length, for example
            cftime.num2date(0, units, calendar)
            return cls(units, calendar, divisor)
        return None

    def decode_times(self, counts: Array) -> Array:
        """Return `datetime64` values, or text for the dates of a calendar that NumPy lacks."""
        import cftime

        # xarray stores NaT as the smallest integer, and netCDF fills unwritten times with 1e37.
        is_known = np.abs(counts.astype(float)) < 2.0**63
        if not is_known.any():
            return np.full(len(counts), "")
        known = counts[is_known].astype(np.int64 if counts.dtype.kind in "iu" else float)
        known = known // self.divisor if self.divisor > 1 else known
        start = known.min()
        first, second = cftime.num2date([start, start + 1], self.units, self.calendar)
        is_gregorian = _FIRST_GREGORIAN_YEAR <= first.year <= datetime.max.year
        if not (is_gregorian and self.calendar in _GREGORIAN_CALENDARS):
            texts = np.full(len(counts), "", object)
            texts[is_known] = list(map(str, cftime.num2date(known, self.units, self.calendar)))
            return texts
        # cftime builds a Python object for each date, so it decodes only the first.
        offsets = np.round((known - start) * ((second - first) // timedelta(microseconds=1)))
        times = np.full(len(counts), "NaT", "datetime64[us]")
        times[is_known] = np.datetime64(first.isoformat()) + offsets.astype("timedelta64[us]")
        return times
