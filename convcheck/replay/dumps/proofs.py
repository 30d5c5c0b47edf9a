"""Looks for the cause that reproduces a tensor of the dump."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice, product
from math import prod

import numpy as np

from convcheck.formats.dump.tensors import Tensor
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.replay import causes
from convcheck.replay.blocks import Block, whole_block
from convcheck.replay.dumps.catalogue import distance
from convcheck.replay.dumps.judge import FUSED, Judge
from convcheck.replay.dumps.locating import pairs_to_try
from convcheck.replay.dumps.matches import Matches
from convcheck.replay.dumps.pairing import DumpPairing
from convcheck.replay.dumps.pairs import Pair
from convcheck.replay.suspect import Proof, Suspect
from convcheck.running.roles import Role

_MOST_TARGETS = 24  # tensors that a cause may reproduce, where the place is not known
_ROUNDED = 0.05  # the relative error of a layer, in 8 bits at worst
_MOST_PROVED = 2**24  # cells of a deep block, times its layers: each hypothesis runs all of it


def prove(matches: Matches, pair: Pair) -> Proof | None:
    if not _is_provable(pair.block):
        return None
    proof = causes.prove_specific(suspect_of(matches, pair))
    if proof or pair.block.depth > 1 or pair.step in matches.outputs | matches.passed:
        return proof
    return causes.prove_specific(suspect_of(matches, pair, exactly=False))


def reproduces(matches: Matches, pair: Pair, judge: Judge) -> bool:
    """Whether a cause explains a pair's whole error, under a stricter judge than its own."""
    pairing = DumpPairing(
        judge,
        {x: matches.anchors[x] for x in pair.block.feeders},
        pair.block.feeders,
        [(pair.tensor, pair.theirs)],
    )
    (target,) = pairing.targets
    match = pairing.nearest(pair.step, target, pairing.rerun(target))
    suspect = Suspect(pairing, target, match, layers=max(pair.block.depth, 1))
    return _is_provable(pair.block) and causes.prove_specific(suspect) is not None


def in_next_layers(
    matches: Matches, deepest: int, within: Pair | None
) -> tuple[Pair, Proof] | None:
    """Try the causes on the layers just ahead, against any tensor that could be theirs."""
    steps = [x for x, _ in matches.ahead(deepest) if not within or x in within.block.steps[:-1]]
    if not steps:
        return None
    rerun = matches.rerun()
    sized = (
        like.tensor for step, like in pairs_to_try(matches, range(deepest + 1)) if step in steps
    )
    shown = [(x, matches.dump.read(x)) for x in islice(dict.fromkeys(sized), _MOST_TARGETS)]
    windows = [rerun.value(x) for x in steps if x.role is Role.MIXES]
    shapes = dict.fromkeys(x.shape for x in windows)
    resized = (
        (tensor, matches.dump.read(tensor).reshape(shape))
        for tensor, ours in product(matches.left_over, shapes)
        for shape in _nearby_shapes(ours, tensor, matches.source.model.channels_last)
        if not any(_is_padded(matches.dump.read(tensor), x) for x in windows)
    )
    shown = [*chain(shown, islice(resized, _MOST_TARGETS))]
    shown = [each for each in shown if not within or each[0] is not within.tensor]
    if not shown:
        return None
    feeders = dict.fromkeys(x for step in steps for x in whole_block(step, matches.anchors).feeders)
    pairing = DumpPairing(matches.judge, matches.anchors, list(feeders), shown)
    suspect = Suspect(
        pairing, next(iter(pairing.targets)), rivals=list(pairing.targets), layers=deepest
    )
    proof = causes.prove_specific(suspect)
    # A device may show a layer before its bias, which it then adds.
    if proof is None or (within and proof.hypothesis.cause == "missing-bias"):
        return None
    match = proof.match
    if match.step in matches.passed:
        return None
    ours, block = rerun.value(match.step), whole_block(match.step, matches.anchors)
    tensor = pairing.targets[match.target]
    return Pair(match.step, tensor, match.alignment, match.value, ours, block, None), proof


def suspect_of(matches: Matches, pair: Pair, exactly: bool = True) -> Suspect:
    """Unless `exactly`, the tensor may as well be that of a step next to the pair's."""
    pairing = DumpPairing(
        matches.judge,
        matches.anchors,
        pair.block.feeders,
        [(pair.tensor, matches.dump.read(pair.tensor))],
    )
    (target,) = pairing.targets
    match = pairing.match(pair.step, target, pairing.rerun(target), pair.alignment, False)
    known = match._replace(fit=pair.fit) if exactly else None
    return Suspect(pairing, target, known, layers=max(pair.block.depth, 1))


def _is_provable(block: Block) -> bool:
    layers = sum(step.role is Role.MIXES for step in block.steps)
    work = layers * sum(step.value.size for step in block.steps)
    return block.depth <= FUSED or (layers <= _MOST_TARGETS and work <= _MOST_PROVED)


def _is_padded(theirs: Array, ours: Array) -> bool:
    """The zeros that a device adds for its next layer would pass for more windows of this one."""
    if theirs.size <= ours.size or np.count_nonzero(theirs) != np.count_nonzero(ours):
        return False
    return distance(np.sort(ours[ours != 0]), np.sort(theirs[theirs != 0])) < _ROUNDED


def _nearby_shapes(ours: Ints, tensor: Tensor, channels_last: bool) -> Iterator[Ints]:
    """Those that the tensor may have, if it is a layer's with a few windows more or fewer."""
    if not 3 <= len(ours) <= 5 or tensor.size == prod(ours):
        return
    channels, sizes = (ours[-1], ours[1:-1]) if channels_last else (ours[1], ours[2:])
    for change in product((1, -1, 0, 2, -2), repeat=len(sizes)):
        other = tuple(map(sum, zip(sizes, change, strict=True)))
        for shape in ((ours[0], channels, *other), (ours[0], *other, channels)):
            if min(shape) > 0 and tensor.shape in (shape, shape[1:], (prod(shape),)):
                yield shape
