"""Finds the first layer at which two runs part, and tries each cause on it.

A tensor with no equal is not yet a drift: converters fuse layers. It is one unless an equal tensor
further on vouches for it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import IntEnum
from itertools import islice

import numpy as np

from convcheck.compare import noise
from convcheck.compare.causes import CAUSES
from convcheck.compare.pairing import Pairing, computing, downstream
from convcheck.compare.scene import Hypothesis, Reproduction, Scene
from convcheck.compare.steps import Recording, Role, Step
from convcheck.confirm import measures
from convcheck.frameworks import BUILT_IN
from convcheck.geometry import Kind, Windows
from convcheck.results import Divergence, HeatMap, OutputPair
from convcheck.rewrite import CannotWrite
from convcheck.rewrite.plan import plan_for
from convcheck.rules import wording
from convcheck.rules.causes import CAUSES_AND_RULES

_SUSPECTS = 6
_TARGETS = 12
_ROUNDING = 0.02  # the lead that `weights` gets from also having the rounding of quantised ones


class Doubt(IntEnum):
    NONE = 0  # an equal tensor follows
    MASKED = 1  # one follows, past something that could hide a drift; only a proof counts
    OPEN = 2  # none does


def _doubts(run: Recording, pairing: Pairing, outputs: Collection[str]) -> dict[Step, Doubt]:
    ends = {run.outputs[name] for name in outputs}
    vouched = Doubt.NONE if pairing.yardstick.precision == "single" else Doubt.MASKED
    doubts: dict[Step, Doubt] = {}
    for step in reversed(run.steps):
        doubt = max([Doubt.OPEN * (step in ends), *(doubts[child] for child in step.children)])
        if step.role is Role.MASKS:
            doubt = max(doubt, Doubt.MASKED)
        elif step in pairing.matched and step.role is not Role.LAYOUT and not step.constant:
            doubt = vouched
        doubts[step] = Doubt(doubt)
    return doubts


def find(
    pairing: Pairing, outputs: Sequence[OutputPair], framework: str | None
) -> Divergence | None:
    """`framework` is the converted model's, in whose terms the mend is given."""
    ours = _doubts(pairing.source, pairing, [pair.source for pair in outputs])
    theirs = _doubts(pairing.converted, pairing, [pair.converted for pair in outputs])
    matched, differing = pairing.matched, [pair for pair in outputs if not pair.equal]
    frontier = [
        s
        for s in pairing.source.steps
        if s.parents and s not in matched and ours[s] and matched.issuperset(s.parents)
    ]
    scenes = []
    for suspect in sorted(frontier, key=lambda step: -ours[step]):
        near = islice(
            computing(
                downstream(pairing.anchors[p][0] for p in suspect.parents if pairing.anchors.get(p))
            ),
            4 * _TARGETS,
        )
        targets = [step for step in near if step not in matched and theirs[step]][:_TARGETS]
        if targets or (differing and ours[suspect] is Doubt.OPEN):
            scenes.append(Scene(pairing, suspect, targets))
        if len(scenes) == _SUSPECTS:
            break
    unexplained = [
        scene
        for scene in scenes
        if ours[scene.suspect] is Doubt.OPEN
        and (differing or any(theirs[t] is Doubt.OPEN for t in scene.targets))
    ]
    if differing and not unexplained:
        unexplained = [_at_the_output(pairing, differing[0])]
        scenes += unexplained
    if pairing.yardstick.precision == "integer":
        scenes += islice(noise.unlike_layers(pairing), 2 * _SUSPECTS)
    for scene in sorted(scenes, key=lambda scene: scene.suspect.position):
        if proof := _prove(scene):
            return _proved(scene, *proof, framework)
        # A cause proved further on is not the first, unless this suspect was only fused away.
        if scene in unexplained and not _joins(scene, unexplained):
            return _unknown(scene)
    return _unknown(unexplained[0]) if unexplained else None


def _prove(scene: Scene) -> tuple[Hypothesis, Reproduction] | None:
    hypotheses = (hypothesis for cause in CAUSES for hypothesis in cause(scene))
    proofs = ((each, found) for each in hypotheses if (found := scene.reproduce(each)))
    if scene.pairing.yardstick.precision != "integer":
        return next(proofs, None)
    # Under quantisation noise a wrong cause can come near enough, though never nearest.
    every = list(proofs)
    least = min((found.distance.error for _, found in every), default=0)
    return next((proof for proof in every if proof[1].distance.error <= least + _ROUNDING), None)


def _joins(scene: Scene, scenes: Sequence[Scene]) -> bool:
    """Whether a later suspect's branch meets this one's before either reaches another layer."""
    later = (other for other in scenes if other.suspect.position > scene.suspect.position)
    return any(not set(scene.chain).isdisjoint(other.chain) for other in later)


def _at_the_output(pairing: Pairing, pair: OutputPair) -> Scene:
    """Every value was there, yet the output differs: in its order, or by one more layer."""
    step = pairing.source.outputs[pair.source]
    while step.role is Role.LAYOUT and step.parents and step.parents[0].role is Role.LAYOUT:
        step = step.parents[0]
    return Scene(pairing, step, [pairing.converted.outputs[pair.converted]])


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


def _proved(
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


def _unknown(scene: Scene) -> Divergence:
    partners = scene.pairing.partners
    step = next((step for step in scene.chain if "pad" not in step.op.lower()), scene.suspect)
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
            settings = ", ".join(
                f"{name}={value}" for name, value in wording.settings(reader.read(layer)).items()
            )
            return f"Use the layer with {settings} and nothing around it."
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
