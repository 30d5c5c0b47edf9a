"""A number or a mode that frameworks define differently."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from convcheck.compare.scene import Hypothesis, Scene
from convcheck.compare.steps import Recipe

_DEFAULT_EPSILONS = (1e-3, 1e-5)  # Keras's, and everyone else's
_EPSILONS = (*_DEFAULT_EPSILONS, 1e-4, 1e-2, 1e-1, 1e-6, 2e-5, 1e-8, 0.0)
_NORMALISATIONS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
_CENTRES = ("half_pixel", "asymmetric", "align_corners")
_ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")


def _stated(scene: Scene, op: str, name: str, default: float) -> list[float]:
    """The values that the converted model's own layers of this kind have."""
    return [
        r.attributes.get(name, default) for _, r in scene.target_recipes() if r.node.op_type == op
    ]


def lrn_alpha(scene: Scene) -> Iterator[Hypothesis]:
    for step, recipe in scene.recipes():
        if recipe.node.op_type == "LRN":
            alpha, size = recipe.attributes.get("alpha", 1e-4), recipe.attributes["size"]
            for other in (alpha * size, alpha / size, *_stated(scene, "LRN", "alpha", 1e-4)):
                message = f"The converted layer acts as if alpha were {other:.3g}, not {alpha:.3g}."
                yield Hypothesis(
                    "lrn-alpha", step, {step: recipe.with_attribute("alpha", other)}, message
                )


def batchnorm_epsilon(scene: Scene) -> Iterator[Hypothesis]:
    # Under quantisation noise, one of many guesses could come near enough by chance.
    guesses = _DEFAULT_EPSILONS if scene.pairing.yardstick.precision == "integer" else _EPSILONS
    for step, recipe in scene.recipes():
        if (op := recipe.node.op_type) in _NORMALISATIONS:
            epsilon = recipe.attributes.get("epsilon", 1e-5)
            for other in dict.fromkeys([*_stated(scene, op, "epsilon", 1e-5), *guesses]):
                message = f"The converted layer uses an epsilon of {other:.3g}, not {epsilon:.3g}."
                yield Hypothesis(
                    "batchnorm-epsilon",
                    step,
                    {step: recipe.with_attribute("epsilon", other)},
                    message,
                )


def resize_mode(scene: Scene) -> Iterator[Hypothesis]:
    modes = [
        *product(["linear", "cubic"], _CENTRES, _ROUNDINGS[:1]),
        *product(["nearest"], _CENTRES, _ROUNDINGS),
    ]
    for step, recipe in scene.recipes():
        if recipe.node.op_type in ("Resize", "Upsample"):
            sizes = np.array(
                (np.moveaxis(step.stored, -1, 1) if recipe.channels_last else step.stored).shape
            )
            for mode, centres, rounding in modes:
                other = Recipe.of(
                    "Resize",
                    recipe.operands[0],
                    None,
                    None,
                    sizes,
                    mode=mode,
                    coordinate_transformation_mode=centres,
                    nearest_mode=rounding,
                )
                how = f"{mode}, {centres}" + f", {rounding}" * (mode == "nearest")
                changes = {step: replace(other, channels_last=recipe.channels_last)}
                yield Hypothesis(
                    "resize-mode", step, changes, f"The converted layer resizes as ONNX's {how}."
                )
