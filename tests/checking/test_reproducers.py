"""`--reproducer` writes a bug report that shows the fault, and nothing of the user's."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from fake_toolchain import chain
from models import assert_close, model, node, normal, run
from onnx import helper, numpy_helper

FILES = {"model.onnx", "input.npz", "expected.npz", "reproduce.py"}
WEIGHTS, BIAS = normal(64, 48, 3, 3, seed=7) / 20, normal(64, seed=8)
DATA = normal(1, 48, 56, 56, seed=9)


def private(alone):
    """Every name and remark in it holds the word "secret"."""
    conv = node("Conv", "secret_in,secret_w,secret_b", "secret_conv", pads=[1] * 4, strides=[2, 2])
    nodes = [conv] if alone else [conv, node("Relu", "secret_conv", "secret_relu")]
    built = model(nodes, ["secret_batch", 48, 56, 56], {"secret_w": WEIGHTS, "secret_b": BIAS})
    graph = built.graph
    graph.input[0].name, graph.name, built.domain = "secret_in", "secret_graph", "com.secret"
    graph.input[0].type.denotation = "secret"
    graph.input[0].type.tensor_type.shape.dim[1].denotation = "secret"
    graph.quantization_annotation.add(tensor_name="secret_conv")
    described = [built, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for each in (*described, *graph.node[0].attribute):
        each.doc_string = "secret remark"
    for each in described:
        each.metadata_props.add(key="secret_key", value="secret value")
    return built


def content(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def assert_holds_none(folder, *arrays):
    """Two cells side by side are enough to know an array by."""
    files = content(folder)
    assert files.keys() == FILES
    for name, held in files.items():
        assert b"secret" not in held, name
        assert not any(x.ravel()[:2].tobytes() in held for x in arrays), name


def script(folder):
    command = [sys.executable, "-I", Path(folder, "reproduce.py")]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("alone", [False, True], ids=["in a net", "the only layer"])
def test_it_is_tiny_and_holds_nothing_of_the_users(fake, save, tmp_path, alone):
    fake.does(wrong="Conv")
    path = save(private(alone), "secret.onnx")
    (finding,) = fake.check(path, data={"secret_in": DATA}, reproducer=tmp_path / "bugs").findings
    (folder,) = (tmp_path / "bugs").iterdir()
    assert finding.reproducer == str(folder)
    assert_holds_none(folder, WEIGHTS, BIAS, DATA)
    assert sum(map(len, content(folder).values())) < 40_000 < WEIGHTS.nbytes
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    (expected,) = np.load(folder / "expected.npz").values()
    assert_close(run(folder / "model.onnx", dict(np.load(folder / "input.npz")))[0], expected)


@pytest.mark.parametrize("alone", [False, True], ids=["in a net", "the only layer"])
@pytest.mark.parametrize("held_in", ["Constant", "floats", "function", "sparse", "branch"])
def test_weights_are_replaced_wherever_the_model_keeps_them(fake, tmp_path, held_in, alone):
    gains = normal(6, seed=11)
    tensor = numpy_helper.from_array(gains, "secret_gains")
    stated = {"value_floats": gains.tolist()} if held_in == "floats" else {"value": tensor}
    nodes = [
        node("Constant", [], "secret_gains", **stated),
        node("Mul", "x,secret_gains", "secret_y"),
    ]
    op, functions = "Mul", []
    if held_in == "function":
        opsets = [helper.make_opsetid("", 13)]
        functions = [helper.make_function("secret", "Secret", ["x"], ["secret_y"], nodes, opsets)]
        nodes = [node("Secret", "x", "secret_y", domain="secret")]
    elif held_in == "sparse":
        nodes = nodes[1:]
    elif held_in == "branch":
        result = helper.make_tensor_value_info("secret_y", 1, ["secret_n", 6])
        branch = helper.make_graph(nodes[1:], "secret_branch", [], [result], [tensor])
        op, nodes = "If", [node("If", "yes", "secret_if", then_branch=branch, else_branch=branch)]
    nodes += [] if alone else [node("Relu", nodes[-1].output[0], "y")]
    built = model(nodes, [4, 6], {"yes": np.array(True)} if op == "If" else {})
    built.functions.extend(functions)
    if held_in == "sparse":
        places = numpy_helper.from_array(np.arange(6), "secret_places")
        built.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, places, [6]))
    fake.does(wrong=op)
    (finding,) = fake.check(built, reproducer=tmp_path).findings
    assert_holds_none(finding.reproducer, gains)
    assert gains[:1].tobytes() not in content(finding.reproducer)["model.onnx"]


def test_a_quantised_bias_is_replaced_though_it_is_a_few_integers(fake, tmp_path):
    bias = np.int32([71_003, -52_009, 33_013, 94_007])
    nodes = [node("DequantizeLinear", "bias,step", "real"), node("Add", "x,real", "y")]
    fake.does(wrong="Add")
    built = model(nodes, [3, 4], {"bias": bias, "step": np.float32(1e-5)})
    assert_holds_none(fake.check(built, reproducer=tmp_path).findings[0].reproducer, bias)


def test_none_is_written_for_a_node_that_keeps_what_it_learned_in_attributes(fake, tmp_path):
    scaler = node("Scaler", "x", "y", domain="ai.onnx.ml", scale=[2.7, 3.1], offset=[0.3, 0.4])
    fake.does(wrong="Scaler")
    (finding,) = fake.check(model([scaler], [3, 2]), reproducer=tmp_path).findings
    assert finding.reproducer is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        ("fake", {"wrong_fused": "Conv Relu"}),
        ("fake", {"refuse": "Relu"}),
        ("fake-nhwc", {"wrong": "Conv"}),
    ],
)
def test_its_script_fails_until_the_toolchain_is_mended(fake, tmp_path, target, fault):
    fake.does(target, **fault, overwrite=True)
    (finding,) = fake.check(chain("Conv", "Relu", "Tanh"), target, reproducer=tmp_path).findings
    before = content(finding.reproducer)
    assert b"import convcheck" not in before["reproduce.py"]
    faulty = script(finding.reproducer)
    said = "no kernel for Relu" if "refuse" in fault else "Wrong."
    assert faulty.returncode == 1 and said in faulty.stdout + faulty.stderr
    fake.does(target)
    assert script(finding.reproducer).returncode == 0
    assert content(finding.reproducer) == before


def test_a_smaller_model_is_written_only_if_it_still_fails(fake, tmp_path):
    fake.does(wrong_odd="Relu")
    (finding,) = fake.check(chain("Relu", "Tanh", size=101), reproducer=tmp_path).findings
    (x,) = np.load(Path(finding.reproducer, "input.npz")).values()
    assert x.shape[-1] % 2 and x.shape[-1] < 20


def test_it_never_overwrites_and_like_faults_share_one(fake, tmp_path):
    fake.does(wrong="Relu")
    built = chain("Relu", "Tanh", "Relu")
    (first,) = {each.reproducer for each in fake.check(built, reproducer=tmp_path).findings}
    Path(first, "reproduce.py").write_text("my own notes")
    before = content(first)
    (second,) = {each.reproducer for each in fake.check(built, reproducer=tmp_path).findings}
    assert content(first) == before and content(second).keys() == FILES
    assert len(list(tmp_path.iterdir())) == 2


def test_a_layers_name_cannot_lead_out_of_the_folder(fake, tmp_path):
    fake.does(wrong="Relu")
    built = chain("Relu", "Tanh")
    built.graph.node[0].name = "../../" + "卷" * 300
    (finding,) = fake.check(built, reproducer=tmp_path / "bugs").findings
    assert Path(finding.reproducer).parent == tmp_path / "bugs"


def test_none_is_written_for_a_right_model_or_for_a_fault_of_the_whole(fake, tmp_path):
    assert fake.check(chain("Conv", "Relu"), reproducer=tmp_path / "bugs").passed
    fake.does(wrong_graph="g")
    result = fake.check(chain("Conv", "Relu"), reproducer=tmp_path / "bugs")
    assert result.findings[0].reproducer is None and "no reproducer" in result.notes[-1]
    assert not list(tmp_path.iterdir())
