import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

from scalable_isomap.runtime import blas, blas_buffers
from scalable_isomap.runtime.executor import ThreadExecutor, serial_blas


def get_blas_thread_counts():
    return {entry["num_threads"] for entry in threadpool_info() if entry["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    # An earlier test may have imported a package with its own BLAS since the list was cached.
    blas._find_libraries.cache_clear()
    with threadpool_limits(2, user_api="blas"):
        if get_blas_thread_counts() != {2}:
            pytest.skip("threadpoolctl cannot control this BLAS")
        yield


@pytest.mark.usefixtures("two_blas_threads")
def test_limit_is_restored_when_another_thread_exits_last():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(serial_blas.__enter__).result()
        second.submit(serial_blas.__enter__).result()
        first.submit(serial_blas.__exit__).result()
        assert second.submit(get_blas_thread_counts).result() == {1}
        second.submit(serial_blas.__exit__).result()
        assert get_blas_thread_counts() == {2}
        with threadpool_limits(1, user_api="blas"):  # the caller's own limits still take effect
            assert get_blas_thread_counts() == {1}


class ThreadLocalLibrary(threading.local):
    count = 4

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


def test_thread_local_limit_applies_in_every_task(monkeypatch):
    library = ThreadLocalLibrary()
    monkeypatch.setattr(blas, "_find_libraries", lambda: ([], [library]))
    assert ThreadExecutor(2).map(lambda _: library.count, range(6)) == [1] * 6
    assert library.count == 4


def test_the_product_that_maps_scipys_buffer_has_valid_arguments():
    rng = np.random.default_rng(0)
    left, right = (np.asfortranarray(rng.random(shape)) for shape in [(7, 5), (5, 3)])
    product = np.empty((7, 3), order="F")
    blas_buffers._bind_scipy_product(left, right, product)()
    np.testing.assert_allclose(product, left @ right)
