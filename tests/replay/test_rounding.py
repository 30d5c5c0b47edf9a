"""Rounding is no drift and hides none, in half precision and on a grid."""

import numpy as np
import onnx
import pytest
from models import model, node, normal
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization
from rounded_models import halved, quantised
from small_ports import CHANNELS, around, faults
from tensorflow_files import tensorflow, write_tflite

import convcheck

RELU = node("Relu", "stem", "act")
SAMPLES = normal(8, 1, 3, 12, 12, seed=9)


def on_grid(x, name, low, high):
    """Nodes that round a tensor to 256 values, and their constants."""
    step = (high - low) / 255
    constants = {f"{name}_step": np.float32(step), f"{name}_zero": np.uint8(round(-low / step))}
    codes = node("QuantizeLinear", [x, *constants], f"{name}_codes")
    return [codes, node("DequantizeLinear", [codes.name, *constants], name)], constants


def in_bfloat16(x, name):
    narrow = node("Cast", x, f"{name}_narrow", to=TensorProto.BFLOAT16)
    return narrow, node("Cast", narrow.name, name, to=TensorProto.FLOAT)


def test_bfloat16_tensors_are_compared():
    rounded = in_bfloat16("act", "rounded")
    assert faults(around(RELU), around(RELU, *rounded)) == []
    scaled = around(RELU, *rounded, node("Mul", "rounded,k", "more"), k=1.05)
    assert faults(around(RELU), scaled) == [("act", "unknown")]


def test_a_bfloat16_output_is_compared():
    def ending(op):
        nodes = [node(op, "x", "act"), node("Cast", "act", "y", to=TensorProto.BFLOAT16)]
        return model(nodes, [1, 64], out=TensorProto.BFLOAT16)

    assert faults(ending("Relu"), ending("Relu")) == []
    assert faults(ending("Relu"), ending("Tanh")) == [("act", "activation")]


def test_squares_that_pass_half_precision_overflow():
    def normalised():
        square, mean = node("Mul", "stem,stem", "square"), node("GlobalAveragePool", "square", "m")
        nodes = square, mean, node("Sqrt", "m", "size"), node("Div", "stem,size", "norm")
        return around(*nodes, gain=100)

    assert faults(normalised(), halved(normalised())) == [("square", "overflow")]


def test_clipping_is_noise_and_heads_the_ranking():
    nodes, constants = on_grid("act", "rounded", 0, 1.3)
    result = convcheck.diff(around(RELU), around(RELU, *nodes, **constants))
    assert result.equal
    assert (result.noise[0].source_layer, result.noise[0].clipped > 0.1) == ("act", True)
    assert "'act' is largely lost to rounding" in result.notes[-1]


@pytest.mark.parametrize(
    ("ours", "high", "expected"),
    [
        ([RELU], 20, []),
        ([node("LeakyRelu", "stem", "act", alpha=0.2)], 20, [("act", "activation")]),
        ([], 20, [("stem", "activation")]),
        ([RELU], 6, [("act", "activation")]),
        ([RELU], 1, [("act", "activation")]),
    ],
)
def test_a_grid_from_zero_is_a_relu(ours, high, expected):
    nodes, constants = on_grid("stem", "rounded", 0, high)
    assert faults(around(*ours, gain=3), around(*nodes, gain=3, **constants)) == expected


@pytest.mark.parametrize(("size", "expected"), [(640, [("join", "collapsed-range")]), (8, [])])
def test_scores_that_share_a_grid_with_boxes(size, expected):
    head = [
        node("Sigmoid", "x", "scores"),
        node("Mul", "scores,size", "boxes"),
        node("Concat", "boxes,scores", "join", axis=1),
    ]
    nodes, constants = on_grid("join", "y", 0, size)
    source = model(head, [1, 2, 8, 8], {"size": np.float32(size)})
    port = model([*head, *nodes], [1, 2, 8, 8], {"size": np.float32(size), **constants})
    assert faults(source, port) == expected


