"""A divergence as a result: its layers, its size, and the change that mends it."""

from __future__ import annotations

import numpy as np

from convcheck.compare.scene import Hypothesis, Reproduction, Scene
from convcheck.compare.steps import Role, Step
from convcheck.confirm import measures
from convcheck.frameworks import BUILT_IN
from convcheck.geometry import Kind, Windows
from convcheck.results import Divergence, HeatMap
from convcheck.rewrite import CannotWrite
from convcheck.rewrite.plan import plan_for
from convcheck.rules.causes import CAUSES_AND_RULES
from convcheck.rules.wording import settings


def _errors(
    scene: Scene, step: Step, target: Step | None
) -> tuple[float | None, float | None, HeatMap | None]:
    if target is None or not step.value.ndim:
        return None, None, None
    last = any(each.recipe and each.recipe.channels_last for each in scene.chain)
    if measured := scene.pairing.yardstick.measure(
        step.value, step, target, step.role is Role.LAYOUT
    ):
        return (
            measured[0].largest,
            measured[0].relative,
            measures.heat_map(step.value, measured[1], last),
        )
    # The sizes differ, so the layouts are told apart by their channels.
    theirs, axis = target.value, -1 if last else 1
    if 2 < theirs.ndim == step.value.ndim and theirs.shape[axis] != step.value.shape[axis]:
        theirs = np.moveaxis(theirs, -axis, axis)
    return None, None, measures.heat_map(step.value, theirs, last)


def proved(
    scene: Scene, hypothesis: Hypothesis, found: Reproduction, framework: str | None
) -> Divergence:
    culprit = hypothesis.culprit
    behind = scene.layers_behind(found.target) if culprit.role is Role.MIXES else []
    windows = culprit.recipe.windows if culprit.recipe and hypothesis.ported else None
    advice = windows and _mend(windows, framework)
    largest, relative, heat = _errors(scene, found.step, found.target)
    return Divergence(
        culprit.layer,
        (behind or [found.target])[0].layer,
        hypothesis.cause,
        True,
        hypothesis.message,
        advice or CAUSES_AND_RULES[hypothesis.cause].remedy,
        largest,
        relative,
        found.distance.error,
        windows,
        hypothesis.ported,
        heat,
    )


def unknown(scene: Scene) -> Divergence:
    partners = scene.pairing.partners
    step = next((step for step in scene.chain if not step.pads), scene.suspect)
    paired = [s for s in scene.chain if s in partners and partners[s].step in scene.targets]
    closest = min(paired, key=lambda s: partners[s].distance.error, default=step)
    target = partners[closest].step if paired else next(iter(scene.targets), None)
    message = "It has no equal in the converted model, and no known cause reproduces what is there."
    largest, relative, heat = _errors(scene, closest, target)
    advice = CAUSES_AND_RULES["unknown"].remedy
    return Divergence(
        step.layer,
        target.layer if target else None,
        "unknown",
        False,
        message,
        advice,
        largest,
        relative,
        heat_map=heat,
    )


def _mend(layer: Windows, framework: str | None) -> str | None:
    """What gives the converted layer the source's windows."""
    if framework:
        reader = BUILT_IN[framework]
        if reader.reproduces(layer):
            stated = ", ".join(
                f"{name}={value}" for name, value in settings(reader.read(layer)).items()
            )
            return f"Use the layer with {stated} and nothing around it."
        return reader.advise(layer)
    try:
        plan = plan_for((layer,), 19)
    except CannotWrite:
        return None
    if plan.pad or plan.crop or plan.rescale:
        return "No ONNX attributes give these windows; `convcheck fix` writes nodes that do."
    counting = f", count_include_pad={int(plan.padding.count_include_pad)}" * (
        layer.kind is Kind.AVERAGE
    )
    extra = f", output_padding={list(plan.padding.output_padding)}" * any(
        plan.padding.output_padding
    )
    return f"Set pads={list(plan.padding.pads)}{counting}{extra}, and no other padding."
