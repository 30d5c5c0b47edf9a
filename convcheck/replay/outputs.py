"""Which outputs of two models belong together."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum, auto
from functools import cache
from itertools import product

from convcheck.replay.blocks import computes_since, whole_block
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
    passed = {a for a, x in ours.items() if x.parents and not computes_since(x, pairing.anchors)}
    reached = {b for b, x in theirs.items() if x.parents and not computes_since(x, pairing.matches)}
    places = [{name: at for at, name in enumerate(side)} for side in (ours, theirs)]
    told_of = set(told.values())
    rerun_for = cache(lambda b: pairing.rerun(theirs[b]))

    def rank(a: str, b: str) -> tuple[_By, float] | None:
        """What speaks for a pair, and how far it falls short among others of that kind."""
        if a in told or b in told_of:
            return (_By.TOLD, 0) if told.get(a) == b else None
        if len(ours) == len(theirs) == 1 and whole:
            return _By.TOLD, 0
        layouts = pairing.ranked(ours[a], theirs[b], rerun_for(b))
        if layouts and layouts[0][0] < UNRELATED and compare(pairing, ours[a], theirs[b]):
            return (_By.VALUE_AND_NAME if a == b else _By.VALUE), 0
        if not whole and (a in passed or b in reached):
            return None
        if a == b:
            return _By.NAME, 0
        if layouts:
            error, layout = layouts[0]
            same_axes = layout.keeps_axes(pairing.shown(theirs[b]).shape)
            if error >= UNRELATED:  # the values say nothing, so the order of the outputs decides
                error = UNRELATED + abs(places[0][a] - places[1][b])
            return (_By.SHAPE if same_axes else _By.SIZE), error
        if a in passed and b in reached:  # each is a tensor that the other model does not give out
            return None
        return _By.SOME_AXES, -len({*ours[a].value.shape} & {*theirs[b].value.shape})

    pairs: dict[str, str] = {}
    taken: set[str] = set()

    def take(options: Iterable[tuple[str, str]], weakest: _By) -> None:
        left = ((a, b) for a, b in options if a not in pairs and b not in taken)
        ranks = {each: found for each in left if (found := rank(*each)) and found[0] <= weakest}
        for a, b in sorted(ranks, key=ranks.__getitem__):
            if a not in pairs and b not in taken:
                pairs[a] = b
                taken.add(b)

    # The obvious pairs go first, so that only the rest are tried each against each.
    take(((a, a) for a in ours if a in theirs), _By.VALUE_AND_NAME)
    take(_matched_on_the_way(pairing, passed, reached), _By.VALUE)
    rest = [a for a in ours if a not in pairs], [b for b in theirs if b not in taken]
    take(product(*rest), max(_By))
    return {name: pairs[name] for name in ours if name in pairs}


def _matched_on_the_way(
    pairing: Pairing, ours: Collection[str], theirs: Collection[str]
) -> Iterator[tuple[str, str]]:
    """The pairs of these outputs that come from one match, in the source's order."""
    after: dict[Step, list[str]] = {}
    for b, target in pairing.port.outputs.items():
        for match in pairing.inputs_of(target) if b in theirs else ():
            after.setdefault(match.step, []).append(b)
    for a, step in pairing.source.outputs.items():
        for feeder in whole_block(step, pairing.anchors).feeders if a in ours else ():
            yield from ((a, b) for b in after.get(feeder, ()))
