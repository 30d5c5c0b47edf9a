"""Each framework's rule, against what the real framework did."""

import json
import random
from collections import Counter
from itertools import product

import numpy as np
import pytest
from models import OPS, ROOT, from_line, model, node, normal, rules, run, truth
from record_runtimes import digest, operands
from sweeps import sample
from windows_oracle import evaluate, recorded_operands, recorded_values

import convcheck
from convcheck.geometry import Kernel, Kind, exact
from convcheck.geometry.caffe import CaffePadding
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.geometry.pytorch import PyTorchPadding
from convcheck.geometry.tensorflow import SAME, VALID, TensorFlowPadding
from convcheck.geometry.windows import ceil_div

KINDS = {"Conv": Kind.CONV, "ConvTranspose": Kind.DECONV, "MaxPool": Kind.MAX}
KINDS |= {"AveragePool": Kind.AVERAGE, "LpPool": Kind.NORM}
ONNX_FIELDS = (
    "pads",
    "auto_pad",
    "ceil_mode",
    "count_include_pad",
    "output_padding",
    "output_shape",
)


def frozen(value):
    return tuple(value) if isinstance(value, list) else value


def onnx_padding(fields):
    return OnnxPadding(**{name: frozen(fields[name]) for name in ONNX_FIELDS if name in fields})


def place(padding, line):
    sizes = (line["kernel"], line["stride"], line.get("dilation", [1, 1]))
    return padding.windows(Kernel(KINDS[OPS[line["op"]]], *map(tuple, sizes)), tuple(line["input"]))


def place_attributes(op, size, attributes):
    sizes = (attributes["kernel_shape"], attributes["strides"], attributes.get("dilations", [1, 1]))
    return onnx_padding(attributes).windows(Kernel(KINDS[op], *map(tuple, sizes)), tuple(size))


PADDINGS = {
    "caffe": lambda line: CaffePadding(tuple(line["pad"])),
    "tensorflow": lambda line: TensorFlowPadding(line["padding"], frozen(line.get("output_shape"))),
    "pytorch": lambda line: PyTorchPadding(
        *(
            frozen(line.get(n))
            for n in ("padding", "ceil_mode", "count_include_pad", "output_padding")
        )
    ),
    "onnxruntime": onnx_padding,
}


@pytest.mark.parametrize("framework", PADDINGS)
def test_windows_give_the_recorded_shapes_and_values(framework):
    lines, compared = sample(truth(f"{framework}.jsonl"), 7), 0
    for line in lines:
        if line.get("rejected"):
            continue
        padding = PADDINGS[framework](line)
        windows = place(padding, line)
        if framework == "onnxruntime" and disagreement(windows, padding, line["opset"]):
            continue
        assert list(windows.outputs) == line["shape"], line
        x, w = recorded_operands(line)
        expected = recorded_values(line)
        finite = np.isfinite(expected)  # a window with no input gives NaN or -inf
        assert np.allclose(
            evaluate(windows, x[None], w)[0][finite], expected[finite], 2e-5, 2e-5
        ), line
        compared += 1
    assert compared > 0.6 * len(lines)


def test_what_onnxruntime_refuses_is_runtime_dependent():
    refused = [line for line in truth("onnxruntime.jsonl") if line.get("rejected")]
    assert len(refused) == 200
    for line in refused:
        assert "runtime-dependent" in rules(convcheck.check(from_line(line), static=True)), line


def test_runtime_dependent_means_that_the_recorded_runtimes_differ():
    lines, verdicts = sample(truth("runtimes.jsonl"), 7), Counter()
    for line in lines:
        windows = place_attributes(line["op"], line["input"], line["attributes"])
        padding = onnx_padding(line["attributes"])
        flagged = bool(disagreement(windows, padding, line["opset"]))
        rounds_up = padding.ceil_mode and padding.auto_pad == "NOTSET"
        agree = min(windows.outputs) > 0 and (windows.fits or rounds_up)
        if agree:
            text = digest(evaluate(windows, *operands(line)))
            results = [result for name, result in line.items() if name.startswith("onnx")]
            # Inference gives fewer than two sizes where it gives up.
            agree = None not in results and all(
                np.allclose(result, text[: len(result)], atol=2e-3)
                for result in results
                if result[1:]
            )
        assert flagged != bool(agree), line
        verdicts[flagged] += 1
    assert min(verdicts[True], verdicts[False]) > 0.2 * len(lines)


