"""Loading Arrow completely, so that a budget's baseline includes its memory."""

import sys

from scalable_isomap.config.interface import Interface, get_interface


class _PandasHider:
    """An import finder under which pandas is not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def load_arrow() -> None:
    """Import Arrow with what its first conversion would import, which is pandas if installed.

    No command has a data frame to convert, so there Arrow finds no pandas, and starts sooner.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    finder = _PandasHider()
    hides_pandas = get_interface() is not Interface.PYTHON and "pandas" not in sys.modules
    if hides_pandas:
        sys.meta_path.insert(0, finder)
    try:
        pc.utf8_length(pa.array([""])).to_numpy()
    finally:
        if hides_pandas:
            sys.meta_path.remove(finder)
