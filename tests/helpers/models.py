"""Builds small models, and runs them in onnxruntime without any of convcheck's code."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
SHARED = ROOT.parent / "shared"
OPS = {"conv": "Conv", "deconv": "ConvTranspose", "maxpool": "MaxPool", "avgpool": "AveragePool"}

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="../shared holds other people's models"
)


def shared(pattern):
    """Parameters for each matching file, or one that skips."""
    found = [pytest.param(p, id="/".join(p.parts[-2:])) for p in sorted(SHARED.glob(pattern))]
    return found or [pytest.param(None, marks=needs_shared)]


def truth(name):
    return [json.loads(line) for line in (ROOT / "tests/truth" / name).read_text().splitlines()]


def normal(*shape, seed=0, dtype="f"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def node(op, inputs, output, **attributes):
    inputs = inputs.split(",") if isinstance(inputs, str) else inputs
    return helper.make_node(op, inputs, [output], **{"name": output} | attributes)


def value(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def graph(nodes, inputs=(), outputs=None, constants=None):
    tensors = [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()]
    return helper.make_graph(nodes, "g", inputs, outputs or [value(nodes[-1].output[0])], tensors)


def model(
    nodes, shape, constants=None, opset=13, dtype=TensorProto.FLOAT, more_inputs=(), out=None
):
    outputs = [value(nodes[-1].output[0], None, out or dtype)]
    domains = sorted({n.domain for n in nodes} - {""})
    return helper.make_model(
        graph(nodes, [value("x", shape, dtype), *more_inputs], outputs, constants),
        opset_imports=[
            helper.make_opsetid("", opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ],
        ir_version=8,
    )


def window(op, source, output, k, s=1, pads=None, rank=2, **attributes):
    """A Conv reads the weights "w<k>"."""
    inputs = [source, f"w{k}"] if op.startswith("Conv") else [source]
    if pads is not None:
        attributes["pads"] = [pads] * 2 * rank if isinstance(pads, int) else pads
    return node(op, inputs, output, kernel_shape=[k] * rank, strides=[s] * rank, **attributes)


def kernels(nodes, rank=2, channels=2, dtype="f"):
    sizes = {
        int(name[1:]) for n in nodes for name in n.input if name[:1] == "w" and name[1:].isdigit()
    }
    return {
        f"w{k}": (normal(channels, channels, *[k] * rank, seed=k) / k).astype(dtype) for k in sizes
    }


def net(nodes, size, opset=13, constants=None, **options):
    """Two channels throughout, with the weights that `window` names."""
    size = [size, size] if isinstance(size, int) else list(size)
    return model(
        nodes, [1, 2, *size], kernels(nodes, len(size)) | (constants or {}), opset, **options
    )


def single(op, size, k, s=1, pads=None, opset=13, **attributes):
    rank = 2 if isinstance(size, int) else len(size)
    return net([window(op, "x", "y", k, s, pads, rank, **attributes)], size, opset)


def from_line(line, shape=None):
    """The model for a line of onnxruntime.jsonl or verdicts.jsonl."""
    names = ("pads", "auto_pad", "ceil_mode", "count_include_pad", "output_padding")
    attributes = {name: line[name] for name in names if name in line}
    if "dilation" in line:
        attributes["dilations"] = line["dilation"]
    weights = {} if line["op"].endswith("pool") else {"w": normal(1, 1, *line["kernel"])}
    layer = node(
        OPS[line["op"]],
        ["x", *weights],
        "y",
        kernel_shape=line["kernel"],
        strides=line["stride"],
        **attributes,
    )
    return model([layer], shape or [1, 1, *line["input"]], weights, line["opset"])


def run(source, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    content = str(source) if isinstance(source, Path) else source.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return session.run(None, feeds if isinstance(feeds, dict) else {"x": feeds})


def found(result):
    return [(finding.rule, finding.framework, finding.layer) for finding in result.findings]


def rules(result):
    return [finding.rule for finding in result.findings]


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    error = np.abs(actual.astype("d") - expected).max(initial=0)
    assert error <= tolerance * np.abs(expected.astype("d")).max(initial=0)
