"""ONNX's quantised operators, in terms of the real numbers that they stand for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import NodeProto

from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Operand, Operation
from convcheck.running.quantisation import dequantise

RECODERS = ("QuantizeLinear", "DequantizeLinear")
# Each operand of these comes with its scale and zero point, and the output's two come last.
_BINARY = ("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul")
_UNARY = ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearSigmoid", "QLinearLeakyRelu")
_CONV_BIAS_AT = 8

# Where an operator's output scale stands among its inputs; the zero point follows it.
OUTPUT_SCALE_AT = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
    **dict.fromkeys(_BINARY, 6),
    **dict.fromkeys([*_UNARY, "QLinearSoftmax"], 3),
}


def in_float(operation: Operation) -> Operation:
    """The same operation on real numbers. Its computed operands must be decoded already."""
    op = operation.node.op_type
    operands = [operation.operand(0)]
    if op in _BINARY:
        # A convolution has a scale for each filter, and a product has one for each column.
        axis = 0 if op == "QLinearConv" else -1
        operands = [_decoded(operation, at, axis) for at in (0, 3)]
        if op == "QLinearConv" and len(operation.operands) > _CONV_BIAS_AT:
            operands.append(_decoded_bias(operation))
    elif op not in (*RECODERS, *_UNARY):
        return operation
    if op in RECODERS:
        node = NodeProto(op_type="Identity")
    else:
        attributes = [each for each in operation.node.attribute if each.name != "channels_last"]
        node = NodeProto(op_type=op.removeprefix("QLinear"), attribute=attributes)
    return replace(
        Operation.from_node(node, *operands),
        opset=operation.opset,
        windows=operation.windows,
        channels_last=bool(operation.attributes.get("channels_last")),
    )


def _decoded(operation: Operation, at: int, axis: int) -> Operand:
    """The operand at that position, decoded with the two after it if it is a constant."""
    codes, scale, zero = (operation.constants.get(i) for i in (at, at + 1, at + 2))
    if codes is None or scale is None:
        return operation.operand(at)
    return dequantise(codes, scale, 0 if zero is None else zero, axis)


def _decoded_bias(convolution: Operation) -> Array | None:
    """Its scale is the input's times the weights'."""
    codes = convolution.operands[_CONV_BIAS_AT]
    scale = np.asarray(convolution.operands[1]) * np.asarray(convolution.operands[4])
    return None if codes is None else dequantise(codes, scale, 0)
