"""The scripts in examples/, run on the public data sets that they were written for."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[1] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::scalable_isomap.errors.EmbeddingWarning")


@pytest.fixture
def run_example(public_data, tmp_path, capsys):
    def run_script(script_name, data_name, *options):
        """Run an example, and return the numbers of each output line by the line's title."""
        data_path = public_data / data_name
        if not data_path.exists():
            pytest.skip(f"the public data sets lack {data_name}")
        figure_path = tmp_path / "figure.png"
        main = runpy.run_path(EXAMPLES_DIRECTORY / script_name)["main"]
        main([str(data_path), "-o", str(figure_path), *options])
        assert figure_path.read_bytes().startswith(b"\x89PNG")
        lines = (line.replace("R2", "").split(":") for line in capsys.readouterr().out.splitlines())
        return {title: np.array(numbers.split(), float) for title, numbers in lines}

    return run_script


def test_benign_rows_are_closer_together_than_malignant_rows(run_example):
    output = run_example("breast_cancer.py", "breast-cancer-wisconsin.data")
    assert output["residual variance"][2] < 0.05  # the published bound in three dimensions
    assert output["Isomap, within benign"] < output["Isomap, within malignant"] / 2


def test_lle_recovers_the_face_position_better_than_pca(run_example):
    output = run_example("moving_face.py", "frey_faces.npy", "--noise", "0.25")
    assert output["LLE, noise 0.25"] > max(output["PCA, noise 0.25"], 0.95)


def test_inverse_transform_reconstructs_test_faces_better_than_the_mean_face(run_example):
    inverse_error, mean_face_error = run_example("face_walk.py", "frey_faces.npy").values()
    assert inverse_error < 0.75 * mean_face_error
