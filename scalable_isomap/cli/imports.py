"""Importing a command's libraries without the garbage collector."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exempt_imports_from_collection() -> Iterator[None]:
    """Keep the collector from scanning the million objects that imports in this block create."""
    module_count = len(sys.modules)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        if was_enabled:
            gc.enable()
