"""TFLite's window operators, read as layers and as ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from onnx import helper

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.geometry import Ints, Kernel, Kind
from convcheck.geometry.tensorflow import TensorFlowPadding
from convcheck.graph.facts import Array
from convcheck.graph.nodes import Node
from convcheck.graph.window_ops import PLAIN_OPS, named_like_a_window
from convcheck.layers import Layer
from convcheck.readers.tflite import mediapipe
from convcheck.readers.tflite.flatbuffer import Operator, Subgraph


class WindowOp(NamedTuple):
    """What an operator computes, and where it keeps its operands."""

    kind: Kind
    data: int = 0  # positions among the operator's inputs
    bias: int = 2
    order: Ints = ()  # the axes of its weights, in ONNX's order


WINDOW_OPS = {
    "CONV_2D": WindowOp(Kind.CONV, order=(0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": WindowOp(Kind.CONV, order=(3, 0, 1, 2)),
    "CONV_3D": WindowOp(Kind.CONV, order=(4, 3, 0, 1, 2)),
    "TRANSPOSE_CONV": WindowOp(Kind.DECONV, data=2, bias=3, order=(3, 0, 1, 2)),
    "CONV_3D_TRANSPOSE": WindowOp(Kind.DECONV, data=2, bias=3, order=(4, 3, 0, 1, 2)),
    mediapipe.TRANSPOSED_CONV: WindowOp(Kind.DECONV, order=(3, 0, 1, 2)),
    "MAX_POOL_2D": WindowOp(Kind.MAX),
    "AVERAGE_POOL_2D": WindowOp(Kind.AVERAGE),
    "L2_POOL_2D": WindowOp(Kind.AVERAGE),  # the root of an average of squares
}
_VALID = 1


def data_input(operator: Operator) -> int:
    """The tensor that the windows lie on, as opposed to the weights."""
    return operator.inputs[WINDOW_OPS[operator.op].data if operator.op in WINDOW_OPS else 0]


def layer_of(graph: Subgraph, operator: Operator) -> Layer | None:
    """The operator as a layer, or None if it has no windows."""
    op = WINDOW_OPS.get(operator.op)
    if op is None and not (named_like_a_window(operator.op) or "WINDOW" in operator.op):
        return None
    output = graph.tensors[operator.outputs[0]]
    name = output.name
    layer = Layer(
        name=name, op=operator.op, output=name, key=(graph.scope, name), channels_last=True
    )
    if op is None:
        reason = f"convcheck does not know how {operator.op} places its windows"
        return replace(layer, obstacle=reason)
    if operator.op == mediapipe.TRANSPOSED_CONV:
        options = mediapipe.options(operator)
        if options is None:
            return replace(layer, obstacle="its options are not those that MediaPipe writes")
        kernel = _kernel(graph, operator, options)
        padding = mediapipe.MediaPipePadding(options.padding)
        if dispute := mediapipe.disputed_size(graph, operator, padding, kernel):
            return replace(layer, obstacle=dispute)
        return replace(layer, padding=padding, kernel=kernel)
    kernel = _kernel(graph, operator, operator.options)
    return replace(layer, padding=_padding(graph, operator, kernel), kernel=kernel)


def _kernel(graph: Subgraph, operator: Operator, options: Any) -> Kernel:
    op = WINDOW_OPS[operator.op]
    if op.kind.pools:
        size: Ints = (options.filterHeight, options.filterWidth)
    else:
        size = tuple(graph.tensors[operator.inputs[1]].shape[axis] for axis in op.order[2:])
    axes = "DHW"[-len(size) :]
    stride = tuple(getattr(options, f"stride{axis}") for axis in axes)
    dilation = tuple(getattr(options, f"dilation{axis}Factor", 1) for axis in axes)
    kernel = Kernel(kind=op.kind, size=size, stride=stride, dilation=dilation)
    if (
        min(*size, *stride, *dilation) < 1
        or max(*stride, *map(kernel.extent, range(len(size)))) > limits.KERNEL
    ):
        name = graph.tensors[operator.outputs[0]].name
        raise ConvcheckError(f"layer '{name}' is malformed: kernel {size}, stride {stride}")
    return kernel


def _padding(graph: Subgraph, operator: Operator, kernel: Kernel) -> TensorFlowPadding:
    padding = TensorFlowPadding("VALID" if operator.options.padding == _VALID else "SAME")
    if kernel.kind is Kind.DECONV:
        output = graph.tensors[operator.outputs[0]]
        stated = (graph.tensors[operator.inputs[0]].integers or output.signature)[1:-1]
        usual = padding.windows(kernel, graph.tensors[data_input(operator)].shape[1:-1]).outputs
        if min(stated) > 0 and stated != usual:
            return replace(padding, output_size=stated)
    return padding


def as_onnx(
    operator: Operator, channels: int, real: Callable[[int], Array | None]
) -> tuple[Node, list[Array]] | None:
    """The node and its weights, for channels-first input; `real` gives a tensor's value."""
    op, weights = WINDOW_OPS[operator.op], []
    group: dict[str, Any] = {}
    if operator.op == "L2_POOL_2D":
        return None
    if not op.kind.pools:
        kernel, bias = real(operator.inputs[1]), operator.inputs[op.bias : op.bias + 1]
        if kernel is None:
            return None
        weights = [kernel.transpose(op.order), *(b for b in map(real, bias) if b is not None)]
        group = {"group": channels // weights[0].shape[1] if op.kind is Kind.CONV else 1}
    node = helper.make_node(PLAIN_OPS[op.kind], ["x", "w", "b"][: 1 + len(weights)], ["y"], **group)
    return Node(node), [weight.astype("f", order="C") for weight in weights]
