"""Every input ends in a report or a one-line error."""

import errno
import os
import random
import subprocess
import sys
from importlib import import_module

import pytest
from caffe_files import conv, header, layer
from fuzz_targets import TARGETS
from models import graph, model, net, node, normal, single, value, window
from onnx import TensorProto, helper

import convcheck
from convcheck import ConvcheckError
from convcheck.onnx_graph.weights import Weights


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_seeded_mutations(name, tmp_path):
    target, rng = TARGETS[name], random.Random(0)
    try:
        import_module(target.extra or "convcheck")
    except ConvcheckError as error:
        pytest.skip(str(error))
    seeds = target.seeds(tmp_path)
    for data in [*seeds, *(target.mutate(rng.choice(seeds), rng) for _ in range(target.rounds))]:
        target.run(data, tmp_path)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"strides": [0, 1]}, "strides is"),
        ({"strides": [-2, 1]}, "strides is"),
        ({"strides": [1]}, "strides has 1 entries"),
        ({"strides": [1.5, 1.0]}, "strides is not a list of integers"),
        ({"pads": [1, 1]}, "pads has 2 entries"),
        ({"pads": [-1, 0, 0, 0]}, "pads is"),
        ({"dilations": [2**40, 1]}, "dilations is"),
        ({"kernel_shape": [5, 5]}, "kernel_shape is 5x5"),
        ({"auto_pad": "SAME"}, "auto_pad is 'SAME'"),
        ({"group": 0}, "group is 0"),
    ],
)
def test_a_malformed_layer_is_named(attributes, cause):
    with pytest.raises(ConvcheckError, match=f"node 'bad'.*{cause}"):
        convcheck.check(net([node("Conv", "x,w3", "bad", **attributes)], 8))


def test_a_cycle_and_a_missing_tensor_are_named():
    with pytest.raises(ConvcheckError, match=r"node '[ab]'.*cycle"):
        convcheck.check(net([node("Add", "x,b", "a"), node("Relu", "a", "b")], 8))
    with pytest.raises(ConvcheckError, match=r"node 'a'.*'ghost'"):
        convcheck.check(net([node("Relu", "ghost", "a")], 8))


def test_subgraphs_and_functions_have_limits():
    inner = node("Relu", "x", "n0")
    for depth in range(1, 27):
        inner = node(
            "If",
            "c",
            f"n{depth}",
            then_branch=graph([inner]),
            else_branch=graph([node("Relu", "x", "e")]),
        )
    with pytest.raises(ConvcheckError, match="nest more than"):
        convcheck.check(net([inner], 8, constants={"c": True}))
    doubling = net([node("f40", "x", "y", domain="local")], 8)
    for depth in range(1, 41):
        calls = [node(f"f{depth - 1}", a, b, domain="local") for a, b in ("ab", "bc")]
        doubling.functions.append(
            helper.make_function("local", f"f{depth}", ["a"], ["c"], calls, doubling.opset_import)
        )
    with pytest.raises(ConvcheckError, match="expand to more than"):
        convcheck.check(doubling)


def endless_loop():
    inputs = [value("i", [], TensorProto.INT64), value("go", [], TensorProto.BOOL), value("v")]
    body = graph(
        [node("Identity", "go", "again"), node("Neg", "v", "w")],
        inputs,
        [value("again", [], TensorProto.BOOL), value("w")],
    )
    return net(
        [window("Conv", "x", "c", 3, 2, 1), node("Loop", ["", "yes", "c"], "y", body=body)],
        8,
        constants={"yes": True},
    )


