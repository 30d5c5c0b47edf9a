"""The causes that are not about windows, and harmless rewrites that look like them."""

import json

import numpy as np
import pytest
from models import SHARED, model, needs_shared, node, normal, run, single
from onnx import helper, numpy_helper
from small_ports import CHANNELS, around, faults, message

import convcheck
from convcheck import ConvcheckError

RELU = node("Relu", "stem", "act")
SILU = (node("Sigmoid", "stem", "gate"), node("Mul", "stem,gate", "act"))
STATISTICS = {
    "scale": 1 + normal(CHANNELS, seed=3) / 4,
    "shift": normal(CHANNELS, seed=4),
    "mean": normal(CHANNELS, seed=5),
    "variance": np.ones(CHANNELS, "f"),
}


def stored(net, name, change):
    tensor = next(each for each in net.graph.initializer if each.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))
    return net


def reading(net, *before, **constants):
    """The model with these nodes between its input and its stem."""
    net.graph.node[0].input[0] = before[-1].name
    nodes = [*before, *net.graph.node]
    net.graph.ClearField("node")
    net.graph.node.extend(nodes)
    net.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    return net


@pytest.mark.parametrize(
    ("ours", "theirs", "names"),
    [
        (SILU, [RELU], "ReLU where the source has SiLU"),
        ([RELU], SILU, "SiLU where the source has ReLU"),
        ([RELU], [], "no activation where the source has ReLU"),
        ([RELU], [node("LeakyRelu", "stem", "act", alpha=0.07)], "LeakyRelu(0.07) where"),
        (
            [node("Gelu", "stem", "act")],
            [node("Gelu", "stem", "act", approximate="tanh")],
            "GELU (tanh) where the source has GELU (erf)",
        ),
    ],
)
@pytest.mark.parametrize("gain", [1, 10])
def test_an_activation_is_named_on_both_sides(ours, theirs, names, gain):
    source, port = around(*ours, gain=gain), around(*theirs, gain=gain)
    assert faults(source, port) == [(ours[0].name, "activation")]
    assert names in message(source, port)


def test_input_scaling_gives_the_scale_and_offset():
    mean = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1)
    steps = node("Div", "x,top", "unit"), node("Sub", "unit,mean", "centred")
    port = reading(around(RELU), *steps, top=np.float32(255), mean=mean)
    assert faults(around(RELU), port) == [("stem", "input-scaling")]
    assert "multiplied by 0.003922, plus (-0.485, -0.456, -0.406)" in message(around(RELU), port)


def test_input_scaling_is_found_inside_the_first_weights():
    assert "multiplied by 255, plus 0" in message(around(RELU), around(RELU, gain=255))
    assert faults(around(RELU), around(RELU, gain=1.15)) == [("stem", "weights")]


def test_a_missing_bias():
    port = around(RELU)
    del port.graph.node[0].input[2]
    assert faults(around(RELU), port) == [("stem", "missing-bias")]


def test_a_softmax_over_another_axis():
    source, port = (around(node("Softmax", "stem", "soft", axis=axis)) for axis in (1, -1))
    assert faults(source, port) == [("soft", "softmax-axis")]


def test_a_softmax_over_one_cell():
    layers = node("GlobalAveragePool", "stem", "mean"), node("Softmax", "mean", "soft")
    source, port = (around(*layers, opset=opset) for opset in (11, 13))
    assert faults(source, port) == [("soft", "softmax-axis")]
    assert "every result is 1" in message(source, port)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [([1] * 4, [1] * 4), ([2] * 4, [2, 2, 0, 0])],
    ids=["with the same pads", "with the same shape"],
)
def test_a_dilation_that_is_ignored(ours, theirs):
    source, port = (
        around(node("MaxPool", "stem", "pool", kernel_shape=[3, 3], dilations=[d, d], pads=pads))
        for d, pads in ((2, ours), (1, theirs))
    )
    assert faults(source, port) == [("pool", "dilation-ignored")]


