"""A number or a mode that frameworks define differently."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running.operation import Operation

_DEFAULT_EPSILONS = (1e-3, 1e-5)  # Keras's, and everyone else's
_EPSILONS = (*_DEFAULT_EPSILONS, 1e-4, 1e-2, 1e-1, 1e-6, 2e-5, 1e-8, 0.0)
_NORMALISATIONS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
_CENTRES = ("half_pixel", "asymmetric", "align_corners")
_ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")


def _stated(suspect: Suspect, op: str, name: str, default: float) -> list[float]:
    """The values that the converted model's own layers of this kind have."""
    return [
        r.attributes.get(name, default)
        for _, r in suspect.port_operations()
        if r.node.op_type == op
    ]


def lrn_alpha(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        if operation.node.op_type == "LRN":
            alpha, size = operation.attributes.get("alpha", 1e-4), operation.attributes["size"]
            for other in (alpha * size, alpha / size, *_stated(suspect, "LRN", "alpha", 1e-4)):
                message = f"The converted layer acts as if alpha were {other:.3g}, not {alpha:.3g}."
                yield Hypothesis(
                    "lrn-alpha", step, {step: operation.with_attribute("alpha", other)}, message
                )


def batchnorm_epsilon(suspect: Suspect) -> Iterator[Hypothesis]:
    # Under noise, one of many guesses could come near enough by chance.
    guesses = _DEFAULT_EPSILONS if suspect.pairing.rounds else _EPSILONS
    for step, operation in suspect.operations():
        if (op := operation.node.op_type) in _NORMALISATIONS:
            epsilon = operation.attributes.get("epsilon", 1e-5)
            for other in dict.fromkeys([*_stated(suspect, op, "epsilon", 1e-5), *guesses]):
                if np.isclose(other, epsilon, rtol=0.01, atol=0):  # as TensorFlow's 1.001e-5 is
                    continue
                message = f"The converted layer uses an epsilon of {other:.3g}, not {epsilon:.3g}."
                yield Hypothesis(
                    "batchnorm-epsilon",
                    step,
                    {step: operation.with_attribute("epsilon", other)},
                    message,
                )


def resize_mode(suspect: Suspect) -> Iterator[Hypothesis]:
    modes = [
        *product(["linear", "cubic"], _CENTRES, _ROUNDINGS[:1]),
        *product(["nearest"], _CENTRES, _ROUNDINGS),
    ]
    for step, operation in suspect.operations():
        if operation.node.op_type in ("Resize", "Upsample"):
            y = suspect.value(step)
            sizes = np.array((np.moveaxis(y, -1, 1) if operation.channels_last else y).shape)
            for mode, centres, rounding in modes:
                other = Operation.of(
                    "Resize",
                    operation.operand(0),
                    None,
                    None,
                    sizes,
                    mode=mode,
                    coordinate_transformation_mode=centres,
                    nearest_mode=rounding,
                )
                how = ", ".join([mode, centres, rounding] if mode == "nearest" else [mode, centres])
                changes = {step: replace(other, channels_last=operation.channels_last)}
                yield Hypothesis(
                    "resize-mode", step, changes, f"The converted layer resizes as ONNX's {how}."
                )


def softmax_axis(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        if (op := operation.node.op_type) not in ("Softmax", "LogSoftmax"):
            continue
        for axis in reversed(range(operation.input.ndim)):
            # Before opset 13, the axis and all those after it were taken together.
            for opset, over in ((13, f"axis {axis}"), (12, f"axis {axis} and all after it")):
                changed = replace(operation.with_attribute("axis", axis), opset=opset)
                message = f"The converted {op} runs over the source's {over}."
                lone = op == "Softmax" and operation.channels_first().input.shape[axis] == 1
                lone &= not suspect.pairing.rounds  # a grid can flatten it too
                if lone and opset == 13:
                    message += " That has one cell, so every result is 1."
                yield Hypothesis("softmax-axis", step, {step: changed}, message, may_flatten=lone)
