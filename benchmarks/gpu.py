"""Time whole fits with and without a GPU, and exact neighbors beside `torch.cdist`.

    python benchmarks/gpu.py [--device cuda] [--only WORD]

Times include the transfers from and to host memory. Each is the best of three.
"""

import argparse
from functools import partial

import numpy as np
import torch
from harness import load_fashion_mnist, make_curved_cube, measure_call, print_header, print_row
from multiscale import SCORED_ROW_COUNT
from sklearn.manifold import trustworthiness

from scalable_isomap import Isomap
from scalable_isomap.config.settings import Settings
from scalable_isomap.data.adapters import as_rows
from scalable_isomap.datasets import swiss_roll, turn_into
from scalable_isomap.methods.preparation import index_rows
from scalable_isomap.neighbors.search import find_neighbors
from scalable_isomap.runtime.context import ExecutionContext

NEIGHBOR_COUNT = 12


def make_wide_roll(row_count):
    noise = np.random.default_rng(1).standard_normal((row_count, 128), np.float32)
    return turn_into(swiss_roll(row_count)[0], 128).astype(np.float32) + 1e-4 * noise


FIT_INPUTS = {
    "Fashion-MNIST": load_fashion_mnist,
    "roll, 100,000 × 128": partial(make_wide_roll, 100_000),
    "roll, 1,000,000 × 128": partial(make_wide_roll, 1_000_000),
    "curved cube, 100,000 × 128": partial(make_curved_cube, 100_000, 128),
    "curved cube, 1,000,000 × 768": partial(make_curved_cube, 1_000_000, 768),
    "curved cube, 10,000,000 × 128": partial(make_curved_cube, 10_000_000, 128),
}
SEARCH_INPUTS = {
    "Fashion-MNIST": load_fashion_mnist,
    "curved cube, 500,000 × 128": partial(make_curved_cube, 500_000, 128),
}


def search_with_scalable_isomap(X, device):
    """Return the exact neighbor indices, including the validation, hashing and copy of X."""
    settings = Settings(device=device, neighbors_algorithm="exact")
    context = ExecutionContext(settings)
    index = index_rows(context, as_rows(X), settings)
    return find_neighbors(context, index, NEIGHBOR_COUNT, "exact", 0, device).indices[:]


def search_with_cdist(X, device, chunk_row_count):
    """Return the indices of each row and its neighbors, by `torch.cdist` and `topk`."""
    rows = torch.from_numpy(X).to(device)
    indices = [
        torch.cdist(chunk, rows).topk(NEIGHBOR_COUNT + 1, largest=False)[1]
        for chunk in rows.split(chunk_row_count)
    ]
    return torch.vstack(indices).cpu().numpy()


def measure_fastest_call(calls):
    return min(map(measure_call, calls), key=lambda measurement: measurement.seconds)


def compare_fits(name, X, device):
    """Print the time and the trustworthiness of Isomap on X, with and without `device`."""
    cells = []
    for fit_device in (device, None):
        fit = measure_fastest_call([partial(Isomap(device=fit_device).fit_transform, X)] * 3)
        rows = slice(SCORED_ROW_COUNT)
        score = trustworthiness(X[rows], fit.result[rows], n_neighbors=NEIGHBOR_COUNT)
        cells.append(f"{fit.seconds:.2f} s, trustworthiness {score:.3f}")
    print_row(f"Isomap, {name}", *cells)


def compare_searches(name, X, device):
    """Print the time of exact search on `device`, and that of `torch.cdist` at its best."""
    ours = measure_fastest_call([partial(search_with_scalable_isomap, X, device)] * 3)
    chunk_row_counts = [distance_count // len(X) for distance_count in (2**28, 2**30, 2**32)]
    peer = measure_fastest_call(
        partial(search_with_cdist, X, device, chunk_row_count)
        for chunk_row_count in chunk_row_counts
    )
    recall = (ours.result[:, :, None] == peer.result[:, None]).any(axis=2).mean()
    peer_cell = f"{peer.seconds:.3f} s, recall {recall:.5f}"
    print_row(f"neighbors, {name}", f"{ours.seconds:.3f} s", peer_cell)
    torch.accelerator.empty_cache()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", default="", help="a word in the input's name")
    arguments = parser.parse_args()
    print_header("Input", "On the device", "Without it, or torch.cdist")
    for compare, inputs in ((compare_fits, FIT_INPUTS), (compare_searches, SEARCH_INPUTS)):
        for name, make_input in inputs.items():
            if arguments.only in name:
                compare(name, make_input(), arguments.device)


if __name__ == "__main__":
    main()