@pytest.mark.parametrize("filling", [-7, -1e30])
def test_a_kept_last_window_that_reads_no_input(filling):
    source = single("MaxPool", 5, 2, 2, 1, opset=22, ceil_mode=1)
    pool = node("MaxPool", "padded", "y", kernel_shape=[2, 2], strides=[2, 2])
    constants = {"pads": np.int64([0, 0, 1, 1, 0, 0, 2, 2]), "filling": np.float32(filling)}
    port = model([node("Pad", "x,pads,filling", "padded"), pool], [1, 2, 5, 5], constants)
    assert faults(source, port) == [("y", "ceil-mode")]
    assert "last window" in message(source, port)


def test_a_port_that_follows_the_onnx_text_where_onnxruntime_does_not():
    """SAME pads a 3x3 kernel with dilation 2 by 2 on each side; onnxruntime pads it by 1."""
    source = single("MaxPool", 9, 3, auto_pad="SAME_UPPER", dilations=[2, 2])
    port = single("MaxPool", 9, 3, pads=2, dilations=[2, 2])
    assert faults(source, port) == [("y", "runtime-dependent")]
    assert "follows the ONNX text" in message(source, port)


def test_batch_statistics_on_either_side():
    operands = ["stem", *STATISTICS]
    frozen = around(node("BatchNormalization", operands, "norm"), **STATISTICS)
    live = helper.make_node("BatchNormalization", operands, ["norm", "m", "s"], training_mode=1)
    training = around(live, **STATISTICS)
    assert faults(frozen, training) == faults(training, frozen) == [("norm", "training-mode")]


def test_a_dropout_that_is_on_on_either_side():
    dropping = around(RELU, node("Dropout", "act,rate,on", "drop"), rate=0.3, on=np.array(True))
    assert faults(dropping, around(RELU)) == [("drop", "training-mode")]
    assert faults(around(RELU), dropping) == [("act", "training-mode")]


def test_an_epsilon_is_found_though_the_variance_is_one():
    source, port = (
        around(node("BatchNormalization", ["stem", *STATISTICS], "norm", epsilon=e), **STATISTICS)
        for e in (1e-5, 1e-3)
    )
    assert faults(source, port) == [("norm", "batchnorm-epsilon")]


def test_a_constant_of_any_layer_may_have_its_axes_swapped():
    table = normal(1, CHANNELS, 12, 12, seed=6)
    source, port = (
        around(node("Add", "stem,t", "sum"), t=t) for t in (table, table.swapaxes(2, 3))
    )
    assert faults(source, port) == [("sum", "weight-layout")]


def test_channels_that_are_rescaled_and_scaled_back_are_no_fault():
    def chain():
        nodes = [RELU]
        for at in range(4):
            nodes += [node("Conv", [nodes[-1].name, f"k{at}"], f"c{at}")]
            nodes += [node("Relu", f"c{at}", f"r{at}")]
        kernels = {f"k{at}": normal(CHANNELS, CHANNELS, 1, 1, seed=at) for at in range(4)}
        return around(*nodes, **kernels)

    port, gains = chain(), np.linspace(0.5, 2, CHANNELS, dtype="f").reshape(-1, 1, 1)
    for earlier, later in zip(["k0", "k1", "k2", "k3"], ["k1", "k2", "k3", "v"], strict=True):
        stored(port, earlier, lambda w: w * gains[:, None])
        stored(port, later, lambda w: w / gains)
    x = {"x": normal(1, 3, 12, 12)}
    np.testing.assert_allclose(run(port, x)[0], run(chain(), x)[0], rtol=1e-3, atol=1e-2)
    assert faults(chain(), port) == []


def test_a_shift_that_a_softmax_ignores_is_no_fault():
    soft = node("Softmax", "stem", "soft", axis=1)
    assert faults(around(soft), stored(around(soft), "b", lambda b: b + 3)) == []


