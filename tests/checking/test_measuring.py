"""`check --target TOOLCHAIN` names what a toolchain was made to get wrong, and nothing else."""

import hashlib

import numpy as np
import onnx
import pytest
from fake_toolchain import chain
from models import SAMPLES, graph, model, net, node, normal, run, single, value, window
from onnx import TensorProto, helper

from convcheck import ConvcheckError

DRIFT, REFUSAL = "toolchain-drift", "toolchain-refusal"
NET = ("Conv", "Relu", "MaxPool", "Sigmoid", "Conv", "Tanh", "Elu")
OPEN = ["height", "width"]
PROTOTXT = """
input: "data" input_shape { dim: 1 dim: 2 dim: 8 dim: 8 }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pooled"
        pooling_param { pool: MAX kernel_size: 3 stride: 2 } }
layer { name: "gate" type: "Sigmoid" bottom: "pooled" top: "gated" }
layer { name: "squash" type: "TanH" bottom: "gated" top: "gated" }
"""


def blamed(result):
    return [(finding.rule, finding.layer) for finding in result.findings]


def status(result):
    (whole,) = result.toolchains
    return whole.status


def two_ways():
    """Two inputs and two outputs, all of one shape, so that only their values tell them apart."""
    nodes = [node("Sub", "x,z", "gap"), node("Sigmoid", "gap", "b"), node("Tanh", "z", "a")]
    built = model(nodes, [1, 2, 4, 6], more_inputs=[value("z", [1, 2, 4, 6])])
    built.graph.output.insert(0, value("b"))
    return built


@pytest.mark.parametrize("name", ["clean", "resnet_stem", "any_size"])
def test_a_right_model_gets_no_finding_though_a_direct_port_would_drift(fake, name):
    result = fake.check(SAMPLES / f"{name}.onnx", "onnxruntime")
    assert result.passed and not result.findings and status(result) == "right"


def test_a_finding_has_the_layer_the_toolchain_its_version_and_the_error(fake):
    fake.does(wrong="Sigmoid")
    x = normal(1, 2, 8, 8)
    result = fake.check(chain(*NET), data={"x": x})
    (finding,) = result.findings
    assert (finding.rule, finding.severity, finding.layer) == (DRIFT, "error", "sigmoid3")
    assert (finding.op, finding.framework, finding.version) == ("Sigmoid", "fake", "1.0")
    assert "Fake 1.0" in finding.message and finding.cause == "unknown"
    (y,) = run(chain(*NET[:4]), x)
    assert finding.confirmation.max_abs_error == pytest.approx(0.5 * y.max() + 0.5, rel=1e-4)
    assert (status(result), result.toolchains[0].layers) == ("wrong", len(NET))


def test_a_proved_cause_comes_with_both_sets_of_windows(fake):
    fake.does(same_padding="Conv")
    (finding,) = fake.check(SAMPLES / "resnet_stem.onnx").findings
    assert (finding.layer, finding.cause) == ("conv1", "asymmetric-padding")
    assert [windows.axes[0].before for windows in (finding.written, finding.ported)] == [3, 2]


def test_a_layer_that_comes_out_in_another_shape(fake):
    fake.does(no_dilation="MaxPool")
    layers = [node("Relu", "x", "r"), window("MaxPool", "r", "pool", 3, dilations=[2, 2])]
    (finding,) = fake.check(net([*layers, node("Tanh", "pool", "y")], 9)).findings
    assert (finding.layer, finding.cause) == ("pool", "dilation-ignored")
    assert "1x2x7x7 instead of 1x2x5x5" in finding.confirmation.note


def test_one_run_names_every_fault(fake):
    fake.does(wrong="Conv Elu", wrong_fused="Relu MaxPool")
    layers = ["conv0", "maxpool2", "conv4", "elu6"]
    assert blamed(fake.check(chain(*NET))) == [(DRIFT, layer) for layer in layers]


