"""The operators that TensorFlow and TFLite share, as ONNX operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Computed, Operand, Operation
from convcheck.running.roles import plain_name

# By the name in lower case with no underscores, which is the same in both formats.
_SAME_IN_ONNX = {
    **dict.fromkeys(["add", "addv2", "biasadd"], "Add"),
    **dict.fromkeys(["div", "realdiv"], "Div"),
    **dict.fromkeys(["sigmoid", "logistic"], "Sigmoid"),
    **dict.fromkeys(["identity", "quantize", "dequantize"], "Identity"),
    **{op.lower(): op for op in ("Sub", "Mul", "Relu", "PRelu", "Tanh", "Neg", "Abs", "Softmax")},
    "maximum": "Max",
    "minimum": "Min",
}


def without_attributes(op: str, operands: Sequence[Operand], shape: Ints) -> Operation | None:
    """An operator that its name and operands say all about. `shape` is its output's."""
    plain, (x, *rest) = plain_name(op), operands
    if plain in _SAME_IN_ONNX:
        return Operation.of(_SAME_IN_ONNX[plain], *operands)
    if plain == "relu6":
        return clip(x, 0, 6)
    if plain == "embeddinglookup":
        return Operation.of("Gather", rest[0], x)
    if plain == "gatherv2" and len(rest) == 2 and np.array_equal(np.asarray(rest[1]), 0):
        return Operation.of("Gather", x, rest[0])
    if plain == "reshape":
        return reshape(x, shape)
    if plain in ("pad", "padv2") and isinstance(rest[0], np.ndarray):
        return Operation.of("Pad", x, rest[0].T.ravel().astype(np.int64), *rest[1:])
    if plain == "batchtospacend" and isinstance(x, Computed) and len(shape) == 4:
        blocks, crops = rest
        if isinstance(blocks, np.ndarray) and isinstance(crops, np.ndarray):
            return _batch_to_space(x, blocks, crops)
    return None


def clip(x: Operand, low: float, high: float) -> Operation:
    return Operation.of("Clip", x, np.array(low, np.float32), np.array(high, np.float32))


def reshape(x: Operand, shape: Sequence[int]) -> Operation:
    return Operation.of("Reshape", x, np.array(shape, np.int64))


def _batch_to_space(x: Computed, blocks: Array, crops: Array) -> Operation:
    """The end of a dilated convolution, which weaves the batch back into the height and width."""
    (down, across), ((top, bottom), (left, right)) = blocks.tolist(), crops.tolist()
    _, height, width, channels = x.value.shape
    before = (
        reshape(None, [down, across, -1, height, width, channels]),
        Operation.of("Transpose", None, perm=[2, 3, 0, 4, 1, 5]),
        reshape(None, [-1, height * down, width * across, channels]),
        Operation.of("Pad", None, -np.array([0, top, left, 0, 0, bottom, right, 0], np.int64)),
    )
    return replace(Operation.of("Identity", x), before=before)


def lrn(x: Operand, *, radius: int, bias: float, alpha: float, beta: float) -> Operation:
    """TensorFlow's alpha applies to the sum of squares, and ONNX's to their mean."""
    size = 2 * radius + 1
    operation = Operation.of("LRN", x, size=size, bias=bias, alpha=alpha * size, beta=beta)
    return replace(operation, channels_last=True)


def resize(
    x: Operand, shape: Ints, *, linear: bool, align_corners: bool, half_pixel: bool
) -> Operation:
    """`shape` is the output's, with its channels last."""
    centres = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    sizes = np.array([shape[0], shape[-1], *shape[1:-1]])
    operation = Operation.of(
        "Resize",
        x,
        None,
        None,
        sizes,
        mode="linear" if linear else "nearest",
        coordinate_transformation_mode=centres,
        nearest_mode="floor" if centres == "asymmetric" else "round_prefer_ceil",
    )
    return replace(operation, channels_last=True)
