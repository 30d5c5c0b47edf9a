"""One small case of each kind of failure that fuzzing found."""

import numpy as np
import pytest
from fuzz_targets import dumps, tflite_models
from fuzz_targets.tensorflow_models import IN_ONNX, SHAPE
from models import model, node
from tensorflow_files import tensorflow

import convcheck
from convcheck import ConvcheckError
from convcheck.replay.fit import fit


def tensor(whole, name):
    return next(x for x in whole.subgraphs[0].tensors if x.name == name)


def conv(whole):
    return whole.subgraphs[0].operators[1]


def graph(whole):
    return whole.subgraphs[0]


def scales(whole):
    return tensor(whole, "conv_2d").quantization


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        (lambda x: x, {"subgraphs": None}, "it has no graph"),
        (graph, {"inputs": [4]}, "constant 'w' is written to"),
        (graph, {"outputs": [-1]}, "a tensor that it does not have"),
        (conv, {"inputs": [0, 99]}, "CONV_2D refers to a tensor that it does not have"),
        (conv, {"inputs": [0, -1]}, "CONV_2D has too few inputs"),
        (conv, {"outputs": [7]}, "tensor 'depthwise_conv_2d' is written twice"),
        (conv, {"outputs": [-1]}, "CONV_2D has no output"),
        (lambda x: tensor(x, "x"), {"shape": [1] * 17}, "'x' has the shape"),
        (lambda x: tensor(x, "transpose_conv"), {"shape": [1, 4, 2]}, "3 axes in 'transpose_conv'"),
        (scales, {"scale": [-1.0]}, "a scale that is negative"),
    ],
)
def test_a_tflite_file_that_litert_would_take_on_trust(part, change, words, tmp_path):
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    from convcheck.runtimes.litert import pack

    whole = tflite_models.small_model("int8")
    vars(part(whole)).update(change)
    (tmp_path / "m.tflite").write_bytes(pack(whole))
    with pytest.raises(ConvcheckError, match=f"a damaged TFLite model: .*{words}"):
        convcheck.check(tmp_path / "m.tflite")


def test_two_inputs_of_one_name():
    net = model([node("Relu", "x", "y")], [1, 2, "h", "w"])
    net.graph.input.append(model([node("Relu", "x", "y")], [1, 2, "w"]).graph.input[0])
    with pytest.raises(ConvcheckError, match="2 of its inputs are named 'x'"):
        convcheck.check(net)


def test_strides_that_are_no_list():
    net = model([node("Conv", "x,x", "y", strides=2)], [1, 2, 6, 6])
    with pytest.raises(ConvcheckError, match="strides is not a list of integers"):
        convcheck.check(net)


def test_a_port_with_a_huge_batch():
    source, port = (model([node("Relu", "x", "y")], [n, 2, 6, 6]) for n in (1, 2**30))
    with pytest.raises(ConvcheckError, match=r"input 'x' \(1073741824x2x6x6\) is too large"):
        convcheck.diff(source, port)


def test_values_whose_squares_underflow():
    source, port = (model([node(op, "x", "y")], dumps.X.shape) for op in ("Relu", "Sigmoid"))
    tiny = dumps.X * np.float32(1e-30)
    assert not convcheck.diff(source, port, data={"x": tiny}).equal


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_tensors_with_nothing_but_zeros_and_huge_values(tolerance):
    ours, theirs = np.array([[0, 2e38], [0, 2.1e38]], "f")
    assert fit(ours, theirs, (), [], tolerance, rounds=False).largest == pytest.approx(1e37, 0.01)


def padded_graph(cells):
    tf = tensorflow()
    with tf.Graph().as_default() as built:
        x = tf.compat.v1.placeholder("float32", SHAPE, "x")
        tf.pad(x, tf.constant([[0, 0], [0, cells], [0, cells], [0, 0]], name="pads"))
    return built.as_graph_def()


def test_a_graph_that_states_huge_tensors(tmp_path):
    (tmp_path / "m.pb").write_bytes(padded_graph(2**20).SerializeToString())
    with pytest.raises(ConvcheckError, match="over the budget of 4 GiB"):
        convcheck.diff(tmp_path / "m.pb", IN_ONNX)


def test_a_constant_of_two_types(tmp_path):
    stored = padded_graph(1)
    stored.node[1].attr["value"].tensor.dtype = tensorflow().float32.as_datatype_enum
    (tmp_path / "m.pb").write_bytes(stored.SerializeToString())
    with pytest.raises(ConvcheckError, match="'pads' does not hold the type that it states"):
        convcheck.diff(tmp_path / "m.pb", IN_ONNX)


@pytest.mark.parametrize("code", [0, 57])
def test_a_node_of_no_known_type(code, tmp_path):
    stored = padded_graph(1)
    stored.node[2].attr["T"].type = code
    (tmp_path / "m.pb").write_bytes(stored.SerializeToString())
    with pytest.raises(ConvcheckError, match="'Pad' has no known T"):
        convcheck.diff(tmp_path / "m.pb", IN_ONNX)


def test_a_function_that_calls_itself(tmp_path):
    tf = tensorflow()
    inner = tf.function(lambda x: tf.nn.relu(x), autograph=False)
    with tf.Graph().as_default() as built:
        tf.identity(inner(tf.compat.v1.placeholder("float32", SHAPE, "x")), "y")
    stored = built.as_graph_def()
    (function,) = stored.library.function
    function.node_def[0].op = function.signature.name
    (tmp_path / "m.pb").write_bytes(stored.SerializeToString())
    with pytest.raises(ConvcheckError, match="calls itself"):
        convcheck.diff(tmp_path / "m.pb", IN_ONNX)
