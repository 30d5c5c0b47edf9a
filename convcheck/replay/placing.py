"""Finds the place of a fault: two tensors that differ, after which the runs agree again.

The source goes on from the port's tensor all the same. If a later step then matches, the fault lies
before the two and nowhere else.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from itertools import islice, product

from convcheck.replay.alignment import Alignment, alignments, reshapings
from convcheck.replay.blocks import Block, behind, depths_of, descendants, whole_block
from convcheck.replay.pairing import BLOCK_STEPS, Match, Pairing
from convcheck.replay.rerun import Rerun
from convcheck.replay.steps import Step
from convcheck.running.roles import Role

_MOST_PAIRS = 48
UNRELATED = 0.5  # a relative error
_FOLLOWED = 24  # steps of the port after a pair, among which one must match


class Support(IntEnum):
    """What later tensors say of a pair."""

    NONE = 0
    WEAK = 1  # an activation agrees, as it would after any tensor
    FIRM = 2  # something with weights agrees, or a join with another branch


def pairs(pairing: Pairing, stall: Step) -> Iterator[Match]:
    """The tensors before an unmatched one that may stand for each other, the earliest first."""
    block, rerun = pairing.block(stall), pairing.rerun(stall)
    ours = {match.step: 0 for match in pairing.inputs_of(stall)} | pairing.ahead(stall, 2)
    theirs = {x: pairing.block(x).depth for x in (*block.feeders, *block.steps[:BLOCK_STEPS])}

    def alike(step: Step, target: Step) -> bool:
        a, b = ours[step], theirs[target]
        # Two layers on each side would be two faults, each to be placed by itself.
        if a + b > 3 or abs(a - b) > 1:
            return False
        # One may have steps that the other lacks.
        if step in pairing.anchors:
            alone = {match.step for match in pairing.inputs_of(target)} == {step}
            return alone and target not in pairing.matches and not target.unfinished
        if target in pairing.matches:
            partners = {match.step for match in pairing.matches[target]}
            return partners.issuperset(whole_block(step, pairing.anchors).feeders)
        # A scale after an activation may have gone into the next layer's weights.
        activates = len(step.parents) == 1 and step.role is not Role.MIXES and not step.scales
        finished_alike = step.unfinished == target.unfinished or (step.unfinished and activates)
        return step.computes == target.computes and finished_alike

    candidates = product(filter(_worth_trying, ours), filter(_worth_trying, theirs))
    options = [pair for pair in candidates if alike(*pair)]

    def order(pair: tuple[Step, Step]) -> tuple[int, ...]:
        a, b = ours[pair[0]], theirs[pair[1]]
        return max(a, b), abs(a - b), pair[1].position, -pair[0].position

    options.sort(key=order)

    def of_one_size() -> Iterator[Match]:
        for step, target in options:
            ranked = likeliest_layouts(pairing, step, target, rerun)
            # Equal values in another order are a fault only of a step that reorders them.
            for error, alignment in ranked[:3]:
                if error or not (step in pairing.anchors or target in pairing.matches):
                    yield pairing.match(step, target, rerun, alignment, judged=False)

    def of_other_shapes() -> Iterator[Match]:
        for step, target in options:
            for alignment in reshapings(rerun.value(step).shape, pairing.shown(target).shape)[:1]:
                if ours[step] == theirs[target]:
                    yield pairing.match(step, target, rerun, alignment, judged=False)

    yield from islice(of_one_size(), _MOST_PAIRS)
    yield from islice(of_other_shapes(), _MOST_PAIRS)


def likeliest_layouts(
    pairing: Pairing, step: Step, target: Step, rerun: Rerun
) -> list[tuple[float, Alignment]]:
    """As `Pairing.ranked`. If the values say nothing, the layout of the inputs comes first."""
    ranked = pairing.ranked(step, target, rerun)
    if not ranked or ranked[0][0] < UNRELATED:
        return ranked
    before = {match.alignment[:2] for match in pairing.inputs_of(target)}
    usual = alignments(rerun.value(step).shape, pairing.shown(target).shape)
    fitting = [each for each in ranked if each[1].keeps_axes(pairing.shown(target).shape)]
    # Swapped axes would excuse a kernel whose own are swapped.
    fitting = [x for x in fitting if x[1][:2] in before or not x[1].swaps_axes] or fitting
    return sorted(fitting or ranked, key=lambda x: (x[1][:2] not in before, usual.index(x[1])))


def _worth_trying(step: Step) -> bool:
    """Of several changes of layout in a row only the last is, and a decoding changes nothing."""
    if step.computes or not step.parents:
        return True
    moves = not step.op.startswith("dequantize") or any(
        not parent.computes and parent.parents for parent in step.parents
    )
    return moves and not (step.children and all(not child.computes for child in step.children))


def support(pairing: Pairing, pair: Match) -> Support:
    """Goes on from the pair as if it were equal, as far as the next layer."""
    trial, found = pairing.supposing(pair), Support.NONE
    waiting, seen = list(pair.target.children), set(pair.target.children)
    for _ in range(_FOLLOWED):
        if not waiting:
            break
        waiting.remove(target := min(waiting, key=lambda step: step.position))
        block = behind(target, trial.matches, BLOCK_STEPS)
        if target in trial.matches or not block or block.depth > 1:
            continue
        if target.computes and (match := trial.find(target)):
            symmetric = trial.by_symmetry(match, trial.rerun(target))
            trial.anchor(match)
            if match.telling and match.ours.computing and not symmetric:
                if match.ours.depth or _joins_another_branch(pairing, pair, match):
                    return Support.FIRM
                found = Support.WEAK
        waiting += (child for child in target.children if child not in seen)
        seen.update(target.children)
    return found


def _joins_another_branch(before: Pairing, pair: Match, match: Match) -> bool:
    """Not the pair's own input, by which a gate is multiplied in the middle of an activation."""
    own = {pair.target, *(() if pair.theirs.depth else pair.theirs.feeders)}
    return any(x in before.matches and x not in own for x in match.theirs.feeders)


