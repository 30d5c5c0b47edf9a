"""`fix --target TOOLCHAIN`, in a toolchain that misbehaves on purpose."""

import numpy as np
import onnx
import pytest
from fake_toolchain import chain
from models import ROOT, assert_close, model, net, node, normal, run, single, value, window

import convcheck

CAFFE_NET = ROOT / "tests/truth/caffe_nets/eltwise_max"


def cured(fake, original, *targets, **options):
    return convcheck.fix(original, target=targets or "fake", workers=fake.workers, **options)


def ops(proto):
    return [each.op_type for each in proto.graph.node if each.op_type != "Constant"]


def assert_cured(fake, original, result, shapes=((1, 2, 8, 8),), targets=("fake",)):
    assert result.passed and not result.unfixed
    assert [(x.name, x.status) for x in result.toolchains] == [(x, "right") for x in targets]
    assert fake.check(result.model, *targets).passed
    for shape in shapes:
        assert_close(run(result.model, normal(*shape))[0], run(original, normal(*shape))[0])


def padded_max_pool(**options):
    nodes = [window("Conv", "x", "c", 3, 1, 1), node("Pad", "c,pads", "p")]
    nodes.append(window("MaxPool", "p", "y", 3, 2))
    return net(nodes, 8, constants={"pads": np.array([0, 0, 1, 1] * 2)}, **options)


