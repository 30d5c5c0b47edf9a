"""Runs stay within the memory budget, and running in pieces changes no value."""

import os
import subprocess
import sys

import numpy as np
import pytest
from models import SAMPLES, graph, model, net, node, normal, run, value, window
from onnx import TensorProto, helper

import convcheck
from convcheck import limits

# A forked child starts with its parent's peak, so the peak is read from the child's own status.
MEASURED = """
import atexit, re, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
import convcheck.__main__
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")


def megabytes(*args):
    """The command's peak memory, and its report."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, *map(os.fspath, args)], capture_output=True, text=True
    )
    assert done.returncode in (0, 1), done.stderr
    return int(done.stderr) / 1024, done.stdout


def chain(depth, size, kernel, pads, first=()):
    nodes = list(first)
    for i in range(depth):
        source = nodes[-1].name if nodes else "x"
        nodes += [window("Conv", source, f"c{i}", kernel, 1, pads), node("Tanh", f"c{i}", f"t{i}")]
    return net(nodes, size)


@on_linux
@pytest.mark.parametrize(
    "deep",
    [
        chain(30, [2048, 1024], 1, 0),
        chain(30, [2048, 1024], 1, 0, [node("Trilu", "x", "u", domain="com.microsoft")]),
        chain(16, [2048, 1024], 2, [1, 1, 0, 0]),
        chain(800, 16, 2, [1, 1, 0, 0]),
        chain(500, 16, 2, 1),
    ],
    ids=["plain", "of unknown sizes", "flagged", "growing in the port", "growing"],
)
def test_depth_costs_no_memory(save, deep):
    used, report = megabytes(save(deep), "--format", "json")
    assert used < 400
    assert "seeded" not in report
    assert "not run" not in report


@on_linux
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("channels", [4, 10])
def test_a_4k_model_stays_within_the_budget(save, tmp_path, op, channels):
    weights = normal(*((channels, 3) if op == "Conv" else (3, channels)), 3, 3)
    layer = node(op, "x,w", "y", pads=[0, 0, 2, 2])
    path = save(model([layer], [1, 3, 2160, 3840], {"w": weights}))
    used, report = megabytes(path, "--target", "tensorflow", "--format", "html")
    assert (used < 1024, "Confirmed" in report) == (True, True)
    used, report = megabytes("fix", path, "-o", tmp_path / "fixed.onnx")
    assert (used < 1024, "Proved" in report) == (True, True)


def awkward():
    """All that may cross from one piece to another, or must keep two nodes together."""
    branches = {
        "then_branch": graph([node("Add", "a,k", "sum")]),
        "else_branch": graph([node("Neg", "x", "negated")]),
    }
    nodes = [
        node("DequantizeLinear", "codes,scale", "w"),
        node("Constant", [], "k", value_float=2.0),
        node("Conv", "x,w", "a", pads=[0, 0, 2, 2]),
        node("Relu", "a", "unread"),
        node("SequenceConstruct", "a,x", "both"),
        node("Cast", "a", "coarse", to=TensorProto.BFLOAT16),
        node("Mul", "a,k", "b"),
        node("SequenceAt", "both,zero", "again"),
        node("Cast", "coarse", "fine", to=TensorProto.FLOAT),
        node("If", "yes", "chosen", **branches),
        helper.make_node("Split", ["b"], ["left", "right"], axis=1),
        node("Sum", "again,fine,chosen,left", "c"),
        node("Conv", "c,w", "y", pads=[0, 0, 2, 2]),
    ]
    constants = {"codes": (9 * normal(2, 2, 3, 3)).astype("b"), "scale": np.float32(0.1)}
    whole = net(nodes, 8, constants=constants | {"zero": 0, "yes": True})
    whole.graph.output.extend(map(value, ["x", "scale", "a", "k"]))
    return whole


@pytest.mark.parametrize("nodes_in_a_piece", [1, 2, 3, 500])
def test_where_a_graph_is_cut_changes_nothing(monkeypatch, nodes_in_a_piece):
    monkeypatch.setattr(limits, "PIECE_NODES", nodes_in_a_piece)
    original, ported, x = awkward(), awkward(), normal(1, 2, 8, 8)
    for conv in (each for each in ported.graph.node if each.op_type == "Conv"):
        conv.attribute[0].ints[:] = [1] * 4
    errors = (np.abs(a - b).max() for a, b in zip(run(original, x), run(ported, x), strict=True))
    result = convcheck.check(original, targets=["tensorflow"], data={"x": x})
    assert [f.confirmation.operands for f in result.findings] == ["activations"] * 2
    assert result.drift[0].max_abs_error == pytest.approx(max(errors))
    assert [proof.max_abs_error for proof in convcheck.fix(original).proofs] == [0]
    stem = convcheck.diff(SAMPLES / "resnet_stem.onnx", SAMPLES / "resnet_stem_ported.onnx")
    assert (stem.divergence.source_layer, stem.divergence.proved) == ("conv1", True)
