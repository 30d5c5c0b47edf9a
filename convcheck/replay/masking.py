"""Faults that a later step hides, so that the tensors after it match all the same."""

from __future__ import annotations

from itertools import islice, product, takewhile

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import whole_block
from convcheck.replay.pairing import Match, Pairing
from convcheck.replay.placing import likeliest_layouts
from convcheck.running import measures
from convcheck.running.roles import Role

_MOST_PAIRS = 48
_UNRELATED = {False: 1e-3, True: 0.1}  # a relative error beyond a shift, by whether a model rounds
# These give the same for inputs that differ by a shift, and the next by a scale too.
_SHIFT_FREE = {"softmax", "logsoftmax"}
_SCALE_FREE = {
    *("layernormalization", "instancenormalization", "groupnormalization", "rmsnormalization"),
    *("lpnormalization", "l2normalization", "meanvariancenormalization", "div", "realdiv", "rsqrt"),
    *("argmax", "argmin", "topk", "topkv2", "sign"),
}
_SELECTING = {"relu", "relu6", "clip", "min", "max", "minimum", "maximum", "maxpool", "maxpool2d"}


def hidden_fault(pairing: Pairing, match: Match) -> Match | None:
    """A fault inside the blocks of a match that is about to be made, which their end hides.

    A converter that changes a tensor on purpose undoes that later. Where the end matches with the
    changed tensor substituted as well, nothing undid it: a mean, or a saturated softmax, hid it.
    """
    inner = [x for x in match.theirs.steps[:-1] if x.computes]
    if not any(x.role is Role.MIXES or (pairing.rounds and not x.recodes) for x in inner):
        return None
    rerun = pairing.rerun(match.target)
    ours = [x for x in (*match.ours.feeders, *match.ours.steps[:-1]) if x.computes or not x.parents]
    # Not a scale on one arm of an activation, as in x * sigmoid(beta * x): the other needs it too.
    ours = [x for x in ours if not x.scales or len([*x.parents[0].followers]) == 1]
    # A rounding is suspect only as the first step to differ, where it may stand for a ReLU.
    firsts = (x for x in inner if not (x.recodes and len(pairing.block(x).computing)))
    depths = {x: whole_block(x, rerun.known).depth for x in ours}
    options = (
        (target, step)
        for target, step in product(firsts, reversed(ours))
        if depths[step] == pairing.block(target).depth
        and (depths[step] or pairing.rounds)
        and step.value.size == pairing.shown(target).size
        and (step.unfinished or not target.unfinished)
    )
    for target, step in islice(options, _MOST_PAIRS):
        ranked = likeliest_layouts(pairing, step, target, rerun)
        if not ranked or pairing.match_if_equal(step, target, rerun):
            continue
        pair = pairing.match(step, target, rerun, ranked[0][1], judged=False)
        trial = pairing.supposing(pair)
        for later in (x for x in inner if x.position > target.position):
            if found := trial.find(later):
                trial.anchor(found)
        again = trial.match_if_equal(match.step, match.target, trial.rerun(match.target))
        if again and _was_hidden(pairing, pair, rerun.value(step), match, again):
            return pair
    return None


def _was_hidden(pairing: Pairing, pair: Match, ours: Array, match: Match, again: Match) -> bool:
    """Whether the steps after a pair are blind to its difference here, and not on every input."""
    assert match.fit and again.fit
    later = whole_block(match.step, {*pairing.anchors, pair.step}).computing
    # Only a layer's own output is worth testing against a normaliser beyond the next layer.
    near = later if pair.ours.depth else takewhile(lambda x: x.role is not Role.MIXES, later)
    after = {step.op.removeprefix("qlinear") for step in near if not step.scales}
    if after & (_SHIFT_FREE | _SCALE_FREE):
        scale_free = bool(after & _SCALE_FREE)
        limit = _UNRELATED[pairing.rounds]
        return bool(pair.ours.depth) and _unexplained(ours, pair.value, scale_free) > limit
    if not pairing.rounds:
        return _unexplained(ours, pair.value, scaled=True) > _UNRELATED[False]
    # A converter may apply part of a clip early. Had it undone any other change, the fit with the
    # changed tensor substituted would be the worse.
    only_selects = all(step.op in _SELECTING for step in later)
    return not only_selects and again.fit.rms < match.fit.rms


def _unexplained(ours: Array, theirs: Array, scaled: bool) -> float:
    """Their difference, once each slice along the best axis is shifted, and perhaps scaled."""
    ours, theirs = (np.atleast_2d(np.squeeze(x)).astype(float) for x in (ours, theirs))
    left = []
    for axis in range(ours.ndim):
        others = tuple(each for each in range(ours.ndim) if each != axis)
        for over in (others, (axis,)):
            if np.prod([ours.shape[each] for each in over]) > 2:
                a, b = (x - x.mean(over, keepdims=True) for x in (ours, theirs))
                gain = (a * b).sum(over, keepdims=True) / ((a * a).sum(over, keepdims=True) + 1e-30)
                left.append(measures.rms(b - (gain if scaled else 1) * a) / (measures.rms(b) or 1))
    return min(left, default=0)