def test_an_input_that_was_calibrated_on_pixels_fails_only_on_data():
    nodes, constants = on_grid("x", "rounded", 0, 255)
    kernel = {"w": normal(4, 3, 3, 3)}
    source = model([node("Conv", "x,w", "y")], [1, 3, 12, 12], kernel)
    port = model([*nodes, node("Conv", "rounded,w", "y")], [1, 3, 12, 12], kernel | constants)
    result = convcheck.diff(source, port)
    assert (result.equal, result.runs[0][0].high > 200) == (True, True)
    signed, faint = 3 * SAMPLES[0], np.abs(SAMPLES[0]) / 5
    for sample in (signed, faint):
        assert faults(source, port, data={"x": sample}) == [("x", "input-scaling")]
    assert faults(source, port, data={"x": faint}, min_cosine=-1) == []


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_onnxruntimes_quantisers_hide_no_gain_or_activation(save, form, weights):
    def port(source):
        path, kind = save(source), quantization.QuantType[weights]
        if form == "dynamic":
            quantization.quantize_dynamic(path, path.with_name("q.onnx"), weight_type=kind)
            return onnx.load(path.with_name("q.onnx"))
        unsigned = quantization.QuantType.QUInt8
        return onnx.load(
            quantised(path, "x", SAMPLES, form, weight_type=kind, activation_type=unsigned)
        )

    source, gained = around(RELU, opset=17), around(RELU, opset=17)
    kernel = next(each for each in gained.graph.initializer if each.name == "v")
    kernel.CopyFrom(numpy_helper.from_array(1.15 * normal(4, CHANNELS, 1, 1, seed=2), "v"))
    leaky = around(node("LeakyRelu", "stem", "act", alpha=0.1), opset=17)
    assert faults(source, port(source)) == faults(port(source), source) == []
    assert faults(source, port(gained)) == [("head", "weights")]
    assert faults(source, port(leaky)) == [("act", "activation")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["dynamic-range", "int8"])
def test_tflites_quantisers_hide_no_gain_or_activation(tmp_path, form):
    tf = tensorflow()

    def keras(gain=1, activation="relu"):
        layers = tf.keras.layers
        convs = [layers.Conv2D(32, 3, activation=each) for each in ("relu", activation, None)]
        net = tf.keras.Sequential([layers.Input((16, 16, 8)), *convs])
        for at, conv in enumerate(convs):
            kernel = normal(*conv.kernel.shape, seed=at) / 10 * (gain if at == 1 else 1)
            conv.set_weights([kernel, normal(32, seed=at) / 10])
        return net

    def converted(net, name, form=None):
        converter = tf.lite.TFLiteConverter.from_keras_model(net)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if form else []
        if form == "int8":
            converter.representative_dataset = lambda: ([x] for x in normal(8, 1, 16, 16, 8))
        (tmp_path / name).write_bytes(converter.convert())
        return tmp_path / name

    source = converted(keras(), "source.tflite")
    assert faults(source, converted(keras(), "port.tflite", form)) == []
    for net, cause in ((keras(gain=1.15), "weights"), (keras(activation="swish"), "activation")):
        found = faults(source, converted(net, "port.tflite", form))
        assert [each for _, each in found] == [cause]


def test_a_slight_gain_is_not_taken_for_a_selu():
    port = around(RELU, node("Mul", "act,k", "more"), k=1.05)
    assert faults(around(RELU), halved(port)) == [("act", "unknown")]


@pytest.mark.filterwarnings("ignore")
def test_a_scalar_in_half_precision_is_rounded_too(tmp_path):
    tf, paths = tensorflow(), [tmp_path / "single.tflite", tmp_path / "half.tflite"]
    for path, half in zip(paths, (False, True), strict=True):
        write_tflite(path, lambda x: tf.nn.relu6(x / 8 + 3) * (1 / 6), [1, 16], None, half)
    assert faults(*paths) == []
