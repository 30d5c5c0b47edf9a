"""Finds the first layer at which two runs part, and tries each cause on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from convcheck.replay import under_noise
from convcheck.replay.causes import CAUSES
from convcheck.replay.masking import Masking, hides_by_size, maskings
from convcheck.replay.pairing import Pairing, computing, downstream
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Reproduction, Suspect
from convcheck.results import OutputPair
from convcheck.running.roles import Role

_SUSPECTS = 6
_TARGETS = 12
_ROUNDING = 0.02  # the lead that `weights` gets from also having the rounding of quantised ones


class Parting(NamedTuple):
    """Where two runs part, and the cause that reproduces the difference if one does."""

    suspect: Suspect
    proof: tuple[Hypothesis, Reproduction] | None = None


def find(pairing: Pairing, outputs: Sequence[OutputPair]) -> Parting | None:
    """None if the two runs are equal."""
    ours = maskings(pairing.source, pairing, [pair.source for pair in outputs])
    theirs = maskings(pairing.converted, pairing, [pair.converted for pair in outputs])
    differing = [pair for pair in outputs if not pair.equal]
    suspects = list(islice(_suspects(pairing, ours, theirs, bool(differing)), _SUSPECTS))
    if differing and not any(suspect.certain for suspect in suspects):
        suspects.append(_at_the_output(pairing, differing[0]))
    suspects += islice(_hidden_extra_steps(pairing, theirs), 1)
    if pairing.tolerance.precision != "single" and pairing.tolerance.given is None:
        suspects += islice(under_noise.unexcused(pairing), 1)
    certain = [suspect for suspect in suspects if suspect.certain]
    if pairing.tolerance.precision == "integer":
        suspects += islice(under_noise.unlike_layers(pairing), 2 * _SUSPECTS)
    for suspect in sorted(suspects, key=lambda suspect: suspect.step.position):
        if proof := _prove(suspect):
            return Parting(suspect, proof)
        # A cause proved further on is not the first, unless this suspect was only fused away.
        if suspect.certain and not _joins(suspect, certain):
            return Parting(suspect)
    return Parting(certain[0]) if certain else None


def _suspects(
    pairing: Pairing,
    ours: Mapping[Step, Masking],
    theirs: Mapping[Step, Masking],
    outputs_differ: bool,
) -> Iterator[Suspect]:
    """One for each doubtful source step whose inputs are all equal, the most doubtful first."""
    matched = pairing.matched
    frontier = (
        step
        for step in pairing.source.steps
        if step.parents and step not in matched and ours[step] and matched.issuperset(step.parents)
    )
    for start in sorted(frontier, key=lambda step: -ours[step]):
        anchors = (
            anchor for parent in start.parents for anchor in pairing.anchors.get(parent, [])[:1]
        )
        near = islice(computing(downstream(anchors)), 4 * _TARGETS)
        targets = [step for step in near if step not in matched and theirs[step]][:_TARGETS]
        open_there = outputs_differ or any(theirs[target] is Masking.OPEN for target in targets)
        certain = ours[start] is Masking.OPEN and open_there
        if targets or certain:
            yield Suspect(pairing, start, targets, certain=certain)


def _hidden_extra_steps(pairing: Pairing, theirs: Mapping[Step, Masking]) -> Iterator[Suspect]:
    """A step that only the converted model has, hidden beside larger values in a Concat."""
    sources = {partner.step: step for step, partner in pairing.partners.items() if partner.equal}
    for step, masking in theirs.items():
        if masking is not Masking.OPEN or step in pairing.matched or len(step.parents) != 1:
            continue
        joins = [
            child for child in step.children if child in sources and hides_by_size(child, step)
        ]
        before = sources.get(step.parents[0])
        if before and any(
            join.op.lower().startswith("concat") and before in sources[join].parents
            for join in joins
        ):
            yield Suspect(pairing, before, [step], certain=True)


def _prove(suspect: Suspect) -> tuple[Hypothesis, Reproduction] | None:
    hypotheses = (hypothesis for cause in CAUSES for hypothesis in cause(suspect))
    proofs = ((each, found) for each in hypotheses if (found := suspect.reproduce(each)))
    if suspect.pairing.tolerance.precision != "integer":
        return next(proofs, None)
    # Under quantisation noise a wrong cause can come near enough, though never nearest.
    every = list(proofs)
    least = min((found.distance.error for _, found in every), default=0)
    return next((proof for proof in every if proof[1].distance.error <= least + _ROUNDING), None)


def _joins(suspect: Suspect, suspects: Sequence[Suspect]) -> bool:
    """Whether a later suspect's branch meets this one's before either reaches another layer."""
    later = (other for other in suspects if other.step.position > suspect.step.position)
    return any(not set(suspect.chain).isdisjoint(other.chain) for other in later)


def _at_the_output(pairing: Pairing, pair: OutputPair) -> Suspect:
    """Every value was there, yet the output differs: in its order, or by one more layer."""
    step = pairing.source.outputs[pair.source]
    while step.role is Role.LAYOUT and step.parents and step.parents[0].role is Role.LAYOUT:
        step = step.parents[0]
    return Suspect(pairing, step, [pairing.converted.outputs[pair.converted]], certain=True)