def test_a_refusal_hides_no_drift(fake):
    fake.does(refuse="Elu", wrong="Relu")
    assert blamed(fake.check(chain(*NET))) == [(DRIFT, "relu1"), (REFUSAL, "elu6")]


def test_nor_does_a_refusal_that_comes_first(fake):
    fake.does(refuse="Relu", wrong="Elu")
    assert blamed(fake.check(chain(*NET))) == [(REFUSAL, "relu1"), (DRIFT, "elu6")]


@pytest.mark.parametrize(("fault", "rule"), [("wrong_fused", DRIFT), ("refuse_fused", REFUSAL)])
def test_layers_that_fail_only_together_are_named_together(fake, fault, rule):
    fake.does(**{fault: "Relu MaxPool"})
    (finding,) = fake.check(chain(*NET)).findings
    assert (finding.rule, finding.layer, finding.together_with) == (rule, "maxpool2", ("relu1",))


@pytest.mark.parametrize("fault", ["wrong_cut_out", "refuse_cut_out"])
def test_a_layer_that_fails_only_when_cut_out_is_no_finding(fake, fault):
    fake.does(**{fault: "Sigmoid"})
    result = fake.check(chain(*NET))
    assert result.passed and not result.findings
    assert result.toolchains[0].unmeasured == (("sigmoid3",) if "refuse" in fault else ())


@pytest.mark.parametrize("fault", ["wrong_cut_out", "refuse_cut_out"])
def test_nor_is_it_one_beside_a_real_fault(fake, fault):
    fake.does(**{fault: "Sigmoid"}, wrong="Elu")
    assert blamed(fake.check(chain(*NET))) == [(DRIFT, "elu6")]


def test_nor_is_it_one_right_after_a_real_fault(fake):
    fake.does(wrong_cut_out="Sigmoid", wrong="MaxPool")
    assert blamed(fake.check(chain(*NET))) == [(DRIFT, "maxpool2")]


def test_a_drift_that_the_outputs_hide(fake):
    fake.does(wrong="Sigmoid")  # which stays positive
    result = fake.check(chain("Conv", "Sigmoid", "Sign"))
    assert (blamed(result), status(result)) == ([(DRIFT, "sigmoid1")], "right")
    assert "outputs hide it" in result.findings[0].confirmation.note


@pytest.mark.parametrize(("fault", "rule"), [("wrong_graph", DRIFT), ("refuse_graph", REFUSAL)])
def test_a_model_that_fails_with_no_layer_to_blame_does_not_pass(fake, fault, rule):
    fake.does(**{fault: "g"})
    result = fake.check(chain(*NET))
    assert blamed(result) == [(rule, "(model)")] and not result.passed


def test_a_refusal_has_the_toolchains_own_words_whether_raised_or_printed(fake):
    fake.does(refuse="Tanh", words="conversion failed", complaint="Tanh is not supported on NPU")
    result = fake.check(chain(*NET))
    assert (blamed(result), status(result)) == ([(REFUSAL, "tanh5")], "refused")
    assert "conversion failed; Tanh is not supported on NPU" in result.findings[0].message


def test_a_refused_opset_is_one_finding_and_not_one_for_each_layer(fake):
    fake.does(newest_opset=17)
    (finding,) = fake.check(chain(*NET, opset=19)).findings
    assert (finding.rule, finding.layer) == (REFUSAL, "(model)")
    assert "opset 19 is too new" in finding.message
    assert fake.check(chain(*NET, opset=17)).passed


def test_a_toolchain_that_can_run_nothing_blames_no_model(fake):
    fake.does(newest_opset=1)
    with pytest.raises(ConvcheckError, match="cannot run even one plain Conv"):
        fake.check(chain(*NET))


