"""Limiting BLAS to one thread, from any number of Python threads at once."""

import threading
from contextlib import ContextDecorator
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

#: Pairs of a threadpoolctl library controller and a thread count.
type Limits = list[tuple[Any, int]]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.original_limits: Limits = []


class SerialBlas(ContextDecorator):
    """A reentrant context manager and decorator, within which BLAS uses one thread.

    A process-wide limit is set by the first thread to enter, and restored by the last to exit. A
    thread-local limit is set and restored by each thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_thread_count = 0
        self._original_limits: Limits = []
        self._thread_state = _ThreadState()

    def __enter__(self) -> None:
        state = self._thread_state
        if state.depth == 0:
            with self._lock:
                shared_libraries, local_libraries = _find_libraries()
                if self._active_thread_count == 0:
                    self._original_limits = _get_limits(shared_libraries)
                    _set_shared_limits([(library, 1) for library in shared_libraries])
                self._active_thread_count += 1
            state.original_limits = _get_limits(local_libraries)
            _set_limits([(library, 1) for library in local_libraries])
        state.depth += 1

    def __exit__(self, *_: object) -> None:
        state = self._thread_state
        state.depth -= 1
        if state.depth == 0:
            _set_limits(state.original_limits)
            with self._lock:
                self._active_thread_count -= 1
                if self._active_thread_count == 0:
                    _set_shared_limits(self._original_limits)


@cache
def _find_libraries() -> tuple[list[Any], list[Any]]:
    """Return the BLAS libraries whose limit is process-wide, and those where it is thread-local."""
    import scipy.linalg  # noqa: F401  (SciPy loads a BLAS of its own)

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    local_libraries = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in libraries if library not in local_libraries], local_libraries


def _get_limits(libraries: list[Any]) -> Limits:
    return [(library, library.get_num_threads()) for library in libraries]


def _set_limits(limits: Limits) -> None:
    for library, count in limits:
        library.set_num_threads(count)


def _set_shared_limits(limits: Limits) -> None:
    # threadpoolctl ignores an OpenBLAS limit from any thread but the one that last set it.
    OpenBLASController.clear_controlling_thread(force=True)
    _set_limits(limits)
    OpenBLASController.clear_controlling_thread()
