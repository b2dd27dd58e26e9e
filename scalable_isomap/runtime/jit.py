"""The Numba decorators that all kernels use, and their cache of compiled code."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from numba import njit, uint64
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from scalable_isomap.runtime.memory import release_free_memory

type Kernel = Callable[..., Any]

#: Casts an array index that cannot be negative, so that Numba omits its check for wrap-around.
as_unsigned: Any = uint64
#: The LLVM fast-math flags that let sums be reordered, and leave NaN and infinity intact.
_REASSOCIATION_FLAGS = {"reassoc", "contract", "nsz"}
#: No kernel is called through a C pointer, and compiling that entry point takes time.
_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
#: The start of a cache directory's name, which the digest of the package's source completes.
_CACHE_DIRECTORY_PREFIX = "numba-"


def kernel(function: Kernel, **options: Any) -> Kernel:
    """Compile a serial function that releases the GIL. Blocks run in parallel, not loops."""
    dispatcher = njit(nogil=True, **_COMMON_OPTIONS, **options)(function)
    try:
        dispatcher._cache = _WritableCache(function)  # `cache=True` would set a FunctionCache
    except RuntimeError:  # no cache directory is writable
        with suppress(RuntimeError):  # the function has no source file
            dispatcher._cache = _InstalledCache(function)
    return dispatcher


def vector_kernel(function: Kernel) -> Kernel:
    """Compile a kernel whose sums may be reordered, so that they vectorize."""
    return kernel(function, fastmath=_REASSOCIATION_FLAGS)


def inner_kernel(function: Kernel, **options: Any) -> Kernel:
    """Compile a function that only kernels can call. It is cached as a part of each of them.

    It cannot allocate, and so does not count references to its arrays, which is atomic and slow.
    """
    return cast(Kernel, register_jitable(_nrt=False, **_COMMON_OPTIONS, **options)(function))


def inline_kernel(function: Kernel) -> Kernel:
    """Compile an inner kernel that is inlined into its callers, for the innermost loops."""
    return inner_kernel(function, forceinline=True)


def inline_vector_kernel(function: Kernel) -> Kernel:
    """Compile an inlined kernel whose sums may be reordered."""
    return inner_kernel(function, forceinline=True, fastmath=_REASSOCIATION_FLAGS)


def has_loaded_kernels() -> bool:
    """Return whether this process has loaded or compiled a kernel."""
    return bool(rtsys._init)


def is_compiled(dispatcher: Any) -> bool:
    """Return whether a kernel has a signature in this process or in its cache directory."""
    if dispatcher.signatures:
        return True
    return isinstance(cache := dispatcher._cache, _PackageCache) and bool(
        cache._cache_file._load_index()
    )


@cache
def _hash_package_source() -> str:
    """Return a digest of the paths and contents of all of the package's Python files."""
    package_directory = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for directory, subdirectories, names in package_directory.walk():
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py"):
                digest.update(f"{directory.name}/{name}\0".encode())
                digest.update((directory / name).read_bytes())
    return digest.hexdigest()[:16]


class _PackageCacheLocator:
    """Redirects one of Numba's cache locators to a subdirectory for this version of the source.

    Numba invalidates a kernel only when its own file changes. But its compiled code includes the
    kernels and constants of other files, and pip leaves cache files behind when it upgrades.
    """

    def __init__(self, locator: Any) -> None:
        self.get_source_stamp = locator.get_source_stamp
        self.get_disambiguator = locator.get_disambiguator
        name = _CACHE_DIRECTORY_PREFIX + _hash_package_source()
        self.directory = Path(locator.get_cache_path(), name)

    def get_cache_path(self) -> str:
        return str(self.directory)

    def ensure_cache_path(self) -> None:
        """Create the directory if it is missing, and delete the caches of other versions."""
        if self.directory.exists():
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        for entry in self.directory.parent.iterdir():
            if entry.name.startswith(_CACHE_DIRECTORY_PREFIX) and entry != self.directory:
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.suffix in (".nbi", ".nbc"):  # Numba's default layout
                entry.unlink(missing_ok=True)


class _PackageCacheImpl(CompileResultCacheImpl):
    def __init__(self, function: Kernel) -> None:
        super().__init__(function)
        self._locator: Any = _PackageCacheLocator(self._locator)


class _PackageCache(FunctionCache):
    """The disk cache of one kernel, keyed by the source of the whole package."""

    _impl_class = _PackageCacheImpl

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # The base class would import the whole compiler, of which compiled code needs no part.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # the disk is full, or another version deleted the directory
            super().save_overload(signature, result)
        release_free_memory()  # the compiler's garbage would count toward the memory limit


class _InstalledCacheLocator(InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Skip Numba's test that the directory is writable."""


class _InstalledCacheImpl(_PackageCacheImpl):
    _locator_classes = [_InstalledCacheLocator]  # noqa: RUF012  (Numba declares it as a list)


class _InstalledCache(_PackageCache):
    """The cache beside the package's source, which may have been filled and made read-only."""

    _impl_class = _InstalledCacheImpl


class _WritableCache(_PackageCache):
    """The cache in the first directory that Numba can write to."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        result = super().load_overload(signature, target_context)
        if result is None and "NUMBA_CACHE_DIR" not in os.environ:
            return _InstalledCache(self._py_func).load_overload(signature, target_context)
        return result