def test_the_file_is_run_as_it_is_and_like_layers_run_once_in_one_job(fake, save):
    path = save(chain(*["Conv", "Relu"] * 10))
    assert fake.check(path).passed
    layers, whole = sorted(fake.log(), key=lambda job: len(job["ops"]))
    assert whole["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert sorted(layers["ops"]) == ["Conv", "Conv", "Relu"]  # on signed input, and on positive


def test_a_cut_out_keeps_the_producer_that_some_toolchains_go_by(fake):
    fake.does(wrong="Relu", only_from="pytorch")
    built = chain(*NET)
    assert fake.check(built).passed
    built.producer_name = "pytorch"
    assert blamed(fake.check(built)) == [(DRIFT, "relu1")]


@pytest.mark.parametrize("target", ["fake", "fake-nhwc"])
def test_several_inputs_and_outputs_in_either_layout(fake, target):
    assert fake.check(two_ways(), target).passed
    for op, layer in (("Sub", "gap"), ("Tanh", "a")):
        fake.does(target, wrong=op)
        assert blamed(fake.check(two_ways(), target)) == [(DRIFT, layer)]


def test_moved_channels_are_found_where_the_shape_does_not_show_them(fake):
    cube = chain("Conv", "Relu", size=2)
    assert fake.check(cube, "fake-nhwc").passed
    fake.does("fake-nhwc", wrong="Relu")
    assert blamed(fake.check(cube, "fake-nhwc")) == [(DRIFT, "relu1")]


def test_half_precision_is_measured_and_excuses_only_rounding(fake):
    fake.does("fake-unstated", half=True)
    result = fake.check(chain(*NET * 3), "fake-unstated")
    assert result.passed and result.toolchains[0].precision == "float16"
    fake.does("fake-unstated", half=True, wrong="Sigmoid")
    assert blamed(fake.check(chain(*NET), "fake-unstated")) == [(DRIFT, "sigmoid3")]


def test_a_small_error_is_a_fault_in_float32(fake):
    fake.does(wrong="Conv", by=0.003)
    assert blamed(fake.check(chain("Conv", "Tanh"))) == [(DRIFT, "conv0")]


def test_a_fault_in_the_layer_that_measures_precision_excuses_nothing(fake):
    fake.does("fake-unstated", wrong="Conv")
    result = fake.check(chain("Conv", "Relu"), "fake-unstated")
    assert (blamed(result), result.toolchains[0].precision) == ([(DRIFT, "conv0")], "float32")


def test_integer_inputs_and_outputs(fake):
    nodes = [
        node("Gather", "table,x", "row"),
        node("Neg", "row", "low"),
        node("ArgMax", "low", "y"),
    ]
    built = model(nodes, [6], {"table": normal(16, 5)}, dtype=TensorProto.INT64)
    assert fake.check(built).passed
    fake.does(wrong="Neg")
    assert blamed(fake.check(built)) == [(DRIFT, "low")]


def test_a_fault_inside_a_branch_is_put_down_to_its_node(fake):
    branches = {
        f"{side}_branch": graph([node(op, "r", side)])
        for side, op in (("then", "Abs"), ("else", "Neg"))
    }
    nodes = [
        node("Tanh", "x", "r"),
        node("If", "yes", "choice", **branches),
        node("Elu", "choice", "y"),
    ]
    built = model(nodes, [1, 2, 4, 4], {"yes": np.array(True)})
    assert fake.check(built).passed
    fake.does(wrong="If")
    assert blamed(fake.check(built)) == [(DRIFT, "choice")]


def test_random_nodes_are_no_fault_and_hide_none(fake):
    nodes = [
        node("Relu", "x", "before"),
        node("RandomNormalLike", "before", "noise"),
        node("Add", "before,noise", "sum"),
        node("Tanh", "sum", "after"),
    ]
    result = fake.check(net(nodes, 8))
    assert result.passed and any("chance" in note for note in result.notes)
    fake.does(wrong="Relu Tanh")
    assert blamed(fake.check(net(nodes, 8))) == [(DRIFT, "before"), (DRIFT, "after")]


def test_a_prototxt_is_run_in_its_exact_form_and_its_own_layers_are_named(fake, tmp_path):
    path = tmp_path / "deploy.prototxt"
    path.write_text(PROTOTXT)
    assert fake.check(path).passed
    fake.does(wrong="MaxPool Tanh")
    assert blamed(fake.check(path)) == [(DRIFT, "pool"), (DRIFT, "squash")]


def test_a_prototxt_that_is_cut_does_not_pass_and_is_measured_up_to_the_cut(fake, tmp_path):
    path = tmp_path / "deploy.prototxt"
    path.write_text(PROTOTXT + 'layer { name: "own" type: "Python" bottom: "gated" top: "out" }')
    assert blamed(fake.check(path)) == [("unchecked", "own")]
    fake.does(wrong="Sigmoid")
    assert blamed(fake.check(path)) == [(DRIFT, "gate"), ("unchecked", "own")]


def test_external_data_and_the_users_files_survive_a_toolchain_that_overwrites(
    fake, save, tmp_path
):
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "weights.bin"}
    paths = [save(chain(*NET), "split.onnx", **external), save(chain(*NET), "whole.onnx")]
    before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in tmp_path.iterdir()}
    fake.does(overwrite=True, wrong="Elu")
    for path in paths:
        assert blamed(fake.check(path)) == [(DRIFT, "elu6")]
    assert {x: (x.read_bytes(), x.stat().st_mtime_ns) for x in tmp_path.iterdir()} == before


