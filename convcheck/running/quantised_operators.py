"""ONNX's quantised and half-precision operators, in terms of the real numbers they stand for."""

from __future__ import annotations

from dataclasses import replace

from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto

from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Operation
from convcheck.running.quantisation import along, dequantise

QDQ_OPS = ("QuantizeLinear", "DequantizeLinear")
HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# Each operand of these comes with its scale and zero point.
_BINARY = ("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul")
_UNARY = ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearSigmoid", "QLinearLeakyRelu")
_BIAS_AT = {"QLinearConv": 8, "QGemm": 6}

# Where an operator's output scale stands among its inputs; the zero point follows it.
OUTPUT_SCALE_AT = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
    **dict.fromkeys(_BINARY, 6),
    **dict.fromkeys([*_UNARY, "QLinearSoftmax"], 3),
}


def in_float(operation: Operation, input_step: float = 1) -> Operation:
    """The same operation on real numbers. Its computed operands must be decoded already.

    `input_step` is that of its input's grid, which an Integer operator does not state.
    """
    op = operation.node.op_type
    narrows = op == "Cast" and operation.attributes["to"] in HALF_TYPES
    if narrows:
        return operation.with_attribute("to", TensorProto.FLOAT)
    if op in (*QDQ_OPS, "DynamicQuantizeLinear"):
        return Operation.of("Identity", operation.operand(0))
    if op in _UNARY:
        return _renamed(operation, op.removeprefix("QLinear"), [0])
    if op == "QLinearConcat":
        joined = _renamed(operation, "Concat", [*range(2, len(operation.operands), 3)])
        for at in joined.constants:
            scale, zero = (operation.constants.get(3 * at + n) for n in (3, 4))
            joined = _decoding(joined, at, 1 if scale is None else scale, zero)
        return joined
    if op in (*_BINARY, "QGemm"):
        return _with_scaled_operands(operation)
    if op in ("ConvInteger", "MatMulInteger"):
        plain = _renamed(operation, op.removesuffix("Integer"), [0, 1])
        return _decoding(plain, 1, 1 / input_step, operation.constants.get(3))
    return operation


def _with_scaled_operands(operation: Operation) -> Operation:
    op, constants = operation.node.op_type, operation.constants
    bias = [_BIAS_AT[op]] if _BIAS_AT.get(op) in constants else []
    plain = _renamed(operation, op.removeprefix("QLinear").removeprefix("Q"), [0, 3, *bias])
    for at, stated in enumerate((0, 3)):
        plain = _decoding(plain, at, constants.get(stated + 1, 1), constants.get(stated + 2))
    if bias:
        # Its scale is the input's times the weights', and QGemm applies alpha to it as well.
        alpha = operation.attributes.get("alpha", 1)
        plain = _decoding(plain, 2, alpha * constants.get(1, 1) * constants.get(4, 1), None)
    return plain


def _renamed(operation: Operation, op: str, kept: list[int]) -> Operation:
    """As another operator, with only the operands at these positions."""
    attributes = [each for each in operation.node.attribute if each.name != "channels_last"]
    node = NodeProto(op_type=op, attribute=attributes)
    return replace(
        Operation.from_node(node, *map(operation.operand, kept)),
        opset=operation.opset,
        windows=operation.windows,
        padding=operation.padding,
        channels_last=bool(operation.attributes.get("channels_last")),
    )


def _decoding(operation: Operation, at: int, scale: ArrayLike, zero: Array | None) -> Operation:
    """With the operand at that position decoded, if it is a constant."""
    codes = operation.constants.get(at)
    if codes is None:
        return operation
    # A convolution has a scale for each filter, and a product has one for each column.
    axis = 0 if operation.node.op_type == "Conv" or operation.attributes.get("transB") else -1
    real = dequantise(codes, scale, 0 if zero is None else zero, axis)
    steps = {**operation.rounded_to, at: along(scale, axis, codes.ndim)}
    return replace(operation.with_operand(at, real), rounded_to=steps)
