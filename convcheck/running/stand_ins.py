"""Small seeded layers that stand in for one whose own operands are out of reach."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from onnx import AttributeProto, NodeProto

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.geometry import Kind, Windows
from convcheck.onnx_graph.window_ops import PLAIN_OPS
from convcheck.running.inputs import seeded
from convcheck.running.operation import Operation
from convcheck.running.single_layer import bytes_to_compare

_CHANNELS = 4  # enough that no lucky weight hides a difference
_MOST_PRODUCTS = 2**32  # a few seconds' work


def shrunk(layer: Windows, like: Windows | None = None) -> Windows:
    """The same borders around a smaller middle, if the layer is too large to seed whole.

    It loses as many windows as `like` does, so that two readings of one layer stay comparable.
    """
    like = like or layer
    cells = limits.LAYER_CELLS / _CHANNELS
    if layer.kind is Kind.DECONV:  # its working space grows with how much its windows overlap
        cells /= max(1, prod(layer.kernel.size) / prod(layer.kernel.stride) / _CHANNELS)
    side = int(cells ** (1 / len(layer.axes)))
    if max(prod(like.sizes), prod(like.outputs)) <= side ** len(layer.axes):
        return layer
    axes = []
    for axis, guide in zip(layer.axes, like.axes, strict=True):
        if layer.kind is Kind.DECONV:
            dropped = max(0, guide.size - max(side // guide.stride, guide.extent))
            size, output = axis.size - dropped, axis.output - dropped * axis.stride
        else:
            dropped = max(0, (guide.size - max(side // 2, 3 * guide.extent)) // guide.stride)
            size, output = axis.size - dropped * axis.stride, axis.output - dropped
        axes.append(axis._replace(size=size, output=output))
    return layer._replace(axes=tuple(axes))


def seeded_layer(
    layer: Windows, attributes: Sequence[AttributeProto] = (), opset: int = 13
) -> Operation:
    """A float layer with these windows, on a few seeded channels. Raises CannotRun."""
    too_large = CannotRun("even one such layer is over the budget")
    cells = _CHANNELS * max(prod(layer.sizes), prod(layer.outputs), prod(layer.kernel.size))
    work = cells * prod(layer.kernel.size) * _CHANNELS // prod(layer.kernel.stride)
    if cells > 4 * limits.LAYER_CELLS or work > _MOST_PRODUCTS:
        raise too_large
    operands = [seeded((1, _CHANNELS, *layer.sizes), "float32")]
    if not layer.kind.pools:
        operands.append(seeded((_CHANNELS, _CHANNELS, *layer.kernel.size), "float32", seed=1))
    node = NodeProto(op_type=PLAIN_OPS[layer.kind], attribute=attributes)
    operation = Operation(node, tuple(operands), opset=opset, windows=layer)
    if bytes_to_compare(operation, layer) > limits.TENSOR_MEMORY // 2:
        raise too_large
    return operation
