"""Faults that show only in the tensors which are left when the source has been walked."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from convcheck.replay.blocks import whole_block
from convcheck.replay.dumps.catalogue import distance
from convcheck.replay.dumps.matches import CLEARLY, JUDGED, Matches
from convcheck.replay.dumps.pairs import Pair, is_named
from convcheck.replay.pairing import CLEAN
from convcheck.running.roles import Role

_FEWEST_IN_ORDER = 5  # tensors, which chance would seldom put in running order


def inside_blocks(matches: Matches) -> Iterator[Pair]:
    """Tensors left over inside a block that matched, whose end may have hidden a fault."""
    for pair in matches.equals if matches.left_over else ():
        rerun = matches.rerun_block(pair)
        inner = [x for x in pair.block.steps[:-1] if x not in matches.anchors]
        for step in inner:
            if found := matches.match(step, rerun):
                matches.taken.add(found.tensor)
        for step in inner:
            rest = whole_block(pair.step, {*pair.block.feeders, step}).computing
            if not (step.computes and any(x.role is not Role.OTHER for x in rest)):
                continue
            likes = islice(matches.candidates(step, rerun), JUDGED)
            tried = (matches.pair(step, like, rerun) for like in likes)
            if hidden := next((x for x in tried if _was_hidden(matches, x, pair)), None):
                yield hidden
                break


def after_outputs(matches: Matches) -> Iterator[Pair]:
    """A tensor in an output's place that equals nothing: the port has a step more.

    That place is the output's name or, in a dump that is in running order, the very end.
    """
    places = matches.dump.places
    in_order = len(matches.pairs) >= _FEWEST_IN_ORDER and all(
        parent not in matches.pairs or places[matches.pairs[parent].tensor] <= places[pair.tensor]
        for pair in matches.pairs.values()
        for parent in pair.block.feeders
    )
    for step in (x for x in matches.source.outputs.values() if x in matches.pairs):
        rerun = matches.rerun()
        unnamed = in_order and not is_named(matches.pairs[step].tensor, step)
        last = matches.dump.tensors[-1] if unnamed else None
        likes = matches.candidates(step, rerun)
        named = (x for x in likes if x.tensor is last or is_named(x.tensor, step))
        if matches.pairs[step].fit and (like := next(named, None)):
            pair = matches.pair(step, like, rerun)._replace(block=matches.pairs[step].block)
            own = matches.rerun_block(pair)
            if not matches.judge.fit(step, own, pair.theirs).equal:
                yield pair


def _was_hidden(matches: Matches, earlier: Pair, pair: Pair) -> bool:
    """Had the port undone the change, the source would fit worse with it, and not better."""
    if earlier.alignment.swaps_axes or distance(earlier.theirs, earlier.ours) == 0:
        return False
    if earlier.theirs.shape == pair.theirs.shape and distance(earlier.theirs, pair.theirs) < 0.1:
        return False
    fit = matches.gives(earlier, pair)
    return bool(fit and pair.fit and fit.rms < CLEARLY * pair.fit.rms and pair.fit.excess > CLEAN)
