"""Record what onnx's inference and onnxruntime make of random ONNX layers.

Run it once in an environment with each onnxruntime release that convcheck answers for:
    python record_runtimes.py runtimes.jsonl [COUNT]
Each run adds its results to the lines that are there.
"""

import json
import os
import random
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def random_layer(rng):
    def pair(low, high):
        return [rng.randint(low, high) for _ in range(2)]

    op = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
    opset = rng.choice([7, 10, 11, 18, 19, 22])
    attributes = {"kernel_shape": pair(1, 4), "strides": pair(1, rng.choice([2, 5]))}
    since = {"MaxPool": (10, 10), "AveragePool": (19, 10), "LpPool": (18, 18)}.get(op, (1, 99))
    if opset >= since[0] and rng.random() < 0.25:
        attributes["dilations"] = pair(1, 2)
    if opset >= since[1] and rng.random() < 0.5:
        attributes["ceil_mode"] = 1
    if rng.random() < 0.5:
        attributes["auto_pad"] = rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
    if rng.random() < (0.1 if "auto_pad" in attributes else 0.8):
        top = rng.choice([0, *[min(attributes["kernel_shape"]) - 1] * 5, 3])
        attributes["pads"] = pair(0, top) + pair(0, top)
    if op == "AveragePool":
        attributes["count_include_pad"] = rng.randint(0, 1)
    size = pair(rng.choice([1, 4]), 9)
    if op == "ConvTranspose" and rng.random() < 0.4:
        attributes["output_padding"] = pair(0, 1)
    if op == "ConvTranspose" and rng.random() < 0.4:
        attributes["output_shape"] = [
            max(1, n * s + rng.randint(-3, 2))
            for n, s in zip(size, attributes["strides"], strict=True)
        ]
    return {"op": op, "opset": opset, "input": size, "attributes": attributes}


def operands(line):
    rng = np.random.default_rng(0)
    kernel = line["attributes"]["kernel_shape"]
    return rng.standard_normal((8, *line["input"]), "f"), rng.standard_normal(kernel, "f")


def digest(y):
    """The size and one weighted sum, which any moved window changes."""
    weights = np.random.default_rng(1).standard_normal(y.shape)
    return [*y.shape[1:], round(float((np.clip(y, -99, 99) * weights).sum()), 3)]


def measure(line):
    x, w = operands(line)
    weights = [numpy_helper.from_array(w[None, None], "w")] if "Conv" in line["op"] else []
    node = helper.make_node(line["op"], ["x", "w"][: 1 + len(weights)], ["y"], **line["attributes"])
    ends = [
        [helper.make_tensor_value_info(*v)] for v in (("x", 1, x[:, None].shape), ("y", 1, None))
    ]
    model = helper.make_model(
        helper.make_graph([node], "g", *ends, weights),
        opset_imports=[helper.make_opsetid("", line["opset"])],
        ir_version=10,
    )
    dims = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type.shape.dim
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        ran = digest(session.run(None, {"x": x[:, None]})[0][:, 0])
    except Exception:
        ran = None
    return {
        f"onnx {onnx.__version__}": [d.dim_value for d in dims][2:],
        f"onnxruntime {onnxruntime.__version__}": ran,
    }


if __name__ == "__main__":
    path, rng = Path(sys.argv[1]), random.Random(1)
    if path.exists():
        lines = [json.loads(text) for text in path.read_text().splitlines()]
    else:
        lines = [random_layer(rng) for _ in range(int(sys.argv[2]))]
    measured = (json.dumps(line | measure(line), separators=(",", ":")) for line in lines)
    path.write_text("\n".join(measured) + "\n")
