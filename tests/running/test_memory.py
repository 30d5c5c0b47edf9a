"""Runs stay within the memory budget, and running in pieces changes no value."""

import os
import subprocess
import sys
import tracemalloc
from itertools import product

import numpy as np
import pytest
from models import SAMPLES, graph, model, net, node, normal, run, value, window
from onnx import TensorProto, helper
from sweeps import sample

import convcheck
from convcheck import limits
from convcheck.layers import Input
from convcheck.running import data_files
from convcheck.running.user_data import Fed, UserData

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


OPAQUE = node("Trilu", "x", "u", domain="com.microsoft")
CHAINS = {
    "plain": (30, [2048, 1024], 1, 0),
    "of unknown sizes": (30, [2048, 1024], 1, 0, [OPAQUE]),
    "flagged": (16, [2048, 1024], 2, [1, 1, 0, 0]),
    "growing in the port": (800, 16, 2, [1, 1, 0, 0]),
    "growing": (500, 16, 2, 1),
}


@on_linux
@pytest.mark.parametrize("kind", sample(CHAINS, 3, start=2))
def test_depth_costs_no_memory(save, kind):
    used, report = megabytes(save(chain(*CHAINS[kind])), "--format", "json")
    assert used < 400
    assert "seeded" not in report
    assert "not run" not in report


@on_linux
@pytest.mark.parametrize(("channels", "op"), sample(product([10, 4], ["Conv", "ConvTranspose"]), 4))
def test_a_4k_model_stays_within_the_budget(save, tmp_path, op, channels):
    weights = normal(*((channels, 3) if op == "Conv" else (3, channels)), 3, 3)
    layer = node(op, "x,w", "y", pads=[0, 0, 2, 2])
    path = save(model([layer], [1, 3, 2160, 3840], {"w": weights}))
    used, report = megabytes(path, "--target", "tensorflow", "--format", "html")
    assert (used < 1024, "Confirmed" in report) == (True, True)
    used, report = megabytes("fix", path, "-o", tmp_path / "fixed.onnx")
    assert (used < 1024, "Proved" in report) == (True, True)


def pools(first, depth):
    nodes = list(first)
    for i in range(depth):
        nodes += [window("MaxPool", nodes[-1].name, f"p{i}", 2, 1, [1, 1, 0, 0])]
        nodes += [node("Neg", f"p{i}", f"n{i}")]
    return nodes


SHOWN_BY_A_RUN = {
    "size": [
        node("ReduceMax", "x", "largest", keepdims=0),
        node("Greater", "largest,zero", "positive"),
        node("Where", "positive,ones,ones", "scales"),
        node("Resize", "x,,scales", "u"),
    ],
    "size and type": [OPAQUE],
}


@on_linux
@pytest.mark.parametrize("unknown", sample(SHOWN_BY_A_RUN, 2, start=1))
def test_depth_costs_no_memory_past_what_only_a_run_shows(save, tmp_path, unknown):
    constants = {"zero": np.float32(0), "ones": np.ones(4, "f")}
    path = save(net(pools(SHOWN_BY_A_RUN[unknown], 50), 1024, constants=constants))
    used, report = megabytes(path, "--target", "tensorflow")
    assert (used < 400, "seeded" in report) == (True, False)
    used, report = megabytes("fix", path, "-o", tmp_path / "fixed.onnx")
    assert (used < 400, "Proved at" in report) == (True, True)


@on_linux
def test_a_graph_that_cannot_be_cut_stays_within_the_budget(save, tmp_path):
    nodes = pools([node("SplitToSequence", "x", "all", axis=1), node("Neg", "x", "u")], 60)
    nodes += [node("SequenceAt", "all,zero", "first"), node("Add", "n59,first", "y")]
    path = save(net(nodes, [2048, 1024], constants={"zero": 0}))
    commands = (path, "--target", "tensorflow"), ("fix", path, "-o", tmp_path / "fixed.onnx")
    for command in sample(commands, 2):
        assert megabytes(*command)[0] < 900


@on_linux
@pytest.mark.parametrize(
    ("op", "attributes"), sample([("LRN", {"size": 5}), ("Softmax", {"axis": 1})], 2)
)
def test_an_operators_working_copies_are_counted(save, op, attributes):
    nodes = [node("Conv", "x,w", "c", pads=[0, 0, 2, 2]), node(op, "c", "n", **attributes)]
    nodes += [node("GlobalMaxPool", "n", "y")]
    path = save(model(nodes, [1, 3, 2160, 3840], {"w": normal(7, 3, 3, 3)}))
    assert megabytes(path, "--target", "tensorflow")[0] < 1024


@pytest.mark.parametrize(("dtype", "order"), [("f", "C"), ("d", "C"), ("d", "F")])
def test_data_is_copied_only_to_change_its_type_or_order(dtype, order):
    array = np.asarray(normal(16, 512, 1024), dtype, order=order)
    tracemalloc.start()
    fed = Fed(
        [Input("x", ("", "", ""), "float32"), Input("z", (), "float32")], {}, dict, None, None
    )
    arrays = UserData(data_files.load({"x": array})).fit(fed).first
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < arrays["x"].nbytes * (0.1 if dtype == "f" else 1.5)
    assert np.array_equal(arrays["x"], array)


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
