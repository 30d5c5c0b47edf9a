"""Starts a replay of two models whose inputs differ on purpose."""

from __future__ import annotations

import numpy as np

from convcheck.diffing.input_pairs import axis_order
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment
from convcheck.replay.pairing import Pairing
from convcheck.results import InputPair

_MOST_CHANNELS = 4


def keep_apart(pairing: Pairing, pair: InputPair) -> None:
    """The source goes on from its own input, so the first tensors to match are computed ones.

    Whatever the port does to undo its preprocessing then belongs to its first block.
    """
    step, target = pairing.source.inputs[pair.source], pairing.port.inputs[pair.converted]
    (match,) = pairing.matches.pop(target)
    alignment, rank = match.alignment, step.value.ndim
    if rank == target.value.ndim:
        back = tuple(np.argsort(axis_order(pair.layout, rank)).tolist())
        alignment = Alignment(tuple(range(rank)), back, step.value.shape)
    value = step.value
    if target.grid and value.dtype.kind == "f":
        value = _rounded_alike(value, alignment.apply(pairing.shown(target)), target.grid.step)
    pairing.anchor(match._replace(alignment=alignment, value=value, fit=None))


def _rounded_alike(ours: Array, theirs: Array, step: float) -> Array:
    """The source's input with the rounding of the port's, so that no layer inherits that.

    That is known only if each channel is one of the port's, scaled and shifted.
    """
    axis = next((n for n in range(1, ours.ndim) if 1 < ours.shape[n] <= _MOST_CHANNELS), None)
    mine, other = (x[None] if axis is None else np.moveaxis(x, axis, 0) for x in (ours, theirs))
    found = []
    for channel in mine:
        lines = (_on_a_line(channel, each, step) for each in other)
        if (fitted := next((each for each in lines if each is not None), None)) is None:
            return ours
        found.append(fitted)
    return found[0] if axis is None else np.stack(found, axis)


def _on_a_line(ours: Array, theirs: Array, step: float) -> Array | None:
    """`theirs` in our units, if it is a line through ours to within its rounding."""
    if not (np.ptp(ours) and np.ptp(theirs)):
        return None
    gain, offset = np.polyfit(ours.ravel().astype(float), theirs.ravel(), 1)
    if not gain or np.abs(ours * gain + offset - theirs).max() > step:
        return None
    return np.asarray((theirs - offset) / gain, ours.dtype)
