"""The strongest peer on wide rows: faiss, NetworKit's shortest paths and NumPy's Landmark MDS."""

import numpy as np
from baseline import embed_landmark_distances
from scipy.sparse import coo_array

#: The approximate search is tuned to this recall, which scalable-isomap also guarantees.
MIN_RECALL = 0.95
#: The rows on which recall is measured.
RECALL_SAMPLE_SIZE = 256


def find_neighbors(X, neighbor_count):
    """Return the squared distances and indices of each row's neighbors, itself first."""
    import faiss

    # The best of the settings that were tried on images and on smooth features.
    component_count = 128 if X.shape[1] > 256 else 32
    list_count = round(len(X) ** 0.5)
    index = faiss.index_factory(X.shape[1], f"PCA{component_count},IVF{list_count},Flat,RFlat")
    index.train(X[:: max(len(X) // (40 * list_count), 1)])
    index.add(X)
    sample = X[:RECALL_SAMPLE_SIZE]
    expected = faiss.knn(sample, X, neighbor_count + 1)[1]
    index.k_factor = 2
    lists = faiss.extract_index_ivf(index)
    for lists.nprobe in range(2, list_count):
        found = index.search(sample, neighbor_count + 1)[1]
        if (expected[:, 1:, None] == found[:, None]).any(axis=2).mean() >= MIN_RECALL:
            break
    return index.search(X, neighbor_count + 1)


def fit_assembled_isomap(X, neighbor_count=12, landmark_count=256, dimension_count=2):
    """Return the embedding of the float32 rows of X, whose neighbor graph must be connected."""
    import networkit

    squared_distances, indices = find_neighbors(X, neighbor_count)
    sources = np.repeat(np.arange(len(X)), neighbor_count)
    distances = np.sqrt(np.maximum(squared_distances[:, 1:], 1e-30), dtype=float).ravel()
    matrix = coo_array((distances, (sources, indices[:, 1:].ravel())), shape=(len(X),) * 2).tocsr()
    edges = matrix.maximum(matrix.T).tocoo()
    is_upper = edges.row < edges.col
    ends = tuple(nodes[is_upper].astype(np.uint64) for nodes in edges.coords)
    graph = networkit.GraphFromCoo((edges.data[is_upper], ends), len(X), weighted=True)
    landmarks = np.random.default_rng(0).choice(len(X), landmark_count, replace=False)
    search = networkit.distance.SPSP(graph, landmarks.tolist())
    geodesics = search.run().getDistances(asarray=True)
    return embed_landmark_distances(geodesics, landmarks, dimension_count)