def test_every_fault_is_found_in_one_run_and_in_order():
    source = around(RELU, node("Softmax", "act", "soft", axis=1))
    port = around(node("Elu", "stem", "act"), node("Softmax", "act", "soft", axis=2))
    stored(port, "w", lambda w: w[..., ::-1, ::-1])
    stored(port, "v", lambda v: 1.15 * v)
    assert faults(source, port) == [
        ("stem", "kernel-flip"),
        ("act", "activation"),
        ("soft", "softmax-axis"),
        ("head", "weights"),
    ]


REPORTED = SHARED / "faults/diff"
TRUTH = json.loads((REPORTED / "truth.json").read_text()) if REPORTED.is_dir() else {"absent": {}}


@needs_shared
@pytest.mark.parametrize("name", TRUTH)
def test_a_fault_from_a_public_report(name):
    pair = REPORTED / f"{name}.onnx", REPORTED / f"{name}_port.onnx"
    if name in ("empty_on_noise", "port_does_not_run"):
        with pytest.raises(ConvcheckError, match=r"shows nothing|onnxruntime refuses"):
            convcheck.diff(*pair)
        return
    (layer, cause), *others = faults(*pair)
    assert layer in TRUTH[name].get("layer", [layer])
    assert cause == TRUTH[name].get("cause", cause)
    assert len(others) == (name == "crossed_outputs")


def test_a_symmetric_tensor_proves_no_axis():
    def attention(*masking):
        nodes = [node("Transpose", "x", "t", perm=[0, 2, 1]), node("MatMul", "x,t", "scores")]
        last = node("Softmax", masking[-1].name if masking else "scores", "y", axis=-1)
        return model(
            [*nodes, *masking, last], [1, 6, 4], {"mask": np.float32([0] * 4 + [-1e4] * 2)}
        )

    assert (
        "softmax-axis"
        not in dict(faults(attention(node("Add", "scores,mask", "m")), attention())).values()
    )


def test_a_small_error_that_later_layers_magnify_is_a_drift():
    def wave(rate):
        return model(
            [node("Mul", "x,k", "phase"), node("Sin", "phase", "y")],
            [4, 16],
            {"k": np.float32(rate)},
        )

    assert [layer for layer, _ in faults(wave(1000), wave(1000.3))] == ["phase"]


def test_a_prelu_is_not_named_by_its_first_channel():
    slopes = np.linspace(0.1, 0.3, CHANNELS, dtype="f").reshape(-1, 1, 1)
    source = around(node("PRelu", "stem,slopes", "act"), slopes=slopes)
    assert "ReLU where the source has PRelu" in message(source, around(RELU))


def test_a_fault_beside_a_scale_that_was_folded_forward():
    leaky, scale = node("LeakyRelu", "stem", "act", alpha=0.1), node("Mul", "act,k", "scaled")
    port = stored(around(RELU), "v", lambda v: 2 * v)
    assert faults(around(leaky, scale, k=2), port) == [("act", "activation")]


def test_rescaled_channels_are_not_blamed_for_the_next_layers_padding():
    def padded(pads):
        return around(
            RELU, node("Conv", "act,k", "mid", pads=pads), k=normal(CHANNELS, CHANNELS, 3, 3)
        )

    gains = np.linspace(0.5, 2, CHANNELS, dtype="f")
    port = stored(padded([0, 0, 2, 2]), "w", lambda w: w * gains[:, None, None, None])
    stored(stored(port, "b", lambda b: b * gains), "k", lambda k: k / gains[:, None, None])
    assert faults(padded([1] * 4), port) == [("mid", "asymmetric-padding")]


def test_swapped_strides_blame_no_later_layer():
    def strided(strides):
        first = node("Conv", "stem,k", "mid", strides=strides, pads=[1] * 4)
        return around(first, node("Conv", "mid,k", "next"), k=normal(CHANNELS, CHANNELS, 3, 3))

    assert [layer for layer, _ in faults(strided([2, 1]), strided([1, 2]))] == ["mid"]
