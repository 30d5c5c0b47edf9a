"""TFLite's operators as ONNX operations, so that one can be run again alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convcheck.formats import common_operations
from convcheck.formats.tflite import window_ops
from convcheck.formats.tflite.flatbuffer import Operator, Subgraph
from convcheck.geometry import Ints, Kind
from convcheck.layers import Sized, WindowLayer
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.window_ops import PLAIN_OPS
from convcheck.running.operation import Computed, Operand, Operation

# By the schema's number for the activation that an operator applies last.
_FUSED_ACTIVATIONS = {
    1: Operation.of("Relu", None),
    2: common_operations.clip(None, -1, 1),
    3: common_operations.clip(None, 0, 6),
    4: Operation.of("Tanh", None),
}


def operation(
    graph: Subgraph, operator: Operator, operands: Sequence[Operand], shape: Ints
) -> Operation | None:
    """`operands` are decoded, and `shape` is the output's. None if ONNX has no such node here."""
    found = _without_activation(graph, operator, operands, shape)
    if found is None:
        return None
    if steps := graph.steps_of(operator):
        # In the weights' place, their steps are brought into the same order.
        swapped = [steps.get(at, operand) for at, operand in enumerate(operands)]
        moved = _without_activation(graph, operator, swapped, shape) or found
        differing = (at for at, x in moved.constants.items() if not _same(x, found.operands[at]))
        stored = [graph.tensors[index] for index in operator.inputs if index >= 0]
        on_floats = any(x.dtype == "float32" and not x.constant for x in stored[:1] + stored[2:3])
        found = replace(
            found,
            rounded_to={at: moved.constants[at] for at in differing},
            rounds_input=on_floats and any(x.constant and x.scale is not None for x in stored),
        )
    fused = _FUSED_ACTIVATIONS.get(getattr(operator.options, "fusedActivationFunction", 0))
    return replace(found, after=(fused,)) if fused else found


def _same(first: Array, second: Array | None) -> bool:
    return first is second or (second is not None and np.array_equal(first, second))


def _without_activation(
    graph: Subgraph, operator: Operator, operands: Sequence[Operand], shape: Ints
) -> Operation | None:
    op, options, x = operator.op, operator.options, operands[0]
    if op in window_ops.WINDOW_OPS:
        return _window_layer(graph, operator, operands)
    if op == "FULLY_CONNECTED" and isinstance(weights := operands[1], np.ndarray):
        as_rows = common_operations.reshape(None, [-1, weights.shape[1]])
        product = Operation.of("Gemm", *operands, transB=1)
        return replace(product, before=(as_rows,), shape=shape if len(shape) != 2 else None)
    if op == "BATCH_MATMUL" and not (options.adjX or options.adjY):
        return Operation.of("MatMul", *operands)
    if op == "GATHER" and not options.batchDims:
        return Operation.of("Gather", *operands, axis=options.axis)
    if op == "SOFTMAX" and options.beta != 1:
        return None
    if op == "LOCAL_RESPONSE_NORMALIZATION":
        return common_operations.lrn(
            x, radius=options.radius, bias=options.bias, alpha=options.alpha, beta=options.beta
        )
    if op.startswith("RESIZE_"):
        return common_operations.resize(
            x,
            shape,
            linear="BILINEAR" in op,
            align_corners=options.alignCorners,
            half_pixel=options.halfPixelCenters,
        )
    if op == "LEAKY_RELU":
        return Operation.of("LeakyRelu", x, alpha=options.alpha)
    return common_operations.without_attributes(op, operands, shape)


def _window_layer(
    graph: Subgraph, operator: Operator, operands: Sequence[Operand]
) -> Operation | None:
    """A convolution or pool in float32, with its weights in ONNX's order."""
    op, layer = window_ops.WINDOW_OPS[operator.op], window_ops.layer_of(graph, operator)
    values = [_as_float32(each) for each in operands]
    x = values[op.data]
    if layer is None or x is None or operator.op == "L2_POOL_2D":
        return None
    source = operands[op.data]
    data = Computed(source.name, x) if isinstance(source, Computed) else x
    if op.kind.pools:
        found = Operation.of(PLAIN_OPS[op.kind], data)
    elif values[1] is not None:
        kernel = np.ascontiguousarray(values[1].transpose(op.order))
        bias = [each for each in values[op.bias : op.bias + 1] if each is not None]
        group = x.shape[-1] // kernel.shape[1] if op.kind is Kind.CONV else 1
        found = Operation.of(PLAIN_OPS[op.kind], data, kernel, *bias, group=group)
    else:
        return None
    windows = layer.windows(Sized(input=x.shape, output=None, kernel=layer.kernel))
    padding = layer.padding if isinstance(layer, WindowLayer) else None
    return replace(found, windows=windows, padding=padding, channels_last=True)


def _as_float32(operand: Operand) -> Array | None:
    value = operand.value if isinstance(operand, Computed) else operand
    return None if value is None else value.astype(np.float32, copy=False)
