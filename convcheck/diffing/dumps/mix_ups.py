"""Dumps that cannot be judged: of another model, of another input, or of several runs."""

from __future__ import annotations

from itertools import islice, product

import numpy as np

from convcheck.diffing.dumps import truncation
from convcheck.errors import ConvcheckError
from convcheck.formats.dump.tensors import plain_name
from convcheck.onnx_graph.facts import Array
from convcheck.replay.dumps.catalogue import Catalogue, distance
from convcheck.replay.dumps.judge import FUSED
from convcheck.replay.dumps.pairs import Pair, is_named
from convcheck.replay.dumps.walk import DumpReplay
from convcheck.replay.placing import UNRELATED
from convcheck.running import measures

_CORRELATED = 0.5
_SAME_WEIGHTS = 0.8  # the correlation of two tensors' channel statistics
_FEWEST_CHANNELS, _FEWEST_CELLS = 4, 16  # for statistics, and in each channel
_SHIFTS = (0, -1, 1, -2, 2)  # by which other padding moves a picture


def refuse(replay: DumpReplay, dump: Catalogue, label: str) -> None:
    """Raises ConvcheckError, naming the file, where a verdict would mislead."""
    unproved = [replay.pairs[step] for step, x in replay.faults.items() if not x.proof]
    truncation.refuse(replay, [*replay.left_over, *(x.tensor for x in unproved)])
    _require_this_input(replay, dump)
    _require_this_model(replay, dump, unproved, label)
    channels_last = replay.source.model.channels_last
    # Two faulty layers in a row can leave as little of a picture.
    for pair in (x for x in unproved if x.block.depth <= 1):
        if not _is_of_another_run(pair, channels_last):
            continue
        layer = replay.faults[pair.step].culprits[0].layer
        if pair.reads_only_inputs:
            raise ConvcheckError(
                f"{label}: made from another input, it seems: '{pair.tensor.name}' is what"
                f" '{layer}' might give, but not for this one"
            )
        raise _two_runs(pair, layer)
    rerun = replay.rerun()
    skipped = (x for x in replay.source.steps if x in replay.passed and x not in replay.anchors)
    for step in skipped if replay.left_over else ():
        for like in islice(replay.candidates(step, rerun), len(dump.tensors)):
            if is_named(like.tensor, step):
                if _is_of_another_run(pair := replay.pair(step, like, rerun), channels_last):
                    raise _two_runs(pair, step.layer)
                break
    for pair in replay.equals:
        if pair.fit and pair.fit.vague and pair.block.depth > FUSED:
            raise ConvcheckError(
                f"{label}: rounding alone could make anything of '{pair.tensor.name}';"
                " dump some of the layers before it too"
            )


def _two_runs(pair: Pair, layer: str) -> ConvcheckError:
    return ConvcheckError(
        f"{pair.tensor.place}: from another run than the tensors before it, it seems:"
        f" it is what '{layer}' might give, but not for this input"
    )


def _require_this_input(replay: DumpReplay, dump: Catalogue) -> None:
    """The tensor with an input's name must show its picture, or the first layer must agree."""
    for name, step in replay.source.inputs.items():
        if any(step in pair.block.feeders for pair in replay.equals):
            continue
        likes = dump.nearest(step.value, ())
        named = [x for x in likes if plain_name(x.tensor.name) == plain_name(name)]
        views = (x.alignment.apply(dump.read(x.tensor)) for x in named)
        if named and named[0].error and not any(_is_same_picture(step.value, x) for x in views):
            raise ConvcheckError(
                f"{named[0].tensor.place}: the dump was made from another input than --data;"
                " leave --data out to use its own"
            )


def _require_this_model(
    replay: DumpReplay, dump: Catalogue, unproved: list[Pair], label: str
) -> None:
    """Outputs alone may be anything. But of more tensors, some must bear the source out."""
    if len(unproved) < len(replay.faults) or any(x.has_weights for x in replay.equals):
        return
    outputs = replay.source.outputs.values()
    if replay.equals and not unproved:
        return
    if any(distance(x.ours, x.theirs) < UNRELATED / 2 for x in unproved if x.has_weights):
        return
    # Faults may leave no layer of a sparse dump equal, but they leave its channels' statistics.
    if any(_has_same_weights(x, replay.source.model.channels_last) for x in unproved):
        return
    few = len(dump.tensors) <= len(outputs) + len(replay.source.inputs)
    if unproved and (few or not replay.left_over) and all(x.step in outputs for x in unproved):
        return
    codes = sum(x.read().dtype.kind in "iu" for x in dump.tensors) > len(dump.tensors) / 2
    why = (
        "it holds integer codes, which must be dequantised first"
        if codes
        else "is it a dump of another model, or of another input?"
    )
    if not codes and all(len(x.shape) == 1 for x in dump.tensors):
        why += " Flat files must be all float32 or all float16"
    raise ConvcheckError(f"{label}: no layer of the source gives any of its tensors; {why}")


def _has_same_weights(pair: Pair, channels_last: bool) -> bool:
    """The same weights give each channel the same mean and spread, whatever the picture is."""
    if pair.ours.shape != pair.theirs.shape or pair.ours.ndim < 3:
        return False
    a, b = (x.reshape(len(x), -1).astype(float) for x in _by_channel(pair, channels_last))
    if len(a) < _FEWEST_CHANNELS or a[0].size < _FEWEST_CELLS or not np.isfinite(b).all():
        return False
    statistics = [(f(a, 1) - f(a, 1).mean(), f(b, 1) - f(b, 1).mean()) for f in (np.mean, np.std)]
    return (measures.cosine(statistics) or 0) >= _SAME_WEIGHTS


def _is_of_another_run(pair: Pair, channels_last: bool) -> bool:
    """Whether the same weights gave another picture."""
    if not _has_same_weights(pair, channels_last):
        return False
    ours, theirs = _by_channel(pair, channels_last)
    axes = tuple(range(2, ours.ndim))[-2:]
    moved = (np.roll(theirs, by, axes) for by in product(_SHIFTS, repeat=len(axes)))
    return not any(_correlation(ours, x) > _CORRELATED for x in moved)


def _by_channel(pair: Pair, channels_last: bool) -> list[Array]:
    return [np.moveaxis(x, -1 if channels_last else 1, 0) for x in (pair.ours, pair.theirs)]


def _correlation(ours: Array, theirs: Array) -> float:
    """With the mean of each slice along the first axis removed."""
    a, b = (x.reshape(len(x), -1).astype(float) for x in (ours, theirs))
    return abs(measures.cosine([(a - a.mean(1)[:, None], b - b.mean(1)[:, None])]) or 0)


def _is_same_picture(ours: Array, theirs: Array) -> bool:
    """Whether two inputs differ only by their scale, or by the order of their channels."""
    if ours.ndim < 3:
        return _correlation(ours.reshape(1, -1), theirs.reshape(1, -1)) > _CORRELATED
    axis = 1 + int(np.argmin(ours.shape[1:]))
    a, b = (np.moveaxis(x, axis, 0) for x in (ours, theirs))
    return max(_correlation(a, b), _correlation(a, b[::-1])) > _CORRELATED
