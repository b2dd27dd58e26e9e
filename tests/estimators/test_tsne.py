import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from scalable_isomap import TSNE, cli, load
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import InputError
from scalable_isomap.methods.tsne import definition
from scalable_isomap.methods.tsne.method import compute_affinities
from tests.helpers import build_test_graph

pytest.importorskip("openTSNE")
pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")

DIGITS, LABELS = load_digits(return_X_y=True)


@pytest.mark.parametrize(("graph_size", "min_accuracy"), [("all", 0.88), (300, 0.83)])
def test_digits_are_separated_and_new_rows_join_their_class(graph_size, min_accuracy):
    """Isomap's picture has a trustworthiness of 0.86."""
    model = TSNE(graph_size=graph_size, n_jobs=1).fit(DIGITS[:600])
    assert trustworthiness(DIGITS[:600], model.embedding_) > 0.97
    classifier = KNeighborsClassifier().fit(model.embedding_, LABELS[:600])
    assert classifier.score(model.transform(DIGITS[600:]), LABELS[600:]) > min_accuracy
    np.testing.assert_allclose(model.transform(DIGITS[:600]), model.embedding_, atol=1e-8)


@pytest.mark.parametrize("parameters", [{}, {"perplexity": 10}, {"radius": 0.4}], ids=str)
def test_a_sheet_keeps_the_global_layout_of_isomap(parameters):
    X, truth = bent_sheet(300)
    embedding = TSNE(n_jobs=1, **parameters).fit_transform(X)
    assert spearmanr(pdist(embedding), pdist(truth))[0] > 0.85


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_gaussian_affinities_have_the_requested_perplexity_in_any_unit(scale):
    """On a regular polygon the conditional probabilities are symmetric."""
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    graph = build_test_graph(scale * np.c_[np.cos(angles), np.sin(angles)], n_neighbors=30)
    weights = compute_affinities(graph, 8)[[0]].data
    weights /= weights.sum()
    assert np.exp(-weights @ np.log(weights)) == pytest.approx(8, rel=1e-3)


def test_the_command_stores_the_estimators_result_whatever_the_threads(tmp_path):
    np.save(tmp_path / "X.npy", DIGITS[:200])
    flags = ["--method", "tsne", "--max-iter", "40", "--exaggeration", "2", "--n-jobs", "2"]
    assert cli.main(["embed", str(tmp_path / "X.npy"), "-o", str(tmp_path / "run"), *flags]) == 0
    loaded = load(tmp_path / "run")
    expected = TSNE(max_iter=40, exaggeration=2, n_jobs=1).fit(DIGITS[:200])
    assert (type(loaded), loaded.n_iter_, loaded.exaggeration_) == (TSNE, 40, 2)
    np.testing.assert_array_equal(loaded.embedding_, expected.embedding_)


@pytest.mark.parametrize("dimension_count", [1, 3])
def test_a_few_rows_get_distinct_coordinates(dimension_count):
    embedding = TSNE(dimension_count, perplexity=30, n_jobs=1).fit_transform(DIGITS[:5])
    assert embedding.shape == (5, dimension_count)
    assert pdist(embedding).min() > 0


@pytest.mark.parametrize("parameters", [{"n_components": 4}, {"perplexity": 1e4}], ids=str)
def test_an_invalid_parameter_is_named_in_the_error(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        TSNE(**parameters).fit(DIGITS)


@pytest.mark.slow
def test_estimator_checks_pass():
    check_estimator(TSNE(max_iter=8, n_jobs=1), on_skip=None)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setattr(definition, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[tsne\]"):
        TSNE().fit(DIGITS)
