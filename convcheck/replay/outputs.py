"""Which outputs of two models belong together."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import IntEnum, auto
from itertools import product

from convcheck.replay.blocks import whole_block
from convcheck.replay.pairing import Match, Pairing
from convcheck.replay.placing import UNRELATED
from convcheck.replay.rerun import Memory, Rerun
from convcheck.replay.steps import Step


class _By(IntEnum):
    """What makes two outputs a pair, the strongest first."""

    TOLD = auto()
    VALUE_AND_NAME = auto()
    VALUE = auto()
    NAME = auto()
    SHAPE = auto()
    SIZE = auto()
    SOME_AXES = auto()


def compare(pairing: Pairing, ours: Step, theirs: Step) -> Match | None:
    """Their match if they are equal, in shape too, with the source going on from the port's."""
    match = _match(pairing, ours, theirs, pairing.rerun(theirs))
    return match if match and match.equal else None


def end_to_end(pairing: Pairing, ours: Step, theirs: Step) -> Match | None:
    """Their match with the source left to itself; None if their shapes are not the same."""
    return _match(pairing, ours, theirs, Rerun({ours: ours.value}, Memory()))


def _match(pairing: Pairing, ours: Step, theirs: Step, rerun: Rerun) -> Match | None:
    options = [each for _, each in pairing.ranked(ours, theirs, rerun, strict=True)]
    if rerun.value(ours).shape == pairing.shown(theirs).shape and not pairing.moved:
        # With one layout and one shape, cells in another order are a fault.
        options = [each for each in options if each.ours == each.theirs]
    matches = [pairing.match(ours, theirs, rerun, each) for each in options]
    return next((match for match in matches if match.equal), matches[0] if matches else None)


def pair(
    pairing: Pairing, told: Mapping[str, str], skipped: Collection[str], whole: bool
) -> dict[str, str]:
    """The port's output for each of the source's: as told, by value, by name, then by shape.

    Unless both models are `whole`, an output that the other computes on its way is left out.
    """
    ours = {name: step for name, step in pairing.source.outputs.items() if name not in skipped}
    theirs = pairing.port.outputs
    # On each side, the outputs that are a matched tensor in some layout.
    passed = {
        a for a, x in ours.items() if x.parents and not whole_block(x, pairing.anchors).computing
    }
    reached = {b for b, x in theirs.items() if x.parents and not pairing.block(x).computing}

    def rank(a: str, b: str) -> tuple[_By, float] | None:
        """What speaks for a pair, and how far it falls short among others of that kind."""
        if a in told or b in told.values():
            return (_By.TOLD, 0) if told.get(a) == b else None
        if len(ours) == len(theirs) == 1 and whole:
            return _By.TOLD, 0
        layouts = pairing.ranked(ours[a], theirs[b], pairing.rerun(theirs[b]))
        if layouts and layouts[0][0] < UNRELATED and compare(pairing, ours[a], theirs[b]):
            return (_By.VALUE_AND_NAME if a == b else _By.VALUE), 0
        if not whole and (a in passed or b in reached):
            return None
        if a == b:
            return _By.NAME, 0
        if layouts:
            error, layout = layouts[0]
            same_axes = layout.keeps_axes(pairing.shown(theirs[b]).shape)
            return (_By.SHAPE if same_axes else _By.SIZE), error
        if a in passed and b in reached:  # each is a tensor that the other model does not give out
            return None
        return _By.SOME_AXES, -len({*ours[a].value.shape} & {*theirs[b].value.shape})

    ranks = {(a, b): found for a, b in product(ours, theirs) if (found := rank(a, b))}
    pairs: dict[str, str] = {}
    for a, b in sorted(ranks, key=ranks.__getitem__):
        if a not in pairs and b not in pairs.values():
            pairs[a] = b
    return {name: pairs[name] for name in ours if name in pairs}
