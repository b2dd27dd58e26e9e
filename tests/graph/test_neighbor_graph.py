import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from scalable_isomap import Isomap
from scalable_isomap.datasets import bent_sheet


@pytest.mark.parametrize(("stored_count", "requested_count"), [(6, 12), (12, 12), (15, 8)])
def test_precomputed_graph_reports_and_transforms_with_effective_neighbor_count(
    stored_count, requested_count
):
    rows = bent_sheet(400)[0]
    new_rows = bent_sheet(30, seed=1)[0]
    search = NearestNeighbors(n_neighbors=stored_count).fit(rows)
    expected_count = min(stored_count, requested_count)
    reference = Isomap(n_neighbors=expected_count, n_landmarks=400).fit(rows)

    model = Isomap(metric="precomputed", n_neighbors=requested_count, n_landmarks=400)
    model.fit(search.kneighbors_graph(mode="distance"))

    assert model.n_neighbors_ == expected_count
    signs = np.sign((model.embedding_ * reference.embedding_).sum(axis=0))
    for query_count in (stored_count, 20):
        queries = search.kneighbors_graph(new_rows, query_count, mode="distance")
        np.testing.assert_allclose(
            model.transform(queries) * signs, reference.transform(new_rows), atol=1e-4
        )


def test_precomputed_graph_with_uneven_rows_reports_longest_row():
    graph = (
        NearestNeighbors(radius=0.7).fit(bent_sheet(400)[0]).radius_neighbors_graph(mode="distance")
    )
    model = Isomap(metric="precomputed", n_neighbors=300).fit(graph)
    assert model.n_neighbors_ == np.diff(graph.indptr).max() < 300