def agreement_further_on(pairing: Pairing, stall: Step) -> Match | None:
    """A match at any depth with nothing substituted, as after channels that were rescaled."""
    rerun = pairing.rerun(stall)
    starts = [match.step for match in pairing.inputs_of(stall)]
    ours = depths_of(x for x in descendants(starts) if x not in pairing.anchors)
    unmatched = list(pairing.block(stall).steps)
    theirs = depths_of(x for x in descendants(unmatched) if x not in pairing.matches)
    for target in (step for step in descendants([stall]) if step.computes and step in theirs):
        depth = theirs[target]
        # A converter may merge three layers into one, or split one into three.
        near = (x for x in ours if x.computes and depth / 3 - 1 <= ours[x] <= 3 * depth + 2)
        match = pairing.best(near, target, rerun)
        # A reduction brings even a gross drift down to the noise of so many layers.
        if match and match.telling and not (pairing.rounds and _reduces(match)):
            return match
    return None


def _reduces(match: Match) -> bool:
    return any(
        step.role is Role.MASKS and step.value.size < step.parents[0].value.size
        for step in match.ours.steps
    )


def best_guess(pairing: Pairing, stall: Step, tried: list[Match]) -> Match | None:
    """Where nothing later agrees: the ends of the first layer on each side."""

    def is_end(step: Step) -> bool:
        return all(x.role is Role.MIXES or len(x.parents) > 1 for x in step.followers)

    def rank(pair: Match) -> tuple[bool, bool, int]:
        ends = is_end(pair.step) and is_end(pair.target)
        return pair.value.shape != pair.step.value.shape, not ends, pair.target.position

    layers = (x for x in tried if x.ours.computing and x.theirs.computing)
    return min((x for x in layers if x.ours.depth == x.theirs.depth), key=rank, default=None)


def before_layer(pairing: Pairing, pair: Match) -> Match | None:
    """The inputs of the one layer that each side of a pair has, if those differ already."""

    def input_of(block: Block) -> Step | None:
        layers = [step for step in block.steps if step.role is Role.MIXES]
        step = layers[0].parents[0] if len(layers) == 1 else None
        while step in block.steps and step and (not step.computes or "pad" in step.op):
            step = step.parents[0]
        return step

    step, target = input_of(pair.ours), input_of(pair.theirs)
    if not (step and target) or (step in pairing.anchors and target in pairing.matches):
        return None
    rerun = pairing.rerun(target)
    if not (ranked := likeliest_layouts(pairing, step, target, rerun)):
        return None
    return pairing.match(step, target, rerun, ranked[0][1], judged=False)


def forced(pairing: Pairing, step: Step, target: Step) -> Match:
    """Two tensors that ought to be equal, as a pair, whatever their shapes."""
    rerun, shape = pairing.rerun(target), pairing.shown(target).shape
    plain = tuple(range(len(shape)))
    options = [
        *(each for _, each in pairing.ranked(step, target, rerun, strict=True)),
        *reshapings(rerun.value(step).shape, shape),
        Alignment(plain, plain, shape),
    ]
    if shape == rerun.value(step).shape and not pairing.moved:
        options = options[-1:]
    return pairing.match(step, target, rerun, options[0], judged=False)
