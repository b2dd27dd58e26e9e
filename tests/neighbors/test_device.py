import numpy as np
import pytest
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist

from scalable_isomap import Isomap
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.errors import InputError
from scalable_isomap.methods.interpolation import Interpolator
from scalable_isomap.neighbors.indexes.device_rows import DeviceRows
from scalable_isomap.runtime.arrays import BlockArray
from tests.helpers import build_test_graph

NORMAL = np.random.default_rng(0).standard_normal((1200, 43))
INPUTS = {
    "normal": NORMAL,
    "tied": NORMAL > 1,
    "few": NORMAL[:15],
    "surface": turn_into(swiss_roll(1200)[0], 40),
    "two scales": NORMAL + 1e6 * (NORMAL[:, :1] > 0),
    "one huge row": np.insert(NORMAL, 7, 1e25, axis=0),
    "tiny except the first row": np.insert(NORMAL * 1e-22, 0, 1, axis=0),
}


@pytest.fixture(params=["cpu", "cuda", "mps"])
def device(request):
    torch = pytest.importorskip("torch")
    if not getattr(torch, request.param).is_available():
        pytest.skip(f"there is no {request.param} device")
    return request.param


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("case", INPUTS)
def test_device_search_equals_the_default_index(case, device, monkeypatch):
    monkeypatch.setattr(
        "scalable_isomap.neighbors.indexes.device_rows.get_free_device_memory", lambda _: 2**19
    )
    X = INPUTS[case]
    actual = build_test_graph(X, device=device).neighbors
    expected = build_test_graph(X).neighbors
    np.testing.assert_array_equal(actual.indices[:], expected.indices[:])
    np.testing.assert_array_equal(actual.distances[:], expected.distances[:])


@pytest.mark.parametrize("uses_tf32", [False, True])
@pytest.mark.parametrize("column_count", [9, 128, 5000])
def test_no_row_outside_the_candidates_is_nearer_than_the_bound(column_count, uses_tf32, device):
    # Far from the center and of one sign, so that rounding is large and does not cancel.
    rng = np.random.default_rng(0)
    X = rng.choice([-1, 1], (600, 1)) * (1 + 0.01 * rng.random((600, column_count)))
    nodes, bounds = DeviceRows(BlockArray.from_array(X), device).find_candidates(X, 5, uses_tf32)
    squared_distances = cdist(X, X, "sqeuclidean")
    np.put_along_axis(squared_distances, nodes, np.inf, axis=1)
    assert (bounds <= squared_distances.min(axis=1)).all()


@pytest.mark.parametrize("gap", [0, 1000])
def test_ordinary_and_clustered_rows_need_no_cpu_fallback(gap, device, monkeypatch):
    monkeypatch.setattr(
        "scalable_isomap.neighbors.indexes.brute_force.BruteForceIndex.find_nearest", None
    )
    assert build_test_graph(NORMAL + gap * (NORMAL[:, :1] > 0), device=device).neighbor_count == 12


@pytest.mark.parametrize("sets_backend_precision", [False, True])
def test_device_search_ignores_and_preserves_the_callers_precision(sets_backend_precision, device):
    import torch

    X = turn_into(swiss_roll(5000)[0], 64)
    matmul = torch.backends.cuda.matmul
    try:
        if sets_backend_precision:
            matmul.fp32_precision = "tf32"
        else:
            torch.set_float32_matmul_precision("medium")
        with torch.autocast(device):
            actual = build_test_graph(X, device=device).neighbors
        assert matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")
    expected = build_test_graph(X, neighbors_algorithm="exact").neighbors
    np.testing.assert_array_equal(actual.indices[:], expected.indices[:])


def test_a_missing_device_is_an_error():
    with pytest.raises(InputError, match="cuda:99"):
        Isomap(device="cuda:99").fit(np.eye(20))


@pytest.mark.parametrize(
    "parameters", [{"radius": 1}, {"metric": "manhattan"}, {"neighbors_algorithm": "partition"}]
)
def test_settings_that_device_search_does_not_support_are_an_error(parameters):
    pytest.importorskip("torch")
    with pytest.raises(InputError, match="leave out device"):
        Isomap(device="cpu", **parameters).fit(np.eye(20))


PROTOTYPE_INPUTS = {
    "surface": (turn_into(swiss_roll(3000)[0], 40), {}),
    "cosine": (turn_into(swiss_roll(3000)[0], 40) + 1, {"metric": "cosine"}),
    "pixels": (np.clip(40 * NORMAL + 128, 0, 255).astype(np.uint8), {}),
    "two scales": (INPUTS["two scales"], {}),
}


@pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")
@pytest.mark.usefixtures("indexed_or_sampled")
@pytest.mark.parametrize("case", PROTOTYPE_INPUTS)
def test_device_quantization_and_interpolation_equal_those_of_the_cpu(case, device):
    X, parameters = PROTOTYPE_INPUTS[case]
    expected = Isomap(graph_size=280, neighbors_algorithm="exact", **parameters).fit_transform(X)
    actual = Isomap(graph_size=280, device=device, **parameters).fit_transform(X)
    np.testing.assert_allclose(actual, expected, atol=1e-9 * np.ptp(expected))


def test_ordinary_rows_are_interpolated_on_the_device(device, monkeypatch):
    X, truth = swiss_roll(4000)
    monkeypatch.setattr(Interpolator, "interpolate_queries", None)
    embedding = Isomap(graph_size=1000, device=device).fit_transform(turn_into(X, 40))
    assert procrustes(truth, embedding)[2] < 0.002
