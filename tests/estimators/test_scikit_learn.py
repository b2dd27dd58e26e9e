import inspect

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from scalable_isomap import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from scalable_isomap.config.settings import Settings
from scalable_isomap.datasets import bent_sheet
from scalable_isomap.errors import InputError
from tests.helpers import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


@estimator_checks.parametrize_with_checks([factory() for factory in ESTIMATORS.values()])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("estimator", [Isomap(), LocallyLinearEmbedding(), SpectralEmbedding()])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
    ],
)
def test_output_and_feature_name_checks_pass(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("method", ["isomap", "lle", "spectral"])
def test_a_grid_search_prefers_two_dimensions_for_a_sheet(method):
    X, truth = bent_sheet(400)
    pipeline = make_pipeline(clone(ESTIMATORS[method]()), KNeighborsRegressor())
    name = f"{pipeline.steps[0][0]}__n_components"
    assert GridSearchCV(pipeline, {name: [1, 2]}, cv=2).fit(X, truth).best_params_ == {name: 2}


@pytest.mark.parametrize("estimator", [Isomap, LocallyLinearEmbedding, SpectralEmbedding])
def test_defaults_are_the_declared_ones_and_all_are_documented(estimator):
    for name, parameter in inspect.signature(estimator).parameters.items():
        assert f"\n{name} : " in inspect.getdoc(estimator)
        if name != "method" and name in Settings.get_options():
            assert parameter.default == getattr(Settings, name)


@pytest.mark.parametrize(
    "parameters", [{"n_neighbors": 0}, {"n_landmarks": 2}, {"memory_limit": "lots"}, {"radius": -1}]
)
def test_an_invalid_parameter_is_named_in_the_error(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        Isomap(**parameters).fit(np.eye(20))
