"""No output passes unless it is really the same."""

import numpy as np
import pytest
from models import model, node, normal
from onnx import TensorProto, helper
from small_ports import faults

import convcheck
from convcheck import ConvcheckError


def giving(nodes, names, shape=(2, 4, 6, 6), **constants):
    built = model(nodes, list(shape), constants, opset=17)
    built.graph.ClearField("output")
    built.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    return built


def test_another_shape_is_not_equal_but_another_layout_is():
    def reshaped(*shape):
        return giving([node("Relu", "x", "r"), node("Reshape", "r,s", "y")], ["y"], s=shape)

    assert faults(reshaped(2, 144), reshaped(2, 144, 1, 1)) == []
    assert faults(reshaped(2, 144), reshaped(1, 288)) == [("y", "unknown")]
    moved = giving([node("Relu", "x", "r"), node("Transpose", "r", "y", perm=[0, 2, 3, 1])], ["y"])
    assert faults(reshaped(2, 4, 6, 6), moved) == []


def test_cells_in_another_order_are_not_equal():
    plain = giving([node("Relu", "x", "y")], ["y"], (1, 6, 6))
    turned = [node("Relu", "x", "r"), node("Transpose", "r", "y", perm=[0, 2, 1])]
    assert faults(plain, giving(turned, ["y"], (1, 6, 6)))


def test_crossed_names_fail_unless_they_are_paired():
    def heads(a, b):
        return giving([node("Relu", "x", a), node("Tanh", "x", b)], ["age", "sex"])

    source, port = heads("age", "sex"), heads("sex", "age")
    assert faults(source, port) == [("age", "crossed-outputs"), ("sex", "crossed-outputs")]
    assert faults(source, port, pairs={"age": "sex", "sex": "age"}) == []


@pytest.mark.parametrize("to", [TensorProto.INT64, TensorProto.FLOAT])
def test_classes_are_exact(to):
    def classes(offset):
        nodes = [node("ArgMax", "x", "best", axis=1), node("Add", "best,k", "moved")]
        return giving([*nodes, node("Cast", "moved", "y", to=to)], ["y"], k=np.int64(offset))

    assert faults(classes(15000), classes(15000)) == []
    assert faults(classes(15000), classes(15001)) == [("moved", "unknown")]


@pytest.mark.parametrize("shape", [(1, 6), (1, 6, 9, 9)])
def test_a_small_channel_is_not_hidden_by_large_ones(shape):
    def scaled(last):
        gains = np.float32([640] * 5 + [last]).reshape(-1, *[1] * (len(shape) - 2))
        return giving([node("Mul", "x,k", "y")], ["y"], shape, k=gains)

    assert faults(scaled(0.02), scaled(0.019)) == [("y", "weights")]


def test_an_infinity_equals_no_number():
    def times(k):
        return giving(
            [node("Exp", "x", "e"), node("Mul", "e,k", "y")], ["y"], k=np.float32([k, 1] * 3)
        )

    assert faults(times(np.inf), times(np.inf)) == []
    assert faults(times(np.inf), times(2))
    assert faults(times(2), times(np.inf))


def test_a_mask_hides_nothing_beside_it():
    def masked(shift):
        mask = np.triu(np.full((6, 6), -1e9, "f"), 1) + np.float32(shift)
        return giving([node("Add", "x,mask", "y")], ["y"], mask=mask)

    assert faults(masked(0), masked(0.1))


@pytest.mark.parametrize(
    "extra",
    [
        [node("Mul", "one,k", "z")],
        [node("Shape", "x", "s"), node("Cast", "s", "f", to=1), node("Mul", "f,k", "z")],
        [node("Mul", "x,k", "m"), node("SplitToSequence", "m", "z")],
        [node("Mul", "x,k", "m"), node("Cast", "m", "z", to=TensorProto.STRING)],
        [
            node("SplitToSequence", "x", "q"),
            node("ConcatFromSequence", "q", "c", axis=0),
            node("Mul", "c,k", "z"),
        ],
    ],
    ids=["constant", "shape", "sequence", "text", "past a sequence"],
)
def test_every_kind_of_output_is_compared(extra):
    def with_gain(k):
        nodes = [node("Relu", "x", "y"), *extra]
        return giving(nodes, ["y", "z"], k=np.float32(k), one=np.ones(3, "f"))

    assert faults(with_gain(2), with_gain(2)) == []
    assert len(faults(with_gain(2), with_gain(3))) == 1


def finding(threshold):
    nodes = [node("Abs", "x", "a"), node("Greater", "a,t", "found"), node("NonZero", "found", "y")]
    return giving(nodes, ["y"], t=np.float32(threshold))


def test_no_detections_are_not_some():
    assert faults(finding(1), finding(1)) == []
    assert faults(finding(1), finding(1000))


def test_an_input_that_shows_nothing_gets_no_verdict():
    relu = giving([node("Relu", "x", "y")], ["y"])
    for source, data in ((finding(1000), {}), (relu, {"x": np.zeros((2, 4, 6, 6), "f")})):
        with pytest.raises(ConvcheckError, match="this input shows nothing"):
            convcheck.diff(source, source, data=data)


def test_a_port_that_its_runtime_refuses_is_not_compared():
    def dilated(**padding):
        conv = node("Conv", "x,w", "y", dilations=[2, 2], **padding)
        return model([conv], [1, 2, 8, 8], {"w": normal(2, 2, 3, 3)})

    runs, refused = dilated(pads=[2] * 4), dilated(auto_pad="SAME_UPPER")
    with pytest.raises(ConvcheckError, match="onnxruntime refuses it"):
        convcheck.diff(runs, refused)
    result = convcheck.diff(refused, runs)
    assert (result.equal, "spelled out" in result.notes[0]) == (True, True)


@pytest.mark.parametrize(("ours", "theirs"), [("ArgMax", "ArgMin"), ("Greater", "GreaterOrEqual")])
def test_ties_excuse_no_other_answer(ours, theirs):
    def ending(op):
        operands = "r" if op.startswith("Arg") else "r,zero"
        return giving([node("Relu", "x", "r"), node(op, operands, "y")], ["y"], zero=np.float32(0))

    assert faults(ending(ours), ending(theirs)) == [("y", "unknown")]


def test_an_output_that_is_nan_in_both_gets_no_verdict():
    undefined = giving(
        [node("Sub", "x,k", "low"), node("Log", "low", "y")], ["y"], k=np.float32(300)
    )
    with pytest.raises(ConvcheckError, match="gives NaN in both"):
        convcheck.diff(undefined, undefined)


def test_large_integers_are_exact():
    def ids(offset):
        nodes = [node("ArgMax", "x", "best", axis=1), node("Add", "best,k", "y")]
        return giving(nodes, ["y"], k=np.int64(2**60 + offset))

    assert faults(ids(0), ids(5)) == [("y", "unknown")]


@pytest.mark.parametrize("option", [{"tolerance": -1}, {"tolerance": np.nan}, {"min_cosine": 2}])
def test_a_criterion_that_means_nothing_is_refused(option):
    with pytest.raises(ConvcheckError, match="not"):
        convcheck.diff(finding(1), finding(1), **option)


def test_half_a_pixel_before_a_floor():
    def floored(offset):
        nodes = [node("Sigmoid", "x", "s"), node("Add", "s,grid", "a"), node("Floor", "a", "y")]
        return giving(nodes, ["y"], (4, 16), grid=np.arange(2000, 2016, dtype="f") + offset)

    assert faults(floored(0), floored(0.5)) == [("a", "weights")]
