"""Running exported models: ONNX in onnxruntime, and C as a program that is compiled strictly."""

import shutil
import subprocess

import numpy as np

COMPILER = shutil.which("cc") or shutil.which("gcc")
STRICT_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
DRIVER = """\
#include <stdio.h>
#include "model.h"

int main(void)
{
    static float input[MODEL_INPUT_COUNT], output[MODEL_DIMENSION_COUNT + 1];
    FILE *source = fopen("input.bin", "rb"), *target = fopen("output.bin", "wb");
    while (fread(input, sizeof input, 1, source)) {
        model_transform(input, output, output + MODEL_DIMENSION_COUNT);
        fwrite(output, sizeof output, 1, target);
    }
    return fclose(source) || fclose(target);
}
"""


def run_export(path, X):
    """Return the coordinates and novelty that model.onnx or model.c gives for the rows `X`."""
    X = np.ascontiguousarray(X, np.float32)
    if path.suffix == ".onnx":
        import onnx
        import onnxruntime

        proto = onnx.load(path)
        onnx.checker.check_model(proto, full_check=True)
        assert {node.domain for node in proto.graph.node} == {""}
        session = onnxruntime.InferenceSession(path)
        (declared_input,) = session.get_inputs()
        return session.run(["embedding", "novelty"], {declared_input.name: X})
    directory = path.parent
    (directory / "driver.c").write_text(DRIVER)
    X.tofile(directory / "input.bin")
    command = [COMPILER, *STRICT_FLAGS, "driver.c", path.name, "-o", "driver.exe", "-lm"]
    subprocess.run(command, cwd=directory, check=True)
    subprocess.run([directory / "driver.exe"], cwd=directory, check=True)
    output = np.fromfile(directory / "output.bin", np.float32).reshape(len(X), -1)
    return output[:, :-1], output[:, -1]


def measure_relative_error(actual, expected):
    """Return the root-mean-square distance, as a fraction of the radius of `expected`."""
    return np.sqrt(np.square(actual - expected).sum(axis=1).mean() / expected.var(axis=0).sum())
