"""Finds the first layer at which two runs part, and tries each cause on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from convcheck.compare import noise, wording
from convcheck.compare.causes import CAUSES
from convcheck.compare.doubts import Doubt, doubts, dwarfs
from convcheck.compare.pairing import Pairing, computing, downstream
from convcheck.compare.scene import Hypothesis, Reproduction, Scene
from convcheck.compare.steps import Role, Step
from convcheck.results import Divergence, OutputPair

_SUSPECTS = 6
_TARGETS = 12
_ROUNDING = 0.02  # the lead that `weights` gets from also having the rounding of quantised ones


def find(
    pairing: Pairing, outputs: Sequence[OutputPair], framework: str | None
) -> Divergence | None:
    """`framework` is the converted model's, in whose terms the mend is given."""
    ours = doubts(pairing.source, pairing, [pair.source for pair in outputs])
    theirs = doubts(pairing.converted, pairing, [pair.converted for pair in outputs])
    differing = [pair for pair in outputs if not pair.equal]
    scenes = list(islice(_scenes(pairing, ours, theirs, bool(differing)), _SUSPECTS))
    if differing and not any(scene.certain for scene in scenes):
        scenes.append(_at_the_output(pairing, differing[0]))
    scenes += islice(_dwarfed_extras(pairing, theirs), 1)
    if pairing.yardstick.precision != "single" and pairing.yardstick.tolerance is None:
        scenes += islice(noise.unexcused(pairing), 1)
    certain = [scene for scene in scenes if scene.certain]
    if pairing.yardstick.precision == "integer":
        scenes += islice(noise.unlike_layers(pairing), 2 * _SUSPECTS)
    for scene in sorted(scenes, key=lambda scene: scene.suspect.position):
        if proof := _prove(scene):
            return wording.proved(scene, *proof, framework)
        # A cause proved further on is not the first, unless this suspect was only fused away.
        if scene.certain and not _joins(scene, certain):
            return wording.unknown(scene)
    return wording.unknown(certain[0]) if certain else None


def _scenes(
    pairing: Pairing, ours: Mapping[Step, Doubt], theirs: Mapping[Step, Doubt], outputs_differ: bool
) -> Iterator[Scene]:
    """One for each doubtful source step whose inputs are all equal, the most doubtful first."""
    matched = pairing.matched
    frontier = (
        step
        for step in pairing.source.steps
        if step.parents and step not in matched and ours[step] and matched.issuperset(step.parents)
    )
    for suspect in sorted(frontier, key=lambda step: -ours[step]):
        anchors = (
            anchor for parent in suspect.parents for anchor in pairing.anchors.get(parent, [])[:1]
        )
        near = islice(computing(downstream(anchors)), 4 * _TARGETS)
        targets = [step for step in near if step not in matched and theirs[step]][:_TARGETS]
        open_there = outputs_differ or any(theirs[target] is Doubt.OPEN for target in targets)
        certain = ours[suspect] is Doubt.OPEN and open_there
        if targets or certain:
            yield Scene(pairing, suspect, targets, certain=certain)


def _dwarfed_extras(pairing: Pairing, theirs: Mapping[Step, Doubt]) -> Iterator[Scene]:
    """A step that only the converted model has, hidden beside larger values in a Concat."""
    sources = {partner.step: step for step, partner in pairing.partners.items() if partner.equal}
    for step, doubt in theirs.items():
        if doubt is not Doubt.OPEN or step in pairing.matched or len(step.parents) != 1:
            continue
        joins = [child for child in step.children if child in sources and dwarfs(child, step)]
        before = sources.get(step.parents[0])
        if before and any(
            join.op.lower().startswith("concat") and before in sources[join].parents
            for join in joins
        ):
            yield Scene(pairing, before, [step], certain=True)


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
    return Scene(pairing, step, [pairing.converted.outputs[pair.converted]], certain=True)
