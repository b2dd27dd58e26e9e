import subprocess
import sys

import numpy as np
import pytest

from scalable_isomap import Isomap
from scalable_isomap.cli import main
from scalable_isomap.datasets import bent_sheet, swiss_roll, turn_into
from scalable_isomap.diagnostics import intrinsic_dimension


@pytest.mark.parametrize("estimator", ["levina-bickel", "twonn"])
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_dimension_is_within_15_percent_with_or_without_duplicate_rows(estimator, repeat_count):
    cube = turn_into(np.random.default_rng(0).random((2000, 5)), 100)
    for X, expected in [(swiss_roll(2000)[0], 2), (cube, 5)]:
        estimate = intrinsic_dimension(np.repeat(X, repeat_count, axis=0), estimator=estimator)
        assert estimate == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("parameters", [{}, {"radius": 0.6}])
def test_dimension_is_estimated_from_a_fitted_model(parameters):
    model = Isomap(**parameters).fit(bent_sheet()[0])
    assert intrinsic_dimension(model) == pytest.approx(2, rel=0.15)


@pytest.mark.slow
def test_new_process_loads_a_run_that_was_fitted_on_files(tmp_path):
    input_path = tmp_path / "sheet.npy"
    run = str(tmp_path / "run.zarr")
    np.save(input_path, bent_sheet(300)[0])
    assert main(["embed", str(input_path), "-o", run, "-q"]) == 0
    script = f"from scalable_isomap.diagnostics import *; print(intrinsic_dimension({run!r}))"
    output = subprocess.check_output([sys.executable, "-c", script])
    assert float(output) == pytest.approx(2, rel=0.15)