def test_a_model_proto_is_not_changed(fake):
    fake.does(wrong="Conv")
    built = chain("Conv", "Relu", size=OPEN)
    before = built.SerializeToString()
    assert blamed(fake.check(built)) == [(DRIFT, "conv0")]
    assert built.SerializeToString() == before


def test_a_model_of_one_layer(fake):
    assert fake.check(single("Conv", 8, 3, 2, 1)).passed
    fake.does(wrong="Conv")
    assert blamed(fake.check(single("Conv", 8, 3, 2, 1))) == [(DRIFT, "y")]


def test_a_dynamic_model_meets_every_remainder_of_every_stride(fake):
    layers = [window("Conv", "x", "a", 3, 2, 1), window("MaxPool", "a", "b", 3, 3, 1)]
    (whole,) = fake.check(net(layers, OPEN)).toolchains
    ran = {tuple(job["shapes"][0]) for job in fake.log() if job["open"]}
    assert ran == {shapes["x"] for shapes in whole.sizes}
    for axis in (2, 3):
        assert {shape[axis] % 2 for shape in ran} == {0, 1}
        assert {(shape[axis] + 1) // 2 % 3 for shape in ran} == {0, 1, 2}


def test_a_fault_at_odd_sizes_is_one_finding_shown_at_such_a_size(fake):
    fake.does(wrong_odd="Conv")
    built = net([window("Conv", "x", "conv", 3, 2, 1), node("Relu", "conv", "y")], OPEN)
    (finding,) = fake.check(built).findings
    assert (finding.layer, finding.inputs["x"][3] % 2) == ("conv", 1)
    assert finding.when and "all" not in finding.when
    assert fake.check(built, input_shapes={"x": [1, 2, 16, 16]}).passed


def test_a_fault_only_at_open_sizes_says_so(fake):
    fake.does(wrong_dynamic="Relu")
    (finding,) = fake.check(chain("Conv", "Relu", "Tanh", size=OPEN)).findings
    assert finding.layer == "relu1" and "when its input size is dynamic" in finding.message
    assert fake.check(chain("Conv", "Relu", "Tanh")).passed


def test_sizes_are_fixed_for_a_toolchain_that_needs_it(fake):
    built = chain("Conv", "Relu", size=OPEN)
    assert fake.check(built, "fake-nhwc").passed
    assert fake.log() and not any(job["open"] for job in fake.log())
    fake.does(refuse_dynamic=True)
    result = fake.check(built)
    assert result.passed and any("sizes must be known" in note for note in result.notes)


def test_a_model_that_onnxruntime_cannot_run_is_an_error_and_no_pass(fake):
    custom = model([helper.make_node("Mine", ["x"], ["y"], domain="my.ops")], [1, 2, 4, 4])
    with pytest.raises(ConvcheckError, match="nothing to compare"):
        fake.check(custom)


def test_absent_weights_are_an_error_and_no_pass(fake, save, tmp_path):
    path = save(chain(*NET), save_as_external_data=True, size_threshold=0, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    assert onnx.load(path, load_external_data=False).graph.initializer[0].external_data
    with pytest.raises(ConvcheckError, match=r"weights\.bin"):
        fake.check(path)


def test_a_framework_and_a_toolchain_in_one_call(fake):
    fake.does(wrong="MaxPool")
    result = fake.check(SAMPLES / "ceil_pool.onnx", "tensorflow", "fake")
    found = [(each.rule, each.framework, each.layer) for each in result.findings]
    assert found == [("ceil-mode", "tensorflow", "pool1"), (DRIFT, "fake", "pool1")]


def test_a_model_that_needs_positive_input_gets_it(fake):
    logarithmic = chain("Log", "Conv", "Sigmoid")
    assert fake.check(logarithmic).passed
    fake.does(wrong="Conv")
    assert blamed(fake.check(logarithmic)) == [(DRIFT, "conv1")]


def test_a_model_that_gives_only_nan_is_not_passed(fake):
    with pytest.raises(ConvcheckError, match="'sqrt2' gives NaN"):
        fake.check(chain("Abs", "Neg", "Sqrt", "Conv"))


def test_a_layer_that_only_pixels_reach_is_judged(fake):
    nodes = [node("Sub", "x,floor", "dark"), node("Relu", "dark", "lit")]
    nodes += [window("Conv", "lit", "conv", 3, 2, 1)]
    fake.does(same_padding="Conv")
    assert blamed(fake.check(net(nodes, 8, constants={"floor": np.float32(20)}))) == [
        (DRIFT, "conv")
    ]


def test_classes_as_the_output_hide_no_fused_fault(fake):
    nodes = [window("Conv", "x", "conv", 3, 1, 1), node("Tanh", "conv", "tanh")]
    nodes += [node("GlobalAveragePool", "tanh", "mean"), node("ArgMax", "mean", "y", axis=1)]
    fake.does(wrong_fused="Conv Tanh")  # which keeps the order of the classes
    assert blamed(fake.check(net(nodes, 8, out=onnx.TensorProto.INT64))) == [(DRIFT, "conv")]


@pytest.mark.parametrize(("by", "passed"), [(0.002, True), (0.05, False)])
def test_a_few_quantised_scores_may_each_be_a_step_off(fake, by, passed):
    nodes = [node("GlobalMaxPool", "x", "scores"), node("Sigmoid", "scores", "shares")]
    nodes += [node("QuantizeLinear", "shares,step,zero", "codes")]
    nodes += [node("DequantizeLinear", "codes,step,zero", "y")]
    quantised = net(nodes, 8, constants={"step": np.float32(1 / 200), "zero": np.uint8(0)})
    fake.does(wrong="Sigmoid", by=by)
    assert fake.check(quantised).passed == passed


def test_a_quantised_layer_is_run_between_its_quantisers(fake):
    def rounded(source, name):
        codes = node("QuantizeLinear", f"{source},step,zero", f"{name}_codes")
        return [codes, node("DequantizeLinear", f"{name}_codes,step,zero", name)]

    nodes = [*rounded("x", "a"), window("Conv", "a", "conv", 3, 1, 1), *rounded("conv", "b")]
    nodes += [window("MaxPool", "b", "pool", 2, 2), *rounded("pool", "y")]
    quantised = net(nodes, 8, constants={"step": np.float32(0.05), "zero": np.int8(0)})
    assert fake.check(quantised).passed
    fake.does(wrong_fused="DequantizeLinear Conv")
    (finding,) = fake.check(quantised).findings
    assert (finding.layer, finding.together_with) == ("conv", ())
