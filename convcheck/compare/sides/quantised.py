"""ONNX's quantised operators in terms of the real numbers that they stand for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from convcheck.compare.steps import Grid, Step
from convcheck.graph.facts import Array, numpy_type
from convcheck.graph.nodes import Node
from convcheck.readers.onnx.model import OnnxModel

Operand = Step | Array | None

# Where an operator's output scale stands among its inputs; the zero point follows it.
_SCALE_AT = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7}
_SCALE_AT |= dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], 6)
_UNARY = ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearSigmoid", "QLinearLeakyRelu")
_SCALE_AT |= dict.fromkeys([*_UNARY, "QLinearSoftmax"], 3)
RECODERS = ("QuantizeLinear", "DequantizeLinear")


def grid_at(model: OnnxModel, node: Node, at: int) -> Grid | None:
    scale, zero = (model.root.stored(node.input(i)) for i in (at, at + 1))
    if (
        scale is None
        or np.prod(scale.dims) != 1
        or (zero and numpy_type(zero.data_type).kind not in "iu")
    ):
        return None
    stated = node.attributes.get("output_dtype") if node.op == "QuantizeLinear" else None
    dtype = numpy_type(stated or TensorProto.UINT8)
    if dtype.kind not in "iu":
        return None
    zero_point = model.weights.read(zero) if zero else np.zeros((), dtype)
    return Grid(model.weights.read(scale).item(), zero_point.item(), zero_point.dtype.name)


def output_grid(model: OnnxModel, node: Node, source: Step | None, value: object) -> Grid | None:
    if node.proto.op_type in _SCALE_AT:
        return grid_at(model, node, _SCALE_AT[node.proto.op_type])
    grid = source and source.grid
    return grid if grid and getattr(value, "dtype", None) == grid.dtype else None


def in_float(node: Node, operands: Sequence[Operand]) -> tuple[NodeProto, Sequence[Operand]]:
    """The same operation on decoded operands."""
    op, x = node.proto.op_type, operands[0]
    if op in RECODERS:
        return NodeProto(op_type="Identity"), [x]
    attributes = [
        attribute for attribute in node.proto.attribute if attribute.name != "channels_last"
    ]
    plain = NodeProto(op_type=op.removeprefix("QLinear"), attribute=attributes)
    if op in _UNARY:
        return plain, [x]
    if _SCALE_AT.get(op) != 6:
        return node.proto, operands
    by_row = op == "QLinearConv"
    real = [_decoded(*operands[at : at + 3], by_row=by_row) for at in (0, 3)]
    if by_row and len(operands) > 8:
        real.append(
            _decoded(
                operands[8], np.asarray(operands[1]) * np.asarray(operands[4]), None, by_row=True
            )
        )
    return plain, real


def _decoded(*operand: Operand, by_row: bool) -> Operand:
    codes, scale, zero = operand
    if not (isinstance(codes, np.ndarray) and isinstance(scale, np.ndarray)):
        return codes
    shape = (-1, *[1] * (codes.ndim - 1)) if by_row else (-1,)
    offset = zero.reshape(shape) if isinstance(zero, np.ndarray) else 0
    return np.asarray((codes.astype("f") - offset) * scale.reshape(shape), "f")
