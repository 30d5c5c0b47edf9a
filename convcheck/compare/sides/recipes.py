"""Recipes for the operators that TensorFlow and TFLite share."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from convcheck.compare.steps import Recipe, Step
from convcheck.graph.facts import Array

Operand = Step | Array | None

_SAME_IN_ONNX = {
    **dict.fromkeys(["add", "addv2", "biasadd"], "Add"),
    **dict.fromkeys(["div", "realdiv"], "Div"),
    **dict.fromkeys(["sigmoid", "logistic"], "Sigmoid"),
    **dict.fromkeys(["identity", "quantize", "dequantize"], "Identity"),
    **{op.lower(): op for op in ("Sub", "Mul", "Relu", "PRelu", "Tanh", "Neg", "Abs", "Softmax")},
    "maximum": "Max",
    "minimum": "Min",
}


def common(op: str, operands: list[Operand], step: Step) -> Recipe | None:
    """For an operator with no attributes that matter."""
    plain, (x, *rest) = op.replace("_", "").lower(), operands
    if plain in _SAME_IN_ONNX:
        return Recipe.of(_SAME_IN_ONNX[plain], *operands)
    if plain == "relu6":
        return Recipe.of("Clip", x, np.array(0, "f"), np.array(6, "f"))
    if plain == "reshape":
        return Recipe.of("Reshape", x, np.array(step.stored.shape))
    if plain in ("pad", "padv2") and isinstance(rest[0], np.ndarray):
        return Recipe.of("Pad", x, rest[0].T.ravel().astype(np.int64), *rest[1:])
    if plain == "batchtospacend" and step.stored.ndim == 4:  # the end of a dilated convolution
        return Recipe.of("Identity", x).preceded_by(
            partial(_batch_to_space, *map(np.asarray, rest))
        )
    return None


def _batch_to_space(blocks: Array, crops: Array, x: Array) -> Array:
    (down, across), ((top, bottom), (left, right)) = blocks, crops
    _, height, width, channels = x.shape
    woven = x.reshape(down, across, -1, height, width, channels).transpose(2, 3, 0, 4, 1, 5)
    y = woven.reshape(-1, height * down, width * across, channels)
    return y[:, top : y.shape[1] - bottom, left : y.shape[2] - right]


def lrn(x: Operand, radius: int, bias: float, alpha: float, beta: float) -> Recipe:
    """TensorFlow's alpha applies to the sum of squares, and ONNX's to their mean."""
    size = 2 * radius + 1
    recipe = Recipe.of("LRN", x, size=size, bias=bias, alpha=alpha * size, beta=beta)
    return replace(recipe, channels_last=True)


def resize(x: Operand, step: Step, linear: bool, align_corners: bool, half_pixel: bool) -> Recipe:
    centres = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    recipe = Recipe.of(
        "Resize",
        *(x, None, None, np.array(np.moveaxis(step.stored, -1, 1).shape)),
        mode="linear" if linear else "nearest",
        coordinate_transformation_mode=centres,
        nearest_mode="floor" if centres == "asymmetric" else "round_prefer_ceil",
    )
    return replace(recipe, channels_last=True)
