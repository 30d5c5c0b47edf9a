"""TFLite's window operators, read as layers and as ONNX nodes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.tflite import mediapipe
from convcheck.formats.tflite.flatbuffer import Operator, Subgraph
from convcheck.geometry import Ints, Kernel, Kind
from convcheck.geometry.tensorflow import MediaPipePadding, TensorFlowPadding
from convcheck.layers import Layer, UnknownLayer, WindowLayer
from convcheck.onnx_graph.window_ops import named_like_a_window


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
    site = (output.name, operator.op, output.name, (graph.scope, output.name))
    if op is None:
        reason = f"convcheck does not know how {operator.op} places its windows"
        return UnknownLayer(*site, channels_last=True, reason=reason)
    if operator.op != mediapipe.TRANSPOSED_CONV:
        kernel = _kernel(graph, operator, operator.options)
        padding = _padding(graph, operator, kernel)
        return WindowLayer(*site, channels_last=True, kernel=kernel, padding=padding)
    options = mediapipe.options(operator)
    if options is None:
        reason = "its options are not those that MediaPipe writes"
        return UnknownLayer(*site, channels_last=True, reason=reason)
    kernel, own = _kernel(graph, operator, options), MediaPipePadding(options.padding)
    if dispute := mediapipe.disputed_size(graph, operator, own, kernel):
        return UnknownLayer(*site, channels_last=True, reason=dispute)
    return WindowLayer(*site, channels_last=True, kernel=kernel, padding=own)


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
