from pathlib import Path

import pytest
from hypothesis import settings

from scalable_isomap.runtime import arrays, blocks
from tests.helpers import limit_sample_size

# Seeded and without a deadline, since the first example of a test compiles its kernels.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few thousand rows fill many blocks and chunks."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**15)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 2**13)


@pytest.fixture
def public_data():
    """Return the directory of the public data sets, or skip the test if it is absent."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return directory


@pytest.fixture
def sampled_input(monkeypatch):
    """Make a fit sample an input of over 1,000 rows, and stream the rest."""
    limit_sample_size(monkeypatch, 1000)


@pytest.fixture(params=["indexed", "sampled"])
def indexed_or_sampled(request):
    """Run a test once with every row indexed, and once with `sampled_input`."""
    if request.param == "sampled":
        request.getfixturevalue("sampled_input")
    return request.param
