"""A few cases in each real toolchain, with no network. .ci/install-toolchains installs them.

Each verdict was recorded by a runner that shares no code with convcheck, in the version named here.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from fake_toolchain import chain
from models import ROOT, model, node, normal, run, value, window

import convcheck

DRIFT, REFUSAL = "toolchain-drift", "toolchain-refusal"


def built(nodes, shape, opset, **constants):
    """With its output's shape stated, as exporters write it."""
    made = model(nodes, shape, constants, opset)
    made.ir_version = {9: 4, 10: 5, 11: 6, 13: 7, 17: 8, 19: 9}[opset]
    (y,) = run(made, normal(*shape))
    made.graph.output[0].CopyFrom(value(nodes[-1].output[0], y.shape))
    return made


def alone(op, shape, opset, constants=None, **attributes):
    layer = node(op, ["x", *(constants or {})], "y", **attributes)
    return built([layer], shape, opset, **(constants or {}))


def pool(op, shape, opset, k, s, pads=None, **attributes):
    return built([window(op, "x", "y", k, s, pads, len(shape) - 2, **attributes)], shape, opset)


def pad_and_pool(before=(), after=()):
    source = before[-1].output[0] if before else "x"
    pair = [
        node("Pad", [source, "pads"], "pad", mode="constant"),
        window("MaxPool", "pad", "y", 3, 1, 0),
    ]
    weights = {"w3": normal(4, 4, 3, 3) / 6} if before else {}
    pads = np.int64([0, 0, 1, 1, 0, 0, 1, 1])
    return built([*before, *pair, *after], [1, 4, 12, 12], 17, pads=pads, **weights)


DOUBLED = {"scales": np.float32([1, 1, 2, 2])}
CASES = {
    "overhang": lambda: pool(
        "AveragePool", [1, 4, 30, 22], 19, 3, 3, 1, ceil_mode=1, count_include_pad=1
    ),
    "dilated pool": lambda: pool("MaxPool", [1, 8, 21, 21], 17, 3, 1, 1, dilations=[2, 2]),
    "3-D SAME pool": lambda: pool("AveragePool", [1, 4, 7, 7, 7], 11, 3, 2, auto_pad="SAME_UPPER"),
    "padded pool": pad_and_pool,
    "output_shape": lambda: alone(
        "ConvTranspose",
        [1, 8, 9, 9],
        13,
        {"w": normal(8, 4, 7, 7), "b": normal(4)},
        kernel_shape=[7, 7],
        strides=[3, 3],
        output_shape=[27, 27],
    ),
    "wrap": lambda: alone(
        "Pad", [1, 8, 8, 10], 19, {"pads": np.int64([0, 0, 2, 1, 0, 0, 1, 3])}, mode="wrap"
    ),
    "Upsample": lambda: alone("Upsample", [1, 4, 8, 9], 9, DOUBLED, mode="linear"),
    "Resize 10": lambda: alone("Resize", [1, 4, 8, 9], 10, DOUBLED, mode="linear"),
}
# The version, and a case that it gets right, one that it gets wrong and one that it refuses.
RECORDED = {
    "openvino": ("2026.5.1", "dilated pool", "overhang", "wrap"),
    "opencv": ("5.1.0", "overhang", "Resize 10", "Upsample"),
    "mnn": ("3.6.1", "overhang", "dilated pool", "3-D SAME pool"),
    "ncnn": ("20261020", "padded pool", "overhang", "dilated pool"),
    "onnx2tf": ("2.6.9", "Resize 10", "overhang", "dilated pool"),
    "rknn": ("2.5.0", "overhang", "padded pool", "3-D SAME pool"),
    "tvm": ("0.27.0", "overhang", "output_shape", "Upsample"),
    "tract": ("0.23.9", "overhang", "output_shape", "wrap"),
}


@cache
def isolation():
    """The words that start a program with no network, if this system has any."""
    for words in (["unshare", "-n"], ["unshare", "-rn"]):
        if shutil.which("unshare") and not subprocess.run([*words, "true"]).returncode:
            return words
    return []


class Offline:
    """A Python that has no network, and notes each try to use one and each program it starts."""

    def __init__(self, python, folder):
        self.python, self._log = folder / "python", folder / "log.jsonl"
        shutil.copy(ROOT / "tests/helpers/offline_site.py", folder / "sitecustomize.py")
        settings = ["env", f"PYTHONPATH={folder}", f"OFFLINE_LOG={self._log}"]
        command = shlex.join([*isolation(), *settings, python])
        self.python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.python.chmod(0o755)

    def tried(self):
        """What it should not have."""
        noted = [json.loads(line) for line in self._log.read_text().splitlines()]
        assert noted, "the hook was never installed"
        fetches = re.compile(r"\b(?:pip\d*|uv|conda|curl|wget|git)['\" ]|import pip")
        return [
            x for kind, x in noted if kind == "network" or (kind == "program" and fetches.search(x))
        ]


