"""SciPy's BLAS and LAPACK routines, callable from kernels without the GIL.

Fortran takes every argument by address. Kernels pass the scalar arguments as addresses within the
buffer that `make_scalar_buffer` returns.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.jit import inline_kernel


def _bind_routine(library: str, name: str, argument_count: int) -> Any:
    # Kernels call the routine by symbol rather than by address, so that Numba can cache them.
    symbol = f"scalable_isomap_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.intp] * argument_count))


gemm = _bind_routine("blas", "dgemm", 13)
syrk = _bind_routine("blas", "dsyrk", 10)
trsm = _bind_routine("blas", "dtrsm", 11)
getrf = _bind_routine("lapack", "dgetrf", 6)
getrs = _bind_routine("lapack", "dgetrs", 9)
potrf = _bind_routine("lapack", "dpotrf", 5)

# Byte offsets into the scalar buffer.
ONE = 0  # float64 1.0
MINUS_ONE = 8  # float64 -1.0
PIVOT_COUNT = 16  # int32, set by the kernel for each front
UPDATE_SIZE = 20  # int32, set by the kernel for each front
INFO = 24  # int32, LAPACK's status
NO = 28  # "N": not transposed, or not a unit diagonal
TRANSPOSED = 29  # "T"
UPPER = 30  # "U"
LEFT = 31  # "L"


def make_scalar_buffer() -> Array:
    """Return one thread's buffer of scalar arguments, viewed as int32."""
    numbers = np.array([1.0, -1.0]).tobytes() + np.zeros(3, np.int32).tobytes()
    return np.frombuffer(numbers + b"NTUL", np.int32).copy()


@inline_kernel
def get_address(array: Array, index: int) -> int:
    """Return the memory address of `array[index]`."""
    return np.intp(array.ctypes.data) + index * array.itemsize  # type: ignore[return-value]
