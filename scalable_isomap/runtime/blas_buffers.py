"""Mapping the pages of OpenBLAS's packing buffers before they are needed.

Until a wide product has written the first megabyte of a buffer, float32 products of up to 320
columns take up to three times as long. The likely cause is that the kernel prefetches from pages
that are not mapped yet, which walks the page table each time and is slow in a virtual machine.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numba.extending import get_cython_function_address

from scalable_isomap.runtime.arrays import Array

#: The shape of the product that writes the first megabyte of a buffer, in a millisecond.
ROW_COUNT = 512
INNER_COUNT = 256
COLUMN_COUNT = 16


def map_blas_buffers(buffer_count: int) -> None:
    """Run `buffer_count` products at once, since each concurrent call takes a buffer of its own."""
    left = np.zeros((ROW_COUNT, INNER_COUNT), order="F")
    right = np.zeros((INNER_COUNT, COLUMN_COUNT), order="F")
    barrier = threading.Barrier(buffer_count)

    def multiply_in_each_library(_: int) -> None:
        product = np.empty((ROW_COUNT, COLUMN_COUNT), order="F")
        multiply_in_numpy = partial(np.matmul, right.T, left.T)
        for multiply in (multiply_in_numpy, _bind_scipy_product(left, right, product)):
            barrier.wait()
            multiply()

    with ThreadPoolExecutor(buffer_count) as pool:
        try:
            list(pool.map(multiply_in_each_library, range(buffer_count)))
        finally:  # or the threads would wait forever for one that could not start
            barrier.abort()


def _bind_scipy_product(left: Array, right: Array, product: Array) -> Callable[[], None]:
    """Bind `product = left @ right` in the BLAS of kernels. SciPy's own wrapper holds the GIL."""
    address = get_cython_function_address("scipy.linalg.cython_blas", "dgemm")
    gemm = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)
    m, k, n = (ctypes.byref(ctypes.c_int(size)) for size in (*left.shape, right.shape[1]))
    zero, one = (ctypes.byref(ctypes.c_double(value)) for value in (0, 1))
    operands = left.ctypes, m, right.ctypes, k
    return partial(gemm, b"N", b"N", m, n, k, one, *operands, zero, product.ctypes, m)
