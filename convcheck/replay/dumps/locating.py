"""Where nothing more matches, finds the pair that holds the fault."""

from __future__ import annotations

from itertools import islice
from math import inf

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import Block, whole_block
from convcheck.replay.dumps.catalogue import Likeness, spread
from convcheck.replay.dumps.judge import FUSED
from convcheck.replay.dumps.matches import FOLLOWED, Matches
from convcheck.replay.dumps.pairs import Pair, is_named
from convcheck.replay.placing import UNRELATED
from convcheck.replay.rerun import Rerun
from convcheck.replay.steps import Step, is_constant
from convcheck.running.roles import Role

_MOST_PAIRS = 96  # tried for one step as the place of a fault, and twice that in all
_MANY = 16  # of one size: the right one is then far down the list, or not on it


def borne_out(matches: Matches, depths: range) -> Pair | None:
    """A fault lies before a pair after which later layers agree."""
    rerun = matches.rerun()
    tried = (matches.pair(step, like, rerun) for step, like in pairs_to_try(matches, depths))
    return next(
        (x for x in tried if not _is_activated(matches, x) and _is_supported(matches, x)), None
    )


def pairs_to_try(matches: Matches, depths: range) -> list[tuple[Step, Likeness]]:
    """The likeliest first: the nearest layer, a name in common, the dump's layout, values."""
    rerun, found = matches.rerun(), []
    for step, depth in matches.ahead(depths[-1]):
        if depth not in depths or not (step.computes or step in matches.outputs):
            continue
        for like, is_hinted in _likely(matches, step, rerun).items():
            named, known = is_named(like.tensor, step), like.alignment[:2] in matches.layouts
            shaped = len(like.tensor.shape) == 1 or like.alignment.keeps_axes(like.tensor.shape)
            order = depth, not named, not shaped, not is_hinted, like.error - 0.1 * known
            found.append((order, step, like))
    found.sort(key=lambda each: each[0])
    return [(step, like) for _, step, like in found[: 2 * _MOST_PAIRS]]


def _likely(matches: Matches, step: Step, rerun: Rerun) -> dict[Likeness, bool]:
    """The tensors that a faulty step may have made, and whether a name or a place says so."""
    usual = (x for x in matches.candidates(step, rerun) if not x.alignment.swaps_axes)
    nearest = list(islice(usual, _MOST_PAIRS))
    hinted = matches.hinted(step, rerun) if len(nearest) > _MANY else ()
    found = {like: True for like in hinted if not like.alignment.swaps_axes}
    return found | {like: False for like in nearest if like not in found}


def earliest(matches: Matches, pair: Pair) -> Pair:
    """The first tensor from which a fault's own follows, as a ReLU's does from its layer's."""
    rerun = matches.rerun()
    for step in (x for x in pair.block.steps[:-1][-FOLLOWED:] if x.computes):
        likes = _likely(matches, step, rerun)
        for like in sorted(likes, key=lambda x: not is_named(x.tensor, step)):
            if like.tensor is pair.tensor:
                continue
            earlier = matches.pair(step, like, rerun)
            if not _is_activated(matches, earlier) and matches.gives(earlier, pair):
                return earlier
    return pair


def best_guess(matches: Matches) -> Pair | None:
    """The first step that a tensor is named for or resembles; or an output; or the next."""
    rerun, options = matches.rerun(), []
    for step, depth in matches.ahead(inf):
        likes = (
            islice(matches.candidates(step, rerun), _MOST_PAIRS)
            if step.computes or step in matches.outputs
            else ()
        )
        for like in (x for x in likes if not x.alignment.swaps_axes):
            flat = len(like.tensor.shape) == 1
            if not (flat or like.alignment.keeps_axes(like.tensor.shape)):
                continue
            if is_named(like.tensor, step) or _resembles(rerun.value(step), like):
                options.append(((0, depth, like.error), step, like))
            elif step in matches.outputs or depth <= 1:
                options.append(((1 + (step not in matches.outputs), depth, like.error), step, like))
    if not options:
        return None
    _, step, like = min(options, key=lambda each: each[0])
    # The tensor may be nearer still to a later step, as in a chain of residual blocks.
    rivals = (x for x in options if x[2].tensor is like.tensor and x[0][0] < 2)
    if not is_named(like.tensor, step):
        _, step, like = min(
            rivals,
            key=lambda x: (x[1] not in matches.outputs, x[2].error),
            default=(0, step, like),
        )
    return matches.pair(step, like, rerun)


def _is_supported(matches: Matches, pair: Pair) -> bool:
    """Whether, going on from its tensor, a layer agrees, or a join with another branch."""
    if is_constant(pair.theirs):
        return False
    supposed = pair.as_anchor
    rerun, waiting = matches.rerun(supposed), set(pair.step.children)
    for _ in range(FOLLOWED):
        if not waiting:
            break
        waiting.remove(step := min(waiting, key=lambda x: x.position))
        block = whole_block(step, rerun.known)
        if step in matches.anchors or block.depth > FUSED:
            continue
        waiting.update(step.children)
        later = matches.match(step, rerun) if step.computes else None
        if later and later.fit and later.tensor is not pair.tensor and not later.fit.vague:
            joins = any(x not in supposed and x not in pair.block.feeders for x in block.feeders)
            follows = (block.depth or joins or _adds_its_input(pair, block)) and later.theirs.any()
            # What agrees as well without the pair says nothing of it.
            if follows and not matches.judge.fit(step, matches.rerun(), later.theirs).equal:
                return True
    return False


def _is_activated(matches: Matches, pair: Pair) -> bool:
    """Whether the next step would leave the tensor as it is, and so is likelier its maker."""
    rerun = matches.rerun(pair.as_anchor)
    later = [x for x in pair.step.followers if x.role is Role.OTHER]
    return len(later) == 1 and np.array_equal(rerun.value(later[0]), pair.theirs)


def _adds_its_input(pair: Pair, later: Block) -> bool:
    """As a residual block does. A gate that is multiplied by its own input does not count."""
    return bool(pair.block.depth) and not set(later.feeders).isdisjoint(pair.block.feeders)


def _resembles(ours: Array, like: Likeness) -> bool:
    if ours.dtype.kind != "f" or not np.isfinite(ours).all() or is_constant(ours):
        return False
    return like.error < UNRELATED * spread(ours)
