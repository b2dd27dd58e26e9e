"""Arrays whose order in a file, or whose chunks, do not suit blocks of rows."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from scalable_isomap import Isomap
from scalable_isomap.config.settings import Settings
from scalable_isomap.data import array_rows, lazy_arrays
from scalable_isomap.data.array_rows import ArrayRows
from scalable_isomap.data.lazy_arrays import MappedArray
from scalable_isomap.errors import BudgetError
from scalable_isomap.runtime.context import ExecutionContext

X = np.random.default_rng(0).random((700, 6, 5))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("region", [np.s_[...], np.s_[3:400], np.s_[-1], np.s_[90:5:-7, 2, 1:]])
def test_a_mapped_region_read_in_spans_equals_the_slice(order, region, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "MAX_SPAN_BYTES", 5000)
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    mapped = MappedArray.from_memmap(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert isinstance(mapped, MappedArray)
    assert_array_equal(mapped[region], X[region])


@pytest.mark.parametrize("chunks", [(700, 6, 5), (301, 6, 5), (700, 4, 2), (1000, 1, 1)])
def test_a_copy_along_tall_chunks_equals_the_array(chunks, small_blocks, monkeypatch):
    monkeypatch.setattr(array_rows, "MAX_CONCURRENT_CHUNK_BYTES", 10_000)
    rows = ArrayRows(zarr.create_array({}, data=X, chunks=chunks))
    assert rows.is_lazy
    copy = rows.materialize(ExecutionContext(Settings(memory_limit="1TB")))
    assert_array_equal(copy.read(slice(0, 700)), X.reshape(700, -1))


def test_a_chunk_larger_than_the_limit_is_refused_before_it_is_read():
    unwritten = zarr.create_array({}, shape=(10**7, 100), chunks=(10**7, 100), dtype="f4")
    with pytest.raises(BudgetError, match=r"needs 1[23]\.\d+ GB .* smaller chunks"):
        Isomap(memory_limit="3GB").fit(unwritten)
