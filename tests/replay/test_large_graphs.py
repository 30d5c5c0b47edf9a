"""The short cuts that keep a replay linear must not change what it finds."""

import numpy as np
import pytest
from models import graph, node, normal, run, value
from onnx import helper

import convcheck

COUNT = 48  # more readers of one tensor than a replay tries at first
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}


def whole(nodes, outputs, flipped):
    kernels = {f"w{i}": normal(2, 2, 3, 3, seed=i) / 4 for i in range(COUNT)}
    kernels |= {f"w{i}": kernels[f"w{i}"][..., ::-1, ::-1] for i in flipped}
    made = graph(nodes, [value("x", [1, 2, 6, 6])], [value(name) for name in outputs], kernels)
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def heads(order=range(COUNT), flipped=(), name="y{}".format):
    nodes = [node("Conv", f"x,w{i}", f"conv{i}", **WINDOW) for i in order]
    nodes += [node("Tanh", f"conv{i}", name(i)) for i in order]
    return whole(nodes, map(name, order), flipped)


def blocks(flipped=(), shown=False):
    """Each block reads the input again."""
    nodes, last = [], "x"
    for i in range(COUNT):
        nodes += [node("Conv", f"{last},w{i}", f"conv{i}", **WINDOW)]
        nodes += [node("Add", f"conv{i},x", f"add{i}"), node("Tanh", f"add{i}", last := f"y{i}")]
    return whole(nodes, [each.output[0] for each in nodes] if shown else [last], flipped)


def blamed(result):
    return [(each.source_layer, each.cause) for each in result.divergences]


@pytest.mark.parametrize("flipped", [(), (3, 40)])
def test_many_branches_in_another_order_and_under_other_names(flipped):
    order = np.random.default_rng(0).permutation(COUNT).tolist()
    result = convcheck.diff(heads(), heads(order, flipped, "out{}".format))
    assert blamed(result) == [(f"conv{i}", "kernel-flip") for i in flipped]
    assert [(x.source, x.converted) for x in result.outputs] == [
        (f"y{i}", f"out{i}") for i in range(COUNT)
    ]


def test_two_faulty_heads_of_one_shape_each_get_their_own_cause():
    result = convcheck.diff(heads([0, 1]), heads([1, 0], (0, 1), "out{}".format))
    assert blamed(result) == [("conv0", "kernel-flip"), ("conv1", "kernel-flip")]


def test_two_of_many_outputs_under_each_others_names():
    crossed = heads(name=lambda i: f"y{ {5: 30, 30: 5}.get(i, i) }")
    assert blamed(convcheck.diff(heads(), crossed)) == [
        ("y5", "crossed-outputs"),
        ("y30", "crossed-outputs"),
    ]


def test_faults_between_the_many_readers_of_one_tensor():
    result = convcheck.diff(blocks(), blocks(flipped=(2, 20, 45)))
    assert blamed(result) == [(f"conv{i}", "kernel-flip") for i in (2, 20, 45)]


@pytest.mark.parametrize("hint", ["order", "names"])
def test_a_fault_among_more_like_tensors_than_are_tried(hint):
    x, port = normal(1, 2, 6, 6, seed=99), blocks(flipped=(2,), shown=True)
    tensors = dict(zip((y.name for y in port.graph.output), run(port, x), strict=True))
    if hint == "order":
        dump = {f"t{at}": y for at, y in enumerate(tensors.values())}
    else:
        dump = dict(sorted(tensors.items()))
    assert blamed(convcheck.diff(blocks(), dump, data={"x": x})) == [("conv2", "kernel-flip")]
