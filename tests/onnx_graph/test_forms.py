"""Every form of a layer, and not only the one that `fix` takes, computes what the layer does."""

from importlib.metadata import version

import pytest
from models import assert_close, from_line, normal, rules, run, single, truth
from packaging.version import Version
from sweeps import sample

import convcheck
from convcheck.frameworks import BUILT_IN
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.rewrite import Editor, forms, simplest_form
from convcheck.onnx_graph.weights import Weights

TARGETS = [None, "tensorflow", "caffe", "pytorch"]
# Earlier ones divide some averages otherwise than the ONNX text, so they are no oracle there.
RECENT_RUNTIME = Version(version("onnxruntime")) >= Version("1.32")


class OneLayer:
    """A model of one layer, which is to be rewritten for a target at some input shapes."""

    def __init__(self, original, shapes, target):
        self.graph = OnnxGraph(original, Weights())
        self.trace = self.graph.trace([{"x": shape} for shape in shapes])
        (self.layer,) = self.graph.layers
        cases = [self.layer.windows(sized) for sized in self.trace.layers[0]]
        self.goal = self._editor().goal(self.layer.key, cases, BUILT_IN.get(target))

    def _editor(self):
        return Editor(self.graph.proto, self.graph.root, self.trace)

    def written(self, form):
        editor = self._editor()
        editor.write(self.layer.key, form)
        return editor.result()


def ops(proto):
    return [node.op_type for node in proto.graph.node if node.op_type != "Constant"]


def runtime_dependent(original, x):
    there = convcheck.check(original, static=True, input_shapes={"x": x.shape})
    return "runtime-dependent" in rules(there)


def assert_every_form_is_exact(original, inputs, target):
    """Run every form against the original, and return how many there are."""
    layer = OneLayer(original, [x.shape for x in inputs], target)
    expected = [run(original, x)[0] for x in inputs]
    found = list(forms(layer.goal))
    assert found
    assert len(set(found)) == len(found)
    assert found[0] == simplest_form(layer.goal)
    for form in found:
        rewritten = layer.written(form)
        for x, y in zip(inputs, expected, strict=True):
            assert_close(run(rewritten, x)[0], y)
    return len(found)


@pytest.mark.parametrize(
    ("op", "pads", "target", "simplest"),
    [
        ("Conv", 1, None, ["Conv"]),
        ("Conv", 1, "tensorflow", ["Pad", "Conv"]),
        ("Conv", [0, 0, 1, 1], "caffe", ["Conv", "Slice"]),
        ("ConvTranspose", 1, None, ["ConvTranspose"]),
        ("MaxPool", 1, "pytorch", ["MaxPool"]),
        ("MaxPool", 1, "tensorflow", ["Pad", "MaxPool"]),
        ("AveragePool", 1, None, ["AveragePool"]),
    ],
)
def test_a_typical_layer_has_several_forms_and_the_simplest_is_first(op, pads, target, simplest):
    layer = OneLayer(single(op, 8, 3, 2, pads), [(1, 2, 8, 8)], target)
    written = [layer.written(form) for form in forms(layer.goal)]
    assert len({proto.SerializeToString() for proto in written}) > 1
    assert ops(written[0]) == simplest
    assert len(simplest) == min(len(ops(proto)) for proto in written)


@pytest.mark.parametrize("target", TARGETS)
def test_every_form_of_every_recorded_layer(target):
    counts = []
    lines = sample(truth("verdicts.jsonl"), 13, start=TARGETS.index(target))
    for line in lines:
        original, x = from_line(line), normal(1, 1, *line["input"])
        if RECENT_RUNTIME or not runtime_dependent(original, x):
            counts.append(assert_every_form_is_exact(original, [x], target))
    assert len(counts) > 0.724 * len(lines)
    assert sum(counts) > 1.5 * len(counts)


@pytest.mark.parametrize("target", TARGETS)
def test_every_form_that_serves_several_sizes(target):
    inputs = [normal(1, 1, size, size + 3) for size in range(16, 20)]
    counts = []
    lines = sample(truth("verdicts.jsonl")[::6], 11, start=TARGETS.index(target))
    for line in lines:
        original = from_line(line, [1, 1, "h", "w"])
        trusted = RECENT_RUNTIME and "SAME" not in line["auto_pad"]
        usable = [x for x in inputs if trusted or not runtime_dependent(original, x)]
        if len(usable) > 1 and line["opset"] >= 10:  # cuts that follow the size need Mod
            counts.append(assert_every_form_is_exact(original, usable, target))
    assert len(counts) > 0.36 * len(lines)
