"""A Softmax before opset 13 runs over its axis and all later ones, which converters forget."""

from __future__ import annotations

from math import prod

from onnx import NodeProto, helper

from convcheck.layers import Shape, known
from convcheck.onnx_graph.builder import Builder, CannotWrite
from convcheck.onnx_graph.nodes import SOFTMAX_OPS, Node

_ONE_AXIS_OPSET = 13


def flattens(node: Node, opset: int) -> bool:
    return node.op in SOFTMAX_OPS and opset < _ONE_AXIS_OPSET


def write_flattened(
    builder: Builder, node: Node, shape: Shape, by_reshape: bool
) -> list[NodeProto]:
    """On a matrix, every opset means the same. `shape` has None for a size that may change."""
    x, axis = node.inputs[0], node.attributes.get("axis", 1)
    if axis < 0 and not shape:
        raise CannotWrite("the rank of its input is unknown")
    axis %= len(shape) or axis + 1
    if not by_reshape:
        matrix = builder.op("Flatten", x, axis=axis)
    elif shape and (columns := known(shape[axis:])):
        rows = known(shape[:axis])
        matrix = builder.reshape(x, (-1 if rows is None else prod(rows), prod(columns)))
    else:
        raise CannotWrite("its rows have no fixed length")
    result = builder.add(
        helper.make_node(node.op, [matrix], [builder.fresh("rows")], node.proto.name, axis=1)
    )
    if shape and shape.count(None) < 2:
        return builder.finish(builder.reshape(result, [n or -1 for n in shape]), node.output)
    builder.require(5)
    return builder.finish(builder.op("Reshape", result, builder.op("Shape", x)), node.output)