@pytest.mark.parametrize(
    ("faults", "original", "form", "becomes"),
    [
        ({"same_padding": "Conv"}, single("Conv", 8, 3, 2, 1), "Pad", ["Pad", "Conv"]),
        ({"wrong": "AveragePool"}, single("AveragePool", 8, 2, 2), "depthwise Conv", ["Conv"]),
        (
            {"refuse": "LpPool"},
            single("LpPool", 8, 2, 2),
            "depthwise Conv",
            ["Mul", "Conv", "Sqrt"],
        ),
        (
            {"no_dilation": "Conv"},
            single("Conv", 8, 3, dilations=[2, 2]),
            "zeros in the kernel",
            ["Conv"],
        ),
        (
            {"segfault": "MaxPool"},
            single("MaxPool", 8, 2, 2),
            "strided Slices",
            ["Slice", "Slice", "Max"] * 2,
        ),
        (
            {"refuse": "ConvTranspose"},
            single("ConvTranspose", 8, 3),
            "Conv over spread cells",
            ["Conv"],
        ),
        (
            {"wrong_fused": "Pad MaxPool"},
            padded_max_pool(),
            "Concat with constants",
            ["Conv", "Concat", "Concat", "MaxPool"],
        ),
        (
            {"wrong_fused": "Conv Softmax"},
            chain("Conv", "Softmax", opset=11),
            "Flatten to a matrix",
            ["Conv", "Flatten", "Softmax", "Reshape"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cheapest_form_that_is_right_is_kept(fake, faults, original, form, becomes):
    fake.does(**faults)
    result = cured(fake, original)
    assert ([edit.form for edit in result.edits], ops(result.model)) == ([form], becomes)
    assert result.edits[0].added_nodes == len(becomes) - len(ops(original))
    assert_cured(fake, original, result)


def test_only_what_the_toolchain_gets_wrong_is_rewritten(fake, save, tmp_path):
    original = net([window("Conv", "x", "c", 3, 2, 1), window("AveragePool", "c", "y", 2, 2)], 8)
    fake.does(wrong="AveragePool")
    assert [edit.layer for edit in cured(fake, original).edits] == ["y"]
    fake.does()
    result = convcheck.fix(
        save(original), tmp_path / "out.onnx", target="fake", workers=fake.workers
    )
    assert result.passed and not result.edits
    assert (tmp_path / "out.onnx").read_bytes() == save(original).read_bytes()


def test_one_file_is_right_in_every_target(fake):
    original = single("Conv", 8, 3, 2, 1)
    fake.does(same_padding="Conv")
    fake.does("fake-other", wrong_fused="Pad Conv")
    result = cured(fake, original, "fake", "fake-other", "tensorflow")
    assert "Pad" not in ops(result.model)
    assert_cured(fake, original, result, targets=("fake", "fake-other"))
    assert convcheck.check(result.model, targets=["tensorflow"]).passed


def test_one_file_is_right_in_two_frameworks():
    nodes = [window("Conv", "x", "c", 3, 2, 1), window("Conv", "c", "y", 3, 2, [0, 0, 1, 1])]
    original, both = net(nodes, 8), ["tensorflow", "caffe"]
    result = convcheck.fix(original, target=both)
    assert len(result.edits) == 2 and convcheck.check(result.model, targets=both).passed
    assert_close(run(result.model, normal(1, 2, 8, 8))[0], run(original, normal(1, 2, 8, 8))[0])


def test_a_form_that_is_wrong_only_in_its_place_gives_way(fake):
    original = net([node("Relu", "x", "r"), window("Conv", "r", "y", 3, 2, 1)], 8)
    fake.does(same_padding="Conv", wrong_fused="Relu Pad")
    result = cured(fake, original)
    assert "Pad" not in ops(result.model)
    assert_cured(fake, original, result)


def test_a_layer_with_no_cure_exits_1_and_names_the_forms(fake, cli, save, tmp_path, monkeypatch):
    fake.serve(monkeypatch, "fix")
    fake.does(wrong="Sigmoid MaxPool Max", same_padding="Conv")
    nodes = [window("Conv", "x", "c", 3, 2, 1), window("MaxPool", "c", "p", 2, 2)]
    original = net([*nodes, node("Sigmoid", "p", "y")], 8)
    outcome = cli("fix", save(original), "--target", "fake", "-o", tmp_path / "out.onnx")
    pool, sigmoid = (line for line in outcome.out.splitlines() if line.startswith("cannot fix"))
    assert outcome.code == 1 and "wrong before, wrong now" in outcome.out
    assert "Tried: strided Slices; Slices" in pool and "No other exact form" in sigmoid
    assert ops(onnx.load(tmp_path / "out.onnx")) == ["Pad", "Conv", "MaxPool", "Sigmoid"]


def test_a_refusal_is_never_turned_into_a_wrong_answer(fake, cli, save, tmp_path, monkeypatch):
    fake.serve(monkeypatch, "fix")
    fake.does(refuse="AveragePool", wrong="Sigmoid")
    output = tmp_path / "out.onnx"
    output.write_bytes(earlier := chain("Relu").SerializeToString())
    outcome = cli("fix", save(chain("AveragePool", "Sigmoid")), "--target", "fake", "-o", output)
    assert outcome.code == 1 and "Wrote nothing: the result would be worse in Fake" in outcome.out
    assert output.read_bytes() == earlier
    assert cured(fake, chain("AveragePool", "Sigmoid")).model is None


def test_a_frameworks_form_that_harms_a_toolchain_is_replaced(fake):
    fake.does(refuse="Pad")
    original = single("Conv", 8, 3, 2, 1)
    result = cured(fake, original, "tensorflow", "fake")
    assert result.toolchains[0].status_before == "right" and "Pad" not in ops(result.model)
    assert_cured(fake, original, result)


def test_dynamic_sizes_stay_dynamic(fake):
    pool = window("AveragePool", "x", "y", 3, 2, 1, ceil_mode=1)
    original = model([pool], ["n", 2, "h", "w"], opset=22)
    fake.does(wrong="AveragePool")
    result = cured(fake, original)
    assert result.model.graph.input == original.graph.input
    assert_cured(fake, original, result, [(2, 2, 9, 12), (1, 2, 10, 7)])


def test_a_form_for_one_size_asks_for_the_size(fake):
    original = model(
        [window("ConvTranspose", "x", "y", 3, 2)], ["n", 2, "h", "w"], {"w3": normal(2, 2, 3, 3)}
    )
    fake.does(refuse="ConvTranspose")
    (unfixed,) = cured(fake, original, input_shapes={"x": "1,2,6..9,6..9"}).unfixed
    assert "--input-shape" in unfixed.reason
    assert_cured(fake, original, cured(fake, original, input_shapes={"x": (1, 2, 8, 8)}))


def test_the_opset_is_lowered_as_little_as_need_be(fake):
    original = chain("Conv", "AveragePool", "Relu", opset=21)
    fake.does(newest_opset=18, wrong="AveragePool")
    result = cured(fake, original)
    assert result.model.opset_import[0].version == 18
    assert [edit.layer for edit in result.edits] == ["(model)", "averagepool1"]
    assert_cured(fake, original, result)


def test_an_opset_that_lacks_an_operator_is_not_forced(fake):
    fake.does(newest_opset=19)
    result = cured(fake, chain("Conv", "Gelu", opset=20))
    assert not result.passed and result.model.opset_import[0].version == 20
    assert any("no such Gelu" in note for note in result.notes)


def test_a_caffe_net_is_converted_and_cured(fake):
    fake.does(same_padding="Conv", wrong="AveragePool MaxPool")
    result = cured(fake, CAFFE_NET.with_suffix(".prototxt"))
    assert result.passed and fake.check(result.model).passed


def test_the_summary_gives_the_form_and_its_costs(fake, cli, save, tmp_path, monkeypatch):
    fake.serve(monkeypatch, "fix")
    fake.does(same_padding="Conv")
    path, output = (
        save(single("Conv", 8, 3, 2, 1), save_as_external_data=True, size_threshold=0),
        tmp_path / "o/m.onnx",
    )
    dry = cli("fix", path, "--target", "fake", "--dry-run")
    assert dry.code == 0 and "1 layer to rewrite" in dry.out
    outcome = cli("fix", path, "--target", "fake", "-o", output)
    row = next(line.split() for line in outcome.out.splitlines() if "toolchain-drift" in line)
    assert (outcome.code, row[:5]) == (0, ["Conv", "y", "toolchain-drift", "Pad", "+1"])
    assert "wrong before, right now" in outcome.out and "times the former" in outcome.out
    assert fake.check(output).passed


def test_an_old_model_stays_valid(fake):
    original = single("Conv", 8, 3, 2, 1, opset=7)
    original.ir_version = 3
    original.graph.input.append(value("w3", [2, 2, 3, 3]))
    original.graph.output[0].CopyFrom(value("y", [1, 2, 4, 4]))
    fake.does(same_padding="Conv", refuse="Pad")
    result = cured(fake, original)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.model.ir_version == 3
    assert_cured(fake, original, result)


def test_the_users_input_is_what_the_toolchains_get(fake):
    original = chain("Neg", "Log", "AveragePool")
    fake.does(wrong="AveragePool")
    with pytest.raises(convcheck.ConvcheckError, match="gives NaN"):
        cured(fake, original)
    result = cured(fake, original, data={"x": -np.abs(normal(1, 2, 8, 8))})
    assert result.passed and [edit.layer for edit in result.edits] == ["averagepool2"]
