"""One extreme cell does not change the other rows' coordinates."""

import numpy as np
import pytest

from scalable_isomap import EnsembleIsomap, Isomap, KManifolds
from scalable_isomap.datasets import bent_sheet, swiss_roll
from tests.cases import compute_min_r2, make_crossing_sheets, make_two_sheets
from tests.helpers import ESTIMATORS, assert_close

pytestmark = [
    pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
EXTREME_VALUES = [-9999, 1e9, 1e20, 9.97e36, -3.4e38]


def replace_first_cell(X, value):
    X = X.copy()
    X[0, 0] = value
    return X


@pytest.mark.parametrize("value", EXTREME_VALUES)
@pytest.mark.parametrize(
    "estimator", [*ESTIMATORS.values(), EnsembleIsomap], ids=[*ESTIMATORS, "ensemble"]
)
@pytest.mark.slow
def test_other_rows_get_the_coordinates_of_a_fit_without_the_row(estimator, value):
    X = bent_sheet()[0]
    embedding = estimator().fit_transform(replace_first_cell(X, value))
    assert np.isfinite(embedding).all()
    assert_close(embedding[1:], estimator().fit_transform(X[1:]), 1e-3)


@pytest.mark.parametrize("value", EXTREME_VALUES)
def test_landmark_isomap_still_unrolls_and_reports_the_other_rows(value):
    X, truth = swiss_roll(2040)
    model = Isomap().fit(replace_first_cell(X, value))
    assert compute_min_r2(model.embedding_[1:], truth[1:]) > 0.99
    assert model.residual_variance_[0] > 0.005 > 0.001 > model.residual_variance_[1] > 0
    # Neighboring rows are about 1 apart.
    assert np.abs(model.inverse_transform(model.embedding_[1:9] + 0.01) - X[1:9]).max() < 0.5


@pytest.mark.parametrize("name", ["isomap", "ltsa"])
def test_a_second_component_keeps_its_precision(name):
    X, truth = make_two_sheets()
    embedding = ESTIMATORS[name]().fit_transform(replace_first_cell(X, 1e20))
    for rows in (slice(1, 800), slice(800, None)):
        assert compute_min_r2(embedding[rows], truth[rows]) > 0.99


@pytest.mark.parametrize("value", [1e20, 9.97e36])
@pytest.mark.slow
def test_kmanifolds_still_separates_crossing_sheets(value):
    X, truth = make_crossing_sheets()
    labels = KManifolds().fit_predict(replace_first_cell(X, value))
    agreement = np.mean(labels[1:] == np.ravel(truth)[1:])
    assert max(agreement, 1 - agreement) > 0.95
