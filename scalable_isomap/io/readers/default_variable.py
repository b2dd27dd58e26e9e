"""The variable that is embedded when a file holds several, and `variable` is not given."""

import posixpath
from collections.abc import Sequence
from typing import Any

from scalable_isomap.data.decoding import get_text_attribute
from scalable_isomap.errors import InputError
from scalable_isomap.io.columns import find_columns
from scalable_isomap.io.readers.containers import Variable


def find_default_variable(
    variables: dict[str, Variable], candidates: Sequence[str], columns: Any
) -> str | None:
    """Return the candidate that the format or the names in `columns` single out, if there is one.

    The cell bounds and auxiliary coordinates that CF attributes name do not count.
    """
    auxiliary_names = {
        posixpath.join(posixpath.dirname(name), reference)
        for name, variable in variables.items()
        for attribute in ("bounds", "coordinates")
        for reference in get_text_attribute(variable.attributes, attribute).split()
    }
    names = [name for name in candidates if name not in auxiliary_names]
    names = [name for name in names if _has_columns(variables[name], columns)] or names
    names = [name for name in names if variables[name].is_default] or names
    return names[0] if len(names) == 1 else None


def _has_columns(variable: Variable, columns: Any) -> bool:
    try:
        return bool(find_columns(columns, variable.column_names, ""))
    except InputError:
        return False
