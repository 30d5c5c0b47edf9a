"""The port's layer is the same operation, and its constants simply differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from convcheck.replay.causes.operands import flattenings, kernel_of
from convcheck.replay.placing import UNRELATED
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running import single_layer
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

_MESSAGE = "The converted layer is the same operation with other weights."
_FUSABLE = ("relu", "relu6", "clip", "tanh")
_WEIGHTED = ("Add", "Sub", "Mul", "Div", "PRelu", "Gather")  # and every normalisation


def other_weights(suspect: Suspect) -> Iterator[Hypothesis]:
    for (step, ours), (target, theirs) in product(suspect.operations(), suspect.port_operations()):
        if not (ours.constants and theirs.constants):
            continue
        if step.role is target.role is Role.MIXES:
            if _counterpart(suspect, target) not in (step, None):
                continue
            yield from _with_layer_of_port(suspect, step, ours, target, theirs)
        elif ours.node.op_type == theirs.node.op_type and _is_weighted(ours.node.op_type):
            yield Hypothesis("weights", step, {step: _with_constants_of(ours, theirs)}, _MESSAGE)


def _counterpart(suspect: Suspect, target: Step) -> Step | None:
    """Any of several like layers would reproduce it, so the nearest or else its turn decides."""

    def like(steps: list[Step]) -> list[Step]:
        return [x for x in steps if x.role is Role.MIXES and x.value.size == target.value.size]

    ours, theirs = like(suspect.source_steps), like(suspect.port_steps)
    if len(ours) < 2:
        return None
    end = _scaled(target, suspect.port_steps)[-1]
    ranked = {
        x: suspect.pairing.ranked(_scaled(x, suspect.source_steps)[-1], end, suspect.rerun)
        for x in ours
    }
    nearest = min(ours, key=lambda x: ranked[x][0][0] if ranked[x] else 1)
    if ranked[nearest] and ranked[nearest][0][0] < UNRELATED:
        return nearest
    return ours[min(theirs.index(target), len(ours) - 1)]


def _is_weighted(op: str) -> bool:
    return op in _WEIGHTED or op.endswith("Normalization")


def _with_layer_of_port(
    suspect: Suspect, step: Step, ours: Operation, target: Step, theirs: Operation
) -> Iterator[Hypothesis]:
    """The port's weights under the source's windows, with whatever each has folded into them."""
    shapes = [found and found[1].shape for found in map(kernel_of, (ours, theirs))]
    if not (0 in ours.computed and 0 in theirs.computed) or shapes[0] != shapes[1]:
        return
    swapped = replace(
        theirs.without_activation().with_operand(0, ours.operand(0)),
        windows=ours.windows,
        padding=None,
        as_stored=ours.as_stored and ours.node.attribute == theirs.node.attribute,
        channels_last=ours.channels_last,
    )
    # Other weights always reproduce their own output, and a faithful port may well have them.
    if _is_sound(suspect, step, target, theirs):
        return
    swapped = replace(swapped, after=theirs.after)
    reordered = (
        swapped.with_changed_input(each.apply) for *_, each in flattenings(suspect, step, ours)
    )
    # The port may scale its layer, or add the bias, in steps of its own that are weights too.
    our_end, their_end = (
        _scaled(step, suspect.source_steps)[-1],
        _scaled(target, suspect.port_steps)[-1],
    )
    rectifies = theirs.after or (their_end.grid and their_end.grid.bounds[0] == 0)
    if rectifies and len(later := [*our_end.followers]) == 1 and later[0].op in _FUSABLE:
        our_end = later[0]
    for operation in (swapped, *reordered):
        rerun = suspect.rerun.changed({step: operation}, {})
        found = rerun and suspect.pairing.match_if_equal(step, target, rerun)
        if rerun and found and found.value.shape == suspect.value(our_end).shape:
            shown = suspect.pairing.shown(their_end)
            value = rerun.value(step) if their_end is target else found.alignment.apply(shown)
            yield Hypothesis(
                "weights", step, {}, _MESSAGE, values={our_end: value}, targets=(their_end,)
            )


def _scaled(layer: Step, among: list[Step]) -> list[Step]:
    """A layer, and the steps after it that only scale and shift it."""
    found = [layer]
    while len(later := [*found[-1].followers]) == 1 and later[0].scales and later[0] in among:
        found += later
    return found


def _with_constants_of(ours: Operation, theirs: Operation) -> Operation:
    if ours.constants.keys() != theirs.constants.keys() and ours.node.op_type not in ("Add", "Mul"):
        return ours
    for (at, mine), other in zip(ours.constants.items(), theirs.constants.values(), strict=False):
        if mine.size == other.size and mine.dtype.kind == "f":
            ours = ours.with_operand(at, other.reshape(mine.shape).astype(mine.dtype))
    return ours


def _is_sound(suspect: Suspect, step: Step, target: Step, theirs: Operation) -> bool:
    """Whether the port's weights give the source's layer after all, so the fault comes later."""
    if not theirs.after and not target.grid:  # the target itself would then have matched
        return False
    # The port's layer before its activation and its rounding, which no run shows.
    bare = replace(target, value=single_layer.run(theirs.without_activation()))
    bare.origin = target.origin._replace(grid=None)
    ends = _scaled(step, suspect.source_steps)
    return any(suspect.pairing.match_if_equal(end, bare, suspect.rerun) for end in ends)
