"""Recognition of numeric columns that are not measurements: indexes, date parts, serial dates."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalable_isomap.io.readers.tables.header import YEAR_RANGE
from scalable_isomap.io.readers.tables.profile import MIN_EVIDENCE_COUNT, ColumnProfile


class DatePart(NamedTuple):
    #: Column names, in lower case.
    names: tuple[str, ...]
    minimum: int
    maximum: int


#: From the most significant part to the least. The first "mm" column is the month, if it fits.
DATE_PARTS = {
    "year": DatePart(("year", "yr", "yy", "yyyy"), 0, YEAR_RANGE[-1]),
    "month": DatePart(("month", "mon", "mo", "mm"), 1, 12),
    "day": DatePart(("day", "dy", "dd", "da"), 1, 31),
    "day_of_year": DatePart(("doy", "dayofyear", "jday", "yday", "julianday", "day"), 1, 366),
    "hour": DatePart(("hour", "hr", "hh"), 0, 24),
    "minute": DatePart(("minute", "min", "mn", "mi", "mm"), 0, 59),
    "second": DatePart(("second", "sec", "ss"), 0, 61),
}
#: One such name can be a measurement, such as a model year. One of these pairs is a timestamp.
_CONCLUSIVE_PAIRS = (("year", "month"), ("year", "day_of_year"), ("month", "day"), ("day", "hour"))
#: A spreadsheet's day numbers for 1970 to 2064.
_SERIAL_DATE_RANGE = (25_569, 60_000)
#: Unnamed date parts are in chronological order in at least this fraction of consecutive rows.
_MIN_CHRONOLOGICAL_FRACTION = 0.95
#: What pandas calls an index that was saved and read back, or reset.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|level_\d+")


def _split_words(name: str) -> list[str]:
    """Return the words of a column name in lower case: "sampleID" has "sample" and "id"."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_index(profile: ColumnProfile) -> bool:
    """Return whether the column has a name that pandas gives to an index."""
    is_reset_index = profile.name == "index" and profile.has_distinct_integers
    if profile.name.startswith("level_") and not profile.has_distinct_integers:
        return False
    return is_reset_index or _INDEX_NAME.fullmatch(profile.name) is not None


def resembles_identifier(profile: ColumnProfile) -> bool:
    """Return whether the column has distinct integers under a name such as "sample_id"."""
    has_name = profile.name.lower() == "id" or _split_words(profile.name)[-1:] in (["id"], ["idx"])
    return has_name and len(profile.sample) >= MIN_EVIDENCE_COUNT and profile.has_distinct_integers


def resembles_serial_date(profile: ColumnProfile) -> bool:
    """Return whether the values are sorted and in the range of a spreadsheet's dates."""
    return profile.is_within(*_SERIAL_DATE_RANGE) and profile.is_monotonic


def is_serial_date(profile: ColumnProfile) -> bool:
    """Return whether both the name and the values are those of a spreadsheet's dates."""
    if not profile.is_within(*_SERIAL_DATE_RANGE):
        return False
    words = set(_split_words(profile.name))
    if words & {"date", "datetime", "timestamp"} or words == {"time"}:
        return True
    return bool(words & {"time", "day"}) and profile.is_monotonic


def find_date_parts(profiles: Sequence[ColumnProfile]) -> dict[str, str]:
    """Return the column name for each key of `DATE_PARTS`, if the names and ranges show a date."""
    unused = {p.name: (re.sub("[^a-z0-9]", "", p.name.lower()), p) for p in profiles}
    parts = {}
    for key, part in DATE_PARTS.items():
        for name, (plain_name, profile) in unused.items():
            is_valid = profile.is_integer or key == "second"
            if plain_name in part.names and is_valid and profile.is_within(*part[1:]):
                parts[key] = name
                del unused[name]
                break
    if "hour" not in parts:  # "min" and "sec" alone are more likely a minimum and a duration
        parts.pop("minute", None)
    if "minute" not in parts:
        parts.pop("second", None)
    pairs = (*_CONCLUSIVE_PAIRS, ("hour", "minute"))
    return parts if any(set(pair) <= parts.keys() for pair in pairs) else {}


def find_unnamed_date_parts(profiles: Sequence[ColumnProfile]) -> list[str]:
    """Return adjacent columns whose values, whatever their names, are chronological dates."""

    def fits_part(profile: ColumnProfile, key: str) -> bool:
        return profile.is_integer and profile.is_within(*DATE_PARTS[key][1:])

    for index, year in enumerate(profiles):
        if not (year.is_integer and year.is_within(YEAR_RANGE[0], YEAR_RANGE[-1])):
            continue
        # The offsets of the month and the day, for year-month-day, day-month-year, month-day-year.
        for offsets in ((1, 2), (-1, -2), (-2, -1)):
            indices = [index, *(index + offset for offset in offsets)]
            if min(indices) < 0 or max(indices) >= len(profiles):
                continue
            parts = [profiles[i] for i in indices]
            if not (fits_part(parts[1], "month") and fits_part(parts[2], "day")):
                continue
            for key, profile in zip(("hour", "minute"), profiles[max(indices) + 1 :], strict=False):
                if not (fits_part(profile, key) and _are_chronological([*parts, profile])):
                    break
                parts.append(profile)
            if _are_chronological(parts) and any(p.minimum < p.maximum for p in parts):
                return [profile.name for profile in parts]
    return []


def _are_chronological(parts: Sequence[ColumnProfile]) -> bool:
    length = min(len(part.sample) for part in parts)
    keys = np.polyval([part.sample[:length] for part in parts], 100)
    if length < MIN_EVIDENCE_COUNT:
        return False
    steps = np.diff(keys)
    return bool(max(np.mean(steps >= 0), np.mean(steps <= 0)) >= _MIN_CHRONOLOGICAL_FRACTION)
