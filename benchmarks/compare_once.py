"""What an engineer would write instead: python compare_once.py TOOLCHAIN MODEL

One run in the toolchain against one in onnxruntime, under the toolchain's own Python. It exits with
1 if any output differs, and names no layer.
"""

import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

ADAPTERS = Path(__file__).resolve().parent.parent / "convcheck/runtimes/adapters"


def main(toolchain, model):
    graph = onnx.load(model).graph
    stored, rng = {tensor.name for tensor in graph.initializer}, np.random.default_rng(0)
    inputs = {
        x.name: rng.standard_normal([d.dim_value for d in x.type.tensor_type.shape.dim], "f")
        for x in graph.input
        if x.name not in stored
    }
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    expected = onnxruntime.InferenceSession(model, options).run(None, inputs)
    load = runpy.run_path(ADAPTERS / f"{toolchain}.py")["load"]
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copy(model, Path(scratch, "model.onnx"))
        os.chdir(scratch)
        actual = load(str(copy), inputs, [y.name for y in graph.output])(inputs)
    return all(
        a.size == b.size and np.abs(a.ravel() - b.ravel()).max() <= 1e-4 * np.abs(b).max()
        for a, b in zip(actual, expected, strict=True)
    )


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
