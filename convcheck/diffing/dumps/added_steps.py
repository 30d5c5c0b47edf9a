"""A step that the port adds after an output, where only the values of its tensor can show it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from convcheck.formats.dump.tensors import Tensor
from convcheck.onnx_graph.facts import Array
from convcheck.replay.dumps.catalogue import distance, spread
from convcheck.replay.dumps.matches import JUDGED, Matches
from convcheck.replay.dumps.pairs import Pair, has_weights
from convcheck.running import measures

_ROUNDING = 0.01  # the relative error of one step, in bf16 at worst
_CLEARLY = 0.2  # times the error of the output itself, or of a constant


def after(output: Pair, matches: Matches) -> tuple[str, Tensor] | None:
    """What a left-over tensor is of the output, such as its "sigmoid", and that tensor."""
    y = output.theirs.astype(float)
    if output.theirs.dtype.kind != "f" or y.size < 2 or not np.isfinite(y).all():
        return None
    # The sum before a mean, and the exponentials in a softmax, are multiples that come before.
    last = output.block.computing[-1:]
    multiples = _multiples(y, matches) if any(map(has_weights, last)) else ()
    for name, made in chain(multiples, _usual_steps(y)):
        for like in islice(matches.dump.nearest(made, matches.taken), JUDGED):
            if like.error < min(_ROUNDING, _CLEARLY * spread(made), _CLEARLY * distance(made, y)):
                return name, like.tensor
    for axis in _class_axes(y):
        classes = y.argmax(axis)
        nearest = next(matches.dump.nearest(classes, matches.taken), None)
        if nearest and not nearest.error and classes.any():
            return "argmax", nearest.tensor
    return None


def _multiples(y: Array, matches: Matches) -> Iterator[tuple[str, Array]]:
    """By each left-over tensor's size. Whole numbers are the output's own codes."""
    for x in (matches.dump.read(x) for x in matches.left_over if x.size == y.size):
        if np.isfinite(x).all() and not np.array_equal(x, np.rint(x)) and y.any():
            factor = measures.rms(x) / measures.rms(y)
            if abs(factor - 1) > _ROUNDING / _CLEARLY:
                yield f"multiple by {factor:.3g}", factor * y


def _usual_steps(y: Array) -> Iterator[tuple[str, Array]]:
    yield "sigmoid", (1 + np.tanh(y / 2)) / 2
    yield "tanh", np.tanh(y)
    yield "ReLU", np.maximum(y, 0)
    yield "clip", np.clip(y, 0, 1)
    for axis in _class_axes(y):
        logs = y - np.logaddexp.reduce(y, axis, keepdims=True)
        yield "softmax", np.exp(logs)
        yield "log-softmax", logs
        if (lengths := np.linalg.norm(y, axis=axis, keepdims=True)).all():
            yield "L2 normalisation", y / lengths


def _class_axes(y: Array) -> list[int]:
    return [axis for axis in sorted({min(1, y.ndim - 1), y.ndim - 1}) if y.shape[axis] > 1]
