"""TensorFlow's operators as ONNX operations, so that one can be run again alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convcheck.formats import common_operations
from convcheck.geometry import Ints, Kernel, Kind
from convcheck.geometry.tensorflow import TensorFlowPadding
from convcheck.onnx_graph.window_ops import PLAIN_OPS
from convcheck.running.operation import Computed, Operand, Operation
from convcheck.running.recording import Recording

Fetch = Callable[[list[Any]], list[Operand]]  # from TensorFlow's tensors to their values

_KINDS = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], Kind.CONV),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], Kind.DECONV),
    **dict.fromkeys(["MaxPool", "MaxPool3D"], Kind.MAX),
    **dict.fromkeys(["AvgPool", "AvgPool3D"], Kind.AVERAGE),
}


def operation(op: Any, recording: Recording, fetch: Fetch) -> Operation | None:
    """None if ONNX has no such node here."""
    operands, attribute = fetch(list(op.inputs)), op.get_attr
    x, shape = operands[0], np.shape(recording.tensors.get(op.outputs[0].name, ()))
    if op.type in _KINDS:
        return _window_layer(op, operands, shape)
    if op.type == "MatMul":
        flip_a, flip_b = int(attribute("transpose_a")), int(attribute("transpose_b"))
        return Operation.of("Gemm", *operands, transA=flip_a, transB=flip_b)
    if op.type == "BiasAdd" and attribute("data_format") != b"NHWC":
        return None
    if op.type.startswith("FusedBatchNorm"):
        if attribute("is_training") or attribute("data_format").startswith(b"NC"):
            return None
        found = Operation.of("BatchNormalization", *operands, epsilon=attribute("epsilon"))
        return replace(found, channels_last=True)
    if op.type == "LRN":
        return common_operations.lrn(
            x,
            radius=attribute("depth_radius"),
            bias=attribute("bias"),
            alpha=attribute("alpha"),
            beta=attribute("beta"),
        )
    if op.type in ("ResizeBilinear", "ResizeNearestNeighbor"):
        return common_operations.resize(
            x,
            shape,
            linear="Bilinear" in op.type,
            align_corners=attribute("align_corners"),
            half_pixel=attribute("half_pixel_centers"),
        )
    if op.type == "LeakyRelu":
        return Operation.of("LeakyRelu", x, alpha=attribute("alpha"))
    if op.type == "AddV2" and (batch_norm := _keras_batch_norm(op, recording, fetch)):
        return replace(Operation.of("Add", *operands), idiom=batch_norm)
    return common_operations.without_attributes(op.type, operands, shape)


def _window_layer(op: Any, operands: Sequence[Operand], shape: Ints) -> Operation | None:
    """A convolution or pool, with its weights in ONNX's order. `shape` is its output's."""
    kind, padding = _KINDS[op.type], op.get_attr("padding").decode()
    x = operands[2 if kind is Kind.DECONV else 0]
    channels_first = op.get_attr("data_format").startswith(b"NC")
    if not isinstance(x, Computed) or padding == "EXPLICIT" or channels_first:
        return None
    stride = tuple(op.get_attr("strides")[1:-1])
    if kind.pools:
        kernel = Kernel(kind, tuple(op.get_attr("ksize")[1:-1]), stride, (1,) * len(stride))
        found = Operation.of(PLAIN_OPS[kind], x)
    elif isinstance(weights := operands[1], np.ndarray):
        kernel = Kernel(kind, weights.shape[:-2], stride, tuple(op.get_attr("dilations")[1:-1]))
        if op.type.startswith("Depthwise"):
            weights = weights.reshape(*kernel.size, 1, -1)
        weights = np.moveaxis(weights, (-1, -2), (0, 1)).copy()
        group = x.value.shape[-1] // weights.shape[1] if kind is Kind.CONV else 1
        found = Operation.of(PLAIN_OPS[kind], x, weights, group=group)
    else:
        return None
    rule = TensorFlowPadding(padding, shape[1:-1])
    windows = rule.windows(kernel, x.value.shape[1:-1])
    return replace(found, windows=windows, padding=rule, channels_last=True)


def _keras_batch_norm(add: Any, recording: Recording, fetch: Fetch) -> Operation | None:
    """Keras spells it as x * gain + shift, with gain = rsqrt(variance + epsilon) * gamma."""
    product, shift = add.inputs
    if product.op.type != "Mul":
        return None
    x, gain = product.op.inputs
    computed = recording.origins
    if x.name not in computed or gain.name in computed or shift.name in computed:
        return None
    roots = (y.op for y in (gain, *gain.op.inputs) if y.op.type == "Rsqrt")
    root = next((op for op in roots if op.inputs[0].op.type == "AddV2"), None)
    if root is None:
        return None
    # beta is the part of the shift that the gain has no hand in.
    betas = [y for y in shift.op.inputs if y.op.type != "Mul" and shift.op.type != "Mul"]
    values = fetch([gain, shift, *root.inputs[0].op.inputs, *betas])
    scale, offset, variance, epsilon, *beta = (np.ravel(np.asarray(value)) for value in values)
    bias = beta[0] if beta else np.zeros_like(scale)
    mean = np.divide(bias - offset, scale, out=np.zeros_like(scale), where=scale != 0)
    gamma = scale * np.sqrt(variance + epsilon)
    operands = (recording.operand(x.name), gamma, bias, mean, variance)
    found = Operation.of("BatchNormalization", *operands, epsilon=float(epsilon[0]))
    return replace(found, channels_last=True)
