"""Runs one layer by itself, with whichever windows are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from onnx import AttributeProto, ModelProto, NodeProto, helper

from convcheck import limits
from convcheck.confirm.inputs import seeded
from convcheck.geometry import Framework, Kind, Windows
from convcheck.graph.facts import Array
from convcheck.graph.nodes import Node
from convcheck.graph.window_ops import PLAIN_OPS
from convcheck.readers.model import Operation
from convcheck.rewrite import Builder, write_layer
from convcheck.runtimes import CannotRun
from convcheck.runtimes.onnxruntime import Session

_CHANNELS = 4
_MOST_PRODUCTS = 2**32


def as_model(
    nodes: Sequence[NodeProto], operands: Sequence[Array | None], opset: int
) -> ModelProto:
    """Nodes that read in0, in1, ... and write out."""
    inputs = [
        helper.make_tensor_value_info(f"in{i}", helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for i, x in enumerate(operands)
        if x is not None
    ]
    graph = helper.make_graph(nodes, "layer", inputs, [])
    graph.output.add(name="out")
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return ModelProto(ir_version=10, graph=graph, opset_import=opsets)


def anonymous(operation: Operation) -> NodeProto:
    """The node under names that all layers share, so that like layers share a session."""
    node = operation.node.proto
    names = ["" if x is None else f"in{i}" for i, x in enumerate(operation.operands)]
    return NodeProto(
        op_type=node.op_type,
        domain=operation.node.domain,
        input=names,
        output=["out"],
        attribute=node.attribute,
    )


@lru_cache(maxsize=32)
def _session(model: bytes, small: bool) -> Session:
    return Session(ModelProto.FromString(model), small=small)


def run(
    operation: Operation, windows: Windows | Sequence[Windows] = (), target: Framework | None = None
) -> Array:
    """With no windows, the node runs just as it is. Several are one layer at several sizes."""
    nodes, opset, operands = [anonymous(operation)], max(operation.opset, 7), operation.operands
    x = operands[0]
    assert x is not None
    if windows:
        cases = [windows] if isinstance(windows, Windows) else windows
        opset = max(opset, 19 if cases[0].dilated else 11)
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        nodes = write_layer(Builder(opset), Node(nodes[0]), dtype, cases, target)
    session = _session(as_model(nodes, operands, opset).SerializeToString(), x.size < 2**16)
    result: Array = session.run({f"in{i}": x for i, x in enumerate(operands) if x is not None})[
        "out"
    ]
    return result


def shrunk(layer: Windows, like: Windows | None = None) -> Windows:
    """The same borders around a smaller middle, if the layer is too large to seed whole."""
    like = like or layer
    side = int((limits.LAYER_CELLS / _CHANNELS) ** (1 / len(layer.axes)))
    if max(prod(like.sizes), prod(like.outputs)) <= side ** len(layer.axes):
        return layer
    axes = []
    for axis, model in zip(layer.axes, like.axes, strict=True):
        if layer.kind is Kind.DECONV:
            steps = max(0, model.size - max(side // model.stride, model.extent))
            axes.append(
                axis._replace(size=axis.size - steps, output=axis.output - steps * axis.stride)
            )
        else:
            steps = max(0, (model.size - max(side // 2, 3 * model.extent)) // model.stride)
            axes.append(
                axis._replace(size=axis.size - steps * axis.stride, output=axis.output - steps)
            )
    return layer._replace(axes=tuple(axes))


def stand_in(
    layer: Windows, attributes: Sequence[AttributeProto] = (), opset: int = 13
) -> Operation:
    """A float layer of the same kind on a few seeded channels."""
    cells = _CHANNELS * max(prod(layer.sizes), prod(layer.outputs), prod(layer.kernel.size))
    work = cells * prod(layer.kernel.size) * _CHANNELS // prod(layer.kernel.stride)
    if cells > 4 * limits.LAYER_CELLS or work > _MOST_PRODUCTS:
        raise CannotRun("even one such layer is over the budget")
    operands: list[Array | None] = [seeded((1, _CHANNELS, *layer.sizes), "float32")]
    if not layer.kind.pools:
        operands.append(seeded((_CHANNELS, _CHANNELS, *layer.kernel.size), "float32", 1))
    node = NodeProto(op_type=PLAIN_OPS[layer.kind], attribute=attributes)
    return Operation(Node(node), operands, opset)