class Real:
    def __init__(self, name, offline, workers):
        self.name, self.offline, self.workers = name, offline, workers

    def check(self, source, **options):
        result = convcheck.check(source, targets=[self.name], workers=self.workers, **options)
        assert self.offline.tried() == []
        return result

    def blamed(self, source):
        """Skips in another version than the recorded one, whose faults may be others."""
        result = self.check(source)
        (whole,), version = result.toolchains, RECORDED[self.name][0]
        if not whole.version.startswith(version):
            pytest.skip(f"recorded in {self.name} {version}, and this is {whole.version}")
        return [(finding.rule, finding.layer) for finding in result.findings]


@pytest.fixture(params=["onnxruntime", *RECORDED])
def real(request, tmp_path_factory):
    name = request.param
    variable = f"CONVCHECK_PYTHON_{name.upper()}"
    python = os.environ.get(variable, sys.executable if name == "onnxruntime" else None)
    if not python:
        pytest.skip(f"set {variable} to a Python that has {name}")
    if name == "tract":
        request.getfixturevalue("tract_plugin")
    offline = Offline(python, tmp_path_factory.mktemp(name))
    with convcheck.Workers({name: offline.python}) as workers:
        yield Real(name, offline, workers)


def test_each_toolchain_with_no_network_and_no_pip(real):
    """One test, so that a toolchain is started once however the tests are spread over cores."""
    nodes = [node("Sub", "x,z", "gap"), node("Sigmoid", "gap", "b"), node("Tanh", "z", "a")]
    shape = [1, 4, 6, 10]  # the same for all four, so that a mix-up gives no error
    two_ways = model(nodes, shape, more_inputs=[value("z", shape)])
    two_ways.graph.ClearField("output")
    two_ways.graph.output.extend([value("b", shape), value("a", shape)])
    result = real.check(two_ways)
    assert (result.findings, result.toolchains[0].status) == ((), "right")
    if real.name == "onnxruntime":
        return

    _, right, wrong, refused = RECORDED[real.name]
    assert real.blamed(CASES[right]()) == []
    assert real.blamed(CASES[wrong]()) == [(DRIFT, "y")]
    assert real.blamed(CASES[refused]()) == [(REFUSAL, "y")]

    if real.name != "opencv":  # whose fault is a Resize, which has no other form
        cured = convcheck.fix(CASES[wrong](), target=real.name, workers=real.workers)
        assert [(x.status_before, x.status) for x in cured.toolchains] == [("wrong", "right")]

    if real.name in ("mnn", "ncnn", "onnx2tf"):  # the head of SqueezeNet, at an opset below 13
        head = [
            window("Conv", "x", "conv", 1),
            node("GlobalAveragePool", "conv", "mean"),
            node("Softmax", "mean", "softmax"),
        ]
        (finding,) = real.check(built(head, [1, 4, 6, 6], 9, w1=normal(10, 4, 1, 1))).findings
        assert (finding.layer, finding.cause) == ("softmax", "softmax-axis")


@pytest.mark.parametrize("real", ["openvino"], indirect=True)
def test_a_real_reproducer_runs_with_no_convcheck(real, tmp_path):
    assert real.blamed(CASES["overhang"]())
    (finding,) = real.check(CASES["overhang"](), reproducer=tmp_path).findings
    assert finding.cause == "average-divisor"
    command = [real.offline.python, Path(finding.reproducer, "reproduce.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1], real.offline.tried()) == (1, "Wrong.", [])


@pytest.mark.skipif(
    not onnxruntime.__version__.startswith("1.23."), reason="only onnxruntime 1.23 has this fault"
)
def test_a_pad_folded_into_a_max_pool_is_named_inside_a_larger_net():
    before = [window("Conv", "x", "stem", 3, 1, 1), node("Tanh", "stem", "signed")]
    after = [window("Conv", "y", "head", 3, 1, 1), node("Relu", "head", "out")]
    (finding,) = convcheck.check(pad_and_pool(before, after), targets=["onnxruntime"]).findings
    assert (finding.layer, finding.together_with, finding.cause) == ("y", ("pad",), "zero-pad-max")
    assert convcheck.check(chain("Conv", "MaxPool"), targets=["onnxruntime"]).passed


def test_the_watch_would_see_a_connection_and_pip(tmp_path):
    offline = Offline(sys.executable, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        lines = [
            "import socket, subprocess, sys",
            "subprocess.run([sys.executable, '-c', '', '-m', 'pip'])",
            f"socket.socket().connect({server.getsockname()})",
        ]
        done = subprocess.run([offline.python, "-c", "\n".join(lines)], capture_output=True)
    program, connection = offline.tried()
    assert done.returncode and "pip" in program and "socket.connect" in connection