def test_exactness_equals_the_recorded_verdicts():
    for line in sample(truth("verdicts.jsonl"), 7):
        windows = place(onnx_padding(line), line)
        paddings = [p.padding for p in (VALID, SAME) if exact(windows, place(p, line))]
        assert paddings == line["exact_tensorflow_paddings"], line
        (layer,) = convcheck.check(from_line(line), static=True).layers
        assert list(layer.output_shape[2:]) == line["shape"], line
        assert layer.frameworks["caffe"].exact == line["exact_in_caffe"], line


def reported_cases():
    cases = json.loads((ROOT / "tests/truth/reported-cases.json").read_text())
    return [case for case in cases if len(case["nodes"]) == 1]


@pytest.mark.parametrize("case", reported_cases(), ids=lambda case: case["id"])
def test_reported_case(case):
    (spec,) = case["nodes"]
    weights = {"w": normal(*spec["weight_shape"])} if "weight_shape" in spec else {}
    layer = node(spec["op"], ["x", *weights], "y", **spec["attrs"])
    result = convcheck.check(model([layer], case["input"], weights, case["opset"]), static=True)
    if case["onnxruntime_refuses"] or case["onnxruntime_shape"] != case["onnx_inferred_shape"]:
        assert "runtime-dependent" in rules(result)
    if case["onnxruntime_refuses"]:
        return
    assert list(result.layers[0].output_shape) == case["onnxruntime_shape"]
    assert result.layers[0].frameworks["caffe"].exact == case["exact_in_caffe"]
    windows = place_attributes(spec["op"], case["input"][2:], spec["attrs"])
    ports = {p.padding: p.windows(windows.kernel, windows.sizes) for p in (VALID, SAME)}
    assert [name for name, port in ports.items() if exact(windows, port)] == case[
        "tf_exact_paddings"
    ]


def test_exact_is_true_exactly_when_onnxruntime_gives_equal_values():
    rng, outcomes = random.Random(7), Counter()
    while min(outcomes[True], outcomes[False]) < 250:
        op, rank = rng.choice(list(KINDS)), rng.choice([1, 2, 2, 3])
        size, k, s, d = ([rng.randint(1, top) for _ in range(rank)] for top in (6, 4, 3, 2))
        kernel = Kernel(KINDS[op], tuple(k), tuple(s), tuple(d))
        weights = {} if kernel.kind.pools else {"w": normal(1, 1, *k)}
        first = {"pads": [rng.randrange(n) for n in k * 2]}
        switches = ["ceil_mode"] * kernel.kind.pools + ["count_include_pad"] * (op == "AveragePool")
        first |= {name: rng.randint(0, 1) for name in switches}
        second = first | {name: rng.randint(0, 1) for name in switches} | {"pads": [*first["pads"]]}
        at = rng.randrange(2 * rank)
        second["pads"][at] = rng.randrange(k[at % rank])
        pair = [onnx_padding(a).windows(kernel, tuple(size)) for a in (first, second)]
        if first == second or not all(windows.fits for windows in pair):
            continue
        if any(
            disagreement(w, onnx_padding(a), 22) for w, a in zip(pair, (first, second), strict=True)
        ):
            continue
        x = normal(256, 1, *size)
        layers = [
            node(op, ["x", *weights], "y", kernel_shape=k, strides=s, dilations=d, **attributes)
            for attributes in (first, second)
        ]
        a, b = (run(model([layer], x.shape, weights, 22), x)[0] for layer in layers)
        equal = a.shape == b.shape and np.allclose(a, b, atol=1e-5)
        assert exact(*pair) == equal, (op, size, kernel, first, second)
        outcomes[equal] += 1


def test_floor_and_ceil_forms_agree_so_an_unpadded_convolution_is_never_flagged():
    for n, k, s in product(range(1, 60), range(1, 12), range(1, 9)):
        assert (n - k) // s + 1 == ceil_div(n - k + 1, s)
    for n, k, s in product(range(5, 14), range(1, 6), range(1, 5)):
        line = {"op": "conv", "input": [n, n + 1], "kernel": [k, k], "stride": [s, s], "opset": 13}
        result = convcheck.check(
            from_line(line), static=True, targets=["caffe", "tensorflow", "pytorch"]
        )
        assert not result.findings