SMALL_AND_COSTLY = {
    "input": single("Conv", 100_000, 3, 2, 1),
    "constant": net(
        [window("Conv", "x", "c", 3, 2, 1), node("ConstantOfShape", "s", "y")],
        8,
        constants={"s": [10**6] * 2},
    ),
    "kernel": single("MaxPool", 4000, 2000, 2, 500),
    "strides": single("AveragePool", ["h", "w"], 60_000, 50_000, 20_000),
    "loop": endless_loop(),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize("name", SMALL_AND_COSTLY)
def test_a_small_file_that_asks_for_much_still_gets_its_verdict(save, name):
    capped = (
        "import resource as r; r.setrlimit(r.RLIMIT_AS, (2**32,) * 2); import convcheck.__main__"
    )
    command = [sys.executable, "-c", capped, save(SMALL_AND_COSTLY[name])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (1, "")
    assert "The whole model was not run" in done.stdout


def test_a_prototxt_that_asks_for_huge_seeded_weights(tmp_path):
    text = (
        header(1, 3, 2000, 2000)
        + conv("c", "x")
        + layer("fc", "InnerProduct", "c", "inner_product_param { num_output: 99999 }")
    )
    (tmp_path / "n.prototxt").write_text(text)
    assert convcheck.check(tmp_path / "n.prototxt").findings[0].confirmation.operands == "seeded"


@pytest.mark.parametrize(
    "location", ["../secret.bin", "ABSOLUTE", "link.bin", "a\\..\\..\\secret.bin"]
)
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location):
    (tmp_path / "secret.bin").write_bytes(bytes(144))
    (tmp_path / "m").mkdir()
    (tmp_path / "m/link.bin").symlink_to("../secret.bin")
    outside = single("Conv", 8, 3)
    weights = outside.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(
        key="location", value=location.replace("ABSOLUTE", str(tmp_path / "secret.bin"))
    )
    (tmp_path / "m/m.onnx").write_bytes(outside.SerializeToString())
    with pytest.raises(ConvcheckError, match="outside the model's folder"):
        convcheck.check(tmp_path / "m/m.onnx", static=True)


def test_truncated_external_data_is_named(save):
    wide = model(
        [node("Conv", "x,w", "y", strides=[2, 2], pads=[1] * 4)],
        [1, 32, 8, 8],
        {"w": normal(32, 32, 3, 3)},
    )
    path = save(wide, save_as_external_data=True, location="w.bin")
    os.truncate(path.with_name("w.bin"), 100)
    with pytest.raises(ConvcheckError, match=r"'w\.bin' is truncated"):
        convcheck.check(path, static=True)


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_a_write_that_stops_halfway_leaves_the_old_file(save, tmp_path, monkeypatch, failure):
    def fail(self, tensor):
        yield b"half"
        raise failure

    path = save(
        model(
            [node("Conv", "x,w", "y", strides=[2, 2], pads=[1] * 4)],
            [1, 32, 8, 8],
            {"w": normal(32, 32, 3, 3)},
        )
    )
    (tmp_path / "out.onnx").write_text("old")
    monkeypatch.setattr(Weights, "chunks", fail)
    with pytest.raises((ConvcheckError, KeyboardInterrupt)):
        convcheck.fix(path, tmp_path / "out.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "out.onnx"]
    assert (tmp_path / "out.onnx").read_text() == "old"


def test_nothing_is_written_beside_a_model_in_a_folder_with_an_awkward_name(save, tmp_path, cli):
    wide = model(
        [node("Conv", "x,w", "y", strides=[2, 2], pads=[1] * 4)],
        [1, 32, 8, 8],
        {"w": normal(32, 32, 3, 3)},
    )
    path = save(wide, "模 型/模型 1.onnx", save_as_external_data=True, location="权重.bin")
    path.parent.chmod(0o555)
    before = path.parent.stat().st_mtime_ns
    assert (
        cli(path, "--format", "json").model["findings"][0]["confirmation"]["operands"]
        == "activations"
    )
    assert cli("fix", path, "-o", tmp_path / "好 了.onnx").code == 0
    assert cli("diff", path, tmp_path / "好 了.onnx").code == 0
    assert path.parent.stat().st_mtime_ns == before
