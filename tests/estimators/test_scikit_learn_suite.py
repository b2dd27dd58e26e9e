"""scikit-learn's own tests of its manifold estimators, run from its wheel against this package."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scikit_learn_plugin import EXPECTED_FAILURES

ROOT_DIRECTORY = Path(__file__).parents[2]
MODULE_NAMES = ("test_isomap", "test_locally_linear", "test_spectral_embedding")
MIN_PASSED_COUNT = 125


@pytest.mark.slow
def test_scikit_learns_tests_pass_except_for_the_deliberate_differences(tmp_path):
    configuration = tmp_path / "pytest.ini"  # replaces this project's options
    configuration.touch()
    options = ["-c", configuration, "-p", "tests.scikit_learn_plugin", "-q", "-W", "ignore"]
    modules = [f"sklearn.manifold.tests.{name}" for name in MODULE_NAMES]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
        cwd=ROOT_DIRECTORY,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert int(re.search(r"(\d+) passed", process.stdout)[1]) >= MIN_PASSED_COUNT


def test_the_manual_lists_every_expected_failure():
    manual = (ROOT_DIRECTORY / "docs/coming-from.md").read_text(encoding="utf-8")
    assert [name for name in EXPECTED_FAILURES if name.partition("[")[0] not in manual] == []
